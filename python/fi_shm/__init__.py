# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Shared memory that comes up whole and goes with its users, and connections that outlive a peer.

Segments are here. Connections are in fi_shm.connection, and for asyncio in fi_shm.aio.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from .segment import Flag, Segment, exists, sweep, unlink

if TYPE_CHECKING:
    from .connection import Client, Connection, Listener, Pipe, wait

__all__ = ["Client", "Connection", "Flag", "Listener", "Pipe", "Segment", "exists", "sweep", "unlink", "wait"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Connections are imported on demand, as a build may lack them."""
        if name in ("aio", "connection"):
            return importlib.import_module(f"{__name__}.{name}")
        if name in __all__:
            return getattr(importlib.import_module(f"{__name__}.connection"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
