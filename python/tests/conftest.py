import faulthandler
import gc
import multiprocessing
import os
import shutil
import sys
import tempfile

import fi_shm
import pytest

TIME_LIMIT = 30


@pytest.fixture(scope="session", autouse=True)
def endpoint_dir():
    """The provider is the package's own, so no libfabric is there to put the built-in in its place."""
    path = os.environ["FI_SHM_DIR"] = tempfile.mkdtemp(dir="/dev/shm")
    with fi_shm.Listener():
        assert os.listdir(path)
        with open("/proc/self/maps") as maps:
            assert "libfabric.so" not in maps.read()
    yield path
    shutil.rmtree(path)


@pytest.fixture(autouse=True)
def time_limit():
    faulthandler.dump_traceback_later(TIME_LIMIT, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def name():
    """For a segment, in a directory that has to be empty in the end."""
    path = tempfile.mkdtemp(dir="/dev/shm")
    yield f"{path}/segment"
    gc.collect()
    left = os.listdir(path)
    shutil.rmtree(path)
    assert not left


class Children:
    def __init__(self, method):
        self.context = multiprocessing.get_context(method)
        self.started = []

    def start(self, target, *args):
        self.started.append(self.context.Process(target=target, args=args))
        self.started[-1].start()
        return self.started[-1]

    def kill(self, child):
        self.started.remove(child)
        child.kill()
        child.join()

    def join(self):
        for child in self.started:
            child.join(20)
            child.kill()
        assert all(child.exitcode == 0 for child in self.started)


@pytest.fixture(params=["fork", "spawn"])
def children(request):
    """Each that a test has not killed has to end well."""
    result = Children(request.param)
    yield result
    result.join()


@pytest.fixture
def forked():
    result = Children("fork")
    yield result
    result.join()


@pytest.fixture
def spawned():
    result = Children("spawn")
    yield result
    result.join()
