"""The phase that lowers a graph to jobs: one for each node that is materialised, and for each kernel of outputs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from lazyops.ir.node import Node
from lazyops.ir.walk import topological
from lazyops.plan import cost_model, memory
from lazyops.plan.blocks.search import choose_grid
from lazyops.plan.lowering.job_list import JobList
from lazyops.plan.lowering.operators import Lowering
from lazyops.plan.materialize.nodes import materialized, related
from lazyops.plan.outline import Counted, Counting, Job, Outline, Output
from lazyops.primitives.apply import Apply, Pick
from lazyops.primitives.reduce import Reduce
from lazyops_scheduler.buffers import Buffer, Placement
from lazyops_scheduler.devices import HOST, named
from lazyops_scheduler.geometry.grids import Cuts, cell_count
from lazyops_scheduler.operators.base import operators_under
from lazyops_scheduler.operators.read import Load
from lazyops_scheduler.operators.reduction.scan import Totals
from lazyops_scheduler.storage import Writer

_MOST_IN_A_KERNEL = 64
"""Results in one kernel. Compiling takes longer than in proportion."""
_WANTED_CELLS = 256
"""A mask that has to be decoded is counted in at least this many cells."""


def lower(outline: Outline) -> Outline:
    """Choose the nodes to materialise, and make the jobs."""
    outputs = [
        Output(node, outline.held_back.get(target, target) if isinstance(target, Writer) else target)
        for node, target, _ in outline.request.outputs
    ]
    builder = _Builder(outline, outputs)
    job_list = builder.job_list
    return replace(
        outline,
        jobs=tuple(job_list.jobs),
        countings=tuple(builder.countings),
        borrowed=job_list.borrowed,
        supplied=job_list.supplied,
        kept=outline.kept.union(counting.totals for counting in builder.countings),
        placements=job_list.placements,
        fixed=frozenset(job_list.placements),
    )


class _Builder:
    """Makes the jobs of one graph."""

    def __init__(self, outline: Outline, outputs: Sequence[Output]) -> None:
        request, self.disturbed = outline.request, outline.disturbed
        counted = [one.node for one in request.counted]
        order = topological([*(output.node for output in outputs), *counted])
        self.chosen = chosen = materialized(order, [output.node for output in outputs], counted, outline.settings)
        self.job_list = JobList(outline.settings, chosen.stored, order)
        self.job_list.placements.update(outline.placements)
        self.lowering = Lowering(chosen, self.job_list, request.vector_math, request.phased)

        # A materialised node that is also an output is stored straight into the output's buffer.
        self.buffers: dict[Node, Buffer] = {}
        self.groups: dict[Hashable, list[Output]] = {}
        for output in outputs:
            node, target = output.node, output.target
            if node in chosen.stored and node not in self.buffers and isinstance(target, Buffer):
                self.buffers[node] = target
            else:
                self.groups.setdefault((node.shape, chosen.levels[node]), []).append(output)
        self.folds: dict[Hashable, list[Node]] = {}
        picks: dict[Node, list[Node]] = {}
        for node in order:
            if isinstance(node, Reduce) and node in chosen.stored:
                self.folds.setdefault(chosen.kernel_key(node), []).append(node)
            elif isinstance(node, Pick):
                picks.setdefault(node.inputs[0], []).append(node)

        # By level, so that everything that a shared kernel reads has its job by the time that its turn comes.
        for node in sorted((node for node in order if node in chosen.stored), key=self._job_order):
            if isinstance(node, Reduce):
                self._kernels(chosen.kernel_key(node))
            elif isinstance(node, Apply):
                wanted = [pick.params.result for pick in picks[node]]
                call = node.call(list(map(self.lowering.operator, node.inputs)), wanted, self.job_list)
                self.job_list.fill(call, list(map(self._buffer, picks[node])))
                self._load_from_now_on(picks[node])
            else:
                self.job_list.fill(self.lowering.for_storing(node), [self._buffer(node)])
                self._load_from_now_on([node])
        for key in list(self.groups):
            self._kernels(key)
        self.countings = list(map(self._count, request.counted))

    def _job_order(self, node: Node) -> tuple[int, bool]:
        return self.chosen.levels[node], not isinstance(node, Reduce)

    def _buffer(self, node: Node) -> Buffer:
        if node not in self.buffers:
            reason = self.chosen.stored.get(node) or self.chosen.stored[node.inputs[0]]  # That of a Pick is its call's.
            self.buffers[node] = Buffer(node.extents, node.dtype, named(node.device), reason)
        return self.buffers[node]

    def _load_from_now_on(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.lowering.operators[node] = Load(self.buffers[node])

    def _kernels(self, key: Hashable) -> None:
        """Add the outputs and reductions over one domain, in one kernel wherever they have an array in common."""
        outputs, folds = self.groups.pop(key, []), self.folds.pop(key, [])
        if len(outputs) + len(folds) <= 1:
            self._add(outputs, folds)
            return
        ties = {at: self.disturbed.get(to, ()) for at, (_, to, _) in enumerate(outputs) if isinstance(to, Writer)}
        domains = [*(output.node for output in outputs), *(node.inputs[0] for node in folds)]
        for together in related(domains, ties, self.chosen.stored):
            for first in range(0, len(together), _MOST_IN_A_KERNEL):
                members = together[first : first + _MOST_IN_A_KERNEL]
                by_axes: dict[tuple[int, ...], list[Node]] = {}
                for node in (folds[at - len(outputs)] for at in members if at >= len(outputs)):
                    by_axes.setdefault(node.params.axes, []).append(node)
                # A kernel reduces along one set of axes. The outputs go with the first.
                reductions = list(by_axes.values())
                self._add([outputs[at] for at in members if at < len(outputs)], reductions.pop(0) if reductions else [])
                for others in reductions:
                    self._add([], others)

    def _add(self, outputs: Sequence[Output], folds: Sequence[Node]) -> None:
        """Add one kernel for some results, or several if it would not fit or the targets' chunks differ."""
        if not (outputs or folds):
            return
        if len(outputs) == 1 and not folds and isinstance(target := outputs[0].target, Buffer):
            node = outputs[0].node
            self.job_list.fill(self.lowering.operators.get(node) or self.lowering.computed(node), [target])
            return
        kernel = self.lowering.fused([output.node for output in outputs], folds)
        job = Job(kernel, (*(output.target for output in outputs), *map(self._buffer, folds)))
        grains = {to.cells for _, to, _ in outputs if isinstance(to, Writer) and to.cells is not None}
        if len(job.targets) == 1 or (len(grains) <= 1 and self._fits(job)):
            self.job_list.jobs.append(job)
            self._load_from_now_on(folds)
        elif outputs and folds:
            self._add([], folds)
            self._add(outputs, [])
        else:
            for half in (slice(0, len(job.targets) // 2), slice(len(job.targets) // 2, None)):
                self._add(outputs[half], folds[half])

    def _fits(self, job: Job) -> bool:
        """Return whether a job fits the budget with every thread at work."""
        settings, placements = self.job_list.settings, self.job_list.placements
        if memory.block_cost(job, job.operator.shape, placements).memory <= settings.share:
            return True
        grid = choose_grid(job, settings, placements)
        each = memory.block_cost(job, memory.block_of(grid), placements).memory
        return each * min(cell_count(grid), settings.lanes) <= settings.room

    def _count(self, counted: Counted) -> Counting:
        """Add the job that sums each cell of a mask or of repeat counts."""
        operator, row = self.lowering.operator(counted.node), counted.row
        # Short cells, because each block of the selection goes through whole ones, and decodes them.
        under = operators_under([operator])
        itemsize = min(max(each.dtype.itemsize for each in under), 8)
        elements = -(-self.job_list.settings.piece // (max(itemsize, 2) * row))
        if operator.device is not HOST:  # But each cell makes a GPU wait.
            elements = -(-self.job_list.piece_elements(operator) // row)
        if any(map(cost_model.decodes, under)):
            elements = min(elements, -(-operator.shape[0] // _WANTED_CELLS))
        if row == 1:
            (cuts,) = self.job_list.pieces_of(operator, elements)
        else:
            cuts = Cuts.regular(operator.shape[0], elements)
        totals = Totals(operator, "count", 0, cuts)
        buffer = Buffer(totals.shape, totals.dtype, reason="it counts a length that depends on data")
        self.job_list.placements[buffer] = Placement("memory" if self.job_list.settings.local else "workers")
        if cuts.length:
            self.job_list.fill(totals, [buffer])
        return Counting(cuts if row == 1 else Cuts.regular(cuts.length * row, elements * row), buffer)
