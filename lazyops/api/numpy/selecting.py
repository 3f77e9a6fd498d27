"""Elements chosen by position or by value. A result whose length depends on data works like any other array."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyops.api.numpy.arguments import (
    assign_to_out,
    at_least_rank,
    axis_of,
    flat_or_along,
    is_fortran,
    lazy,
    lazy_or_scalar,
    number_as_array,
)
from lazyops.api.numpy.elementwise import bounded_positions
from lazyops.api.order_statistics import ranks
from lazyops.api.standard import indexing, searching, sets, sorting, utility
from lazyops.api.standard.creation import empty_like, zeros
from lazyops.api.standard.manipulation import concat, moveaxis, roll, stack
from lazyops.api.standard.ranges import arange
from lazyops.array_object.arranging import key_along
from lazyops.array_object.array import Array
from lazyops.array_object.operands import holds_lazy
from lazyops.ir import dims
from lazyops.ir.errors import ShapeError
from lazyops.primitives import build

MOST_SORT_KEYS = 256
"""The most keys of a lexicographic order. Each is a sort of its own."""


def take(a: Any, indices: Any, axis: int | None = 0, out: Any = None, mode: str = "raise") -> Array:
    """Return the slices of `a` at the positions `indices` along an axis, by default the first.

    `mode` says what a position that is out of range does: "raise", "wrap" or "clip". The result is assigned to any
    `out`.
    """
    x, axis = flat_or_along("take", a, axis)
    if mode != "raise":
        indices = bounded_positions("take", lazy(indices), x.symbolic_shape[axis], mode)
    return assign_to_out("take", out, indexing.take(x, indices, axis=axis))


def shuffle(x: Any, indexer: Sequence[Sequence[int]], axis: int, chunks: str = "auto") -> Array:
    """Return x's slices along an axis in a new order. No group of positions in `indexer` is split between chunks."""
    array = lazy(x)
    axis = axis_of("shuffle", axis, array)
    sizes = [0]
    for group in indexer:
        if sizes[-1] and sizes[-1] + len(group) > array.chunksize[axis]:
            sizes.append(0)
        sizes[-1] += len(group)
    return indexing.take(array, list(itertools.chain(*indexer)), axis=axis).rechunk({axis: sizes})


def compress(condition: Any, a: Any, axis: int | None = None) -> Array:
    """Return the slices of `a` along an axis for which the vector `condition` is true, and none past its end."""
    x, axis = flat_or_along("compress", a, axis)
    mask = lazy(condition).astype(bool) if holds_lazy([condition]) else np.asarray(condition, bool)
    if mask.ndim != 1:
        raise ShapeError(f"compress: the condition must have one axis, not {mask.ndim}.")
    length = mask.symbolic_shape[0] if isinstance(mask, Array) else len(mask)
    return (x if length == x.symbolic_shape[axis] else x[key_along(axis, slice(length))])[key_along(axis, mask)]


def extract(condition: Any, arr: Any) -> Array:
    """Return the elements of `arr`, in C order, at which the condition is true."""
    return compress(np.ravel(lazy(condition) if holds_lazy([condition]) else condition), arr)


def nonzero(a: Any) -> tuple[Array, ...]:
    """Return the coordinates of the elements of `a` that are not zero, as one vector for each axis."""
    return searching.nonzero(lazy(a))


def flatnonzero(a: Any) -> Array:
    """Return the positions in C order of the elements of `a` that are not zero."""
    return searching.nonzero(lazy(a).ravel())[0]


def argwhere(a: Any) -> Array:
    """Return the coordinates of the elements of `a` that are not zero, as one row for each."""
    x = lazy(a)
    return stack(searching.nonzero(at_least_rank(1, x)), axis=1)[:, : x.ndim]


def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Array, ...]:
    """Return the coordinates in an array of `shape` of the positions `indices` in its flattened form.

    `order` is "C", or "F" if the first axis varies fastest.

    Examples
    --------
    >>> import lazyops.da as da
    >>> x = da.asarray([[1, 5, 2], [7, 0, 3]])
    >>> [int(place) for place in da.unravel_index(x.argmax(), x.shape)]
    [1, 0]
    """
    lengths = build.normalize_shape("unravel_index", shape)
    if is_fortran("unravel_index", order):
        return unravel_index(indices, lengths[::-1])[::-1]
    remaining = bounded_positions("unravel_index", lazy(indices), dims.product(lengths), "raise")
    return tuple(remaining // dims.product(lengths[axis + 1 :]) % length for axis, length in enumerate(lengths))


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    """Return the positions of the coordinates `multi_index` in the flattened form of an array of shape `dims`.

    `mode` is that of `take`, for all axes or for each. `order` is "C", or "F" if the first axis varies fastest.
    """
    op = "ravel_multi_index"
    lengths, coordinates = build.normalize_shape(op, dims), list(map(lazy, multi_index))
    modes = [mode] * len(lengths) if isinstance(mode, str) else mode
    if not len(lengths) == len(coordinates) == len(modes):
        raise ShapeError(f"{op}: there are {len(coordinates)} coordinates and {len(modes)} modes for shape {lengths}.")
    axes = list(zip(coordinates, lengths, modes, strict=True))
    result = zeros((), dtype=np.intp)
    for coordinate, length, own_mode in axes[::-1] if is_fortran(op, order) else axes:
        result = result * length + bounded_positions(op, coordinate, length, own_mode)
    return result


def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: str | None = None
) -> Array:
    """Return whether each element is among `test_elements`, or with `invert` whether it is not.

    `assume_unique` and `kind` change nothing.
    """
    if type(element) is float:  # NumPy compares it in double precision, whatever it is compared with.
        element = number_as_array(element, lazy(test_elements))
    if type(test_elements) is float:
        test_elements = number_as_array(test_elements, lazy(element))
    return sets.isin(lazy_or_scalar(element), lazy_or_scalar(test_elements), invert=invert)


def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Array:
    """Return where each value of v would go in the ascending vector a, or in `a[sorter]`.

    `side` is "left" for the place before any equal elements, or "right" for the one after.
    """
    vector = lazy(a)
    if type(v) is float:  # NumPy compares it in double precision.
        v = number_as_array(v, vector)
    return sorting.searchsorted(vector, lazy_or_scalar(v), side=side, sorter=sorter)


def topk(a: Any, k: int, axis: int = -1, split_every: Any = None) -> Array:
    """Return the k largest elements of `a` along an axis, largest first.

    A negative k gives the smallest, smallest first. `split_every` changes nothing.
    """
    return ranks.topk(lazy(a), k, axis)


def argtopk(a: Any, k: int, axis: int = -1, split_every: Any = None) -> Array:
    """Return the positions of the elements that `topk` returns."""
    return ranks.argtopk(lazy(a), k, axis)


def lexsort(keys: Any) -> Array:
    """Return the positions that sort vectors together, by the last and then by those before it."""
    if not 0 < len(keys) <= MOST_SORT_KEYS:
        raise ShapeError(
            f"lexsort: there must be from 1 to {MOST_SORT_KEYS} keys, each of which is a sort, not {len(keys)}."
        )
    first, *others = map(lazy, keys)
    order = sorting.argsort(first)
    for key in others:
        order = indexing.take_along_axis(order, sorting.argsort(indexing.take_along_axis(key, order)))
    return order


def _unique_slices(x: Array, axis: int) -> tuple[Array, Array, Array, Array]:
    moved = moveaxis(x, axis, 0)
    count, *others = moved.symbolic_shape
    rows = moved.reshape(count, dims.product(others))
    order = lexsort(rows.T[::-1]) if len(rows.T) else arange(count)
    ordered, places = rows[order], arange(count)
    begins = (places == 0) | utility.any(ordered != roll(ordered, 1, axis=0), axis=1)
    inverse = empty_like(order)
    inverse[order] = begins.cumsum() - 1
    return (
        indexing.take(x, order[begins], axis=axis),
        order[begins],
        inverse,
        utility.diff(places[begins], append=count),
    )


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """Return the distinct elements, or the distinct slices along an axis, in ascending order.

    Parameters
    ----------
    ar : array_like
    return_index, return_inverse, return_counts : bool
        Also return where each first occurs, which of them each element of `ar` is, and how often each occurs.
    axis : int, optional
        Compare whole slices along this axis. Each of their elements, up to 256, costs one sort.
    equal_nan : bool
        Count every NaN, or NaT, as one value.
    sorted : bool
        Changes nothing: the result is always sorted.

    Returns
    -------
    Array, or a tuple of them if more than the values was asked for
        It is made within the memory budget, so it need not fit in one chunk.

    Examples
    --------
    >>> import lazyops.da as da
    >>> da.compute(*da.unique(da.asarray([3, 1, 3]), return_counts=True))
    (array([1, 3]), array([1, 2]))
    """
    x = lazy(ar)
    if axis is not None:
        axis = axis_of("unique", axis, x)
    asked = True, return_index, return_inverse, return_counts
    if axis is None or x.ndim == 1:
        parts = list(itertools.compress(("values", "indices", "inverse", "counts"), asked))
        values, *wanted = sets.unique_parts("unique", x, parts, equal_nan)
    else:
        values, *wanted = itertools.compress(_unique_slices(x, axis), asked)
    return (values, *wanted) if wanted else values


def union1d(ar1: Any, ar2: Any) -> Array:
    """Return the distinct elements of `ar1` and `ar2` together, in ascending order."""
    return unique(concat([lazy(ar1), lazy(ar2)], axis=None))  # type: ignore[no-any-return]
