import asyncio
import time

import numpy
import pytest
from fi_shm import Segment, aio, connection
from support import echo

MIB = 1 << 20


def call(address, authkey):
    echo(connection.Client(address, authkey=authkey))


@pytest.mark.parametrize("authkey", [None, b"key"])
def test_a_server_talks_to_several_plain_clients(children, authkey, name):
    async def serve(end):
        async with end:
            for sent in (1, bytes(MIB), "three"):
                await end.send(sent)
                assert await end.recv() == sent
            with Segment(name, 8) as segment:
                await end.send(segment)
                (await end.recv())[0] = 1
                assert segment[0] == 1

    async def main():
        async with aio.Listener(authkey=authkey) as listener:
            for _ in range(3):
                children.start(call, listener.address, authkey)
            await asyncio.gather(*[serve(await listener.accept()) for _ in range(3)])

    asyncio.run(main())
    children.join()


def test_tasks_share_an_end_and_each_is_woken_at_once():
    async def main():
        first, second = aio.Pipe()
        sizes = [10, 5000, MIB, 100_000] * 10
        receives = asyncio.gather(*(second.recv_bytes() for _ in sizes))
        await asyncio.gather(*(first.send_bytes(bytes(size)) for size in sizes))
        assert sorted(map(len, await receives)) == sorted(sizes)

    aio._LONGEST_SLEEP, before = 100, aio._LONGEST_SLEEP
    try:
        asyncio.run(main())
    finally:
        aio._LONGEST_SLEEP = before


def test_a_cancelled_call_loses_no_message():
    async def main():
        async with aio.Listener() as listener:
            first, second = await aio.Client(listener.address), await listener.accept()
        sent = numpy.arange(4 * MIB)
        for call in (second.recv(), first.send(sent)):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(call, 0.05)
        sending = asyncio.ensure_future(first.send("next"))
        assert numpy.array_equal(await second.recv(), sent)
        assert await second.recv() == "next"
        await sending
        with pytest.raises(ConnectionRefusedError):
            await aio.Client(listener.address)

    asyncio.run(main())


def test_a_death_or_a_close_wakes_an_idle_loop(forked):
    async def main():
        ours, theirs = aio.Pipe()
        child = forked.start(lambda: (asyncio.run(theirs.poll(0.3)), time.sleep(60)))
        theirs.close()
        assert await aio.wait([ours], 0.5) == []
        before = time.process_time()
        asyncio.get_running_loop().call_later(0.5, forked.kill, child)
        with pytest.raises(EOFError):
            await asyncio.wait_for(ours.recv(), 2.5)
        assert time.process_time() - before < 0.1
        first, second = aio.Pipe()
        asyncio.get_running_loop().call_later(0.05, first.close)
        with pytest.raises(OSError, match="closed"):
            await asyncio.wait_for(first.recv(), 0.9)
        assert await aio.wait([second]) == [second]

    asyncio.run(main())


def send_and_cancel(address):
    async def main():
        end = await aio.Client(address)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(end.send_bytes(bytes(8 * MIB)), 0.05)
        await asyncio.sleep(60)

    asyncio.run(main())


def test_a_cancelled_send_goes_on_without_the_kernels_copies(spawned, monkeypatch):
    monkeypatch.setenv("FI_SHM_COPY_MODE", "cache")
    with connection.Listener() as listener:
        child = spawned.start(send_and_cancel, listener.address)
        with listener.accept() as end:
            time.sleep(1)
            assert len(end.recv_bytes()) == 8 * MIB
    spawned.kill(child)
