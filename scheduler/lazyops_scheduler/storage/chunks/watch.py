"""Making sure that a run has read one version of each source.

If every part that was read is still as it was read, then the source held all of those values at once. That is what a
check shows. Where that is costly, it is skipped for parts that are dated before the first read. A date can mislead: the
server's clock may be behind, and an upload in parts is dated by its start.

That moment could still be halfway through a rewrite or a deletion. So where it is cheap, versions are also pinned
before the first read, and parts from before and after a change may not meet.
"""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Region, whole
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.chunks.versions import MOST_LISTED, UNSURE, Parts, ReadLog, Reads, Version, Versions

_SAMPLE = 8
"""Parts that are checked even where there is no need, or no time, to check all. They share one round trip."""
_CHECKS_PER_PART = 4
"""How often, on average, a stream may check each part before its end. It keeps the cost linear in the steps."""


def _changed_error(reader: Reader) -> StorageError:
    return StorageError(
        f"{reader.label} was replaced, changed or removed during the run, so the result could mix two versions of it. "
        "Run again once it is left alone."
    )


def _require_as_read(reader: Reader, reads: Reads, present: Versions) -> None:
    """Raise unless some parts have the versions that were read, or else still give the values that were read."""
    assert reader.parts is not None
    for key, version in present.items():
        if reads.are_same(reads.versions[key], version):
            continue
        if key not in reads.checksums:
            raise _changed_error(reader)
        for region, total in reads.checksums[key].items():
            with (again := ReadLog()).recording():
                reader.read(region)
            if again[reader.parts.token].checksums[key][region] != total:
                raise _changed_error(reader)
        reads.versions[key] = version


def require_as_before(readers: Iterable[Reader], log: ReadLog, before: Mapping[str, Reads]) -> None:
    """Raise unless the parts that a task has just read are as they were in a run that has ended."""
    for reader in readers:
        if reader.parts is not None and (token := reader.parts.token) in log.keys() & before.keys():
            reads = Reads(before[token].since)
            reads.update(before[token], log[token].versions.keys() & before[token].versions.keys())
            reads.update(log[token])
            _require_as_read(reader, reads, reader.parts.ask(list(reads.versions))())


class _Source:
    """One source, and what a run has read of it."""

    def __init__(self, reader: Reader, parts: Parts, stepwise: bool) -> None:
        self.reader, self.parts, self._stepwise = reader, parts, stepwise
        self.reads = Reads()
        self.written = False
        """Whether the run itself writes to the source's storage, so that changes are expected."""
        self.pinned: dict[str, Version | None] = {}
        """Versions from before the first read of their parts."""
        self.is_proven = True
        """Whether all that was read is known to be of one version."""
        self._inodes = self._find_inodes()
        self._size = self._spent = 0
        """The parts and regions that have been read, and that have been checked."""

    def _find_inodes(self) -> list[int | None]:
        return [os.stat(path).st_ino if os.path.exists(path) else None for path in self.reader.paths()]

    def add(self, new: Reads) -> None:
        """Take in the reads of a plan."""
        for key, version in new.versions.items():
            if version is not None and version.tag is None:
                new.versions[key], self.is_proven = self.pinned.get(key, version), False
            elif key in self.pinned:
                self.is_proven &= self.reads.are_same(self.pinned[key], version)
            else:
                self.is_proven &= self.reads.predates(version)
            self._size += 1 + len(new.checksums.get(key, ()))
        self.reads.update(new)
        self.is_proven &= all(self.reads.versions[key] != UNSURE for key in new.versions)
        # To ask about every part once is as cheap as any other evidence, and needs no clock.
        self.is_proven &= self._stepwise or not self.parts.is_near

    def _mixes_old_and_new(self) -> bool:
        """Return whether some parts are as they were pinned, while others have been rewritten or deleted since."""
        pinned, read = self.pinned, self.reads.versions
        existed = [key for key in read if pinned.get(key) is not None]
        changed = [key for key in existed if not self.reads.are_same(pinned[key], read[key])]
        return len(changed) < len(existed) and any(read[key] is None or not self.parts.has_room(key) for key in changed)

    def _keys_to_check(self, checks_all: bool) -> list[str]:
        reads = self.reads
        if checks_all and self.parts.versions_from != "nowhere":
            return [key for key, version in reads.versions.items() if version is None or version.tag is not None]
        if self.written or (self.is_proven and self.parts.is_near):
            return []
        # The first parts have had the longest time in which to change.
        first = itertools.islice(reads.versions, _SAMPLE)
        return [key for key in first if self.is_proven or key not in reads.checksums]

    def start_check(self, final: bool) -> Callable[[], None]:
        """Start a check, and return a function that waits for it."""
        if self._find_inodes() != self._inodes:
            self.reads.since, self.is_proven = -math.inf, False  # What was moved into its place may be of any age.
        is_due = final or self._spent <= _CHECKS_PER_PART * self._size
        checks_all = is_due and not (self.is_proven or self.written)
        if checks_all:
            self.is_proven, self._spent = True, self._spent + self._size
        layout, versions = self.parts.ask_layout(), self.parts.ask(self._keys_to_check(checks_all))
        goes_by_dates = final and not (checks_all or self.written or self.parts.is_near)
        is_sampled = len(self.reads.versions) > _SAMPLE
        rest = self.parts.ask_if_quick(self._keys_to_check(True) if goes_by_dates and is_sampled else [])

        def finish() -> None:
            layout()
            _require_as_read(self.reader, self.reads, {**rest(), **versions()})
            if checks_all and self._mixes_old_and_new():
                raise _changed_error(self.reader)

        return finish


class SourceWatch:
    """What one run has read of its sources. It lives on the client, unless that does not wait for the run.

    A run that is `stepwise` hands out results as it goes, and so is checked many times before its end.
    """

    def __init__(self, stepwise: bool = False) -> None:
        self.stepwise = stepwise
        self._sources: dict[str, _Source] = {}
        self._pinning: list[tuple[_Source, Callable[[], Versions]]] = []

    def _source(self, reader: Reader, parts: Parts) -> _Source:
        if parts.token not in self._sources:
            self._sources[parts.token] = _Source(reader, parts, self.stepwise)
        return self._sources[parts.token]

    def add(self, reader: Reader, window: Region | None = None, writers: Sequence[Writer] = ()) -> None:
        """Watch a source that the coming plan reads. This does not wait for a remote store's answer.

        `window` is the part that may be read, or None for all. `writers` are the plan's targets, whose own writes do
        not count as a change.
        """
        window = window or whole(reader.shape)
        if (parts := reader.parts) is None or not all(window):
            return
        source = self._source(reader, parts)
        if not source.written and any(writer.shares_storage(reader) for writer in writers):
            reader.require_not_emptied()
            source.written = True
        if parts.versions_from == "asking":
            self.pin(reader, window)

    def pin(self, reader: Reader, window: Region) -> None:
        """Ask for the versions of a window's parts before any is read, unless there are too many."""
        assert reader.parts is not None
        source, parts = self._source(reader, reader.parts), reader.parts
        if not source.written and all(window) and parts.count(window) <= MOST_LISTED:
            self._pinning.append((source, parts.ask([key for key in parts.keys(window) if key not in source.pinned])))

    def offer(self, reader: Reader, versions: Versions) -> None:
        """Take versions that were just found as pinned, so that they are not asked for again."""
        if reader.parts is not None and reader.parts.is_near and reader.parts.token not in self._sources:
            self._source(reader, reader.parts).pinned.update(versions)

    def begin(self) -> None:
        """Wait for the versions that have to be known before any task reads."""
        while self._pinning:
            source, versions = self._pinning.pop()
            source.pinned.update(versions())

    def reads_of(self, reader: Reader) -> Reads | None:
        """Return what has been read of a source, if it is watched."""
        source = reader.parts and self._sources.get(reader.parts.token)
        return source.reads if source else None

    def all_reads(self) -> dict[str, Reads]:
        """Return what has been read of each source that the run does not write."""
        return {token: source.reads for token, source in self._sources.items() if not source.written}

    def only(self, tokens: Container[str]) -> SourceWatch:
        """Return a watch of some of the sources, which another process can finish."""
        watch = SourceWatch()
        watch._sources = {token: source for token, source in self._sources.items() if token in tokens}
        return watch

    def adopt(self, reader: Reader, reads: Reads) -> None:
        """Count as this run's own the reads of an earlier one, on whose values it builds."""
        assert reader.parts is not None
        self._source(reader, reader.parts).reads.update(reads)

    def check(self, log: ReadLog) -> None:
        """Add a plan's reads, and raise StorageError unless each source has been read in one version.

        Call it after the plan's last read, before anything is published.
        """
        read = [source for token, source in self._sources.items() if token in log]
        for source in read:
            source.add(log[source.parts.token])
        self._check(read, final=not self.stepwise)

    def finish(self) -> None:
        """Make the checks that a stepwise run has put off."""
        self._check([source for source in self._sources.values() if not source.is_proven], final=True)

    def _check(self, sources: Sequence[_Source], final: bool) -> None:
        # Every check starts before any is waited for, so that many remote sources cost one round trip.
        for finish in [source.start_check(final) for source in sources]:
            finish()
