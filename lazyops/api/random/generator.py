"""`default_rng` and its generator."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from lazyops.api.guards import concrete, guarded
from lazyops.api.random import sampling
from lazyops.api.random.tiles import Draw, VectorDraw, drawn
from lazyops.api.standard.creation import new_array
from lazyops.api.standard.data_types import normalize_dtype
from lazyops.api.standard.indexing import take
from lazyops.api.standard.manipulation import reshape
from lazyops.api.standard.sorting import argsort, searchsorted
from lazyops.array_object.arranging import dimension
from lazyops.array_object.array import Array
from lazyops.array_object.operands import ArrayLike, holds_lazy, node_of, wrap
from lazyops.ir import chunks as chunking
from lazyops.ir import dims
from lazyops.ir.chunks import Chunks
from lazyops.ir.dims import Dim, Expr, Shape
from lazyops.ir.errors import ShapeError
from lazyops.ir.leaves import Iota
from lazyops.ir.node import Node, Opaque
from lazyops.ops.promotion import BOOL
from lazyops.primitives import build

Size: TypeAlias = "Dim | Shape | None"
Seed: TypeAlias = "int | Sequence[int] | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None"

_COUNTS = ("binomial", "geometric", "hypergeometric", "logseries", "negative_binomial", "poisson", "zipf")


def _population(op: str, a: Any, axis: int) -> tuple[Node, int]:
    node = node_of(op, a)
    if not node.ndim:
        node = build.iota(dimension(op, "a population with no axes", a))
    return node, build.normalize_axis(op, axis, node.shape)


class Generator:
    """Draws lazy arrays with the methods and arguments of NumPy's generator, and `chunks`.

    Each call takes the next stream of the seed, so an array's values depend on the seed, the number of calls before it
    and its own arguments. They are the same in every run, and differ from NumPy's. Parameters may be lazy arrays.
    """

    def __init__(self, seed: Seed = None) -> None:
        seed = seed() if isinstance(seed, type) else seed  # dask.array takes the class of a bit generator.
        if isinstance(seed, (np.random.BitGenerator, np.random.Generator, np.random.RandomState)):
            seed = np.random.default_rng(seed).integers(2**63, size=4).tolist()
        if not isinstance(seed, np.random.SeedSequence):
            seed = np.random.SeedSequence(seed)
        self._seed = np.random.SeedSequence(**seed.state)

    def _draw(self, method: str, size: Size, chunks: Chunks, fixed: dict[str, Any], **parameters: Any) -> Array:
        op = f"random.{method}"
        varying = {
            name: node_of(op, value)
            for name, value in parameters.items()
            if holds_lazy([value]) or isinstance(value, Expr) or np.ndim(value)
        }
        fixed = fixed | {name: copy.copy(value) for name, value in parameters.items() if name not in varying}
        dtype = np.dtype(fixed.get("dtype", np.int64 if method in _COUNTS else np.float64))
        if not varying:  # NumPy checks the arguments now, rather than in the first task.
            getattr(np.random.default_rng(0), method)(**fixed)
        common = build.broadcast_shapes(op, *(node.shape for node in varying.values()))
        shape = common if size is None else build.normalize_shape(op, size)
        nodes = [build.broadcast_to(op, node, shape) for node in (*varying.values(), build.constant(False, BOOL))]
        build.same_device(op, nodes)
        draw = Draw(method, self._seed.spawn(1)[0], fixed, tuple(varying), dtype, chunking.parse(chunks, len(shape)))
        return Array(build.deferred(drawn, nodes, (Opaque(draw),), shape, dtype))

    def spawn(self, n_children: int) -> list[Generator]:
        """Return `n_children` generators that are independent of this one and of each other."""
        # Fresh entropy, because the calls of a plain child would have the seeds of the tiles of a vector.
        return [Generator(seed.generate_state(8).tolist()) for seed in self._seed.spawn(n_children)]

    def random(self, size: Size = None, dtype: DTypeLike = np.float64, *, chunks: Chunks = "auto") -> Array:
        """Return floats that are uniform in [0, 1).

        Parameters
        ----------
        size : int or tuple of int, optional
            The shape of the result. In every draw, the distribution's parameters give the default by broadcasting.
        dtype : dtype
            float32 or float64.
        chunks
            The chunks of the result, on which its values do not depend.
        """
        return self._draw("random", size, chunks, {"dtype": normalize_dtype("random.random", dtype)})

    def standard_normal(self, size: Size = None, dtype: DTypeLike = np.float64, *, chunks: Chunks = "auto") -> Array:
        """Return normal values of mean 0 and standard deviation 1. `size`, `dtype` and `chunks` are as in `random`."""
        return self._draw("standard_normal", size, chunks, {"dtype": normalize_dtype("random.standard_normal", dtype)})

    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike | None = None,
        size: Size = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
        chunks: Chunks = "auto",
    ) -> Array:
        """Return integers that are uniform from `low` up to `high`, or from 0 up to `low`.

        With `endpoint`, the upper bound can be drawn too. `dtype` is any integer dtype. `size` and `chunks` are as in
        `random`.
        """
        fixed = {"dtype": normalize_dtype("random.integers", dtype), "endpoint": endpoint}
        return self._draw("integers", size, chunks, fixed, low=low, high=high)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return floats that are uniform in [low, high). `size` and `chunks` are as in `random`."""
        return self._draw("uniform", size, chunks, {}, low=low, high=high)

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return normal values of mean `loc` and standard deviation `scale`. `size` and `chunks` are as in `random`."""
        return self._draw("normal", size, chunks, {}, loc=loc, scale=scale)

    def lognormal(
        self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Size = None, chunks: Chunks = "auto"
    ) -> Array:
        """Return values whose logarithms are normal, with this mean and the standard deviation `sigma`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("lognormal", size, chunks, {}, mean=mean, sigma=sigma)

    def exponential(self, scale: ArrayLike = 1.0, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return exponential values of mean `scale`. `size` and `chunks` are as in `random`."""
        return self._draw("exponential", size, chunks, {}, scale=scale)

    def gamma(self, shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of the gamma distribution that has this shape parameter and scale.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("gamma", size, chunks, {}, shape=shape, scale=scale)

    def beta(self, a: ArrayLike, b: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of the beta distribution whose shape parameters are `a` and `b`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("beta", size, chunks, {}, a=a, b=b)

    def chisquare(self, df: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of a chi-squared distribution with `df` degrees of freedom.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("chisquare", size, chunks, {}, df=df)

    def standard_t(self, df: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of Student's t distribution with `df` degrees of freedom.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("standard_t", size, chunks, {}, df=df)

    def binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return the numbers of successes in `n` trials of probability `p`. `size` and `chunks` are as in `random`."""
        return self._draw("binomial", size, chunks, {}, n=n, p=p)

    def poisson(self, lam: ArrayLike = 1.0, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return Poisson counts of mean `lam`. `size` and `chunks` are as in `random`."""
        return self._draw("poisson", size, chunks, {}, lam=lam)

    def f(self, dfnum: ArrayLike, dfden: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of an F distribution with `dfnum` degrees of freedom over `dfden`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("f", size, chunks, {}, dfnum=dfnum, dfden=dfden)

    def geometric(self, p: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return the numbers of trials of probability `p` up to the first success.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("geometric", size, chunks, {}, p=p)

    def gumbel(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of a Gumbel distribution with the mode `loc` and this scale.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("gumbel", size, chunks, {}, loc=loc, scale=scale)

    def hypergeometric(
        self, ngood: ArrayLike, nbad: ArrayLike, nsample: ArrayLike, size: Size = None, chunks: Chunks = "auto"
    ) -> Array:
        """Return the numbers of good items among `nsample` drawn without replacement from `ngood` and `nbad`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("hypergeometric", size, chunks, {}, ngood=ngood, nbad=nbad, nsample=nsample)

    def laplace(
        self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None, chunks: Chunks = "auto"
    ) -> Array:
        """Return values of a Laplace distribution with the mean `loc` and this scale.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("laplace", size, chunks, {}, loc=loc, scale=scale)

    def logistic(
        self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None, chunks: Chunks = "auto"
    ) -> Array:
        """Return values of a logistic distribution with the mean `loc` and this scale.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("logistic", size, chunks, {}, loc=loc, scale=scale)

    def logseries(self, p: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of a logarithmic series distribution, in which k has a chance that goes as `p**k / k`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("logseries", size, chunks, {}, p=p)

    def negative_binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return the numbers of failures before `n` successes of probability `p`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("negative_binomial", size, chunks, {}, n=n, p=p)

    def noncentral_chisquare(self, df: ArrayLike, nonc: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of a chi-squared distribution with `df` degrees of freedom and noncentrality `nonc`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("noncentral_chisquare", size, chunks, {}, df=df, nonc=nonc)

    def noncentral_f(
        self, dfnum: ArrayLike, dfden: ArrayLike, nonc: ArrayLike, size: Size = None, chunks: Chunks = "auto"
    ) -> Array:
        """Return values of an F distribution with `dfnum` degrees of freedom over `dfden`, and noncentrality `nonc`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("noncentral_f", size, chunks, {}, dfnum=dfnum, dfden=dfden, nonc=nonc)

    def pareto(self, a: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of a Pareto distribution of the second kind, whose shape parameter is `a`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("pareto", size, chunks, {}, a=a)

    def power(self, a: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values in [0, 1] whose density goes as the power `a - 1`. `size` and `chunks` are as in `random`."""
        return self._draw("power", size, chunks, {}, a=a)

    def rayleigh(self, scale: ArrayLike = 1.0, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of a Rayleigh distribution whose mode is `scale`. `size` and `chunks` are as in `random`."""
        return self._draw("rayleigh", size, chunks, {}, scale=scale)

    def standard_cauchy(self, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of a Cauchy distribution of mode 0 and scale 1. `size` and `chunks` are as in `random`."""
        return self._draw("standard_cauchy", size, chunks, {})

    def triangular(
        self, left: ArrayLike, mode: ArrayLike, right: ArrayLike, size: Size = None, chunks: Chunks = "auto"
    ) -> Array:
        """Return values whose density rises straight from `left` to `mode`, and falls straight to `right`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("triangular", size, chunks, {}, left=left, mode=mode, right=right)

    def vonmises(self, mu: ArrayLike, kappa: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return angles of a von Mises distribution with the mode `mu` and the concentration `kappa`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("vonmises", size, chunks, {}, mu=mu, kappa=kappa)

    def wald(self, mean: ArrayLike, scale: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of the inverse Gaussian distribution that has this mean and scale.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("wald", size, chunks, {}, mean=mean, scale=scale)

    def weibull(self, a: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of a Weibull distribution whose shape parameter is `a`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("weibull", size, chunks, {}, a=a)

    def zipf(self, a: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return values of a zeta distribution, in which k has a chance that goes as `k**-a`.

        `size` and `chunks` are as in `random`.
        """
        return self._draw("zipf", size, chunks, {}, a=a)

    def standard_exponential(self, size: Size = None, chunks: Chunks = "auto", dtype: DTypeLike = np.float64) -> Array:
        """Return exponential values of mean 1. `size`, `dtype` and `chunks` are as in `random`."""
        return self._draw("standard_exponential", size, chunks, {"dtype": np.dtype(dtype)})

    def standard_gamma(
        self, shape: ArrayLike, size: Size = None, chunks: Chunks = "auto", dtype: DTypeLike = np.float64
    ) -> Array:
        """Return values of the gamma distribution that has this shape parameter and a scale of 1.

        `size`, `dtype` and `chunks` are as in `random`.
        """
        return self._draw("standard_gamma", size, chunks, {"dtype": np.dtype(dtype)}, shape=shape)

    def _draw_vectors(self, method: str, size: Size, chunks: Chunks, /, **parameters: Any) -> Array:
        op = f"random.{method}"
        fixed = {
            name: value if isinstance(value, (int, str)) else concrete(op, name, value)
            for name, value in parameters.items()
        }
        trial = getattr(np.random.default_rng(0), method)(**fixed)
        if trial.ndim != 1:
            raise ShapeError(
                f"{op}: the parameters must describe one distribution, and they have shape {trial.shape[:-1]}."
            )
        shape = build.normalize_shape(op, () if size is None else size)
        request = (*chunking.parse(chunks, len(shape)), -1)
        draw = VectorDraw(method, self._seed.spawn(1)[0], fixed, (), trial.dtype, request)
        blank = build.broadcast_to(op, build.constant(False, BOOL), shape + trial.shape)
        return Array(build.deferred(drawn, [blank], (Opaque(draw),), blank.shape, trial.dtype))

    def multinomial(self, n: int, pvals: ArrayLike, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return how often each outcome occurs in `n` trials, along a last axis.

        `pvals` are the outcomes' probabilities, and cannot be lazy. `size` and `chunks` are as in `random`.
        """
        return self._draw_vectors("multinomial", size, chunks, n=n, pvals=pvals)

    def multivariate_hypergeometric(
        self, colors: ArrayLike, nsample: int, size: Size = None, method: str = "marginals", chunks: Chunks = "auto"
    ) -> Array:
        """Return how many of each colour are among `nsample` items drawn without replacement, along a last axis.

        `colors` says how many there are of each. `method` is NumPy's "marginals" or "count". `size` and `chunks` are as
        in `random`.
        """
        return self._draw_vectors(
            "multivariate_hypergeometric", size, chunks, colors=colors, nsample=nsample, method=method
        )

    def permutation(self, x: ArrayLike, axis: int = 0, *, chunks: Chunks = "auto") -> Array:
        """Return an array shuffled along an axis, or the integers below x in a random order, under `chunks`."""
        op = "random.permutation"
        node, axis = _population(op, x, axis)
        order = argsort(self.integers(2**64, size=node.shape[axis], dtype=np.uint64))
        return new_array(op, take(Array(node), order.to_device(node.device), axis=axis)._node, None, chunks)

    def choice(
        self,
        a: ArrayLike,
        size: Size = None,
        replace: bool = True,
        p: ArrayLike | None = None,
        axis: int = 0,
        shuffle: bool = True,
        chunks: Chunks = "auto",
    ) -> Array:
        """Return a random sample.

        Parameters
        ----------
        a
            An array to sample along `axis`, or a number that stands for the integers below it.
        size
            The shape of the sample.
        replace
            Whether an element may be drawn twice. If not, a key is drawn for each element of a population of up to
            2**32, in one pass that keeps only the best. From a larger one the positions are drawn directly.
        p
            Each element's probability. A lazy array is checked when it is computed.
        axis
            The axis of `a` to draw along.
        shuffle
            Changes nothing: the sample is always in a random order.
        chunks
            The chunks of the result.

        Returns
        -------
        Array
            `a` with the shape `size` in place of `axis`.

        Examples
        --------
        >>> import lazyops as xp
        >>> drawn = xp.random.default_rng(0).choice(10**15, 4, replace=False)
        >>> len(set(drawn.compute()))
        4
        """
        op = "random.choice"
        node, axis = _population(op, a, axis)
        length, shape = node.shape[axis], build.normalize_shape(op, () if size is None else size)
        chances = None if p is None else sampling.probabilities(op, p, length)
        if not replace:
            count = dims.product(shape)
            available = int(np.count_nonzero(chances)) if isinstance(chances, np.ndarray) else length
            message = op + ": cannot take {} of {} without replacement."
            node = build.require_at_least(node, available, count, message, count, available)
            chosen = reshape(self._distinct(op, length, count, chances), shape)
        elif chances is None:
            chosen = self.integers(length, size=shape)
        else:
            running = np.cumsum(chances)
            shares = running / running[-1]
            shares = shares if isinstance(shares, Array) else Array(wrap(shares))
            chosen = searchsorted(shares, self.random(shape), side="right")
        if isinstance(node, Iota) and node.params.start == 0:
            return new_array(op, chosen._node, None, chunks)
        return new_array(op, take(Array(node), chosen.to_device(node.device), axis=axis)._node, None, chunks)

    def _distinct(self, op: str, length: Dim, count: Dim, chances: Any) -> Array:
        """Return `count` different positions below `length`."""
        if chances is None:
            if sampling.is_vast(length) and isinstance(count, int):
                return sampling.distinct(op, self._seed.spawn(1)[0], length, count)
            return sampling.least(op, self.integers(2**64, size=length, dtype=np.uint64), count)
        # The first to ring of exponential clocks with those rates.
        first = sampling.least(op, self.exponential(size=length) / chances, count)
        if isinstance(chances, Array):
            return guarded(op, first, take(chances, first) == 0, "p has fewer elements above zero than are drawn.")
        return first


def default_rng(seed: Seed | Generator = None) -> Generator:
    """Return a generator of lazy random arrays. With no seed, the operating system gives one.

    Parameters
    ----------
    seed
        An integer, a sequence of them, one of NumPy's seed sequences or generators, or a `Generator` of lazyops.

    Returns
    -------
    Generator
        Its values do not depend on the chunks, and differ from NumPy's for the same seed.

    Examples
    --------
    >>> one, other = (xp.random.default_rng(7).normal(size=(600, 600), chunks=size) for size in (100, 250))
    >>> bool(xp.all(one == other))
    True
    """
    return seed if isinstance(seed, Generator) else Generator(seed)
