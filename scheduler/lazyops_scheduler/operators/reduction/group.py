"""The operators that reduce by label."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from lazyops_scheduler.devices import HOST, Device, Gpu, holding
from lazyops_scheduler.errors import IndexingError
from lazyops_scheduler.geometry.flat import numbering
from lazyops_scheduler.geometry.grids import Cuts, Extents, Region, extents, whole, with_axis
from lazyops_scheduler.kernels.cuda import groups as cuda
from lazyops_scheduler.kernels.llvm import scatter as compiled
from lazyops_scheduler.kernels.reducers.base import DOUBLE, OnArrays, Reducer
from lazyops_scheduler.operators import array_api
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.reduction import group_sorting
from lazyops_scheduler.operators.reduction.folds import Fold
from lazyops_scheduler.program import Block, DType, Engine, State

_TILE = 2**15
"""Cells of a state that are merged or finished at once, so that the temporaries are few and stay in the cache."""
_TILE_BYTES = 8 * 8 * _TILE
_STATE_IS_RESULT = ("min", "max", "first", "last", "size")


class GroupFold(Fold):
    """A reduction by group.

    A state's arrays have the domain's axes, with length one on the reduced ones, and with that of the groups moved
    from `group_axis` to `state_axis`.
    """

    merges_in_place = True

    def __init__(
        self, reducer: Reducer, dtype: DType, correction: float, group_axis: int, state_axis: int, engine: Engine
    ) -> None:
        self.group_axis, self.state_axis, self.engine = group_axis, state_axis, engine
        self.reducer, self.dtype, self.correction = reducer, dtype, correction
        self.state_itemsize = reducer.itemsize

    def kernels(self, device: Device) -> cuda.GroupKernels:
        """Return its launches, for the engine "cuda"."""
        return cuda.GroupKernels(cast("Gpu", device), self.reducer, self.dtype)

    def state_shape(self, shape: Extents) -> Extents:
        """Return the shape of a state's arrays, given its extents along the domain's axes."""
        return _moved(shape, self.group_axis, self.state_axis)

    def empty(self, device: Device, shape: Extents) -> State:
        """Return the state of groups that have no elements yet, given its extents along the domain's axes."""
        shape = self.state_shape(shape)
        if self.engine == "cuda":
            return self.kernels(device).empty(shape)
        state = tuple(device.empty(shape, dtype) for dtype in self.reducer.parts)
        for part, value in zip(state, self.reducer.empty(OnArrays(device)), strict=True):
            part[...] = value
        return state

    @np.errstate(all="ignore")
    def merge(self, earlier: State, later: State, overwrite: bool) -> State:
        device, count = holding(earlier[0]), len(earlier)
        if self.engine == "cuda":
            return self.kernels(device).merge(earlier, later, overwrite)
        in_place = overwrite and (device is not HOST or all(part.flags.carray for part in earlier))
        with device.current():
            merged = (
                earlier if in_place else tuple(device.empty(earlier[0].shape, dtype) for dtype in self.reducer.parts)
            )
            for tile in _tiles(device, [*earlier, *later, *merged]):
                parts = self.reducer.merge(OnArrays(device), tile[:count], tile[count:-count])
                for target, part in zip(tile[-count:], parts, strict=True):
                    target[...] = part
        return merged

    @np.errstate(all="ignore")
    def finish(self, state: State, axes: Sequence[int]) -> Block:
        device = holding(state[0])
        with device.current():
            if self.reducer.kind in _STATE_IS_RESULT and self.reducer.parts[0] == self.dtype:
                result = state[0]
            elif self.engine == "cuda":
                result = self.kernels(device).finish(state, self.correction)
            else:
                result = device.empty(state[0].shape, self.dtype)
                on = OnArrays(device)
                correction = on.constant(self.correction, DOUBLE)
                for target, *parts in _tiles(device, [result, *state]):
                    target[...] = device.cast(self.reducer.finish(on, parts, correction), self.dtype)
            result = device.xp.permute_dims(result, _moved(range(result.ndim), self.state_axis, self.group_axis))
            return device.reshape(result, [length for axis, length in enumerate(result.shape) if axis not in axes])


def _moved(entries: Iterable[int], source: int, destination: int) -> Extents:
    moved = list(entries)
    moved.insert(destination, moved.pop(source))
    return tuple(moved)


def _tiles(device: Device, arrays: Sequence[Block]) -> Iterator[Sequence[Block]]:
    """Yield the same part of each of some arrays of one shape. Those in C order can be written through it."""
    if device is not HOST:
        yield arrays
        return
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, _TILE):
        yield [array[start : start + _TILE] for array in flat]


class Grouped(Operator):
    """Merges each element into the state of the group that its label names. Negative labels are passed over.

    The inputs are the labels and, unless they are only counted, the values to which they broadcast. The domain has the
    values' axes, and the axis of the groups just before the first reduced one. So a plan can cut a large state by
    groups, and a block with no label among its groups does not pull its values.
    """

    folds: Sequence[GroupFold]

    def __init__(
        self,
        inputs: Sequence[Operator],
        fold: GroupFold,
        axes: Sequence[int],
        size: int,
        may_overflow: bool,
        cells: Cuts | None = None,
    ) -> None:
        """Labels that `may_overflow` are checked against the size.

        No block cuts the `cells` of groups, since each goes through all of the values. Without any, the caller pulls
        only blocks that have some of their groups' elements.
        """
        labels, values = inputs[0], inputs[-1]
        self.folds, self._checks = [fold], may_overflow and np.iinfo(labels.dtype).max >= size
        compiles = fold.engine == "cuda" or compiled.compiles(fold.reducer, labels.dtype)
        self.engine = fold.engine if compiles else "interpreter"
        self.group_axis = at = axes[0]
        self.axes = tuple(axis + 1 for axis in axes)
        self.label = f"{fold.reducer.kind} by group"
        self.cost = (60 if self.engine == "interpreter" else 6) * (cells.cells if cells else 1) / size
        own = [axis + (axis >= at) for axis in range(len(values.shape))]
        maps = [
            tuple(
                axis if length == full else None
                for axis, length, full in zip(own, each.shape, values.shape, strict=True)
            )
            for each in inputs
        ]
        shape = (*values.shape[:at], size, *values.shape[at:])
        super().__init__(
            shape, fold.dtype, inputs, maps, tuple(cells if axis == at else None for axis in range(len(shape)))
        )

    def without_groups(self, per_axis: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the entries for the values' axes, given those for the domain's."""
        return per_axis[: self.group_axis] + per_axis[self.group_axis + 1 :]

    def bulk(self, block: Extents) -> int:
        return math.prod(self.without_groups(block))

    def scratch(self, block: Extents) -> int:
        elements, labels = self.bulk(block), math.prod(extents(self.followed(0, whole(block))))
        rows = math.prod(block[axis] for axis in self.axes)
        if self.engine == "cuda":
            own = cuda.workspace(self.folds[0].reducer, elements, rows, block[self.group_axis])
            return own + 3 * labels + self.state_bytes(block) // self.folds[0].state_itemsize * self.dtype.itemsize
        cells = self.state_bytes(block) // self.folds[0].state_itemsize
        own = 3 * labels + min(_TILE_BYTES, 64 * cells) + array_api.workspace(self.device, cells, 24)
        if self.engine == "llvm":
            return own
        return own + group_sorting.workspace(self.folds[0].reducer, elements, min(max(labels, rows) * labels, elements))

    def produce(self, region: Region, context: Context, into: Sequence[Any]) -> tuple[list[Block], list[State]]:
        (fold,), asked = self.folds, region[self.group_axis]
        groups, total = range(asked.start, asked[-1] + 1), into[0] if into else None
        if len(groups) > len(asked):
            _, (state,) = self.produce(with_axis(region, self.group_axis, groups), context, ())
            every: Any = (*[slice(None)] * fold.state_axis, slice(None, None, asked.step), ...)
            state = tuple(self.device.copy(part[every]) for part in state)
            return [], [fold.merge(total, state, overwrite=True) if total else state]
        shape = tuple(1 if axis in self.axes else len(span) for axis, span in enumerate(region))
        labels, size = context.pull(self.inputs[0], self.followed(0, region)), self.shape[self.group_axis]
        is_needed = len(groups) == size or not self.grain[self.group_axis] or self._any_among(labels, groups)
        if self._checks and not (is_needed and self.engine == "cuda"):
            self._check(int(self.device.xp.max(labels)))
        if not is_needed:
            return [], [total or fold.empty(self.device, shape)]
        values = context.pull(self.inputs[1], self.without_groups(region)) if self.inputs[1:] else labels
        arguments = fold.state_axis, groups, labels, values, *self._positions(region)
        if self.engine == "cuda":
            bound = size if self._checks else None
            state, largest = fold.kernels(self.device).scatter(total, fold.state_shape(shape), *arguments, bound)
            self._check(largest)
            return [], [state]
        state = total or fold.empty(self.device, shape)
        if self.engine == "llvm":
            compiled.scatter(fold.reducer, state, *arguments)
        else:
            group_sorting.scatter(self.device, fold.reducer, state, *arguments)
        return [], [state]

    def _check(self, largest: int) -> None:
        if largest >= (size := self.shape[self.group_axis]):
            raise IndexingError(
                f"{self.label}: label {largest} is out of range for {size} groups. "
                "Give a larger size, or make the label negative to leave its elements out."
            )

    def _positions(self, region: Region) -> tuple[int, tuple[int, ...]]:
        """Return where a block starts, in C order among the reduced axes, and how far a step along each axis goes."""
        first, steps = numbering(region, self.shape, self.axes if self.folds[0].reducer.needs_positions else ())
        return first, self.without_groups(steps)

    def _any_among(self, labels: Block, groups: range) -> bool:
        xp = self.device.xp
        top = xp.iinfo(labels.dtype).max
        return groups.start <= top and bool(xp.any((labels >= groups.start) & (labels <= min(groups[-1], top))))
