"""Two things that xarray does only for dask.array, and offers no hook for. Other arrays behave as before."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from xarray.core import indexing
from xarray.namedarray.daskmanager import DaskManager

from lazyops.api.array import Array


def _indexed_axes_first(array: Array, key: tuple[Any, ...]) -> tuple[list[int], tuple[Any, ...]]:
    """Return an order of axes, and the key in that order, under which NumPy's indexing is xarray's pointwise one."""
    order = sorted(range(array.ndim), key=lambda axis: isinstance(key[axis], slice))
    return order, tuple(key[axis] for axis in order)


def _get_points(adapter: Any, indexer: Any) -> Array:
    order, key = _indexed_axes_first(adapter.array, indexer.tuple)
    return adapter.array.transpose(order)[key]  # type: ignore[no-any-return]


def _set_points(adapter: Any, indexer: Any, value: Any) -> None:
    order, key = _indexed_axes_first(adapter.array, indexer.tuple)
    moved = adapter.array.transpose(order)
    moved[key] = value
    adapter.array[...] = moved.transpose([order.index(axis) for axis in range(len(order))])


def _rechunk(manager: Any, data: Array, chunks: Any, **_: Any) -> Array:
    return data.rechunk(chunks)


def _divert(owner: Any, name: str, ours: Callable[..., Any], subject: Callable[..., Any]) -> None:
    """Send a method's calls to `ours` when their subject is a lazy array. One that xarray has dropped is let be."""
    theirs = getattr(owner, name, None)
    if theirs is None:
        return

    @functools.wraps(theirs)
    def method(*args: Any, **kwargs: Any) -> Any:
        return (ours if isinstance(subject(*args, **kwargs), Array) else theirs)(*args, **kwargs)

    setattr(owner, name, method)


@functools.cache
def install() -> None:
    """Allow pointwise indexing of lazy arrays, and keep a plain `.chunk()` from wrapping one in a dask.array."""
    adapter = getattr(indexing, "ArrayApiIndexingAdapter", None)
    _divert(adapter, "_vindex_get", _get_points, lambda self, *_, **__: self.array)
    _divert(adapter, "_vindex_set", _set_points, lambda self, *_, **__: self.array)
    _divert(DaskManager, "from_array", _rechunk, lambda self, data, *_, **__: data)
