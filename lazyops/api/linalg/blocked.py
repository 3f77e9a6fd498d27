"""Factorising and solving with one matrix that is too large for a task. Every shape here is known.

The planner swaps these in for the functions of `lapack`, whose results they match but for rounding.

Cholesky and triangular solves are left-looking, on square tiles: each tile of the result is written once. LU and QR
halve the columns until one task can factorise a panel of them, all rows at once, and so choose the pivots that LAPACK
would. The left half then acts on strips of the right half, in parallel.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from lazyops.api.linalg import lapack
from lazyops.api.linalg.matrices import adjoint, eye, real_dtype, triangle
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.plan.algorithms.matrices import BLOCKED, Tiling, decoded_chunk
from lazyops.primitives import build
from lazyops.primitives.matrix_step import MatrixStep, MatrixStepParams
from lazyops_scheduler.operators.linalg.strips import Action, Transformed
from lazyops_scheduler.operators.linalg.triangular import Downdated, Substituted

_MOST_DECODES = 2
"""How many panels may cut through one stored chunk before a copy of the matrix is cheaper."""


def _step(tiling: Tiling, operator: Any, inputs: Sequence[Node], *arguments: Any, stored: bool = False) -> Node:
    shape = (inputs[1] if operator is Substituted else inputs[0]).extents
    return MatrixStep.intern(tuple(inputs), MatrixStepParams(tiling.op, operator, arguments, shape, stored))


def _part(matrix: Node, rows: slice, columns: slice = slice(None)) -> Node:
    return build.index(matrix, (rows, columns))


def _spans(length: int, width: int) -> list[slice]:
    return [slice(start, min(start + width, length)) for start in range(0, length, width)]


def _under_zeros(tiling: Tiling, matrix: Node, count: int) -> Node:
    zeros = build.full(tiling.op, (count, matrix.shape[1]), 0, matrix.dtype)
    return build.concat(tiling.op, (zeros, matrix), 0)


def _decoded(tiling: Tiling, matrix: Node, width: int, axis: int) -> Node:
    """Return a matrix that is cheap to read in panels across an axis: a copy, if its stored chunks are much wider."""
    if decoded_chunk(matrix, axis) <= _MOST_DECODES * width:
        return matrix
    return _step(tiling, Downdated, [matrix], stored=True)


def cholesky(tiling: Tiling, a: Node) -> list[Node]:
    side = tiling.side(a)
    a = _decoded(tiling, a, side, 1)
    # Of each earlier panel, the rows from the current tile of the diagonal down.
    rests: list[Node] = []
    panels = []
    for span in _spans(a.extents[0], side):
        width = span.stop - span.start
        heads = [_part(rest, slice(width)) for rest in rests]
        rests = [_part(rest, slice(width, None)) for rest in rests]
        corner = _downdated(tiling, _part(a, span, span), heads, list(map(adjoint, heads)), lower=True, stored=True)
        (factor,) = lapack.call(tiling.op, lapack.cholesky, [corner], (corner.shape, a.dtype))
        below = _part(a, slice(span.stop, None), span)
        if below.shape[0]:
            below = _downdated(tiling, below, rests, list(map(adjoint, heads)))
            below = _step(tiling, Substituted, [adjoint(factor), below], False, True)
            rests.append(below)
        panels.append(_under_zeros(tiling, build.concat(tiling.op, (factor, below), 0), span.start))
    return [build.concat(tiling.op, panels, 1)]


def _downdated(
    tiling: Tiling, a: Node, lefts: Sequence[Node], rights: Sequence[Node], lower: bool = False, stored: bool = False
) -> Node:
    factors = [factor for pair in zip(lefts, rights, strict=True) for factor in pair]
    return _step(tiling, Downdated, [a, *factors], lower, stored=stored) if factors else a


def solve_triangular(tiling: Tiling, a: Node, b: Node, lower: bool) -> list[Node]:
    side = tiling.side(a)
    a, b = _decoded(tiling, a, side, 0), _decoded(tiling, b, side, 0)
    spans = _spans(a.extents[0], side)
    if not lower:  # Back substitution starts at the last row.
        spans.reverse()
    solved: list[Node] = []
    for span in spans:
        known = [_part(a, span, earlier) for earlier in spans[: len(solved)]]
        # Few right-hand sides are one task's work to substitute, so the products are shared out by rows beforehand.
        sides = _downdated(tiling, _part(b, span), known, solved, stored=b.extents[1] < side)
        solved.append(_step(tiling, Substituted, [_part(a, span, span), sides], lower))
    return [build.concat(tiling.op, solved if lower else solved[::-1], 0)]


class _Panel(NamedTuple):
    """Some factorised columns, from the diagonal down."""

    packed: Node
    companion: Node
    """The new order of the rows in an LU, and the triangular factor of the block reflector in a QR."""
    diagonal: Node
    sign: Node | None = None
    """The determinant of an LU's swaps."""


def _lu_panel(tiling: Tiling, a: Node) -> _Panel:
    rows, columns = a.shape
    results = (a.shape, a.dtype), ((rows,), INDEX), ((columns,), a.dtype), ((), a.dtype)
    return _Panel(*lapack.call(tiling.op, lapack.lu_panel, [a], *results))


def _qr_panel(tiling: Tiling, a: Node) -> _Panel:
    columns = a.shape[1]
    results = (a.shape, a.dtype), ((columns, columns), a.dtype), ((columns,), a.dtype)
    return _Panel(*lapack.call(tiling.op, lapack.qr_panel, [a], *results))


def _transformed(tiling: Tiling, a: Node, panels: Sequence[_Panel], action: Action) -> Node:
    if not (panels and a.shape[1]):
        return a
    # Other columns may be chunked anyhow, and only the panels' own width is known to fit.
    widest = max(panel.packed.extents[1] for panel in panels)
    width = tiling.strip_width(a, widest)
    inputs = [_decoded(tiling, a, width, 1), *(node for panel in panels for node in (panel.packed, panel.companion))]
    return _step(tiling, Transformed, inputs, action, width, stored=True)


def _factorised(tiling: Tiling, a: Node, action: Action) -> tuple[list[_Panel], Node]:
    """Return the panels of an LU or a QR, and its upper factor, under whose diagonal lie parts of the panels."""
    width, rank = tiling.panel_width(a), min(a.extents)
    a = _decoded(tiling, a, width, 1)

    def halved(tall: Node) -> tuple[list[_Panel], Node]:
        columns = tall.extents[1]
        if columns <= width:
            panel = (_lu_panel if action == "eliminate" else _qr_panel)(tiling, tall)
            return [panel], _part(panel.packed, slice(columns))
        half = len(_spans(columns, width)) // 2 * width
        first, top_left = halved(_part(tall, slice(None), slice(half)))
        right = _transformed(tiling, _part(tall, slice(None), slice(half, None)), first, action)
        second, bottom_right = halved(_part(right, slice(half, None)))
        zeros = build.full(tiling.op, (columns - half, half), 0, tall.dtype)
        rows = (top_left, _part(right, slice(half))), (zeros, bottom_right)
        return first + second, build.concat(tiling.op, [build.concat(tiling.op, row, 1) for row in rows], 0)

    panels, square = halved(_part(a, slice(None), slice(rank)))
    if rank == a.shape[1]:
        return panels, square
    beside = _transformed(tiling, _part(a, slice(None), slice(rank, None)), panels, action)
    return panels, build.concat(tiling.op, (square, beside), 1)


def lu(tiling: Tiling, a: Node) -> list[Node]:
    panels, upper = _factorised(tiling, a, "eliminate")
    rows = a.extents[0]
    swapped = [_transformed(tiling, panel.packed, panels[done:], "swap") for done, panel in enumerate(panels, 1)]
    lower = build.concat(tiling.op, [_under_zeros(tiling, part, rows - part.extents[0]) for part in swapped], 1)
    order = _transformed(tiling, build.expand(build.iota(rows), (1,)), panels, "swap")
    return [build.index(order, (..., 0)), lower, upper]


def solve(tiling: Tiling, a: Node, b: Node) -> list[Node]:
    panels, upper = _factorised(tiling, a, "eliminate")
    return solve_triangular(tiling, upper, _transformed(tiling, b, panels, "eliminate"), lower=False)


def inv(tiling: Tiling, a: Node) -> list[Node]:
    return solve(tiling, a, eye(a.shape[0], a.shape[0], a))


def slogdet(tiling: Tiling, a: Node) -> list[Node]:
    panels, _ = _factorised(tiling, a, "eliminate")
    signs = [build.expand(panel.sign, (0,)) for panel in panels if panel.sign is not None]
    factors = build.concat(tiling.op, [*(panel.diagonal for panel in panels), *signs], 0)
    return build.apply(tiling.op, lapack.signed_log_product, [factors], [1], [((), a.dtype), ((), real_dtype(a.dtype))])


def det(tiling: Tiling, a: Node) -> list[Node]:
    sign, logarithm = slogdet(tiling, a)
    size = build.cast(build.elementwise("exp", (logarithm,), logarithm.dtype), a.dtype)
    return [build.elementwise("multiply", (sign, size), a.dtype)]


def qr(tiling: Tiling, a: Node) -> list[Node]:
    panels, upper = _factorised(tiling, a, "reflect")
    diagonal = build.concat(tiling.op, [panel.diagonal for panel in panels], 0)
    (phases,) = build.apply(tiling.op, lapack.phases, [diagonal], [1], [(diagonal.shape, a.dtype)])
    scaled = build.elementwise("multiply", (eye(a.shape[0], diagonal.shape[0], a), phases), a.dtype)
    r = build.elementwise("multiply", (upper, adjoint(build.expand(phases, (0,)))), a.dtype)
    return [_transformed(tiling, scaled, panels[::-1], "reflect back"), triangle(r, lower=False)]


BLOCKED.update(
    {
        lapack.cholesky: cholesky,
        lapack.solve_lower: functools.partial(solve_triangular, lower=True),
        lapack.solve_upper: functools.partial(solve_triangular, lower=False),
        lapack.lu: lu,
        lapack.solve: solve,
        lapack.inv: inv,
        lapack.slogdet: slogdet,
        lapack.det: det,
        lapack.qr: qr,
        lapack.block_qr: qr,
        lapack.block_r: lambda tiling, a: qr(tiling, a)[1:],
    }
)
