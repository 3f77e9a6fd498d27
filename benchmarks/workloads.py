"""The work that `speed.py` times. Each formula takes an Array API namespace and its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

LONG = (2**25,)
SQUARE = (4096, 8192)
CUBE = (200, 512, 512)


@dataclass(frozen=True)
class Workload:
    """Inputs are uniform between 0.5 and 1.5. Ten times the data means a first axis ten times as long."""

    formula: Callable[..., Any]
    shapes: list[tuple[int, ...]]
    chunks: Any
    dtype: str = "float64"
    place: Literal["memory", "zarr", "zstd"] = "memory"
    eager: bool = True
    """Whether NumPy and JAX can run it too."""
    numexpr: str | None = None
    growing: int | None = None
    """How many of the inputs grow with the data, if not all."""


def polynomial(xp, a, b, c):
    return 2 * a + 3 * b * c - a / (1 + b * b) + (c - 0.5) * (a + b)


def product_means(xp, u, v):
    return xp.mean(u * u, axis=0), xp.mean(v * v, axis=0), xp.mean(u * v, axis=0)


def five_point(xp, a):
    rows, columns = a[:, 1:-1], a[1:-1]
    return 0.2 * (rows[1:-1] + rows[:-2] + rows[2:] + columns[:, :-2] + columns[:, 2:])


def recurrence(xp, a):
    for turn in range(200):
        a = a * 0.999 + turn / 1000
    return a


def kernel_density(xp, points, samples):
    return xp.sum(xp.exp(-50 * (points[:, None] - samples) ** 2), axis=1)


def haversine(xp, latitude, longitude, latitudes, longitudes):
    """The angles between places on a sphere."""
    north, east = latitude - latitudes, longitude - longitudes
    chord = xp.sin(north / 2) ** 2 + xp.cos(latitude) * xp.cos(latitudes) * xp.sin(east / 2) ** 2
    return 2 * xp.asin(xp.sqrt(chord))


def nearest_on_sphere(xp, latitude, longitude, latitudes, longitudes):
    """The angle from each place to the nearest of some others."""
    return xp.min(haversine(xp, latitude[:, None], longitude[:, None], latitudes, longitudes), axis=1)


def block_means(xp, a):
    steps, rows, columns = a.shape
    return xp.mean(xp.reshape(a, (steps, rows // 4, 4, columns // 4, 4)), axis=(2, 4))


def max_pool(xp, a):
    """The greatest value in windows of 3 × 3 that are two apart."""
    windows = np.lib.stride_tricks.sliding_window_view(a, (3, 3), axis=(1, 2))
    return xp.max(windows[:, ::2, ::2], axis=(3, 4))


POLYNOMIAL = "2*a + 3*b*c - a/(1 + b*b) + (c - 0.5)*(a + b)"
WORKLOADS = {
    "arithmetic": Workload(polynomial, [LONG] * 3, 2**21, numexpr=POLYNOMIAL),
    "transcendental": Workload(
        lambda xp, a, b, c: xp.exp(-a * b) * xp.sin(c) + xp.log(a + b) * xp.sqrt(c),
        [LONG] * 3,
        2**21,
        numexpr="exp(-a*b)*sin(c) + log(a + b)*sqrt(c)",
    ),
    "map_reduce": Workload(
        lambda xp, a, b, c: xp.sum((a - b) ** 2 * c), [LONG] * 3, 2**21, numexpr="sum((a - b)**2 * c)"
    ),
    "zarr_raw": Workload(product_means, [CUBE] * 2, (10, 512, 512), place="zarr", eager=False),
    "zarr_zstd": Workload(product_means, [CUBE] * 2, (10, 512, 512), place="zstd", eager=False),
    "nearest": Workload(
        lambda xp, a, b: xp.min(xp.sum((a[:, None] - b) ** 2, axis=-1), axis=1),
        [(20_000, 3), (2000, 3)],
        (1000, 3),
        growing=1,
    ),
    "stencil": Workload(five_point, [SQUARE], (1024, 2048)),
    "scale_many": Workload(
        lambda xp, *arrays: [a * 0.5 for a in arrays], [(500 + n,) for n in range(2000)], -1, eager=False
    ),
    "deep_chain": Workload(recurrence, [(100_000,)], 1000),
    "narrow_slice": Workload(
        lambda xp: (xp.arange(10**7, chunks=100) * 2 + 1)[5_000_000:5_000_005], [], None, eager=False
    ),
    "matmul": Workload(lambda xp, a, b: a @ b, [(3000, 3000)] * 2, 750, growing=1),
    "float32": Workload(polynomial, [LONG] * 3, 2**21, "float32"),
    "where": Workload(lambda xp, a, b: xp.where((a > b) & (a < 1.25), a - b, b * 2), [LONG] * 2, 2**21),
    "inverse_trig": Workload(lambda xp, a, b: xp.atan2(a, b) + xp.asin(a - 0.5), [LONG] * 2, 2**21),
    "tanh": Workload(lambda xp, a: xp.tanh(a), [LONG], 2**21),
    "tanh_float32": Workload(lambda xp, a: xp.tanh(a), [LONG], 2**21, "float32"),
    "strided": Workload(lambda xp, a: a[::2, ::3] * 2 + a[1::2, 1::3][:, :1], [SQUARE], (1024, 2048)),
    "transposed": Workload(lambda xp, a, b: a.T * 2 + b, [(5000, 5000)] * 2, 1250, growing=0),
    "transposed_alone": Workload(lambda xp, a: a.T + 1, [SQUARE], (1024, 2048)),
    "odd_sizes": Workload(polynomial, [(331, 317, 313)] * 3, (37, 211, 313)),
    "short_rows": Workload(lambda xp, a, b: (a - b) * a, [(10**7, 3), (3,)], 2**20, growing=1),
    "sum_short_rows": Workload(lambda xp, a: xp.sum(a * a, axis=1), [(10**7, 3)], 2**20),
    "sum_short_columns": Workload(lambda xp, a: xp.sum(a, axis=0), [(10**7, 3)], 2**20),
    "sum_first_axis": Workload(lambda xp, a: xp.sum(a, axis=0), [CUBE], (10, 512, 512)),
    "sum_middle_axis": Workload(lambda xp, a: xp.sum(a, axis=1), [CUBE], (10, 512, 512)),
    "sum_last_axis": Workload(lambda xp, a: xp.sum(a, axis=2), [CUBE], (10, 512, 512)),
    "argmax_float32": Workload(lambda xp, a: xp.argmax(a, axis=1), [SQUARE], (1024, 2048), "float32"),
    "several_reductions": Workload(lambda xp, a: (xp.min(a), xp.max(a), xp.mean(a), xp.std(a)), [LONG], 2**21),
    "variance": Workload(lambda xp, a: xp.var(a, axis=0), [CUBE], (10, 512, 512)),
    "integer_division": Workload(lambda xp, a: xp.astype(a * 1e6, xp.int64) // 7, [LONG], 2**21),
    "float_division": Workload(lambda xp, a, b: a * 360 % b + a * 24 // b, [LONG] * 2, 2**21),
    "integer_power": Workload(lambda xp, a: xp.astype(a * 1e3, xp.int64) ** 3, [LONG], 2**21),
    "logaddexp": Workload(lambda xp, a, b: xp.logaddexp(a, b), [LONG] * 2, 2**21),
    "kernel_density": Workload(kernel_density, [(20_000,), (2000,)], 1000, growing=1),
    "haversine_sum": Workload(lambda xp, *places: xp.sum(haversine(xp, *places)), [(2**24,)] * 4, 2**21),
    "nearest_on_sphere": Workload(nearest_on_sphere, [(10_000,)] * 2 + [(2000,)] * 2, 1000, growing=2),
    "block_means": Workload(block_means, [CUBE], (10, 512, 512), place="zarr", eager=False),
    "max_pool": Workload(max_pool, [CUBE], (10, 512, 512), place="zarr", eager=False),
    "cumulative_sum": Workload(lambda xp, a: xp.cumulative_sum(a, axis=0), [SQUARE], (1024, 2048)),
}
