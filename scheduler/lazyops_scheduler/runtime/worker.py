"""A stage as it travels to other processes, and what the tasks of one round share inside a worker."""

from __future__ import annotations

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any

import cloudpickle

import lazyops_scheduler
from lazyops_scheduler.errors import LazyopsError
from lazyops_scheduler.measuring import Measures
from lazyops_scheduler.plan.stages import Stage
from lazyops_scheduler.runtime import execute
from lazyops_scheduler.runtime.joining import Terms
from lazyops_scheduler.runtime.records import read_record
from lazyops_scheduler.runtime.store import Store
from lazyops_scheduler.storage.chunks.versions import ReadLog, Reads
from lazyops_scheduler.storage.chunks.watch import require_as_before

MEASURES = (-2, ())
"""The key under which a task hands on its measure, and those of the tasks that it stands for."""


class Presence:
    """The tasks of one round that are running in this process."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.running = 0
        self._counting = threading.Lock()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Count a task while it runs, unless the round has been halted."""
        with self._counting:
            self.running += 1
        try:
            if self.stop.is_set():
                raise CancelledError
            yield
        finally:
            with self._counting:
                self.running -= 1


_LOCK = threading.RLock()
_PRESENT: weakref.WeakValueDictionary[str, Presence] = weakref.WeakValueDictionary()
_HALTED: collections.deque[Presence] = collections.deque(maxlen=64)
"""Kept for the sake of tasks that arrive after their round has been halted."""


def _presence(token: str) -> Presence:
    with _LOCK:
        return _PRESENT.setdefault(token, Presence())


async def halt(token: str, patience: float) -> None:
    """Stop a round's tasks on this worker at their next block, and wait a while for them to end."""
    import asyncio

    presence = _presence(token)
    _HALTED.append(presence)
    presence.stop.set()
    for _ in range(int(patience * 100)):
        if not presence.running:
            return
        await asyncio.sleep(0.01)


class Parcel:
    """A stage that is pickled once and unpickled once in each process, by the first task that needs it.

    So a function that a worker cannot import is an error of that task, and the scheduler only ever sees bytes.
    If it `reports`, its tasks hand on what they read. `record` names what the whole run read, once that has ended.
    If it is `profiled`, they hand on their measures too.
    """

    terms: Terms | None = None

    def __init__(
        self, stage: Stage, store: Store, token: str, reports: bool, record: str | None, profiled: bool
    ) -> None:
        self._profiled_as = id(stage) if profiled else None
        self._reports, self._record = reports, record
        self._before: Mapping[str, Reads] | None = None
        self._program: tuple[Stage, Store] | None = stage, store
        self._payload: bytes | None = None
        self._notes: dict[Any, dict[Any, Any]] = {}
        self._version, self._token = lazyops_scheduler.__version__, token

    def __getstate__(self) -> dict[str, Any]:
        if self._payload is None:
            assert self._program is not None
            try:
                self._payload = cloudpickle.dumps(self._program)
            except Exception as error:
                label = self._program[0].label
                error.add_note(f"lazyops: the stage '{label}' has to be pickled to run in another process")
                raise
        return self.__dict__ | {"_program": None, "_notes": {}, "_before": None}

    def __sizeof__(self) -> int:
        return len(self._payload or b"")

    def _opened(self) -> tuple[Stage, Store]:
        if self._program is None:
            if self._version != lazyops_scheduler.__version__:
                raise LazyopsError(
                    f"a worker has lazyops {lazyops_scheduler.__version__}, and the client has {self._version}."
                )
            with _LOCK:
                self._program = self._program or cloudpickle.loads(self._payload)
        return self._program

    def __call__(self, method: str, *arguments: Any) -> Any:
        """Call one of the methods below. This way a task names no function of ours."""
        computes = method in ("run", "combine")
        with self.terms.met() if self.terms and computes else contextlib.nullcontext():
            return getattr(self, method)(*arguments)

    def run(self, number: int, *arguments: Any) -> execute.Made:
        """Run one of the stage's tasks."""
        return self._counted(execute.run_task, number, *arguments)

    def combine(self, sinks: Sequence[int], *arguments: Any) -> execute.Made:
        """Merge the states of some sinks."""
        made = self._counted(execute.combine, sinks, *arguments)
        return made | self.done(made, *arguments[1:])

    def _counted(self, function: Callable[..., execute.Made], which: Any, *arguments: Any) -> execute.Made:
        (stage, store), presence = self._opened(), _presence(self._token)
        environment = execute.Environment(store, presence.stop, notes=self._notes)
        environment.measures = None if self._profiled_as is None else set()
        with presence.entered():
            made = function(stage, which, environment, *arguments)
        if environment.measures:
            made[MEASURES] = {(self._profiled_as, measure) for _, measure in environment.measures}
        if environment.log and self._record is not None:
            self._before = self._before or read_record(self._record)
            require_as_before(stage.readers, environment.log, self._before)
        return made | {execute.READS: environment.log} if self._reports and environment.log else made

    def states(self, made: execute.Made) -> execute.Made:
        """Return what a task made, without its chunks."""
        return {key: value for key, value in made.items() if isinstance(key[0], int)}

    def done(self, *parts: execute.Made) -> execute.Made:
        """Stand for the end of some tasks, and hand on what they read and measured."""
        log = ReadLog()
        measures: Measures = set()
        for made in parts:
            log.merge(made.get(execute.READS, {}))
            measures.update(made.get(MEASURES, ()))
        return {key: value for key, value in ((execute.READS, log), (MEASURES, measures)) if value}
