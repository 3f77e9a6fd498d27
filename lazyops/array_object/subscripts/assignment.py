"""`x[key] = value`, as a new expression."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyops.array_object.arranging import chunked_as
from lazyops.array_object.operands import (
    are_operands,
    holds_lazy,
    in_memory,
    is_pandas_time,
    nested,
    operand_beside,
    wrap,
)
from lazyops.array_object.subscripts.fields import assign_fields, names_fields
from lazyops.array_object.subscripts.keys import integer_indices, parse
from lazyops.array_object.subscripts.masked import put_masked
from lazyops.array_object.subscripts.regions import OP, fit_value, put_region
from lazyops.ir.elementwise import with_scalars_placed
from lazyops.ir.errors import DTypeError, IndexingError, ShapeError
from lazyops.ir.node import Node
from lazyops.ir.transfer import transfer
from lazyops.ir.view import unpermute
from lazyops.ops.promotion import as_dtype
from lazyops.primitives import build
from lazyops_scheduler.program import DType


def assign(node: Node, key: Any, value: Any) -> Node:
    """Return the array with `value` at the places that `key` selects. Its shape, dtype and chunks stay."""
    if names_fields(node, key):
        return assign_fields(node, key, lambda part: assign(part, ..., value))
    _, values = with_scalars_placed(OP, (node, _converted(value, node.dtype, node.device)))
    build.same_device(OP, (node, values))
    subscript = parse(node, key)
    view = subscript.view(node)
    if (mask := subscript.lone_mask) is not None:
        updated = put_masked(view, mask, subscript.axis, values)
    elif subscript.arrays:
        updated = _scattered(*integer_indices(view, subscript), subscript.axis, values)
    else:
        updated = fit_value(values, view.shape)
    updated = build.conform(
        updated, view.shape, OP + ": a mask does not match shape {}.", view.shape, error=IndexingError
    )
    if subscript.order is not None:
        updated = unpermute(updated, subscript.order)
    return chunked_as(put_region(node, subscript.basic, updated), node.grid)


def _converted(value: Any, dtype: DType, device: str) -> Node:
    if isinstance(value, (list, tuple, range)):
        listed = nested(OP, value, dtype)
        return listed if holds_lazy(value) else transfer(OP, listed, device)
    if dtype.kind == "O" and not are_operands(value):
        return wrap(in_memory(OP, value, dtype, copy=True))
    operand = operand_beside(OP, np.array(value, dtype) if value is None and dtype.kind in "fcmM" else value, dtype)
    if is_pandas_time(value) and value == value and {value.asm8.dtype.kind, dtype.kind} == {"m", "M"}:
        raise DTypeError(f"{OP}: an array of {dtype} cannot take a {type(value).__name__}.")
    if isinstance(operand, Node) and operand.dtype.kind == "c" and dtype.kind in "iuf":
        raise DTypeError(f"{OP}: an array of {dtype} cannot take {operand.dtype}. Assign the real part.")
    return as_dtype(OP, operand, dtype, device)


def _scattered(view: Node, indices: list[Node], axis: int, values: Node) -> Node:
    try:
        common = build.broadcast_shapes(OP, *(index.shape for index in indices))
    except ShapeError as error:
        raise IndexingError(str(error)) from None
    shape = (*view.shape[:axis], *common, *view.shape[axis + len(indices) :])
    return build.scatter(OP, view, indices, fit_value(values, shape), axis)
