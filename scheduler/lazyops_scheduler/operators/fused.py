"""The operator that runs a kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lazyops_scheduler import kernels
from lazyops_scheduler.devices import HOST
from lazyops_scheduler.devices.gpu_batch import BatchRegion
from lazyops_scheduler.geometry.grids import Cuts, Extents, Hints, Region, extents, whole
from lazyops_scheduler.kernels.reducers.kinds import INDEXED
from lazyops_scheduler.operators.array_api import positions_in_array
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import Follow
from lazyops_scheduler.operators.read import Read
from lazyops_scheduler.operators.reduction.folds import PlainFold
from lazyops_scheduler.operators.strided_input import StridedInput
from lazyops_scheduler.program import Block, Engine, Kernel, Program, State
from lazyops_scheduler.storage.arrays.gpu_batch import GpuBatchReader

_STATE_COPIES = 2
"""Beside its accumulator, a task holds the block's state and their merge."""


class Fused(Operator):
    """Elementwise ops, views and reductions as one program, with one feed for each input."""

    engine: Engine = "interpreter"
    must_round_alike = False
    """Whether it has a transcendental that the run also computes elsewhere."""
    folds: Sequence[PlainFold]

    def __init__(
        self,
        shape: Extents,
        program: Program,
        inputs: Sequence[Operator],
        feeds: Sequence[StridedInput],
        scalars: Sequence[Block] = (),
        folds: Sequence[PlainFold] = (),
        axes: tuple[int, ...] = (),
    ) -> None:
        self.program = program
        self.feeds = feeds
        self._identities = [feed.is_identity(shape) for feed in feeds]
        self.scalars = scalars
        self.folds = folds
        self._has_positions = any(fold.kind in INDEXED for fold in folds)
        self.axes = axes
        self.dtypes = [program.instructions[value].dtype for value in program.outputs]
        self.computes = bool(folds) or len(program.instructions) > 1 or len(program.outputs) > 1
        """False if the program only passes one input or scalar on, so that no kernel is needed."""
        self.needs_memory = self.computes and len(self.dtypes) == 1 and not folds
        results = [program.instructions[value] for value in program.outputs]
        copies = not folds and all(op == "input" for op, _, _ in results) and all(f.is_identity(shape) for f in feeds)
        passed_on = [args[0] for _, args, _ in results] if copies else []
        self._passed_on = passed_on if len(set(passed_on)) == len(passed_on) else []
        """The input that each result is, if all are just that and none twice. Those are made in the results' memory."""
        self._kernel: Kernel | None = None
        self._kernel_bytes: int | None = None
        super().__init__(shape, self.dtypes[0] if self.dtypes else folds[0].dtype, inputs)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kernel": None}

    def inherited(self, position: int, alignment: Hints) -> Iterable[tuple[int, Cuts | None]]:
        feed = self.feeds[position]
        for axis, (source, step) in enumerate(feed.axes):
            if source is not None and (cuts := alignment[source]) is not None:
                start = feed.starts[0][source]
                yield axis, cuts.select(range(start, start + step * self.shape[axis], step))

    def follows(self, position: int) -> Sequence[Follow]:
        feed = self.feeds[position]
        found = [Follow(None, 0, span.start, span[-1] + 1 - span.start) for span in feed.hull(whole(self.shape))]
        sources = [source for source, _ in feed.axes]
        for axis, (source, step) in enumerate(feed.axes):
            if source is not None and sources.count(source) == 1:
                starts = {start[source] for start in feed.starts}
                found[source] = Follow(axis, step, min(starts), self.shape[axis], len(starts) == 1)
        return found

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        return [(at, region if self._identities[at] else feed.hull(region)) for at, feed in enumerate(self.feeds)]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        return [(position, _hull_extents(feed, block)) for position, feed in enumerate(self.feeds)]

    def produce(
        self, region: Region, context: Context, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        if self.device is not HOST:
            return self._on_device(region, context, into)
        if self._passed_on and len(into) == len(self._passed_on) and all(to is not None for to in into):
            return [context.pull(self.inputs[at], region, to) for at, to in zip(self._passed_on, into, strict=True)], []
        shape, out = extents(region), into[0] if into else None
        operands: list[Block] = []
        for operator, feed, is_identity in zip(self.inputs, self.feeds, self._identities, strict=True):
            if is_identity:
                operands.append(context.pull(operator, region))
            else:
                hull = feed.hull(region)
                operands += feed.views(region, hull, context.pull(operator, hull))
        if not self.computes:
            (only,) = operands or self.scalars
            # NumPy copies quickly only along rows. The compiler also reverses and transposes in tiles.
            if out is None or self.engine != "llvm" or not _crosses_rows(only):
                return [only if only.shape == shape else np.broadcast_to(only, shape)], []
        if self._kernel is None:
            self._kernel = kernels.kernel_for(self.program, self.engine)
        given = [*into, *[None] * len(self.dtypes)]
        outputs = [
            np.empty(shape, dtype) if memory is None else memory
            for dtype, memory in zip(self.dtypes, given, strict=False)
        ]
        states = self._kernel(shape, operands, self.scalars, outputs, self.axes, into[len(outputs) :])
        return outputs, self._with_array_positions(states, region) if self._has_positions else states

    def _on_device(
        self, region: Region, context: Context, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        device, shape = self.device, extents(region)
        takes_batches = self.computes and self.engine == "cuda"
        operands: list[Any] = []
        for operator, feed in zip(self.inputs, self.feeds, strict=True):
            reader = operator.reader if isinstance(operator, Read) and not operator.window else None
            if takes_batches and isinstance(reader, GpuBatchReader) and feed.is_identity(self.shape):
                operands.append(reader.batch_region(region))
            else:
                hull = feed.hull(region)
                operands += feed.views(region, hull, context.pull(operator, hull), device)
        if not self.computes:
            return [device.xp.broadcast_to(operands[0] if operands else device.upload(self.scalars[0]), shape)], []
        outputs = [
            device.empty(shape, dtype)
            if memory is None or (isinstance(memory, BatchRegion) and not takes_batches)
            else memory
            for dtype, memory in zip(self.dtypes, [*into, *[None] * len(self.dtypes)], strict=False)
        ]
        kernel = kernels.device_kernel(self.program, self.engine, device)
        return outputs, self._with_array_positions(kernel(shape, operands, self.scalars, outputs, self.axes), region)

    def _with_array_positions(self, states: Sequence[State], region: Region) -> list[State]:
        """Turn the states' positions among a block's reduced axes into positions among the whole array's."""
        spans, lengths = [region[axis] for axis in self.axes], [self.shape[axis] for axis in self.axes]
        return [
            (state[0], positions_in_array(self.device, state[1], spans, lengths)) if fold.kind in INDEXED else state
            for fold, state in zip(self.folds, states, strict=True)
        ]

    def scratch(self, block: Extents) -> int:
        made = math.prod(block) * sum(dtype.itemsize for dtype in self.dtypes) if self.computes else 0
        return made + self.scratch_in_place(block)

    def scratch_in_place(self, block: Extents) -> int:
        if not self.computes:
            return 0
        if self.device is not HOST:
            kernel = kernels.device_kernel(self.program, self.engine, self.device)
            fixed = min(kernel.scratch_bytes, math.prod(block) * len(self.folds) * 32)
            return fixed + math.prod(block) * kernel.bytes_per_element + self.state_bytes(block) * _STATE_COPIES
        if self._kernel_bytes is None:
            self._kernel_bytes = kernels.scratch_bytes(self.program, self.engine)
        tiles = min(self._kernel_bytes, math.prod(block) * len(self.program.instructions) * 32)
        return tiles + self.state_bytes(block) * _STATE_COPIES


@functools.lru_cache(4096)
def _hull_extents(feed: StridedInput, block: Extents) -> Extents:
    return extents(feed.hull(whole(block)))


def _crosses_rows(block: Block) -> bool:
    """Return whether neighbours along a block's last axis are not neighbours, in that order, in memory."""
    return bool(block.ndim) and block.shape[-1] > 1 and block.strides[-1] != block.itemsize
