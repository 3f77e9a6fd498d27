"""Counting the bytes that are decoded from stored chunks, in this process or on a cluster's workers."""

import contextlib
import time

from lazyops_scheduler.storage.chunks import versions
from lazyops_scheduler.storage.chunks.codecs import ChunkCodec

_COUNT = ChunkCodec.count_decoded
_sizes = []


def _counting(self, chunks):
    _COUNT(self, chunks)
    _sizes.append(chunks * self.size)


def _start():
    _sizes.clear()
    ChunkCodec.count_decoded = _counting


def _stop():
    ChunkCodec.count_decoded = _COUNT
    return sum(_sizes)


class Decoded:
    nbytes = None


@contextlib.contextmanager
def decoding(client=None):
    """Yield an object whose `nbytes` is, afterwards, what was decoded meanwhile."""
    decoded = Decoded()
    everywhere = (lambda function: client.run(function).values()) if client else (lambda function: [function()])
    time.sleep(versions._TICK)  # A chunk that was written a moment ago may be read twice.
    everywhere(_start)
    try:
        yield decoded
    finally:
        decoded.nbytes = sum(everywhere(_stop))
