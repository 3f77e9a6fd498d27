"""Handing a plan to Dask as a graph, instead of running it."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Alias, Task

from lazyops.driver.results import counted
from lazyops.driver.session import Session, buffer_for
from lazyops.ir import chunks
from lazyops.ir.foreign import foreign_contents, is_foreign
from lazyops.ir.leaves import Source
from lazyops.ir.node import CPU, Node
from lazyops.ir.walk import topological
from lazyops.passes.selections import unmarked
from lazyops.plan.outline import Output
from lazyops.primitives.blockwise import Blockwise
from lazyops_scheduler.geometry.grids import cell_count, cell_region, slices, whole
from lazyops_scheduler.runtime.backends import active_client
from lazyops_scheduler.runtime.remote_graph import RemoteGraph
from lazyops_scheduler.runtime.store import Key
from lazyops_scheduler.storage import MemoryReader

Tasks = dict[Key, Any]


class Exported(NamedTuple):
    """A Dask graph, in parts of which each needs only those before it."""

    foreign: Sequence[Any]
    """The collections of Dask's whose keys it reads."""
    stages: Sequence[tuple[Tasks, Mapping[str, Any] | None]]
    """Tasks, with their annotations."""
    chunks: Mapping[str, Tasks]
    """For each array's name, the tasks with the keys (name, *cell)."""
    token: str = ""


def sharing_groups(arrays: Mapping[str, Node]) -> list[dict[str, Node]]:
    """Return named arrays in groups that are better exported together, since they decode or call the same things.

    One that reads foreign chunks stays alone: those may be made of another's, whose tasks must not wait for it.
    """
    groups: list[tuple[dict[str, Node], set[Node]]] = []
    for name, node in arrays.items():
        under = topological([node]) if len(arrays) > 1 else []
        group, costly = {name: node}, set() if any(map(is_foreign, under)) else set(filter(_is_costly, under))
        for other in [other for other in groups if not costly.isdisjoint(other[1])]:
            groups.remove(other)
            group, costly = other[0] | group, other[1] | costly
        groups.append((group, costly))
    return [group for group, _ in groups]


def _is_costly(node: Node) -> bool:
    return isinstance(node, Blockwise) or (isinstance(node, Source) and node.params.reader.decodes)


def _copies_from_memory(name: str, node: Node) -> Tasks | None:
    """Return the tasks for the chunks of a NumPy array, which need no plan. Each holds only its own part."""
    source = unmarked(node)
    if type(source) is not Source or type(reader := source.params.reader) is not MemoryReader:
        return None
    if reader.copies or node.annotations or source.annotations or node.device != CPU or 0 in node.shape:
        return None
    grid, window = chunks.complete(node.grid, node.extents, node.dtype.itemsize), source.params.window
    values: Any = reader.read(window or whole(node.extents))
    cells = {(name, *cell): cell for cell in itertools.product(*(range(cuts.cells) for cuts in grid))}
    return {
        key: Task(key, np.array, values[(*slices(cell_region(grid, cell)), ...)], order="C")
        for key, cell in cells.items()
    }


def export(arrays: Mapping[str, Node]) -> Exported:
    """Return the graph that makes named arrays' chunks on any scheduler. Lengths that depend on data are counted."""
    (name, first), *others = arrays.items()
    if not others and (contents := foreign_contents(first)) and contents.foreign and not contents.foreign.new_axes:
        aliases = {(name, *cell): Alias((name, *cell), key) for cell, (key, _) in contents.holders.items()}
        return Exported(contents.foreign.collections, (), {name: aliases})
    if not others and (copies := _copies_from_memory(name, first)):
        return Exported((), (), {name: copies})
    known = list(map(counted, arrays.values()))
    grids = [chunks.complete(node.grid, node.extents, node.dtype.itemsize) for node in known]
    # `distributed.wait` reads graphs on a Client's event loop, from where its cluster can be asked nothing.
    is_on_loop = getattr(active_client(), "asynchronous", False)
    with Session(
        {"scheduler": "threads"} if is_on_loop else {}, waits=any(node.symbolic for node in arrays.values())
    ) as session:
        settings = session.settings
        # A task for each chunk, so that only those which are asked for are computed.
        block = settings.block_bytes if math.prod(map(cell_count, grids)) == 1 else None
        session.annotates = True
        nodes = session.resolve(list(arrays.values()), recalls=False)  # It runs on the sources as they are then.
        session.settings = dataclasses.replace(
            session.settings, processes=settings.processes or 1, exported=True, block_bytes=block
        )
        buffers = [dataclasses.replace(buffer_for(node), chunks=grid) for node, grid in zip(nodes, grids, strict=True)]
        outputs = [Output(*pair, "workers") for pair in zip(nodes, buffers, strict=True)]
        plan, store, *_ = session.with_enough_memory(lambda: session.plan(outputs))
        session.hand_over_spills(store.values())
    graph = RemoteGraph(store)
    graph.add(plan.stages)
    made = {named[0]: graph.chunk_tasks(*named) for named in zip(arrays, buffers, grids, strict=True)}
    stages = [
        (dict(tasks), annotations)
        for annotations, tasks in itertools.groupby(graph.tasks.items(), lambda item: graph.annotations_of(item[0]))
    ]
    return Exported(graph.foreign_collections(), [(graph.computed(), None), *stages], made, graph.token)
