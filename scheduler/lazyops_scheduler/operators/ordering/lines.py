"""Putting the lines of one block in order, by whichever method suits their device, engine and length."""

from __future__ import annotations

import math

import numpy as np

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.geometry.grids import (
    Extents,
)
from lazyops_scheduler.kernels.llvm.ordering import keys, lanes
from lazyops_scheduler.kernels.llvm.ordering import lines as compiled
from lazyops_scheduler.kernels.reducers.base import INDEX
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.program import Block, DType, Engine


def engine_of(dtype: DType, engine: Engine) -> Engine:
    """Return the engine that puts a dtype in order, given the one that the size of the array calls for."""
    return engine if keys.compiles(dtype) else "interpreter"


def stable_order(device: Device, data: Block, engine: Engine, out: Block | None = None) -> Block:
    """Return the positions that stably sort the last axis. That may be `out`, which offers memory for them."""
    if device is not HOST:
        return array_api.argsort(device, data)
    if engine == "llvm" and lanes.suits(data, positions=True):
        return lanes.order(data, range(data.shape[-1]), out=out)
    # NumPy has a radix sort for narrow integers.
    if engine == "llvm" and data.size and data.itemsize > 2:
        return compiled.stable_order(data)
    return np.argsort(data, kind="stable").astype(INDEX, copy=False)


def order_bytes(dtype: DType, engine: Engine) -> int:
    """Return what `stable_order` holds for each element beside its result."""
    return compiled.ORDER_BYTES - INDEX.itemsize if engine == "llvm" and dtype.itemsize > 2 else dtype.itemsize + 4


def tile_bytes(lines: Extents, engine: Engine) -> int:
    """Return what putting some lines in order holds, beside what it does for each element."""
    return lanes.workspace(math.prod(lines[:-1]), lines[-1]) if engine == "llvm" else 0


def along_lines(device: Device, data: Block, positions: Block, engine: Engine) -> Block:
    """Return `take_along_axis` along the last axis, for positions that are known to be in range."""
    if engine == "llvm" and data.size and positions.size and keys.compiles(data.dtype):
        lines = (each.reshape(-1, each.shape[-1]) for each in (data, positions))
        return compiled.along_lines(*lines).reshape(positions.shape)
    taken: Block = device.xp.take_along_axis(data, positions, axis=-1)
    return taken


def sorted_values(device: Device, data: Block, engine: Engine, out: Block | None = None) -> Block:
    """Return the values stably sorted along the last axis. That may be `out`, which offers memory to sort them in."""
    if device is not HOST:
        return array_api.sort(device, data)
    if engine == "llvm" and lanes.suits(data):
        result, has_signed_zeros = lanes.sort(data, out)
        if has_signed_zeros:
            result[result == 0] = data[data == 0]
        return result
    if data.dtype.kind not in "biuf":
        return np.sort(data, kind="stable")
    # The unstable sort is many times faster, and only zeros of different signs can show the difference.
    zeros = data[is_zero] if data.dtype.kind == "f" and (is_zero := data == 0).any() else None
    if data.dtype == np.float16:
        result = _sorted_halves(data)
    else:
        result = np.empty(data.shape, data.dtype) if out is None or out.strides[-1] != out.itemsize else out
        if result is not data:
            result[...] = data
        result.sort()
    if zeros is not None:
        result[np.equal(result, 0, out=is_zero)] = zeros
    return result


def _sorted_halves(data: Block) -> Block:
    """Sort float16 by its bits, because with AVX-512 NumPy's own quick sort leaves some of it out of order."""
    result = np.where(np.isnan(data), np.float16(np.nan), data)  # A NaN with its sign set would come first.
    bits = result.view(np.int16)
    _flip_negatives(bits)
    bits.sort(kind="stable")
    _flip_negatives(bits)
    return result


def _flip_negatives(bits: Block) -> None:
    """Turn the bits of floats into integers of the same order, or back."""
    flips = bits >> 15
    flips &= 0x7FFF
    bits ^= flips
