"""Which calls of NumPy's generator the compiled samplers stand in for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lazyops_scheduler.kernels.llvm import draws
from lazyops_scheduler.kernels.llvm.draws import Sampler
from lazyops_scheduler.program import DType

_TRIAL_DRAWS = 1024
_MOST_COUNTED_MEAN = 10
"""From this mean, NumPy draws Poisson counts by another method."""


def sampler_for(method: str, keywords: Mapping[str, Any], dtype: DType) -> Sampler | None:
    """Return the sampler for a call, if it has one and a trial shows that this machine's NumPy rounds as that does."""
    if (sampler := _candidate(method, keywords, dtype)) is None:
        return None
    seed, trial = np.random.SeedSequence(0), np.empty((1, 1, _TRIAL_DRAWS), dtype)
    draws.fill(sampler, [seed], [trial])
    wanted = getattr(np.random.Generator(np.random.PCG64(seed)), method)(**keywords, size=_TRIAL_DRAWS)
    return sampler if trial.tobytes() == wanted.tobytes() else None


def _candidate(method: str, keywords: Mapping[str, Any], dtype: DType) -> Sampler | None:
    if method == "integers":
        low, high = (0, keywords["low"]) if keywords["high"] is None else (keywords["low"], keywords["high"])
        count = int(high) - int(low) + bool(keywords["endpoint"])
        is_half_word = dtype.itemsize >= 4 and count <= 2**32
        return Sampler("bounded", dtype, int(low), 1, (count, 2**32 % count)) if is_half_word else None
    if dtype == np.float32:
        return Sampler("uniform_single", dtype) if method == "random" else None
    given = {name: float(value) for name, value in keywords.items() if name != "dtype"}
    scale = given.get("scale", 1)
    match method.removeprefix("standard_"):
        case "random" | "uniform":
            return Sampler("uniform", dtype, given.get("low", 0), given.get("high", 1) - given.get("low", 0))
        case "normal":
            return Sampler("normal", dtype, given.get("loc", -0.0), scale)
        case "exponential":
            return Sampler("exponential", dtype, 0, scale)
        case "gamma" if 1 < given["shape"] < math.inf:
            d = given["shape"] - 1 / 3
            return Sampler("gamma", dtype, 0, scale, (d, 1 / math.sqrt(9 * d)))
        case "poisson" if 0 < given["lam"] < _MOST_COUNTED_MEAN:
            return Sampler("poisson", dtype, parameters=(math.exp(-given["lam"]),))
    return None
