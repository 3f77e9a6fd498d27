"""Functions of whole lines on the host that go by their order."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from lazyops_scheduler.devices import HOST
from lazyops_scheduler.kernels.llvm.ordering import lanes
from lazyops_scheduler.kernels.llvm.ordering import lines as compiled
from lazyops_scheduler.operators.ordering.lines import along_lines, engine_of, stable_order
from lazyops_scheduler.program import Block, Engine

_SLAB = 2**16
"""Elements whose temporaries fit in the second-level cache."""


def mean_ranks(values: Block, *, engine: Engine) -> Block:
    """Return each element's rank from 1 along the last axis, or NaN if it is NaN. Equal ones get the mean of theirs."""
    engine = engine_of(values.dtype, engine)
    if engine == "llvm" and lanes.suits(values, positions=True):
        ranks, failed = lanes.mean_ranks(values)
        if failed is not None:
            ranks[failed] = mean_ranks(values[failed], engine="interpreter")
        return ranks
    rank = compiled.mean_ranks if engine == "llvm" else _mean_ranks
    return _by_slabs(rank, values.shape[-1], values)


def _by_slabs(function: Callable[..., Block], length: int, *arrays: Block) -> Block:
    """Return doubles that a function makes of each line, given so few at a time that its passes stay in the cache."""
    lines = [array.reshape(-1, array.shape[-1]) for array in arrays]
    result = np.empty_like(lines[0], float, shape=(len(lines[0]), length))
    step = -(-_SLAB // arrays[0].shape[-1])
    for start in range(0, len(result), step):
        result[start : start + step] = function(*(each[start : start + step] for each in lines))
    return result.reshape(*arrays[0].shape[:-1], length)


def _mean_ranks(lines: Block) -> Block:
    order, ranks = np.argsort(lines), np.empty(lines.shape)
    ordered, begins = np.take_along_axis(lines, order, 1), np.ones(lines.shape, bool)
    begins[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(begins)
    sizes = np.diff(starts, append=begins.size)
    means = np.repeat(starts % lines.shape[1] + (sizes + 1) / 2, sizes).reshape(lines.shape)
    np.put_along_axis(ranks, order, np.where(ordered == ordered, means, np.nan), axis=1)
    return ranks


def weighted_quantiles(shares: Block, skips_nan: bool, values: Block, weights: Block, *, engine: Engine) -> Block:
    """Return linear quantiles along the last axis, for Kish's effective number of values.

    Each sorted value takes up its weight of that number. A quantile is the mean over one unit of it.
    """
    function = functools.partial(_weighted_quantiles, shares, skips_nan, engine_of(values.dtype, engine))
    return _by_slabs(function, len(shares), values, weights)


@np.errstate(all="ignore")
def _weighted_quantiles(shares: Block, skips_nan: bool, engine: Engine, values: Block, weights: Block) -> Block:
    order = stable_order(HOST, values, engine)
    values, weights = (
        along_lines(HOST, each, order, engine).astype(np.float64, copy=False) for each in (values, weights)
    )
    if skips_nan and np.isnan(values[..., -1]).any():
        weights[np.isnan(values)] = 0
    has_gaps = np.isnan(values[..., -1:]) & (not skips_nan)
    values[weights == 0] = 0
    total = weights.sum(-1, keepdims=True)
    count = total**2 / np.vecdot(weights, weights)[..., None]
    reached = np.cumsum(weights, axis=-1, out=weights)
    reached *= count / total
    result = np.empty((*values.shape[:-1], len(shares)))
    for at, share in enumerate(shares):
        covered = reached - (count - 1) * share
        np.clip(covered, 0, 1, out=covered)
        result[..., at] = values[..., 0] * covered[..., 0] + np.vecdot(values[..., 1:], np.diff(covered))
    return np.where(has_gaps, np.nan, result)
