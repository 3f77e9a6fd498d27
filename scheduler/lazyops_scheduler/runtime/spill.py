"""Spill files: one for each written cell, holding its tiles one after another as raw C-order bytes."""

from __future__ import annotations

import contextlib
import itertools
import math
import mmap
import os
import shutil
import tempfile
import uuid
import weakref
from typing import BinaryIO, NamedTuple

import numpy as np

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.flat import enclosing_box, flat_span
from lazyops_scheduler.geometry.grids import (
    Cell,
    Cuts,
    Extents,
    Grid,
    Region,
    cell_region,
    extents,
    pieces,
    shifted,
    slices,
    subscript,
    touched_cells,
    whole,
)
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.pages import read_into

_LEAST_MAPPED = 2**18
"""Below this many bytes, reading is faster than mapping."""


class Folder:
    """A new folder for one run's files, which goes when it is removed or no longer referred to."""

    def __init__(self, parent: str | None) -> None:
        parent = os.path.abspath(os.path.expanduser(parent or tempfile.gettempdir()))
        try:
            os.makedirs(parent, exist_ok=True)
            self.path = tempfile.mkdtemp(prefix="lazyops-", dir=parent)
        except OSError as error:
            raise StorageError(f"cannot spill to {parent}: {error.strerror}. Set lazyops.spill-directory.") from error
        self.remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Files(NamedTuple):
    """Where and how one buffer is spilled."""

    root: str
    name: str
    dtype: DType
    grid: Grid
    tile: Extents

    def path(self, cell: Cell) -> str:
        return os.path.join(self.root, self.name, ".".join(["c", *map(str, cell)]))

    def tiles(self, cell: Cell) -> Grid:
        """Return the tiles of one cell, in the cell's own coordinates."""
        spans = cell_region(self.grid, cell)
        return tuple([Cuts.regular(len(span), step, span.start) for span, step in zip(spans, self.tile, strict=True)])


def write_cell(files: Files, cell: Cell, data: Block) -> None:
    """Write one cell. It appears whole, so that a reader never maps a short file.

    The first write wins: a task that is run again may find its source overwritten from these very files.
    """
    path = files.path(cell)
    partial = f"{path}.{uuid.uuid4().hex}"
    try:
        if not os.path.isdir(os.path.dirname(path)):
            _make_folder(os.path.dirname(path))
        with open(partial, "wb") as file:
            for _, _, part in pieces(files.tiles(cell), whole(data.shape)):
                file.write(np.ascontiguousarray(data[subscript(part)]).reshape(-1).view(np.uint8).data)
        if os.path.exists(path):
            os.unlink(partial)
        else:
            os.replace(partial, path)
    except OSError as error:
        raise StorageError(
            f"cannot spill to {files.root}: {error.strerror}. Set lazyops.spill-directory to a folder with more room."
        ) from error


def _make_folder(path: str) -> None:
    # Not makedirs: a task that outlives its cancelled run must not bring back the run's folder.
    try:
        os.mkdir(path)
    except FileExistsError:
        return


def read_region(files: Files, region: Region) -> Block:
    """Return a non-empty region, as a view of the file if it lies in one tile."""
    result: Block | None = None
    shape = extents(region)
    for cell, part, at in pieces(files.grid, region):
        tiles = files.tiles(cell)
        try:
            with open(files.path(cell), "rb", buffering=0) as file:
                for tile, inner, within in pieces(tiles, part):
                    if extents(inner) == shape:
                        return _read_tile(file, files.dtype, tiles, tile, inner)
                    if result is None:
                        result = np.empty(shape, files.dtype)
                    into = result[slices(at)][slices(within)]
                    if (data := _read_tile(file, files.dtype, tiles, tile, inner, into)) is not into:
                        into[...] = data
                    del data
        except (OSError, EOFError, ValueError) as error:
            raise StorageError(f"the spill file {files.path(cell)} is missing or damaged: {error}") from error
    assert result is not None
    return result


def _read_tile(file: BinaryIO, dtype: DType, tiles: Grid, tile: Cell, part: Region, into: Block | None = None) -> Block:
    """Return part of a tile. That is `into` itself, filled, if the file has the same bytes in the same order."""
    spans = cell_region(tiles, tile)
    shape = extents(spans)
    before = sum(
        math.prod(shape[:axis]) * span.start * math.prod(cuts.length for cuts in tiles[axis + 1 :])
        for axis, span in enumerate(spans)
    )
    if part == whole(shape):
        box, run = part, range(math.prod(shape))
    else:
        box = enclosing_box(flat_span(part, shape), shape)
        run = flat_span(box, shape)
    offset, size = (before + run.start) * dtype.itemsize, len(run) * dtype.itemsize
    if into is not None and into.flags.c_contiguous and into.nbytes == size:
        read_into(file, offset, into.reshape(-1).view(np.uint8))
        return into
    if size < _LEAST_MAPPED:
        file.seek(offset)
        values = np.frombuffer(file.read(size), dtype)
    else:
        slack = offset % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(file.fileno(), size + slack, access=mmap.ACCESS_READ, offset=offset - slack)
        values = np.frombuffer(mapped, dtype, offset=slack)
    inside = tuple(shifted(positions, -span.start) for positions, span in zip(part, box, strict=True))
    return values.reshape(extents(box))[subscript(inside)]


def remove_share(files: Files, share: int, shares: int) -> None:
    """Delete one of several equal shares of a buffer's files. What cannot be deleted is left to `remove`."""
    cells = touched_cells(files.grid, whole(cuts.length for cuts in files.grid))
    for cell in itertools.islice(cells, share, None, shares):
        with contextlib.suppress(OSError):
            os.unlink(files.path(cell))


def remove(files: Files) -> None:
    """Delete a buffer's files."""
    shutil.rmtree(os.path.join(files.root, files.name), ignore_errors=True)
