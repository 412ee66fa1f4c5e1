# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""The link of a Pipe."""

from __future__ import annotations

import collections
import contextlib
import errno
import io
import marshal
import os
import select
import socket
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import _transport
from ._link import LONGEST_NOTE, Link, Message, Watch, block, gone, secret_address, sleep_on

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# The kinds of its notes. The first has a lifeline, and the name of the end that listens.
_GREETING = b"G"
_MESSAGE = b"M"

# Any process may keep a copy of an end's socket. So the one that uses the end gives the other a *lifeline*: a pipe that
# it alone could write to, and that hangs up when it dies.
_lifelines: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def _drop_lifelines() -> None:
    for lifeline in _lifelines:
        lifeline.close()


os.register_at_fork(after_in_child=_drop_lifelines)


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
        self._peer_has_gone = False
        self._is_refused = False
        self._lifeline: io.FileIO | None = None
        self._peers_lifeline: io.FileIO | None = None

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

    def _take_note(self, kind: bytes, serial: int, body: bytes, descriptors: Sequence[int]) -> None:
        if not kind:
            self._peer_has_gone = True
        elif kind == _GREETING:
            self._peers_name = body
            self._peers_lifeline = io.FileIO(descriptors[0]) if descriptors else None
        elif kind == _MESSAGE:
            first, *rest = marshal.loads(body)
            self._early.append((serial, first, *map(bytearray, rest)))

    def _meet(self) -> None:
        """Takes the next steps towards the other end, and waits for none."""
        with self._lock:
            self._claim()
            if not self._lifeline:
                self._greet()
            if not self._notes_read:
                self._read_note()
            if self._listener and (request := self._listener.take_request()):
                request[0].accept()
                self._endpoint = request[0]
                self._listener.close()
                self._listener = None
            if self._peers_name and not self._endpoint:
                self._endpoint = _transport.connect(self._peers_name, b"")
            try:
                if self._endpoint and not self._sender and self._endpoint.is_connected(0):
                    self._sender = self._endpoint
            except ConnectionRefusedError:
                self._is_refused = True
            if self._sender and self._peers_lifeline:
                self._peers_lifeline.close()
                self._peers_lifeline = None

    def _greet(self) -> None:
        self._listener, name = _transport.listen(b"") if self._listens else (None, b"")
        theirs, ours = os.pipe()
        self._lifeline = io.FileIO(ours, "w")
        _lifelines.add(self._lifeline)
        with io.FileIO(theirs), contextlib.suppress(BrokenPipeError):
            self._write_note(_GREETING, 0, name, [theirs])

    def _watch_life(self) -> Watch:
        assert self._socket
        return [(each.fileno(), select.POLLHUP) for each in (self._socket, self._peers_lifeline) if each]

    def _check_peer(self) -> None:
        if sleep_on(self._watch_life(), 0):
            raise gone()
        if self._is_refused:
            raise ConnectionResetError(
                errno.ECONNRESET,
                "the other end has gone, is out of descriptors, or is another user's: see FI_SHM_GROUP",
            )

    def send(self, parts: tuple[ReadableBuffer, ...], descriptors: Sequence[int] = ()) -> bool | None:
        if not self._sender:
            with self._lock:
                self._meet()
                if not self._sender:
                    return self._send_early(parts, descriptors) or None
        return Link.send(self, parts, descriptors)

    def _send_early(self, parts: tuple[ReadableBuffer, ...], descriptors: Sequence[int]) -> bool:
        assert self._socket
        self._check_peer()
        # The kernel counts a note's overhead against the socket's buffer.
        room = min(self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF), LONGEST_NOTE) - 4096
        if sum(memoryview(part).nbytes + 8 for part in parts) > room:
            return False
        serial = next(self._serials) if descriptors else 0
        return self._write_note(_MESSAGE, serial, marshal.dumps([bytes(part) for part in parts]), descriptors)

    def room(self, timeout: float | None) -> bool:
        return Link.room(self, timeout) if self._sender else block(self._may_send, self._watch_meeting, timeout)

    def _may_send(self) -> bool:
        assert self._socket
        with self._lock:
            self._meet()
            if self._sender:
                return True
            self._check_peer()
        return self._socket_is_full and bool(sleep_on([(self._socket.fileno(), select.POLLOUT)], 0))

    def _is_readable(self) -> bool:
        """The other end writes no message to the socket once it has sent one by the endpoint."""
        self._meet()
        with self._lock:
            has_gone = bool(sleep_on(self._watch_life(), 0))
            has_moved_on = self._sender is not None and self._sender.poll(0)
            while not self._early and self._read_note():
                pass
            if has_moved_on and not self._early:
                self._receiver = self._sender
            self._peer_has_gone |= has_gone and not self._early
        if self._peer_has_gone:
            self._meet()
        return bool(self._early or self._receiver or (self._peer_has_gone and not self._sender))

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
        with self._lock:
            watch = Link.watch(self)
            if watch is None or self._sender:
                return watch
            if self._listener:
                if (fd := self._listener.arm()) is None:
                    return None
                watch.append((fd, select.POLLIN))
            if self._peers_name and not self._endpoint:
                return None
            if not self._notes_read:
                watch.append((self._socket.fileno(), select.POLLIN))
            return watch + [(each.fileno(), select.POLLIN) for each in [self._peers_lifeline] if each]

    def watch(self) -> Watch | None:
        assert self._socket
        watch = self._watch_meeting()
        if watch is not None and not (self._receiver or self._early or self._peer_has_gone):
            watch.append((self._socket.fileno(), select.POLLIN))
        return watch

    def close(self) -> None:
        Link.close(self)
        for each in (self._listener, self._lifeline, self._peers_lifeline):
            if each:
                each.close()
