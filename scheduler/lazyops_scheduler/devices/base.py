"""What operators and kernels need of a device: an Array API namespace, and the few things that the standard lacks."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.program import Block, DType


class Span(NamedTuple):
    """Where an array's elements are, in bytes."""

    address: int
    strides: tuple[int, ...]


class Device(ABC):
    """A place for chunks. Data crosses between devices through `upload` and `download`, and in no other way."""

    name: str
    xp: Any
    """The Array API namespace of its chunks."""
    handle: Any
    """What that namespace takes as `device=`."""

    def __reduce__(self) -> tuple[Any, ...]:
        from lazyops_scheduler.devices import named

        return named, (self.name,)

    def current(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context in which functions of `xp` must be called."""
        return contextlib.nullcontext()

    def dtype(self, dtype: DType) -> Any:
        """Return the namespace's object for one of NumPy's dtypes."""
        return dtype

    def dtype_of(self, block: Block) -> DType:
        """Return a chunk's dtype as NumPy's."""
        return block.dtype

    def empty(self, shape: Sequence[int], dtype: DType) -> Block:
        """Return a new array in C order."""
        with self.current():
            block: Block = self.xp.empty(tuple(shape), dtype=self.dtype(dtype), device=self.handle)
        return block

    def arange(self, start: int, stop: int, step: int = 1) -> Block:
        """Return a range as int64."""
        block: Block = self.xp.arange(start, stop, step, dtype=self.xp.int64, device=self.handle)
        return block

    def reshape(self, block: Block, shape: Sequence[int]) -> Block:
        """Return a chunk under another shape."""
        result: Block = self.xp.reshape(block, tuple(shape))
        return result

    def concat(self, blocks: Sequence[Block], axis: int = 0) -> Block:
        """Return chunks laid end to end."""
        result: Block = self.xp.concat(blocks, axis=axis)
        return result

    def cast(self, block: Block, dtype: DType) -> Block:
        """Return a chunk in a dtype, which is the chunk itself if it has that dtype."""
        result: Block = self.xp.astype(block, self.dtype(dtype), copy=False)
        return result

    def reinterpreted(self, block: Block, dtype: DType) -> Block:
        """Return a view of a chunk's bits as another dtype of the same size."""
        return block.view(dtype)

    def copy(self, block: Block) -> Block:
        """Return a writable copy in C order."""
        result = self.empty(block.shape, self.dtype_of(block))
        with self.current():
            result[...] = block
        return result

    def owned(self, block: Block) -> Block:
        """Return a chunk that shares memory with no source, and keeps no larger array alive."""
        return self.copy(block)

    def strided(self, block: Block, shape: Extents, strides: Extents) -> Block:
        """Return a view that starts at a chunk's first element and has these strides, in bytes."""
        return np.lib.stride_tricks.as_strided(block, shape, strides, writeable=False)

    def special(self, name: str, block: Block) -> Block:
        """Return a function of `scipy.special`, which the standard does not have, of a chunk."""
        raise NotImplementedError(f"{name}: the chunks of {self.name} have no such function")

    @abstractmethod
    def holds(self, array: Any) -> bool:
        """Return whether an object is one of this device's arrays."""

    @abstractmethod
    def upload(self, block: Block) -> Block:
        """Return a NumPy array's values on this device."""

    @abstractmethod
    def download(self, block: Block) -> Block:
        """Return a chunk's values as a NumPy array."""

    @abstractmethod
    def span(self, block: Block) -> Span:
        """Return where a chunk's elements are."""


class Gpu(Device):
    """A device with memory of its own, which runs CUDA source."""

    def upload(self, block: Block) -> Block:
        if block.ndim:
            return self.copy_from_host(block)
        # A constant goes as the argument of a fill, and by its bits: CuPy would fill with 0.0 for -0.0.
        dtype = block.dtype.newbyteorder("=")
        words = block.astype(dtype).reshape(1).view(f"i{min(dtype.itemsize, 8)}")
        filled = self.empty(words.shape, words.dtype)
        with self.current():
            for place, word in enumerate(words.tolist()):
                filled[place : place + 1] = word
            return self.reshape(self.reinterpreted(filled, dtype), ())

    @abstractmethod
    def copy_from_host(self, block: Block) -> Block:
        """Return a copy in C order of a NumPy array that has at least one axis."""

    @abstractmethod
    def solve_triangular(self, triangles: Block, sides: Block, lower: bool) -> Block:
        """Return the solutions for a stack of matrices that is not empty, and a like stack of sides of their dtype."""

    @abstractmethod
    def free_bytes(self) -> int:
        """Return how much more can be allocated. Raise DeviceError if the device cannot be used."""

    @abstractmethod
    def launch(self, source: str, blocks: int, threads: int, words: Block) -> None:
        """Queue the function `stage` of some source, whose one parameter is a struct of these int64 words."""
