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
        fit = functools.partial(_fit_lines, lhs, inverse, has_residuals)
        sizes = {"k": terms}
        return xp.apply_gufunc(fit, "(i)->(k),()", rhs, axes=[0, 0, ()], output_dtypes=[dtype] * 2, output_sizes=sizes)
    # Each coefficient is a weighted sum along the axis, and all of them share one sweep.
    column = (rows, *[1] * (rhs.ndim - 1))
    found = [(rhs * weights.reshape(column)).sum(axis=0) for weights in inverse]
    errors = rhs - sum(each * power.reshape(column) for each, power in zip(found, lhs.T, strict=True))
    residuals = (abs(errors) ** 2).sum(axis=0)
    return xp.stack(found), residuals if has_residuals else xp.full_like(residuals, np.nan)


def _fit_lines(lhs: Block, inverse: Block, has_residuals: bool, block: Block) -> tuple[Block, Block]:
    lines = block.reshape(-1, len(lhs))
    with np.errstate(all="ignore"):
        terms = lines @ inverse.T
        errors = terms @ lhs.T
        errors -= lines
        residuals = np.vecdot(errors, errors) if has_residuals else np.full(len(lines), np.nan)
    (spoilt,) = np.nonzero(np.isnan(terms).any(axis=1))
    if len(with_gaps := spoilt[~np.isnan(lines[spoilt]).all(axis=1)]):
        own, residuals[with_gaps] = nputils.least_squares(lhs, lines[with_gaps].T, skipna=True)
        terms[with_gaps] = own.T
    return terms.reshape(*block.shape[:-1], -1), residuals.reshape(block.shape[:-1])
