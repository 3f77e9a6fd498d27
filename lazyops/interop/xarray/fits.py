"""The least squares behind `polyfit`. All lines have one design matrix, so it is factorised once."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from xarray.core import nputils

import lazyops as xp
from lazyops.array_object.array import Array
from lazyops.primitives.reductions import floating
from lazyops_scheduler.program import Block

_LEAST_EIGENVALUE = 1e-3
"""Of normal equations in an orthonormal basis. They then lose three digits at most."""


def least_squares(original: Any, /, lhs: Block, rhs: Array, rcond: float | None = None, skipna: bool = False) -> Any:
    """Return the coefficients and residuals of a fit along the first axis."""
    lhs, dtype = np.asarray(lhs), np.result_type(floating(lhs.dtype), floating(rhs.dtype))
    rows, terms = lhs.shape
    u, singular, vh = np.linalg.svd(lhs, full_matrices=False)
    eps = np.finfo(singular.dtype).eps
    if rcond is None:
        cutoff = eps * max(rows, terms)
    elif rcond < 0:
        cutoff = eps
    else:
        cutoff = rcond
    rank = int(np.count_nonzero(singular > cutoff * singular.max(initial=0)))
    nputils.warn_on_deficient_rank(rank, terms)
    inverse = (vh[:rank].conj().T / singular[:rank]) @ u[:, :rank].conj().T
    has_residuals = rank == terms and terms < rows
    if skipna:  # A line with gaps has a design matrix of its own, so a task needs whole lines.
        fit = functools.partial(_fit_lines, lhs, inverse, u, singular, has_residuals)
        sizes = {"k": terms}
        return xp.apply_gufunc(fit, "(i)->(k),()", rhs, axes=[0, 0, ()], output_dtypes=[dtype] * 2, output_sizes=sizes)
    # Each coefficient is a weighted sum along the axis, and all of them share one sweep.
    column = (rows, *[1] * (rhs.ndim - 1))
    found = [(rhs * weights.reshape(column)).sum(axis=0) for weights in inverse]
    errors = rhs - sum(each * power.reshape(column) for each, power in zip(found, lhs.T, strict=True))
    residuals = (abs(errors) ** 2).sum(axis=0)
    return xp.stack(found), residuals if has_residuals else xp.full_like(residuals, np.nan)


def _fit_lines(
    lhs: Block, inverse: Block, basis: Block, singular: Block, has_residuals: bool, block: Block
) -> tuple[Block, Block]:
    lines = block.reshape(-1, len(lhs))
    with np.errstate(all="ignore"):
        terms = lines @ inverse.T
        errors = terms @ lhs.T
        errors -= lines
        residuals = np.vecdot(errors, errors) if has_residuals else np.full(len(lines), np.nan)
    (spoilt,) = np.nonzero(np.isnan(terms).any(axis=1))
    with_gaps = spoilt[~np.isnan(lines[spoilt]).all(axis=1)]
    if len(with_gaps) and has_residuals and terms.dtype == np.float64:
        found, residuals[with_gaps] = _fit_across_gaps(basis, singular[0] / singular[-1], lines[with_gaps])
        terms[with_gaps] = found @ (inverse @ basis).T
        with_gaps = with_gaps[~np.isfinite(residuals[with_gaps])]
    if len(with_gaps):
        own, residuals[with_gaps] = nputils.least_squares(lhs, lines[with_gaps].T, skipna=True)
        terms[with_gaps] = own.T
    return terms.reshape(*block.shape[:-1], -1), residuals.reshape(block.shape[:-1])


def _fit_across_gaps(basis: Block, condition: float, lines: Block) -> tuple[Block, Block]:
    """Fit lines with NaN together, by normal equations. The residual is NaN where those would lose accuracy.

    The coefficients are those of an orthonormal basis of the design matrix, in which a line's equations are the
    identity less what its gaps take away.
    """
    rows, count = basis.shape
    present = ~np.isnan(lines)
    weights, values = present.astype(np.float64), np.where(present, lines, 0)
    grams = np.stack([weights @ (basis * column[:, None]) for column in basis.T], axis=1)
    # LAPACK would drop a singular value that the gaps bring under its cutoff.
    least = max(_LEAST_EIGENVALUE, (condition * rows * np.finfo(np.float64).eps) ** 2)
    is_sound = (np.linalg.eigvalsh(grams)[:, 0] > least) & (present.sum(axis=1) > count)
    grams[~is_sound] = np.eye(count)
    with np.errstate(all="ignore"):
        found = np.linalg.solve(grams, (values @ basis)[..., None])[..., 0]
        errors = found @ basis.T
        errors -= values
        errors *= weights
        return found, np.where(is_sound, np.vecdot(errors, errors), np.nan)
