"""What NumPy's ufuncs and functions do with a lazy array: return another, or raise TypeError. None loads it."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

import lazyops as xp
from lazyops.api.guards import out_refused
from lazyops.api.numpy import reductions
from lazyops.api.numpy.arguments import assign_to_out
from lazyops.api.numpy.foreign import apply_elementwise
from lazyops.api.standard.elementwise import elementwise
from lazyops.array_object.array import Array
from lazyops.array_object.operands import are_operands, dask_array_types, node_of
from lazyops.array_object.sparse import is_pydata_sparse, is_sparse
from lazyops.interop.numpy.functions import implementation_of
from lazyops.ir.errors import DTypeError
from lazyops.ops import OPS

_COMPUTE_FIRST = "Call compute() first if the array fits in memory"
_UNSET = inspect.signature(np.sum).parameters["initial"].default
"""NumPy's marker for an argument that was left out."""

_UFUNCS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(np, name): functools.partial(elementwise, name)
        for name in OPS
        if isinstance(getattr(np, name, None), np.ufunc)
    },
    np.matmul: xp.matmul,
    np.vecdot: xp.vecdot,
    np.divmod: lambda x1, x2: (xp.floor_divide(x1, x2), xp.remainder(x1, x2)),
}
_METHODS: dict[tuple[str, Any], Callable[..., Array]] = {
    ("reduce", np.add): reductions.sum,
    ("reduce", np.multiply): reductions.prod,
    ("reduce", np.minimum): reductions.min,
    ("reduce", np.maximum): reductions.max,
    ("reduce", np.fmin): reductions.nanmin,
    ("reduce", np.fmax): reductions.nanmax,
    ("reduce", np.logical_and): reductions.all,
    ("reduce", np.logical_or): reductions.any,
    ("accumulate", np.add): xp.cumulative_sum,
    ("accumulate", np.multiply): xp.cumulative_prod,
}


def _elementwise(ufunc: np.ufunc, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if ufunc in _UFUNCS and (not keywords or ufunc.signature):
        return _call(f"numpy.{ufunc.__name__}", _UFUNCS[ufunc], inputs, keywords)
    if ufunc.signature:
        return xp.apply_gufunc(ufunc, ufunc.signature, *inputs, **keywords)
    return apply_elementwise(ufunc.__name__, ufunc, *inputs, **keywords)


def array_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Return a ufunc's lazy result, or NotImplemented if an operand is another library's to handle."""
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    targets = keywords.pop("out", (None,) * ufunc.nout)
    if not (are_operands(*inputs) or (ufunc is np.matmul and any(map(is_sparse, inputs)))):
        return NotImplemented
    if not all(target is None or isinstance(target, Array) for target in targets):
        raise out_refused(name)
    where = keywords.pop("where", True)
    if method == "reduce" and where is not True:
        keywords["where"], where = where, True
    keywords = {
        key: value for key, value in keywords.items() if key == "axis" or not _changes_nothing(key, value, None)
    }
    casting = keywords.get("casting", "same_kind")
    if method == "outer" and not ufunc.signature:
        left, right = (Array(node_of(name, value)) for value in inputs)
        results = _elementwise(ufunc, (left[(..., *[None] * right.ndim)], right), keywords)
    elif method == "__call__":
        results = _elementwise(ufunc, inputs, keywords)
    elif (method, ufunc) in _METHODS:
        results = _call(name, _METHODS[method, ufunc], inputs, {"axis": 0, **keywords})
    else:
        raise DTypeError(f"{name} is not implemented for lazy arrays. {_COMPUTE_FIRST}.")
    if isinstance(results, tuple):
        return tuple(assign_to_out(name, *pair, where, casting) for pair in zip(targets, results, strict=True))
    return assign_to_out(name, targets[0], results, where, casting)


@functools.cache
def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Before NumPy 2.4, functions written in C have no signature.
        return {}


def _takes_any_keyword(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _call(name: str, function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Call our function, or raise if it lacks one of the keywords."""
    ours = _parameters(function)
    if not _takes_any_keyword(ours) and (unknown := keywords.keys() - ours.keys()):
        raise DTypeError(f"{name}: {min(unknown)}= is not implemented for lazy arrays. {_COMPUTE_FIRST}.")
    return function(*arguments, **keywords)


def _changes_nothing(name: str, value: Any, theirs: inspect.Parameter | None) -> bool:
    """Return whether an argument that we do not take can be dropped: it is a hint, or has NumPy's default."""
    if name in ("subok", "overwrite_input", "kind", "stable", "assume_unique"):
        return True
    if isinstance(value, str):
        return value in ("C", "F", "A", "K") if name == "order" else theirs is not None and value == theirs.default
    return value is None or (theirs is not None and value is theirs.default) or (name == "where" and value is True)


def _by_position(ours: inspect.Parameter, theirs: Collection[str]) -> bool:
    """Return whether one of our parameters has to be given by position, since NumPy has no such name for it."""
    if ours.kind is ours.POSITIONAL_OR_KEYWORD:
        return ours.default is ours.empty and ours.name not in theirs
    return ours.kind is ours.POSITIONAL_ONLY


def array_function(function: Any, types: Collection[type], arguments: Sequence[Any], given: Mapping[str, Any]) -> Any:
    """Return a NumPy function's lazy result, or NotImplemented if an argument is another library's to handle."""
    if function in (np.dot, np.einsum, np.tensordot):
        types = [kind for kind in types if not is_pydata_sparse(kind)]
    if not all(issubclass(kind, (Array, np.ndarray, *dask_array_types())) for kind in types):
        return NotImplemented
    name = f"{function.__module__}.{function.__name__}"
    if (implementation := implementation_of(function)) is None:
        raise DTypeError(
            f"{name} is not implemented for lazy arrays. {_COMPUTE_FIRST}, or use map_blocks or apply_gufunc."
        )
    ours, theirs = _parameters(implementation), _parameters(function)
    positional, keywords = list(arguments), dict(given)
    if theirs and not any(parameter.kind is parameter.VAR_POSITIONAL for parameter in theirs.values()):
        # The first arguments, which NumPy may name differently, go by position, and the others by name.
        named = dict(zip(theirs, arguments, strict=False)) | keywords
        count = len(list(itertools.takewhile(lambda parameter: _by_position(parameter, theirs), ours.values())))
        positional = [named.pop(key) for key in list(theirs)[:count] if key in named]
        keywords = named
    # What both functions take through **kwargs may be meant for a user's function, so even None goes on.
    taken = ours.keys() | (keywords.keys() - theirs.keys() if all(map(_takes_any_keyword, (ours, theirs))) else set())
    keywords = {
        key: value
        for key, value in keywords.items()
        if not (value is _UNSET or (key not in taken and _changes_nothing(key, value, theirs.get(key))))
    }
    return _call(name, implementation, positional, keywords)
