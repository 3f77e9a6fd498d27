"""The phase that puts pipelines in order as stages. Small ones that do not wait for each other share tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lazyops.plan import cost_model
from lazyops.plan.draft import Draft
from lazyops.plan.settings import Settings
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.plan.pipelines import Pipeline
from lazyops_scheduler.plan.stages import Stage

_NAMED_OPERATORS = 6


def batch(draft: Draft) -> Draft:
    """Make the rounds of stages."""
    rounds = [_as_stages(pipelines, draft.settings) for pipelines in (draft.pipelines, draft.copies) if pipelines]
    return replace(draft, pipelines=(), copies=(), rounds=tuple(rounds))


def _as_stages(pipelines: Sequence[Pipeline], settings: Settings) -> tuple[Stage, ...]:
    depths: dict[Buffer, int] = {}
    levels: dict[int, list[Pipeline]] = {}
    for pipeline in pipelines:
        depth = max((depths[buffer] + 1 for buffer in pipeline.reads if buffer in depths), default=0)
        depths.update(dict.fromkeys(pipeline.writes, depth))
        levels.setdefault(depth, []).append(pipeline)
    stages = []
    for _, ready in sorted(levels.items()):
        small = {pipeline: None for pipeline in ready if pipeline.tasks == 1 and cost_model.is_small(pipeline.seconds)}
        if small:
            work = sum(pipeline.seconds for pipeline in small)
            count = min(len(small), cost_model.repaid_tasks(work), cost_model.wanted_tasks(work, settings, False))
            stages.append(_stage([list(small)[first::count] for first in range(count)], settings))
        stages += [_stage([[pipeline]], settings) for pipeline in ready if pipeline not in small]
    return tuple(stages)


def _stage(batches: Sequence[Sequence[Pipeline]], settings: Settings) -> Stage:
    pipelines = [pipeline for own in batches for pipeline in own]
    first = pipelines[0].sinks[0].operator
    operators = [operator for pipeline in pipelines for operator in _in_order(pipeline)]
    labels = list(
        dict.fromkeys(operator.label for operator in operators if operator.inputs and operator.label != "copy")
    )
    label = ", ".join(labels[:_NAMED_OPERATORS]) or (first.label if first.inputs else "copy")
    shapes = f"{len(pipelines)} small arrays" if len(pipelines) > 1 else f"shape {shape_of(pipelines[0])}"
    tasks = len(batches) if len(batches) > 1 else pipelines[0].tasks
    seconds = sum(pipeline.seconds for pipeline in pipelines) + tasks * cost_model.task_seconds(settings)
    return Stage(label, shapes, tuple(map(tuple, batches)), seconds)


def _in_order(pipeline: Pipeline) -> list[Operator]:
    roots = [sink.operator for sink in pipeline.sinks]
    return [*reversed(pipeline.operators[len(set(roots)) :]), *roots]


def shape_of(pipeline: Pipeline) -> tuple[int, ...]:
    """Return the shape that a pipeline sweeps."""
    return tuple([cuts.length for cuts in pipeline.blocks])
