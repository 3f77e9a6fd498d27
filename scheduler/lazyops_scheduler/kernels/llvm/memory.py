"""Loading and storing vectors along the vector axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, constant
from lazyops_scheduler.kernels.llvm.loop_order import CACHE_LINE, INTERLEAVED, Access

_ALIGNMENT = constant(1, "i32")
_AHEAD = 2048  # bytes
_INTERLEAVED_AHEAD = 4 * _AHEAD
# Most CPUs cannot mask narrower elements, and LLVM's stand-in, a branch for each lane, is slow to compile.
_MASKABLE = ("float", "double", "i32", "i64")


class Row(NamedTuple):
    """One array's elements along the vector axis."""

    start: Value
    stride: Value
    element: str
    access: Access
    pitch: Value
    """The bytes from this row to the one that is likely to come next."""

    @property
    def itemsize(self) -> int:
        return constant(0, self.element).bits // 8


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
    if row.access in INTERLEAVED and span.tail is None:
        return _load_interleaved(ir, row, span, INTERLEAVED[row.access])
    if not _is_one_access(row, span):
        return _load_by_lanes(ir, row, span)
    cell = _vector_cell(ir, row, span)
    if span.tail is None:
        return ir.load(cell)
    # Ones keep the missing lanes off slow paths, such as those of division.
    filler = constant(1, row.element, span.lanes)
    arguments = [cell.pointer, _ALIGNMENT, span.tail.mask, filler]
    return ir.call(f"llvm.masked.load.{filler.suffix}.p0", arguments, row.element, span.lanes)


def _load_by_lanes(ir: Builder, row: Row, span: Span) -> Value:
    """Load one element at a time, unless the span is a whole vector of a contiguous tail."""

    def lanes() -> Value:
        return ir.vector([ir.load(cell) for cell in _lane_cells(ir, row, span, spare=row.start)])

    if span.tail is None or row.access != "unit":
        return lanes()
    loaded = ir.variable(constant(0, row.element, span.lanes))
    with ir.when(ir.compare("sge", span.tail.left, span.lanes)):
        ir.store(loaded, ir.load(_vector_cell(ir, row, span)))
    with ir.when(ir.compare("slt", span.tail.left, span.lanes)):
        ir.store(loaded, lanes())
    return ir.load(loaded)


def _load_interleaved(ir: Builder, row: Row, span: Span, step: int) -> Value:
    """Load each half of the lanes with the elements between them, and nothing outside the first and the last."""
    half, first = span.lanes // 2, ir.offset(row.start, ir.binary("mul", span.position, step), row.element)
    width, early = half * step, step - 1
    low, high = (ir.load(Cell(ir.offset(first, at, row.element), row.element, width)) for at in (0, width - early))
    return ir.shuffle(low, [lane * step + early * (lane >= half) for lane in range(span.lanes)], high)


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


def prefetcher(ir: Builder, row: Row, start: Value, stop: Value) -> Callable[[Span], None]:
    """Return what asks, at each span of a stretch, for the cache lines of a later one.

    The CPU's own prefetcher stops at each page's end, and cannot guess where the next row starts.
    """
    length = ir.binary("sub", stop, start)
    if step := INTERLEAVED.get(row.access):
        # The next rows are likely to be the elements in between, so ask for what follows the whole stretch.
        lead = ir.intrinsic("smin", length, _INTERLEAVED_AHEAD // (step * row.itemsize))
        return lambda span: prefetch_lines(
            ir,
            ir.offset(row.start, ir.binary("mul", ir.binary("add", span.position, lead), row.stride)),
            span.lanes * step * row.itemsize,
        )
    gap = ir.binary("sub", row.pitch, ir.binary("mul", length, row.itemsize))
    far = constant(_AHEAD // row.itemsize)
    ahead = ir.select(ir.compare("eq", gap, 0), far, ir.intrinsic("smin", far, length))
    here = ir.offset(row.start, ahead, row.element)
    beyond, turn = ir.offset(here, gap), ir.binary("sub", stop, ahead)

    def prefetch(span: Span) -> None:
        base = ir.select(ir.compare("slt", span.position, turn), here, beyond)
        prefetch_lines(ir, ir.offset(base, span.position, row.element), span.lanes * row.itemsize)

    return prefetch


def prefetch_lines(ir: Builder, pointer: Value, nbytes: int) -> None:
    """Ask for the cache lines of some bytes, which need not exist."""
    for line in range(0, nbytes, CACHE_LINE):
        ir.prefetch(ir.offset(pointer, line))


def _is_one_access(row: Row, span: Span) -> bool:
    return row.access in ("unit", "tiled") and (span.tail is None or row.element in _MASKABLE)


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
