# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""An object as a message. Large buffers become parts of their own, and segments travel as descriptors."""

from __future__ import annotations

import collections
import copyreg
import errno
import functools
import io
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any

from ._link import MOST_DESCRIPTORS, MOST_PARTS, Link, Message
from .segment import Segment, enclosures, release

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_PROTOCOL = 5
# A smaller buffer is copied sooner than it is sent by itself.
_LEAST_PART = 8 * 1024
_ATOMS = frozenset({bytes, str, int, float, bool, type(None)})
_OWN_REDUCERS: dict[type, Any] = {Segment: Segment.__reduce__}
# The second are for what multiprocessing pickles in its own way, such as sockets.
_REDUCERS = collections.ChainMap(_OWN_REDUCERS, ForkingPickler._extra_reducers, copyreg.dispatch_table)  # type: ignore[attr-defined]


@functools.cache
def _know_tensors() -> None:
    from ._tensor import MESSAGE_REDUCERS

    _OWN_REDUCERS.update(MESSAGE_REDUCERS)


def dump(obj: object, descriptors: list[int] | None) -> tuple[ReadableBuffer, ...]:
    """Adds to the descriptors, which the caller closes. Without them, segments are pickled by name."""
    if type(obj) in _ATOMS:
        return (pickle.dumps(obj, _PROTOCOL),)
    if "torch.multiprocessing" in sys.modules:
        _know_tensors()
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


def load(message: Message, link: Link) -> Any:
    if isinstance(message, bytes):
        return pickle.loads(message)
    serial, stream, *buffers = message
    if not serial:
        return pickle.loads(stream, buffers=buffers)
    descriptors = link.take_descriptors(serial)
    outer = enclosures.set(descriptors)
    try:
        if not descriptors:
            raise OSError(errno.EMFILE, "a message's segments could not be received: raise ulimit -n")
        return pickle.loads(stream, buffers=buffers)
    finally:
        enclosures.reset(outer)
        release(descriptors)


def bytes_of(message: Message, link: Link) -> bytes | memoryview:
    if isinstance(message, bytes):
        return message
    serial, stream, *buffers = message
    if serial:
        release(link.take_descriptors(serial))
    if serial or buffers:
        raise OSError(errno.EBADMSG, "that message had arrays or segments beside its pickle: take such with recv()")
    return stream  # type: ignore[no-any-return]
