"""Many TIFF files as one array."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Cell, Extents, Region, extents
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.blocks import native, reporting, size_of
from lazyops_scheduler.storage.chunks import recycling
from lazyops_scheduler.storage.chunks.file_systems import file_system_of
from lazyops_scheduler.storage.chunks.reading import IndexedChunks
from lazyops_scheduler.storage.chunks.stored_files import StoredFile
from lazyops_scheduler.storage.chunks.versions import Parts, Versions, digest_of, file_version
from lazyops_scheduler.storage.formats.tiff.images import TiffIndex


class _Member(TiffIndex):
    """A file that is known by its whole path, since another folder may hold one of its name."""

    def key(self, cell: Cell) -> str:
        return self.file.label


class _Files(Parts):
    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__()
        self._paths, self.is_near = paths, file_system_of(paths[0]) != "other"

    def count(self, window: Region) -> int:
        return len(window[0])

    def keys(self, window: Region) -> list[str]:
        return [self._paths[position] for position in window[0]]

    def has_room(self, key: str) -> bool:
        return False

    def ask(self, keys: Sequence[str]) -> Callable[[], Versions]:
        with reporting("read a stack of TIFF files"):
            versions = {path: file_version(path) for path in keys}
        return lambda: versions

    def listing(self) -> Versions:
        return self.ask(self._paths)()


def require_alike(first: TiffIndex, other: TiffIndex) -> None:
    """Raise unless two images can be stacked."""
    facts = [(index.declared_shape, native(index.fill.dtype), index.shape) for index in (first, other)]
    if facts[0] != facts[1]:
        raise StorageError(
            f"cannot stack {first.file.label} of shape {facts[0][0]} and dtype {facts[0][1]} "
            f"with {other.file.label} of shape {facts[1][0]} and dtype {facts[1][1]}: their pages must be alike"
        )


class TiffStack(Reader):
    """Local files along a new first axis. The header of each but the first is read by the task that first needs it."""

    def __init__(self, paths: Sequence[str], level: int) -> None:
        self._paths, self._level = list(paths), level
        if (missing := next((path for path in paths if not os.path.isfile(path)), None)) is not None:
            raise StorageError(f"cannot open {missing} as a TIFF file: there is no such file")
        self.first = first = _Member(StoredFile(paths[0]), level)
        self._typical = typical = IndexedChunks("", first)
        self._opened = {0: typical}
        self.label = f"{paths[0]} and {len(paths) - 1} more files"
        self.shape, self.dtype = (len(paths), *first.shape), native(first.fill.dtype)
        self.chunks, self.grain = (1, *(first.chunks or first.shape)), (1, *typical.grain)
        self.decodes, self.codec = typical.decodes, first.codec.compressor
        self.parts: _Files = _Files(self._paths)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": {}}

    def _file(self, position: int) -> IndexedChunks:
        if position not in self._opened:
            index = _Member(StoredFile(self._paths[position]), self._level)
            require_alike(self.first, index)
            self._opened[position] = IndexedChunks("", index)
        return self._opened[position]

    def read(self, region: Region) -> Block:
        with self.parts.reading():
            if len(region[0]) == 1:
                return self._file(region[0][0]).read(region[1:])[None]
            result = recycling.empty(extents(region), self.dtype)
            for place, position in enumerate(region[0]):
                result[place] = self._file(position).read(region[1:])
            return result

    def footprint(self, extents: Extents) -> int:
        stacked = 0 if extents[0] == 1 else size_of(extents, self.dtype)
        return stacked + self._typical.read_footprint(extents[1:], extents[1:])

    def paths(self) -> tuple[str, ...]:
        return tuple(self._paths)

    def fingerprint(self) -> str | None:
        listing = self.parts.listing()
        return digest_of({f"{place}:{self._level}:{path}": listing[path] for place, path in enumerate(self._paths)})
