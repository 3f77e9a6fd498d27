"""Batching: the same short expression of many small arrays becomes one expression of one long array."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from lazyops.ir.compute import Elementwise
from lazyops.ir.leaves import Const, Source, SourceParams
from lazyops.ir.node import Node
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage import MemoryReader
from lazyops_scheduler.tasks.packed import PackedReader

LEAST_MEMBERS = 8
_LARGEST_MEMBER = 2**15
_DEEPEST = 5


class Packing(NamedTuple):
    """Outputs, some of which stand for several. `members` lists, for each, the original outputs that it holds."""

    outputs: list[Node]
    members: list[list[int]]


def _form(node: Node, arrays: list[Block], depth: int) -> Hashable:
    """Return an expression's structure, or None if it cannot be packed, and list the arrays at its leaves."""
    if type(node) is Const:
        return node
    if type(node) is Source:
        reader = node.params.reader
        if type(reader) is not MemoryReader or node.params.window or not 0 < reader.array.size <= _LARGEST_MEMBER:
            return None
        arrays.append(reader.array)
        return node.dtype.str, node.device
    if type(node) is not Elementwise or depth > _DEEPEST:
        return None
    forms = [
        _form(operand, arrays, depth + 1) if operand.shape or type(operand) is Const else None
        for operand in node.inputs
    ]
    return None if None in forms else (node.params, *forms)


def _over(node: Node, sources: list[Node]) -> Node:
    """Return an expression with its arrays replaced, taking the replacements from the end of the list."""
    if type(node) is Source:
        return sources.pop()
    return node.make(tuple([_over(operand, sources) for operand in node.inputs]), node.params) if node.inputs else node


def pack(outputs: Sequence[Node]) -> Packing:
    """Return the outputs with each large enough family of like expressions as one vector, members end to end."""
    families: dict[Hashable, tuple[list[int], list[Block]]] = {}
    for position, node in enumerate(outputs if len(outputs) >= LEAST_MEMBERS else ()):
        arrays: list[Block] = []
        form = _form(node, arrays, 0)
        if form is not None and arrays:
            members, leaves = families.setdefault(form, ([], []))
            members.append(position)
            leaves += arrays
    packing = Packing([], [])
    for members, leaves in families.values():
        if len(members) >= LEAST_MEMBERS:
            first, each = outputs[members[0]], len(leaves) // len(members)
            readers = [PackedReader(leaves[leaf::each]) for leaf in reversed(range(each))]
            packing.outputs.append(
                _over(
                    first, [Source.intern((), SourceParams(reader, (None,), None, first.device)) for reader in readers]
                )
            )
            packing.members.append(members)
    packed = {position for members in packing.members for position in members}
    for position, node in enumerate(outputs):
        if position not in packed:
            packing.outputs.append(node)
            packing.members.append([position])
    return packing


def unpack(packing: Packing, outputs: Sequence[Node], results: Sequence[Block]) -> list[Block]:
    """Return the result of each original output."""
    found: dict[int, Block] = {}
    for members, result in zip(packing.members, results, strict=True):
        if len(members) == 1:
            found[members[0]] = result
            continue
        start = 0
        for position in members:
            shape = outputs[position].extents
            stop = start + (shape[0] if len(shape) == 1 else math.prod(shape))
            found[position] = result[start:stop] if len(shape) == 1 else result[start:stop].reshape(shape)
            start = stop
    return [found[position] for position in range(len(outputs))]
