"""Functions of whole lines on the host that go by their order."""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.devices import HOST
from lazyops_scheduler.kernels.llvm.ordering import lanes
from lazyops_scheduler.operators.ordering.sort import along_lines, engine_of, stable_order
from lazyops_scheduler.program import Block, Engine


def mean_ranks(values: Block, *, engine: Engine) -> Block:
    """Return each element's rank from 1 along the last axis, or NaN if it is NaN. Equal ones get the mean of theirs."""
    engine = engine_of(values.dtype, engine)
    if engine == "llvm" and lanes.suits(values, positions=True):
        ranks, failed = lanes.mean_ranks(values)
        if failed is not None:
            ranks[failed] = mean_ranks(values[failed], engine="interpreter")
        return ranks
    lines = values.reshape(-1, values.shape[-1])
    order, ranks = stable_order(HOST, lines, engine), np.empty(lines.shape)
    ordered, begins = along_lines(HOST, lines, order, engine), np.ones(lines.shape, bool)
    begins[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(begins)
    sizes = np.diff(starts, append=begins.size)
    means = np.repeat(starts % lines.shape[1] + (sizes + 1) / 2, sizes).reshape(lines.shape)
    np.put_along_axis(ranks, order, np.where(ordered == ordered, means, np.nan), axis=1)
    return ranks.reshape(values.shape)


@np.errstate(all="ignore")
def weighted_quantiles(shares: Block, skips_nan: bool, values: Block, weights: Block, *, engine: Engine) -> Block:
    """Return linear quantiles along the last axis, for Kish's effective number of values.

    Each sorted value takes up its weight of that number. A quantile is the mean over one unit of it.
    """
    engine = engine_of(values.dtype, engine)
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
