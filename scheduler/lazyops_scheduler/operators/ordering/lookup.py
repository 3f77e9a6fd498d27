"""The operators that search a sorted vector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.grids import Extents, Region, extents, whole
from lazyops_scheduler.kernels.llvm.ordering import search as compiled
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.operators.base import Operator, Placing
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.ordering.lines import engine_of
from lazyops_scheduler.operators.reduction.folds import PlainFold
from lazyops_scheduler.program import Block, DType, Engine, State

_SEARCH_COST = 200
"""One binary search, in additions: it misses the cache several times."""
_MOST_TABLE_RATIO = 8
"""The compiled search goes through the whole table first, which pays if it is at most so many times the values."""

Side = Literal["left", "right"]


def _searched(table: Block, values: Block, side: Side, engine: Engine) -> Block:
    if engine == "llvm" and 0 < len(table) <= _MOST_TABLE_RATIO * values.size:
        places = np.empty(values.shape, np.int64)
        compiled.search(table, values, side, places)
        return places
    return np.searchsorted(table, values, side)


def _places(table: Block, values: Block, side: Side, part: bool, engine: Engine) -> Block:
    """Return where values go in a table. If that is `part` of a longer one, most lie outside it and need no search."""
    if not part or table.dtype.kind not in "iuf":
        return _searched(table, values, side, engine)
    first, last = table[0], table[-1]
    if first == last or first != first:  # It is all one value, or all NaN.
        return np.searchsorted(table[:1], values, side) * len(table)
    above = ~(values <= last) if last == last else np.zeros(values.shape, bool)
    within = ~(above | (values < first))
    places: Block = above * np.intp(len(table))
    places[within] = _searched(table, values[within], side, engine)
    return places


class Searched(Placing):
    """A compiled search of a table that every block holds whole."""

    cost = 8

    def __init__(self, values: Operator, table: Operator, kind: compiled.Kind, dtype: DType) -> None:
        self.kind, self.label = kind, "searchsorted" if kind in ("left", "right") else kind
        super().__init__(values.shape, dtype, [values, table], [tuple(range(len(values.shape))), (None,)])

    def scratch(self, block: Extents) -> int:
        each = self.dtype.itemsize + self.inputs[0].dtype.itemsize
        return math.prod(block) * each + self.inputs[1].shape[0] * compiled.ENTRY_BYTES

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        values, table = context.pull(self.inputs[0], region), context.pull(self.inputs[1], whole(self.inputs[1].shape))
        out = out if out is not None and out.flags.c_contiguous else np.empty(extents(region), self.dtype)
        compiled.search(table.astype(np.float64) if self.kind == "bin" else table, values, self.kind, out)
        return out


class Lookups(Operator):
    """Searches for values in pieces of a sorted vector, which runs along the last axis of the domain."""

    def __init__(self, values: Operator, table: Operator, kind: str, engine: Engine) -> None:
        self.kind, self.engine = kind, engine_of(values.dtype, engine)
        self.label = kind.partition("_")[0]
        self.cost = _SEARCH_COST / max(table.shape[0], 1)
        rank = len(values.shape)
        self.axes = (rank,)
        self.folds = [
            PlainFold("any", np.dtype(bool), 1) if kind == "isin" else PlainFold("sum", np.dtype(np.int64), 8)
        ]
        super().__init__(
            values.shape + table.shape, self.folds[0].dtype, [values, table], [tuple(range(rank)), (rank,)]
        )

    def produce(
        self, region: Region, context: Context, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        values = context.pull(self.inputs[0], region[:-1])[..., np.newaxis]
        table = context.pull(self.inputs[1], region[-1:])
        device = self.device
        side: Side = "right" if self.kind.endswith("right") else "left"
        if device is not HOST:
            places = array_api.searchsorted(device, table, values, side)
            if self.kind != "isin":
                return [], [(places,)]
            nearest = device.xp.take(table, device.reshape(places % table.shape[0], (-1,)))
            return [], [(device.reshape(nearest, values.shape) == values,)]
        places = _places(table, values, side, len(table) < self.shape[-1], self.engine)
        if self.kind == "isin":
            return [], [(table.take(places, mode="clip") == values,)]
        return [], [(places.astype(np.int64, copy=False),)]

    def bulk(self, block: Extents) -> int:
        return max(math.prod(block[:-1]), block[-1])

    def scratch(self, block: Extents) -> int:
        itemsize = self.inputs[0].dtype.itemsize
        extra = array_api.workspace(self.device, math.prod(block[:-1]) + block[-1], itemsize)
        entry = itemsize + (compiled.ENTRY_BYTES if self.engine == "llvm" else 0)
        return math.prod(block[:-1]) * (24 + itemsize) + block[-1] * entry + extra
