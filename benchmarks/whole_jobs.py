"""Time whole jobs on compressed Zarr stores, and count their passes over the data. Linux only.

The same code runs on lazyops, under a budget, and on dask.array, without one. Each measurement has a process of its
own, and covers opening, planning and computing. A pass is one opening of each of a store's chunks.
"""

import argparse
import importlib
import multiprocessing
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from out_of_core import resident
from scipy import ndimage

CLASSES = 5


def write_climate(path: Path) -> None:
    """Twelve years of daily maps: 350 MB of float32 in Blosc chunks of 50 days."""
    days = xr.date_range("2010", periods=4_380)
    season = 10 * np.cos(2 * np.pi * np.arange(len(days), dtype=np.float32) / 365.25)[:, None, None]
    noise = np.random.default_rng(0).standard_normal((len(days), 100, 200), np.float32)
    field = xr.DataArray(np.round(32 * (285 + season + 4 * noise)) / 32, {"time": days}, ("time", "y", "x"), "values")
    encoding = {"chunks": (50, 100, 200), "compressors": zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")}
    field.to_zarr(path, encoding={"values": encoding}, consolidated=False)


def write_stack(path: Path) -> None:
    """A stack of images: 336 MB of uint16 in zstd chunks of 64 x 128 x 128."""
    glow = 400 + 300 * np.sin(np.arange(1_024) / 40)
    values = np.random.default_rng(0).integers(0, 50, (320, 512, 1_024), np.uint16) + glow.astype(np.uint16)
    zarr.create_array(path, name="values", data=values, chunks=(64, 128, 128))


def write_table(path: Path) -> None:
    """Rows of 47 measurements and a class: 346 MB of float32 in zstd chunks of 20,000 rows."""
    random = np.random.default_rng(0)
    values = np.round(128 * random.standard_normal((1_800_000, 48), np.float32)) / 128
    values[:, -1] = random.integers(CLASSES, size=len(values))
    zarr.create_array(path, name="values", data=values, chunks=(20_000, 48))


def climatology(xp, t):
    return [t.groupby("time.month").mean().data, t.std("time").data]


def hottest_week(xp, t):
    return [t.rolling(time=7).mean().max("time").data]


def foreground(xp, stack):
    lit = stack[stack > 650]
    return [lit.mean(), lit.max(), xp.histogram(lit, bins=50, range=(650, 750))[0]]


def edges(xp, stack):
    return [stack.map_overlap(ndimage.maximum_filter1d, depth=1, boundary="nearest", dtype=stack.dtype, size=3).max(0)]


def regression(xp, table):
    x, y = table[:, 1:], table[:, 0]
    return [x.T @ x, x.T @ y, x.mean(axis=0), x.std(axis=0)]


def class_scatter(xp, table):
    return [rows.T @ rows for rows in (table[table[:, -1] == label] for label in range(CLASSES))]


def row_windows(xp, table):
    return [table[start : start + 12_000].mean(axis=0) for start in range(0, len(table), 9_000)]


JOBS = {
    write_climate: (climatology, hottest_week),
    write_stack: (foreground, edges),
    write_table: (regression, class_scatter, row_windows),
}


def measure(library: str, job, path: Path, options: argparse.Namespace):
    """Return a job's results, its best seconds, the files that it opens in one run, and its peak bytes."""
    warnings.simplefilter("ignore")
    xp = importlib.import_module("lazyops.da" if library == "lazyops" else "dask.array")
    compute = importlib.import_module(library).compute
    run = {"num_workers": options.threads, **({"memory": options.memory} if library == "lazyops" else {})}
    compute(xp.sin(xp.ones(10**6)).sum(), **run)  # Loading the compiler is paid once in a process.
    chunks, opened = str(path / "values" / "c"), []
    sys.addaudithook(lambda event, given: event == "open" and str(given[0]).startswith(chunks) and opened.append(1))
    Path("/proc/self/clear_refs").write_text("5")
    before, times = resident("VmRSS"), []
    for _ in range(options.rounds):
        start = time.perf_counter()
        if job in JOBS[write_climate]:
            source = xr.open_zarr(path, chunked_array_type=library, consolidated=False)["values"]
        else:
            source = xp.from_zarr(str(path / "values"))
        results = compute(*job(xp, source), **run)
        times.append(time.perf_counter() - start)
    return results, min(times), len(opened) / options.rounds, resident("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="all by default")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--memory", default="250MB")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| job | speed-up | seconds | passes | peak MB | dask.array seconds | passes | peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for write, jobs in JOBS.items():
        chosen = [job for job in jobs if not options.jobs or job.__name__ in options.jobs]
        if not chosen:
            continue
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder))
            files = sum(file.is_file() for file in (path / "values" / "c").rglob("*"))
            for job in chosen:
                measured = []
                for library in ("lazyops", "dask"):
                    with multiprocessing.get_context("spawn").Pool(1) as pool:
                        measured.append(pool.apply(measure, (library, job, path, options)))
                ours, theirs = measured
                for got, wanted in zip(ours[0], theirs[0], strict=True):
                    np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4 * np.abs(wanted).max())
                cells = [f"{seconds:.2f} | {n / files:.1f} | {peak / 1e6:.0f}" for _, seconds, n, peak in measured]
                print(f"| {job.__name__} | {theirs[1] / ours[1]:.1f}× | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
