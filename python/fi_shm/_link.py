# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""What lies below a connection: an endpoint of the provider, and a Unix socket for what only the kernel can carry.

That is the descriptors of segments. The two ends of a Pipe also find each other by it.
"""

from __future__ import annotations

import array
import collections
import contextlib
import errno
import marshal
import os
import select
import socket
import threading
from collections.abc import Callable, Sequence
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

# Its only part, or the number of its descriptors and then its parts.
Message = Union[bytes, tuple[Any, ...]]
# Descriptors, each with the events of poll(2) to wait for.
Watch = list[tuple[int, int]]

_T = TypeVar("_T")

# The first byte of each note on the socket says what it is.
_DESCRIPTORS = b"D"
_LISTENER = b"L"
_MESSAGE = b"M"
_LONGEST_NOTE = 256 * 1024


def gone() -> OSError:
    return _transport.PeerGoneError(errno.EPIPE, "the other end has closed or died")


def secret_address() -> bytes:
    return b"\0fi_shm." + os.urandom(16).hex().encode()


def new_socket() -> socket.socket:
    result = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    result.setblocking(False)
    return result


def sleep_on(watch: Watch, seconds: float) -> list[int]:
    """Returns the descriptors that are ready."""
    poller = select.poll()
    for fd, events in watch:
        poller.register(fd, events)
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
        self._descriptors: collections.deque[list[int]] = collections.deque()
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
            if not self._sender.flush(0) or not self._write_note([_DESCRIPTORS], descriptors):
                return None
            return self._sender.send(parts, len(descriptors))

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

    def take_descriptors(self) -> list[int]:
        """Those of the message that has just been received, which were sent before it."""
        with self._lock:
            while not self._descriptors and self._read_note():
                pass
            return self._descriptors.popleft() if self._descriptors else []

    def news(self) -> int:
        return self._notes_read + (self._endpoint.news() if self._endpoint else 0)

    def watch(self) -> Watch | None:
        """What to sleep on until there is news. None: there may be some already."""
        watch = [(self._socket.fileno(), select.POLLOUT)] if self._socket and self._socket_is_full else []
        if not self._endpoint:
            return watch
        fd = self._endpoint.arm()
        return None if fd is None else [*watch, (fd, select.POLLIN)]

    def _write_note(self, pieces: list[bytes], descriptors: Sequence[int] = ()) -> bool:
        assert self._socket
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        try:
            self._socket.sendmsg(pieces, rights, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            self._socket_is_full = True
            return False
        except ConnectionError:
            raise gone() from None
        self._socket_is_full = False
        self._note_directories(descriptors)
        return True

    def _note_directories(self, descriptors: Sequence[int]) -> None:
        self._directories.update(os.path.dirname(os.readlink(f"/proc/self/fd/{fd}")) for fd in descriptors)

    def _read_note(self) -> bool:
        """False if there is none, or never will be."""
        assert self._socket
        descriptors = array.array("i")
        room = socket.CMSG_SPACE(MOST_DESCRIPTORS * descriptors.itemsize)
        try:
            note, rights, flags, _ = self._socket.recvmsg(_LONGEST_NOTE, room, socket.MSG_CMSG_CLOEXEC)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            # It has left our notes unread, and its own are still to be had.
            return True
        for _, _, content in rights:
            descriptors.frombytes(content)
        if descriptors or flags & socket.MSG_CTRUNC:
            self._descriptors.append(descriptors.tolist())
            self._note_directories(descriptors)
        self._notes_read += bool(note)
        self._take_note(note)
        return bool(note)

    def _take_note(self, note: bytes) -> None:
        """An empty one is the end."""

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
                for fd in self._descriptors.popleft():
                    release(fd)
            for directory in self._directories:
                sweep(directory)


class PipeLink(Link):
    """An end of a Pipe.

    An endpoint cannot leave its process, so this has none until some process first uses it. Then one end listens, and
    tells the other its name. A message that is sent before they have met has no memory to go to, and its sender may be
    gone by the time that it has. So it waits in the socket.
    """

    def __init__(self, side: socket.socket, listens: bool) -> None:
        side.setblocking(False)
        super().__init__(None, side)
        self._user = None
        self._listens = listens
        self._listener: _transport.PassiveEndpoint | None = None
        self._peers_name: bytes | None = None
        self._early: collections.deque[Message] = collections.deque()
        self._socket_has_ended = False
        self._is_refused = False

    def handover(self) -> tuple[int, bool] | None:
        """What another process needs to be this end, unless it is too late for that."""
        assert self._socket
        return None if self._user else (self._socket.fileno(), self._listens)

    def _claim(self) -> None:
        """A socket takes a name once, whichever of the processes that have it gives one."""
        assert self._socket
        if self.closed:
            raise OSError("handle is closed")
        if self._user == os.getpid():
            return
        try:
            self._socket.bind(secret_address())
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            raise OSError(
                errno.EBADF, "another process has used this end of the Pipe, and an end serves only one: make one each"
            ) from None
        self._user = os.getpid()

    def _take_note(self, note: bytes) -> None:
        if not note:
            self._socket_has_ended = True
        elif note.startswith(_LISTENER):
            self._peers_name = note[1:]
        elif note.startswith(_MESSAGE):
            number, first, *rest = marshal.loads(note[1:])
            self._early.append((number, first, *map(bytearray, rest)))

    def _meet(self) -> None:
        """Takes the next steps towards the other end, and waits for none."""
        with self._lock:
            self._claim()
            if not self._endpoint and not self._is_refused:
                self._listen() if self._listens else self._connect()
            try:
                if self._endpoint and not self._sender and self._endpoint.is_connected(0):
                    self._sender = self._endpoint
            except ConnectionRefusedError:
                self._is_refused = True

    def _listen(self) -> None:
        if not self._listener:
            listener, name = _transport.listen(b"")
            with contextlib.suppress(BrokenPipeError):
                self._write_note([_LISTENER, name])
            self._listener = listener
        if request := self._listener.take_request():
            request[0].accept()
            self._endpoint = request[0]
            self._listener.close()
            self._listener = None

    def _connect(self) -> None:
        if not self._notes_read:
            self._read_note()
        if self._peers_name:
            self._endpoint = _transport.connect(self._peers_name, b"")

    def send(self, parts: tuple[ReadableBuffer, ...], descriptors: Sequence[int] = ()) -> bool | None:
        if not self._sender:
            self._meet()
        if self._sender:
            return Link.send(self, parts, descriptors)
        assert self._socket
        if self._is_refused:
            raise gone()
        # The kernel counts a note's overhead against the socket's buffer.
        room = min(self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF), _LONGEST_NOTE) - 4096
        if sum(memoryview(part).nbytes + 8 for part in parts) > room:
            return None
        return self._write_note([_MESSAGE, marshal.dumps((len(descriptors), *map(bytes, parts)))], descriptors) or None

    def room(self, timeout: float | None) -> bool:
        return Link.room(self, timeout) if self._sender else block(self._may_send, self._watch_meeting, timeout)

    def _may_send(self) -> bool:
        assert self._socket
        self._meet()
        if self._sender:
            return True
        if self._is_refused or sleep_on([(self._socket.fileno(), select.POLLHUP)], 0):
            raise gone()
        return self._socket_is_full and bool(sleep_on([(self._socket.fileno(), select.POLLOUT)], 0))

    def _is_readable(self) -> bool:
        """The other end writes no message to the socket once it has sent one by the endpoint."""
        self._meet()
        with self._lock:
            has_moved_on = self._sender is not None and self._sender.poll(0)
            while not self._early and self._read_note():
                pass
            if has_moved_on and not self._early:
                self._receiver = self._sender
        if self._socket_has_ended:
            self._meet()
        return bool(self._early or self._receiver or (self._socket_has_ended and not self._sender))

    def poll(self, timeout: float | None) -> bool:
        return self._receiver.poll(timeout) if self._receiver else block(self._is_readable, self.watch, timeout)

    def receive(self, timeout: float | None, into: memoryview | None = None) -> Message | None:
        if not self._receiver and not self.poll(timeout):
            return None
        if self._receiver:
            return self._receiver.receive(timeout, into)
        if self._early:
            return self._early.popleft()
        raise EOFError

    def _watch_meeting(self) -> Watch | None:
        """Messages that wait in the socket are no news to a sender."""
        assert self._socket
        watch = Link.watch(self)
        if watch is None or self._sender:
            return watch
        if self._listener:
            if (fd := self._listener.arm()) is None:
                return None
            watch.append((fd, select.POLLIN))
        if not self._listens and not self._endpoint:
            if self._peers_name:
                return None
            watch.append((self._socket.fileno(), select.POLLIN))
        return watch

    def watch(self) -> Watch | None:
        assert self._socket
        watch = self._watch_meeting()
        if watch is not None and not (self._receiver or self._early or self._socket_has_ended):
            watch.append((self._socket.fileno(), select.POLLIN))
        return watch

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        Link.close(self)
