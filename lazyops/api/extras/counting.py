"""`histogram` and `bincount`: each chunk is counted by NumPy, and the counts are summed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops.api import statistical
from lazyops.api.arranging import flatten, integer
from lazyops.api.array import Array
from lazyops.api.extras.guards import concrete, guarded
from lazyops.api.manipulation import stack
from lazyops.api.mapping.blocks import map_blocks
from lazyops.api.operands import ArrayLike, holds_lazy, node_of, wrap
from lazyops.api.sorting import searchsorted
from lazyops.api.utility import diff
from lazyops.ir import build, dims
from lazyops.ir.config import byte_count, setting
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import CPU, Length, Node
from lazyops.ir.transfer import transfer
from lazyops.ops import OPS, apply
from lazyops.ops.promotion import FLOAT64
from lazyops_scheduler.program import Block, DType

Limits = tuple[float, float] | None


def _weighted(op: str, node: Node, weights: ArrayLike | None) -> list[Node]:
    if weights is None:
        return [node]
    given = node_of(op, weights)
    if given.dtype.kind not in ("biuf" if op == "bincount" else "iuf"):
        raise DTypeError(f"{op}: weights must be real numbers, not {given.dtype}.")
    message = op + ": the weights have shape {}, and the values {}."
    return [node, build.conform(given, node.shape, message, given.shape, node.shape)]


def _as_one_cell(count: Callable[..., Block], dtype: DType, values: Block, *weights: Block, **whole: Block) -> Block:
    counts = count(values.reshape(-1), weights[0].reshape(-1) if weights else None, **whole)
    return counts.astype(dtype, copy=False).reshape((1,) * values.ndim + (-1,))


def _summed(op: str, count: Callable[..., Block], nodes: list[Node], bins: int, dtype: DType, **whole: Node) -> Node:
    """Return the total of what `count(values, weights, **whole)` gives for each chunk."""
    rank = nodes[0].ndim
    cells = map_blocks(
        functools.partial(_as_one_cell, count, dtype),
        *map(Array, nodes),
        dtype=dtype,
        chunks=(*[1] * rank, bins),
        new_axis=rank,
        name=op,
        **{name: Array(node) for name, node in whole.items()},  # type: ignore[arg-type]
    )
    return statistical.sum(cells, axis=tuple(range(rank)), dtype=dtype)._node


def _count_positions(bins: int, values: Block, weights: Block | None) -> Block:
    return np.bincount(values, weights, minlength=bins)


def _bincount(*operands: Any) -> Node:
    *nodes, bins = operands
    dtype = nodes[-1].dtype
    zeros = build.full("bincount", (bins,), 0, dtype, nodes[0].device)
    if not bins or not nodes[0].size:
        return zeros
    if zeros.device == CPU and bins * dtype.itemsize <= byte_count("lazyops.chunk-size", setting("chunk-size")):
        return _summed("bincount", functools.partial(_count_positions, bins), nodes, bins, dtype)
    values = nodes[1] if len(nodes) > 1 else build.constant(1, dtype, zeros.device)
    return build.scatter("bincount", zeros, nodes[:1], values, 0, "add")


def _bins_needed(node: Node, least: int) -> Node:
    if not node.size:
        return build.full("bincount", (1,), least, INDEX, node.device)
    low, high = (extreme(Array(node), keepdims=True) for extreme in (statistical.min, statistical.max))
    needed = Array(apply(OPS["maximum"], (high + 1)._node, least))
    return guarded("bincount", needed, low < 0, "the values must not be negative.")._node


def bincount(x: Array, /, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    """Return how often each of 0, 1, ..., max(x) occurs in a vector, or the sum of its weights.

    The length of the result depends on data, so a run reads x twice.
    """
    node = node_of("bincount", x)
    if node.dtype.kind not in "biu":
        raise DTypeError(f"bincount: the values must be integers, not {node.dtype}.")
    if node.ndim != 1:
        raise ShapeError(f"bincount: the values must have one axis, and their shape is {node.shape}.")
    if (least := integer("bincount", "minlength", minlength)) < 0:
        raise ValueError(f"bincount: minlength must not be negative, and is {minlength}.")
    values, *others = _weighted("bincount", build.cast(node, INDEX), weights)
    nodes = [values, *(build.cast(other, FLOAT64) for other in others)]
    bins = dims.from_atom(Length(build.deferred(_bins_needed, [values], (least,), (1,), INDEX)))
    return Array(build.deferred(_bincount, nodes, (bins,), (bins,), nodes[-1].dtype))


def _extremes(node: Node) -> Node:
    if not node.size:
        return build.cast(build.iota(2, node.device), node.dtype)
    return stack([statistical.min(Array(node)), statistical.max(Array(node))])._node


def _even_edges(bins: int, extremes: Block) -> Block:
    return np.histogram_bin_edges(extremes, bins)


def _count_evenly(bins: int, limits: Limits, values: Block, weights: Block | None, extremes: Any = None) -> Block:
    return np.histogram(values, bins, limits or tuple(extremes), weights=weights)[0]


def _count_between(values: Block, weights: Block | None, edges: Block) -> Block:
    return np.histogram(values, edges, weights=weights)[0]


def _located_and_added(op: str, nodes: list[Node], edges: Node, bins: int) -> Node:
    """Count on a GPU. What is in no bin goes to a spare one, which is both number `bins` and number -1."""
    values, *weights = (flatten(op, node) for node in nodes)
    found = searchsorted(Array(edges), Array(values), side="right") - 1
    places = apply(OPS["where"], (Array(values) == Array(edges)[-1])._node, bins - 1, found._node)
    added = weights[0] if weights else build.constant(1, INDEX, values.device)
    zeros = build.full(op, (bins + 1,), 0, added.dtype, values.device)
    return build.slice_axis(build.scatter(op, zeros, [places], added, 0, "add"), 0, stop=bins)


def histogram(
    x: Array,
    /,
    bins: ArrayLike = 10,
    range: tuple[float, float] | None = None,
    density: bool = False,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """Return the counts of x's elements in bins, and the bins' edges. `bins` is their number, or the edges.

    With a number and no `range`, the bins span the data, so a run reads x twice.

    >>> import lazyops as xp
    >>> counts, edges = xp.histogram(xp.arange(10, chunks=3), bins=2, range=(0, 8))
    >>> xp.compute(counts, edges)
    (array([4, 5]), array([0., 4., 8.]))
    """
    op = "histogram"
    node = node_of(op, x)
    if node.dtype.kind not in "biuf":
        raise DTypeError(f"{op} is not defined for {node.dtype}.")
    node = build.cast(node, np.dtype(np.uint8)) if node.dtype.kind == "b" else node
    nodes, whole = _weighted(op, node, weights), {}
    count: Callable[..., Block]
    if isinstance(bins, str):
        raise ValueError(f"{op}: bins={bins!r} would make their number depend on data. Give a number, or the edges.")
    if holds_lazy([bins]) or np.ndim(bins):  # type: ignore[arg-type]
        edges = node_of(op, bins if holds_lazy([bins]) else np.histogram_bin_edges([], bins))  # type: ignore[arg-type]
        edges = edges if holds_lazy([bins]) else transfer(op, edges, node.device)
        if edges.ndim != 1 or not isinstance(edges.shape[0], int) or edges.shape[0] < 2:
            raise ShapeError(f"{op}: the edges must be a vector of a known length, at least 2, not {edges.shape}.")
        number, count, whole = edges.shape[0] - 1, _count_between, {"edges": edges}
    else:
        number = integer(op, "bins", bins)
        limits = None if range is None else tuple(concrete(op, "range", range).tolist())
        known = np.histogram_bin_edges(np.empty(0, node.dtype), number, limits)
        edges, count = wrap(known), functools.partial(_count_evenly, number, limits)
        if limits is None:
            whole = {"extremes": build.deferred(_extremes, [node], (), (2,), node.dtype)}
            result = ((number + 1,), known.dtype)
            (edges,) = build.apply(
                op, functools.partial(_even_edges, number), [transfer(op, whole["extremes"], CPU)], [1], [result]
            )
        edges = transfer(op, edges, node.device)
    if node.device == CPU:
        counts = Array(_summed(op, count, nodes, number, INDEX if weights is None else nodes[1].dtype, **whole))
    else:
        counts = Array(_located_and_added(op, nodes, edges, number))
    if density:
        counts = counts / Array(build.cast(diff(Array(edges))._node, FLOAT64)) / statistical.sum(counts)
    return counts, Array(edges)
