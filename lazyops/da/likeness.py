"""What a program that was written for dask.array can tell of a result besides its values: its chunks, and its identity.

A block function, a seeded split or a store depends on the chunks, and an assignment on which arrays are one object.
These rules hold under `accelerate`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dask.array.core import Array as DaskArray
from dask.array.overlap import coerce_depth, ensure_minimum_chunksize
from dask.array.reshape import reshape_rechunk
from dask.array.slicing import normalize_index

from lazyops.array_object.array import Array
from lazyops.array_object.operands import is_lazy
from lazyops.da.fallback import REFUSALS, Counterpart, on_dask
from lazyops.interop.acceleration import is_accelerated
from lazyops.ir import dims
from lazyops.ir.marks import Mark
from lazyops.ir.node import Node

Function = Callable[..., Any]
Sizes = Sequence[int]

_NAMES = (
    "T __getitem__ astype block broadcast_to concatenate moveaxis pad ravel rechunk reshape squeeze transpose where"
)
_MAY_RETURN_AN_ARGUMENT = frozenset(_NAMES.split())
"""The functions with which dask.array may give back an argument itself, if they change nothing."""


def _is_same(argument: Node, result: Node) -> bool:
    """Return whether a result is an argument over again, in the same chunks."""
    is_marked = isinstance(result, Mark) and result.inputs[0] is argument
    return result is argument or (is_marked and result.grid == argument.grid)


def result_or_argument(result: Array, theirs: Counterpart, arrays: Sequence[Array], args: Any, kwargs: Any) -> Any:
    """Return an argument in place of a result that equals it, if dask.array would. Assignments then reach both."""
    if theirs.last_name not in _MAY_RETURN_AN_ARGUMENT or result._kind is not None or result._node.symbolic:
        return result
    same = [x for x in arrays if x is not result and _is_same(x._node, result._node)]
    if not same or any(x._node.symbolic for x in arrays):
        return result
    try:
        answer = on_dask(theirs.resolve(), args, kwargs)
    except (*REFUSALS, AttributeError, ImportError):
        return result
    return next((x for x in same if x is answer), result)


def _is_sized(x: Any) -> bool:
    return isinstance(x, Array) and dims.is_static(x.symbolic_shape) and 0 not in x.shape


def _cut_by(chunks_of: Callable[..., Sequence[Sizes] | None]) -> Callable[[Function], Function]:
    """Return a decorator that gives the result of a function of one array the chunks that dask.array would."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def cut(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if not (is_accelerated() and args and _is_sized(args[0]) and _is_sized(result)):
                return result
            try:
                chunks = chunks_of(result, *args, **kwargs)
            except (IndexError, NotImplementedError, TypeError, ValueError):  # dask.array cannot do it at all.
                return result
            if chunks is None or tuple(map(sum, chunks)) != result.shape:
                return result
            return result if (chunks := tuple(map(tuple, chunks))) == result.chunks else result.rechunk(chunks)

        return cut

    return decorate


def _selected_chunks(result: Array, x: Array, key: Any) -> list[Sizes] | None:
    """Return the chunks of a selection by strides or by a list. Plain slices are cut alike anyway."""
    items = key if isinstance(key, tuple) else (key,)
    lists = [item for item in items if isinstance(item, (list, np.ndarray))]
    is_strided = any(isinstance(item, slice) and item.step not in (None, 1) for item in items)
    if not (lists or is_strided) or len(lists) > 1 or any(map(is_lazy, items)):
        return None
    # A selection that repeats its source, as of a climatology for every day, would get very many small chunks.
    if math.prod(result._node.extents) > math.prod(x._node.extents):
        return None
    chunks: list[Sizes] = []
    axes = iter(x.chunks)
    for item in normalize_index(key, x.shape):
        sizes = (1,) if item is None else next(axes)
        if item is None or (isinstance(item, slice) and item == slice(None)):
            chunks.append(sizes)
        elif isinstance(item, slice) or np.ndim(item):
            chunks += DaskArray({}, "axis", (sizes,), meta=np.empty(0))[item].chunks
    return chunks


def _taken_chunks(result: Array, x: Array, indices: Any, axis: int = 0) -> list[Sizes] | None:
    return _selected_chunks(result, x, (*[slice(None)] * (axis % x.ndim), indices)) if x.ndim else None


def _reshaped_chunks(result: Array, x: Array, *shape: Any, merge_chunks: bool = True, **rest: Any) -> Any:
    if x.npartitions == 1 or x.shape == result.shape:
        return None
    lost = 0 if merge_chunks else max(x.ndim - result.ndim, 0)
    chunks = (*((1,) * length for length in x._node.extents[:lost]), *x.chunks[lost:])
    return reshape_rechunk(x.shape, result.shape, chunks)[1]


with_chunks_of_selection = _cut_by(_selected_chunks)
with_chunks_of_take = _cut_by(_taken_chunks)
with_chunks_of_reshape = _cut_by(_reshaped_chunks)


def with_room_for(depth: Any, x: Any) -> Any:
    """Return an array whose chunks are merged until none is shorter than an overlap."""
    if not (is_accelerated() and _is_sized(x)):
        return x
    least = [min(int(np.max(reach)), n) for reach, n in zip(coerce_depth(x.ndim, depth).values(), x.shape, strict=True)]
    chunks = tuple(map(ensure_minimum_chunksize, least, x.chunks))
    return x if chunks == x.chunks else x.rechunk(chunks)


def with_numpy_edges(function: Function) -> Function:
    """Give a histogram's edges as NumPy's array, if they are given by a count and a known range."""

    @functools.wraps(function)
    def counted(a: Any, bins: Any = 10, range: Any = None, *args: Any, **kwargs: Any) -> Any:
        counts, edges = function(a, bins, range, *args, **kwargs)
        if not is_accelerated():
            return counts, edges
        if is_lazy(bins) or np.ndim(bins):
            return counts, bins if is_lazy(bins) and bins.ndim else edges
        if range is None or is_lazy(range) or any(map(is_lazy, range)) or range[0] == range[1]:
            return counts, edges
        return counts, np.linspace(range[0], range[1], bins + 1)

    return counted
