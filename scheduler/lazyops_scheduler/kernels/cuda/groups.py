"""Bins, counts and reductions by label on a GPU. The kernels, and their method, are in `groups.cuh`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lazyops_scheduler.devices import Gpu
from lazyops_scheduler.geometry.flat import broadcast_steps
from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.kernels.cuda import launch
from lazyops_scheduler.kernels.cuda.combining import Combiner
from lazyops_scheduler.kernels.cuda.launch import ENOUGH_BLOCKS, WARP, Axis, Sharing, power_of_two, strides_of
from lazyops_scheduler.kernels.cuda.source import THREADS
from lazyops_scheduler.kernels.cuda.states import empty_structs, held, struct_bytes
from lazyops_scheduler.kernels.cuda.templates import STATE, address, launch_template, loop_words, loops_over
from lazyops_scheduler.kernels.reducers.base import INDEX, Reducer
from lazyops_scheduler.program import Block, DType, State

_TILE = 2048
"""Rows that a block sorts at once."""
_SHARED_CELLS = 4096
"""Counts that a block keeps in shared memory: 16 KB, which leaves a multiprocessor room for several blocks."""
_LEAST_PER_THREAD = 8
"""The fewest elements that a thread is given."""
_VALUES_PER_TABLES = 4
"""The values take at least so many times the bytes of the splits' tables."""
_FEWEST_BLOCKS = 32
"""If tables would leave fewer blocks than this, each of many tiles, sorting all the rows first is quicker."""
_SORTING_BYTES = 48
"""For each row: the labels and their positions, and the sort's own copies."""


def find_bins(device: Gpu, values: Block, edges: Block, dtype: DType) -> Block:
    """Return the bin of each value, or -1. There must be at least two edges."""
    bins = device.empty(values.shape, dtype)
    dtypes = [device.dtype_of(values), device.dtype_of(edges)]
    common, size = held(np.result_type(*dtypes)), math.prod(values.shape)
    loops = loops_over(range(values.ndim), values.shape, [strides_of(device, values), strides_of(device, bins)])
    words = [size, edges.shape[0] - 1, address(device, edges), *strides_of(device, edges)]
    words += [address(device, values), address(device, bins), *loop_words(loops)]
    parameters = [*dtypes, common, common if common == "float32" else "float64", dtype, len(loops)]
    launch_template(device, "FindBins", parameters, launch.map_blocks(-(-size // _LEAST_PER_THREAD)), words)
    return bins


class GroupKernels(Combiner):
    """The launches of one reduction by group."""

    def scatter(
        self,
        total: State | None,
        shape: Extents,
        group_axis: int,
        groups: range,
        labels: Block,
        values: Block,
        position: int,
        position_steps: Sequence[int],
        size: int | None,
    ) -> tuple[State, int]:
        """Do what `kernels.llvm.scatter.scatter` does, to `total` or else to a new state of some shape.

        Return the state, and the largest label if that is not below `size`, or else zero. Finding that out waits for
        the GPU, so there is no `size` where no label can be too large.
        """
        device = self.device
        cells = broadcast_steps(shape)
        largest = None if size is None else device.upload(np.zeros((), np.uint64))
        words = [groups.start, len(groups), cells.pop(group_axis), size or 0, address(device, largest)]
        if self.reducer.kind == "size":
            state = total or self.empty(shape)
            self._tally(state[0], labels, cells, words)
        else:
            strides = [strides_of(device, labels), strides_of(device, values), cells, position_steps]
            words += [address(device, labels), address(device, values), 0, position]
            state = self._reduce(total, shape, len(groups), labels, values.shape, strides, words)
        return state, 0 if largest is None else int(largest)

    def _tally(self, counts: Block, labels: Block, cell_steps: Sequence[int], groups: Sequence[int]) -> None:
        device, size, cells = self.device, math.prod(labels.shape), math.prod(counts.shape)
        assert device.dtype_of(counts) == INDEX, "only wide integers can be added atomically"
        loops = loops_over(range(labels.ndim), labels.shape, [strides_of(device, labels), cell_steps])
        blocks = min(-(-size // (_LEAST_PER_THREAD * max(THREADS, min(cells, _SHARED_CELLS)))), ENOUGH_BLOCKS)
        words = [size, cells, address(device, counts), *groups, address(device, labels), 0, *loop_words(loops)]
        launch_template(device, "Tally", [device.dtype_of(labels), _SHARED_CELLS, len(loops)], blocks, words)

    def _reduce(
        self,
        total: State | None,
        shape: Extents,
        groups: int,
        labels: Block,
        extents: Extents,
        strides: Sequence[Sequence[int]],
        places: Sequence[int],
    ) -> State:
        device, reducer, cell_steps = self.device, self.reducer, strides[2]
        kept = loops_over([axis for axis, step in enumerate(cell_steps) if step], extents, strides)
        axes = [axis for axis, step in enumerate(cell_steps) if not step]
        reduced = loops_over(axes, extents, strides)
        shares_labels = not any(axis.strides[0] for axis in kept)
        teams, tile = _teams(kept, reduced, shares_labels)
        most = teams.reduced // (teams.lanes * _LEAST_PER_THREAD)
        sharing = teams.split(min(most, teams.reduced // _rows_per_table(reducer, groups)))
        order = carries = None
        if shares_labels and sharing.blocks < _FEWEST_BLOCKS <= teams.reduced // (sharing.splits * _TILE):
            sharing, reduced = teams.split(most), loops_over(axes, extents, strides, keep_order=True)
            rows = device.xp.broadcast_to(labels, [n if axis in axes else 1 for axis, n in enumerate(extents)])
            order = device.cast(device.xp.argsort(device.reshape(rows, (-1,)), stable=True), INDEX)
            carries = empty_structs(device, reducer, (sharing.splits, sharing.kept))
            total = total or self.empty(shape)
        sharing, split_rows = sharing.evened()
        state = total or self.allocated(shape)
        is_stacked = order is None and sharing.splits > 1
        tables = self.allocated((sharing.splits, *shape)) if is_stacked else state

        key = "uint32" if (groups + 1) * _TILE <= 2**32 else "uint64"
        parameters = [STATE, device.dtype_of(labels), reducer.reads, key, tile, len(kept), len(reduced)]
        table_stride = math.prod(shape) if is_stacked else 0
        clears = tables is not total
        words = [split_rows, table_stride, clears, *self.addresses(tables)]
        words += [address(device, order), address(device, carries), *places, *loop_words(kept, reduced)]
        launch_template(device, "Scatter", parameters, sharing.blocks, [*sharing, False, *words], self.struct)
        if order is not None:
            blocks = -(-sharing.splits * sharing.kept // THREADS)
            launch_template(device, "Scatter", parameters, blocks, [*sharing, True, *words], self.struct)
        return self.combine(state, total, tables, sharing.splits) if is_stacked else state


def workspace(reducer: Reducer, elements: int, rows: int, groups: int) -> int:
    """Bound the bytes that `scatter` takes for so many elements, in so many rows along the reduced axes."""
    if reducer.kind == "size":
        return 0
    sorted_rows = min(rows, _FEWEST_BLOCKS * _rows_per_table(reducer, groups)) if rows >= _FEWEST_BLOCKS * _TILE else 0
    carries = min(elements // _LEAST_PER_THREAD, ENOUGH_BLOCKS * THREADS) * struct_bytes(reducer) if sorted_rows else 0
    return elements * reducer.reads.itemsize // _VALUES_PER_TABLES + sorted_rows * _SORTING_BYTES + carries


def _rows_per_table(reducer: Reducer, groups: int) -> int:
    return -(-_VALUES_PER_TABLES * groups * reducer.itemsize // reducer.reads.itemsize)


def _teams(kept: Sequence[Axis], reduced: Sequence[Axis], shares_labels: bool) -> tuple[Sharing, int]:
    """Return teams in which neighbouring threads read neighbouring values, and the rows that a block sorts at once."""
    columns, rows = launch.positions(kept), launch.positions(reduced)
    along_rows = launch.runs_along(*([Axis(nest[-1].length, nest[-1].strides[1:2])] for nest in (kept, reduced)))
    if not shares_labels:  # A block can sort only one column's labels.
        if rows < THREADS or (columns >= WARP and not along_rows):
            return launch.teams(columns, rows, 1, along_rows), 0
        return launch.teams(columns, rows, THREADS, along_rows), _TILE
    if along_rows:
        return launch.teams(columns, rows, min(power_of_two(-(-rows // _LEAST_PER_THREAD)), THREADS), along_rows), _TILE
    # The more columns a block has, the less its sort weighs, but there must be enough blocks.
    together = min(power_of_two(columns), THREADS, max(power_of_two(-(-columns // ENOUGH_BLOCKS)), WARP))
    lanes = min(THREADS // together, power_of_two(-(-rows // _LEAST_PER_THREAD)))
    return launch.teams(columns, rows, lanes, along_rows), _TILE
