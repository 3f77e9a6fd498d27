"""Triangular solves on one block, nearly all of whose work is matrix products."""

from __future__ import annotations

import numpy as np

from lazyops_scheduler.devices import Gpu, holding
from lazyops_scheduler.program import Block

_LEAF = 32
"""Rows that are solved one at a time. So few stay in the cache meanwhile."""


@np.errstate(all="ignore")
def substitute(triangle: Block, sides: Block, *, lower: bool, unit: bool = False) -> None:
    """Overwrite right-hand sides with their solutions. Only one triangle is used, and if `unit` not its diagonal.

    SciPy's `trsm` would hold the interpreter's lock, and take no stacks. A GPU has that of cuBLAS.
    """
    device = holding(sides)
    if not unit and device.xp.any(device.xp.linalg.diagonal(triangle) == 0):
        raise np.linalg.LinAlgError("Singular matrix")
    if isinstance(device, Gpu) and sides.size and not unit:
        sides[...] = device.solve_triangular(triangle, sides, lower)
        return
    _substitute(triangle, sides, 0, triangle.shape[-1], lower, unit)


def _substitute(triangle: Block, sides: Block, start: int, stop: int, lower: bool, unit: bool) -> None:
    if stop - start > _LEAF:
        middle = (start + stop) // 2
        top, bottom = slice(start, middle), slice(middle, stop)
        first, second = (top, bottom) if lower else (bottom, top)
        _substitute(triangle, sides, first.start, first.stop, lower, unit)
        sides[..., second, :] -= triangle[..., second, first] @ sides[..., first, :]
        _substitute(triangle, sides, second.start, second.stop, lower, unit)
        return
    for position in range(start, stop)[:: 1 if lower else -1]:
        row = slice(position, position + 1)
        known = slice(start, position) if lower else slice(position + 1, stop)
        if known.start < known.stop:
            sides[..., row, :] -= triangle[..., row, known] @ sides[..., known, :]
        if not unit:
            sides[..., row, :] /= triangle[..., row, row]
