"""Loading and storing vectors along the vector axis."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, constant
from lazyops_scheduler.kernels.llvm.layout import Access

_ALIGNMENT = constant(1, "i32")


class Row(NamedTuple):
    """One array's elements along the vector axis."""

    start: Value
    stride: Value
    element: str
    access: Access


class Span(NamedTuple):
    """The positions that one vector covers. In a tail, the mask says which of them exist."""

    position: Value
    lanes: int
    mask: Value | None = None


def load(ir: Builder, row: Row, span: Span) -> Value:
    if span.mask is not None:
        # Ones keep the missing lanes off the slow paths of most transcendentals.
        filler = constant(1, row.element, span.lanes)
        name, address = _masked(ir, row, span, "load" if row.access == "unit" else "gather")
        return ir.call(name, [address, _ALIGNMENT, span.mask, filler], row.element, span.lanes)
    if row.access == "unit":
        return ir.load(_run(ir, row, span))
    return ir.vector([ir.load(cell) for cell in _cells(ir, row, span)])


def store(ir: Builder, row: Row, span: Span, value: Value) -> None:
    if span.mask is not None:
        name, address = _masked(ir, row, span, "store" if row.access == "unit" else "scatter")
        ir.call(name, [value, address, _ALIGNMENT, span.mask], "void")
    elif row.access == "unit":
        ir.store(_run(ir, row, span), value)
    else:
        for lane, cell in enumerate(_cells(ir, row, span)):
            ir.store(cell, ir.lane(value, lane))


def _run(ir: Builder, row: Row, span: Span) -> Cell:
    return Cell(ir.offset(row.start, span.position, row.element), row.element, span.lanes)


def _cells(ir: Builder, row: Row, span: Span) -> Iterator[Cell]:
    pointer = ir.offset(row.start, ir.binary("mul", span.position, row.stride))
    for _ in range(span.lanes):
        yield Cell(pointer, row.element)
        pointer = ir.offset(pointer, row.stride)


def _masked(ir: Builder, row: Row, span: Span, verb: str) -> tuple[str, Value]:
    """Return the name of a masked intrinsic, and the address or addresses to give it."""
    name = f"llvm.masked.{verb}.{constant(0, row.element, span.lanes).suffix}"
    if row.access == "unit":
        return f"{name}.p0", _run(ir, row, span).pointer
    return f"{name}.v{span.lanes}p0", ir.vector([cell.pointer for cell in _cells(ir, row, span)])
