"""Writing, on the client, the results whose targets only the client can reach."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lazyops_scheduler.geometry.grids import Region, cell_region, touched_cells, volume, whole
from lazyops_scheduler.operators.buffers import Buffer, Key
from lazyops_scheduler.runtime.backends import usable_memory
from lazyops_scheduler.stages import Delivery, Stage, Target

_MOST_STAGED = 0.25
"""Of the client's memory. More than that waits in files."""


class Receiver:
    """Writes chunks as they arrive.

    Those bound for a target that the run also reads are staged until `finish`, because a lost task may read it again.
    """

    def __init__(self, deliveries: Sequence[Delivery], stages: Sequence[Stage], folder: Callable[[], str]) -> None:
        self.places: dict[Key, list[tuple[int, Region, Target]]] = {}
        """For each key to fetch, the positions of chunks in its value and where they go."""
        self.nbytes = sum(delivery.buffer.nbytes for delivery in deliveries)
        self._staged: list[Delivery] = []
        reread = {buffer for stage in stages for buffer in stage.reads}
        self._spent = not any(delivery.buffer in reread for delivery in deliveries)
        for buffer, writer, last in deliveries:
            target: Target = writer
            if last:
                target = Buffer(buffer.shape, buffer.dtype)
                target.grid, target.device = buffer.grid, writer.device
                if buffer.dtype.hasobject or self.nbytes <= usable_memory() * _MOST_STAGED:
                    target.place = "memory"
                else:
                    target.folder = folder()
                self._staged.append(Delivery(target, writer, last))
            for cell, (key, position) in buffer.holders.items():
                assert position is not None
                if volume(region := cell_region(buffer.grid, cell)):
                    self.places.setdefault(key, []).append((position, region, target))

    def receive(self, key: Key, made: list[Any]) -> None:
        """Write the chunks in a key's value."""
        for position, region, target in self.places.get(key, ()):
            target.write(region, made[position])

    def receive_and_drop(self, key: Key, made: list[Any]) -> None:
        """Do the same for a value that a scheduler in this process holds on to, and free what no task will read."""
        self.receive(key, made)
        for position, _, _ in self.places.get(key, ()) if self._spent else ():
            made[position] = None

    def finish(self) -> None:
        """Write what was staged."""
        for buffer, writer, _ in self._staged:
            for cell in touched_cells(buffer.grid, whole(buffer.shape)):
                region = cell_region(buffer.grid, cell)
                writer.write(region, buffer.read(region, {}))
