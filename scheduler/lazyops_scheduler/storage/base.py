"""What the planner and the tasks need of any place that holds an array."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.geometry.grids import Cuts, Extents, Grid, Hints, Region, regular_grid, volume
from lazyops_scheduler.measuring import counted
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.chunks.versions import Parts


class Reader(ABC):
    """An array that can be read region by region, from many threads. Making one reads metadata at most."""

    shape: Extents
    dtype: DType
    """In native byte order, whatever is stored."""
    label: str
    """Names the array in plans and errors."""
    chunks: Extents | None = None
    """The storage's own chunks, with which automatic chunks align."""
    grain: Extents | None = None
    """Reading any element costs as much as reading the cell of these extents around it. None if there is none."""
    cells: Grid | None = None
    """The user's chunks, for a source that is asked for those and no other regions. They need not be regular."""
    decodes: bool = True
    """Whether a read costs more than touching bytes, so that reading twice is worth avoiding."""
    codec: str | None = None
    """The compressor of the stored chunks, such as "zstd", "blosc", "lz4" or "gzip". None if none is known."""
    remote: bool = False
    """Whether a read is a request over a network."""
    portable: bool = True
    """Whether a pickled copy reads the same data in another process without carrying the data itself."""
    opaque: bool = False
    """Whether it is unknown where the data is kept, so that any write in place may change it."""
    device: Device = HOST
    """Whose arrays `read` returns."""
    ahead_bytes: int = 0
    """The most bytes that the tasks of one process together can put to use in `read_ahead`. Zero if it is of no use."""
    parts: Parts | None = None
    """The files or objects whose versions `read` notes. None if it is its owner's to edit, as an array in memory is."""

    def __init_subclass__(cls) -> None:
        """Have `profile` count the reads of every kind of source."""
        if "read" in vars(cls):
            cls.read = counted("bytes_read", Reader.bytes_read)(cls.read)  # type: ignore[method-assign]

    def bytes_read(self, region: Region) -> int:
        """Return what reading a region takes: the whole of each chunk that is known to be decoded for it."""
        if self.grain is None or self.opaque or not self.decodes:
            return volume(region) * self.dtype.itemsize
        return math.prod(map(Cuts.covered, regular_grid(self.shape, self.grain), region)) * self.dtype.itemsize

    @property
    def keeps_only_result(self) -> bool:
        """Whether the rest of a read's footprint is known to be given back by the time that the read returns."""
        return self.decodes and not self.opaque

    @property
    def is_closed(self) -> bool:
        """Whether the user has closed the handle that it was made from."""
        return False

    def in_chunks(self, chunks: Hints) -> Reader:
        """Return the reader for an array of these chunks. They matter only where the storage's own are unknown."""
        return self

    @abstractmethod
    def read(self, region: Region) -> Block:
        """Return a non-empty region as an aligned array. It may be a read-only view with any strides."""

    @abstractmethod
    def footprint(self, extents: Extents) -> int:
        """Return the most resident bytes that one read of these extents adds, its result and mapped pages included."""

    def strided_footprint(self, extents: Extents, steps: tuple[int, ...]) -> int:
        """Return the footprint of a read with these steps. For most readers, steps make no difference."""
        return self.footprint(extents)

    def ahead_bytes_for(self, window: Region) -> int:
        """Return the part of `ahead_bytes` that reading no more than a window can put to use."""
        return self.ahead_bytes

    def read_ahead(self, regions: Iterable[Region], nbytes: int) -> AbstractContextManager[None]:
        """Return a context in which the regions that this thread is about to `read` are fetched before it asks.

        Fetching starts on entry, and holds at most `nbytes` beyond the `footprint` of the read in progress. `regions`
        is in the order of the reads, and is consumed lazily by this thread. It is only a hint: a region may be left
        unread, and one that was not announced is read as usual. A failed fetch is raised by the read that needs it.
        Leaving cancels what is still in flight. Nothing is fetched across contexts, so each costs one round trip.
        """
        return nullcontext()

    def require_not_emptied(self) -> None:  # noqa: B027
        """Raise if this source, which the run is about to write into, was made anew and empty since it was opened."""

    def paths(self) -> tuple[str, ...]:
        """Return the local files or folders that another process must see in order to read."""
        return ()

    def fingerprint(self) -> str | None:
        """Return text that differs if the stored data may have changed, or None if nothing cheap tells."""
        return None


class Writer(ABC):
    """A target that is filled region by region, from many threads. Making one checks it, and changes nothing.

    The client calls `begin`, then tasks call `write`, then the client calls `commit`, or `abort` after an error.
    """

    shape: Extents
    dtype: DType
    label: str
    grain: tuple[tuple[int, int], ...] | None = None
    """Per axis, the (step, offset) of cells that one write must cover whole. None if any region may be written."""
    portable: bool = True
    """Whether a pickled copy, taken after `begin`, can write from another process."""
    opaque: bool = False
    """Whether it is unknown how the target keeps its data, so that cutting one of its `cells` may lose some."""
    device: Device = HOST
    """Whose arrays `write` takes."""
    remote: bool = False
    """Whether a write is a request over a network."""
    behind_bytes: int = 0
    """The most bytes that the tasks of one process together can put to use in `write_behind`, or zero."""

    @property
    def cells(self) -> Grid | None:
        """The cells that one write must cover whole. None if any region may be written."""
        if self.grain is None:
            return None
        return tuple(Cuts.regular(length, *cell) for length, cell in zip(self.shape, self.grain, strict=True))

    def begin(self) -> None:  # noqa: B027
        """Prepare for writes."""

    @abstractmethod
    def write(self, region: Region, data: Block) -> None:
        """Store a non-empty region of step one. Writing it again is harmless. `data` has any strides."""

    @abstractmethod
    def footprint(self, extents: Extents) -> int:
        """Return the most resident bytes that one write of these extents adds, beyond the data handed to it."""

    def write_behind(self, nbytes: int) -> AbstractContextManager[None]:
        """Return a context in which this thread's `write` may return before the data is stored.

        `write` never keeps `data`, which the caller may reuse at once. At most `nbytes` are held beyond the `footprint`
        of the write in progress. Leaving waits for every write and raises the first failure, so the task must leave
        before it reports success.
        """
        return nullcontext()

    def view(self, region: Region) -> Block | None:
        """Return memory that a kernel may fill instead of calling `write`, if the target has any."""
        return None

    def finished(self, region: Region) -> bool:
        """Return whether an interrupted write that this one resumes has already stored the region."""
        return False

    def commit(self) -> None:  # noqa: B027
        """Publish the result, which is now whole."""

    def abort(self) -> None:  # noqa: B027
        """Clean up after a failed run, leaving what was there before."""

    def paths(self) -> tuple[str, ...]:
        """Return the local files or folders that another process must see in order to write, after `begin`."""
        return ()

    def disturbs(self, reader: Reader) -> bool:
        """Return whether writes may change what the reader reads before `commit`."""
        return False

    def shares_storage(self, reader: Reader) -> bool:
        """Return whether writes may change the files or objects that hold the reader's data, if not the data itself."""
        return self.disturbs(reader)

    def mirrors(self, reader: Reader) -> bool:
        """Return whether the reader reads this very target, element for element."""
        return False
