"""Refusing chunks that are not plain, which leaves them to the rules of their kind or to dask.array's own code."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from dask.array.core import Array as DaskArray

from lazyops.ir.errors import DTypeError


class ForeignChunks(DTypeError):
    """The refusal of chunks that are not plain."""

    chunk_type: type


def _refusal(what: str, kind: type) -> ForeignChunks:
    error = ForeignChunks(f"{what} {_name(kind)}, and lazyops computes on plain arrays.")
    error.chunk_type = kind
    return error


def _name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}'s {kind.__name__}"


@functools.cache
def is_foreign_type(kind: type) -> bool:
    """Return whether a type's arrays are more than dense values: they are masked, sparse, or have a unit, say."""
    if kind in (np.ndarray, np.memmap) or hasattr(kind, "numblocks") or hasattr(kind, "__cuda_array_interface__"):
        return False
    return hasattr(kind, "__array_function__")


def foreign_argument(kind: type) -> DTypeError:
    """Return the refusal of an argument of such a type."""
    return _refusal("an argument is", kind)


def require_plain_meta(meta: Any) -> None:
    """Raise unless an example of a chunk, or its type, is a dense array of NumPy's or of CuPy's."""
    kind: Any = meta if isinstance(meta, type) else type(meta)
    if issubclass(kind, DaskArray):
        require_plain_meta(meta._meta)
    elif is_foreign_type(kind) or hasattr(kind, "tocsr") or hasattr(kind, "iloc"):
        raise _refusal("the chunks are", kind)
