"""Every function of xarray that lazyops replaces, because no public hook serves. Calls on other arrays run as before.

The patches are installed once, when xarray is first handed a lazy array or asked to make one.
"""

from __future__ import annotations

import functools
import pkgutil
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import xarray as xr

from lazyops.api.array import Array
from lazyops.interop import xarray_operations as operations


class Patch(NamedTuple):
    """One function of xarray, and the calls of it that go to another."""

    target: str
    """As `module:name` or `module:Class.method`. Once it is patched, its `__wrapped__` is xarray's own."""
    replacement: Callable[..., Any]
    applies: Callable[..., bool]
    """Takes the arguments of a call."""
    purpose: str
    """What depends on the patch, for the warning if the target has moved."""


def any_lazy(*args: Any, **kwargs: Any) -> bool:
    """Return whether any argument is a lazy array."""
    return any(isinstance(value, Array) for value in (*args, *kwargs.values()))


def holds_lazy(labelled: Any, *_: Any, **__: Any) -> bool:
    """Return whether the first argument is a Dataset or DataArray with a lazy variable. Nothing is loaded."""
    if isinstance(labelled, xr.DataArray):
        variables = [labelled.variable, *labelled.coords.variables.values()]
    else:
        variables = list(labelled.variables.values()) if isinstance(labelled, xr.Dataset) else []
    return any(isinstance(variable._data, Array) for variable in variables)


def _adapts_lazy(adapter: Any, *_: Any) -> bool:
    return isinstance(adapter.array, Array)


PATCHES = (
    Patch(
        "xarray.namedarray.parallelcompat:get_chunked_array_type",
        operations.chunk_manager,
        any_lazy,
        "telling lazy arrays from dask.array's",
    ),
    Patch("xarray:Dataset.chunk", operations.chunk_dataset, holds_lazy, "keeping one kind of array in chunk()"),
    Patch("xarray.namedarray.daskmanager:DaskManager.from_array", operations.rechunk, any_lazy, "chunk()"),
    Patch(
        "xarray.core.indexing:ArrayApiIndexingAdapter._vindex_get",
        operations.get_points,
        _adapts_lazy,
        "pointwise indexing",
    ),
    Patch(
        "xarray.core.indexing:ArrayApiIndexingAdapter._vindex_set",
        operations.set_points,
        _adapts_lazy,
        "pointwise assignment",
    ),
    Patch("xarray.core.duck_array_ops:push", operations.push, any_lazy, "ffill and bfill"),
    Patch("xarray.core.duck_array_ops:least_squares", operations.least_squares, any_lazy, "polyfit"),
    # This decides whether flox takes a groupby, and flox knows only dask.array and Cubed.
    Patch("xarray.core.utils:contains_only_chunked_or_numpy", lambda _: False, holds_lazy, "groupby"),
)

_installing = threading.RLock()
_installed = False


def install() -> None:
    """Apply the patches, if that has not been done."""
    global _installed
    with _installing:
        if not _installed:
            _installed = True
            for patch in PATCHES:
                apply(patch)


def apply(patch: Patch) -> None:
    """Divert a function in place, so that the names under which it has already been imported follow. Or else warn."""
    try:
        function = pkgutil.resolve_name(patch.target)
    except (ImportError, AttributeError):
        function = None
    if not isinstance(function, types.FunctionType) or function.__closure__:
        message = (
            f"lazyops cannot adapt {patch.target} in this version of xarray, so {patch.purpose} may fail on lazy "
            "arrays or load them. Upgrade lazyops, or use a version of xarray that its manual lists."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return
    theirs = types.FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
    theirs.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(theirs, function)
    del theirs.__wrapped__  # type: ignore[attr-defined]
    function.__wrapped__ = theirs  # type: ignore[attr-defined]
    function.__kwdefaults__ = {**(theirs.__kwdefaults__ or {}), "_patch": patch, "_theirs": theirs}
    function.__code__ = _diverted.__code__


def _diverted(*args: Any, _patch: Patch, _theirs: Callable[..., Any], **kwargs: Any) -> Any:
    # This code runs with the globals of one of xarray's modules, so it may name none.
    return (_patch.replacement if _patch.applies(*args, **kwargs) else _theirs)(*args, **kwargs)
