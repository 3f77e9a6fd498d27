"""Lining sinks up in one sweep: where each lies in it, and the blocks that suit them all."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from lazyops.plan import cost_model, memory
from lazyops.plan.blocks.partitioning import partition
from lazyops.plan.blocks.search import STRETCH, Found, Space, choose_sweep, floors_of, without_empties
from lazyops.plan.blocks.traffic import spread_out
from lazyops.plan.memory import BlockCost
from lazyops.plan.outline import Placements
from lazyops.plan.settings import Settings
from lazyops.plan.sweeps.tracks import Stored, Trace, Track, chunk_of
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.geometry.grids import Cuts, Extents, Grid, Hints, cell_count
from lazyops_scheduler.operators.estimates import coarser
from lazyops_scheduler.plan.pipelines import Link, Pipeline, Sink
from lazyops_scheduler.program import BOXED
from lazyops_scheduler.storage import Reader

Links = tuple[Link, ...]

_LEAST_ROW = 1024
"""Elements along the last axis of an unchunked array below which a block no longer reads it at full speed."""
_SIZED_SINKS = 8
"""Blocks are sized for about this many of the sinks. The pipeline is then checked with all."""
_MOST_ATTEMPTS = 4
_SHRINKING = 0.7


@dataclass(frozen=True, eq=False)
class Member:
    """A pipeline of one sink, and what it reads."""

    number: int
    pipeline: Pipeline
    tracks: Mapping[Stored, Track]
    heavy: Sequence[Stored]
    """The arrays whose reading is worth sharing, the most expensive first."""
    sources: Mapping[Buffer, Member]
    """The writer of each buffer of this plan that it loads."""
    overwrites: bool
    """Whether it writes over a source, so that it had better wait until what it needs has been read."""
    exchanges: bool
    """Whether what it writes has to be complete before anything reads it."""

    @property
    def sink(self) -> Sink:
        return self.pipeline.sinks[0]


class Sweep:
    """Sinks that go together through the *anchor*, which is the first sink's most expensive array.

    The sweep has the anchor's axes. Each sink and each array has a `Link` for each of them, which says where it lies.
    """

    def __init__(self, leader: Member, settings: Settings, may_span_axes: bool) -> None:
        """With `may_span_axes`, a sink may join even if blocks then have to span a whole axis for its sake."""
        self.may_span_axes, self.spans_axes = may_span_axes, False
        self.anchor, self.settings = leader.heavy[0], settings
        self.members: list[Member] = []
        self.links: dict[Member, Links] = {}
        self.grids: dict[Member, Grid] = {}
        """Each sink's cells along the axes that the sweep does not cut for it."""
        self.frames: dict[Stored, Links] = {self.anchor: tuple(map(Link, range(len(self.anchor.shape))))}
        """The links of each array that is read or written in the sweep."""
        self.uncut: frozenset[int] = frozenset()
        """The axes of which some sink needs more than one chunk at once."""
        self.handed: list[tuple[Member, Member, int]] = []
        """A writer and a reader of a buffer, and an axis along which their cells have to agree."""
        links = self._links(leader, self.anchor)
        self.uncut = frozenset(self._needed_whole(leader, links))
        self._join(leader, links)

    def offer(self, member: Member, waits: Collection[Member]) -> None:
        """Take a sink in if it can be lined up. It `waits` for some of those that are in already."""
        forwarded = [buffer for buffer, writer in member.sources.items() if writer in waits]
        if forwarded and (member.overwrites or any(writer.exchanges for writer in waits)):
            return
        known = [array for array in (*member.heavy, *forwarded) if array in self.frames]
        if not known or any(buffer not in member.tracks for buffer in forwarded):
            return
        options = (self._links(member, array) for array in known)
        links = max(options, key=lambda links: sum(link.axis is not None for link in links))
        uncut, handed = set(self.uncut) | self._needed_whole(member, links), []
        for buffer in forwarded:
            for axis, link in enumerate(links):
                if self._takes_own_block(member, buffer, axis, link):
                    handed.append((member.sources[buffer], member, axis))
                else:
                    uncut.add(axis)
        if uncut != self.uncut and not (member.heavy and self.may_span_axes):
            return
        affected = [(member, links)]
        if uncut != self.uncut or len(self.members) <= 1:
            affected += self.links.items()
        if self._least_block_fits(uncut) and all(self._keeps_busy(*pair, uncut) for pair in affected):
            self.spans_axes |= uncut != self.uncut
            self.uncut = frozenset(uncut)
            self.handed += handed
            self._join(member, links)

    def _links(self, member: Member, array: Stored) -> Links:
        links: list[Link] = []
        for frame in self.frames[array]:
            link = frame if frame.axis is None else _sink_link(frame, member.tracks[array][frame.axis])
            links.append(Link(None, link.start) if any(link.axis == other.axis for other in links) else link)
        return tuple(links)

    def _join(self, member: Member, links: Links) -> None:
        self.members.append(member)
        self.links[member] = links
        for array in member.heavy:
            self.frames.setdefault(array, tuple([_array_link(link, member.tracks[array]) for link in links]))
        sink, grid = member.sink, list(member.sink.grid)
        # What is handed on in one piece along an axis is taken in one piece.
        for buffer, writer in member.sources.items():
            if writer in self.grids:
                made = replace(writer.sink, grid=self.grids[writer]).target_grid(buffer)
                for cuts, trace in zip(made, member.tracks[buffer], strict=True):
                    if cuts.cells == 1 and trace.axis is not None and grid[trace.axis].length <= cuts.length:
                        grid[trace.axis] = Cuts.whole(grid[trace.axis].length)
        self.grids[member] = tuple(grid)
        for buffer in member.pipeline.writes:
            axes = list(range(len(sink.grid)) if buffer in sink.arrays else sink.kept(sink.grid))
            self.frames[buffer] = tuple(
                [
                    link._replace(axis=axes.index(link.axis)) if link.axis in axes else Link(None, link.start)
                    for link in links
                ]
            )

    def _needed_whole(self, member: Member, links: Links) -> set[int]:
        """Return the axes along which a sink does not move with the sweep, yet reads several chunks of an array."""
        return {
            axis
            for array in member.heavy
            for axis, (frame, link) in enumerate(zip(self.frames.get(array, ()), links, strict=False))
            if frame.axis is not None
            and link.axis is None
            and len(member.tracks[array][frame.axis].span) > chunk_of(array)[frame.axis]
        }

    def _takes_own_block(self, member: Member, buffer: Buffer, axis: int, link: Link) -> bool:
        """Return whether, along one axis, a sink loads only what the same block has made of a buffer."""
        frame, written = self.frames[buffer][axis], self.links[member.sources[buffer]][axis]
        if frame.axis is None:
            return written.axis is None and link == frame
        trace = member.tracks[buffer][frame.axis]
        # A box lies at the start of its cell, where a step finds it.
        finds_box = buffer.dtype == BOXED and (trace.step > 0 or buffer.shape[frame.axis] == 1)
        return trace.exact and (trace.step == 1 or finds_box) and link == _sink_link(frame, trace)

    def _least_block(self, uncut: Collection[int]) -> list[int]:
        """Return the smallest block worth reading: one chunk of the anchor, but all of each `uncut` axis."""
        shape, chunk = self.anchor.shape, list(chunk_of(self.anchor))
        if chunk and not (isinstance(self.anchor, Reader) and self.anchor.grain):
            chunk[-1] = min(_LEAST_ROW, math.isqrt(self.settings.block) + 1)
        return [length if axis in uncut else min(chunk[axis], length) for axis, length in enumerate(shape)]

    def _least_block_fits(self, uncut: Collection[int]) -> bool:
        size = math.prod(self._least_block(uncut))
        if isinstance(self.anchor, Reader) and self.anchor.decodes:
            return size * self.anchor.dtype.itemsize <= max(
                self.settings.share // 2, math.prod(chunk_of(self.anchor)) * self.anchor.dtype.itemsize
            )
        return size <= max(self.settings.block, 1) or not uncut

    def _keeps_busy(self, member: Member, links: Links, uncut: Collection[int]) -> bool:
        """Return whether a sink can still be shared out among its workers, or half of them if that saves decoding."""
        least, shape = self._least_block(uncut), member.sink.operator.shape
        blocks = math.prod(
            -(-shape[link.axis] * link.step // least[axis])
            for axis, link in enumerate(links)
            if link.axis is not None and axis not in uncut
        )
        decodes = isinstance(self.anchor, Reader) and self.anchor.decodes
        return (2 * blocks if decodes else blocks) >= min(member.pipeline.tasks, self.settings.workers)

    def pipeline(self, placements: Placements, found: Found) -> Pipeline | None:
        """Return the sinks as one pipeline, or None if no blocks let each load what it needs of an earlier one."""
        members = sorted(self.members, key=lambda member: member.number)
        spans = [[_span(member, link) for link in self.links[member]] for member in members]
        lows = [min(span.start for span in along) for along in zip(*spans, strict=True)]
        shape = tuple(
            max(span[-1] for span in along) + 1 - low for along, low in zip(zip(*spans, strict=True), lows, strict=True)
        )
        links = {
            m: tuple([link._replace(start=link.start - low) for link, low in zip(self.links[m], lows, strict=True)])
            for m in members
        }
        space, settings = self._space(links, shape, lows, placements), self.settings
        best, least, aim = None, math.inf, 1.0
        # A block's cost is only an estimate for many sinks, so smaller ones are tried while threads lack room.
        for _ in range(_MOST_ATTEMPTS):
            pipeline = self._in_blocks(links, choose_sweep(space, settings, aim, found), space.alignment, placements)
            if pipeline is None:
                break
            if (taken := elapsed(pipeline, placements, settings)) < least or best is None:
                best, least = pipeline, taken
            if memory.fits(pipeline, placements, settings, settings.lanes) and not self._lacks_cache(pipeline):
                break
            aim *= _SHRINKING
        return best

    def _cuts_through_chunks(self, blocks: Grid) -> bool:
        if not (isinstance(self.anchor, Reader) and self.anchor.grain and self.anchor.decodes):
            return False
        return math.prod(memory.block_of(blocks)) < math.prod(self.anchor.grain)

    def _lacks_cache(self, pipeline: Pipeline) -> bool:
        """Return whether blocks cut through the anchor's chunks, and have no room to keep them."""
        return self._cuts_through_chunks(pipeline.blocks) and self.anchor not in pipeline.cached

    def _in_blocks(
        self, links: Mapping[Member, Links], blocks: Grid, alignment: Hints, placements: Placements
    ) -> Pipeline | None:
        sinks = {m: replace(m.sink, grid=_grid(m, self.grids[m], own, blocks), links=own) for m, own in links.items()}
        for writer, reader, axis in self.handed:
            if blocks[axis].cells > 1 and not _agree(sinks[writer], sinks[reader], axis, blocks[axis]):
                return None
        # Reads and caches are sized from a few blocks, which tell nothing if most have no work.
        are_mostly_empty = cell_count(blocks) > 2 * sum(cell_count(sink.grid) for sink in sinks.values())
        if are_mostly_empty and self._cuts_through_chunks(blocks):
            return None
        return partition(list(sinks.values()), blocks, alignment, placements, self.settings)

    def _space(
        self, links: Mapping[Member, Links], shape: Extents, lows: Sequence[int], placements: Placements
    ) -> Space:
        """Return what the search for blocks is to cut: the sweep's shape, with all the sinks' cells and costs."""
        members = list(links)
        floors = {member: floors_of(member.sink) for member in members}

        def together(hints: Iterable[tuple[Member, Hints]]) -> list[Cuts | None]:
            found: list[Cuts | None] = [None] * len(shape)
            for member, own in hints:
                for axis, link in enumerate(links[member]):
                    if link.axis is not None and (cuts := own[link.axis]) is not None:
                        found[axis] = coarser(found[axis], _in_sweep(cuts, link, shape[axis]))
            return found

        least = together(floors.items())
        alignment = together((member, member.sink.operator.alignment) for member in members)
        chunks: list[Cuts | None] = [None] * len(shape)
        stored = self.anchor.chunks if isinstance(self.anchor, Reader) else None
        for axis, length in enumerate(shape):
            least[axis] = Cuts.whole(length) if axis in self.uncut else least[axis]
            if stored and isinstance(self.anchor, Reader):
                step = (self.anchor.grain if self.anchor.decodes and self.anchor.grain else stored)[axis]
                chunks[axis] = Cuts.regular(length, step, lows[axis])
                alignment[axis] = coarser(chunks[axis], alignment[axis])
        sized = [members[at] for at in spread_out(len(members), _SIZED_SINKS)[0]]
        if len(members) > _SIZED_SINKS:
            sized.append(max(members, key=lambda member: member.pipeline.seconds))

        writers = list(dict.fromkeys(writer for writer, _, _ in self.handed))[:_SIZED_SINKS]

        @functools.cache
        def cost(block: Extents) -> BlockCost:
            cells = {m: _block(self.grids[m], links[m], block, floors[m]) for m in (*sized, *writers)}
            own = [memory.block_cost(m.sink, cells[m], placements) for m in sized]
            held = math.prod(block) * self.anchor.dtype.itemsize
            # Beside the sink at work, a task holds the block of the anchor and about as much of what is handed on.
            lasting = held * (2 * bool(self.handed) + (isinstance(self.anchor, Reader) and self.anchor.decodes))
            lasting = max(lasting, sum(_handed_bytes(m, cells[m]) for m in writers))
            return BlockCost(
                max(one.memory for one in own) + lasting, max(math.prod(block), *(one.bulk for one in own))
            )

        reduced = {axis for m in members for axis, link in enumerate(links[m]) if link.axis in m.sink.operator.axes}
        computed = together((member, member.sink.operator.compute_alignment) for member in members)
        roots = [member.sink.operator for member in members]
        return Space(
            shape, roots, tuple(least), tuple(alignment), tuple(computed), tuple(chunks), sorted(reduced), cost
        )


def elapsed(pipeline: Pipeline, placements: Placements, settings: Settings) -> float:
    """Return the seconds that a pipeline takes with as many tasks at once as fit, or infinity if none does."""
    room = settings.room - memory.state_bytes(pipeline) // settings.hosts
    lanes = min(room // max(memory.lane_bytes(pipeline, placements, settings), 1), settings.threads)
    return cost_model.total(pipeline) / min(pipeline.tasks, lanes * settings.hosts) if lanes > 0 else math.inf


def _handed_bytes(member: Member, block: Extents) -> int:
    return sum(memory.result_bytes(member.sink, target, block) for target in member.sink.targets)


def _sink_link(frame: Link, trace: Trace) -> Link:
    """Return a sink's link, given an array's and how the sink reads that array."""
    if trace.axis is None or trace.step <= 0:
        return Link(None, frame.start + frame.step * trace.span.start)
    return Link(trace.axis, frame.start + frame.step * trace.start, frame.step * trace.step)


def _array_link(link: Link, track: Track) -> Link:
    """Return an array's link, given a sink's and how that sink reads the array."""
    for axis, trace in enumerate(track):
        if link.axis is not None and trace.axis == link.axis and trace.step > 0 and link.step % trace.step == 0:
            step = link.step // trace.step
            return Link(axis, link.start - step * trace.start, step)
    return Link(None, link.start)


def _span(member: Member, link: Link) -> range:
    """Return the positions of a sink along one axis of the sweep."""
    length = 1 if link.axis is None else member.sink.operator.shape[link.axis]
    return range(link.start, link.start + link.step * length, link.step)


def _in_sweep(cuts: Cuts, link: Link, length: int) -> Cuts | None:
    """Return a sink's cuts along an axis of the sweep, carried on over all of it."""
    if cuts.length == length:
        return cuts
    if cuts.cells == 1 and cuts.length * link.step * STRETCH < length:
        return None  # A short slice says nothing about the rest.
    return Cuts.regular(length, cuts.step * link.step, cuts.offset * link.step - link.start)


def _block(grid: Grid, links: Links, block: Extents, floors: Hints) -> Extents:
    """Return the extents of a sink's cells in blocks of some extents."""
    own = list(memory.block_of(grid))
    for (axis, _, step), length in zip(links, block, strict=True):
        if axis is not None:
            floor = floors[axis]
            own[axis] = min(max(-(-length // step), floor.widest if floor else 1), grid[axis].length)
    return tuple(own)


def _grid(member: Member, own: Grid, links: Links, blocks: Grid) -> Grid:
    """Return a sink's cells: the blocks as it sees them, or the nearest that do not cut through its floors."""
    grid, floors = list(own), floors_of(member.sink)
    for link, cuts in zip(links, blocks, strict=True):
        if link.axis is not None:
            seen, floor = cuts.select(_span(member, link)), floors[link.axis]
            if floor is not None and not _nests(floor, seen):
                seen = without_empties(floor.merged(max(round(seen.widest / floor.widest), 1)))
            grid[link.axis] = seen
    return tuple(grid)


def _nests(fine: Cuts, coarse: Cuts) -> bool:
    if fine.edges is None and coarse.edges is None:
        regular = fine.cells > 1 and coarse.step % fine.step == 0 and (coarse.offset - fine.offset) % fine.step == 0
        return regular or coarse.cells == 1
    starts = (coarse.span(cell).start for cell in range(coarse.cells))
    return all(fine.span(fine.locate(start)).start == start for start in starts)


def _agree(writer: Sink, reader: Sink, axis: int, blocks: Cuts) -> bool:
    """Return whether each cell of a reader lies within a cell that a writer makes in the same block."""
    made, taken = writer.links[axis], reader.links[axis]
    if made.axis is None or taken.axis is None:
        return made == taken
    ours, theirs = writer.grid[made.axis], reader.grid[taken.axis]
    if made[1:] == taken[1:] and ours == theirs:
        return True
    return all(
        cuts == blocks.select(range(link.start, link.start + cuts.length * link.step, link.step))
        for link, cuts in ((made, ours), (taken, theirs))
    )
