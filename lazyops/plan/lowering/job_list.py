"""Collecting the jobs that lowering makes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from lazyops.ir.node import Node
from lazyops.plan import cost_model
from lazyops.plan.blocks.search import Found, choose_grid
from lazyops.plan.lowering.engines import engine_for_elements
from lazyops.plan.materialize.decision import Saving, decide
from lazyops.plan.outline import Job
from lazyops.plan.settings import Settings
from lazyops_scheduler.buffers import Buffer, Placement
from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.grids import Cuts, Extents, Grid, cell_count
from lazyops_scheduler.operators.base import Operator, operators_under
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.operators.reduction.reduce import Folded
from lazyops_scheduler.plan.pipelines import Target
from lazyops_scheduler.program import DType, Engine
from lazyops_scheduler.storage import Reader

_GPU_ELEMENT_BYTES = 256
"""What a task may hold for each element of a piece on a GPU, where sorts, scans and scatters take more workspace."""
_DENSE_GATHER = 64
"""A gather of one element in so many is taken to touch every cell."""


class JobList:
    """The jobs of one plan so far, and the buffers that come from outside it. It is the primitives' `Planner`."""

    def __init__(self, settings: Settings, stored_nodes: Collection[Node] = (), order: Sequence[Node] = ()) -> None:
        self.settings, self.stored_nodes = settings, stored_nodes
        self.folds_of: dict[Node, list[Node]] = {}
        """The folds of each array in the graph."""
        for node in order:
            if node.is_fold:
                self.folds_of.setdefault(node.inputs[-1], []).append(node)
        self.jobs: list[Job] = []
        self.placements: dict[Buffer, Placement] = {}
        """The placements that are settled already."""
        self.borrowed: dict[Buffer, Reader] = {}
        self.supplied: dict[Buffer, Read] = {}
        self._loads: dict[Operator, Load] = {}
        self._found: Found = {}

    def piece_elements(self, operator: Operator) -> int:
        piece = self.settings.piece
        return piece if operator.device is HOST else min(piece, max(self.settings.share // _GPU_ELEMENT_BYTES, 1))

    def pieces_of(self, operator: Operator, elements: int | None = None) -> Grid:
        if 0 in operator.shape:
            return tuple(map(Cuts.whole, operator.shape))
        elements = self.piece_elements(operator) if elements is None else elements
        return choose_grid(Job(operator, ()), self.settings, self.placements, elements, found=self._found)

    def folded(self, partial: Operator) -> Folded:
        grid = self.pieces_of(partial)
        operator = Folded(partial, [grid[axis] for axis in partial.axes])
        operator.cost = 1
        return operator

    def for_lookups(self, operator: Operator, lookups: int) -> Operator:
        if not operator.inputs or _DENSE_GATHER * lookups < math.prod(operator.shape):
            return operator
        pulled = cell_count(self.lookup_cells(operator))
        savings = [Saving(f"a gather would compute it in {pulled:,} pieces", (pulled - 1) * cost_model.PIECE)]
        uses = lookups / max(math.prod(operator.shape), 1)
        if uses > 1 and any(each.folds for each in operators_under([operator])):
            again = (uses - 1) * cost_model.seconds([operator])
            savings.append(Saving(f"a gather would reduce it {uses:.1f} times", again))
        return self.stored_if_worthwhile(operator, *savings)

    def lookup_cells(self, operator: Operator) -> Grid:
        is_in_memory = operator.device is HOST and not operator.inputs and operator.scratch(operator.shape) == 0
        if self.settings.block and is_in_memory:
            return tuple(map(Cuts.whole, operator.shape))
        return self.pieces_of(operator)

    def engine_for(self, operand: Operator) -> Engine:
        return engine_for_elements(operand, self.settings)

    def stored(self, operator: Operator, reason: str) -> Load:
        if operator not in self._loads:
            (self._loads[operator],) = self.stored_all(operator, [(operator.shape, operator.dtype)], reason)
        return self._loads[operator]

    def stored_if_worthwhile(self, operator: Operator, *savings: Saving) -> Operator:
        """Return the operator to pull from: a load if some savings repay storing this one, and otherwise itself."""
        decision = decide(operator.nbytes, self.settings, *savings)
        return self.stored(operator, decision.reason) if decision.stores else operator

    def stored_all(self, operator: Operator, results: Sequence[tuple[Extents, DType]], reason: str) -> list[Load]:
        """Give an operator that makes several arrays a job of its own, and return a load for each."""
        buffers = [Buffer(shape, dtype, operator.device, reason) for shape, dtype in results]
        self.fill(operator, buffers)
        return list(map(Load, buffers))

    def fill(self, operator: Operator, targets: Sequence[Target]) -> None:
        """Add the job that stores an operator."""
        self.jobs.append(storing(operator, targets))


def storing(operator: Operator, targets: Sequence[Target]) -> Job:
    """Return the job that stores an operator. A fold is swept along its reduced axes too, so that tasks share it."""
    unfolds = isinstance(operator, Folded) and isinstance(targets[0], Buffer)
    return Job(operator.inputs[0] if unfolds else operator, tuple(targets))
