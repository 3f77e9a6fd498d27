"""xarray's `rank` and weighted `quantile` on lazy arrays. Its own go through one line at a time."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from xarray.core.utils import parse_dims_as_tuple

from lazyops.array_object.arranging import chunked_as, flatten
from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of
from lazyops.ir.node import CPU, Node
from lazyops.ops.promotion import FLOAT64
from lazyops.primitives import build
from lazyops.primitives.apply import pure
from lazyops_scheduler.operators.calls import takes_engine
from lazyops_scheduler.operators.ordering.ranks import mean_ranks, weighted_quantiles

_RANKS, _QUANTILES = pure(takes_engine(mean_ranks)), pure(weighted_quantiles)


def is_real(labelled: Any, *_: Any, **__: Any) -> bool:
    """Return whether a variable or a DataArray holds lazy real numbers on the host, and has some."""
    data = getattr(labelled, "variable", labelled)._data
    return isinstance(data, Array) and data.dtype.kind in "biuf" and data._node.device == CPU and labelled.size > 0


def weighs_real(weighted: Any, da: xr.DataArray, q: Any, *_: Any, **__: Any) -> bool:
    """Return whether `weighted_quantile` takes a call. xarray's own function refuses wrong shares."""
    shares = np.asarray(q, np.float64)
    is_valid = shares.ndim <= 1 and shares.size > 0 and bool(((shares >= 0) & (shares <= 1)).all())
    return is_real(da) and is_valid and weighted.weights.dtype.kind in "biuf"


def rank(original: Any, /, variable: xr.Variable, dim: Hashable, pct: bool = False) -> xr.Variable:
    """Return ranks from 1, or as shares of the count. Ties get the mean of theirs, and NaN stays."""
    node, axis, last = node_of("rank", variable.data), variable.get_axis_num(dim), variable.ndim - 1
    lines = build.move_axis(node, axis, last)
    (ranks,) = build.apply("rank", _RANKS, [lines], [1], [(lines.shape[-1:], FLOAT64)], workspace=4)
    result = xr.Variable(
        variable.dims, Array(chunked_as(build.move_axis(ranks, last, axis), node.grid)), variable.attrs
    )
    return result / variable.notnull().sum(dim) if pct else result


def weighted_quantile(
    original: Any, weighted: Any, /, da: xr.DataArray, q: Any, dim: Any = None, skipna: bool | None = None
) -> Any:
    """Return the quantiles of one DataArray."""
    shares = np.atleast_1d(np.asarray(q, np.float64))
    reduced = da.dims if dim is None or dim is ... else dim
    values, weights = xr.broadcast(*xr.align(da, weighted.weights, join="inner"))
    if not values.size:
        return original(weighted, da, q, dim, skipna)
    reduced = parse_dims_as_tuple(reduced, values.dims)
    function = takes_engine(functools.partial(_QUANTILES, shares, skipna is None or skipna))

    def of_lines(*operands: Any) -> Array:
        nodes = (node_of("quantile", each) for each in operands)
        lines: list[Node] = [flatten("quantile", node, node.ndim - len(reduced)) for node in nodes]
        return Array(build.apply("quantile", function, lines, [1, 1], [(shares.shape, FLOAT64)], workspace=8)[0])

    result = xr.apply_ufunc(
        of_lines, values, weights, input_core_dims=[reduced] * 2, output_core_dims=[["quantile"]], dask="allowed"
    )
    return result.transpose("quantile", ...).assign_coords(quantile=shares).squeeze()
