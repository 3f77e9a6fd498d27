"""Planning the loops over a block: which axes merge, which one the vectors run along, and how the others nest.

The machine code depends only on the `Variant`. Lengths and strides reach it in a table of 64-bit integers:

    length of the vector axis, length of a strip, where the inner group starts,
    each array's stride along the vector axis, each array's stride from one row to the next,
    the outer group, the inner group

A group is its count of rows, its count of axes less one, and then its axes from the innermost, each as its length and
every array's stride. A row is one pass along the innermost axis.
"""

from __future__ import annotations

import array
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

Access = Literal["unit", "broadcast", "strided", "tiled", "every 2", "every 3", "every 4"]
"""How an array is read or written along the vector axis. "tiled" is a strided input that `tiles` transposes."""
INTERLEAVED: dict[Access, int] = {"every 2": 2, "every 3": 3, "every 4": 4}
"""Inputs with strides so short that whole vectors are loaded, and the wanted lanes picked: pooling, colour channels."""
LENGTH, STRIP, INNER_GROUP, STRIDES = range(4)
GROUP_HEADER = 2

CACHE_LINE = 64
_ROW_CYCLES = 20  # starting a pass along the vector axis, and finishing its tail
_LANE_MERGE_CYCLES = 30
_SHORT_ROW = 32
_MANY_ROWS = 4096  # fewer do not repay a variant of their own
_STRIDED_STRIP = 256  # elements, few enough that their cache lines last until the next row
_ALIASING_STRIDE = 1024  # lines that are a multiple of this apart compete for a few cache sets
TILE_STRIP = 256  # elements along each row of a tile
_TILE_COLUMN_BYTES = 4 * CACHE_LINE  # what a tile takes from each position along those rows
_MOST_TILE_ROWS = 64


def tile_rows(itemsize: int) -> int:
    return min(_TILE_COLUMN_BYTES // itemsize, _MOST_TILE_ROWS)


def tile_pitch(itemsize: int) -> int:
    """Return the bytes from one row of a tile to the next. The extra line spreads the rows over the cache's sets."""
    return TILE_STRIP * itemsize + CACHE_LINE


TILE_BYTES = max(tile_rows(itemsize) * tile_pitch(itemsize) for itemsize in (1, 2, 4, 8))


class Stream(NamedTuple):
    """An array that the loops read or write. Its stride is zero along an axis on which it broadcasts."""

    strides: tuple[int, ...]
    itemsize: int
    role: Literal["input", "output", "state"]


class Variant(NamedTuple):
    """All that the machine code knows of a call."""

    accesses: tuple[Access, ...]
    reduces_lanes: bool  # whether the vector axis is a reduced one
    short_rows: bool  # whether it is kept, and so short that an unrolled loop would leave it all to the tail


class _Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]
    reduced: bool


def plan_loops(
    shape: tuple[int, ...], axes: tuple[int, ...], streams: Sequence[Stream], ordered: bool, strip: int, tiles: int
) -> tuple[Variant, bytes]:
    """Return the variant and the table for a call.

    If `ordered`, the reduced axes are visited in C order. `strip` is the most positions along a kept vector axis whose
    states fit in scratch memory, and `tiles` is how many tiles do.
    """
    loops = _coalesce(_sorted_axes(shape, axes, streams, ordered))
    if not loops:
        loops = [_Axis(1, tuple(stream.itemsize for stream in streams), reduced=bool(axes))]
    reduced = [axis for axis in loops if axis.reduced]
    candidates = [axis for axis in loops if not (ordered and axis.reduced and axis is not reduced[-1])]
    reduced_count = math.prod(axis.length for axis in reduced)
    vector = min(reversed(candidates), key=lambda axis: _cycles(axis, streams, reduced_count))
    others = [axis for axis in loops if axis is not vector]
    accesses = tuple(_access(stride, stream) for stride, stream in zip(vector.strides, streams, strict=True))

    if any(stream.role == "state" for stream in streams):
        is_inner = [axis.reduced for axis in others]
    else:
        is_inner = [_shares_cache_lines(axis, vector, accesses) for axis in others]
        strip = vector.length
    outer = [axis for axis, inside in zip(others, is_inner, strict=True) if not inside]
    inner = [axis for axis, inside in zip(others, is_inner, strict=True) if inside]
    if inner and vector.length >= _SHORT_ROW:
        accesses = _with_tiles(accesses, streams, vector, inner[-1], tiles)
    if "tiled" in accesses:
        strip = TILE_STRIP
    if any(_shares_cache_lines(axis, vector, accesses) for axis in inner):
        aliased = any(stride and stride % _ALIASING_STRIDE == 0 for stride in vector.strides)
        two_lines = 2 * CACHE_LINE // max(stream.itemsize for stream in streams)
        strip = min(strip, two_lines if aliased else _STRIDED_STRIP)
    strides = [*vector.strides, *(inner or outer or [vector])[-1].strides]
    groups = [_group(group, len(streams)) for group in (outer, inner)]
    header = [vector.length, strip, STRIDES + len(strides) + len(groups[0]), *strides]
    short_rows = not vector.reduced and vector.length < _SHORT_ROW and math.prod(shape) >= _MANY_ROWS * vector.length
    variant = Variant(accesses, vector.reduced, short_rows)
    return variant, array.array("q", header + groups[0] + groups[1]).tobytes()


def _with_tiles(
    accesses: Sequence[Access], streams: Sequence[Stream], vector: _Axis, rows: _Axis, tiles: int
) -> tuple[Access, ...]:
    """Give a tile, while there are any, to each input that is contiguous from row to row for a tile's height."""
    transposed = [
        place
        for place, (stream, along, across) in enumerate(zip(streams, vector.strides, rows.strides, strict=True))
        if stream.role == "input"
        and across == stream.itemsize
        and abs(along) >= CACHE_LINE
        and rows.length >= tile_rows(stream.itemsize)
    ]
    return tuple("tiled" if place in transposed[:tiles] else access for place, access in enumerate(accesses))


def _sorted_axes(
    shape: tuple[int, ...], axes: tuple[int, ...], streams: Sequence[Stream], ordered: bool
) -> list[_Axis]:
    """Return the kept axes and then the reduced ones, each from the longest strides to the shortest."""

    def span(axis: _Axis) -> int:
        return sum(abs(stride) for stride, stream in zip(axis.strides, streams, strict=True) if stream.role != "state")

    every = [
        _Axis(length, tuple(stream.strides[axis] for stream in streams), axis in axes)
        for axis, length in enumerate(shape)
        if length > 1
    ]
    return sorted(every, key=lambda axis: (axis.reduced, 0 if ordered and axis.reduced else -span(axis)))


def _coalesce(loops: Sequence[_Axis]) -> list[_Axis]:
    merged: list[_Axis] = []
    for axis in loops:
        whole = tuple(stride * axis.length for stride in axis.strides)
        if merged and merged[-1].reduced == axis.reduced and merged[-1].strides == whole:
            merged[-1] = axis._replace(length=merged[-1].length * axis.length)
        else:
            merged.append(axis)
    return merged


def _access(stride: int, stream: Stream) -> Access:
    if stride == stream.itemsize:
        return "unit"
    if stream.role != "input":
        return "strided"
    if stride == 0:
        return "broadcast"
    return next((access for access, step in INTERLEAVED.items() if stride == step * stream.itemsize), "strided")


def has_gaps(access: Access) -> bool:
    """Say whether an access passes over other elements."""
    return access == "strided" or access in INTERLEAVED


def _cycles(axis: _Axis, streams: Sequence[Stream], reduced_count: int) -> float:
    """Estimate the overhead for each element if the vectors run along an axis."""
    cycles = (_ROW_CYCLES + 2 * len(streams)) / axis.length
    for stride, stream in zip(axis.strides, streams, strict=True):
        if stream.role == "state" and axis.reduced:
            cycles += _LANE_MERGE_CYCLES / reduced_count
        elif has_gaps(_access(stride, stream)):
            weight = {"input": 1, "output": 1.5, "state": 1 / reduced_count}[stream.role]
            cycles += weight * (1 + 4 * min(abs(stride), CACHE_LINE) / CACHE_LINE)
    return cycles


def _shares_cache_lines(axis: _Axis, vector: _Axis, accesses: Sequence[Access]) -> bool:
    """Say whether the next step along an axis finds its data in the lines that a strided pass has just loaded."""
    return any(
        has_gaps(access) and 0 < abs(across) < min(abs(along), CACHE_LINE)
        for across, along, access in zip(axis.strides, vector.strides, accesses, strict=True)
    )


def _group(loops: Sequence[_Axis], streams: int) -> list[int]:
    loops = loops or [_Axis(1, (0,) * streams, reduced=False)]
    rows = math.prod(axis.length for axis in loops[:-1])
    return [rows, len(loops) - 1, *(number for axis in reversed(loops) for number in (axis.length, *axis.strides))]
