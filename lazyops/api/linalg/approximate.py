"""Least squares, and low-rank approximation."""

from __future__ import annotations

import operator
from typing import Literal, NamedTuple

import numpy as np

from lazyops.api.linalg import tsqr
from lazyops.api.linalg.decompositions import SVDResult, qr, singular_factors, svd
from lazyops.api.linalg.matrices import adjoint, any_matrices, factorable, real_dtype, row_range
from lazyops.api.linalg.solvers import inverse_singular_values, significant
from lazyops.api.random.generator import Generator, Seed
from lazyops.array_object.array import Array
from lazyops.array_object.comparable import promoted
from lazyops.array_object.operands import node_of
from lazyops.ir import dims
from lazyops.ir.config import chunk_bytes
from lazyops.ir.errors import ShapeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ir.transfer import transfer
from lazyops.primitives import build

_LEAST_SAMPLES = 20
"""As in dask.array: so few random vectors cost next to nothing, and make a small `k` much more accurate."""


class LstsqResult(NamedTuple):
    x: Array
    residuals: Array
    rank: Array
    s: Array


def _one_matrix(op: str, x: Array) -> Node:
    node = any_matrices(op, x)
    if node.ndim != 2:
        raise ShapeError(f"{op}: expected one matrix, and the shape is {node.shape}.")
    return node


def _cutoff(rcond: float | None, eps: float, longest: int) -> float:
    if rcond is None:
        return eps * longest
    return eps if rcond < 0 else rcond


def _least_squares(a: Node, b: Node, rcond: float | None, limit: int, place: int) -> Node:
    op, (rows, columns), real = "lstsq", a.extents, real_dtype(a.dtype)
    if b.extents[1] <= columns < rows:
        # Turning the rows of both by one orthogonal matrix changes no residual. So one sweep does, and forms no Q.
        short, _ = tsqr.shortened(op, build.concat(op, (a, b), 1), limit, keep_bases=False)
        a, b = build.slice_axis(short, 1, stop=columns), build.slice_axis(short, 1, start=columns)
    u, s, vh = singular_factors(op, a, complete=False)
    kept = significant(op, s, _cutoff(rcond, float(np.finfo(real).eps), max(rows, columns)))
    scaled = build.elementwise("multiply", (adjoint(vh), inverse_singular_values(s, kept, a.dtype)), a.dtype)
    x = build.matmul(op, scaled, build.matmul(op, adjoint(u), b))
    errors = build.elementwise("abs", (build.elementwise("subtract", (b, build.matmul(op, a, x)), a.dtype),), real)
    residuals = build.reduce(op, "sum", build.elementwise("square", (errors,), real), (0,), real)
    return (x, residuals, build.reduce(op, "sum", build.cast(kept, INDEX), (0,), INDEX), s)[place]


def lstsq(a: Array, b: Array, /, rcond: float | None = None) -> LstsqResult:
    """Return the shortest x that minimises the norm of `b - a @ x`.

    A tall problem is read once, a block of rows at a time.

    Parameters
    ----------
    a : array of shape (M, N)
    b : array of shape (M,) or (M, K)
    rcond : float, optional
        Singular values up to this many times the largest count as zero. As in NumPy, the default is
        `max(M, N) * eps`, and a negative one means `eps`.

    Returns
    -------
    x : array of shape (N,) or (N, K)
    residuals : array of shape (1,) or (K,)
        The sums of squared residuals. Unlike NumPy's, they are given whatever the rank.
    rank : array with no axes
    s : array of shape (min(M, N),)
        The singular values of `a`.

    Examples
    --------
    >>> a = xp.asarray([[0.0, 1.0], [1.0, 1.0], [2.0, 1.0]])
    >>> xp.linalg.lstsq(a, xp.asarray([1.0, 3.0, 5.0])).x.compute().round(6)
    array([2., 1.])
    """
    left, right = promoted("lstsq", _one_matrix("lstsq", a), factorable("lstsq", node_of("lstsq", b)))
    message = "lstsq: a matrix of shape {} does not fit a right-hand side of shape {}."
    shown = left.shape, right.shape
    if right.ndim not in (1, 2):
        raise ShapeError(message.format(*shown))
    sides = right if right.ndim == 2 else build.expand(right, (1,))
    (rows, columns), count, real = left.shape, sides.shape[1], real_dtype(left.dtype)
    operands = [left, build.conform(sides, (rows, count), message, *shown)]
    results = ((columns, count), left.dtype), ((count,), real), ((), INDEX), ((dims.minimum(rows, columns),), real)
    cutoff = None if rcond is None else float(rcond)
    x, *others = (
        build.deferred(_least_squares, operands, (cutoff, chunk_bytes(), place), shape, dtype)
        for place, (shape, dtype) in enumerate(results)
    )
    return LstsqResult(Array(x if right.ndim == 2 else build.index(x, (..., 0))), *map(Array, others))


def _count(name: str, value: int, least: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"svd_compressed: {name} must be at least {least}, not {value}.")
    return operator.index(value)


def _basis(node: Node) -> Node:
    return qr(Array(node)).Q._node


def svd_compressed(
    a: Array,
    k: int,
    iterator: Literal["power", "QR"] = "power",
    n_power_iter: int = 0,
    n_oversamples: int = 10,
    seed: Seed = None,
    compute: bool = False,
    coerce_signs: bool = True,
) -> SVDResult:
    """Return an approximation to the k largest singular values and their vectors, from products with random vectors.

    Parameters
    ----------
    a : array of shape (M, N)
    k : int
        How many are wanted. At most `min(M, N)` are given.
    iterator : {"power", "QR"}
        "power" orthonormalises the vectors once in an iteration, and "QR" after each product, which keeps singular
        values below the square root of the precision times the largest.
    n_power_iter : int
        Products with `aᴴ @ a` that sharpen the result when the singular values fall slowly. Each reads `a` again.
    n_oversamples : int
        Random vectors beyond `k`.
    seed : int or numpy.random.SeedSequence, optional
        Without one, each call draws other vectors.
    compute, coerce_signs : bool
        Taken for dask.array's sake. The planner decides what is kept, and signs are always fixed as in `svd`.

    Returns
    -------
    U, S, Vh : arrays of shapes (M, k), (k,) and (k, N)

    Examples
    --------
    >>> xp.linalg.svd_compressed(xp.ones((90, 40)), 1, seed=0).S.compute().round(6)
    array([60.])
    """
    op = "svd_compressed"
    node, k = _one_matrix(op, a), _count("k", k, 1)
    if iterator not in ("power", "QR"):
        raise ValueError(f"{op}: iterator must be 'power' or 'QR', not {iterator!r}.")
    samples = dims.minimum(
        max(k + _count("n_oversamples", n_oversamples, 0), _LEAST_SAMPLES), dims.minimum(*node.shape)
    )
    random = Generator(seed).standard_normal((node.shape[1], samples))._node
    sketch = build.matmul(op, node, transfer(op, build.cast(random, node.dtype), node.device))
    for _ in range(_count("n_power_iter", n_power_iter, 0)):
        turned = build.matmul(op, adjoint(node), _basis(sketch) if iterator == "QR" else sketch)
        sketch = build.matmul(op, node, _basis(turned))
    basis = _basis(sketch)
    u, s, vh = (part._node for part in svd(Array(build.matmul(op, adjoint(basis), node)), full_matrices=False))
    u = build.matmul(op, basis, build.slice_axis(u, 1, stop=k))
    return SVDResult(Array(u), Array(build.slice_axis(s, 0, stop=k)), Array(row_range(vh, stop=k)))
