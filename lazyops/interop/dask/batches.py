"""Results and writes that wait for `dask.compute`, and the one task that makes many of them in one run."""

from __future__ import annotations

import contextlib
import itertools
import operator
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dask.task_spec import Task, TaskRef

from lazyops import driver
from lazyops.array_object.array import Array
from lazyops.driver import RunOptions
from lazyops.interop.dask.internals import UnfusedTask
from lazyops.ir.config import DEFAULTS, overriding, setting
from lazyops.ir.node import Node
from lazyops_scheduler.runtime.cluster.on_worker import current_key

_PROCESS = uuid.uuid4().hex


class Result(NamedTuple):
    """An array that is to be computed, or persisted."""

    node: Node
    persisted: bool = False


Writes = tuple[Sequence[driver.Write], Callable[[], Sequence[Any]]]
"""What to write for some items, and a function that gives the result of each item once that is done."""


class DeferredWrite(NamedTuple):
    """An item to write. `prepare` gets all the items of a run that have it in common, so it can check them together."""

    prepare: Callable[[Sequence[Any]], Writes]
    item: Any
    options: Mapping[str, Any]
    """How to run. Writes with other options get another run."""


Request = Result | DeferredWrite


@dataclass(frozen=True)
class _Caller:
    """Where a graph was made, and under which settings."""

    process: str = field(default_factory=lambda: _PROCESS)
    thread: int = field(default_factory=threading.get_ident)
    settings: Mapping[str, Any] = field(default_factory=lambda: {name: setting(name) for name in DEFAULTS})

    @contextlib.contextmanager
    def run_options(self) -> Iterator[RunOptions]:
        """Yield the options under which a task's own run uses the scheduler that the task is on."""
        with overriding(self.settings):
            if current_key():
                # This gives up the task's thread while it waits, so even a cluster of one thread makes progress.
                with sys.modules["distributed"].worker_client() as client:
                    yield {"scheduler": client}
            elif (self.process, self.thread) == (_PROCESS, threading.get_ident()):
                yield {"scheduler": "sync"}
            else:
                yield {"scheduler": "threads"}


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """The function of a task that serves some requests, and returns the answer to each under its token."""

    requests: Mapping[str, Request]
    caller: _Caller = field(default_factory=_Caller)

    def __call__(self) -> dict[str, Any]:
        with self.caller.run_options() as run:
            return serve(self.requests, run)

    def tasks(self, key: str) -> dict[Any, Task]:
        """Return its task, under a key."""
        return {key: UnfusedTask(key, self)}


def batch_key() -> str:
    """Return a key for the task of a batch. It is new, so a cluster never reuses an earlier run's answer."""
    return f"lazyops-run-{uuid.uuid4().hex}"


def serve(requests: Mapping[str, Request], run: Mapping[str, Any]) -> dict[str, Any]:
    """Return the answer to each request. They share one run, except those that need other options."""
    results = {token: each for token, each in requests.items() if isinstance(each, Result)}
    computed = {token: node for token, (node, persisted) in results.items() if not persisted}
    persisted = {token: node for token, (node, persisted) in results.items() if persisted}
    answers: dict[str, Any] = dict.fromkeys(requests)
    turns: list[tuple[Callable[..., Sequence[Any]], Mapping[str, Node], Mapping[str, Any]]] = []
    if computed:
        turns.append((driver.compute, computed, {}))
    # On a worker the chunks would belong to its client and not the user's, so the array's `rebuild` persists them.
    if persisted and not current_key():
        turns.append((_persist, persisted, {}))
    waiting = {token: each for token, each in requests.items() if isinstance(each, DeferredWrite)}
    while turns or waiting:
        make, nodes, options = turns.pop() if turns else (driver.compute, {}, next(iter(waiting.values())).options)
        kinds: dict[Callable[[Sequence[Any]], Writes], dict[str, Any]] = {}
        for token in [token for token, each in waiting.items() if each.options == options]:
            prepare, item, _ = waiting.pop(token)
            kinds.setdefault(prepare, {})[token] = item
        prepared = [prepare(list(items.values())) for prepare, items in kinds.items()]
        writes = list(itertools.chain.from_iterable(own for own, _ in prepared))
        answers.update(zip(nodes, make(list(nodes.values()), writes, **{**run, **options}), strict=True))
        for items, (_, finish) in zip(kinds.values(), prepared, strict=True):
            answers.update(zip(items, finish(), strict=True))
    return answers


def _persist(nodes: Sequence[Node], writes: Sequence[driver.Write], **run: Any) -> list[Array]:
    return list(map(Array, driver.persist(nodes, writes, **run)))


def tasks_for(requests: Mapping[str, Request]) -> dict[Any, Task]:
    """Return the task of one batch, and under each request's key a task that picks its answer."""
    tokens = {key: uuid.uuid4().hex for key in requests}
    batch = Batch({tokens[key]: request for key, request in requests.items()}).tasks(own := batch_key())
    return batch | {key: Task(key, operator.getitem, TaskRef(own), token) for key, token in tokens.items()}
