"""Telling, without reading a source again, that it holds what it held at an earlier run."""

from __future__ import annotations

import hashlib
import math
import os
import time
import weakref
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import cell_region, regular_grid, touched_cells, whole
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.arrays.memmap import MemmapReader
from lazyops_scheduler.storage.arrays.memory import MemoryReader
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.blocks import batch_of, size_of
from lazyops_scheduler.storage.chunks.versions import Parts, Version, checksum, digest_of
from lazyops_scheduler.storage.chunks.watch import SourceWatch
from lazyops_scheduler.storage.chunks.whole_files import WholeFile
from lazyops_scheduler.storage.formats.hdf5.datasets import HDF5Reader

Evidence = Literal["constant", "digest", "values", "bytes", "files", "listing"]
"""How a source is shown to be unchanged.

"constant" needs nothing, "digest" hashes an array in memory, "values" and "bytes" take checksums of a source's values
or of its file, and "files" and "listing" compare the versions of local files or of remote objects.
"""

_COARSE_TICK = 2.0
"""Seconds within which a second write may get the same date, on a file system that keeps whole or even ones."""
_BYTES_AT_ONCE = 2**21

_CHECKED_PER_DECODED_BYTE = 4
"""Bytes of a file that are checked in the time that the quickest codec takes to give one."""
_LARGEST_GATHERED = 2**20
"""Bytes of a strided array that may be copied in order to digest them."""

_PRIVATE: weakref.WeakValueDictionary[int, Block] = weakref.WeakValueDictionary()


def private(array: Block) -> Block:
    """Return the array, having noted that it is a copy which nothing will change."""
    _PRIVATE[id(array)] = array
    return array


def is_private(array: Block) -> bool:
    """Return whether an array was noted as one that nothing will change."""
    return _PRIVATE.get(id(array)) is array


def evidence_for(reader: Reader) -> Evidence | None:
    """Return what would show that a source is unchanged, or None if nothing would."""
    if reader.opaque or reader.dtype.hasobject:
        return None
    if isinstance(reader, MemoryReader):
        array = reader.array
        if is_private(array):
            return "constant"
        return "digest" if array.flags.forc or array.nbytes <= _LARGEST_GATHERED else None
    if (parts := _parts_of(reader)) is None or (isinstance(reader, HDF5Reader) and reader.indirect):
        return None
    if isinstance(parts, WholeFile):
        if parts.dates_every_write():
            return "files"
        decoded = size_of(reader.shape, reader.dtype) if reader.decodes else 0
        return "bytes" if stored_bytes(reader) < decoded * _CHECKED_PER_DECODED_BYTE else "values"
    if reader.remote:
        return "listing"
    return "files" if reader.paths() else None


def _parts_of(reader: Reader) -> Parts | None:
    return reader.file() if isinstance(reader, MemmapReader) else reader.parts


class Stamp(NamedTuple):
    """What stays equal only while a source's elements do."""

    evidence: Evidence
    digest: object


def stamp_of(reader: Reader, evidence: Evidence, watch: SourceWatch | None = None) -> Stamp | None:
    """Return a source's stamp, or None if it has none now. It covers whatever is read after it has returned.

    The `watch` of a run that has yet to read the source is told the versions that were found.
    """
    try:
        digest = _digest(reader, evidence, watch)
    except (OSError, StorageError):
        return None  # Reading it will say what is wrong.
    return None if digest is None else Stamp(evidence, digest)


def _digest(reader: Reader, evidence: Evidence, watch: SourceWatch | None) -> object:
    if evidence == "digest":
        assert isinstance(reader, MemoryReader)
        return hashlib.sha256(reader.array.ravel(order="K").view(np.uint8).data).digest()
    if evidence == "values":
        return _digest_of_values(reader)
    if evidence == "bytes":
        assert isinstance(reader.parts, WholeFile)
        return _digest_of_file(reader.parts.path)
    if evidence == "files":
        listing = (parts := _parts_of(reader)) and parts.listing()
        if listing and watch:
            watch.offer(reader, listing)
        return None if not listing or any(map(_may_change_unseen, listing.values())) else digest_of(listing)
    return reader.fingerprint() if evidence == "listing" else evidence


def _may_change_unseen(version: Version | None) -> bool:
    date = version and version.date
    return date is None or (date % 1 == 0 and time.time() - date < _COARSE_TICK)


def _digest_of_values(reader: Reader) -> bytes:
    cell = reader.grain or (1,) * len(reader.shape)
    count = max(1, _BYTES_AT_ONCE // max(size_of(cell, reader.dtype), 1))
    grid, digest = regular_grid(reader.shape, batch_of(cell, reader.shape, count)), hashlib.sha256()
    for place in touched_cells(grid, whole(reader.shape)):
        digest.update(checksum(reader.read(cell_region(grid, place)), "K").to_bytes(4))
    return digest.digest()


def _digest_of_file(path: str) -> bytes:
    digest, piece = hashlib.sha256(), np.empty(_BYTES_AT_ONCE, np.uint8)
    with open(path, "rb", buffering=0) as file:
        while count := file.readinto(piece.data):
            digest.update(checksum(piece[:count], "K").to_bytes(4))
    return digest.digest()


def stored_bytes(reader: Reader) -> float:
    """Return the size of the one file that a source is read from, or infinity if there is none."""
    if isinstance(file := reader.parts, WholeFile) and not file.held:
        with suppress(OSError):
            return os.path.getsize(file.path)
    return math.inf


def stored_chunks(reader: Reader) -> int:
    """Return at most how many files or objects a stamp looks at."""
    return 1 if reader.parts is None else reader.parts.count(whole(reader.shape))
