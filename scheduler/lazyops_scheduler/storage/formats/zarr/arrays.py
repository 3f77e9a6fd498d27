"""Zarr arrays as sources, and as targets that already exist."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Extents, Region, cell_count, extents, through, whole
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.arrays.sliced import grain_within, window_of
from lazyops_scheduler.storage.base import Reader, Writer
from lazyops_scheduler.storage.blocks import native
from lazyops_scheduler.storage.chunks.fetching import MOST_IN_FLIGHT
from lazyops_scheduler.storage.chunks.reading import ChunkReader, IndexedChunks
from lazyops_scheduler.storage.chunks.versions import MOST_LISTED, digest_of
from lazyops_scheduler.storage.formats.zarr.chunk_format import ChunkFormat
from lazyops_scheduler.storage.formats.zarr.files import ChunkFiles
from lazyops_scheduler.storage.formats.zarr.internals import config_of
from lazyops_scheduler.storage.formats.zarr.library import LibraryChunks, bound_to, chunk_extents, codec_name, file_grid
from lazyops_scheduler.storage.formats.zarr.opening import open_array, refuse_pickle
from lazyops_scheduler.storage.formats.zarr.store_chunks import StoreChunks
from lazyops_scheduler.storage.formats.zarr.stores import (
    Options,
    anchored,
    folder_of,
    identity,
    is_remote,
    is_shared,
    label_of,
    may_be_one,
)
from lazyops_scheduler.storage.formats.zarr.watching import FolderParts, StoreParts
from lazyops_scheduler.storage.transport.objects import Objects
from lazyops_scheduler.storage.transport.transports import REQUESTS_AT_ONCE
from lazyops_scheduler.storage.transport.uploads import uploading


def _format_of(array: Any) -> ChunkFormat | None:
    return ChunkFormat.of(array) if getattr(config_of(array), "read_missing_chunks", True) else None


def chunks_of(array: Any) -> ChunkFiles | StoreChunks | LibraryChunks:
    """Return the quickest sound way to write the chunks of a zarr.Array."""
    if (format := _format_of(array)) is None:
        return LibraryChunks(array)
    folder = folder_of(array.store_path)
    return StoreChunks(Objects(array.store_path), format) if folder is None else ChunkFiles(folder, format)


class ZarrReader(ChunkReader):
    """A zarr.Array."""

    def __init__(self, array: Any) -> None:
        self.place = anchored(array.store_path)
        self.label = label_of(self.place)
        refuse_pickle(array, self.label)
        self.shape = tuple(array.shape)
        self.stored_dtype, self.dtype = array.dtype, native(array.dtype)
        self.portable = is_shared(self.place)
        self.codec, self.remote = codec_name(array), is_remote(self.place)
        self._folder = folder_of(self.place)
        self.chunks = self.grain = chunk_extents(array)
        if (format := _format_of(array)) is None:
            self._chunks = LibraryChunks(bound_to(array.metadata, self.place, config_of(array)))
        else:
            self._chunks = indexed = IndexedChunks(self._folder or Objects(self.place), format)
            self.grain, self.decodes = indexed.grain, indexed.decodes
        self.parts: FolderParts | StoreParts = (
            StoreParts(Objects(self.place), array) if self._folder is None else FolderParts(self._folder, array)
        )
        self.ahead_bytes = self.ahead_bytes_for(whole(self.shape))

    def read(self, region: Region) -> Block:
        if isinstance(self.parts, FolderParts):
            self.parts.require_layout()
        with self.parts.reading():
            block = self._chunks.read(region)
            self.parts.note_rewritable(region, block)
        return block

    def require_not_emptied(self) -> None:
        self.parts.require_not_emptied()

    def paths(self) -> tuple[str, ...]:
        return () if self._folder is None else (self._folder,)

    def fingerprint(self) -> str | None:
        if self._folder is None and self.parts.count(whole(self.shape)) > MOST_LISTED:
            return None
        place = self.label if self._folder is None else os.path.realpath(self._folder)
        return None if (listing := self.parts.listing()) is None else f"{place}:{digest_of(listing)}"


class ChunkWriter(Writer):
    """A writer of a Zarr array's chunks."""

    def _write_to(self, array: Any) -> None:
        self._chunks = chunks_of(array)
        self.remote = is_remote(array.store_path)
        if self.remote and not isinstance(self._chunks, ChunkFiles):
            size = self._chunks.object_size
            at_once = min(REQUESTS_AT_ONCE, max(2, MOST_IN_FLIGHT // size), cell_count(file_grid(array)))
            self.behind_bytes = at_once * size

    @contextmanager
    def write_behind(self, nbytes: int) -> Iterator[None]:
        objects = None if isinstance(self._chunks, ChunkFiles) else self._chunks.objects
        with nullcontext() if objects is None or nbytes <= 0 else uploading(objects, nbytes):
            yield


class ZarrWriter(ChunkWriter):
    """A zarr.Array, or a window of one, filled in place. Each chunk is replaced whole."""

    def __init__(self, array: Any, region: Any = None) -> None:
        self._place = anchored(array.store_path)
        self.label = label_of(self._place)
        self._folder = folder_of(self._place)
        if array.read_only or (self._folder and os.path.isdir(self._folder) and not os.access(self._folder, os.W_OK)):
            raise StorageError(
                f"cannot write {self.label}: it is read-only. Open it with mode='r+', or check its permissions."
            )
        refuse_pickle(array, self.label)
        self._window = window_of(array.shape, region)
        self.shape = extents(self._window)
        self.dtype = native(array.dtype)
        self.portable = is_shared(self._place)
        # zarr-python would drop a chunk that equals the fill value, and some versions take -0.0 and any NaN for it.
        config = dataclasses.replace(config_of(array), write_empty_chunks=True)
        self._write_to(bound_to(array.metadata, self._place, config))
        # Cells of one step cannot follow an irregular grid, so a single write covers each irregular axis.
        steps = [cuts.length if cuts.edges or cuts.offset else cuts.step for cuts in file_grid(array)]
        self.grain = grain_within(self._window, tuple(max(1, step) for step in steps))
        self._merges = self.shape != tuple(array.shape)

    def write(self, region: Region, data: Block) -> None:
        self._chunks.write(through(self._window, region), data)

    def footprint(self, extents: Extents) -> int:
        return self._chunks.write_footprint(merges=self._merges)

    def paths(self) -> tuple[str, ...]:
        return () if self._folder is None else (self._folder,)

    def disturbs(self, reader: Reader) -> bool:
        if not isinstance(reader, ZarrReader):
            return reader.opaque
        return may_be_one(self._place, reader.place)

    def mirrors(self, reader: Reader) -> bool:
        if not isinstance(reader, ZarrReader) or self._merges or reader.shape != self.shape:
            return False
        mine = identity(self._place)
        if mine is None:
            return reader.place.store is self._place.store and reader.place.path == self._place.path
        return mine == identity(reader.place)


def open_zarr(store: Any, path: str | None = None, storage_options: Options = None) -> Reader:
    """Return a reader of the Zarr array at a path, URL or store, or at `path` inside a group there."""
    return ZarrReader(open_array(store, path, storage_options, read_only=True))


def open_zarr_target(store: Any, path: str | None, storage_options: Options, region: Any) -> Writer:
    """Return a writer into the slices `region` of the Zarr array that exists at a path, URL or store."""
    return ZarrWriter(open_array(store, path, storage_options, read_only=False), region)
