"""flox's `groupby_reduce` for lazy arrays, through which `flox.xarray.xarray_reduce` makes every reduction."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

import lazyops as xp
from lazyops.api.grouped.grouping import label_dtype
from lazyops.api.grouped.groups import FUNCS
from lazyops.api.order_statistics.by_group import quantiles_by
from lazyops.array_object.array import Array
from lazyops.array_object.operands import holds_lazy, node_of
from lazyops.da.dispatch import dispatched
from lazyops_scheduler.program import Block

_ORDER_STATISTICS = ("median", "nanmedian", "quantile", "nanquantile")


def groupby_reduce(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return arrays of `lazyops.da`: from `reduce_by`, or else from the graph that flox makes."""
    return dispatched(_reduce_groups, "flox.groupby_reduce", original)(*args, **kwargs)


def _reduce_groups(
    array: Any,
    *by: Any,
    func: Any,
    expected_groups: Any = None,
    sort: bool = True,
    isbin: bool | Sequence[bool] = False,
    axis: Any = None,
    fill_value: Any = None,
    dtype: Any = None,
    min_count: int | None = None,
    method: Any = None,
    engine: Any = None,
    reindex: Any = None,
    finalize_kwargs: dict[str, Any] | None = None,
) -> tuple[Any, ...]:
    """Return the reduction and then each label array's groups. `method`, `engine` and `reindex` change nothing."""
    if func not in (*FUNCS, *_ORDER_STATISTICS):
        raise NotImplementedError(f"flox's {func!r} is not one of lazyops's reductions.")
    x, options = Array(node_of("groupby_reduce", array)), finalize_kwargs or {}
    expected = expected_groups if isinstance(expected_groups, tuple) else (expected_groups,) * len(by)
    are_bins = isbin if isinstance(isbin, Sequence) else (isbin,) * len(by)
    groups = [_groups(*each, sort) for each in zip(by, expected, are_bins, strict=True)]
    codes, sizes = list(map(_codes, by, groups)), [len(each) for each in groups]
    if func in _ORDER_STATISTICS:
        result = _order_statistic(x, codes, sizes, func, axis, fill_value, options)
    else:
        keeps_an_axis = axis is not None and np.size(axis) < max(each.ndim for each in codes)
        if min_count is None and fill_value is not None and (keeps_an_axis or expected_groups is not None):
            min_count = 1
        keywords = {"size": sizes, "axis": axis, "fill_value": fill_value, "min_count": min_count, "dtype": dtype}
        result = xp.reduce_by(x, *codes, func=func, **keywords, **options)
    return result, *(each if isinstance(each, pd.RangeIndex) else each.to_numpy() for each in groups)


def _groups(labels: Any, expected: Any, is_bin: bool, sort: bool) -> Any:
    if expected is None and holds_lazy([labels]):
        raise ValueError("groupby_reduce: give expected_groups for lazy labels, since finding them would compute.")
    if expected is None:
        index = pd.Index(np.ravel(labels)).dropna().unique()
    elif is_bin and not isinstance(expected, pd.IntervalIndex):
        index = pd.IntervalIndex.from_breaks(expected)
    else:
        index = expected if isinstance(expected, pd.Index) else pd.Index(expected)
    return index.sort_values() if sort else index


def _positions(groups: Any, labels: Block) -> Block:
    # An index builds its lookup table on first use, which is not safe among threads.
    found = groups.copy(deep=True).get_indexer(labels.reshape(-1))
    return np.asarray(found, label_dtype(len(groups))).reshape(labels.shape)


def _codes(labels: Any, groups: Any) -> Any:
    if not holds_lazy([labels]):
        return _positions(groups, np.asarray(labels))
    return xp.map_blocks(functools.partial(_positions, groups), xp.asarray(labels), dtype=label_dtype(len(groups)))


def _order_statistic(
    x: Array, codes: Sequence[Any], sizes: Sequence[int], func: str, axis: Any, fill_value: Any, options: dict[str, Any]
) -> Array:
    """Return medians or quantiles, which need all of a group at once."""
    rank = max(each.ndim for each in codes)
    axes = range(x.ndim - rank, x.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    if holds_lazy(codes) or set(axes) != set(range(x.ndim - rank, x.ndim)):
        raise NotImplementedError(f"groupby_reduce: {func} needs labels in memory, and reduces all of their axes.")
    shape: Any = x.shape[x.ndim - rank :]
    flat = [np.broadcast_to(each, shape).reshape(-1) for each in codes]
    joined = np.where(np.min(flat, axis=0) < 0, -1, np.ravel_multi_index(flat, sizes, mode="clip"))
    q, missing = options.get("q", 0.5), np.nan if fill_value is None else fill_value
    labels, method = joined.reshape(shape), options.get("method", "linear")
    found = xp.moveaxis(quantiles_by(func, x, labels, math.prod(sizes), sorted(axes), q, method, missing), -1, 0)
    return found.reshape(*np.shape(q), *x.shape[: x.ndim - rank], *sizes)
