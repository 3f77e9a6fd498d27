"""numpy.memmap arrays as sources and targets, whose pages are given back after use."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from lazyops_scheduler.geometry.grids import Extents, Region, Subscript, subscript
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.arrays.memory import MemoryReader, require_writable, same_elements, share_memory
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.blocks import native, reporting, size_of
from lazyops_scheduler.storage.chunks.pages import CAN_MAP, PAGE, libc
from lazyops_scheduler.storage.chunks.raw import WINDOW, RawArray
from lazyops_scheduler.storage.chunks.whole_files import WholeFile
from lazyops_scheduler.storage.formats.npy import RawReader
from lazyops_scheduler.storage.paths import same_file

_HUGE_PAGE = 2**21
"""Touching one byte may make this much of its surroundings resident."""
_MADV_PAGEOUT = 21


def memmap_under(array: Block) -> np.memmap[Any, Any] | None:
    """Return the memmap of which an array is a view, if there is one."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) else None


class _MappedView:
    """A view of a memmap, and where it lies in the file."""

    def __init__(self, array: Block, root: np.memmap[Any, Any]) -> None:
        self.array, self.root = np.asarray(array), root
        self.name = os.fspath(root.filename) if root.filename else None
        self.shared = root.mode != "c"
        self.layout = RawArray(
            root.offset + array.ctypes.data - root.ctypes.data, array.shape, array.strides, array.dtype
        )
        self.overhead = min(WINDOW + 2 * _HUGE_PAGE, root.nbytes + 2 * PAGE)

    def windows(self, region: Region) -> Iterator[tuple[Subscript, Block]]:
        """Yield each window of a region with its place there, and release its pages afterwards."""
        selected = self.array[subscript(region)]
        for window in self.layout.select(region).windows():
            index = subscript(window)
            yield index, selected[index]
            self._release(selected[index])

    def _release(self, part: Block) -> None:
        # Dropping the pages of a copy-on-write mapping would undo its owner's edits; paging them out keeps those.
        if not CAN_MAP or not (self.shared or sys.platform == "linux"):
            return
        low, high = np.lib.array_utils.byte_bounds(part)
        first, last = np.lib.array_utils.byte_bounds(self.root)
        low, high = max(low - low % _HUGE_PAGE, first - first % PAGE), min(high + -high % _HUGE_PAGE, last)
        libc().madvise(low, high - low, mmap.MADV_DONTNEED if self.shared else _MADV_PAGEOUT)

    def current_path(self) -> str | None:
        """Return the file's path, if opening that is known to give the very data of this mapping."""
        if self.name is None or not self.shared:
            return None
        if sys.platform == "win32":  # It neither renames nor replaces a file that is mapped.
            return self.name
        try:
            with open("/proc/self/maps", "rb") as mappings:
                for line in mappings:
                    addresses, _, _, _, inode, *_ = line.split()
                    low, high = (int(address, 16) for address in addresses.split(b"-"))
                    if low <= self.root.ctypes.data < high:
                        return self.name if int(inode) == os.stat(self.name).st_ino else None
        except OSError:
            pass
        return None


class MemmapReader(Reader):
    """A memmap. Another process reads its file instead."""

    decodes = False

    def __init__(self, array: Block, root: np.memmap[Any, Any]) -> None:
        self.view = _MappedView(array, root)
        self.shape = array.shape
        self.dtype = native(array.dtype)
        self.label = self.view.name or "memmap"
        self.grain = self.view.layout.page()

    @property
    def portable(self) -> bool:  # type: ignore[override]
        return self.view.current_path() is not None

    def __reduce__(self) -> tuple[Any, ...]:
        path = self.view.current_path()
        return (MemoryReader, (self.view.array,)) if path is None else (RawReader, (path, self.view.layout))

    def read(self, region: Region) -> Block:
        result = np.empty([len(span) for span in region], self.dtype)
        for index, part in self.view.windows(region):
            result[index] = part
        return result

    @property
    def keeps_only_result(self) -> bool:
        return self.view.shared  # The kernel may keep the pages round an edit of a copy-on-write mapping.

    def footprint(self, extents: Extents) -> int:
        return size_of(extents, self.dtype) + self.view.overhead

    def paths(self) -> tuple[str, ...]:
        path = self.view.current_path()
        return () if path is None else (path,)

    def file(self) -> WholeFile | None:
        """Return the file of a read-only mapping. A write through any other need not change the file's time."""
        path = self.view.current_path() if self.view.root.mode == "r" else None
        return None if path is None else WholeFile(path)

    def fingerprint(self) -> str | None:
        text = None if (file := self.file()) is None else file.fingerprint()
        return text and f"{text}:{self.view.layout}"


class MemmapWriter(Writer):
    """A memmap that is filled in place."""

    portable = False

    def __init__(self, array: Block, root: np.memmap[Any, Any]) -> None:
        require_writable(array)
        self._view = _MappedView(array, root)
        self.shape = array.shape
        self.dtype = native(array.dtype)
        self.label = self._view.name or "memmap"

    def write(self, region: Region, data: Block) -> None:
        for index, part in self._view.windows(region):
            part[...] = data[index]

    def footprint(self, extents: Extents) -> int:
        return self._view.overhead + (0 if self._view.shared else size_of(self.shape, self.dtype))

    def commit(self) -> None:
        with reporting(f"write {self.label}"):
            self._view.root.flush()

    def disturbs(self, reader: Reader) -> bool:
        mine = self._view
        if isinstance(reader, MemoryReader):
            return share_memory(mine.array, reader.array)
        if isinstance(reader, MemmapReader):
            if reader.view.root is mine.root:
                return share_memory(mine.array, reader.view.array)
            return mine.name is None or reader.view.name is None or same_file(mine.name, reader.view.name)
        return reader.opaque or any(mine.name is None or same_file(mine.name, path) for path in reader.paths())

    def mirrors(self, reader: Reader) -> bool:
        if isinstance(reader, MemmapReader) and same_elements(self._view.array, reader.view.array):
            return True
        if not isinstance(reader, MemmapReader | RawReader):
            return False
        layout = reader.layout if isinstance(reader, RawReader) else reader.view.layout
        path = self._view.current_path()
        return layout == self._view.layout and path is not None and any(same_file(path, p) for p in reader.paths())
