"""Writing one function of LLVM IR.

It writes text, because llvmlite's own builder cannot cast vectors or call their intrinsics without help.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lazyops_scheduler.program import DType

_VARIABLE = "%variable"
_FLOATS = {"float": "f32", "double": "f64"}


class Value(NamedTuple):
    """A register or a constant: a scalar if `lanes` is zero, else a vector."""

    text: str
    element: str
    lanes: int = 0

    @property
    def type(self) -> str:
        return type_of(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it."""
        return (f"v{self.lanes}" if self.lanes else "") + _FLOATS.get(self.element, self.element)

    @property
    def bits(self) -> int:
        """The width of one number."""
        return int(_FLOATS.get(self.element, self.element)[1:])

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


class Cell(NamedTuple):
    """A place in memory, and the type that it holds."""

    pointer: Value
    element: str
    lanes: int = 0


Operand = Value | float


def type_of(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def stored_element(dtype: DType) -> str:
    """Return the type that holds a dtype in memory."""
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return f"i{dtype.itemsize * 8}"


def element_of(dtype: DType) -> str:
    """Return the type that holds a dtype in a register."""
    return "i1" if dtype.kind == "b" else stored_element(dtype)


def constant(number: float, element: str = "i64", lanes: int = 0) -> Value:
    if element in _FLOATS:
        text = "0x" + struct.pack(">d", number).hex().upper()
    else:
        text = str(bool(number)).lower() if element == "i1" else str(number)
    return Value(f"splat ({element} {text})" if lanes else text, element, lanes)


def like(model: Value, operand: Operand) -> Value:
    """Return an operand as a value, giving a number the type of the model."""
    return operand if isinstance(operand, Value) else constant(operand, model.element, model.lanes)


class Builder:
    """The body of a function, and the declarations and addresses of what it calls."""

    def __init__(self) -> None:
        self.symbols: dict[str, int] = {}
        self._declarations: dict[str, str] = {}
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        self._vector_selects: set[str] = set()
        self._status = self.variable(constant(0, "i32"))

    def module(self, name: str, parameters: Sequence[Value]) -> str:
        """Return the text of a module that defines the function, which returns zero unless it failed."""
        definition = self._definition(f"i32 @{name}", parameters)
        return "\n".join([*self._declarations.values(), definition])

    def call_own(self, name: str, write: Callable[..., None], *arguments: Value) -> None:
        """Call a function that the module defines just once, by `write(builder, *parameters)`."""
        if name not in self._declarations:
            callee = Builder()
            parameters = [argument._replace(text=f"%parameter{at}") for at, argument in enumerate(arguments)]
            write(callee, *parameters)
            self._declarations |= {
                **callee._declarations,
                name: callee._definition(f"internal i32 @{name}", parameters),
            }
        self.emit(f"call i32 @{name}({', '.join(map(str, arguments))})", "i32")

    def data(self, name: str, content: bytes) -> Value:
        """Return the address of some constant bytes."""
        escaped = "\\" + content.hex("\\")
        self._declarations[name] = f'@{name} = internal constant [{len(content)} x i8] c"{escaped}"'
        return Value(f"@{name}", "ptr")

    def fail_if(self, condition: Value, status: int) -> None:
        """Make the function return a status if a condition holds. It runs to its end all the same."""
        self.store(self._status, self.select(condition, status, self.load(self._status)))

    def emit(self, expression: str, element: str, lanes: int = 0) -> Value:
        name = self._name("%v")
        self._lines.append(f"{name} = {expression}")
        return Value(name, element, lanes)

    def binary(self, opcode: str, x: Value, y: Operand) -> Value:
        return self.emit(f"{opcode} {x}, {like(x, y).text}", x.element, x.lanes)

    def invert(self, condition: Value) -> Value:
        return self.binary("xor", condition, True)

    def compare(self, predicate: str, x: Value, y: Operand) -> Value:
        opcode = "fcmp" if x.element in _FLOATS else "icmp"
        return self.emit(f"{opcode} {predicate} {x}, {like(x, y).text}", "i1", x.lanes)

    def select(self, condition: Value, x: Operand, y: Value) -> Value:
        chosen = self.emit(f"select {condition}, {like(y, x)}, {y}", y.element, y.lanes)
        if condition.lanes:
            self._vector_selects.add(chosen.text)
        return chosen

    def convert(self, opcode: str, x: Value, element: str) -> Value:
        if x.element == element:
            return x
        return self.emit(f"{opcode} {x} to {type_of(element, x.lanes)}", element, x.lanes)

    def call(self, name: str, arguments: Sequence[Value], element: str, lanes: int = 0) -> Value:
        result = type_of(element, lanes)
        self._declarations[name] = f"declare {result} @{name}({', '.join(x.type for x in arguments)}) nounwind"
        expression = f"call {result} @{name}({', '.join(map(str, arguments))})"
        if element == "void":
            self._lines.append(expression)
            return Value("", element)
        return self.emit(expression, element, lanes)

    def intrinsic(self, name: str, x: Value, *others: Operand) -> Value:
        """Call an intrinsic whose arguments and result have one type."""
        return self.call(f"llvm.{name}.{x.suffix}", [x, *(like(x, other) for other in others)], x.element, x.lanes)

    def shuffle(self, x: Value, picks: Iterable[int], y: Value | None = None) -> Value:
        """Make a vector of the chosen lanes of `x`, followed by those of `y`."""
        mask = [f"i32 {pick}" for pick in picks]
        second = y or Value("poison", x.element, x.lanes)
        return self.emit(f"shufflevector {x}, {second}, <{len(mask)} x i32> <{', '.join(mask)}>", x.element, len(mask))

    def halves(self, x: Value) -> tuple[Value, Value]:
        """Return the lower lanes of a vector, and the upper ones."""
        half = x.lanes // 2
        return self.shuffle(x, range(half)), self.shuffle(x, range(half, x.lanes))

    def transposed(self, rows: Sequence[Value]) -> Sequence[Value]:
        """Return the columns of a square whose side is a power of two. Each round interleaves the two halves' rows."""
        side, half = len(rows), len(rows) // 2
        low = [lane // 2 + side * (lane % 2) for lane in range(side)]
        high = [pick + half for pick in low]
        for _ in range(half.bit_length()):
            rows = [self.shuffle(rows[row], picks, rows[row + half]) for row in range(half) for picks in (low, high)]
        return rows

    def vector(self, scalars: Sequence[Value]) -> Value:
        result = Value("poison", scalars[0].element, len(scalars))
        for lane, scalar in enumerate(scalars):
            result = self.emit(f"insertelement {result}, {scalar}, i32 {lane}", result.element, result.lanes)
        return result

    def splat(self, scalar: Value, lanes: int) -> Value:
        """Return a vector with a scalar in every lane, or for zero lanes the scalar itself."""
        return self.shuffle(self.vector([scalar]), [0] * lanes) if lanes else scalar

    def ramp(self, start: Value, lanes: int) -> Value:
        """Return the vector of `start` and the integers that follow it."""
        steps = Value(f"<{', '.join(f'{start.element} {lane}' for lane in range(lanes))}>", start.element, lanes)
        return self.binary("add", self.splat(start, lanes), steps)

    def lane(self, x: Value, lane: int) -> Value:
        return self.emit(f"extractelement {x}, i32 {lane}", x.element)

    def any(self, mask: Value) -> Value:
        return self.call(f"llvm.vector.reduce.or.{mask.suffix}", [mask], "i1")

    def offset(self, pointer: Value, count: Value | int, element: str = "i8") -> Value:
        """Move a pointer by a count of elements. A vector of counts gives a vector of pointers."""
        count = count if isinstance(count, Value) else constant(count)
        return self.emit(f"getelementptr {element}, {pointer}, {count}", "ptr", count.lanes)

    def load(self, cell: Cell) -> Value:
        return self.emit(f"load {type_of(cell.element, cell.lanes)}, {cell.pointer}, align 1", cell.element, cell.lanes)

    def store(self, cell: Cell, value: Operand) -> None:
        value = value if isinstance(value, Value) else constant(value, cell.element, cell.lanes)
        # LLVM would turn a select between new and stored lanes into a masked store, which is slow on AMD's CPUs.
        may_be_masked = value.text in self._vector_selects and not cell.pointer.text.startswith(_VARIABLE)
        self._lines.append(f"store {'volatile ' if may_be_masked else ''}{value}, {cell.pointer}, align 1")

    def prefetch(self, pointer: Value, nearness: int = 3) -> None:
        """Ask for some memory, which need not exist, to be brought into a cache. The nearest is 3."""
        self.call("llvm.prefetch.p0", [pointer, *(constant(hint, "i32") for hint in (0, nearness, 1))], "void")

    def item(self, table: Value, index: Value | int, element: str = "i64") -> Value:
        """Load one entry of an array."""
        return self.load(Cell(self.offset(table, index, element), element))

    def variable(self, initial: Value) -> Cell:
        cell = Cell(Value(self._name(_VARIABLE), "ptr"), initial.element, initial.lanes)
        self._allocations.append(f"{cell.pointer.text} = alloca {initial.type}")
        self.store(cell, initial)
        return cell

    def increment(self, cell: Cell, step: Operand) -> Value:
        """Add to an integer variable, and return its new value."""
        value = self.binary("add", self.load(cell), step)
        self.store(cell, value)
        return value

    @contextmanager
    def when(self, condition: Value, *, rarely: bool = False) -> Iterator[None]:
        """Run the body if a condition holds. One that `rarely` does takes no registers from the code around it."""
        body, after = self._name("then"), self._name("after")
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000000}' if rarely else ""
        self._lines += [f"br {condition}, label %{body}, label %{after}{weights}", f"{body}:"]
        yield
        self._lines += [f"br label %{after}", f"{after}:"]

    @contextmanager
    def loop(self, stop: Value, start: Operand = 0, step: Operand = 1) -> Iterator[Value]:
        """Run the body as `range(start, stop, step)` would, giving it the counter."""
        counter = self.variable(like(stop, start))
        with self.when(self.compare("slt", like(stop, start), stop)):
            body, after = self._name("loop"), self._name("after")
            self._lines += [f"br label %{body}", f"{body}:"]
            yield self.load(counter)
            more = self.compare("slt", self.increment(counter, step), stop)
            self._lines += [f"br {more}, label %{body}, label %{after}", f"{after}:"]

    @contextmanager
    def loop_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Run the body for as long as the value that `condition` emits is true."""
        head, body, after = self._name("while"), self._name("loop"), self._name("after")
        self._lines += [f"br label %{head}", f"{head}:"]
        holds = condition()
        self._lines += [f"br {holds}, label %{body}, label %{after}", f"{body}:"]
        yield
        self._lines += [f"br label %{head}", f"{after}:"]

    def _definition(self, head: str, parameters: Sequence[Value]) -> str:
        status = self.load(self._status)
        header = f"define {head}({', '.join(map(str, parameters))}) nounwind {{"
        return "\n".join([header, *self._allocations, *self._lines, f"ret {status}", "}"])

    def _name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"
