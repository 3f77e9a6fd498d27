"""The versions of a Zarr array's chunks, and whether it still has the layout with which it was opened."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import (
    Cell,
    Region,
    cell_count,
    pieces,
    subscript,
    through,
    touched_cells,
    touched_count,
    whole,
)
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import reporting, size_of
from lazyops_scheduler.storage.chunks.file_systems import file_system_of
from lazyops_scheduler.storage.chunks.versions import MOST_LISTED, Parts, Version, Versions, file_version, note_values
from lazyops_scheduler.storage.formats.zarr.groups import METADATA_KEYS
from lazyops_scheduler.storage.formats.zarr.internals import host_buffers, start, wait
from lazyops_scheduler.storage.formats.zarr.library import file_grid
from lazyops_scheduler.storage.formats.zarr.stores import is_icechunk, is_remote, label_of
from lazyops_scheduler.storage.paths import keys_under, path_of_key, read_json, stamp
from lazyops_scheduler.storage.publish.atomic import SUFFIX
from lazyops_scheduler.storage.transport.objects import Objects, together
from lazyops_scheduler.storage.transport.retries import is_transient
from lazyops_scheduler.storage.transport.transports import REQUESTS_AT_ONCE

_NOT_LAYOUT = frozenset({"attributes", "dimension_names", "shape"})
KEYS_PER_PAGE = 1000
"""In one answer to a listing, on S3 and Google Cloud Storage."""
_SMALL_ARRAY = 2**24
"""Bytes up to which every chunk gets a checksum. With each append, xarray rewrites the variables that do not grow."""


def _metadata_key(array: Any) -> str:
    return "zarr.json" if array.metadata.zarr_format == 3 else ".zarray"


def _layout_in(document: dict[str, Any]) -> dict[str, str]:
    return {key: json.dumps(document[key], sort_keys=True) for key in document.keys() - _NOT_LAYOUT}


def _layout_error(label: str) -> StorageError:
    return StorageError(f"{label} has changed its layout since it was opened. Open it again.")


def _emptied_error(label: str) -> StorageError:
    return StorageError(
        f"{label} has lost its chunks since it was opened, as happens when xarray's to_zarr(mode='w') is aimed at the "
        "store that is being read. Write to another store, or use lazyops.to_zarr(..., overwrite=True)."
    )


class ZarrParts(Parts):
    """The chunks of an array, or its shards if it has any."""

    def __init__(self, array: Any) -> None:
        super().__init__()
        self._metadata, self._grid = array.metadata, file_grid(array)
        self._is_small = size_of(array.shape, array.dtype) <= _SMALL_ARRAY
        self._unfilled = [
            (axis, cuts.cells - 1) for axis, cuts in enumerate(self._grid) if cuts.length % _step(array, axis)
        ]
        """The last cell along each axis where that may have room left, so that an append rewrites it."""

    def count(self, window: Region) -> int:
        return touched_count(self._grid, window)

    def keys(self, window: Region) -> list[str]:
        return list(map(self._metadata.encode_chunk_key, touched_cells(self._grid, window)))

    def has_room(self, key: str) -> bool:
        return self._is_unfilled(tuple(map(int, re.findall(r"\d+", key))))

    def _is_unfilled(self, cell: Cell) -> bool:
        return any(cell[axis] == last for axis, last in self._unfilled)

    def note_rewritable(self, region: Region, block: Block) -> None:
        """Note the values that a block has from the parts which an append may rewrite."""
        if self._is_small or any(self._grid[axis].locate(region[axis][-1]) == last for axis, last in self._unfilled):
            for cell, _, place in pieces(self._grid, region):
                if self._is_small or self._is_unfilled(cell):
                    part = through(region, place)
                    note_values(self._metadata.encode_chunk_key(cell), part, block[subscript(place)])


def _step(array: Any, axis: int) -> int:
    """Return the length of a regular grid's files along an axis, which may exceed the array's own."""
    try:
        return max(1, int((array.shards or array.chunks)[axis]))
    except NotImplementedError:
        return int(array.shape[axis]) + 1


class FolderParts(ZarrParts):
    """A local array."""

    def __init__(self, folder: str, array: Any) -> None:
        super().__init__(array)
        self._folder, self._shape = folder, array.shape
        self._path = os.path.join(folder, _metadata_key(array))
        self.is_near = file_system_of(folder) != "other"
        self._stamp = ""
        self._layout = _layout_in(read_json(self._path))
        self._had_chunks = self._has_chunks()

    def _has_chunks(self) -> bool:
        try:
            with os.scandir(self._folder) as entries:
                return any(entry.name not in METADATA_KEYS for entry in entries)
        except OSError:
            return False

    def ask(self, keys: Sequence[str]) -> Callable[[], Versions]:
        with reporting(f"read {self._folder}"):
            versions = {key: file_version(path_of_key(self._folder, key)) for key in keys}
        return lambda: versions

    def listing(self) -> Versions:
        # A chunk may have folders of its own, so asking after each takes a third of the time of walking them.
        if self.count(everything := whole(self._shape)) <= MOST_LISTED:
            versions = self.ask([*METADATA_KEYS, *self.keys(everything)])()
            return {key: version for key, version in versions.items() if version is not None}
        return self.ask(list(keys_under(self._folder, follow_links=True)))()

    def ask_layout(self) -> Callable[[], None]:
        return self.require_layout

    def require_layout(self) -> None:
        """Raise if the array is gone, or has another layout."""
        try:
            current = stamp(self._path)
        except OSError as error:
            raise StorageError(f"the Zarr array {self._folder} is no longer there: {error}") from error
        if current != self._stamp:
            document = read_json(self._path)
            if _layout_in(document) != self._layout or any(map(int.__lt__, document["shape"], self._shape)):
                raise _layout_error(self._folder)
            self._stamp = current

    def require_not_emptied(self) -> None:
        """Raise if the array had chunks, and has none."""
        if self._had_chunks and not self._has_chunks():
            raise _emptied_error(self._folder)


class StoreParts(ZarrParts):
    """An array in any other store."""

    def __init__(self, objects: Objects, array: Any) -> None:
        super().__init__(array)
        self._objects, self._key, self._label = objects, _metadata_key(array), label_of(objects.place)
        self.versions_from = objects.transport().versions_from
        self.is_near = self.versions_from != "nowhere" and not is_remote(objects.place)
        self._first_key = str(self._metadata.encode_chunk_key((0,) * array.ndim))
        # Not waited for, so that opening the many variables of a dataset takes no round trips.
        self._first: Future[Versions] | None = start(self._versions([self._first_key]))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_first": None}

    async def _versions(self, keys: Sequence[str]) -> Versions:
        versions: dict[str, Version | None] = {}
        remaining = iter(keys)

        async def work() -> None:
            for key in remaining:
                try:
                    versions[key] = await self._objects.version(key)
                except Exception as error:
                    if is_transient(error):
                        raise

        await together([work() for _ in range(min(REQUESTS_AT_ONCE, len(keys)))])
        return versions

    def ask(self, keys: Sequence[str]) -> Callable[[], Versions]:
        is_quicker_listed = 1 + cell_count(self._grid) // KEYS_PER_PAGE < len(keys) / REQUESTS_AT_ONCE
        if is_quicker_listed and (listing := self.listing()) is not None:
            return lambda: {key: listing.get(key) for key in keys}
        answers = start(self._versions(keys))

        def result() -> Versions:
            with reporting(f"read {self._label}"):
                return answers.result()

        return result

    def ask_if_quick(self, keys: Sequence[str]) -> Callable[[], Versions]:
        stored = cell_count(self._grid)
        is_quick = stored <= MOST_LISTED and stored // KEYS_PER_PAGE <= len(keys) // REQUESTS_AT_ONCE
        if not (keys and is_quick) or is_icechunk(self._objects.place.store):  # Its dates come from no clock.
            return dict  # When called, it gives no versions.
        answer = start(self._listing())

        def result() -> Versions:
            with reporting(f"read {self._label}"):
                return {} if (listing := answer.result()) is None else {key: listing.get(key) for key in keys}

        return result

    def listing(self) -> Versions | None:
        with reporting(f"read {self._label}"):
            return wait(self._listing())

    async def _listing(self) -> Versions | None:
        if not self._objects.transport().lists_versions:
            return None
        try:
            listing = await self._objects.versions()
        except (OSError, NotImplementedError):  # Many public buckets may be read but not listed.
            return None
        listing = {key: version for key, version in listing.items() if f"/{SUFFIX}/" not in f"/{key}"}
        return listing if listing and all(version.tag for version in listing.values()) else None

    async def _document(self) -> dict[str, Any] | None:
        try:
            answer = await self._objects.fetch(self._key)
        except PermissionError:
            return None
        return None if answer is None else dict(json.loads(answer.data.tobytes()))

    def ask_layout(self) -> Callable[[], None]:
        """See `Parts.ask_layout`. Metadata may be missing all along, if the array was opened from a group's copy."""
        answer = start(self._document())

        def require_layout() -> None:
            with reporting(f"read {self._label}"):
                document = answer.result()
                if document is None and self._is_emptied():
                    raise StorageError(f"the Zarr array {self._label} is no longer there")
                if document is not None and not self._describes_the_same_chunks(document):
                    raise _layout_error(self._label)

        return require_layout

    def _describes_the_same_chunks(self, document: dict[str, Any]) -> bool:
        shape = self._metadata.shape
        if len(document["shape"]) != len(shape) or any(map(int.__lt__, document["shape"], shape)):
            return False
        mine = self._as_written(self._metadata)
        # Another library may have spelled the same layout differently.
        return mine == _layout_in(document) or mine == self._as_written(type(self._metadata).from_dict(document))

    def _as_written(self, metadata: Any) -> dict[str, str]:
        return _layout_in(json.loads(metadata.to_buffer_dict(host_buffers())[self._key].to_bytes()))

    def _is_emptied(self) -> bool:
        key, first = self._first_key, self._first
        if first is None or first.exception() is not None or first.result().get(key) is None:
            return False
        return wait(self._versions([key])) == {key: None}

    def require_not_emptied(self) -> None:
        """Raise if the array had its first chunk, and has lost it."""
        with reporting(f"read {self._label}"):
            if self._is_emptied():
                raise _emptied_error(self._label)
