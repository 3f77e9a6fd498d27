"""The part of `numpy.lib` that dask.array has."""

from lazyops.da.lib import stride_tricks

__all__ = ["stride_tricks"]
