"""The compiler's reductions. Each lane of a vector keeps a state of its own, in the parts that `reducers` lists."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from lazyops_scheduler.kernels import reducers
from lazyops_scheduler.kernels.llvm import operations
from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, stored_element
from lazyops_scheduler.kernels.llvm.operations import is_finite, is_nan
from lazyops_scheduler.program import DType

Parts = Sequence[Value]
_BYTE = np.dtype(np.uint8)
_ON_BOOLS = {"sum": "max", "any": "max", "prod": "min", "all": "min"}


class LaneFold:
    """A reduction whose state is one value."""

    def __init__(self, kind: str, dtype: DType) -> None:
        self.source = dtype
        self.part_dtypes = reducers.part_dtypes(kind, dtype)
        self.elements = [stored_element(part) for part in self.part_dtypes]
        self.compensated = reducers.is_compensated(kind, dtype)
        self.kind = _ON_BOOLS.get(kind, kind) if dtype.kind == "b" else kind
        self.dtype = _BYTE if dtype.kind == "b" else self.part_dtypes[0]
        self.seeks_least = self.kind.endswith("min")

    def identity(self) -> Sequence[float]:
        if self.kind in ("sum", "prod"):
            return (int(self.kind == "prod"),)
        if self.dtype.kind == "f":
            return (math.nan if self.kind.startswith("nan") else math.inf if self.seeks_least else -math.inf,)
        if self.source.kind == "b":
            return (int(self.seeks_least),)
        return (np.iinfo(self.dtype).max if self.seeks_least else np.iinfo(self.dtype).min,)

    def update(self, ir: Builder, state: Parts, value: Value, index: Callable[[], Value]) -> Parts:
        """Take in one value in each lane. `index` emits their positions, which rise from one update to the next."""
        return self.combine(ir, state, [self.widen(ir, value)])

    def combine(self, ir: Builder, state: Parts, other: Parts) -> Parts:
        """Merge two states, lane by lane."""
        (x,), (y,) = state, other
        if self.kind in ("sum", "prod") or self.dtype.kind != "f":
            op = {"sum": "add", "prod": "multiply"}.get(self.kind, "minimum" if self.seeks_least else "maximum")
            return [operations.apply(ir, op, (x, y), (self.dtype, self.dtype), self.dtype)]
        best = ir.select(self.beats(ir, y, x), y, x)
        return [ir.select(is_nan(ir, x if self.kind.startswith("nan") else y), y, best)]

    def widen(self, ir: Builder, value: Value) -> Value:
        return operations.cast(ir, value, self.source, self.dtype)

    def beats(self, ir: Builder, x: Value, y: Value) -> Value:
        return operations.compare(ir, "lt" if self.seeks_least else "gt", (x, y), (self.dtype, self.dtype))


class _Indexed(LaneFold):
    def identity(self) -> Sequence[float]:
        # If no value beats the identity then all are equal to it, and the first is the answer.
        return (*super().identity(), 0)

    def update(self, ir: Builder, state: Parts, value: Value, index: Callable[[], Value]) -> Parts:
        value = self.widen(ir, value)
        wins = self.displaces(ir, value, state[0])
        return [ir.select(wins, value, state[0]), ir.select(wins, index(), state[1])]

    def combine(self, ir: Builder, state: Parts, other: Parts) -> Parts:
        holds = ir.binary("xor", self.displaces(ir, state[0], other[0]), True)
        comes_first = ir.binary("and", holds, ir.compare("slt", other[1], state[1]))
        wins = ir.binary("or", self.displaces(ir, other[0], state[0]), comes_first)
        return [ir.select(wins, theirs, ours) for ours, theirs in zip(state, other, strict=True)]

    def displaces(self, ir: Builder, x: Value, y: Value) -> Value:
        """Say where `x` is strictly better, counting NaN as best of all."""
        if self.dtype.kind != "f":
            return self.beats(ir, x, y)
        return ir.binary("and", ir.compare("ult" if self.seeks_least else "ugt", x, y), ir.compare("ord", y, y))


class _Deviations(LaneFold):
    def identity(self) -> Sequence[float]:
        return (0, 0, 0)

    def update(self, ir: Builder, state: Parts, value: Value, index: Callable[[], Value]) -> Parts:
        """Welford's update. Dividing apart from the mean keeps the division out of the chain from step to step."""
        x = self.widen(ir, value)
        count = ir.binary("fadd", state[0], 1)
        share = operations.apply(ir, "reciprocal", (count,), (self.dtype,), self.dtype)
        gap = ir.binary("fsub", x, state[1])
        mean = ir.binary("fadd", state[1], ir.binary("fmul", gap, share))
        updated = [count, mean, ir.binary("fadd", state[2], ir.binary("fmul", gap, ir.binary("fsub", x, mean)))]
        if self.kind == "deviations":
            return updated
        missing = is_nan(ir, x)
        return [ir.select(missing, old, new) for old, new in zip(state, updated, strict=True)]

    def combine(self, ir: Builder, state: Parts, other: Parts) -> Parts:
        """Chan's update, as in `reducers`."""
        count = ir.binary("fadd", state[0], other[0])
        gap = ir.binary("fsub", other[1], state[1])
        shift = ir.binary("fmul", gap, ir.binary("fdiv", other[0], ir.select(ir.compare("oeq", count, 0), 1, count)))
        between = ir.binary("fmul", gap, ir.binary("fmul", shift, state[0]))
        within = ir.binary("fadd", state[2], other[2])
        return [count, ir.binary("fadd", state[1], shift), ir.binary("fadd", within, between)]


def fold_for(kind: str, dtype: DType) -> LaneFold:
    return (_Indexed if kind in reducers.INDEXED else _Deviations if kind in reducers.DEVIATIONS else LaneFold)(
        kind, dtype
    )


def absorb(ir: Builder, recent: Cell, carry: Sequence[Cell], first: Value) -> None:
    """Empty a short plain sum into a compensated one, whose cells hold nothing yet if this is the first time."""
    value = ir.load(recent)
    before, error = (ir.select(first, 0, ir.load(cell)) for cell in carry)
    total = ir.binary("fadd", before, value)
    added = ir.binary("fsub", total, before)
    lost = ir.binary(
        "fadd", ir.binary("fsub", before, ir.binary("fsub", total, added)), ir.binary("fsub", value, added)
    )
    ir.store(carry[0], total)
    ir.store(carry[1], ir.binary("fadd", error, lost))
    ir.store(recent, 0)


def release(ir: Builder, recent: Cell, carry: Sequence[Cell]) -> None:
    """Add a compensated sum back to the plain one. Its error is NaN once its total has been infinite."""
    total, error = map(ir.load, carry)
    rest = ir.load(recent)
    ir.store(recent, ir.binary("fadd", total, ir.select(is_finite(ir, error), ir.binary("fadd", rest, error), rest)))
