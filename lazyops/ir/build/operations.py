"""Building the primitives that combine arrays. Callers have settled dtypes and counted axes from the front."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from lazyops.ir import dims
from lazyops.ir.build.checks import conform, require, require_at_least, same_device
from lazyops.ir.build.views import broadcast_all, broadcast_to, expand
from lazyops.ir.calls import Apply, ApplyParams, Pick, PickParams
from lazyops.ir.compute import Contract, ContractParams, Elementwise, ElementwiseParams, Reduce, ReduceParams
from lazyops.ir.dims import Shape
from lazyops.ir.errors import IndexingError, ShapeError
from lazyops.ir.leaves import INDEX, Const
from lazyops.ir.movement import Concat, ConcatParams, Reshape, ReshapeParams
from lazyops.ir.node import Node, Opaque, calling_line
from lazyops.ir.selection import Gather, GatherParams, Repeat, RepeatParams, Scatter, ScatterParams
from lazyops.ir.transfer import with_scalars_placed
from lazyops_scheduler.program import DType

_WITHOUT_IDENTITY = frozenset({"min", "max", "nanmin", "nanmax", "argmin", "argmax"})


def aligned(op: str, operands: Sequence[Node]) -> Sequence[Node]:
    """Return the operands of an elementwise op, each with the result's shape or with no axes."""
    first = operands[0]
    shape = first.shape
    equal = True
    for operand in operands:
        if operand.device != first.device:
            placed = with_scalars_placed(op, operands)
            same_device(op, placed)
            return aligned(op, placed)
        if not shape:
            shape = operand.shape
        elif operand.shape and operand.shape != shape:
            equal = False
    if equal:
        return operands
    stretched = iter(broadcast_all(op, [operand for operand in operands if operand.shape]))
    return [next(stretched) if operand.shape else operand for operand in operands]


def elementwise(op: str, operands: Sequence[Node], dtype: DType, name: str | None = None) -> Node:
    """Return a kernel op of operands that broadcast. `name` stands for the op in errors."""
    node = Elementwise.intern(tuple(aligned(name or op, operands)), ElementwiseParams(op, dtype))
    if op == "pow" and dtype.kind == "i":  # The one op that can raise: for a negative exponent.
        node.origin = calling_line()
    return node


def cast(node: Node, dtype: DType) -> Node:
    """Return the array converted to a dtype."""
    return node if node.dtype == dtype else Elementwise.intern((node,), ElementwiseParams("astype", dtype))


def reshape(op: str, node: Node, shape: Shape) -> Node:
    """Return the array under another shape, in which one length may be -1."""
    if shape.count(-1) > 1:
        raise ShapeError(f"{op}: only one length of {shape} may be -1.")
    size, shown = node.size, (node.shape, shape)
    message = op + ": cannot reshape {} into {}."
    if -1 in shape:
        others = dims.product(length for length in shape if length != -1)
        node = require_at_least(node, others, 1, message, *shown)
        shape = tuple(dims.quotient(size, others) if length == -1 else length for length in shape)
    node = require(node, size - dims.product(shape), message, *shown)
    return Reshape.make((node,), ReshapeParams(shape))


def concat(op: str, parts: Sequence[Node], axis: int) -> Node:
    """Return arrays of one dtype laid end to end."""
    same_device(op, parts)
    first = parts[0].shape
    message = op + ": shapes {} and {} must agree on every axis but axis {}."
    for part in parts:
        if part.ndim != len(first):
            raise ShapeError(message.format(first, part.shape, axis))
    # Prefer a known length, so that the result's shape is known where any part's is.
    common = [
        min(lengths, key=lambda n: not isinstance(n, int)) for lengths in zip(*(p.shape for p in parts), strict=True)
    ]
    conformed = [
        conform(
            part,
            (*common[:axis], part.shape[axis], *common[axis + 1 :]),
            message,
            first if part is not parts[0] else parts[-1].shape,
            part.shape,
            axis,
        )
        for part in parts
    ]
    return Concat.make(tuple(conformed), ConcatParams(axis))


def reduce(op: str, kind: str, node: Node, axes: Sequence[int], dtype: DType, keepdims: bool = False) -> Node:
    """Return a fold over some axes. Sums and products take their input already cast to `dtype`."""
    axes = tuple(sorted(axes))
    if kind in _WITHOUT_IDENTITY:
        message = op + ": there is no answer along axis {} of shape {}, which is empty."
        for axis in axes:
            node = require_at_least(node, node.shape[axis], 1, message, axis, node.shape)
    result = Reduce.intern((node,), ReduceParams(kind, axes, dtype))
    return expand(result, axes) if keepdims else result


def matmul(op: str, left: Node, right: Node) -> Node:
    """Return the product of two stacks of matrices of one dtype."""
    same_device(op, (left, right))
    message = op + ": cannot multiply {} by {}: the contracted axes have lengths {} and {}."
    shown = left.shape, right.shape, left.shape[-1], right.shape[-2]
    right = conform(right, (*right.shape[:-2], left.shape[-1], right.shape[-1]), message, *shown)
    return Contract.intern(tuple(broadcast_all(op, (left, right), (2, 2))), ContractParams("matmul"))


def _indices(op: str, node: Node, indices: Sequence[Node], axis: int) -> tuple[Node, list[Node]]:
    same_device(op, (node, *indices))
    try:
        indices = broadcast_all(op, [as_index(index) for index in indices])
    except ShapeError as error:
        raise IndexingError(str(error)) from None
    for indexed in range(axis, axis + len(indices)):
        zero = dims.minimum(indices[0].size, 1) * dims.minimum(node.shape[indexed] - 1, 0)
        message = op + ": cannot index axis {} of shape {}, which is empty."
        node = require(node, zero, message, indexed, node.shape, error=IndexingError)
    return node, indices


def as_index(index: Node) -> Node:
    """Return integers as int64."""
    if index.dtype == "uint64":  # Past 2**63 a cast would wrap round to a valid negative index.
        index = elementwise("minimum", (index, Const.of(index.dtype.type(2**63 - 1), index.device)), index.dtype)
    return cast(index, INDEX)


def gather(op: str, node: Node, indices: Sequence[Node], axis: int) -> Node:
    """Return the array indexed, along the axes from `axis` on, by integer arrays that broadcast."""
    node, indices = _indices(op, node, indices, axis)
    return Gather.intern((node, *indices), GatherParams(axis))


def scatter(
    op: str, node: Node, indices: Sequence[Node], values: Node, axis: int, mode: Literal["set", "add"] = "set"
) -> Node:
    """Return the array with values, of its dtype, put where `gather` would take them."""
    same_device(op, (node, values))
    node, indices = _indices(op, node, indices, axis)
    values = broadcast_to(op, values, (*node.shape[:axis], *indices[0].shape, *node.shape[axis + len(indices) :]))
    return Scatter.intern((node, values, *indices), ScatterParams(axis, mode))


def repeat(op: str, node: Node, counts: Node, axis: int) -> Node:
    """Return each slice along an axis as often as a vector of booleans or int64 counts says."""
    same_device(op, (node, counts))
    masking = counts.dtype.kind == "b"
    message = f"{op}: the {'mask' if masking else 'counts'} of shape {{}} must match axis {{}} of shape {{}}."
    # It is the array that conforms, so that one mask gives one symbol whatever it selects from.
    shape = (*node.shape[:axis], counts.shape[0], *node.shape[axis + 1 :])
    node = conform(node, shape, message, counts.shape, axis, node.shape, error=IndexingError if masking else ShapeError)
    return Repeat.intern((node, counts), RepeatParams(axis))


def apply(
    op: str,
    function: Callable[..., Any],
    operands: Sequence[Node],
    cores: Sequence[int],
    results: Sequence[tuple[Shape, DType]],
    workspace: float = 1.0,
) -> list[Node]:
    """Return the results of a generalised ufunc, whose operands broadcast over all but their last `cores` axes."""
    same_device(op, operands)
    params = ApplyParams(op, Opaque(function), tuple(cores), tuple(results), workspace)
    call = Apply.intern(tuple(broadcast_all(op, operands, cores)), params)
    return [Pick.intern((call,), PickParams(result)) for result in range(len(results))]
