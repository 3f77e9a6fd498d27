"""Putting lines in order one after another, for those that are too long or too few to share vectors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Cell, Value, constant
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.ordering import merges
from lazyops_scheduler.kernels.llvm.ordering.compaction import each_true
from lazyops_scheduler.kernels.llvm.ordering.keys import (
    LEAST,
    WIDE,
    gap_key,
    integer,
    key_of,
    load_key,
    narrowest,
    wide_keys,
)
from lazyops_scheduler.kernels.llvm.routines import Routine, lanes_of, run
from lazyops_scheduler.program import Block, DType

ORDER_BYTES = 32
"""The most that `stable_order` holds for each element, its result included."""
_UNROLLED = 8


def stable_order(data: Block, runs: Sequence[int] = ()) -> Block:
    """Return the positions that stably sort the last axis. A vector may come with the edges of its sorted `runs`."""
    length = data.shape[-1]
    keys = wide_keys(data).reshape(-1, length)
    # NumPy sorts integers many times as fast as it finds their order. So sort each key with its position below it.
    low, bits = keys.min(), (length - 1).bit_length()
    dropped = max((int(keys.max()) - int(low)).bit_length() + bits - 64, 0)
    packed: Block = np.subtract(keys, low, out=None if dropped else keys).view(np.uint64)
    if dropped:
        packed >>= dropped
    packed <<= bits
    packed |= np.arange(length, dtype=np.uint64)
    if runs and merges.suits(packed.dtype, len(runs) - 1):
        merge = merges.Merge(packed.dtype, length)
        for start, stop in itertools.pairwise(runs):
            merge.add(packed[0, start:stop])
        merge.values(slice(None), packed[0])
        del merge
    else:
        packed.sort()
    packed &= (1 << bits) - 1
    order = packed.view(np.int64)
    if dropped:  # Keys that differ only in the dropped bits may be out of order, which a merge sort soon mends.
        keys = along_lines(keys, order)
        (unsorted,) = np.nonzero((keys[:, 1:] < keys[:, :-1]).any(axis=1))
        for line in unsorted:
            order[line] = order[line].take(keys[line].argsort(kind="stable"), mode="clip")
    return order.reshape(data.shape)


def along_lines(lines: Block, positions: Block, out: Block | None = None) -> Block:
    """Return `take_along_axis` along the second of two axes, for positions that are known to be in range.

    One vector of them may serve every line. `out` must be contiguous.
    """
    positions, count = np.ascontiguousarray(positions, WIDE), positions.shape[-1]
    out = np.empty((len(lines), count), lines.dtype) if out is None else out
    listed = count if positions.ndim == 2 else 0
    run(_taking(lines.itemsize), (len(lines), count, listed, *lines.strides), (lines, positions, out))
    return out


@code_cache
def _taking(itemsize: int) -> MachineCode:
    routine, element = Routine(5, 3), f"i{8 * itemsize}"
    (lines, count, listed, down, across), (values, positions, out) = routine.numbers, routine.arrays
    with routine.loop(lines) as line:
        own = routine.stepped(values, line, down)
        places = routine.offset(positions, routine.binary("mul", line, listed), "i64")
        taken, following = routine.offset(out, routine.binary("mul", line, count), element), routine.offset(own, down)
        for first, lanes in routine.vectors(count, _UNROLLED):
            # Positions may jump about, which hides from the processor that the next line will be wanted.
            routine.prefetch(routine.stepped(following, first, across), nearness=2)
            for at in (routine.binary("add", first, ahead) for ahead in range(lanes or 1)):
                value = routine.load(Cell(routine.stepped(own, routine.item(places, at), across), element))
                routine.store(routine.at(taken, at, element), value)
    return routine.compiled()


def mean_ranks(lines: Block) -> Block:
    """Return each element's rank from 1 along the second of two axes, or NaN for NaN. Ties get the mean of theirs."""
    lines, ranks = np.ascontiguousarray(lines), np.empty(lines.shape)
    run(_ranking(lines.dtype), lines.shape, (lines, stable_order(lines), ranks))
    return ranks


@code_cache
def _ranking(dtype: DType) -> MachineCode:
    """Go through each line in its order, and rank a run of equal keys once it ends."""
    routine, gap = Routine(2, 3), gap_key(dtype)
    lines, length = routine.numbers
    with routine.loop(lines) as line:
        values, order, ranks = (
            routine.offset(array, routine.binary("mul", line, length), element)
            for array, element in zip(routine.arrays, (integer(dtype), "i64", "double"), strict=True)
        )

        def key_at(place: Value) -> Value:
            return load_key(routine, routine.offset(values, routine.item(order, place), integer(dtype)), dtype)

        start, previous = routine.variable(constant(0)), routine.variable(key_at(constant(0)))
        with routine.loop(routine.binary("add", length, 1), 1) as stop:
            key, first = key_at(routine.intrinsic("smin", stop, routine.binary("sub", length, 1))), routine.load(start)
            differs = routine.compare("ne", key, routine.load(previous))
            with routine.when(routine.binary("or", differs, routine.compare("eq", stop, length))):
                twice = routine.binary("add", routine.binary("add", first, stop), 1)
                rank = routine.binary("fmul", routine.convert("sitofp", twice, "double"), 0.5)
                if gap is not None:
                    rank = routine.select(routine.compare("eq", routine.load(previous), gap), np.nan, rank)
                with routine.loop(stop, first) as place:
                    routine.store(routine.at(ranks, routine.item(order, place), "double"), rank)
                routine.store(start, stop)
                routine.store(previous, key)
    return routine.compiled()


def first_in_order(lines: Block, count: int, descending: bool) -> Block:
    """Return the positions of the first `count` of each line's stable sort. Lines must be at least that long."""
    found, best = np.empty((len(lines), count), np.int64), np.full((2, count + 1), LEAST)
    code = _inserting(lines.dtype, abs(lines.strides[1]) == lines.itemsize)
    flipped_bits = -1 if descending else 0
    run(code, (*lines.shape, *lines.strides, count, flipped_bits), (lines, found, *best))
    return found


@code_cache
def _inserting(dtype: DType, is_dense: bool) -> MachineCode:
    """Keep the best so far in order, after one that nothing beats. Most elements are only compared with the last."""
    routine, narrow = Routine(6, 4), narrowest(dtype)
    (lines, length, down, across, count, flip), (values, found, *best) = routine.numbers, routine.arrays
    lanes = 2 * lanes_of(narrow)

    def key_at(pointer: Value, width: int = 0) -> Value:
        key = key_of(routine, routine.load(Cell(pointer, integer(dtype), width)), dtype, narrow)
        flips = routine.convert("trunc", flip, key.element)
        return routine.binary("xor", key, routine.splat(flips, width))

    def consider(own: Value, position: Value) -> None:
        key = routine.convert("sext", key_at(routine.stepped(own, position, across)), "i64")
        has_room = routine.compare("slt", position, count)
        with routine.when(routine.binary("or", has_room, routine.compare("slt", key, routine.item(best[0], count)))):
            free = routine.variable(routine.intrinsic("smin", routine.binary("add", position, 1), count))

            def before(array: Value) -> Value:
                return routine.item(array, routine.binary("sub", routine.load(free), 1))

            with routine.loop_while(lambda: routine.compare("sgt", before(best[0]), key)):
                for array in best:
                    routine.store(routine.at(array, routine.load(free)), before(array))
                routine.increment(free, -1)
            for array, value in zip(best, (key, position), strict=True):
                routine.store(routine.at(array, routine.load(free)), value)

    with routine.loop(lines) as line:
        own = routine.stepped(values, line, down)
        head = length
        if is_dense:  # Whole vectors follow a head, which holds at least the first `count`.
            head = routine.binary("sub", length, routine.binary("and", routine.binary("sub", length, count), -lanes))
        with routine.loop(head) as position:
            consider(own, position)
        with routine.loop(length, head, lanes) as first:
            is_backward = routine.compare("slt", across, 0)
            lowest = routine.binary("add", first, routine.select(is_backward, lanes - 1, constant(0)))
            worst = routine.convert("trunc", routine.item(best[0], count), integer(narrow))
            candidates = key_at(routine.stepped(own, lowest, across), lanes)
            better = routine.compare("slt", candidates, routine.splat(worst, lanes))
            with routine.when(routine.any(better)):
                in_turn = routine.select(is_backward, routine.shuffle(better, range(lanes)[::-1]), better)
                with each_true(routine, in_turn, first) as position:
                    consider(own, position)
        row = routine.offset(found, routine.binary("mul", line, count), "i64")
        with routine.loop(count) as place:
            routine.store(routine.at(row, place), routine.item(best[1], routine.binary("add", place, 1)))
    return routine.compiled()
