"""Merging sorted vectors, two at a time, by a bitonic network on a few registers' worth of each."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Value, constant
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.ordering import keys
from lazyops_scheduler.kernels.llvm.ordering.keys import integer
from lazyops_scheduler.kernels.llvm.ordering.networks import merging_pairs
from lazyops_scheduler.kernels.llvm.routines import Routine, lanes_of, run
from lazyops_scheduler.program import Block, DType

_VECTORS = 4
"""Taken from a run in one step. Each step waits for the last, so fewer would leave the processor idle."""
_MOST_RUNS = {8: 64, 16: 64, 4: 8}
"""By the number of lanes. More runs are as quickly sorted afresh."""


def suits(dtype: DType, runs: int) -> bool:
    """Return whether so many runs are best merged here."""
    return keys.compiles(dtype) and dtype.itemsize >= 4 and runs <= _MOST_RUNS.get(lanes_of(dtype), 0)


class Merge:
    """Sorted runs of a known total length, which are copied in one by one. It holds two arrays of that length."""

    def __init__(self, dtype: DType, length: int) -> None:
        self.dtype, self.edges = dtype, [0]
        self.keys = np.empty(length + 4 * _VECTORS * lanes_of(dtype), keys.narrowest(dtype))

    def add(self, values: Block) -> bool:
        """Take in a run, unless it has a -0.0, whose place among the zeros would be lost. Return whether it did."""
        start = self.edges[-1]
        self.edges.append(start + len(values))
        return not run(_converting(self.dtype, True), (len(values),), (np.ascontiguousarray(values), self.keys[start:]))

    def values(self, wanted: slice, out: Block | None = None) -> Block:
        """Return some places of the merged runs. That may be `out`, which offers memory for them."""
        source, target, edges = self.keys, np.empty_like(self.keys), self.edges
        while len(edges) > 2:
            edges = edges if len(edges) % 2 else [*edges, edges[-1]]
            for middle in range(1, len(edges), 2):
                run(_merging(source.dtype), edges[middle - 1 : middle + 2], (source, target))
            source, target, edges = target, source, edges[::2]
        found = np.ascontiguousarray(source[: edges[-1]][wanted])
        out = out if out is not None and out.flags.c_contiguous else found.view(self.dtype)
        run(_converting(self.dtype, False), (len(found),), (found, out))
        return out


@code_cache
def _converting(dtype: DType, to_keys: bool) -> MachineCode:
    routine, element = Routine(1, 2), integer(dtype)
    (size,), (source, target) = routine.numbers, routine.arrays
    zeros = keys.NegativeZeros(routine, dtype, lanes_of(dtype))
    for at, lanes in routine.vectors(size, lanes_of(dtype)):
        x = routine.load(routine.at(source, at, element, lanes))
        cell = routine.at(target, at, element, lanes)
        routine.store(cell, zeros.key_of(x) if to_keys else keys.bits_of(routine, x, dtype))
    zeros.report()
    return routine.compiled()


@code_cache
def _merging(dtype: DType) -> MachineCode:
    """Merge two neighbouring runs into the same places of another array. It reads and writes a little past them."""
    routine, element, lanes = Routine(3, 2), integer(dtype), lanes_of(dtype)
    (start, middle, stop), (source, target) = routine.numbers, routine.arrays
    step = _VECTORS * lanes

    def loaded(first: Value, end: Value) -> list[Value]:
        left = routine.intrinsic("smin", routine.binary("sub", end, first), step)
        left = routine.splat(routine.convert("trunc", left, element), lanes)
        vectors = []
        for skip in range(0, step, lanes):
            vector = routine.load(routine.at(source, routine.binary("add", first, skip), element, lanes))
            is_past = routine.compare("sge", routine.ramp(constant(skip, element), lanes), left)
            vectors.append(routine.select(is_past, np.iinfo(dtype).max, vector))
        return vectors

    kept = list(map(routine.variable, loaded(start, middle)))
    cursors = [routine.variable(routine.binary("add", start, step)), routine.variable(middle)]
    with routine.loop(stop, start, step) as at:
        one, other = map(routine.load, cursors)
        is_less = routine.compare("slt", *(routine.item(source, each, element) for each in (one, other)))
        is_next = routine.binary("and", is_less, routine.compare("slt", one, middle))
        is_next = routine.binary("or", is_next, routine.compare("sge", other, stop))
        moved = routine.binary("mul", routine.convert("zext", is_next, "i64"), step)
        routine.increment(cursors[0], moved)
        routine.increment(cursors[1], routine.binary("xor", moved, step))
        fresh = loaded(routine.select(is_next, one, other), routine.select(is_next, middle, stop))
        held = [*map(routine.load, kept), *(routine.shuffle(vector, range(lanes)[::-1]) for vector in fresh[::-1])]
        held = _sorted_bitonic(routine, held)
        for skip, vector in zip(range(0, step, lanes), held, strict=False):
            routine.store(routine.at(target, routine.binary("add", at, skip), element, lanes), vector)
        for cell, vector in zip(kept, held[_VECTORS:], strict=True):
            routine.store(cell, vector)
    return routine.compiled()


def _sorted_bitonic(routine: Routine, vectors: Sequence[Value]) -> list[Value]:
    held, lanes = list(vectors), vectors[0].lanes
    for low, high in merging_pairs(len(held)):
        held[low], held[high] = (routine.intrinsic(name, held[low], held[high]) for name in ("smin", "smax"))
    # Interleaving two vectors lines up the lanes that are half a vector apart, and enough rounds of it undo each other.
    halves = [[lane // 2 + lanes * (lane % 2) + skip for lane in range(lanes)] for skip in (0, lanes // 2)]
    for first, turn in itertools.product(range(0, len(held), 2), range(lanes.bit_length())):
        pair = [routine.shuffle(held[first], picks, held[first + 1]) for picks in halves]
        is_last = turn == lanes.bit_length() - 1
        held[first : first + 2] = pair if is_last else [routine.intrinsic(name, *pair) for name in ("smin", "smax")]
    return held
