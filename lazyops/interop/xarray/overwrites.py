"""Refusing xarray's mode="w" where it would delete the data to be written, which it does before it reads any."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any

import xarray as xr
from fsspec.core import strip_protocol

from lazyops.array_object.array import Array
from lazyops.array_object.operands import is_dask_array
from lazyops.interop.dask.layers import ArrayLayer
from lazyops.interop.xarray.contents import variables_of
from lazyops.ir.leaves import Source
from lazyops.ir.walk import topological
from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.runtime.store import BufferReader
from lazyops_scheduler.storage import Reader
from lazyops_scheduler.storage.arrays.sliced import SlicedReader
from lazyops_scheduler.storage.formats.zarr.arrays import ZarrReader
from lazyops_scheduler.storage.formats.zarr.stores import encloses, label_of, place_of
from lazyops_scheduler.storage.paths import is_url


def _sources(data: Any) -> Iterator[Any]:
    """Yield the Zarr places and the local paths that an array, a reader or a wrapper is known to read."""
    import zarr

    if isinstance(data, Array):
        for node in topological([data._node]):
            if isinstance(node, Source):
                yield from _sources(node.params.reader)
    elif isinstance(data, ZarrReader):
        yield data.place
    elif isinstance(data, SlicedReader):
        yield from _sources(data.obj)
    elif isinstance(data, BufferReader):
        for collection in data.contents.foreign.collections if data.contents.foreign else ():
            yield from _sources(collection)
    elif isinstance(data, Reader):
        yield from data.paths()
    elif is_dask_array(data):
        for layer in data.dask.layers.values():
            if isinstance(layer, ArrayLayer):
                yield from _sources(Array(layer.node))
            elif layer.is_materialized():
                for value in layer.values():
                    yield from _sources(value)
    elif isinstance(data, zarr.Array):
        yield data.store_path
    elif type(data).__name__ == "ZarrArrayWrapper":
        yield data.get_array().store_path
    elif isinstance(data, xr.backends.BackendArray):
        yield from _opened_files(getattr(data, "datastore", None))
    elif type(data).__module__.startswith("xarray.") and hasattr(data, "array"):
        yield from _sources(data.array)


def _opened_files(datastore: Any) -> Iterator[str]:
    """Yield the local file of one of xarray's NetCDF stores, which may have been given a path or an open file."""
    given = getattr(getattr(datastore, "_manager", None), "_args", ())
    for file in getattr(datastore, "_filename", None), *given[:1]:
        name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
        if isinstance(name, str | os.PathLike) and os.path.isfile(name):
            yield os.fspath(name)


def _referenced_files(system: Any) -> set[str]:
    """Return the local files that hold the chunks of a file system of kerchunk references, if those are in memory."""
    references = getattr(getattr(system, "sync_fs", system), "references", None)
    if not isinstance(references, dict):
        return set()
    urls = {entry[0] for entry in references.values() if isinstance(entry, list | tuple) and entry[0]}
    return set(filter(os.path.isfile, (strip_protocol(url) for url in urls if not is_url(url))))


def refuse_deleting_sources(function: str, labelled: Any, targets: list[Any]) -> None:
    """Raise if emptying any of some places would delete data that an object reads."""
    sources = [place_of(source) for variable in variables_of(labelled) for source in _sources(variable._data)]
    systems = {id(system): system for source in sources if (system := getattr(source.store, "fs", None)) is not None}
    sources += [place_of(file) for system in systems.values() for file in _referenced_files(system)]
    for target in targets:
        for source in sources:
            if encloses(target, source):
                raise StorageError(
                    f"{function}: mode='w' would delete {label_of(source)} before it is read, so nothing was changed. "
                    "Write to another path, or call load() first if the data fits in memory. In Zarr, mode='r+' "
                    "updates variables in place."
                )


def arguments(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    """Return every argument of a call by name."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments


def absolute(target: Any) -> Any:
    """Return a target as xarray takes it, which cancels ".." without looking at symbolic links."""
    is_path = isinstance(target, str | os.PathLike) and "://" not in str(target) and not is_url(str(target))
    return os.path.abspath(os.path.expanduser(target)) if is_path else target
