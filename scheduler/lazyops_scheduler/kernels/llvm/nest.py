"""The loops around the body, and the states that they carry. `loop_order` describes the table that drives them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lazyops_scheduler.kernels.llvm import folds, jit, loop_order, memory, tiles
from lazyops_scheduler.kernels.llvm.body import MOST_LANES, Body
from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, constant, stored_element
from lazyops_scheduler.kernels.llvm.folds import LaneFold, Parts
from lazyops_scheduler.kernels.llvm.loop_order import Variant
from lazyops_scheduler.kernels.llvm.memory import Row, Span
from lazyops_scheduler.kernels.reducers.sums import PLAIN_ADDITIONS
from lazyops_scheduler.program import Program

_TABLE, _POINTERS, _SCALARS = Value("%table", "ptr"), Value("%pointers", "ptr"), Value("%scalars", "ptr")
_STRIP_BYTES = 2**14  # of states, which are to stay in the first-level cache
_STRETCH = 2**15  # elements between looks at whether the answer is known
_CARRY = ("double", "double")  # a compensated sum's total and error


class Scratch:
    """The layout of the memory in which states are kept: a strip for each part, and two more for a compensated sum."""

    def __init__(self, program: Program) -> None:
        self.folds = [LaneFold(kind, program.instructions[value].dtype) for kind, value in program.reductions]
        state_bytes = sum(fold.reducer.itemsize for fold in self.folds)
        self.strip = max(_STRIP_BYTES // max(state_bytes, 8) // MOST_LANES, 2) * MOST_LANES
        self.pitch = self.strip * 8 + 192  # so that strips do not fall in the same cache sets
        self.starts = [0]
        for fold in self.folds:
            strips = len(fold.elements) + (len(_CARRY) if fold.compensated else 0)
            self.starts.append(self.starts[-1] + self.pitch * strips)
        self.nbytes = self.starts[-1]


def can_merge(variant: Variant, reductions: Sequence[LaneFold]) -> bool:
    """Say whether a segment's code can merge its states into those of earlier blocks, saving a pass over them."""
    is_plain = all(len(fold.elements) == 1 for fold in reductions)
    return bool(reductions) and is_plain and not variant.reduces_lanes and variant.accesses[-1] == "unit"


def compile_nest(program: Program, variant: Variant) -> jit.MachineCode:
    """Compile a segment.

    Its function takes the table; the addresses of the inputs, the outputs, the states' parts and the scratch memory,
    followed by a word that says whether to merge into the states; and the scalars, packed end to end.
    """
    ir = Builder()
    (_LaneNest if variant.reduces_lanes else _StripNest)(ir, program, variant).emit()
    return jit.MachineCode(ir.module(jit.ENTRY, (_TABLE, _POINTERS, _SCALARS)), ir.symbols)


class _Position(NamedTuple):
    """Where a walk stands: its rows, and how far it is along the innermost of its axes."""

    rows: list[Row]
    step: Value
    steps: Value


class _Nest:
    def __init__(self, ir: Builder, program: Program, variant: Variant) -> None:
        self.ir = ir
        self.scratch = Scratch(program)
        self.folds = self.scratch.folds
        self.sums = [position for position, fold in enumerate(self.folds) if fold.compensated]
        self.accesses = variant.accesses
        self.body = Body(ir, program, variant, self.folds, _SCALARS)
        dtypes = [*self.body.input_dtypes, *(program.instructions[value].dtype for value in program.outputs)]
        self.swept = len(dtypes)  # the inputs and outputs come before the states' parts
        self.elements = [*map(stored_element, dtypes), *(element for fold in self.folds for element in fold.elements)]
        self.length = ir.item(_TABLE, loop_order.LENGTH)
        streams = len(self.elements)
        self.strides = [ir.item(_TABLE, loop_order.STRIDES + stream) for stream in range(streams)]
        self.pitches = [ir.item(_TABLE, loop_order.STRIDES + streams + stream) for stream in range(streams)]
        self.memory = ir.item(_POINTERS, len(self.elements), "ptr")
        self.merging = ir.item(_POINTERS, len(self.elements) + 1) if can_merge(variant, self.folds) else None

    def emit(self) -> None:
        ir = self.ir
        pointers = [ir.item(_POINTERS, stream, "ptr") for stream in range(len(self.elements))]
        with self.walk(ir.offset(_TABLE, loop_order.STRIDES + 2 * len(pointers), "i64"), pointers) as (rows, _, _):
            self.emit_inner(rows[: self.swept], rows[self.swept :])

    def emit_inner(self, arrays: Sequence[Row], states: Sequence[Row]) -> None:
        """Emit all that happens at one position of the outer axes."""
        raise NotImplementedError

    @contextmanager
    def walk(self, group: Value, pointers: Sequence[Value]) -> Iterator[_Position]:
        """Loop over a group of axes in C order, giving the rows that start at each position."""
        ir = self.ir
        innermost = ir.offset(group, loop_order.GROUP_HEADER, "i64")
        strides = [ir.item(innermost, 1 + stream) for stream in range(len(pointers))]
        with ir.loop(ir.item(group, 0)) as number:
            rest = ir.variable(number)
            starts = [ir.variable(pointer) for pointer in pointers]
            with ir.loop(ir.item(group, 1)) as depth:
                axis = ir.offset(innermost, ir.binary("mul", ir.binary("add", depth, 1), 1 + len(self.elements)), "i64")
                length = ir.item(axis, 0)
                steps = ir.binary("urem", ir.load(rest), length)
                ir.store(rest, ir.binary("udiv", ir.load(rest), length))
                for stream, start in enumerate(starts):
                    ir.store(start, ir.offset(ir.load(start), ir.binary("mul", steps, ir.item(axis, 1 + stream))))
            count = ir.item(innermost, 0)
            with ir.loop(count) as step:
                rows = map(Row, map(ir.load, starts), self.strides, self.elements, self.accesses, self.pitches)
                yield _Position(list(rows), step, count)
                for start, stride in zip(starts, strides, strict=True):
                    ir.store(start, ir.offset(ir.load(start), stride))

    @contextmanager
    def walk_inner(self, arrays: Sequence[Row]) -> Iterator[_Position]:
        group = self.ir.offset(_TABLE, self.ir.item(_TABLE, loop_order.INNER_GROUP), "i64")
        with self.walk(group, [row.start for row in arrays]) as position:
            yield position

    def cells(self, position: int, offset: Value | int, lanes: int) -> list[Cell]:
        """Return a reduction's parts, and then its carry, at an offset along their strips."""
        fold, cells = self.folds[position], []
        carry = _CARRY if fold.compensated else ()
        for place, element in enumerate([*fold.elements, *carry]):
            strip = self.ir.offset(self.memory, self.scratch.starts[position] + place * self.scratch.pitch)
            cells.append(Cell(self.ir.offset(strip, offset, element), element, lanes))
        return cells

    @contextmanager
    def when_sums_are_due(self, additions: Value) -> Iterator[Value]:
        """Run the body after every so many additions, telling it whether this is the first time."""
        with self.ir.when(self.ir.compare("eq", self.ir.binary("urem", additions, PLAIN_ADDITIONS), 0)):
            yield self.ir.compare("eq", additions, PLAIN_ADDITIONS)


class _StripNest(_Nest):
    """The vector axis is kept. It is cut into strips, whose states stay in scratch memory while the inner axes run."""

    def emit_inner(self, arrays: Sequence[Row], states: Sequence[Row]) -> None:
        ir, strip = self.ir, self.ir.item(_TABLE, loop_order.STRIP)
        with ir.loop(self.length, step=strip) as start:
            stop = ir.intrinsic("smin", ir.binary("add", start, strip), self.length)
            count = ir.binary("sub", stop, start)
            for fold, cells in self.along_strip(range(len(self.folds)), count):
                for cell, number in zip(cells, fold.reducer.identity(), strict=False):
                    ir.store(cell, number)
            passed = ir.variable(constant(0))
            with self.walk_inner(arrays) as position:
                self.sweep(self.through_tiles(position, start, stop), start, stop, ir.load(passed))
                additions = ir.increment(passed, 1)
                if self.sums:
                    with self.when_sums_are_due(additions) as first:
                        for _, (recent, *carry) in self.along_strip(self.sums, count):
                            folds.absorb(ir, recent, carry, first)
            if self.sums:
                with ir.when(ir.compare("sge", ir.load(passed), PLAIN_ADDITIONS)):
                    for _, (recent, *carry) in self.along_strip(self.sums, count):
                        folds.release(ir, recent, carry)
            if self.folds:
                self.store_states(states, start, stop)

    def through_tiles(self, position: _Position, start: Value, stop: Value) -> list[Row]:
        """Return the rows, with those of tiled inputs replaced by their copies in scratch memory."""
        rows = list(position.rows)
        for number, stream in enumerate(stream for stream, access in enumerate(self.accesses) if access == "tiled"):
            tile = self.ir.offset(self.memory, number * loop_order.TILE_BYTES)
            rows[stream] = tiles.tiled_row(self.ir, rows[stream], tile, position.step, position.steps, start, stop)
        return rows

    def along_strip(self, positions: Sequence[int], count: Value) -> Iterator[tuple[LaneFold, list[Cell]]]:
        """Open a loop along the strips, and give the cells of each of these reductions inside it."""
        if positions:
            with self.ir.loop(count, step=self.body.narrow) as offset:
                for position in positions:
                    yield self.folds[position], self.cells(position, offset, self.body.narrow)

    def parts(self, position: int, start: Value, span: Span) -> list[Cell]:
        cells = self.cells(position, self.ir.binary("sub", span.position, start), span.lanes)
        return cells[: len(self.folds[position].elements)]

    def sweep(self, rows: Sequence[Row], start: Value, stop: Value, index: Value) -> None:
        ir = self.ir

        def reduce(position: int, value: Value, span: Span) -> None:
            # Strips are whole vectors long, so the lanes past a tail need no mask.
            cells = self.parts(position, start, span)
            state = list(map(ir.load, cells))
            updated = self.folds[position].update(ir, state, value, lambda: ir.splat(index, span.lanes))
            for cell, part in zip(cells, updated, strict=True):
                ir.store(cell, part)

        self.body.sweep(rows, start, stop, reduce, after=lambda span: None)

    def store_states(self, states: Sequence[Row], start: Value, stop: Value) -> None:
        ir = self.ir
        for span in self.body.spans(start, stop):
            cells = [cell for position in range(len(self.folds)) for cell in self.parts(position, start, span)]
            if self.merging is not None:
                with ir.when(ir.compare("ne", self.merging, 0)):
                    for fold, row, cell in zip(self.folds, states, cells, strict=True):
                        ir.store(cell, *fold.combine(ir, [memory.load(ir, row, span)], [ir.load(cell)]))
            for row, cell in zip(states, cells, strict=True):
                memory.store(ir, row, span, ir.load(cell))


class _LaneNest(_Nest):
    """The vector axis is reduced. The wide loop and the tail each keep states in registers, merged at the end."""

    def emit_inner(self, arrays: Sequence[Row], states: Sequence[Row]) -> None:
        ir, widths = self.ir, (self.body.wide, self.body.narrow)
        registers = {lanes: [self.start(position, lanes) for position in range(len(self.folds))] for lanes in widths}
        additions = {lanes: ir.variable(constant(0)) for lanes in widths}
        passed = ir.variable(constant(0))

        def reduce(position: int, value: Value, span: Span) -> None:
            def index() -> Value:
                return ir.ramp(ir.binary("add", ir.load(passed), span.position), span.lanes)

            cells = registers[span.lanes][position]
            state = list(map(ir.load, cells))
            for cell, old, new in zip(cells, state, self.folds[position].update(ir, state, value, index), strict=True):
                if span.tail and not self.body.has_subtotals(position):
                    new = ir.select(span.tail.mask, new, old)
                ir.store(cell, new)

        def compensate(span: Span) -> None:
            if self.sums:
                with self.when_sums_are_due(ir.increment(additions[span.lanes], 1)) as first:
                    for position in self.sums:
                        folds.absorb(ir, registers[span.lanes][position][0], self.carry(position, span.lanes), first)

        with self.walk_inner(arrays) as (rows, _, _):
            with self.stretches(registers[self.body.wide]) as (start, stop):
                self.body.sweep(rows, start, stop, reduce, compensate)
            ir.increment(passed, self.length)
        if self.sums:
            for lanes in widths:
                with ir.when(ir.compare("sge", ir.load(additions[lanes]), PLAIN_ADDITIONS)):
                    for position in self.sums:
                        folds.release(ir, registers[lanes][position][0], self.carry(position, lanes))
        parts: list[Value] = []
        for position, fold in enumerate(self.folds):
            wide, narrow = (list(map(ir.load, registers[lanes][position])) for lanes in widths)
            parts += self.shrink(fold, fold.combine(ir, self.shrink(fold, wide, self.body.narrow), narrow), 1)
        for row, part in zip(states, parts, strict=True):
            ir.store(Cell(row.start, row.element), ir.lane(part, 0))

    @contextmanager
    def stretches(self, registers: Sequence[Sequence[Cell]]) -> Iterator[tuple[Value, Value]]:
        """Go along a row. If `any` and `all` are all that there is to find, skip what cannot change them."""
        ir = self.ir
        if not self.body.can_stop_early:
            yield constant(0), self.length
            return
        with ir.loop(self.length, step=_STRETCH) as start:
            settled = constant(True, "i1")
            for fold, (cell,) in zip(self.folds, registers, strict=True):
                settled = ir.binary("and", settled, ir.any(ir.compare("ne", ir.load(cell), *fold.reducer.identity())))
            with ir.when(ir.invert(settled)):
                yield start, ir.intrinsic("smin", ir.binary("add", start, _STRETCH), self.length)

    def start(self, position: int, lanes: int) -> list[Cell]:
        fold, lanes = self.folds[position], self.body.state_lanes(position, lanes)
        pairs = zip(fold.reducer.identity(), fold.elements, strict=True)
        return [self.ir.variable(constant(number, element, lanes)) for number, element in pairs]

    def carry(self, position: int, lanes: int) -> list[Cell]:
        offset = 0 if lanes == self.body.wide else MOST_LANES
        return self.cells(position, offset, self.body.state_lanes(position, lanes))[1:]

    def shrink(self, fold: LaneFold, state: Parts, lanes: int) -> Parts:
        """Merge the halves of a state until it has this many lanes."""
        while state[0].lanes > lanes:
            lower, upper = zip(*map(self.ir.halves, state), strict=True)
            state = fold.combine(self.ir, lower, upper)
        return state
