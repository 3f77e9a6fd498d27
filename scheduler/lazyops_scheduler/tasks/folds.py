"""Steps that make partial reductions, and the step that completes them within a task."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from lazyops_scheduler.devices import HOST, holding
from lazyops_scheduler.grids import Cuts, Extents, Region, cell_region, extents, touched_cells, whole
from lazyops_scheduler.kernels import reducers
from lazyops_scheduler.program import Block, State
from lazyops_scheduler.tasks import portable
from lazyops_scheduler.tasks.step import Fold, Step, Task


def finished(fold: Fold, state: State, axes: Sequence[int]) -> Block:
    """Return the result of a complete state, without its reduced axes."""
    result = reducers.finish(fold.kind, state, fold.dtype)
    device = holding(result)
    with device.current():
        return device.reshape(result, [length for axis, length in enumerate(result.shape) if axis not in axes])


class Folded(Step):
    """A step's one reduction, made by going through the reduced axes piece by piece."""

    def __init__(self, partial: Step, cuts: Sequence[Cuts]) -> None:
        self.cuts = tuple(cuts)
        self.label = partial.label
        kept = [axis for axis in range(len(partial.shape)) if axis not in partial.axes]
        follows = tuple(kept.index(axis) if axis in kept else None for axis in range(len(partial.shape)))
        super().__init__(tuple(partial.shape[axis] for axis in kept), partial.folds[0].dtype, [partial], [follows])

    def _with_reduced(self, region: Region, reduced: Region) -> Region:
        spans = iter(reduced)
        return tuple([next(spans) if axis is None else region[axis] for axis in self.maps[0]])

    def compute(self, region: Region, task: Task) -> Block:
        (partial,) = self.inputs
        (fold,) = partial.folds
        running = reducers.Running(fold.kind)
        for cell in touched_cells(self.cuts, whole(cuts.length for cuts in self.cuts)):
            piece = self._with_reduced(region, cell_region(self.cuts, cell))
            running.add(*task.produce(partial, piece, [running.total])[1])
        return finished(fold, running.settle(), partial.axes)

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(0, extents(self._with_reduced(whole(block), whole(cuts.widest for cuts in self.cuts))))]


class Products(Step):
    """Matrix products over the domain (..., m, n, k), to be summed along k."""

    label = "matmul"
    uses_blas = True

    def __init__(self, left: Step, right: Step) -> None:
        shape = (*left.shape[:-1], right.shape[-1], left.shape[-1])
        *batch, rows, columns, inner = range(len(shape))
        self.axes = (inner,)
        # Half precision is summed in single, as NumPy does within one product.
        self.wide = np.dtype(np.float32) if left.dtype == np.float16 else left.dtype
        self.folds = [Fold("any" if left.dtype == bool else "sum", left.dtype, self.wide.itemsize)]
        super().__init__(shape, left.dtype, [left, right], [(*batch, rows, inner), (*batch, inner, columns)])

    def produce(self, region: Region, task: Task, into: Sequence[Block | None]) -> tuple[list[Block], list[State]]:
        left, right = (task.pull(step, self.followed(position, region)) for position, step in enumerate(self.inputs))
        with np.errstate(all="ignore"):
            if self.device is not HOST:
                return [], [(self._on_device(left, right)[..., np.newaxis],)]
            return [], [(np.matmul(self._for_blas(left), self._for_blas(right))[..., np.newaxis],)]

    def _on_device(self, left: Block, right: Block) -> Block:
        device = self.device
        if self.dtype == bool:  # The standard does not multiply booleans.
            left, right = (device.cast(block, np.dtype(np.float32)) for block in (left, right))
            return device.cast(device.xp.matmul(left, right), self.dtype)
        product: Block = device.xp.matmul(device.cast(left, self.wide), device.cast(right, self.wide))
        return product

    def _for_blas(self, block: Block) -> Block:
        """Return the block, copied if its strides would send NumPy to its slow loop."""
        strides = block.strides[-2:]
        usable = min(strides) == block.itemsize and max(strides) >= min(block.shape[-2:]) * block.itemsize
        return block.astype(self.wide, copy=False) if usable else np.ascontiguousarray(block, self.wide)

    def bulk(self, block: Extents) -> int:
        *batch, rows, columns, inner = block
        return math.prod(batch) * max(rows * columns, rows * inner, inner * columns)

    def scratch(self, block: Extents) -> int:
        *batch, rows, columns, inner = block
        copies = 3 if inner < self.shape[-1] else 1
        itemsize = 4 if self.dtype == bool and self.device is not HOST else self.wide.itemsize
        return math.prod(batch) * (copies * rows * columns + (rows + columns) * inner) * itemsize


class Lookups(Step):
    """Searches for values in pieces of a sorted vector, which runs along the last axis of the domain."""

    cost = 20

    def __init__(self, values: Step, table: Step, kind: str) -> None:
        self.kind = kind
        self.label = kind.partition("_")[0]
        rank = len(values.shape)
        self.axes = (rank,)
        self.folds = [Fold("any", np.dtype(bool), 1) if kind == "isin" else Fold("sum", np.dtype(np.int64), 8)]
        super().__init__(
            values.shape + table.shape, self.folds[0].dtype, [values, table], [tuple(range(rank)), (rank,)]
        )

    def produce(self, region: Region, task: Task, into: Sequence[Block | None]) -> tuple[list[Block], list[State]]:
        values = task.pull(self.inputs[0], region[:-1])[..., np.newaxis]
        table = task.pull(self.inputs[1], region[-1:])
        device, side = self.device, "right" if self.kind.endswith("right") else "left"
        if device is not HOST:
            places = portable.searchsorted(device, table, values, side)
            if self.kind != "isin":
                return [], [(places,)]
            nearest = device.xp.take(table, device.reshape(places % table.shape[0], (-1,)))
            return [], [(device.reshape(nearest, values.shape) == values,)]
        places = device.xp.searchsorted(table, values, side=side)
        if self.kind == "isin":
            return [], [(table.take(places, mode="clip") == values,)]
        return [], [(places.astype(np.int64, copy=False),)]

    def bulk(self, block: Extents) -> int:
        return max(math.prod(block[:-1]), block[-1])

    def scratch(self, block: Extents) -> int:
        itemsize = self.inputs[0].dtype.itemsize
        extra = portable.workspace(self.device, math.prod(block[:-1]) + block[-1], itemsize)
        return math.prod(block[:-1]) * (24 + itemsize) + block[-1] * itemsize + extra
