# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""fi_shm.connection for asyncio. Either form of an end talks to either form of the other.

A call that is cancelled loses no message: the next receive takes up what it had begun.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import select
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import _pickling, connection
from ._link import Link, Message, Watch, close_all
from ._meeting import Address, Call
from ._waiting import Deadline

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer
    from typing_extensions import Self

__all__ = ["Client", "Connection", "Listener", "Pipe", "wait"]

_T = TypeVar("_T")

# For news that no descriptor tells, such as that which another thread has taken.
_LONGEST_SLEEP = 1.0
# While an end's waits are no longer than twice this, it polls at each turn of the loop for so long before it sleeps.
_AWAKE_TIME = 100e-6

# The tasks that sleep for each link, with the news that each has seen.
_sleepers: weakref.WeakKeyDictionary[Link, dict[asyncio.Future[None], int]] = weakref.WeakKeyDictionary()


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _tell_sleepers(link: Link) -> None:
    """Arming clears the descriptor, though one task may have taken what another sleeps for."""
    for future, seen in _sleepers.get(link, {}).items():
        if link.closed or seen != link.news():
            _wake(future)


async def _sleep(watch: Watch, links: Sequence[Link], seconds: float) -> None:
    loop = asyncio.get_running_loop()
    future: asyncio.Future[None] = loop.create_future()
    with contextlib.ExitStack() as undo:
        for link in links:
            _sleepers.setdefault(link, {})[future] = link.news()
            undo.callback(_sleepers[link].pop, future, None)
        # A loop has one reader for each descriptor.
        for fd, events in watch:
            own = os.dup(fd)
            undo.callback(os.close, own)
            (loop.add_writer if events == select.POLLOUT else loop.add_reader)(own, _wake, future)
            undo.callback(loop.remove_writer if events == select.POLLOUT else loop.remove_reader, own)
        undo.callback(loop.call_later(seconds, _wake, future).cancel)
        await future


async def _until(
    attempt: Callable[[], _T], watch: Callable[[], Watch | None], links: Sequence[Link], timeout: float | None = None
) -> _T:
    """As _link.block()."""
    deadline = Deadline(timeout)
    while ((answer := attempt()) is None or answer is False) and deadline.left():
        descriptors = watch()
        for link in links:
            _tell_sleepers(link)
        await (
            asyncio.sleep(0)
            if descriptors is None
            else _sleep(descriptors, links, min(deadline.left(), _LONGEST_SLEEP))
        )
    return answer


class Connection(connection.End):
    """Any number of tasks may send and receive at once."""

    _turn: asyncio.Lock | None = None
    _is_busy = False

    async def _await(self, attempt: Callable[[], _T], timeout: float | None = None) -> _T:
        def watch() -> Watch | None:
            return None if self._is_busy and time.monotonic() - start < _AWAKE_TIME else self._link.watch()

        start = time.monotonic()
        answer = await _until(attempt, watch, [self._link], timeout)
        self._is_busy = time.monotonic() - start < 2 * _AWAKE_TIME
        return answer

    async def _send(self, parts: tuple[ReadableBuffer, ...], descriptors: list[int]) -> None:
        # Before Python 3.10, a lock belongs to the loop that runs as it is made.
        self._turn = self._turn or asyncio.Lock()
        async with self._turn:
            while (is_sent := self._link.send(parts, descriptors)) is None:
                await self._await(lambda: self._link.room(0))
            try:
                if not is_sent:
                    await self._await(lambda: self._link.flush(0))
            except asyncio.CancelledError:
                self._finisher = asyncio.ensure_future(self._finish_send())
                raise

    async def _finish_send(self) -> None:
        """Its receiver may need this end to go on copying."""
        with contextlib.suppress(OSError):
            await self._await(lambda: self._link.flush(0))

    async def _receive(self) -> Message:
        if not self._readable:
            self._refuse("write-only")
        message = await self._await(lambda: self._link.receive(0))
        assert message is not None
        return message

    async def send(self, obj: object) -> None:
        if not self._writable:
            self._refuse("read-only")
        descriptors: list[int] = []
        try:
            parts = _pickling.dump(obj, descriptors if self._link.carries_descriptors else None)
            await self._send(parts, descriptors)
        finally:
            close_all(descriptors)

    async def send_bytes(self, buf: ReadableBuffer, offset: int = 0, size: int | None = None) -> None:
        if not self._writable:
            self._refuse("read-only")
        await self._send((self._slice(buf, offset, size),), [])

    async def recv(self) -> Any:
        return _pickling.load(await self._receive(), self._link)

    async def recv_bytes(self, maxlength: int | None = None) -> bytes:
        self._check_limit(maxlength)
        return self._bytes_within(await self._receive(), maxlength)

    async def recv_bytes_into(self, buf: WriteableBuffer, offset: int = 0) -> int:
        """This copies, since a call that is cancelled could not take its buffer back from the sender."""
        room = self._room_in(buf, offset)
        return self._place(await self._receive(), room)

    async def poll(self, timeout: float | None = 0.0) -> bool:
        if not self._readable:
            self._refuse("write-only")
        return await self._await(lambda: self._link.poll(0), timeout)

    def close(self) -> None:
        super().close()
        _tell_sleepers(self._link)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


def Pipe(duplex: bool = True) -> tuple[Connection, Connection]:
    return connection.pipe_of(Connection, duplex)


async def _authenticate(link: Link, authkey: bytes | None, is_client: bool) -> Connection:
    result = Connection(link)
    if authkey is not None:
        blocking = connection.Connection(link)
        blocking._finalize.cancel()
        try:
            await asyncio.to_thread(connection.authenticate, blocking, authkey, is_client)
        except BaseException:
            result.close()
            raise
    return result


async def Client(address: Address, family: str | None = None, authkey: bytes | None = None) -> Connection:
    connection.check_options(family, authkey)
    with Call(address) as call:
        await _until(lambda: call.endpoint.is_connected(0), Link(call.endpoint, None).watch, [])
        return await _authenticate(call.link(), authkey, is_client=True)


class Listener(connection.Door):
    async def accept(self) -> Connection:
        link = await _until(self._backlog.take, self._backlog.watch, [])
        assert link
        self._note_client()
        return await _authenticate(link, self._authkey, is_client=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


async def wait(object_list: Iterable[_T], timeout: float | None = None) -> list[_T]:
    crowd = connection.Crowd(object_list)
    return await _until(crowd.ready, crowd.watch, crowd.links, timeout) or []
