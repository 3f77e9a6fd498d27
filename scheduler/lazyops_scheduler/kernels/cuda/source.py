"""The CUDA source of a program.

A kernel has one parameter: a struct of int64 words, which holds every address, length, stride and scalar. So the
source depends only on the program and on a `Variant`. The words are, in order:

- the `CONTROLS`;
- the length of each loop axis, kept axes first;
- for each input and then each output, its `place` words and its stride along each loop axis;
- if there are reductions, the states' stride along each kept axis, and the address of each part of each state;
- each scalar, padded to whole words.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

from lazyops_scheduler.kernels.cuda.states import held, state_struct
from lazyops_scheduler.kernels.reducers.kinds import plain_reducer
from lazyops_scheduler.program import DType, Instruction, Program

THREADS = 256
"""In each block, as in `threads.cuh`."""
CONTROLS = ("kept", "reduced", "lanes", "apart", "splits", "merging", "partials", "fault")
"""The numbers of kept and of reduced positions. How many threads of a block share a kept position, and how far apart
they are. How many blocks share one. Whether this launch merges the partial states of such blocks, and where those are.
Where to report a negative integer power."""

_HALF_VERSIONS = ("maximum", "minimum", "nextafter")


class Variant(NamedTuple):
    """What a kernel's source depends on besides its program."""

    kept: int
    reduced: int
    """The numbers of loop axes."""
    batched: tuple[bool, ...]
    """For each input and then each output, whether it is found through a table. Its place is then the table's address,
    its number of arrays and a first position, and its strides count elements. Otherwise it is one address."""


@functools.cache
def prelude() -> str:
    """Return the definitions that every kernel starts with."""
    folder = resources.files(__package__)
    names = ("real", "complex", "threads", "combining", "groups", "sliding", "scans", "extremes")
    return "".join((folder / f"{name}.cuh").read_text("utf-8") for name in names)


def entry(name: str, definitions: str, body: str) -> str:
    """Return a kernel to follow the prelude, given definitions that include the type `{name}_arguments`."""
    head = f'extern "C" __global__ void __launch_bounds__({THREADS}) {name}(const {name}_arguments arguments)'
    return f"namespace lz {{\n{definitions}{head} {{\n{body}\n}}\n}}\n"


def can_fault(instruction: Instruction) -> bool:
    """Return whether an instruction has operands that it must refuse."""
    return instruction.op == "pow" and instruction.dtype.kind == "i"


def function_source(program: Program, variant: Variant, name: str = "stage") -> str:
    """Return the kernel of a program whose inputs and scalars are numbered in order, to follow the prelude."""
    writer = _Writer(program, variant)
    types = [f"{name}_state{n}" for n in range(len(writer.folds))]
    structs = "".join(map(state_struct, writer.folds, types))
    lines = list(writer.reducing(types) if program.reductions else writer.mapping())
    controls = ", ".join(f"{control} = w[{at}]" for at, control in enumerate(CONTROLS))
    body = "\n".join(["const int64* w = arguments.words;", f"const int64 {controls};", *writer.scalars, *lines])
    return entry(name, f"{structs}struct {name}_arguments {{ int64 words[{writer.words}]; }};\n", body)


def _expression(instruction: Instruction, dtypes: Sequence[DType]) -> str:
    op, args, dtype = instruction
    operands = [f"v{value}" for value in args]
    if op.startswith("logical_"):
        operands = [f"convert(false, {operand})" for operand in operands]
    if op == "astype":
        # A double is rounded to half precision at once: through a float, it would be rounded twice.
        direct = dtype == np.float16 and dtypes[args[0]] in (np.float64, np.complex128)
        call = f"convert({'float64' if direct else held(dtype)}(), {operands[0]})"
    else:
        call = f"lz::{op}{'_half' if dtype == np.float16 and op in _HALF_VERSIONS else ''}({', '.join(operands)})"
    return f"to_half({call})" if dtype == np.float16 else call


class _Writer:
    def __init__(self, program: Program, variant: Variant) -> None:
        self.program, self.variant = program, variant
        self.dtypes = [instruction.dtype for instruction in program.instructions]
        self.words = len(CONTROLS)
        rank = variant.kept + variant.reduced
        self.lengths = self._take(rank)
        self.streams = [(self._take(3 if batched else 1), self._take(rank)) for batched in variant.batched]
        self.folds = [plain_reducer(kind, self.dtypes[value]) for kind, value in program.reductions]
        self.state_strides = self._take(variant.kept if self.folds else 0)
        self.parts = [self._take(len(fold.parts)) for fold in self.folds]
        self.scalars = [
            self._scalar(value, dtype) for value, (op, _, dtype) in enumerate(program.instructions) if op == "scalar"
        ]

    def _take(self, count: int) -> list[str]:
        self.words += count
        return [f"w[{at}]" for at in range(self.words - count, self.words)]

    def _scalar(self, value: int, dtype: DType) -> str:
        words = ", ".join(self._take(-(-dtype.itemsize // 8)))
        stored = f"const {dtype.name} s{value} = bits<{dtype.name}>(Slot{{{{{words}}}}});"
        return f"{stored} const {held(dtype)} v{value} = load(&s{value});"

    def _unravel(self, position: str, axes: range) -> Iterator[str]:
        for axis in reversed(axes[1:]):
            yield f"const int64 q{axis} = {position} / {self.lengths[axis]};"
            yield f"const int64 i{axis} = {position} - q{axis} * {self.lengths[axis]};"
            position = f"q{axis}"
        yield from (f"const int64 i{axis} = {position};" for axis in axes[:1])

    def _address(self, stream: int, dtype: DType) -> str:
        place, strides = self.streams[stream]
        if self.variant.batched[stream]:
            return f"batched<{dtype.name}>((const int64*){place[0]}, {place[1]}, {_offset(place[2], strides)})"
        return f"({dtype.name}*)({_offset(place[0], strides)})"

    def _element(self) -> Iterator[str]:
        """Compute one element. Every load comes before any store, since an output may be an input."""
        for value, instruction in enumerate(self.program.instructions):
            op, args, dtype = instruction
            if op == "input":
                yield f"const {held(dtype)} v{value} = load({self._address(args[0], dtype)});"
            elif op != "scalar":
                if can_fault(instruction):
                    yield f"if (v{args[1]} < 0) *(bool*)fault = true;"
                yield f"const {held(dtype)} v{value} = {_expression(instruction, self.dtypes)};"
        for stream, value in enumerate(self.program.outputs, len(self.streams) - len(self.program.outputs)):
            yield f"store({self._address(stream, self.dtypes[value])}, v{value});"

    def mapping(self) -> Iterator[str]:
        yield "for (int64 k = thread_in_grid(); k < kept; k += threads_in_grid()) {"
        yield from self._unravel("k", range(self.variant.kept))
        yield from self._element()
        yield "}"

    def reducing(self, types: Sequence[str]) -> Iterator[str]:
        """Each thread folds a strided share of one kept position, and the threads that share it then merge."""
        kept, numbers = self.variant.kept, range(len(self.folds))
        yield f"__shared__ Slot shared[{THREADS}];"
        yield "const Seat seat({kept, reduced, lanes, apart, splits});"
        yield "const int64 k = seat.k, split = seat.split, first = split * lanes + seat.lane;"
        yield from self._unravel("k", range(kept))
        yield from (f"{types[n]} f{n}{{}};" for n in numbers)
        yield "if (!seat.is_spare && merging) for (int64 r = first; r < reduced; r += lanes) {"
        for n in numbers:
            yield _folded(n, f"*({types[n]}*)((Slot*)partials + (r * kept + k) * {len(types)} + {n})")
        yield "} else if (!seat.is_spare) for (int64 r = first; r < reduced; r += splits * lanes) {"
        yield from self._unravel("r", range(kept, kept + self.variant.reduced))
        yield from self._element()
        yield from (_folded(n, f"{types[n]}::of(v{self.program.reductions[n].value}, r)") for n in numbers)
        yield "}"
        yield from (f"f{n} = across_lanes(f{n}, shared, seat, reduced - split * lanes);" for n in numbers)
        yield "if (seat.is_spare || seat.lane) return;"
        yield "if (splits > 1) {"
        for n in numbers:
            yield f"store(({types[n]}*)((Slot*)partials + (split * kept + k) * {len(types)} + {n}), f{n});"
        yield "} else {"
        yield f"const int64 at = {_offset('0', self.state_strides)};"
        yield from (f"f{n}.write(&{self.parts[n][0]}, at);" for n in numbers)
        yield "}"


def _offset(start: str, strides: Sequence[str]) -> str:
    return " + ".join([start, *(f"i{axis} * {stride}" for axis, stride in enumerate(strides))])


def _folded(number: int, state: str) -> str:
    return f"{{ const auto next = {state}; f{number} = r == first ? next : f{number}.with(next); }}"
