"""Everything in the layers above `Array` that its methods and protocols call."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from lazyops.api.numpy import elementwise as numpy_elementwise
from lazyops.api.numpy import products, reductions, selecting, shapes
from lazyops.api.standard import data_types, elementwise, indexing, linear_algebra, manipulation, searching, sorting
from lazyops.array_object.delegates import LOADERS
from lazyops.interop.dask import arrays


def _da() -> ModuleType:
    from lazyops import da

    return da


def _da_kind_calls() -> ModuleType:
    from lazyops.da import kind_calls

    return kind_calls


def _numpy_protocols() -> ModuleType:  # It imports the namespace.
    from lazyops.interop.numpy import protocols

    return protocols


def _dask_collection() -> ModuleType:  # Importing it patches Dask.
    from lazyops.interop.dask import collection

    return collection


_NAMES: dict[ModuleType | Callable[[], ModuleType], tuple[str, ...]] = {
    data_types: ("astype",),
    elementwise: ("conj", "imag", "real", "round"),
    indexing: ("take",),
    linear_algebra: ("matmul", "tensordot"),
    manipulation: ("repeat", "squeeze", "transpose"),
    searching: ("nonzero",),
    sorting: ("argsort",),
    numpy_elementwise: ("choose", "clip", "view"),
    products: ("trace",),
    reductions: (
        "all",
        "any",
        "argmax",
        "argmin",
        "max",
        "min",
        "mean",
        "moment",
        "std",
        "var",
        "sum",
        "prod",
        "cumsum",
        "cumprod",
    ),
    selecting: ("argtopk", "shuffle", "topk"),
    shapes: ("diagonal", "rechunk", "reshape"),
    arrays: ("from_dask", "from_graph", "to_dask"),
    _da: ("map_blocks", "map_overlap", "store", "to_hdf5", "to_zarr"),
    _da_kind_calls: ("on_kinds",),
    _numpy_protocols: ("array_function", "array_ufunc"),
}
"""The delegates in each module. A function stands for a module that is imported only on first use."""


def _load(source: ModuleType | Callable[[], ModuleType], name: str) -> Any:
    function = getattr(source if isinstance(source, ModuleType) else source(), name)
    return getattr(function, "on_lazyops", function)  # Those of `lazyops.da` would give arrays of that namespace.


def register_delegates() -> None:
    """Tell `Array` where its delegates are."""
    LOADERS.update({name: partial(_load, source, name) for source, names in _NAMES.items() for name in names})
    LOADERS.update(namespace=lambda: sys.modules["lazyops"], dask_collection=_dask_collection)
