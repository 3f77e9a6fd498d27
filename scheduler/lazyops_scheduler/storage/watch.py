"""Noticing that a source was replaced or removed while a run read it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Region, whole
from lazyops_scheduler.storage.base import Reader, Writer


class SourceWatch:
    """The versions that a run's sources had when it first met them. It lives on the client, for all of one run."""

    def __init__(self) -> None:
        self._watched: dict[Reader, tuple[Region, bool, Callable[[], object]]] = {}

    def add(self, reader: Reader, window: Region | None = None, writers: Sequence[Writer] = ()) -> None:
        """Note the version of a source before any task reads it. This does not wait for a remote store's answer.

        `window` is the part that is read, or None for all. `writers` are the targets of the coming plan, whose own
        writes do not count as a change. Adding a source again, for another window or plan, is cheap.
        """
        window = window or whole(reader.shape)
        if not all(window) or not (reader.decodes or reader.portable):
            return
        written = any(writer.shares_storage(reader) for writer in writers)
        if (earlier := self._watched.get(reader)) and (earlier[1] or not written):
            return
        if written:
            reader.require_not_emptied()
        self._watched[reader] = window, written, reader.probe(window, written=written)

    def check(self) -> None:
        """Raise StorageError if a source has changed. Call it after the last read, before anything is published."""
        # Every probe starts before any is waited for, so that many remote sources cost one round trip.
        probes = [
            (reader, before, reader.probe(window, written=written))
            for reader, (window, written, before) in self._watched.items()
        ]
        for reader, before, after in probes:
            if before() != after():
                raise StorageError(
                    f"{reader.label} was replaced, changed or removed during the run, so the result could mix two "
                    "versions of it. Run again once it is left alone."
                )
