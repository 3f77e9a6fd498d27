"""Arrays from and to dask.array."""

from __future__ import annotations

import copy
import importlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from dask.blockwise import Blockwise
from dask.delayed import delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from lazyops.api.mapping.blocks import map_blocks
from lazyops.array_object.array import Array
from lazyops.array_object.operands import ArrayLike, is_dask_array, node_of, object_array
from lazyops.interop.dask import calls
from lazyops.interop.dask.internals import array_of_graph, meta_of, needed_tasks, with_layers_fused, with_tasks_fused
from lazyops.interop.dask.layers import ArrayLayer, expanded, graph_of
from lazyops.ir.config import setting
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.foreign import foreign_source
from lazyops.primitives.byte_order import with_byte_order
from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.geometry.grids import Cell, Cuts
from lazyops_scheduler.runtime.store import Foreign, Holder, Key
from lazyops_scheduler.storage import reader_for
from lazyops_scheduler.storage.blocks import native


class _Chunks(Mapping[Cell, Holder]):
    """The keys of a dask array, which are not made until a run needs them."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self._keys: Any = None

    def __getitem__(self, cell: Cell) -> Holder:
        if not self._keys:
            self._keys = self.array.__dask_keys__()
        found = self._keys
        for index in cell or (0,):
            found = found[index]
        return found, False

    def __iter__(self) -> Iterator[Cell]:
        return itertools.product(*map(range, self.array.numblocks))

    def __len__(self) -> int:
        return math.prod(self.array.numblocks)


def _tasks(collections: Sequence[Any], keys: Sequence[Key]) -> Mapping[Key, Any]:
    """Return the optimised graph that some keys of some collections need, in layers if any is annotated."""
    graph = expanded(HighLevelGraph.merge(*map(graph_of, collections)))
    annotated = any(layer.annotations for layer in graph.layers.values())
    if any(isinstance(layer, Blockwise) for layer in graph.layers.values()):
        graph = (with_layers_fused if annotated else with_tasks_fused)(graph, keys)
    tasks = needed_tasks(graph, keys)
    if not annotated:
        return tasks
    layers = {
        name: MaterializedLayer({key: tasks[key] for key in layer if key in tasks}, layer.annotations)
        for name, layer in graph.layers.items()
    }
    return HighLevelGraph(layers, graph.dependencies)


def _source(collection: Any, holders: Mapping[Cell, Holder], chunks: Any, dtype: Any, device: Device) -> Array:
    grid = tuple([Cuts.of_sizes(list(map(int, sizes))) for sizes in chunks])
    node = foreign_source(Foreign((collection,), _tasks), holders, grid, native(dtype), device)
    return Array(with_byte_order(node, dtype))


def _boxed(block: Any) -> Any:
    """Return an array of one object, whose shape is known although that of the block is not."""
    return object_array(block, block.ndim)


def from_dask(d: Any) -> Array:
    """Return a lazy array over a dask array, with its chunks. Its tasks join the graph of each run that needs them.

    Parameters
    ----------
    d : dask.array.Array
        On a cluster its tasks keep their annotations, such as `retries`. If the sizes of its chunks are NaN, its tasks
        run twice, first to count, so they must give the same answer twice.

    Returns
    -------
    Array
        Its chunks count against the memory budget, but not what the tasks behind them hold.

    Examples
    --------
    >>> import dask.array as da
    >>> xp.sum(xp.from_dask(da.arange(10, chunks=4)) * 2).compute()
    array(90)
    """
    if isinstance(d, Array) and is_dask_array(d):
        return Array(d._node)
    if isinstance(d, Array) or not (hasattr(d, "__dask_graph__") and hasattr(d, "numblocks")):
        raise DTypeError(f"from_dask: expected a dask array, not {type(d).__name__}.")
    device = reader_for(meta_of(d)).device
    if any(map(math.isnan, d.shape)):
        ones = tuple((1,) * count for count in d.numblocks)
        boxes = from_dask(d.map_blocks(_boxed, chunks=ones, dtype=object, meta=np.empty((0,) * d.ndim, object)))
        return map_blocks(np.ndarray.item, boxes, chunks=d.chunks, dtype=native(d.dtype), name="from_dask")
    d = copy.copy(d)  # Assigning to a dask array changes it in place.
    holders = _Chunks(d)
    return _source(d, dict(holders) if len(holders) == 1 else holders, d.chunks, d.dtype, device)


def from_graph(*arguments: Any, **keywords: Any) -> Array:
    """Return a lazy array from the arguments of dask.array's `Array`: a graph, a name, chunks and a dtype."""
    return from_dask(importlib.import_module("dask.array").Array(*arguments, **keywords))


def from_delayed(value: Any, shape: Any, dtype: Any = None, meta: Any = None, name: str | None = None) -> Array:
    """Return the array of one chunk that a Delayed or a future gives.

    Parameters
    ----------
    value : Delayed or Future
        Its tasks join the graph of each run that needs them.
    shape : tuple of int
        NaN stands for a length that is not known, which costs a second run of the tasks.
    dtype : dtype, optional
        By default that of `meta`, an array like the result.
    name : str, optional
        Has no effect on the values.

    Returns
    -------
    Array

    Examples
    --------
    >>> import dask
    >>> xp.stack([xp.from_delayed(dask.delayed(np.full)(2, n), (2,), int) for n in (4, 5)]).compute()
    array([[4, 4],
           [5, 5]])
    """
    if dtype is not None and meta is None and hasattr(value, "key") and not any(map(math.isnan, shape)):
        value = delayed(value)
        return _source(value, {(0,) * len(shape): (value.key, False)}, zip(shape), np.dtype(dtype), HOST)
    return from_dask(importlib.import_module("dask.array").from_delayed(value, shape, dtype, meta, name))


def to_dask(x: ArrayLike) -> Any:
    """Return a dask array with x's chunks, whose graph is x's fused plan.

    Parameters
    ----------
    x : array_like
        Nothing is planned or computed, except that lengths which depend on data, as in `x[x > 0]`, are counted now.

    Returns
    -------
    dask.array.Array
        The memory budget does not cover the exchanges in its graph, whose chunks Dask holds.

    Examples
    --------
    >>> d = xp.to_dask(xp.arange(10, chunks=4) * 2)
    >>> d.chunks, int(d.sum().compute())
    (((4, 4, 2),), 90)
    """
    if isinstance(x, Array) and x._kind is not None:
        return x.to_dask_array()
    node = node_of("to_dask", x)
    if node.symbolic and not setting("implicit-compute"):
        raise ShapeError("to_dask: a length is not known, and lazyops.implicit-compute forbids counting it. Persist x.")
    calls.install()
    array, layer = Array(node), ArrayLayer(node, chunked=True)
    return array_of_graph(layer.graph(), layer.name, array.chunks, meta_of(array))
