"""Counting an array's distinct values in one sweep, if they are few."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lazyops.ir import dims
from lazyops.ir.dims import Dim
from lazyops.ir.leaves import INDEX
from lazyops.ir.marks import Deferred
from lazyops.ir.node import Facts, Node, Planner
from lazyops.ir.rewrite import rewrite
from lazyops.ir.walk import topological
from lazyops_scheduler.kernels.words import word_count
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.ordering.distinct import ENTRY_BYTES, DistinctCounts, Occurrences, table_rows
from lazyops_scheduler.program import Block

_MOST_VALUES = 2**17
"""Their hash table still fits a processor's cache."""
_LEAST_REPEATS = 2


@dataclass(frozen=True)
class Room(dims.Atom):
    """How many distinct values of one word a task has room for. A run fills it in before anything else."""

    def bounds(self) -> dims.Interval:
        return 1, _MOST_VALUES


class DistinctParams(NamedTuple):
    most: Dim
    equal_nan: bool


class Distinct(Node):
    """A table with a column for each distinct value in ascending order, and then zeros.

    Its rows are the values' words, their first positions in C order and their counts. It is all zeros if there are more
    values than `most`, or if there is a NaN and not `equal_nan`.
    """

    __slots__ = ()
    params: DistinctParams
    plan_is_reusable = True
    holds_dims = costly = is_fold = True

    @classmethod
    def of(cls, x: Node, equal_nan: bool) -> Node:
        """Return the widest table that the budget will allow and that could be quicker than a sort."""
        room = (dims.from_atom(Room()) - 1) // word_count(x.dtype) + 1
        most = dims.minimum(room, x.size // _LEAST_REPEATS + 1)
        return cls.intern((x,), DistinctParams(most, equal_nan))

    def infer(self) -> Facts:
        (x,) = self.inputs
        return Facts((table_rows(x.dtype), self.params.most), INDEX, (None, None), x.device)

    def of_nothing(self) -> Block | None:
        return np.zeros((), INDEX) if 0 in self.inputs[0].shape else None

    def reason_to_store(self) -> str:
        return "it counts the distinct values"

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        fold = DistinctCounts(self.extents[1], self.params.equal_nan)
        return planner.folded(Occurrences(inputs[0], fold, planner.engine_for(inputs[0])))


class Fallback(Deferred):
    """A composition that uses its input only if an earlier plan's result is thrown away. Nothing is kept for it."""

    __slots__ = ()


def with_room(roots: Sequence[Node], share: int) -> list[Node]:
    """Return the roots with tables of distinct values for tasks that may hold so many bytes."""
    order = topological(roots, lambda node: node.symbolic)
    if not any(type(node) is Distinct and node.symbolic for node in order):
        return list(roots)
    fitting = max(share // (2 * ENTRY_BYTES), 1)
    return rewrite(order, lengths={Room(): min(1 << (fitting.bit_length() - 1), _MOST_VALUES)}).of(roots)
