"""The phase that lets stages run side by side in one process, as far as their peaks together fit."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from lazyops.plan import cost_model, memory
from lazyops.plan.outline import Outline
from lazyops.plan.settings import ELEMENT_BYTES, padded, unpadded
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.plan.stages import Stage
from lazyops_scheduler.program import BOXED

_LEAST_PEAK_WITH_HEADROOM = 2**22
"""Below this peak it does not matter what the allocator does with freed memory, so a stage sets no limit on that."""
_LEAST_PEAK_TO_KEEP_FREED = 2**27
"""A peak from which a run may leave some freed memory lying even if the budget binds, to spare itself page faults."""
_WORTH_BLAS_THREADS = 100 * cost_model.TASK
"""Seconds in one task from which BLAS's own threads gain more than other stages beside it would."""


def overlap_stages(outline: Outline) -> Outline:
    """Number the waves, and give each stage the peak of its wave."""
    settings = outline.settings
    if not settings.local:  # There a stage waits only for what it reads, and a worker admits tasks as they fit.
        limited = [[replace(s, limits_blas=_uses_blas(s) and s.tasks > 1) for s in own] for own in outline.rounds]
        return replace(outline, rounds=limited)
    rounds = [_waves(stages, outline) for stages in outline.rounds]
    promised = max((wave.peak for waves in rounds for wave in waves), default=0)
    operators = (operator for stages in outline.rounds for stage in stages for operator in stage.operators)
    if any(operator.dtype == BOXED for operator in operators):  # A peak leaves out the boxes that are not measured yet.
        promised = max(promised, settings.room // 2)

    def stages_of(number: int, wave: _Wave) -> list[Stage]:
        peak, headroom = wave.peak, None
        if peak >= _LEAST_PEAK_WITH_HEADROOM:
            binds = 4 * peak > settings.memory - settings.reserved and peak < _LEAST_PEAK_TO_KEEP_FREED
            # A small wave may leave freed memory lying, up to what the plan's largest is promised.
            headroom = 0 if binds else settings.reserved + max(peak // 3, promised - peak)
        # BLAS has one limit for the process, and its bits depend on it, so a wave has it throughout or not at all.
        limits = wave.blas_tasks > 1
        return [
            replace(stage, wave=number, peak=peak, headroom=headroom, limits_blas=limits and _uses_blas(stage))
            for stage in wave.stages
        ]

    return replace(outline, rounds=[[s for pair in enumerate(waves) for s in stages_of(*pair)] for waves in rounds])


def is_serial(stages: Sequence[Stage], threads: int) -> bool:
    """Return whether no two tasks are worth running at once."""
    beside = sum(after.seconds for before, after in itertools.pairwise(stages) if before.wave == after.wave)
    return all(stage.tasks == 1 for stage in stages) and (threads == 1 or cost_model.is_small(beside / 4))


def _uses_blas(stage: Stage) -> bool:
    return any(operator.uses_blas for operator in stage.operators)


def _waves(stages: Sequence[Stage], outline: Outline) -> list[_Wave]:
    waves = [_Wave(stages[0], outline)]
    for stage in stages[1:]:
        if not waves[-1].takes(stage):
            waves.append(_Wave(stage, outline))
    return waves


class _Wave:
    """Stages that may all be running at once. Every buffer that any of them needs is counted as there throughout."""

    def __init__(self, first: Stage, outline: Outline) -> None:
        self.settings, self.placements = outline.settings, outline.placements
        self._given = outline.kept & outline.fixed
        """Results, for which the settings have reserved room."""
        self.stages, self.peak = [first], first.peak
        self.blas_tasks = first.tasks * _uses_blas(first)
        self._tasks = [first.task_bytes] * min(first.tasks, first.lanes or self.settings.threads)
        """The largest that may run together."""
        self._resident = max(unpadded(first.peak) - sum(self._tasks), 0)
        self._freed = 0
        """What would have been freed by now, if the stages had run in turn."""
        self._writers: dict[Buffer, Stage] = dict.fromkeys(first.writes, first)
        self._last = {first}
        """The stages for which no other of the wave waits."""

    def takes(self, stage: Stage) -> bool:
        """Add a stage, unless it would wait for all the others anyway, or does not fit beside them."""
        settings, previous = self.settings, self.stages[-1]
        waits = {self._writers[buffer] for buffer in stage.reads if buffer in self._writers}
        if settings.threads == 1 or stage.lanes or previous.lanes or self._last <= waits:
            return False
        if waits and (self._is_lone_blas(stage) or any(map(self._is_lone_blas, waits))):
            return False
        freed = self._freed + sum(b.nbytes for b in previous.frees if self.placements[b].place != "block")
        tasks = sorted([*self._tasks, *[stage.task_bytes] * min(stage.tasks, settings.threads)])[-settings.threads :]
        written = sum(b.nbytes for b in stage.writes if self.placements[b].place == "memory" and b not in self._given)
        resident = self._resident + written + sum(map(memory.state_bytes, stage.pipelines))
        if freed > settings.threads * settings.block * ELEMENT_BYTES or resident + sum(tasks) > settings.room:
            return False
        self.stages.append(stage)
        self.peak = max(self.peak, stage.peak, padded(resident + sum(tasks)))
        self.blas_tasks += stage.tasks * _uses_blas(stage)
        self._tasks, self._resident, self._freed = tasks, resident, freed
        self._writers.update(dict.fromkeys(stage.writes, stage))
        self._last -= waits
        self._last.add(stage)
        return True

    def _is_lone_blas(self, stage: Stage) -> bool:
        """Return whether a stage is one long call of BLAS, which is better left to use all the threads itself."""
        return stage.tasks == 1 and stage.seconds > _WORTH_BLAS_THREADS and self.blas_tasks <= 1 and _uses_blas(stage)
