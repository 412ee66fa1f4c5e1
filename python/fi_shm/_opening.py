# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""The steps of opening a segment, which the plain and the asyncio form share."""

from __future__ import annotations

import enum
import errno
import grp
import math
import mmap
import operator
import os
import re
import types
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NoReturn

from ._segment import Handle
from ._waiting import Deadline

if TYPE_CHECKING:
    from typing_extensions import Self


class Flag(enum.IntFlag):
    """The FI_SHM_SEG_ flags of the same names, and PRIVATE."""

    NONE = 0
    CREATE_ONLY = 1 << 0
    OPEN_ONLY = 1 << 1
    READ_ONLY = 1 << 2
    TIE_TO_CREATOR = 1 << 3
    KEEP = 1 << 4
    ANY_OWNER = 1 << 6
    NO_RESERVE = 1 << 7
    HUGE_PAGES = 1 << 9
    INTERLEAVE = 1 << 10
    REPLACE = 1 << 12
    PREFIX = 1 << 13
    PRIVATE = 1 << 32


_GROUP = 1 << 5


def library_flags(flags: Flag) -> int:
    """A private view never writes to the file."""
    return int(flags) ^ Flag.PRIVATE.value | Flag.READ_ONLY.value if flags & Flag.PRIVATE else int(flags)


def encode(name: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(name)
    if b"\0" in encoded:
        raise ValueError("a segment's name cannot hold a NUL")
    return encoded


def check_size(size: int) -> int:
    if not 0 <= operator.index(size) < 2**63:
        raise ValueError("a segment's size must be from 0 to 2**63 - 1")
    return operator.index(size)


def _group_id(group: int | str) -> int:
    text = str(group).strip()
    try:
        return grp.getgrnam(text).gr_gid
    except KeyError:
        if text.isdecimal() and int(text) < 2**32 - 1:
            return int(text)
    raise LookupError(f"there is no group {group!r}: give one of those that id lists")


class _Draft(mmap.mmap):
    def resize(self, size: int) -> NoReturn:
        raise TypeError("a loader cannot change the size: call Segment.grow() afterwards")


class Opening:
    """Until it is published, an end of the `with` block aborts whatever it has begun."""

    def __init__(
        self, name: bytes, size: int, flags: Flag, timeout: float | None, mode: int, group: int | str | None
    ) -> None:
        if not 0 <= mode <= 0o777:
            raise ValueError("a segment's mode must be from 0 to 0o777")
        self.handle = Handle()
        self.fd = -1
        self.size = check_size(size)
        self.created = False
        self._timeout = timeout
        self._deadline = Deadline(timeout)
        self._is_published = False
        self._may_wait = timeout is None or timeout > 0
        bits = library_flags(flags) | (0 if group is None else _GROUP)
        gid = 0 if group is None else _group_id(group)
        self._begin: Callable[[int], int] = lambda ms: self.handle.begin(name, size, bits, ms, mode, gid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._is_published:
            self.handle.close()
        self._close_descriptor()

    def __del__(self) -> None:
        """A thread that was left to its attempt may have got one since."""
        self._close_descriptor()

    def _close_descriptor(self) -> None:
        fd, self.fd = getattr(self, "fd", -1), -1
        if fd >= 0:
            os.close(fd)

    def attempt(self, longest: float) -> bool:
        """Waits for another process for at most that long, and says whether the segment is open."""
        try:
            ms = math.ceil(1000 * min(self._deadline.left(), longest))
            self.fd = self._begin(max(ms, self._may_wait))
        except TimeoutError as error:
            if self._deadline.left():
                return False
            text = re.sub(r"after \d+ ms", f"after {self._timeout} s", str(error.strerror))
            raise TimeoutError(errno.ETIMEDOUT, text) from None
        except OSError as error:
            if error.errno == errno.EINVAL and str(error.strerror).endswith("give a size to create it"):
                raise FileNotFoundError(errno.ENOENT, error.strerror) from None
            raise
        self.size, self.created = self.handle.describe()
        return True

    def draft(self) -> mmap.mmap:
        """What a loader fills. It keeps the lowest free descriptor, which must not be a standard stream's."""
        plugs = [os.open("/", os.O_PATH) for _ in range(3)]
        try:
            with open(f"/proc/self/fd/{self.fd}", "r+b") as file:
                return _Draft(file.fileno(), self.size)
        finally:
            for plug in plugs:
                os.close(plug)

    def publish(self, loaded: object) -> None:
        """Takes what the loader has returned."""
        if isinstance(loaded, (Awaitable, types.GeneratorType, types.AsyncGeneratorType)):
            if isinstance(loaded, types.CoroutineType):
                loaded.close()
            raise TypeError("the loader has not run: give a plain function, or await Segment.open() with an async one")
        self.handle.publish()
        self._is_published = True
