"""Noticing that a Zarr array is no longer the one that was opened, whose chunks would be misread or seem missing."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Any

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Region, whole
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.paths import read_json, stamp
from lazyops_scheduler.storage.remote.objects import Objects, together
from lazyops_scheduler.storage.remote.retries import is_transient
from lazyops_scheduler.storage.zarr.groups import METADATA_KEYS
from lazyops_scheduler.storage.zarr.internals import host_buffers, start, wait
from lazyops_scheduler.storage.zarr.library import file_grid
from lazyops_scheduler.storage.zarr.stores import label_of

_NOT_LAYOUT = frozenset({"attributes", "dimension_names", "shape"})
_UNKNOWN = "unknown"
"""The version of an object that the store will not tell."""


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


class FolderWatch:
    """A local array."""

    def __init__(self, folder: str, array: Any) -> None:
        self._folder, self._shape = folder, array.shape
        self._path = os.path.join(folder, _metadata_key(array))
        self._stamp = ""
        self._layout = _layout_in(read_json(self._path))
        self._had_chunks = self._has_chunks()

    def _has_chunks(self) -> bool:
        try:
            with os.scandir(self._folder) as entries:
                return any(entry.name not in METADATA_KEYS for entry in entries)
        except OSError:
            return False

    def check(self) -> None:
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


class StoreWatch:
    """An array in any other store, known by its metadata and by one of its chunks."""

    def __init__(self, objects: Objects, array: Any) -> None:
        self._objects, self._metadata, self._grid = objects, array.metadata, file_grid(array)
        self._key, self._label = _metadata_key(array), label_of(objects.place)
        # Not waited for, so that opening the many variables of a dataset takes no round trips.
        self._first = start(self._version(self._chunk_key(whole(array.shape))))

    def _chunk_key(self, window: Region) -> str:
        cell = tuple(cuts.locate(span.start) for cuts, span in zip(self._grid, window, strict=True))
        return str(self._metadata.encode_chunk_key(cell))

    async def _version(self, key: str) -> object:
        try:
            return await self._objects.version(key)
        except Exception as error:
            if is_transient(error):
                raise
            return _UNKNOWN

    def _had_first_chunk(self) -> bool:
        return self._first.exception() is None and self._first.result() not in (None, _UNKNOWN)

    async def _document(self) -> dict[str, Any] | None:
        try:
            answer = await self._objects.fetch(self._key)
        except PermissionError:
            return None
        return None if answer is None else dict(json.loads(answer.data.tobytes()))

    def probe(self, window: Region, *, written: bool) -> Callable[[], object]:
        """See `Reader.probe`. Metadata may be missing all along, if the array was opened from a group's copy of it."""
        keys = [] if written else [self._key, self._chunk_key(window)]
        answers = start(together([self._document(), *map(self._version, keys)]))

        def result() -> object:
            with reporting(f"read {self._label}"):
                document, *versions = answers.result()
                if document is None and self._is_emptied():
                    raise StorageError(f"the Zarr array {self._label} is no longer there")
                if isinstance(document, dict) and not self._describes_the_same_chunks(document):
                    raise _layout_error(self._label)
            return document is None, versions

        return result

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
        first = self._chunk_key(whole(self._metadata.shape))
        return self._had_first_chunk() and wait(self._version(first)) is None

    def require_not_emptied(self) -> None:
        """Raise if the array had its first chunk, and has lost it."""
        with reporting(f"read {self._label}"):
            if self._is_emptied():
                raise _emptied_error(self._label)
