"""Choosing between the interpreter and the compiler for each program."""

from __future__ import annotations

import math
from collections.abc import Iterable

from lazyops.ir import dims
from lazyops.ir.node import Node
from lazyops.ops import cost_of
from lazyops.plan.settings import Settings
from lazyops_scheduler.devices import HOST
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.program import LEAVES, Engine, Program

LEAST_COMPILED_ELEMENTS = 2**16
LEAST_COMPILED_WORK = 2**21
_LONG_PROGRAM = 2000
"""Past this many instructions, compiling takes seconds, and only a much larger array repays it."""


def is_large(nodes: Iterable[Node]) -> bool:
    """Return whether a graph has any array that is large enough to compile for."""
    return any(dims.is_static(node.shape) and math.prod(node.extents) >= LEAST_COMPILED_ELEMENTS for node in nodes)


def choose_engine(fused: Fused, settings: Settings, pinned: bool | None) -> Engine:
    """Return a program's engine.

    The engines' transcendentals differ in their last bits. A program that has one which the run also computes
    elsewhere is `pinned` to the compiler (True) or the interpreter (False), so that every copy gives the same value.
    """
    if fused.device is not HOST:
        return _gpu_engine(settings)
    if settings.kernel != "auto":
        return settings.kernel
    elements = math.prod(fused.shape)
    least = LEAST_COMPILED_ELEMENTS * (64 if len(fused.program.instructions) > _LONG_PROGRAM else 1)
    repays = elements >= least and elements * _interpreted_cost(fused.program) >= LEAST_COMPILED_WORK
    return "llvm" if (repays if pinned is None else pinned) else "interpreter"


def _gpu_engine(settings: Settings) -> Engine:
    return "interpreter" if settings.kernel == "interpreter" else "cuda"


def _interpreted_cost(program: Program) -> int:
    ops = sum(cost_of(op) for op, _, _ in program.instructions if op not in LEAVES)
    return ops + len(program.outputs) + 2 * len(program.reductions)


def engine_for_elements(operand: Operator, settings: Settings) -> Engine:
    """Return the engine of a primitive that has machine code of its own, and otherwise runs as array operations."""
    if operand.device is not HOST:
        return _gpu_engine(settings)
    is_large = math.prod(operand.shape) >= LEAST_COMPILED_ELEMENTS
    compiles = settings.kernel == "llvm" or (settings.kernel == "auto" and is_large)
    return "llvm" if compiles else "interpreter"
