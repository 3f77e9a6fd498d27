"""Arrays from and to Zarr, .npy and HDF5."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from lazyops import driver
from lazyops.api.standard.manipulation import stack
from lazyops.array_object.array import Array
from lazyops.array_object.devices import Device, moved
from lazyops.array_object.operands import ArrayLike, viewed
from lazyops.ir.chunks import Chunks
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.node import Node
from lazyops.primitives import build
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
    """Return a Zarr array as a lazy array. Only its metadata is read now.

    Parameters
    ----------
    store : path, URL, Zarr store, zarr.Group or zarr.Array
        Where the array is, in format 2 or 3. A URL such as "s3://bucket/a.zarr" is opened with fsspec.
    chunks : int, tuple, dict or str
        The chunks of the result, in any form that `rechunk` takes. "auto" joins stored chunks up to
        `lazyops.chunk-size`. They have no bearing on how the store is read.
    path : str, optional
        The array's name inside a group at `store`.
    storage_options : mapping, optional
        Credentials and other options of a URL's file system.
    device : Device, optional
        Where the array lives. The default is the CPU.

    Returns
    -------
    Array
        The values as stored, in native byte order. A missing chunk reads as the fill value.

    Raises
    ------
    StorageError
        If there is no array there. A run raises it for a damaged chunk, a denied request, or a replaced array.

    Examples
    --------
    >>> xp.to_zarr(xp.arange(6), "counts.zarr", chunks=2, overwrite=True)
    >>> xp.from_zarr("counts.zarr")[1:4].compute()
    array([1, 2, 3])
    """
    return Array(moved("from_zarr", build.source(storage.open_zarr(store, path, storage_options), chunks), device))


def from_npy(path: PathLike | Iterable[PathLike], chunks: Chunks = "auto", *, device: Device | None = None) -> Array:
    """Return the array in a .npy file, or in several, as a lazy array. Only headers are read now.

    Parameters
    ----------
    path : path or iterable of paths
        A local file. Several files of one shape are stacked along a new first axis.
    chunks : int, tuple, dict or str
        The chunks of each file's array, in any form that `rechunk` takes.
    device : Device, optional
        Where the array lives. The default is the CPU.

    Returns
    -------
    Array
        The values in native byte order. Tasks read the parts that they need, and nothing is ever unpickled.

    Examples
    --------
    >>> np.save("row.npy", [1, 2])
    >>> xp.from_npy(["row.npy", "row.npy"]).compute()
    array([[1, 2],
           [1, 2]])
    """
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


def from_hdf5(
    path: PathLike,
    name: str,
    chunks: Chunks = "auto",
    *,
    storage_options: Mapping[str, Any] | None = None,
    device: Device | None = None,
) -> Array:
    """Return a dataset of an HDF5 file, or a variable of a NetCDF file, as a lazy array. HDF5 needs h5py.

    Parameters
    ----------
    path : path or URL
        A local file, or an object such as "s3://bucket/a.nc". It is open only during each read.
    name : str
        The dataset's path inside the file, such as "/ocean/temperature".
    chunks : int, tuple, dict or str
        The chunks of the result, in any form that `rechunk` takes. "auto" joins stored chunks.
    storage_options : mapping, optional
        Credentials and other options of a URL's file system.
    device : Device, optional
        Where the array lives. The default is the CPU.

    Returns
    -------
    Array
        The values as stored: `_FillValue`, `scale_factor` and `add_offset` are not applied.

    Notes
    -----
    NetCDF-3 and NetCDF-4 files are read. One in the CDF-5 format raises StorageError, which says how to open it.

    Examples
    --------
    >>> xp.to_hdf5(xp.arange(3), "run.h5", "steps", overwrite=True)
    >>> xp.from_hdf5("run.h5", "steps").compute()
    array([0, 1, 2])
    """
    return Array(moved("from_hdf5", build.source(storage.open_hdf5(path, name, storage_options), chunks), device))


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
    """Compute an array into a new Zarr array, which opens only once it is whole.

    Unlike dask.array's, this always runs at once. Use `submit` not to wait.

    Parameters
    ----------
    x : array_like
        The array to write.
    store : path, URL, Zarr store or zarr.Group
        Where to write it. In an Icechunk session, publishing is left to the session's commit.
    overwrite : bool
        Whether to replace an array that is there, even one that `x` reads. A group is never replaced. An array with
        named dimensions passes on its names, attributes and fill value, unless others are given.
    path : str, optional
        The array's name inside a group at `store`. Missing groups are created.
    storage_options : mapping, optional
        Credentials and other options of a URL's file system.
    chunks : int, tuple, dict or str, optional
        The stored chunks, in any form that `rechunk` takes. The default is those of `x`, made regular.
    shards : int or sequence of int, optional
        The extents of a file that holds several chunks, each a multiple of the chunk's. One task writes a whole shard.
    compressors : codec, sequence of codecs or None
        As in `zarr.create_array`. The default is zstd with a checksum, and None stores the bytes as they are.
    attributes : mapping, optional
        Attributes of the array, which JSON must be able to hold.
    dimension_names : sequence of str, optional
        A name for each axis, as xarray needs.
    fill_value : scalar, optional
        The fill value to record. Every chunk is stored, whatever it holds.
    zarr_format : {2, 3}, optional
        The default is that of the enclosing group, or else 3.
    region : slice or sequence of slices, optional
        Fill these slices of an array that exists, instead of making one. They need not align with its chunks.
    resume : bool
        Whether to keep the finished part of an interrupted write of the same expression, and to leave this one's
        work after an error. Pass it on the first attempt too.
    **run
        The options of every run: `scheduler`, `num_workers`, `memory` and `progress`.

    Raises
    ------
    StorageError
        If the target exists and may not be replaced, or cannot be written.

    Notes
    -----
    Consolidated metadata above the array is brought up to date. If no `chunks` are given and those of `x` do not fit
    the budget, smaller ones are stored.

    When a variable with named dimensions is replaced, packing attributes such as `scale_factor` are dropped if the kind
    of dtype changes, as from integer to float. Floats replace scaled floats only if `attributes` is given, since they
    might be decoded or not.

    Examples
    --------
    >>> xp.to_zarr(xp.zeros((2, 4)), "field.zarr", chunks=(1, 4), dimension_names=["y", "x"], overwrite=True)
    >>> xp.to_zarr(xp.ones((2, 1)), "field.zarr", region=np.s_[:, 1:2])
    >>> xp.from_zarr("field.zarr").compute()
    array([[0., 1., 0., 0.],
           [0., 1., 0., 0.]])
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
        flags = [name for name, is_set in (("overwrite", overwrite), ("resume", resume)) if is_set]
        if unused := [*options, *flags]:
            raise ValueError(f"to_zarr: region= fills an array that exists, so it cannot go with {unused[0]}=.")
        return _region_write(node, storage.open_zarr_target(store, path, storage_options, region))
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
    """Compute an array into one .npy file, which appears only once it is whole.

    Parameters
    ----------
    x : array_like
        The array to write, in C order. It need not fit in memory.
    path : path
        A local file. Unlike `numpy.save`, this adds no suffix.
    overwrite : bool
        Whether to replace a .npy file that is there, even one that `x` reads.
    resume : bool
        Whether to keep the finished part of an interrupted write of the same expression, and to leave this one's
        work after an error. Pass it on the first attempt too.
    **run
        The options of every run: `scheduler`, `num_workers`, `memory` and `progress`.

    Examples
    --------
    >>> xp.to_npy(xp.arange(4) ** 2, "squares.npy", overwrite=True)
    >>> np.load("squares.npy")
    array([0, 1, 4, 9])
    """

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
    """Compute an array into a dataset of an HDF5 file. The file changes only once the dataset is whole.

    The rest of the file is kept, at the cost of copying it, so it must not be open for writing. This needs h5py.

    Parameters
    ----------
    x : array_like
        The array to write.
    path : path
        A local file, which is made if it does not exist.
    name : str
        The dataset's path inside the file. Missing groups are created.
    overwrite : bool
        Whether to replace a dataset of that name.
    chunks : sequence of int or True, optional
        The stored chunks, or True to let h5py choose. By default the dataset is contiguous.
    compression, compression_opts, shuffle : optional
        As in h5py's `create_dataset`. Tasks compress with gzip or zstd, and one thread does with any other filter.
    attributes : mapping, optional
        Attributes of the dataset.
    resume : bool
        Whether to keep the finished part of an interrupted write of the same expression, and to leave this one's
        work after an error. Pass it on the first attempt too.
    **run
        The options of every run: `scheduler`, `num_workers`, `memory` and `progress`.

    Notes
    -----
    With a filter other than gzip or zstd, the dataset is first written uncompressed. No NetCDF dimensions are written:
    for those, use xarray's `to_netcdf`.

    Examples
    --------
    >>> xp.to_hdf5(xp.eye(3), "model.h5", "weights", overwrite=True, compression="gzip")
    >>> xp.from_hdf5("model.h5", "weights").shape
    (3, 3)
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


def _region_write(node: Node, writer: Writer) -> driver.Write:
    if not np.can_cast(node.dtype, writer.dtype):
        raise DTypeError(f"to_zarr: {writer.label} holds {writer.dtype}, which cannot take {node.dtype}. Use astype.")

    def checked_writer(layout: driver.Layout) -> Writer:
        if layout.shape != writer.shape:
            raise ShapeError(f"to_zarr: the region has shape {writer.shape}, and the array has shape {layout.shape}.")
        return writer

    return driver.Write(build.cast(node, writer.dtype), checked_writer)
