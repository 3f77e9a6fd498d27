"""Differences between neighbouring elements."""

from __future__ import annotations

from typing import Any

import lazyops as xp
from lazyops.api.numpy.arguments import lazy, number_as_array
from lazyops.array_object.array import Array


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    """Return the n-th forward difference of `a` along an axis, after joining `prepend` and `append` to it."""
    x = lazy(a)
    # NumPy makes arrays of Python's numbers here, so `prepend=0` widens unsigned integers and their steps can fall.
    before, after = (number_as_array(end, x) for end in (prepend, append))
    return xp.diff(x, axis=axis, n=n, prepend=before, append=after)


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    """Return the differences between ary's elements in C order, with `to_begin` before them and `to_end` after."""
    steps = xp.diff(lazy(ary).ravel())
    parts = [
        lazy(part).astype(steps.dtype, casting="same_kind") for part in (to_begin, steps, to_end) if part is not None
    ]
    return xp.concat(parts, axis=None)


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """Return the slope along each of some axes, by central differences. One axis gives one array, several a tuple.

    f holds the values, and `varargs` are the spacings. These and `edge_order` are as in `lazyops.gradient`.
    """
    return xp.gradient(lazy(f), *varargs, axis=axis, edge_order=edge_order)
