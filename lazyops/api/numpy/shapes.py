"""The same elements under other shapes, orders and chunks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyops.api import padding
from lazyops.api.linalg import products
from lazyops.api.mapping.gufunc import apply_gufunc
from lazyops.api.numpy.arguments import at_least_rank, axes_of, axis_of, is_fortran, lazy
from lazyops.api.standard import manipulation
from lazyops.array_object.array import Array
from lazyops.ir.chunks import Chunks, with_every_cut
from lazyops.ir.config import overriding
from lazyops.ir.errors import AxisError, ShapeError
from lazyops.primitives import build


def shape(array: Any) -> tuple[int | None, ...]:
    """Return the lengths of an array's axes. One that depends on data is counted now."""
    return lazy(array).shape


def ndim(a: Any) -> int:
    """Return the number of axes of `a`."""
    return lazy(a).ndim


def reshape(
    x: Any, shape: Any, merge_chunks: bool = True, limit: Any = None, *, order: str = "C", copy: bool | None = None
) -> Array:
    """Return x's elements under another shape, whatever the chunks. With order "F" the first axis is fastest.

    `merge_chunks`, `limit` and `copy` change nothing.
    """
    if isinstance(merge_chunks, str):  # This is where NumPy takes the order.
        order = merge_chunks
    if is_fortran("reshape", order):
        return manipulation.reshape(lazy(x).T, build.normalize_shape("reshape", shape, allow_inferred=True)[::-1]).T
    return manipulation.reshape(lazy(x), shape)


def ravel(array_like: Any, order: str = "C") -> Array:
    """Return the elements of `array_like` as a vector. With order "F" the first axis is fastest."""
    return reshape(array_like, -1, order=order)


def squeeze(a: Any, axis: Any = None) -> Array:
    """Return `a` without the axes of length one that `axis` names, by default all that are known to be."""
    return lazy(a).squeeze(axis)


def expand_dims(a: Any, axis: Any) -> Array:
    """Return `a` with axes of length one at the places of the result that `axis` names."""
    return manipulation.expand_dims(lazy(a), axis)


def _single_or_tuple(results: list[Array]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def atleast_1d(*arys: Any) -> Any:
    """Return each of the arrays `arys` with one axis or more."""
    return _single_or_tuple([at_least_rank(1, x) for x in arys])


def atleast_2d(*arys: Any) -> Any:
    """Return each of the arrays `arys` with two axes or more. A vector becomes a row."""
    return _single_or_tuple([at_least_rank(2, x) for x in arys])


def atleast_3d(*arys: Any) -> Any:
    """Return each of the arrays `arys` with three axes or more. A matrix gains a last one."""
    matrices = [at_least_rank(2, x) for x in arys]
    return _single_or_tuple([x[..., None] if x.ndim == 2 else x for x in matrices])


def broadcast_to(x: Any, shape: Any, chunks: Chunks = None, meta: Any = None) -> Array:
    """Return x broadcast to a shape, under `chunks` if they are given. `meta` changes nothing."""
    result = manipulation.broadcast_to(lazy(x), shape)
    return result if chunks is None else result.rechunk(chunks)


def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    """Return the arrays `args` broadcast against each other. `subok` changes nothing."""
    return manipulation.broadcast_arrays(*map(lazy, args))


def transpose(a: Any, axes: Any = None) -> Array:
    """Return `a` with its axes in this order, by default reversed."""
    return manipulation.transpose(lazy(a), axes)


def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    """Return `a` with `axis1` and `axis2` exchanged."""
    return lazy(a).swapaxes(axis1, axis2)


def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    """Return `a` with the axes `source` at the places `destination`, and the others in their old order."""
    return manipulation.moveaxis(lazy(a), source, destination)


def rollaxis(a: Any, axis: int, start: int = 0) -> Array:
    """Return `a` with one axis moved to just before the axis `start`."""
    x = lazy(a)
    axis = axis_of("rollaxis", axis, x)
    before = x.ndim if start == x.ndim else axis_of("rollaxis", start, x)
    return manipulation.moveaxis(x, axis, before - 1 if axis < before else before)


def flip(m: Any, axis: Any = None) -> Array:
    """Return m reversed along one axis or several, by default all."""
    return manipulation.flip(lazy(m), axis=axis)


def flipud(m: Any) -> Array:
    """Return m reversed along its first axis."""
    return flip(m, 0)


def fliplr(m: Any) -> Array:
    """Return m reversed along its second axis."""
    return flip(m, 1)


def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """Return m turned by k right angles, from the first of two axes towards the second."""
    x = lazy(m).copy()
    if len(axes) != 2:
        raise AxisError(f"rot90: a plane has two axes, not {axes}.")
    first, second = axes_of("rot90", tuple(axes), x)
    for _ in range(k % 4):
        x = manipulation.flip(x, axis=second).swapaxes(first, second)
    return x


def roll(array: Any, shift: Any, axis: Any = None) -> Array:
    """Return the array moved `shift` places along some axes, wrapping round. With no axis, it moves in C order."""
    return manipulation.roll(lazy(array), shift, axis=axis)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Array:
    """Return each slice of `a` along an axis `repeats` times. The counts may differ, and may be lazy."""
    return manipulation.repeat(lazy(a), repeats, axis=axis)


def tile(A: Any, reps: Any) -> Array:
    """Return copies of `A` laid side by side. `reps` says how many along each axis."""
    return manipulation.tile(lazy(A), reps)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """Return the diagonal of `a` that is `offset` above the main one in the plane of `axis1` and `axis2`.

    It is the last axis of the result.
    """
    return products.diagonal(manipulation.moveaxis(lazy(a), (axis1, axis2), (-2, -1)), offset=offset)


def pad(array: Any, pad_width: Any, mode: str | Callable[..., Any] = "constant", **kwargs: Any) -> Array:
    """Return the array with more elements at the ends of its axes. A function as `mode` sees one line at a time.

    `pad_width` and `kwargs` are those of `lazyops.pad`.
    """
    x = lazy(array)
    if kwargs.get("constant_values", 0) is None:  # To NumPy that is a value, and to `lazyops.pad` the default.
        kwargs["constant_values"] = np.array(None) if x.dtype.kind in "fcmMO" else None
    if not callable(mode):
        return padding.pad(x, pad_width, mode, **kwargs)
    widths = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
    result = padding.pad(x, widths)
    for axis, width in enumerate(widths):

        def fill(line: Any, width: Any = width, axis: int = axis) -> Any:
            line = line.copy()
            mode(line, tuple(width), axis, kwargs)
            return line

        result = apply_gufunc(fill, "(i)->(i)", result, axis=axis, output_dtypes=x.dtype, vectorize=True)
    return result


def rechunk(
    x: Any,
    chunks: Chunks = "auto",
    threshold: Any = None,
    block_size_limit: Any = None,
    balance: bool = False,
    method: str | None = None,
) -> Array:
    """Return x under other chunks.

    `block_size_limit` bounds those that are "auto", in bytes. `balance` evens the sizes out along each axis, and drops
    a last chunk that would be at most half as long as the others. The planner decides how the data moves, so
    `threshold` and `method` change nothing.
    """
    with overriding({} if block_size_limit is None else {"chunk-size": block_size_limit}):
        result = Array(build.rechunk(lazy(x)._node, chunks))
    if not balance:
        return result
    return result.rechunk(list(map(_balanced_size, result.chunks)))


def _balanced_size(sizes: tuple[int, ...]) -> int:
    count = len(sizes)
    if count > 1 and 2 * min(sizes) <= max(sizes):
        count -= 1
    return -(-sum(sizes) // count)


def unify_chunks(*args: Any, warn: bool = True) -> tuple[dict[Any, tuple[int, ...]], list[Any]]:
    """Cut arrays alike along the axes that share a label.

    Parameters
    ----------
    *args
        Each array, followed by the labels of its axes. A value that is followed by None is left as it is.
    warn
        Changes nothing.

    Returns
    -------
    chunks : dict
        The sizes along each label, with a cut wherever any of the arrays has one.
    arrays : list

    Examples
    --------
    >>> import lazyops.da as da
    >>> da.unify_chunks(da.ones(6, chunks=2), "i", da.ones(6, chunks=3), "i")[0]
    {'i': (2, 1, 1, 2)}
    """
    pairs = [(x if labels is None else lazy(x), labels) for x, labels in zip(args[::2], args[1::2], strict=True)]
    candidates: dict[Any, set[tuple[int, ...]]] = {}
    for x, labels in pairs:
        if labels is not None:
            if len(labels) != x.ndim:
                raise ShapeError(f"unify_chunks: the labels {labels!r} do not fit shape {x.shape}.")
            for label, sizes in zip(labels, x.chunks, strict=True):
                candidates.setdefault(label, set()).add(sizes)
    common = {label: _common_sizes(label, each - {(1,)} or each) for label, each in candidates.items()}
    arrays = []
    for x, labels in pairs:
        if labels is not None:
            x = x.rechunk([common[label] if n != 1 else None for label, n in zip(labels, x.shape, strict=True)])
        arrays.append(x)
    return common, arrays


def _common_sizes(label: Any, candidates: set[tuple[int, ...]]) -> tuple[int, ...]:
    if len(candidates) == 1:
        return next(iter(candidates))
    if len(lengths := set(map(sum, candidates))) > 1:
        raise ShapeError(f"unify_chunks: the axes labelled {label!r} have different lengths: {sorted(lengths)}.")
    return with_every_cut(candidates)
