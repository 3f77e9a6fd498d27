"""The operator, and walks over the operators that a block pulls from."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from lazyops_scheduler.devices import HOST, Device
from lazyops_scheduler.geometry.grids import Extents, Hints, Region, extents, volume
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import AxisMap, Estimates
from lazyops_scheduler.program import Block, DType, State
from lazyops_scheduler.storage.chunks import recycling

_SHORT_ROW = 3
"""NumPy starts a loop for each row that it copies, so rows this short are quicker copied column by column."""


class Operator(Estimates):
    """An array of which any region can be computed on demand. It does not change once it is in a plan.

    Most operators make one array, and define `compute`. One that makes several defines `produce`. So does one with
    `folds`: its shape is then a domain, and its results have the axes of that domain that are not among its `axes`.

    What it tells the planner is in `Estimates`, whose defaults it overrides where they do not hold.
    """

    label = ""
    origin: str | None = None
    """The line of the user's code that made the operation."""
    device: Device = HOST
    """Whose arrays it makes: by default, those of its first input."""
    needs_memory = False
    """Whether it makes each block in new memory, in C order, unless it is offered some."""

    def __init__(
        self,
        shape: Extents,
        dtype: DType,
        inputs: Sequence[Operator] = (),
        maps: Sequence[AxisMap] = (),
        grain: Hints | None = None,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.inputs = list(inputs)
        if inputs and inputs[0].device is not HOST:
            self.device = inputs[0].device
        self.maps = maps
        self.grain = grain or (None,) * len(shape)

    def with_inputs(self, inputs: Sequence[Operator]) -> Self:
        """Return the same operation on other inputs, which have the same values."""
        changed = copy.copy(self)
        changed.inputs = list(inputs)
        for name in ("alignment", "compute_alignment", "read_alignment"):
            vars(changed).pop(name, None)
        return changed

    def compute(self, region: Region, context: Context) -> Block:
        """Return a non-empty region. The caller must not write to it."""
        return self.produce(region, context, (None,))[0][0]

    def produce(self, region: Region, context: Context, into: Sequence[Any]) -> tuple[list[Block], list[State]]:
        """Return a region's arrays and the states of its folds.

        `into` may offer memory for each, in that order: to make an array in, or an accumulator's total to merge a state
        into. An operator that takes up the offer returns that very memory.
        """
        return [self.compute(region, context)], []

    def fill(self, region: Region, context: Context, out: Block) -> None:
        """Put a non-empty region into some memory."""
        if (block := context.pull(self, region, out)) is out:
            return
        if self.device is HOST and block.ndim > 1 and block.shape[-1] <= _SHORT_ROW and not block.flags.c_contiguous:
            for column in range(block.shape[-1]):
                out[..., column] = block[..., column]
        else:
            out[...] = block


class Placing(Operator):
    """An operator that makes its one array in whatever memory it is offered."""

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        """Return a non-empty region, in `out` if there is one and that saves a copy. Only the host offers any."""
        raise NotImplementedError

    def produce(self, region: Region, context: Context, into: Sequence[Any]) -> tuple[list[Block], list[State]]:
        return [self.make(region, context, into[0] if into and self.device is HOST else None)], []

    def room_for(self, region: Region, out: Block | None) -> Block:
        """Return the memory that was offered, or else some of its own."""
        if out is not None:
            return out
        if self.device is HOST:
            return recycling.empty(extents(region), self.dtype, "computing")
        return self.device.empty(extents(region), self.dtype)


def reshaped_view(block: Block | None, shape: Sequence[int]) -> Block | None:
    """Return some memory of the host under another shape, or None if its strides do not allow that."""
    try:
        return None if block is None else block.reshape(shape, copy=False)
    except ValueError:
        return None


def operators_under(roots: Iterable[Operator]) -> list[Operator]:
    """Return the roots and every operator that they pull from, once each."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        for operator in pending.pop().inputs:
            if operator not in found:
                found[operator] = None
                pending.append(operator)
    return list(found)


def visits(roots: Iterable[Operator], region: Region) -> Iterator[tuple[Operator, Region]]:
    """Yield each operator, with each region of it, that one block may pull."""
    pending = [(root, region) for root in roots]
    seen = set(pending)
    while pending:
        operator, part = pending.pop()
        if volume(part):
            yield operator, part
            for position, demanded in operator.demands(part):
                if (visit := (operator.inputs[position], demanded)) not in seen:
                    seen.add(visit)
                    pending.append(visit)
