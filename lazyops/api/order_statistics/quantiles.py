"""Medians and quantiles, which are exact: short lines are taken whole by one task, and long ones go in sweeps."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from lazyops.api.guards import concrete, guarded
from lazyops.api.standard.searching import where
from lazyops.api.standard.statistical import Axes, nan_mask
from lazyops.array_object.arranging import flatten
from lazyops.array_object.array import Array
from lazyops.array_object.operands import ArrayLike, holds_lazy, node_of
from lazyops.ir.config import chunk_bytes
from lazyops.ir.errors import DTypeError
from lazyops.ir.node import CPU, Node
from lazyops.ir.transfer import transfer
from lazyops.ops.promotion import FLOAT64
from lazyops.primitives import build
from lazyops.primitives.apply import pure
from lazyops.primitives.reductions import floating
from lazyops.primitives.select import Select, SelectParams, is_selectable
from lazyops_scheduler.kernels.llvm.ordering import lanes, radix
from lazyops_scheduler.operators.calls import takes_engine
from lazyops_scheduler.program import Block, DType, Engine

_LINES_IN_A_CHUNK = 16
"""A line is short if this many fit in a chunk."""
_MOST_TABULATED = 8
"""With more quantiles, a table of their ranks for every count could outgrow the lines."""

Rank = Callable[[Any, Any, Any], Any]
"""Takes a namespace, the number of values and the fractions. Returns ranks, which need not be whole."""


def _plotting_position(alpha: float, beta: float) -> Rank:
    return lambda xp, n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_WITHOUT_INTERPOLATION: dict[str, Rank] = {
    "lower": lambda xp, n, q: xp.floor((n - 1) * q),
    "higher": lambda xp, n, q: xp.ceil((n - 1) * q),
    "nearest": lambda xp, n, q: xp.round((n - 1) * q),
    "inverted_cdf": lambda xp, n, q: xp.ceil(n * q - 1),
    "closest_observation": lambda xp, n, q: xp.round(n * q) - 1,
}
_RANKS: dict[str, Rank] = {
    "linear": lambda xp, n, q: (n - 1) * q,
    "midpoint": lambda xp, n, q: (xp.floor((n - 1) * q) + xp.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda xp, n, q: (xp.ceil(n * q - 1) + xp.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
    **_WITHOUT_INTERPOLATION,
}


@pure
@takes_engine
@dataclass(frozen=True)
class Quantiles:
    """The quantiles along the last axis. It is written against the standard, to serve for blocks and lazy arrays."""

    fractions: tuple[float, ...]
    method: str
    skip_nan: bool
    dtype: DType
    averages: bool = False
    """Whether neighbours are averaged, as for a median, which unlike interpolation keeps an infinity."""
    min_count: int = 0
    """If it skips NaN, a line with fewer other values gives NaN."""

    def __call__(self, values: Any, sizes: Any = None, *, engine: Engine = "interpreter") -> Any:
        """With `sizes`, a line has only so many values, and then padding that sorts last."""
        xp, has_gaps = array_namespace(values), values.dtype.kind in "fmM"
        if engine == "llvm" and lanes.suits(values) and (sizes is None or has_gaps):
            if len(self.fractions) <= _MOST_TABULATED:
                return self._by_network(values, values.shape[-1] if sizes is None else sizes)
            ordered, _ = lanes.sort(values)
        elif engine == "llvm" and radix.suits(values, len(self.fractions)):
            return self._by_counting(values, np.array([values.shape[-1]]) if sizes is None else sizes)
        else:
            ordered = xp.sort(values, axis=-1, stable=False)
        count = xp.full((1,) * values.ndim, values.shape[-1], device=device(values)) if sizes is None else sizes
        last = ordered[..., -1:] if sizes is None else xp.take_along_axis(ordered, sizes - 1, axis=-1)
        # Gaps sort last. In a block that has none, ranks need not be worked out for each line.
        has_gaps = has_gaps and (not isinstance(last, np.ndarray) or bool((last != last).any()))
        if has_gaps and self.skip_nan:
            count = xp.sum(values == values, axis=-1, keepdims=True)
        rank = self._ranks(xp, count)
        found = [xp.take_along_axis(ordered, place, axis=-1) for place in self._neighbours(xp, rank)]
        result = self._between(xp, found, lambda: rank - xp.floor(rank))
        if has_gaps and not self.skip_nan:
            result = xp.where(last == last, result, last)
        elif has_gaps and self.min_count:
            result = xp.where(count < self.min_count, math.nan, result)
        return xp.astype(result, self.dtype)

    def _by_network(self, values: Block, sizes: Block | int) -> Block:
        """Take each line's ranks from a table that has a row for every count, so that no sorted line is written out."""
        ranks = self._ranks(np, np.arange(values.shape[-1] + 1)[:, None])
        neighbours, shares = self._neighbours(np, ranks), ranks % 1
        found, counts = lanes.at_ranks(values, np.hstack(neighbours))
        result: Block = self._between(np, np.split(found, len(neighbours), axis=-1), lambda: shares[counts[..., 0]])
        return self._with_gaps(result, values.dtype, counts, sizes)

    def _by_counting(self, values: Block, sizes: Block) -> Block:
        rank = self._ranks(np, radix.counts_of(values) if self.skip_nan and values.dtype.kind in "fmM" else sizes)
        low, following, counts = radix.at_ranks(values, rank)
        found = [low] if self.method in _WITHOUT_INTERPOLATION else [low, np.where(rank % 1, following, low)]
        return self._with_gaps(self._between(np, found, lambda: rank % 1), values.dtype, counts, sizes)

    def _with_gaps(self, result: Block, reads: DType, counts: Block, sizes: Block | int) -> Block:
        """Return the result in its dtype, with NaN for lines that have too few other values."""
        result = result.astype(self.dtype, copy=False)
        if reads.kind in "fmM" and (self.min_count or not self.skip_nan):
            is_short = counts < (self.min_count if self.skip_nan else sizes)
            np.copyto(result, np.asarray("NaN" if self.dtype.kind == "f" else "NaT", self.dtype), where=is_short)
        return result

    def _ranks(self, xp: Any, count: Any) -> Any:
        rank = _RANKS[self.method](xp, count, xp.asarray(self.fractions, dtype=xp.float64, device=device(count)))
        return xp.maximum(xp.minimum(rank, count - 1), 0)

    def _neighbours(self, xp: Any, rank: Any) -> list[Any]:
        """Return the whole ranks that a quantile is made from."""
        places = [rank] if self.method in _WITHOUT_INTERPOLATION else [rank, xp.ceil(rank)]
        return [xp.astype(place, xp.int64) for place in places]

    @np.errstate(all="ignore")
    def _between(self, xp: Any, neighbours: Sequence[Any], find_share: Callable[[], Any]) -> Any:
        if len(neighbours) == 1:
            return neighbours[0]
        low, high = (xp.astype(each, self.dtype, copy=False) for each in neighbours)
        if self.averages and self.dtype.kind == "f":
            inner = (xp.astype(low, np.promote_types(self.dtype, np.float32), copy=False) + high) / 2
        elif self.averages and self.dtype.kind == "m":  # Rounded towards zero, with no sum that could overflow.
            half = (high - low) // 2
            inner = xp.where(low + half < xp.zeros_like(low), high - half, low + half)
        else:
            share = find_share()
            inner = xp.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
        return xp.where(low == high, low, inner)


interned_quantiles = functools.lru_cache(256)(Quantiles)
"""Gives the same object for the same quantiles, so that the optimiser can tell equal calls."""


def are_short(length: int, array: Node) -> bool:
    """Return whether lines of so many of an array's elements are best handed whole to NumPy."""
    size = length * array.dtype.itemsize
    return array.device == CPU and size * _LINES_IN_A_CHUNK <= chunk_bytes()


def _line_quantiles(lines: Node, op: str, quantiles: Quantiles) -> Node:
    *loop, length = lines.extents
    shape = (*loop, len(quantiles.fractions))
    if not length:
        if quantiles.dtype.kind not in "fmM":
            raise DTypeError(f"{op}: there are no values to choose from, and {quantiles.dtype} cannot hold NaN.")
        return build.full(op, shape, math.nan if quantiles.dtype.kind == "f" else "NaT", quantiles.dtype, lines.device)
    if are_short(length, lines):
        return build.apply(op, quantiles, [lines], [1], [(shape[-1:], quantiles.dtype)], workspace=4)[0]
    return node_of(op, quantiles(Array(lines)))


def _object_quantiles(op: str, fractions: tuple[float, ...], method: str, lines: Block) -> Block:
    """Return quantiles of Python's objects. They may be NaN and yet sort anywhere, so each line is taken by itself."""
    result = np.full((*lines.shape[:-1], len(fractions)), math.nan, object)
    for at in np.ndindex(lines.shape[:-1]):
        values = lines[at][lines[at] == lines[at]]
        if values.size and (op.startswith("nan") or values.size == lines.shape[-1]):
            result[at] = np.median(values) if op.endswith("median") else np.quantile(values, fractions, method=method)  # type: ignore[call-overload]
    return result


def quantiles_for(op: str, values: DType, q: ArrayLike, method: str) -> Quantiles:
    """Return the function of lines that a call stands for, or raise if its arguments are wrong."""
    fractions = concrete(op, "q", q)
    if values.kind not in "biufmMO":
        raise DTypeError(f"{op} is not defined for {values}.")
    if method not in _RANKS:
        raise ValueError(f"{op}: method must be one of {', '.join(_RANKS)}, not {method!r}.")
    if fractions.dtype.kind not in "biuf" or not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"{op}: quantiles must be numbers between 0 and 1, not {q!r}.")
    dtype = values if method in _WITHOUT_INTERPOLATION else floating(values)
    if method not in _WITHOUT_INTERPOLATION and dtype.kind == "f" and type(q) not in (int, float):
        dtype = np.promote_types(dtype, fractions.dtype)
    flat = tuple(fractions.astype(float).ravel().tolist())
    return interned_quantiles(flat, method, op.startswith("nan"), dtype, op.endswith("median"))


def unweighted(op: str, node: Node, axes: Sequence[int], quantiles: Quantiles) -> Node:
    """Return the kept axes, and then the quantiles."""
    flat, dtype = quantiles.fractions, quantiles.dtype
    kept = [other for other in range(node.ndim) if other not in axes]
    lines = flatten(op, build.permute(node, (*kept, *axes)), len(kept))
    if dtype.hasobject:
        function = functools.partial(_object_quantiles, op, flat, quantiles.method)
        return build.apply(op, function, [lines], [1], [((len(flat),), dtype)])[0]
    return build.deferred(_line_quantiles, [lines], (op, quantiles), (*lines.shape[:-1], len(flat)), dtype)


def _broadcast_weights(op: str, weights: ArrayLike, node: Node, axes: Sequence[int]) -> Node:
    """Return weights of the array's shape, or of its reduced axes, as doubles that broadcast against it."""
    given = node_of(op, weights) if holds_lazy([weights]) else transfer(op, node_of(op, weights), node.device)
    if given.dtype.kind not in "biuf":
        raise DTypeError(f"{op}: weights must be real numbers, not {given.dtype}.")
    message = op + ": weights of shape {} must have the array's shape {}, or the lengths of its axes {}."
    if given.ndim == node.ndim and (len(axes) < node.ndim or given.shape == node.shape):
        axes = range(node.ndim)
    given = build.conform(
        given, tuple(node.shape[axis] for axis in axes), message, given.shape, node.shape, tuple(axes)
    )
    given = build.permute(given, np.argsort(axes).tolist())
    return build.cast(build.expand(given, [axis for axis in range(node.ndim) if axis not in axes]), FLOAT64)


def _weighted(op: str, node: Node, axes: tuple[int, ...], fractions: Block, weights: Node) -> Node:
    """Return the first value of each line at which the running total of the weights reaches each share."""
    if not is_selectable(node.dtype):
        raise DTypeError(f"{op}: weights are not supported for {node.dtype}.")
    x, given, gaps = Array(node), Array(weights), nan_mask(node)
    counted = given if gaps is None or not op.startswith("nan") else where(Array(gaps), 0, given)
    counted = Array(build.broadcast_to(op, counted._node, node.shape))
    total, lines = counted.sum(axes), [length for axis, length in enumerate(node.shape) if axis not in axes]
    shares = node_of(op, fractions.ravel().astype(fractions.dtype if fractions.dtype.kind == "f" else FLOAT64))
    places = build.broadcast_to(op, transfer(op, shares, node.device), (*lines, fractions.size))
    for axis in axes:
        node = build.require_at_least(node, node.shape[axis], 1, op + ": there are no values to weigh.")
    result = Array(Select.intern((node, places, counted._node), SelectParams(axes)))
    wrong = ~((total > 0) & (total < math.inf))
    if gaps is not None:
        unknown = Array(gaps).all(axes) if op.startswith("nan") else Array(gaps).any(axes)
        nothing = Array(build.constant(math.nan if x.dtype.kind == "f" else "NaT", x.dtype, node.device))
        result, wrong = where(unknown[..., None], nothing, result), wrong & ~unknown
    wrong |= (given < 0).any()
    return guarded(op, result, wrong[..., None], "weights must be finite, not negative, and not all zero.")._node


def _quantile(
    op: str, x: Array, q: ArrayLike, axis: Axes, method: str, keepdims: bool, weights: ArrayLike | None = None
) -> Array:
    node, fractions = node_of(op, x), concrete(op, "q", q)
    quantiles = quantiles_for(op, node.dtype, q, method)
    asked = build.normalize_axes(op, axis, node.shape)
    axes = tuple(sorted(asked))
    if weights is None:
        result = unweighted(op, node, axes, quantiles)
    elif method == "inverted_cdf":
        result = _weighted(op, node, axes, fractions, _broadcast_weights(op, weights, node, asked))
    else:
        raise ValueError(f"{op}: only the method 'inverted_cdf' takes weights, and {method!r} was given.")

    result = build.move_axis(result, result.ndim - 1, 0)
    if keepdims:
        result = build.expand(result, [1 + reduced for reduced in axes])
    if not fractions.ndim:
        return Array(build.index(result, (0,)))
    return Array(build.reshape(op, result, (*fractions.shape, *result.shape[1:])))


def quantile(
    x: Array,
    /,
    q: ArrayLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: ArrayLike | None = None,
) -> Array:
    """Return exact quantiles, or NaN where there is a NaN.

    A line may be longer than the budget. Its quantiles are then found in a few sweeps, with no sort and no scratch.

    Parameters
    ----------
    x : Array
        Real numbers or times.
    q : float or array_like of float
        Shares from 0 to 1. They cannot be lazy.
    axis : int or tuple of int, optional
        The axes to reduce, by default all.
    method : str, default "linear"
        Any of NumPy's thirteen.
    keepdims : bool, default False
        Whether the reduced axes stay, with length one.
    weights : array_like, optional
        With the shape of x, or of its reduced axes. As in NumPy, only "inverted_cdf" takes them. If any is negative, or
        those of a line are all zero, computing raises ValueError.

    Returns
    -------
    Array
        With the axes of `q`, and then those of x that are kept.

    Examples
    --------
    >>> xp.quantile(xp.arange(101, chunks=10), [0.05, 0.95]).compute()
    array([ 5., 95.])
    >>> int(xp.quantile(xp.arange(4), 0.5, method="inverted_cdf", weights=[1, 1, 1, 5]))
    3
    """
    return _quantile("quantile", x, q, axis, method, keepdims, weights)


def nanquantile(
    x: Array,
    /,
    q: ArrayLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: ArrayLike | None = None,
) -> Array:
    """Return exact quantiles of the elements that are not NaN.

    Parameters
    ----------
    x, q, axis, method, keepdims, weights
        As for `quantile`.

    Returns
    -------
    Array
        As for `quantile`, with NaN for a line that has nothing else.

    Examples
    --------
    >>> float(xp.nanquantile(xp.asarray([1.0, xp.nan, 5.0]), 0.25))
    2.0
    """
    return _quantile("nanquantile", x, q, axis, method, keepdims, weights)


def median(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return the middle value, or the mean of the middle two, or NaN if there is a NaN.

    Parameters
    ----------
    x, axis, keepdims
        As for `quantile`.

    Returns
    -------
    Array
        Without the reduced axes. Integers give float64.

    Examples
    --------
    >>> float(xp.median(xp.asarray([4, 1, 9, 2])))
    3.0
    """
    return _quantile("median", x, 0.5, axis, "linear", keepdims)


def nanmedian(x: Array, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Return the median of the elements that are not NaN.

    Parameters
    ----------
    x, axis, keepdims
        As for `quantile`.

    Returns
    -------
    Array
        As for `median`, with NaN for a line that has nothing else.

    Examples
    --------
    >>> float(xp.nanmedian(xp.asarray([4.0, xp.nan, 2.0])))
    3.0
    """
    return _quantile("nanmedian", x, 0.5, axis, "linear", keepdims)
