"""xarray's operations as lazyops first built them, for resuming a draft whose signature digests those graphs.

They are slower, and are built only while `lazyops.first-xarray-graphs` is set.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from xarray.core import duck_array_ops

from lazyops.api.array import Array
from lazyops.api.mapping.gufunc import apply_gufunc
from lazyops.interop import xarray_windows
from lazyops.ir.former import wants_first_xarray_graphs


def otherwise(applies: Callable[..., bool]) -> Callable[..., bool]:
    """Return the condition of a patch that the first graphs were built without."""
    return lambda *args, **kwargs: applies(*args, **kwargs) and not wants_first_xarray_graphs()


def push(array: Array, n: int | None, axis: int, method: str = "blelloch") -> Any:
    """Fill gaps forwards: in the first graphs by a call on whole lines, and otherwise by a scan."""
    if not wants_first_xarray_graphs():
        return xarray_windows.push(array, n, axis)
    fill = functools.partial(duck_array_ops.push, n=n, axis=-1)
    return apply_gufunc(fill, "(i)->(i)", array, axis=axis, output_dtypes=array.dtype)


def takes_chunking(manager: Any, data: Any, *_: Any, **__: Any) -> bool:
    """Return whether xarray's manager for Dask is about to wrap a lazy array of one of the first graphs."""
    return isinstance(data, Array) and wants_first_xarray_graphs()


def rechunk(manager: Any, data: Array, chunks: Any, **_: Any) -> Array:
    """Return the array in the chunks that the manager was asked for."""
    return data.rechunk(chunks)
