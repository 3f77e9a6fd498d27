"""Measure lazyops on a local cluster of two worker processes.

memory   the anomaly and the rechunk of a Zarr array, on workers whose memory is limited
speed    times and task counts beside dask.array, from uncompressed Zarr
scale    planning time and graph size from 10^3 to 10^6 chunks, and the scheduler's cost for a task
cloud    the tasks, requests, scratch and memory of 100 TB jobs in an object store, from their plans alone
"""

import argparse
import dataclasses
import math
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import dask.array
import numpy as np
import zarr
from distributed import Client, SchedulerPlugin
from out_of_core import JOBS, PLANE, PLANES_IN_A_GB, resident
from slow_bucket import NAME, slow_bucket
from workloads import WORKLOADS

import lazyops as xp
from lazyops.driver.session import Session
from lazyops.plan.blocks import reuse
from lazyops.plan.blocks.traffic import sample
from lazyops.plan.outline import Output
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.geometry.grids import Cuts, cell_count, cell_region
from lazyops_scheduler.operators.base import visits
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.plan.pipelines import Pipeline
from lazyops_scheduler.plan.reads import regions_of
from lazyops_scheduler.plan.stages import PhysicalPlan
from lazyops_scheduler.runtime.backends import worker_budget
from lazyops_scheduler.runtime.remote_graph import ClusterGraph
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
    prepared, planning = timed(session.plan, [Output(result._node, writer_for(target))])
    graph = ClusterGraph(
        prepared.store, session.backend, SimpleNamespace(key="scratch"), persists=False, profiled=False
    )
    _, building = timed(graph.add, prepared.plan.stages)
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


def requests_of(pipeline: Pipeline, plan: PhysicalPlan) -> tuple[float, float]:
    """Return about how many reads and writes a pipeline asks of the store. Pieces of spills are counted by sample."""
    sources = [operator.reader for operator in pipeline.operators if isinstance(operator, Read)]
    chunks = [math.prod(reader.chunks) * reader.dtype.itemsize for reader in sources if reader.remote]
    reads, writes = reuse.bytes_read(pipeline) / max(chunks) if chunks else 0.0, 0
    cells, weight = sample(pipeline.blocks, 32)
    for cell in cells:
        for root, region in regions_of(pipeline, pipeline.within(cell_region(pipeline.blocks, cell))):
            for load, part in visits([root], region):
                if isinstance(load, Load) and (placement := plan.placements[load.buffer]).place == "spill":
                    tiles = map(Cuts.regular, load.shape, placement.tile or load.shape)
                    along = zip(placement.grid, tiles, load.located(part), strict=True)
                    reads += weight * math.prod(len(a.touched(span)) + len(b.touched(span)) - 1 for a, b, span in along)
    for sink in pipeline.sinks:
        for target in sink.targets:
            if not isinstance(target, Buffer):
                writes += math.prod(-(-n // step) for n, (step, _) in zip(target.shape, target.grain, strict=True))
            elif plan.placements[target].place == "spill":
                writes += cell_count(plan.placements[target].grid)
    return reads, writes


def cloud(arguments: argparse.Namespace, folder: Path) -> None:
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", no_proxy="127.0.0.1")
    shape = (650_016, 37, 721, 1440)  # 74 years of hourly float32 fields, on 37 levels of a quarter-degree grid.
    hours = np.datetime64("1950-01-01T00") + np.arange(shape[0])
    months = (hours.astype("datetime64[M]").astype(int) % 12).reshape(-1, 1, 1, 1)
    budget = worker_budget(dask.utils.parse_bytes(arguments.limit))
    header("job", "tasks", "reads", "writes", "TB read", "TB of scratch", "GB on a worker")
    with slow_bucket(0) as (endpoint, _), dask.config.set({"lazyops.spill-directory": f"s3://{NAME}/scratch"}):
        region = {"region_name": "us-east-1"}
        options = {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint, "client_kwargs": region}

        def empty(name: str, shape: tuple[int, ...], chunks: tuple[int, ...]) -> Any:
            url = f"s3://{NAME}/{name}"
            return zarr.create_array(url, shape=shape, chunks=chunks, dtype="float32", storage_options=options)

        x = xp.from_zarr(empty("source", shape, (24, 1, 721, 1440)))
        climatology = xp.reduce_by(x, months, func="mean", size=12, axis=0)
        jobs = {
            "climatology": (climatology, empty("climatology", climatology.shape, (1, 721, 1440, 12))),
            "rechunk": (x, empty("series", shape, (shape[0], 1, 7, 6))),
        }
        for job, (result, target) in jobs.items():
            session = Session({"scheduler": "processes", "num_workers": arguments.workers, "memory": budget}, dry=True)
            session.settings = dataclasses.replace(session.settings, threads=arguments.threads, expected=1)
            plan = session.plan([Output(result._node, writer_for(target))]).plan
            pipelines = [pipeline for stage in plan.stages for pipeline in stage.pipelines]
            reads, writes = np.sum([requests_of(pipeline, plan) for pipeline in pipelines], axis=0)
            tasks = sum(stage.tasks + stage.combining_tasks for stage in plan.stages)
            scratch = sum(buffer.nbytes for buffer, placed in plan.placements.items() if placed.place == "spill")
            read, peak = sum(map(reuse.bytes_read, pipelines)), max(stage.peak for stage in plan.stages)
            sizes = f"{read / 1e12:.0f} | {scratch / 1e12:.0f} | {peak / 1e9:.1f}"
            print(f"| {job} | {tasks:,} | {reads:,.0f} | {writes:,.0f} | {sizes} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    subparsers = {measure: commands.add_parser(measure.__name__) for measure in (memory, speed, scale, cloud)}
    for measure, subparser in subparsers.items():
        subparser.set_defaults(measure=measure)
    subparsers[memory].add_argument("--gigabytes", type=float, default=4, help="the disk needs three times this")
    subparsers[memory].add_argument("--limit", default="500MB", help="each worker's memory limit")
    subparsers[speed].add_argument("--size", type=float, default=2, help="a factor on the sizes in workloads.py")
    subparsers[speed].add_argument("--rounds", type=int, default=5)
    subparsers[scale].add_argument("--workers", type=int, default=32, help="how many to plan for")
    subparsers[cloud].add_argument("--workers", type=int, default=100)
    subparsers[cloud].add_argument("--threads", type=int, default=8, help="of each worker")
    subparsers[cloud].add_argument("--limit", default="64GB", help="each worker's memory limit")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, dask.config.set({"lazyops.remember": False}):
        arguments.measure(arguments, Path(folder))


if __name__ == "__main__":
    main()
