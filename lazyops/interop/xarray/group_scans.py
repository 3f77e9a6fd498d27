"""xarray's grouped `cumsum` and `cumprod`. It has no way of its own for lazy labels, and a slow one for many groups."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import dtypes, duck_array_ops

from lazyops import da
from lazyops.api.grouped.side_by_side import scan_by
from lazyops.array_object.array import Array
from lazyops_scheduler.kernels.reducers.kinds import carried_dtype
from lazyops_scheduler.program import Block, DType

_MOST_ONE_BY_ONE = 32
"""So few groups cost little to build one at a time, and long runs of their elements are then slices and no gathers."""


def takes(groupby: Any, func: Callable[..., Any], dims: Sequence[Hashable] | None, options: dict[str, Any]) -> bool:
    """Return whether a call is a scan along the labels' one dimension, and ours to make."""
    codes = groupby.encoded.codes.variable
    is_scan = func in (duck_array_ops.cumsum, duck_array_ops.cumprod) and codes.ndim == 1 and dims == list(codes.dims)
    if not (is_scan and set(options) <= {"skipna", "keep_attrs", "numeric_only", "shortcut"}):
        return False
    if isinstance(codes._data, Array):
        return True
    obj = groupby._original_obj
    arrays = [obj] if isinstance(obj, xr.DataArray) else obj.values()
    are_plain = all(codes.dims[0] in each.dims and _is_plain(each.variable._data) for each in arrays)
    is_one_grouper = len(groupby.groupers) == 1 and groupby.groupers[0].name not in obj.dims
    return bool(are_plain and is_one_grouper and len(groupby) > _MOST_ONE_BY_ONE and (codes.values >= 0).all())


def _is_plain(data: Any) -> bool:
    return isinstance(data, Array) and data._kind is None and data.dtype.kind in "biufc"


def _scan_lines(lines: Block, codes: Block, func: Callable[..., Any], skipna: bool | None, dtype: DType) -> Block:
    result = np.full(lines.shape, np.nan, dtype)
    carried = carried_dtype("sum" if func is duck_array_ops.cumsum else "prod", lines.dtype)
    order = np.argsort(codes, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    for members in np.split(order, starts)[1:]:
        result[..., members] = func(lines[..., members].astype(carried, copy=False), axis=-1, skipna=skipna)
    return result


def scan(
    groupby: Any,
    func: Callable[..., Any],
    keep_attrs: bool,
    skipna: bool | None = None,
    numeric_only: bool = True,
) -> Any:
    """Scan each group.

    With lazy labels a task holds whole lines, and an element in no group gives NaN, so integers become floats.
    """
    obj, codes = groupby._original_obj, groupby.encoded.codes.variable
    (dim,) = codes.dims

    def side_by_side(array: xr.DataArray) -> xr.DataArray:
        def scan_rows(rows: Array, axis: int) -> Any:
            return func(da.Array(rows), axis=axis, skipna=skipna)

        data = scan_by(func.__name__, array.data, codes.values, array.get_axis_num(dim), scan_rows)
        attrs = array.attrs if keep_attrs else {}
        return array._replace(xr.Variable(array.dims, da.Array(data).rechunk(array.chunks), attrs))

    def scanned(array: xr.DataArray) -> xr.DataArray:
        if dim not in array.dims:
            return array
        if not isinstance(codes._data, Array):
            return side_by_side(array)
        dtype, _ = dtypes.maybe_promote(func(np.zeros(1, array.dtype), axis=0).dtype)
        result: xr.DataArray = xr.apply_ufunc(
            _scan_lines,
            array,
            codes,
            input_core_dims=[[dim], [dim]],
            output_core_dims=[[dim]],
            kwargs={"func": func, "skipna": skipna, "dtype": dtype},
            dask="parallelized",
            output_dtypes=[dtype],
            dask_gufunc_kwargs={"allow_rechunk": True},
            keep_attrs=keep_attrs,
        )
        return result.transpose(*array.dims)

    if isinstance(obj, xr.DataArray):
        return scanned(obj)
    others = [
        name for name, each in obj.items() if numeric_only and dim in each.dims and each.dtype.kind not in "biufc"
    ]
    return obj.drop_vars(others).map(scanned, keep_attrs=keep_attrs)
