"""Clusters that start empty, grow, and have more threads than memory. Their workers live in this process."""

import asyncio
import threading
import time
from concurrent.futures import CancelledError

import dask
import numpy as np
import pytest
import zarr
from distributed import Client, get_worker

import lazyops as xp
from lazyops_scheduler.runtime.backends import worker_budget
from lazyops_scheduler.runtime.cluster import admission
from tests.cluster.support import Tally, in_process, keys_on, recorded, wait_until


def slowly(x, seconds):
    return xp.map_blocks(lambda block: time.sleep(seconds) or block, x, dtype=x.dtype)


def started_after(seconds, call_soon):
    """Return a `call_soon` like that of a busy scheduler, which answers other requests first."""

    async def late(function, *arguments, **keywords):
        await asyncio.sleep(seconds)
        await function(*arguments, **keywords)

    return lambda *arguments, **keywords: call_soon(late, *arguments, **keywords)


def test_job_on_an_empty_cluster_is_planned_for_the_worker_that_comes():
    with in_process(0, memory_limit="20GB") as client:
        too_large = xp.sum(xp.map_blocks(np.negative, xp.ones(10**10, chunks=-1), dtype=float))
        assert xp.explain(xp.ones(3)).tasks == 1
        assert xp.to_dask(xp.ones(3)).shape == (3,)
        with dask.config.set({"lazyops.memory": 100}):
            starved = xp.submit(xp.map_blocks(np.negative, xp.ones(1000), dtype=float))
        refused, unwanted, total = xp.submit(too_large), xp.submit(xp.ones(3)), xp.submit(xp.sum(xp.arange(10)))
        assert unwanted.cancel()
        with pytest.raises(CancelledError):
            unwanted.result()
        client.cluster.scale(1)
        assert total.result(60) == 45
        assert dask.utils.format_bytes(worker_budget(20 * 10**9)) in str(refused.exception(60))
        assert isinstance(starved.exception(60), xp.MemoryBudgetError)
        wait_until(lambda: not keys_on(client))


def test_adaptive_cluster_grows_from_nothing_and_its_new_workers_take_part():
    with in_process(0) as client, recorded(client) as seen:
        client.cluster.adapt(minimum=0, maximum=3, interval="50ms", target_duration="100ms", wait_count=20)
        assert xp.sum(slowly(xp.arange(100, chunks=1), 0.02)).compute() == 4950
    assert len({seen.results[key][1] for key, task in seen.tasks.items() if task[0].startswith("map-blocks")}) == 3


def test_long_job_has_tasks_for_workers_that_are_yet_to_join(tmp_path):
    x = xp.from_zarr(zarr.create_array(tmp_path, shape=(64, 2**20), chunks=(1, 2**20), dtype="f8"), chunks=(1, -1))
    with in_process(1):
        assert xp.explain(xp.sum(xp.exp(xp.arange(1e12)))).tasks > 1000
        assert xp.explain(x + 1, to="zarr", num_workers=32).tasks >= 32 > xp.explain(x + 1, to="zarr").tasks


def test_labels_from_the_client_do_not_make_a_large_source_go_through_scratch(tmp_path):
    source = zarr.create_array(tmp_path / "x.zarr", shape=(48_000, 700, 1400), chunks=(24, 700, 1400), dtype="f4")
    months = (np.arange(48_000) // 720 % 12).reshape(-1, 1, 1)
    means = xp.reduce_by(xp.from_zarr(source), months, func="mean", size=12, axis=0)
    plan = xp.explain(means, scheduler="processes", num_workers=16, memory="4GB")
    assert plan.bytes_read < 1.1 * source.nbytes and not any(stage.spilled_bytes for stage in plan.stages)


def test_tasks_without_memory_wait_in_no_thread():
    def occupied(block):
        time.sleep(0.02)
        worker = get_worker()
        return np.array([[worker.state.executing_count, int(worker.name)]])

    x = xp.map_blocks(occupied, xp.zeros((8, 2**20), chunks=(1, -1)), dtype=np.int64, chunks=(1, 2))
    with in_process(2, threads_per_worker=4) as client:
        alone = xp.explain(x, memory="1GB", scheduler="processes", num_workers=2).peak_memory
        executing, names = x.compute(memory=alone + 2**20).T
        assert set(executing) == {1}
        assert set(names) == {0, 1}
        assert max(x.compute(memory="1GB")[:, 0]) > 1
        client.cluster.scale(3)
        wait_until(lambda: len(client.cluster.scheduler.resources["lazyops-memory"]) == 3)


def test_plugin_that_shares_out_memory_goes_with_its_client_and_its_arrays(monkeypatch):
    x = xp.map_blocks(lambda block: block[:, :2], xp.zeros((8, 2**20), chunks=(1, -1)), dtype=float, chunks=(1, 2))
    alone = xp.explain(x, memory="1GB", scheduler="processes", num_workers=2).peak_memory
    with in_process(2, threads_per_worker=4) as client:
        plugins = client.cluster.scheduler.worker_plugins
        before = set(plugins)
        with Client(client.scheduler.address) as owner:
            background = client.cluster.scheduler._ongoing_background_tasks
            monkeypatch.setattr(background, "call_soon", started_after(0.5, background.call_soon))
            owner.publish_dataset(kept=x.persist(memory=alone + 2**20))
        time.sleep(1.5 * admission._POLL_SECONDS)
        assert set(plugins) > before
        client.unpublish_dataset("kept")
        wait_until(lambda: not keys_on(client))
        wait_until(lambda: set(plugins) == before)


def test_adaptive_cluster_shrinks_under_a_persisted_array():
    with in_process(3) as client:
        tally = Tally()
        kept = xp.map_blocks(tally.counting(""), xp.arange(30, chunks=1), dtype=int).persist()
        client.cluster.adapt(minimum=1, maximum=3, interval="50ms", wait_count=2)
        wait_until(lambda: len(client.nthreads()) == 1)
        assert xp.sum(kept).compute() == 435 and len(tally.calls) == 30


def test_closing_the_client_ends_the_wait_for_a_worker():
    with in_process(0) as client:
        closing = threading.Timer(0.2, client.close)
        closing.start()
        with pytest.raises(ValueError, match="Client is clos"):
            xp.ones(3).compute()
        closing.join()
