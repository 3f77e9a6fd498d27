"""Pairing a module of `lazyops.da` with dask.array's of that name, so that each hands calls to the other."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Collection
from types import FunctionType, ModuleType
from typing import Any

import dask.array
from dask.array.core import Array as DaskArray

from lazyops.da.array_class import Array
from lazyops.da.conventions import conventional
from lazyops.da.dispatch import dispatched
from lazyops.da.fallback import on_dask
from lazyops.da.stand_ins import IN_CALL, arrays_in
from lazyops.interop.acceleration import is_accelerated
from lazyops.interop.diverting import divert
from lazyops.interop.imports import when_imported

_WRITERS = ("store", "to_hdf5", "to_npy_stack", "to_zarr")

_MAKER_NAMES = """
    arange array asanyarray asarray block broadcast_to concatenate diag empty empty_like eye fftfreq from_array
    from_delayed from_npy_stack from_zarr fromfunction full full_like imread indices linspace map_blocks meshgrid ones
    ones_like rfftfreq stack tri tril_indices triu_indices zeros zeros_like
"""
_MAKERS = frozenset(_MAKER_NAMES.split())
"""The functions that make a lazy array whatever they are given. Others may answer NumPy's arrays with NumPy's."""

_NOT_DIVERTED = ("assert_eq", "compute", "normalize_chunks", "optimize", "register_chunk_type")
"""dask.array's functions that serve our arrays as they are."""

_diverted: set[FunctionType] = set()


def _hand_over(module: str, name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Do a call of one of dask.array's functions."""
    arrays = arrays_in(args, kwargs)
    if any(isinstance(array, Array) for array in arrays):
        return getattr(sys.modules[module], name)(*args, **kwargs)
    if IN_CALL.get() or not is_accelerated():
        return original(*args, **kwargs)
    if any(isinstance(array, DaskArray) for array in arrays):  # A graph that was made by hand stays with Dask.
        token = IN_CALL.set(True)
        try:
            return original(*args, **kwargs)
        finally:
            IN_CALL.reset(token)
    return getattr(sys.modules[module], name)(*args, **kwargs) if name in _MAKERS else on_dask(original, args, kwargs)


def _divert_all(module: str, names: Collection[str] | None, theirs: ModuleType) -> None:
    own = [name for name, value in vars(theirs).items() if getattr(value, "__globals__", None) is vars(theirs)]
    for name in getattr(theirs, "__all__", own) if names is None else names:
        function: Any = getattr(theirs, name, None)
        if _is_diverted(name, function) and function not in _diverted:
            _diverted.add(function)
            divert(function, functools.partial(_hand_over, module, name))


def _is_diverted(name: str, value: Any) -> bool:
    is_public = inspect.isfunction(value) and not name.startswith("_") and name not in _NOT_DIVERTED
    return is_public and value.__globals__["__name__"].startswith(("dask.array.", "dask.backends"))


def _named(function: Callable[..., Any], module: str, name: str) -> Callable[..., Any]:
    function.__module__, function.__name__, function.__qualname__ = module, name, name
    return function


def _from_dask_array(module: str, theirs: str, name: str) -> Any:
    """Return a name that only dask.array has."""
    value = None if name.startswith("_") else getattr(importlib.import_module(theirs), name, None)
    if value is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if getattr(dask.array, name, None) is value and name in sys.modules["lazyops.da"].__all__:
        return getattr(sys.modules["lazyops.da"], name)
    if _is_diverted(name, value):
        function = _named(functools.wraps(value, updated=())(dispatched(None, f"{theirs}.{name}")), module, name)
        function.__doc__ = f"Return `{theirs}.{name}`, which runs on dask.array's own code."
        value = vars(sys.modules[module])[name] = function
    return value


def publish(module: str, *, takes_over: Collection[str] | None = None) -> None:
    """Make a module of `lazyops.da` what users see.

    The functions of its `__all__` give arrays of `lazyops.da`, and fall back on dask.array's, as does any name that it
    lacks. dask.array's functions hand our arrays to it: those in `takes_over`, by default all that are public.
    """
    theirs, names = module.replace("lazyops.da", "dask.array"), vars(sys.modules[module])
    for name in names.get("__all__", ()):
        value = names[name]
        if inspect.isfunction(value) and value.__module__.startswith("lazyops") and not hasattr(value, "on_lazyops"):
            either = dispatched(conventional(name, value), f"{theirs}.{name}", writes=name in _WRITERS)
            names[name] = _named(either, module, name)
            names[name].on_lazyops = value
    names["__getattr__"] = functools.partial(_from_dask_array, module, theirs)
    when_imported({theirs: functools.partial(_divert_all, module, takes_over)})
