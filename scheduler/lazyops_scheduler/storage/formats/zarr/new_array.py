"""The writer that builds a Zarr array aside, and publishes it when it is whole."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lazyops_scheduler.errors import DTypeError, StorageError
from lazyops_scheduler.geometry.grids import Extents, Grid, Region, cell_count, touched_cells
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.formats.zarr.arrays import ChunkWriter
from lazyops_scheduler.storage.formats.zarr.drafts import (
    ArrayDraft,
    Documents,
    FolderDraft,
    SessionDraft,
    StoreDraft,
    whole_array_of,
)
from lazyops_scheduler.storage.formats.zarr.files import ChunkFiles
from lazyops_scheduler.storage.formats.zarr.groups import (
    METADATA_KEYS,
    create_groups,
    enclosing_groups,
    refresh_consolidated,
)
from lazyops_scheduler.storage.formats.zarr.library import bound_to, file_grid
from lazyops_scheduler.storage.formats.zarr.replaced import DIMENSIONS, kept_options
from lazyops_scheduler.storage.formats.zarr.stores import Options, folder_of, is_icechunk, is_shared, label_of, locate
from lazyops_scheduler.storage.paths import path_of_key
from lazyops_scheduler.storage.publish.atomic import Intent
from lazyops_scheduler.storage.publish.durability import start_flush


def _design(shape: Extents, dtype: DType, options: dict[str, Any], label: str) -> tuple[Any, Documents]:
    """Have zarr-python check the options, and return the array that it makes of them, with its metadata."""
    import numcodecs
    import zarr
    from zarr.codecs import ZstdCodec

    if dtype.kind == "O":
        raise DTypeError(f"cannot write {label}: the dtype {dtype} would have to be pickled")
    if options["zarr_format"] not in (2, 3):
        raise ValueError(f"cannot create the Zarr array {label}: zarr_format is 2 or 3, not {options['zarr_format']!r}")
    if options.get("compressors", "auto") == "auto":
        # zarr-python's own default, but with the checksum that makes a damaged chunk an error.
        zstd = ZstdCodec if options["zarr_format"] == 3 else numcodecs.Zstd
        options["compressors"] = zstd(level=0, checksum=True)
    if options["zarr_format"] == 2 and (names := options.pop("dimension_names", None)) is not None:
        if len(names) != len(shape) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"cannot create the Zarr array {label}: format 2 needs a name for each axis, not {names}")
        options["attributes"] = {**options.get("attributes", {}), DIMENSIONS: list(names)}
    stored: dict[str, Any] = {}
    try:
        array = zarr.create_array(stored, shape=shape, dtype=dtype, **options)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"cannot create the Zarr array {label}: {error}") from error
    return array, {key: stored[key].to_bytes() for key in sorted(stored, key=lambda key: key != ".zattrs")}


def _portable(documents: Documents, *, keeps_fill: bool) -> Documents:
    """Return metadata that other readers take as it is meant."""
    if ".zarray" not in documents:
        return documents
    metadata = json.loads(documents[".zarray"])
    if not keeps_fill:
        metadata["fill_value"] = None  # xarray takes format 2's fill value to mark missing data.
    if (metadata["compressor"] or {}).get("id") == "zstd":
        # TensorStore refuses this field. Each frame says that it has a checksum, so it is still verified.
        metadata["compressor"].pop("checksum", None)
    return {**documents, ".zarray": json.dumps(metadata, indent=2).encode()}


def start_flushing(folder: str, metadata: Any, grid: Grid, region: Region) -> None:
    """Have the files of a region begin their way to the disk, where they must be before they are published."""
    for cell in touched_cells(grid, region):
        path = path_of_key(folder, metadata.encode_chunk_key(cell))
        with reporting(f"write chunk {path}"), open(path, "rb", buffering=0) as file:
            start_flush(file.fileno())


class NewZarr(ChunkWriter):
    """A Zarr array that does not open until `commit`. Every chunk is stored, so its key marks it finished."""

    def __init__(
        self,
        store: Any,
        shape: Extents,
        dtype: DType,
        chunks: Extents,
        intent: Intent,
        *,
        path: str | None = None,
        storage_options: Options = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """`options` are keywords of `zarr.create_array`."""
        self.shape, self.dtype = shape, dtype
        self._target = locate(store, path, storage_options, read_only=False)
        self.label = label_of(self._target)
        if self._target.store.read_only:
            raise StorageError(f"cannot write {self.label}: its store is read-only. Pass a path, or a writable store.")
        self.portable = is_shared(self._target)
        settings = {"chunks": tuple(max(1, step) for step in chunks), **(options or {})}
        with reporting(f"write {self.label}"):
            settings["zarr_format"] = self._choose_format(settings.get("zarr_format"))
            if intent.overwrite:
                stored_at = whole_array_of(self._target)
                settings = kept_options(self._target, stored_at, len(shape), dtype, settings) | settings
        array, documents = _design(shape, dtype, settings, self.label)
        signature, folder = intent.signature(documents), folder_of(self._target)
        self._documents = _portable(documents, keeps_fill="fill_value" in settings or dtype.kind in "mM")
        self._draft: ArrayDraft
        with reporting(f"write {self.label}"):
            if folder is not None:
                self._draft = FolderDraft(folder, intent, signature)
            elif is_icechunk(self._target.store):
                self._draft = SessionDraft(self._target, intent, self._documents)
            else:
                self._draft = StoreDraft(self._target, intent, signature)
            self._done = frozenset(self._draft.stored() if self._draft.resumed else ())
        self._metadata, self._grid = array.metadata, file_grid(array)
        self._write_to(bound_to(array.metadata, self._draft.place, {"write_empty_chunks": True}))
        if not isinstance(self._chunks, ChunkFiles) and self._chunks.objects is not None:
            self._chunks.objects.claim = self._draft.claim
        self.grain = tuple((step, 0) for step in array.shards or array.chunks)

    def _choose_format(self, wanted: int | None) -> int:
        groups = list(enclosing_groups(self._target))
        if not groups:
            return wanted or 3
        group, zarr_format = groups[0]
        if wanted not in (None, zarr_format):
            raise StorageError(f"the group {label_of(group)} has Zarr format {zarr_format}, so its arrays must too")
        return zarr_format

    def begin(self) -> None:
        try:
            with reporting(f"write {self.label}"):
                self._draft.open()
        except BaseException:
            self.abort()
            raise

    def write(self, region: Region, data: Block) -> None:
        self._chunks.write(region, data)
        for folder in self.paths():
            start_flushing(folder, self._metadata, self._grid, region)

    def footprint(self, extents: Extents) -> int:
        return self._chunks.write_footprint(merges=False)

    def finished(self, region: Region) -> bool:
        cells = touched_cells(self._grid, region)
        return bool(self._done) and all(self._metadata.encode_chunk_key(cell) in self._done for cell in cells)

    def commit(self) -> None:
        with reporting(f"write {self.label}"):
            # A missing chunk would read as the fill value, and nobody would know.
            expected = 0 if 0 in self.shape else cell_count(self._grid)
            found = sum(key not in METADATA_KEYS and not key.endswith(".partial") for key in self._draft.stored())
            if found != expected:
                raise StorageError(f"cannot publish {self.label}: {found} of its {expected} chunks are stored")
            create_groups(self._target, self._metadata.zarr_format)
            self._draft.publish(self._documents)
        with reporting(f"update the consolidated metadata above {self.label}, which is written"):
            refresh_consolidated(self._target)

    def abort(self) -> None:
        # The store that failed the write may fail this too, and the first error is the one to report.
        with suppress(Exception):
            self._draft.abandon()

    def paths(self) -> tuple[str, ...]:
        folder = folder_of(self._draft.place)
        return () if folder is None else (folder,)
