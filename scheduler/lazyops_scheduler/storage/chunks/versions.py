"""Which version of each stored part of a source has been read.

A part is a file or an object: a Zarr chunk or shard, or a whole .npy or HDF5 file. Readers note the version of each
part that they read. A part that may be rewritten with the same values, as by an append, also gets a checksum of those.
"""

from __future__ import annotations

import hashlib
import math
import os
import platform
import sys
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

import deflate
import numpy as np

from lazyops_scheduler.geometry.grids import Region
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.sharing import patiently

MOST_LISTED = 50_000
"""Parts of a source whose versions are worth asking for before any is read."""
_TICK = 0.017 if sys.platform == "win32" else 0.011
"""Seconds. Files are dated by a clock that may advance as seldom as every 10 ms, or on Windows every 15.6."""
_CLOCK_ERROR = 2.0
"""Seconds by which a server may date a change too early: it may round down, and its clock is not ours."""
_CHECKSUM_PIECE = 2**18
"""Bytes of a strided block that are gathered at a time."""
_HOST = platform.node()


class Version(NamedTuple):
    """One state of a part. A part that is missing has None instead."""

    tag: Hashable = None
    """Differs between versions. None if the store did not say."""
    date: float | None = None
    """When the part last changed, in seconds since 1970."""
    host: str | None = None
    """Whose view this is: a machine's of a file, or a bucket's. None if any of several servers may have answered."""


UNSURE = Version("unsure")
"""Matches no version: the part was read in two different versions, or is open for writing."""
_TWO_CHECKSUMS = -1
"""Matches no checksum: the region was read twice, with different values."""

Versions = Mapping[str, Version | None]
"""By the keys of their parts."""


def digest_of(versions: Versions) -> str:
    """Return text that differs if any part has another version."""
    return hashlib.sha256(repr(sorted((key, each and each.tag) for key, each in versions.items())).encode()).hexdigest()


def file_version(path: str) -> Version | None:
    """Return the version of a file, or None if it is missing."""
    try:
        if sys.platform == "win32" and os.path.isfile(path):
            # Only `fstat` gives the time of the change of status there, and `stat` that of creation.
            with patiently(open, path, "rb", 0) as file:
                status = os.fstat(file.fileno())
        else:
            status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return settled_version(status)


def settled_version(status: os.stat_result) -> Version:
    """Return the version of a file with some status, once any later write is sure to give another."""
    date = max(status.st_ctime, status.st_mtime) if sys.platform == "win32" else status.st_ctime
    # A second write within one tick of the clock would leave the same times.
    if 0 <= (age := time.time() - date) < _TICK:
        time.sleep(_TICK - age)
    # A copy can restore the time of modification, but not that of the change of status.
    return Version(hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)), date, _HOST)


def version_if_settled(inode: int, size: int, modified_ns: int, changed_ns: int, read_from: float) -> Version | None:
    """Return the same for a file that has been read already, or None if a write since then might have left no trace."""
    date = changed_ns // 10**9 + changed_ns % 10**9 * 1e-9  # As os.stat rounds it.
    return Version(hash((inode, size, modified_ns, changed_ns)), date, _HOST) if date + _TICK < read_from else None


def checksum(block: Block, order: Literal["C", "K"]) -> int:
    """Return the CRC-32 of a block's values, in C order or as they lie in memory."""
    total = 0
    if block.dtype.hasobject:
        return deflate.crc32(repr(block.tolist()).encode())
    size = max(1, _CHECKSUM_PIECE // max(block.itemsize, 1))
    for values in np.nditer(block, ["external_loop", "buffered", "zerosize_ok"], order=order, buffersize=size):
        total = deflate.crc32(np.ascontiguousarray(values).view(np.uint8).data, total)
    return total


class Reads:
    """What has been read of one source since some time. Many threads may add to it."""

    def __init__(self, since: float = math.inf) -> None:
        self.since = min(since, time.time())
        self.versions: dict[str, Version | None] = {}
        self.checksums: dict[str, dict[Region, int]] = {}

    def predates(self, version: Version | None) -> bool:
        """Return whether a part is dated clearly before the first of these reads."""
        return version is not None and version.date is not None and version.date < self.since - _CLOCK_ERROR

    def are_same(self, first: Version | None, second: Version | None) -> bool:
        """Return whether two looks at a part found the same version."""
        if first is None or second is None or UNSURE in (first, second):
            return first is second is None
        if first.tag == second.tag or None in (first.tag, second.tag):
            return True
        # Machines may each have a copy of a file, and the servers behind one URL may each make up their own ETag.
        are_copies = first.host != second.host or (first.host is None and first.date == second.date)
        return are_copies and self.predates(first) and self.predates(second)

    def add_version(self, key: str, version: Version | None) -> None:
        """Note the version in which a part was read."""
        if (known := self.versions.setdefault(key, version)) != version and not self.are_same(known, version):
            self.versions[key] = UNSURE

    def add_checksum(self, key: str, region: Region, total: int) -> None:
        """Note the checksum of a region that was read from a part."""
        if self.checksums.setdefault(key, {}).setdefault(region, total) != total:
            self.checksums[key][region] = _TWO_CHECKSUMS

    def update(self, other: Reads, keys: Iterable[str] | None = None) -> None:
        """Add other reads of the same source: of all of its parts, or of some."""
        for key in list(other.versions) if keys is None else keys:
            self.add_version(key, other.versions[key])
            for region, total in list(other.checksums.get(key, {}).items()):
                self.add_checksum(key, region, total)


class ReadLog(dict[str, Reads]):
    """The reads of each source, by the token of its parts."""

    def of(self, token: str) -> Reads:
        """Return the reads of one source."""
        return self.get(token) or self.setdefault(token, Reads())

    def merge(self, other: Mapping[str, Reads]) -> None:
        """Add another log's reads."""
        for token, reads in other.items():
            self.of(token).update(reads)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Note here what this thread reads."""
        outer = _log.set(self)
        try:
            yield
        finally:
            _log.reset(outer)


_log: ContextVar[ReadLog | None] = ContextVar("log", default=None)
_reads: ContextVar[Reads | None] = ContextVar("reads", default=None)


def note_version(key: str, version: Version | None) -> None:
    """Note the version of a part of the source that is being read, if a log is recording."""
    if (reads := _reads.get()) is not None:
        reads.add_version(key, version)


def note_versions(versions: Iterable[tuple[str, Version]]) -> None:
    """Note those of several parts."""
    if (reads := _reads.get()) is not None:
        for key, version in versions:
            reads.add_version(key, version)


def note_values(key: str, region: Region, block: Block, order: Literal["C", "K"] = "C") -> None:
    """Note in the same way the values that a region has. Order "K" needs every read to lay it out alike."""
    if (reads := _reads.get()) is not None:
        reads.add_checksum(key, region, checksum(block, order))


class Parts(ABC):
    """The stored parts of one source, and how to find out their versions."""

    versions_from: Literal["reads", "asking", "nowhere"] = "reads"
    """Whether a read tells the version that it got, or only a separate question does, or nothing."""
    is_near = False
    """Whether it has many parts that are quick to ask about one by one, as those on a local disk are."""

    def __init__(self) -> None:
        self.token = uuid.uuid4().hex
        """Names the source in every process."""

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Return the context of one read, in which notes are about this source."""
        log = _log.get()
        outer = _reads.set(None if log is None else log.of(self.token))
        try:
            yield
        finally:
            _reads.reset(outer)

    @abstractmethod
    def count(self, window: Region) -> int:
        """Return how many parts hold a window."""

    @abstractmethod
    def keys(self, window: Region) -> list[str]:
        """Return the keys of those parts."""

    def has_room(self, key: str) -> bool:
        """Return whether an append may rewrite a part."""
        return True

    @abstractmethod
    def ask(self, keys: Sequence[str]) -> Callable[[], Versions]:
        """Start finding out the present versions of some parts, and return a function that waits for them.

        A part is left out if the store refuses to say.
        """

    def ask_if_quick(self, keys: Sequence[str]) -> Callable[[], Versions]:
        """Do as `ask` does if that takes only a few requests for all the parts, and otherwise find out nothing."""
        return dict  # When called, it gives no versions.

    def ask_layout(self) -> Callable[[], None]:
        """Start finding out whether the array is still laid out as when it was opened. The function raises if not."""
        return lambda: None

    @abstractmethod
    def listing(self) -> Versions | None:
        """Return the version of every part that exists, or None if they cannot be listed."""
