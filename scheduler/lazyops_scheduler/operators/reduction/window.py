"""The operator of a moving reduction."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import cast

from lazyops_scheduler.devices import Gpu
from lazyops_scheduler.geometry.grids import Cuts, Extents, Hints, Region, slices, whole, with_axis
from lazyops_scheduler.geometry.halos import Halo, extents_with_halos, with_halos
from lazyops_scheduler.kernels.array_api import sliding
from lazyops_scheduler.kernels.array_api.sliding import Slide
from lazyops_scheduler.kernels.cuda import sliding as cuda
from lazyops_scheduler.kernels.cuda.states import struct_bytes
from lazyops_scheduler.kernels.llvm import registers
from lazyops_scheduler.kernels.llvm import sliding as compiled
from lazyops_scheduler.kernels.reducers.kinds import WindowKind, window_reducer
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import same_axes
from lazyops_scheduler.program import Block, Engine, State

_HALOS_IN_A_FREE_BLOCK = 8
"""Along an axis that may be cut anywhere, a block is this many times its halo, so that little is read twice."""
_INTERPRETED_COPIES = 8
"""The arrays of states that the interpreter holds at once."""


class Windowed(Operator):
    """The reduction of a window around each element. Blocks do not change its bits: segments start at fixed places."""

    def __init__(
        self,
        operand: Operator,
        kind: WindowKind,
        halos: Sequence[Halo],
        min_count: int,
        correction: float,
        engine: Engine,
    ) -> None:
        elements = math.prod(halo.width for halo in halos)
        self.reducer = window_reducer(kind, operand.dtype, elements + 1)
        self.halos, self.min_count, self.correction = halos, min(min_count, elements + 1), correction
        self.engine = engine if registers.holds(operand.dtype) else "interpreter"
        self.needs_memory = self.engine == "llvm"
        self.label, along = f"moving {kind}", {halo.axis for halo in halos}
        self.cost = (30 if self.engine == "interpreter" else 3) * len(self.reducer.parts) * len(halos)
        super().__init__(operand.shape, operand.dtype, [operand], [same_axes(len(operand.shape), but=along)])

    def combined(self, alignments: Sequence[Hints]) -> Hints:
        """Return the input's cells, joined along each window until they are about as long as its halo."""
        combined = list(alignments[0])
        for halo in self.halos:
            cuts, depth = combined[halo.axis], halo.width - 1
            if cuts is None:
                combined[halo.axis] = Cuts.regular(self.shape[halo.axis], _HALOS_IN_A_FREE_BLOCK * halo.width)
            elif cuts.widest < depth:
                combined[halo.axis] = cuts.merged(round(depth / cuts.widest))
        return tuple(combined)

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(0, with_halos(region, self.halos, self.shape))]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(0, extents_with_halos(block, self.halos, self.shape))]

    def scratch(self, block: Extents) -> int:
        pulled, itemsize = extents_with_halos(block, self.halos, self.shape), self.dtype.itemsize
        elements, state = math.prod(pulled), self.reducer.itemsize
        if self.engine == "cuda":
            lines = [(halo.width, block[halo.axis], elements // pulled[halo.axis]) for halo in self.halos]
            between = min(len(self.halos) - 1, 2) * elements * struct_bytes(self.reducer)
            return math.prod(block) * itemsize + between + max(cuda.carry_bytes(self.reducer, *each) for each in lines)
        if self.engine == "interpreter":
            padded = max(elements // pulled[r.axis] * (block[r.axis] + 3 * r.width) for r in self.halos)
            return _INTERPRETED_COPIES * padded * state
        scans = max(
            compiled.scan_bytes(self.reducer, min(halo.width, block[halo.axis]), elements // pulled[halo.axis])
            for halo in self.halos
        )
        return math.prod(block) * itemsize + min(len(self.halos) - 1, 2) * elements * state + scans

    def produce(
        self, region: Region, context: Context, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        for axis, _, _ in self.halos:
            if region[axis].step > 1 and len(region[axis]) > 1:
                return [self._strided(region, axis, context)], []
        needed = with_halos(region, self.halos, self.shape)
        block, slides = context.pull(self.inputs[0], needed), []
        for halo in self.halos:
            start, origin = region[halo.axis][0] - halo.before, needed[halo.axis].start
            boundary = start + (-start) % halo.width  # The next multiple of the width, where a segment begins.
            slides.append(Slide(halo.axis, start - origin, len(region[halo.axis]), halo.width, boundary - origin))
        arguments = self.reducer, block, slides, self.min_count, self.correction
        if self.engine == "cuda":
            return [cuda.moving(cast("Gpu", self.device), *arguments, into[0])], []
        if self.engine == "llvm":
            return [compiled.moving(*arguments, into[0])], []
        return [sliding.moving(self.device, *arguments)], []

    def _strided(self, region: Region, axis: int, context: Context) -> Block:
        """Make strided positions a stretch at a time, so that what is pulled stays as short as the block."""
        positions, parts = region[axis], []
        batch = max(1, len(positions) // positions.step)
        for first in range(0, len(positions), batch):
            stretch = positions[first : first + batch]
            dense = self.compute(with_axis(region, axis, range(stretch[0], stretch[-1] + 1)), context)
            wanted = with_axis(whole(dense.shape), axis, range(0, dense.shape[axis], positions.step))
            parts.append(self.device.copy(dense[slices(wanted)]))
        return self.device.concat(parts, axis)
