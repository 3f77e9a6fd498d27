"""Putting passes in order as stages. Small passes that do not wait for each other share tasks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from graphlib import TopologicalSorter

from lazyops.plan import costs
from lazyops.plan.blocks import LEAST_TASK_WORK
from lazyops.plan.settings import Settings
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.operators.read import Load
from lazyops_scheduler.stages import Pass, Stage

_MOST_BATCHES = 64


def steps_in(one: Pass) -> list[Operator]:
    """Return every step of a pass."""
    return costs.steps_of(job.step for job in one.jobs)


def buffers_read(steps: Sequence[Operator]) -> list[Buffer]:
    """Return the buffers that some steps load."""
    return list(dict.fromkeys(step.buffer for step in steps if isinstance(step, Load)))


def predecessors(passes: Sequence[Pass]) -> dict[Pass, list[Pass]]:
    """Return, for each pass, those among them whose buffers it reads."""
    writers = {slot.target: one for one in passes for slot in one.slots}
    return {one: [writers[buffer] for buffer in buffers_read(steps_in(one)) if buffer in writers] for one in passes}


def as_stages(passes: Sequence[Pass], settings: Settings) -> list[Stage]:
    """Return stages, each after those that it reads from."""
    if len(passes) == 1:
        return [_stage([passes])]
    sorter = TopologicalSorter(predecessors(passes))
    sorter.prepare()
    stages = []
    while ready := sorter.get_ready():
        work = {one: costs.work(job.step for job in one.jobs) for one in ready}
        small = [
            one
            for one in ready
            if one.tasks == 1 and work[one] < LEAST_TASK_WORK and all(map(one.completes, one.slots))
        ]
        if small:
            count = min(
                len(small),
                _MOST_BATCHES,
                4 * settings.workers,
                1 + sum(map(work.__getitem__, small)) // LEAST_TASK_WORK,
            )
            stages.append(_stage([small[first::count] for first in range(count)]))
        batched = set(small)
        stages += [_stage([[one]]) for one in ready if one not in batched]
        sorter.done(*ready)
    return stages


def _stage(groups: Sequence[Sequence[Pass]]) -> Stage:
    passes = [one for group in groups for one in group]
    steps = []
    for one in passes:
        own = steps_in(one)
        steps += own
        for step, pullers in Counter(step for parent in own for step in parent.inputs).items():
            step.shared = step.shared or pullers > 1
    labels = list(dict.fromkeys(step.label for step in reversed(steps) if step.inputs and step.label != "copy"))
    label = ", ".join(labels[:6]) or passes[0].jobs[0].step.label
    shapes = f"{len(passes)} small arrays" if len(passes) > 1 else f"shape {passes[0].jobs[0].step.shape}"
    stage = Stage(label if steps[0].inputs or labels else "copy", shapes, groups, buffers_read(steps))
    stage.uses_blas = stage.tasks > 1 and any(step.uses_blas for step in steps)
    return stage
