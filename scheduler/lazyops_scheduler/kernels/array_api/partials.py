"""The reduction of one block to a state, through the Array API."""

from __future__ import annotations

import math

import numpy as np

from lazyops_scheduler.devices import Device
from lazyops_scheduler.kernels import reducers
from lazyops_scheduler.kernels.array_api.elementwise import convert
from lazyops_scheduler.program import Block, State


def reduce_block(device: Device, kind: str, values: Block, axes: tuple[int, ...]) -> State:
    """Reduce over some axes by merging halves, which is pairwise and uses nothing but the merge of states."""
    axes = tuple(sorted(axes))
    kept = tuple(axis for axis in range(values.ndim) if axis not in axes)
    count = math.prod(values.shape[axis] for axis in axes)
    state = _of_each(device, kind, device.reshape(device.xp.permute_dims(values, axes + kept), (count, -1)))
    while count > 1:
        half = count // 2
        merged = reducers.merge(kind, _rows(state, 0, half), _rows(state, half, 2 * half))
        if count % 2:
            merged = tuple(device.xp.concat(pair) for pair in zip(merged, _rows(state, count - 1, count), strict=True))
        state, count = merged, count - half
    shape = [1 if axis in axes else length for axis, length in enumerate(values.shape)]
    return tuple(device.copy(device.reshape(part, shape)) for part in state)


def _rows(state: State, start: int, stop: int) -> State:
    return tuple(part[start:stop, :] for part in state)


def _of_each(device: Device, kind: str, table: Block) -> State:
    """Return the state of each element on its own."""
    xp, dtypes = device.xp, reducers.state_dtypes(kind, device.dtype_of(table))
    if kind in reducers.INDEXED:
        return table, xp.broadcast_to(device.arange(0, table.shape[0])[:, np.newaxis], table.shape)
    table = convert(device, table, dtypes[0])
    if kind in reducers.DEVIATIONS:
        present = table == table if kind == "nandeviations" else xp.ones_like(table, dtype=device.dtype(np.dtype(bool)))
        mean = xp.where(present, table, xp.zeros_like(table))
        return device.cast(present, dtypes[0]), mean, mean - mean
    if kind == "sum" and dtypes[0].kind in "fc":  # A sum starts from 0.0, so it is never -0.0.
        return (table + 0.0, xp.zeros_like(table))[: len(dtypes)]
    return (table,)
