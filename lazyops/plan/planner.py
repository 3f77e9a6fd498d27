"""The planner: from outputs and their targets to a schedule that fits the budget."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lazyops.ir.calls import Apply, Pick
from lazyops.ir.compute import Reduce
from lazyops.ir.leaves import Source
from lazyops.ir.movement import ViewParams
from lazyops.ir.node import Node
from lazyops.ir.walk import topological
from lazyops.plan import algorithms, in_place, placement
from lazyops.plan.fusion import unwrapped, viewed
from lazyops.plan.lowering import Lowering
from lazyops.plan.ordering import as_stages
from lazyops.plan.settings import Settings
from lazyops.plan.sharing import decide, related
from lazyops.plan.staging import Stager, refuse_too_many
from lazyops_scheduler.geometry.grids import Cuts, cell_count, regular_grid
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.operators.read import Load
from lazyops_scheduler.operators.scan import Totals
from lazyops_scheduler.stages import Delivery, Job, Schedule, Target
from lazyops_scheduler.storage.base import Writer

_MOST_SHARING = 64


class Output(NamedTuple):
    """An array, and where it goes."""

    node: Node
    target: Target


class Counting(NamedTuple):
    """Where the sum of each cell of a mask, or of repeat counts, goes."""

    cuts: Cuts
    totals: Buffer


@dataclass(frozen=True)
class Request:
    """What to plan. `vector_math` and `phased` are as `Lowering` takes them."""

    outputs: Sequence[Output]
    counted: Sequence[Node] = ()
    vector_math: bool = False
    phased: bool = False


@dataclass
class Planned:
    """A schedule, and what the planner knows about it."""

    schedule: Schedule
    peaks: list[int]
    """The most memory that each stage adds to one process, apart from what the settings reserve."""
    countings: list[Counting]


def plan(request: Request, settings: Settings) -> Planned:
    """Return a schedule for optimised graphs with no symbols, or raise MemoryBudgetError. Nothing is read."""
    outputs = [output for output in request.outputs if 0 not in output.node.shape]
    order = topological([*(output.node for output in outputs), *request.counted])
    _refuse_huge(outputs, request.counted, order)
    writers = [output.target for output in outputs if isinstance(output.target, Writer)]
    disturbed = (
        in_place.disturbed_sources(writers, [node for node in order if isinstance(node, Source)]) if writers else {}
    )

    # A cluster may run a task twice, so there nothing that is read is written before the reading is over.
    postponed = (
        set() if settings.local else {writer for writer in writers if writer in disturbed or not writer.portable}
    )
    while True:
        holding = {
            writer: Buffer(writer.shape, output.node.dtype)
            for output in outputs
            if isinstance(writer := output.target, Writer) and writer in postponed
        }
        for writer, buffer in holding.items():
            if not (settings.local or writer.portable):
                buffer.kept, buffer.place = True, "workers"
        redirected = [
            Output(node, holding[target] if isinstance(target, Writer) and target in holding else target)
            for node, target in outputs
        ]
        builder = _Builder(request, redirected, order, disturbed, settings)
        unsafe = in_place.unsafe_writers(builder.stager.passes, disturbed) if disturbed and settings.local else set()
        if not unsafe:
            break
        postponed |= unsafe

    copier = Stager(settings)
    deliveries = []
    for writer, buffer in holding.items():
        if settings.local or writer.portable:
            buffer.pinned = not settings.local  # Files outlive a worker; chunks would be computed again from new data.
            copier.add([Job(viewed(Load(buffer), ViewParams.identity(buffer.shape)), (writer,))])
        else:
            deliveries.append(Delivery(buffer, writer, writer in disturbed))
    schedule = Schedule(
        [as_stages(stager.passes, settings) for stager in (builder.stager, copier) if stager.passes], deliveries
    )
    return Planned(schedule, placement.place(schedule.stages, settings), builder.countings)


def _refuse_huge(outputs: Sequence[Output], counted: Sequence[Node], order: Sequence[Node]) -> None:
    for _, target in outputs:
        if isinstance(target, Writer) and target.grain is not None:
            refuse_too_many(target.label, cell_count(regular_grid(target.shape, (step for step, _ in target.grain))))
    swept = (operand for node in order if node.costly for operand in node.inputs)
    for node in (*(output.node for output in outputs), *counted, *swept):
        refuse_too_many(f"an array of shape {node.shape}", cell_count(filter(None, node.grid)))


class _Builder:
    """Makes the passes of one graph."""

    def __init__(
        self,
        request: Request,
        outputs: Sequence[Output],
        order: Sequence[Node],
        disturbed: Mapping[Writer, Sequence[Source]],
        settings: Settings,
    ) -> None:
        self.disturbed = disturbed
        self.sharing = sharing = decide(order, (output.node for output in outputs), request.counted, settings)
        self.stager = Stager(settings)
        self.lowering = Lowering(sharing, self.stager, request.vector_math, request.phased)

        # A stored node that is also an output is stored straight into the output's buffer.
        self.buffers: dict[Node, Buffer] = {}
        self.groups: dict[Hashable, list[Output]] = {}
        for node, target in outputs:
            if node in sharing.stored and node not in self.buffers and isinstance(target, Buffer):
                self.buffers[node] = target
            else:
                self.groups.setdefault((node.shape, sharing.levels[node]), []).append(Output(node, target))
        self.folds: dict[Hashable, list[Node]] = {}
        picks: dict[Node, list[Node]] = {}
        for node in order:
            if isinstance(node, Reduce) and node in sharing.stored:
                self.folds.setdefault(sharing.pass_key(node), []).append(node)
            elif isinstance(node, Pick):
                picks.setdefault(node.inputs[0], []).append(node)

        # By level, so that everything that a shared pass reads has been staged by the time that its turn comes.
        for node in sorted((node for node in order if node in sharing.stored), key=self._turn):
            if isinstance(node, Reduce):
                self._shared_pass(sharing.pass_key(node))
            elif isinstance(node, Apply):
                call = self.lowering.call(node, [pick.params.result for pick in picks[node]])
                self.stager.fill(call, list(map(self._buffer, picks[node])))
                self._loaded(picks[node])
            else:
                self.stager.fill(self.lowering.computed(node), [self._buffer(node)])
                self._loaded([node])
        for key in list(self.groups):
            self._shared_pass(key)
        self.countings = list(map(self._count, request.counted))

    def _turn(self, node: Node) -> tuple[int, bool]:
        return self.sharing.levels[node], not isinstance(node, Reduce)

    def _buffer(self, node: Node) -> Buffer:
        return self.buffers.setdefault(node, Buffer(node.extents, node.dtype))

    def _loaded(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.lowering.steps[node] = self.stager.load(self.buffers[node])

    def _shared_pass(self, key: Hashable) -> None:
        """Stage the outputs and reductions over one domain, together wherever they have an array in common."""
        outputs, folds = self.groups.pop(key, []), self.folds.pop(key, [])
        members = [*outputs, *(Output(node, self._buffer(node)) for node in folds)]
        if len(members) <= 1:
            self._stage(outputs, folds)
            return
        ties = {
            at: self.disturbed.get(target, ()) for at, (_, target) in enumerate(outputs) if isinstance(target, Writer)
        }
        domains = [*(output.node for output in outputs), *(node.inputs[0] for node in folds)]
        for together in related(domains, ties, self.sharing.stored):
            for first in range(0, len(together), _MOST_SHARING):
                chosen = together[first : first + _MOST_SHARING]
                self._stage(
                    [outputs[at] for at in chosen if at < len(outputs)],
                    [members[at].node for at in chosen if at >= len(outputs)],
                )

    def _stage(self, outputs: Sequence[Output], folds: Sequence[Node]) -> None:
        if len(outputs) == 1 and not folds and isinstance(outputs[0].target, Buffer):
            self.stager.fill(unwrapped(self.lowering.fused([outputs[0].node])), [outputs[0].target])
            return
        by_axes: dict[tuple[int, ...], list[Node]] = {}
        for node in folds:
            by_axes.setdefault(node.params.axes, []).append(node)
        jobs: list[Job] = []
        for reductions in list(by_axes.values()) or [[]][: len(outputs)]:
            stored = [] if jobs else outputs
            step = self.lowering.fused([output.node for output in stored], reductions)
            jobs.append(Job(step, (*(output.target for output in stored), *map(self._buffer, reductions))))
        if not jobs:
            return
        grains = {target.grain for _, target in outputs if isinstance(target, Writer) and target.grain is not None}
        one = self.stager.draft(jobs)
        if len(outputs) + len(folds) == 1 or (len(grains) <= 1 and self.stager.fits(one)):
            self.stager.commit(one)
            self._loaded(folds)
        elif outputs and folds:
            self._stage([], folds)
            self._stage(outputs, [])
        else:
            for half in (slice(0, (len(outputs) + len(folds)) // 2), slice((len(outputs) + len(folds)) // 2, None)):
                self._stage(outputs[half], folds[half])

    def _count(self, counts: Node) -> Counting:
        step = self.lowering.step(counts)
        # Short cells, because each block of the selection goes through whole ones.
        (cuts,) = algorithms.pieces_of(step, self.stager, -(-self.stager.settings.piece // 4))
        totals = Totals(step, "count", 0, cuts)
        buffer = Buffer(totals.shape, totals.dtype)
        buffer.kept, buffer.place = True, "memory" if self.stager.settings.local else "workers"
        if math.prod(step.shape):
            self.stager.fill(totals, [buffer])
        return Counting(cuts, buffer)
