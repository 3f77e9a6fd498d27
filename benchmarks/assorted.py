"""Time 40 assorted jobs beside dask.array, on arrays in memory of awkward shapes, dtypes and chunks.

A time covers building, planning and computing. Each round has new arrays, the best counts, and the answers must agree.
"""

import argparse
import functools
import math
import time
import warnings

import dask
import dask.array
import numpy as np
import threadpoolctl
import xarray as xr
from scipy import ndimage, signal

import lazyops.da

LIBRARIES = {"dask": dask.array, "lazyops": lazyops.da}
HOURS = xr.date_range("2020", periods=8_784, freq="h")

INPUTS = {  # How to make each, and its chunks. Most have 30 to 70 MB.
    "rgb": (lambda g: g.integers(0, 256, (3_001, 4_003, 3), "u1"), (700, 900, 3)),
    "movie": (lambda g: g.integers(90, 4_000, (401, 203, 301), "u2"), (7, 203, 301)),
    "volume": (lambda g: g.standard_normal((211, 223, 227), "f4"), (64, 64, 64)),
    "audio": (lambda g: g.integers(-(2**14), 2**14, (6_000_000, 2), "i2"), (441_000, 2)),
    "points": (lambda g: g.standard_normal((2_000_003, 3)), (150_000, 3)),
    "features": (lambda g: g.standard_normal((60_000, 200), "f4"), (5_000, 200)),
    "wide": (lambda g: g.standard_normal((37, 200_000)), (37, 16_000)),
    "calls": (lambda g: g.integers(-1, 2, (30_000, 500, 2), "i1"), (4_000, 100, 2)),
    "prices": (lambda g: np.exp(g.normal(0, 0.01, (5_000, 1_500)).cumsum(0)), (250, 1_500)),
    "users": (lambda g: g.zipf(1.3, 6_000_000).clip(0, 10**6).astype("i4"), (500_000,)),
    "stamps": (lambda g: (10**18 + g.integers(0, 10**9, 5_000_000).cumsum()).astype("M8[ns]"), (400_000,)),
    "waves": (lambda g: g.standard_normal((3_000, 4_096), "f4").view("c8"), (200, 2_048)),
    "rain": (lambda g: g.gamma(0.3, 16, (len(HOURS), 30, 41)).round().astype("f4") / 8, (500, 30, 41)),
    "members": (lambda g: g.standard_normal((21, 90, 60, 80), "f4"), (1, 30, 60, 80)),
}


def hourly(rain):
    return xr.DataArray(rain, {"time": HOURS}, ("time", "y", "x"))


def ensemble(members):
    return xr.DataArray(members, dims=("member", "step", "y", "x"))


def nearest_centre(da, features):
    centres = np.linspace(-1, 1, 16 * 200, dtype="f4").reshape(16, 200) ** 3
    return da.bincount(((centres**2).sum(1) - 2 * features @ centres.T).argmin(1), minlength=16)


def softmax(da, features):
    raised = da.exp(features - features.max(1, keepdims=True))
    return raised / raised.sum(1, keepdims=True)


def drawdown(da, prices):
    highest = da.reductions.cumreduction(np.maximum.accumulate, np.maximum, 0, prices, axis=0, dtype=float)
    return (1 - prices / highest).max(0)


def life(da, movie):
    alive = (movie > 2_000).astype("u1")
    around = sum(da.roll(alive, (y, x), (1, 2)) for y in (-1, 0, 1) for x in (-1, 0, 1))
    return ((around == 3) | ((around == 4) & (alive == 1))).sum((1, 2))


def filtered(da, wide):
    taps = signal.firwin(31, 0.2)[None]
    return wide.map_overlap(lambda block: signal.oaconvolve(block, taps, "same", 1), {1: 15}, 0, dtype=float).std(1)


JOBS = {  # The second parameter names the input.
    "grey": lambda da, rgb: (rgb * np.array([0.299, 0.587, 0.114], "f4")).sum(-1).astype("u1"),
    "planes": lambda da, rgb: rgb[::-1, :, ::-1].transpose(2, 0, 1),
    "channel_means": lambda da, rgb: rgb.mean((0, 1)),
    "colour_counts": lambda da, rgb: da.bincount((rgb[..., 0] >> 2).ravel(), minlength=64),
    "thumbnail": lambda da, rgb: da.coarsen(np.max, rgb, {0: 10, 1: 10}, trim_excess=True),
    "frame_changes": lambda da, movie: abs(da.diff(movie.astype("i4"), axis=0)).mean((1, 2)),
    "relative_change": lambda da, movie: (movie / movie[:50].mean(0) - 1).astype("f4"),
    "centre_of_mass": lambda da, movie: (movie * np.arange(301)).sum((1, 2)) / movie.sum((1, 2)),
    "life": life,
    "projections": lambda da, volume: (volume.max(0), volume.max(1), volume.max(2)),
    "laplacian": lambda da, volume: sum(da.gradient(da.gradient(volume, axis=k), axis=k) for k in range(3)),
    "blur": lambda da, volume: volume.map_overlap(ndimage.uniform_filter, 1, "reflect", dtype="f4", size=3),
    "bright_voxels": lambda da, volume: da.argwhere(volume > 3),
    "loudness": lambda da, audio: da.sqrt((audio.astype("f4").reshape(-1, 1_000, 2) ** 2).mean(1)),
    "zero_crossings": lambda da, audio: (da.signbit(audio[1:]) != da.signbit(audio[:-1])).sum(0),
    "radii": lambda da, points: da.histogram(da.linalg.norm(points, axis=1), 200, (0, 6))[0],
    "rotation": lambda da, points: points @ np.linalg.qr(np.vander([1.0, 2, 3]))[0],
    "voxel_counts": lambda da, points: da.histogramdd(points, (20, 20, 20), [(-4, 4)] * 3)[0],
    "inside": lambda da, points: points[(abs(points) < 1).all(1)],
    "nearest_centre": nearest_centre,
    "softmax": softmax,
    "robust_scale": lambda da, features: features / da.median(abs(features.rechunk((-1, 20))), 0),
    "weighted_average": lambda da, features: da.average(features[:, 1:], 0, features[:, 0] ** 2),
    "common_reference": lambda da, wide: (wide - da.median(wide, 0)).var(1),
    "filtered": filtered,
    "channel_order": lambda da, wide: wide[np.arange(37) * 5 % 37, ::3],
    "allele_frequency": lambda da, calls: (calls == 1).sum((1, 2)) / (calls >= 0).sum((1, 2)),
    "heterozygosity": lambda da, calls: (calls[..., 0] != calls[..., 1]).mean(0),
    "return_correlation": lambda da, prices: da.corrcoef(da.diff(da.log(prices[:, :500]), axis=0).T),
    "drawdown": drawdown,
    "visits": lambda da, users: da.unique(users.clip(0, 300), return_counts=True),
    "busiest": lambda da, users: da.topk(da.bincount(users, minlength=10**6 + 1), 10),
    "pauses": lambda da, stamps: da.flatnonzero(da.diff(stamps) > np.timedelta64(990, "ms")),
    "phase_steps": lambda da, waves: da.angle(waves[:, 1:] * waves[:, :-1].conj()).mean(1),
    "power": lambda da, waves: (abs(da.fft.fftshift(da.fft.fft(waves), 1)) ** 2).mean(0),
    "daily_cycle": lambda da, rain: hourly(rain).groupby("time.hour").std(),
    "wettest_day": lambda da, rain: hourly(rain).resample(time="D").sum().argmax("time"),
    "storms": lambda da, rain: (hourly(rain).rolling(time=6, center=True).sum() > 10).resample(time="MS").sum(),
    "spread": lambda da, members: ensemble(members).chunk(member=-1).quantile([0.1, 0.9], "member"),
    "skill": lambda da, members: abs((m := ensemble(members))[1:] - m[0]).mean(("member", "y", "x")),
}


@functools.lru_cache(1)
def values_of(name: str) -> np.ndarray:
    return INPUTS[name][0](np.random.default_rng(0))


def once(job, library, clock) -> tuple[float, list[np.ndarray]]:
    name = job.__code__.co_varnames[1]
    array = library.from_array(values_of(name), INPUTS[name][1], name=False)
    start, made = clock(), job(library, array)
    results = dask.compute(*made) if isinstance(made, tuple) else [made.compute()]
    return clock() - start, list(map(np.asarray, results))


def race(job, rounds: int, clock) -> tuple[list[float], list[float]]:
    """Return the seconds of each round, for dask.array and for lazyops."""
    times, answers = {name: [] for name in LIBRARIES}, {}
    for name in [*LIBRARIES] * rounds:
        seconds, answers[name] = once(job, LIBRARIES[name], clock)
        times[name].append(seconds)
    for got, wanted in zip(answers["lazyops"], answers["dask"], strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4 * np.abs(wanted).max())
    return times["dask"], times["lazyops"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="all by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu", action="store_true", help="give CPU time, which other work on the machine spares")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    dask.config.set(scheduler="threads", num_workers=options.threads)
    threadpoolctl.threadpool_limits(1)
    print("| job | speed-up | dask.array ms | lazyops ms | in its first round |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name in options.jobs or JOBS:
        theirs, ours = race(JOBS[name], options.rounds, time.process_time if options.cpu else time.perf_counter)
        ratios.append(min(theirs) / min(ours))
        cells = " | ".join(f"{seconds * 1e3:.0f}" for seconds in (min(theirs), min(ours), ours[0]))
        print(f"| {name} | {ratios[-1]:.1f}× | {cells} |", flush=True)
    print(f"| geometric mean | {math.prod(ratios) ** (1 / len(ratios)):.1f}× | | | |")


if __name__ == "__main__":
    main()
