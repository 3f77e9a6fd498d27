"""The phase that lets sinks share a sweep, so that a source is read once for all of them.

The pipelines come with one sink each. Of those that are ready, the one at the head of the longest chain leads, and
its costliest array is the *anchor*, whose axes are the sweep's. Sinks that read the same chunks of it join, and so do
sinks that need only what those make of the same block. The result stands if it fits and the cost model prefers it.
"""

from __future__ import annotations

import heapq
import math
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lazyops.plan import cost_model
from lazyops.plan.blocks.pipelines import placed_in
from lazyops.plan.blocks.search import Found
from lazyops.plan.outline import Outline, Placements
from lazyops.plan.settings import ELEMENT_BYTES, Settings
from lazyops.plan.sweeps.lining_up import Member, Sweep, elapsed
from lazyops.plan.sweeps.tracks import Stored, Track, chunk_of, elements, tracks
from lazyops_scheduler.buffers import Buffer, Placement
from lazyops_scheduler.operators.read import Load
from lazyops_scheduler.operators.reduction.group_runs import GroupedByRuns
from lazyops_scheduler.plan.pipelines import Pipeline
from lazyops_scheduler.program import BOXED
from lazyops_scheduler.storage import Reader, Writer

_MOST_SINKS = 1024
"""Each task looks through all the sinks of its pipeline."""


def share_sweeps(outline: Outline) -> Outline:
    """Merge the pipelines that can go through their common arrays together."""
    if len(outline.pipelines) < 2:
        return outline
    sharing = _Sharing(outline)
    return replace(outline, pipelines=tuple(sharing.pipelines()), placements=sharing.placements)


def _reading_seconds(array: Stored, track: Track, settings: Settings) -> float:
    """Return what one sink's reading of an array takes, or zero if that is too little to line sinks up for."""
    if isinstance(array, Buffer) and array.dtype == BOXED:
        return math.inf  # It may be of any size.
    if isinstance(array, Reader) and array.decodes:
        touched = math.prod(max(len(trace.span), step) for trace, step in zip(track, chunk_of(array), strict=True))
        return touched * array.dtype.itemsize * cost_model.read_byte(array)
    large = elements(track) * array.dtype.itemsize > settings.block * ELEMENT_BYTES // 4
    return elements(track) * cost_model.ADDITION if large else 0


def _filled_by_user_function(pipeline: Pipeline, settings: Settings) -> Buffer | None:
    """Return the large buffer that a block function fills, as when it loads files. Other sinks can line up on that."""
    sink = pipeline.sinks[0]
    target, calls = sink.targets[0], any(operator.user_calls for operator in pipeline.operators)
    is_large = math.prod(target.shape) > settings.block > 0 and target.shape == sink.operator.shape
    return target if calls and is_large and isinstance(target, Buffer) and not sink.operator.folds else None


def _boxes_made(pipeline: Pipeline, heavy: Sequence[Stored]) -> Buffer | None:
    """Return the buffer of boxed objects that a sink fills, unless it also reads such a buffer.

    The sinks that read those objects line up on that buffer, and not on this sink's source.
    """
    target = pipeline.sinks[0].targets[0]
    is_first = not any(isinstance(array, Buffer) and array.dtype == BOXED for array in heavy)
    return target if is_first and isinstance(target, Buffer) and target.dtype == BOXED else None


def _reordered(pipeline: Pipeline, heavy: Sequence[Stored]) -> Buffer | None:
    """Return a stand-in for the array that a sink visits in the order of its labels.

    Sinks that visit the same array by the same labels get the same stand-in, and so line up with each other.
    """
    operator = pipeline.sinks[0].operator
    if not (heavy and isinstance(operator, GroupedByRuns) and operator.route):
        return None
    return Buffer(operator.shape, heavy[0].dtype, name=f"{hash((heavy[0], operator.route, operator.shape))}")


class _Sharing:
    """Takes the pipelines in an order that their buffers allow, and merges them as it goes."""

    def __init__(self, outline: Outline) -> None:
        self.settings, self.placements = outline.settings.beside(outline.set_aside), dict(outline.placements)
        self.found: Found = {}
        self.kept = outline.kept
        self.members: list[Member] = []
        writers: dict[Stored, Member] = {}
        for number, pipeline in enumerate(outline.pipelines):
            own = tracks(pipeline.sinks[0].operator)
            weights = {array: _reading_seconds(array, track, self.settings) for array, track in own.items()}
            heavy = sorted(filter(weights.__getitem__, own), key=weights.__getitem__, reverse=True)
            anchor = _boxes_made(pipeline, heavy) or _reordered(pipeline, heavy)
            if made := anchor or (not heavy and _filled_by_user_function(pipeline, self.settings)):
                heavy, own = [made], {**own, made: tracks(Load(made))[made]}
            sources = {buffer: writers[buffer] for buffer in pipeline.reads if buffer in writers}
            overwrites = any(isinstance(to, Writer) and to in outline.disturbed for to in pipeline.sinks[0].targets)
            exchanges = not outline.exchanged.isdisjoint(pipeline.writes)
            self.members.append(member := Member(number, pipeline, own, heavy, sources, overwrites, exchanges))
            writers.update(dict.fromkeys(pipeline.writes, member))
        self.waits = {member: set(member.sources.values()) for member in self.members}
        self.followers: dict[Member, list[Member]] = {member: [] for member in self.members}
        self.heights: dict[Member, int] = {}
        for member in reversed(self.members):
            after = max((self.heights[follower] for follower in self.followers[member]), default=0)
            self.heights[member] = after + 1 if member.heavy else after
            for source in self.waits[member]:
                self.followers[source].append(member)
        self.queue: list[tuple[bool, int, int]] = []
        self.ready: dict[Stored, dict[Member, None]] = {}
        self.done: set[Member] = set()
        self.most: dict[Stored, int] = {}
        """For each anchor, how many sinks are worth trying together, going by what has been refused."""

    def pipelines(self) -> Iterable[Pipeline]:
        for member in self.members:
            if not self.waits[member]:
                self._release(member)
        while self.queue:
            leader = self.members[heapq.heappop(self.queue)[-1]]
            if leader not in self.done:
                group, pipeline = self._led_by(leader)
                self.placements.update(placed_in(pipeline, self.placements))
                self._finish(group)
                yield pipeline

    def _release(self, member: Member) -> None:
        # Light sinks go first, since what waits for them may then join the next sweep.
        heapq.heappush(self.queue, (bool(member.heavy), -self.heights[member] if member.heavy else 0, member.number))
        for array in member.heavy:
            self.ready.setdefault(array, {})[member] = None

    def _finish(self, group: Sequence[Member]) -> None:
        self.done.update(group)
        for member in group:
            for array in member.heavy:
                self.ready.get(array, {}).pop(member, None)
            for follower in self.followers[member]:
                self.waits[follower].remove(member)
                if not self.waits[follower] and follower not in self.done:
                    self._release(follower)

    def _led_by(self, leader: Member) -> tuple[Sequence[Member], Pipeline]:
        """Return the sinks that share a leader's sweep, and their pipeline. Fewer are tried until sharing pays."""
        if leader.heavy and (self.followers[leader] or any(len(self.ready[array]) > 1 for array in leader.heavy)):
            anchor = leader.heavy[0]
            # A block that held all the parts of a group would hold chunks from all over its array.
            may_span_axes = not isinstance(leader.sink.operator, GroupedByRuns)
            sweep = self._gathered(leader, self.most.get(anchor, _MOST_SINKS), may_span_axes)
            while len(sweep.members) > 1:
                placements = self._placed_for(sweep.members)
                pipeline = sweep.pipeline(placements, self.found)
                if pipeline is not None and self._is_better(pipeline, sweep, placements):
                    self.most[anchor] = min(2 * self.most.get(anchor, _MOST_SINKS), _MOST_SINKS)
                    return sweep.members, pipeline
                if sweep.spans_axes:
                    sweep = self._gathered(leader, self.most.get(anchor, _MOST_SINKS), may_span_axes=False)
                    continue
                self.most[anchor] = max(len(sweep.members) // 2, 2)
                sweep = self._gathered(leader, len(sweep.members) // 2, sweep.may_span_axes)
        return [leader], leader.pipeline

    def _gathered(self, leader: Member, most: int, may_span_axes: bool) -> Sweep:
        """Return a sweep of up to `most` sinks: those that read the leader's chunks, and their followers."""
        sweep = Sweep(leader, self.settings, may_span_axes)
        tried, searched, taken = {leader}, set[Stored](), 0
        while taken < len(sweep.members) < most:
            fresh, taken = sweep.members[taken:], len(sweep.members)
            candidates: list[Member] = []
            for member in fresh:
                for array in member.heavy:
                    if array not in searched and member in self.ready.get(array, ()):
                        searched.add(array)
                        candidates += _neighbours(member, list(self.ready[array]), array)
            joined = set(sweep.members)
            following = (follower for member in fresh for follower in self.followers[member])
            candidates += sorted((one for one in following if self.waits[one] <= joined), key=lambda one: one.number)
            for candidate in candidates:
                if candidate not in tried and len(sweep.members) < most:
                    tried.add(candidate)
                    sweep.offer(candidate, self.waits[candidate])
        return sweep

    def _placed_for(self, members: Sequence[Member]) -> Placements:
        """Return the placements if some sinks share a sweep: what only they read is never stored."""
        within = set(members)
        passing = {
            buffer: Placement("block")
            for member in members
            for buffer, writer in member.sources.items()
            if writer in within and buffer not in self.kept and within.issuperset(self.followers[writer])
        }
        return ChainMap(passing, self.placements)

    def _is_better(self, shared: Pipeline, sweep: Sweep, placements: Placements) -> bool:
        """Return whether a shared pipeline is at least as quick as its sinks would be by themselves."""
        members = sweep.members
        settings, apart = self.settings, [member.pipeline for member in members]
        work = sum(map(cost_model.total, apart))
        # Together, sinks find each block in the processor's cache, and need not store what they hand on.
        fetched = sum(elements(m.tracks[array]) * array.dtype.itemsize for m in members[1:] for array in m.heavy)
        work += fetched * cost_model.MEMORY_BYTE
        work += sum(cost_model.storing_seconds(buffer.nbytes, settings) for buffer in shared.forwarded)
        side_by_side = sum(member.pipeline.tasks for member in members if not self.waits[member])
        at_once = min(max(side_by_side, *(pipeline.tasks for pipeline in apart)), settings.workers)
        seconds = work / at_once + len(members) * cost_model.task_seconds(settings)
        # A pass is worth some idle threads, but not blocks that span an axis along which they could have worked.
        decoded = [pipeline.decoded for pipeline in apart]
        if sum(decoded) - shared.decoded > cost_model.MOST_REREADING * max(decoded) and not sweep.spans_axes:
            seconds = min(seconds * cost_model.WORTH_A_PASS, max(work, seconds))
        return elapsed(shared, placements, settings) <= seconds


def _neighbours(member: Member, others: Sequence[Member], array: Stored) -> list[Member]:
    """Return the sinks that are joined to one by a run of common chunks of an array."""
    steps = chunk_of(array) if not isinstance(array, Buffer) and array.decodes else (1,) * len(array.shape)
    for axis, step in enumerate(steps):
        spans = sorted((other.tracks[array][axis].span[0] // step, at) for at, other in enumerate(others))
        run: list[Member] = []
        end = -1
        for first, at in spans:
            if first > end and member in run:
                break
            if first > end:
                run = []
            run.append(others[at])
            end = max(end, others[at].tracks[array][axis].span[-1] // step)
        others = run
    return sorted(others, key=lambda other: other.number)
