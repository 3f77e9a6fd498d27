"""What the patched functions of xarray do with lazy arrays. Each takes xarray's own function first."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from xarray.namedarray import parallelcompat

from lazyops import da
from lazyops.api.mapping.blocks import map_blocks
from lazyops.array_object import implicit
from lazyops.array_object.array import Array
from lazyops.array_object.operands import is_dask_array, known_values
from lazyops.interop.xarray.contents import variables_of


def as_dask_class(original: Any, data: Array, /, *args: Any, **kwargs: Any) -> Any:
    """Return an array of the standard's kind as one of `lazyops.da`, for a variable to hold."""
    return original(da.Array(data), *args, **kwargs)


def manager(original: Any, /, *arrays: Any) -> Any:
    """Return our chunk manager."""
    return parallelcompat.guess_chunkmanager("lazyops")


def map_labelled_blocks(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return xarray's result with lazy variables. It writes a graph by hand, and gives arrays of dask.array's class."""
    result = original(*args, **kwargs)
    for variable in variables_of(result):
        if is_dask_array(variable._data):
            variable.data = da.Array(variable._data)
    return result


def einsum(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return the product of lazy arrays and sparse ones."""
    return da.einsum(*args, **kwargs)


def isnull(original: Any, /, data: Array) -> Any:
    """Return which elements are missing. Among objects None is, as it is in memory."""
    return da.isnull(data) if data.dtype.kind == "O" else original(data)


def date_field(original: Any, /, values: Array, name: str, dtype: Any) -> Array:
    """Return a field of dates. As in memory, an integer field is a float if some date is NaT, so they are read."""
    field = functools.partial(original, name=name, dtype=dtype)
    if values.dtype.kind in "mM" and np.dtype(dtype).kind in "iu":
        known = known_values(values._node)
        dates = values if known is None else known
        if (known is None and not implicit.allowed()) or (dates != dates).any():
            dtype = np.float64
    if name == "season":
        dtype = "U3"
    if name == "isocalendar":
        return map_blocks(field, values, dtype=dtype, new_axis=0, chunks=(3, *values.chunks))
    return map_blocks(field, values, dtype=dtype)


def format_dates(original: Any, /, values: Array, date_format: str) -> Array:
    """Return dates as text. xarray leaves the dtype to a trial on ones, and no calendar can format those."""
    return map_blocks(original, values, date_format, dtype=object)


def encode_times(original: Any, coder: Any, /, variable: Any, name: Any = None) -> Any:
    """Encode times as int64, and leave narrowing them until their gaps are filled. Only int64 has a value for NaT."""
    stored = variable.encoding.get("dtype")
    if variable.dtype.kind not in "mM" or stored is None or np.dtype(stored).kind not in "iu":
        return original(coder, variable, name)
    wide = variable.copy(deep=False)
    wide.encoding["dtype"] = np.dtype(np.int64)
    encoded = original(coder, wide, name)
    encoded.encoding["dtype"] = stored
    return encoded
