"""Many arrays of a GPU as one vector, through a table of their addresses."""

from __future__ import annotations

from typing import NamedTuple

from lazyops_scheduler.program import Block


class BatchRegion(NamedTuple):
    """Positions among contiguous arrays laid end to end. A CUDA kernel reads and writes them where they are."""

    table: Block
    """On the device, as int64: the position at which each array starts and the last ends, then their addresses."""
    arrays: int
    positions: range
