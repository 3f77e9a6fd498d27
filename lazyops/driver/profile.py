"""Running while measuring, and setting what happened beside what was planned."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self, Unpack

from lazyops.cache.values import REMEMBERED
from lazyops.driver.drawing import page_html, timeline_html
from lazyops.driver.explain import add_plan, plan_unwritten
from lazyops.driver.options import RunOptions
from lazyops.driver.session import OBSERVERS, Prepared, Session
from lazyops.driver.summaries import Measured, Plan
from lazyops.ir.node import Node
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.measuring import Measures, TaskMeasure

_SUMMED = (
    *("cpu_seconds", "reading", "decoding", "kernels", "writing", "other"),
    *("bytes_read", "bytes_decoded", "spilled_bytes", "spill_bytes_read"),
)


class Profile(Plan):
    """A `Plan` of stages that have run. It and each of its stages have what was `measured` beside what was planned.

    As a context manager, it takes in every run that this process starts meanwhile, from any thread.
    """

    def __init__(self) -> None:
        super().__init__()
        self._tasks: list[tuple[int, TaskMeasure]] = []
        """Each with the number of its stage."""
        self._baselines: weakref.WeakKeyDictionary[Session, dict[str, int]] = weakref.WeakKeyDictionary()
        """For each run that is under way, the least that each process has held. A run may begin by freeing some."""
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        OBSERVERS.append(self._add)
        return self

    def __exit__(self, *_: object) -> None:
        OBSERVERS.remove(self._add)

    @property
    def measured(self) -> Measured | None:
        """What happened in all the stages together, or None if none has run."""
        peaks = (stage.measured.peak_memory for stage in self.stages if stage.measured)
        return _measured([task for _, task in self._tasks], peaks)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline and the stages to a path, as a web page that needs no other file."""
        Path(path).write_text(page_html("lazyops profile", self._repr_html_()), encoding="utf-8")

    def _timeline_html(self) -> str:
        return timeline_html(self._tasks, [stage.label for stage in self.stages])

    def _add(self, session: Session, prepared: Prepared, measures: Measures) -> None:
        """Take in a plan that has just run. Nothing of it is held on to, so that its arrays can be freed."""
        with self._lock:
            if session not in self._baselines:
                self.recalled += len(session.recall.used)
            baselines, first = self._baselines.setdefault(session, {}), len(self.stages)
            by_stage: dict[int, list[TaskMeasure]] = {}
            for stage_id, task in measures:
                by_stage.setdefault(stage_id, []).append(task)
            add_plan(self, prepared, session.settings)
            for number, stage in enumerate(prepared.plan.stages, first):
                tasks = sorted(by_stage.get(id(stage), []), key=lambda task: task.start)
                peaks = [_added(task, baselines) for task in tasks]
                self.stages[number] = replace(self.stages[number], measured=_measured(tasks, peaks))
                self._tasks += [(number, task) for task in tasks]
            results = [target for target in prepared.results if not (isinstance(target, Buffer) and target.reason)]
            self.result_bytes += sum(math.prod(target.shape) * target.dtype.itemsize for target in results)
            self.remembered_bytes = REMEMBERED.nbytes


def _added(task: TaskMeasure, baselines: dict[str, int]) -> int:
    """Return by how much a task's process rose above the least that it has held so far, which `baselines` follows."""
    least = baselines[task.process] = min(baselines.get(task.process, task.resident_least), task.resident_least)
    return task.resident_peak - least


def _measured(tasks: Sequence[TaskMeasure], peaks: Iterable[int | None]) -> Measured | None:
    if not tasks:
        return None
    return Measured(
        seconds=max(task.end for task in tasks) - min(task.start for task in tasks),
        tasks=len(tasks),
        peak_memory=max((peak for peak in peaks if peak is not None), default=None),
        **{name: sum(getattr(task, name) for task in tasks) for name in _SUMMED},
    )


def profile(nodes: Sequence[Node], **run: Unpack[RunOptions]) -> Profile:
    """Run the plan that `explain` gives for some arrays, drop the results, and return what was measured."""
    found = Profile()
    if not nodes:
        if run:
            raise TypeError(f"profile: with no arrays there is no run to take {next(iter(run))}=. Give it to each run.")
        return found
    with Session(run) as session:
        session.observers.append(found._add)
        session.run(plan_unwritten(session, session.resolve(nodes), None))
    return found
