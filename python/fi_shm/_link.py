# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""What lies below a connection: an endpoint of the provider, and a Unix socket for what only the kernel can carry.

That is the descriptors of segments. The two ends of a Pipe also find each other by it.
"""

from __future__ import annotations

import array
import collections
import contextlib
import errno
import itertools
import os
import select
import socket
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, Union

from ._waiting import Deadline
from .segment import release, sweep

try:
    from . import _transport
except ImportError as error:
    raise ImportError(
        "this fi_shm was built without connections: install libfabric's headers (libfabric-dev), and then fi_shm again"
    ) from error

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MOST_PARTS = _transport.MOST_PARTS
# The kernel passes no more at once.
MOST_DESCRIPTORS = 253

# Its only part, or a serial and then its parts. Its descriptors have the same serial, which is 0 without any.
Message = Union[bytes, tuple[Any, ...]]
# Descriptors, each with the events of poll(2) to wait for.
Watch = list[tuple[int, int]]

_T = TypeVar("_T")

# The first byte of each note on the socket says what it is. A serial follows.
_DESCRIPTORS = b"D"
_SERIAL_SIZE = 8
LONGEST_NOTE = 256 * 1024


def gone() -> OSError:
    return _transport.PeerGoneError(errno.EPIPE, "the other end has closed or died")


def close_all(descriptors: Iterable[int]) -> None:
    for fd in descriptors:
        os.close(fd)


def secret_address() -> bytes:
    return b"\0fi_shm." + os.urandom(16).hex().encode()


def new_socket() -> socket.socket:
    result = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    result.setblocking(False)
    return result


def sleep_on(watch: Watch, seconds: float) -> list[int]:
    """Returns the descriptors that are ready."""
    poller = select.poll()
    masks: dict[int, int] = {}
    for fd, events in watch:
        masks[fd] = masks.get(fd, 0) | events
        poller.register(fd, masks[fd])
    return [fd for fd, _ in poller.poll(1000 * seconds)]


def block(attempt: Callable[[], _T], watch: Callable[[], Watch | None], timeout: float | None) -> _T:
    """Tries until there is an answer other than None or False, or no time."""
    deadline = Deadline(timeout)
    while ((answer := attempt()) is None or answer is False) and deadline.left():
        if (descriptors := watch()) is not None:
            sleep_on(descriptors, deadline.next_sleep())
    return answer


class Link:
    """Its calls are an Endpoint's. Without a socket, it carries no descriptors."""

    def __init__(self, endpoint: _transport.Endpoint | None, side: socket.socket | None) -> None:
        self._endpoint = endpoint
        self._socket = side
        # Each is set once nothing but the endpoint is needed that way.
        self._sender = self._receiver = endpoint
        self._serials = itertools.count(1)
        self._descriptors: collections.deque[tuple[int, list[int]]] = collections.deque()
        # Those of the segments that have passed. The other end may die as the last user of one.
        self._directories: set[str] = set()
        self._lock = threading.RLock()
        self._socket_is_full = False
        self._notes_read = 0
        self._user: int | None = os.getpid()
        self.closed = False

    @property
    def carries_descriptors(self) -> bool:
        return self._socket is not None

    def send(self, parts: tuple[ReadableBuffer, ...], descriptors: Sequence[int] = ()) -> bool | None:
        """With None, nothing has been sent: await room(), and try again."""
        assert self._sender
        if not descriptors:
            return self._sender.send(parts, 0)
        with self._lock:
            serial = next(self._serials)
            if not self._sender.flush(0) or not self._write_note(_DESCRIPTORS, serial, b"", descriptors):
                return None
            return self._sender.send(parts, serial)

    def flush(self, timeout: float | None) -> bool:
        return not self._sender or self._sender.flush(timeout)

    def room(self, timeout: float | None) -> bool:
        """Whether a send is worth another try."""
        if self._socket and self._socket_is_full:
            side = [(self._socket.fileno(), select.POLLOUT)]
            return block(lambda: self._has_room(side), self.watch, timeout)
        return self.flush(timeout)

    def _has_room(self, side: Watch) -> bool:
        assert self._sender
        return self._sender.flush(0) and bool(sleep_on(side, 0))

    def poll(self, timeout: float | None) -> bool:
        assert self._receiver
        return self._receiver.poll(timeout)

    def receive(self, timeout: float | None, into: memoryview | None = None) -> Message | None:
        assert self._receiver
        return self._receiver.receive(timeout, into)

    def take_descriptors(self, serial: int) -> list[int]:
        """They were sent before their message. Older ones are those of a send or a receive that was interrupted."""
        with self._lock:
            while self._descriptors or self._read_note():
                if self._descriptors:
                    found, descriptors = self._descriptors.popleft()
                    if found == serial:
                        return descriptors
                    release(descriptors)
            return []

    def news(self) -> int:
        return self._notes_read + (self._endpoint.news() if self._endpoint else 0)

    def watch(self) -> Watch | None:
        """What to sleep on until there is news. None: there may be some already."""
        watch = [(self._socket.fileno(), select.POLLOUT)] if self._socket and self._socket_is_full else []
        if watch and sleep_on(watch, 0):
            self._socket_is_full = False
            return None
        if not self._endpoint:
            return watch
        fd = self._endpoint.arm()
        return None if fd is None else [*watch, (fd, select.POLLIN)]

    def _write_note(self, kind: bytes, serial: int, body: bytes, descriptors: Sequence[int]) -> bool:
        assert self._socket
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        try:
            self._socket.sendmsg([kind, serial.to_bytes(_SERIAL_SIZE, "little"), body], rights, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            self._socket_is_full = True
            return False
        except ConnectionError:
            raise gone() from None
        self._socket_is_full = False
        self._note_directories(descriptors if serial else ())
        return True

    def _note_directories(self, descriptors: Sequence[int]) -> None:
        self._directories.update(os.path.dirname(os.readlink(f"/proc/self/fd/{fd}")) for fd in descriptors)

    def _read_note(self) -> bool:
        """False if there is none, or never will be."""
        assert self._socket
        descriptors = array.array("i")
        room = socket.CMSG_SPACE(MOST_DESCRIPTORS * descriptors.itemsize)
        try:
            note, rights, flags, _ = self._socket.recvmsg(LONGEST_NOTE, room, socket.MSG_CMSG_CLOEXEC)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            # It has left our notes unread, and its own are still to be had.
            return True
        for _, _, content in rights:
            descriptors.frombytes(content)
        serial = int.from_bytes(note[1 : 1 + _SERIAL_SIZE], "little")
        if serial and flags & socket.MSG_CTRUNC:
            close_all(descriptors)
            del descriptors[:]
        if serial:
            self._descriptors.append((serial, descriptors.tolist()))
            self._note_directories(descriptors)
        self._notes_read += bool(note)
        self._take_note(note[:1], serial, note[1 + _SERIAL_SIZE :], descriptors)
        return bool(note)

    def _take_note(self, kind: bytes, serial: int, body: bytes, descriptors: Sequence[int]) -> None:
        """One of no kind is the end."""

    def close(self) -> None:
        """In a forked child, this closes only the child's copy."""
        self.closed = True
        if self._endpoint:
            self._endpoint.close()
        if self._socket and self._socket.fileno() >= 0:
            if self._user == os.getpid():
                self._release_segments()
            self._socket.close()

    def _release_segments(self) -> None:
        assert self._socket
        with self._lock, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
            while self._read_note():
                pass
            while self._descriptors:
                release(self._descriptors.popleft()[1])
            for directory in self._directories:
                sweep(directory)
