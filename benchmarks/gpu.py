"""Time lazyops on a GPU beside eager CuPy, `cupy.fuse` and dask.array over CuPy.

Inputs and results stay on the GPU. A time covers building the expression, planning it, computing it and waiting for
the GPU. The libraries take turns, the best round counts, and every answer must be eager CuPy's.
"""

import argparse
import sys

import dask
import dask.array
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


def report(title: str, best: dict[str, float]) -> None:
    print(title)
    for name, seconds in best.items():
        print(f"  {name:12}{seconds * 1e3:10.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2**27, help="elements in each array of the arithmetic")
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


if __name__ == "__main__":
    main()
