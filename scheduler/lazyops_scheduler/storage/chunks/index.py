"""Where each chunk of an array is stored, and how. Formats differ in nothing else."""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

from lazyops_scheduler.geometry.grids import (
    Cell,
    Extents,
    Grid,
    Region,
    extents,
    is_in_one_cell,
    pieces,
    through,
    whole,
)
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.chunks.codecs import ChunkCodec
from lazyops_scheduler.storage.chunks.versions import Version
from lazyops_scheduler.storage.transport.objects import Objects


class Location(NamedTuple):
    """The bytes of a chunk in its file or object. Its codec's layout may be short of a chunk at the array's edge."""

    start: int
    size: int
    codec: ChunkCodec


Piece = tuple[Cell, Region, Region]
"""A chunk, the part of it that a region touches, and the place of that part in the region."""
Table = Callable[[Cell], Location | None]
"""Returns where a chunk lies in one version of its file, or None if it was never written."""
Load = Callable[[int, int], Block]
"""Returns the bytes of a file at a start and of a size."""
FetchedTable = tuple[Table, Version] | None
"""None if the object is missing."""


class ChunkIndex(ABC):
    """Chunks in files or objects, each of which holds a box of `counts` of them. By default it holds just one."""

    owns_files = True
    """Whether the files hold nothing else, so that one may be fetched whole, and a missing one is the fill value."""
    table_size = 0
    """The bytes that are read for a file's table."""

    def __init__(self, grid: Grid, codec: ChunkCodec, fill: Block, counts: Extents | None = None) -> None:
        """`codec` is that of a typical chunk, and `fill` the 0-d value of one that was never written."""
        self.grid, self.codec, self.fill = grid, codec, fill
        self.counts = counts or (1,) * len(grid)
        self.chunks_per_file = math.prod(self.counts)
        self.is_packed = counts is not None
        """Whether chunks are ranges of their files."""
        self._files = tuple(cuts.merged(count) for cuts, count in zip(grid, self.counts, strict=True))

    @abstractmethod
    def key(self, cell: Cell) -> str:
        """Return the name of the file that holds a chunk, within the array's folder or prefix."""

    def file_of(self, cell: Cell) -> Cell:
        """Return the place of that file among the others."""
        return tuple(map(operator.floordiv, cell, self.counts)) if self.is_packed else cell

    def describe(self, cell: Cell, file: str) -> str:
        """Return what an error calls a chunk, given what it calls its file."""
        return f"chunk {file}"

    def pieces_by_file(self, region: Region) -> Iterable[Iterator[Piece]]:
        """Return the chunks of a region in each file that it touches."""
        if not self.is_packed:
            return (iter([piece]) for piece in pieces(self.grid, region))
        return (self._pieces_at(region, place) for place in self.places_of_files(region))

    def places_of_files(self, region: Region) -> list[Region]:
        """Return the places in a region of what each file holds of it."""
        if is_in_one_cell(self._files, region):
            return [whole(extents(region))]
        return [place for _, _, place in pieces(self._files, region)]

    def _pieces_at(self, region: Region, outer: Region) -> Iterator[Piece]:
        for cell, part, place in pieces(self.grid, through(region, outer)):
            yield cell, part, through(outer, place)

    def table(self, load: Load, size: int, version: Version | None = None) -> Table:
        """Return the table of a file of some size, whose bytes are at hand."""
        location = Location(0, size, self.codec)
        return lambda cell: location

    def start_table(self, objects: Objects, cell: Cell) -> Future[FetchedTable]:
        """Start getting the table of the object that holds a packed chunk."""
        raise NotImplementedError

    def may_grow(self, cell: Cell) -> bool:
        """Return whether an append may replace that object. `start_table` is then called on the loop as well."""
        return False
