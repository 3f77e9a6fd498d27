"""Choosing how many tasks at once a plan is sized for, so that more threads or workers never make it worse.

Each further thread takes a share of the memory. So a plan for all of them may have to spill, to read again or to give
up, where one for fewer would not. Plans for fewer are therefore candidates too. The quickest wins, among those that
make no more passes over sources and spills than any other. Only a plan that is far quicker may make more.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from dask.utils import format_bytes, format_time

from lazyops.ir.errors import MemoryBudgetError
from lazyops.plan import cost_model, estimates
from lazyops.plan.outline import Outline
from lazyops.plan.settings import Settings
from lazyops_scheduler.operators.read import Read
from lazyops_scheduler.storage import Reader, Writer

_WORTH_PLANNING = 30
"""Another candidate is planned only if it may save this many times what planning takes."""


class _Candidate:
    """A plan that fits, and what it costs."""

    def __init__(self, outline: Outline) -> None:
        self.outline, self.stages = outline, outline.stages
        self.pipelines = [pipeline for stage in self.stages for pipeline in stage.pipelines]
        self.sinks = [sink for pipeline in self.pipelines for sink in pipeline.sinks]
        self.least_saving = _WORTH_PLANNING * cost_model.STAGE * len(self.sinks)

    @cached_property
    def seconds(self) -> float:
        placements, settings = self.outline.placements, self.outline.settings
        return sum(estimates.elapsed_seconds(stage, placements, settings) for stage in self.stages)

    @cached_property
    def bytes_read(self) -> float:
        """What it decodes of its sources and loads from its spills."""
        loaded = sum(estimates.spill_bytes_read(stage, self.outline.placements) for stage in self.stages)
        return loaded + sum(pipeline.decoded for pipeline in self.pipelines)

    @cached_property
    def leeway(self) -> float:
        """How many more bytes another plan may read without that being one more pass."""
        largest = max((buffer.nbytes for buffer in self.outline.placements), default=0)
        return cost_model.MOST_REREADING * max(self.one_pass, largest)

    @cached_property
    def one_pass(self) -> int:
        """The bytes that decoding what it needs of each source once would take."""
        windows: dict[Reader, dict[object, int]] = {}
        for read in (op for stage in self.stages for op in stage.operators if isinstance(op, Read)):
            if read.reader.decodes:
                windows.setdefault(read.reader, {})[read.window] = read.decoded
        return sum(min(sum(own.values()), math.prod(r.shape)) * r.dtype.itemsize for r, own in windows.items())

    @cached_property
    def least_work(self) -> float:
        """The seconds on one thread that no other plan can spare."""
        writers = (target for sink in self.sinks for target in sink.targets if isinstance(target, Writer))
        return cost_model.seconds(sink.operator for sink in self.sinks) + sum(map(cost_model.write_seconds, writers))

    @property
    def rereads(self) -> bool:
        """Whether it makes more than one pass, so that a plan for fewer workers might make fewer."""
        return self.bytes_read > self.one_pass + self.leeway

    @property
    def is_short_of_memory(self) -> bool:
        placements = self.outline.placements
        return any(stage.lanes or estimates.spilled_bytes(stage, placements) for stage in self.stages)


def best_width(outlined: Callable[[Settings], Outline], settings: Settings) -> Outline:
    """Return the best of the outlines for all the workers and for each lower power of two, or raise if none fits."""
    if settings.workers == 1:
        return outlined(settings)
    tried: dict[Settings, MemoryBudgetError | None] = {}
    found: list[_Candidate] = []

    def attempt(own: Settings) -> None:
        if own not in tried:
            try:
                found.append(_Candidate(outlined(own)))
                tried[own] = None
            except MemoryBudgetError as refusal:
                tried[own] = refusal

    attempt(settings)
    widest = found[0] if found else None
    if widest and (widest.seconds < widest.least_saving or not (widest.rereads or widest.is_short_of_memory)):
        return widest.outline
    narrowest = replace(settings, most_workers=1)
    for workers in (2**power for power in reversed(range((settings.workers - 1).bit_length()))):
        if found:
            if _quickest(found).rereads:
                attempt(narrowest)  # That tells how few passes there can be.
            if widest and _could_read_less(widest, found):
                attempt(replace(settings, keeps_sources=True))
            best = _quickest(found)
            could_read_less = _could_read_less(best, found)
            least_seconds = best.least_work / workers / (cost_model.WORTH_A_PASS if could_read_less else 1)
            if best.seconds <= least_seconds + best.least_saving:
                break
            if best.outline.settings.most_workers is None and not (could_read_less or best.is_short_of_memory):
                break
        attempt(replace(settings, most_workers=workers))
    if not found and (refusal := tried[narrowest]):
        raise refusal
    best = _quickest(found)
    if best.outline.settings.most_workers is None:
        return best.outline
    return replace(best.outline, narrowed=_why_narrowed(best, widest, settings))


def _could_read_less(candidate: _Candidate, others: Sequence[_Candidate]) -> bool:
    return any(other.bytes_read + other.leeway < candidate.bytes_read for other in others)


def _why_narrowed(best: _Candidate, widest: _Candidate | None, settings: Settings) -> str:
    if widest is None:
        drawback = "not fit the budget"
    elif widest.seconds < best.seconds or widest.bytes_read > best.bytes_read + best.leeway:
        drawback = f"read {format_bytes(int(widest.bytes_read))} of sources and spills"
    else:
        drawback = f"take about {format_time(widest.seconds)}"
    return f"Sized for {best.outline.settings.workers} of {settings.workers} threads: a plan for all would {drawback}."


def _quickest(found: Sequence[_Candidate]) -> _Candidate:
    """Return the best candidate, which among those that are about as quick is the widest."""
    longest = cost_model.WORTH_A_PASS * min(candidate.seconds for candidate in found)
    quick = sorted((one for one in found if one.seconds <= longest), key=lambda one: -one.outline.settings.workers)
    thriftiest = min(quick, key=lambda candidate: candidate.bytes_read)
    thrifty = [candidate for candidate in quick if candidate.bytes_read <= thriftiest.bytes_read + thriftiest.leeway]
    least = min(candidate.seconds for candidate in thrifty)
    return next(candidate for candidate in thrifty if candidate.seconds <= least * (1 + cost_model.VARIATION))
