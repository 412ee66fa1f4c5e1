# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""PyTorch tensors over a segment.

PyTorch sends a tensor to another process by moving its storage to shared memory of its own, which would part it from
its segment. So this import has such a storage travel as its place there. torch.save still copies it.
"""

from __future__ import annotations

import functools
import math
import pickle
import warnings
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage

from ._layout import fit
from .segment import Segment, living


def _from_buffer(segment: Segment, dtype: torch.dtype, count: int, offset: int) -> torch.Tensor:
    if not count:
        return torch.empty(0, dtype=dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        return torch.frombuffer(segment, dtype=dtype, count=count, offset=offset)


def tensor_over(segment: Segment, shape: int | Sequence[int], dtype: torch.dtype | str, offset: int) -> torch.Tensor:
    kind = getattr(torch, dtype.strip().lower().removeprefix("torch."), None) if isinstance(dtype, str) else dtype
    if not isinstance(kind, torch.dtype):
        raise TypeError(f"{dtype!r} is no dtype of PyTorch's: give one such as torch.float32")
    item_size = torch.empty(0, dtype=kind).element_size()
    if offset % item_size:
        raise ValueError(f"offset {offset} is not a multiple of the {item_size} bytes of {kind}")
    lengths = fit(shape, item_size, offset, len(segment.buf))
    return _from_buffer(segment, kind, math.prod(lengths), offset).view(lengths)


def _storage(segment: Segment, size: int, offset: int) -> torch.UntypedStorage:
    return _from_buffer(segment, torch.uint8, size, offset).untyped_storage()


def _storage_of(content: bytearray) -> torch.UntypedStorage:
    return torch.frombuffer(content, dtype=torch.uint8).untyped_storage()


def _bytes_of(storage: torch.UntypedStorage) -> Any:
    return torch.empty(0, dtype=torch.uint8).set_(storage).numpy().data


def _reduce(storage: torch.UntypedStorage, in_message: bool = False) -> Any:
    """PyTorch's own way needs the sender to live until its message is read, so a connection copies."""
    if storage.device.type != "cpu" or not storage.nbytes():
        return reduce_storage(storage)
    is_copied = in_message and not storage.is_shared()
    for reference in living.valuerefs():
        segment = reference()
        offset = None if segment is None else segment._offset_of(storage.data_ptr())
        if segment is not None and offset is not None:
            if segment._is_shared:
                return _storage, (segment, storage.nbytes(), offset)
            is_copied = True
    if not is_copied:
        return reduce_storage(storage)
    return _storage_of, ((pickle.PickleBuffer if in_message else bytearray)(_bytes_of(storage)),)


MESSAGE_REDUCERS = {torch.UntypedStorage: functools.partial(_reduce, in_message=True)}
ForkingPickler.register(torch.UntypedStorage, _reduce)
