"""What a plan has to fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

ELEMENT_BYTES = 8
_BLOCKS_PER_SHARE = 6
"""A task holds a few blocks at once: inputs, a result and scratch."""
_LEAST_SHARE = 6 * 2**20
"""With less than this, blocks are mostly Python, which threads take in turns. Fewer tasks at once do better."""
_SLACK = 1.1
_MOST_FIXED_OVERHEAD = 12_000_000


def padded(counted: int) -> int:
    """Return the resident bytes to promise for counted ones: allocators, threads and Python's own objects add some."""
    return int(counted * _SLACK) + min(counted, _MOST_FIXED_OVERHEAD)


def unpadded(resident: int) -> int:
    """Return the most counted bytes whose padded size is within `resident`."""
    return int(max(resident / (_SLACK + 1), (resident - _MOST_FIXED_OVERHEAD) / _SLACK))


@dataclass(frozen=True)
class Settings:
    """The machine, the budget and the user's preferences for one run."""

    memory: int
    """The budget of one process."""
    threads: int
    """Threads in one process."""
    processes: int | None
    """Worker processes, or None if tasks run in this one and share its memory."""
    block_bytes: int | None
    """The size that blocks aim for, or None to follow the arrays' chunks."""
    kernel: Literal["auto", "interpreter", "llvm"]
    reserved: int = 0
    """The part of the budget that results, and whatever an earlier phase has kept, take up."""
    device_memory: int | None = None
    """The budget of one process on a GPU, or None if the run uses none or its size is unknown."""
    device_reserved: int = 0
    alike: bool = True
    """Whether every worker rounds transcendentals in the same way, so that one may be computed twice."""
    exported: bool = False
    """Whether the graph is handed to Dask, to be run at any time and on any scheduler."""
    expected: int | None = None
    """On a cluster, how many workers it is known to be growing to. Yet more may join. None elsewhere."""
    remote_spills: bool = False
    """Whether spill files are read by requests: from an object store, or from other workers."""
    spill_directory: str | None = None
    """Where they go, if that is not the temporary folder."""
    most_workers: int | None = None
    """How many tasks at once to size the plan for, if fewer than there are threads. More may run, where they fit."""
    keeps_sources: bool = False
    """Whether a source that fits is decoded only once, even where decoding it again would cost little more."""

    @property
    def local(self) -> bool:
        return self.processes is None

    @property
    def spills_to_workers(self) -> bool:
        """Whether spill files stay with the worker that writes them."""
        return self.remote_spills and self.spill_directory is None

    @property
    def hosts(self) -> int:
        """The processes that will run tasks."""
        return max(self.processes or 1, self.expected or 1)

    @property
    def workers(self) -> int:
        """How many tasks the plan should keep running at once."""
        return self.most_workers or self.threads * self.hosts

    @cached_property
    def room(self) -> int:
        """The bytes that tasks and buffers may be counted at. With a GPU, they count against both budgets."""
        left = self.memory - self.reserved
        if self.device_memory is not None:
            left = min(left, self.device_memory - self.device_reserved)
        return unpadded(max(left, 0))

    def beside(self, nbytes: int) -> Settings:
        """Return the settings for tasks that have to leave room for so many counted bytes."""
        return replace(self, reserved=self.reserved + int(nbytes * _SLACK)) if nbytes else self

    def widened(self) -> Settings:
        """Return the settings with blocks as large as a task has room for."""
        return replace(self, block_bytes=self.block_bytes and max(self.block_bytes, self.share // _BLOCKS_PER_SHARE))

    @property
    def lanes(self) -> int:
        """How many tasks of one process blocks are sized for: one a thread, unless that leaves each very little."""
        return min(-(-self.workers // self.hosts), max(self.room // _LEAST_SHARE, 1))

    @property
    def share(self) -> int:
        """The bytes that one task should stay under, leaving some room for buffers and partial results."""
        return int(self.room * 0.85) // self.lanes

    @property
    def block(self) -> int:
        """The elements that a block aims for; zero to merge nothing."""
        return 0 if self.block_bytes is None else max(self.block_bytes // ELEMENT_BYTES, 1)

    @property
    def piece(self) -> int:
        """The elements of a piece whose size is fixed before its stage's blocks are, such as a sorted run."""
        return min(self.block, max(self.share // (ELEMENT_BYTES * _BLOCKS_PER_SHARE), 1))
