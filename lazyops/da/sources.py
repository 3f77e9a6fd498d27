"""Arrays over data that exists: in memory, in files, or in Dask's tasks."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import lazyops as xp
from lazyops.api.numpy.arguments import at_least_rank, in_byte_order_of, lazy, unwrap_xarray
from lazyops.array_object.array import Array
from lazyops.array_object.operands import by_value, is_lazy
from lazyops.array_object.sparse import is_sparse
from lazyops.ir.chunks import Chunks
from lazyops.kinds.csr.stored import from_group, is_sparse_group
from lazyops.kinds.masked.sources import from_source, is_masking_variable
from lazyops.kinds.opaque.sources import from_sparse
from lazyops.primitives import build
from lazyops.primitives.byte_order import with_byte_order
from lazyops_scheduler.storage import open_zarr, reader_for
from lazyops_scheduler.storage.formats import npy_stack
from lazyops_scheduler.storage.formats.zarr.arrays import ZarrReader


def from_array(
    x: Any,
    chunks: Chunks = "auto",
    name: Any = None,
    lock: Any = False,
    asarray: bool | None = None,
    fancy: bool = True,
    getitem: Callable[[Any, Any], Any] | None = None,
    meta: Any = None,
    inline_array: bool = False,
) -> Any:
    """Return a lazy array over anything with a shape, a dtype and slicing.

    Parameters
    ----------
    x : array_like
        A NumPy array is copied now, as by dask.array, unless it maps a file. `lazyops.from_array` never copies.
        A sparse array gives sparse chunks, and so does a Zarr or HDF5 group in which anndata has stored one.
    chunks : int, tuple, dict or str
        An object of an unknown kind is sliced one of these at a time.
    lock : bool or lock
        Held while an object of an unknown kind is sliced. True makes a new one.
    getitem : callable, optional
        Called as `getitem(x, slices)` in place of `x[slices]`.
    meta : array or type, optional
        A masked one says that slices of x are masked. Those of a netCDF4 variable are known to be.
    name, asarray, fancy, inline_array
        Change nothing.

    Returns
    -------
    Array

    Examples
    --------
    >>> import numpy as np, lazyops.da as da
    >>> da.from_array(np.arange(5), chunks=2).chunks
    ((2, 2, 1),)
    """
    if is_sparse_group(x):
        return from_group(x, chunks)
    if getattr(x, "chunks", None) is not None:
        x = unwrap_xarray(x)
    if is_lazy(x) or not (hasattr(x, "shape") and hasattr(x, "dtype")):
        return xp.from_array(lazy(x), chunks)
    if getitem is None and is_sparse(x):
        return from_sparse(x, chunks)
    if isinstance(chunks, tuple) and not chunks and 0 in x.shape:
        chunks = "auto"
    if getitem is None and is_masking_variable(x):
        return from_source(x, chunks, lock or None)
    if getitem is None and type(x).__name__ == "ImplicitToExplicitIndexingAdapter":  # xarray has opened a file.
        from lazyops.interop.xarray.sources import source_for

        return Array(source_for(x, chunks, lock or None))
    if getitem is None and isinstance(x, np.ndarray):
        x = by_value("from_array", x)
    node = build.source(reader_for(x, lock=lock or None, getitem=getitem), chunks)
    return Array(with_byte_order(node, np.dtype(x.dtype)))


def asarray(
    a: Any,
    allow_unknown_chunksizes: bool = False,
    dtype: Any = None,
    order: str | None = None,
    *,
    like: Any = None,
    **kwargs: Any,
) -> Any:
    """Return the array-like `a` as a lazy array of a dtype.

    `allow_unknown_chunksizes`, `order` and `like` change nothing. Other keywords, such as `chunks`, are those of
    `from_array`.
    """
    a = unwrap_xarray(a)
    if not isinstance(allow_unknown_chunksizes, bool):  # This is where NumPy takes the dtype.
        dtype = allow_unknown_chunksizes
    if is_masking_variable(a):
        x = from_array(a, **kwargs)
        return x if dtype is None else x.like(x.values.astype(dtype), x.mask)
    if isinstance(a, (list, tuple)) or np.isscalar(a):
        return in_byte_order_of(xp.asarray(a, dtype=dtype, chunks=kwargs.get("chunks", "auto")), dtype)
    return in_byte_order_of(xp.asarray(a if isinstance(a, Array) else from_array(a, **kwargs), dtype=dtype), dtype)


def asanyarray(
    a: Any, dtype: Any = None, order: str | None = None, *, like: Any = None, inline_array: bool = False
) -> Any:
    """Return `asarray(a, dtype=dtype)`. `order`, `like` and `inline_array` change nothing."""
    return asarray(a, dtype=dtype)


def array(x: Any, dtype: Any = None, ndmin: int | None = None, *, like: Any = None) -> Array:
    """Return x as a new lazy array of a dtype, with at least `ndmin` axes. `like` changes nothing."""
    return at_least_rank(ndmin or 0, asarray(x, dtype=dtype))


def from_zarr(
    url: Any,
    component: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    chunks: Chunks = None,
    name: str | None = None,
    inline_array: bool = False,
) -> Array:
    """Return the Zarr array at a path, URL or store, or at `component` in a group there, in its stored chunks.

    `url` may also be an open array. `storage_options` go to fsspec, and `chunks` replace the stored ones. `name` and
    `inline_array` change nothing.
    """
    reader = reader_for(url) if hasattr(url, "shape") else open_zarr(url, component, storage_options)
    node = build.source(reader, reader.chunks if chunks is None else chunks)
    return Array(with_byte_order(node, reader.stored_dtype) if isinstance(reader, ZarrReader) else node)


def from_npy_stack(dirname: Any, mmap_mode: str | None = "r") -> Array:
    """Return the array that `to_npy_stack` wrote in the folder `dirname`. `mmap_mode` makes no difference."""
    readers, chunks, dtype, axis = npy_stack.open_stack(dirname)
    if dtype.hasobject:
        return xp.from_dask(importlib.import_module("dask.array").from_npy_stack(dirname, mmap_mode))
    joined = xp.concat([Array(build.source(reader, -1)) for reader in readers], axis=axis)
    return Array(with_byte_order(joined.rechunk(chunks)._node, dtype))
