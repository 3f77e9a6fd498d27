"""Values of any fixed width as rows of 64-bit words, and the distinct ones among strings by a hash of those."""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.kernels.llvm.ordering import distinct, search
from lazyops_scheduler.program import Block, DType

_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
"""Of the SplitMix64 generator, which mixes bits well with it."""


def word_count(dtype: DType) -> int:
    """Return how many words hold one value."""
    return -(-dtype.itemsize // 8)


def to_words(vector: Block) -> Block:
    """Return a row for each value of a contiguous vector: its bytes, and then zeros."""
    count = word_count(vector.dtype)
    return vector.view(f"S{vector.itemsize}").astype(f"S{8 * count}", copy=False).view(np.int64).reshape(-1, count)


def from_words(words: Block, dtype: DType) -> Block:
    """Return the value that each line of words stands for."""
    own = np.ascontiguousarray(words).view(np.uint8)[..., : dtype.itemsize]
    return np.ascontiguousarray(own).view(dtype)[..., 0]


def _hashes(words: Block) -> Block:
    hashes = np.zeros(len(words), np.uint64)
    for column in words.view(np.uint64).T:
        hashes ^= column
        hashes *= _MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes


def distinct_strings(vector: Block, most: int, expected: int) -> tuple[Block, Block] | None:
    """Return where each string first occurs and how often, in no order, or None if there are more than `most`."""
    hashes = _hashes(words := to_words(vector))
    if (found := distinct.distinct(hashes, most, expected)) is None:
        return None
    firsts, places = found[0][np.argsort(hashes[found[0]])], np.empty(len(vector), np.int64)
    search.search(hashes[firsts], hashes, "left", places)
    if np.array_equal(words[firsts].take(places, axis=0), words):
        return found
    return np.unique(vector, return_index=True, return_counts=True)[1:]  # Two strings have one hash.
