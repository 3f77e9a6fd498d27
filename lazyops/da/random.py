"""Random arrays. Their values depend on the seed and not on the chunks, so they differ from dask.array's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

import dask.array
import numpy as np
from numpy.typing import DTypeLike

from lazyops.api.random import generator, random_state
from lazyops.api.random.generator import Seed, Size
from lazyops.array_object.array import Array
from lazyops.da.dispatch import dispatched
from lazyops.da.fallback import on_dask
from lazyops.da.stand_ins import IN_CALL, arrays_in
from lazyops.interop.acceleration import is_accelerated
from lazyops.interop.diverting import divert
from lazyops.interop.fallback_log import record
from lazyops.ir.chunks import Chunks

G = TypeVar("G", bound=type)


def _draws(kind: type) -> dict[str, FunctionType]:
    """Return the methods of a generator that give an array."""
    methods = inspect.getmembers(kind, inspect.isfunction)
    return {name: method for name, method in methods if not name.startswith("_") and name not in ("seed", "spawn")}


def _draw_on_dask(kind: str, name: str, rng: generator.Generator, /, *args: Any, **kwargs: Any) -> Any:
    seed = int(rng._seed.spawn(1)[0].generate_state(1)[0])
    theirs = dask.array.random.default_rng if kind == "Generator" else dask.array.random.RandomState
    return getattr(theirs(seed), name)(*args, **kwargs)


def _with_fallbacks(kind: G) -> G:
    for name, method in _draws(kind).items():
        theirs = functools.partial(_draw_on_dask, kind.__name__, name)
        either = dispatched(method, f"dask.array.random.{kind.__name__}.{name}", theirs)
        either.__name__ = name
        setattr(kind, name, either)
    return kind


@_with_fallbacks
class Generator(generator.Generator):
    """The generator of `lazyops.random`, drawing arrays of `lazyops.da`."""

    def spawn(self, n_children: int) -> list[generator.Generator]:
        """Return `n_children` generators that are independent of this one and of each other."""
        return [Generator(child._seed) for child in super().spawn(n_children)]

    def random(
        self, size: Size = None, dtype: DTypeLike = np.float64, out: None = None, chunks: Chunks = "auto"
    ) -> Array:
        """Return floats that are uniform in [0, 1). As in dask.array, `out` is ignored.

        The other parameters are those of `lazyops.random.Generator.random`.
        """
        return super().random(size, dtype, chunks=chunks)


@_with_fallbacks
class RandomState(random_state.RandomState):
    """A generator with the methods of `numpy.random.RandomState`, drawing arrays of `lazyops.da`."""


def default_rng(seed: Seed | Generator = None) -> Generator:
    """Return a generator from a seed. One that is a generator already is returned as it is."""
    if isinstance(seed, generator.Generator):
        return seed if isinstance(seed, Generator) else Generator(seed._seed.spawn(1)[0])
    return Generator(seed)


def _keep_values(name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Do a draw from one of dask.array's generators. It stays with their code, so that a seed keeps its values."""
    if IN_CALL.get() or not (is_accelerated() or any(isinstance(x, Array) for x in arrays_in(args, kwargs))):
        return original(*args, **kwargs)
    result = on_dask(original, args, kwargs)
    record(name, "a seed gives dask.array's values only on its own generator.")
    return result


for _kind in (dask.array.random.Generator, dask.array.random.RandomState):
    for _name, _method in _draws(_kind).items():
        if _method.__name__ == _name:  # It is not another's alias.
            divert(_method, functools.partial(_keep_values, f"dask.array.random.{_kind.__name__}.{_name}"))

_SHARED = RandomState()

beta = _SHARED.beta
binomial = _SHARED.binomial
chisquare = _SHARED.chisquare
choice = _SHARED.choice
exponential = _SHARED.exponential
f = _SHARED.f
gamma = _SHARED.gamma
geometric = _SHARED.geometric
gumbel = _SHARED.gumbel
hypergeometric = _SHARED.hypergeometric
laplace = _SHARED.laplace
logistic = _SHARED.logistic
lognormal = _SHARED.lognormal
logseries = _SHARED.logseries
multinomial = _SHARED.multinomial
negative_binomial = _SHARED.negative_binomial
noncentral_chisquare = _SHARED.noncentral_chisquare
noncentral_f = _SHARED.noncentral_f
normal = _SHARED.normal
pareto = _SHARED.pareto
permutation = _SHARED.permutation
poisson = _SHARED.poisson
power = _SHARED.power
randint = _SHARED.randint
random = _SHARED.random
random_integers = _SHARED.random_integers
random_sample = _SHARED.random_sample
rayleigh = _SHARED.rayleigh
seed = _SHARED.seed
standard_cauchy = _SHARED.standard_cauchy
standard_exponential = _SHARED.standard_exponential
standard_gamma = _SHARED.standard_gamma
standard_normal = _SHARED.standard_normal
standard_t = _SHARED.standard_t
triangular = _SHARED.triangular
uniform = _SHARED.uniform
vonmises = _SHARED.vonmises
wald = _SHARED.wald
weibull = _SHARED.weibull
zipf = _SHARED.zipf

__all__ = [
    "Generator",
    "RandomState",
    "beta",
    "binomial",
    "chisquare",
    "choice",
    "default_rng",
    "exponential",
    "f",
    "gamma",
    "geometric",
    "gumbel",
    "hypergeometric",
    "laplace",
    "logistic",
    "lognormal",
    "logseries",
    "multinomial",
    "negative_binomial",
    "noncentral_chisquare",
    "noncentral_f",
    "normal",
    "pareto",
    "permutation",
    "poisson",
    "power",
    "randint",
    "random",
    "random_integers",
    "random_sample",
    "rayleigh",
    "seed",
    "standard_cauchy",
    "standard_exponential",
    "standard_gamma",
    "standard_normal",
    "standard_t",
    "triangular",
    "uniform",
    "vonmises",
    "wald",
    "weibull",
    "zipf",
]
