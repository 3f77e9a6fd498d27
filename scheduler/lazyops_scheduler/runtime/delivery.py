"""Writing, on the client, the results whose targets only the client can reach."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lazyops_scheduler.buffers import Placement
from lazyops_scheduler.geometry.grids import Region, cell_region, touched_cells, volume, whole
from lazyops_scheduler.measuring import Measures
from lazyops_scheduler.plan.stages import Delivery, Stage
from lazyops_scheduler.runtime.execute import READS
from lazyops_scheduler.runtime.pickled_stage import MEASURES, rest_of
from lazyops_scheduler.runtime.scratch import Scratch
from lazyops_scheduler.runtime.store import Chunk, Contents, Key, Store
from lazyops_scheduler.storage.base import Writer
from lazyops_scheduler.storage.chunks.versions import ReadLog


class Receiver:
    """Writes chunks as they arrive.

    Those bound for a target that the run also reads are staged until `finish`, because a lost task may read it again.
    So are those for a target of an unknown kind, which takes only its own cells.
    """

    def __init__(
        self, deliveries: Sequence[Delivery], stages: Sequence[Stage], store: Store, scratch: Callable[[], Scratch]
    ) -> None:
        self.places: dict[Key, list[tuple[Chunk, Region, Contents | Writer]]] = {}
        """For each key to fetch, the chunks in its value and where they go."""
        self.reports: set[Key] = set()
        """The other keys to fetch, whose values tell only what was read."""
        self.log = ReadLog()
        self.measures: Measures = set()
        self.nbytes = sum(delivery.buffer.nbytes for delivery in deliveries)
        self._staged: list[tuple[Contents, Writer]] = []
        reread = {buffer for stage in stages for buffer in stage.reads}
        self._unread_by_tasks = not any(delivery.buffer in reread for delivery in deliveries)
        for buffer, writer, staging in deliveries:
            grid = store[buffer].placement.grid
            target: Contents | Writer = writer
            if staging is not None:
                target = Contents(buffer, Placement(staging, grid), scratch() if staging == "spill" else None)
                self._staged.append((target, writer))
            for cell, (key, _) in store[buffer].holders.items():
                if volume(region := cell_region(grid, cell)):
                    self.places.setdefault(key, []).append(((buffer.name, cell), region, target))

    def receive(self, key: Key, made: dict[Any, Any]) -> None:
        """Write the chunks in a key's value, and note what was read for it."""
        if key in self.places or key in self.reports:
            self.log.merge(rest_of(made).get(READS, {}))
            self.measures.update(rest_of(made).get(MEASURES, ()))
        for chunk, region, target in self.places.get(key, ()):
            target.write(region, made[chunk])

    def receive_and_drop(self, key: Key, made: dict[Any, Any]) -> None:
        """Do the same for a value that a scheduler in this process holds on to, and free what no task will read."""
        self.receive(key, made)
        if self._unread_by_tasks:
            for chunk, _, _ in self.places.get(key, ()):
                del made[chunk]

    def finish(self) -> None:
        """Write what was staged."""
        for contents, writer in self._staged:
            grid = (writer.opaque and writer.cells) or contents.placement.grid
            for cell in touched_cells(grid, whole(writer.shape)):
                region = cell_region(grid, cell)
                writer.write(region, contents.read(region, {}))
