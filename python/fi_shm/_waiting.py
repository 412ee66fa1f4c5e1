# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Timeouts, and what is closed as a process ends."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.util import Finalize, is_exiting

# Python runs a signal's handler only between its main thread's sleeps, unless the signal came to that thread.
LONGEST_SLEEP = 0.1
# multiprocessing joins its children before it runs the finalizers below 0.
_AFTER_CHILDREN = -100
LISTENER_THREAD = "fi_shm.Listener"


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and math.isnan(timeout):
            raise ValueError("a timeout is a number of seconds, or None")
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    def left(self) -> float:
        return max(0, self._end - time.monotonic())

    def next_sleep(self) -> float:
        return min(self.left(), LONGEST_SLEEP)


def _is_in_use() -> bool:
    """Whether another of the program's threads is in a call of this package."""
    frames = sys._current_frames()
    others = [each for each in threading.enumerate() if each.daemon and each.name != LISTENER_THREAD]
    return any(
        frames[each.ident].f_globals.get("__package__") == __package__ for each in others if each.ident in frames
    )


def close_with(owner: object, close: Callable[[], object], wakes: bool = False) -> Finalize[object]:
    """Unlike weakref.finalize, this runs as a child of multiprocessing ends too, and never in a forked copy.

    A close that wakes a daemon thread at exit would have it print an exception, so that is left to the process's end.
    """

    def run() -> None:
        if is_exiting() and threading.current_thread() is threading.main_thread():
            # Before Python 3.13, such a child joins its threads only after this.
            threading._shutdown()  # type: ignore[attr-defined]
            if wakes and _is_in_use():
                return
        close()

    return Finalize(owner, run, exitpriority=_AFTER_CHILDREN)
