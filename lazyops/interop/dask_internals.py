"""The names of Dask's that it does not promise to keep. No other module imports one."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from dask._task_spec import convert_legacy_graph

__all__ = ["array_of_graph", "convert_legacy_graph", "meta_of"]


def meta_of(array: Any) -> Any:
    """Return an empty array of the kind that a dask array's chunks are."""
    return array._meta


def array_of_graph(tasks: Mapping[Any, Any], name: str, chunks: tuple[tuple[int, ...], ...], meta: Any) -> Any:
    """Return the dask array whose chunks are the keys (name, *cell) of a graph."""
    import dask.array

    if not dask.array.array_expr_enabled():
        return dask.array.Array(tasks, name, chunks, meta=meta)
    keys = [key for key in tasks if isinstance(key, tuple) and key[0] == name]
    return sys.modules[dask.array.Array.__module__].from_graph(tasks, meta, chunks, keys, name)
