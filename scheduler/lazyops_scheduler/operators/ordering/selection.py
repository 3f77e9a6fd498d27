"""The functions of blocks by which a selection finds the elements at some places of a line."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyops_scheduler.devices import Device, holding
from lazyops_scheduler.operators.calls import takes_engine
from lazyops_scheduler.operators.ordering.lines import engine_of, sorted_values, stable_order
from lazyops_scheduler.program import Block, DType, Engine


@takes_engine
@np.errstate(all="ignore")
def at_places(places: Block, lines: Block, weights: Block | None = None, *, engine: Engine) -> Block:
    """Return what sorting whole lines puts at some ranks, or at some shares of their total weight."""
    device = holding(lines)
    xp, engine = device.xp, engine_of(device.dtype_of(lines), engine)
    if weights is None:
        found: Block = xp.take_along_axis(sorted_values(device, lines, engine), places, axis=-1)
        return found
    order = stable_order(device, lines, engine)
    reached = xp.cumulative_sum(xp.take_along_axis(xp.astype(weights, xp.float64), order, axis=-1), axis=-1)
    by_share, nothing = device.dtype_of(places).kind == "f", reached == 0
    reached = xp.astype(reached / reached[..., -1:] if by_share else reached - 1, places.dtype)
    short = [xp.count_nonzero((reached < places[..., at, None]) | nothing, axis=-1) for at in range(places.shape[-1])]
    ranks = xp.minimum(xp.stack(short, axis=-1), lines.shape[-1] - 1)
    chosen: Block = xp.take_along_axis(lines, xp.take_along_axis(order, ranks, axis=-1), axis=-1)
    return chosen


@dataclass(frozen=True)
class NextDigit:
    """Reads one more digit of the key at each place from a sweep's counts.

    The counts are tables of `2**width` cells, end to end. The first sweep has one. A later one has a table for each
    place, and places whose digits agree so far use that of the first of them.
    """

    width: int
    keys: DType

    @np.errstate(all="ignore")
    def __call__(self, counts: Block, places: Block, *known: Block) -> tuple[Block, Block, Block]:
        """Take what the last call returned: the keys so far, how much lies below each, and the total of the line."""
        device = holding(counts)
        xp, lines, low = device.xp, counts.shape[:-1], self.width // 2
        wide = xp.float64 if device.dtype_of(places).kind == "f" else xp.int64
        # Half a digit at a time, so that nothing as large as a table is made.
        rows = device.reshape(counts, (*lines, -1, 1 << low))
        coarse = device.reshape(xp.sum(rows, axis=-1, dtype=wide), (*lines, -1, 1 << (self.width - low)))
        if known:
            found, below, total = known
            table = xp.argmax(xp.astype(found[..., None] == found[..., None, :], xp.uint8), axis=-1)
            coarse = xp.take_along_axis(coarse, table[..., None], axis=-2)
        else:
            table = xp.zeros_like(places, dtype=xp.int64)
            below, total = xp.astype(table, wide), xp.sum(coarse, axis=-1)
        upper, below = _narrowed(device, coarse, places, below, total)
        row = (table << (self.width - low)) + upper
        fine = xp.astype(xp.take_along_axis(rows, row[..., None], axis=-2), wide)
        lower, below = _narrowed(device, fine, places, below, total)
        digit = (upper << low) + lower
        if known:
            return (found << self.width) | device.cast(digit, self.keys), below, total
        return device.cast(digit - first_digit_offset(self.keys, self.width), self.keys), below, total


def first_digit_offset(keys: DType, width: int) -> int:
    """Return what makes a key's leading digit a position in a table, given that it has the key's sign."""
    return 1 << (width - 1) if keys.kind == "i" else 0


def _narrowed(device: Device, counts: Any, places: Any, below: Any, total: Any) -> tuple[Any, Any]:
    """Return the cell of its row of counts in which each place lies, and how much is then below it."""
    xp, cells = device.xp, device.arange(0, counts.shape[-1])
    running = xp.cumulative_sum(counts, axis=-1, include_initial=True) + below[..., None]
    if device.dtype_of(places).kind == "f":
        # An element without weight is never the answer. Rounding can leave the last that has one short of its share.
        short = (xp.astype(running[..., 1:] / total[..., None], places.dtype) < places[..., None]) | (counts == 0)
    else:
        short = running[..., 1:] <= places[..., None]
    last_used = xp.max(xp.where(counts > 0, cells, 0), axis=-1, keepdims=True)
    cell = xp.min(xp.where(short, last_used, cells), axis=-1)
    return cell, xp.take_along_axis(running, cell[..., None], axis=-1)[..., 0]
