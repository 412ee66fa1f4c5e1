import asyncio
import gc
import grp
import os
import pickle
import signal
import threading
import time

import fi_shm
import numpy
import pytest
from fi_shm import Flag, Segment
from support import ctrl_c, descriptors, eventually, is_mapped

MIB = 1 << 20


def fill(value):
    return lambda memory: numpy.frombuffer(memory, "u1").fill(value)


def test_it_is_a_buffer_that_goes_with_its_last_user(name):
    with Segment(name, 8, fill(1)) as first, Segment(name) as second:
        assert (first.created, second.created, second.size, len(second)) == (True, False, 8, 8)
        first[0] = 5
        first[1:3] = b"ab"
        assert second[:4] == second.buf[:4] == b"\5ab\1"
        assert repr(first) == f"<fi_shm.Segment {name!r}, 8 bytes, created>"
    assert first.closed and not fi_shm.exists(name)
    with pytest.raises(ValueError, match="closed"):
        first[0]


def test_its_memory_stays_while_anything_refers_to_it(name):
    with Segment(name, MIB, fill(1)) as segment:
        array = numpy.ndarray(MIB, "u1", buffer=segment)
    del segment
    with Segment(name, MIB, fill(2)):
        assert array.min() == array.max() == 1
    address = array.ctypes.data
    assert is_mapped(address)
    del array
    assert not is_mapped(address)


def test_it_holds_no_descriptor(name):
    Segment(name, 8).close()
    before = descriptors()
    segments = [Segment(f"{name}{i}", 8, fill(i)) for i in range(20)]
    segments[0].grow(MIB)
    segments[1].seal()
    segments.append(segments[2].private())
    assert descriptors() == before


def test_errors_are_pythons_own(name):
    with pytest.raises(FileNotFoundError):
        Segment(name)
    with pytest.raises(FileNotFoundError):
        Segment(name, flags=Flag.OPEN_ONLY, timeout=0)
    with pytest.raises(FileNotFoundError):
        fi_shm.unlink(name)
    with pytest.raises(TimeoutError, match="0.15 s"):
        Segment(name, flags=Flag.OPEN_ONLY, timeout=0.15)
    with Segment(name, 8), pytest.raises(FileExistsError):
        Segment(name, 8, flags=Flag.CREATE_ONLY)
    with pytest.raises(LookupError, match="no group"):
        Segment(name, 8, group="no such group")
    for bad in ({"size": -1}, {"size": 8, "mode": 0o1000}, {"size": 8, "timeout": float("nan")}):
        with pytest.raises(ValueError):
            Segment(name, **bad)


def test_a_group_may_be_given_by_name(name):
    group = grp.getgrall()[-1] if os.geteuid() == 0 else grp.getgrgid(os.getegid())
    with Segment(name, 8, mode=0o660, group=f" {group.gr_name} "):
        assert os.stat(name).st_gid == group.gr_gid


def test_a_loader_that_fails_or_cannot_have_run_publishes_nothing(name):
    async def later(memory):
        pass

    def generator(memory):
        yield

    for loader, error in ((later, TypeError), (generator, TypeError), (lambda m: m.resize(MIB), TypeError)):
        with pytest.raises(error):
            Segment(name, 8, loader)
        assert not fi_shm.exists(name)


def test_an_aborted_draft_holds_no_memory(name):
    kept = []

    def fail(memory):
        fill(1)(memory)
        kept.append(memory)
        raise KeyError

    with pytest.raises(KeyError):
        Segment(name, MIB, fail)
    assert not any(kept[0][:])


def load_for_ever(name, has_begun):
    Segment(name, 8, lambda memory: (has_begun.set(), time.sleep(60)))


def test_ctrl_c_ends_a_wait_and_a_dead_loader_is_replaced(name, forked):
    with ctrl_c():
        Segment(name, flags=Flag.OPEN_ONLY)
    has_begun = forked.context.Event()
    loader = forked.start(load_for_ever, name, has_begun)
    assert has_begun.wait(10)
    with ctrl_c():
        Segment(name, 8)
    forked.kill(loader)
    with Segment(name, 8, fill(3), timeout=5) as segment:
        assert segment.created and segment[7] == 3


def test_ctrl_c_in_a_loader_frees_the_name(name):
    with pytest.raises(KeyboardInterrupt):
        Segment(name, 8, lambda memory: signal.default_int_handler(2, None))
    with Segment(name, 8, timeout=0) as segment:
        assert segment.created


def test_a_wait_can_be_awaited_and_cancelled(name):
    async def load(memory):
        await asyncio.sleep(0.05)
        fill(4)(memory)

    async def main():
        for arguments in ({"flags": Flag.OPEN_ONLY}, {"size": 8, "loader": lambda memory: asyncio.sleep(9)}):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(Segment.open(name, **arguments), 0.1)
            assert not fi_shm.exists(name)
        segments = await asyncio.gather(*(Segment.open(name, 8, load) for _ in range(3)))
        assert sorted((each.created, each[7]) for each in segments) == [(False, 4), (False, 4), (True, 4)]

    asyncio.run(main())


def replace_until(name, stop):
    while not stop.is_set():
        newest = Segment(name, 4096, fill(7), flags=Flag.REPLACE)
    assert newest.created


def test_an_open_during_a_replacement_never_fails(name, forked):
    stop = forked.context.Event()
    with Segment(name, 4096, fill(7)):
        forked.start(replace_until, name, stop)
        files = set()
        while len(files) < 200:
            with Segment(name, 4096, fill(7)) as segment:
                assert segment[4095] == 7
                files.add(segment._file)
        stop.set()
        forked.join()


def test_growing_and_sealing(name):
    with Segment(name, 4096, fill(1)) as first, Segment(name) as second:
        before = first.array()
        first.grow(MIB)
        first[MIB - 1] = first[0] = 2
        second.grow()
        assert (second.size, second[MIB - 1], before.size, before[0]) == (MIB, 2, 4096, 2)
        assert not hasattr(first, "resize")
        first.seal()
        with pytest.raises(TypeError):
            first[0] = 3
        with pytest.raises(OSError, match="sealed"):
            Segment(name)


def test_unlink_spares_a_successor(name):
    with Segment(name, 8) as old, Segment(name, 8, flags=Flag.REPLACE) as new:
        old.unlink()
        assert fi_shm.exists(name)
        new.unlink()
        assert not fi_shm.exists(name)


def hold(name):
    with Segment(name, 8):
        time.sleep(60)


def test_a_sweep_removes_what_the_dead_have_left(name, forked):
    holder = forked.start(hold, name)
    eventually(lambda: os.path.exists(name))
    assert fi_shm.sweep(os.path.dirname(name)) == 0
    forked.kill(holder)
    assert fi_shm.sweep(os.path.dirname(name)) == 1


def test_a_private_view_keeps_its_writes(name):
    with Segment(name, 8, fill(1), flags=Flag.READ_ONLY) as segment, segment.private() as view:
        assert not segment.array().flags.writeable
        view.array()[0] = 9
        assert (view[0], view[1], segment[0]) == (9, 1, 1)
        assert pickle.loads(pickle.dumps(view.array()))[0] == 9


def test_a_loaders_forked_child_leaves_the_draft_alone(name):
    def load(memory):
        fill(1)(memory)
        if not os.fork():
            raise SystemExit
        os.wait()

    try:
        segment = Segment(name, 8, load)
    except SystemExit:
        os._exit(0)
    assert segment[0] == 1


def make_array(name):
    return Segment(name, 8, fill(1)).array()


def test_a_pools_worker_may_return_its_own(name, children):
    with children.context.Pool(1) as pool:
        assert pool.apply(make_array, [name]).sum() == 8


def write_to(segment, column):
    segment[0] = 1
    column[:] = 2


def test_segments_and_arrays_reach_workers_without_a_copy(name, children):
    with Segment(name, 4096) as segment:
        table = segment.array((-1, 4), "f8", offset=64)
        assert table.shape == (126, 4) and len(pickle.dumps(table)) < 500
        children.start(write_to, segment, table[::-1, 1])
        children.join()
        assert segment[0] == 1 and table.sum(axis=0).tolist() == [0, 252, 0, 0]


def test_what_is_computed_or_closed_pickles_by_value(name):
    with Segment(name, 8, fill(1)) as segment:
        array = segment.array()
        copies = [pickle.dumps(array + 1), pickle.dumps(array.copy() * 2)]
    for stream in [*copies, pickle.dumps(array * 2)]:
        assert pickle.loads(stream).tolist() == [2] * 8
    assert pickle.loads(pickle.dumps(array)).sum() == 8


def test_a_pickle_never_opens_another_segment_of_that_name(name):
    with Segment(name, 8) as segment:
        stream = pickle.dumps(segment)
    with pytest.raises(FileNotFoundError):
        pickle.loads(stream)
    with Segment(name, 8), pytest.raises(FileNotFoundError, match="replaced"):
        pickle.loads(stream)


def test_a_layout_has_to_fit(name):
    with Segment(name, 64) as segment:
        for arguments in ((9, "f8"), ((-1, -1),), (1, "u1", 65), (1, "u1", -1)):
            with pytest.raises(ValueError):
                segment.array(*arguments)
        with pytest.raises(TypeError):
            segment.array(1, object)


def load_weights(name, results, all_done):
    with Segment(name, 16 * MIB, fill(1), flags=Flag.READ_ONLY) as segment:
        results.put((segment.created, int(segment.array().sum()), segment._file))
        all_done.wait()


def test_eight_workers_load_once(name, forked):
    results, all_done = forked.context.Queue(), forked.context.Barrier(8)
    for _ in range(8):
        forked.start(load_weights, name, results, all_done)
    created, sums, files = zip(*(results.get(timeout=20) for _ in range(8)))
    forked.join()
    assert (sum(created), set(sums), len(set(files))) == (1, {16 * MIB}, 1)


def test_threads_open_and_drop_one_name(name):
    seen = []

    def churn():
        seen.extend(Segment(name, 8, fill(6))[7] for _ in range(100))

    threads = [threading.Thread(target=churn) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    gc.collect()
    assert seen == [6] * 400
