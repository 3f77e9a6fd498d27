"""Compiled draws give NumPy's very values, so a seed means the same on either engine."""

import platform

import dask
import numpy as np
import pytest

import lazyops as xp
from lazyops.api.random import samplers
from lazyops_scheduler.kernels.llvm import draws

COMPILED = [
    ("random", {}),
    ("random", {"dtype": "f4"}),
    ("uniform", {"low": -3, "high": 0.1}),
    ("standard_normal", {}),
    ("normal", {"loc": 5, "scale": np.float32(0.3)}),
    ("standard_exponential", {}),
    ("exponential", {"scale": 0.7}),
    ("standard_gamma", {"shape": 1.01}),
    ("gamma", {"shape": 40, "scale": 2}),
    ("poisson", {"lam": 0.2}),
    ("poisson", {"lam": 9.9}),
    ("integers", {"low": 1}),
    ("integers", {"low": -5, "high": 3 * 2**30}),
    ("integers", {"low": -(2**31), "high": 2**31 - 1, "dtype": "i4", "endpoint": True}),
    ("integers", {"low": 2**64 - 9, "high": 2**64, "dtype": "u8"}),
]
OTHERS = [
    ("integers", {"low": 2**40}),
    ("integers", {"low": 100, "dtype": "i1"}),
    ("standard_normal", {"dtype": "f4"}),
    ("gamma", {"shape": 0.5}),
    ("poisson", {"lam": 10}),
    ("normal", {"loc": np.arange(700)}),
]


def _on_both(make):
    results = []
    for kernel in ("llvm", "interpreter"):
        with dask.config.set({"lazyops.kernel": kernel}):
            results.append(make(xp.random.default_rng(3)))
    np.testing.assert_array_equal(*results, strict=True)


@pytest.mark.parametrize(("method", "keywords"), COMPILED + OTHERS)
def test_both_engines_draw_the_same(method, keywords, monkeypatch):
    filled, fill = [], draws.fill
    monkeypatch.setattr(draws, "fill", lambda *arguments: filled.append(arguments[2][0].size) or fill(*arguments))
    _on_both(lambda random: getattr(random, method)(**keywords, size=(601, 700)).compute())
    if platform.machine() == "x86_64":  # Elsewhere NumPy may fuse its multiplications and additions.
        assert (2**15 in filled) == any(keywords is each for _, each in COMPILED)


@pytest.mark.parametrize("shape", [(), (1,), (100_001,), (40_001, 3), (3, 1, 20_001), (40, 9, 9, 31), (700, 520, 1)])
def test_any_part_in_any_memory(shape):
    def stored(random):
        xp.store(random.integers(9, size=shape), out := np.empty(shape, np.int64, "F"))
        return out

    _on_both(stored)
    _on_both(lambda random: random.integers(9, size=shape).compute())
    _on_both(lambda random: random.normal(size=shape)[(slice(1, None),) * len(shape)].compute())


def test_a_sampler_that_differs_from_numpy_is_not_used(monkeypatch):
    monkeypatch.setattr(samplers, "_candidate", lambda method, keywords, dtype: draws.Sampler("uniform", dtype))
    _on_both(lambda random: random.normal(size=70_000).compute())
