"""Refusing what a lazy function cannot take: lazy values for its settings, and bad data once it is seen."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lazyops.array_object.array import Array
from lazyops.array_object.operands import holds_lazy, in_memory
from lazyops.ir.errors import DeviceError, DTypeError
from lazyops.ir.node import CPU, Node
from lazyops.primitives import build
from lazyops.primitives.apply import pure
from lazyops_scheduler.devices import holding
from lazyops_scheduler.program import Block


def concrete(op: str, name: str, value: Any) -> Block:
    """Return a setting as a NumPy array of its own. A lazy one is refused, since converting it would compute."""
    if holds_lazy([value]):
        raise DTypeError(f"{op}: {name} cannot be a lazy array. Compute it first.")
    return in_memory(op, value, copy=True)


def require_host(op: str, nodes: Sequence[Node]) -> None:
    """Refuse arrays on a GPU for a function that only NumPy or SciPy can compute."""
    for node in nodes:
        if node.device != CPU:
            raise DeviceError(
                f"{op} runs only on the host, and its operand is on {node.device}. Move it with to_device."
            )


@pure
@dataclass(frozen=True)
class _Check:
    message: str

    def __call__(self, values: Block, wrong: Block) -> Block:
        if holding(wrong).xp.any(wrong):
            raise ValueError(self.message)
        return values


_interned = functools.lru_cache(256)(_Check)
"""Gives the same object for the same message, so that equal calls can be told."""


def guarded(op: str, x: Array, wrong: Array, problem: str) -> Array:
    """Return x, whose computing raises ValueError wherever `wrong`, which broadcasts against it, is true."""
    check = _interned(f"{op}: {problem}")
    return Array(build.apply(op, check, [x._node, wrong._node], (0, 0), [((), x.dtype)], workspace=0)[0])


def out_refused(op: str) -> DTypeError:
    """Return the error for an `out=` that cannot take a lazy result."""
    return DTypeError(f"{op}: writing a lazy result into out= would compute it. Use lazyops.store, or compute().")
