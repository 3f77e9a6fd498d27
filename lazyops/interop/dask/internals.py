"""The names of Dask's that it does not promise to keep. No other module imports one."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from dask._expr import Expr, HLGExpr, ProhibitReuse, _HLGExprGroup, _HLGExprSequence
from dask._task_spec import convert_legacy_graph, cull
from dask.base import annotate
from dask.blockwise import fuse_roots, optimize_blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.utils import ensure_dict

__all__ = [
    "CallGraph",
    "Operand",
    "Send",
    "UnfusedTask",
    "around_grouping",
    "around_sending",
    "array_of_graph",
    "before_collecting",
    "before_finalizing",
    "concatenated",
    "convert_legacy_graph",
    "expression_of",
    "function_of",
    "has_layers",
    "meta_of",
    "needed_tasks",
    "operands_of",
    "with_layers_fused",
    "with_tasks_fused",
]


class UnfusedTask(Task):
    """A task that Dask's optimisers leave under its own key."""

    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


def function_of(task: Any) -> Any:
    """Return the function of a graph's value, seen through the wrappers that `delayed` puts round a collection's."""
    while isinstance(task, Task):
        if task.func is not ProhibitReuse._identity:
            return task.func
        (task,) = task.args
    return None


def needed_tasks(graph: Mapping[Any, Any], keys: Sequence[Any]) -> dict[Any, Any]:
    """Return the tasks and futures that some keys need, and no others."""
    given = ensure_dict(graph)
    futures = {key: value for key, value in given.items() if isinstance(value, TaskRef) and value.key == key}
    tasks = cull(convert_legacy_graph(given), set(keys))
    wanted = set(keys).union(*(task.dependencies for task in tasks.values())) if futures else set()
    return tasks | {key: futures[key] for key in wanted & futures.keys()}


class Operand(NamedTuple):
    """One collection of a call such as `dask.compute`."""

    graph: HighLevelGraph
    keys: Any
    optimizer: Callable[..., Any] | None


def operands_of(sequence: Any) -> list[Operand]:
    """Return the collections of a call's expression, or none if Dask has grouped them already."""
    if any(isinstance(each, _HLGExprGroup) for each in sequence.operands):
        return []
    return [Operand(each.hlg, each.__dask_keys__(), each.low_level_optimizer) for each in sequence.operands]


def has_layers(collection: Any) -> bool:
    """Return whether something is a collection that has its graph at hand, as a DataFrame does not."""
    is_collection = hasattr(collection, "__dask_graph__") and not isinstance(collection, type)
    return is_collection and not hasattr(type(collection), "expr")


class CallGraph(Expr):
    """The expression of a call, with a list of keys for each collection. `build` gives its graph."""

    _parameters = ["build", "output_keys", "collections"]  # noqa: RUF012

    @property
    def deterministic_token(self) -> str:
        self._determ_token = self._determ_token or uuid.uuid4().hex
        return str(self._determ_token)

    def built(self, is_local: bool) -> Any:
        """Return an expression of Dask's own with the same keys."""
        return expression_of(self.build(self.collections, is_local), self.output_keys)

    @cached_property
    def _anywhere(self) -> Any:
        return self.built(False)

    def __dask_keys__(self) -> Any:
        return self.output_keys

    def __dask_graph__(self) -> Any:
        return self._anywhere.__dask_graph__()

    def __dask_annotations__(self) -> Any:
        return self._anywhere.__dask_annotations__()

    def __reduce__(self) -> Any:
        return self._anywhere.__reduce__()


def expression_of(graph: HighLevelGraph, keys: Sequence[Any]) -> Any:
    """Return the expression of an optimised graph, given a list of keys for each collection."""
    return _HLGExprSequence(_HLGExprGroup(dsk=graph, output_keys=keys))


Send = Callable[[Any, Sequence[Any]], dict[Any, Any]]
"""Gives a Client's scheduler an expression, and returns the futures of some keys."""


@cache
def around_sending(wrapper: Callable[[Any, CallGraph, Sequence[Any], Send], dict[Any, Any]]) -> None:
    """Have `wrapper(client, call, keys, send)` give the futures of a call, under the annotations that it asks for."""
    client_class = sys.modules["distributed"].Client
    send = client_class._graph_to_futures

    def _graph_to_futures(self: Any, expr: Any, keys: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(expr, CallGraph):
            return send(self, expr, keys, *arguments, **options)
        asked = {name: options.get(name) for name in ("workers", "allow_other_workers", "resources", "retries")}
        asked["priority"] = options.get("user_priority")
        with annotate(**{name: value for name, value in asked.items() if value}):
            return wrapper(self, expr, keys, lambda *own: send(self, *own, *arguments, **options))

    client_class._graph_to_futures = _graph_to_futures


def before_collecting(instead: Callable[[Any], tuple[HighLevelGraph, Any] | None]) -> None:
    """Have a function offer another graph and other keys for each collection of a call."""
    collect: Callable[[Any, bool], Any] = HLGExpr.from_collection

    def from_collection(collection: Any, optimize_graph: bool = True) -> Any:
        if (offered := instead(collection)) is None:
            return collect(collection, optimize_graph)
        return HLGExpr(offered[0], None, offered[1], collection.__dask_postcompute__())

    HLGExpr.from_collection = staticmethod(from_collection)  # type: ignore[method-assign]


def before_finalizing(rewrite: Callable[[HighLevelGraph, Any], tuple[HighLevelGraph, Any]]) -> None:
    """Have a function rewrite the graph and keys of each collection whose value Dask is about to ask for."""
    finalize: Callable[[Any], Any] = HLGExpr.finalize_compute

    def finalize_compute(self: Any) -> Any:
        if type(self) is HLGExpr:
            graph, keys = rewrite(self.hlg, self.operand("output_keys"))
            if graph is not self.hlg:
                self = HLGExpr(graph, self.low_level_optimizer, keys, self.postcompute)
        return finalize(self)

    HLGExpr.finalize_compute = finalize_compute  # type: ignore[method-assign]


def around_grouping(wrapper: Callable[[Callable[[Any], Any], Any], Any]) -> None:
    """Have `wrapper(group, sequence)` called where Dask groups the collections of a call by their optimisers."""
    group = _HLGExprSequence._tune_down
    _HLGExprSequence._tune_down = lambda self: wrapper(group, self)  # type: ignore[method-assign]


def with_layers_fused(graph: HighLevelGraph, keys: Sequence[Any]) -> Any:
    """Return a graph as dask.array optimises it, short of fusing single tasks, which drops their annotations."""
    return fuse_roots(optimize_blockwise(graph, keys=keys), list(keys)).cull(set(keys))


def with_tasks_fused(graph: HighLevelGraph, keys: Sequence[Any]) -> Any:
    """Return a graph as dask.array optimises it."""
    from dask.array.optimization import optimize

    return optimize(graph, list(keys))


def meta_of(array: Any) -> Any:
    """Return an empty array of the kind that a dask array's chunks are."""
    return array._meta


def concatenated(chunks: Sequence[Any]) -> Any:
    """Return the array that nested lists of chunks make up."""
    from dask.array.core import finalize

    return finalize(chunks)


def array_of_graph(tasks: Mapping[Any, Any], name: str, chunks: tuple[tuple[int, ...], ...], meta: Any) -> Any:
    """Return the dask array whose chunks are the keys (name, *cell) of a graph."""
    import dask.array

    if not dask.array.array_expr_enabled():
        return dask.array.Array(tasks, name, chunks, meta=meta)
    keys = [key for key in tasks if isinstance(key, tuple) and key[0] == name]
    return sys.modules[dask.array.Array.__module__].from_graph(ensure_dict(tasks), meta, chunks, keys, name)
