"""Time lazyops beside dask.array, and beside dask-array, NumPy, JAX and numexpr where they are installed.

A time covers building the expression, planning it and computing it. The libraries take turns, the best round counts,
and lazyops's answer must be dask.array's.
"""

import argparse
import importlib
import importlib.util
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import array_api_compat.dask.array
import dask
import dask.array
import numpy as np
import threadpoolctl
import zarr
from workloads import WORKLOADS, Workload

import lazyops

Contender = Callable[[], list]
"""Does the timed work, on inputs that it has already wrapped."""


def listed(results) -> list:
    return list(results) if isinstance(results, (list, tuple)) else [results]


def make_inputs(work: Workload, folder: str, factor: int = 1) -> list:
    generator, inputs = np.random.default_rng(0), []
    for number, (first, *rest) in enumerate(work.shapes):
        grows = work.growing is None or number < work.growing
        data = generator.random((first * (factor if grows else 1), *rest), work.dtype)
        data += 0.5
        if work.place != "memory":
            path = f"{folder}/{number}.zarr"
            zarr.create_array(path, data=data, chunks=work.chunks, compressors="auto" if work.place == "zstd" else None)
            data = path
        inputs.append(data)
    return inputs


def chunked(library, namespace, compute, work: Workload, inputs: list, threads: int) -> Contender:
    arrays = [library.from_zarr(x) if isinstance(x, str) else library.from_array(x, chunks=work.chunks) for x in inputs]
    return lambda: listed(compute(*listed(work.formula(namespace, *arrays)), scheduler="threads", num_workers=threads))


def contenders(work: Workload, inputs: list, threads: int) -> dict[str, Contender]:
    found = {
        "lazyops": chunked(lazyops, lazyops, lazyops.compute, work, inputs, threads),
        "dask.array": chunked(dask.array, array_api_compat.dask.array, dask.compute, work, inputs, threads),
    }
    if importlib.util.find_spec("dask_array"):
        peer = importlib.import_module("dask_array")
        found["dask-array"] = chunked(peer, peer, dask.compute, work, inputs, threads)
    if work.eager:
        found["NumPy"] = lambda: listed(work.formula(np, *inputs))
    if work.eager and importlib.util.find_spec("jax"):
        jax = importlib.import_module("jax")
        jax.config.update("jax_enable_x64", True)
        compiled, on_device = jax.jit(lambda *xs: work.formula(jax.numpy, *xs)), list(map(jax.numpy.array, inputs))
        found["JAX"] = lambda: listed(jax.block_until_ready(compiled(*on_device)))
    if work.numexpr and importlib.util.find_spec("numexpr"):
        numexpr = importlib.import_module("numexpr")
        numexpr.set_num_threads(threads)
        found["numexpr"] = lambda: [numexpr.evaluate(work.numexpr, dict(zip("abc", inputs, strict=True)))]
    return found


def seconds_of(contender: Contender) -> float:
    start = time.perf_counter()
    results = contender()
    elapsed = time.perf_counter() - start
    del results  # Freeing them is not part of the work.
    return elapsed


def race(work: Workload, rounds: int, threads: int) -> dict[str, list[float]]:
    """Return the seconds of each round for each library that has the functions."""
    with tempfile.TemporaryDirectory() as folder:
        entered = contenders(work, make_inputs(work, folder), threads)
        times: dict[str, list[float]] = {name: [] for name in entered}
        for name in [*entered] * rounds:
            try:
                times[name].append(seconds_of(entered[name]))
            except AttributeError:
                if name != "dask-array":  # It lacks some of the standard's names.
                    raise
        tolerance = 1e-9 if work.dtype == "float64" else 1e-4
        for ours, theirs in zip(entered["lazyops"](), entered["dask.array"](), strict=True):
            assert ours.shape == np.shape(theirs) and np.allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    return {name: taken for name, taken in times.items() if taken}


def growth(work: Workload, rounds: int, threads: int) -> list[float]:
    """Return lazyops's best seconds on the data, and on ten times the data."""
    best = []
    for factor in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            run = chunked(lazyops, lazyops, lazyops.compute, work, make_inputs(work, folder, factor), threads)
            best.append(min(seconds_of(run) for _ in range(rounds)))
            del run
    return best


def draw(results: dict[str, dict[str, list[float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.26 * len(results)), layout="constrained")
    axes = figure.subplots()
    for library, marker in {"dask-array": "s", "NumPy": "^", "JAX": "D", "numexpr": "v", "lazyops": "o"}.items():
        points = [
            (min(times["dask.array"]) / min(times[library]), row)
            for row, times in enumerate(results.values())
            if library in times
        ]
        style = {"color": "black", "s": 45} if library == "lazyops" else {"s": 22, "alpha": 0.8}
        if points:
            axes.scatter(*zip(*points, strict=True), marker=marker, label=library, zorder=2, **style)
    axes.axvline(1, color="0.4", linewidth=1)
    axes.set(xscale="log", xlabel="speed, as a multiple of dask.array's", ylim=(len(results) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(results)), list(results))
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--chart", type=Path, help="save a chart here")
    parser.add_argument(
        "--tenfold", action="store_true", help="time lazyops alone, on the data and on ten times as much"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in WORKLOADS]:
        parser.error(f"no workload is named {', '.join(unknown)}")
    dask.config.set({"lazyops.remember": False})  # Every round has to read its inputs.
    chosen = {name: WORKLOADS[name] for name in arguments.names or WORKLOADS}

    if arguments.tenfold:
        print("| workload | ms | ms at ten times the data | growth |\n|---|--:|--:|--:|")
        for name, work in chosen.items():
            if work.shapes and work.growing != 0:
                small, large = growth(work, arguments.rounds, arguments.threads)
                print(f"| {name} | {small * 1e3:.0f} | {large * 1e3:.0f} | {large / small:.1f}× |", flush=True)
        return

    for blas in threadpoolctl.threadpool_info():  # OPENBLAS_CORETYPE can hold it to an older CPU's kernel.
        if blas["user_api"] == "blas":
            print(f"{blas['internal_api']} {blas['version']} runs its {blas.get('architecture')} kernel.\n")
    libraries = ["lazyops", "dask.array", "dask-array", "NumPy", "JAX", "numexpr"]
    print(f"| workload | speed-up | {' | '.join(libraries)} |\n|---|{'--:|' * (len(libraries) + 1)}")
    results = {}
    for name, work in chosen.items():
        times = results[name] = race(work, arguments.rounds, arguments.threads)
        cells = [f"{min(times[library]) * 1e3:.0f}" if library in times else "" for library in libraries]
        print(f"| {name} | {min(times['dask.array']) / min(times['lazyops']):.1f}× | {' | '.join(cells)} |", flush=True)
    if arguments.chart:
        draw(results, arguments.chart)


if __name__ == "__main__":
    main()
