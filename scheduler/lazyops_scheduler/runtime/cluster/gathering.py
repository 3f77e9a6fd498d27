"""The tasks that join the chunks of buffers into whole arrays on a worker, for a client that does not wait."""

from __future__ import annotations

import operator
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from dask.task_spec import Task, TaskRef

from lazyops_scheduler.geometry.grids import whole
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime import execute
from lazyops_scheduler.runtime.store import Contents, Key


def gathering(buffers: Mapping[str, Contents], key: str) -> dict[Key, Any]:
    """Return a task under a key that gives some buffers' values by name, with the tasks and futures that it needs.

    No client need hold those futures. Spill files are kept by tasks that depend on them, and wait for the plan's end.
    """
    layers = [contents.layer for contents in buffers.values() if contents.layer]
    graph = {name: future for layer in layers for name, future in layer.futures.items()}
    checks = [TaskRef(check) for check in {layer.check for layer in layers if layer.check}]
    name, keeping = f"release-{uuid.uuid4().hex}", []
    for number, anchor in enumerate({anchor for layer in layers[:1] for anchor in layer.anchors} if checks else ()):
        graph[name, number] = Task((name, number), operator.is_, TaskRef(anchor), checks[0])
        keeping.append(TaskRef((name, number)))
    arrays = []
    for contents in buffers.values():
        places = {held: at for at, held in enumerate(dict.fromkeys(held for held, _ in contents.holders.values()))}
        wiring = [((contents.buffer.name, cell), places[held], True) for cell, (held, _) in contents.holders.items()]
        arrays.append(Task(None, _joined, contents, wiring, *map(TaskRef, places)))
    return graph | {key: Task(key, _by_name, list(buffers), *arrays, *checks, *keeping)}


def _joined(contents: Contents, wiring: execute.Wiring, *made: execute.Made) -> Block:
    array = execute.assemble(contents, whole(contents.buffer.shape), wiring, *made)
    return array.copy() if len(wiring) == 1 else array


def _by_name(names: Sequence[str], *values: Any) -> dict[str, Block]:
    return dict(zip(names, values, strict=False))
