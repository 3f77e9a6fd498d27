"""Measure lazyops on a local cluster of two worker processes.

memory   the anomaly and the rechunk of a Zarr array, on workers whose memory is limited
speed    times and task counts beside dask.array, from uncompressed Zarr
scale    planning time and graph size from 10^3 to 10^6 chunks, and the scheduler's cost for a task
"""

import argparse
import pickle
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import zarr
from distributed import Client, SchedulerPlugin
from out_of_core import JOBS, PLANE, PLANES_IN_A_GB, resident
from workloads import WORKLOADS

import lazyops as xp
from lazyops.driver.session import Session
from lazyops.passes import optimize
from lazyops.plan.planner import Output
from lazyops_scheduler.runtime.graph import RemoteGraph
from lazyops_scheduler.storage import writer_for


class Counter(SchedulerPlugin):
    """Counts the tasks that finish and the workers that are lost."""

    tasks = lost = 0

    def transition(self, key: Any, start: str, finish: str, *_: Any, **__: Any) -> None:
        self.tasks += finish == "memory"

    def remove_worker(self, *_: Any, **__: Any) -> None:
        self.lost += 1


def two_workers(**options: Any) -> tuple[Client, Counter]:
    client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, **options)
    client.cluster.scheduler.add_plugin(counter := Counter())
    return client, counter


def uniform(path: Path, shape: tuple[int, ...], chunks: Any, seed: int) -> str:
    values = xp.random.default_rng(seed).random(shape) + 0.5
    xp.to_zarr(values, path, chunks=chunks, compressors=None, scheduler="threads")
    return str(path)


def header(*columns: str) -> None:
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")


def memory(arguments: argparse.Namespace, folder: Path) -> None:
    source = uniform(folder / "source.zarr", (round(arguments.gigabytes * PLANES_IN_A_GB), *PLANE), (8, *PLANE), 0)
    corner = (slice(None), slice(-3, None), slice(-5, None))
    known = zarr.open_array(source)[corner]
    header("job", "tasks", "budget MB", "largest worker MB", "workers restarted")
    for name, expected in (("anomaly", known - known.mean(axis=0)), ("rechunk", known)):
        client, counter = two_workers(memory_limit=arguments.limit)
        with client:
            result = JOBS[name](xp, xp.from_zarr(source))
            xp.to_zarr(result, folder / "result.zarr")
            peak = max(client.run(resident, "VmHWM").values())
            budget = xp.explain(result).memory
            print(f"| {name} | {counter.tasks} | {budget / 1e6:.0f} | {peak / 1e6:.0f} | {counter.lost} |", flush=True)
        np.testing.assert_allclose(zarr.open_array(folder / "result.zarr")[corner], expected, atol=1e-12)
        shutil.rmtree(folder / "result.zarr")


def speed(arguments: argparse.Namespace, folder: Path) -> None:
    header("workload", "ms", "dask.array ms", "speed-up", "tasks", "dask.array tasks")
    client, counter = two_workers()
    with client:
        for name in ("map_reduce", "zarr_raw"):
            work = WORKLOADS[name]
            paths = [
                uniform(folder / f"{name}{seed}.zarr", (round(length * arguments.size), *rest), work.chunks, seed)
                for seed, (length, *rest) in enumerate(work.shapes)
            ]
            seconds: dict[Any, list[float]] = {xp: [], dask.array: []}
            tasks, answers = {}, {}
            for _ in range(arguments.rounds + 1):  # The first round loads libraries and compiles.
                for library, compute in ((xp, xp.compute), (dask.array, dask.compute)):
                    inputs = [library.from_zarr(path) for path in paths]
                    while client.cluster.scheduler.tasks:  # Or dask.array would find its last results still there.
                        time.sleep(0.01)
                    before, start = counter.tasks, time.perf_counter()
                    results = work.formula(library, *inputs)
                    answers[library] = compute(*(results if isinstance(results, tuple) else [results]))
                    seconds[library].append(time.perf_counter() - start)
                    tasks[library] = counter.tasks - before
                np.testing.assert_allclose(answers[xp], answers[dask.array], rtol=1e-9)
            ours, theirs = (1000 * float(np.median(times[1:])) for times in seconds.values())
            print(f"| {name} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.1f}× | {tasks[xp]} | {tasks[dask.array]} |")


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def planned(job: str, side: int, chunks: int, workers: int, folder: Path) -> str:
    """Return a table's cells for a job from Zarr to Zarr. The arrays are only metadata, and nothing runs."""
    steps, tiles = chunks // 100, 10
    shape = (8 * steps, side * tiles, side * tiles)
    source, target = (
        zarr.create_array(folder / name, shape=shape, chunks=cell, dtype="float64", overwrite=True)
        for name, cell in (
            ("source", (8, side, side)),
            ("target", (8, side, side) if job == "anomaly" else (800, side // 10, side // 10)),
        )
    )
    x = xp.from_zarr(source, chunks=source.chunks)
    result = JOBS[job](xp, x) if job == "anomaly" else x.rechunk(target.chunks)
    session = Session({"scheduler": "processes", "num_workers": workers, "memory": "2GB"}, dry=True)
    plan, planning = timed(lambda: session.plan([Output(optimize([result._node])[0], writer_for(target))]))
    graph = RemoteGraph(threads=1, sealed=True)
    _, building = timed(graph.add, plan.schedule.stages)
    pickled, pickling = timed(pickle.dumps, graph.tasks)
    return (
        f"{1000 * planning:.0f} | {1000 * (building + pickling):.0f} | {len(graph.tasks):,} | {len(pickled) / 1e6:.2f}"
    )


def scale(arguments: argparse.Namespace, folder: Path) -> None:
    header("job", "chunk", "chunks", "planning, CPU ms", "graph, CPU ms", "tasks", "graph MB")
    planned("anomaly", 50, 1000, arguments.workers, folder)
    for job in ("anomaly", "rechunk"):
        for side in (50, 500):
            for chunks in (10**3, 10**4, 10**5, 10**6):
                cells = planned(job, side, chunks, arguments.workers, folder)
                print(f"| {job} | {64 * side**2 / 1e6:g} MB | {chunks:,} | {cells} |", flush=True)
    client, counter = two_workers()
    with client, dask.config.set({"lazyops.block-size": "chunks"}):
        xp.sum(xp.arange(4, chunks=1)).compute()
        before = counter.tasks
        _, seconds = timed(xp.sum(xp.arange(2000, chunks=1)).compute)
        print(
            f"\nThe scheduler and the client take {1000 * seconds / (counter.tasks - before):.2f} ms of CPU for a task."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    subparsers = {measure: commands.add_parser(measure.__name__) for measure in (memory, speed, scale)}
    for measure, subparser in subparsers.items():
        subparser.set_defaults(measure=measure)
    subparsers[memory].add_argument("--gigabytes", type=float, default=4, help="the disk needs three times this")
    subparsers[memory].add_argument("--limit", default="500MB", help="each worker's memory limit")
    subparsers[speed].add_argument("--size", type=float, default=2, help="a factor on the sizes in workloads.py")
    subparsers[speed].add_argument("--rounds", type=int, default=5)
    subparsers[scale].add_argument("--workers", type=int, default=32, help="how many to plan for")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments.measure(arguments, Path(folder))


if __name__ == "__main__":
    main()
