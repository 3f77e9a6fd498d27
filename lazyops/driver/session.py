"""One run, phase by phase: count whatever lengths depend on data, then make the results."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from lazyops.driver.options import RunOptions, configure
from lazyops.ir import dims
from lazyops.ir.config import setting
from lazyops.ir.errors import ShapeError
from lazyops.ir.leaves import Placeholder, Source, SourceParams
from lazyops.ir.node import Node, atoms_in
from lazyops.ir.selection import Tally
from lazyops.ir.walk import topological
from lazyops.passes import optimize
from lazyops.passes.counts import countable, with_counts
from lazyops.plan.engines import is_large
from lazyops.plan.planner import Counting, Output, Planned, Request, plan
from lazyops.plan.settings import padded
from lazyops.plan.sharing import COSTLY
from lazyops_scheduler.grids import Cuts, Hints
from lazyops_scheduler.run import Run
from lazyops_scheduler.stages import Delivery, Schedule
from lazyops_scheduler.storage import MemoryWriter
from lazyops_scheduler.tasks.buffers import Buffer, BufferReader


class Session(Run):
    """Plans and runs the phases of one call. A `dry` one only plans, supposing that masks select everything."""

    def __init__(self, run: RunOptions, dry: bool = False) -> None:
        backend, self.settings = configure(run)
        super().__init__(backend, setting("spill-directory"))
        self.dry = dry
        self.plans: list[tuple[Planned, int]] = []
        """Each phase's plan, with the bytes that were reserved beside it."""
        self.phased = False
        self._vector_math: bool | None = None

    def reserve(self, size: int) -> None:
        """Set part of the budget aside for the rest of the run."""
        self.settings = dataclasses.replace(self.settings, reserved=self.settings.reserved + size)

    def plan(self, outputs: Sequence[Output], counted: Sequence[Node] = ()) -> Planned:
        """Plan one phase of optimised graphs, or raise if it cannot run."""
        if self._vector_math is None:
            self._vector_math = is_large(topological([*(output.node for output in outputs), *counted]))
        planned = plan(Request(outputs, counted, self._vector_math, self.phased), self.settings)
        self.plans.append((planned, self.settings.reserved))
        if not self.dry:
            self.prepare(planned.schedule)
        return planned

    def resolve(self, roots: Sequence[Node], partly: bool = False) -> list[Node]:
        """Return the roots with every data-dependent length counted. Unless `partly`, no symbol may be left unbound."""
        roots = list(roots)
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
            self.reserve(sum(padded(buffer.nbytes) for buffer in buffers if buffer.place == "memory"))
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
        sizes = totals.memory()
        if totals.place == "workers":
            self.execute(Schedule([], [Delivery(totals, MemoryWriter(sizes), False)]))
        edges = (0, *np.cumsum(sizes).tolist())
        return Tally(cuts, Cuts(edges[-1], max(int(sizes.max()), 1), 0, edges))


def kept_buffer(node: Node) -> Buffer:
    """Return a buffer for a node's value that outlives its plan."""
    buffer = Buffer(node.extents, node.dtype)
    buffer.kept = True
    return buffer


def buffer_source(buffer: Buffer, grid: Hints, device: str) -> Node:
    """Return the array that a kept buffer holds."""
    return Source.intern((), SourceParams(BufferReader(buffer, "a computed array"), grid, None, device))


def _worth_keeping(roots: Sequence[Node], vectors: Sequence[Node]) -> list[Node]:
    """Return what counting computes and later phases would compute again, slowly and perhaps with other rounding."""
    costly = {node for node in topological(vectors) if isinstance(node, COSTLY) and 0 not in node.shape}
    return [node for node in topological(roots, lambda node: node not in costly) if node in costly]


def _refuse_unbound(roots: Sequence[Node]) -> None:
    order = topological(roots, lambda node: node.symbolic)
    atoms = (atom for node in order if node.symbolic and node.holds_dims for atom in atoms_in(node.params))
    missing = [f"symbol {name!r}" for name in sorted({atom.name for atom in atoms if isinstance(atom, dims.Symbol)})]
    for node in order:
        if isinstance(node, Placeholder):
            missing.append(
                f"placeholder {node.params.name!r}" if node.params.name else f"a placeholder of shape {node.shape}"
            )
    if missing:
        raise ShapeError(f"cannot compute without a value for {', '.join(missing)}. Give one with bind or function.")
