"""xarray's `interp` and `interpolate_na`, for which it would call SciPy or NumPy on whole lines."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping
from typing import Any

import dask.core
import numpy as np
import pandas as pd
import xarray as xr
from xarray.core import indexing, missing
from xarray.core.duck_array_ops import timedelta_to_numeric

from lazyops import da
from lazyops.array_object.array import Array
from lazyops.array_object.operands import is_dask_array, known_values
from lazyops.interop.xarray.contents import node_in
from lazyops.ir.config import setting
from lazyops.ir.node import CPU
from lazyops.ir.view import View
from lazyops.passes.selections import in_memory, taken, unmarked
from lazyops.plan.lowering.engines import is_large
from lazyops.primitives import build
from lazyops.primitives.apply import pure
from lazyops_scheduler.devices import holding
from lazyops_scheduler.kernels.llvm.gaps import interpolated
from lazyops_scheduler.program import Block

Places = Mapping[Hashable, tuple[xr.Variable, xr.Variable]]
"""For each dimension, its ascending coordinate and the places to interpolate at."""


def _in_memory(variable: xr.Variable) -> xr.Variable:
    """Return a coordinate as it was before xarray made it one chunk of its default manager's, if it was in memory."""
    data, values = variable.data, None
    if isinstance(data, Array):
        values = known_values(data._node)
    elif is_dask_array(data) and data.npartitions == 1 and len(data.dask) <= 2:  # A source, and a task that slices it.
        sources = [getattr(value, "array", value) for value in data.dask.values()]
        if any(isinstance(source, np.ndarray | indexing.PandasIndexingAdapter) for source in sources):
            values = np.asarray(dask.core.get(dict(data.dask), [(data.name, *[0] * data.ndim)])[0])
    return variable if values is None else variable.copy(data=values)


def _as_numbers(coordinate: xr.Variable, places: xr.Variable) -> tuple[Block, Block]:
    if coordinate.dtype.kind in "mM":
        origin, tick = coordinate.values[0], np.ones((), f"m8[{np.datetime_data(coordinate.dtype)[0]}]")
        return (coordinate.values - origin) / tick, (places.values - origin) / tick
    return coordinate.values.astype(np.float64), places.values.astype(np.float64)


def _neighbours(grid: Block, places: Block) -> Block:
    """Return the positions in a grid on which linear interpolation at some places depends."""
    ends = [np.searchsorted(grid, places.ravel(), side).clip(1, len(grid) - 1) for side in ("left", "right")]
    return np.unique([*ends, *(end - 1 for end in ends)])


def _weighted_sum(values: Block, weights: Block, axes: tuple[int, ...]) -> Any:
    return holding(values).xp.sum(values * weights, axis=axes)


def _beside(variable: xr.Variable, values: Any) -> Any:
    """Return NumPy's values in a form that can meet a variable, which may be on a GPU."""
    data: Any = variable._data
    is_on_gpu = isinstance(data, Array) and data.device != CPU
    return da.Array(Array(in_memory(values, data.device))) if is_on_gpu else values


def _interpolate_from_corners(variable: xr.Variable, places: Places, nearest: bool, fill_value: Any) -> xr.Variable:
    """Interpolate in several dimensions at once, as `scipy.interpolate.interpn` does, from the cells' corners alone."""
    corners: dict[Hashable, xr.Variable] = {}
    weight, outside, unknown = xr.Variable((), 1.0), xr.Variable((), False), xr.Variable((), False)
    for dim, (coordinate, wanted) in places.items():
        grid, at = _as_numbers(coordinate, wanted)
        low = (np.searchsorted(grid, at, "right") - 1).clip(0, len(grid) - 2)
        share = (at - grid[low]) / (grid[low + 1] - grid[low])
        if nearest:
            corners[dim] = xr.Variable(wanted.dims, low + (share > 0.5))
        else:
            sides = (*wanted.dims, (dim, "side"))
            corners[dim] = xr.Variable(sides, np.stack([low, low + 1], -1))
            weight = weight * xr.Variable(sides, np.stack([1 - share, share], -1))
        outside = outside | xr.Variable(wanted.dims, (at < grid[0]) | (at > grid[-1]))
        unknown = unknown | xr.Variable(wanted.dims, np.isnan(at))
    result = variable.isel(corners)

    def placed(each: xr.Variable) -> xr.Variable:
        return xr.Variable(each.dims, _beside(variable, each.values))

    if not nearest:
        # One call for all the corners. A sum would be written out term by term, with a pass over the source for each.
        all_sides = [(dim, "side") for dim in places]
        result = xr.apply_ufunc(
            _weighted_sum,
            result,
            placed(weight),
            input_core_dims=[all_sides] * 2,
            kwargs={"axes": tuple(range(-len(places), 0))},
            dask="parallelized",
            output_dtypes=[np.result_type(result.dtype, weight.dtype)],
            dask_gufunc_kwargs={"allow_rechunk": True},
        )
    result = result.astype(variable.dtype if variable.dtype.kind in "fc" else np.float64)
    if fill_value is not None and outside.any():
        result = result.where(placed(~outside), fill_value)
    result = result.where(placed(~unknown)) if unknown.any() else result
    return xr.Variable(result.dims, result.data, variable.attrs)


def _in_memory_order(variable: xr.Variable) -> xr.Variable:
    """Undo the transposing of a variable, so that what is taken from it has whole rows."""
    node = unmarked(node_in(variable))
    if type(node) is not View:
        return variable
    turns = {dim: axis.source or 0 for dim, axis in zip(variable.dims, node.params.axes, strict=True)}
    return variable.transpose(*sorted(turns, key=turns.__getitem__))


def _interpolate_along(
    variable: xr.Variable, dim: Hashable, coordinate: xr.Variable, wanted: xr.Variable, nearest: bool, fill_value: Any
) -> xr.Variable:
    """Interpolate along one dimension as `scipy.interpolate.interp1d` does, from each place's two neighbours."""
    (grid, at), variable = _as_numbers(coordinate, wanted), _in_memory_order(variable)
    node, axis = node_in(variable), variable.get_axis_num(dim)
    dims = [wanted.dims[0] if own == dim else own for own in variable.dims]

    def values(positions: Block) -> Any:
        return da.Array(Array(taken(node, axis, positions)))

    def along(vector: Block) -> Any:
        return _beside(variable, vector.reshape(-1, *[1] * (len(dims) - 1 - axis)))

    if nearest:
        result = values(np.searchsorted(grid[1:] / 2 + grid[:-1] / 2, at))
    else:
        high = np.searchsorted(grid, at).clip(1, len(grid) - 1)
        x0, x1 = grid[high - 1], grid[high]
        result = values(high) * along((at - x0) / (x1 - x0)) + values(high - 1) * along((x1 - at) / (x1 - x0))
    result = result.astype(variable.dtype if variable.dtype.kind == "f" else np.float64)
    if (outside := (at < grid[0]) | (at > grid[-1])).any():
        result = da.where(along(outside), result.dtype.type(np.nan if fill_value is None else fill_value), result)
    return xr.Variable(dims, result, variable.attrs)


def interpolate(original: Any, /, variable: xr.Variable, places: Places, *, method: str, kwargs: dict[str, Any]) -> Any:
    """Interpolate from the neighbours of the places, where xarray would ask for the whole of each dimension."""
    places = {dim: (_in_memory(coordinate), _in_memory(wanted)) for dim, (coordinate, wanted) in places.items()}
    local = method in ("linear", "nearest") and all(
        coordinate.chunks is None
        and wanted.chunks is None
        and wanted.size
        and coordinate.size > 1
        and {coordinate.dtype.kind, wanted.dtype.kind} in ({"M"}, {"m"}, {"f"}, {"i"}, {"i", "f"})
        and (coordinate.values[1:] > coordinate.values[:-1]).all()
        for coordinate, wanted in places.values()
    )
    fill_value = kwargs.get("fill_value", np.nan)
    is_plain = set(kwargs) <= {"fill_value", "bounds_error"} and not kwargs.get("bounds_error")
    if local and is_plain and (fill_value is None or isinstance(fill_value, (int, float))):
        if len(places) > 1:
            return _interpolate_from_corners(variable, places, method == "nearest", fill_value)
        # SciPy leaves a single line to NumPy, which treats a place on the grid in another way.
        if places and variable.ndim > 1 and variable.dtype.kind in "iuf" and isinstance(variable._data, Array):
            ((dim, (coordinate, wanted)),) = places.items()
            if wanted.ndim == 1 and wanted.dims[0] not in set(variable.dims) - {dim}:
                return _interpolate_along(variable, dim, coordinate, wanted, method == "nearest", fill_value)
    if local:
        near = {dim: _neighbours(*_as_numbers(*pair)) for dim, pair in places.items()}
        places = {dim: (coordinate[near[dim]], wanted) for dim, (coordinate, wanted) in places.items()}
        variable = variable.isel(near)
    return original(variable, places, method=method, kwargs=kwargs)


def fill_gaps(
    original: Any,
    /,
    array: xr.DataArray,
    dim: Any = None,
    use_coordinate: Any = True,
    method: str = "linear",
    limit: int | None = None,
    max_gap: Any = None,
    keep_attrs: bool | None = None,
    **kwargs: Any,
) -> xr.DataArray:
    """Interpolate linearly across NaN in compiled code. xarray makes the checks and the labels."""
    result: xr.DataArray = original(array, dim, use_coordinate, method, limit, max_gap, keep_attrs, **kwargs)
    data: Any = array.variable._data
    compiles = isinstance(data, Array) and data.device == CPU and is_large([data._node])
    if (
        not compiles
        or setting("kernel") == "interpreter"
        or method != "linear"
        or kwargs
        or data.dtype.char not in "fd"
    ):
        return result
    is_timed = use_coordinate and isinstance(array.indexes.get(dim), pd.DatetimeIndex | xr.CFTimeIndex)
    widest = math.inf if max_gap is None else float(timedelta_to_numeric(max_gap) if is_timed else max_gap)
    if not widest >= 0 or result.dims != array.dims or result.dtype != array.dtype:
        return result
    places, axis = missing.get_clean_interp_index(array, dim, use_coordinate), array.get_axis_num(dim)
    fill = functools.partial(
        _filled, places=places, widest=widest, limit=len(places) if limit is None else min(limit, len(places))
    )
    lines = build.move_axis(data._node, axis, array.ndim - 1)
    (filled,) = build.apply("interpolate_na", fill, [lines], [1], [(places.shape, array.dtype)], workspace=0)
    return result.copy(deep=False, data=da.Array(Array(build.move_axis(filled, array.ndim - 1, axis))))


@pure
def _filled(lines: Block, places: Block, widest: float, limit: int) -> Block:
    return interpolated(lines, places, widest, limit)
