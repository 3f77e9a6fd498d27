"""Planning without running, and describing the plan."""

from __future__ import annotations

import functools
import math
import os
import tempfile
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from dask.utils import format_bytes

from lazyops.driver.drawing import Card, plan_html
from lazyops.driver.layout import Layout
from lazyops.driver.options import RunOptions
from lazyops.driver.session import Session
from lazyops.ir.node import Node
from lazyops.passes import optimize
from lazyops.plan import costs, packing
from lazyops.plan.ordering import steps_in
from lazyops.plan.planner import Output
from lazyops.plan.staging import block_of
from lazyops_scheduler.geometry.grids import Extents, Region, volume
from lazyops_scheduler.operators.base import visits
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.operators.transfer import Transferred
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.runtime.graph import task_count
from lazyops_scheduler.stages import Pass, Stage
from lazyops_scheduler.storage import Intent, NewZarr, Writer

_SAMPLED_BLOCKS = 256
_SMALL_CHUNK = 2**16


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

    def _lines(self) -> list[str]:
        lines = [
            f"{self.label} over {self.shape}",
            f"kernel {self.kernel}; {_count(self.tasks, 'task')}; blocks of {self.block}; "
            f"peak {format_bytes(self.peak_memory)}",
        ]
        if self.sources:
            named = ", ".join([*self.sources[:3], *[f"and {len(self.sources) - 3} more"][: len(self.sources) > 3]])
            lines.append(f"reads {format_bytes(self.bytes_read)} from {named}")
        if self.spilled_bytes:
            lines.append(f"spills {format_bytes(self.spilled_bytes)}")
        if self.transfers:
            lines.append(f"moves {', '.join(self.transfers)}")
        return lines

    def __str__(self) -> str:
        return "\n     ".join(self._lines())


@dataclass(frozen=True, repr=False)
class Plan:
    """What a run would do, with its results streamed to Zarr. Figures that depend on data are upper bounds."""

    stages: list[StageSummary]
    tasks: int
    bytes_read: int
    result_bytes: int
    peak_memory: int
    """The most that the run adds to one process."""
    memory: int
    """The budget."""
    device_memory: int | None = None
    """The budget of each GPU, if one is used."""

    def _head(self) -> str:
        on_gpu = "" if self.device_memory is None else f", GPU budget {format_bytes(self.device_memory)}"
        return (
            f"Plan: {_count(len(self.stages), 'stage')}, {_count(self.tasks, 'task')}, "
            f"reads {format_bytes(self.bytes_read)}, "
            f"results {format_bytes(self.result_bytes)}, "
            f"peak memory {format_bytes(self.peak_memory)} of {format_bytes(self.memory)}{on_gpu}"
        )

    def __repr__(self) -> str:
        return "\n".join([self._head(), *(f"{number:3}. {stage}" for number, stage in enumerate(self.stages, 1))])

    def _repr_html_(self) -> str:
        described = ((stage._lines(), stage.peak_memory) for stage in self.stages)
        return plan_html(self._head(), [Card(lines[0], lines[1:], peak) for lines, peak in described], self.memory)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@functools.lru_cache(maxsize=64)
def _default_zarr(chunks: Extents, dtype: DType) -> Writer:
    """Return an unbegun writer of one chunk, with the codecs that `to_zarr` uses by default."""
    from zarr.storage import LocalStore

    nowhere = LocalStore(os.path.join(tempfile.gettempdir(), uuid.uuid4().hex))
    return NewZarr(nowhere, chunks, dtype, chunks, Intent())


class _Unwritten(Writer):
    """Stands for the Zarr array that `to_zarr` would make by default."""

    label = "the result"

    def __init__(self, layout: Layout) -> None:
        self.shape, self.dtype, self.chunks = layout.shape, layout.dtype, layout.chunks
        self.grain = tuple((step, 0) for step in layout.chunks)

    def write(self, region: Region, data: Block) -> None:
        raise AssertionError("a plan that is only explained is never run")

    def footprint(self, extents: Extents) -> int:
        size = math.prod(self.chunks) * self.dtype.itemsize
        if size < _SMALL_CHUNK or self.dtype.kind not in "biufc":
            return 3 * size
        return _default_zarr(self.chunks, self.dtype).footprint(extents)


def explain(nodes: Sequence[Node], **run: Unpack[RunOptions]) -> Plan:
    """Return the plan for some arrays, computing nothing."""
    session = Session(run, dry=True)
    resolved = packing.pack(session.resolve(nodes)).outputs
    session.plan(
        [
            Output(node, _Unwritten(Layout.of(given, given)))
            for given, node in zip(resolved, optimize(resolved), strict=True)
        ]
    )
    stages = [
        _summary(stage, peak + reserved)
        for planned, reserved in session.plans
        for stage, peak in zip(planned.schedule.stages, planned.peaks, strict=True)
    ]
    return Plan(
        stages,
        tasks=sum(stage.tasks for stage in stages),
        bytes_read=sum(stage.bytes_read for stage in stages),
        result_bytes=sum(math.prod(node.extents) * node.dtype.itemsize for node in resolved),
        peak_memory=max((stage.peak_memory for stage in stages), default=0),
        memory=session.settings.memory,
        device_memory=session.settings.device_memory,
    )


def _summary(stage: Stage, peak: int) -> StageSummary:
    passes = stage.passes
    steps = [step for one in passes for step in steps_in(one)]
    engines = sorted({step.engine for step in steps if isinstance(step, Fused) and step.computes}, reverse=True)
    buffers = [slot.target for one in passes for slot in one.slots if isinstance(slot.target, Buffer)]
    return StageSummary(
        label=stage.label if len(passes) == 1 else f"{stage.label} of {stage.description}, the first",
        kernel=" and ".join(engines) or "none",
        shape=passes[0].jobs[0].step.shape,
        block=block_of(passes[0].grid),
        tasks=task_count(stage),
        sources=tuple(dict.fromkeys(step.label for step in steps if isinstance(step, Read))),
        bytes_read=sum(map(_bytes_read, passes)),
        spilled_bytes=sum(buffer.nbytes for buffer in buffers if buffer.place == "spill"),
        peak_memory=peak,
        transfers=tuple(dict.fromkeys(step.label for step in steps if isinstance(step, Transferred))),
    )


def _bytes_read(one: Pass) -> int:
    regions, weight = costs.sample(one.grid, _SAMPLED_BLOCKS)
    total = 0
    for region in regions:
        for step, part in visits([job.step for job in one.jobs], region):
            if isinstance(step, Read):
                total += step.bytes_read(part)
            elif isinstance(step, Load) and step.buffer.supply is not None:
                total += volume(part) * step.dtype.itemsize
    return round(total * weight)
