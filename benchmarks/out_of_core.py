"""Run jobs from Zarr to Zarr under a memory budget, beside dask.array with none. Linux only.

The libraries take turns, and each run has a process of its own.
Its peak is the resident memory that the write adds to that process.
"""

import argparse
import multiprocessing
import re
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import array_api_compat.dask.array
import dask.array
import numpy as np

import lazyops

PLANE = (500, 500)
PLANES_IN_A_GB = 500


def two_diamonds(xp, x):
    centred = x - xp.mean(x, axis=0)
    return centred / xp.max(xp.abs(centred), axis=0)


def rechunk(xp, x):
    """Turn chunks of whole planes into chunks of whole columns, of 16 MB at every size."""
    columns = 2 * 10**6 // x.shape[0]
    return x.rechunk((-1, max(columns // 50, 1), min(columns, 50)))


JOBS = {
    "anomaly": lambda xp, x: x - xp.mean(x, axis=0),
    "rechunk": rechunk,
    "two_diamonds": two_diamonds,
    "transpose_reshape": lambda xp, x: xp.reshape(xp.permute_dims(x, (2, 1, 0)), (500, -1)),
    "random_take": lambda xp, x: xp.take(x, xp.asarray(np.random.default_rng(0).permutation(x.shape[0])), axis=0),
}


def resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def run(name: str, source: Path, target: Path, memory: str | None) -> tuple[float, int, int]:
    """Return the seconds, the peak and the planned peak of lazyops under a budget, or of dask.array without one."""
    library, xp = (lazyops, lazyops) if memory else (dask.array, array_api_compat.dask.array)
    options = {"memory": memory, "num_workers": 2} if memory else {}
    x = library.from_zarr(str(source))
    xp.sum(x[:16] * 2).compute(**options)  # Loads the compiler, which is not part of any one run.
    result = JOBS[name](xp, x)
    planned = lazyops.explain(result, **options).peak_memory if memory else 0
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), time.perf_counter()
    with dask.config.set(num_workers=2):
        library.to_zarr(result, str(target), **options)
    return time.perf_counter() - start, resident("VmHWM") - before, planned


def in_new_process(name: str, source: Path, memory: str | None) -> tuple[float, int, int]:
    target = source.with_name("result.zarr")
    try:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(run, (name, source, target, memory))
    finally:
        shutil.rmtree(target, ignore_errors=True)


def summary(runs: Sequence[tuple[float, int, int]]) -> tuple[float, int, int]:
    """Return the best time, and the worst peaks."""
    seconds, peaks, planned = zip(*runs, strict=True)
    return min(seconds), max(peaks), max(planned)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="JOB", help=f"default: all of {', '.join(JOBS)}")
    parser.add_argument(
        "--gigabytes", type=float, default=2, help="the size of the source; the disk needs three times this"
    )
    parser.add_argument("--memory", default="200MB")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave dask.array out, as for data larger than memory")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in JOBS]:
        parser.error(f"no job is named {', '.join(unknown)}")

    print(
        "| job | seconds | peak MB | planned MB | dask.array seconds | dask.array peak MB |\n|---|--:|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source.zarr")
        data = lazyops.random.default_rng(0).random((round(arguments.gigabytes * PLANES_IN_A_GB), *PLANE))
        lazyops.to_zarr(data, source, chunks=(8, *PLANE), compressors=None)
        for name in arguments.names or JOBS:
            our_runs, their_runs = [], []
            for _ in range(arguments.rounds):
                our_runs.append(in_new_process(name, source, arguments.memory))
                if not arguments.alone:
                    their_runs.append(in_new_process(name, source, None))
            seconds, peak, planned = summary(our_runs)
            theirs = " | "
            if their_runs:
                their_seconds, their_peak, _ = summary(their_runs)
                theirs = f"{their_seconds:.1f} | {their_peak / 1e6:.0f}"
            print(f"| {name} | {seconds:.1f} | {peak / 1e6:.0f} | {planned / 1e6:.0f} | {theirs} |", flush=True)


if __name__ == "__main__":
    main()
