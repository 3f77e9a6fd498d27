"""Time lazyops on a GPU beside eager CuPy, `cupy.fuse` and dask.array over CuPy.

Inputs and results stay on the GPU, but for the job that streams from the host. A time covers building the
expression, planning it, computing it and waiting for the GPU. The libraries take turns, the best round counts, and
every answer must be eager CuPy's.
"""

import argparse
import sys

import dask
import dask.array
import numpy as np
from speed import Contender, seconds_of
from workloads import polynomial

import lazyops

DEVICE = "cuda:0"
FACTOR = 0.5


def race(cupy, entered: dict[str, Contender], rounds: int) -> dict[str, float]:
    """Return the best seconds of each contender, after a round that compiles the kernels and checks the answers."""

    def finished(contender: Contender) -> list:
        results = contender()
        cupy.cuda.Device().synchronize()
        return results

    expected = entered["CuPy"]()
    for name, contender in entered.items():
        assert all(cupy.allclose(ours, theirs) for ours, theirs in zip(contender(), expected, strict=True)), name
    cupy.cuda.Device().synchronize()
    times: dict[str, list[float]] = {name: [] for name in entered}
    for name in [*entered] * rounds:
        times[name].append(seconds_of(lambda name=name: finished(entered[name])))
    return {name: min(taken) for name, taken in times.items()}


def arithmetic(cupy, size: int, chunk: int, rounds: int) -> None:
    inputs = [cupy.random.random(size) + 0.5 for _ in range(3)]
    lazy = [lazyops.from_array(x, chunks=chunk) for x in inputs]
    chunked = [dask.array.from_array(x, chunks=chunk, asarray=False, name=False) for x in inputs]
    fused = cupy.fuse(kernel_name="polynomial")(lambda a, b, c: polynomial(cupy, a, b, c))
    entered = {
        "lazyops": lambda: [polynomial(lazyops, *lazy).compute()],
        "CuPy": lambda: [polynomial(cupy, *inputs)],
        "cupy.fuse": lambda: [fused(*inputs)],
        "dask.array": lambda: [polynomial(dask.array, *chunked).compute(scheduler="threads")],
    }
    best = race(cupy, entered, rounds)
    copying = race(cupy, {"CuPy": lambda: [inputs[0].copy()]}, rounds)["CuPy"]
    report(f"12-op arithmetic on three float64 arrays of {size:,} elements", best)
    # The arithmetic reads three arrays and writes one; a copy reads one and writes one.
    ours, peak = 4 * inputs[0].nbytes / best["lazyops"], 2 * inputs[0].nbytes / copying
    print(f"  {best['dask.array'] / best['lazyops']:.1f}× dask.array (target 4×)")
    print(f"  {ours / 1e9:.0f} GB/s, {ours / peak:.0%} of a copy's {peak / 1e9:.0f} GB/s (target 80%)")


def scaling(cupy, count: int, rounds: int) -> None:
    inputs = [cupy.random.random(500 + number) for number in range(count)]
    lazy = [lazyops.from_array(x) for x in inputs]
    chunked = [dask.array.from_array(x, chunks=-1, asarray=False, name=False) for x in inputs]
    fused = cupy.fuse(kernel_name="scaled")(lambda x: x * FACTOR)
    entered = {
        "lazyops": lambda: list(lazyops.compute(*lazyops.scale(lazy, FACTOR))),
        "CuPy": lambda: [x * FACTOR for x in inputs],
        "cupy.fuse": lambda: list(map(fused, inputs)),
        "dask.array": lambda: list(dask.compute(*(x * FACTOR for x in chunked), scheduler="threads")),
    }
    best = race(cupy, entered, rounds)
    report(f"scaling {count:,} small arrays", best)
    print(f"  {best['CuPy'] / best['lazyops']:.1f}× a CuPy loop (target 10×)")


def primitives(cupy, size: int, rounds: int) -> None:
    """Race each kind of generated kernel, along a vector and down columns, against what one would write in CuPy."""
    vector = cupy.random.random(size // 4096 * 4096)
    table, zones = vector.reshape(4096, -1), cupy.random.randint(0, 1000, len(vector))
    months = np.arange(len(table)) // 30 % 12
    rows = [cupy.asarray(np.flatnonzero(months == month)) for month in range(12)]
    x, t = lazyops.from_array(vector), lazyops.from_array(table)

    def rolling(values):
        totals = cupy.cumsum(values, axis=0)
        return (totals[30:] - totals[:-30]) / 30

    jobs = {
        "a histogram of 100 bins": (
            lambda: lazyops.histogram(x, 100, (0, 1))[0],
            lambda: cupy.histogram(vector, 100, (0, 1))[0],
        ),
        "a monthly mean": (
            lambda: lazyops.reduce_by(t, months[:, None], func="mean", axis=0),
            lambda: cupy.stack([table[own].mean(axis=0) for own in rows], axis=1),
        ),
        "sums by 1,000 scattered labels": (
            lambda: lazyops.reduce_by(x, zones, func="sum", size=1000),
            lambda: cupy.bincount(zones, vector),
        ),
        "a rolling mean down columns": (lambda: lazyops.moving(t, 30, "mean", axis=0)[30:], lambda: rolling(table)),
        "a rolling mean along rows": (lambda: lazyops.moving(t, 30, "mean")[:, 30:], lambda: rolling(table.T).T),
        "a running sum": (lambda: lazyops.cumulative_sum(x), lambda: cupy.cumsum(vector)),
        "the 10 largest": (lambda: lazyops.topk(x, 10), lambda: cupy.sort(vector)[:-11:-1]),
    }
    for title, (lazy, eager) in jobs.items():
        entered = {"lazyops": lambda lazy=lazy: [lazy().compute()], "CuPy": lambda eager=eager: [eager()]}
        best = race(cupy, entered, rounds)
        report(f"{title}, of {len(vector):,} float64", best)
        print(f"  {vector.nbytes / best['lazyops'] / 1e9:.0f} GB/s of values")


def streaming(cupy, size: int, rounds: int) -> None:
    values = np.random.default_rng(0).random(size)
    entered = {
        "lazyops": lambda: [lazyops.sum(lazyops.from_array(values, device=DEVICE) ** 2).compute()],
        "CuPy": lambda: [cupy.sum(cupy.asarray(values) ** 2)],
    }
    best = race(cupy, entered, rounds)
    report(f"a sum of squares of {size:,} float64 on the host", best)
    print(f"  {values.nbytes / best['lazyops'] / 1e9:.1f} GB/s across the bus")


def report(title: str, best: dict[str, float]) -> None:
    print(title)
    for name, seconds in best.items():
        print(f"  {name:12}{seconds * 1e3:10.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2**27, help="elements in each large array")
    parser.add_argument("--chunk", type=int, default=2**24, help="elements in a chunk; 2**24 is dask.array's default")
    parser.add_argument("--arrays", type=int, default=2000, help="how many small arrays to scale")
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    try:
        lazyops.zeros((), device=DEVICE).compute()
    except lazyops.DeviceError as error:
        sys.exit(str(error))
    import cupy

    print(f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}, CuPy {cupy.__version__}")
    arithmetic(cupy, options.size, options.chunk, options.rounds)
    scaling(cupy, options.arrays, options.rounds)
    primitives(cupy, options.size, options.rounds)
    streaming(cupy, options.size, options.rounds)


if __name__ == "__main__":
    main()
