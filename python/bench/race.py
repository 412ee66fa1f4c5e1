# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Races the package against multiprocessing and pyzmq. It needs NumPy, pyzmq and two idle cores."""

from __future__ import annotations

import contextlib
import functools
import mmap
import multiprocessing
import os
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import fi_shm
import numpy
import zmq

MIB = 1 << 20
ROUNDS = 5
SECONDS_PER_ROUND = 0.4
REQUEST = bytes(64)
PAUSE = 0.001
WORKERS = 8
WEIGHTS = 1024 * MIB

FORK = multiprocessing.get_context("fork")
CORES = sorted(os.sched_getaffinity(0))


class ZeroMQ:
    """Arrays go as bare frames, without pyzmq's own copy."""

    def __init__(self, address: str, binds: bool) -> None:
        self._socket = zmq.Context().socket(zmq.PAIR)
        (self._socket.bind if binds else self._socket.connect)(address)
        self.send_bytes, self.recv_bytes = self._socket.send, self._socket.recv

    def send(self, array: Any) -> None:
        self._socket.send(array, copy=False)

    def recv(self) -> Any:
        return numpy.frombuffer(self._socket.recv(copy=False).buffer)


class UnixSocket:
    def __init__(self, end: socket.socket) -> None:
        self.send_bytes, self.recv_bytes = end.send, functools.partial(end.recv, 4096)


def openers(transport: str, directory: str) -> list[Callable[[], Any]]:
    if transport == "pyzmq":
        return [functools.partial(ZeroMQ, f"ipc://{directory}/socket", binds) for binds in (True, False)]
    if transport == "Unix socket":
        return [functools.partial(UnixSocket, end) for end in socket.socketpair()]
    return [lambda end=end: end for end in (fi_shm.Pipe if transport == "fi_shm" else FORK.Pipe)()]  # type: ignore[misc]


@contextlib.contextmanager
def pinned(core: int) -> Iterator[None]:
    """Only this thread: ZeroMQ's own have been started, and run anywhere."""
    os.sched_setaffinity(0, [core])
    yield
    os.sched_setaffinity(0, CORES)


def echo(end: Any) -> None:
    receive, send = end.recv_bytes, end.send_bytes
    while True:
        send(receive())


def read_arrays(end: Any) -> None:
    while True:
        end.send_bytes(end.recv()[::8].sum().tobytes())


def seconds_per_call(call: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    end = time.perf_counter() + SECONDS_PER_ROUND / 4
    calls = 0
    while time.perf_counter() < end or calls < 2:
        call()
        calls += 1
    start = clock()
    for _ in range(4 * calls):
        call()
    return (clock() - start) / (4 * calls)


def round_trip(end: Any, server: int) -> float:
    receive, send = end.recv_bytes, end.send_bytes
    return seconds_per_call(lambda: (send(REQUEST), receive()))


def fresh_array(size: int, end: Any, server: int) -> float:
    """The sender writes each line, and the receiver reads each."""
    array = numpy.zeros(size // 8)

    def call() -> None:
        array.fill(array[0] + 1)
        end.send(array)
        assert numpy.frombuffer(end.recv_bytes())[0] == array[0] * array.size / 8

    return seconds_per_call(call)


def sleeping_server(end: Any, server: int) -> float:
    def call() -> None:
        time.sleep(PAUSE)
        end.send_bytes(REQUEST)
        end.recv_bytes()

    # The server's clock, as clock_getcpuclockid(3) gives it.
    return seconds_per_call(call, functools.partial(time.clock_gettime, ~server << 3 | 2))


def run_once(transport: str, serve: Callable[[Any], None], measure: Callable[[Any, int], float]) -> float:
    def run_server() -> None:
        end = open_server()
        with pinned(CORES[-1]), contextlib.suppress(EOFError):
            serve(end)

    def run_client(server: int) -> None:
        end = open_client()
        with pinned(CORES[0]):
            result.value = measure(end, server)

    with tempfile.TemporaryDirectory() as directory:
        result = FORK.Value("d")
        open_server, open_client = openers(transport, directory)
        server = FORK.Process(target=run_server)
        server.start()
        client = FORK.Process(target=run_client, args=[server.pid])
        client.start()
        client.join()
        server.kill()
        server.join()
        fi_shm.sweep()
        assert not client.exitcode
        return float(result.value)


def race(title: str, peers: list[str], serve: Callable[[Any], None], measure: Callable[[Any, int], float]) -> None:
    transports = ["fi_shm", *peers]
    rounds = [[run_once(transport, serve, measure) for transport in transports] for _ in range(ROUNDS)]
    times = [statistics.median(column) for column in zip(*rounds)]
    figures = ", ".join(f"{name} {1e6 * seconds:,.1f} us" for name, seconds in zip(transports, times))
    print(f"{title}: {figures}; lead {min(times[1:]) / times[0]:.2f}", flush=True)


def shared_memory_in_use() -> int:
    status = os.statvfs("/dev/shm")
    return (status.f_blocks - status.f_bfree) * status.f_frsize


def share_weights() -> None:
    loads = FORK.Value("i")
    private = FORK.Value("q")
    barrier = FORK.Barrier(WORKERS + 1)

    def load(memory: mmap.mmap) -> None:
        loads.value += 1
        numpy.frombuffer(memory, "u1").fill(1)

    def work(name: str) -> None:
        with fi_shm.Segment(name, WEIGHTS, load, flags=fi_shm.Flag.READ_ONLY) as segment:
            assert segment.array().min() == 1
            with open("/proc/self/smaps_rollup") as lines, private.get_lock():
                private.value += sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss_Anon"))
            barrier.wait()
            barrier.wait()

    before = shared_memory_in_use()
    for _ in range(WORKERS):
        FORK.Process(target=work, args=[f"fi_shm.bench.{os.getpid()}"]).start()
    barrier.wait()
    shared = shared_memory_in_use() - before
    barrier.wait()
    print(f"{WORKERS} workers: {loads.value} load, {shared // MIB} MiB shared, {private.value // MIB} MiB private")


if __name__ == "__main__":
    with fi_shm.Listener(), open("/proc/self/maps") as maps:
        assert "libfabric.so" not in maps.read(), "a libfabric is loaded, so the provider may not be ours"
    rivals = ["multiprocessing", "pyzmq"]
    race("round trip of 64 B", rivals, echo, round_trip)
    for mebibytes in (1, 64):
        race(f"fresh array of {mebibytes} MiB", rivals, read_arrays, functools.partial(fresh_array, mebibytes * MIB))
    race("a sleeping server's time", ["Unix socket", "multiprocessing"], echo, sleeping_server)
    share_weights()
