"""Moving reductions on a GPU: one launch for each axis of the window. The kernel is in `sliding.cuh`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lazyops_scheduler.devices import Gpu
from lazyops_scheduler.geometry.grids import Extents, with_axis
from lazyops_scheduler.kernels.array_api.sliding import Slide
from lazyops_scheduler.kernels.cuda import launch
from lazyops_scheduler.kernels.cuda.launch import WARP, Axis, power_of_two, strides_of
from lazyops_scheduler.kernels.cuda.source import THREADS
from lazyops_scheduler.kernels.cuda.states import empty_structs, state_struct, struct_bytes
from lazyops_scheduler.kernels.cuda.templates import (
    STATE,
    address,
    double_word,
    launch_template,
    loop_words,
    loops_over,
)
from lazyops_scheduler.kernels.reducers.base import Reducer
from lazyops_scheduler.kernels.reducers.kinds import window_result
from lazyops_scheduler.program import Block

_PIECE = 8
"""The states that a thread keeps in registers."""
_LONG_WINDOW = 2**14
"""Up to this width a team is at most a warp, so that a block has several lines to read side by side."""


def moving(
    device: Gpu,
    reducer: Reducer,
    block: Block,
    slides: Sequence[Slide],
    min_count: int,
    correction: float,
    out: Block | None,
) -> Block:
    """Return the reduction of every window of a block, in `out` if there is one."""
    shape, reads = block.shape, reducer.reads.name
    for slide in slides:
        after = with_axis(shape, slide.axis, slide.windows)
        if slide is slides[-1]:
            result = device.empty(after, reducer.reads) if out is None else out
            writes = reducer.reads.name
        else:
            result, writes = empty_structs(device, reducer, after), STATE
        _slide(device, reducer, slide, shape, (block, result), (reads, writes), (min_count, double_word(correction)))
        block, shape, reads = result, after, writes
    return block


def carry_bytes(reducer: Reducer, width: int, windows: int, lines: int) -> int:
    """Bound what a launch holds for so many windows along each of some lines, beside its result."""
    return (_rounds(width)[1] - 1) * (windows // width + 2) * lines * struct_bytes(reducer)


def _rounds(width: int) -> tuple[int, int]:
    """Return a team's lanes, and its rounds for a segment. The bits depend on these, so only the width decides."""
    lanes = min(power_of_two(-(-width // _PIECE)), WARP if width <= _LONG_WINDOW else THREADS)
    return lanes, -(-width // (lanes * _PIECE))


def _slide(
    device: Gpu,
    reducer: Reducer,
    slide: Slide,
    shape: Extents,
    arrays: tuple[Block, Block],
    types: tuple[str, str],
    finishing: tuple[int, int],
) -> None:
    axis, first, windows, width, boundary = slide
    start = boundary - width if boundary > first else boundary
    lanes, rounds = _rounds(width)
    strides = [strides_of(device, array) for array in arrays]
    steps = tuple(own[axis] for own in strides)
    # The segments take the place of the axis, and a third stream counts positions along it.
    lengths = with_axis(shape, axis, -(-(first + windows - start) // width))
    streams = [with_axis(own, axis, own[axis] * width) for own in strides]
    position_steps = [width if at == axis else 0 for at in range(len(shape))]
    segments = loops_over(range(len(shape)), lengths, [*streams, position_steps])
    along = launch.runs_along(segments, [Axis(width, steps)])
    sharing = launch.teams(launch.positions(segments), width, lanes, along)
    carries = empty_structs(device, reducer, (rounds - 1, sharing.kept)) if rounds > 1 else None
    words = [*sharing, shape[axis], first, windows, width, -(-width // (lanes * rounds)), rounds, *steps, *finishing]
    words += [address(device, carries), address(device, arrays[0]) + start * steps[0]]
    words += [address(device, arrays[1]) + (start - first) * steps[1], start, *loop_words(segments)]
    launch_template(device, "Slide", [STATE, *types, _PIECE, len(segments)], sharing.blocks, words, _struct(reducer))


@functools.lru_cache(maxsize=256)
def _struct(reducer: Reducer) -> str:
    return state_struct(
        reducer,
        STATE,
        lambda on, state, correction, least: window_result(
            on, reducer, state, on.cast(least, reducer.parts[-1]), correction
        ),
    )
