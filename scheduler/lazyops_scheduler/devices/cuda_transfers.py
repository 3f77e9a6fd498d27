"""Copies between the host and a GPU, through pinned memory and on streams of their own.

Kernels are queued on the null stream. A piece of an upload goes to a landing buffer, and only its last step, a copy
within the GPU, takes its turn among the kernels. It cannot go straight to its array, since CuPy hands out memory
that kernels still in the queue may be using.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lazyops_scheduler.program import Block

PIECE_BYTES = 2**22
"""Enough for the bus's full speed. CuPy's pool rounds pinned memory up to a power of two."""
_PIECES_IN_FLIGHT = 2
"""For each thread: it fills or empties one while the other crosses the bus."""
_SMALL_BYTES = 2**16
"""So little takes less time to copy than to hand from stream to stream."""


def staging_bytes(nbytes: int) -> int:
    """Bound what a thread holds on either side of the bus, beside the arrays, as it moves blocks of some size."""
    return nbytes if nbytes <= _SMALL_BYTES else _PIECES_IN_FLIGHT * min(2 * nbytes, PIECE_BYTES)


class _Sent(NamedTuple):
    thread: int
    arrived: Any
    """The event after which its buffers may be used again."""
    buffers: tuple[Any, Any]


class Transfers:
    """The copies of one GPU. It must be the current one, with the null stream, for every call."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._kernels = cupy, cupy.cuda.Stream.null
        self._uploads, self._downloads = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        self._sent: collections.deque[_Sent] = collections.deque()
        self._lock = threading.Lock()

    def upload(self, block: Block) -> Block:
        """Queue a copy in C order of a NumPy array. The caller may change the array as soon as this returns."""
        cupy, dtype = self._cupy, block.dtype.newbyteorder("=")
        if block.nbytes <= _SMALL_BYTES:
            # CuPy stages this itself, unless the array is pinned already, which a copy is not.
            small: Block = cupy.asarray(np.array(block, dtype, order="C"))
            return small
        result, offset = cupy.empty(block.shape, dtype), 0
        for piece in _pieces(block):
            self._make_room()
            pinned = cupy.cuda.alloc_pinned_memory(piece.nbytes)
            np.frombuffer(pinned, dtype, piece.size).reshape(piece.shape)[...] = piece
            with self._uploads:  # Each stream has a part of CuPy's pool to itself.
                landing = cupy.cuda.alloc(piece.nbytes)
            landing.copy_from_host_async(pinned.ptr, piece.nbytes, self._uploads)
            self._kernels.wait_event(self._uploads.record())
            (result.data + offset).copy_from_device_async(landing, piece.nbytes, self._kernels)
            with self._lock:
                self._sent.append(_Sent(threading.get_ident(), self._kernels.record(), (pinned, landing)))
            offset += piece.nbytes
            del pinned, landing
        large: Block = result
        return large

    def download(self, block: Any) -> Block:
        """Return a CuPy array as NumPy's, once the kernels that are queued have run. Later ones run meanwhile."""
        cupy = self._cupy
        if block.nbytes <= _SMALL_BYTES:
            small: Block = cupy.asnumpy(block)
            return small
        source, result = cupy.ascontiguousarray(block), np.empty(block.shape, block.dtype)
        self._kernels.record().synchronize()
        self._make_room()
        in_flight: collections.deque[tuple[Any, Any, Block]] = collections.deque()
        flat = result.reshape(-1).view(np.uint8)
        try:
            for offset in range(0, flat.size, PIECE_BYTES):
                target = flat[offset : offset + PIECE_BYTES]
                pinned = cupy.cuda.alloc_pinned_memory(target.size)
                (source.data + offset).copy_to_host_async(pinned.ptr, target.size, self._downloads)
                in_flight.append((self._downloads.record(), pinned, target))
                del pinned
                if len(in_flight) == _PIECES_IN_FLIGHT:
                    _receive(*in_flight.popleft())
            while in_flight:
                _receive(*in_flight.popleft())
        finally:
            for arrived, _, _ in in_flight:  # Pinned memory must not go back to the pool while it is being written.
                arrived.synchronize()
        return result

    def _make_room(self) -> None:
        """Let go of the pieces that have arrived, and wait until this thread may send another."""
        thread = threading.get_ident()
        while True:
            with self._lock:
                while self._sent and self._sent[0].arrived.done:
                    self._sent.popleft()
                own = [sent.arrived for sent in self._sent if sent.thread == thread]
            if len(own) < _PIECES_IN_FLIGHT:
                return
            own[0].synchronize()


def _receive(arrived: Any, pinned: Any, target: Block) -> None:
    arrived.synchronize()
    target[...] = np.frombuffer(pinned, np.uint8, target.size)


def _pieces(block: Block) -> Iterator[Block]:
    """Yield views, each small enough to be a piece, that follow each other in C order."""
    if rows := PIECE_BYTES // (block.nbytes // len(block)):
        yield from (block[start : start + rows] for start in range(0, len(block), rows))
    else:
        for row in block:
            yield from _pieces(row)
