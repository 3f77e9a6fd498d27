"""Things that xarray does only for dask.array, and offers no hook for. Other arrays behave as before."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops.api.array import Array
from lazyops.api.mapping.gufunc import apply_gufunc
from lazyops_scheduler.program import Block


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


def _pushed(array: Array, n: int | None, axis: int) -> Any:
    fill = functools.partial(_module("core.duck_array_ops").push, n=n, axis=-1)
    return apply_gufunc(fill, "(i)->(i)", array, axis=axis, output_dtypes=array.dtype)


def _fit_lines(lhs: Block, options: dict[str, Any], lines: Block) -> tuple[Block, Block]:
    *others, length = lines.shape
    terms, residuals = _module("core.duck_array_ops").least_squares(lhs, lines.reshape(-1, length).T, **options)
    return terms.T.reshape(*others, -1), residuals.reshape(others)


def _least_squares(lhs: Block, rhs: Array, **options: Any) -> Any:
    dtype = np.result_type(lhs.dtype, rhs.dtype)
    return apply_gufunc(
        functools.partial(_fit_lines, lhs, options),
        "(i)->(k),()",
        rhs,
        axes=[0, 0, ()],
        output_dtypes=[dtype, dtype],
        output_sizes={"k": lhs.shape[1]},
    )


def _lazy_variable(labelled: Any) -> Array | None:
    """Return the data of any lazy variable of a Dataset or DataArray, loading none of the others."""
    variables = [labelled.variable] if hasattr(type(labelled), "variable") else labelled.variables.values()
    return next((variable._data for variable in variables if isinstance(variable._data, Array)), None)


def _divert(owner: Any, name: str, ours: Callable[..., Any], subject: Callable[..., Any]) -> None:
    """Send a function's calls to `ours` when their subject is a lazy array. One that xarray has dropped is let be."""
    theirs = getattr(owner, name, None)
    if theirs is None:
        return

    @functools.wraps(theirs)
    def diverted(*args: Any, **kwargs: Any) -> Any:
        return (ours if isinstance(subject(*args, **kwargs), Array) else theirs)(*args, **kwargs)

    setattr(owner, name, diverted)


def _module(name: str) -> Any:
    try:
        return importlib.import_module(f"xarray.{name}")
    except ImportError:
        return None


def install() -> None:
    """Give lazy arrays their own way wherever xarray would refuse them, load them or wrap them in a dask.array."""
    adapter = getattr(_module("core.indexing"), "ArrayApiIndexingAdapter", None)
    _divert(adapter, "_vindex_get", _get_points, lambda self, *_, **__: self.array)
    _divert(adapter, "_vindex_set", _set_points, lambda self, *_, **__: self.array)
    manager = getattr(_module("namedarray.daskmanager"), "DaskManager", None)
    _divert(manager, "from_array", _rechunk, lambda self, data, *_, **__: data)
    _divert(_module("core.missing"), "push", _pushed, lambda array, *_, **__: array)
    _divert(_module("computation.fit"), "least_squares", _least_squares, lambda lhs, rhs, *_, **__: rhs)
    for name in ("core._aggregations", "core.groupby"):
        # This decides whether flox takes a groupby, and flox knows only dask.array and Cubed.
        _divert(_module(name), "contains_only_chunked_or_numpy", lambda _: False, _lazy_variable)
