"""Statistical functions."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from lazyops.api.arranging import flatten, with_length
from lazyops.api.array import Array
from lazyops.api.data_types import normalize_dtype
from lazyops.api.operands import node_of
from lazyops.ir import build, dims
from lazyops.ir.compute import Scan, ScanParams
from lazyops.ir.dims import Dim
from lazyops.ir.errors import AxisError, DTypeError
from lazyops.ir.node import Node
from lazyops.ops import OPS, apply, reductions
from lazyops.ops.promotion import FLOAT64, as_dtype
from lazyops_scheduler.program import DType

Axes: TypeAlias = int | tuple[int, ...] | None


def reduction(
    op: str, x: Array, axis: Axes, keepdims: bool, dtype: DTypeLike | None = None, kind: str | None = None
) -> Array:
    """Return a row of the table of reductions, by default the one named `op`, applied to an array."""
    node = node_of(op, x)
    axes = build.normalize_axes(op, axis, node.shape)
    asked = None if dtype is None else normalize_dtype(op, dtype)
    return Array(reductions.reduce(op, kind or op, node, axes, keepdims, asked))


def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the greatest element, or NaN if there is one."""
    return reduction("max", x, axis, keepdims)


def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the least element, or NaN if there is one."""
    return reduction("min", x, axis, keepdims)


def sum(x: Array, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False) -> Array:
    """Return the sum. Elements are cast to `dtype` first; by default, narrow integers widen to 64 bits."""
    return reduction("sum", x, axis, keepdims, dtype)


def prod(x: Array, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False) -> Array:
    """Return the product. Elements are cast to `dtype` first; by default, narrow integers widen to 64 bits."""
    return reduction("prod", x, axis, keepdims, dtype)


def _count(node: Node, axes: Sequence[int]) -> Dim:
    return dims.product(node.shape[axis] for axis in axes)


def _working_dtype(dtype: DType) -> DType:
    # A half-precision total or count overflows at 65,504.
    return np.dtype(np.float32) if dtype == np.float16 else reductions.floating(dtype)


def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Return the arithmetic mean, which is NaN for no elements."""
    node = node_of("mean", x)
    axes = build.normalize_axes("mean", axis, node.shape)
    total = reductions.reduce("mean", "sum", node, axes, keepdims, _working_dtype(node.dtype))
    return Array(build.cast(apply(OPS["divide"], total, _count(node, axes)), reductions.floating(node.dtype)))


def _variance(op: str, node: Node, axis: Axes, correction: float, keepdims: bool) -> Node:
    """Return the variance, still in the working dtype."""
    if not isinstance(correction, numbers.Real):
        raise DTypeError(f"{op}: correction must be a real number, not {correction!r}.")
    axes = build.normalize_axes(op, axis, node.shape)
    parts = [apply(OPS["real"], node), apply(OPS["imag"], node)] if node.dtype.kind == "c" else [node]
    total, *others = [
        reductions.reduce(op, "deviations", part, axes, keepdims, _working_dtype(part.dtype)) for part in parts
    ]
    for other in others:
        total = apply(OPS["add"], total, other)
    freedom = apply(OPS["subtract"], as_dtype(op, _count(node, axes), FLOAT64, node.device), float(correction))
    divisor = apply(OPS["where"], apply(OPS["greater"], freedom, 0), freedom, math.nan)
    return apply(OPS["divide"], total, build.cast(divisor, total.dtype))


def _narrowed(result: Node, source: Node) -> Array:
    return Array(build.cast(result, source.dtype) if source.dtype == np.float16 else result)


def var(x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """Return the variance over N - correction degrees of freedom, which is NaN if there are none."""
    node = node_of("var", x)
    return _narrowed(_variance("var", node, axis, correction, keepdims), node)


def std(x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    """Return the standard deviation over N - correction degrees of freedom, which is NaN if there are none."""
    node = node_of("std", x)
    return _narrowed(apply(OPS["sqrt"], _variance("std", node, axis, correction, keepdims)), node)


def _cumulative(
    kind: Literal["sum", "prod"], x: Array, axis: int | None, dtype: DTypeLike | None, include_initial: bool
) -> Array:
    op = f"cumulative_{kind}"
    node = node_of(op, x)
    if axis is None and node.ndim > 1:
        raise AxisError(f"{op}: an axis is required for shape {node.shape}.")
    node = node if node.ndim else flatten(op, node)
    axis = build.normalize_axis(op, 0 if axis is None else axis, node.shape)
    node = reductions.prepared(op, kind, node, None if dtype is None else normalize_dtype(op, dtype))
    result: Node = Scan.intern((node,), ScanParams(kind, axis))
    if include_initial:
        identity = build.full(op, with_length(node.shape, axis, 1), int(kind == "prod"), node.dtype, node.device)
        result = build.concat(op, [identity, result], axis)
    return Array(result)


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Array:
    """Return the running sum along an axis, in the dtype that `sum` would give."""
    return _cumulative("sum", x, axis, dtype, include_initial)


def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Array:
    """Return the running product along an axis, in the dtype that `prod` would give."""
    return _cumulative("prod", x, axis, dtype, include_initial)
