"""Chunks that share their edges."""

from __future__ import annotations

from typing import Any

import lazyops as xp
from lazyops.api.chunkwise.overlap import overlap, trim_overlap
from lazyops.api.numpy.arguments import lazy
from lazyops.api.numpy.shapes import unify_chunks
from lazyops.array_object.array import Array
from lazyops.da.likeness import with_room_for
from lazyops.da.publishing import publish
from lazyops.ir import dims

__all__ = ["map_overlap", "overlap", "sliding_window_view", "trim_internal", "trim_overlap"]


def map_overlap(func: Any, *args: Any, token: str | None = None, **kwargs: Any) -> Array:
    """Return `lazyops.map_overlap(func, *args, **kwargs)`. The old order, `(x, func, depth, ...)`, is taken too.

    `token` names the call.
    """
    if isinstance(func, Array) and args and callable(args[0]):
        return map_overlap(args[0], func, **dict(zip(("depth", "boundary", "trim"), args[1:], strict=False)), **kwargs)
    arrays = [x for x in args if isinstance(x, Array) and dims.is_static(x.symbolic_shape)]
    if kwargs.get("align_arrays", True) and len(args) == len(arrays) > 1:
        args = tuple(unify_chunks(*(item for x in arrays for item in (x, range(-x.ndim, 0))))[1])
    if kwargs.get("allow_rechunk", True) and not isinstance(depth := kwargs.get("depth"), list):
        args = tuple(with_room_for(depth, x) for x in args) if len({x.shape for x in arrays}) == 1 else args
    return xp.map_overlap(func, *args, **{"name": token, **kwargs})


def trim_internal(x: Any, axes: Any, boundary: Any = None) -> Array:
    """Return `trim_overlap`, whose depths are here called `axes`."""
    return trim_overlap(x, axes, boundary)


def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, automatic_rechunk: bool = True) -> Array:
    """Return every window of x that has `window_shape` along one axis or several, by default all.

    The axes within a window come last. `automatic_rechunk` changes nothing.
    """
    return xp.lib.stride_tricks.sliding_window_view(lazy(x), window_shape, axis)


publish(__name__, takes_over=__all__)
