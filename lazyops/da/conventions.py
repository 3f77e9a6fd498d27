"""Where dask.array's choice of chunks, or its treatment of a block function, is not that of `lazyops`.

Chunks decide what a block function sees and how a result is stored, so a program's answer can depend on them.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask.config
import numpy as np
from dask.array.core import normalize_chunks

from lazyops.api.mapping.blocks import Unaligned
from lazyops.array_object.array import Array
from lazyops.array_object.operands import is_lazy, node_of
from lazyops.da.chunk_kinds import require_plain_meta
from lazyops.da.likeness import with_chunks_of_reshape, with_chunks_of_selection, with_chunks_of_take, with_numpy_edges
from lazyops.driver.results import CHUNKS_IN_ROOM, LEAST_CHUNK
from lazyops.interop.acceleration import is_accelerated
from lazyops.ir import dims
from lazyops.ir.chunks import MOST_RAGGED_CELLS, parse, with_every_cut
from lazyops.ir.config import byte_count, setting
from lazyops.ir.errors import DTypeError
from lazyops.ir.foreign import is_foreign
from lazyops.ir.node import CPU, Node
from lazyops.ir.walk import topological
from lazyops_scheduler.geometry.grids import Cuts
from lazyops_scheduler.quiet import ignoring

Function = Callable[..., Any]


def _cut_by_all(result: Any, candidates: Mapping[int, set[Cuts]]) -> Any:
    """Return a result that is cut, along some axes, wherever any of the candidates is."""
    chunks = {}
    for axis, cuts in candidates.items():
        if cuts != {result._node.grid[axis]} and 1 < sum(each.cells for each in cuts) <= MOST_RAGGED_CELLS:
            chunks[axis] = with_every_cut(each.sizes() for each in cuts)
    return result.rechunk(chunks) if chunks else result


def _cuts_along(nodes: Sequence[Node], axis: int, length: Any) -> set[Cuts]:
    """Return the cuts of the operands that have an axis, counted from the back, at its full length."""
    found = (node.grid[axis] for node in nodes if node.ndim >= -axis and node.shape[axis] == length)
    return {cuts for cuts in found if cuts is not None and cuts.cells > 1}


def _cut_as(result: Array, nodes: Sequence[Node]) -> Any:
    shape = result.symbolic_shape
    return _cut_by_all(result, {axis: _cuts_along(nodes, axis, shape[axis]) for axis in range(-len(shape), 0)})


def with_cuts_of_operands(function: Function) -> Function:
    """Give the result of an elementwise function the cuts of all its operands."""

    @functools.wraps(function)
    def aligned(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        nodes = [value._node for value in args if isinstance(value, Array)]
        if len(nodes) < 2 or all(node.grid == nodes[0].grid for node in nodes):
            return result
        return _cut_as(result, nodes) if isinstance(result, Array) and "out" not in kwargs else result

    return aligned


def _broadcasting(function: Function) -> Function:
    """Cut alike the results of a function that broadcasts arrays against each other."""

    @functools.wraps(function)
    def broadcast(*args: Any, **kwargs: Any) -> Any:
        results = function(*args, **kwargs)
        nodes = [result._node for result in results]
        return type(results)(_cut_as(result, nodes) for result in results)

    return broadcast


def _joining(function: Function) -> Function:
    """Give joined arrays chunks of their own, and along the other axes the cuts of all."""

    @functools.wraps(function)
    def joined(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        parts, axis = args[0] if args else None, kwargs.get("axis", args[1] if len(args) > 1 else 0)
        if not isinstance(parts, (list, tuple)) or axis is None or "out" in kwargs or not all(map(is_lazy, parts)):
            return result
        nodes, shape = [node_of("concatenate", part) for part in parts], result.symbolic_shape
        if not dims.is_static(shape):
            return result
        axis = axis % len(shape) - len(shape)
        is_new = nodes[0].ndim < len(shape)
        if result._node.grid[axis] is None and shape[axis] == len(nodes):
            result = result.rechunk({axis: 1})
        others = (other for other in range(-len(shape), 0) if other != axis)
        return _cut_by_all(
            result, {other: _cuts_along(nodes, other + (is_new and other < axis), shape[other]) for other in others}
        )

    return joined


def automatic_limit(chunks: Any) -> int | None:
    """Return the bytes of dask.array's "auto" chunks, if `lazyops.memory` is set and the request names no size."""
    entries = chunks.values() if isinstance(chunks, dict) else chunks if isinstance(chunks, (tuple, list)) else [chunks]
    if setting("memory") is None or any(isinstance(entry, str) and entry != "auto" for entry in entries):
        return None
    fitting = max(byte_count("memory", setting("memory")) // CHUNKS_IN_ROOM, LEAST_CHUNK)
    return min(byte_count("array.chunk-size", dask.config.get("array.chunk-size")), fitting)


def _automatic_chunks(function: Function) -> Function:
    """In a program that was written for dask.array, let that say what `chunks="auto"` means."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def chunked(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not (is_accelerated() and isinstance(result, Array) and dims.is_static(result.symbolic_shape)):
            return result
        given = signature.bind(*args, **kwargs).arguments | kwargs
        source = next(iter(given.values()))
        keeps_chunks = is_lazy(source) and function.__name__ == "asarray"
        request = parse(given.get("chunks", None if keeps_chunks else "auto"), result.ndim)
        if not any(isinstance(entry, str) for entry in request) or result.dtype.hasobject or not result.size:
            return result
        request = tuple(own if entry is None else entry for entry, own in zip(request, result.chunks, strict=True))
        earlier = getattr(source, "shards", None) or getattr(source, "chunks", None)
        limit = given.get("block_size_limit") or automatic_limit(request)
        chunks = normalize_chunks(request, result.shape, limit, result.dtype, earlier)
        return result if given.get("balance") else result.rechunk(chunks)

    return chunked


_OWN_KEYWORDS = frozenset({"name", "token", "dtype", "chunks", "drop_axis", "new_axis", "enforce_ndim", "meta"})


def _require_plain_blocks(func: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Try a block function on empty arrays, as dask.array does, to learn what kind of chunk it returns."""
    if kwargs.get("meta") is not None or any(isinstance(value, Array) and value.device != CPU for value in args):
        return
    samples = [np.zeros((0,) * value.ndim, value.dtype) if is_lazy(value) else value for value in args]
    try:
        with np.errstate(all="ignore"), ignoring(Warning):
            sample = func(*samples, **{name: value for name, value in kwargs.items() if name not in _OWN_KEYWORDS})
    except Exception:  # Many a function has no answer for an empty array.
        return
    require_plain_meta(sample)


def _lists_every_chunk(chunks: Any, shape: Any) -> bool:
    is_listed = isinstance(chunks, tuple) and all(isinstance(sizes, tuple) for sizes in chunks)
    return is_listed and dims.is_static(shape) and tuple(map(sum, chunks)) == shape


def _block_function(function: Function) -> Function:
    """Leave to dask.array a block function whose results lazyops could not hold, or would not ask for."""

    @functools.wraps(function)
    def mapped(func: Any, *args: Any, **kwargs: Any) -> Any:
        if function.__name__ == "map_blocks" and any(map(is_lazy, args)):
            _require_plain_blocks(func, args, kwargs)
            if is_accelerated() and callable(func) and sum(map(is_lazy, args)) > 1:
                func = Unaligned(func)
        result = function(func, *args, **kwargs)
        if 0 in result.symbolic_shape and kwargs.get("chunks") is not None:
            raise DTypeError(f"{function.__name__}: lazyops would not call a function whose declared result is empty.")
        declared = kwargs.get("chunks")
        if None in result._node.grid and _lists_every_chunk(declared, result.symbolic_shape):
            return result.rechunk(declared)  # An operand of unknown length has left them open.
        return result

    return mapped


def _trusting_minlength(function: Function) -> Function:
    """Leave to dask.array a count of what Dask's tasks make. It trusts `minlength`, so it runs them once."""

    @functools.wraps(function)
    def counted(x: Any, weights: Any = None, minlength: int = 0, split_every: Any = None) -> Any:
        if is_accelerated() and minlength and isinstance(x, Array) and any(map(is_foreign, topological([x._node]))):
            raise DTypeError("bincount: finding the length would run the tasks behind the values twice.")
        return function(x, weights, minlength, split_every)

    return counted


_CONVENTIONS: dict[str, Callable[[Function], Function]] = {
    "where": with_cuts_of_operands,
    "__getitem__": with_chunks_of_selection,
    "take": with_chunks_of_take,
    "histogram": with_numpy_edges,
    **dict.fromkeys(("flatten", "ravel", "reshape"), with_chunks_of_reshape),
    "bincount": _trusting_minlength,
    **dict.fromkeys(("broadcast_arrays", "meshgrid"), _broadcasting),
    **dict.fromkeys(("concat", "concatenate", "stack"), _joining),
    **dict.fromkeys(
        ("arange", "asarray", "empty", "eye", "from_array", "full", "linspace", "ones", "rechunk", "zeros"),
        _automatic_chunks,
    ),
    **dict.fromkeys(("map_blocks", "map_overlap"), _block_function),
}


def conventional(name: str, function: Function) -> Function:
    """Return one of our functions as it must be to stand for dask.array's of a name."""
    return _CONVENTIONS[name](function) if name in _CONVENTIONS else function
