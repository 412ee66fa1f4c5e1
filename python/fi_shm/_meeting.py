# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""How a Client and a Listener get their links."""

from __future__ import annotations

import collections
import contextlib
import os
import select
import socket
import threading
from typing import TYPE_CHECKING, Union

from ._link import Link, Watch, new_socket, secret_address, sleep_on
from ._transport import Endpoint, connect, listen
from ._waiting import LISTENER_THREAD, LONGEST_SLEEP

if TYPE_CHECKING:
    from typing_extensions import Self

Address = Union[str, bytes, "os.PathLike[str]", tuple[str, int]]

_PASSWORD_SIZE = 16
_LEAST_BACKLOG = 32
_FULL_NAP = 0.01


def name_of(address: Address) -> bytes:
    if not isinstance(address, tuple):
        return b"fi_py://" + os.fsencode(address).replace(b"\0", b"@")
    host, port = address
    if not 0 <= port <= 65535:
        raise OverflowError("a port must be from 0 to 65535")
    return f"fi_ns://{host.strip() or '0.0.0.0'}:{port:d}".encode()


class Call:
    """A client's request. It also offers a socket, which a listener in its network namespace takes up."""

    def __init__(self, address: Address) -> None:
        self._password = os.urandom(_PASSWORD_SIZE)
        self._offer = new_socket()
        try:
            self._offer.bind(secret_address())
            self._offer.listen()
            self.endpoint = connect(name_of(address), self._password + self._offer.getsockname())
        except BaseException:
            self._offer.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._offer.close()
        if kind:
            self.endpoint.close()

    def link(self) -> Link:
        """Once the endpoint is connected."""
        with contextlib.suppress(BlockingIOError):
            while True:
                side = self._offer.accept()[0]
                side.setblocking(False)
                with contextlib.suppress(OSError):
                    if side.recv(_PASSWORD_SIZE) == self._password:
                        return Link(self.endpoint, side)
                side.close()
        return Link(self.endpoint, None)


def _answer(endpoint: Endpoint, data: bytes) -> Link:
    side = new_socket()
    try:
        side.connect(data[_PASSWORD_SIZE:])
        side.send(data[:_PASSWORD_SIZE], socket.MSG_NOSIGNAL)
    except OSError:
        side.close()
    link = Link(endpoint, side if side.fileno() >= 0 else None)
    try:
        endpoint.accept()
        endpoint.is_connected(0)
    except OSError:
        link.close()
        raise
    return link


class Backlog:
    """A thread answers each client at once, as the kernel does for a socket. So a client can send before accept()."""

    def __init__(self, address: Address, most: int) -> None:
        self._most = max(most, _LEAST_BACKLOG)
        self._listener, self.name = listen(name_of(address))
        self._links: collections.deque[Link] = collections.deque()
        # A byte goes one way for each link, and the end of the other way stops the thread.
        self._bell, self._clapper = socket.socketpair()
        self._bell.setblocking(False)
        self._clapper.setblocking(False)
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._serve, name=LISTENER_THREAD, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        stop = (self._clapper.fileno(), select.POLLIN)
        while True:
            if len(self._links) >= self._most and not sleep_on([stop], _FULL_NAP):
                continue
            # A client that could not be served has been refused.
            with contextlib.suppress(OSError):
                if request := self._listener.take_request():
                    self._links.append(_answer(*request))
                    self._clapper.send(b"!", socket.MSG_NOSIGNAL)
            fd = self._listener.arm()
            watch = [stop] if fd is None else [stop, (fd, select.POLLIN)]
            if stop[0] in sleep_on(watch, 0 if fd is None else 100 * LONGEST_SLEEP):
                break
        self._listener.close()
        self._clapper.close()
        while self._links:
            self._links.popleft().close()

    def take(self) -> Link | None:
        if self._pid != os.getpid():
            raise OSError("a Listener cannot cross a fork: make it in the process that accepts")
        if self._bell.fileno() < 0:
            raise OSError("listener is closed")
        with contextlib.suppress(BlockingIOError):
            self._bell.recv(4096)
        with contextlib.suppress(IndexError):
            return self._links.popleft()
        return None

    def has_link(self) -> bool:
        if link := self.take():
            self._links.appendleft(link)
        return link is not None

    def watch(self) -> Watch | None:
        return None if self._links or self._bell.fileno() < 0 else [(self._bell.fileno(), select.POLLIN)]

    def close(self) -> None:
        if self._pid != os.getpid():
            return
        self._bell.shutdown(socket.SHUT_RDWR)
        if threading.current_thread() is not self._thread:
            self._thread.join()
        self._bell.close()
