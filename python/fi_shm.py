# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Named shared memory that comes up whole and goes away with its users. See fi_shm_seg(3)."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import errno
import mmap
import os
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Self

__all__ = ["Flag", "Segment", "exists", "unlink"]


class Flag(enum.IntFlag):
    """The FI_SHM_SEG_ flags of the same names."""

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


_GROUP = 1 << 5
_INTERRUPTIBLE = 1 << 8
_LONGEST_TIMEOUT_MS = 2**31 - 1


class _Attr(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("size", ctypes.c_size_t),
        ("flags", ctypes.c_uint64),
        ("timeout_ms", ctypes.c_int),
        ("init", ctypes.c_void_p),
        ("arg", ctypes.c_void_p),
        ("mode", ctypes.c_uint),
        ("group", ctypes.c_uint),
    ]


_installed = Path(__file__).resolve().parent.parent.parent / "libfi_shm.so.1"
_lib = ctypes.CDLL(str(_installed) if _installed.exists() else _installed.name)
_lib.fi_shm_seg_errmsg.restype = ctypes.c_char_p
_lib.fi_shm_seg_size.restype = ctypes.c_size_t


def _check(result: int) -> int:
    if result < 0:
        raise OSError(-result, _lib.fi_shm_seg_errmsg().decode(errors="replace"))
    return result


def _encode(name: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(name)
    if b"\0" in encoded:
        raise ValueError("a segment's name cannot hold a NUL")
    return encoded


def _begin(attr: _Attr, timeout: float | None) -> ctypes.c_void_p:
    """Waits as Python's own calls do: signal handlers run, and only an exception ends it."""
    handle = ctypes.c_void_p()
    start = time.monotonic()
    while True:
        left = -1 if timeout is None else max(0, (start + timeout - time.monotonic()) * 1000)
        attr.timeout_ms = int(min(left, _LONGEST_TIMEOUT_MS))
        result = _lib.fi_shm_seg_begin(ctypes.byref(attr), ctypes.byref(handle))
        if result != -errno.EINTR:
            _check(result)
            return handle


@contextlib.contextmanager
def _above_stdio() -> Iterator[None]:
    """Fills closed standard streams meanwhile, as mmap keeps the lowest free descriptor."""
    with contextlib.ExitStack() as plugs:
        fd = 0
        while fd <= 2:
            fd = os.open("/", os.O_PATH)
            plugs.callback(os.close, fd)
        yield


def _load(fd: int, size: int, loader: Callable[[mmap.mmap], object]) -> None:
    with _above_stdio(), open(f"/proc/self/fd/{fd}", "r+b") as file:
        memory = mmap.mmap(file.fileno(), size)
    loader(memory)


class Segment(mmap.mmap):
    """A segment, created or waited for. It is a buffer, so NumPy and PyTorch see it without a copy.

    If this caller creates it, loader fills it before others see it, and an exception there aborts
    the creation. A size of 0 takes that of a segment that exists. The timeout counts seconds.
    """

    name: str
    created: bool
    _release: Callable[[], object]

    def __new__(
        cls,
        name: str | os.PathLike[str],
        size: int = 0,
        loader: Callable[[mmap.mmap], object] | None = None,
        *,
        flags: Flag = Flag.NONE,
        timeout: float | None = None,
        mode: int = 0,
        group: int | None = None,
    ) -> Self:
        if not 0 <= size < 2**63:
            raise ValueError("a segment's size must be from 0 to 2**63 - 1")
        bits = int(flags) | _INTERRUPTIBLE | (0 if group is None else _GROUP)
        handle = _begin(_Attr(_encode(name), size, bits, mode=mode, group=group or 0), timeout)
        try:
            fd = _check(_lib.fi_shm_seg_fd(handle))
            size = _lib.fi_shm_seg_size(handle)
            created = bool(_lib.fi_shm_seg_created(handle))
            if created and loader:
                _load(fd, size, loader)
            access = mmap.ACCESS_READ if flags & Flag.READ_ONLY else mmap.ACCESS_WRITE
            with _above_stdio():
                self = super().__new__(cls, fd, size, access=access)
            _check(_lib.fi_shm_seg_publish(handle))
        except BaseException:
            _lib.fi_shm_seg_close(handle)
            raise
        self.name = os.fspath(name)
        self.created = created
        self._release = weakref.finalize(self, _lib.fi_shm_seg_close, handle)
        return self

    def close(self) -> None:
        """Stops being a user. Arrays that still view the memory stay valid."""
        self._release()
        try:
            super().close()
        except BufferError:
            pass

    def __exit__(self, *exception: object) -> None:
        self.close()


def exists(name: str | os.PathLike[str]) -> bool:
    return bool(_check(_lib.fi_shm_seg_exists(_encode(name))))


def unlink(name: str | os.PathLike[str]) -> None:
    _check(_lib.fi_shm_seg_unlink(_encode(name)))
