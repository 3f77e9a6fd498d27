"""Time groups, windows, histograms and ranks on a compressed Zarr store. Linux only.

`peers` runs the same xarray code on lazyops, under a budget, and on dask.array, without one. dask.array uses flox, and
numbagg if that is installed. `scale` gives each job ten times the groups, bins or window, and `size` ten times the
data. Each measurement has a process of its own. A time covers opening, planning and computing.
"""

import argparse
import importlib
import multiprocessing
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from out_of_core import resident

import lazyops

MAP = {"lat": 100, "lon": 200}
STEPS_IN_A_CHUNK = 100
STEPS_IN_A_GB = 12_500


def write_store(path: Path, gigabytes: float) -> None:
    """Write float32 temperatures in steps of 1/32 K, with NaN over a block of land."""
    steps = round(gigabytes * STEPS_IN_A_GB)
    noise = lazyops.random.default_rng(0).standard_normal((steps, *MAP.values()), np.float32)
    coords = {"time": np.arange(steps), **{name: np.arange(length) for name, length in MAP.items()}}
    field = xr.DataArray(285 + lazyops.round(160 * noise) / 32, coords, name="t")
    field = field.where((field.lat > 20) | (field.lon > 60)).chunk(time=STEPS_IN_A_CHUNK, lat=-1, lon=-1)
    codec = zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")
    field.to_zarr(path, consolidated=False, encoding={"t": {"compressors": codec}})


def climatology(xp, t, groups):
    return t.groupby((t.time % groups).rename("phase")).mean().data


def anomaly(xp, t, groups):
    phases = t.groupby((t.time % groups).rename("phase"))
    return abs(phases - phases.mean()).max("time").data


def regions(xp, t, groups):
    labels = xr.DataArray(np.random.default_rng(0).integers(groups, size=t.shape[1:]), dims=list(MAP), name="region")
    return t.groupby(labels).mean().max("time").data


def histogram(xp, t, bins):
    return xp.histogram(t.data, bins=bins, range=(260, 310))[0]


def rolling_mean(xp, t, window):
    return t.rolling(time=window).mean().max("time").data


def rolling_std(xp, t, window):
    return t.rolling(time=window, center=True, min_periods=1).std().max("time").data


def topk(xp, t, k):
    return xp.topk(t.data.ravel(), k)


def quantiles(xp, t, count):
    """dask.array has no exact counterpart that works by chunks."""
    return xp.nanquantile(t.data, np.linspace(0.1, 0.9, count))


JOBS = {climatology: 12, anomaly: 12, regions: 200, histogram: 100, rolling_mean: 12, rolling_std: 12, topk: 100}
"""Each with its smaller number of groups or bins, its shorter window, or its smaller k."""


def run(job, number: int, library: str, path: Path, arguments: argparse.Namespace) -> tuple[float, int, np.ndarray]:
    """Return the best time, the resident memory that the runs add, and the result."""
    warnings.simplefilter("ignore")
    xp = importlib.import_module("lazyops" if library == "lazyops" else "dask.array")
    options = {"num_workers": arguments.threads, **({"memory": arguments.memory} if xp is lazyops else {})}

    def opened() -> xr.DataArray:
        return xr.open_zarr(path, consolidated=False, chunked_array_type=library).t

    job(xp, opened()[: 2 * STEPS_IN_A_CHUNK, :2], 2).compute(**options)  # Loads the compilers and the codec.
    Path("/proc/self/clear_refs").write_text("5")
    before, seconds = resident("VmRSS"), []
    for _ in range(arguments.rounds):
        result, start = None, time.perf_counter()
        result = job(xp, opened(), number).compute(**options)
        seconds.append(time.perf_counter() - start)
    return min(seconds), resident("VmHWM") - before, result


def in_a_process(*arguments) -> tuple[float, int, np.ndarray]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(run, arguments)


def peers(jobs: dict, path: Path, arguments: argparse.Namespace) -> None:
    print(
        "| job | n | seconds | peak MB | dask.array seconds | its peak MB | speed-up |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for job, number in jobs.items():
        ours, theirs = (in_a_process(job, 10 * number, library, path, arguments) for library in ("lazyops", "dask"))
        np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-3)
        figures = (f"{seconds:.2f} | {peak / 1e6:.0f}" for seconds, peak, _ in (ours, theirs))
        print(f"| {job.__name__} | {10 * number:,} | {' | '.join(figures)} | {theirs[0] / ours[0]:.1f}× |", flush=True)


def scale(jobs: dict, path: Path, arguments: argparse.Namespace) -> None:
    print("| job | n | seconds | with 10 n | ratio |\n|---|--:|--:|--:|--:|")
    for job, number in jobs.items():
        few, many = (in_a_process(job, each, "lazyops", path, arguments)[0] for each in (number, 10 * number))
        print(f"| {job.__name__} | {number} | {few:.2f} | {many:.2f} | {many / few:.2f} |", flush=True)


def size(jobs: dict, path: Path, arguments: argparse.Namespace) -> None:
    larger = path.with_name("larger.zarr")
    write_store(larger, 10 * arguments.gigabytes)
    print("| job | n | peak MB | with 10× the data |\n|---|--:|--:|--:|")
    for job, number in {**{job: 10 * number for job, number in jobs.items()}, quantiles: 3}.items():
        small, large = (in_a_process(job, number, "lazyops", each, arguments)[1] for each in (path, larger))
        print(f"| {job.__name__} | {number:,} | {small / 1e6:.0f} | {large / 1e6:.0f} |", flush=True)


def main() -> None:
    tables, names = {table.__name__: table for table in (peers, scale, size)}, [job.__name__ for job in JOBS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--jobs", nargs="+", choices=names, default=names)
    parser.add_argument("--gigabytes", type=float, default=0.4)
    parser.add_argument("--memory", default="250MB")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "temperature.zarr")
        write_store(path, arguments.gigabytes)
        jobs = {job: number for job, number in JOBS.items() if job.__name__ in arguments.jobs}
        tables[arguments.table](jobs, path, arguments)


if __name__ == "__main__":
    main()
