# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Where an array or a tensor lies in its segment."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence


def fit(shape: int | Sequence[int], item_size: int, offset: int, size: int) -> tuple[int, ...]:
    """The shape with its -1 filled in, if that many items have room at the offset."""
    lengths = [operator.index(n) for n in (shape if isinstance(shape, Sequence) else [shape])]
    if not 0 <= offset <= size:
        raise ValueError(f"offset {offset} is not within the segment's {size} bytes")
    if lengths.count(-1) == 1:
        lengths[lengths.index(-1)] = (size - offset) // max(-math.prod(lengths) * item_size, 1)
    if min(lengths, default=0) < 0:
        raise ValueError(f"shape {shape} has a negative length, and only one may be -1")
    needed = math.prod(lengths) * item_size
    if offset + needed > size:
        raise ValueError(f"shape {shape} takes {needed} bytes at offset {offset}, and the segment has {size}")
    return tuple(lengths)
