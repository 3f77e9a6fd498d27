"""Sorting many short lines at once, one in each lane of a vector.

A *tile* holds the keys of as many lines as there are lanes, with a vector for each place. It is filled from any layout,
sorted by a network while it is in the cache, and emptied of just what is wanted.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Cell, Value, constant
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache, host
from lazyops_scheduler.kernels.llvm.ordering import keys
from lazyops_scheduler.kernels.llvm.ordering.keys import WIDE, integer
from lazyops_scheduler.kernels.llvm.ordering.networks import GROUP, SKEW, merging_pairs, network, sorting_pairs
from lazyops_scheduler.kernels.llvm.routines import Routine, aligned_bytes, lanes_of, run
from lazyops_scheduler.kernels.reducers.base import DOUBLE
from lazyops_scheduler.program import Block, DType

_LONGEST = {2: 32, 4: 128, 8: 2**13, 16: 2**14}
"""By the number of lanes. A network's work grows faster than a quicksort's, and its tile leaves the cache."""
_PLACE_BYTES = 384
"""For each place of a line: two tiles, and its share of the network."""
_LEAST_TILES = 2
_ARRAYS = 3
"""The lines, the result for each of their places, and a number for each line."""
_TILES_AHEAD = 2
"""How far ahead lines are fetched into the cache."""
_MOST_INSERTED = 8
"""So few places at one end of a line are found sooner by insertion than by sorting all of it."""

Layout = Literal["across", "along", "scattered"]
"""Whether neighbouring lines, the places of a line, or neither, are next to each other in memory."""


def suits(lines: Block, positions: bool = False) -> bool:
    """Return whether an array's lines are short enough, and many enough, to be sorted here."""
    if lines.ndim < 2 or not lines.size or not keys.compiles(lines.dtype):
        return False
    lanes, longest = lanes_of(WIDE if positions else keys.narrowest(lines.dtype)), max(lines.shape[:-1])
    is_many = longest >= lanes and math.prod(lines.shape[:-1]) >= _LEAST_TILES * lanes
    return is_many and lines.shape[-1] <= _LONGEST[lanes]


def workspace(lines: int, length: int) -> int:
    """Return the most bytes that sorting some lines here takes, besides the result."""
    is_used = lines >= _LEAST_TILES * min(_LONGEST) and length <= max(_LONGEST.values())
    return _PLACE_BYTES * length + 8 * lines if is_used else 0


def sort(lines: Block, out: Block | None = None) -> tuple[Block, bool]:
    """Return the lines sorted, in `out` if there is one, and whether they have a -0.0. It is put before 0.0."""
    out = _laid_out_as(lines, lines.shape[-1], lines.dtype) if out is None else out
    return out, bool(_call(_sorting, keys.narrowest(lines.dtype), (lines, out, out)))


def order(lines: Block, places: range, later_first: bool = False, out: Block | None = None) -> Block:
    """Return the positions that a stable sort puts at consecutive places. With `later_first`, ties are reversed."""
    out = _laid_out_as(lines, len(places), WIDE) if out is None else out
    bits = (lines.shape[-1] - 1).bit_length()
    doubts = _laid_out_as(lines, 1, np.dtype(np.uint8))
    # Wide keys lose bits, and only a whole sort shows whether that mattered.
    is_few = lines.itemsize < 8 and len(places) <= min(_MOST_INSERTED, lines.shape[-1] // 4)
    end = 0
    if is_few and places.start == 0:
        end = len(places)
    elif is_few and places.stop == lines.shape[-1]:
        end = -len(places)
    flipped_bits = 2**bits - 1 if later_first else 0
    if _call(_ordering, WIDE, (lines, out, doubts), places.start, bits, flipped_bits, end=end):
        again = np.nonzero(doubts[..., 0])
        found = np.argsort(lines[again][:, :: -1 if later_first else 1], kind="stable")[:, places.start : places.stop]
        out[again] = lines.shape[-1] - 1 - found if later_first else found
    return out


def mean_ranks(lines: Block) -> tuple[Block, Block | None]:
    """Return each element's rank from 1, or NaN if it is NaN, and perhaps a mask of the lines where that failed."""
    out, doubts = _laid_out_as(lines, lines.shape[-1], DOUBLE), _laid_out_as(lines, 1, np.dtype(np.uint8))
    failed = _call(_ordering, WIDE, (lines, out, doubts), 0, (lines.shape[-1] - 1).bit_length(), 0)
    return out, doubts[..., 0] > 0 if failed else None


def at_ranks(lines: Block, ranks: Block) -> tuple[Block, Block]:
    """Return some elements of each sorted line, and how many of it are not NaN: it takes that row of `ranks`."""
    found = _laid_out_as(lines, ranks.shape[1], lines.dtype, across=True)
    counts = _laid_out_as(lines, 1, WIDE, across=True)
    ranks = np.ascontiguousarray(ranks, WIDE)
    _call(_picking, keys.narrowest(lines.dtype), (lines, found, counts), ranks.ctypes.data)
    return found, counts


def _laid_out_as(lines: Block, length: int, dtype: DType, across: bool = False) -> Block:
    """Return new lines of some length, whose axes lie in memory in the same order."""
    strides = [*lines.strides[:-1], math.inf if across else lines.strides[-1]]
    axes = sorted(range(lines.ndim), key=lambda axis: -abs(strides[axis]))
    shape = (*lines.shape[:-1], length)
    return np.empty([shape[axis] for axis in axes], dtype).transpose(np.argsort(axes).tolist())


class _Form(NamedTuple):
    """All that the code depends on."""

    dtypes: tuple[DType, ...]
    layouts: tuple[Layout, ...]
    keys: DType
    group: int
    end: int
    """If only the first few places need to be in order, how many. Negative for the last few."""


def _call(
    make: Callable[[_Form], MachineCode], key: DType, arrays: Sequence[Block], *numbers: int, end: int = 0
) -> int:
    lanes, length, vector = lanes_of(key), arrays[0].shape[-1], host().vector_bits // 8
    (inner, steps), outer = _loops(arrays, lanes)
    offsets = np.zeros((1, _ARRAYS), WIDE)
    for count, strides in outer:
        offsets = (np.arange(count)[:, None, None] * np.array(strides) + offsets).reshape(-1, _ARRAYS)
    layouts = tuple(_layout(array, step, lanes) for array, step in zip(arrays, steps, strict=True))
    code = make(_Form(tuple(array.dtype for array in arrays), layouts, key, min(length, GROUP), end))
    groups, unsorted, padding = network(length)
    tiles = aligned_bytes(2 * (padding + 2) * vector).reshape(2, -1)
    shapes = [
        number
        for array, step in zip(arrays, steps, strict=True)
        for number in (array.shape[-1], array.strides[-1], step)
    ]
    sizes = len(offsets), inner, len(groups), unsorted, padding
    return run(code, (*sizes, *shapes, *numbers), (*arrays, offsets, groups, *tiles))


_Loop = tuple[int, list[int]]
"""A length, and the stride of each array."""


def _loops(arrays: Sequence[Block], lanes: int) -> tuple[_Loop, list[_Loop]]:
    """Return the loop over lines that goes across the lanes, and the others from the inside out."""
    lines, loops = arrays[0], list[_Loop]()
    for axis in sorted(range(lines.ndim - 1), key=lambda axis: abs(lines.strides[axis])):
        length, strides = lines.shape[axis], [array.strides[axis] for array in arrays]
        if loops and strides == [stride * loops[-1][0] for stride in loops[-1][1]]:
            loops[-1] = loops[-1][0] * length, loops[-1][1]
        elif length > 1:
            loops.append((length, strides))
    return loops.pop(next(at for at, (length, _) in enumerate(loops) if length >= lanes)), loops


def _layout(array: Block, step: int, lanes: int) -> Layout:
    if step == array.itemsize:
        return "across"
    return "along" if array.strides[-1] == array.itemsize and array.shape[-1] >= lanes else "scattered"


class _Lines(NamedTuple):
    """The lines of one array that a tile stands for."""

    start: Value
    length: Value
    along: Value
    across: Value
    element: str
    layout: Layout


class _Tiles(Routine):
    """A routine that goes through its arrays a tile at a time."""

    def __init__(self, form: _Form, numbers: int) -> None:
        """Its arguments are those that `_call` packs, which end with so many `numbers` of the routine's own."""
        super().__init__(5 + 3 * _ARRAYS + numbers, _ARRAYS + 4)
        self.form, self.lanes, self.element = form, lanes_of(form.keys), integer(form.keys)
        self._outer, self._inner, self._group_count, self._unsorted, padding, *rest = self.numbers
        self._shapes = [rest[3 * at : 3 * at + 3] for at in range(_ARRAYS)]
        self.length, self.own_numbers = self._shapes[0][0], rest[3 * _ARRAYS :]
        self._offsets, self._groups, self.tile, self.second_tile = self.arrays[_ARRAYS:]
        self.store(self._row(self.tile, padding), np.iinfo(form.keys).max)

    @contextmanager
    def each_tile(self) -> Iterator[list[_Lines]]:
        """The last tile overlaps the one before it, so that all are full."""
        with self.loop(self._outer) as turn, self.loop(self._inner, 0, self.lanes) as line:
            first = self.intrinsic("smin", line, self.binary("sub", self._inner, self.lanes))
            offsets, found = self.offset(self._offsets, self.binary("mul", turn, _ARRAYS), "i64"), []
            for at, (dtype, layout) in enumerate(zip(self.form.dtypes, self.form.layouts, strict=True)):
                length, along, across = self._shapes[at]
                start = self.stepped(self.offset(self.arrays[at], self.item(offsets, at)), first, across)
                found.append(_Lines(start, length, along, across, integer(dtype), layout))
            yield found

    def _row(self, tile: Value, row: Value) -> Cell:
        return self.at(tile, self.binary("mul", row, self.lanes), self.element, self.lanes)

    def place(self, place: Value, tile: Value | None = None) -> Cell:
        """Return the vector that a tile has for one place of its lines."""
        return self._row(tile or self.tile, self.binary("add", place, self.binary("lshr", place, SKEW)))

    def gathered(self, places: Sequence[Value], tile: Value | None = None) -> Value:
        """Return a different place of each line."""
        rows = [self.place(place, tile).pointer for place in places]
        return self.vector([self.item(row, lane, self.element) for lane, row in enumerate(rows)])

    def scalars(self, vector: Value) -> list[Value]:
        return [self.lane(vector, lane) for lane in range(self.lanes)]

    def _pointers(self, lines: _Lines, place: Value) -> list[Value]:
        first = self.stepped(lines.start, place, lines.along)
        if lines.layout == "across":
            return [first]
        return [self.stepped(first, constant(lane), lines.across) for lane in range(self.lanes)]

    @contextmanager
    def _each_step(self, lines: _Lines) -> Iterator[tuple[list[Value], list[Value]]]:
        """Go through some lines, with the places that each step takes and where they are. Steps may overlap."""
        count = self.lanes if lines.layout == "along" else 1
        with self.loop(lines.length, 0, count) as place:
            first = self.intrinsic("smin", place, self.binary("sub", lines.length, count)) if count > 1 else place
            pointers = self._pointers(lines, first)
            ahead = self.binary("mul", lines.across, self.lanes * (1 if count > 1 else _TILES_AHEAD))
            for pointer in pointers if count > 1 else pointers[:1]:
                self.prefetch(self.offset(pointer, ahead), nearness=2)
            yield [self.binary("add", first, at) for at in range(count)], pointers

    def read(self, lines: _Lines, key_of: Callable[[Value], Value]) -> Iterator[tuple[Value, Value]]:
        """Yield places with their keys, from within a loop over all of them."""
        with self._each_step(lines) as (places, pointers):
            if lines.layout == "scattered":
                loaded = [self.vector([self.load(Cell(pointer, lines.element)) for pointer in pointers])]
            else:
                loaded = [self.load(Cell(pointer, lines.element, self.lanes)) for pointer in pointers]
            vectors = list(map(key_of, loaded))
            yield from zip(places, self.transposed(vectors) if len(vectors) > 1 else vectors, strict=True)

    def write(
        self, lines: _Lines, vector_at: Callable[[Value], Value], bits_of: Callable[[Value], Value] | None = None
    ) -> None:
        with self._each_step(lines) as (places, pointers):
            vectors: Sequence[Value] = list(map(vector_at, places))
            vectors = self.transposed(vectors) if len(vectors) > 1 else vectors
            vectors = list(map(bits_of, vectors)) if bits_of else vectors
            values = self.scalars(vectors[0]) if lines.layout == "scattered" else vectors
            for pointer, value in zip(pointers, values, strict=True):
                self.store(Cell(pointer, value.element, value.lanes), value)

    def sort(self) -> None:
        if self.form.end:
            self._insert(abs(self.form.end), self.form.end > 0)
            return
        if self.form.group < GROUP:
            self._compare(sorting_pairs(self.form.group), lambda at, _: constant(at))
            return
        phases = (constant(0), self._unsorted, sorting_pairs), (self._unsorted, self._group_count, merging_pairs)
        for first, stop, pairs in phases:
            with self.loop(stop, first) as group:
                rows = self.offset(self._groups, self.binary("mul", group, 2 * GROUP), "i16")
                self._compare(pairs(GROUP), functools.partial(self._listed, rows))

    def _insert(self, count: int, least: bool) -> None:
        """Pass each place down the best so far, and then put those at their end."""
        bounds = np.iinfo(self.form.keys)
        better, worse = ("smin", "smax") if least else ("smax", "smin")
        worst = constant(bounds.max if least else bounds.min, self.element, self.lanes)
        best = [self.variable(worst) for _ in range(count)]
        with self.loop(self.length) as place:
            key = self.load(self.place(place))
            for cell in best:
                held = self.load(cell)
                self.store(cell, self.intrinsic(better, held, key))
                key = self.intrinsic(worse, held, key)
        for at, cell in enumerate(best):
            self.store(self.place(constant(at) if least else self.binary("sub", self.length, 1 + at)), self.load(cell))

    def _listed(self, rows: Value, at: int, stored: bool) -> Value:
        return self.convert("zext", self.item(rows, at + GROUP * stored, "i16"), "i64")

    def _compare(self, pairs: Iterable[tuple[int, int]], row: Callable[[int, bool], Value]) -> None:
        held = [self.load(self._row(self.tile, row(at, False))) for at in range(self.form.group)]
        for low, high in pairs:
            held[low], held[high] = (self.intrinsic(name, held[low], held[high]) for name in ("smin", "smax"))
        for at, vector in enumerate(held):
            self.store(self._row(self.tile, row(at, True)), vector)


@code_cache
def _sorting(form: _Form) -> MachineCode:
    routine, dtype = _Tiles(form, 0), form.dtypes[0]
    zeros = keys.NegativeZeros(routine, dtype, routine.lanes)
    with routine.each_tile() as (lines, out, _):
        for place, key in routine.read(lines, zeros.key_of):
            routine.store(routine.place(place), key)
        routine.sort()
        routine.write(out, lambda at: routine.load(routine.place(at)), lambda key: keys.bits_of(routine, key, dtype))
    zeros.report()
    return routine.compiled()


@code_cache
def _picking(form: _Form) -> MachineCode:
    routine, dtype = _Tiles(form, 1), form.dtypes[0]
    ranks = routine.convert("inttoptr", routine.own_numbers[0], "ptr")
    gap, lanes = keys.gap_key(dtype), routine.lanes
    with routine.each_tile() as (lines, out, counts):
        for place, key in routine.read(lines, lambda bits: keys.key_of(routine, bits, dtype, form.keys, True)):
            routine.store(routine.place(place), key)
        routine.sort()
        fewest = routine.variable(routine.length)
        own = routine.variable(routine.splat(routine.convert("trunc", routine.length, routine.element), lanes))
        if gap is not None:

            def last_are_gaps() -> Value:
                last = routine.intrinsic("smax", routine.binary("sub", routine.load(fewest), 1), 0)
                return routine.compare("eq", routine.load(routine.place(last)), gap)

            def has_more_gaps() -> Value:
                ends_in_gap = routine.any(last_are_gaps())
                return routine.binary("and", ends_in_gap, routine.compare("sgt", routine.load(fewest), 0))

            with routine.loop_while(has_more_gaps):
                routine.increment(own, routine.convert("sext", last_are_gaps(), routine.element))
                routine.increment(fewest, -1)
        each = routine.convert("zext", routine.load(own), "i64")
        routine.write(counts, lambda _: each)

        def picked(column: Value) -> Value:
            def rank(count: Value) -> Value:
                return routine.item(ranks, routine.binary("add", routine.binary("mul", count, out.length), column))

            found = routine.variable(routine.load(routine.place(rank(routine.length))))
            with routine.when(routine.compare("slt", routine.load(fewest), routine.length)):
                routine.store(found, routine.gathered(list(map(rank, routine.scalars(each)))))
            return routine.load(found)

        routine.write(out, picked, lambda key: keys.bits_of(routine, key, dtype))
    return routine.compiled()


@code_cache
def _ordering(form: _Form) -> MachineCode:
    """Sort each key with its position in the bits below it. The status is 1 if that put any line in doubt.

    It writes positions, or else ranks if the result is of doubles.
    """
    routine, dtype = _Tiles(form, 3), form.dtypes[0]
    first, lanes = routine.own_numbers[0], routine.lanes
    bits, flip = (routine.splat(number, lanes) for number in routine.own_numbers[1:])
    below = routine.binary("sub", routine.binary("shl", constant(1, "i64", lanes), bits), 1)

    def pack(place: Value, key: Value) -> None:
        cell = routine.place(place)
        tie = routine.binary("xor", routine.splat(place, lanes), flip)
        routine.store(cell, routine.binary("or", key, tie))

    def position(place: Value) -> Value:
        return routine.binary("xor", routine.binary("and", routine.load(routine.place(place)), below), flip)

    with routine.each_tile() as (lines, out, doubts):
        keyed = routine.read(lines, lambda value: keys.key_of(routine, value, dtype))
        if dtype.itemsize < 8:
            for place, key in keyed:
                pack(place, routine.binary("shl", key, bits))
            routine.sort()
        else:
            # Keys give up the leading bits that their line has in common, and if need be their last bits too.
            least, most = (routine.variable(constant(bound, "i64", lanes)) for bound in (keys.MOST, keys.LEAST))
            for place, key in keyed:
                routine.store(routine.place(place, routine.second_tile), key)
                for bound, name in ((least, "smin"), (most, "smax")):
                    routine.store(bound, routine.intrinsic(name, routine.load(bound), key))
            spread = routine.binary("or", routine.binary("sub", routine.load(most), routine.load(least)), 1)
            spare = routine.call(f"llvm.ctlz.{spread.suffix}", [spread, constant(0, "i1")], "i64", lanes)
            with routine.loop(routine.length) as place:
                key = routine.load(routine.place(place, routine.second_tile))
                key = routine.binary("sub", key, routine.load(least))
                key = routine.binary("xor", routine.binary("shl", key, spare), keys.LEAST)
                pack(place, routine.binary("and", key, routine.binary("xor", below, -1)))
            routine.sort()
            lost = routine.select(routine.compare("ult", spare, bits), below, constant(0, "i64", lanes))
            wrong = _misplaced(routine, position, lost)
            routine.write(doubts, lambda _: wrong)
            routine.fail_if(routine.any(routine.compare("ne", wrong, 0)), 1)
        if form.dtypes[1] == DOUBLE:
            _rank(routine, position, bits)
            routine.write(out, lambda place: routine.load(routine.place(place, routine.second_tile)))
        else:
            routine.write(out, lambda place: position(routine.binary("add", place, first)))
    return routine.compiled()


def _rank(routine: _Tiles, position: Callable[[Value], Value], bits: Value) -> None:
    """Fill the second tile with ranks. Going up finds where each run of equal keys starts, and down where it stops."""
    dtype, lanes = routine.form.dtypes[0], routine.lanes
    previous, start, stop = (routine.variable(constant(0, "i64", lanes)) for _ in range(3))
    with routine.loop(routine.length) as place:
        own = position(place)
        if dtype.itemsize < 8:
            key = routine.binary("ashr", routine.load(routine.place(place)), bits)
        else:
            key = routine.gathered(routine.scalars(own), routine.second_tile)
        begins = routine.compare("ne", key, routine.load(previous))
        first = routine.select(begins, routine.splat(place, lanes), routine.load(start))
        routine.store(previous, key)
        routine.store(start, first)
        if (gap := keys.gap_key(dtype)) is not None:
            first = routine.select(routine.compare("eq", key, gap), -1, first)
        routine.store(routine.place(place), routine.binary("or", routine.binary("shl", first, bits), own))
    routine.store(previous, -1)
    with routine.loop(routine.length) as turn:
        end = routine.binary("sub", routine.length, turn)
        place = routine.binary("sub", end, 1)
        first = routine.binary("ashr", routine.load(routine.place(place)), bits)
        ends = routine.compare("ne", first, routine.load(previous))
        routine.store(stop, routine.select(ends, routine.splat(end, lanes), routine.load(stop)))
        routine.store(previous, first)
        twice = routine.binary("add", routine.binary("add", first, routine.load(stop)), 1)
        rank = routine.binary("fmul", routine.convert("sitofp", twice, "double"), 0.5)
        rank = routine.select(routine.compare("slt", first, 0), math.nan, rank)
        for lane, (own, value) in enumerate(zip(routine.scalars(position(place)), routine.scalars(rank), strict=True)):
            routine.store(routine.at(routine.place(own, routine.second_tile).pointer, lane, "double"), value)


def _misplaced(routine: _Tiles, position: Callable[[Value], Value], lost: Value) -> Value:
    """Return a byte for each line, which is 1 if keys that differ only in the bits that it `lost` are out of order."""
    wrong = routine.variable(constant(0, "i8", routine.lanes))
    with routine.loop(routine.length, 1) as place:
        pair = routine.binary("sub", place, 1), place
        differences = routine.binary("xor", *(routine.load(routine.place(each)) for each in pair))
        with routine.when(routine.any(routine.compare("ule", differences, lost))):
            whole = (routine.gathered(routine.scalars(position(each)), routine.second_tile) for each in pair)
            falls = routine.convert("zext", routine.compare("sgt", *whole), "i8")
            routine.store(wrong, routine.binary("or", routine.load(wrong), falls))
    return routine.load(wrong)
