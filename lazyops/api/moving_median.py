"""Medians of short moving windows."""

from __future__ import annotations

import math

from lazyops.api.numpy.neighbours import sliding_window_view
from lazyops.api.order_statistics.quantiles import interned_quantiles, unweighted
from lazyops.api.padding import extended
from lazyops.array_object.array import Array
from lazyops.ir.node import Node
from lazyops.primitives import build
from lazyops_scheduler.geometry.halos import Halo


def moving_median(op: str, node: Node, reach: Halo, min_count: int) -> Node:
    """Return the median of each window of floats, skipping NaN. Each is sorted afresh, which suits short ones."""
    gap = build.constant(math.nan, node.dtype, node.device)
    padded = extended(op, node, reach.axis, (reach.before, reach.after), "constant", (gap, gap))
    windows = sliding_window_view(Array(padded), reach.before + 1 + reach.after, reach.axis)._node
    medians = interned_quantiles((0.5,), "linear", True, node.dtype, True, min_count)
    return build.index(unweighted(op, windows, [node.ndim], medians), (..., 0))
