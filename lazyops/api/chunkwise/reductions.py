"""Reductions and running totals whose steps are a user's functions of blocks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from dask.utils import has_keyword

from lazyops.api.grouped.windows import ffill
from lazyops.api.mapping.blocks import map_blocks
from lazyops.api.numpy.arguments import assign_to_out, axes_of, flat_or_along, lazy, without_empty
from lazyops.api.standard.manipulation import broadcast_to
from lazyops.array_object.arranging import key_along
from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of, object_array
from lazyops.primitives.scan import Scan, ScanKind
from lazyops_scheduler.program import Block

_FAN_IN = 16
"""How many partial results one call combines, unless `split_every` says."""
_EXTREMES: dict[Any, ScanKind] = {np.maximum: "max", np.minimum: "min"}


def _joined_partials(boxes: Block, axes: Sequence[int], concatenate: bool) -> Any:
    """Return partial results as one array, or as lists nested once for each reduced axis."""
    nested = boxes.reshape([boxes.shape[axis] for axis in axes]).tolist()

    def joined(parts: Any, remaining: Sequence[int]) -> Any:
        if not remaining:
            return parts
        inner = [joined(part, remaining[1:]) for part in parts]
        if isinstance(inner[0], dict):
            return {key: np.concatenate([part[key] for part in inner], remaining[0]) for key in inner[0]}
        return np.concatenate(inner, remaining[0]) if len(inner) > 1 else inner[0]

    return joined(nested, axes) if concatenate else nested


def with_dtype_keyword(function: Callable[..., Any], dtype: Any) -> Callable[..., Any]:
    """Return a step of a reduction that is told the dtype, if it takes one."""
    return functools.partial(function, dtype=dtype) if has_keyword(function, "dtype") else function


def reduction(
    x: Any,
    chunk: Callable[..., Any],
    aggregate: Callable[..., Any],
    axis: Any = None,
    keepdims: bool = False,
    dtype: Any = None,
    split_every: int | Mapping[int, int] | None = None,
    combine: Callable[..., Any] | None = None,
    name: str | None = None,
    out: Any = None,
    concatenate: bool = True,
    output_size: int = 1,
    meta: Any = None,
    weights: Any = None,
) -> Array:
    """Reduce each chunk with one function, and merge the partial results in a tree with others.

    Parameters
    ----------
    x : array_like
    chunk, combine, aggregate : callable
        Each takes `axis` and `keepdims`. They reduce one chunk, merge some partial results, and make the answer from
        the last of those. `combine` is by default `aggregate`.
    dtype : dtype
        That of the result, which must be given.
    split_every : int or dict, optional
        How many partial results to merge at a time, in all or along each axis.
    concatenate : bool
        Hand the partial results over as one array. If false they come in lists, and may be any objects.
    output_size : int
        The length of each reduced axis of the result, with `keepdims`.
    weights : array_like, optional
        Broadcast against x, and handed to `chunk` as its second argument.
    out : Array, optional
        An array to assign the result to.
    name : str, optional
        What errors call the functions.
    meta
        Changes nothing.

    Returns
    -------
    Array
        The partial results are Python objects, whose size the memory budget cannot count.

    Examples
    --------
    >>> import numpy as np, lazyops.da as da
    >>> int(da.reduction(da.arange(10, chunks=3), np.count_nonzero, np.sum, dtype=int))
    9
    """
    if dtype is None:
        raise ValueError("reduction: the dtype of the result must be given.")
    array = lazy(x)
    axes, ndim = axes_of("reduction", axis, array), array.ndim
    first, last, order = with_dtype_keyword(chunk, dtype), with_dtype_keyword(aggregate, dtype), sorted(axes)
    if isinstance(split_every, Mapping):
        groups = {each: max(2, split_every.get(each, 2)) for each in axes}
    else:
        groups = dict.fromkeys(axes, max(2, int((split_every or _FAN_IN) ** (1 / max(len(axes), 1)))))

    def start(*blocks: Block) -> Block:
        return object_array(first(*blocks, axis=axes, keepdims=True), ndim)

    def merge(boxes: Block) -> Block:
        return object_array(
            (combine or last)(_joined_partials(boxes, order, concatenate), axis=axes, keepdims=True), ndim
        )

    def finish(boxes: Block) -> Any:
        total = np.asarray(last(_joined_partials(boxes, order, concatenate), axis=axes, keepdims=keepdims), dtype)
        # dask.array lets a scalar keep axes of length one, as those of scanpy's functions do.
        return total.reshape(()) if total.size == 1 and len(axes) == ndim and not keepdims else total

    # An empty chunk would reach the function, which may have no answer for it.
    array = array.rechunk([without_empty(sizes) for sizes in array.chunks])
    given = [] if weights is None else [broadcast_to(lazy(weights), array.symbolic_shape).rechunk(array.chunks)]
    parts = map_blocks(start, array, *given, dtype=object, chunks=(1,) * ndim, name=name)
    while any(parts.numblocks[each] > groups[each] for each in axes):
        parts = map_blocks(merge, parts.rechunk(groups), dtype=object, chunks=(1,) * ndim, name=name)
    sizes = [
        (output_size,) if each in axes else own for each, own in enumerate(array.chunks) if keepdims or each not in axes
    ]
    whole = parts.rechunk(dict.fromkeys(axes, -1))
    result = map_blocks(finish, whole, dtype=dtype, chunks=sizes, drop_axis=() if keepdims else axes, name=name)
    return assign_to_out("reduction", out, result)


def cumreduction(
    func: Callable[..., Any],
    binop: Callable[[Any, Any], Any],
    ident: Any,
    x: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    method: str = "sequential",
    preop: Any = None,
) -> Array:
    """Return a running total: `func(chunk, axis=axis)` within each chunk, joined by `binop` to the total before it.

    `ident` is the total before the first chunk of x. The result has `dtype`, and is assigned to `out` if that is given.
    `method` and `preop` change nothing.

    Examples
    --------
    >>> import numpy as np, lazyops.da as da
    >>> x = da.from_array(np.array([2, 1, 5, 3, 7]), chunks=2)
    >>> da.reductions.cumreduction(np.maximum.accumulate, np.maximum, 0, x).compute()
    array([2, 2, 5, 5, 7])
    """
    array, place = flat_or_along("cumreduction", x, axis)
    kind = _EXTREMES.get(binop) if isinstance(binop, np.ufunc) and func == binop.accumulate else None
    if kind and array.dtype.kind in "iuf" and np.dtype(dtype or array.dtype) == array.dtype:
        running = Array(Scan.of(node_of("cumreduction", array), kind, place))
        if array.numblocks[place] > 1:
            running = binop(np.full((), ident, array.dtype), running)
        return assign_to_out("cumreduction", out, running)
    array = array.rechunk({place: without_empty(array.chunks[place])})
    scan = func if dtype is None else with_dtype_keyword(func, dtype)
    local = map_blocks(functools.partial(scan, axis=place), array, dtype=dtype)
    if local.numblocks[place] == 1:
        return assign_to_out("cumreduction", out, local)

    def totals_before(ends: Block) -> Block:
        totals = [np.full_like(ends[key_along(place, slice(1))], ident)]
        for index in range(ends.shape[place] - 1):
            totals.append(binop(totals[-1], ends[key_along(place, slice(index, index + 1))]))
        return np.concatenate(totals, place).astype(ends.dtype)

    def carried(before: Block, block: Block) -> Block:
        return np.asarray(binop(before, block), block.dtype)

    sizes = [1 if each == place else own for each, own in enumerate(local.chunks)]
    ends = map_blocks(lambda block: block[key_along(place, slice(-1, None))], local, dtype=local.dtype, chunks=sizes)
    before = map_blocks(totals_before, ends.rechunk({place: -1}), dtype=local.dtype).rechunk({place: 1})
    return assign_to_out(
        "cumreduction", out, map_blocks(carried, before, local, dtype=local.dtype, chunks=local.chunks)
    )


def push(array: Any, n: int | None, axis: int) -> Array:
    """Return the array with each NaN replaced by the last value before it along an axis, if that is within n places."""
    return ffill(lazy(array), axis, limit=n)
