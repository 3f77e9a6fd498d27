"""Turning nodes into operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lazyops.ir.elementwise import Elementwise
from lazyops.ir.leaves import Const, Source
from lazyops.ir.node import Node
from lazyops.ir.view import View
from lazyops.plan import cost_model
from lazyops.plan.lowering import grouping, products, sorting, sources
from lazyops.plan.lowering.engines import choose_engine
from lazyops.plan.lowering.fusion import Fusion, unwrapped
from lazyops.plan.lowering.job_list import JobList
from lazyops.plan.materialize.decision import Saving
from lazyops.plan.materialize.nodes import Materialized
from lazyops.primitives.contract import Contract
from lazyops.primitives.extremes import Extremes
from lazyops.primitives.group_reduce import GroupReduce
from lazyops.primitives.reduce import Reduce
from lazyops.primitives.sort import Sort, SortBy
from lazyops_scheduler.devices import named
from lazyops_scheduler.kernels.reducers.kinds import plain_reducer
from lazyops_scheduler.operators.base import Operator, operators_under
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.reduction.folds import CudaFold
from lazyops_scheduler.operators.reduction.group import Grouped
from lazyops_scheduler.operators.reduction.reduce import Folded

FUSED = (Elementwise, View, Const)
_ALGORITHMS: dict[type[Node], Callable[[Any, Sequence[Operator], JobList], Operator]] = {
    Source: sources.source_operator,
    Contract: products.contracted,
    Sort: sorting.sort,
    SortBy: sorting.sort_by,
    Extremes: sorting.extremes,
}
"""The lowerings that weigh their choices by the cost model or the machine. Any other is its primitive's `lower`."""


class Lowering:
    """The operators of one graph.

    `vector_math` says whether transcendentals that are computed more than once use the compiler, and `phased` that
    other plans of the same run may compute any node again.
    """

    def __init__(self, chosen: Materialized, job_list: JobList, vector_math: bool, phased: bool) -> None:
        self.chosen, self.job_list, self.vector_math, self.phased = chosen, job_list, vector_math, phased
        self.operators: dict[Node, Operator] = {}

    def operator(self, node: Node) -> Operator:
        """Return the operator from which consumers pull a node. That of a stored node is entered with its job."""
        if node not in self.operators:
            operator = self.computed(node)
            savings = self._savings_of_fold(operator) if isinstance(operator, Folded) else ()
            self.operators[node] = self.job_list.stored_if_worthwhile(operator, *savings)
        return self.operators[node]

    def _savings_of_fold(self, fold: Folded) -> Iterator[Saving]:
        """Yield what a fold loses by being finished inside its consumer's blocks, rather than in a sweep of its own."""
        if isinstance(fold.inputs[0], Grouped):
            yield Saving("its groups are finished together, since any value may belong to any of them")
        cells = math.prod(n if cuts is None else cuts.cells for cuts, n in zip(fold.alignment, fold.shape, strict=True))
        reads = list(filter(cost_model.decodes, operators_under([fold])))
        if sum(read.nbytes for read in reads) > cells * self.job_list.settings.share // 2:
            cause = "it reduces too much of a source for each block that uses it"
            yield Saving(cause, cost_model.seconds(reads))

    def computed(self, node: Node) -> Operator:
        """Return an operator that computes a node, even one that is stored."""
        operator = unwrapped(self.fused([node], own=True)) if isinstance(node, FUSED) else self._primitive(node)
        operator.origin = operator.origin or node.origin
        if not self.job_list.settings.block and not isinstance(node, FUSED):
            operator.requested = node.grid
            vars(operator).pop("alignment", None)
        return operator

    def for_storing(self, node: Node) -> Operator:
        """Return what fills a stored node's buffer. A sweep finishes a fold, so no pieces need be chosen for that."""
        return self._grouped(node) if isinstance(node, GroupReduce) else self.computed(node)

    def _grouped(self, node: GroupReduce) -> Operator:
        return grouping.grouped(node, list(map(self.operator, node.operands)), self.job_list)

    def fused(self, outputs: Sequence[Node], reductions: Sequence[Node] = (), own: bool = False) -> Fused:
        """Return one program for arrays and reductions over one domain. Reductions share their axes."""
        domain = outputs[0] if outputs else reductions[0].inputs[0]
        fusion = Fusion(domain.extents, self.chosen.stored, self.operator)
        values = [fusion.value(node, own) for node in outputs]
        operator = fusion.finish(values, [(node, fusion.value(node.inputs[0])) for node in reductions])
        operator.device = named(domain.device)
        pinned = any(self.phased or node in self.chosen.repeated for node in fusion.inexact)
        operator.must_round_alike = pinned
        operator.engine = choose_engine(operator, self.job_list.settings, self.vector_math if pinned else None)
        if operator.engine == "cuda":  # Complex numbers have no least and no greatest to start an extreme from.
            dtypes = [node.inputs[0].dtype for node in reductions]
            operator.folds = [
                fold if dtype.kind == "c" else CudaFold(fold, plain_reducer(fold.kind, dtype))
                for fold, dtype in zip(operator.folds, dtypes, strict=True)
            ]
        return operator

    def _primitive(self, node: Node) -> Operator:
        if isinstance(node, Reduce):
            return self.job_list.folded(self.fused([], [node]))
        if isinstance(node, GroupReduce):
            return self.job_list.folded(self._grouped(node))
        inputs = list(map(self.operator, node.operands))
        if algorithm := _ALGORITHMS.get(type(node)):
            return algorithm(node, inputs, self.job_list)
        return node.lower(inputs, self.job_list)
