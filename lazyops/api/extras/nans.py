"""Reductions that skip NaN. Each is one pass over the data, fused with whatever produces it."""

from __future__ import annotations

import math

from numpy.typing import DTypeLike

from lazyops.api.array import Array
from lazyops.api.extras.guards import guarded
from lazyops.api.operands import node_of
from lazyops.api.statistical import Axes, average, cumprod, cumsum, filled, missing, reduction, spread


def _filled(op: str, x: Array, value: float) -> Array:
    node = node_of(op, x)
    return Array(node if node.dtype.kind in "mM" else filled(node, value))  # NumPy's sums do not skip NaT.


def nansum(x: Array, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
    """Return the sum, counting NaN as zero. As in NumPy, NaT is not skipped."""
    return reduction("nansum", _filled("nansum", x, 0), axis, keepdims, dtype, "sum")


def nanprod(x: Array, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
    """Return the product, counting NaN as one."""
    return reduction("nanprod", _filled("nanprod", x, 1), axis, keepdims, dtype, "prod")


def nancumsum(x: Array, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """Return the running sum, counting NaN as zero."""
    return cumsum(_filled("nancumsum", x, 0), axis, dtype)


def nancumprod(x: Array, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """Return the running product, counting NaN as one."""
    return cumprod(_filled("nancumprod", x, 1), axis, dtype)


def nanmin(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return the least element that is not NaN, or NaN if there is none."""
    return reduction("nanmin", x, axis, keepdims)


def nanmax(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return the greatest element that is not NaN, or NaN if there is none."""
    return reduction("nanmax", x, axis, keepdims)


def _position(kind: str, worst: float, x: Array, axis: int | None, keepdims: bool) -> Array:
    op = f"nan{kind}"
    node = node_of(op, x)
    gaps = missing(node) if node.dtype.kind not in "mM" else None
    if gaps is None:
        return reduction(op, x, axis, keepdims, kind=kind)
    found = reduction(op, Array(filled(node, worst)), axis, keepdims, kind=kind)
    nothing = reduction(op, Array(gaps), axis, keepdims, kind="all")
    return guarded(op, found, nothing, "All-NaN slice encountered.")


def nanargmin(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Return the position of the first least element that is not NaN. If all are, computing raises ValueError."""
    return _position("argmin", math.inf, x, axis, keepdims)


def nanargmax(x: Array, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Return the position of the first greatest element that is not NaN. If all are, computing raises ValueError."""
    return _position("argmax", -math.inf, x, axis, keepdims)


def nanmean(x: Array, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
    """Return the mean of the elements that are not NaN, or NaN if there are none.

    >>> import lazyops as xp
    >>> float(xp.nanmean(xp.asarray([1.0, xp.nan, 4.0])))
    2.5
    """
    x = Array(node_of("nanmean", x))
    return average("nanmean", x, axis, dtype, keepdims, skip_nan=x.dtype.kind != "m")


def nanvar(
    x: Array,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    correction: float = 0,
    keepdims: bool = False,
) -> Array:
    """Return the variance of the N elements that are not NaN, over N - ddof degrees of freedom, or NaN if none is left.

    `correction` is the standard's name for `ddof`.
    """
    return spread("nanvar", x, axis, dtype, (correction, ddof), keepdims)


def nanstd(
    x: Array,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    correction: float = 0,
    keepdims: bool = False,
) -> Array:
    """Return the square root of `nanvar`."""
    return spread("nanstd", x, axis, dtype, (correction, ddof), keepdims)
