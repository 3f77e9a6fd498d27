"""A Zarr group that another library lays out and lazyops fills. Readers see the change only once it is whole."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Region, cell_region, pieces, subscript, through, touched_cells
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.formats.zarr.arrays import ZarrWriter
from lazyops_scheduler.storage.formats.zarr.chunk_writes import replace_chunk
from lazyops_scheduler.storage.formats.zarr.drafts import ArrayDraft, FolderDraft, StoreDraft
from lazyops_scheduler.storage.formats.zarr.groups import create_groups
from lazyops_scheduler.storage.formats.zarr.internals import config_of, wait
from lazyops_scheduler.storage.formats.zarr.library import bound_to, file_grid, retrying
from lazyops_scheduler.storage.formats.zarr.new_array import start_flushing
from lazyops_scheduler.storage.formats.zarr.stores import folder_of, is_icechunk, is_remote, is_shared, label_of
from lazyops_scheduler.storage.formats.zarr.withholding import WithholdingStore
from lazyops_scheduler.storage.paths import EMPTY_FOLDER, NOTHING, kind_of, path_of_key
from lazyops_scheduler.storage.publish.atomic import Intent, displaced_copy
from lazyops_scheduler.storage.transport.objects import Objects, together

_EMPTY = ".empty.partial"
"""After a chunk's key in a draft, it marks a finished chunk that is left out, as it holds only the fill value."""


class _GroupInFolder(FolderDraft):
    def _target_exists(self) -> bool:
        folder = displaced_copy(self._target) or self._target
        exists = kind_of(folder) not in (NOTHING, EMPTY_FOLDER)
        if exists and not (self._overwrite and os.path.isdir(folder)):
            raise StorageError(f"{folder} already exists")
        return exists


class _GroupInStore(StoreDraft):
    recovers = True

    def _check_target(self, node_type: str | None, earlier: dict[str, Any], overwrite: bool) -> None:
        if not overwrite and (node_type or (not earlier and self._objects.keys())):
            raise StorageError(f"{self._label} already exists")


def can_withhold(root: Any) -> bool:
    """Return whether a place is a folder or an object store. Icechunk shows nothing before its own commit."""
    store = root.store
    is_lasting = folder_of(root) is not None or (is_remote(root) and is_shared(root) and not is_icechunk(store))
    return bool(is_lasting and store.supports_deletes and store.supports_listing and not store.read_only)


def group_draft(target: Any, intent: Intent) -> ArrayDraft:
    """Return the draft of a group that is to take a place, or raise StorageError if it cannot have one."""
    folder, signature = folder_of(target), intent.signature()
    return _GroupInStore(target, intent, signature) if folder is None else _GroupInFolder(folder, intent, signature)


@contextmanager
def withheld(root: Any, path: str, draft: ArrayDraft | None, resume: bool) -> Iterator[WithholdingStore]:
    """Give a store in which to write the group at a path, and publish it on leaving. Without a draft it is added to."""
    target = root / path
    store = WithholdingStore(root, target.path.removeprefix(root.path).lstrip("/"), draft and draft.place)
    store.resumable, store.resumed = resume, draft is not None and draft.resumed
    try:
        if draft is not None:
            with reporting(f"write {label_of(target)}"):
                draft.open()
        yield store
        documents = store.release()
        with reporting(f"write {label_of(target)}"):
            if documents:
                create_groups(target, 3 if any(key.endswith("zarr.json") for key in documents) else 2)
            if draft is not None:
                if resume:
                    Objects(draft.place).delete([key for key in draft.stored() if key.endswith(_EMPTY)])
                draft.publish(documents)
            else:
                for key, document in documents.items():
                    Objects(target).put(key, document)
    except BaseException:
        # The store that failed the write may fail this too, and the first error is the one to report.
        with suppress(Exception):
            if draft is not None:
                draft.abandon()
        raise


def consolidate(root: Any, zarr_format: Any) -> None:
    """Give the group at a place a copy of all the metadata under it."""
    import zarr

    with reporting(f"consolidate the metadata of {label_of(root)}, which is written"):
        zarr.consolidate_metadata(retrying(root).store, path=root.path, zarr_format=zarr_format)


class VariableWriter(ZarrWriter):
    """An array of such a group. Chunks that hold only the fill value are left out if its configuration says so."""

    def __init__(self, array: Any, region: Any = None) -> None:
        store, config = array.store, config_of(array)
        self._is_drafted = isinstance(store, WithholdingStore) and store.draft is not None
        self._marks_empty = self._is_drafted and store.resumable
        if isinstance(store, WithholdingStore):
            array = bound_to(array.metadata, store.place_of(array.path), config)
            if folder := folder_of(array.store_path):
                os.makedirs(folder, exist_ok=True)
        super().__init__(array, region)
        self._metadata, self._grid = array.metadata, file_grid(array)
        with reporting(f"write {self.label}"):
            stored = Objects(self._place).keys() if self._is_drafted and store.resumed else ()
        self._done = frozenset(key.removesuffix(_EMPTY) for key in stored)
        keeps_empty = config.write_empty_chunks or array.fill_value is None or self.dtype.kind not in "biufcmM"
        self._fill = None if keeps_empty or not store.supports_deletes else np.array(array.fill_value, self.dtype)

    def write(self, region: Region, data: Block) -> None:
        parts, empty = {}, set()
        for cell, _, place in pieces(self._grid, through(self._window, region)) if self._fill is not None else ():
            key, values = self._metadata.encode_chunk_key(cell), data[subscript(place)]
            parts[key] = through(region, place), values
            if self._is_empty(values) and values.shape == tuple(map(len, cell_region(self._grid, cell))):
                empty.add(key)
        if empty and (self._is_drafted or self._removed(empty)):
            for key in parts.keys() - empty:
                self._store(*parts[key])
            if self._marks_empty:
                self._mark(empty)
        else:
            self._store(region, data)

    def finished(self, region: Region) -> bool:
        cells = touched_cells(self._grid, through(self._window, region))
        return bool(self._done) and all(self._metadata.encode_chunk_key(cell) in self._done for cell in cells)

    def disturbs(self, reader: Reader) -> bool:
        return not self._is_drafted and super().disturbs(reader)

    def _is_empty(self, values: Block) -> bool:
        fill = np.asarray(self._fill)

        def is_fill(part: Block) -> bool:
            if fill.dtype.kind == "f" and np.isnan(fill):
                return bool(np.isnan(part).all())
            bits = np.dtype((np.void, fill.itemsize))  # Unlike ==, this tells -0.0 from 0.0.
            return bool((part.view(bits) == fill.view(bits)).all())

        return is_fill(values[subscript((range(1),) * values.ndim)]) and is_fill(values)

    def _mark(self, keys: set[str]) -> None:
        with reporting(f"write {self.label}"):
            if self._folder is None:
                objects = Objects(self._place)
                wait(together(objects.upload(key + _EMPTY, b"") for key in keys))
            else:
                for key in keys:
                    replace_chunk(self._folder, path_of_key(self._folder, key + _EMPTY), lambda *_: None, merges=False)

    def _removed(self, keys: set[str]) -> bool:
        """Remove what earlier writes left of some chunks, and return whether that is allowed."""
        with reporting(f"write {self.label}"):
            try:
                Objects(self._place).delete(keys)
            except PermissionError:
                return False
        return True

    def _store(self, region: Region, data: Block) -> None:
        super().write(region, data)
        if self._is_drafted and self._folder is not None:
            start_flushing(self._folder, self._metadata, self._grid, region)
