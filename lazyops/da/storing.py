"""Writing arrays, now or when a Delayed is computed."""

from __future__ import annotations

import functools
import importlib
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.base
import numpy as np
from dask.delayed import Delayed
from numpy.lib.array_utils import normalize_axis_index

import lazyops as xp
from lazyops import driver
from lazyops.api.io.files import zarr_write
from lazyops.api.io.storing import checked_writes
from lazyops.api.numpy.arguments import lazy
from lazyops.array_object.array import Array
from lazyops.array_object.operands import viewed
from lazyops.driver import RunOptions
from lazyops.interop.dask.batches import DeferredWrite, Writes
from lazyops.interop.dask.calls import write_now_or_later
from lazyops.interop.dask.internals import array_of_graph
from lazyops.ir.errors import ShapeError
from lazyops.primitives.byte_order import ordered_dtype
from lazyops_scheduler.storage import writer_for
from lazyops_scheduler.storage.formats.npy_stack import NewNpyStack


def _run_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Take the keywords that say how to run out of the others."""
    keywords.pop("optimize_graph", None)
    return {name: keywords.pop(name) for name in RunOptions.__optional_keys__ if name in keywords}


@dataclass(frozen=True, eq=False)
class _Window:
    """The part of a target that any region selects, with the shape and dtype of the array that fills it."""

    target: Any
    positions: tuple[Any, ...]
    """For each axis, a range or a list."""
    dtype: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.positions))

    def _key(self, key: Any) -> tuple[Any, ...]:
        parts = [own[part] for own, part in zip(self.positions, key, strict=True)]
        return tuple(
            slice(p.start, p.stop, p.step if p.step > 1 else None) if isinstance(p, range) and p.step > 0 else list(p)
            for p in parts
        )

    def __getitem__(self, key: Any) -> Any:
        return self.target[self._key(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.target[self._key(key)] = value


def _window(x: Array, target: Any, region: Any) -> _Window:
    lengths: Any = getattr(target, "shape", x.shape if region is None else (sys.maxsize,) * x.ndim)
    parts: Any = itertools.zip_longest(lengths, region or (), fillvalue=slice(None))
    positions = [range(length)[part] if isinstance(part, slice) else list(part) for length, part in parts]
    if not hasattr(target, "shape"):
        positions = [own[:length] for own, length in zip(positions, x.shape, strict=True)]
    return _Window(target, tuple(positions), getattr(target, "dtype", x.dtype))


def _is_contiguous_region(target: Any, region: Any) -> bool:
    """Return whether `lazyops.store` takes a target and its region as they are."""
    if not hasattr(target, "shape"):
        return False
    parts = region if isinstance(region, tuple) else (region,)
    return region is None or all(isinstance(part, slice) and part.step in (None, 1) for part in parts)


class _Store(NamedTuple):
    """One array of a call of `store`."""

    source: Array
    target: Any
    region: Any
    lock: Any
    wanted: bool
    """Whether the target is to be returned."""


def _stores(calls: Sequence[Sequence[_Store]]) -> Writes:
    """Return the writes of some calls. The result for each array is its target, made if it was Delayed, or nothing."""
    stores = list(itertools.chain(*calls))
    made = iter(dask.base.compute(*(each.target for each in stores if isinstance(each.target, Delayed))))
    targets = [next(made) if isinstance(each.target, Delayed) else each.target for each in stores]
    writes = [
        (target, region) if _is_contiguous_region(target, region) else (_window(x, target, region), None)
        for (x, _, region, *_), target in zip(stores, targets, strict=True)
    ]
    # A target of an unknown kind may encode what it is given, as a NetCDF variable packs floats into its integers.
    cast = [
        each.source if isinstance(target, Array) or writer_for(target).opaque else each.source.astype(target.dtype)
        for each, (target, _) in zip(stores, writes, strict=True)
    ]
    places, regions = [target for target, _ in writes], [region for _, region in writes]
    checked = checked_writes(cast, places, "write", regions, [each.lock for each in stores], targets_convert=True)
    results = (target if each.wanted else np.empty(0) for each, target in zip(stores, targets, strict=True))
    return checked, lambda: [list(itertools.islice(results, len(call))) for call in calls]


def _new_arrays(writes: Sequence[tuple[driver.Write, Callable[[], Any] | None]]) -> Writes:
    """Return some writes. The result of each is its array, if it comes with a function to open that."""
    return [write for write, _ in writes], lambda: [None if opened is None else opened() for _, opened in writes]


def _read_back(x: Array, target: Any, region: Any) -> Array:
    """Return an array that reads what was written of x into a target, which is a Delayed if that is still to do."""
    if not isinstance(target, Delayed):
        return xp.from_array(target if region is None else _window(x, target, region), x.chunks)
    blank = xp.empty_like(x)

    def read(written: Any, block_info: Any) -> Any:
        key = tuple(slice(*span) for span in block_info[None]["array-location"])
        return np.asarray(_window(blank, written, region)[key], blank.dtype)

    return xp.map_blocks(read, target, dtype=x.dtype, chunks=x.chunks, name="stored")


class _Target(np.ndarray[Any, Any]):
    """Stands for chunks that are targets and not values, so that only dask.array's own code gets them."""


def _of_targets(stored: Any) -> Any:
    meta = np.empty((0,) * stored.ndim, stored.dtype).view(_Target)
    return array_of_graph(stored.dask, stored.name, stored.chunks, meta)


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
        Each is converted to its target's dtype, which a target of an unknown kind is left to do itself.
    targets : array_like or Delayed, or a list of them
        NumPy, Zarr or HDF5 arrays, or anything with a shape, a dtype and slice assignment. A target may be a source.
    lock : bool or lock
        Guards targets of unknown kinds. Writes to the others never collide.
    regions : tuple of slices, or a list of them, optional
    compute : bool
        If false, nothing is written until the result is computed. All that goes to one `dask.compute` shares a run.
    return_stored : bool
        Return arrays that read what was written.
    load_stored : bool, optional
        If this and `compute` are false, the chunks of those are the targets as each task left them, which is how
        Icechunk collects its changes. Such arrays are dask.array's, and so are the tasks that write.
    **kwargs
        `scheduler`, `num_workers`, `memory` and `progress`.

    Returns
    -------
    None, a Delayed, or the stored arrays
        The Delayed can be unpacked into one for each array. Computing any of them writes all.

    Examples
    --------
    >>> import numpy as np, lazyops.da as da
    >>> target = np.zeros(4)
    >>> later = da.store(da.ones(2), target, regions=(slice(1, 3),), compute=False)
    >>> _ = later.compute()
    >>> target
    array([0., 1., 1., 0.])
    """
    several = isinstance(sources, (list, tuple))
    arrays = [lazy(x).copy() for x in (sources if several else [sources])]
    places = list(targets) if several else [targets]
    windows = regions if isinstance(regions, list) else [regions] * len(arrays)
    if not len(arrays) == len(places) == len(windows):
        raise ShapeError(f"store: there are {len(arrays)} arrays, {len(places)} targets and {len(windows)} regions.")
    kwargs.pop("optimize_graph", None)
    if return_stored and load_stored is False and not compute:
        chunked = list(map(xp.to_dask, arrays))
        made = importlib.import_module("dask.array").store(
            chunked, places, lock, windows, compute=False, return_stored=True, load_stored=False
        )
        return tuple(map(_of_targets, made)) if len(arrays) > 1 else _of_targets(made)
    call = [_Store(*each, lock, return_stored) for each in zip(arrays, places, windows, strict=True)]
    written = write_now_or_later(DeferredWrite(_stores, call, kwargs), compute, len(call))
    if return_stored:
        stored = tuple(_read_back(x, written[place], windows[place]) for place, x in enumerate(arrays))
        return stored if len(stored) > 1 else stored[0]
    return None if compute else written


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
    place: dict[str, Any] = {"path": component or kwargs.pop("name", None), "storage_options": storage_options}
    overwrite = kwargs.pop("overwrite", False) or mode == "w"
    write = zarr_write(x, url, overwrite, region=region, **place, **kwargs)
    opened = functools.partial(importlib.import_module("zarr").open_array, url, mode="r", **place)
    item = write, opened if return_stored else None
    written = write_now_or_later(DeferredWrite(_new_arrays, item, run), compute)
    return _read_back(x, written, region) if return_stored else written


def to_hdf5(filename: Any, *args: Any, chunks: Any = True, **kwargs: Any) -> None:
    """Compute arrays into datasets of the HDF5 file `filename`, in one run.

    `args` are a dataset's path and an array, or one dict of those. A dataset that exists must have the array's shape,
    and is filled in place. `chunks=True` stores the array's own chunks. `kwargs` are run options, or else h5py's.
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
    """Compute x into the folder `dirname`, in dask.array's format: one .npy file for each chunk along an axis.

    The files are written aside and renamed at the end, so x may read those that it replaces.
    """
    array = lazy(x)
    axis = normalize_axis_index(axis, array.ndim)
    whole = array.rechunk([sizes if each == axis else -1 for each, sizes in enumerate(array.chunks)])
    node = viewed("to_npy_stack", whole)
    stored = node.dtype if (noted := ordered_dtype(node)) is None else noted
    driver.write(driver.Write.into(node, NewNpyStack(dirname, whole.chunks, stored, axis)))
