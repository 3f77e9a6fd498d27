"""An array as a layer of a Dask graph, which costs nothing until its tasks are needed."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from dask.base import clone_key
from dask.graph_manipulation import chunks
from dask.highlevelgraph import HighLevelGraph, Layer, MaterializedLayer
from dask.task_spec import Task, TaskRef
from dask.utils import ensure_dict

from lazyops import driver
from lazyops.array_object.array import Array
from lazyops.driver.export import Exported, sharing_groups
from lazyops.interop.dask.batches import Result, tasks_for
from lazyops.interop.dask.internals import needed_tasks
from lazyops.ir.leaves import Source
from lazyops.ir.node import Node
from lazyops.ir.walk import topological
from lazyops_scheduler.runtime.store import BufferReader


@dataclass
class _Identity:
    """What stays the same for an expression, so that all who use it in a graph share its tasks."""

    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    keys: dict[str, list[Any]] = field(default_factory=dict)
    exports: dict[str, Exported] = field(default_factory=dict)


_IDENTITIES: WeakKeyDictionary[Node, _Identity] = WeakKeyDictionary()


def _identity(node: Node) -> _Identity:
    return _IDENTITIES.get(node) or _IDENTITIES.setdefault(node, _Identity())


class ArrayLayer(Layer):
    """The tasks of an array: one key for all of it, or if it is `chunked` the keys (name, *cell) of dask.array."""

    def __init__(self, node: Node, chunked: bool) -> None:
        super().__init__()
        self.node, self.chunked = node, chunked
        self.name = f"lazyops-{'' if chunked else 'whole-'}{_identity(node).token}"

    def graph(self) -> HighLevelGraph:
        """Return the graph of this layer alone."""
        return HighLevelGraph({self.name: self}, {self.name: set()})

    def nested_keys(self) -> list[Any]:
        """Return what `__dask_keys__` gives. It is always the same list, by which `owns` knows it."""
        known = _identity(self.node).keys
        if self.name not in known:
            known[self.name] = _nested((self.name,), Array(self.node).numblocks) if self.chunked else [self.name]
        return known[self.name]

    def owns(self, keys: Any) -> bool:
        """Return whether some keys come from a lazy array, and not from a dask array on the same tasks."""
        return _identity(self.node).keys.get(self.name) is keys

    @cached_property
    def _tasks(self) -> dict[Any, Any]:
        return ensure_dict(expanded(self.graph())) | _futures_under(self.node)

    def __getitem__(self, key: Any) -> Any:
        return self._tasks[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def is_materialized(self) -> bool:
        return "_tasks" in vars(self)

    def get_output_keys(self) -> Any:
        return self._tasks.keys()

    def clone(self, keys: set[Any], seed: Hashable, bind_to: Any = None) -> tuple[Layer, bool]:
        # Dask's own method renames only within tuples.
        renamed = {key: clone_key(key, seed) for key in keys}
        tasks, bound = needed_tasks(self._tasks, list(self._tasks)), False
        for key in tasks.keys() & keys:
            task = tasks.pop(key)
            own = task.substitute(renamed, key=renamed[key])
            if bind_to is not None and keys.isdisjoint(task.dependencies):
                own, bound = Task(own.key, chunks.bind, own, TaskRef(bind_to)), True
            tasks[own.key] = own
        return MaterializedLayer(tasks), bound


def _futures_under(node: Node) -> dict[Any, Any]:
    """Return all the futures of the persisted arrays that a node is made of, for `wait`, `who_has` and the like."""
    readers = (each.params.reader for each in topological([node]) if isinstance(each, Source))
    layers = (reader.contents.layer for reader in readers if isinstance(reader, BufferReader))
    return {key: future for layer in layers if layer for key, future in layer.futures.items()}


def _nested(prefix: tuple[Any, ...], counts: Sequence[int]) -> list[Any]:
    if len(counts) > 1:
        return [_nested((*prefix, index), counts[1:]) for index in range(counts[0])]
    return [(*prefix, index) for index in range(counts[0])] if counts else [prefix]


def _exports(layers: Sequence[ArrayLayer]) -> list[Exported]:
    """Return the graphs of some arrays' chunks. Arrays that have costly work in common get one graph."""
    found = []
    for group in sharing_groups({layer.name: layer.node for layer in layers}):
        (name, node), *others = group.items()
        known = {} if others else _identity(node).exports
        found.append(known.get(name) or known.setdefault(name, driver.export(group)))
    return found


def expanded(graph: HighLevelGraph) -> HighLevelGraph:
    """Return a graph with tasks in place of its arrays' layers, and with the layers behind their foreign chunks.

    Those may hold arrays in turn, to any depth, so this is a loop.
    """
    layers: dict[str, Mapping[Any, Any]] = dict(graph.layers)
    needs = dict(graph.dependencies)
    while waiting := [layer for layer in layers.values() if isinstance(layer, ArrayLayer)]:
        layers |= {each.name: tasks_for({each.name: Result(each.node)}) for each in waiting if not each.chunked}
        for exported in _exports([layer for layer in waiting if layer.chunked]):
            before: set[str] = set()
            for collection in exported.foreign:
                own = graph_of(collection)
                before.update(own.layers.keys() - set().union(*own.dependencies.values()))
                for name in own.layers.keys() - layers.keys():
                    layers[name], needs[name] = own.layers[name], own.dependencies[name]
            for number, (tasks, asked) in enumerate(exported.stages):
                name = f"stage-{number}-{exported.token}"
                layers[name], needs[name], before = MaterializedLayer(tasks, asked), before, {name}
            for name, tasks in exported.chunks.items():
                layers[name], needs[name] = tasks, before
    return HighLevelGraph(layers, needs)


def graph_of(collection: Any) -> HighLevelGraph:
    """Return the graph of one of Dask's collections, in layers."""
    return in_layers(collection.__dask_graph__())


def in_layers(graph: Mapping[Any, Any]) -> HighLevelGraph:
    """Return any graph as one of layers."""
    if isinstance(graph, HighLevelGraph):
        return graph
    name = f"tasks-{id(graph)}"
    return HighLevelGraph({name: graph}, {name: set()})
