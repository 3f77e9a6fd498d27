"""The graph of a round whose tasks run in other processes."""

from __future__ import annotations

import math
import operator
import pickle
import uuid
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import Any

import cloudpickle
from dask.task_spec import DataNode, List, Task, TaskRef

from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.geometry.grids import Cell, Region, cell_region, subscript, volume
from lazyops_scheduler.plan.pipelines import Target
from lazyops_scheduler.plan.stages import Stage
from lazyops_scheduler.runtime.backends import Backend
from lazyops_scheduler.runtime.cluster.joining import WorkerRequirements
from lazyops_scheduler.runtime.cluster.source_check import SourceCheck
from lazyops_scheduler.runtime.graph import Graph, Needs, Pieces, in_batches
from lazyops_scheduler.runtime.pickled_stage import REST, PickledStage
from lazyops_scheduler.runtime.store import Contents, Key, Store
from lazyops_scheduler.storage.chunks.watch import SourceWatch

_BARRIER_FAN_IN = 256
_MOST_RECEIPTS = 256
"""For one stage. A lost worker's writes are repeated only within the groups of tasks that have yet to give theirs."""
_TASK_BYTES = 2**18
"""Sending so many bytes between workers takes about as long as scheduling one more task."""


class RemoteGraph(Graph):
    """Tasks for other processes. A stage waits only for what it reads, and its program is one key.

    If it `reports`, tasks hand on which versions they read. See `PickledStage` for `profiled`.
    """

    def __init__(self, store: Store, reports: bool = False, profiled: bool = False) -> None:
        super().__init__(store)
        self._reports, self._profiled = reports, profiled
        self._reporting: dict[str, list[Key]] = {}
        """For each stage that must report what it read or measured, its last keys."""
        self.token = uuid.uuid4().hex
        self.barriers: dict[Target, Key] = {}
        """For each buffer that is spilled, the key that says so."""
        self.spilled: dict[Key, None] = {}
        """The keys whose values have files on workers' disks. Something has to keep them while those may be read."""
        self.receipts: set[Key] = set()
        """The ends that no task waits for. Once the client has let go of one, no loss repeats the writes behind it."""
        self._picks: dict[Key, Key] = {}

    def _call(self, name: str, method: str, which: Any) -> tuple[Any, ...]:
        return *self._method(name, method), which

    def _method(self, name: str, method: str) -> tuple[Any, ...]:
        return operator.call, TaskRef(f"program-{name}"), method

    def _pickled(self, stage: Stage, record: Key = None) -> PickledStage:
        store = {buffer: self.store[buffer] for buffer in (*stage.reads, *stage.writes)}
        return PickledStage(stage, store, self.token, self._reports, record, self._profiled)

    def _add_program(self, key: str, stage: Stage) -> None:
        self.tasks[key] = DataNode(key, self._pickled(stage))

    def _begin(self, name: str, stage: Stage) -> Sequence[Key]:
        self._add_program(f"program-{name}", stage)
        for contents in map(self.store.__getitem__, stage.reads):
            if contents.layer and contents.layer.barrier:
                self.barriers[contents.buffer] = contents.layer.barrier
                self._borrow(contents, contents.layer.barrier)
        return [*dict.fromkeys(self.barriers[read] for read in stage.reads if read in self.barriers)]

    def _is_on_disks(self, target: Target) -> bool:
        return isinstance(target, Buffer) and self.store[target].is_on_worker_disks

    def _without_chunks(self, name: str, stage: Stage, keys: list[Key]) -> list[Key]:
        unfinished = {number for members in stage.pipelines[0].unfinished.values() for number, _ in members}
        sinks = [sink for pipeline in stage.pipelines for sink in pipeline.sinks]
        complete = [t for at, sink in enumerate(sinks) for t in (sink.arrays if at in unfinished else sink.targets)]
        if any(map(self._is_on_disks, stage.writes)):
            # A fold that most tasks leave unfinished may be finished by some.
            merged = {keys[task] for tasks in stage.pipelines[0].unfinished for task in tasks}
            writes = any(map(self._is_on_disks, complete))
            self.spilled.update(dict.fromkeys(key for key in keys if writes or key not in merged))
        elif not (any(map(self._is_held, complete)) and (unfinished or self._stored(stage))):
            return keys
        return list(map(self._pick, keys))

    def _pick(self, key: Key) -> Key:
        """Return a key for what a task made apart from chunks and files, which a dependent would have to fetch.

        It depends on nothing else, so that Dask runs it where those lie.
        """
        if key[0].startswith("pick-"):
            return key
        if key not in self._picks:
            token = key[0].rpartition("-")[2]
            self._picks[key] = self._add(f"pick-{token}", dict.get, TaskRef(key), REST, TaskRef(key))
        return self._picks[key]

    def _stored(self, stage: Stage) -> list[Target]:
        """Return the targets that a stage's tasks fill as a side effect."""
        return [t for t in stage.targets if not isinstance(t, Buffer) or self.store[t].placement.place == "spill"]

    def _end(self, name: str, stage: Stage, finals: list[Key]) -> None:
        if on_disks := any(map(self._is_on_disks, stage.writes)):
            self.spilled.update(dict.fromkeys(key for key in finals if key[0] == f"combine-{name}"))
        if stored := self._stored(stage):
            is_bulky = on_disks or any(map(self._is_held, stage.writes))
            finals = list(map(self._pick, finals)) if is_bulky else finals
            if spills := [target for target in stored if isinstance(target, Buffer)]:
                finals = [self._add_end(name, finals)]
                self.barriers.update(dict.fromkeys(spills, finals[0]))
            else:
                finals = self._add_receipts(name, finals)
        if self._must_report(stage):
            self._reporting[name] = finals

    def _must_report(self, stage: Stage) -> bool:
        return self._profiled or bool(_source_tokens(stage))

    def _add_end(self, name: str, keys: list[Key]) -> Key:
        call = (f"done-{name}", *self._method(name, "done"))
        while len(keys) > 1 or keys[0][0] != call[0]:
            keys = [self._add(*call, *map(TaskRef, part)) for part in in_batches(keys, _BARRIER_FAN_IN)]
        self.ends += keys
        return keys[0]

    def _add_receipts(self, name: str, keys: list[Key]) -> list[Key]:
        if len(keys) > _MOST_RECEIPTS:
            keys = [self._add_end(name, group) for group in in_batches(keys, -(-len(keys) // _MOST_RECEIPTS))]
        else:
            self.ends += keys
        self.receipts.update(keys)
        return keys

    def add_reports(self, received: Container[Key]) -> set[Key]:
        """Return the ends that tell what was read, beyond what the keys that the client receives anyway do."""
        reports = set()
        for name, finals in self._reporting.items():
            if finals[0][0] == f"done-{name}" or finals[0] in self.receipts:
                reports.update(finals)
            elif rest := [key for key in finals if key not in received]:
                reports.add(self._add_end(name, list(map(self._pick, rest))))
        return reports


class ClusterGraph(RemoteGraph):
    """Tasks for a cluster. Programs are pickled at once, so that its scheduler does not need lazyops.

    Tasks that write to shared scratch space wait for its `keeper`. If the run `persists`, tasks may run again after its
    end, and are then held to the versions that it read.
    """

    def __init__(self, store: Store, backend: Backend, keeper: Any, persists: bool, profiled: bool) -> None:
        super().__init__(store, reports=True, profiled=profiled)
        self._backend, self._keeper, self._persists = backend, keeper, persists
        self.programs: dict[Key, list[str]] = {}
        """The programs that read versions, each with the tokens of its sources."""
        self._embedded: dict[str, Task] = {}
        self._awaited: dict[Key, None] = {}

    def _add_program(self, key: str, stage: Stage) -> None:
        if tokens := _source_tokens(stage):
            self.programs[key] = tokens
        pickled = self._pickled(stage, key if self._persists else None)
        pickled.requirements = WorkerRequirements(self._backend, stage, self.store)
        payload = pickle.dumps(pickled)
        program = Task(None, pickle.loads, payload)
        if any(self.store[buffer].scratch and not self._is_on_disks(buffer) for buffer in stage.writes):
            self.tasks[key] = Task(key, operator.getitem, List(program, TaskRef(self._keeper.key)), 0)
            return
        self.tasks[key] = Task(key, pickle.loads, payload)
        # Dask may send a task to whichever worker has any of its inputs, a program included, and move its chunks there.
        chunk = max((_chunk_bytes(self.store[buffer]) for buffer in stage.reads if self._is_held(buffer)), default=0)
        if not stage.readers and chunk >= _TASK_BYTES > 8 * len(payload):
            self._embedded[key] = program

    def _method(self, name: str, method: str) -> tuple[Any, ...]:
        program = self._embedded.get(f"program-{name}")
        return super()._method(name, method) if program is None else (operator.call, program, method)

    def _pieces(self, needs: Sequence[Needs]) -> Pieces:
        users = Counter(chunk for own in needs for chunk in own)
        cut: dict[tuple[Contents, Cell, Region], Key] = {}
        name = f"cut-{uuid.uuid4().hex}"
        for (contents, cell), box in dict.fromkeys(need for own in needs for need in own.items()):
            size = volume(cell_region(contents.placement.grid, cell))
            # Dask drops a chunk once it is cut, so to lose a worker with a piece of each would be to lose them all.
            is_safe = contents.layer or (users[contents, cell] == 1 and not (contents.supply or contents.foreign))
            repays = size * contents.buffer.dtype.itemsize >= _TASK_BYTES * users[contents, cell]
            if is_safe and repays and 2 * volume(box) <= size:
                holder = TaskRef(self._holder(contents, cell)[0])
                chunk = Task(None, operator.getitem, holder, (contents.buffer.name, cell))
                cut[contents, cell, box] = self._add(name, operator.getitem, chunk, subscript(box))
        return cut

    def _checks(self, buffers: Iterable[Buffer]) -> list[Key]:
        # Only the run's end waits for them, so that its tasks start as soon as their own chunks are there.
        for check in super()._checks(buffers):
            if check not in self._awaited:
                self._awaited[check] = None
                self.ends.append(self._add(f"done-{self.token}", operator.getitem, List({}, TaskRef(check)), 0))
        return []

    def _must_report(self, stage: Stage) -> bool:
        spilled = any(self.store[buffer].placement.place == "spill" for buffer in stage.reads)
        return super()._must_report(stage) or (self._persists and spilled)

    def add_check(self, watch: SourceWatch) -> Key:
        """Return a task that checks the sources once nothing more is read of them or of spills, or None if none is."""
        self.add_reports(())
        if not self.ends:
            return None
        check = SourceCheck(watch.only({token for own in self.programs.values() for token in own}), self.programs)
        key, function = f"check-sources-{self.token}", Task(None, pickle.loads, cloudpickle.dumps(check))
        self.tasks[key] = Task(key, operator.call, function, *map(TaskRef, self.ends))
        return key


def _source_tokens(stage: Stage) -> list[str]:
    return [reader.parts.token for reader in stage.readers if reader.parts is not None]


def _chunk_bytes(contents: Contents) -> int:
    return math.prod(cuts.widest for cuts in contents.placement.grid) * contents.buffer.dtype.itemsize
