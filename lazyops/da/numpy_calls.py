"""Seeing through a block function that is one of NumPy's own, so that it fuses like the lazy function of its name."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lazyops.array_object.arranging import chunked_as
from lazyops.array_object.array import Array
from lazyops.ir.node import CPU
from lazyops.primitives.byte_order import ordered_dtype

_ELEMENTWISE = (np.around, np.clip, np.nan_to_num, np.round, np.where)
_UNLIKE_AT_INFINITY = (np.floor_divide, np.power)
_REDUCTIONS = (
    *(np.all, np.amax, np.amin, np.any, np.argmax, np.argmin, np.count_nonzero, np.max, np.mean, np.median, np.min),
    *(np.nanmax, np.nanmean, np.nanmedian, np.nanmin, np.nanprod, np.nanstd, np.nansum, np.nanvar),
    *(np.prod, np.ptp, np.std, np.sum, np.var),
)
_OF_LINES = (*_REDUCTIONS, np.cumprod, np.cumsum, np.sort)
_OF_MATRICES = (np.linalg.inv, np.linalg.solve)
_OPTIONS = ("a_max", "a_min", "ddof", "decimals", "max", "min", "nan", "neginf", "posinf")


def is_known(function: Any) -> bool:
    """Return whether a function, or what a partial calls, is one that may be seen through."""
    function, _ = _unbound(function, {})
    return _is_elementwise(function) or _is_among(function, (*_OF_LINES, *_OF_MATRICES))


def of_blocks(call: Array, function: Any, args: Sequence[Any], keywords: Mapping[str, Any], dropped: Any) -> Array:
    """Return a call of `map_blocks` that drops some axes, or none, or else an equal array that calls nothing."""
    function, keywords = _unbound(function, keywords)
    arrays = [each._node for each in args if isinstance(each, Array)]
    if dropped is not None:
        commutes = _is_among(function, _REDUCTIONS) and len(args) == 1 and _axes(keywords.get("axis")) == _axes(dropped)
    else:
        commutes = _is_elementwise(function) and len(args) == getattr(function, "nin", len(args))
    are_cut_alike = len({(node.shape, node.grid) for node in arrays}) == 1
    return _replaced(call, function, args, keywords) if commutes and are_cut_alike else call


def of_lines(call: Array, function: Any, x: Any, axis: int, keywords: Mapping[str, Any]) -> Array:
    """Return a call of a function on each line along an axis, or else an equal array that calls nothing."""
    function, keywords = _unbound(function, keywords)
    takes_axis = _is_among(function, _OF_LINES) and "axis" not in keywords
    return _replaced(call, function, [x], {**keywords, "axis": axis}) if takes_axis else call


def of_cores(call: Array, function: Any, ranks: Sequence[int], args: Sequence[Any], vectorize: bool) -> Array:
    """Return a call of a generalised ufunc with last axes of some ranks, or else an equal array that calls nothing."""
    function, keywords = _unbound(function, {})
    if set(ranks) == {2} and _is_among(function, _OF_MATRICES):
        return _replaced(call, function, args, keywords)
    if list(ranks) == [1] and (vectorize or _axes(keywords.pop("axis", None)) == [-1]):
        return of_lines(call, function, args[0], -1, keywords)
    return call


def _is_elementwise(function: Any) -> bool:
    if not isinstance(function, np.ufunc):
        return _is_among(function, _ELEMENTWISE)
    return not (function.signature or function in _UNLIKE_AT_INFINITY) and function is vars(np).get(function.__name__)


def _is_among(function: Any, known: Sequence[Callable[..., Any]]) -> bool:
    return any(function is each for each in known)


def _axes(given: Any) -> list[Any]:
    return list(given) if isinstance(given, (tuple, list)) else [given]


def _unbound(function: Any, keywords: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    if type(function) is functools.partial and not function.args:
        return function.func, {**function.keywords, **keywords}
    return function, dict(keywords)


def _is_real(value: Any) -> bool:
    """Return whether a value is a real number, or a lazy array of them on the host in this machine's byte order."""
    if not isinstance(value, Array):
        return isinstance(value, numbers.Real)
    node, dtype = value._node, ordered_dtype(value._node)
    return dtype is not None and dtype.isnative and dtype.kind in "biuf" and node.device == CPU and not node.symbolic


def _replaced(call: Array, function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Array:
    """Return what a function makes of whole arrays, under a call's chunks, if that is what the call has declared."""
    options = (name in _OPTIONS and isinstance(keywords[name], numbers.Real) for name in keywords.keys() - {"axis"})
    if not (all(options) and all(map(_is_real, (call, *args)))):
        return call
    try:
        fused = function(*args, **keywords)
    except (TypeError, ValueError, IndexError, OverflowError):  # NumPy has the last word, when the call is computed.
        return call
    is_alike = isinstance(fused, Array) and (fused.symbolic_shape, fused.dtype) == (call.symbolic_shape, call.dtype)
    return Array(chunked_as(fused._node, call._node.grid)) if is_alike else call
