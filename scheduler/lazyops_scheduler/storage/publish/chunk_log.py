"""The packed chunks that tasks leave in a draft, from any process, until one writer moves them into their file."""

from __future__ import annotations

import glob
import itertools
import os
import struct
import threading
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from lazyops_scheduler.geometry.grids import Cell
from lazyops_scheduler.storage.chunks.pages import write_all
from lazyops_scheduler.storage.publish.names import writer_name


def _header(ndim: int) -> struct.Struct:
    """Return the form of what precedes a chunk: its size, and then its place in the grid."""
    return struct.Struct(f"<{1 + ndim}Q")


def opened_log(folder: str, attempt: str) -> BinaryIO:
    """Return this thread's log. Each attempt at a write has its own, so nothing follows a chunk that was cut short."""
    return open(os.path.join(folder, f"chunks-{writer_name(attempt, threading.get_ident())}.log"), "ab", 0)


def add(log: BinaryIO, packed: Iterable[tuple[Cell, bytes]]) -> None:
    """Add chunks to a log: all of them, or none if that fails."""
    end = log.seek(0, os.SEEK_END)
    try:
        for cell, stored in packed:
            write_all(log, _header(len(cell)).pack(len(stored), *cell) + stored)
    except BaseException:
        log.truncate(end)
        raise


def logged(folder: str, ndim: int) -> Iterator[tuple[Cell, bytes]]:
    """Yield once each chunk that is whole in a folder's logs, in the order of the grid, which is how most are read."""
    header, found = _header(ndim), {}
    for path in glob.glob(os.path.join(glob.escape(folder), "chunks-*.log")):
        with open(path, "rb") as log:
            start, end = 0, os.fstat(log.fileno()).st_size
            while (start := start + header.size) <= end:
                size, *cell = header.unpack(log.read(header.size))
                if size and start + size <= end:
                    found[tuple(cell)] = path, start, size
                start = log.seek(min(start + size, end))
    for path, cells in itertools.groupby(sorted(found), lambda cell: found[cell][0]):
        with open(path, "rb") as log:
            for place in cells:
                log.seek(found[place][1])
                yield place, log.read(found[place][2])
