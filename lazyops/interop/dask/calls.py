"""One run for all the lazy results and writes of one call of Dask's, however they are wrapped.

Dask optimises the collections of a call by kind, and xarray's objects and plain Delayeds bring optimisers that are not
ours. So four of Dask's functions are wrapped, by `install`, and one of a Client's once there may be one.
Calls that hold nothing of ours go on to Dask's own.
"""

from __future__ import annotations

import functools
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import dask.base
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias

from lazyops import driver
from lazyops.array_object.array import Array
from lazyops.driver import RunOptions
from lazyops.interop.dask import internals
from lazyops.interop.dask.batches import Batch, DeferredWrite, Request, Result, batch_key, serve, tasks_for
from lazyops.interop.dask.dispatching import Dispatcher
from lazyops.interop.dask.internals import CallGraph, Operand, Send
from lazyops.interop.dask.layers import ArrayLayer, expanded, in_layers
from lazyops.ir.config import overriding

Serving = Callable[[Batch, str], Mapping[Any, Any]]
"""Gives the tasks that serve a batch. That under the given key has the answers."""


def _batches(graph: HighLevelGraph) -> Iterator[tuple[str, Any, Batch]]:
    """Yield each task that is a batch: the name of its layer, its key and its function."""
    for name, layer in graph.layers.items():
        if type(layer) is MaterializedLayer:
            # They are noted on the layer, since a loop may compute small parts of one large layer many times.
            noted = vars(layer)
            if "lazyops_batches" not in noted:
                noted["lazyops_batches"] = [key for key, task in layer.mapping.items() if _batch_of(task)]
            yield from ((name, key, _batch_of(layer[key])) for key in noted["lazyops_batches"])


def _batch_of(task: Any) -> Any:
    function = internals.function_of(task)
    return function if type(function) is Batch else None


def _is_ours(graph: HighLevelGraph) -> bool:
    return any(isinstance(layer, ArrayLayer) for layer in graph.layers.values()) or any(_batches(graph))


def _replaced(keys: Any, graph: HighLevelGraph, replace: Callable[[ArrayLayer], Any]) -> Any:
    """Return a collection's keys with something else for those of each lazy array in it."""
    if not isinstance(keys, list) or not keys:
        return keys
    first: Any = next(flatten(keys), None)
    layer = graph.layers.get(first[0] if isinstance(first, tuple) else first)
    if isinstance(layer, ArrayLayer) and layer.owns(keys):
        return replace(layer)
    return [_replaced(part, graph, replace) for part in keys] if isinstance(keys[0], list) else keys


def _layer_names(keys: Any) -> set[Any]:
    """Return the first parts of some nested keys, which name their layers."""
    return {key[0] if isinstance(key, tuple) else key for key in flatten([keys])}


def _whole_form(collection: Any) -> tuple[HighLevelGraph, Any] | None:
    """Return a graph and one key for all of a lazy array, if it cannot be given to Dask chunk by chunk.

    That is so if its chunks are not plain arrays, or if their number depends on data.
    """
    if isinstance(collection, Array):
        if collection._kind is not None:
            whole = ArrayLayer(collection._kind.packed, chunked=False)
            return whole.graph(), whole.nested_keys()
        chunked = collection.__dask_graph__().layers.get(collection.__dask_layers__()[0])
        if isinstance(chunked, ArrayLayer) and chunked.node.symbolic:
            whole = ArrayLayer(chunked.node, chunked=False)
            return whole.graph(), whole.nested_keys()
    return None


def _computed_whole(graph: HighLevelGraph, keys: Any) -> tuple[HighLevelGraph, Any]:
    """Return a collection's graph and keys, with a batch in place of the lazy arrays that it is made of."""
    requests: dict[str, Request] = {}
    replaced = set()

    def whole(layer: ArrayLayer) -> list[str]:
        key = f"lazyops-{uuid.uuid4().hex}"
        requests[key] = Result(layer.node)
        replaced.add(layer.name)
        return [key]

    if not any(isinstance(layer, ArrayLayer) for layer in graph.layers.values()):
        return graph, keys
    keys = _replaced(keys, graph, whole)
    if not requests:
        return graph, keys
    unused = replaced.difference(_layer_names(keys), *graph.dependencies.values())
    layers = {name: layer for name, layer in graph.layers.items() if name not in unused}
    needs, name = {name: graph.dependencies[name] for name in layers}, next(iter(requests))
    return HighLevelGraph({**layers, name: tasks_for(requests)}, {**needs, name: set()}), keys


def _persisted(operands: Sequence[Operand], chunked_too: bool) -> list[ArrayLayer]:
    """Return the layers of the lazy arrays that a call persists, but for those whose keys other tasks need."""
    found: dict[str, ArrayLayer] = {}
    others: set[Any] = set()

    def note(layer: ArrayLayer) -> list[Any]:
        if chunked_too or not layer.chunked:
            found[layer.name] = layer
        return []

    for operand in operands:
        others |= _layer_names(_replaced(operand.keys, operand.graph, note))
    if found:
        others.update(*(needs for operand in operands for needs in operand.graph.dependencies.values()))
    return [layer for name, layer in found.items() if name not in others]


def _persisting(layer: ArrayLayer) -> Mapping[Any, Any]:
    """Return a layer in which the value of each of an array's keys is the persisted array."""
    own = f"lazyops-{uuid.uuid4().hex}"
    aliases = {key: Alias(key, own) for key in flatten(layer.nested_keys())}
    return MaterializedLayer(tasks_for({own: Result(layer.node, persisted=True)}) | aliases)


def _with_one_batch(graph: HighLevelGraph, keys: Sequence[Any], serving: Serving) -> HighLevelGraph:
    """Return a graph in which one batch serves the requests of all those that some keys need."""
    found = list(_batches(graph))
    if len(found) > 1:
        needed = internals.needed_tasks(graph, list(flatten(keys)))
        found = [each for each in found if each[1] in needed]
    if not found:
        return graph
    own = batch_key()
    tasks = serving(Batch({token: each for *_, batch in found for token, each in batch.requests.items()}), own)
    aliases: dict[str, dict[Any, Alias]] = {}
    for name, key, _ in found:
        aliases.setdefault(name, {})[key] = Alias(key, own)
    layers: dict[str, Any] = {**graph.layers, own: tasks}
    needs = {**graph.dependencies, own: set()}
    for name, changed in aliases.items():
        layers[name] = MaterializedLayer({**graph.layers[name], **changed}, graph.layers[name].annotations)
        needs[name] = {*needs[name], own}
    return HighLevelGraph(layers, needs)


def _graph_of_call(operands: Sequence[Operand], is_local: bool) -> HighLevelGraph:
    """Return the optimised graph of all of a call's collections."""
    # A cluster would go on knowing the keys of chunks, so there they keep their own values.
    layers = {layer.name: _persisting(layer) for layer in _persisted(operands, chunked_too=is_local)}
    return _optimized(operands, layers, Batch.tasks)


def _optimized(operands: Sequence[Operand], layers: Mapping[str, Any], serving: Serving) -> HighLevelGraph:
    """Return a call's optimised graph, with some `layers` replaced, and the tasks from `serving` for its batch."""
    merged = HighLevelGraph.merge(*(operand.graph for operand in operands))
    merged = HighLevelGraph({**merged.layers, **layers}, merged.dependencies)
    whole = _with_one_batch(expanded(merged), [operand.keys for operand in operands], serving)
    kinds: dict[Any, list[Operand]] = {}
    for operand in operands:
        kinds.setdefault(operand.optimizer, []).append(operand)
    parts = []
    for optimizer, alike in kinds.items():
        part = whole.cull_layers({name for operand in alike for name in operand.graph.layers})
        parts.append(part if optimizer is None else optimizer(part, [operand.keys for operand in alike]))
    return HighLevelGraph.merge(*parts)


def _as_call(group: Callable[[Any], Any], sequence: Any) -> Any:
    """Return the expression of a call that has something of ours. Its results keep the order of the arguments."""
    operands = internals.operands_of(sequence)
    if not _is_ours(HighLevelGraph.merge(*(operand.graph for operand in operands))):
        return group(sequence)
    if "distributed" in sys.modules:
        internals.around_sending(_sent)
    return CallGraph(_graph_of_call, [operand.keys for operand in operands], operands)  # type: ignore[no-untyped-call]


def _sent(client: Any, call: CallGraph, keys: Sequence[Any], send: Send) -> dict[Any, Any]:
    """Start a call on a cluster. Return a future for each key, or for a persisted array's keys that array itself."""
    if client.asynchronous:  # Planning cannot ask it anything.
        return send(call.built(is_local=False), keys)
    layers, operands = _persisted(call.collections, chunked_too=True), []
    nodes = driver.start_persisting([layer.node for layer in layers], client) if layers else []
    arrays = {layer.name: Array(node) for layer, node in zip(layers, nodes, strict=True)}
    found = {key: arrays[layer.name] for layer in layers for key in flatten(layer.nested_keys())}
    for operand in call.collections:
        rest = [key for key in flatten(operand.keys) if key not in found]
        if rest:
            operands.append(operand._replace(keys=rest if found else operand.keys))
    if operands:
        dispatcher = Dispatcher(client)
        graph = _optimized(operands, {name: {} for name in arrays}, dispatcher.tasks)
        futures = send(internals.expression_of(graph, [each.keys for each in operands]), [*set(keys) - found.keys()])
        dispatcher.follow(list(futures.values()))
        found |= futures
    return found


def _schedule(get: Callable[..., Any], graph: Any, keys: Any, **keywords: Any) -> Any:
    """Call one of Dask's schedulers, with the keywords that it would ignore as the options of our run."""
    given = [name for name in RunOptions.__optional_keys__ if keywords.get(name) is not None]
    strictness = {"strict-memory": True} if "memory" in given else {}
    with overriding({name.replace("_", "-"): keywords[name] for name in given} | strictness):
        owner = getattr(get, "__self__", None)
        if isinstance(graph, CallGraph) and not hasattr(owner, "scheduler_info"):
            graph = graph.built(is_local=owner is None)
        return get(graph, keys, **keywords)


class _Scheduler(functools.partial[Any]):
    """`_schedule` on one of Dask's schedulers. It equals that one, since iris compares them to choose its locks."""

    def __eq__(self, other: object) -> bool:
        return bool(other == self.args[0])

    def __hash__(self) -> int:
        return hash(self.args[0])


def _has_ours(collections: Iterable[Any]) -> bool:
    graphs = [each.__dask_graph__() for each in collections if internals.has_layers(each)]
    return _is_ours(HighLevelGraph.merge(*map(in_layers, graphs)))


def _choose_scheduler(choose: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    get = choose(*arguments, **keywords)
    if get is None or not _has_ours(keywords.get("collections") or ()):
        return get
    scheduler = _Scheduler(_schedule, get)
    if hasattr(get, "__self__"):  # By this Dask knows a Client's method.
        scheduler.__self__ = get.__self__  # type: ignore[attr-defined]
    return scheduler


@functools.cache
def install() -> None:
    """Wrap the functions by which Dask takes up a collection, finishes it, joins it to others and schedules it."""
    internals.before_collecting(_whole_form)
    internals.before_finalizing(_computed_whole)
    internals.around_grouping(_as_call)
    choose = dask.base.get_scheduler
    dask.base.get_scheduler = functools.wraps(choose)(functools.partial(_choose_scheduler, choose))


def write_now_or_later(write: DeferredWrite, now: bool, length: int | None = None) -> Any:
    """Do a write and return its result, or else return a Delayed for that, which unpacks into `length` parts."""
    name = f"lazyops-write-{uuid.uuid4().hex}"
    if now:
        return serve({name: write}, {})[name]
    install()
    return Delayed(name, HighLevelGraph({name: tasks_for({name: write})}, {name: set()}), length)
