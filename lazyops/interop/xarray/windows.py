"""xarray's `rolling`, `ffill` and `bfill` on lazy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from xarray.core import dtypes, duck_array_ops
from xarray.core.options import OPTIONS
from xarray.core.utils import emit_user_level_warning

from lazyops.api.grouped.windows import MovingFunction, ffill, reach_of, windowed
from lazyops.api.moving_median import moving_median
from lazyops.array_object.arranging import chunked_as
from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of
from lazyops.primitives import build

_FUNCTIONS: dict[Any, MovingFunction] = {
    duck_array_ops.sum: "sum",
    duck_array_ops.min: "min",
    duck_array_ops.max: "max",
    duck_array_ops.var: "var",
    duck_array_ops.std: "std",
}
_LONGEST_SORTED = 64
"""Sorting each window beats bottleneck's heaps up to this length."""


def _moving_function(options: dict[str, Any]) -> MovingFunction | None:
    if getattr(options.get("rolling_agg_func"), "__name__", None) == "_mean":
        return "mean"
    return _FUNCTIONS.get(options.get("array_agg_func"))


def _follows_bottleneck(rolling: Any, options: dict[str, Any]) -> bool:
    """Return whether xarray would give dask.array's chunks to bottleneck, whose dtypes and ties are its own."""
    return bool(
        OPTIONS["use_bottleneck"]
        and options.get("bottleneck_move_func")
        and rolling.ndim == 1
        and rolling.window[0] <= rolling.obj.sizes[rolling.dim[0]]
    )


def takes_rolling(rolling: Any, *_: Any, **options: Any) -> bool:
    """Return whether `reduce_rolling` makes a reduction. The others go through `sliding_window_view`."""
    data = rolling.obj.variable._data
    is_numeric = isinstance(data, Array) and data.dtype.kind in "biuf"
    return is_numeric and (_is_moving(options) or _follows_bottleneck(rolling, options))


def _is_moving(options: dict[str, Any]) -> bool:
    if (func := _moving_function(options)) is None:
        return False
    known = {"array_agg_func", "rolling_agg_func", "keep_attrs", "fillna", "sliding_window_view_kwargs", "skipna"}
    others = {name for name in options.keys() - known if not name.endswith("_move_func")}
    return options.get("skipna") is not False and others <= ({"ddof"} if func in ("var", "std") else set())


def _is_short_median(rolling: Any, options: dict[str, Any]) -> bool:
    is_median = getattr(options.get("bottleneck_move_func"), "__name__", None) == "move_median" and "dim" not in options
    return is_median and rolling.window[0] <= _LONGEST_SORTED and rolling.obj.dtype != np.float16


def reduce_rolling(original: Any, /, rolling: Any, *, keep_attrs: bool, **options: Any) -> Any:
    """Return a rolling reduction of a DataArray, in the dtype that xarray's own formulas give."""
    labelled, func = rolling.obj, _moving_function(options)
    if not (_is_short_median(rolling, options) or _is_moving(options)):
        if "dim" in options:
            message = f"Reductions are applied along the rolling dimension {rolling.dim[0]!r}, so dim= has no effect."
            emit_user_level_warning(message, FutureWarning)
        result = rolling._bottleneck_reduce(options["bottleneck_move_func"], keep_attrs)
        return result.copy(data=result.data.rechunk(labelled.chunks))
    node = node_of("rolling", labelled.data)
    if node.dtype.kind != "f" and _follows_bottleneck(rolling, options):
        is_padded = rolling.center[0] and node.dtype.kind != "b"
        node = build.cast(node, dtypes.maybe_promote(node.dtype)[0] if is_padded else np.dtype(np.float64))
    elif node.dtype.kind in "iu" and func not in ("sum", "mean"):
        node = build.cast(node, dtypes.maybe_promote(node.dtype)[0])
    windows = zip(labelled.get_axis_num(rolling.dim), rolling.window, rolling.center, strict=True)
    reaches = [reach_of(axis, int(width), centred) for axis, width, centred in windows]
    if func is None:
        data = Array(chunked_as(moving_median("rolling", node, reaches[0], int(rolling.min_periods)), node.grid))
    else:
        data = Array(windowed(node, func, reaches, int(rolling.min_periods), options.get("ddof", 0)))
    attrs = labelled.attrs if keep_attrs else {}
    return labelled._replace(labelled.variable._replace(data=data, attrs=attrs, encoding={}))


def windows_in_chunks(original: Any, variable: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return a variable's windows, cut as it is. The padding would shift every edge, and Zarr would refuse them."""
    windows = original(variable, *args, **kwargs)
    whole = (-1,) * (windows.ndim - variable.ndim)
    return windows._replace(data=windows.data.rechunk((*variable.chunks, *whole)))


def push(original: Any, /, array: Array, n: int | None, axis: int, method: str = "blelloch") -> Array:
    """Fill gaps forwards. xarray gives the length of the axis for no limit."""
    return ffill(array, axis, limit=None if n is None or n == array.shape[axis] else n)
