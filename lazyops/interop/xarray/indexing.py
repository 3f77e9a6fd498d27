"""xarray's outer and pointwise indexing of lazy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from xarray.core import indexing

from lazyops.array_object.array import Array


class LazyIndexing(indexing.ArrayApiIndexingAdapter):
    """Indexes a lazy array for xarray, whose adapter for Dask counts on `x[rows, columns]` being refused."""

    __slots__ = ()

    def _oindex_set(self, indexer: Any, value: Any) -> None:
        key = indexer.tuple
        if sum(not isinstance(item, slice) for item in key) <= 1:
            self.array[key] = value
            return
        # Slices between the arrays become arrays too, so that NumPy's rule leaves every axis in its place.
        listed = [axis for axis, item in enumerate(key) if not isinstance(item, slice)]
        first, stop = listed[0], listed[-1] + 1
        run = [
            np.arange(length)[item] if isinstance(item, slice) else item
            for item, length in zip(key[first:stop], self.array.shape[first:stop], strict=True)
        ]
        crossed = iter(np.ix_(*filter(np.ndim, run)))
        self.array[(*key[:first], *(next(crossed) if np.ndim(item) else item for item in run), *key[stop:])] = value

    def _vindex_get(self, indexer: Any) -> Any:
        return self.array.vindex[indexer.tuple]

    def _vindex_set(self, indexer: Any, value: Any) -> None:
        self.array.vindex[indexer.tuple] = value


def as_indexable(original: Any, /, array: Array) -> LazyIndexing:
    """Return the adapter through which xarray indexes a lazy array."""
    return LazyIndexing(array)  # type: ignore[no-untyped-call]
