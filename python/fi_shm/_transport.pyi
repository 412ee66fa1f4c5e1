# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
from typing import Any, final

from _typeshed import ReadableBuffer

MOST_PARTS: int

class PeerGoneError(BrokenPipeError, ConnectionResetError): ...

@final
class Endpoint:
    """A timeout counts seconds, and None has no end."""

    def accept(self) -> None: ...
    def is_connected(self, timeout: float | None, /) -> bool: ...
    def send(self, parts: tuple[ReadableBuffer, ...], number: int, /) -> bool | None:
        """True: it is sent. False: it is under way until a flush. None: the last one is, so flush first."""
    def flush(self, timeout: float | None, /) -> bool: ...
    def poll(self, timeout: float | None, /) -> bool: ...
    def receive(self, timeout: float | None, into: memoryview | None, /) -> bytes | tuple[Any, ...] | None:
        """A message's only part, or its number and then its parts. A single part may be the start of `into`,
        which needs a wait without a timeout."""
    def news(self) -> int:
        """Changes whenever a call has taken something that another may be waiting for."""
    def arm(self) -> int | None:
        """A descriptor that becomes readable at the next news, or None if there may be some already."""
    def close(self) -> None: ...

@final
class PassiveEndpoint:
    def take_request(self) -> tuple[Endpoint, bytes] | None: ...
    def arm(self) -> int | None: ...
    def close(self) -> None: ...

def connect(name: bytes, data: bytes, /) -> Endpoint: ...
def listen(name: bytes, /) -> tuple[PassiveEndpoint, bytes]:
    """An empty name has one made up. The name that it got comes back too."""
