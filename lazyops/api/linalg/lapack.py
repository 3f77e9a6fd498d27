"""What one task does to a stack of whole matrices, and the memory that it takes.

LAPACK leaves the signs of QR factors and singular vectors to chance, and chance would include how the rows were split
into blocks. So the last step of each factorisation fixes them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyops.ir.dims import Shape
from lazyops.ir.node import Node
from lazyops.primitives import build
from lazyops.primitives.apply import pure
from lazyops_scheduler.devices import holding
from lazyops_scheduler.kernels.cholesky import factorise_in_place
from lazyops_scheduler.kernels.llvm import elimination, householder
from lazyops_scheduler.kernels.substitution import substitute
from lazyops_scheduler.operators.calls import takes_engine, takes_out
from lazyops_scheduler.program import Block, DType, Engine

_PIVOT_SHARE = 0.83
"""A vector's sign is that of its first entry this close to the largest. Ties for the largest itself are too common."""
_LARGE_SIDE = 512
"""From this side a matrix outgrows the cache, and NumPy's copies into and out of Fortran order become slow."""


def _library(chunk: Block) -> Any:
    return holding(chunk).xp


def _as_complex(part: Block) -> Block:
    device = holding(part)
    return device.cast(part, np.promote_types(device.dtype_of(part), np.complex64))


@pure
def phases(values: Block) -> Any:
    """Return each value scaled to a modulus of one, and one where that cannot be done."""
    xp = _library(values)
    usable = xp.where(xp.isfinite(values) & (values != 0), values, xp.ones_like(values))
    return xp.sign(usable)


@takes_out
def cholesky(a: Block, out: Block | None) -> Any:
    # NumPy factorises single precision in double.
    if isinstance(a, np.ndarray) and a.ndim == 2 and len(a) >= _LARGE_SIDE and a.dtype.char in "dD":
        return factorise_in_place(a, out)
    return _library(a).linalg.cholesky(a)


@np.errstate(all="ignore")
def det(a: Block) -> Any:
    return _library(a).linalg.det(a)


@np.errstate(all="ignore")
def slogdet(a: Block) -> Any:
    return tuple(_library(a).linalg.slogdet(a))


@takes_engine
@takes_out
def inv(a: Block, engine: Engine, out: Block | None) -> Any:
    if engine == "llvm" and elimination.compiles(a):
        return solve(a, np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape), engine, out)
    return _library(a).linalg.inv(a)


@takes_engine
@takes_out
def solve(a: Block, b: Block, engine: Engine, out: Block | None) -> Any:
    if engine == "llvm" and elimination.compiles(a, b) and (solutions := elimination.solve(a, b, out)) is not None:
        return solutions
    return _library(a).linalg.solve(a, b)


def _solve_by_substitution(a: Block, b: Block, lower: bool) -> Block:
    solution = holding(b).copy(b)
    substitute(a, solution, lower=lower)
    return solution


def solve_lower(a: Block, b: Block) -> Any:
    return _solve_by_substitution(a, b, lower=True)


def solve_upper(a: Block, b: Block) -> Any:
    return _solve_by_substitution(a, b, lower=False)


def _scipy_lapack(name: str, a: Block) -> Any:
    """Return a routine of LAPACK that NumPy does not offer. SciPy is slow to import, so that waits until here."""
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, (a,))


def lu_panel(a: Block) -> Any:
    """Return one matrix's LU as LAPACK packs it, the new order of its rows, U's diagonal and the sign of the swaps."""
    packed, pivots, _ = _scipy_lapack("getrf", a)(a)
    order = np.arange(len(a), dtype=np.int64)
    for row, pivot in enumerate(pivots):
        order[row], order[pivot] = order[pivot], order[row]
    swaps = int(np.count_nonzero(pivots != np.arange(len(pivots))))
    return packed, order, packed.diagonal().copy(), np.asarray((-1) ** swaps, a.dtype)


def lu(a: Block) -> Any:
    """Return the new order of the rows, and L and U, each with anything at all beyond its own triangle."""
    packed, order = np.empty(a.shape, a.dtype), np.empty(a.shape[:-1], np.int64)
    order[...] = np.arange(a.shape[-2])
    for place in np.ndindex(a.shape[:-2]) if a.size else ():
        packed[place], order[place], *_ = lu_panel(a[place])
    rank = min(a.shape[-2:])
    return order, packed[..., :rank], packed[..., :rank, :]


def qr_panel(a: Block) -> Any:
    """Return one tall matrix's QR as LAPACK packs it, the triangular factor of its reflectors, and R's diagonal."""
    packed, factor, _ = _scipy_lapack("geqrt", a)(a.shape[1], a)
    return packed, np.triu(factor), packed.diagonal().copy()


@np.errstate(all="ignore")
@pure
def signed_log_product(factors: Block) -> Any:
    """Return the sign of a product, and the logarithm of its absolute value."""
    return np.prod(np.sign(factors), axis=-1), np.sum(np.log(np.abs(factors)), axis=-1)


def eigh(a: Block) -> Any:
    return tuple(_library(a).linalg.eigh(a))


def eigvalsh(a: Block) -> Any:
    return _library(a).linalg.eigvalsh(a)


def eig(a: Block) -> Any:
    return tuple(map(_as_complex, _library(a).linalg.eig(a)))


def eigvals(a: Block) -> Any:
    return _as_complex(_library(a).linalg.eigvals(a))


def _tall_r(a: Block, q: Block | None) -> Block | None:
    """Return the Rs of tall matrices by machine code, which puts the Qs into `q`. None if it cannot."""
    r = np.empty((*a.shape[:-2], a.shape[-1], a.shape[-1]), a.dtype)
    for place in np.ndindex(a.shape[:-2]):
        if (triangle := householder.factorise(a[place], None if q is None else q[place])) is None:
            return None
        r[place] = triangle
    return r


@takes_engine
@takes_out
@np.errstate(all="ignore")
def block_qr(a: Block, engine: Engine, out: Block | None) -> Any:
    if engine == "llvm" and householder.compiles(a):
        q = np.empty(a.shape, a.dtype) if out is None else out
        if (r := _tall_r(a, q)) is not None:
            return q, r
        del q
    return tuple(_library(a).linalg.qr(a))


@takes_engine
@np.errstate(all="ignore")
def block_r(a: Block, engine: Engine) -> Any:
    """Return the R of `block_qr`, bit for bit, so that factors which are computed apart still belong together."""
    if engine == "llvm" and householder.compiles(a) and (r := _tall_r(a, None)) is not None:
        return r
    # The standard has no way to ask for R alone.
    return np.linalg.qr(a, mode="r") if isinstance(a, np.ndarray) else block_qr(a, engine, None)[1]


@takes_engine
@takes_out
@np.errstate(all="ignore")
def qr(a: Block, engine: Engine, out: Block | None) -> Any:
    """Return the reduced factors, with a diagonal of R that is not negative."""
    xp = _library(a)
    q, r = block_qr(a, engine, out)
    turns = phases(xp.linalg.diagonal(r))
    q *= turns[..., None, :]
    r *= xp.conj(turns)[..., None]
    return q, xp.triu(r)


def svd(a: Block) -> Any:
    """Return the reduced factors, with a positive entry leading each row of Vh."""
    xp = _library(a)
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    if vh.size:
        sizes = xp.abs(vh)
        leading = sizes >= _PIVOT_SHARE * xp.max(sizes, axis=-1, keepdims=True)
        pivots = xp.argmax(xp.astype(leading, xp.uint8), axis=-1, keepdims=True)
        turns = phases(xp.take_along_axis(vh, pivots, axis=-1))
        u *= xp.matrix_transpose(turns)
        vh *= xp.conj(turns)
    return u, s, vh


def svdvals(a: Block) -> Any:
    return _library(a).linalg.svdvals(a)


def completion_factors(top: Block) -> Any:
    """Return U Vh and V (1 + S)⁻¹ Vh, where U S Vh is a square matrix. What is not finite counts as zero."""
    xp = _library(top)
    u, s, vh = xp.linalg.svd(xp.where(xp.isfinite(top), top, xp.zeros_like(top)))
    return u @ vh, xp.conj(xp.matrix_transpose(vh)) @ (vh / (1 + s[..., None]))


# Temporaries as multiples of the inputs and results together, for double and for single precision. NumPy converts
# every operand to double precision and copies it into Fortran order; the rest is LAPACK's own work arrays.
_WORKSPACES: dict[Callable[..., Any], tuple[float, float]] = {
    cholesky: (1, 3.5),
    det: (1.25, 4.5),
    slogdet: (1.25, 4.5),
    inv: (1.25, 4.5),
    solve: (1.25, 4.5),
    solve_lower: (0.5, 0.5),
    solve_upper: (0.5, 0.5),
    lu: (0.5, 0.5),
    lu_panel: (0, 0),
    qr_panel: (0.25, 0.25),
    eigh: (2, 5.5),
    eigvalsh: (1.25, 4.5),
    eig: (2.5, 6),
    eigvals: (1.5, 5),
    block_qr: (1.75, 4.25),
    block_r: (2.125, 4.25),
    qr: (1.75, 4.25),
    svd: (2.5, 6.5),
    svdvals: (1.5, 5),
    completion_factors: (4, 8),
}


def call(op: str, function: Callable[..., Any], operands: Sequence[Node], *results: tuple[Shape, DType]) -> list[Node]:
    """Return the results of one of this module's functions, mapped over stacks of matrices."""
    double, single = _WORKSPACES[function]
    workspace = single if np.finfo(operands[0].dtype).bits == 32 else double
    return build.apply(op, pure(function), operands, [2] * len(operands), results, workspace)
