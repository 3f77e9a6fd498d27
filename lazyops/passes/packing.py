"""Packing: the same short expression of many small arrays becomes one expression of one long array."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from lazyops.ir.elementwise import Elementwise
from lazyops.ir.leaves import Const, Source, SourceParams
from lazyops.ir.marks import Tag
from lazyops.ir.node import Node
from lazyops_scheduler.devices import holding
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage import MemoryReader, MemoryWriter, Writer
from lazyops_scheduler.storage.arrays.gpu_batch import GpuBatchReader, GpuBatchWriter
from lazyops_scheduler.storage.arrays.packed import PackedReader, PackedWriter
from lazyops_scheduler.storage.arrays.resident import Resident

LEAST_MEMBERS = 8
_LARGEST_MEMBER = 2**15
_MOST_DEPTH = 8


class Packing(NamedTuple):
    """Outputs, some of which stand for several. `members` lists, for each, the original outputs that it holds."""

    outputs: list[Node]
    members: list[list[int]]


def _structure(node: Node, leaves: list[Node], shaped: bool, depth: int) -> Hashable:
    """Return an expression's structure, or None if it cannot be packed, and list its distinct sources."""
    kind = type(node)
    if kind is Const or (shaped and not node.shape):
        return node  # A scalar, which the members of a family have in common.
    if kind is Source:
        reader, _, window, _ = node.params
        small = type(reader) is MemoryReader and 0 < reader.array.size <= _LARGEST_MEMBER
        if window or not (small or _is_gpu_batchable(reader)):
            return None
        if node not in leaves:
            leaves.append(node)
        return leaves.index(node), node.dtype, node.device
    if depth > _MOST_DEPTH or kind not in (Elementwise, Tag):
        return None
    if kind is Tag:
        return _structure(node.inputs[0], leaves, shaped, depth + 1)
    form = [node.params]
    for operand in node.inputs:
        part = operand if type(operand) is Const else _structure(operand, leaves, shaped, depth + 1)
        if part is None:
            return None
        form.append(part)
    return tuple(form)


def _is_gpu_batchable(storage: Any) -> bool:
    """Return whether a GPU's kernels can reach an array through a table. Nothing is copied, so any size will do."""
    return isinstance(storage, Resident) and storage.contiguous and 0 not in storage.shape


def _expression(form: Any, sources: Sequence[Node]) -> Node:
    """Return the expression that has a structure, over these sources."""
    if isinstance(form, Node):
        return form
    if isinstance(form[0], int):
        return sources[form[0]]
    return Elementwise.intern(tuple([_expression(part, sources) for part in form[1:]]), form[0])


def pack(outputs: Sequence[Node]) -> Packing:
    """Return the outputs with each large enough family of like expressions as one vector, members end to end."""
    families: dict[Hashable, tuple[list[int], list[Node]]] = {}
    candidates = outputs if len(outputs) >= LEAST_MEMBERS else ()
    for position, node in enumerate(candidates):
        leaves: list[Node] = []
        form = _structure(node, leaves, bool(node.shape), 0)
        if form is not None and leaves:
            family = families.get(form) or families.setdefault(form, ([], []))
            family[0].append(position)
            family[1].extend(leaves)
    packing = Packing([], [])
    alone = set(range(len(outputs)))
    for form, (members, leaves) in families.items():
        if len(members) >= LEAST_MEMBERS:
            each = len(leaves) // len(members)
            packing.outputs.append(_expression(form, [_joined(leaves[first::each]) for first in range(each)]))
            packing.members.append(members)
            alone.difference_update(members)
    for position in sorted(alone):
        packing.outputs.append(outputs[position])
        packing.members.append([position])
    return packing


def _joined(sources: Sequence[Node]) -> Node:
    members = [source.params.reader for source in sources]
    reader = GpuBatchReader(members) if isinstance(members[0], Resident) else PackedReader(members)
    return Source.intern((), SourceParams(reader, (None,), None, sources[0].device))


def unpack(packing: Packing, outputs: Sequence[Node], results: Sequence[Block]) -> list[Block]:
    """Return the result of each original output."""
    found: list[Any] = [None] * len(outputs)
    for members, result in zip(packing.members, results, strict=True):
        if len(members) == 1:
            found[members[0]] = result
            continue
        start, device = 0, holding(result)
        for position in members:
            shape: Any = outputs[position].shape
            stop = start + (shape[0] if len(shape) == 1 else math.prod(shape))
            found[position] = result[start:stop] if len(shape) == 1 else device.reshape(result[start:stop], shape)
            start = stop
    return found


def pack_writes(outputs: Sequence[Node], writers: Sequence[Writer]) -> tuple[list[Node], list[Writer]]:
    """Return outputs and their targets, with each family that goes into memory as one vector and one target."""
    nodes, targets = [], []
    by_device: dict[str, list[tuple[Node, Any]]] = {}
    for node, writer in zip(outputs, writers, strict=True):
        if type(writer) is MemoryWriter or _is_gpu_batchable(writer):
            by_device.setdefault(writer.device.name, []).append((node, writer))
        else:
            nodes.append(node)
            targets.append(writer)
    for held in by_device.values():
        packing = pack([node for node, _ in held])
        joined = PackedWriter if type(held[0][1]) is MemoryWriter else GpuBatchWriter
        nodes += packing.outputs
        targets += [
            joined([held[at][1] for at in members]) if len(members) > 1 else held[members[0]][1]
            for members in packing.members
        ]
    return nodes, targets
