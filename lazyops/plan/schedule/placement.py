"""The phase that says where each buffer lives, and how many tasks of each stage run at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazyops.plan import memory
from lazyops.plan.blocks.traffic import sample
from lazyops.plan.outline import Outline, Placements
from lazyops.plan.settings import Settings, padded
from lazyops_scheduler.buffers import Buffer, Place
from lazyops_scheduler.geometry.grids import Cuts, cell_region
from lazyops_scheduler.operators.base import visits
from lazyops_scheduler.operators.read import Load
from lazyops_scheduler.plan.reads import regions_of
from lazyops_scheduler.plan.stages import Stage
from lazyops_scheduler.program import BOXED

_SAMPLES = 8
_OUTLIVING_FRACTION = 0.25
"""The part of the room that one buffer may take if it outlives the plan. Later plans need the rest."""


def place_buffers(outline: Outline) -> Outline:
    """Keep buffers in memory or on the workers, smallest first, while they fit beside the tasks. Spill the rest."""
    stages, settings = outline.stages, outline.settings
    spans = lifetimes(stages, outline.kept)
    loaded = {buffer for stage in stages for buffer in stage.reads}
    placements = dict(outline.placements)
    for buffer in (buffer for stage in stages for pipeline in stage.pipelines for buffer in pipeline.forwarded):
        if buffer not in loaded and buffer not in outline.kept:
            placements[buffer] = placements[buffer]._replace(place="block")
    unplaced = {b: span for b, span in spans.items() if b not in outline.fixed and placements[b].place == "spill"}
    resident = np.zeros(len(stages), dtype=object)
    for buffer, span in spans.items():
        if buffer in outline.fixed and buffer not in outline.kept and placements[buffer].place in ("memory", "workers"):
            resident[span.start : span.stop] += buffer.nbytes // (settings.processes or 1)
    if unplaced:
        # Tasks are sized as if every buffer were spilled, which is when reading and writing it takes most.
        planned = replace(settings, threads=settings.lanes)
        free = np.array([settings.room - _sized(stage, placements, planned, 0)[2] for stage in stages], dtype=object)
        for buffer, place in _places(stages, unplaced, placements, outline, free, resident).items():
            placements[buffer] = placements[buffer]._replace(place=place)
    frees: dict[int, list[Buffer]] = {}
    for buffer, span in spans.items():
        if buffer not in outline.kept:
            frees.setdefault(span[-1], []).append(buffer)
    placed = {}
    for number, stage in enumerate(stages):
        task, lanes, held = _sized(stage, placements, settings, int(resident[number]))
        freed = tuple(frees.get(number, ()))
        placed[stage] = replace(stage, frees=freed, task_bytes=task, lanes=lanes, peak=padded(held))
    return replace(
        outline, placements=placements, rounds=tuple(tuple(map(placed.__getitem__, own)) for own in outline.rounds)
    )


def lifetimes(stages: Sequence[Stage], kept: frozenset[Buffer]) -> dict[Buffer, range]:
    """Return the stages during which each buffer that they write exists."""
    spans: dict[Buffer, range] = {}
    for number, stage in enumerate(stages):
        for buffer in stage.writes:
            spans[buffer] = range(number, len(stages) if buffer in kept else number + 1)
        for buffer in stage.reads:
            if buffer in spans and buffer not in kept:
                spans[buffer] = range(spans[buffer].start, number + 1)
    return spans


def _sized(stage: Stage, placements: Placements, settings: Settings, resident: int) -> tuple[int, int | None, int]:
    """Return what one task holds, how many may run at once if that is limited, and what the stage then holds."""
    task = max(memory.batch_bytes(batch, placements, settings) for batch in stage.batches)
    states = sum(map(memory.state_bytes, stage.pipelines)) // settings.hosts
    possible = min(settings.threads, stage.tasks)
    crew = stage.crew_size
    lanes = max(min((settings.room - states - resident) // max(task, 1), settings.threads) // crew, 1) * crew
    # On a worker, other stages' tasks may take the threads that this one leaves.
    limited = lanes < (possible if settings.local else settings.threads)
    limited = limited or crew > 1 or stage.pipelines[0].merges_in_turn
    return task, lanes if limited else None, min(lanes, possible) * task + states + resident


def _places(
    stages: Sequence[Stage],
    spans: Mapping[Buffer, range],
    placements: Placements,
    outline: Outline,
    free: NDArray[Any],
    resident: NDArray[Any],
) -> dict[Buffer, Place]:
    """Return the buffers that need not be spilled, adding what they take to `resident`."""
    settings = outline.settings
    if settings.exported:
        return dict.fromkeys(spans, "workers")
    gathered = {} if settings.local else _gathered(stages, spans, placements)
    places: dict[Buffer, Place] = {}
    for buffer, span in sorted(spans.items(), key=lambda item: item[0].nbytes):
        during = slice(span.start, span.stop)
        room = (free[during] - resident[during]).min()
        if settings.local and buffer in outline.kept:
            room = min(room, settings.room * _OUTLIVING_FRACTION)
        each = min(
            buffer.nbytes, buffer.nbytes // (settings.processes or 1) + gathered.get(buffer, 0) * settings.threads
        )
        if settings.local and buffer.dtype == BOXED:
            continue  # It may be of any size.
        if each <= room or buffer.dtype.hasobject:
            places[buffer] = "memory" if settings.local else "workers"
            resident[during] += each
    return places


def _gathered(stages: Sequence[Stage], buffers: Mapping[Buffer, range], placements: Placements) -> dict[Buffer, int]:
    """Return the most bytes of each buffer that Dask would bring together for one block."""
    gathered: dict[Buffer, int] = {}
    for pipeline in (pipeline for stage in stages for pipeline in stage.pipelines):
        if not any(buffer in buffers for buffer in pipeline.reads):
            continue
        for cell in sample(pipeline.blocks, _SAMPLES)[0]:
            for root, region in regions_of(pipeline, pipeline.within(cell_region(pipeline.blocks, cell))):
                for load, part in visits([root], region):
                    if isinstance(load, Load) and load.buffer in buffers:
                        grid = placements[load.buffer].grid
                        size = math.prod(map(Cuts.covered, grid, load.located(part))) * load.dtype.itemsize
                        gathered[load.buffer] = max(gathered.get(load.buffer, 0), size)
    return gathered
