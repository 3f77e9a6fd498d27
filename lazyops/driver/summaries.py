"""Plans as the user sees them: their figures, and how those are put into words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from dask.utils import format_bytes, format_time

from lazyops.driver.drawing import Card, plan_html
from lazyops_scheduler.buffers import Place
from lazyops_scheduler.geometry.grids import Extents

_LONGEST_CYCLE = 8
"""The most stages that one turn of a loop may have, for its repeats to be folded."""
_MOST_NAMED = 3
_STORING = {"memory": "keeps {} in memory", "spill": "spills {}", "workers": "keeps {} on the workers"}


@dataclass(frozen=True)
class Stored:
    """The bytes that a stage stores in one `place` ("memory", "spill" or "workers") for one `reason`."""

    nbytes: int
    place: Place
    reason: str

    def __str__(self) -> str:
        return f"{_STORING[self.place].format(format_bytes(self.nbytes))}: {self.reason}"


@dataclass(frozen=True)
class Measured:
    """What the tasks of a stage did. `seconds` is by the clock, and the other times are summed over its tasks."""

    seconds: float
    cpu_seconds: float
    reading: float
    """Getting sources and stored arrays, waits included. So is decoding, where another library does it."""
    decoding: float
    kernels: float
    """All computing, with the user's own functions, compiling on first use, and the page faults of mapped files."""
    writing: float
    """Encoding and storing results and spills."""
    other: float
    """Stepping through blocks, and waiting for the last remote writes."""
    tasks: int
    bytes_read: int
    bytes_decoded: int
    """What lazyops' own codecs have put out, with the padding of chunks at an edge."""
    spilled_bytes: int
    spill_bytes_read: int
    peak_memory: int | None
    """The most resident memory that the run was seen to have added to one process.

    It is sampled, so it can miss a brief temporary. It includes what the budget does not count, such as loading LLVM.
    """

    def _times(self) -> str:
        parts = [("reading", self.reading), ("decoding", self.decoding), ("kernels", self.kernels)]
        parts += [("writing", self.writing), ("other", self.other)]
        return ", ".join(f"{name} {format_time(seconds)}" for name, seconds in parts if seconds)


@dataclass(frozen=True)
class StageSummary:
    """One stage of a plan. `kernel` is "llvm", "cuda", "interpreter", several, or "none" with no fused program."""

    label: str
    kernel: str
    shape: Extents
    block: Extents
    """The most that a task works on at once."""
    tasks: int
    sources: tuple[str, ...]
    bytes_read: int
    spilled_bytes: int
    peak_memory: int
    transfers: tuple[str, ...] = ()
    """The moves between devices, such as "cpu to cuda:0"."""
    blocks: int = 1
    results: int = 1
    """How many arrays it makes from one sweep."""
    counts: bool = False
    """Whether it ends the counting of a length that depends on data. The stages after it are planned only then."""
    spill_bytes_read: int = 0
    """What it loads from spills, repeats included."""
    stores: tuple[Stored, ...] = ()
    """What it keeps for later stages, where and why. The results that were asked for are not among these."""
    tasks_at_once: int | None = None
    """How many tasks memory lets one process run at a time, if fewer than it has threads."""
    seconds: float = 0
    """An estimate of its time by the clock."""
    cpu_seconds: float = 0
    """An estimate of its work on one thread."""
    measured: Measured | None = None
    """What happened, in a plan from `profile`."""

    def _lines(self) -> list[str]:
        measured = self.measured
        at_once = f", {self.tasks_at_once:,} at a time" if self.tasks_at_once else ""
        shape = f"kernel {self.kernel}; {_count(self.tasks, 'task')}{at_once}; "
        shape += f"{_count(self.blocks, 'block')} of {self.block}"
        lines = [f"{self.label} over {self.shape}" + (f", {self.results:,} results" if self.results > 1 else "")]
        if measured is None:
            lines.append(f"{shape}; peak {format_bytes(self.peak_memory)}; about {format_time(self.seconds)}")
        else:
            peak = _bytes(self, "peak_memory")
            lines += [shape, f"{_took(self.seconds, measured.seconds)}; peak {peak}", f"in tasks: {measured._times()}"]
        if self.sources:
            named = ", ".join(self.sources[:_MOST_NAMED])
            if len(self.sources) > _MOST_NAMED:
                named += f", and {len(self.sources) - _MOST_NAMED} more"
            decoded = f"; decodes {format_bytes(measured.bytes_decoded)}" if measured and measured.bytes_decoded else ""
            lines.append(f"reads {_bytes(self, 'bytes_read')} from {named}{decoded}")
        if self.spill_bytes_read or (measured and measured.spill_bytes_read):
            lines.append(f"loads {_bytes(self, 'spill_bytes_read')} from spills")
        lines += map(str, self.stores[:_MOST_NAMED])
        if rest := self.stores[_MOST_NAMED:]:
            lines.append(f"stores {format_bytes(sum(one.nbytes for one in rest))} more, for other reasons")
        if measured and (measured.spilled_bytes or self.spilled_bytes):
            lines.append(f"has spilled {_bytes(self, 'spilled_bytes')}")
        if self.transfers:
            lines.append(f"moves {', '.join(self.transfers)}")
        if self.counts:
            lines.append(
                "counts first: what follows is planned afterwards, and is shown as if everything were selected"
            )
        return lines

    def __str__(self) -> str:
        return "\n     ".join(self._lines())


@dataclass(repr=False)
class Plan:
    """What a run would do. Figures that depend on data are upper bounds."""

    stages: list[StageSummary] = field(default_factory=list)
    result_bytes: int = 0
    memory: int = 0
    """The budget."""
    device_memory: int | None = None
    """The budget of each GPU, if one is used."""
    recalled: int = 0
    """How many values of earlier runs it starts from."""
    remembered_bytes: int = 0
    """What all the values that this process keeps from earlier runs take now."""
    notes: list[str] = field(default_factory=list)
    """Why it is sized for fewer threads than there are, if it is."""

    @property
    def tasks(self) -> int:
        """How many tasks its stages have."""
        return sum(stage.tasks for stage in self.stages)

    @property
    def bytes_read(self) -> int:
        """What it takes from its sources, once decoded, repeats included."""
        return sum(stage.bytes_read for stage in self.stages)

    @property
    def spill_bytes_read(self) -> int:
        """What it loads from its spills, repeats included."""
        return sum(stage.spill_bytes_read for stage in self.stages)

    @property
    def peak_memory(self) -> int:
        """The most that the run adds to one process."""
        return max((stage.peak_memory for stage in self.stages), default=0)

    @property
    def seconds(self) -> float:
        """A rough estimate of its time, on a machine that has nothing else to do."""
        return sum(stage.seconds for stage in self.stages)

    @property
    def measured(self) -> Measured | None:
        """What happened in all the stages together, in a plan from `profile`."""
        return None

    def _head(self) -> list[str]:
        measured = self.measured
        parts = [_count(len(self.stages), "stage"), _count(self.tasks, "task")]
        parts.append(f"reads {_bytes(self, 'bytes_read')}")
        if self.spill_bytes_read:
            parts.append(f"loads {_bytes(self, 'spill_bytes_read')} from spills")
        parts.append(f"results {format_bytes(self.result_bytes)}")
        peak = _bytes(self, "peak_memory")
        parts.append(f"peak memory {peak} of {format_bytes(self.memory)}")
        if self.device_memory is not None:
            parts.append(f"GPU budget {format_bytes(self.device_memory)}")
        parts.append(_took(self.seconds, measured.seconds) if measured else f"about {format_time(self.seconds)}")
        head = f"{type(self).__name__}: {', '.join(parts)}"
        if self.recalled:
            head += f"; starts from {_count(self.recalled, 'remembered value')}, "
            head += f"of {format_bytes(self.remembered_bytes)} kept in all"
        return [head, *([f"In tasks: {measured._times()}"] if measured else []), *self.notes]

    def __repr__(self) -> str:
        lines, at = self._head(), 0
        # A loop's turns differ in where they read and in what is alive beside them.
        turns = [(stage.label, stage.kernel, stage.shape, stage.block, stage.tasks) for stage in self.stages]
        while at < len(turns):
            length, times = _cycle(turns, at)
            lines += [f"{number + 1:3}. {self.stages[number]}" for number in range(at, at + length)]
            if times > 1:
                which = f"stage {at + 1}" if length == 1 else f"stages {at + 1} to {at + length}"
                repeats = [stage.measured for stage in self.stages[at + length : at + length * times]]
                seconds = sum(measured.seconds for measured in repeats if measured)
                lines.append(
                    f"{at + length + 1:3} to {at + length * times}. like {which}, {times - 1:,} more times"
                    + (f", which took {format_time(seconds)}" if seconds else "")
                )
            at += length * times
        return "\n".join(lines)

    def _timeline_html(self) -> str:
        return ""

    def _repr_html_(self) -> str:
        described = ((stage._lines(), stage.peak_memory) for stage in self.stages)
        cards = [Card(lines[0], lines[1:], peak) for lines, peak in described]
        return plan_html(self._head(), cards, self.memory, self._timeline_html())


def _cycle(turns: Sequence[object], start: int) -> tuple[int, int]:
    """Return the length of a cycle that begins at `start` and how often it comes, or (1, 1) if under three times."""
    for length in range(1, _LONGEST_CYCLE + 1):
        times = 1
        while turns[start + times * length : start + (times + 1) * length] == turns[start : start + length]:
            times += 1
        if times >= 3:
            return length, times
    return 1, 1


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _bytes(of: Plan | StageSummary, figure: str) -> str:
    """Return a planned figure, or the measured one of the same name with it."""
    planned, measured = getattr(of, figure), getattr(of.measured, figure, None)
    if measured is None:
        return str(format_bytes(planned))
    return f"{format_bytes(measured)} ({'as planned' if measured == planned else f'planned {format_bytes(planned)}'})"


def _took(planned: float, measured: float) -> str:
    return f"took {format_time(measured)} (planned {format_time(planned)})"
