# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Named shared memory that comes up whole and goes away with its users. See fi_shm_seg(3)."""

from __future__ import annotations

import contextlib
import contextvars
import errno
import inspect
import mmap
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from multiprocessing import ProcessError, context, reduction
from typing import TYPE_CHECKING, Any, SupportsIndex, Union, overload

from . import _segment
from ._opening import Flag, Opening, check_size, encode, library_flags
from ._waiting import LONGEST_SLEEP, close_with

if TYPE_CHECKING:
    import numpy.typing
    import torch
    from _typeshed import ReadableBuffer
    from typing_extensions import Self

__all__ = ["Flag", "Segment", "exists", "sweep", "unlink"]

_Name = Union[str, "os.PathLike[str]"]
_Loader = Callable[[mmap.mmap], object]

_FLAGS_OF_A_VIEW = Flag.READ_ONLY | Flag.PRIVATE | Flag.ANY_OWNER | Flag.NO_RESERVE | Flag.HUGE_PAGES
_ASYNC_NAP = 0.01

# While a connection pickles or unpickles a message: the descriptors that travel with it.
enclosures: contextvars.ContextVar[list[int] | None] = contextvars.ContextVar("enclosures", default=None)
# By their ids, as a tensor knows only its address.
living: weakref.WeakValueDictionary[int, Segment] = weakref.WeakValueDictionary()


class Segment(_segment.Memory):
    """A segment, created or waited for. It is a buffer, whose memory stays while anything refers to it.

    If this caller creates it, loader fills it before others see it, and an exception there aborts the
    creation. A size of 0 takes that of a segment that exists, and a name of None is made up. The timeout
    counts seconds.
    """

    name: str
    created: bool
    size: int
    closed = True

    def __init__(
        self,
        name: _Name | None,
        size: int = 0,
        loader: _Loader | None = None,
        *,
        flags: Flag = Flag.NONE,
        timeout: float | None = None,
        mode: int = 0,
        group: int | str | None = None,
    ) -> None:
        with Opening(self._take_name(name), size, flags, timeout, mode, group) as opening:
            while not opening.attempt(LONGEST_SLEEP):
                pass
            self._finish(opening, flags, loader(opening.draft()) if loader and opening.created else None)

    @classmethod
    async def open(
        cls,
        name: _Name | None,
        size: int = 0,
        loader: _Loader | None = None,
        *,
        flags: Flag = Flag.NONE,
        timeout: float | None = None,
        mode: int = 0,
        group: int | str | None = None,
    ) -> Self:
        """The same under asyncio. A plain loader runs in a thread, and an async one is awaited."""
        import asyncio

        self = cls.__new__(cls)
        with Opening(self._take_name(name), size, flags, timeout, mode, group) as opening:
            while not await asyncio.to_thread(opening.attempt, 0):
                await asyncio.sleep(_ASYNC_NAP)
            loaded = None
            if loader and opening.created:
                in_loop = inspect.iscoroutinefunction(loader)
                loaded = loader(opening.draft()) if in_loop else await asyncio.to_thread(loader, opening.draft())
            self._finish(opening, flags, await loaded if inspect.isawaitable(loaded) else loaded)
        return self

    def _take_name(self, name: _Name | None) -> bytes:
        self.name = f"fi_shm.py.{os.urandom(12).hex()}" if name is None else os.fsdecode(name)
        return encode(self.name)

    def _finish(self, opening: Opening, flags: Flag, loaded: object) -> None:
        self._flags = Flag(flags & _FLAGS_OF_A_VIEW)
        self._show(opening.fd, opening.size)
        opening.publish(loaded)
        self._own(opening.handle, opening.created)

    def _show(self, fd: int, size: int) -> None:
        status = os.fstat(fd)
        self._map(fd, size, Flag.PRIVATE in self._flags, self.readonly, Flag.HUGE_PAGES in self._flags)
        self._file = (status.st_dev, status.st_ino)
        self.size = size

    def _show_and_close(self, fd: int, size: int) -> None:
        try:
            self._show(fd, size)
        finally:
            os.close(fd)

    def _own(self, handle: _segment.Handle, created: bool) -> None:
        self._handle = handle
        self._finalize = close_with(self, handle.close)
        self.created = created
        self.closed = False
        living[id(self)] = self
        if "torch.multiprocessing" in sys.modules:
            from . import _tensor  # noqa: F401  (It has tensors over segments travel by reference.)

    def close(self) -> None:
        """Stops being a user. Arrays and tensors that view the memory stay valid."""
        if not self.closed:
            self.closed = True
            self._hide()
            self._handle.close()
            self._finalize.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        words = [str(flag.name).lower() for flag in (Flag.READ_ONLY, Flag.PRIVATE) if flag in self._flags]
        words += ["created"] * self.created + ["closed"] * self.closed
        return f"<fi_shm.Segment {self.name!r}, {', '.join([f'{self.size:,} bytes', *words])}>"

    @property
    def readonly(self) -> bool:
        return self._flags & (Flag.READ_ONLY | Flag.PRIVATE) == Flag.READ_ONLY

    @property
    def _is_shared(self) -> bool:
        """Whether another process that opened it would see what this sees."""
        return not self.closed and Flag.PRIVATE not in self._flags

    @property
    def buf(self) -> memoryview:
        return memoryview(self)

    def __len__(self) -> int:
        return self.size

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> bytes: ...
    def __getitem__(self, key: SupportsIndex | slice) -> int | bytes:
        return self.buf[key].tobytes() if isinstance(key, slice) else self.buf[key]

    def __setitem__(self, key: SupportsIndex | slice, value: int | ReadableBuffer) -> None:
        if isinstance(key, slice):
            self.buf[key] = memoryview(value).cast("B")  # type: ignore[arg-type]
        else:
            self.buf[key] = value  # type: ignore[assignment]

    def unlink(self) -> None:
        """Removes its name, if it still has it. Those who have the segment keep the memory."""
        with contextlib.suppress(FileNotFoundError):
            self._reopen(Flag.READ_ONLY | Flag.NO_RESERVE | Flag.ANY_OWNER).close()
            unlink(self.name)

    def grow(self, size: int = 0) -> None:
        """Makes it at least this large, and shows all that it then has. Earlier views keep what they had."""
        self._refuse_if_private("grow")
        fd = self._handle.grow(check_size(size))
        if self._handle.describe()[0] > self.size:
            self._show_and_close(fd, self._handle.describe()[0])
        else:
            os.close(fd)

    def seal(self) -> None:
        """Makes it read-only, here and for all who open it later. Earlier views can still write."""
        self._refuse_if_private("seal")
        fd = self._handle.seal()
        self._flags |= Flag.READ_ONLY
        self._show_and_close(fd, self.size)

    def _refuse_if_private(self, verb: str) -> None:
        if Flag.PRIVATE in self._flags:
            raise ValueError(f"a private view cannot {verb} its segment: open that itself")

    def private(self) -> Segment:
        """A copy-on-write view: what is written to it is seen by nobody else, and costs only its pages."""
        return self._reopen(self._flags | Flag.PRIVATE)

    def _reopen(self, flags: Flag) -> Segment:
        return _by_name(self.name, self.size, flags, self._file)

    def array(
        self, shape: int | Sequence[int] = -1, dtype: numpy.typing.DTypeLike = "u1", offset: int = 0
    ) -> numpy.typing.NDArray[Any]:
        """A NumPy array over it, which pickles by reference, as do its slices. One dimension may be -1."""
        from ._array import array_over

        return array_over(self, shape, dtype, offset)

    def tensor(
        self, shape: int | Sequence[int] = -1, dtype: torch.dtype | str = "uint8", offset: int = 0
    ) -> torch.Tensor:
        """The same for PyTorch. A write to that of a read-only segment goes to a private copy of its page."""
        from ._tensor import tensor_over

        return tensor_over(self, shape, dtype, offset)

    def _lend(self) -> int:
        """A descriptor that counts as a user until it is released."""
        try:
            return self._handle.lend()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        raise FileNotFoundError(errno.ENOENT, f"segment {self.name!r} has lost its name, so only a copy can be sent")

    def __reduce__(self) -> tuple[Any, ...]:
        if self.closed:
            raise ValueError(f"segment {self.name!r} is closed, so it cannot be pickled")
        descriptors = enclosures.get()
        if descriptors is None:
            return _by_name, (self.name, self.size, int(self._flags), self._file)
        descriptors.append(self._lend())
        return _by_descriptor, (self.name, self.size, int(self._flags), len(descriptors) - 1)


def _by_name(name: str, size: int, flags: int, file: tuple[int, int]) -> Segment:
    segment = Segment(name, size, flags=Flag(flags) | Flag.OPEN_ONLY | Flag.PREFIX, timeout=0)
    if segment._file != file:
        segment.close()
        raise FileNotFoundError(errno.ENOENT, f"segment {name!r} has been replaced by another of that name")
    return segment


def _by_descriptor(name: str, size: int, flags: int, index: int) -> Segment:
    descriptors = enclosures.get()
    if not descriptors:
        raise ValueError(f"segment {name!r} came with a message that was not taken by recv()")
    segment, handle = Segment.__new__(Segment), _segment.Handle()
    segment.name, segment._flags = name, Flag(flags)
    try:
        fd = handle.adopt(descriptors[index], library_flags(segment._flags) & int(Flag.READ_ONLY | Flag.NO_RESERVE))
    except OSError as error:
        if error.errno != errno.EROFS:
            raise
        # It has been sealed on its way.
        return _by_descriptor(name, size, flags | Flag.READ_ONLY, index)
    segment._show_and_close(fd, size)
    segment._own(handle, created=False)
    return segment


def release(descriptors: Iterable[int]) -> None:
    """Closes descriptors that were lent. The segment of each goes if that was its last user."""
    for fd in descriptors:
        with contextlib.closing(_segment.Handle()) as handle, contextlib.suppress(OSError):
            os.close(handle.adopt(fd, Flag.READ_ONLY | Flag.NO_RESERVE))
        os.close(fd)


def _reduce_for_a_queue(segment: Segment) -> tuple[Any, ...]:
    """A Pool hangs if a result cannot be unpickled. So this process holds the segment until that has been done."""
    by_name = segment.__reduce__()
    if context.get_spawning_popen():
        return by_name
    fd = segment._lend()
    try:
        return _from_a_queue, (reduction.DupFd(fd), *by_name)
    finally:
        os.close(fd)


def _from_a_queue(hold: Any, rebuild: Callable[..., Segment], arguments: tuple[Any, ...]) -> Segment:
    try:
        return rebuild(*arguments)
    finally:
        with contextlib.suppress(OSError, EOFError, ProcessError):
            release([hold.detach()])


reduction.ForkingPickler.register(Segment, _reduce_for_a_queue)


def exists(name: _Name) -> bool:
    return bool(_segment.exists(encode(name)))


def unlink(name: _Name) -> None:
    _segment.unlink(encode(name))


def sweep(directory: _Name = "/dev/shm") -> int:
    """Removes what this user's dead processes have left there, and returns how many segments that was."""
    return _segment.sweep(encode(directory))
