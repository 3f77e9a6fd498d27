"""The kernel of a segment that has float16, complex, time or text values. It runs their formulas on views."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lazyops_scheduler.kernels.llvm import formulas
from lazyops_scheduler.kernels.llvm.body import leaf_dtypes
from lazyops_scheduler.kernels.llvm.formulas import HALF, Draft, Terms, is_composed
from lazyops_scheduler.kernels.llvm.kernel import CompiledKernel, require_dtypes
from lazyops_scheduler.kernels.reducers import plain
from lazyops_scheduler.program import Block, DType, Program, Reduction, State

_NAT_IS_GREATEST = ("max", "argmax", "nanmin")
"""NaT is the least int64. These kinds reduce one less than each time, which wraps NaT round to the greatest."""


def compiled_kernel(program: Program) -> CompiledKernel | ComposedKernel:
    """Return the kernel of a segment whose inputs and scalars are numbered in order, and whose every op compiles."""
    is_plain = not any(is_composed(instruction.dtype) for instruction in program.instructions)
    return CompiledKernel(program) if is_plain else ComposedKernel(program)


class ComposedKernel:
    """A `CompiledKernel` of the program that a segment's formulas make."""

    def __init__(self, program: Program) -> None:
        draft, instructions = Draft(), program.instructions
        # The parts of a scalar are its own bytes, so scalars are passed on as they are, and constants follow them.
        values: dict[int, Terms] = {
            value: formulas.loaded(draft, op, dtype)
            for value, (op, _, dtype) in enumerate(instructions)
            if op == "scalar"
        }
        for value, (op, args, dtype) in enumerate(instructions):
            if op == "input":
                values[value] = formulas.loaded(draft, op, dtype)
            elif op != "scalar":
                dtypes = [instructions[arg].dtype for arg in args]
                terms = formulas.apply(op, [values[arg] for arg in args], dtypes, dtype)
                assert terms is not None
                values[value] = terms
        self._reductions = [(kind, instructions[value].dtype) for kind, value in program.reductions]
        reductions = [
            Reduction(kind, (term - 1 if _is_shifted(kind, instructions[value].dtype) else term).value)
            for kind, value in program.reductions
            for term in values[value]
        ]
        # Stored last, since an output may be an input of which one part is still needed.
        outputs = [
            term.value
            for value in program.outputs
            for term in formulas.stored(values[value], instructions[value].dtype)
        ]
        self._dtypes = [*leaf_dtypes(program, "input"), *(instructions[value].dtype for value in program.outputs)]
        self._kernel = CompiledKernel(Program(tuple(draft.instructions), tuple(outputs), tuple(reductions)))
        self._constants = draft.constants
        self.scratch_bytes = self._kernel.scratch_bytes

    def __call__(
        self,
        shape: tuple[int, ...],
        inputs: Sequence[Block],
        scalars: Sequence[Block],
        outputs: Sequence[Block],
        axes: tuple[int, ...] = (),
        totals: Sequence[Block | None] = (),
    ) -> list[State]:
        require_dtypes([array.dtype for array in (*inputs, *outputs)], self._dtypes)
        states = iter(self._kernel(shape, _parts(inputs), [*scalars, *self._constants], _parts(outputs), axes))
        return [
            _state(kind, dtype, *[next(states) for _ in formulas.stored_dtypes(dtype)])
            for kind, dtype in self._reductions
        ]


def _is_shifted(kind: str, dtype: DType) -> bool:
    return dtype.kind in "mM" and kind in _NAT_IS_GREATEST


def _parts(arrays: Sequence[Block]) -> list[Block]:
    parts = []
    for array in arrays:
        dtypes = formulas.stored_dtypes(array.dtype)
        words = array[..., np.newaxis].view(dtypes[0])
        parts += [words[..., at] for at in range(len(dtypes))]
    return parts


@np.errstate(all="ignore")
def _state(kind: str, dtype: DType, state: State, imaginary: State = ()) -> State:
    """Return the state of a reduction of a dtype, given those of its terms."""
    if not is_composed(dtype):
        return state
    first = plain.part_dtypes(kind, dtype)[0]
    if imaginary:
        total = np.empty(state[0].shape, first)
        total.real, total.imag = state[0], imaginary[0]
        return plain.from_parts(kind, dtype, [total])
    if _is_shifted(kind, dtype):
        np.add(state[0], 1, out=state[0])
    values = state[0].astype(first, copy=False) if dtype == HALF else state[0].view(first)
    return values, *state[1:]
