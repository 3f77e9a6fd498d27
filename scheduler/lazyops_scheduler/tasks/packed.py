"""Many small arrays read as one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from lazyops_scheduler.grids import Cuts, Extents, Region
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.base import Reader


class PackedReader(Reader):
    """The elements of several arrays of one dtype, in C order and end to end."""

    decodes = False
    portable = False

    def __init__(self, arrays: Sequence[Block]) -> None:
        self.arrays = arrays
        sizes = [array.size for array in arrays]
        self.cuts = Cuts(sum(sizes), max(sizes), 0, (0, *itertools.accumulate(sizes)))
        self.shape = (self.cuts.length,)
        self.dtype = arrays[0].dtype.newbyteorder("=")
        self.label = f"{len(arrays)} arrays in memory"

    def read(self, region: Region) -> Block:
        (span,) = region
        first, last = self.cuts.locate(span[0]), self.cuts.locate(span[-1])
        start = self.cuts.span(first).start
        joined = np.concatenate(self.arrays[first : last + 1], axis=None, dtype=self.dtype)
        return joined[span.start - start : span.stop - start : span.step]

    def footprint(self, extents: Extents) -> int:
        return (math.prod(extents) + 2 * self.cuts.widest) * self.dtype.itemsize
