"""The standard's namespace for an array of `lazyops.da`, as xarray and as array-api-compat ask for it."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

import dask.array

import lazyops
from lazyops.da.array_class import Array
from lazyops.da.conventions import conventional
from lazyops.da.dispatch import dispatched
from lazyops.interop.imports import when_imported


def _fallback_name(name: str) -> str:
    """Return the dotted name of the function that one of the standard's falls back on."""
    if name == "astype":
        return "dask.array.Array.astype"
    return f"dask.array.{name}" if hasattr(dask.array, name) else f"numpy.{name}"


class _Namespace(ModuleType):
    """The functions of `lazyops`, giving arrays of `lazyops.da`. It equals `lazyops`, so that their arrays mix."""

    def __getattr__(self, name: str) -> Any:
        if name not in vars(lazyops):
            return getattr(lazyops.da, name)  # Packages that meet dask.array's arrays count on NumPy's names.
        value = getattr(lazyops, name)
        if inspect.isfunction(value):
            ours = conventional(name, value) if name in ("concat", "reshape", "stack", "where") else value
            value = vars(self)[name] = dispatched(ours, _fallback_name(name), writes=name.startswith(("to_", "store")))
        return value

    def __eq__(self, other: object) -> bool:
        return other is self or other is lazyops

    def __hash__(self) -> int:
        return hash(lazyops)


NAMESPACE = _Namespace("lazyops")


def _choose_lazyops(helpers: ModuleType) -> None:
    """Have a copy of array-api-compat give `lazyops`. It would give its wrapper of dask.array, which lacks much."""
    if theirs := vars(helpers).get("_cls_to_namespace"):
        vars(helpers)["_cls_to_namespace"] = lambda kind, *rest: (
            (lazyops, None) if issubclass(kind, Array) else theirs(kind, *rest)
        )


_COPIES = ("", "scipy._lib.", "scipy._external.", "sklearn.externals.")
when_imported({f"{package}array_api_compat.common._helpers": _choose_lazyops for package in _COPIES})
