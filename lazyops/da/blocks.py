"""A user's function of blocks, of lines or of windows."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import lazyops as xp
from lazyops.api.mapping.gufunc import parse_signature
from lazyops.api.mapping.inference import function_name
from lazyops.api.numpy.arguments import axis_of, lazy, length_of
from lazyops.array_object.array import Array
from lazyops.da import numpy_calls
from lazyops.da.dispatch import dispatched
from lazyops.ir import dims
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.primitives.byte_order import ordered_dtype

_GUFUNC_KEYWORDS = frozenset(
    name for name, each in inspect.signature(xp.apply_gufunc).parameters.items() if each.kind is each.KEYWORD_ONLY
)
_MAP_KEYWORDS = frozenset({"dtype", "meta", "name", "drop_axis"})


def apply_gufunc(func: Callable[..., Any], signature: str, *args: Any, **kwargs: Any) -> Any:
    """Return `lazyops.apply_gufunc(func, signature, *args, **kwargs)`. The signature may have no inputs.

    A function with no core axes sees exactly the chunks. Programs count on that where an axis is one chunk.
    """
    if not args and signature.strip().startswith("->"):
        return xp.apply_gufunc(lambda _, **rest: func(**rest), f"(){signature}", xp.zeros(()), **kwargs)
    result = xp.apply_gufunc(func, signature, *args, **kwargs)
    if kwargs.get("vectorize") or any(map(str.isalnum, signature)):
        is_placed = kwargs.get("axes") is not None or kwargs.get("axis") is not None or kwargs.get("keepdims")
        if isinstance(result, tuple) or is_placed or not _GUFUNC_KEYWORDS.issuperset(kwargs):
            return result
        ranks = list(map(len, parse_signature("apply_gufunc", signature)[0]))
        return numpy_calls.of_cores(result, func, ranks, args, bool(kwargs.get("vectorize")))
    if isinstance(result, tuple):
        raise DTypeError("apply_gufunc: lazyops cannot give several results of a function of chunks.")
    keywords = {name: value for name, value in kwargs.items() if name not in _GUFUNC_KEYWORDS}
    arguments = [_cut_like(result, lazy(each)) if getattr(each, "ndim", 0) else each for each in args]
    ordered, name = ordered_dtype(result._node), function_name("apply_gufunc", func)
    dtype = result.dtype if ordered is None else ordered
    return map_blocks(functools.partial(func, **keywords), *arguments, dtype=dtype, name=name)


def _cut_like(result: Array, x: Array) -> Array:
    """Return an operand with a result's chunks, along the axes that are not broadcast."""
    lengths, grid = result.symbolic_shape, result._node.grid
    if dims.is_static(lengths):
        grid = result._grid("apply_gufunc")
    axes = [axis for axis in range(-x.ndim, 0) if x.symbolic_shape[axis] == lengths[axis]]
    return x.rechunk({axis: cuts.sizes() for axis in axes if (cuts := grid[axis]) is not None})


_either_gufunc = dispatched(apply_gufunc, "dask.array.apply_gufunc")


def map_blocks(
    func: Callable[..., Any], *args: Any, token: str | None = None, enforce_ndim: bool = False, **kwargs: Any
) -> Array:
    """Return `lazyops.map_blocks(func, *args, **kwargs)`.

    `token` names the call. Shapes are always checked, so `enforce_ndim` changes nothing.
    """
    result = xp.map_blocks(func, *args, **{"name": token, **kwargs})
    keywords = {name: value for name, value in kwargs.items() if name not in _MAP_KEYWORDS}
    if "chunks" in keywords or "new_axis" in keywords:
        return result
    return numpy_calls.of_blocks(result, func, args, keywords, kwargs.get("drop_axis"))


class gufunc:
    """A function with the signature of a generalised ufunc. Calling it calls `apply_gufunc` with these keywords."""

    def __init__(self, pyfunc: Callable[..., Any], *, signature: str, **keywords: Any) -> None:
        self.pyfunc, self.signature, self.keywords = pyfunc, signature, keywords
        functools.update_wrapper(self, pyfunc, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _either_gufunc(self.pyfunc, self.signature, *args, **{**self.keywords, **kwargs})


def as_gufunc(signature: str, **kwargs: Any) -> Callable[[Callable[..., Any]], gufunc]:
    """Return a decorator that makes a `gufunc` of a function.

    Examples
    --------
    >>> import lazyops.da as da
    >>> @da.as_gufunc("(i)->()", output_dtypes=int)
    ... def last(lines):
    ...     return lines[..., -1]
    >>> last(da.arange(6, chunks=2).reshape(2, 3)).compute()
    array([2, 5])
    """
    return functools.partial(gufunc, signature=signature, **kwargs)


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, dtype: Any = None, shape: Any = None, **kwargs: Any
) -> Array:
    """Return `func1d(line, *args, **kwargs)` for each line of `arr` along an axis, whose place the results' axes take.

    Without the `dtype` and `shape` of one result, the function is first tried on a line of ones.

    Examples
    --------
    >>> import numpy as np, lazyops.da as da
    >>> da.apply_along_axis(np.ptp, 0, da.asarray([[1, 9], [4, 2]])).compute()
    array([3, 7])
    """
    x = lazy(arr)
    axis = axis_of("apply_along_axis", axis, x)

    def call(line: Any) -> Any:
        return np.asarray(func1d(line, *args, **kwargs))

    if dtype is None or shape is None:
        trial = call(np.ones(length_of(x, axis), x.dtype))
        dtype, shape = trial.dtype if dtype is None else dtype, trial.shape if shape is None else shape
    sizes = {f"n{place}": length for place, length in enumerate(shape)}
    result: Array = xp.apply_gufunc(
        call,
        f"(line)->({','.join(sizes)})",
        x,
        axes=[(axis,), tuple(range(axis, axis + len(sizes)))],
        output_dtypes=dtype,
        output_sizes=sizes,
        vectorize=True,
    )
    return result if args else numpy_calls.of_lines(result, func1d, x, axis, kwargs)


def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Array:
    """Return `a` after `func(lines, axis)` along each of the axes in turn. An axis that it drops has length one."""
    x = lazy(a)
    for axis in np.atleast_1d(axes).tolist():
        result = func(x, axis) if _is_lazy_function(func) else apply_along_axis(func, axis, x, 0)
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ShapeError(f"apply_over_axes: the function made {result.ndim} axes of {x.ndim}.")
        x = result if result.ndim == x.ndim else xp.expand_dims(result, axis)
    return x


def _is_lazy_function(function: Callable[..., Any]) -> bool:
    """Return whether a function is NumPy's or ours, and takes a lazy array as it is."""
    name = getattr(function, "__name__", "")
    ours = sys.modules["lazyops.da"]
    return name in ours.__all__ and (function is getattr(ours, name) or function is getattr(np, name, None))


def coarsen(
    reduction: Callable[..., Any], x: Any, axes: Mapping[int, int], trim_excess: bool = False, **kwargs: Any
) -> Array:
    """Reduce each window of a fixed size to one element.

    Parameters
    ----------
    reduction : callable
        Called as `reduction(windows, axis=axes_within_a_window, **kwargs)`. NumPy's are fused with their input.
    x : array_like
    axes : dict
        The length of a window along some axes.
    trim_excess : bool
        Leave out the last elements of an axis that is no multiple of its window, instead of raising.

    Returns
    -------
    Array

    Examples
    --------
    >>> import numpy as np, lazyops.da as da
    >>> da.coarsen(np.sum, da.arange(7, chunks=3), {0: 2}, trim_excess=True).compute()
    array([1, 5, 9])
    """
    array = lazy(x)
    given = {axis_of("coarsen", axis, array): width for axis, width in axes.items()}
    if min(given.values(), default=1) < 1:
        raise ShapeError(f"coarsen: windows must have positive lengths, not {dict(axes)}.")
    widths = [given.get(axis, 1) for axis in range(array.ndim)]
    pairs = [(length // width, width) for length, width in zip(array.symbolic_shape, widths, strict=True)]
    if trim_excess:
        array = array[tuple(slice(count * width) for count, width in pairs)]
    elif dims.is_static(array.symbolic_shape) and array.shape != tuple(count * width for count, width in pairs):
        raise ShapeError(f"coarsen: windows of {dict(axes)} do not tile shape {array.shape}. Pass trim_excess=True.")
    windows, inner = array.reshape(sum(pairs, ())), tuple(range(1, 2 * array.ndim, 2))
    if _is_lazy_function(reduction):
        return reduction(windows, axis=inner, **kwargs)  # type: ignore[no-any-return]
    return xp.map_blocks(functools.partial(reduction, axis=inner, **kwargs), windows, drop_axis=inner)
