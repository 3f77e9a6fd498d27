"""Cutting a program into segments, each of which is either compiled or interpreted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lazyops_scheduler.kernels.elementwise import INEXACT
from lazyops_scheduler.kernels.llvm.support import compiles, compiles_reduction
from lazyops_scheduler.program import Engine, Instruction, Program

LEAVES = ("input", "scalar")
_MOST_OPS = 200  # compile time grows faster than the code
_MOST_STREAMS = 32  # arrays that one loop reads or writes, each of which needs a pointer
_FEWEST_OPS = 3  # between interpreted ops, fewer than this do not repay a compilation


class Work(NamedTuple):
    """The computing of a value or, if `reduction` gives a position among the program's reductions, its reducing."""

    value: int
    reduction: int | None = None


class Segment(NamedTuple):
    work: Sequence[Work]
    compiled: bool


def with_own_outputs(program: Program) -> Program:
    """Give each output an op of its own, by copying those that are inputs, scalars or other outputs."""
    instructions = list(program.instructions)
    outputs: dict[int, None] = {}
    for value in program.outputs:
        if value in outputs or instructions[value].op in LEAVES:
            instructions.append(Instruction("astype", (value,), instructions[value].dtype))
            value = len(instructions) - 1
        outputs[value] = None
    return Program(tuple(instructions), tuple(outputs), program.reductions)


def reads(program: Program, work: Work) -> tuple[int, ...]:
    """Return the values that a piece of work reads."""
    return program.instructions[work.value].args if work.reduction is None else (work.value,)


def cut(program: Program, engine: Engine) -> list[Segment]:
    """Return the work that the results need, in order. An interpreted segment is a single piece of work."""
    if engine == "interpreter":
        return [Segment((work,), compiled=False) for work in _needed_work(program)]
    runs = list(_runs(program))
    segments = []
    for run in runs:
        if run.compiled and (len(runs) == 1 or _must_compile(program, run.work)):
            segments.append(run)
        else:
            segments.extend(Segment((work,), compiled=False) for work in run.work)
    return segments


def _needed_work(program: Program) -> Iterator[Work]:
    """Skip dead values, and reduce each value as soon as it exists so that its register is freed early."""
    reductions = defaultdict(list)
    for position, reduction in enumerate(program.reductions):
        reductions[reduction.value].append(position)
    needed = {*program.outputs, *reductions}
    for value in reversed(range(len(program.instructions))):
        if value in needed and program.instructions[value].op not in LEAVES:
            needed.update(program.instructions[value].args)
    for value, instruction in enumerate(program.instructions):
        if value in needed and instruction.op not in LEAVES:
            yield Work(value)
        for position in reductions.get(value, ()):
            yield Work(value, position)


def _runs(program: Program) -> Iterator[Segment]:
    outputs = set(program.outputs)
    run: list[Work] = []
    seen: set[int] = set()
    streams = 0
    for work in _needed_work(program):
        compiled = _is_compiled(program, work)
        if run and (not compiled or len(run) == _MOST_OPS or streams >= _MOST_STREAMS):
            yield Segment(run, compiled=True)
            run, seen, streams = [], set(), 0
        if not compiled:
            yield Segment((work,), compiled=False)
            continue
        run.append(work)
        arrays = {value for value in reads(program, work) if program.instructions[value].op != "scalar"}
        streams += len(arrays - seen) + (2 if work.reduction is not None else work.value in outputs)
        seen |= arrays | {work.value}
    if run:
        yield Segment(run, compiled=True)


def _is_compiled(program: Program, work: Work) -> bool:
    instruction = program.instructions[work.value]
    if work.reduction is not None:
        return compiles_reduction(program.reductions[work.reduction].kind, instruction.dtype)
    return compiles(instruction, [program.instructions[value].dtype for value in instruction.args])


def _must_compile(program: Program, run: Sequence[Work]) -> bool:
    """An inexact op is compiled however short its run, or its bits would depend on its neighbours."""
    return len(run) >= _FEWEST_OPS or any(
        work.reduction is not None or program.instructions[work.value].op in INEXACT for work in run
    )
