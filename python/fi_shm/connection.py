# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Connections over shared memory, with the interface of multiprocessing.connection."""

from __future__ import annotations

import io
import os
import select
import socket
from collections.abc import Iterable
from multiprocessing import AuthenticationError, BufferTooShort, reduction
from multiprocessing.connection import answer_challenge, deliver_challenge
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from . import _pickling
from ._link import Link, Message, Watch, block, close_all, sleep_on
from ._meeting import Address, Backlog, Call
from ._pipe import PipeLink
from ._waiting import close_with

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer
    from typing_extensions import Self

__all__ = ["AuthenticationError", "BufferTooShort", "Client", "Connection", "Listener", "Pipe", "wait"]

_T = TypeVar("_T")
_End = TypeVar("_End", bound="End")


class End:
    """What a connection has alike in its plain and its asyncio form."""

    def __init__(self, link: Link, readable: bool = True, writable: bool = True) -> None:
        self._link = link
        self._readable = readable
        self._writable = writable
        self._finalize = close_with(self, link.close, wakes=True)

    @property
    def closed(self) -> bool:
        return self._link.closed

    @property
    def readable(self) -> bool:
        return self._readable

    @property
    def writable(self) -> bool:
        return self._writable

    def close(self) -> None:
        self._finalize.cancel()
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def fileno(self) -> NoReturn:
        if self.closed:
            raise OSError("handle is closed")
        raise io.UnsupportedOperation("no descriptor shows its messages: use fi_shm.connection.wait(), or fi_shm.aio")

    def __reduce__(self) -> tuple[Any, ...]:
        if self.closed:
            raise OSError("handle is closed")
        handover = self._link.handover() if isinstance(self._link, PipeLink) else None
        if not handover:
            raise TypeError("a connection that is in use cannot leave its process: pass an unused end of a Pipe")
        return _rebuild, (type(self), reduction.DupFd(handover[0]), handover[1], self._readable, self._writable)

    def _refuse(self, lack: str) -> NoReturn:
        raise OSError("handle is closed" if self.closed else f"connection is {lack}")

    def _slice(self, buf: ReadableBuffer, offset: int, size: int | None) -> ReadableBuffer:
        view = memoryview(buf)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        if not 0 <= offset <= len(view) or not 0 <= (size or 0) <= len(view) - offset:
            raise ValueError(f"offset {offset} and size {size} are not within the buffer's {len(view)} bytes")
        return view[offset:][:size]

    def _check_limit(self, maxlength: int | None) -> None:
        if not self._readable:
            self._refuse("write-only")
        if maxlength is not None and maxlength < 0:
            raise ValueError("negative maxlength")

    def _bytes_within(self, message: Message, maxlength: int | None) -> bytes:
        content = _pickling.bytes_of(message, self._link)
        if maxlength is None or len(content) <= maxlength:
            return bytes(content)
        self._readable = False
        if not self._writable:
            self.close()
        raise OSError("bad message length")

    def _room_in(self, buf: WriteableBuffer, offset: int) -> memoryview:
        if not self._readable:
            self._refuse("write-only")
        view = memoryview(buf)
        if view.readonly:
            raise TypeError("cannot receive into read-only memory")
        if not 0 <= offset <= view.nbytes:
            raise ValueError(f"offset {offset} is not within the buffer's {view.nbytes} bytes")
        return view.cast("B")[offset:] if view.nbytes else memoryview(bytearray())

    def _place(self, message: Message, room: memoryview) -> int:
        content = _pickling.bytes_of(message, self._link)
        if len(content) > len(room):
            raise BufferTooShort(bytes(content))
        # If it has been received in place, this moves nothing.
        room[: len(content)] = content
        return len(content)


def _rebuild(kind: type[_End], duplicate: Any, listens: bool, readable: bool, writable: bool) -> _End:
    side = socket.socket(fileno=duplicate.detach())
    side.set_inheritable(False)
    return kind(PipeLink(side, listens), readable, writable)


class Connection(End):
    """An end of a Pipe, or what Client() or Listener.accept() gives. One thread may send while another receives."""

    def _send(self, parts: tuple[ReadableBuffer, ...], descriptors: list[int]) -> None:
        while (is_sent := self._link.send(parts, descriptors)) is None:
            self._link.room(None)
        if not is_sent:
            self._link.flush(None)

    def send(self, obj: object) -> None:
        """Arrays in it are not copied into the pickle, and segments arrive mapped."""
        if not self._writable:
            self._refuse("read-only")
        descriptors: list[int] = []
        try:
            self._send(_pickling.dump(obj, descriptors if self._link.carries_descriptors else None), descriptors)
        finally:
            close_all(descriptors)

    def send_bytes(self, buf: ReadableBuffer, offset: int = 0, size: int | None = None) -> None:
        if not self._writable:
            self._refuse("read-only")
        if offset or size is not None or type(buf) is not bytes:
            buf = self._slice(buf, offset, size)
        self._send((buf,), [])

    def recv(self) -> Any:
        if not self._readable:
            self._refuse("write-only")
        message = self._link.receive(None)
        assert message is not None
        return _pickling.load(message, self._link)

    def recv_bytes(self, maxlength: int | None = None) -> bytes:
        self._check_limit(maxlength)
        message = self._link.receive(None)
        assert message is not None
        return message if type(message) is bytes and maxlength is None else self._bytes_within(message, maxlength)

    def recv_bytes_into(self, buf: WriteableBuffer, offset: int = 0) -> int:
        room = self._room_in(buf, offset)
        message = self._link.receive(None, room)
        assert message is not None
        return self._place(message, room)

    def poll(self, timeout: float | None = 0.0) -> bool:
        """Whether a message has begun to arrive, or the other end has gone."""
        if not self._readable:
            self._refuse("write-only")
        return self._link.poll(timeout)


def pipe_of(kind: type[_End], duplex: bool) -> tuple[_End, _End]:
    first, second = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    return kind(PipeLink(first, True), True, duplex), kind(PipeLink(second, False), duplex, True)


def Pipe(duplex: bool = True) -> tuple[Connection, Connection]:
    """Two ends. Each may pass to other processes, and belongs to the first that uses it."""
    return pipe_of(Connection, duplex)


def check_options(family: str | None, authkey: bytes | None) -> None:
    if family not in (None, "AF_INET", "AF_UNIX"):
        raise ValueError(f"Family {family} is not recognized.")
    if authkey is not None and not isinstance(authkey, bytes):
        raise TypeError("authkey should be a byte string")


def authenticate(connection: Connection, authkey: bytes | None, is_client: bool) -> Connection:
    steps = (answer_challenge, deliver_challenge) if is_client else (deliver_challenge, answer_challenge)
    try:
        for step in steps if authkey is not None else ():
            step(connection, authkey)  # type: ignore[arg-type]
    except BaseException:
        connection.close()
        raise
    return connection


def Client(address: Address, family: str | None = None, authkey: bytes | None = None) -> Connection:
    check_options(family, authkey)
    with Call(address) as call:
        call.endpoint.is_connected(None)
        return authenticate(Connection(call.link()), authkey, is_client=True)


class Door:
    """What a listener has alike in its plain and its asyncio form. No address is a file, or a port of the network."""

    def __init__(
        self, address: Address | None = None, family: str | None = None, backlog: int = 1, authkey: bytes | None = None
    ) -> None:
        check_options(family, authkey)
        if not address:
            address = ("localhost", 0) if family == "AF_INET" else f"listener-{os.urandom(12).hex()}"
        self._backlog = Backlog(address, backlog)
        self._finalize = close_with(self, self._backlog.close, wakes=True)
        self._authkey = authkey
        self.last_accepted: Address | None = None
        self.address: Address = address
        if isinstance(address, tuple):
            self.address = (address[0], int(self._backlog.name.rpartition(b":")[2]))

    def close(self) -> None:
        if self._finalize.still_active():
            self._finalize.cancel()
            self._backlog.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Listener cannot leave its process: pass its address")

    def _note_client(self) -> None:
        self.last_accepted = ("127.0.0.1", 0) if isinstance(self.address, tuple) else ""


class Listener(Door):
    def accept(self) -> Connection:
        link = block(self._backlog.take, self._backlog.watch, None)
        assert link
        self._note_client()
        return authenticate(Connection(link), self._authkey, is_client=False)


class Crowd:
    """The objects of one wait()."""

    def __init__(self, objects: Iterable[Any]) -> None:
        self._objects = list(objects)
        self.links = [each._link for each in self._objects if isinstance(each, End)]
        self._backlogs = [each._backlog for each in self._objects if isinstance(each, Door)]
        self._others = [(_fileno(each), select.POLLIN) for each in self._objects if not isinstance(each, (End, Door))]

    def ready(self) -> list[Any] | None:
        readable = sleep_on(self._others, 0) if self._others else []

        def is_ready(each: Any) -> bool:
            if isinstance(each, End):
                return each._link.poll(0)
            return each._backlog.has_link() if isinstance(each, Door) else _fileno(each) in readable

        return list(filter(is_ready, self._objects)) or None

    def watch(self) -> Watch | None:
        watches = [link.watch() for link in self.links] + [backlog.watch() for backlog in self._backlogs]
        return None if None in watches else [pair for watch in [self._others, *watches] for pair in watch or ()]


def _fileno(each: Any) -> int:
    return each if isinstance(each, int) else int(each.fileno())


def wait(object_list: Iterable[_T], timeout: float | None = None) -> list[_T]:
    """Those that are ready to be read: connections, listeners, descriptors and what has a fileno()."""
    crowd = Crowd(object_list)
    return block(crowd.ready, crowd.watch, timeout) or []
