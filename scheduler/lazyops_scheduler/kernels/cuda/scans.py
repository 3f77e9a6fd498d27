"""Running folds on a GPU. Lines too few to keep it busy are split, and their splits' totals scanned first."""

from __future__ import annotations

import functools

from lazyops_scheduler.devices import Gpu
from lazyops_scheduler.geometry.grids import with_axis
from lazyops_scheduler.kernels.cuda import launch
from lazyops_scheduler.kernels.cuda.launch import Sharing, strides_of
from lazyops_scheduler.kernels.cuda.states import state_struct
from lazyops_scheduler.kernels.cuda.templates import STATE, address, launch_template, loop_words, loops_over
from lazyops_scheduler.kernels.reducers.kinds import scan_reducer
from lazyops_scheduler.program import Block, DType

_PIECE = 8
"""The states that a thread keeps in registers."""
_LEAST_SPLIT = 256
"""So few elements are not worth a total of their own."""


def compiles(dtype: DType) -> bool:
    """Return whether there is a kernel for a dtype."""
    return dtype.kind in "biuf"


def workspace(elements: int) -> int:
    """Bound the bytes of the splits' totals, and of their running fold, at every level."""
    return 32 * (elements // _LEAST_SPLIT)


def total(device: Gpu, kind: str, block: Block, axis: int) -> Block:
    """Return the fold of each line, in the dtype in which it is carried, keeping the axis."""
    totals = _totals(device, kind, block, axis)
    return totals if totals.shape[axis] == 1 else total(device, kind, totals, axis)


def running(device: Gpu, kind: str, block: Block, axis: int, carry: Block | None, out: Block | None) -> Block:
    """Return an inclusive running fold that goes on from a carry of length one, in `out` if there is one."""
    if out is None:
        out = device.empty(block.shape, device.dtype_of(block))
    totals = None
    if _sharing(device, block, axis)[0].splits > 1:
        totals = running(device, kind, _totals(device, kind, block, axis), axis, carry, None)
    _launch(device, kind, axis, (block, out, carry, totals), only_totals=False)
    return out


def _totals(device: Gpu, kind: str, block: Block, axis: int) -> Block:
    shape = with_axis(block.shape, axis, _sharing(device, block, axis)[0].splits)
    totals = device.empty(shape, scan_reducer(kind, device.dtype_of(block)).parts[0])
    _launch(device, kind, axis, (block, totals, None, None), only_totals=True)
    return totals


def _sharing(device: Gpu, block: Block, axis: int) -> tuple[Sharing, int]:
    """Return the sharing of a block's lines, and the length of a split."""
    strides, length = [strides_of(device, block)], block.shape[axis]
    kept = loops_over([other for other in range(block.ndim) if other != axis], block.shape, strides)
    lines = launch.positions(kept)
    along = launch.runs_along(kept, loops_over([axis], block.shape, strides))
    lanes = launch.lanes_for(lines, length, along, _PIECE)
    return launch.teams(lines, length, lanes, along).split(length // max(lanes * _PIECE, _LEAST_SPLIT)).evened()


def _launch(
    device: Gpu, kind: str, axis: int, arrays: tuple[Block, Block, Block | None, Block | None], only_totals: bool
) -> None:
    block, out, *_ = arrays
    sharing, split_length = _sharing(device, block, axis)
    dtype = device.dtype_of(block)
    strides = [(0,) * block.ndim if array is None else strides_of(device, array) for array in arrays]
    lines = loops_over([other for other in range(block.ndim) if other != axis], block.shape, strides)
    words = [*sharing, only_totals, split_length, *(strides[stream][axis] for stream in (0, 1, 3))]
    words += [*(address(device, array) for array in arrays), *loop_words(lines)]
    parameters = [STATE, dtype, scan_reducer(kind, dtype).parts[0], device.dtype_of(out), _PIECE, len(lines)]
    launch_template(device, "Scan", parameters, sharing.blocks, words, _struct(kind, dtype))


@functools.lru_cache(maxsize=256)
def _struct(kind: str, dtype: DType) -> str:
    return state_struct(scan_reducer(kind, dtype), STATE, lambda _, state, *__: state[0])
