"""The chunk manager that xarray finds under the name "lazyops". Only xarray imports this module."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from dask.base import is_dask_collection
from xarray.namedarray.daskmanager import DaskManager
from xarray.namedarray.parallelcompat import ChunkManagerEntrypoint

import lazyops as xp
from lazyops import da, driver
from lazyops.api.io.storing import prepared_for_writer
from lazyops.api.numpy.arguments import without_empty
from lazyops.array_object.array import Array
from lazyops.array_object.operands import is_lazy, node_of
from lazyops.da import numpy_calls
from lazyops.da.blocks import apply_gufunc
from lazyops.da.conventions import automatic_limit, conventional
from lazyops.da.dispatch import dispatched
from lazyops.da.repeating import run_or_repeat
from lazyops.interop.acceleration import is_accelerated
from lazyops.interop.dask.batches import DeferredWrite, Writes
from lazyops.interop.dask.calls import write_now_or_later
from lazyops.interop.xarray.masks import MaskFillingFunction
from lazyops.interop.xarray.netcdf_writes import gather
from lazyops.interop.xarray.sources import source_for
from lazyops.interop.xarray.targets import writer_for
from lazyops.ir import chunks as chunking
from lazyops.ir.config import byte_count, setting
from lazyops.ir.node import Node
from lazyops.primitives import build

_FAN_IN = 16
"""How many partial results of a reduction one task combines."""


def _run_together(name: str, /, *data: Any, **options: Any) -> tuple[Any, ...]:
    """Compute or persist the lazy items: by the driver if it can take them all, and otherwise by Dask."""
    lazy = [item for item in data if is_dask_collection(item)]
    if not all(isinstance(x, da.Array) and x._runs_directly(options) for x in lazy):
        return getattr(DaskManager(), name)(*data, **options)  # type: ignore[no-any-return]
    options.pop("optimize_graph", None)
    ran = [da.Array(y) if is_lazy(y) else y for y in getattr(xp, name)(*lazy, **options)]
    results = (y.astype(x.dtype, copy=False) for x, y in zip(lazy, ran, strict=True))
    return tuple(next(results) if is_dask_collection(item) else item for item in data)


def _or_on_dask(method: Callable[..., Any]) -> Any:
    """Return a method that gives arrays of `lazyops.da`, and falls back on that of xarray's manager for dask.array."""
    name = method.__name__

    def theirs(_: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(DaskManager(), name)(*args, **kwargs)

    return dispatched(method, f"dask.array.{name}", theirs, writes=name == "store")


def _stores(calls: Sequence[Sequence[tuple[Node, Any, Any, Any]]]) -> Writes:
    """Return the writes of some calls, each of which lists arrays with their targets, regions and locks."""
    message = "store: a target has shape {}, and its array has shape {}."
    nodes, writers = [], []
    for node, target, region, lock in itertools.chain(*calls):
        writer = writer_for(target, region, lock, node.extents)
        writers.append(writer)
        nodes.append(prepared_for_writer(build.conform(node, writer.shape, message, writer.shape, node.shape), writer))
    is_left_to_mfdataset = gather(nodes, writers)
    writes = [] if is_left_to_mfdataset else list(map(driver.Write.into, nodes, writers))
    return writes, lambda: [None] * len(calls)


def _opened(data: Any, chunks: Any = "auto", **kwargs: Any) -> Array:
    if is_lazy(data):
        return Array(node_of("chunk", data)).rechunk(chunks)
    # The other keywords that xarray passes name and arrange the tasks of dask.array.
    return Array(source_for(data, chunks, kwargs.get("lock")))


_from_array = dispatched(conventional("from_array", _opened), "dask.array.from_array", DaskManager().from_array)


class _ArrayApi(ModuleType):
    """`lazyops.da`, with the functions that xarray would take from dask.array's `ma`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(da.ma if name in ("getmaskarray", "masked_invalid") else da, name)


_ARRAY_API = _ArrayApi(da.__name__)


class LazyopsManager(ChunkManagerEntrypoint[Any]):
    """Gives xarray lazy arrays where it would use dask.array."""

    def __init__(self) -> None:
        self.array_cls = Array

    @property
    def array_api(self) -> ModuleType:
        return _ARRAY_API

    def chunks(self, data: Array) -> tuple[tuple[int, ...], ...]:
        return data.chunks

    def get_auto_chunk_size(self) -> int:
        if is_accelerated():
            return automatic_limit("auto") or DaskManager().get_auto_chunk_size()
        return byte_count("lazyops.chunk-size", setting("chunk-size"))

    def normalize_chunks(
        self, chunks: Any, shape: Any = None, limit: int | None = None, dtype: Any = None, previous_chunks: Any = None
    ) -> tuple[tuple[int, ...], ...]:
        if is_accelerated():
            limit = limit or automatic_limit(chunks)
            return DaskManager().normalize_chunks(chunks, shape, limit, dtype, previous_chunks)  # type: ignore[no-any-return]
        shape = tuple(map(sum, chunks)) if shape is None else tuple(shape)
        request = [f"{limit}B" if limit and entry == "auto" else entry for entry in chunking.parse(chunks, len(shape))]
        units = previous_chunks and tuple(int(np.max(sizes)) for sizes in previous_chunks)
        grid = chunking.resolve(tuple(request), shape, np.dtype(dtype).itemsize, units=units)
        return tuple(cuts.sizes() for cuts in grid if cuts is not None)

    def from_array(self, data: Any, chunks: Any, **kwargs: Any) -> Any:
        return _from_array(data, chunks, **kwargs)

    def compute(self, *data: Any, **kwargs: Any) -> tuple[Any, ...]:
        return run_or_repeat(functools.partial(_run_together, "compute"), *data, **kwargs)  # type: ignore[no-any-return]

    def persist(self, *data: Any, **kwargs: Any) -> tuple[Any, ...]:
        return run_or_repeat(functools.partial(_run_together, "persist"), *data, **kwargs)  # type: ignore[no-any-return]

    @_or_on_dask
    def apply_gufunc(self, func: Callable[..., Any], signature: str, *args: Any, **kwargs: Any) -> Any:
        return apply_gufunc(
            func if numpy_calls.is_known(func) else MaskFillingFunction(func), signature, *args, **kwargs
        )

    def map_blocks(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Array:
        return da.map_blocks(func, *args, **kwargs)

    @_or_on_dask
    def reduction(
        self,
        arr: Array,
        func: Callable[..., Any],
        combine_func: Callable[..., Any] | None = None,
        aggregate_func: Callable[..., Any] | None = None,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
    ) -> Array:
        axes = build.normalize_axes("reduction", axis, arr.symbolic_shape)

        def level(x: Array, function: Callable[..., Any]) -> Array:
            sizes = [(1,) * len(own) if place in axes else own for place, own in enumerate(x.chunks)]
            return x.map_blocks(functools.partial(function, axis=axes, keepdims=True), dtype=dtype, chunks=sizes)

        filled = {place: without_empty(arr.chunks[place]) for place in axes}
        parts = level(arr.rechunk(filled), func).rechunk(dict.fromkeys(axes, _FAN_IN))
        while any(len(parts.chunks[place]) > 1 for place in axes):
            parts = level(parts, combine_func or aggregate_func or func).rechunk(dict.fromkeys(axes, _FAN_IN))
        result = level(parts, aggregate_func or func)
        return result if keepdims else result.squeeze(axes)

    @_or_on_dask
    def shuffle(self, x: Array, indexer: list[list[int]], axis: int, chunks: Any) -> Array:
        if chunks not in (None, "auto"):
            raise NotImplementedError(f"shuffle: only chunks='auto' is supported, not {chunks!r}. Rechunk afterwards.")
        return x.shuffle(indexer, axis)

    def scan(self, func: Any, binop: Any, ident: Any, arr: Array, *args: Any, **kwargs: Any) -> Any:
        return da.reductions.cumreduction(func, binop, ident, arr, *args, **kwargs)

    def blockwise(self, func: Callable[..., Any], out_ind: Any, *args: Any, **kwargs: Any) -> Any:
        return da.blockwise(func, out_ind, *args, **kwargs)

    def unify_chunks(self, *args: Any, **kwargs: Any) -> Any:
        return da.unify_chunks(*args, **kwargs)

    @_or_on_dask
    def store(self, sources: Any, targets: Any, **kwargs: Any) -> Any:
        lock, regions, now = kwargs.pop("lock", None), kwargs.pop("regions", None), kwargs.pop("compute", True)
        kwargs.pop("flush", None)
        if is_lazy(sources):
            sources, targets, regions = [sources], [targets], [regions]
        if kwargs.get("return_stored"):  # Icechunk asks, and xarray itself never does.
            return da.store(sources, targets, lock or False, regions, now, **kwargs)
        nodes = [Array(node_of("store", source)).compute_chunk_sizes()._node for source in sources]
        call = [(*each, lock) for each in zip(nodes, targets, regions or [None] * len(nodes), strict=True)]
        return write_now_or_later(DeferredWrite(_stores, call, kwargs), now)
