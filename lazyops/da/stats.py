"""The moments and tests of `scipy.stats` that dask.array has. NaN always spreads to the results that it is part of.

A test returns a Delayed, which computes to its statistic and its p-value in one run.
"""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

from dask.delayed import Delayed, delayed

import lazyops as xp
from lazyops.api.numpy import reductions
from lazyops.api.numpy.arguments import count_over, lazy
from lazyops.api.numpy.foreign import apply_elementwise
from lazyops.array_object.array import Array
from lazyops.da.publishing import publish
from lazyops.ir import dims
from lazyops.ir.errors import ShapeError

__all__ = [
    "chisquare",
    "f_oneway",
    "kurtosis",
    "kurtosistest",
    "moment",
    "normaltest",
    "power_divergence",
    "skew",
    "skewtest",
    "ttest_1samp",
    "ttest_ind",
    "ttest_rel",
]

_POWERS = {
    "pearson": 1,
    "log-likelihood": 0,
    "freeman-tukey": -1 / 2,
    "mod-log-likelihood": -1,
    "neyman": -2,
    "cressie-read": 2 / 3,
}


class Outcome(NamedTuple):
    statistic: Any
    pvalue: Any


def _outcome(statistic: Array, pvalue: Array) -> Delayed:
    return delayed(Outcome, nout=2)(statistic, pvalue)  # type: ignore[no-any-return]


def _special(name: str, *operands: Any) -> Array:
    return apply_elementwise(name, getattr(importlib.import_module("scipy.special"), name), *operands)  # type: ignore[no-any-return]


def _sample(op: str, a: Any, axis: Any, nan_policy: str = "propagate") -> tuple[Array, Array]:
    """Return the observations, and how many of them go into each result."""
    if nan_policy != "propagate":
        raise NotImplementedError(f"{op}: only nan_policy='propagate' is implemented, not {nan_policy!r}.")
    x = lazy(a)
    return x, xp.asarray(count_over(op, axis, x)).astype(float)


def moment(a: Any, moment: int = 1, axis: Any = 0, nan_policy: str = "propagate") -> Array:
    """Return a central moment of the sample `a` along an axis. `nan_policy` must be "propagate"."""
    return reductions.moment(_sample("moment", a, axis, nan_policy)[0], moment, axis)


def skew(a: Any, axis: Any = 0, bias: bool = True, nan_policy: str = "propagate") -> Array:
    """Return the skewness, corrected for the size of the sample unless `bias`.

    The other parameters are those of `moment`.
    """
    x, n = _sample("skew", a, axis, nan_policy)
    biased = moment(x, 3, axis) / moment(x, 2, axis) ** 1.5
    return biased if bias else xp.where(n > 2, biased * xp.sqrt(n * (n - 1)) / (n - 2), biased)


def kurtosis(a: Any, axis: Any = 0, fisher: bool = True, bias: bool = True, nan_policy: str = "propagate") -> Array:
    """Return the kurtosis, less a normal distribution's if `fisher`, and corrected for the size unless `bias`.

    The other parameters are those of `moment`.
    """
    x, n = _sample("kurtosis", a, axis, nan_policy)
    ratio = moment(x, 4, axis) / moment(x, 2, axis) ** 2
    if not bias:
        ratio = xp.where(n > 3, 3 + (n - 1) * ((n + 1) * ratio - 3 * (n - 1)) / ((n - 2) * (n - 3)), ratio)
    return ratio - 3 if fisher else ratio


def _student(difference: Array, variance: Array, freedom: Array) -> Delayed:
    t = difference / xp.sqrt(variance)
    return _outcome(t, 2 * _special("stdtr", freedom, -abs(t)))


def ttest_1samp(a: Any, popmean: Any, axis: Any = 0, nan_policy: str = "propagate") -> Delayed:
    """Test whether a sample's mean is `popmean`, on both sides. The other parameters are those of `moment`."""
    x, n = _sample("ttest_1samp", a, axis, nan_policy)
    return _student(x.mean(axis) - popmean, x.var(axis, ddof=1) / n, n - 1)


def ttest_rel(a: Any, b: Any, axis: Any = 0, nan_policy: str = "propagate") -> Delayed:
    """Test whether the paired samples `a` and `b` have one mean. The other parameters are those of `moment`."""
    return ttest_1samp(lazy(a).astype(float) - lazy(b), 0, axis, nan_policy)


def ttest_ind(a: Any, b: Any, axis: Any = 0, equal_var: bool = True) -> Delayed:
    """Test whether the independent samples `a` and `b` have one mean along an axis.

    This is Student's test, or without `equal_var` Welch's.
    """
    (x, n), (y, m) = _sample("ttest_ind", a, axis), _sample("ttest_ind", b, axis)
    difference, one, other = x.mean(axis) - y.mean(axis), x.var(axis, ddof=1), y.var(axis, ddof=1)
    if equal_var:
        return _student(difference, ((n - 1) * one + (m - 1) * other) / (n + m - 2) * (1 / n + 1 / m), n + m - 2)
    one, other = one / n, other / m
    return _student(difference, one + other, (one + other) ** 2 / (one**2 / (n - 1) + other**2 / (m - 1)))


def power_divergence(f_obs: Any, f_exp: Any = None, ddof: Any = 0, axis: Any = 0, lambda_: Any = None) -> Delayed:
    """Test whether the counts `f_obs` along an axis fit those that are expected, `f_exp`, by default equal ones.

    `lambda_` is the power in Cressie and Read's statistic, or a name such as "log-likelihood", and by default 1. `ddof`
    lessens the degrees of freedom.
    """
    if isinstance(lambda_, str) and lambda_ not in _POWERS:
        raise ValueError(f"power_divergence: lambda_ must be a number or one of {', '.join(_POWERS)}, not {lambda_!r}.")
    power = 1 if lambda_ is None else _POWERS.get(lambda_, lambda_)
    seen = lazy(f_obs).astype(float)
    expected = seen.mean(axis, keepdims=True) if f_exp is None else lazy(f_exp)
    if power == 1:
        terms = (seen - expected) ** 2 / expected
    elif power in (0, -1):
        one, other = (expected, seen) if power else (seen, expected)
        terms = 2 * _special("xlogy", one, one / other)
    else:
        terms = 2 * seen * ((seen / expected) ** power - 1) / (power * (power + 1))
    statistic = terms.sum(axis)
    return _outcome(statistic, _special("chdtrc", _sample("power_divergence", terms, axis)[1] - 1 - ddof, statistic))


def chisquare(f_obs: Any, f_exp: Any = None, ddof: Any = 0, axis: Any = 0) -> Delayed:
    """Return `power_divergence` with Pearson's statistic."""
    return power_divergence(f_obs, f_exp, ddof, axis)


def _skew_score(op: str, a: Any, axis: Any, nan_policy: str) -> Array:
    """Return D'Agostino's transform of the skewness, which is about standard normal for a normal sample."""
    x, n = _sample(op, a, axis, nan_policy)
    count = count_over(op, axis, x)
    if dims.bounds(count)[1] < 8:
        raise ShapeError(f"{op} needs at least 8 samples, and there are {count}.")
    scaled = skew(x, axis) * xp.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    peak = 3 * (n**2 + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    spread = xp.sqrt(2 * (peak - 1)) - 1
    return xp.asinh(scaled * xp.sqrt((spread - 1) / 2)) / xp.sqrt(xp.log(spread) / 2)


def _kurtosis_score(op: str, a: Any, axis: Any, nan_policy: str) -> Array:
    """Return Anscombe and Glynn's transform of the kurtosis."""
    x, n = _sample(op, a, axis, nan_policy)
    mean, variance = 3 * (n - 1) / (n + 1), 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    standard = (kurtosis(x, axis, fisher=False) - mean) / xp.sqrt(variance)
    lean = 6 * (n**2 - 5 * n + 2) / ((n + 7) * (n + 9)) * xp.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    freedom = 6 + 8 / lean * (2 / lean + xp.sqrt(1 + 4 / lean**2))
    ratio = (1 - 2 / freedom) / (1 + standard * xp.sqrt(2 / (freedom - 4)))
    return (1 - 2 / (9 * freedom) - xp.sign(ratio) * abs(ratio) ** (1 / 3)) / xp.sqrt(2 / (9 * freedom))


def _normal(score: Array) -> Delayed:
    return _outcome(score, 2 * xp.special.ndtr(-abs(score)))


def skewtest(a: Any, axis: Any = 0, nan_policy: str = "propagate") -> Delayed:
    """Test whether a sample's skewness is a normal distribution's. The parameters are those of `moment`."""
    return _normal(_skew_score("skewtest", a, axis, nan_policy))


def kurtosistest(a: Any, axis: Any = 0, nan_policy: str = "propagate") -> Delayed:
    """Test whether a sample's kurtosis is a normal distribution's. The parameters are those of `moment`."""
    return _normal(_kurtosis_score("kurtosistest", a, axis, nan_policy))


def normaltest(a: Any, axis: Any = 0, nan_policy: str = "propagate") -> Delayed:
    """Test whether a sample is normal, by its skewness and its kurtosis. The parameters are those of `moment`."""
    x = lazy(a)
    statistic = (
        _skew_score("normaltest", x, axis, nan_policy) ** 2 + _kurtosis_score("normaltest", x, axis, nan_policy) ** 2
    )
    return _outcome(statistic, xp.exp(-statistic / 2))


def f_oneway(*args: Any) -> Delayed:
    """Test whether the samples `args`, each along its first axis, have one mean."""
    samples = [_sample("f_oneway", a, 0) for a in args]
    total: Any = sum(n for _, n in samples)
    mean = sum(n * x.mean(0) for x, n in samples) / total
    between = sum(n * (x.mean(0) - mean) ** 2 for x, n in samples) / (len(args) - 1)
    statistic = between / (sum(n * x.var(0) for x, n in samples) / (total - len(args)))
    return _outcome(statistic, _special("fdtrc", len(args) - 1, total - len(args), statistic))


publish(__name__)
