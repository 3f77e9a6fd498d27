"""The values that earlier runs have left for later ones. Each lasts as long as its node, or until room is needed."""

from __future__ import annotations

import itertools
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet, ref

from lazyops.ir.config import byte_count, setting
from lazyops.ir.dims import Atom
from lazyops.ir.leaves import Source, SourceParams
from lazyops.ir.node import Node
from lazyops_scheduler.geometry.grids import Hints
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage import MemoryReader, Reader
from lazyops_scheduler.storage.chunks.stamps import Stamp, private
from lazyops_scheduler.storage.chunks.versions import Reads

Stamps = Mapping[Reader, Stamp]

_ENTRY_BYTES = 1500
"""What the Python objects that hold one value take."""
_STAMP_BYTES = 50
"""One item of a dictionary."""
_BUDGET_SHARE = 4
"""Each limit is at most a run's budget divided by this."""
_TINY_POOL, _LARGE_POOL, _SOURCE_POOL = range(3)
_TINY_VALUE_BYTES = 2**16
"""Bytes up to which a value belongs to the pool of tiny ones."""


class Limits(NamedTuple):
    """The most bytes that computed values, and decoded sources, may take. Zero turns them off."""

    values: int
    sources: int

    @classmethod
    def under(cls, budget: int) -> Limits:
        """Return the limits that the settings give to a run with a budget."""
        share = budget // _BUDGET_SHARE
        values, sources = _limit("remember", share), _limit("remember-sources", share)
        return cls(values, sources if values else 0)


def _limit(name: str, most: int) -> int:
    size = setting(name)
    if size is None:
        return most
    return 0 if size == 0 else min(byte_count(f"lazyops.{name}", size), most)


class Entry(NamedTuple):
    """A node's value, and what has to be the same for it to be used."""

    source: Node
    """A source that holds the value, with the node's shape, dtype and chunks."""
    lengths: Mapping[Atom, int]
    """The counts in the node's shape."""
    stamps: Stamps
    kernel: str
    run: int
    """The number of the run that made it. Later runs have higher ones."""

    @property
    def nbytes(self) -> int:
        return int(self.source.params.reader.array.nbytes)

    @property
    def footprint(self) -> int:
        return self.nbytes + _ENTRY_BYTES + _STAMP_BYTES * len(self.stamps)


def source_for(node: Node, value: Block, grid: Hints) -> Node:
    """Return a source that stands for a node, from a value that nothing else will change."""
    reader = MemoryReader(private(value))
    reader.label = f"{node.params.reader.label}, remembered" if isinstance(node, Source) else "a remembered value"
    return Source.intern((), SourceParams(reader, grid))


class Remembered:
    """The table of one process.

    Tiny values and the others have half of the limit each, so that a loop's vectors cannot push out the few numbers
    that stand for whole passes over the data. Decoded sources have a third pool, with a limit of its own. In each pool,
    the least recently used value goes first.
    """

    def __init__(self) -> None:
        self.computed: WeakSet[Node] = WeakSet()
        """The nodes that some run has had to compute."""
        self.sweeps: WeakKeyDictionary[Node, int] = WeakKeyDictionary()
        """For a source that decodes, how many runs have read all of it since it was last kept."""
        self.reads: WeakKeyDictionary[Reader, tuple[Stamp, Reads]] = WeakKeyDictionary()
        """What was read of a source, while it had some stamp, to make the values that are kept."""
        self.runs = itertools.count()
        self._pools: tuple[OrderedDict[ref[Node], Entry], ...] = OrderedDict(), OrderedDict(), OrderedDict()
        self._sizes = [0, 0, 0]
        self._lock = threading.RLock()  # The garbage collector may call `_drop` while it is held.

    @property
    def nbytes(self) -> int:
        return sum(self._sizes)

    def get(self, node: Node) -> Entry | None:
        """Return a node's entry, which may be out of date."""
        key = ref(node)
        tiny, large, sources = self._pools
        return tiny.get(key) or large.get(key) or sources.get(key)

    def touch(self, node: Node) -> None:
        """Note that a node's value has been used."""
        key = ref(node)
        with self._lock:
            for pool in self._pools:
                if key in pool:
                    pool.move_to_end(key)

    def put(self, node: Node, entry: Entry, limits: Limits) -> None:
        """Add an entry, and make room for it."""
        if isinstance(node, Source):
            which, most = _SOURCE_POOL, limits.sources
        else:
            which = _LARGE_POOL if entry.nbytes > _TINY_VALUE_BYTES else _TINY_POOL
            most = limits.values // 2
        pool = self._pools[which]
        with self._lock:
            self.forget(node)
            self.sweeps.pop(node, None)
            pool[ref(node, self._drop)] = entry
            self._sizes[which] += entry.footprint
            while pool and self._sizes[which] > most:
                _, oldest = pool.popitem(last=False)
                self._sizes[which] -= oldest.footprint

    def forget(self, node: Node) -> None:
        """Remove a node's entry, if it has one."""
        self._drop(ref(node))

    def _drop(self, key: ref[Any], is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_exiting():  # This module's globals may be None by now.
            return
        with self._lock:
            for which, pool in enumerate(self._pools):
                if (entry := pool.pop(key, None)) is not None:
                    self._sizes[which] -= entry.footprint


REMEMBERED = Remembered()
