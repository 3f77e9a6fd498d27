"""Getting the stored bytes of chunks from a store, many at once and ahead of their use."""

from __future__ import annotations

import asyncio
import itertools
import math
import threading
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from lazyops_scheduler.geometry.grids import Cell, Extents, Region, overlap, touched_cells, touched_count
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.chunks.codecs import ChunkCodec
from lazyops_scheduler.storage.chunks.index import ChunkIndex, FetchedTable, Location
from lazyops_scheduler.storage.chunks.versions import Version, note_version
from lazyops_scheduler.storage.formats.zarr.internals import start
from lazyops_scheduler.storage.transport.objects import Objects, together
from lazyops_scheduler.storage.transport.transports import REQUESTS_AT_ONCE
from lazyops_scheduler.storage.transport.uploads import REQUEST_STATE

BYTES_PER_READ = 2**23
"""What a read or write that was not announced keeps in flight, unless one chunk is more."""
MOST_IN_FLIGHT = 2**29
"""Bytes that fill a link of 40 Gbit/s at 100 ms a request."""
_REQUEST_BYTES = 2**23
"""The most that is asked of an object at once. A connection moves about this in the time of two round trips."""
_WIDEST_GAP = 2**20
"""Bytes between two chunks of an object that take well under a round trip to move."""
_GAP_FRACTION = 0.75
"""The most that gaps may add to the bytes that are wanted."""
_INDEX_BYTES = 2**20
"""What one thread keeps of shards' indexes."""
_LOOKAHEAD = 2**13
"""The most announced chunks or regions that are held at once."""
_INDEX_ATTEMPTS = 4
"""How often a shard's index is fetched while appends keep replacing the shard."""

Extent = tuple[int, int]
"""The start and size of some bytes of an object."""


class Stored(NamedTuple):
    """A chunk that is still to be decoded."""

    data: Block
    codec: ChunkCodec


class Fetched(NamedTuple):
    """Some chunks of one object."""

    chunks: dict[Cell, Stored | None]
    """None for one that is missing."""
    version: Version | None


class _ReplacedError(ValueError):
    """An object is no longer the one whose table was read."""


def joined(extents: Sequence[Extent]) -> list[Extent]:
    """Return ranges that cover some extents of a file, bridging the narrowest gaps first."""
    ordered = sorted(extents)
    ends = list(itertools.accumulate((start + size for start, size in ordered), max))
    gaps = sorted((ordered[after][0] - ends[after - 1], after) for after in range(1, len(ordered)))
    allowed, cuts = _GAP_FRACTION * sum(size for _, size in ordered), [0, len(ordered)]
    for gap, after in gaps:
        if gap <= min(_WIDEST_GAP, allowed):
            allowed -= max(gap, 0)
        else:
            cuts.append(after)
    runs = itertools.pairwise(sorted(cuts)) if ordered else ()
    return [(ordered[first][0], ends[stop - 1] - ordered[first][0]) for first, stop in runs]


class Fetcher:
    """The chunks of an array in a store: whole objects, or ranges of them."""

    def __init__(self, objects: Objects, index: ChunkIndex) -> None:
        self.objects, self.index, self.grid = objects, index, index.grid
        size = max(index.codec.size, 1)
        self.per_request = max(1, min(index.chunks_per_file, _REQUEST_BYTES // size))
        stored = (size + size // 64) * (1 + _GAP_FRACTION if index.is_packed else 1)
        self.weight = int(stored) + REQUEST_STATE // self.per_request + 2**9
        """The most that a chunk holds from when it is asked for until it is used."""
        self._index_memory = max(_INDEX_BYTES, 4 * index.table_size) if index.table_size else 0
        self.most_chunks = max(2, min(REQUESTS_AT_ONCE * self.per_request, MOST_IN_FLIGHT // self.weight))

    def useful_bytes(self, window: Region) -> int:
        """Return the most bytes that reading a window ahead can put to use."""
        return min(self.most_chunks, touched_count(self.grid, window)) * self.weight

    def chunks_per_read(self, extents: Iterable[int]) -> int:
        """Return how many chunks a read of step one keeps in flight, if it was given no memory to read ahead."""
        axes = zip(extents, self.grid, strict=True)
        touched = math.prod(min(cuts.cells, (length + cuts.step - 2) // cuts.step + 1) for length, cuts in axes)
        return max(1, min(touched, self.most_chunks, BYTES_PER_READ // self.weight))

    def footprint(self, extents: Extents) -> int:
        """Return the most bytes that one read keeps in flight, with a copy of the answer that is arriving."""
        count = self.chunks_per_read(extents)
        return (count + min(count, self.per_request)) * self.weight + self._index_memory

    def reading(self, cell: Cell) -> str:
        """Return what an error calls the reading of a chunk."""
        return f"read {self.index.describe(cell, self.objects.label(self.index.key(cell)))}"

    def cells(self, region: Region) -> Iterable[Cell]:
        """Return the chunks of a region, in the order in which `fetch` gives them."""
        cells = touched_cells(self.grid, region)
        return sorted(cells, key=self.index.file_of) if self.index.is_packed else cells

    @contextmanager
    def read_ahead(self, regions: Iterable[Region], nbytes: int) -> Iterator[None]:
        """Fetch the chunks of the regions that this thread is about to read. See `Reader.read_ahead`."""
        with self._requests() as requests, requests.queue(regions, nbytes):
            yield

    def fetch(self, region: Region) -> Generator[tuple[Cell, Region, Region, Stored | None]]:
        """Yield each chunk of a region: its cell, the touched part, its place, and its stored bytes if it has any.

        Close the generator, which cancels what is in flight.
        """
        with self._requests() as requests, ExitStack() as unannounced:
            chunks = itertools.chain.from_iterable(self.index.pieces_by_file(region))
            for position, (cell, part, place) in enumerate(chunks):
                queue = requests.queue_with(cell)
                if queue is None:
                    queue = unannounced.enter_context(requests.queue([region], 0, skip=position))
                yield cell, part, place, queue.take(cell)

    @contextmanager
    def _requests(self) -> Iterator[_Requests]:
        if self in _current.requests:
            yield _current.requests[self]
            return
        requests = _current.requests[self] = _Requests(self)
        try:
            yield requests
        finally:
            del _current.requests[self]
            for index in requests.indexes.values():
                index.cancel()

    async def get_object(self, cells: list[Cell]) -> Fetched:
        """Fetch the whole object that holds some chunks."""
        if (answer := await self.objects.fetch_chunk(self.index.key(cells[0]))) is None:
            return Fetched(dict.fromkeys(cells), None)
        data = answer.data
        table = self.index.table(lambda start, size: data[start : start + size], data.size)
        return Fetched(_cut({cell: table(cell) for cell in cells}, [(0, data)]), answer.version)

    async def get_ranges(self, cells: list[Cell], table: Future[FetchedTable]) -> Fetched:
        """Fetch some chunks of one object, whose table other requests may be waiting for too."""
        found = await asyncio.shield(asyncio.wrap_future(table))
        for _ in range(_INDEX_ATTEMPTS - 1 if self.index.may_grow(cells[0]) else 0):
            with suppress(_ReplacedError):
                return await self._get_indexed(cells, found)
            found = await asyncio.wrap_future(self.index.start_table(self.objects, cells[0]))
        return await self._get_indexed(cells, found)

    async def _get_indexed(self, cells: list[Cell], found: FetchedTable) -> Fetched:
        if found is None:
            return Fetched(dict.fromkeys(cells), None)
        key, (table, version) = self.index.key(cells[0]), found

        async def get_range(start: int, size: int) -> tuple[int, Block]:
            answer = await self.objects.fetch(key, slice(start, start + size))
            if answer is None or (version.tag and answer.version.tag not in (None, version.tag)):
                raise _ReplacedError("it was replaced or removed while it was being read")
            if answer.data.size != size:
                raise ValueError("it is truncated or corrupt: its index points beyond its end")
            return start, answer.data

        locations = {cell: table(cell) for cell in cells}
        ranges = joined([(each.start, each.size) for each in locations.values() if each is not None])
        return Fetched(_cut(locations, await together([get_range(*each) for each in ranges])), version)


def _cut(locations: dict[Cell, Location | None], ranges: list[tuple[int, Block]]) -> dict[Cell, Stored | None]:
    """Return each chunk's bytes out of the ascending ranges that hold them, as copies that can be freed in turn."""
    fetched: dict[Cell, Stored | None] = dict.fromkeys(locations)
    remaining = deque(ranges)
    for first, size, cell, codec in sorted((at.start, at.size, cell, at.codec) for cell, at in locations.items() if at):
        while first + size > remaining[0][0] + remaining[0][1].size:
            remaining.popleft()
        offset, data = remaining[0]
        fetched[cell] = Stored(
            data if data.size == size else data[first - offset : first - offset + size].copy(), codec
        )
    return fetched


@dataclass
class _Request:
    future: Future[Fetched]
    wanted: int
    """How many of its chunks are still to be used."""


class _Requests:
    """What one thread has asked of one array. Its queues, one for each context that is open, share their requests."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        self.indexes: dict[Cell, Future[FetchedTable]] = {}
        self._queues: list[_Queue] = []
        self._by_cell: dict[Cell, _Request] = {}
        self._holders: Counter[Cell] = Counter()

    @contextmanager
    def queue(self, regions: Iterable[Region], nbytes: int, skip: int = 0) -> Iterator[_Queue]:
        """Give a queue that has started to fetch some regions, but for their first `skip` chunks."""
        queue = _Queue(self, regions, nbytes, skip)
        self._queues.append(queue)
        try:
            queue.top_up()
            yield queue
        finally:
            self._queues.remove(queue)
            queue.clear()

    def queue_with(self, cell: Cell) -> _Queue | None:
        """Return a queue that has asked for a chunk, or that will once it has skipped some unread regions."""
        for queue in self._queues:
            if cell in queue.uses:
                return queue
        return next((queue for queue in self._queues if queue.skip_to(cell)), None)

    def hold(self, cells: list[Cell]) -> None:
        """Start fetching those of some chunks that no queue has asked for yet."""
        by_file: dict[Cell, list[Cell]] = {}
        for cell in cells:
            if cell not in self._by_cell:
                by_file.setdefault(self.fetcher.index.file_of(cell), []).append(cell)
        self._holders.update(cells)
        step = self.fetcher.per_request
        for file, wanted in by_file.items():
            for group in (wanted[first : first + step] for first in range(0, len(wanted), step)):
                self._by_cell.update(dict.fromkeys(group, _Request(self._start(file, group), len(group))))

    def _start(self, file: Cell, cells: list[Cell]) -> Future[Fetched]:
        fetcher, index = self.fetcher, self.fetcher.index
        if index.owns_files and len(cells) == index.chunks_per_file:
            return start(fetcher.get_object(cells))
        if file not in self.indexes:
            if len(self.indexes) > max(1, _INDEX_BYTES // max(index.table_size, 1)):
                del self.indexes[next(iter(self.indexes))]
            self.indexes[file] = index.start_table(fetcher.objects, cells[0])
        return start(fetcher.get_ranges(cells, self.indexes[file]))

    def result(self, cell: Cell) -> Stored | None:
        """Wait for a chunk that is held."""
        try:
            fetched = self._by_cell[cell].future.result()
        except Exception as error:
            with reporting(self.fetcher.reading(cell)):
                if isinstance(error, PermissionError) and self.fetcher.index.owns_files:
                    raise PermissionError(
                        f"{error}. A bucket that may not be listed also answers so for a chunk that was never "
                        "written, and lazyops does not guess which is meant"
                    ) from error
                raise
        note_version(self.fetcher.index.key(cell), fetched.version)
        return fetched.chunks[cell]

    def release(self, cell: Cell) -> None:
        """Let go of a chunk, and cancel its request if nothing else is wanted of it."""
        self._holders[cell] -= 1
        if self._holders[cell]:
            return
        del self._holders[cell]
        request = self._by_cell.pop(cell)
        request.wanted -= 1
        if not request.wanted:
            request.future.cancel()
        elif request.future.done() and request.future.exception() is None:
            del request.future.result().chunks[cell]


class _Queue:
    """The chunks of some announced regions, of which the next few are held."""

    def __init__(self, requests: _Requests, regions: Iterable[Region], nbytes: int, skip: int) -> None:
        self._requests, self._fetcher = requests, requests.fetcher
        self._regions = iter(regions)
        self._upcoming = deque(itertools.islice(self._regions, 1))
        """Regions that were looked at, and have not been begun."""
        spanned = [span[-1] - span[0] + 1 if span else 0 for region in self._upcoming for span in region]
        least = self._fetcher.chunks_per_read(spanned) if self._upcoming else 1
        self._capacity = max(least, min(nbytes // self._fetcher.weight, self._fetcher.most_chunks))
        self._number, self._cells, self._skip = -1, deque[Cell](), skip
        """The region that was begun last, and its chunks that have not been asked for."""
        self._order = deque[tuple[int, Cell]]()
        self.uses: dict[Cell, deque[int]] = {}
        """For each chunk that is held, the numbers of the regions that are still to read it."""

    def _begin_region(self) -> bool:
        """Move on to the next announced region, and return whether there is one."""
        region = self._upcoming.popleft() if self._upcoming else next(self._regions, None)
        if region is not None:
            self._number += 1
            self._cells, self._skip = deque(itertools.islice(self._fetcher.cells(region), self._skip, None)), 0
        return region is not None

    def top_up(self) -> None:
        """Ask for as many chunks as fit. Packed ones are asked for in batches, so that their ranges can join."""
        if self._capacity - len(self.uses) < min(self._fetcher.per_request, (self._capacity + 1) // 2):
            return
        new = []
        while self._cells or (len(self._order) < _LOOKAHEAD and self._begin_region()):
            if not self._cells:
                continue
            if (cell := self._cells[0]) not in self.uses:
                if len(self.uses) == self._capacity:
                    break
                self.uses[cell] = deque()
                new.append(cell)
            self.uses[cell].append(self._number)
            self._order.append((self._number, self._cells.popleft()))
        self._requests.hold(new)

    def take(self, cell: Cell) -> Stored | None:
        """Wait for a chunk that is held, and move on. What earlier regions have left unread is dropped."""
        number = self.uses[cell][0]
        if self._order[0][0] < number:
            while self._order[0][0] < number:
                self._use(*self._order.popleft())
            self.top_up()
        # The regions just ahead may want this chunk too, and must say so before it is let go.
        stored = self._requests.result(cell)
        self._note_repeats()
        self._use(number, cell)
        self.top_up()
        return stored

    def _note_repeats(self) -> None:
        """Move past the announced chunks that are held already, as they take no room."""
        while self._cells or (len(self._order) < _LOOKAHEAD and self._begin_region()):
            if self._cells:
                if self._cells[0] not in self.uses:
                    return
                self.uses[self._cells[0]].append(self._number)
                self._order.append((self._number, self._cells.popleft()))

    def _use(self, number: int, cell: Cell) -> None:
        numbers = self.uses.get(cell)
        if numbers and numbers[0] == number:
            numbers.popleft()
            if not numbers:
                del self.uses[cell]
                self._requests.release(cell)

    def skip_to(self, cell: Cell) -> bool:
        """Drop everything announced before a chunk that has not been asked for yet, and return whether it was found."""
        if cell not in self._cells:
            self._upcoming.extend(itertools.islice(self._regions, max(0, _LOOKAHEAD - len(self._upcoming))))
            spans = [cuts.span(at) for cuts, at in zip(self._fetcher.grid, cell, strict=True)]
            distance = next((n for n, region in enumerate(self._upcoming) if all(map(overlap, region, spans))), None)
            if distance is None:
                return False
            for _ in range(distance):
                self._upcoming.popleft()
            self._begin_region()
        while self._cells[0] != cell:
            self._cells.popleft()
        self.clear()
        self.top_up()
        return True

    def clear(self) -> None:
        """Let go of every chunk."""
        for cell in self.uses:
            self._requests.release(cell)
        self.uses.clear()
        self._order.clear()


class _Current(threading.local):
    def __init__(self) -> None:
        self.requests: dict[Fetcher, _Requests] = {}


_current = _Current()
