"""The generator under the names of NumPy's legacy one."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lazyops.api.random.generator import Generator, Seed, Size
from lazyops.array_object.array import Array
from lazyops.ir.chunks import Chunks


class RandomState(Generator):
    """A `Generator` that also has the methods of `numpy.random.RandomState`, and can be seeded again."""

    def seed(self, seed: Seed = None) -> None:
        """Start again from a seed. Arrays that were drawn before keep their values."""
        Generator.__init__(self, seed)

    def random_sample(self, size: Size = None, chunks: Chunks = "auto", dtype: DTypeLike = np.float64) -> Array:
        """Return floats that are uniform in [0, 1), as `lazyops.random.Generator.random` does."""
        return super().random(size, dtype, chunks=chunks)

    random = random_sample  # type: ignore[assignment]

    def standard_normal(self, size: Size = None, chunks: Chunks = "auto", dtype: DTypeLike = np.float64) -> Array:  # type: ignore[override]
        """Return normal values of mean 0 and standard deviation 1. `size`, `dtype` and `chunks` are as in `random`."""
        return super().standard_normal(size, dtype, chunks=chunks)

    def choice(  # type: ignore[override]
        self, a: Any, size: Size = None, replace: bool = True, p: Any = None, chunks: Chunks = "auto"
    ) -> Array:
        """Return a sample of a vector `a`, or of the integers below `a`.

        `p` gives each one's probability, and `replace` says whether one may be drawn twice. `size` and `chunks` are as
        in `random`.
        """
        return super().choice(a, size, replace, p, chunks=chunks)

    def randint(
        self, low: Any, high: Any = None, size: Size = None, chunks: Chunks = "auto", dtype: DTypeLike = np.int64
    ) -> Array:
        """Return integers of `dtype` that are uniform from `low` up to `high`, or from 0 up to `low`.

        `size` and `chunks` are as in `random`.
        """
        return self.integers(low, high, size, dtype, chunks=chunks)

    def random_integers(self, low: Any, high: Any = None, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return integers that are uniform from `low` through `high`, or from 1 through `low`.

        `size` and `chunks` are as in `random`.
        """
        low, high = (1, low) if high is None else (low, high)
        return self.integers(low, high, size, endpoint=True, chunks=chunks)

    def tomaxint(self, size: Size = None, chunks: Chunks = "auto") -> Array:
        """Return integers that are uniform over those that int64 holds from zero up.

        `size` and `chunks` are as in `random`.
        """
        return self.integers(2**63, size=size, chunks=chunks)
