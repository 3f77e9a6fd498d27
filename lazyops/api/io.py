"""Arrays from and to Zarr, .npy and HDF5."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from lazyops import driver
from lazyops.api.array import Array
from lazyops.api.devices import Device, moved
from lazyops.api.manipulation import stack
from lazyops.api.operands import ArrayLike, viewed
from lazyops.ir import build
from lazyops.ir.chunks import Chunks
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.node import Node
from lazyops_scheduler import storage
from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.storage import Intent, Writer
from lazyops_scheduler.storage.paths import PathLike


def from_zarr(
    store: Any,
    chunks: Chunks = "auto",
    *,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    device: Device | None = None,
) -> Array:
    """Return the Zarr array at a path, URL or store, or at `path` inside a group there. Only metadata is read."""
    return Array(moved("from_zarr", build.source(storage.open_zarr(store, path, storage_options), chunks), device))


def from_npy(path: PathLike | Iterable[PathLike], chunks: Chunks = "auto", *, device: Device | None = None) -> Array:
    """Return the array in a .npy file. Several files are stacked along a new first axis; `chunks` describes each."""
    if isinstance(path, str | bytes | os.PathLike) or not isinstance(path, Iterable):
        return Array(moved("from_npy", build.source(storage.open_npy(path), chunks), device))
    readers = [storage.open_npy(each) for each in path]
    if not readers:
        raise ValueError("from_npy: the list of paths is empty.")
    first = readers[0]
    for reader in readers:
        if reader.shape != first.shape:
            raise ShapeError(
                f"from_npy: cannot stack {first.label} of shape {first.shape} "
                f"with {reader.label} of shape {reader.shape}."
            )
    return Array(moved("from_npy", stack([Array(build.source(reader, chunks)) for reader in readers])._node, device))


def from_hdf5(path: PathLike, name: str, chunks: Chunks = "auto", *, device: Device | None = None) -> Array:
    """Return a dataset of an HDF5 file, or a variable of a NetCDF-4 file with its values as stored."""
    return Array(moved("from_hdf5", build.source(storage.open_hdf5(path, name), chunks), device))


def to_zarr(
    x: ArrayLike,
    store: Any,
    overwrite: bool = False,
    *,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    chunks: Chunks = None,
    shards: int | Sequence[int] | None = None,
    compressors: Any = "auto",
    attributes: Mapping[str, Any] | None = None,
    dimension_names: Sequence[str | None] | None = None,
    fill_value: Any = None,
    zarr_format: Literal[2, 3] | None = None,
    region: slice | Sequence[slice] | None = None,
    resume: bool = False,
    **run: Unpack[driver.RunOptions],
) -> None:
    """Compute x into a new Zarr array, which opens only once it is whole.

    `overwrite` replaces an array that is there, even one that x reads. `resume` finishes an interrupted write of the
    same expression. With `region`, x fills those slices of an array that already exists instead.
    """
    write = zarr_write(
        x,
        store,
        overwrite,
        path=path,
        storage_options=storage_options,
        chunks=chunks,
        shards=shards,
        compressors=compressors,
        attributes=attributes,
        dimension_names=dimension_names,
        fill_value=fill_value,
        zarr_format=zarr_format,
        region=region,
        resume=resume,
    )
    driver.write(write, **run)


def zarr_write(
    x: ArrayLike,
    store: Any,
    overwrite: bool,
    *,
    path: str | None,
    storage_options: Mapping[str, Any] | None,
    chunks: Chunks = None,
    shards: int | Sequence[int] | None = None,
    compressors: Any = "auto",
    attributes: Mapping[str, Any] | None = None,
    dimension_names: Sequence[str | None] | None = None,
    fill_value: Any = None,
    zarr_format: Literal[2, 3] | None = None,
    region: slice | Sequence[slice] | None = None,
    resume: bool = False,
) -> driver.Write:
    """Return the write that `to_zarr` runs. Nothing is stored yet."""
    node = viewed("to_zarr", x)
    given = {
        "chunks": chunks,
        "shards": shards,
        "attributes": None if attributes is None else dict(attributes),
        "dimension_names": dimension_names,
        "fill_value": fill_value,
        "zarr_format": zarr_format,
    }
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if compressors != "auto":
        options["compressors"] = compressors
    if region is not None:
        if unused := [*options, *["overwrite"] * overwrite, *["resume"] * resume]:
            raise ValueError(f"to_zarr: region= fills an array that exists, so it cannot go with {unused[0]}=.")
        return _filling(node, storage.open_zarr_target(store, path, storage_options, region))
    if hasattr(store, "shape"):
        raise TypeError("to_zarr: the target is an open array. Fill it with store, or with region=; or pass its path.")
    if shards is not None:
        options["shards"] = _extents(shards, node.ndim) or shards
    if chunks is not None:
        node = build.rechunk(node, options.pop("chunks"))

    def make_writer(layout: driver.Layout) -> Writer:
        # Sizes that were asked for are kept even beyond the array's own, as shards and later appends depend on them.
        steps = _extents(chunks, node.ndim) or layout.chunks
        intent = Intent(overwrite, resume, layout.digest(thorough=resume))
        return storage.NewZarr(
            store,
            layout.shape,
            layout.dtype,
            steps,
            intent,
            path=path,
            storage_options=storage_options,
            options=options,
        )

    return driver.Write(node, make_writer)


def to_npy(
    x: ArrayLike, path: PathLike, overwrite: bool = False, *, resume: bool = False, **run: Unpack[driver.RunOptions]
) -> None:
    """Compute x into a .npy file, which appears only once it is whole."""

    def make_writer(layout: driver.Layout) -> Writer:
        return storage.NewNpy(
            path, layout.shape, layout.dtype, Intent(overwrite, resume, layout.digest(thorough=resume))
        )

    driver.write(driver.Write(viewed("to_npy", x), make_writer), **run)


def to_hdf5(
    x: ArrayLike,
    path: PathLike,
    name: str,
    overwrite: bool = False,
    *,
    chunks: Sequence[int] | Literal[True] | None = None,
    compression: Any = None,
    compression_opts: Any = None,
    shuffle: bool | None = None,
    attributes: Mapping[str, Any] | None = None,
    resume: bool = False,
    **run: Unpack[driver.RunOptions],
) -> None:
    """Compute x into a dataset of an HDF5 file, keeping the rest of the file. It changes only once x is whole.

    `chunks`, `compression`, `compression_opts` and `shuffle` are h5py's. `overwrite` replaces a dataset of that name.
    """
    options = {
        "chunks": tuple(chunks) if isinstance(chunks, Sequence) else chunks,
        "compression": compression,
        "compression_opts": compression_opts,
        "shuffle": shuffle,
    }

    def make_writer(layout: driver.Layout) -> Writer:
        intent = Intent(overwrite, resume, layout.digest(thorough=resume))
        return storage.NewHDF5(path, name, layout.shape, layout.dtype, intent, options=options, attributes=attributes)

    driver.write(driver.Write(viewed("to_hdf5", x), make_writer), **run)


def _extents(sizes: Any, ndim: int) -> Extents | None:
    """Return one size for each axis, if plain positive sizes are what was given."""
    entries = sizes if isinstance(sizes, tuple | list) else (sizes,) * ndim
    plain = len(entries) == ndim and all(isinstance(size, int | np.integer) and size > 0 for size in entries)
    return tuple(map(int, entries)) if plain else None


def _filling(node: Node, writer: Writer) -> driver.Write:
    if not np.can_cast(node.dtype, writer.dtype):
        raise DTypeError(f"to_zarr: {writer.label} holds {writer.dtype}, which cannot take {node.dtype}. Use astype.")

    def checked_writer(layout: driver.Layout) -> Writer:
        if layout.shape != writer.shape:
            raise ShapeError(f"to_zarr: the region has shape {writer.shape}, and the array has shape {layout.shape}.")
        return writer

    return driver.Write(build.cast(node, writer.dtype), checked_writer)
