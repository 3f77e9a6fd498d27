"""What the patched functions of xarray do with lazy arrays."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import duck_array_ops
from xarray.namedarray.parallelcompat import guess_chunkmanager

from lazyops.api.array import Array
from lazyops.api.mapping.gufunc import apply_gufunc
from lazyops_scheduler.program import Block


def chunk_manager(*_: Any) -> Any:
    """Return our manager. xarray would refuse to choose, since its manager for Dask claims every Dask collection."""
    return guess_chunkmanager("lazyops")


def chunk_dataset(*args: Any, **kwargs: Any) -> Any:
    """Chunk a Dataset that has lazy variables. The others become lazy too, unless another manager is named."""
    theirs = xr.Dataset.chunk.__wrapped__  # type: ignore[attr-defined]
    call = inspect.signature(theirs).bind(*args, **kwargs)
    call.arguments["chunked_array_type"] = call.arguments.get("chunked_array_type") or "lazyops"
    return theirs(*call.args, **call.kwargs)


def _indexed_axes_first(array: Array, key: tuple[Any, ...]) -> tuple[list[int], tuple[Any, ...]]:
    """Return an order of axes, and the key in that order, under which NumPy's indexing is xarray's pointwise one."""
    order = sorted(range(array.ndim), key=lambda axis: isinstance(key[axis], slice))
    return order, tuple(key[axis] for axis in order)


def get_points(adapter: Any, indexer: Any) -> Array:
    """Index pointwise."""
    order, key = _indexed_axes_first(adapter.array, indexer.tuple)
    return adapter.array.transpose(order)[key]  # type: ignore[no-any-return]


def set_points(adapter: Any, indexer: Any, value: Any) -> None:
    """Assign pointwise."""
    order, key = _indexed_axes_first(adapter.array, indexer.tuple)
    moved = adapter.array.transpose(order)
    moved[key] = value
    adapter.array[...] = moved.transpose([order.index(axis) for axis in range(len(order))])


def rechunk(manager: Any, data: Array, chunks: Any, **_: Any) -> Array:
    """Rechunk a lazy array that xarray would wrap in a dask.array."""
    return data.rechunk(chunks)


def push(array: Array, n: int | None, axis: int) -> Any:
    """Fill gaps forwards."""
    fill = functools.partial(duck_array_ops.push, n=n, axis=-1)
    return apply_gufunc(fill, "(i)->(i)", array, axis=axis, output_dtypes=array.dtype)


def _fit_lines(lhs: Block, options: dict[str, Any], lines: Block) -> tuple[Block, Block]:
    *others, length = lines.shape
    terms, residuals = duck_array_ops.least_squares(lhs, lines.reshape(-1, length).T, **options)  # type: ignore[no-untyped-call]
    return terms.T.reshape(*others, -1), residuals.reshape(others)


def least_squares(lhs: Block, rhs: Array, **options: Any) -> Any:
    """Return the coefficients and residuals of a fit along the first axis."""
    dtype = np.result_type(lhs.dtype, rhs.dtype)
    return apply_gufunc(
        functools.partial(_fit_lines, lhs, options),
        "(i)->(k),()",
        rhs,
        axes=[0, 0, ()],
        output_dtypes=[dtype, dtype],
        output_sizes={"k": lhs.shape[1]},
    )
