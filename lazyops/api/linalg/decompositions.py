"""Factorisations and eigenvalues."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from lazyops.api.array import Array
from lazyops.api.linalg import lapack, tsqr
from lazyops.api.linalg.matrices import adjoint, any_matrices, real_dtype, square_matrices
from lazyops.ir import build, dims
from lazyops.ir.node import Node


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """Return the triangular L with `L @ Lᴴ == x`, or Lᴴ if `upper`, reading only that triangle of x."""
    node = square_matrices("cholesky", x)
    (lower,) = lapack.call(
        "cholesky", lapack.cholesky, [adjoint(node) if upper else node], (node.shape[-2:], node.dtype)
    )
    return Array(adjoint(lower) if upper else lower)


def eig(x: Array, /) -> EigResult:
    """Return the complex eigenvalues of square matrices, in no set order, and their eigenvectors as columns."""
    node = square_matrices("eig", x)
    dtype = np.promote_types(node.dtype, np.complex64)
    results = lapack.call("eig", lapack.eig, [node], (node.shape[-1:], dtype), (node.shape[-2:], dtype))
    return EigResult(*map(Array, results))


def eigvals(x: Array, /) -> Array:
    """Return the complex eigenvalues of square matrices, in no set order."""
    node = square_matrices("eigvals", x)
    dtype = np.promote_types(node.dtype, np.complex64)
    return Array(lapack.call("eigvals", lapack.eigvals, [node], (node.shape[-1:], dtype))[0])


def eigh(x: Array, /) -> EighResult:
    """Return the ascending eigenvalues of Hermitian matrices, and their eigenvectors as columns."""
    node = square_matrices("eigh", x)
    values, vectors = (node.shape[-1:], real_dtype(node.dtype)), (node.shape[-2:], node.dtype)
    return EighResult(*map(Array, lapack.call("eigh", lapack.eigh, [node], values, vectors)))


def eigvalsh(x: Array, /) -> Array:
    """Return the ascending eigenvalues of Hermitian matrices."""
    node = square_matrices("eigvalsh", x)
    return Array(lapack.call("eigvalsh", lapack.eigvalsh, [node], (node.shape[-1:], real_dtype(node.dtype)))[0])


def _qr_factor(node: Node, limit: int, complete: bool, place: int) -> Node:
    return tsqr.qr("qr", node, limit, complete)[place]


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Return Q with orthonormal columns and an upper triangular R whose diagonal is not negative."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}.")
    node, complete = any_matrices("qr", x), mode == "complete"
    *stack, rows, columns = node.shape
    inner = rows if complete else dims.minimum(rows, columns)
    q, r = (
        build.deferred(_qr_factor, [node], (tsqr.block_bytes(), complete, place), (*stack, *core), node.dtype)
        for place, core in enumerate([(rows, inner), (inner, columns)])
    )
    return QRResult(Array(q), Array(r))


def _svd_factor(node: Node, op: str, limit: int, complete: bool, place: int) -> Node:
    return tsqr.svd(op, node, limit, complete)[place]


def singular_factors(op: str, node: Node, complete: bool) -> list[Node]:
    """Return U, S and Vh."""
    *stack, rows, columns = node.shape
    rank = dims.minimum(rows, columns)
    results = (
        ((rows, rows if complete else rank), node.dtype),
        ((rank,), real_dtype(node.dtype)),
        ((columns if complete else rank, columns), node.dtype),
    )
    return [
        build.deferred(_svd_factor, [node], (op, tsqr.block_bytes(), complete, place), (*stack, *core), dtype)
        for place, (core, dtype) in enumerate(results)
    ]


def singular_values(op: str, node: Node) -> Node:
    """Return S alone."""
    shape = (*node.shape[:-2], dims.minimum(*node.shape[-2:]))
    return build.deferred(tsqr.svdvals, [node], (op, tsqr.block_bytes()), shape, real_dtype(node.dtype))


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """Return U, the descending singular values S, and Vh. U and Vh are square if `full_matrices`."""
    return SVDResult(*map(Array, singular_factors("svd", any_matrices("svd", x), bool(full_matrices))))


def svdvals(x: Array, /) -> Array:
    """Return the singular values, in descending order."""
    return Array(singular_values("svdvals", any_matrices("svdvals", x)))
