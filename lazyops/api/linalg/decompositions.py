"""Factorisations and eigenvalues."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from lazyops.api.guards import require_host
from lazyops.api.linalg import lapack, tsqr
from lazyops.api.linalg.matrices import adjoint, any_matrices, eye, real_dtype, square_matrices, triangle
from lazyops.array_object.array import Array
from lazyops.ir import dims
from lazyops.ir.config import chunk_bytes
from lazyops.ir.leaves import INDEX
from lazyops.ir.marks import note_siblings
from lazyops.ir.node import Node
from lazyops.ops.promotion import BOOL
from lazyops.primitives import build


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class LUResult(NamedTuple):
    P: Array
    L: Array
    U: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """Return the Cholesky factors of Hermitian positive definite matrices.

    A matrix that does not fit in one task is factorised by tiles, whatever its chunks. One that is not positive
    definite raises `numpy.linalg.LinAlgError` when the result is computed.

    Parameters
    ----------
    x : array of shape (..., N, N)
        Only the triangle that the result has is used.
    upper : bool
        Whether to return Lᴴ rather than L.

    Returns
    -------
    array of shape (..., N, N)
        The lower triangular L with `L @ Lᴴ == x`.

    Examples
    --------
    >>> xp.linalg.cholesky(xp.asarray([[4.0, 2.0], [2.0, 10.0]])).compute()
    array([[2., 0.],
           [1., 3.]])
    """
    node = square_matrices("cholesky", x)
    (lower,) = lapack.call(
        "cholesky", lapack.cholesky, [adjoint(node) if upper else node], (node.shape[-2:], node.dtype)
    )
    return Array(adjoint(lower) if upper else lower)


def lu(x: Array, /) -> LUResult:
    """Return the factors of Gaussian elimination with partial pivoting, for which `P @ L @ U == x`.

    A matrix that does not fit in one task is factorised by panels of columns. Each pivot is sought in its whole
    column, whatever the chunks. A singular matrix has factors too, with a zero on the diagonal of U.
    It runs on the host only.

    Parameters
    ----------
    x : array of shape (..., M, N)

    Returns
    -------
    P : array of shape (..., M, M)
        A permutation matrix.
    L : array of shape (..., M, K)
        Lower triangular, with ones on the diagonal. K is `min(M, N)`.
    U : array of shape (..., K, N)
        Upper triangular.

    Examples
    --------
    >>> xp.linalg.lu(xp.asarray([[1.0, 3.0], [2.0, 4.0]])).U.compute()
    array([[2., 4.],
           [0., 1.]])
    """
    node = any_matrices("lu", x)
    require_host("lu", [node])
    (rows, columns), dtype = node.shape[-2:], node.dtype
    rank = dims.minimum(rows, columns)
    results = ((rows,), INDEX), ((rows, rank), dtype), ((rank, columns), dtype)
    order, lower, upper = lapack.call("lu", lapack.lu, [node], *results)
    places = build.expand(build.iota(rows), (1,)), build.expand(order, (order.ndim - 1,))
    terms = triangle(lower, lower=True, diagonal=False), eye(rows, rank, node)
    return LUResult(
        Array(build.cast(build.elementwise("equal", places, BOOL), dtype)),
        Array(build.elementwise("add", terms, dtype)),
        Array(triangle(upper, lower=False)),
    )


def eig(x: Array, /) -> EigResult:
    """Return the complex eigenvalues of the square matrices x, in no set order, and their eigenvectors as columns."""
    node = square_matrices("eig", x)
    dtype = np.promote_types(node.dtype, np.complex64)
    results = lapack.call("eig", lapack.eig, [node], (node.shape[-1:], dtype), (node.shape[-2:], dtype))
    return EigResult(*map(Array, results))


def eigvals(x: Array, /) -> Array:
    """Return the complex eigenvalues of the square matrices x, in no set order."""
    node = square_matrices("eigvals", x)
    dtype = np.promote_types(node.dtype, np.complex64)
    return Array(lapack.call("eigvals", lapack.eigvals, [node], (node.shape[-1:], dtype))[0])


def eigh(x: Array, /) -> EighResult:
    """Return the ascending eigenvalues of the Hermitian matrices x, and their eigenvectors as columns."""
    node = square_matrices("eigh", x)
    values, vectors = (node.shape[-1:], real_dtype(node.dtype)), (node.shape[-2:], node.dtype)
    return EighResult(*map(Array, lapack.call("eigh", lapack.eigh, [node], values, vectors)))


def eigvalsh(x: Array, /) -> Array:
    """Return the ascending eigenvalues of the Hermitian matrices x."""
    node = square_matrices("eigvalsh", x)
    return Array(lapack.call("eigvalsh", lapack.eigvalsh, [node], (node.shape[-1:], real_dtype(node.dtype)))[0])


def _qr_factor(node: Node, limit: int, complete: bool, place: int) -> Node:
    return tsqr.qr("qr", node, limit, complete)[place]


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Return Q with orthonormal columns and an upper triangular R, for which `Q @ R == x`.

    Tall matrices are factorised by blocks of rows, and what then does not fit in one task by panels of columns. The
    diagonal of R is real and not negative, so signs may differ from NumPy's.

    Parameters
    ----------
    x : array of shape (..., M, N)
    mode : {"reduced", "complete"}
        Whether K is `min(M, N)` or M.

    Returns
    -------
    Q, R : arrays of shapes (..., M, K) and (..., K, N)

    Examples
    --------
    >>> xp.linalg.qr(xp.asarray([[3.0], [4.0]])).R.compute()
    array([[5.]])
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}.")
    node, complete = any_matrices("qr", x), mode == "complete"
    *stack, rows, columns = node.shape
    inner = rows if complete else dims.minimum(rows, columns)
    q, r = (
        build.deferred(_qr_factor, [node], (chunk_bytes(), complete, place), (*stack, *core), node.dtype)
        for place, core in enumerate([(rows, inner), (inner, columns)])
    )
    note_siblings([q, r])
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
    factors = [
        build.deferred(_svd_factor, [node], (op, chunk_bytes(), complete, place), (*stack, *core), dtype)
        for place, (core, dtype) in enumerate(results)
    ]
    note_siblings(factors)
    return factors


def singular_values(op: str, node: Node) -> Node:
    """Return S alone."""
    shape = (*node.shape[:-2], dims.minimum(*node.shape[-2:]))
    return build.deferred(tsqr.svdvals, [node], (op, chunk_bytes()), shape, real_dtype(node.dtype))


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """Return U, the descending singular values S, and Vh of the matrices x. U and Vh are square if `full_matrices`.

    The extra columns of a square factor cost nothing unless that factor is computed. Signs may differ from NumPy's: in
    each singular vector on the shorter side, the first entry that is close to the largest in size is real and positive.
    With a deficient rank or equal singular values, the vectors can still depend on the blocks.
    """
    return SVDResult(*map(Array, singular_factors("svd", any_matrices("svd", x), bool(full_matrices))))


def svdvals(x: Array, /) -> Array:
    """Return the singular values of the matrices x, in descending order."""
    return Array(singular_values("svdvals", any_matrices("svdvals", x)))
