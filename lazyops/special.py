"""Special functions. SciPy looks here first, so `scipy.special.gammaln(x)` stays lazy.

The functions listed fuse, and need no SciPy for real numbers. Every other elementwise function of `scipy.special` is an
attribute of this module too, which calls SciPy on each block.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops.api.numpy.foreign import apply_elementwise
from lazyops.api.standard.elementwise import elementwise
from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of
from lazyops.primitives import build
from lazyops.primitives.apply import pure

__all__ = ["erf", "erfc", "expit", "ndtr"]

_WRAPPED_UFUNCS = frozenset({"lambertw", "multigammaln", "polygamma", "sinc", "zeta"})
"""SciPy's elementwise functions that are written in Python."""


def _scipy_function(name: str) -> Any:
    import scipy.special

    # With SCIPY_ARRAY_API set, the public name is a wrapper that would look for our function again.
    return inspect.unwrap(getattr(scipy.special, name))


@pure
def _in_scipy(name: str, *arguments: Any, **keywords: Any) -> Any:
    return _scipy_function(name)(*arguments, **keywords)


def __getattr__(name: str) -> Callable[..., Any]:
    try:
        known = not name.startswith("_") and (name in _WRAPPED_UFUNCS or isinstance(_scipy_function(name), np.ufunc))
    except ImportError:
        raise AttributeError(f"lazyops.special has no {name!r} of its own, and SciPy is not installed.") from None
    except AttributeError:
        known = False
    if not known or getattr(_scipy_function(name), "signature", None):
        raise AttributeError(f"lazyops.special has no {name!r}: it offers the elementwise functions of scipy.special.")
    return functools.partial(apply_elementwise, name, functools.partial(_in_scipy, name))


def _fused(name: str, x: Array, formula: Callable[[Array], Array]) -> Array:
    node = node_of(name, x)
    if node.dtype.kind not in "biuf":
        return __getattr__(name)(x)  # type: ignore[no-any-return]
    return formula(Array(build.cast(node, np.promote_types(node.dtype, np.float32))))


def erf(x: Array, /) -> Array:
    """Return the error function of x.

    Examples
    --------
    >>> xp.special.erf(xp.asarray([0.0, 1.0])).compute()
    array([0.        , 0.84270079])
    """
    return _fused("erf", x, functools.partial(elementwise, "erf"))


def erfc(x: Array, /) -> Array:
    """Return 1 - erf(x), accurate for large x.

    Examples
    --------
    >>> xp.special.erfc(xp.asarray([10.0])).compute()
    array([2.08848758e-45])
    """
    return _fused("erfc", x, functools.partial(elementwise, "erfc"))


def expit(x: Array, /) -> Array:
    """Return the logistic function, 1 / (1 + exp(-x)).

    Examples
    --------
    >>> xp.special.expit(xp.asarray([-1000.0, 0.0, 1000.0])).compute()
    array([0. , 0.5, 1. ])
    """
    return _fused("expit", x, functools.partial(elementwise, "sigmoid"))


def ndtr(x: Array, /) -> Array:
    """Return the probability that a standard normal variable is below x.

    Examples
    --------
    >>> xp.special.ndtr(xp.asarray([0.0, 1.96])).compute()
    array([0.5      , 0.9750021])
    """
    return _fused("ndtr", x, lambda real: elementwise("erfc", real * -math.sqrt(0.5)) * 0.5)
