"""A reducer as a C++ struct, written by running its formulas on variables that note what is done to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyops_scheduler.devices import Gpu
from lazyops_scheduler.kernels.reducers.base import Parts, Reducer
from lazyops_scheduler.program import Block, DType


def held(dtype: DType) -> str:
    """Return the type in which a kernel holds values of a dtype."""
    return "float32" if dtype == np.float16 else dtype.name


def _calling(function: str) -> Callable[..., Any]:
    return lambda *operands: operands[0].source.call(function, *operands)


class Variable:
    """A C++ variable with Python's operators."""

    def __init__(self, source: OnSource, name: str) -> None:
        self.source, self.name = source, name

    __add__, __sub__, __mul__, __truediv__ = map(_calling, ("add", "subtract", "multiply", "divide"))
    __and__, __or__, __invert__, __neg__ = map(_calling, ("logical_and", "logical_or", "logical_not", "negative"))
    __lt__, __le__, __eq__, __ne__ = map(_calling, ("less", "less_equal", "equal", "not_equal"))


class OnSource:
    """Arithmetic that writes the statements of one function."""

    def __init__(self) -> None:
        self._statements: list[str] = []

    def call(self, function: str, *operands: Variable) -> Variable:
        name = f"t{len(self._statements)}"
        self._statements.append(f"const auto {name} = lz::{function}({', '.join(x.name for x in operands)});")
        return Variable(self, name)

    def constant(self, value: Any, dtype: DType) -> Variable:
        words = np.frombuffer(np.asarray(value, held(dtype)).tobytes().ljust(16, b"\0"), np.uint64)
        return self.call(f"bits<{held(dtype)}>", Variable(self, f"Slot{{{{int64({words[0]}U), int64({words[1]}U)}}}}"))

    def cast(self, x: Variable, dtype: DType) -> Variable:
        return self.call("convert", Variable(self, f"{held(dtype)}()"), x)

    def where(self, condition: Variable, x: Variable, y: Variable) -> Variable:
        return self.call("where", condition, x, y)

    def less(self, x: Variable, y: Variable) -> Variable:
        return self.call("less", x, y)

    def returning(self, value: Variable | Parts) -> str:
        """Return the body of the function, given the variable or the state that it returns."""
        returned = value.name if isinstance(value, Variable) else f"{{{', '.join(part.name for part in value)}}}"
        return f"{{ {' '.join(self._statements)} return {returned}; }}"


Finish = Callable[[OnSource, Parts, Variable, Variable], Variable]
"""Gives the result of a state, a correction and a least count."""


def state_struct(reducer: Reducer, name: str, finish: Finish | None = None) -> str:
    """Return the struct of a reducer's state.

    `of` makes that of one element, and `with` merges two. `read` and `write` move one from and to an array for each
    part. Given how to `finish`, there are `empty` and `result` too.
    """
    members = {f"part{at}": held(dtype) for at, dtype in enumerate(reducer.parts)}
    cells = [f"({dtype.name}*)parts[{at}] + cell" for at, dtype in enumerate(reducer.parts)]
    single, merge = OnSource(), OnSource()
    first = reducer.start(single, Variable(single, "x"), Variable(single, "position"))
    merged = reducer.merge(merge, *([Variable(merge, side + part) for part in members] for side in ("", "later.")))
    loads = ", ".join(f"load({cell})" for cell in cells)
    stores = " ".join(f"store({cell}, {part});" for cell, part in zip(cells, members, strict=True))
    lines = [
        " ".join(f"{kind} {part};" for part, kind in members.items()),
        f"enum {{ PARTS = {len(members)} }};",
        f"template <class T> static OP {name} of(T x, int64 position) {single.returning(first)}",
        f"OP {name} with({name} later) const {merge.returning(merged)}",
        f"static OP {name} read(const int64* parts, int64 cell) {{ return {{{loads}}}; }}",
        f"OP void write(const int64* parts, int64 cell) const {{ {stores} }}",
    ]
    if finish is not None:
        none, last = OnSource(), OnSource()
        state = [Variable(last, part) for part in members]
        result = finish(last, state, Variable(last, "correction"), Variable(last, "min_count"))
        lines.append(f"static OP {name} empty() {none.returning(reducer.empty(none))}")
        lines.append(f"OP auto result(double correction, int64 min_count) const {last.returning(result)}")
    return "\n".join([f"struct {name} {{", *lines, "};\n"])


def struct_bytes(reducer: Reducer) -> int:
    """Return the size of a state's struct."""
    return np.dtype([("", held(dtype)) for dtype in reducer.parts], align=True).itemsize


def empty_structs(device: Gpu, reducer: Reducer, shape: Sequence[int]) -> Block:
    """Return memory for an array of states' structs, whose bytes are a last axis."""
    return device.empty((*shape, struct_bytes(reducer)), np.dtype(np.uint8))
