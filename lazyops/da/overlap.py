"""Chunks that share their edges."""

from __future__ import annotations

from typing import Any

from lazyops.api.array import Array
from lazyops.lib import stride_tricks


def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, automatic_rechunk: bool = True) -> Array:
    """Return every window of a shape along some axes, by default all. The axes within a window come last."""
    return stride_tricks.sliding_window_view(x, window_shape, axis)
