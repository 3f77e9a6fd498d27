"""The fields of records. Taking one and joining several are elementwise ops, so they share a kernel and its reads."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from lazyops.ir.elementwise import Elementwise, ElementwiseParams, elementwise
from lazyops.ir.marks import Rechunk, Require, Tag
from lazyops.ir.node import Node
from lazyops.ir.view import View, broadcast_to
from lazyops.primitives.apply import apply, pure
from lazyops.primitives.concat import Concat
from lazyops.primitives.gather import Gather, Scatter
from lazyops.primitives.repeat import Repeat
from lazyops.primitives.reshape import Reshape
from lazyops_scheduler.kernels.interpreter.fields import FIELD, RECORD, VECTOR
from lazyops_scheduler.program import Block, DType

_MOVES = (View, Reshape, Concat, Gather, Scatter, Repeat, Rechunk, Require, Tag)


def _is_op(node: Node, op: str) -> bool:
    return type(node) is Elementwise and node.params.op == op


def _moved_records(node: Node) -> list[Node]:
    """Return the inputs whose records a node only moves."""
    moves = isinstance(node, _MOVES) or _is_op(node, "where")
    return [operand for operand in node.inputs if operand.dtype == node.dtype] if moves else []


def _element(records: Node, name: str) -> Node:
    """Return a field in the records' shape. If they were put together from fields, the others are not computed."""
    position, dtype = (records.dtype.names or ()).index(name), records.dtype[name]
    dtype = np.dtype([(VECTOR, dtype)]) if dtype.shape else dtype

    def taken(node: Node) -> Node:
        return elementwise(f"{FIELD}{position}", (node,), dtype)

    found: dict[Node, Node | None] = {}
    pending = [records]
    while pending:
        node = pending[-1]
        moved = _moved_records(node)
        if waiting := [operand for operand in moved if operand not in found]:
            pending += waiting
            continue
        pending.pop()
        if _is_op(node, RECORD):
            found[node] = broadcast_to("field", node.inputs[position], node.shape)
        elif not any(found[operand] for operand in moved):
            found[node] = None  # Stored records are read and moved once, for all their fields.
        elif type(node) is Tag:
            found[node] = found[moved[0]]
        else:
            inputs = tuple((found[each] or taken(each)) if each in moved else each for each in node.inputs)
            params = ElementwiseParams("where", dtype) if type(node) is Elementwise else node.params
            found[node] = type(node).make(inputs, params)
    return found[records] or taken(records)


@pure
def _unboxed(boxes: Block) -> Block:
    return boxes[VECTOR]


@pure
def _boxed(dtype: DType, vectors: Block) -> Block:
    boxes = np.empty(vectors.shape[: vectors.ndim - dtype[VECTOR].ndim], dtype)
    boxes[VECTOR] = vectors
    return boxes


def field(records: Node, name: str) -> Node:
    """Return one field. The axes of a vector field follow those of the records."""
    element, dtype = _element(records, name), records.dtype[name]
    return apply("field", _unboxed, [element], [0], [(dtype.shape, dtype.base)])[0] if dtype.shape else element


def record(dtype: DType, fields: Mapping[str, Node], others: Node | None = None) -> Node:
    """Return records with some fields, each as `field` would give it. The rest are those of `others`."""
    elements = []
    for name in dtype.names or ():
        if name not in fields:
            assert others is not None
            elements.append(_element(others, name))
        elif rank := dtype[name].ndim:
            box = np.dtype([(VECTOR, dtype[name])])
            elements += apply("field", functools.partial(_boxed, box), [fields[name]], [rank], [((), box)])
        else:
            elements.append(fields[name])
    return elementwise(RECORD, elements, dtype)
