"""Handing a plan to Dask as a graph, instead of running it."""

from __future__ import annotations

import dataclasses
import uuid
from typing import Any, NamedTuple

from lazyops.driver.options import RunOptions
from lazyops.driver.session import Session, buffer_for
from lazyops.ir import chunks
from lazyops.ir.node import Node
from lazyops.plan.outline import Output
from lazyops_scheduler.geometry.grids import Grid
from lazyops_scheduler.runtime.graph import RemoteGraph
from lazyops_scheduler.runtime.store import Key


class Exported(NamedTuple):
    """A Dask graph that has the key (name, *cell) for each cell of a grid."""

    tasks: dict[Key, Any]
    name: str
    grid: Grid


def export(node: Node, run: RunOptions) -> Exported:
    """Return the graph that makes an array's chunks on any Dask scheduler. Lengths that depend on data are counted."""
    with Session(run, waits=bool(node.symbolic)) as session:
        (resolved,) = session.resolve([node], recalls=False)  # The graph runs later, on the sources as they are then.
        settings = session.settings
        session.settings = dataclasses.replace(settings, processes=settings.processes or 1, exported=True)
        buffer = buffer_for(resolved)
        plan, store, *_ = session.plan([Output(resolved, buffer, "workers")])
        session.hand_over_spills(store.values())
    graph = RemoteGraph(store, sealed=False)
    graph.add(plan.stages)
    name, grid = f"lazyops-{uuid.uuid4().hex}", chunks.complete(resolved.grid, resolved.extents, node.dtype.itemsize)
    graph.add_chunks(name, buffer, grid)
    return Exported(graph.borrowed() | graph.tasks, name, grid)
