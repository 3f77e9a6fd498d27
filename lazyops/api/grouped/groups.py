"""`reduce_by`: a reduction for each label."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lazyops.api.grouped.grouping import Grouping, group
from lazyops.api.guards import guarded
from lazyops.api.standard.data_types import normalize_dtype
from lazyops.api.standard.statistical import Axes, fill_nan, nan_mask
from lazyops.array_object.arranging import integer
from lazyops.array_object.array import Array
from lazyops.array_object.operands import ArrayLike, node_of, operand_beside
from lazyops.ir.errors import DTypeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ops import OPS, apply
from lazyops.ops.promotion import BOOL
from lazyops.primitives import build, reductions
from lazyops_scheduler.kernels.reducers.base import missing_value
from lazyops_scheduler.program import DType

_OP = "reduce_by"
_ANY_KIND = "biufcmMOSUT"
TAKES = {
    "sum": "biufcm",
    "prod": "biufc",
    "mean": "biufcmM",
    "var": "biufc",
    "std": "biufc",
    "min": "biufmM",
    "max": "biufmM",
    "argmin": "biufmM",
    "argmax": "biufmM",
    "first": _ANY_KIND,
    "last": _ANY_KIND,
    "count": _ANY_KIND,
    "any": _ANY_KIND,
    "all": _ANY_KIND,
}
"""The kinds of dtype that each reduction is defined for, as NumPy's letters."""
FUNCS = (*TAKES, *(f"nan{name}" for name in TAKES if name not in ("count", "any", "all")))
_PICKS_AN_ELEMENT = ("min", "max", "first", "last")
_HALF_WORD = 2**32


def reduce_by(
    x: ArrayLike,
    /,
    *labels: ArrayLike,
    func: str,
    size: int | Sequence[int | None] | None = None,
    axis: Axes = None,
    fill_value: Any = None,
    min_count: int | None = None,
    dtype: DTypeLike | None = None,
    ddof: float = 0,
) -> Array:
    """Return a reduction of x for each integer label, in one pass whose cost does not depend on the number of groups.

    Parameters
    ----------
    x : Array
        The values.
    *labels : Array or array_like
        The group of each element, counted from zero. They broadcast against x, and may be lazy. An element with a
        negative label is left out. With several arrays, there is a group for each combination of labels.
    func : str
        "sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax", "first" or "last"; any of those with
        "nan" in front, to skip NaN and NaT; "count", of the elements that are not NaN or NaT; "any" or "all".
        Positions, and what comes first, are in C order over the reduced axes.
    size : int or sequence of int, optional
        The number of groups, for each array of labels. By default it is one more than the largest label, and for
        lazy labels a run then reads them twice. A label that is not below it raises IndexError.
    axis : int or tuple of int, optional
        The axes to reduce. By default those that the labels have, which are the last ones.
    fill_value : scalar, optional
        The result of a group with no elements; the dtype is promoted to hold it. By default it is the reduction's
        identity, or NaN or NaT, or -1 for a position. Where the dtype has none of these, as for the maximum of
        integers, an empty group raises ValueError.
    min_count : int, optional
        A group with fewer elements that are not NaN gets `fill_value`, or NaN if there is none.
    dtype : dtype, optional
        The dtype to which x is cast first, and that of a sum, product, mean or variance.
    ddof : float
        A variance is taken over N - ddof degrees of freedom.

    Returns
    -------
    Array
        The axes that are kept, with their chunks, and then an axis of groups for each array of labels.

    Examples
    --------
    >>> import lazyops as xp
    >>> x = xp.asarray([[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0]], chunks=2)
    >>> xp.reduce_by(x, [0, 2, 0, -1], func="mean").compute()
    array([[ 2., nan,  2.],
           [ 6., nan,  6.]])
    """
    if func not in FUNCS:
        raise ValueError(f"{_OP}: func must be one of {', '.join(FUNCS)}; not {func!r}.")
    if not isinstance(ddof, numbers.Real):
        raise DTypeError(f"{_OP}: ddof must be a real number, not {ddof!r}.")
    name, node = func.removeprefix("nan"), node_of(_OP, x)
    asked = None if dtype is None else normalize_dtype(_OP, dtype)
    node = node if asked is None else build.cast(node, asked)
    if node.dtype.kind not in TAKES[name]:
        raise DTypeError(f"{_OP}: {func} is not defined for {node.dtype}.")
    values, grouping, sizes = group(_OP, node, labels, size, axis)
    result = _reduced(grouping, values, name, func != name, asked, float(ddof))

    if min_count is not None and (least := integer(_OP, "min_count", min_count)) > 0:
        too_few = apply(OPS["less"], _count(grouping, values), least)
        nothing = missing_value(result.dtype) if result.dtype.kind in "mM" else math.nan
        result = _fill_where(too_few, nothing if fill_value is None else fill_value, result)
    elif fill_value is not None or (name in _PICKS_AN_ELEMENT and not grouping.fills_every_group):
        empty = apply(OPS["equal"], grouping.populations(), 0)
        if fill_value is None and result.dtype.kind not in "fcmMO":
            problem = f"a group is empty, and there is no {name} of no {result.dtype} values. Give a fill_value."
            result = guarded(_OP, Array(result), Array(empty), problem)._node
        else:
            result = _fill_where(empty, missing_value(result.dtype) if fill_value is None else fill_value, result)

    result = build.move_axis(result, grouping.axes[0], result.ndim - 1)
    return Array(result if len(sizes) == 1 else build.reshape(_OP, result, (*result.shape[:-1], *sizes)))


def _fill_where(condition: Node, fill_value: Any, result: Node) -> Node:
    fill = operand_beside(_OP, fill_value, result.dtype)
    if isinstance(fill, Node) and fill.shape:
        raise ValueError(f"{_OP}: fill_value must be a scalar, and has shape {fill.shape}.")
    return apply(OPS["where"], condition, fill, result, name=_OP)


def _reduced(grouping: Grouping, x: Node, name: str, skips_nan: bool, dtype: DType | None, ddof: float) -> Node:
    if name == "count":
        return _count(grouping, x)
    if name in ("any", "all"):
        return grouping.reduce("max" if name == "any" else "min", build.cast(x, BOOL), BOOL)
    if x.dtype == np.float16:  # The compiler has no half precision.
        result = _reduced(grouping, build.cast(x, np.dtype(np.float32)), name, skips_nan, None, ddof)
        return result if name.startswith("arg") else build.cast(result, x.dtype)
    if name.startswith("arg") or name in _PICKS_AN_ELEMENT:
        return grouping.reduce(name, x, INDEX if name.startswith("arg") else x.dtype, skips_nan)
    if x.dtype.kind in "mM":
        return _sum_or_mean_of_times(grouping, x, name, skips_nan)
    if name in ("sum", "prod"):
        return grouping.reduce(name, x, dtype or reductions.accumulator(x.dtype), skips_nan)
    if name == "mean":
        result = grouping.reduce(name, x, reductions.floating(x.dtype), skips_nan)
        return build.cast(result, dtype or result.dtype)
    result = _variance(grouping, x, skips_nan, ddof)
    return build.cast(apply(OPS["sqrt"], result) if name == "std" else result, dtype or result.dtype)


def _count(grouping: Grouping, x: Node) -> Node:
    counts = grouping.reduce("count", x, INDEX, skips_nan=True)
    return build.broadcast_to(_OP, grouping.populations(), counts.shape) if nan_mask(x) is None else counts


def _variance(grouping: Grouping, x: Node, skips_nan: bool, ddof: float) -> Node:
    if x.dtype.kind != "c":
        return grouping.reduce("var", x, reductions.floating(x.dtype), skips_nan, ddof)
    x = fill_nan(x, complex(math.nan, math.nan))
    return apply(OPS["add"], *(_variance(grouping, apply(OPS[part], x), skips_nan, ddof) for part in ("real", "imag")))


def _sum_or_mean_of_times(grouping: Grouping, x: Node, name: str, skips_nan: bool) -> Node:
    """Return a sum or a mean of ticks. Half-words are summed so as not to overflow.

    A mean of dates is rounded down, and one of durations towards zero.
    """
    gaps = apply(OPS["not_equal"], x, x)
    ticks = apply(OPS["where"], gaps, 0, build.cast(x, INDEX))
    count = _count(grouping, x)
    if name == "sum":
        result = grouping.reduce("sum", ticks, INDEX)
    else:
        high, low = (
            grouping.reduce("sum", apply(OPS[op], ticks, _HALF_WORD), INDEX) for op in ("floor_divide", "remainder")
        )
        divisor = Array(apply(OPS["maximum"], count, 1))
        quotient, rest = Array(high) // divisor, Array(high) % divisor
        rest = rest * _HALF_WORD + Array(low)
        mean = quotient * _HALF_WORD + rest // divisor
        result = (mean + ((mean < 0) & (rest % divisor != 0)) if x.dtype.kind == "m" else mean)._node
    result = build.cast(result, x.dtype)
    if name == "mean":
        result = _fill_where(apply(OPS["equal"], count, 0), missing_value(x.dtype), result)
    if skips_nan:
        return result
    return _fill_where(apply(OPS["less"], count, grouping.populations()), missing_value(x.dtype), result)
