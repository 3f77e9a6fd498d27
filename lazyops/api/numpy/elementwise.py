"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyops.api.guards import concrete, guarded
from lazyops.api.mapping.blocks import map_blocks
from lazyops.api.mapping.gufunc import apply_gufunc
from lazyops.api.numpy.arguments import assign_to_out, lazy, lazy_or_scalar
from lazyops.api.numpy.foreign import apply_elementwise
from lazyops.api.standard import searching, utility
from lazyops.api.standard.creation import asarray, zeros_like
from lazyops.api.standard.data_types import finfo, result_type
from lazyops.api.standard.elementwise import atan2, clipped, isfinite, isnan, maximum, minimum, trunc
from lazyops.api.standard.manipulation import broadcast_arrays
from lazyops.api.standard.sorting import searchsorted
from lazyops.array_object.array import Array
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ops.promotion import promote_alike
from lazyops.primitives.byte_order import ordered_dtype


def isnull(values: Any) -> Array:
    """Return which of the values are NaN, NaT or, among objects, anything else that pandas counts as missing."""
    x = lazy(values)
    return apply_elementwise("isnull", importlib.import_module("pandas").isna, x) if x.dtype.kind == "O" else x != x


def notnull(values: Any) -> Array:
    """Return the opposite of `isnull`."""
    return ~isnull(values)


def round(a: Any, decimals: int = 0, out: Any = None) -> Array:
    """Return `a` rounded to so many decimals, ties going to the even digit. The result is assigned to any `out`."""
    return assign_to_out("round", out, lazy(a).round(decimals))


def around(x: Any, decimals: int = 0, out: Any = None) -> Array:
    """Return `round(x, decimals, out)`."""
    return round(x, decimals, out)


def isclose(arr1: Any, arr2: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    """Return whether each element of `arr1` is within `atol + rtol * abs(arr2)` of `arr2`'s.

    With `equal_nan`, two NaNs are close.
    """
    x1, x2 = lazy(arr1), lazy(arr2)
    # As in NumPy, a Python number is compared at the precision of the array beside it.
    if type(arr2) in (int, float, complex) and x1.dtype.kind in "fc":
        x2 = asarray(arr2, dtype=result_type(x1, arr2), device=x1.device)
    elif type(arr1) in (int, float, complex) and x2.dtype.kind in "fc":
        x1 = asarray(arr1, dtype=result_type(x2, arr1), device=x2.device)
    elif x2.dtype.kind in "biu":
        x2 = x2.astype(np.float64)
    close = ((abs(x1 - x2) <= atol + rtol * abs(x2)) & isfinite(x2)) | (x1 == x2)
    return close | (isnan(x1) & isnan(x2)) if equal_nan else close  # type: ignore[no-any-return]


def allclose(arr1: Any, arr2: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    """Return whether `isclose` holds everywhere, as a lazy array with no axes."""
    return utility.all(isclose(arr1, arr2, rtol, atol, equal_nan))


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """Return x where the condition holds and y elsewhere, or with neither the coordinates at which it holds."""
    if x is None and y is None:
        return searching.nonzero(lazy(condition))
    return searching.where(lazy_or_scalar(condition), lazy_or_scalar(x), lazy_or_scalar(y))


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    """Return at each place the entry of `choicelist` for the first of `condlist` to hold there, or else `default`."""
    conditions, choices = list(map(lazy, condlist)), list(map(lazy_or_scalar, choicelist))
    if len(conditions) != len(choices) or not conditions:
        raise ShapeError(f"select: there are {len(conditions)} conditions for {len(choices)} choices.")
    if wrong := [condition.dtype for condition in conditions if condition.dtype != bool]:
        raise DTypeError(f"select: conditions must be boolean, not {wrong[0]}.")
    default = lazy_or_scalar(default)
    dtype = promote_alike(
        "select", [each.dtype if isinstance(each, Array) else type(each) for each in (*choices, default)]
    )
    result = asarray(default, dtype=dtype)
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        result = searching.where(condition, choice, result)
    return result


def bounded_positions(op: str, positions: Array, length: Any, mode: str) -> Array:
    """Return positions from zero up to a length. Others wrap round, are clipped or raise when they are computed."""
    if positions.dtype.kind not in "biu":
        raise DTypeError(f"{op}: positions must be integers, not {positions.dtype}.")
    positions = positions.astype(np.intp)
    if mode == "raise":
        return guarded(op, positions, (positions < 0) | (positions >= length), f"a position is outside [0, {length}).")
    if mode not in ("wrap", "clip"):
        raise ValueError(f"{op}: mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    return positions % length if mode == "wrap" else minimum(maximum(positions, 0), length - 1)


def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Array:
    """Return at each place the element of the one of `choices` whose number `a` holds there.

    `mode` and `out` are those of `take`.
    """
    options = list(map(lazy_or_scalar, choices))
    numbers = bounded_positions("choose", lazy(a), len(options), mode)
    return assign_to_out(
        "choose", out, select([numbers == number for number in range(len(options))], options, options[0])
    )


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """Return `numpy.piecewise` of each block of x.

    Each function or constant of `funclist` applies where its entry of `condlist` holds. The functions also get `args`
    and `kw`.
    """
    values = lazy(x)
    conditions = list(map(lazy, condlist)) if isinstance(condlist, (list, tuple)) else [lazy(condlist)]

    def evaluate(block: Any, *masks: Any) -> Any:
        return np.piecewise(block, list(masks), list(funclist), *args, **kw)

    return map_blocks(evaluate, *broadcast_arrays(values, *conditions), dtype=values.dtype, name="piecewise")


def digitize(a: Any, bins: Any, right: bool = False) -> Array:
    """Return the number of the bin that each element of `a` is in.

    `bins` are edges that rise or fall, and are not lazy. A bin includes its lower edge, or with `right` its upper one.
    """
    edges = concrete("digitize", "bins", bins)
    np.digitize([], edges)  # raises unless they are monotonic
    if edges.size and edges[0] > edges[-1]:
        return edges.size - digitize(a, edges[::-1], right)
    return searchsorted(asarray(edges), lazy(a), side="left" if right else "right")


def view(x: Array, dtype: Any = None, order: str = "C") -> Array:
    """Return the same bytes as another dtype. The last axis, or for order "F" the first, grows or shrinks to fit."""
    if order not in ("C", "F"):
        raise ValueError(f"view: order must be 'C' or 'F', not {order!r}.")
    if order == "F":
        return view(x.T, dtype).T
    own = ordered_dtype(x._node)
    if dtype is None or (own is not None and np.dtype(dtype) == own == x.dtype):
        return x.copy()
    wanted = np.dtype(dtype)
    # x.dtype is native whatever the order, so a dtype that was derived from it may mean either.
    if own is None or (own != x.dtype and wanted.newbyteorder("=") == x.dtype):
        raise DTypeError(
            f"view: these values come from big-endian data, and it is unclear in which byte order to read them as "
            f"{wanted}. Give them one first, as with x.astype('{x.dtype.str}'), or use map_blocks."
        )
    group, parts = wanted.itemsize // x.itemsize or 1, x.itemsize // max(wanted.itemsize, 1) or 1
    if x.dtype.hasobject or wanted.hasobject or group * x.itemsize != parts * wanted.itemsize:
        raise DTypeError(f"view: the bytes of {x.dtype} cannot be read as {wanted}.")
    if not x.ndim and group != parts:
        raise ShapeError(f"view: an array of {x.dtype} with no axes cannot be read as {wanted}.")
    *leading, length = x.symbolic_shape or (1,)
    reinterpret: Callable[[Any], Any] = lambda block: np.ascontiguousarray(block).view(wanted)  # noqa: E731
    groups = x.reshape(*leading, length // group, group)
    seen: Array = apply_gufunc(reinterpret, f"(i)->({parts})", groups, output_dtypes=wanted)
    return seen.reshape((*leading, length // group * parts) if x.ndim else ())


def angle(z: Array, deg: bool = False) -> Array:
    radians = atan2(z.imag, z.real) if z.dtype.kind == "c" else atan2(0, z)
    return radians * (180 / np.pi) if deg else radians


def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, min: Any = None, max: Any = None) -> Array:
    """Return `a` held between two bounds. Unlike the standard's `clip`, the dtype is promoted with theirs."""
    low = min if a_min is None else a_min
    high = max if a_max is None else a_max
    return assign_to_out("clip", out, Array(clipped(lazy(a)._node, low, high)))


def fix(x: Any, out: Any = None) -> Array:
    return assign_to_out("fix", out, trunc(x))


def i0(x: Array) -> Array:
    return apply_elementwise("i0", np.i0, x)  # type: ignore[no-any-return]


def sinc(x: Array) -> Array:
    return apply_elementwise("sinc", np.sinc, x)  # type: ignore[no-any-return]


def iscomplex(x: Array) -> Array:
    return x.imag != 0 if x.dtype.kind == "c" else zeros_like(x, dtype=bool)


def isreal(x: Array) -> Array:
    return ~iscomplex(x)


def isneginf(x: Any, out: Any = None) -> Array:
    return assign_to_out("isneginf", out, x == -np.inf)


def isposinf(x: Any, out: Any = None) -> Array:
    return assign_to_out("isposinf", out, x == np.inf)


def nan_to_num(x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    result = x.copy()
    if x.dtype.kind == "c":
        real, imag = (nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        result = real + 1j * imag
    elif x.dtype.kind == "f":
        limits = finfo(x)
        finite = searching.where(x == np.inf, limits.max if posinf is None else posinf, x)
        finite = searching.where(x == -np.inf, limits.min if neginf is None else neginf, finite)
        result = searching.where(isnan(x), nan, finite).astype(x.dtype)
    return assign_to_out("nan_to_num", None if copy else x, result)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    left, right = lazy(a1), lazy(a2)
    if left.shape != right.shape:
        return asarray(False)
    return ((left == right) | ((left != left) & (right != right) & equal_nan)).all()
