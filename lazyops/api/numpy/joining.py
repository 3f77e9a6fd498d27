"""Joining and splitting arrays, and inserting and deleting slices. Lengths may depend on data."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from lazyops.api.guards import concrete
from lazyops.api.numpy.arguments import assign_to_out, at_least_rank, axis_of, flat_or_along, lazy, length_of
from lazyops.api.numpy.shapes import atleast_3d
from lazyops.api.standard import manipulation
from lazyops.api.standard.creation import ones
from lazyops.api.standard.ranges import arange
from lazyops.api.standard.searching import where
from lazyops.api.standard.sets import isin
from lazyops.api.standard.sorting import searchsorted
from lazyops.array_object.arranging import key_along, with_length
from lazyops.array_object.array import Array
from lazyops.array_object.operands import holds_lazy
from lazyops.ir import dims
from lazyops.ir.errors import DTypeError, IndexingError, ShapeError


def _cast_all(seq: Iterable[Any], dtype: Any, casting: Any) -> list[Array]:
    return [lazy(x) if dtype is None else lazy(x).astype(dtype, casting=casting) for x in seq]


def concatenate(
    seq: Iterable[Any],
    axis: int | None = 0,
    allow_unknown_chunksizes: bool = False,
    *,
    out: Any = None,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array:
    """Return the arrays of `seq` laid end to end along an axis. With `axis=None` they are flattened first.

    Given a `dtype`, each is cast to it by the rule `casting`. The result is assigned to any `out`. Lengths that depend
    on data are always allowed, so `allow_unknown_chunksizes` changes nothing.
    """
    return assign_to_out("concatenate", out, manipulation.concat(_cast_all(seq, dtype, casting), axis=axis))


def stack(
    seq: Iterable[Any],
    axis: int = 0,
    allow_unknown_chunksizes: bool = False,
    *,
    out: Any = None,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Array:
    """Return arrays of one shape, joined along a new axis whose chunks have length one.

    The parameters are those of `concatenate`.
    """
    return assign_to_out("stack", out, manipulation.stack(_cast_all(seq, dtype, casting), axis=axis).rechunk({axis: 1}))


def vstack(tup: Iterable[Any], allow_unknown_chunksizes: bool = False, *, dtype: Any = None) -> Array:
    """Return `concatenate` of the arrays of `tup` along the first axis. A vector is a row."""
    return concatenate([at_least_rank(2, x) for x in tup], dtype=dtype)


def hstack(tup: Iterable[Any], allow_unknown_chunksizes: bool = False, *, dtype: Any = None) -> Array:
    """Return `concatenate` of the arrays of `tup` along the second axis, or of vectors end to end."""
    parts = [at_least_rank(1, x) for x in tup]
    return concatenate(parts, int(any(part.ndim > 1 for part in parts)), dtype=dtype)


def dstack(tup: Iterable[Any], allow_unknown_chunksizes: bool = False) -> Array:
    """Return `concatenate` of the arrays of `tup` along the third axis."""
    return concatenate(map(atleast_3d, tup), 2)


def _depth_and_rank(arrays: Any) -> tuple[int, int]:
    """Return how deep the lists go, and the most axes of an array in them."""
    if isinstance(arrays, tuple):
        raise DTypeError("block: only lists arrange the blocks, not tuples.")
    if not isinstance(arrays, list):
        return 0, np.ndim(arrays)
    if not arrays:
        raise ShapeError("block: a list of blocks is empty.")
    depths, ranks = zip(*map(_depth_and_rank, arrays), strict=True)
    if len(set(depths)) > 1:
        raise ShapeError(f"block: the lists are nested to different depths: {depths}.")
    return depths[0] + 1, max(ranks)


def block(arrays: Any, allow_unknown_chunksizes: bool = False) -> Array:
    """Return the array that `arrays`, a nest of lists, lays out. The innermost lists run along the last axis.

    `allow_unknown_chunksizes` changes nothing.
    """
    depth, rank = _depth_and_rank(arrays)

    def joined(part: Any, level: int) -> Array:
        if not level:
            return at_least_rank(max(depth, rank), part)
        return manipulation.concat([joined(item, level - 1) for item in part], axis=-level)

    return joined(arrays, depth)


def append(arr: Any, values: Any, axis: int | None = None) -> Array:
    """Return `arr` followed by the values along an axis. With no axis, both are flattened first."""
    return concatenate([arr, values], axis)


def _positions(op: str, obj: Any, length: int, last: int) -> Any:
    """Return the places along an axis that a slice, a mask or integers name, counted from its start."""
    if isinstance(obj, slice):
        return np.arange(*obj.indices(length))
    given = concrete(op, "obj", obj)
    if given.dtype == bool:
        if given.shape != (length,):
            raise ShapeError(f"{op}: a mask of shape {given.shape} does not fit an axis of length {length}.")
        return np.flatnonzero(given)
    if given.size and (given.dtype.kind not in "iu" or not -length <= given.min() <= given.max() <= last):
        raise IndexingError(f"{op}: positions must be integers from {-length} to {last}, not {obj!r}.")
    return given.astype(np.intp) + np.where(given < 0, length, 0)


def delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    """Return `arr` without the slices along an axis that `obj` names. With no axis, it is flattened first."""
    x, axis = flat_or_along("delete", arr, axis)
    length = length_of(x, axis)
    if holds_lazy([obj]):
        kept = ones(length, dtype=bool)
        kept[lazy(obj)] = False
        return x[key_along(axis, kept)]
    gone = np.unique(_positions("delete", obj, length, length - 1))
    # Place p of the result is p of x, plus one for each deleted slice that has at most p kept slices before it.
    left_before, places = gone - np.arange(gone.size), arange(length - gone.size)
    if gone.size and left_before[0] == left_before[-1]:
        return manipulation.concat(
            [x[key_along(axis, slice(gone[0]))], x[key_along(axis, slice(gone[-1] + 1, None))]], axis=axis
        )
    return x[key_along(axis, places + searchsorted(lazy(left_before), places, side="right"))]


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    """Return `arr` with values put in before the positions `obj` along an axis, which need not be in order."""
    x, axis = flat_or_along("insert", arr, axis)
    length = length_of(x, axis)
    places = _positions("insert", obj, length, length)
    new = at_least_rank(x.ndim, lazy(values).astype(x.dtype))
    if places.ndim > 1:
        raise ShapeError(f"insert: positions must be one integer or a vector, not of shape {places.shape}.")
    if places.size == 1:
        new = new if places.ndim else manipulation.moveaxis(new, 0, axis)
        new = manipulation.broadcast_to(new, with_length(x.symbolic_shape, axis, new.symbolic_shape[axis]))
        place = places.item()
        return manipulation.concat(
            [x[key_along(axis, slice(place))], new, x[key_along(axis, slice(place, None))]], axis=axis
        )
    order = np.argsort(places, kind="stable")
    new = manipulation.broadcast_to(new, with_length(x.symbolic_shape, axis, places.size))[key_along(axis, order)]
    landed, positions = lazy(places[order] + np.arange(places.size)), arange(length + places.size)
    earlier = searchsorted(landed, positions)
    sources = where(isin(positions, landed), length + earlier, positions - earlier)
    return manipulation.concat([x, new], axis=axis)[key_along(axis, sources)]


def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis = axis_of("array_split", axis, ary)
    cuts = concrete("array_split", "indices_or_sections", indices_or_sections).tolist()
    if not isinstance(cuts, list):
        if cuts < 1:
            raise ShapeError(f"array_split: there must be at least one section, not {cuts}.")
        length = ary.symbolic_shape[axis]
        cuts = [place * (length // cuts) + dims.minimum(place, length % cuts) for place in range(1, cuts)]
    return [ary[key_along(axis, slice(start, stop))] for start, stop in itertools.pairwise([0, *cuts, None])]


def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and length_of(ary, axis) % len(parts):
        raise ShapeError(f"split: axis {axis} of shape {ary.shape} has no {len(parts)} equal sections.")
    return parts
