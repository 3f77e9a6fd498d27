"""The operator that moves chunks between devices."""

from __future__ import annotations

import math

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.devices.cuda_transfers import staging_bytes
from lazyops_scheduler.geometry.grids import Extents, Region
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.program import Block


class Transferred(Operator):
    """An operator's elements on another device. From one GPU to another they go through the host."""

    cost = 4

    def __init__(self, operand: Operator, device: Device) -> None:
        super().__init__(operand.shape, operand.dtype, [operand], [tuple(range(len(operand.shape)))])
        self.device = device
        self.label = f"{operand.device.name} to {device.name}"

    def compute(self, region: Region, context: Context) -> Block:
        (operand,) = self.inputs
        return self.device.upload(operand.device.download(context.pull(operand, region)))

    def scratch(self, block: Extents) -> int:
        # The result, and from a GPU the contiguous copy from which a strided block is sent.
        nbytes = math.prod(block) * self.dtype.itemsize
        return nbytes * (1 if self.inputs[0].device is HOST else 2) + staging_bytes(nbytes)
