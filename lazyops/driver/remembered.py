"""The values that earlier runs have left for later ones. Each lasts as long as its node, or until room is needed."""

from __future__ import annotations

import itertools
import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakSet, ref

from lazyops.ir.config import byte_count, setting
from lazyops.ir.leaves import Source, SourceParams
from lazyops.ir.node import Node
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage import MemoryReader, Reader
from lazyops_scheduler.storage.stamps import private

Stamps = Mapping[Reader, object]

_ENTRY_BYTES = 1500
"""The Python objects round one value."""
_STAMP_BYTES = 50
"""One item of a dictionary."""
_TINY = 2**16
"""Bytes up to which a value belongs to the first pool."""


def limit() -> int:
    """Return the most bytes that remembered values may take: zero if they are turned off."""
    size = setting("remember")
    return 0 if size is False or size == 0 else byte_count("lazyops.remember", size)


class Entry(NamedTuple):
    """A node's value, and what has to be the same for it to be used."""

    source: Node
    """The value, with the node's own facts."""
    stamps: Stamps
    kernel: str
    run: int
    """Numbers the runs, in order."""

    @classmethod
    def of(cls, node: Node, value: Block, stamps: Stamps, kernel: str, run: int) -> Entry:
        """Return the entry for a value that nothing else will change."""
        reader = MemoryReader(private(value))
        reader.label = "a remembered value"
        return cls(Source.intern((), SourceParams(reader, node.grid)), stamps, kernel, run)

    @property
    def nbytes(self) -> int:
        return int(self.source.params.reader.array.nbytes)

    @property
    def footprint(self) -> int:
        return self.nbytes + _ENTRY_BYTES + _STAMP_BYTES * len(self.stamps)


class Remembered:
    """The table of one process.

    Tiny values and the others have half of the limit each, so that a loop's vectors cannot push out the few numbers
    that stand for whole passes over the data. In each pool, the least recently used value goes first.
    """

    def __init__(self) -> None:
        self.computed: WeakSet[Node] = WeakSet()
        """The nodes that some run has had to compute."""
        self.runs = itertools.count()
        self._pools: tuple[OrderedDict[ref[Node], Entry], ...] = OrderedDict(), OrderedDict()
        self._sizes = [0, 0]
        self._lock = threading.RLock()  # The garbage collector may call `_drop` while it is held.

    @property
    def nbytes(self) -> int:
        return sum(self._sizes)

    def get(self, node: Node) -> Entry | None:
        """Return a node's entry, which may be out of date."""
        key = ref(node)
        return self._pools[0].get(key) or self._pools[1].get(key)

    def touch(self, node: Node) -> None:
        """Note that a node's value has been used."""
        key = ref(node)
        with self._lock:
            for pool in self._pools:
                if key in pool:
                    pool.move_to_end(key)

    def put(self, node: Node, entry: Entry, most: int) -> None:
        """Add an entry, and make room for it among `most` bytes."""
        which = int(entry.nbytes > _TINY)
        pool = self._pools[which]
        with self._lock:
            self.forget(node)
            pool[ref(node, self._drop)] = entry
            self._sizes[which] += entry.footprint
            while pool and self._sizes[which] > most // 2:
                _, oldest = pool.popitem(last=False)
                self._sizes[which] -= oldest.footprint

    def forget(self, node: Node) -> None:
        """Remove a node's entry, if it has one."""
        self._drop(ref(node))

    def _drop(self, key: ref[Any]) -> None:
        with self._lock:
            for which, pool in enumerate(self._pools):
                if (entry := pool.pop(key, None)) is not None:
                    self._sizes[which] -= entry.footprint


REMEMBERED = Remembered()
