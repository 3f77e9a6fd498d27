"""Compiled linear interpolation across runs of NaN."""

from __future__ import annotations

import math

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Cell, Value, constant, stored_element
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.routines import Routine, run
from lazyops_scheduler.program import Block


def interpolated(lines: Block, places: Block, widest: float, limit: int) -> Block:
    """Return floats with the gaps along their last axis filled as `numpy.interp` would, from ascending `places`.

    A gap stays if it is at an end, or its neighbours lie more than `widest` apart. Only its first `limit` are filled.
    """
    if places.shape != lines.shape[-1:] or lines.dtype not in (np.float32, np.float64):
        raise ValueError("kernel: the places or the dtype do not fit the lines")
    order = sorted(range(lines.ndim), key=lambda axis: -abs(lines.strides[axis]))
    filled, at = np.array(lines.transpose(order), order="C"), order.index(lines.ndim - 1)
    shape = math.prod(filled.shape[:at]), len(places), math.prod(filled.shape[at + 1 :])
    run(_compiled(stored_element(lines.dtype)), (*shape, limit), (filled, np.append(places, widest).astype(float)))
    return filled.transpose(np.argsort(order).tolist())


@code_cache
def _compiled(element: str) -> MachineCode:
    routine = Routine(4, 2)
    (outer, length, inner, limit), (data, places) = routine.numbers, routine.arrays
    widest = routine.item(places, length, "double")

    def is_nan(x: Value) -> Value:
        return routine.compare("uno", x, x)

    def fill_before(line: Value, stop: Value) -> None:
        """Fill the gap that ends at a position of a line."""

        def cell(position: Value) -> Cell:
            return Cell(routine.offset(line, routine.binary("mul", position, inner), element), element)

        def is_in_gap() -> Value:
            here = routine.load(before)
            return routine.binary("and", routine.compare("sgt", here, 0), is_nan(routine.load(cell(here))))

        before = routine.variable(routine.binary("sub", stop, 1))
        with routine.loop_while(is_in_gap):
            routine.increment(before, -1)
        start = routine.load(before)
        x0, x1 = (routine.item(places, end, "double") for end in (start, stop))
        y0, y1 = (routine.convert("fpext", routine.load(cell(end)), "double") for end in (start, stop))
        width = routine.binary("fsub", x1, x0)
        with routine.when(routine.binary("and", routine.compare("ole", width, widest), routine.compare("ord", y0, y0))):
            slope = routine.binary("fdiv", routine.binary("fsub", y1, y0), width)
            first = routine.binary("add", start, 1)
            with routine.loop(routine.intrinsic("smin", stop, routine.binary("add", first, limit)), first) as position:
                x = routine.item(places, position, "double")
                left, right = (
                    routine.binary("fadd", routine.binary("fmul", slope, routine.binary("fsub", x, origin)), y)
                    for origin, y in ((x0, y0), (x1, y1))
                )
                # An infinite neighbour spoils the line from one side, or from both.
                y = routine.select(is_nan(left), routine.select(routine.compare("oeq", y0, y1), y0, right), left)
                routine.store(cell(position), routine.convert("fptrunc", y, element))

    with routine.loop(outer) as plane:
        start = routine.offset(data, routine.binary("mul", plane, routine.binary("mul", length, inner)), element)
        with routine.loop(length, constant(1)) as row:
            here = routine.offset(start, routine.binary("mul", row, inner), element)
            above = routine.offset(here, routine.binary("mul", inner, -1), element)
            with routine.loop(inner) as column:
                x, previous = (routine.item(each, column, element) for each in (here, above))
                ends_gap = routine.compare("ugt", is_nan(previous), is_nan(x))
                with routine.when(ends_gap):
                    fill_before(routine.offset(start, column, element), row)
    return routine.compiled()
