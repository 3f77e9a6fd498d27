"""One run, phase by phase: count whatever lengths depend on data, then make the results."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from lazyops.driver import devices
from lazyops.driver.annotations import annotate, annotated_nodes
from lazyops.driver.options import RunOptions, configure, option
from lazyops.ir.config import setting
from lazyops.ir.errors import ShapeError
from lazyops.ir.leaves import Source, SourceParams
from lazyops.ir.node import Node
from lazyops.ir.selection import Tally
from lazyops.ir.walk import topological
from lazyops.passes import is_reused, optimize, refuse_traced
from lazyops.passes.binding import describe, unknowns
from lazyops.passes.counts import countable, with_counts
from lazyops.plan import costs
from lazyops.plan.engines import is_large
from lazyops.plan.matrices import with_blocked_algorithms
from lazyops.plan.planner import Counting, Output, Planned, Request, plan
from lazyops.plan.selection import with_selections
from lazyops.plan.settings import padded
from lazyops_scheduler.devices import HOST, named
from lazyops_scheduler.geometry.grids import Cuts, Hints
from lazyops_scheduler.operators.buffers import Buffer, BufferReader
from lazyops_scheduler.runtime.run import Run
from lazyops_scheduler.stages import Schedule, Stage
from lazyops_scheduler.storage import SourceWatch, Writer


class Session(Run):
    """Plans and runs the phases of one call. A `dry` one only plans, supposing that masks select everything."""

    def __init__(self, run: RunOptions, dry: bool = False) -> None:
        backend, self.settings = configure(run)
        super().__init__(backend, setting("spill-directory"), option(run, "progress"), _work)
        self.dry = dry
        self.plans: list[tuple[Planned, int]] = []
        """Each phase's plan, with the bytes that were reserved beside it."""
        self.phased = False
        self._vector_math: bool | None = None
        self._annotated: list[Node] = []
        self._sources = SourceWatch()

    def reserve(self, size: int, on_gpu: int = 0) -> None:
        """Set part of the host's budget, and of a GPU's, aside for the rest of the run."""
        settings = self.settings
        self.settings = dataclasses.replace(
            settings, reserved=settings.reserved + size, device_reserved=settings.device_reserved + on_gpu
        )

    def plan(self, outputs: Sequence[Output], counted: Sequence[Node] = ()) -> Planned:
        """Plan one phase of optimised graphs, or raise if it cannot run."""
        outputs = devices.delivered(outputs)
        roots = [*(output.node for output in outputs), *counted]
        self.backend, self.settings = devices.fitted(self.backend, self.settings, roots, self.dry)
        if self._vector_math is None:
            self._vector_math = is_large(topological(roots))
        settings = self.settings
        if settings.kernel == "auto" and is_reused([output.node for output in outputs]):
            settings = dataclasses.replace(settings, kernel="llvm")
        blocked = with_selections(with_blocked_algorithms(roots, settings), settings)
        outputs = [Output(node, output.target) for node, output in zip(blocked, outputs, strict=False)]
        planned = plan(Request(outputs, blocked[len(outputs) :], self._vector_math, self.phased), settings)
        devices.check_fit(planned, self.settings)
        self.plans.append((planned, self.settings.reserved))
        if self._annotated:
            annotate(planned.schedule.stages, self._annotated)
        if not self.dry:
            writers = [output.target for output in outputs if isinstance(output.target, Writer)]
            for node in topological(roots):
                if isinstance(node, Source):
                    self._sources.add(node.params.reader, node.params.window, writers)
            self.prepare(planned.schedule)
        return planned

    def execute(self, schedule: Schedule) -> None:
        """Run a prepared schedule to its end, and raise if a source has changed meanwhile."""
        super().execute(schedule)
        self._sources.check()

    def resolve(self, roots: Sequence[Node], partly: bool = False) -> list[Node]:
        """Return the roots with every data-dependent length counted. Unless `partly`, no symbol may be left unbound."""
        roots = list(roots)
        if not (partly or self.dry):
            refuse_traced(roots)
        if self.backend.client is not None:
            self._annotated = annotated_nodes(roots)
        if not any(root.symbolic for root in roots):
            return roots
        if not partly:
            _refuse_unbound(roots)
        self.phased = True
        self._vector_math = is_large(topological(roots))
        while vectors := countable(roots):
            kept = _worth_keeping(roots, vectors)
            nodes = optimize([*kept, *vectors])
            buffers = [kept_buffer(node) for node in kept]
            planned = self.plan(list(map(Output, nodes, buffers)), nodes[len(kept) :])
            if not self.dry:
                self.execute(planned.schedule)
            self.reserve(*split_bytes([buffer for buffer in buffers if buffer.place == "memory"], padded))
            tallies = dict(zip(vectors, map(self._tally, planned.countings), strict=True))
            sources = {
                node: buffer_source(buffer, node.grid, node.device) for node, buffer in zip(kept, buffers, strict=True)
            }
            roots = with_counts(roots, tallies, sources, self.dry)
        return roots

    def _tally(self, counting: Counting) -> Tally:
        cuts, totals = counting
        if self.dry or not cuts.length:
            return Tally(cuts, cuts)
        sizes = self.fetch(totals)
        edges = (0, *np.cumsum(sizes).tolist())
        return Tally(cuts, Cuts(edges[-1], max(int(sizes.max()), 1), 0, edges))


def _work(stage: Stage) -> int:
    return costs.work(job.step for one in stage.passes for job in one.jobs)


def kept_buffer(node: Node) -> Buffer:
    """Return a buffer for a node's value that outlives its plan."""
    buffer = Buffer(node.extents, node.dtype)
    buffer.kept, buffer.device = True, named(node.device)
    return buffer


def split_bytes(buffers: Sequence[Buffer], count: Callable[[int], int] = int) -> tuple[int, int]:
    """Return what some buffers count for on the host, and on GPUs."""
    on_gpus = sum(count(buffer.nbytes) for buffer in buffers if buffer.device is not HOST)
    return sum(count(buffer.nbytes) for buffer in buffers) - on_gpus, on_gpus


def buffer_source(buffer: Buffer, grid: Hints, device: str, label: str = "a computed array") -> Node:
    """Return the array that a kept buffer holds."""
    return Source.intern((), SourceParams(BufferReader(buffer, label), grid, None, device))


def _worth_keeping(roots: Sequence[Node], vectors: Sequence[Node]) -> list[Node]:
    """Return what counting computes and later phases would compute again, slowly and perhaps with other rounding."""
    costly = {node for node in topological(vectors) if node.costly and 0 not in node.shape}
    return [node for node in topological(roots, lambda node: node not in costly) if node in costly]


def _refuse_unbound(roots: Sequence[Node]) -> None:
    symbols, placeholders = unknowns(roots)
    missing = [*(f"symbol {symbol.name!r}" for symbol in symbols), *map(describe, placeholders)]
    if missing:
        raise ShapeError(f"cannot compute without a value for {', '.join(missing)}. Give one with bind or function.")
