"""What programs import from `dask.array.core`."""

from __future__ import annotations

from typing import Any

from dask.array.core import PerformanceWarning

import lazyops as xp
from lazyops.da.array_class import Array
from lazyops.da.publishing import publish
from lazyops.ir.chunks import Chunks
from lazyops.ir.config import overriding

__all__ = ["Array", "PerformanceWarning", "normalize_chunks"]


def normalize_chunks(
    chunks: Chunks, shape: Any = None, limit: Any = None, dtype: Any = None, previous_chunks: Any = None
) -> tuple[tuple[int, ...], ...]:
    """Return the size of every chunk along each axis, for an array of a shape and dtype under `chunks`.

    Those that are "auto" hold about `limit` bytes. `previous_chunks` changes nothing.
    """
    shape = tuple(map(sum, chunks)) if shape is None else shape  # type: ignore[arg-type]
    with overriding({} if limit is None else {"chunk-size": limit}):
        return xp.empty(shape, dtype=dtype, chunks=chunks).chunks


publish(__name__, takes_over=())
