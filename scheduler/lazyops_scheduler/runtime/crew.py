"""The decoded chunks that the tasks of a crew have in common.

Each task's needs are known, so the common chunks stand in one line, by when they are first needed. The head of that
line, as far as it fits, may be decoded. A chunk leaves once every task that claims it has taken its part.
"""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from lazyops_scheduler.geometry.grids import (
    Cell,
    Extents,
    Region,
    cell_region,
    placed,
    regular_grid,
    subscript,
    touched_cells,
    volume,
)
from lazyops_scheduler.plan.reads import Need
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.chunks.recycling import recycling

PATIENCE = 2.0
"""Seconds for which a crew that can do nothing more waits for Dask to start its other tasks."""

_LEAST_UNIT = 2**21
"""Bytes below which opening a file and keeping account of a chunk cost as much as decoding it."""

Chunk = tuple[Reader, Cell]


def _unit(reader: Reader, chunk: Extents, regions: Sequence[Region], nbytes: int) -> Extents:
    """Return the extents of as many chunks as fit some bytes, and as every region takes or leaves together."""
    unit = list(chunk)
    for axis in reversed(range(len(unit))):
        spans = {region[axis] for region in regions}
        edges = math.gcd(*(edge for span in spans for edge in (span.start, span.stop) if edge < reader.shape[axis]))
        if edges % chunk[axis] == 0 and all(span.step == 1 for span in spans):
            most = min(nbytes // (math.prod(unit) * reader.dtype.itemsize), -(-reader.shape[axis] // chunk[axis]))
            unit[axis] *= next((count for count in range(most, 1, -1) if edges // chunk[axis] % count == 0), 1)
    return tuple(unit)


class Crew:
    """Decodes a chunk once for all the tasks that need it, and holds at most `capacity` bytes for them.

    Sharing only ever saves work. Where nobody who is running can make room, a task decodes its chunk for itself.
    """

    def __init__(
        self, chunks: Mapping[Reader, Extents], needs: Mapping[int, Sequence[Iterable[Need]]], capacity: int
    ) -> None:
        """`needs` has, for each task, those of each of its blocks."""
        needs = {task: list(map(list, blocks)) for task, blocks in needs.items()}
        regions: dict[Reader, list[Region]] = {reader: [] for reader in chunks}
        for reader, region in (need for blocks in needs.values() for own in blocks for need in own):
            regions.get(reader, []).append(region)
        nbytes = min(_LEAST_UNIT, capacity // (2 * len(needs)))
        self.units = {reader: _unit(reader, chunk, regions[reader], nbytes) for reader, chunk in chunks.items()}
        """What is decoded and shared at a time: a chunk, or several small ones."""
        self._grids = {reader: regular_grid(reader.shape, unit) for reader, unit in self.units.items()}
        claims: dict[Chunk, dict[int, int]] = {}
        turns: dict[Chunk, tuple[float, int]] = {}
        for task, blocks in needs.items():
            for block, own in enumerate(blocks):
                touched = ((r, cell) for r, part in own if r in chunks for cell in touched_cells(self._grids[r], part))
                for place, chunk in enumerate(touched):
                    if task not in claims.setdefault(chunk, {}):
                        claims[chunk][task] = block
                        turn = (block / len(blocks), place)
                        turns[chunk] = min(turns.get(chunk, turn), turn)
        self._claims = {chunk: set(tasks) for chunk, tasks in claims.items() if len(tasks) > 1}
        self._due: dict[int, dict[int, list[Chunk]]] = {task: {} for task in needs}
        """For each task that has not left, the chunks that it takes in each block."""
        for chunk in self._claims:
            for task, block in claims[chunk].items():
                self._due[task].setdefault(block, []).append(chunk)
        self._line = deque(sorted(self._claims, key=turns.__getitem__))
        self._admitted: dict[Chunk, Block | None] = {}
        self._unbegun: dict[Chunk, None] = {}
        """The admitted chunks that nobody has begun to decode."""
        self._room, self._changed = capacity, threading.Condition()
        self._running: set[int] = set()
        self._stuck: set[int] = set()
        """The running tasks that have found nothing to do since the last change."""
        with self._changed:
            self._admit()

    @contextmanager
    def joined(self, task: int) -> Iterator[None]:
        """Count a task as running. However it ends, nothing is held for it afterwards."""
        with self._changed:
            self._running.add(task)
        try:
            yield
        finally:
            with self._changed:
                self._running.discard(task)
                self._dismiss(task)

    def is_claimed(self, task: int, chunk: Chunk) -> bool:
        """Return whether a task has yet to take its part of a common chunk."""
        return task in self._claims.get(chunk, ())

    def take(self, task: int, chunk: Chunk, region: Region) -> Block:
        """Return a region within a chunk, and give up the task's claim on that."""
        reader, bounds = chunk[0], self._bounds(chunk)
        while (turn := self._next_to_decode(task, chunk)) is not None:
            self._decode(turn)
        if (data := self._admitted.get(chunk)) is None:
            data = reader.read(region)
        elif region != bounds:
            data = reader.device.copy(data[subscript(tuple(map(placed, region, bounds)))])
        with self._changed:
            self._release(task, [chunk])
        return data

    def end_block(self, task: int, block: int) -> None:
        """Give up the claims of a block that has read less than it might have."""
        with self._changed:
            self._release(task, self._due.get(task, {}).pop(block, ()))

    def _next_to_decode(self, task: int, chunk: Chunk) -> Chunk | None:
        """Return a chunk to decode, the one wanted if possible. Return None once that is there, or will not come."""
        with self._changed:
            while self.is_claimed(task, chunk) and self._admitted.get(chunk) is None:
                if chunk not in self._admitted and len(self._claims[chunk]) == 1:
                    break
                if self._unbegun:
                    turn = chunk if chunk in self._unbegun else next(iter(self._unbegun))
                    del self._unbegun[turn]
                    return turn
                self._stuck.add(task)
                if self._stuck != self._running:
                    self._changed.wait()
                elif self._due.keys() <= self._running:
                    self._wake()
                    break
                elif not self._changed.wait(PATIENCE) and self._stuck == self._running:
                    for absent in self._due.keys() - self._running:
                        self._dismiss(absent)
            self._stuck.discard(task)
            return None

    def _decode(self, chunk: Chunk) -> None:
        data = None
        try:
            with recycling():  # Apart from the task's own spare memory, to which the chunk must not return.
                data = chunk[0].read(self._bounds(chunk))
        finally:
            with self._changed:
                if chunk in self._admitted:
                    self._admitted[chunk] = data
                    if data is None:
                        self._unbegun[chunk] = None
                self._wake()

    def _dismiss(self, task: int) -> None:
        self._release(task, [chunk for chunks in self._due.pop(task, {}).values() for chunk in chunks])
        self._wake()

    def _release(self, task: int, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            self._claims[chunk].discard(task)
            if not self._claims[chunk] and chunk in self._admitted:
                del self._admitted[chunk]
                self._unbegun.pop(chunk, None)
                self._room += self._nbytes(chunk)
                self._admit()

    def _admit(self) -> None:
        while self._line and self._nbytes(self._line[0]) <= self._room:
            if self._claims[chunk := self._line.popleft()]:
                self._admitted[chunk] = self._unbegun[chunk] = None
                self._room -= self._nbytes(chunk)
        self._wake()

    def _wake(self) -> None:
        self._stuck.clear()
        self._changed.notify_all()

    def _bounds(self, chunk: Chunk) -> Region:
        return cell_region(self._grids[chunk[0]], chunk[1])

    def _nbytes(self, chunk: Chunk) -> int:
        return volume(self._bounds(chunk)) * chunk[0].dtype.itemsize
