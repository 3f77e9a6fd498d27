"""Exchanges on a cluster whose workers do not see the client's temporary folder."""

import contextlib
import gc
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import distributed
import numpy as np
import pytest
import zarr

import lazyops as xp
from lazyops import da
from lazyops_scheduler.runtime.cluster import probes
from lazyops_scheduler.runtime.cluster.worker_disks import fetching, folders, task_files
from tests.cluster.support import IMPATIENT, Tally, in_process, keys_on, kill, paths_in, retire, stored, wait_until
from tests.oracle import assert_same

VALUES = np.random.default_rng(0).permutation(2**20).reshape(1024, 1024)
TIGHT = {"memory": "8MB", "compressors": None}


@pytest.fixture
def client(monkeypatch):
    exists = os.path.exists
    monkeypatch.setattr(os.path, "exists", lambda path: not is_the_clients(str(path)) and exists(path))
    with dask.config.set(IMPATIENT), in_process(2) as client:
        yield client


def is_the_clients(path):
    return os.path.basename(path).startswith("lazyops-") and "worker-" not in path


@pytest.fixture
def rows(tmp_path):
    """An array that is never made twice, so that a rechunk has to store it."""
    source = xp.from_zarr(stored(tmp_path / "rows.zarr", VALUES, (16, 1024)), chunks=(16, 1024))
    return xp.map_blocks(np.copy, source, dtype=source.dtype)


def spilled(client):
    """Return how many spill files each worker has."""
    return [len(paths_in(w.local_directory, "lazyops-*/*/*")) for w in client.cluster.workers.values()]


@contextlib.contextmanager
def at_the_first_read(monkeypatch, action):
    read, pending = task_files.WorkerDisks.read, [action]

    def interrupted(*arguments):
        with contextlib.suppress(IndexError):
            pending.pop()()
        return read(*arguments)

    monkeypatch.setattr(task_files.WorkerDisks, "read", interrupted)
    yield
    assert not pending


def test_rechunk_goes_through_each_workers_own_disk(client, rows, tmp_path, monkeypatch):
    seen = []

    def look():
        seen.extend([spilled(client), client.sync(client.scheduler.workers_to_close, n=1)])

    with at_the_first_read(monkeypatch, look):
        xp.to_zarr(rows.rechunk((1024, 16)), tmp_path / "columns.zarr", **TIGHT)
    assert_same(zarr.open_array(tmp_path / "columns.zarr")[...], VALUES)
    assert all(seen[0]) and seen[1]
    wait_until(lambda: spilled(client) == [0, 0])


def test_sort_stays_on_disk_while_it_is_persisted(client, rows):
    ordered = xp.sort(xp.reshape(rows, (-1,))).persist(memory="16MB")
    assert any(spilled(client))
    assert_same(ordered.compute(), np.arange(2**20))
    del ordered
    gc.collect()
    wait_until(lambda: not any(spilled(client)))


@pytest.mark.parametrize("leave", [kill, retire])
@pytest.mark.parametrize(("calls", "waits"), [(20, True), (70, False), (105, True)])
def test_worker_that_leaves_costs_only_its_own_tasks(client, tmp_path, leave, calls, waits):
    client.cluster.scale(3)
    client.wait_for_workers(3)
    made, due = Tally(), threading.Event()
    rows = xp.map_blocks(made.counting("read"), xp.reshape(xp.arange(2**22), (2048, -1)).rechunk((32, -1)), dtype=int)
    columns = xp.map_blocks(made.counting("written"), rows.rechunk((-1, 32)), dtype=int)
    made.at = calls, due
    with ThreadPoolExecutor(1) as pool, dask.config.set({"lazyops.memory": "10MB"}):
        leaving = pool.submit(lambda: due.wait(60) and leave(client))
        written = da.to_zarr(da.Array(columns), tmp_path / "out", compute=waits, compressors=None)
        waits or client.compute(written).result()
        leaving.result()
    assert len(client.nthreads()) == 2
    assert_same(zarr.open_array(tmp_path / "out")[...], np.arange(2**22).reshape(2048, -1))
    assert 128 <= len(made.calls) <= 128 * 1.5
    if leave is retire:  # It has handed over all but what it was making.
        assert made.calls.count("read") <= 64 + 8
    wait_until(lambda: not any(spilled(client)) and not keys_on(client))


@pytest.mark.parametrize("leave", [kill, retire])
def test_spills_outlast_a_worker_from_one_plan_to_the_next(client, rows, leave):
    with dask.config.set({"lazyops.memory": "16MB"}):
        distributed.wait(ordered := client.persist(xp.sort(xp.reshape(rows, (-1,)))))
        negated = (-ordered).persist()
    del ordered
    leave(client)
    assert_same(negated.compute(), -np.arange(2**20))


def test_result_of_client_compute_is_made_again_with_its_spills(client, rows):
    with dask.config.set({"lazyops.memory": "16MB"}):
        future = client.compute(xp.sort(xp.reshape(rows, (-1,)))[::1000])
    distributed.wait(future)
    wait_until(lambda: not any(spilled(client)))
    kill(client, *client.who_has(future)[future.key])
    assert_same(future.result(), np.arange(2**20)[::1000])


def test_files_stay_when_dask_moves_their_keys_to_its_own_disk(client, rows, tmp_path, monkeypatch):
    def evict():
        for worker in client.cluster.workers.values():
            client.sync(evicted, worker)
        gc.collect()
        time.sleep(3 * folders._SWEEP_SECONDS)

    async def evicted(worker):
        while worker.data.fast:
            worker.data.evict()
        assert worker.data.spilled_total.disk < VALUES.nbytes / 20 < worker.data.spilled_total.memory

    with at_the_first_read(monkeypatch, evict):
        xp.to_zarr(rows.rechunk((1024, 16)), tmp_path / "columns.zarr", **TIGHT)
    assert_same(zarr.open_array(tmp_path / "columns.zarr")[...], VALUES)


@pytest.mark.parametrize(("pattern", "message"), [("lazyops-*/*", "missing or damaged"), ("lazyops-*", "not give it")])
def test_files_that_a_live_worker_has_lost_end_the_run(client, rows, tmp_path, monkeypatch, pattern, message):
    def lose():
        for folder in Path(client.cluster.workers[0].local_directory).glob(pattern):
            shutil.rmtree(folder)

    monkeypatch.setattr(fetching, "_MOST_TRIES", 2)
    with at_the_first_read(monkeypatch, lose), pytest.raises(xp.StorageError, match=message):
        xp.to_zarr(rows.rechunk((1024, 16)), tmp_path / "columns.zarr", **TIGHT)
    assert not (tmp_path / "columns.zarr").exists()


def test_update_in_place_needs_a_place_that_outlives_the_workers(client, rows, tmp_path):
    with pytest.raises(xp.StorageError, match="URL of an object store"):
        xp.store(rows.T, zarr.open_array(tmp_path / "rows.zarr"), mode="add")
    assert_same(rows.compute(), VALUES)


def test_workers_that_other_machines_can_join_are_not_taken_to_share_the_folder():
    with in_process(1) as client:
        assert probes.shares_temporary_folder(client, ["tcp://127.0.0.1:1", "tls://[::1]:2"])
        assert not probes.shares_temporary_folder(client, ["tcp://127.0.0.1:1", "tcp://10.0.0.7:2"])
