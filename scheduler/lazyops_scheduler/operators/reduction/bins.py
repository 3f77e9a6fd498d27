"""The operator that finds the bin of each value with a device's own functions."""

from __future__ import annotations

import math
from typing import cast

import numpy as np

from lazyops_scheduler.devices import Gpu
from lazyops_scheduler.geometry.grids import Extents, Region, whole
from lazyops_scheduler.kernels.cuda import groups as cuda
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.program import Block, DType, Engine


class Binned(Operator):
    """For each value, the bin between two edges that holds it, or -1. The last bin holds its upper edge too."""

    label = "bin"
    cost = 8

    def __init__(self, values: Operator, edges: Operator, dtype: DType, engine: Engine) -> None:
        self.engine = engine
        super().__init__(values.shape, dtype, [values, edges], [tuple(range(len(values.shape))), (None,)])

    def scratch(self, block: Extents) -> int:
        elements, edges = math.prod(block), 8 * self.inputs[1].shape[0]
        if self.engine == "cuda":
            return elements * self.dtype.itemsize
        each = self.dtype.itemsize + self.inputs[0].dtype.itemsize + 32
        return elements * each + edges + array_api.workspace(self.device, elements, 8)

    def compute(self, region: Region, context: Context) -> Block:
        device, xp = self.device, self.device.xp
        block, edges = context.pull(self.inputs[0], region), context.pull(self.inputs[1], whole(self.inputs[1].shape))
        if self.engine == "cuda":
            return cuda.find_bins(cast("Gpu", device), block, edges, self.dtype)
        values = device.reshape(block, (-1,))
        common = np.result_type(self.inputs[0].dtype, self.inputs[1].dtype)
        values, edges = device.cast(values, common), device.cast(edges, common)
        found = array_api.searchsorted(device, edges[:-1], values, "right") - 1
        found = xp.where(values <= edges[-1], found, xp.full_like(found, -1))
        return device.reshape(device.cast(found, self.dtype), block.shape)
