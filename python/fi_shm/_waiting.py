# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Timeouts, and what is closed as a process ends."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from multiprocessing.util import Finalize

# Python runs a signal's handler only between its main thread's sleeps, unless the signal came to that thread.
LONGEST_SLEEP = 0.1
# multiprocessing joins its children before it runs the finalizers below 0.
_AFTER_CHILDREN = -100


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise ValueError("a timeout is a number of seconds, or None")
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    def left(self) -> float:
        return max(0, self._end - time.monotonic())

    def next_sleep(self) -> float:
        return min(self.left(), LONGEST_SLEEP)


def close_with(owner: object, close: Callable[[], object]) -> Finalize[object]:
    """Unlike weakref.finalize, this runs as a child of multiprocessing ends too, and never in a forked copy."""
    return Finalize(owner, close, exitpriority=_AFTER_CHILDREN)
