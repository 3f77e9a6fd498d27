"""Writing arrays, now or when a Delayed is computed."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

from dask.delayed import Delayed

import lazyops as xp
from lazyops.api.array import Array
from lazyops.da.arguments import lazy
from lazyops.driver import RunOptions
from lazyops.interop.dask_collection import delayed_run
from lazyops.ir.errors import ShapeError


def _run_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Take the keywords that say how to run out of the others."""
    keywords.pop("optimize_graph", None)
    return {name: keywords.pop(name) for name in RunOptions.__optional_keys__ if name in keywords}


def _store(sources: list[Array], targets: list[Any], regions: list[Any], lock: Any, **run: Any) -> None:
    targets = [target.compute() if isinstance(target, Delayed) else target for target in targets]
    cast = [x.astype(getattr(target, "dtype", x.dtype)) for x, target in zip(sources, targets, strict=True)]
    xp.store(cast, targets, regions=regions, lock=lock, **run)


def _now_or_later(op: str, write: Callable[..., None], run: dict[str, Any], compute: bool, return_stored: bool) -> Any:
    if compute:
        return write(**run)
    if return_stored:
        raise ValueError(f"{op}: return_stored=True needs compute=True. Open the target once it is written.")
    return delayed_run(lambda **where: write(**{**where, **run}))


def store(
    sources: Any,
    targets: Any,
    lock: Any = True,
    regions: Any = None,
    compute: bool = True,
    return_stored: bool = False,
    load_stored: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Compute arrays into targets that exist, in one run.

    Parameters
    ----------
    sources : Array, or a list of them
        Each is converted to its target's dtype.
    targets : array_like or Delayed, or a list of them
        NumPy, Zarr or HDF5 arrays, or anything with a shape, a dtype and slice assignment. A target may be a source.
    lock : bool or lock
        Guards targets of unknown kinds. Writes to the others never collide.
    regions : tuple of slices, or a list of them, optional
    compute : bool
        If false, nothing is written until the result is computed.
    return_stored : bool
        Return arrays that read what was written. It needs `compute=True`.
    **kwargs
        `scheduler`, `num_workers`, `memory` and `progress`.

    Returns
    -------
    None, a Delayed, or the stored arrays

    Examples
    --------
    >>> import numpy as np, lazyops.da as da
    >>> target = np.zeros(4)
    >>> later = da.store(da.ones(2), target, regions=(slice(1, 3),), compute=False)
    >>> later.compute(), target
    (None, array([0., 1., 1., 0.]))
    """
    several = isinstance(sources, (list, tuple))
    arrays = [lazy(x).copy() for x in (sources if several else [sources])]
    places = list(targets) if several else [targets]
    windows = regions if isinstance(regions, list) else [regions] * len(arrays)
    if not len(arrays) == len(places) == len(windows):
        raise ShapeError(f"store: there are {len(arrays)} arrays, {len(places)} targets and {len(windows)} regions.")
    kwargs.pop("optimize_graph", None)
    write = functools.partial(_store, arrays, places, windows, lock)
    later = _now_or_later("store", write, kwargs, compute, return_stored)
    if not return_stored:
        return later
    stored = tuple(
        xp.from_array(target)[window or ()].rechunk(x.chunks)
        for x, target, window in zip(arrays, places, windows, strict=True)
    )
    return stored if several else stored[0]


def to_zarr(
    arr: Any,
    url: Any,
    component: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    region: Any = None,
    compute: bool = True,
    return_stored: bool = False,
    mode: str = "a",
    **kwargs: Any,
) -> Any:
    """Compute an array into Zarr.

    Parameters
    ----------
    arr : Array
    url : path, URL, store or zarr.Array
        An open array is filled, as by `store`. Anything else gets a new array, which opens only once it is whole.
    component : str, optional
        The new array's path within the store.
    region : tuple of slices, optional
        The part to fill of an array that exists.
    compute, return_stored : bool
        As for `store`. With `compute=False`, not even the metadata is written until the result is computed.
    mode : str
        "w" replaces an array that is there, as does `overwrite=True`.
    **kwargs
        `dtype`, and the keywords of `lazyops.to_zarr`.

    Returns
    -------
    None, a Delayed, or the stored array

    Examples
    --------
    >>> import zarr, lazyops.da as da
    >>> da.arange(5, chunks=2).to_zarr(zarr.storage.MemoryStore(), return_stored=True).chunks
    ((2, 2, 1),)
    """
    if hasattr(url, "shape"):
        return store(arr, url, regions=region, compute=compute, return_stored=return_stored, **kwargs)
    if mode not in ("a", "w", "w-", "r+"):
        raise ValueError(f"to_zarr: mode must be 'a', 'w', 'w-' or 'r+', not {mode!r}.")
    x, run = lazy(arr), _run_options(kwargs)
    x = x.astype(kwargs.pop("dtype", x.dtype)).copy()
    place = {"path": component or kwargs.pop("name", None), "storage_options": storage_options}
    overwrite = kwargs.pop("overwrite", False) or mode == "w"
    write = functools.partial(xp.to_zarr, x, url, overwrite, region=region, **place, **kwargs)
    later = _now_or_later("to_zarr", write, run, compute, return_stored)
    return xp.from_zarr(url, **place)[region or ()].rechunk(x.chunks) if return_stored else later


def to_hdf5(filename: Any, *args: Any, chunks: Any = True, **kwargs: Any) -> None:
    """Compute arrays into datasets of an HDF5 file, in one run.

    `args` are a dataset's path and an array, or one dict of those. A dataset that exists must have the array's shape,
    and is filled in place. `chunks=True` stores the array's own chunks. Other keywords are h5py's.
    """
    if len(args) == 2 and isinstance(args[0], str):
        args = ({args[0]: args[1]},)
    if len(args) != 1 or not isinstance(args[0], Mapping):
        raise ValueError("to_hdf5: give a dataset's path and an array, or a dict of arrays by path.")
    arrays, run = {path: lazy(x) for path, x in args[0].items()}, _run_options(kwargs)
    with importlib.import_module("h5py").File(filename, "a") as file:
        datasets = [
            file.require_dataset(
                path, x.shape, x.dtype, chunks=(x.chunksize or None) if chunks is True else chunks, **kwargs
            )
            for path, x in arrays.items()
        ]
        xp.store(list(arrays.values()), datasets, **run)


def to_npy_stack(dirname: Any, x: Any, axis: int = 0) -> None:
    """Compute an array into a folder, in dask.array's format: one .npy file for each chunk along an axis."""
    array = lazy(x)
    whole = array.rechunk([sizes if each == axis else -1 for each, sizes in enumerate(array.chunks)])
    importlib.import_module("dask.array").to_npy_stack(dirname, xp.to_dask(whole), axis)
