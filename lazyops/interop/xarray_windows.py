"""xarray's `rolling`, `ffill` and `bfill` on lazy arrays."""

from __future__ import annotations

from typing import Any

from xarray.core import dtypes, duck_array_ops

from lazyops.api.array import Array
from lazyops.api.extras.windows import MovingFunction, ffill, reach_of, windowed
from lazyops.api.operands import node_of
from lazyops.ir import build

_FUNCTIONS: dict[Any, MovingFunction] = {
    duck_array_ops.sum: "sum",
    duck_array_ops.min: "min",
    duck_array_ops.max: "max",
    duck_array_ops.var: "var",
    duck_array_ops.std: "std",
}


def _function(options: dict[str, Any]) -> MovingFunction | None:
    if getattr(options.get("rolling_agg_func"), "__name__", None) == "_mean":
        return "mean"
    return _FUNCTIONS.get(options.get("array_agg_func"))


def is_moving(rolling: Any, *_: Any, **options: Any) -> bool:
    """Return whether `moving` can make a reduction. Those that it cannot go through `sliding_window_view`."""
    data, func = rolling.obj.variable._data, _function(options)
    if not isinstance(data, Array) or data.dtype.kind not in "biuf" or func is None:
        return False
    known = {"array_agg_func", "rolling_agg_func", "keep_attrs", "fillna", "sliding_window_view_kwargs", "skipna"}
    others = {name for name in options.keys() - known if not name.endswith("_move_func")}
    return options.get("skipna") is not False and others <= ({"ddof"} if func in ("var", "std") else set())


def reduce_rolling(rolling: Any, *, keep_attrs: bool, ddof: float = 0, **options: Any) -> Any:
    """Return a rolling reduction of a DataArray, in the dtype that xarray's own formulas give."""
    labelled, func = rolling.obj, _function(options)
    assert func is not None
    node = node_of("rolling", labelled.data)
    if node.dtype.kind in "iu" and func not in ("sum", "mean"):
        node = build.cast(node, dtypes.maybe_promote(node.dtype)[0])
    windows = zip(labelled.get_axis_num(rolling.dim), rolling.window, rolling.center, strict=True)
    reaches = [reach_of(axis, int(width), centred) for axis, width, centred in windows]
    data = Array(windowed(node, func, reaches, int(rolling.min_periods), ddof))
    attrs = labelled.attrs if keep_attrs else {}
    return labelled._replace(labelled.variable._replace(data=data, attrs=attrs, encoding={}))


def push(array: Array, n: int | None, axis: int, method: str = "blelloch") -> Array:
    """Fill gaps forwards. xarray gives the length of the axis for no limit."""
    return ffill(array, axis, limit=None if n is None or n == array.shape[axis] else n)
