"""The host, whose chunks are NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyops_scheduler.devices.base import Device, Span
from lazyops_scheduler.program import Block, DType


class Host(Device):
    """NumPy, without a compatibility layer."""

    name = handle = "cpu"
    xp = np

    def empty(self, shape: Sequence[int], dtype: DType) -> Block:
        return np.empty(shape, dtype)

    def reshape(self, block: Block, shape: Sequence[int]) -> Block:
        return block.reshape(shape)

    def cast(self, block: Block, dtype: DType) -> Block:
        return block.astype(dtype, copy=False)

    def copy(self, block: Block) -> Block:
        return np.array(block, order="C")

    def owned(self, block: Block) -> Block:
        return block if block.flags.owndata and block.flags.writeable else block.copy()

    def holds(self, array: Any) -> bool:
        return isinstance(array, np.ndarray)

    def upload(self, block: Block) -> Block:
        return block

    def download(self, block: Block) -> Block:
        return block

    def span(self, block: Block) -> Span:
        return Span(block.ctypes.data, block.strides)
