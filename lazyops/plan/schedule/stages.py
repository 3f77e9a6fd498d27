"""The phase that puts pipelines in order as stages.

Small ones that do not wait for each other share tasks, and so do short ones that would each wait for a round trip.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lazyops.plan import cost_model, memory
from lazyops.plan.outline import Outline
from lazyops.plan.settings import Settings
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.geometry.grids import Cuts
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.plan.pipelines import Pipeline
from lazyops_scheduler.plan.stages import Stage

_NAMED_OPERATORS = 6


def batch(outline: Outline) -> Outline:
    """Make the rounds of stages."""
    rounds = [_as_stages(pipelines, outline) for pipelines in (outline.pipelines, outline.copies) if pipelines]
    return replace(outline, pipelines=(), copies=(), rounds=tuple(rounds))


def _as_stages(pipelines: Sequence[Pipeline], outline: Outline) -> tuple[Stage, ...]:
    settings = outline.settings
    depths: dict[Buffer, int] = {}
    levels: dict[int, list[Pipeline]] = {}
    for pipeline in pipelines:
        depth = max((depths[buffer] + 1 for buffer in pipeline.reads if buffer in depths), default=0)
        depths.update(dict.fromkeys(pipeline.writes, depth))
        levels.setdefault(depth, []).append(pipeline)
    stages = []
    for _, ready in sorted(levels.items()):
        small = {p: None for p in ready if p.tasks == 1 and cost_model.is_small(p.seconds) and not p.ahead_bytes}
        if small:
            work = sum(pipeline.seconds for pipeline in small)
            count = min(cost_model.repaid_tasks(work), cost_model.wanted_tasks(work, settings, False))
            # Dask brings together the chunks for all of a batch before it starts.
            loaded = {buffer for pipeline in small for buffer in pipeline.reads if buffer in outline.borrowed}
            held = sum(b.nbytes for b in loaded if memory.may_be_held(b, outline.placements, settings))
            count = min(len(small), max(count, -(-2 * held // max(settings.share, 1))))
            stages.append(_stage([list(small)[first::count] for first in range(count)]))
        short = _short_and_remote(ready, outline)
        if short:
            stages.append(_stage(_sharing_round_trips(list(short.values()), settings)))
        stages += [_stage([[pipeline]]) for pipeline in ready if not (pipeline in small or pipeline in short)]
    return tuple(stages)


def _short_and_remote(ready: Sequence[Pipeline], outline: Outline) -> dict[Pipeline, Pipeline]:
    """Return the pipelines that mostly wait, each as one task that asks for everything at once, if they are many."""
    settings, placements = outline.settings.beside(outline.set_aside), outline.placements
    remote = [pipeline for pipeline in ready if pipeline.ahead_bytes and cost_model.is_short(pipeline.seconds)]
    if len(remote) <= settings.workers:
        return {}
    found = {}
    for pipeline in remote:
        alone = replace(
            pipeline,
            shares=tuple([Cuts.whole(cuts.cells) for cuts in pipeline.blocks]),
            crew=(),
            merges_in_turn=False,
            cache_bytes=pipeline.cache_bytes * pipeline.tasks,
            ahead_bytes=memory.useful_ahead(pipeline, placements, settings),
        )
        held = (b for b in (*alone.reads, *alone.writes) if memory.may_be_held(b, placements, settings))
        asked = alone.ahead_bytes + sum(buffer.nbytes for buffer in held)
        if max(asked, memory.task_bytes(alone, placements) - alone.ahead_bytes) <= settings.share // 2:
            # What Dask holds of it also adds up over a batch.
            found[pipeline] = replace(alone, ahead_bytes=asked)
    return found if len(found) > settings.workers else {}


def _sharing_round_trips(pipelines: Sequence[Pipeline], settings: Settings) -> list[list[Pipeline]]:
    """Return even batches, as few as give every worker one and keep the requests of each within half of its memory."""
    count, largest_first = settings.workers, sorted(pipelines, key=lambda pipeline: -pipeline.ahead_bytes)
    while True:
        batches = [largest_first[first::count] for first in range(min(count, len(pipelines)))]
        if len(batches[0]) == 1 or sum(pipeline.ahead_bytes for pipeline in batches[0]) <= settings.share // 2:
            return batches
        count += settings.workers


def _stage(batches: Sequence[Sequence[Pipeline]]) -> Stage:
    pipelines = [pipeline for own in batches for pipeline in own]
    first = pipelines[0].sinks[0].operator
    operators = [operator for pipeline in pipelines for operator in _in_order(pipeline)]
    labels = list(
        dict.fromkeys(operator.label for operator in operators if operator.inputs and operator.label != "copy")
    )
    label = ", ".join(labels[:_NAMED_OPERATORS]) or (first.label if first.inputs else "copy")
    shapes = f"{len(pipelines)} small arrays" if len(pipelines) > 1 else f"shape {shape_of(pipelines[0])}"
    seconds = sum(pipeline.seconds for pipeline in pipelines)
    return Stage(label, shapes, tuple(map(tuple, batches)), seconds)


def _in_order(pipeline: Pipeline) -> list[Operator]:
    roots = [sink.operator for sink in pipeline.sinks]
    return [*reversed(pipeline.operators[len(set(roots)) :]), *roots]


def shape_of(pipeline: Pipeline) -> tuple[int, ...]:
    """Return the shape that a pipeline sweeps."""
    return tuple([cuts.length for cuts in pipeline.blocks])
