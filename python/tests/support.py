import contextlib
import os
import signal
import threading
import time

import pytest


def eventually(condition):
    end = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.005)


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def is_mapped(address):
    with open("/proc/self/maps") as maps:
        return any(line.startswith(f"{address:x}-") for line in maps)


@contextlib.contextmanager
def ctrl_c():
    """The signal comes to another thread, so no system call of the main one is cut short."""
    timer = threading.Timer(0.2, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        yield
    timer.join()
    signal.signal(signal.SIGINT, before)


def echo(end):
    with contextlib.suppress(EOFError):
        while True:
            end.send(end.recv())
