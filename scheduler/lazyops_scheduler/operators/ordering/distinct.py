"""The fold that counts the distinct values of an array, as long as they are few."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.grids import Cuts, Extents, Region
from lazyops_scheduler.kernels import words
from lazyops_scheduler.kernels.llvm.ordering import distinct as compiled
from lazyops_scheduler.kernels.reducers.base import INDEX
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.reduction.folds import Fold
from lazyops_scheduler.program import Block, DType, Engine, State

ENTRY_BYTES = 256
"""The most that a task holds for each word of the values that it has room for: a hash table, two states and a merge."""


def table_rows(dtype: DType) -> int:
    """Return how many rows the fold's table has: the words of the values, where each first occurs, and how often."""
    return words.word_count(dtype) + 2


class DistinctCounts(Fold):
    """A state has ascending values, their first positions and their counts. Once they are too many, all are empty.

    The zeros are one value, which is whichever comes first. So are all NaN if `equal_nan`; otherwise one is too many.
    """

    dtype, state_itemsize = INDEX, INDEX.itemsize

    def __init__(self, room: int, equal_nan: bool) -> None:
        self.room, self.equal_nan = room, equal_nan

    def kept(self, state: State) -> State:
        """Return a state, or the empty one if it has too many values or a NaN that is not allowed."""
        values = state[0]
        fits = len(values) <= self.room and (self.equal_nan or (values[-1:] == values[-1:]).all())
        return state if fits else tuple(part[:0].copy() for part in state)

    def merge(self, earlier: State, later: State, overwrite: bool) -> State:
        if not (len(earlier[0]) and len(later[0])):
            return later if len(earlier[0]) else earlier
        joined = [np.concatenate(parts) for parts in zip(earlier, later, strict=True)]
        order = np.argsort(joined[0], kind="stable")
        values, firsts, counts = (part[order] for part in joined)
        (pairs,) = np.nonzero((values[:-1] == values[1:]) | (values[:-1] != values[:-1]))
        # A value is in each state once at most. Of such a pair, the one that occurs first stays, with both counts.
        counts[pairs] = counts[pairs + 1] = counts[pairs] + counts[pairs + 1]
        stays = np.ones(len(values), bool)
        stays[pairs + (firsts[pairs] < firsts[pairs + 1])] = False
        (places,) = np.nonzero(stays)
        return self.kept((values[places], firsts[places], counts[places]))

    def finish(self, state: State, axes: Sequence[int]) -> Block:
        table = np.zeros((table_rows(state[0].dtype), self.room), INDEX)
        table[:, : len(state[0])] = *words.to_words(state[0]).T, *state[1:]
        return table


class Occurrences(Operator):
    """The distinct values of each block. Its domain is the input's axes, and then those of the table."""

    label = "distinct values"
    folds: Sequence[DistinctCounts]

    def __init__(self, operand: Operator, fold: DistinctCounts, engine: Engine) -> None:
        rank, rows = len(operand.shape), table_rows(operand.dtype)
        self.axes, self.folds, self.engine = tuple(range(rank)), [fold], engine
        self.cost = (4 if engine == "llvm" else 30) / (rows * fold.room)
        grain = (*(None,) * rank, Cuts.whole(rows), Cuts.whole(fold.room))
        super().__init__((*operand.shape, rows, fold.room), INDEX, [operand], [self.axes], grain)

    def bulk(self, block: Extents) -> int:
        return math.prod(block[:-2])

    def scratch(self, block: Extents) -> int:
        dtype = self.inputs[0].dtype
        count = words.word_count(dtype)
        if dtype.kind in "SU":
            each = 40 * count + 50
        else:
            each = dtype.itemsize if self.engine == "llvm" else 4 * dtype.itemsize + 34
        return self.bulk(block) * each + self.shape[-1] * count * ENTRY_BYTES

    def produce(self, region: Region, context: Context, into: Sequence[Any]) -> tuple[list[Block], list[State]]:
        (fold,), (operand,), notes = self.folds, self.inputs, context.notes(self)
        total = into[0] if into else None
        nothing = (np.empty(0, operand.dtype), np.empty(0, INDEX), np.empty(0, INDEX))
        # Once any task has found too many, the rest of the array need not be read.
        if notes.get("too many") or (total and not len(total[0])):
            notes["too many"] = True
            return [], [nothing]
        vector = np.ascontiguousarray(context.pull(operand, region[:-2])).reshape(-1)
        count = words.distinct_strings if vector.dtype.kind in "SU" else compiled.distinct
        if self.engine != "llvm" or len(vector) > compiled.LONGEST:
            _, firsts, counts = np.unique(vector, return_index=True, return_counts=True)
        elif (found := count(vector, fold.room, len(total[0]) if total else 0)) is not None:
            order = np.argsort(vector[found[0]])
            firsts, counts = found[0][order], found[1][order]
        else:
            firsts, counts = nothing[1:]
        positions = array_api.positions_in_array(HOST, firsts, region[:-2], operand.shape)
        state = fold.kept((vector[firsts], positions, counts))
        if not len(state[0]):
            notes["too many"] = True
        return [], [state]
