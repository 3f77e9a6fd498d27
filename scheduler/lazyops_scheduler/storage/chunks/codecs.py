"""How a chunk becomes bytes, and back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lazyops_scheduler.geometry.grids import Region, subscript
from lazyops_scheduler.measuring import add_count, timed
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.chunks.filters import Filter
from lazyops_scheduler.storage.chunks.raw import RawArray


@dataclass(frozen=True)
class ChunkCodec:
    """A layout of the elements, and then some filters in the order of encoding. Only checksums follow a compressor."""

    layout: RawArray
    filters: tuple[Filter, ...] = ()

    @property
    def raw(self) -> bool:
        """Whether the stored bytes are the elements themselves."""
        return not self.filters

    @cached_property
    def size(self) -> int:
        """The bytes of a decoded chunk."""
        return self.layout.span

    @cached_property
    def compressor(self) -> str | None:
        """The name of the filter that compresses, if any does."""
        return next((each.compressor for each in self.filters if each.compressor), None)

    @cached_property
    def steps(self) -> tuple[tuple[str, int] | None, ...]:
        """The `step` of each filter, in the order of decoding."""
        return tuple(each.step for each in reversed(self.filters))

    def decode(self, stored: Block) -> Block:
        """Return the chunk, in its stored byte order."""
        return self.layout.over(self._decoded(stored, None))

    def decode_into(self, stored: Block, part: Region, into: Block) -> None:
        """Fill an array with part of the chunk. A whole chunk is decoded where it is wanted, if it lies there alike."""
        layout, memory = self.layout, None
        if into.shape == layout.shape and into.strides == layout.strides and into.dtype == layout.dtype:
            memory = into.ravel("K").view(np.uint8)
        if (data := self._decoded(stored, memory)) is not memory:
            into[...] = layout.over(data)[subscript(part)]

    @timed("decoding")
    def _decoded(self, stored: Block, memory: Block | None) -> Block:
        self.count_decoded(1)
        for step, size, is_last in self._undoing:
            stored = step.decode(stored, size, memory if is_last else None)
        self.require_size(stored.size)
        return stored

    def count_decoded(self, chunks: int) -> None:
        """Tell `profile` of some chunks that were decoded."""
        add_count("bytes_decoded", chunks * self.size)

    @cached_property
    def _undoing(self) -> list[tuple[Filter, int, bool]]:
        """The filters in the order of decoding, each with the bytes that it must give and whether it is the last."""
        sizes = itertools.accumulate((each.trailer for each in self.filters), initial=self.size)
        encoding = enumerate(zip(self.filters, sizes, strict=False))
        return [(step, size, position == 0) for position, (step, size) in encoding][::-1]

    def require_size(self, size: int) -> None:
        """Raise unless some bytes are as many as a decoded chunk has."""
        if size != self.size:
            raise ValueError(f"it is truncated or corrupt: it holds {size} bytes instead of {self.size}")

    def empty(self) -> Block:
        """Return an uninitialised chunk that an `encoder` need not copy."""
        return self.layout.over(np.empty(self.layout.span, np.uint8))

    def encoder(self) -> Callable[[Block], Iterable[Block]]:
        """Return a function from a whole chunk to the bytes to store, in parts, for one thread to use many times."""
        slowest_first = sorted(range(len(self.layout.shape)), key=lambda axis: -self.layout.strides[axis])
        last = self.filters[-1].encoder() if self.filters else None

        def encode(chunk: Block) -> Iterable[Block]:
            data = np.ascontiguousarray(chunk.transpose(slowest_first), self.layout.dtype).reshape(-1)
            if data.dtype.kind in "mM":
                data = data.view(np.int64)
            for step in self.filters[:-1]:
                data = step.encode(data)
            return [data.view(np.uint8)] if last is None else last(data)

        return encode

    def decoding_memory(self) -> int:
        """Return the most bytes that decoding holds, with the stored bytes and the chunk."""
        return self._with_state(1 + len(self.filters), 2**21)

    def encoding_memory(self) -> int:
        """Return the most bytes that encoding holds, with a dense copy of the chunk."""
        copies = 1 + sum(2 if each.trailer else 1 for each in self.filters)
        return self._with_state(copies, max((each.encoding_state() for each in self.filters), default=0))

    def _with_state(self, copies: int, state: int) -> int:
        size = self.layout.span
        return copies * size + size // 64 + (0 if self.compressor is None else min(state, 2**19 + 24 * size))
