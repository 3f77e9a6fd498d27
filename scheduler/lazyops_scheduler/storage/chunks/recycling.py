"""Memory that one block has finished with, kept for the next.

Faulting in fresh pages for a chunk takes about as long as decoding LZ4 into them.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.program import Block, DType

_WORTH_RECYCLING = 2**17
"""Allocators keep smaller blocks by themselves."""


Use = Literal["reading", "decoding", "joining", "computing"]
"""What memory is for. A task's plan counts each of these beside the others."""
Spares = dict[Use, list[Block]]


class _OfThread(threading.local):
    free: Spares | None = None


_spares = _OfThread()


class _Loan:
    """Bytes that become spare when the last array that uses them goes."""

    def __init__(self, memory: Block, free: list[Block]) -> None:
        self._memory, self._free = memory, free
        self.__array_interface__ = memory.__array_interface__

    def __del__(self) -> None:
        self._free.append(self._memory)


@contextmanager
def recycling(spares: Spares | None = None) -> Iterator[None]:
    """Let this thread's `empty` reuse memory. For each use, it never holds more than was once in use at the same time.

    It starts with the memory in `spares`, and leaves there what is spare at its end.
    """
    free: Spares = {}
    if spares is not None:
        free.update(spares)
        spares.clear()
    outer, _spares.free = _spares.free, free
    try:
        yield
    finally:
        _spares.free = outer
        if spares is not None:
            spares.update({use: own.copy() for use, own in free.items() if own})
        for own in free.values():
            own.clear()


def release(*uses: Use) -> None:
    """Free this thread's spare memory for some uses."""
    for use in uses:
        (_spares.free or {}).get(use, []).clear()


def empty(shape: Extents, dtype: DType, use: Use = "reading") -> Block:
    """Return an uninitialised array."""
    size = math.prod(shape) * dtype.itemsize
    if _spares.free is None or size < _WORTH_RECYCLING or dtype.hasobject:
        return np.empty(shape, dtype)
    free = _spares.free.setdefault(use, [])
    place = next((place for place, spare in enumerate(free) if spare.size == size), None)
    if place is None:
        free.clear()
    memory = np.empty(size, np.uint8) if place is None else free.pop(place)
    return np.asarray(_Loan(memory, free)).view(dtype).reshape(shape)
