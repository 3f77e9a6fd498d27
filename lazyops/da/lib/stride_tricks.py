"""Sliding windows, under NumPy's name for them."""

from lazyops.da.overlap import sliding_window_view

__all__ = ["sliding_window_view"]
