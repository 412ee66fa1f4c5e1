# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""An object as a message. Large buffers become parts of their own, and segments travel as descriptors."""

from __future__ import annotations

import collections
import copyreg
import errno
import io
import os
import pickle
from collections.abc import Iterable
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

from ._link import MOST_DESCRIPTORS, MOST_PARTS, Link, Message
from .segment import enclosures, release

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_PROTOCOL = 5
# A smaller buffer is copied sooner than it is sent by itself.
_LEAST_PART = 8 * 1024
_ATOMS = frozenset({bytes, str, int, float, bool, type(None)})
# What multiprocessing pickles in its own way, such as sockets and PyTorch's tensors.
_REDUCERS = collections.ChainMap(ForkingPickler._extra_reducers, copyreg.dispatch_table)  # type: ignore[attr-defined]


def dump(obj: object, descriptors: list[int] | None) -> tuple[ReadableBuffer, ...]:
    """Adds to the descriptors, which the caller closes. Without them, segments are pickled by name."""
    if type(obj) in _ATOMS:
        return (pickle.dumps(obj, _PROTOCOL),)
    buffers: list[memoryview] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes < _LEAST_PART or len(buffers) == MOST_PARTS - 1:
            return True
        buffers.append(raw)
        return False

    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, _PROTOCOL, buffer_callback=stays_in_band)
    pickler.dispatch_table = _REDUCERS
    outer = enclosures.set(descriptors)
    try:
        pickler.dump(obj)
    finally:
        enclosures.reset(outer)
    if descriptors and len(descriptors) > MOST_DESCRIPTORS:
        raise ValueError(f"a message holds at most {MOST_DESCRIPTORS} segments: send them in several")
    return (stream.getvalue(), *buffers)


def close_all(descriptors: Iterable[int]) -> None:
    for fd in descriptors:
        os.close(fd)


def load(message: Message, link: Link) -> Any:
    if isinstance(message, bytes):
        return pickle.loads(message)
    count, stream, *buffers = message
    if not count:
        return pickle.loads(stream, buffers=buffers)
    descriptors = link.take_descriptors()
    outer = enclosures.set(descriptors)
    try:
        if len(descriptors) != count:
            raise OSError(errno.EMFILE, "a message's segments could not be received: raise ulimit -n")
        return pickle.loads(stream, buffers=buffers)
    finally:
        enclosures.reset(outer)
        for fd in descriptors:
            release(fd)


def bytes_of(message: Message, link: Link) -> bytes | memoryview:
    if isinstance(message, bytes):
        return message
    count, stream, *buffers = message
    for fd in link.take_descriptors() if count else ():
        release(fd)
    if count or buffers:
        raise OSError(errno.EBADMSG, "that message had arrays or segments beside its pickle: take such with recv()")
    return stream  # type: ignore[no-any-return]
