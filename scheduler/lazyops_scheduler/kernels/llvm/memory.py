"""Loading and storing vectors along the vector axis."""

from __future__ import annotations

from typing import NamedTuple

from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, constant
from lazyops_scheduler.kernels.llvm.loop_order import CACHE_LINE, Access

_ALIGNMENT = constant(1, "i32")
_AHEAD = 2048  # bytes
_READ_DATA = [constant(flag, "i32") for flag in (0, 3, 1)]  # to be read, into every level, as data
# Most CPUs cannot mask narrower elements, and LLVM's stand-in, a branch for each lane, is slow to compile.
_MASKABLE = ("float", "double", "i32", "i64")


class Row(NamedTuple):
    """One array's elements along the vector axis."""

    start: Value
    stride: Value
    element: str
    access: Access


class Tail(NamedTuple):
    """Which lanes of a vector exist: the count of elements left in the row, and the same as a mask."""

    left: Value
    mask: Value


class Span(NamedTuple):
    """The positions that one vector covers."""

    position: Value
    lanes: int
    tail: Tail | None = None


def load(ir: Builder, row: Row, span: Span) -> Value:
    if not _is_one_access(row, span):
        return ir.vector([ir.load(cell) for cell in _lane_cells(ir, row, span, spare=row.start)])
    cell = _vector_cell(ir, row, span)
    if span.tail is None:
        return ir.load(cell)
    # Ones keep the missing lanes off the slow paths of most transcendentals.
    filler = constant(1, row.element, span.lanes)
    arguments = [cell.pointer, _ALIGNMENT, span.tail.mask, filler]
    return ir.call(f"llvm.masked.load.{filler.suffix}.p0", arguments, row.element, span.lanes)


def store(ir: Builder, row: Row, span: Span, value: Value) -> None:
    if not _is_one_access(row, span):
        spare = ir.variable(constant(0, row.element))
        for lane, cell in enumerate(_lane_cells(ir, row, span, spare.pointer)):
            ir.store(cell, ir.lane(value, lane))
        return
    cell = _vector_cell(ir, row, span)
    if span.tail is None:
        ir.store(cell, value)
        return
    # Masked stores are slow on some CPUs, and only the last vector of a tail needs one.
    with ir.when(ir.compare("sge", span.tail.left, span.lanes)):
        ir.store(cell, value)
    with ir.when(ir.compare("slt", span.tail.left, span.lanes)):
        ir.call(f"llvm.masked.store.{value.suffix}.p0", [value, cell.pointer, _ALIGNMENT, span.tail.mask], "void")


def prefetch(ir: Builder, row: Row, span: Span, length: Value, itemsize: int) -> None:
    """Ask for the cache lines of a later span of the row, since the CPU's own prefetcher stops at each page's end."""
    if row.access == "unit":
        later = ir.intrinsic(
            "smin", ir.binary("add", span.position, _AHEAD // itemsize), ir.binary("sub", length, span.lanes)
        )
        for line in range(0, span.lanes * itemsize, CACHE_LINE):
            ir.call(
                "llvm.prefetch.p0", [ir.offset(ir.offset(row.start, later, row.element), line), *_READ_DATA], "void"
            )


def _is_one_access(row: Row, span: Span) -> bool:
    return row.access == "unit" and (span.tail is None or row.element in _MASKABLE)


def _vector_cell(ir: Builder, row: Row, span: Span) -> Cell:
    return Cell(ir.offset(row.start, span.position, row.element), row.element, span.lanes)


def _lane_cells(ir: Builder, row: Row, span: Span, spare: Value) -> list[Cell]:
    """Return each lane's cell, pointing those past the end of the row at a spare one."""
    pointers = [ir.offset(row.start, ir.binary("mul", span.position, row.stride))]
    for lane in range(1, span.lanes):
        pointers.append(ir.offset(pointers[lane - 1], row.stride))
    if span.tail is not None:
        left = span.tail.left
        pointers[1:] = [
            ir.select(ir.compare("sgt", left, lane), pointers[lane], spare) for lane in range(1, span.lanes)
        ]
    return [Cell(pointer, row.element) for pointer in pointers]
