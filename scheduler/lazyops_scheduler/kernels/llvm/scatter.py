"""The compiled loops that merge each element of a block into the state of its group, in place."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from lazyops_scheduler.geometry.flat import broadcast_steps
from lazyops_scheduler.kernels.llvm import registers
from lazyops_scheduler.kernels.llvm.builder import Value, constant, stored_element
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.registers import OnRegisters, Register
from lazyops_scheduler.kernels.llvm.routines import Routine, lanes_of, run
from lazyops_scheduler.kernels.reducers.base import DOUBLE, INDEX, Parts, Reducer
from lazyops_scheduler.program import Block, DType, State

Mode = Literal["row", "run", "columns", "dense", "strided"]
"""What the innermost loop goes along.

- "row": values of one group, and as many cells of its state.
- "run": values that all go to one cell.
- "columns": labels, and the values of a vector's worth of rows that share them. The rows' cells are neighbours.
- "dense": labels and values, one at a time, each without gaps.
- "strided": anything else.
"""

_UNROLLED = 8
_SHORTEST_RUN = 32
"""Fewer values for one cell do not repay merging the lanes of a vector."""
_STRETCH = 64
"""Labels that are tested at once for whether any is wanted."""


class Steps(NamedTuple):
    """How far one step of a loop moves."""

    value: int
    label: int
    """In bytes, like `value`."""
    cell: int
    """In elements of the state."""
    position: int

    def times(self, factor: int) -> Steps:
        return Steps(*(step * factor for step in self))


_NO_STEPS = Steps(0, 0, 0, 0)


class _Loop(NamedTuple):
    length: int
    steps: Steps


class _Variant(NamedTuple):
    """All that one piece of machine code depends on."""

    reducer: Reducer
    labels: DType
    depth: int
    mode: Mode
    labels_are_cells: bool
    skips: bool
    """Whether a label can be outside the state's groups."""


def compiles(reducer: Reducer, labels: DType) -> bool:
    """Return whether there is machine code for a reduction."""
    return all(map(registers.holds, (reducer.reads, labels, *reducer.parts)))


def scatter(
    reducer: Reducer,
    state: State,
    group_axis: int,
    groups: range,
    labels: Block,
    values: Block,
    position: int,
    position_steps: Sequence[int],
) -> None:
    """Merge the elements whose labels are among `groups` into a state, and pass over the others.

    The state's arrays are in C order. Without their group axis they broadcast to the shape of `values`, as do
    `labels`. The first element is at `position`, and each axis has its step from there.
    """
    cells = broadcast_steps(state[0].shape)
    group_step = cells.pop(group_axis)
    _check(reducer, state, group_axis, groups, labels, values)
    label_steps = [stride if length > 1 else 0 for length, stride in zip(labels.shape, labels.strides, strict=True)]
    loops = _nest(values.shape, list(map(Steps, values.strides, label_steps, cells, position_steps)))
    variant = _Variant(
        reducer,
        labels.dtype,
        len(loops),
        _mode(loops[-1], values.itemsize, labels.itemsize),
        labels_are_cells=group_step == 1 and groups.start == 0,
        skips=labels.dtype.kind == "i" or groups.start > 0 or groups.stop < 256**labels.itemsize,
    )

    def call(mode: Mode, loops: Sequence[_Loop], start: Steps = _NO_STEPS, lane: Steps = _NO_STEPS) -> None:
        numbers = [groups.start, len(groups), group_step, start.value, start.cell, position + start.position, *lane]
        numbers += [number for loop in loops for number in (loop.length, *loop.steps)]
        run(_compiled(variant._replace(mode=mode)), numbers, (values, labels, *state))

    rows = [
        at
        for at, (length, steps) in enumerate(loops)
        if (steps.label, steps.cell) == (0, 1) and length >= lanes_of(DOUBLE)
    ]
    if variant.mode != "dense" or not rows:
        call(variant.mode, loops)
        return
    before, (length, steps), after = loops[: rows[0]], loops[rows[0]], loops[rows[0] + 1 :]
    vectors, rest = divmod(length, lanes_of(DOUBLE))
    call("columns", [*before, _Loop(vectors, steps.times(lanes_of(DOUBLE))), *after], lane=steps)
    if rest:
        call("dense", [*before, _Loop(rest, steps), *after], start=steps.times(length - rest))


def _check(reducer: Reducer, state: State, group_axis: int, groups: range, labels: Block, values: Block) -> None:
    """Machine code would run off the end of an array that is not as it expects."""
    shape = list(state[0].shape)
    fits = (
        shape.pop(group_axis) == len(groups)
        and groups.step == 1
        and (values.dtype, *(part.dtype for part in state)) == (reducer.reads, *reducer.parts)
        and all(part.shape == state[0].shape and part.flags.carray for part in state)
        and all(
            own in (1, full)
            for lengths in (shape, labels.shape)
            for own, full in zip(lengths, values.shape, strict=True)
        )
    )
    if not fits:
        raise ValueError("kernel: the state or the labels do not fit the block")


def _nest(shape: Sequence[int], steps: Sequence[Steps]) -> list[_Loop]:
    """Return loops in the order of the values' memory, joined where one carries on from the next."""
    loops = [_Loop(length, step) for length, step in zip(shape, steps, strict=True) if length > 1]
    loops.sort(key=lambda loop: (loop.steps.value != 0, -abs(loop.steps.value)))
    nest: list[_Loop] = []
    for loop in loops:
        if nest and nest[-1].steps == loop.steps.times(loop.length):
            loop = _Loop(nest.pop().length * loop.length, loop.steps)
        nest.append(loop)
    return nest or [_Loop(1, _NO_STEPS)]


def _mode(innermost: _Loop, value_bytes: int, label_bytes: int) -> Mode:
    moves = innermost.steps[:3]
    if moves == (value_bytes, 0, 1):
        return "row"
    if moves == (value_bytes, 0, 0) and innermost.length >= _SHORTEST_RUN:
        return "run"
    return "dense" if moves == (value_bytes, label_bytes, 0) else "strided"


class _Place(NamedTuple):
    """Where the loops have got to: two pointers and two integers, which move by `Steps`."""

    value: Value
    label: Value
    cell: Value
    position: Value


@code_cache
def _compiled(variant: _Variant) -> MachineCode:
    writer = _Writer(variant)
    writer.nest()
    return writer.builder.compiled()


class _Writer:
    """Writes the function of one variant."""

    def __init__(self, variant: _Variant) -> None:
        self.variant, self.reducer = variant, variant.reducer
        self.builder = builder = Routine(0, 2 + len(self.reducer.parts))
        self.scalars, self.vectors = OnRegisters(builder), OnRegisters(builder, lanes_of(DOUBLE))
        numbers = map(builder.integer, itertools.count())
        self.first_group, self.groups, self.group_step, skipped, cell, position = itertools.islice(numbers, 6)
        self.lane_steps = [next(numbers) for _ in Steps._fields]
        self.loops = [(next(numbers), [next(numbers) for _ in Steps._fields]) for _ in range(variant.depth)]
        values, labels, *self.state = builder.arrays
        self.start = _Place(builder.offset(values, skipped), labels, cell, position)

    def nest(self) -> None:
        builder, place, mode = self.builder, self.start, self.variant.mode
        *outer, (length, steps) = self.loops
        if mode != "strided":
            label_step = 0 if mode in ("row", "run") else self.variant.labels.itemsize
            steps[:3] = map(constant, (self.reducer.reads.itemsize, label_step, int(mode == "row")))
        with contextlib.ExitStack() as loops:
            for outer_length, outer_steps in outer:
                place = self._moved(place, outer_steps, loops.enter_context(builder.loop(outer_length)))
            if mode in ("row", "run"):
                group, is_wanted = self._group(place)
                loops.enter_context(builder.when(is_wanted))
                place = place._replace(cell=self._cell(place, group))
            by_mode = {"row": self._row, "run": self._run, "columns": self._columns}
            by_mode.get(mode, self._scatter)(place, length, steps)

    def _moved(self, place: _Place, steps: Sequence[Value], count: Value) -> _Place:
        builder = self.builder
        value, label, cell, position = (builder.binary("mul", count, step) for step in steps)
        return _Place(
            builder.offset(place.value, value),
            builder.offset(place.label, label),
            builder.binary("add", place.cell, cell),
            builder.binary("add", place.position, position),
        )

    def _group(self, place: _Place) -> tuple[Value, Value]:
        """Return an element's group, counted from the state's first, and whether the state has it."""
        group = self.scalars.cast(self.scalars.load(place.label, self.variant.labels), INDEX).value
        if not self.variant.labels_are_cells:
            group = self.builder.binary("sub", group, self.first_group)
        return group, self.builder.compare("ult", group, self.groups) if self.variant.skips else constant(True, "i1")

    def _cell(self, place: _Place, group: Value) -> Value:
        offset = group if self.variant.labels_are_cells else self.builder.binary("mul", group, self.group_step)
        return self.builder.binary("add", place.cell, offset)

    def _pointers(self, cell: Value) -> list[Value]:
        parts = zip(self.state, self.reducer.parts, strict=True)
        return [self.builder.offset(start, cell, stored_element(dtype)) for start, dtype in parts]

    def _single(self, on: OnRegisters, place: _Place, position_step: Value, x: Register | None = None) -> Parts:
        """Return the state of the element at a place, or of a vector of them. `x` is that, if it has been loaded."""
        builder, position = self.builder, place.position
        if on.lanes:
            ahead = builder.binary("mul", builder.ramp(constant(0), on.lanes), builder.splat(position_step, on.lanes))
            position = builder.binary("add", builder.splat(position, on.lanes), ahead)
        x = on.load(place.value, self.reducer.reads) if x is None else x
        return self.reducer.single(on, x, Register(builder, position, INDEX))

    def _load(self, on: OnRegisters, pointers: Sequence[Value]) -> Parts:
        return [on.load(pointer, dtype) for pointer, dtype in zip(pointers, self.reducer.parts, strict=True)]

    def _merge_into(self, on: OnRegisters, pointers: Sequence[Value], later: Parts) -> None:
        for pointer, part in zip(pointers, self.reducer.merge(on, self._load(on, pointers), later), strict=True):
            on.store(pointer, part)

    def _variables(self, on: OnRegisters) -> list[Value]:
        """Return pointers to a new, empty state on the stack."""
        return [self.builder.variable(part.value).pointer for part in self.reducer.empty(on)]

    def _whole(self, length: Value, unit: int) -> Value:
        """Round a length down to a multiple of a power of two."""
        return self.builder.binary("and", length, -unit)

    def _row(self, start: _Place, length: Value, steps: Sequence[Value]) -> None:
        bulk = self._whole(length, self.vectors.lanes)
        for on, first, stop in ((self.vectors, constant(0), bulk), (self.scalars, bulk, length)):
            with self.builder.loop(stop, first, on.lanes or 1) as count:
                place = self._moved(start, steps, count)
                self._merge_into(on, self._pointers(place.cell), self._single(on, place, steps[-1]))

    def _run(self, start: _Place, length: Value, steps: Sequence[Value]) -> None:
        builder, vectors, scalars = self.builder, self.vectors, self.scalars
        bulk, lanes, total = self._whole(length, vectors.lanes), self._variables(vectors), self._variables(scalars)
        for on, into, first, stop in ((vectors, lanes, constant(0), bulk), (scalars, total, bulk, length)):
            with builder.loop(stop, first, on.lanes or 1) as count:
                self._merge_into(on, into, self._single(on, self._moved(start, steps, count), steps[-1]))
        self._merge_into(scalars, total, self._across(self._load(vectors, lanes)))
        self._merge_into(scalars, self._pointers(start.cell), self._load(scalars, total))

    def _across(self, parts: Parts) -> Parts:
        """Return the merge of the states in a vector's lanes."""
        builder, lanes = self.builder, parts[0].value.lanes
        while lanes := lanes // 2:
            on, dtypes = OnRegisters(builder, lanes), [x.dtype for x in parts]
            lower, upper = zip(*[builder.halves(x.value) for x in parts], strict=True)
            parts = self.reducer.merge(on, on.state(lower, dtypes), on.state(upper, dtypes))
        return [Register(builder, builder.lane(x.value, 0), x.dtype) for x in parts]

    def _columns(self, start: _Place, length: Value, steps: Sequence[Value]) -> None:
        """Load squares of values row by row and transpose them, so that one label serves a whole vector."""
        builder, lanes, reads = self.builder, self.vectors.lanes, self.reducer.reads
        bulk = self._whole(length, lanes)
        for on, first, stop in ((self.vectors, constant(0), bulk), (self.scalars, bulk, length)):
            with builder.loop(stop, first, on.lanes or 1) as count:
                corner = self._moved(start, steps, count)
                rows = [
                    on.load(self._moved(corner, self.lane_steps, constant(row)).value, reads) for row in range(lanes)
                ]
                loaded = [row.value for row in rows]
                for ahead, column in enumerate(builder.transposed(loaded) if on.lanes else [builder.vector(loaded)]):
                    place = self._moved(corner, steps, constant(ahead))
                    group, is_wanted = self._group(place)
                    with builder.when(is_wanted):
                        x = Register(builder, column, rows[0].dtype)
                        state = self._single(self.vectors, place, self.lane_steps[-1], x)
                        self._merge_into(self.vectors, self._pointers(self._cell(place, group)), state)

    def _unless_one_group(self, place: _Place, steps: Sequence[Value]) -> Value:
        """Merge neighbours at once if they have one label, as on a map of regions. Return whether their labels differ.

        One by one, each would wait for the state that the one before it has stored.
        """
        builder, on = self.builder, OnRegisters(self.builder, _UNROLLED)
        labels = on.load(place.label, self.variant.labels).value
        differ = builder.any(builder.compare("ne", labels, builder.shuffle(labels, [0] * _UNROLLED)))
        with builder.when(builder.invert(differ)):
            group, is_wanted = self._group(place)
            with builder.when(is_wanted):
                state = self._across(self._single(on, place, steps[-1]))
                self._merge_into(self.scalars, self._pointers(self._cell(place, group)), state)
        return differ

    def _scatter(self, start: _Place, length: Value, steps: Sequence[Value]) -> None:
        builder = self.builder
        if not (self.variant.skips and self.variant.mode == "dense"):
            self._each(start, constant(0), length, steps)
            return
        # Whole stretches are often passed over: under a mask, among another block's groups, or late in a selection.
        wide, bulk = OnRegisters(builder, _STRETCH), self._whole(length, _STRETCH)
        with builder.loop(length, 0, _STRETCH) as first:
            is_wanted = builder.variable(constant(True, "i1"))
            with builder.when(builder.compare("slt", first, bulk)):
                labels = wide.cast(wide.load(self._moved(start, steps, first).label, self.variant.labels), INDEX).value
                groups = builder.binary("sub", labels, builder.splat(self.first_group, _STRETCH))
                in_state = builder.compare("ult", groups, builder.splat(self.groups, _STRETCH))
                builder.store(is_wanted, builder.any(in_state))
            with builder.when(builder.load(is_wanted)):
                stop = builder.intrinsic("smin", builder.binary("add", first, _STRETCH), length)
                self._each(start, first, stop, steps)

    def _each(self, start: _Place, begin: Value, length: Value, steps: Sequence[Value]) -> None:
        builder, on = self.builder, self.scalars
        # What is passed over goes to a spare state, since a branch on the labels of a mask is often mispredicted.
        spare = self._variables(on)
        bulk = self._whole(length, _UNROLLED)
        for unit, first, stop in ((_UNROLLED, begin, bulk), (1, bulk, length)):
            with builder.loop(stop, first, unit) as count, contextlib.ExitStack() as otherwise:
                if unit > 1 and self.variant.mode == "dense":
                    labels_differ = self._unless_one_group(self._moved(start, steps, count), steps)
                    otherwise.enter_context(builder.when(labels_differ))
                places = [self._moved(start, steps, builder.binary("add", count, ahead)) for ahead in range(unit)]
                groups = list(map(self._group, places))
                for place, (group, is_wanted) in zip(places, groups, strict=True):
                    pairs = zip(self._pointers(self._cell(place, group)), spare, strict=True)
                    pointers = [builder.select(is_wanted, own, other) for own, other in pairs]
                    self._merge_into(on, pointers, self._single(on, place, steps[-1]))
