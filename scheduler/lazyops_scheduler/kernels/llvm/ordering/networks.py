"""Sorting networks: fixed lists of comparisons, which suit vectors because no step depends on the data.

A line of more than `GROUP` elements gets a bitonic sort. Four of its stages at a time touch groups of sixteen elements
that have nothing to do with each other, so a group is loaded into registers once for all four. One small piece of code
then sorts any length, by following a table of groups.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lazyops_scheduler.program import Block

GROUP = 16
SKEW = 6
"""A row is left out after every 2**SKEW. Rows that lie a power of two apart would evict each other from the cache."""


def sorting_pairs(count: int) -> Iterator[tuple[int, int]]:
    """Yield the comparisons of Batcher's odd-even merge sort. Each leaves the lesser element at the first place."""
    for level in range((count - 1).bit_length()):
        run = 1 << level
        for distance in (run >> halving for halving in range(level + 1)):
            for start in range(distance % run, count - distance, 2 * distance):
                for low in range(start, min(start + distance, count - distance)):
                    if low // (2 * run) == (low + distance) // (2 * run):
                        yield low, low + distance


def merging_pairs(count: int) -> Iterator[tuple[int, int]]:
    """Yield the comparisons that sort a bitonic sequence whose length is a power of two."""
    for halving in range(1, count.bit_length()):
        distance = count >> halving
        yield from ((low, low + distance) for low in range(count) if not low & distance)


class Network(NamedTuple):
    """How to sort a line whose element `i` is in row `i + (i >> SKEW)`."""

    groups: Block
    """For each group, the rows to load and then the rows to store."""
    unsorted: int
    """How many of the first groups need sorting. The others are bitonic."""
    padding: int
    """The row that stands for places past the end. It must hold the greatest key, and the next takes what is stored."""


@functools.lru_cache(8)
def network(length: int) -> Network:
    """Return the network for lines of some length."""
    first = np.arange(-(-length // GROUP) * GROUP).reshape(-1, GROUP)
    merges = [
        each for level in range(GROUP.bit_length(), (length - 1).bit_length() + 1) for each in _merges(length, level)
    ]
    places = np.stack([first, first], axis=1)
    if merges:
        groups, turns = (np.concatenate(parts) for parts in zip(*merges, strict=True))
        places = np.concatenate([places, groups[np.argsort(turns, kind="stable")]])
    padding = length + (length >> SKEW)
    rows = np.where(places < length, places + (places >> SKEW), [[padding], [padding + 1]])
    return Network(rows.astype(np.uint16), len(first), padding)


def _merges(length: int, level: int) -> Iterator[tuple[Block, Block]]:
    """Yield each pass that makes runs of 2**level, and its groups' turns: depth first, so as to stay in the cache."""
    size = span = 1 << level
    stride = 0
    while stride != 1:
        is_first = stride == 0
        stride = max(span // GROUP, 1)
        span = stride * GROUP
        starts = np.add.outer(np.arange(0, length, span), np.arange(stride)).ravel()
        starts = starts[(starts // size * size + size // 2 < length) & (starts + stride < length)]
        loaded = stored = np.add.outer(starts, stride * np.arange(GROUP))
        if is_first:  # Two ascending runs are bitonic if the second is read backwards.
            lower = loaded[:, : GROUP // 2]
            loaded, stored = (np.hstack([lower, half ^ (size - 1)]) for half in (lower, lower[:, ::-1]))
        # Groups go by where their run ends, then by level, and then by where their span starts.
        turns = (((starts | (size - 1)) << 8 | level) << 24) + starts // span * span
        yield np.stack([loaded, stored], axis=1), turns
        span = stride
