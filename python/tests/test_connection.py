import array
import contextlib
import gc
import multiprocessing
import os
import pickle
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fi_shm
import numpy
import pytest
from fi_shm import Segment
from fi_shm.connection import AuthenticationError, BufferTooShort, Client, Listener, Pipe, wait
from support import ctrl_c, descriptors, echo, eventually

MIB = 1 << 20
SIZES = [0, 1, 4096, 4097, 16384, 16385, 200_000, 300_000, 5 * MIB]
GONE = (EOFError, ConnectionResetError)


def call(address, target, *args):
    target(Client(address), *args)


@pytest.fixture(params=["pipe", "listener"])
def connect(request, children):
    """Starts a child that runs a function on the other end."""

    def by_pipe(target, *args):
        ours, theirs = Pipe()
        with theirs:
            return ours, children.start(close_and_run, ours, target, theirs, *args)

    def by_listener(target, *args):
        with Listener() as listener:
            child = children.start(call, listener.address, target, *args)
            return listener.accept(), child

    return by_pipe if request.param == "pipe" else by_listener


def close_and_run(other, target, *args):
    other.close()
    target(*args)


def met(first, second):
    """Their messages then go through shared memory."""
    for _ in range(3):
        first.poll()
        second.poll()
    return first, second


def test_objects_of_each_size_come_back_whole(connect):
    draw = random.Random(1)
    with connect(echo)[0] as end:
        for size in SIZES * 2:
            sent = {"bytes": draw.randbytes(size), "array": numpy.arange(size // 8).reshape(-1, 1).T}
            end.send(sent)
            got = end.recv()
            assert got["bytes"] == sent["bytes"] and numpy.array_equal(got["array"], sent["array"])
            assert got["array"].flags.writeable
        end.send([numpy.full(2000, i) for i in range(600)])
        assert [each[-1] for each in end.recv()] == list(range(600))


def send_sizes(end):
    for size in SIZES:
        end.send_bytes(bytes([size % 251]) * size)


def test_all_that_was_sent_comes_before_the_end(connect):
    room = bytearray(6 * MIB)
    with connect(send_sizes)[0] as end:
        for size in SIZES:
            assert end.recv_bytes_into(room, 3) == size
            assert room[3 : 3 + size] == bytes([size % 251]) * size
        with pytest.raises(EOFError):
            end.recv_bytes()
        with pytest.raises(BrokenPipeError):
            end.send(1)


def count_and_die(end, count):
    end.recv()
    for i in range(count):
        end.send(i)
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_death_is_an_error_after_what_was_sent(connect, children):
    end, child = connect(count_and_die, 100)
    end.send("go")
    child.join()
    children.kill(child)
    start = time.monotonic()
    assert [end.recv() for _ in range(100)] == list(range(100))
    with pytest.raises(GONE):
        end.recv()
    assert time.monotonic() - start < 2


def greet_and_sleep(end):
    end.send(end.recv())
    time.sleep(60)


@pytest.mark.parametrize("block", [lambda end: end.recv(), lambda end: end.send(bytes(8 * MIB))], ids=["recv", "send"])
def test_a_death_ends_a_wait(connect, children, block):
    end, child = connect(greet_and_sleep)
    end.send(1)
    end.recv()
    threading.Timer(0.3, children.kill, [child]).start()
    start = time.monotonic()
    with pytest.raises(GONE):
        block(end)
    assert time.monotonic() - start < 2.3


def test_a_message_that_a_death_cuts_is_never_delivered(connect, children):
    end, child = connect(send_large)
    assert end.poll(20)
    children.kill(child)
    with pytest.raises(GONE):
        end.recv()


def send_large(end):
    end.send(numpy.ones(8 * MIB))


def test_the_interface_is_that_of_multiprocessing():
    first, second = met(*Pipe())
    first.send_bytes(array.array("i", range(4)), 4, 8)
    assert second.poll(5) and second.recv_bytes() == array.array("i", [1, 2]).tobytes()
    assert not second.poll()
    first.send_bytes(b"long")
    with pytest.raises(BufferTooShort, match="long"):
        second.recv_bytes_into(bytearray(2))
    first.send_bytes(b"long")
    with pytest.raises(OSError, match="bad message length"):
        second.recv_bytes(2)
    with pytest.raises(ValueError):
        first.send_bytes(b"abc", 2, 2)
    reader, writer = Pipe(duplex=False)
    with pytest.raises(OSError, match="read-only"):
        reader.send(1)
    with pytest.raises(OSError, match="write-only"):
        writer.recv()
    writer.close()
    with pytest.raises(OSError, match="closed"):
        writer.send(1)
    with pytest.raises(EOFError):
        reader.recv()


@pytest.mark.parametrize("polls", range(4))
@pytest.mark.parametrize("order", [1, -1])
def test_a_pipe_keeps_order_however_far_its_ends_have_met(polls, order):
    sender, receiver = Pipe()[::order]
    for i in range(8):
        sender.send(i)
        if i < polls:
            receiver.poll()
    sender.close()
    assert [receiver.recv() for _ in range(8)] == list(range(8))
    with pytest.raises(EOFError):
        receiver.recv()


def test_a_send_of_up_to_256_kib_needs_no_receiver():
    first, second = met(*Pipe())
    for size in [5000, 60_000, 250_000] * 100:
        first.send_bytes(bytes(size))
        assert len(second.recv_bytes()) == size


def test_listeners_have_addresses_and_keys():
    with Listener(("localhost", 0), authkey=b"key") as listener, ThreadPoolExecutor() as pool:
        with pytest.raises(OSError, match="choose another name"):
            Listener(listener.address)
        accepted = pool.submit(listener.accept)
        with Client(listener.address, authkey=b"key") as client, accepted.result() as server:
            client.send("hello")
            assert server.recv() == "hello"
        accepted = pool.submit(listener.accept)
        with pytest.raises(AuthenticationError):
            Client(listener.address, authkey=b"wrong")
        assert isinstance(accepted.exception(), AuthenticationError)
    with pytest.raises(ConnectionRefusedError):
        Client(listener.address)


def listen(address, is_listening):
    with Listener(address):
        is_listening.set()
        time.sleep(60)


def test_a_dead_listener_refuses_and_frees_its_address(forked):
    is_listening = forked.context.Event()
    child = forked.start(listen, "/run/app.sock", is_listening)
    assert is_listening.wait(10)
    forked.kill(child)
    with pytest.raises(ConnectionRefusedError):
        Client("/run/app.sock")
    with Listener("/run/app.sock") as listener:
        with Client("/run/app.sock") as client:
            client.send("early")
        assert listener.accept().recv() == "early"


def test_wait_takes_connections_listeners_and_descriptors(forked):
    ours, theirs = Pipe()
    with Listener() as listener:
        assert wait([ours, listener], 0.05) == []
        child = forked.start(lambda: (time.sleep(0.1), theirs.send(1), time.sleep(0.3)))
        theirs.close()
        assert wait([ours, listener, child.sentinel]) == [ours] and ours.recv() == 1
        assert wait([listener, child.sentinel]) == [child.sentinel]
        with Client(listener.address):
            assert wait([listener], 5) == [listener]
        assert wait([ours], 5) == [ours]


def send_segment(end, name):
    with Segment(name, MIB) as segment:
        segment[5] = 5
        end.send({"segment": segment, "array": segment.array(4, "u1", 4)})


def test_a_segment_arrives_mapped_though_its_sender_has_gone(connect, name):
    end, child = connect(send_segment, name)
    child.join()
    got = end.recv()
    got["segment"][4] = 4
    assert got["array"].tolist() == [4, 5, 0, 0] and fi_shm.exists(name)
    del got
    gc.collect()
    assert not fi_shm.exists(name)


def test_a_segment_that_is_never_received_goes(connect, name):
    end, child = connect(send_segment, name)
    child.join()
    end.poll()
    end.close()
    assert not os.path.exists(name)


def keep(end):
    got = end.recv()
    end.send(got.size)
    time.sleep(60)


def test_a_segment_without_a_name_goes_when_its_last_holder_dies(connect, children):
    end, child = connect(keep)
    with Segment(None, MIB) as segment:
        end.send(segment)
    assert end.recv() == MIB
    children.kill(child)
    assert not fi_shm.exists(segment.name)
    end.close()
    assert not os.path.exists(f"/dev/shm/{segment.name}")


def test_an_idle_end_sleeps_and_lets_other_threads_run():
    first, second = met(*Pipe())
    before = time.process_time()
    threading.Timer(1, first.send, [1]).start()
    assert second.recv() == 1
    assert time.process_time() - before < 0.1


def test_ctrl_c_ends_each_wait_and_loses_nothing():
    first, second = met(*Pipe())
    unused = Pipe()
    with Listener() as listener:
        for block in (second.recv, unused[0].recv, listener.accept, lambda: wait([second])):
            with ctrl_c():
                block()
    with ctrl_c():
        first.send_bytes(bytes(8 * MIB))
    with ThreadPoolExecutor() as pool:
        pool.submit(first.send, "next")
        assert (len(second.recv_bytes()), second.recv()) == (8 * MIB, "next")


def test_one_thread_sends_while_another_receives(connect):
    with connect(echo)[0] as end, ThreadPoolExecutor() as pool:
        sending = pool.submit(lambda: [end.send(bytes(size)) for size in SIZES * 5])
        assert [len(end.recv()) for _ in SIZES * 5] == SIZES * 5
        sending.result()


def talk_both_ways(end):
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(lambda: [end.send(i) for i in range(20)])
        assert [end.recv() for _ in range(20)] == list(range(20))
        sending.result()


def test_four_threads_meet_over_a_new_pipe():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    for _ in range(100):
        with ThreadPoolExecutor() as pool:
            list(pool.map(talk_both_ways, Pipe()))
    sys.setswitchinterval(before)


def test_a_close_ends_another_threads_wait():
    for _, end in (met(*Pipe()), Pipe()):
        threading.Timer(0.1, end.close).start()
        with pytest.raises(OSError, match="closed"):
            end.recv()


def expect_refusal(end):
    with pytest.raises(OSError, match="fork|another process"):
        end.send(1)
    end.close()


def test_what_cannot_cross_a_fork_or_spawn_says_so(forked):
    first, second = met(*Pipe())
    with pytest.raises(TypeError, match="in use"):
        pickle.dumps(first)
    forked.start(expect_refusal, first)
    with Listener() as listener:
        with pytest.raises(TypeError, match="address"):
            pickle.dumps(listener)
        forked.start(lambda: pytest.raises(OSError, listener.accept))
        forked.join()
        Client(listener.address).close()
    first.send("still")
    assert second.recv() == "still"


def pass_on(end):
    end.recv().send("through")


def test_an_unused_end_travels_in_a_message(connect):
    ours, theirs = Pipe()
    with connect(pass_on)[0] as end, theirs:
        end.send(theirs)
        assert ours.recv() == "through"


def test_nothing_is_left(endpoint_dir):
    def talk():
        with Listener() as listener:
            for first, second in (met(*Pipe()), (Client(listener.address), listener.accept())):
                first.send(bytes(100_000))
                second.recv()

    talk()
    gc.collect()
    before = descriptors(), threading.active_count(), set(os.listdir(endpoint_dir))
    for _ in range(20):
        talk()
    eventually(lambda: descriptors() <= before[0])
    assert threading.active_count() <= before[1] and set(os.listdir(endpoint_dir)) <= before[2]


def run_out_of_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    ends = []
    with pytest.raises(OSError):
        while True:
            ends.append(met(*Pipe()))
    ends.clear()
    first, second = met(*Pipe())
    first.send(1)
    assert second.recv() == 1


def test_running_out_of_descriptors_is_an_error():
    child = multiprocessing.get_context("spawn").Process(target=run_out_of_descriptors)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("order", [1, -1])
def test_a_death_is_seen_before_the_ends_have_met_though_a_copy_is_open(forked, order):
    ours, theirs = Pipe()[::order]
    child = forked.start(lambda: (theirs.send(1), os.kill(os.getpid(), signal.SIGKILL)))
    child.join()
    forked.kill(child)
    assert ours.recv() == 1
    with pytest.raises(EOFError):
        ours.recv()


def test_a_lost_message_does_not_shift_the_segments_of_later_ones(name):
    first, second = met(*Pipe())
    for size in (8, 16):
        first.send(Segment(f"{name}{size}", size))
    second._link.receive(None)
    assert second.recv().name == f"{name}16"


def test_a_segment_that_is_sealed_on_its_way_arrives_read_only(name):
    first, second = Pipe()
    with Segment(name, 8) as segment:
        first.send(segment)
        segment.seal()
        assert second.recv().readonly
        segment.unlink()
        with pytest.raises(FileNotFoundError, match="lost its name"):
            first.send(segment)


def test_an_interrupted_receive_gives_its_buffer_back(connect):
    room = bytearray(32 * MIB)
    interrupts = 0

    def interrupt(*unused):
        if room[0] or room[-1]:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    with connect(send_two)[0] as end:
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        try:
            end.recv_bytes_into(room)
        except KeyboardInterrupt:
            interrupts += 1
        signal.signal(signal.SIGALRM, before)
        room[:] = bytes(len(room))
        assert interrupts and end.recv_bytes() == b"1" * len(room) and end.recv() == 2


def send_two(end):
    end.send_bytes(b"1" * 32 * MIB)
    end.send(2)


def flood(end, sent):
    with contextlib.suppress(BrokenPipeError):
        while True:
            end.send_bytes(bytes(100_000))
            sent.value += 100_000


def test_a_slow_reader_holds_its_sender_back(connect, children):
    sent = children.context.RawValue("q")
    with connect(flood, sent)[0] as end:
        end.recv_bytes()
        for _ in range(200):
            end.poll()
            time.sleep(0.002)
        assert sent.value < 32 * MIB


def test_a_socket_that_was_full_keeps_no_wait_awake():
    first, second = Pipe()
    while first._link.send((bytes(50_000),)):
        pass
    while second.poll():
        second.recv_bytes()
    before = time.process_time()
    assert wait([first], 0.5) == []
    assert time.process_time() - before < 0.1


def test_a_childs_threads_keep_their_ends_until_they_are_done(forked):
    def start_thread():
        end = Client(listener.address)
        threading.Timer(0.2, end.send, ["late"]).start()

    with Listener() as listener:
        forked.start(start_thread)
        assert listener.accept().recv() == "late"


def test_an_exit_is_quiet_while_daemon_threads_wait():
    program = """import atexit, threading, time
atexit.register(time.sleep, 0.3)
import fi_shm
first, second = fi_shm.Pipe()
for call in (first.recv, second.recv, fi_shm.Listener().accept):
    threading.Thread(target=call, daemon=True).start()
time.sleep(0.3)"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert not result.stderr
