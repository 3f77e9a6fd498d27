"""Blocks as every reader must return them, and the errors of getting them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from lazyops_scheduler.errors import LazyopsError, StorageError
from lazyops_scheduler.geometry.grids import Extents, Region
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.redaction import redacted, showable


def native(dtype: DType) -> DType:
    """Return the dtype in this machine's byte order, spelled as NumPy does by default."""
    return dtype if dtype.byteorder in "=|" and dtype.isnative else dtype.newbyteorder("=")


def size_of(extents: Extents, dtype: DType) -> int:
    """Return the bytes of a dense block."""
    return math.prod(extents) * dtype.itemsize


def conformed(block: Block, dtype: DType) -> Block:
    """Return the block itself if it is aligned and has the dtype, or else a copy that is."""
    return block if block.dtype == dtype and block.flags.aligned else block.astype(dtype)


def batch_of(chunks: Extents, shape: Extents, count: int) -> Extents:
    """Return the extents of a box of at most `count` chunks, grown from the last axis."""
    batch = []
    for step, length in zip(reversed(chunks), reversed(shape), strict=True):
        factor = max(1, min(count, -(-length // step)))
        batch.append(step * factor)
        count //= factor
    return tuple(reversed(batch))


def describe(region: Region) -> str:
    """Return a region as a user would index it."""
    spans = (f"{span.start}:{span.stop}" + (f":{span.step}" if span.step > 1 else "") for span in region)
    return f"[{', '.join(spans)}]"


@contextmanager
def reporting(action: str) -> Iterator[None]:
    """Turn whatever a file system, codec or storage library raises into a StorageError that says what failed."""
    try:
        yield
    except (LazyopsError, MemoryError):
        raise
    except Exception as error:
        reason = str(error).partition("\n\nDebug source:")[0] or type(error).__name__  # obstore appends its state.
        raise StorageError(redacted(f"cannot {action}: {reason}")) from showable(error)
