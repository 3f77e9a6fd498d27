"""Linear algebra as dask.array has it: `cholesky` is upper, `svd` is reduced, and no chunking is refused."""

from __future__ import annotations

from typing import Any

import lazyops as xp
from lazyops.api.numpy.arguments import axes_of, lazy
from lazyops.array_object.array import Array
from lazyops.da.publishing import publish
from lazyops.ir.errors import AxisError

__all__ = [
    "cholesky",
    "inv",
    "lstsq",
    "lu",
    "norm",
    "qr",
    "sfqr",
    "solve",
    "solve_triangular",
    "svd",
    "svd_compressed",
    "tsqr",
]

svd_compressed = xp.linalg.svd_compressed


def cholesky(a: Any, lower: bool = False) -> Array:
    """Return the upper triangular U with `Uᴴ @ U == a`, or with `lower` its conjugate transpose."""
    return xp.linalg.cholesky(lazy(a), upper=not lower)


def inv(a: Any) -> Array:
    """Return the inverse of the square matrix `a`."""
    return xp.linalg.inv(lazy(a))


def solve(a: Any, b: Any, sym_pos: bool | None = None, assume_a: str = "gen") -> Array:
    """Return the solution of `a @ x == b`. `assume_a` is "gen", or "pos" for a positive definite matrix.

    `sym_pos` changes nothing.
    """
    if assume_a not in ("gen", "pos"):
        raise ValueError(f"solve: assume_a must be 'gen' or 'pos', not {assume_a!r}.")
    return xp.linalg.solve(lazy(a), lazy(b))


def solve_triangular(a: Any, b: Any, lower: bool = False) -> Array:
    """Return the solution of `a @ x == b` for an upper triangular matrix, or with `lower` a lower one."""
    return xp.linalg.solve_triangular(lazy(a), lazy(b), lower)


def lu(a: Any) -> tuple[Array, Array, Array]:
    """Return P, L and U with `P @ L @ U == a`. Each pivot is sought in its whole column, whatever the chunks."""
    return xp.linalg.lu(lazy(a))


def lstsq(a: Any, b: Any) -> tuple[Array, Array, Array, Array]:
    """Return the least-squares solution of `a @ x == b`, its squared residuals, a's rank and a's singular values."""
    return xp.linalg.lstsq(lazy(a), lazy(b))


def qr(a: Any) -> tuple[Array, Array]:
    """Return the factors of `a`: Q with orthonormal columns, and R, upper triangular with no negative diagonal."""
    return xp.linalg.qr(lazy(a))


def sfqr(data: Any, name: str | None = None) -> tuple[Array, Array]:
    """Return `qr(data)`, which takes a short and wide matrix as it does any other. `name` changes nothing."""
    return qr(data)


def tsqr(data: Any, compute_svd: bool = False, _max_vchunk_size: int | None = None) -> tuple[Array, ...]:
    """Return `qr(data)`, or with `compute_svd` its `svd`. Vh is square even for a wide matrix.

    `_max_vchunk_size` changes nothing.
    """
    x = lazy(data)
    return svd(x, coerce_signs=False, full_matrices=len(x) < len(x.T)) if compute_svd else qr(x)


def svd(a: Any, coerce_signs: bool = True, full_matrices: bool = False) -> tuple[Array, Array, Array]:
    """Return U, the descending singular values, and Vh of `a`. U and Vh are square if `full_matrices`.

    With `coerce_signs`, each row of Vh has a sum that is not negative, so the vectors do not depend on the chunks.
    """
    u, s, vh = xp.linalg.svd(lazy(a), full_matrices=full_matrices)
    if not coerce_signs or full_matrices:
        return u, s, vh
    signs = xp.where(vh.sum(-1, keepdims=True).real >= 0, 1, -1).astype(vh.dtype)
    return u * signs.mT, s, vh * signs


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """Return the norm of x's vectors along one axis, or of its matrices in two. With no `ord`, it is the Euclidean one.

    With `keepdims`, those axes stay, with length one.
    """
    array = lazy(x)
    axes = axes_of("norm", axis, array)
    if len(axes) > 2 and (ord is not None or axis is not None):
        raise AxisError(f"norm: a norm runs over one axis or two, not {len(axes)}.")
    if len(axes) == 1 and isinstance(ord, str):
        raise ValueError(f"norm: {ord!r} is an order of matrices, and there is one axis.")
    if ord is None or len(axes) == 1:
        return xp.linalg.vector_norm(array, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    result = xp.linalg.matrix_norm(xp.moveaxis(array, axes, (-2, -1)), ord=ord)
    return xp.expand_dims(result, axes) if keepdims else result


publish(__name__, takes_over=__all__)
