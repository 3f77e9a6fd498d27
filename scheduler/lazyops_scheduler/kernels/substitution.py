"""Triangular solves on one block, nearly all of whose work is matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyops_scheduler.devices import holding
from lazyops_scheduler.program import Block

_LEAF = 64
"""Rows that are solved by LAPACK. Products of halves that are shorter no longer repay their calls."""


@np.errstate(all="ignore")
def substitute(triangle: Block, sides: Block, *, lower: bool, unit: bool = False) -> None:
    """Overwrite right-hand sides with their solutions. Only one triangle is used, and if `unit` not its diagonal.

    SciPy's `trsm` would hold the interpreter's lock, and take neither stacks nor a GPU's arrays.
    """
    xp = holding(sides).xp

    def solve(start: int, stop: int) -> None:
        if stop - start <= _LEAF:
            rows = slice(start, stop)
            sides[..., rows, :] = _leaf(xp, triangle[..., rows, rows], sides[..., rows, :], lower, unit)
            return
        middle = (start + stop) // 2
        first, second = slice(start, middle), slice(middle, stop)
        if not lower:
            first, second = second, first
        solve(first.start, first.stop)
        sides[..., second, :] -= triangle[..., second, first] @ sides[..., first, :]
        solve(second.start, second.stop)

    solve(0, triangle.shape[-1])


def _leaf(xp: Any, triangle: Block, sides: Block, lower: bool, unit: bool) -> Any:
    """Return solutions by `solve`, which on an upper triangle swaps no rows and so is back substitution."""
    if lower:
        return xp.flip(_leaf(xp, xp.flip(triangle, axis=(-2, -1)), xp.flip(sides, axis=-2), False, unit), axis=-2)
    upper = xp.triu(triangle, k=int(unit))
    if unit:
        upper += holding(sides).upload(np.eye(triangle.shape[-1], dtype=holding(sides).dtype_of(triangle)))
    return xp.linalg.solve(upper, sides)
