"""The step that moves chunks between devices."""

from __future__ import annotations

import math

from lazyops_scheduler.devices import Device
from lazyops_scheduler.grids import Extents, Region
from lazyops_scheduler.program import Block
from lazyops_scheduler.tasks.step import Step, Task


class Moved(Step):
    """A step's elements on another device. From one GPU to another they go through the host."""

    cost = 4

    def __init__(self, operand: Step, device: Device) -> None:
        super().__init__(operand.shape, operand.dtype, [operand], [tuple(range(len(operand.shape)))])
        self.device = device
        self.label = f"{operand.device.name} to {device.name}"

    def compute(self, region: Region, task: Task) -> Block:
        (operand,) = self.inputs
        return self.device.upload(operand.device.download(task.pull(operand, region)))

    def scratch(self, block: Extents) -> int:
        # The result, and the contiguous copy from which a strided block is sent.
        return 2 * math.prod(block) * self.dtype.itemsize
