"""What the compiler takes on this machine. Asking does not load LLVM."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from lazyops_scheduler.kernels.interpreter.elementwise import COMPARISONS, INEXACT, PREDICATES, evaluate, names
from lazyops_scheduler.kernels.llvm import formulas
from lazyops_scheduler.kernels.reducers.kinds import DEVIATIONS, INDEXED
from lazyops_scheduler.program import LEAVES, Block, DType, Instruction

_DTYPES = frozenset(np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"))
_ANY_KIND = (PREDICATES - {"signbit"}) | names("abs add ceil conj floor imag maximum minimum multiply real round trunc")
_BITWISE = names("bitwise_and bitwise_invert bitwise_or bitwise_xor")
_NUMERIC = _ANY_KIND | names("floor_divide negative positive reciprocal remainder sign square subtract")
_INTEGER = _NUMERIC | _BITWISE | names("bitwise_left_shift bitwise_right_shift pow")
_OPS = {
    "b": _ANY_KIND | _BITWISE,
    "i": _INTEGER,
    "u": _INTEGER,
    "f": _NUMERIC | INEXACT | names("copysign divide nextafter signbit sqrt"),
}
_ONLY_IN_FORMULAS = names("fma pack_half round_half unless_overflow unpack_half")
_ROUNDED_BY_BUILD = names("abs divide multiply square")
"""Complex ops in which NumPy fuses multiplications and additions, or does not, by its CPU and its compiler."""
_SAMPLES = 64


def compiles(instruction: Instruction, operand_dtypes: Sequence[DType]) -> bool:
    """Say whether the "llvm" engine has machine code for an instruction, rather than only the interpreter's."""
    return _compiles(instruction.op, instruction.dtype, tuple(operand_dtypes))


def compiles_reduction(kind: str, dtype: DType) -> bool:
    """Say whether the "llvm" engine has machine code for a reduction of values of this dtype."""
    if formulas.is_composed(dtype):
        if dtype.kind in "mM":
            return kind in INDEXED or kind in ("min", "max", "nanmin", "nanmax")
        return compiles_reduction(kind, formulas.SINGLE) if dtype.kind == "f" else (kind, dtype.kind) == ("sum", "c")
    if kind in DEVIATIONS:
        return dtype in _DTYPES and dtype.kind == "f"
    return dtype == np.bool_ if kind in ("any", "all") else dtype in _DTYPES


@functools.lru_cache(maxsize=4096)
def _compiles(op: str, result: DType, operands: tuple[DType, ...]) -> bool:
    if others := {result, *operands} - _DTYPES:
        return all(map(formulas.is_composed, others)) and (not operands or _formula_compiles(op, result, operands))
    if op in ("input", "scalar", "astype") or op in _ONLY_IN_FORMULAS:
        return True
    if op == "where":
        return operands[1] == operands[2] == result
    if op in COMPARISONS and set(operands) == {np.dtype(np.int64), np.dtype(np.uint64)}:
        return True
    dtype = operands[0]
    if operands[-1] != dtype or result != (np.bool_ if op in PREDICATES else dtype):
        return False
    return op in _OPS[dtype.kind]


def _formula_compiles(op: str, result: DType, operands: tuple[DType, ...]) -> bool:
    draft = formulas.Draft()
    terms = formulas.apply(op, [formulas.loaded(draft, "input", dtype) for dtype in operands], operands, result)
    if terms is None or tuple(term.dtype for term in terms) != _held_as(result):
        return False
    if operands[0].kind == "c" and op in _ROUNDED_BY_BUILD:
        draws = np.tan(np.arange(2.0 * len(operands) * _SAMPLES)).view(np.complex128).reshape(len(operands), -1)
        samples = draws.astype(operands[0])
        values, expected = _evaluated(draft, samples), evaluate(op, list(samples), result)
        return all(map(np.array_equal, (values[term.value] for term in terms), (expected.real, expected.imag)))
    steps = draft.instructions
    return all(compiles(step, [steps[arg].dtype for arg in step.args]) for step in steps if step.op not in LEAVES)


def _held_as(dtype: DType) -> tuple[DType, ...]:
    return (formulas.SINGLE,) if dtype == formulas.HALF else formulas.stored_dtypes(dtype)


def _evaluated(draft: formulas.Draft, samples: Block) -> list[Block]:
    """Return every value of a formula of some rows of complex numbers."""
    leaves = {"input": [part for row in samples for part in (row.real, row.imag)], "scalar": draft.constants}
    values: list[Block] = []
    for op, args, dtype in draft.instructions:
        if op in leaves:
            values.append(leaves[op][args[0]])
        elif op == "fma":
            exact = (map(Fraction, np.broadcast_to(values[arg], _SAMPLES).tolist()) for arg in args)
            values.append(np.array([float(x * y + z) for x, y, z in zip(*exact, strict=True)], dtype))
        else:
            values.append(evaluate(op, [values[arg] for arg in args], dtype))
    return values
