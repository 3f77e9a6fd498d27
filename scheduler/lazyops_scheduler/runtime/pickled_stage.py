"""A stage as it travels to other processes, and the reports that its tasks hand on from there."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import cloudpickle

import lazyops_scheduler
from lazyops_scheduler.errors import LazyopsError
from lazyops_scheduler.measuring import Measures
from lazyops_scheduler.plan.stages import Stage
from lazyops_scheduler.runtime import execute
from lazyops_scheduler.runtime.cluster import on_worker
from lazyops_scheduler.runtime.cluster.joining import WorkerRequirements
from lazyops_scheduler.runtime.cluster.records import recorded_for, write_record
from lazyops_scheduler.runtime.halting import running_tasks
from lazyops_scheduler.runtime.store import Store
from lazyops_scheduler.storage.chunks.versions import ReadLog, Reads
from lazyops_scheduler.storage.chunks.watch import require_as_before

MEASURES = (-2, ())
"""The key under which a task hands on its measure, and those of the tasks that it stands for."""
_FILES = (-3, ())
"""The same for the catalog of what they spilled to their workers' disks."""
REST = (-4, ())
"""The key under which a result that has chunks or files keeps all else, so that this can be picked out."""
_UNPICKLING = threading.RLock()


def rest_of(made: execute.Made) -> execute.Made:
    """Return a task's states and reports, whether or not they have been picked out of its result."""
    rest: execute.Made = made.get(REST, made)
    return rest


class PickledStage:
    """A stage that is pickled once and unpickled once in each process, by the first task that needs it.

    So a function that a worker cannot import is an error of that task, and the scheduler only ever sees bytes.
    If it `reports`, its tasks hand on which versions they read, and if it is `profiled` their measures too.
    A task that runs again after the run has ended must read the versions that are recorded for the key `record`.
    """

    requirements: WorkerRequirements | None = None
    """On a cluster, what a worker that has joined since must meet."""

    def __init__(
        self, stage: Stage, store: Store, token: str, reports: bool, record: str | None, profiled: bool
    ) -> None:
        self._profiled_as = id(stage) if profiled else None
        self._reports, self._record = reports, record
        self._first_reads: Mapping[str, Reads] | None = None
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
        return self.__dict__ | {"_program": None, "_notes": {}, "_first_reads": None}

    def __sizeof__(self) -> int:
        return len(self._payload or b"")

    def _opened(self) -> tuple[Stage, Store]:
        if self._program is None:
            if self._version != lazyops_scheduler.__version__:
                raise LazyopsError(
                    f"a worker has lazyops {lazyops_scheduler.__version__}, and the client has {self._version}."
                )
            with _UNPICKLING:
                self._program = self._program or cloudpickle.loads(self._payload)
        return self._program

    def __call__(self, method: str, *arguments: Any) -> Any:
        """Call one of the methods below. This way a task names no function of ours."""
        computes = method in ("run", "combine")
        with self.requirements.enforced() if self.requirements and computes else contextlib.nullcontext():
            return getattr(self, method)(*arguments)

    def run(self, number: int, wiring: execute.Wiring, *arguments: Any) -> execute.Made:
        """Run one of the stage's tasks."""
        catalogs = [made[_FILES] for made in arguments if type(made) is dict and _FILES in made]
        return self._result(execute.run_task, number, (wiring, *arguments), catalogs=catalogs)

    def combine(self, sinks: Sequence[int], finish: bool, *parts: execute.Made) -> execute.Made:
        """Merge the states of some sinks."""
        states = list(map(rest_of, parts))
        return self._result(execute.combine, sinks, (finish, *states), earlier=states)

    def _result(
        self,
        function: Callable[..., execute.Made],
        which: Any,
        arguments: Sequence[Any],
        catalogs: Sequence[Any] = (),
        earlier: Sequence[execute.Made] = (),
    ) -> execute.Made:
        """Return what a function makes, with its reports and those of the `earlier` tasks that it stands for."""
        stage, store = self._opened()
        running, files = running_tasks(self._token), None
        environment = execute.Environment(store, running.stop, on_worker.stop_if_cancelled, notes=self._notes)
        environment.measures = None if self._profiled_as is None else set()
        if on_worker.current_key() is not None and any(contents.is_on_worker_disks for contents in store.values()):
            from lazyops_scheduler.runtime.cluster.worker_disks.task_files import TaskFiles

            files = TaskFiles(catalogs)
        with running.entered(), files.current() if files else contextlib.nullcontext():
            made = function(stage, which, environment, *arguments)
        if environment.log and self._record is not None:
            self._first_reads = self._first_reads or recorded_for(self._record)
            require_as_before(stage.readers, environment.log, self._first_reads or {})
        own: execute.Made = {
            execute.READS: environment.log if self._reports else {},
            MEASURES: {(self._profiled_as, measure) for _, measure in environment.measures or ()},
            _FILES: files and files.catalog(),
        }
        chunks = {key: made.pop(key) for key in list(made) if not isinstance(key[0], int)}
        made |= merged_reports([own, *earlier])
        if files and files.sizes:
            return files.attached_to(chunks | {REST: made})
        return chunks | {REST: made} if chunks else made

    def done(self, *parts: execute.Made) -> execute.Made:
        """Stand for the end of some tasks, and hand on what they read, measured and spilled."""
        made = merged_reports(map(rest_of, parts))
        if _FILES in made:
            made[_FILES].barrier = key = on_worker.current_key()
            if execute.READS in made:
                # It is made again when files are lost, and the run may have used what was read for those.
                made[execute.READS].merge(recorded_for(key) or {})
                on_worker.wait_for(write_record, on_worker.current_worker().scheduler, key, made[execute.READS])
        return made


def merged_reports(parts: Iterable[execute.Made]) -> execute.Made:
    """Return, as one report, what some tasks read, measured and spilled."""
    log, catalog = ReadLog(), None
    measures: Measures = set()
    for made in parts:
        log.merge(made.get(execute.READS, {}))
        measures.update(made.get(MEASURES, ()))
        if files := made.get(_FILES):
            catalog = catalog or type(files)()
            catalog.update(files)
    return {key: value for key, value in ((execute.READS, log), (MEASURES, measures), (_FILES, catalog)) if value}
