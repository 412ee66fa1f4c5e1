# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""NumPy arrays over a segment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy

from ._layout import fit
from .segment import Segment

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class SharedArray(numpy.ndarray):  # type: ignore[type-arg,unused-ignore]
    """Pickles as its place in its segment. A copy, or one over a closed or private one, pickles by value."""

    def __array_wrap__(self, result: NDArray[Any], context: object = None, is_scalar: bool = False) -> Any:
        """What is computed from it is a plain array or a scalar."""
        return result if result is self or result.ndim else result[()]

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        base: object = self
        while isinstance(base, (numpy.ndarray, memoryview)):
            base = base.obj if isinstance(base, memoryview) else base.base
        if isinstance(base, Segment) and base._is_shared and self.size:
            offset = base._offset_of(self.__array_interface__["data"][0])
            return _view, (base, self.shape, self.dtype, offset, self.strides, self.flags.writeable)
        return self.view(numpy.ndarray).__reduce_ex__(protocol)


def _view(
    segment: Segment,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    offset: int,
    strides: tuple[int, ...] | None = None,
    writeable: bool = True,
) -> SharedArray:
    array = SharedArray(shape, dtype, segment, offset, strides)  # type: ignore[arg-type,unused-ignore]
    array.flags.writeable &= writeable
    return array


def array_over(segment: Segment, shape: int | Sequence[int], dtype: DTypeLike, offset: int) -> NDArray[Any]:
    kind = numpy.dtype(dtype)
    if kind.hasobject:
        raise TypeError("Python objects cannot be shared: give a dtype of numbers or bytes")
    return _view(segment, fit(shape, kind.itemsize, offset, len(segment.buf)), kind, offset)
