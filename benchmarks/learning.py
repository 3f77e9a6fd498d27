"""Fit scikit-learn's models to a compressed Zarr store, beside loading it and fitting on NumPy. Linux only.

Each run has a process of its own, and ends with the fitted attributes in memory.
"""

import os

os.environ["SCIPY_ARRAY_API"] = "1"

import argparse
import multiprocessing
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import sklearn
import zarr
from out_of_core import resident
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture

import lazyops

FEATURES, CLASSES, CHUNK_ROWS = 50, 3, 20_000
MODELS = {
    "lda": lambda iterations: LinearDiscriminantAnalysis(),
    "logistic": lambda iterations: LogisticRegression(max_iter=iterations, tol=0),
    "mixture": lambda iterations: GaussianMixture(
        CLASSES, max_iter=iterations, tol=0, init_params="random", random_state=0
    ),
}


def write(folder: Path, rows: int) -> None:
    """Store overlapping classes, as features of unequal spread with three decimals, and their labels."""
    random = np.random.default_rng(0)
    labels = random.integers(CLASSES, size=rows)
    centres, spreads = random.normal(0, 0.2, (CLASSES, FEATURES)), np.geomspace(0.3, 3, FEATURES)
    np.save(folder / "labels.npy", labels)
    stored = zarr.create_array(folder / "x.zarr", shape=(rows, FEATURES), chunks=(CHUNK_ROWS, FEATURES), dtype="f8")
    for start in range(0, rows, CHUNK_ROWS):
        means = centres[labels[start : start + CHUNK_ROWS]]
        stored[start : start + CHUNK_ROWS] = np.round(random.normal(means) * spreads, 3)


def watch_passes(source: Path) -> Callable[[], float]:
    """Return a function that gives how many times over this process has opened a store's chunks since now."""
    opened, chunks = [], zarr.open_array(source).nchunks
    sys.addaudithook(lambda event, arguments: event == "open" and opened.append(str(arguments[0])))
    return lambda: sum(path.startswith(f"{source}/c/") for path in opened) / chunks


def run(job: str, library: str, folder: Path, iterations: int) -> tuple[float, float, int, np.ndarray]:
    """Return the seconds, the passes, the resident memory that the run adds, and the fitted values."""
    warnings.simplefilter("ignore", sklearn.exceptions.ConvergenceWarning)
    source, labels, model = folder / "x.zarr", np.load(folder / "labels.npy"), MODELS[job](iterations)
    lazyops.sum(lazyops.arange(10.0**6) * 2).compute()  # Loads the compiler, which is not part of any one run.
    Path("/proc/self/clear_refs").write_text("5")
    before, passes, start = resident("VmRSS"), watch_passes(source), time.perf_counter()
    if library == "NumPy":
        model.fit(zarr.open_array(source)[...], labels)
    else:
        with sklearn.config_context(array_api_dispatch=True):
            model.fit(lazyops.from_zarr(source), lazyops.asarray(labels))
    fitted = np.asarray(model.means_ if job == "mixture" else model.coef_)
    seconds, peak = time.perf_counter() - start, resident("VmHWM") - before
    return seconds, passes(), peak, fitted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(MODELS))
    parser.add_argument("--gigabytes", type=float, default=0.5, help="the size of the features, decoded")
    parser.add_argument("--iterations", type=int, nargs="+", default=[10])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    print("| job | iterations | library | seconds | passes | peak MB |\n|---|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), int(arguments.gigabytes * 1e9) // (8 * FEATURES))
        for job in arguments.jobs:
            for iterations in [0] if job == "lda" else arguments.iterations:
                runs = {"lazyops": [], "NumPy": []}
                for _ in range(arguments.rounds):
                    for library, results in runs.items():
                        with multiprocessing.get_context("spawn").Pool(1) as pool:
                            results.append(pool.apply(run, (job, library, Path(folder), iterations)))
                np.testing.assert_allclose(*(results[0][3] for results in runs.values()), atol=1e-6)
                for library, results in runs.items():
                    seconds, passes, peaks, _ = zip(*results, strict=True)
                    cells = job, iterations or "", library, f"{min(seconds):.1f}", f"{max(passes):.0f}"
                    print("", *cells, f"{max(peaks) / 1e6:.0f} |", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
