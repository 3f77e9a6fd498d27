"""Merging a block into the states of its groups without the compiler: sort by group, and merge neighbours in pairs.

This is the interpreter's way, on every device and for every dtype.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.geometry.flat import broadcast_steps
from lazyops_scheduler.kernels.reducers.base import INDEX, OnArrays, Parts, Reducer
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.program import Block, State


def workspace(reducer: Reducer, elements: int, labels: int) -> int:
    """Bound the bytes that `scatter` takes for a block with so many elements and labels."""
    return elements * (2 * reducer.reads.itemsize + 4 * reducer.itemsize + 16) + labels * 64


@np.errstate(all="ignore")
def scatter(
    device: Device,
    reducer: Reducer,
    state: State,
    group_axis: int,
    groups: range,
    labels: Block,
    values: Block,
    position: int,
    position_steps: Sequence[int],
) -> None:
    """Do what `kernels.llvm.scatter.scatter` does."""
    xp, on, shape = device.xp, OnArrays(device), values.shape
    cell_steps = broadcast_steps(state[0].shape)
    group_step = cell_steps.pop(group_axis)
    # Whole rows are sorted: a row runs along the kept axes on which the labels do not vary.
    along = [axis for axis in range(len(shape)) if cell_steps[axis] and labels.shape[axis] == 1]
    across = [axis for axis in range(len(shape)) if axis not in along]

    def offsets(axes: Sequence[int], steps: Sequence[int]) -> Block:
        total = device.arange(0, 1)
        for axis in axes:
            total = device.reshape(total[:, None] + device.arange(0, shape[axis]) * steps[axis], (-1,))
        return total

    def as_rows(block: Block) -> Block:
        block = xp.broadcast_to(block, [shape[axis] if axis in across else n for axis, n in enumerate(block.shape)])
        return device.reshape(xp.permute_dims(block, (*across, *along)), (math.prod(shape[a] for a in across), -1))

    group = device.cast(as_rows(labels)[:, 0], INDEX) - groups.start
    (rows,) = xp.nonzero((group >= 0) & (group < len(groups)))
    if not rows.shape[0]:
        return
    cells = xp.take(group * group_step + offsets(across, cell_steps), rows)
    order = array_api.argsort(device, cells)
    rows, cells = xp.take(rows, order), xp.take(cells, order)
    elements, positions = xp.take(as_rows(values), rows, axis=0), None
    if reducer.needs_positions:
        positions = xp.take(offsets(across, position_steps), rows)[:, None] + position
    parts: Parts = [xp.broadcast_to(part, elements.shape) for part in reducer.single(on, elements, positions)]
    del elements
    cells, parts = _merge_equal(device, reducer, cells, parts)

    cells = device.reshape(cells[:, None] + offsets(along, cell_steps), (-1,))
    flat = [device.reshape(part, (-1,)) for part in state]
    merged = reducer.merge(on, [xp.take(part, cells) for part in flat], [device.reshape(p, (-1,)) for p in parts])
    for whole, part, new in zip(state, flat, merged, strict=True):
        if device is HOST:
            part[cells] = new
        else:
            whole[...] = device.reshape(array_api.put(device, part, 0, [cells], new, add=False), whole.shape)


def _merge_equal(device: Device, reducer: Reducer, cells: Block, parts: Parts) -> tuple[Block, Parts]:
    """Return the distinct cells of a sorted vector, each with the merge of its rows. Each round halves every run."""
    xp, on = device.xp, OnArrays(device)
    done: list[tuple[Block, Parts]] = []

    def taken(rows: Block) -> Parts:
        return [xp.take(part, rows, axis=0) for part in parts]

    while cells.shape[0]:
        starts, stops = (device.cast(xp.searchsorted(cells, cells, side=side), INDEX) for side in ("left", "right"))
        (alone,) = xp.nonzero(stops - starts == 1)
        done.append((xp.take(cells, alone), taken(alone)))
        if alone.shape[0] == cells.shape[0]:
            break
        (left,) = xp.nonzero(((device.arange(0, cells.shape[0]) - starts) % 2 == 0) & (stops - starts > 1))
        paired = left + 1 < xp.take(stops, left)
        earlier = taken(left)
        merged = reducer.merge(on, earlier, taken(xp.where(paired, left + 1, left)))
        parts = [xp.where(paired[:, None], new, old) for new, old in zip(merged, earlier, strict=True)]
        cells = xp.take(cells, left)
    columns = zip(*(found for _, found in done), strict=True)
    return device.concat([found for found, _ in done]), [device.concat(column) for column in columns]
