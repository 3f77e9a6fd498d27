"""Evaluating a graph of tiny arrays node by node. Planning it would take ten times as long as that.

The graph first goes through the optimiser's local rules. The values come from the interpreter's own functions and
the operators of any plan.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lazyops.ir.elementwise import Elementwise
from lazyops.ir.leaves import Const, Iota, Source, SourceParams, known_values
from lazyops.ir.marks import Rechunk
from lazyops.ir.node import CPU, Node
from lazyops.ir.rewrite import replace, rewrite
from lazyops.ir.view import View
from lazyops.ir.walk import topological
from lazyops.passes.pipeline import RULES
from lazyops.plan.lowering.job_list import JobList
from lazyops.plan.lowering.operators import Lowering
from lazyops.plan.materialize.nodes import Materialized
from lazyops.plan.settings import Settings
from lazyops.primitives.apply import Apply, Pick, is_pure
from lazyops.primitives.concat import Concat
from lazyops.primitives.reshape import Reshape
from lazyops_scheduler.geometry.grids import Extents, Region, whole
from lazyops_scheduler.kernels import INEXACT
from lazyops_scheduler.kernels.interpreter.elementwise import implementation
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage import MemoryReader, Reader
from lazyops_scheduler.storage.arrays.memory import Parameter

_MOST_ELEMENTS = 2**13
"""The size of a tiny array. An operation on so few takes about as long as calling it, so fusing saves nothing."""
_MOST_BYTES = 2**24
"""What all the nodes' values may take together. They are held until the end."""
_MOST_OPERATORS = 256


def evaluated(roots: Sequence[Node], settings: Settings, vector_math: bool) -> dict[Node, Block] | None:
    """Return the value of every node, or None if the graph needs a plan. The values may share memory with sources.

    With `vector_math`, other plans of the run compile their transcendentals, and this one would have to as well.
    """
    if not settings.local or settings.kernel != "auto":
        return None
    largest, room = min(_MOST_ELEMENTS, settings.piece), min(_MOST_BYTES, settings.room // 2)
    order = topological(roots)
    for node in order:
        if not _is_plain(node, vector_math):
            return None
        # A tiny part of a large array in memory costs no more than a tiny array.
        if type(node) not in (Source, View) or node in roots:
            room -= math.prod(node.extents) * node.dtype.itemsize
            touched = (node,) if type(node) is View else (node, *node.inputs)
            if room < 0 or any(math.prod(each.extents) > largest for each in touched):
                return None
    forms, values = rewrite(order, local=RULES), dict[Node, Block]()
    try:
        with np.errstate(all="ignore"):
            for node in topological(forms.of(order)) if forms else order:
                if type(node) is not Apply:
                    values[node] = _value(node, values, settings)
    except Exception:
        # A plan says where the error arose, or finds that no result needs that part of the array.
        return None
    return values | {node: values[form] for node, form in forms.items() if form in values}


def _is_plain(node: Node, vector_math: bool) -> bool:
    """Return whether a node is one chunk of numbers in this process's memory, which no function of the user's makes."""
    kind = type(node)
    if not node.runs_unplanned or node.device != CPU or node.dtype.kind not in "biufcmM":
        return False
    if kind is Elementwise:
        return not (vector_math and node.params.op in INEXACT)
    if kind is Apply:
        return is_pure(node.params.function.value)
    if kind is Source and type(node.params.reader) is not MemoryReader:
        return False
    return kind not in (Source, Iota, Rechunk) or all(cuts is None or cuts.cells <= 1 for cuts in node.grid)


def _value(node: Node, values: Mapping[Node, Block], settings: Settings) -> Block:
    if type(node) is Elementwise:
        value, operands = np.empty(node.extents, node.dtype), [values[operand] for operand in node.inputs]
        implementation(node.params.op, operands[0].dtype, node.dtype)(*operands, value)
        return value
    if type(node) is View:
        return _viewed(values[node.inputs[0]], node)
    if type(node) is Const:
        return node.value
    if type(node) is Reshape:
        return values[node.inputs[0]].reshape(node.extents)
    if type(node) is Concat:
        return np.concatenate([values[operand] for operand in node.inputs], node.params.axis)
    known = known_values(node)
    return _by_operator(node, values, settings) if known is None else known


def _viewed(operand: Block, view: Node) -> Block:
    starts, axes = view.params
    key: Any = (*[slice(start, None) for start in starts], ...)
    corner = operand[key]
    strides = [0 if source is None else step * operand.strides[source] for source, step, _ in axes]
    return as_strided(corner, view.extents, strides, writeable=False)


class _Arguments(Context):
    """Reads parameters from the arrays that they stand for."""

    def __init__(self, arrays: Mapping[Reader, Block]) -> None:
        super().__init__()
        self._arrays = arrays

    def read(self, reader: Reader, region: Region) -> Block:
        return MemoryReader(self._arrays[reader]).read(region)


def _by_operator(node: Node, values: Mapping[Node, Block], settings: Settings) -> Block:
    parameters = {x: _parameter(position, x.extents, x.dtype) for position, x in enumerate(node.operands)}
    arguments = _Arguments({parameter.params.reader: values[x] for x, parameter in parameters.items()})
    # Keeping a call would keep alive whatever its function holds.
    lowered = _lowered if type(node) is Pick else _lowered_once
    return arguments.pull(lowered(replace([node], parameters)[0], settings), whole(node.extents))


@functools.lru_cache(_MOST_OPERATORS)
def _parameter(position: int, shape: Extents, dtype: DType) -> Node:
    """Return the source that stands for any operand of this shape and dtype at this position."""
    like = MemoryReader(np.empty(shape, dtype))
    return Source.intern((), SourceParams(Parameter(like), (None,) * len(shape)))


def _lowered(node: Node, settings: Settings) -> Operator:
    return Lowering(Materialized(), JobList(settings), vector_math=False, phased=True).computed(node)


_lowered_once = functools.lru_cache(_MOST_OPERATORS)(_lowered)
"""Loops repeat their operations, and making an operator takes longer than using it."""
