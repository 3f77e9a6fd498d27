"""Zarr arrays as sources, and as targets that already exist."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
from typing import Any

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Extents, Region, extents
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.atomic import displaced_copy
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.blocks import native, reporting
from lazyops_scheduler.storage.paths import ZARR_ARRAY, ZARR_GROUP, kind_of, read_json, require_kind, stamp
from lazyops_scheduler.storage.sliced import grain_within, window_of, within
from lazyops_scheduler.storage.zarr.files import ChunkFiles
from lazyops_scheduler.storage.zarr.library import (
    LibraryChunks,
    bound_to,
    chunk_extents,
    codec_name,
    config_of,
    file_grid,
)
from lazyops_scheduler.storage.zarr.stores import (
    Options,
    anchored,
    folder_fingerprint,
    folder_of,
    identity,
    is_remote,
    is_shared,
    label_of,
    listing_fingerprint,
    locate,
    wait,
)

_WORTH_LISTING = 50_000


def chunks_of(array: Any) -> ChunkFiles | LibraryChunks:
    """Return the quickest sound way to the chunks of a zarr.Array."""
    folder = folder_of(array.store_path)
    fills_gaps = getattr(config_of(array), "read_missing_chunks", True)
    return (ChunkFiles.of(array, folder) if folder and fills_gaps else None) or LibraryChunks(array)


def _refuse_pickle(array: Any, label: str) -> None:
    if any(getattr(codec, "codec_id", None) == "pickle" for codec in (*array.filters, *array.compressors)):
        raise _pickle_error(label)


def _pickle_error(label: str) -> StorageError:
    return StorageError(f"{label} holds pickled Python objects, and lazyops never unpickles a file")


class _MetadataWatch:
    """Notices that a local array was removed or rewritten, after which its chunks would be misread or seem missing."""

    def __init__(self, folder: str, array: Any) -> None:
        self._folder, self._shape = folder, array.shape
        self._path = os.path.join(folder, "zarr.json" if array.metadata.zarr_format == 3 else ".zarray")
        self._stamp = ""
        self._layout = self._layout_in(read_json(self._path))

    @staticmethod
    def _layout_in(document: dict[str, Any]) -> dict[str, str]:
        return {key: repr(document[key]) for key in document.keys() - {"attributes", "dimension_names", "shape"}}

    def check(self) -> None:
        try:
            current = stamp(self._path)
        except OSError as error:
            raise StorageError(f"the Zarr array {self._folder} is no longer there: {error}") from error
        if current != self._stamp:
            document = read_json(self._path)
            if self._layout_in(document) != self._layout or any(map(int.__lt__, document["shape"], self._shape)):
                raise StorageError(f"{self._folder} has changed its layout since it was opened. Open it again.")
            self._stamp = current


class ZarrReader(Reader):
    """A zarr.Array."""

    def __init__(self, array: Any) -> None:
        self.place = anchored(array.store_path)
        self.label = label_of(self.place)
        _refuse_pickle(array, self.label)
        self.shape = tuple(array.shape)
        self.dtype = native(array.dtype)
        self.portable = is_shared(self.place)
        self.codec, self.remote = codec_name(array), is_remote(self.place)
        self._folder = folder_of(self.place)
        self._watch = None if self._folder is None else _MetadataWatch(self._folder, array)
        self._objects = math.prod(cuts.cells for cuts in file_grid(array))
        self._chunks = chunks_of(bound_to(array.metadata, self.place, config_of(array)))
        self.chunks = self.grain = chunk_extents(array)
        if isinstance(self._chunks, ChunkFiles) and self._chunks.codec.raw:
            self.grain, self.decodes = self._chunks.codec.layout.page(), False

    def read(self, region: Region) -> Block:
        if self._watch is not None:
            self._watch.check()
        return self._chunks.read(region)

    def footprint(self, extents: Extents) -> int:
        return self._chunks.read_footprint(extents)

    def paths(self) -> tuple[str, ...]:
        return () if self._folder is None else (self._folder,)

    def fingerprint(self) -> str | None:
        with reporting(f"read {self.label}"):
            if self._folder is not None:
                return folder_fingerprint(self._folder)
            return listing_fingerprint(self.place) if self._objects <= _WORTH_LISTING else None


class ZarrWriter(Writer):
    """A zarr.Array, or a window of one, filled in place. Each chunk is replaced whole."""

    def __init__(self, array: Any, region: Any = None) -> None:
        self._place = anchored(array.store_path)
        self.label = label_of(self._place)
        self._folder = folder_of(self._place)
        if array.read_only or (self._folder and os.path.isdir(self._folder) and not os.access(self._folder, os.W_OK)):
            raise StorageError(f"the target {self.label} is read-only")
        _refuse_pickle(array, self.label)
        self._window = window_of(array.shape, region)
        self.shape = extents(self._window)
        self.dtype = native(array.dtype)
        self.portable = is_shared(self._place)
        # zarr-python would drop a chunk that equals the fill value, and some versions take -0.0 and any NaN for it.
        config = dataclasses.replace(config_of(array), write_empty_chunks=True)
        self._chunks = chunks_of(bound_to(array.metadata, self._place, config))
        # Cells of one step cannot follow an irregular grid, so a single write covers each irregular axis.
        steps = [cuts.length if cuts.edges or cuts.offset else cuts.step for cuts in file_grid(array)]
        self.grain = grain_within(self._window, tuple(max(1, step) for step in steps))
        self._merges = self.shape != tuple(array.shape)

    def write(self, region: Region, data: Block) -> None:
        self._chunks.write(within(self._window, region), data)

    def footprint(self, extents: Extents) -> int:
        return self._chunks.write_footprint(merges=self._merges)

    def paths(self) -> tuple[str, ...]:
        return () if self._folder is None else (self._folder,)

    def disturbs(self, reader: Reader) -> bool:
        if not isinstance(reader, ZarrReader):
            return reader.opaque
        mine, theirs = identity(self._place), identity(reader.place)
        return mine is None or theirs is None or mine == theirs

    def mirrors(self, reader: Reader) -> bool:
        if not isinstance(reader, ZarrReader) or self._merges or reader.shape != self.shape:
            return False
        mine = identity(self._place)
        if mine is None:
            return reader.place.store is self._place.store and reader.place.path == self._place.path
        return mine == identity(reader.place)


def open_array(store: Any, path: str | None, storage_options: Options, *, read_only: bool) -> Any:
    """Return the zarr.Array at a path, URL or store, or say what is there instead."""
    import zarr

    if isinstance(store, zarr.Array) and not path and not storage_options:
        return store
    place = locate(store, path, storage_options, read_only=read_only)
    label, folder = label_of(place), folder_of(place)
    with reporting(f"open {label}"):
        if folder is not None and (waiting := displaced_copy(os.path.realpath(folder))):
            raise StorageError(f"an overwrite of {folder} was cut off. Its old array is whole: move {waiting} back.")
        if folder is not None and kind_of(folder) != ZARR_GROUP:
            require_kind(folder, ZARR_ARRAY)
        try:
            return zarr.Array(wait(zarr.AsyncArray.open(place, zarr_format=None)))
        except (ValueError, FileNotFoundError) as error:
            raise _explain_failure(place, error) from error


def _explain_failure(place: Any, error: Exception) -> StorageError:
    import zarr

    label = label_of(place)
    if "'pickle'" in str(error):
        return _pickle_error(label)
    try:
        group = zarr.Group.open(place, zarr_format=None)
    except (ValueError, FileNotFoundError):
        return StorageError(f"cannot open {label} as a Zarr array: {error}")
    arrays = (name for name, member in group.members(max_depth=None) if isinstance(member, zarr.Array))
    names = ", ".join(sorted(itertools.islice(arrays, 30))) or "none"
    return StorageError(f"{label} is a Zarr group, not an array. Name one of its arrays with path=: {names}.")


def open_zarr(store: Any, path: str | None = None, storage_options: Options = None) -> Reader:
    """Return a reader of the Zarr array at a path, URL or store, or at `path` inside a group there."""
    return ZarrReader(open_array(store, path, storage_options, read_only=True))


def open_zarr_target(store: Any, path: str | None, storage_options: Options, region: Any) -> Writer:
    """Return a writer into the slices `region` of the Zarr array that exists at a path, URL or store."""
    return ZarrWriter(open_array(store, path, storage_options, read_only=False), region)
