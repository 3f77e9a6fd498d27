"""Fusing elementwise ops, views and reductions into one program."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from lazyops.ir.elementwise import Elementwise
from lazyops.ir.leaves import Const
from lazyops.ir.node import Node
from lazyops.ir.view import View, ViewAxis, ViewParams
from lazyops.plan import cost_model
from lazyops.primitives.concat import Concat
from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.kernels import INEXACT, compiles
from lazyops_scheduler.kernels.reducers.kinds import plain_reducer
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.reduction.folds import PlainFold
from lazyops_scheduler.operators.strided_input import StridedInput
from lazyops_scheduler.program import Block, DType, Instruction, Program, Reduction

_WIDEST_HALO = 16
_NAMED_OPS = 4

Term = tuple[Node, ViewParams | None]
"""A node as the domain sees it: through a view, or position for position."""


@dataclass
class _Pull:
    """One region that is pulled from an operator, and the shifted views of it that the program takes as inputs."""

    operator: Operator
    axes: tuple[tuple[int | None, int], ...]
    starts: list[Extents] = field(default_factory=list)
    values: list[int] = field(default_factory=list)


class Fusion:
    """Builds the program of one domain. `operator_of` gives the operator for a node that it does not compute."""

    def __init__(self, shape: Extents, stored: Collection[Node], operator_of: Callable[[Node], Operator]) -> None:
        self.shape, self.stored, self.operator_of = shape, stored, operator_of
        self.instructions: list[Instruction] = []
        self.scalars: list[Block] = []
        self.values: dict[Term, int] = {}
        self.pulls: dict[tuple[Operator, tuple[tuple[int | None, int], ...]], list[_Pull]] = {}
        self.inexact: list[Node] = []
        """Nodes whose last bits depend on the engine."""
        self.cost = 0.0
        self.origin: str | None = None
        self.everywhere = ViewParams((), tuple([ViewAxis(None, 0, length) for length in shape]))

    def value(self, root: Node, own: bool = False) -> int:
        """Add what computes a node, and return its value's number. `own` computes it even though it is stored."""
        values = self.values
        pending: list[Term] = [(root, None)]
        while pending:
            term = pending[-1]
            node, view = term
            if term in values:
                pending.pop()
            elif type(node) is Const:
                values[term] = self._emit("scalar", (len(self.scalars),), node.dtype)
                self.scalars.append(node.value)
            elif type(node) is Concat and view and node not in self.stored and (found := node.part_under(view)):
                inner = found[0], None if found[1].is_identity(found[0].shape) else found[1]
                if inner in values:
                    values[term] = values[inner]
                else:
                    pending.append(inner)
            elif not self._inlines(node, view, own and node is root):
                values[term] = self._input(self.operator_of(node), view)
            else:
                operands = self._operands(node, view)
                missing = [operand for operand in operands if operand not in values]
                if missing:
                    pending += reversed(missing)
                elif type(node) is View:
                    values[term] = values[operands[0]]
                else:
                    values[term] = self._compute(node, tuple([values[operand] for operand in operands]))
        return values[root, None]

    def _inlines(self, node: Node, view: ViewParams | None, own: bool) -> bool:
        """Return whether this program computes a node itself, rather than pull it from another operator."""
        if type(node) is not Elementwise:
            return type(node) is View and (own or node not in self.stored)
        # A broadcast operand is computed at its own shape, not once for each element that sees it.
        broadcast = view is not None and any(axis.source is None and axis.length != 1 for axis in view.axes)
        return own or not (broadcast or node in self.stored)

    def _operands(self, node: Node, view: ViewParams | None) -> list[Term]:
        if isinstance(node, View):
            operand = node.inputs[0]
            seen = node.params if view is None else view.after(node.params)
            return [(operand, None if type(operand) is Const or seen.is_identity(operand.shape) else seen)]
        point = self.everywhere if self.shape else None
        terms: list[Term] = []
        for operand in node.inputs:
            if operand.shape:
                terms.append((operand, view))
            else:
                terms.append((operand, None if type(operand) is Const else point))
        return terms

    def _emit(self, op: str, args: tuple[int, ...], dtype: DType) -> int:
        self.instructions.append(Instruction(op, args, dtype))
        return len(self.instructions) - 1

    def _compute(self, node: Node, args: tuple[int, ...]) -> int:
        value = self._emit(node.params.op, args, node.dtype)
        dtypes = [operand.dtype for operand in node.inputs]
        self.cost += cost_model.op_cost(node.params.op, node.dtype, dtypes)
        if node.params.op in INEXACT and compiles(self.instructions[value], dtypes):
            self.inexact.append(node)
        self.origin = self.origin or node.origin
        return value

    def _input(self, operator: Operator, view: ViewParams | None) -> int:
        """Return the value of a view of an operator. Views a small shift apart, as in a stencil, share a pull."""
        axes, (start,) = (view or ViewParams.identity(self.shape)).strided()
        axes = tuple([(None, 0) if length == 1 else axis for axis, length in zip(axes, self.shape, strict=True)])
        known = self.pulls.setdefault((operator, axes), [])
        dense = all(abs(stride) <= _WIDEST_HALO for _, stride in axes)
        for pull in known[-_WIDEST_HALO:]:
            if start in pull.starts:
                return pull.values[pull.starts.index(start)]
            if dense and all(abs(a - b) <= _WIDEST_HALO for a, b in zip(start, pull.starts[0], strict=True)):
                break
        else:
            known.append(pull := _Pull(operator, axes))
        pull.starts.append(start)
        pull.values.append(self._emit("input", (), operator.dtype))
        return pull.values[-1]

    def finish(self, outputs: Sequence[int], reductions: Sequence[tuple[Node, int]] = ()) -> Fused:
        """Return the operator that stores some values and folds others, each as a Reduce node says."""
        pulls = [pull for group in self.pulls.values() for pull in group]
        for slot, value in enumerate(value for pull in pulls for value in pull.values):
            self.instructions[value] = self.instructions[value]._replace(args=(slot,))
        folded = tuple(Reduction(node.params.kind, value) for node, value in reductions)
        folds = [
            PlainFold(node.params.kind, node.dtype, plain_reducer(node.params.kind, node.inputs[0].dtype).itemsize)
            for node, _ in reductions
        ]
        operator = Fused(
            self.shape,
            Program(tuple(self.instructions), tuple(outputs), folded),
            [pull.operator for pull in pulls],
            [StridedInput(pull.axes, tuple(pull.starts)) for pull in pulls],
            self.scalars,
            folds,
            reductions[0][0].params.axes if reductions else (),
        )
        ops = [op for op, _, _ in self.instructions if op not in ("input", "scalar")]
        operator.cost = self.cost + len(outputs) + 2 * cost_model.FUSED * len(folds)
        names = [*dict.fromkeys(ops)]
        if len(names) > _NAMED_OPS:
            names[_NAMED_OPS:] = ["..."]
        names += dict.fromkeys(fold.kind for fold in folds)
        operator.label = ", ".join(names) or ("copy" if pulls else "fill")
        operator.origin = self.origin
        return operator


def viewed(operator: Operator, view: ViewParams) -> Fused:
    """Return a view of an operator."""
    program = Program((Instruction("input", (0,), operator.dtype),), (0,))
    shape = tuple(int(axis.length) for axis in view.axes if isinstance(axis.length, int))
    result = Fused(shape, program, [operator], [view.strided()])
    result.label = "copy"
    return result


def unwrapped(operator: Fused) -> Operator:
    """Return the input of a program that only passes it on, or else the program's operator."""
    if operator.computes or not operator.inputs or 0 in operator.shape:
        return operator
    passes_on = operator.inputs[0].shape == operator.shape and operator.feeds[0].is_identity(operator.shape)
    return operator.inputs[0] if passes_on else operator
