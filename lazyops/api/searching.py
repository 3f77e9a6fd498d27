"""Searching functions."""

from __future__ import annotations

from lazyops.api.arranging import true_positions
from lazyops.api.array import Array
from lazyops.api.elementwise import elementwise
from lazyops.api.operands import ArrayLike, node_of
from lazyops.api.statistical import Axes, reduction
from lazyops.ir import build
from lazyops.ir.errors import ShapeError
from lazyops.ops.promotion import BOOL


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Return the position of the first greatest element, or of the first NaN. With no axis, it is in C order."""
    return reduction("argmax", x, axis, keepdims)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """Return the position of the first least element, or of the first NaN. With no axis, it is in C order."""
    return reduction("argmin", x, axis, keepdims)


def count_nonzero(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the number of elements that are not zero."""
    truth = Array(build.cast(node_of("count_nonzero", x), BOOL))
    return reduction("count_nonzero", truth, axis, keepdims, kind="sum")


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """Return the coordinates of the elements that are not zero, in C order, as one vector for each axis."""
    node = node_of("nonzero", x)
    if not node.ndim:
        raise ShapeError("nonzero: an array with no axes has no coordinates.")
    return tuple(map(Array, true_positions("nonzero", build.cast(node, BOOL))))


def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return x1 where the condition holds, and x2 elsewhere."""
    return elementwise("where", condition, x1, x2)
