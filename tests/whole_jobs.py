"""Jobs on compressed stores, each with the most passes that it may make. They run on NumPy and on lazyops."""

from collections.abc import Callable
from typing import NamedTuple

import dask
import numpy as np
import zarr
from scipy import ndimage

import lazyops as xp
from tests.decodes import decoding

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(96_000, 32))
VOLUME = RANDOM.integers(0, 1000, (96, 256, 512)).astype("uint16")
CHUNKS = {TABLE.shape: (4_000, 32), VOLUME.shape: (32, 32, 64)}
CLASSES = RANDOM.integers(0, 4, len(TABLE))
BUDGET = "40MB"
"""Neither array fits in half of it, so neither is kept in memory."""


class Job(NamedTuple):
    values: np.ndarray
    formula: Callable
    passes: float


def normal_equations(x):
    features, target = x[:, :-1], x[:, -1]
    return [features.T @ features, features.T @ target, features.mean(axis=0)]


def power_iteration(x, steps=3):
    direction = np.ones(32)
    for _ in range(steps):
        direction = x.T @ (x @ direction)
        direction = direction / np.sqrt((direction * direction).sum())
    return [direction]


def sigma_clipped(v):
    values = v.ravel()
    values = values[abs(values - values.mean()) < values.std()]
    return [values.mean()]


def smoothed(v):
    if isinstance(v, np.ndarray):
        return [ndimage.maximum_filter1d(v, 3).max(axis=0)]
    return [v.map_overlap(ndimage.maximum_filter1d, depth=1, boundary="reflect", dtype=v.dtype, size=3).max(axis=0)]


def network_gradient(x):
    hidden, last = np.linspace(-1, 1, 32 * 64).reshape(32, 64) / 4, np.linspace(-1, 1, 64)
    if isinstance(x, np.ndarray):
        active = np.tanh(x @ hidden)
        return [((active @ last) ** 2).sum(), x.T @ (2 * (active @ last)[:, None] * last * (1 - active**2))]
    return list(xp.value_and_grad(lambda w: xp.sum((xp.tanh(x @ w) @ last) ** 2))(xp.asarray(hidden)))


JOBS = {
    "normal equations": Job(TABLE, normal_equations, 1),
    "power iteration": Job(TABLE, power_iteration, 3),
    "row windows": Job(TABLE, lambda x: [x[at : at + 3_000].mean(axis=0) for at in range(0, 96_000, 2_400)], 1.1),
    "classes by a column": Job(TABLE, lambda x: [x[m].T @ x[m] for m in (x[:, 0] > 0, x[:, 0] <= 0)], 1),
    "classes in memory": Job(TABLE, lambda x: [x[k == CLASSES].T @ x[k == CLASSES] for k in range(4)], 1),
    "network gradient": Job(TABLE, network_gradient, 1),
    "masked moments": Job(VOLUME, lambda v: [v[v > 600].mean(), v[v > 600].std()], 1),
    "masked extremes": Job(VOLUME, lambda v: [v[v > 600].min(), v[v < 600].max(), v.sum(axis=0)], 1),
    "masked median": Job(VOLUME, lambda v: [np.median(v[v > 600])], 3),
    "sigma clipping": Job(VOLUME, sigma_clipped, 2),
    "flattened": Job(VOLUME, lambda v: [v.ravel().sum(), (v.ravel() * 2.0).max(), v.reshape(96, -1).mean(axis=1)], 1),
    "halo": Job(VOLUME, smoothed, 1.7),
    "difference": Job(VOLUME, lambda v: [(v[1:] - v[:-1]).max(axis=0)], 1),
}


def store_all(folder):
    """Return the path of a compressed store for each array, by its shape."""
    paths = {values.shape: folder / f"{values.ndim}.zarr" for values in (TABLE, VOLUME)}
    for values in (TABLE, VOLUME):
        zarr.create_array(paths[values.shape], data=values, chunks=CHUNKS[values.shape])
    return paths


def check(job, paths, client=None, **run):
    """Run a job, check its results, and return its plan and the bytes that it decoded."""
    with dask.config.set({"lazyops.remember": False, "lazyops.chunk-size": "512KiB"}):
        results = job.formula(xp.from_zarr(paths[job.values.shape]))
        plan = xp.explain(*results, **run)
        with decoding(client) as decoded:
            computed = xp.compute(*results, **run)
    for got, wanted in zip(computed, job.formula(job.values), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-8, atol=1e-7)
    return plan, decoded.nbytes
