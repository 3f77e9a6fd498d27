"""Workers that join during a run, or between two, are checked like the first ones."""

import contextlib
import os
import subprocess
import sys
import threading
import time

import dask
import numpy as np
import pytest
from distributed import Worker, get_worker

import lazyops as xp
from lazyops_scheduler.runtime.cluster import probes
from tests.cluster.support import in_process, stored, wait_until

pytestmark = pytest.mark.usefixtures("unmerged")
STARTED, JOINER_RAN = threading.Event(), threading.Event()


@pytest.fixture
def client():
    STARTED.clear()
    JOINER_RAN.clear()
    with in_process(1, memory_limit="40GB") as client:
        yield client
        JOINER_RAN.set()


def is_joiner():
    with contextlib.suppress(ValueError):
        return get_worker().name == "joiner"
    return False


def dawdle(block):
    """Be so slow on the first worker that tasks are left for the next."""
    STARTED.set()
    if is_joiner():
        JOINER_RAN.set()
    JOINER_RAN.wait(0.2)
    return block


def slow(x):
    return xp.map_blocks(dawdle, x, dtype=x.dtype)


@contextlib.contextmanager
def joiner(client, **options):
    async def start():
        given = {"nthreads": 1, "memory_limit": "40GB", "dashboard_address": "127.0.0.1:0", **options}
        return await Worker(client.scheduler.address, name="joiner", host="127.0.0.1", **given)

    worker = client.sync(start)
    try:
        yield worker
    finally:
        client.sync(worker.close)


def joined_by(client, future, **options):
    """Return the outcome of a run that a worker joins."""
    assert STARTED.wait(60)
    with joiner(client, **options):
        return future.result(60)


@pytest.mark.parametrize("hidden", ["source.zarr", ".out.zarr"])
def test_path_that_it_cannot_see_fails_the_write(client, tmp_path, monkeypatch, hidden):
    exists, prefix = os.path.exists, str(tmp_path / hidden)
    monkeypatch.setattr(os.path, "exists", lambda p: not (str(p).startswith(prefix) and is_joiner()) and exists(p))
    x = xp.from_zarr(stored(tmp_path / "source.zarr", np.arange(100), (1,)), chunks=1)
    with pytest.raises(xp.StorageError, match=rf"the worker tcp://\S+ cannot see .*{hidden}.*every worker mounts"):
        joined_by(client, xp.submit(xp.to_zarr, slow(x), tmp_path / "out.zarr"))
    assert os.listdir(tmp_path) == ["source.zarr"] and not JOINER_RAN.is_set()


@pytest.fixture
def unpaused():
    """Workers in this process would count all of its memory against their limits."""
    with dask.config.set({f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")}):
        yield


def test_one_without_room_for_a_task_is_named(client, unpaused):
    total = xp.sum(slow(xp.zeros((100, 2**18), chunks=(1, -1))))
    with pytest.raises(xp.MemoryBudgetError, match=r"the worker tcp://\S+ joined during the run with room for"):
        joined_by(client, xp.submit(total), memory_limit="10MB")


RUNNING, MOST = [], []


def overlapping(block):
    if is_joiner():
        RUNNING.append(1)
        MOST.append(len(RUNNING))
        time.sleep(0.01)
        RUNNING.pop()
    return dawdle(block)


def test_small_one_runs_as_many_tasks_as_fit(client, unpaused):
    total = xp.sum(xp.map_blocks(overlapping, xp.ones((100, 2**18), chunks=(1, -1)), dtype=float))
    one_task = xp.explain(total).peak_memory
    assert joined_by(client, xp.submit(total), nthreads=4, memory_limit=12 * one_task) == 100 * 2**18
    assert max(MOST) <= 2  # Its budget is 1.2 times the peak, which has a margin beside the one task.


@pytest.mark.parametrize("repeats", [True, False])
def test_one_that_rounds_differently_is_refused_only_where_that_matters(client, monkeypatch, repeats):
    real = probes.installation()
    monkeypatch.setattr(probes, "installation", lambda: lambda: (real()[0], str(is_joiner())))
    y = xp.exp(xp.arange(100.0, chunks=1) / 100)
    if repeats:
        with pytest.raises(xp.LazyopsError, match="may round differently"):
            joined_by(client, xp.submit(xp.sum(slow(y == xp.max(y)))))
    else:
        assert joined_by(client, xp.submit(xp.sum(slow(y)))) == pytest.approx(np.exp(np.arange(100) / 100).sum())


WITHOUT_LAZYOPS = """
import asyncio, sys
sys.modules["lazyops_scheduler"] = None
from distributed import Worker
async def serve():
    async with Worker(sys.argv[1], host="127.0.0.1", nthreads=1, dashboard_address="127.0.0.1:0") as worker:
        await worker.finished()
asyncio.run(serve())
"""


def test_one_without_lazyops_ends_the_run(client):
    future = xp.submit(xp.sum(slow(xp.arange(1000, chunks=1))))
    assert STARTED.wait(60)
    with subprocess.Popen([sys.executable, "-c", WITHOUT_LAZYOPS, client.scheduler.address]) as process:
        try:
            with pytest.raises(xp.LazyopsError, match=r"the worker tcp://\S+ does not have lazyops"):
                future.result(120)
        finally:
            process.kill()


def test_one_that_takes_the_address_of_another_is_asked_again(client, monkeypatch):
    with joiner(client) as first:
        assert xp.sum(xp.arange(4, chunks=1)).compute() == 6
        port = first.port
    wait_until(lambda: len(client.nthreads()) == 1)
    monkeypatch.setattr(probes, "installation", lambda: lambda: ("0.0.1", ""))
    with joiner(client, port=port), pytest.raises(xp.LazyopsError, match=r"has lazyops 0\.0\.1"):
        xp.sum(xp.arange(5, chunks=1)).compute()
