"""Errors that only the data can reveal."""

from __future__ import annotations

import functools

from lazyops.api.array import Array
from lazyops.ir import build
from lazyops_scheduler.program import Block


def _checked(message: str, values: Block, wrong: Block) -> Block:
    if wrong.any():
        raise ValueError(message)
    return values


def guarded(op: str, x: Array, wrong: Array, problem: str) -> Array:
    """Return x, whose computing raises ValueError wherever `wrong`, which broadcasts against it, is true."""
    check = functools.partial(_checked, f"{op}: {problem}")
    return Array(build.apply(op, check, [x._node, wrong._node], (0, 0), [((), x.dtype)], workspace=0)[0])
