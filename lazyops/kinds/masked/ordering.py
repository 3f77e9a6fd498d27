"""Sorting masked arrays, and their extremes and medians. As in `numpy.ma`, masked elements come last."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyops.api.numpy import reductions, statistics
from lazyops.api.standard.ranges import arange
from lazyops.api.standard.searching import where
from lazyops.array_object.array import Array
from lazyops.kinds.base import Call, NoRule, Rule
from lazyops.kinds.masked.array import Masked, as_masked
from lazyops.kinds.masked.reductions import count


def _arguments(call: Call, *taken: str) -> tuple[Masked, dict[str, Any]]:
    """Return the array of real numbers that a call orders, and its other arguments."""
    first, others = call.first_and_others()
    x, options = as_masked(first), {key: value for key, value in others.items() if value is not None or key == "axis"}
    if not call.args or options.keys() - set(taken) or x.values.dtype.kind not in "biuf":
        raise NoRule(f"{call.name}: lazyops has no such form of it for masked arrays.")
    return x, options


def _in_order(call: Call, x: Masked, axis: int | None, descends: bool) -> Masked:
    """Return the elements that a call puts in order along an axis, and after them as many masked ones as are needed."""
    dtype = x.values.dtype
    last = np.nan if dtype.kind == "f" else np.ma.minimum_fill_value(dtype)
    values: Array = call.on(x.filled(np.ma.maximum_fill_value(dtype) if descends else last))
    if (length := values.shape[axis or 0]) is None:
        raise NoRule(f"{call.name}: a masked array must have a known length.")
    ranks = arange(length).reshape(-1, *[1] * (values.ndim - 1 - (axis or 0) % values.ndim))
    return x.like(values, ranks >= count(x, axis, keepdims=axis is not None))


def _sort(call: Call) -> Masked:
    x, options = _arguments(call, "axis", "descending", "stable", "kind")
    return _in_order(call, x, options.get("axis", -1), bool(options.get("descending")))


def _topk(call: Call) -> Masked:
    x, options = _arguments(call, "k", "axis", "split_every")
    return _in_order(call, x, options.get("axis", -1), options["k"] > 0)


def _median(call: Call) -> Masked:
    x, options = _arguments(call, "axis", "keepdims")
    medians = statistics.nanmedian(where(x.mask, np.nan, x.values.astype(call.on(x.values).dtype)), **options)
    if call.name == "median" and x.values.dtype.kind == "f":
        medians = where(reductions.any(np.isnan(x.values) & ~x.mask, **options), np.nan, medians)
    return Masked(medians, count(x, **options) == 0)


RULES: dict[str, Rule] = {"sort": _sort, "topk": _topk, "median": _median, "nanmedian": _median}
