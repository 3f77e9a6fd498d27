"""What the operators get from NumPy's extensions on the host, written for other devices in the Array API alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.geometry.flat import ravel
from lazyops_scheduler.geometry.grids import with_axis
from lazyops_scheduler.kernels.reducers.base import INDEX
from lazyops_scheduler.kernels.reducers.plain import merge
from lazyops_scheduler.program import Block


def workspace(device: Device, elements: int, itemsize: int) -> int:
    """Bound the bytes that these functions, and a GPU's sorts, take for some elements beyond what the host would."""
    return 0 if device is HOST else elements * (4 * itemsize + 48)


def _part(block: Block, axis: int, start: int | None, stop: int | None) -> Block:
    return block[(*[slice(None)] * axis, slice(start, stop), ...)]


def _combine(kind: str, earlier: Block, later: Block) -> Block:
    return merge(kind, (earlier,), (later,))[0]


def total(device: Device, kind: str, block: Block, axis: int) -> Block:
    """Return the last element of `running`, keeping the axis."""
    if not block.shape[axis]:  # Only sums and products have empty segments.
        shape = with_axis(block.shape, axis, 1)
        result: Block = (device.xp.ones if kind == "prod" else device.xp.zeros)(
            shape, dtype=block.dtype, device=device.handle
        )
        return result
    return device.copy(_part(running(device, kind, block, axis), axis, -1, None))


def running(device: Device, kind: str, block: Block, axis: int, carry: Block | None = None) -> Block:
    """Return an inclusive running fold, in the block's dtype, that goes on from a carry of length one."""
    xp = device.xp
    if carry is not None:
        return _part(running(device, kind, xp.concat([carry, block], axis=axis), axis), axis, 1, None)
    if kind in ("sum", "prod") and device.dtype_of(block).kind != "b":
        result: Block = getattr(xp, f"cumulative_{kind}")(block, axis=axis, dtype=block.dtype)
        return result
    reach = 1
    while reach < block.shape[axis]:
        folded = _combine(kind, _part(block, axis, None, -reach), _part(block, axis, reach, None))
        block, reach = xp.concat([_part(block, axis, None, reach), folded], axis=axis), 2 * reach
    return block


def positions_in_array(device: Device, local: Block, spans: Sequence[range], lengths: Sequence[int]) -> Block:
    """Turn C-order positions within a block into those within its array, given the spans that the block covers."""
    result: Any = ravel([span.start for span in spans], lengths)
    weight = 1
    for axis, span in reversed(list(enumerate(spans))):
        position = local
        if axis:
            local = position // len(span)
            position = position - local * len(span)
        result += position if span.step * weight == 1 else position * (span.step * weight)
        weight *= lengths[axis]
    return cast("Block", result) if spans else device.xp.zeros_like(local)


def with_one_nan(xp: Any, block: Block) -> Block:
    """Return real floats with every NaN made the same, positive one.

    CuPy may sort a vector by its bits, which puts a NaN whose sign is set first. That is the NaN that x86 makes.
    """
    result: Block = xp.where(xp.isnan(block), math.nan, block)
    return result


def _keys(device: Device, block: Block) -> list[Block]:
    """Return real arrays, the least significant first, whose joint order is NumPy's order of the values."""
    xp, kind = device.xp, device.dtype_of(block).kind
    if kind == "f":
        return [with_one_nan(xp, block)]
    if kind != "c":
        return [device.cast(block, np.dtype(np.uint8)) if kind == "b" else block]
    parts = xp.imag(block), xp.real(block)
    # Whatever has a NaN goes last, and within that, whatever has it in the real part.
    flags = [xp.isnan(part) for part in parts]
    numbers = [xp.where(flag, xp.zeros_like(part), part) for flag, part in zip(flags, parts, strict=True)]
    return [*numbers, *(device.cast(flag, np.dtype(np.uint8)) for flag in flags)]


def argsort(device: Device, block: Block) -> Block:
    """Return the positions that stably sort the last axis."""
    xp = device.xp
    first, *others = _keys(device, block)
    order = xp.argsort(first, axis=-1, stable=True)
    for key in others:
        finer = xp.argsort(xp.take_along_axis(key, order, axis=-1), axis=-1, stable=True)
        order = xp.take_along_axis(order, finer, axis=-1)
    return device.cast(order, INDEX)


def sort(device: Device, block: Block) -> Block:
    """Return the values stably sorted along the last axis."""
    if device.dtype_of(block).kind in "bc":
        result: Block = device.xp.take_along_axis(block, argsort(device, block), axis=-1)
    else:
        result = device.xp.sort(*_keys(device, block), axis=-1, stable=True)
    return result


def searchsorted(device: Device, table: Block, values: Block, side: str) -> Block:
    """Return where values belong in a sorted vector."""
    xp = device.xp
    if device.dtype_of(table).kind != "c":
        return device.cast(xp.searchsorted(*_keys(device, table), *_keys(device, values), side=side), INDEX)
    # Sort the two together, with ties on the side that is asked for, and count the table's elements before each value.
    flat, first = device.reshape(values, (-1,)), side == "left"
    order = argsort(device, xp.concat([flat, table] if first else [table, flat]))
    from_table = order >= flat.shape[0] if first else order < table.shape[0]
    counts = xp.take(xp.cumulative_sum(device.cast(from_table, INDEX)), argsort(device, order))
    return device.reshape(counts[: flat.shape[0]] if first else counts[table.shape[0] :], values.shape)


def bincount(device: Device, numbers: Block, length: int) -> Block:
    """Return how often each number below `length` is in a vector."""
    edges = device.xp.searchsorted(device.xp.sort(numbers), device.arange(0, length + 1))
    return device.cast(edges[1:] - edges[:-1], INDEX)


def _flattened(device: Device, block: Block, axis: int, indices: Sequence[Block]) -> tuple[Block, Block]:
    """Return a block with its indexed axes as one, and the positions along that."""
    lengths = block.shape[axis : axis + len(indices)]
    positions = indices[0]
    for index, length in zip(indices[1:], lengths[1:], strict=True):
        positions = positions * length + index
    shape = (*block.shape[:axis], math.prod(lengths), *block.shape[axis + len(indices) :])
    return device.reshape(block, shape), positions


def take(device: Device, block: Block, axis: int, indices: Sequence[Block]) -> Block:
    """Return a block indexed by vectors along the axes from `axis` on."""
    result: Block = device.xp.take(*_flattened(device, block, axis, indices), axis=axis)
    return result


def put(device: Device, block: Block, axis: int, indices: Sequence[Block], values: Block, add: bool) -> Block:
    """Return a block with values put, or added, where `take` would find them.

    A device's own scatter lets any of several values for one place win, and adds in any order. So the places are
    sorted, and each element of the block looks up the last value for it, or the sum of those values.
    """
    xp = device.xp
    flat, positions = _flattened(device, block, axis, indices)
    order = argsort(device, positions)
    positions, values = xp.take(positions, order), xp.take(values, order, axis=axis)
    column = (-1, *[1] * (flat.ndim - axis - 1))
    reach = 1
    while add and reach < positions.shape[0] and xp.any(same := positions[reach:] == positions[:-reach]):
        later = _part(values, axis, reach, None)
        sums = _combine("sum", _part(values, axis, None, -reach), later)
        values = xp.concat(
            [_part(values, axis, None, reach), xp.where(device.reshape(same, column), sums, later)], axis=axis
        )
        reach *= 2
    everywhere = device.arange(0, flat.shape[axis])
    last = xp.searchsorted(positions, everywhere, side="right") - 1
    last = xp.maximum(last, xp.zeros_like(last))
    found = xp.take(values, last, axis=axis)
    hit = device.reshape(xp.take(positions, last) == everywhere, column)
    return device.reshape(xp.where(hit, _combine("sum", flat, found) if add else found, flat), block.shape)
