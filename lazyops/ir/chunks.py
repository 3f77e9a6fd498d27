"""Chunk grids: reading what users ask for, and carrying grids from inputs to outputs."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from lazyops.ir.config import byte_count, chunk_bytes
from lazyops.ir.dims import Dim, Shape
from lazyops.ir.errors import AxisError, ShapeError
from lazyops_scheduler.geometry.grids import Cuts, Extents, Grid, Hints, regular_grid
from lazyops_scheduler.storage.base import Reader

AxisChunks: TypeAlias = int | str | Sequence[int] | None
Chunks: TypeAlias = int | str | Sequence[AxisChunks] | Mapping[int, AxisChunks] | None
Request: TypeAlias = tuple[int | str | tuple[int, ...] | None, ...]
"""Per axis: a size, -1 for the whole axis, every chunk's size, "auto" or a size in bytes, or None to leave it be."""

MOST_RAGGED_CELLS = 100_000
"""Uneven cuts are listed one by one, so beyond this many an axis gets even ones."""


def parse(chunks: Chunks, ndim: int) -> Request:
    """Return one checked entry for each axis, from any form of `chunks` that dask.array takes."""
    if hasattr(chunks, "tolist"):
        chunks = chunks.tolist()  # type: ignore[union-attr]
    if isinstance(chunks, Mapping):
        entries: list[Any] = [None] * ndim
        for axis, entry in chunks.items():
            if not isinstance(axis, int) or not -ndim <= axis < ndim:
                raise AxisError(f"chunks: {axis!r} is not an axis of an array with {ndim} axes.")
            entries[axis] = entry
    elif isinstance(chunks, (tuple, list)):
        entries = list(chunks)
        if ndim == 1 and len(entries) > 1 and not any(isinstance(entry, (tuple, list)) for entry in entries):
            entries = [entries]
        if not ndim and len(entries) == 1:  # As one size does, this describes every axis that there is.
            return ()
        if len(entries) != ndim:
            raise ShapeError(f"chunks: {chunks!r} describes {len(entries)} axes, and the array has {ndim}.")
    else:
        return (_entry(chunks),) * ndim
    return tuple(map(_entry, entries))


def _entry(entry: Any) -> int | str | tuple[int, ...] | None:
    if entry is None or (isinstance(entry, str) and entry == "auto"):
        return entry
    if isinstance(entry, str):
        return f"{byte_count('chunks', entry)}B"
    try:
        if isinstance(entry, (tuple, list)):
            sizes = tuple(map(_whole_number, entry))
            if sizes and min(sizes) >= 0:
                return sizes
        elif (size := _whole_number(entry)) >= -1:
            return size
    except TypeError:
        pass
    raise ShapeError(f"chunks: {entry!r} is not a size, a tuple of sizes, -1, 'auto' or a size in bytes.")


def _whole_number(size: Any) -> int:
    return int(size) if isinstance(size, float) and size.is_integer() else operator.index(size)


def resolve(
    request: Request, shape: Shape, itemsize: int, current: Hints | None = None, units: Extents | None = None
) -> Hints:
    """Return the grid that a request means for a shape. Automatic chunks are multiples of `units`."""
    grid: list[Cuts | None] = []
    for axis, (entry, length) in enumerate(zip(request, shape, strict=True)):
        if not isinstance(length, int) or isinstance(entry, str):
            grid.append(None)
        elif entry is None:
            grid.append(Cuts.whole(length) if current is None else current[axis])
        elif isinstance(entry, tuple):
            if sum(entry) != length:
                raise ShapeError(f"chunks: the sizes along axis {axis} add up to {sum(entry)}, and shape is {shape}.")
            grid.append(Cuts.of_sizes(entry))
        elif entry == 0 and length:
            raise ShapeError(f"chunks: a size of 0 cannot cover axis {axis} of shape {shape}.")
        else:
            grid.append(Cuts.regular(length, entry))
    limits = [entry for entry in request if isinstance(entry, str)]
    if not limits or not all(isinstance(length, int) for length in shape):
        return tuple(grid)
    limit = min((byte_count("chunks", entry) for entry in limits if entry != "auto"), default=None)
    return complete(tuple(grid), shape, itemsize, limit, units)  # type: ignore[arg-type]


def complete(
    hints: Hints, shape: Extents, itemsize: int, limit: int | None = None, units: Extents | None = None
) -> Grid:
    """Cut the free axes so that a chunk holds about `limit` bytes, keeping the last axes whole for longest."""
    if None not in hints:
        return hints  # type: ignore[return-value]
    if limit is None:
        limit = chunk_bytes()
    units = units or (1,) * len(shape)
    steps = [
        max(1, min(unit, n) if cuts is None else cuts.widest) for cuts, unit, n in zip(hints, units, shape, strict=True)
    ]
    for axis in reversed(range(len(shape))):
        if hints[axis] is None:
            room = max(1, limit // max(itemsize, 1) // math.prod(steps))
            steps[axis] = max(1, min(shape[axis], steps[axis] * room))
    return tuple(cuts or free for cuts, free in zip(hints, regular_grid(shape, steps), strict=True))


def fits_one_chunk(reader: Reader) -> bool:
    """Return whether all of a source is within the size of an automatic chunk."""
    return math.prod(reader.shape) * reader.dtype.itemsize <= chunk_bytes()


def request_for(grid: Hints) -> Request:
    """Return the request that gives a grid. Even cuts are one size, so that it stays short however many there are."""
    request: list[int | tuple[int, ...] | None] = []
    for cuts in grid:
        if cuts is None:
            request.append(None)
        elif cuts.edges is None and not cuts.offset:
            request.append(cuts.step)
        else:
            request.append(cuts.sizes())
    return tuple(request)


def with_every_cut(candidates: Iterable[Sequence[int]]) -> tuple[int, ...]:
    """Return the sizes of the chunks of an axis that is cut wherever any of some lists of sizes cuts it."""
    edges = sorted({0}.union(*map(itertools.accumulate, candidates)))
    return tuple(stop - start for start, stop in itertools.pairwise(edges)) or (0,)


def finest(candidates: Iterable[Cuts | None]) -> Cuts | None:
    """Return the cuts with the most cells, the first among equals."""
    return max(filter(None, candidates), key=lambda cuts: cuts.cells, default=None)


def unified(grids: Sequence[Hints]) -> Hints:
    """Return the grid of an operation on aligned arrays: the finest cuts along each axis."""
    if grids.count(grids[0]) == len(grids):
        return grids[0]
    return tuple(map(finest, zip(*grids, strict=True)))


def joined(parts: Sequence[Cuts | None], lengths: Sequence[Dim]) -> Cuts | None:
    """Return the cuts of axes laid end to end."""
    if not any(parts) or not all(isinstance(length, int) for length in lengths):
        return None
    known = [cuts or Cuts.whole(length) for cuts, length in zip(parts, lengths, strict=True)]  # type: ignore[arg-type]
    if sum(cuts.cells for cuts in known) > MOST_RAGGED_CELLS:
        return Cuts.regular(sum(cuts.length for cuts in known), max(cuts.widest for cuts in known))
    return Cuts.of_sizes([size for cuts in known if cuts.length for size in cuts.sizes()])
