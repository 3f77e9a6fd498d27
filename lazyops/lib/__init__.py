"""The part of `numpy.lib` that other libraries look for."""

from lazyops.lib import stride_tricks

__all__ = ["stride_tricks"]
