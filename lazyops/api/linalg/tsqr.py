"""Factorising tall matrices a block of rows at a time (TSQR). Every shape here is known.

Each block is replaced by the R of its own QR, which leaves a shorter matrix with the same R and the same singular
values. That repeats until one block is left, and the Qs are then multiplied back, last first.
"""

from __future__ import annotations

import math

from lazyops.api.linalg import lapack
from lazyops.api.linalg.matrices import adjoint, eye, real_dtype, row_range
from lazyops.api.standard.linear_algebra import transposed
from lazyops.ir.node import CPU, Node
from lazyops.plan.algorithms.matrices import LAST_RESULT
from lazyops.primitives import build

_MOST_ROWS = 2**15
"""The compiled QR of a block updates R for each few rows, so its rounding errors grow with the root of their number."""


def block_height(node: Node, limit: int) -> int:
    """Return the rows in a block: whole chunks or equal parts of one, and enough for R to be at most half as tall."""
    rows, columns = node.extents[-2:]
    if not node.size:
        return rows
    double_itemsize = 16 if node.dtype.kind == "c" else 8
    height = max(limit // (columns * double_itemsize), 1)
    if height < rows and (cuts := node.grid[-2]) is not None:
        chunk = cuts.widest
        if chunk <= height:
            height -= height % chunk
        else:
            parts = math.ceil(chunk / height)
            height = math.ceil(chunk / parts)
    return max(height, 2 * columns)


def split_rows(op: str, node: Node, height: int, blocks: int) -> tuple[Node, Node]:
    """Return the first rows as a stack of blocks, and the rows that are left."""
    *stack, _, columns = node.shape
    leading = row_range(node, stop=blocks * height)
    return build.reshape(op, leading, (*stack, blocks, height, columns)), row_range(node, start=blocks * height)


def join_rows(op: str, blocks: Node, remainder: Node) -> Node:
    """Undo `split_rows`."""
    *stack, count, height, columns = blocks.shape
    return build.concat(op, (build.reshape(op, blocks, (*stack, count * height, columns)), remainder), len(stack))


def shortened(op: str, node: Node, limit: int, *, keep_bases: bool) -> tuple[Node, list[Node]]:
    """Return a matrix of one block with the same R, and the stack of Qs from each round."""
    bases = []
    if node.device == CPU:
        limit = min(limit, _MOST_ROWS * max(node.extents[-1], 1) * 8)
    while (rows := node.extents[-2]) > (height := block_height(node, limit)):
        blocks, remainder = split_rows(op, node, height, rows // height)
        triangle = ((node.shape[-1],) * 2, node.dtype)
        if keep_bases:
            basis, triangles = lapack.call(op, lapack.block_qr, [blocks], (blocks.shape[-2:], node.dtype), triangle)
            bases.append(basis)
        else:
            (triangles,) = lapack.call(op, lapack.block_r, [blocks], triangle)
        node = join_rows(op, triangles, remainder)
    return node, bases


def _triangles_alone(call: Node) -> Node:
    (triangles,) = lapack.call(call.params.label, lapack.block_r, call.inputs, call.params.results[-1])
    triangles.inputs[0].origin = call.origin
    return triangles


LAST_RESULT[lapack.block_qr] = _triangles_alone


def _lengthened(op: str, basis: Node, bases: list[Node]) -> Node:
    """Return the basis of the whole matrix, from that of the shortened one."""
    for blocks in reversed(bases):
        count, _, columns = blocks.extents[-3:]
        mixtures, remainder = split_rows(op, basis, columns, count)
        basis = join_rows(op, build.matmul(op, blocks, mixtures), remainder)
    return basis


def _completed(op: str, basis: Node) -> Node:
    """Return orthonormal columns [A; B] followed by a basis of their complement.

    With A = U S Vh, that basis is [0; I] - [U Vh; B V (1 + S)⁻¹ Vh] Bᴴ. It takes only blocked products, and
    1 + S is never small.
    """
    rows, columns = basis.extents[-2:]
    if rows == columns:
        return basis
    top, bottom, small = row_range(basis, stop=columns), row_range(basis, start=columns), (columns, columns)
    polar, damping = lapack.call(op, lapack.completion_factors, [top], (small, basis.dtype), (small, basis.dtype))
    left = build.concat(op, (polar, build.matmul(op, bottom, damping)), basis.ndim - 2)
    terms = eye(rows, rows - columns, basis, below=columns), build.matmul(op, left, adjoint(bottom))
    return build.concat(op, (basis, build.elementwise("subtract", terms, basis.dtype)), basis.ndim - 1)


def qr(op: str, node: Node, limit: int, complete: bool) -> tuple[Node, ...]:
    """Return Q and R."""
    *stack, rows, columns = node.extents
    if columns > max(rows, block_height(transposed(node), limit)):
        # The leading square decides Q, and the other columns only have to be expressed in it.
        q, r = qr(op, build.slice_axis(node, node.ndim - 1, stop=rows), limit, complete)
        others = build.matmul(op, adjoint(q), build.slice_axis(node, node.ndim - 1, start=rows))
        return q, build.concat(op, (r, others), node.ndim - 1)
    rank = min(rows, columns)
    short, bases = shortened(op, node, limit, keep_bases=True)
    q, r = lapack.call(op, lapack.qr, [short], ((short.shape[-2], rank), node.dtype), ((rank, columns), node.dtype))
    q = _lengthened(op, q, bases)
    if complete and rows > columns:
        zeros = build.full(op, (*stack, rows - columns, columns), 0, node.dtype, node.device)
        return _completed(op, q), build.concat(op, (r, zeros), node.ndim - 2)
    return q, r


def svd(op: str, node: Node, limit: int, complete: bool) -> tuple[Node, ...]:
    """Return U, S and Vh."""
    rows, columns = node.extents[-2:]
    if rows < columns:
        u, s, vh = svd(op, transposed(node), limit, complete)
        return transposed(vh), s, transposed(u)
    short, bases = shortened(op, node, limit, keep_bases=True)
    results = (short.shape[-2:], node.dtype), ((columns,), real_dtype(node.dtype)), ((columns, columns), node.dtype)
    u, s, vh = lapack.call(op, lapack.svd, [short], *results)
    u = _lengthened(op, u, bases)
    return _completed(op, u) if complete else u, s, vh


def svdvals(node: Node, op: str, limit: int) -> Node:
    """Return S, without ever forming a Q."""
    rows, columns = node.extents[-2:]
    short, _ = shortened(op, transposed(node) if rows < columns else node, limit, keep_bases=False)
    return lapack.call(op, lapack.svdvals, [short], (short.shape[-1:], real_dtype(node.dtype)))[0]
