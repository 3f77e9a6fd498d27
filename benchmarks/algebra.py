"""Factorise and solve with one Zarr matrix under a memory budget, beside LAPACK in memory and dask.array. Linux only.

Each run has a process of its own. lazyops and dask.array read the matrix from Zarr, and write a Cholesky factor to
Zarr; LAPACK, through NumPy, is given the matrix in memory and leaves its result there.
"""

import argparse
import multiprocessing
import shutil
import tempfile
import time
from pathlib import Path

import dask.array
import numpy as np
import scipy.fft
import zarr
from out_of_core import resident

import lazyops

CHUNKS = (1000, 1000)


def matrix(job: str, side: int, condition: float | None) -> np.ndarray:
    """Return a positive definite matrix, or for `solve` one that needs pivoting between chunks."""
    random = np.random.default_rng(0)
    if condition:
        # Fast transforms and random signs stand in for random orthogonal matrices.
        a = np.diag(np.geomspace(1, 1 / condition, side))
        for _ in range(2):
            signs = random.choice([-1.0, 1.0], side)
            a = scipy.fft.dctn(a * signs * signs[:, None], norm="ortho", overwrite_x=True)
        return a if job == "cholesky" else a[random.permutation(side)]
    a = random.random((side, side)) - 0.5
    return a + a.T + 2 * side**0.5 * np.eye(side) if job == "cholesky" else a


def residual(job: str, a: np.ndarray, result: np.ndarray) -> float:
    """Return the backward error. For a Cholesky factor it is measured along a few random vectors."""
    norm = np.linalg.norm
    if job == "solve":
        return norm(a @ result - 1) / (norm(a) * norm(result))
    probes = np.random.default_rng(1).normal(size=(len(a), 8))
    return norm(result @ (result.T @ probes) - a @ probes) / norm(a @ probes)


def run(job: str, library: str, source: Path, memory: str, compressors: str | None) -> tuple[float, int, float]:
    """Return the seconds, the resident memory that the run adds, and the residual."""
    target = source.with_name("result.zarr")
    a = zarr.open_array(source)[...] if library == "LAPACK" else None
    ones = np.ones(zarr.open_array(source).shape[0])
    lazyops.sum(lazyops.from_zarr(source)[:16] * 2).compute()  # Loads the compiler, which is not part of any one run.
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident("VmRSS"), time.perf_counter()
    if library == "LAPACK":
        result = np.linalg.cholesky(a) if job == "cholesky" else np.linalg.solve(a, ones)
    elif job == "solve":
        result = lazyops.linalg.solve(lazyops.from_zarr(source), ones).compute(memory=memory)
    elif library == "lazyops":
        factor = lazyops.linalg.cholesky(lazyops.from_zarr(source))
        lazyops.to_zarr(factor, target, chunks=CHUNKS, compressors=compressors, memory=memory)
    else:
        factor = dask.array.linalg.cholesky(dask.array.from_zarr(str(source)), lower=True)
        stored = zarr.create_array(target, shape=factor.shape, dtype="f8", chunks=CHUNKS, compressors=compressors)
        dask.array.store(factor, stored, lock=False)
    seconds, peak = time.perf_counter() - start, resident("VmHWM") - before
    if target.exists():
        result = zarr.open_array(target)[...]
        shutil.rmtree(target)
    return seconds, peak, residual(job, zarr.open_array(source)[...] if a is None else a, result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["cholesky", "solve"])
    parser.add_argument("--side", type=int, default=8000)
    parser.add_argument("--memory", default="250MB")
    parser.add_argument("--condition", type=float, help="use a matrix with this condition number")
    parser.add_argument("--compressed", action="store_true", help="store the matrix and the factor with zstd")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    compressors = "auto" if arguments.compressed else None

    print("| job | library | seconds | peak MB | residual |\n|---|---|--:|--:|--:|")
    for job in arguments.jobs:
        # The `solve` of dask.array pivots only within a chunk.
        runs = {library: [] for library in ("lazyops", "LAPACK", "dask.array")[: 3 if job == "cholesky" else 2]}
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "source.zarr")
            values = matrix(job, arguments.side, arguments.condition)
            zarr.create_array(source, data=values, chunks=CHUNKS, compressors=compressors)
            del values
            for _ in range(arguments.rounds):
                for library, results in runs.items():
                    with multiprocessing.get_context("spawn").Pool(1) as pool:
                        results.append(pool.apply(run, (job, library, source, arguments.memory, compressors)))
        for library, results in runs.items():
            seconds, peaks, residuals = zip(*results, strict=True)
            print(
                f"| {job} | {library} | {min(seconds):.1f} | {max(peaks) / 1e6:.0f} | {max(residuals):.1e} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
