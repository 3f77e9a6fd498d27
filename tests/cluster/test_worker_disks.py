"""Exchanges on a cluster whose workers do not see the client's temporary folder."""

import contextlib
import gc
import os
from pathlib import Path

import numpy as np
import pytest
import zarr

import lazyops as xp
from lazyops_scheduler.runtime import probes, worker_disks
from tests.cluster.support import in_process, stored, wait_until
from tests.oracle import assert_same

VALUES = np.random.default_rng(0).permutation(2**20).reshape(1024, 1024)
TIGHT = {"memory": "8MB", "compressors": None}


@pytest.fixture
def client(monkeypatch):
    exists = os.path.exists
    monkeypatch.setattr(os.path, "exists", lambda path: not is_the_clients(str(path)) and exists(path))
    with in_process(2) as client:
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
    return [len(list(Path(w.local_directory).glob("lazyops-*/*/*"))) for w in client.cluster.workers.values()]


@contextlib.contextmanager
def at_the_first_read(monkeypatch, action):
    read, pending = worker_disks.WorkerDisks.read, [action]

    def interrupted(*arguments):
        with contextlib.suppress(IndexError):
            pending.pop()()
        return read(*arguments)

    monkeypatch.setattr(worker_disks.WorkerDisks, "read", interrupted)
    yield
    assert not pending


def test_rechunk_goes_through_each_workers_own_disk(client, rows, tmp_path, monkeypatch):
    seen = []

    def look():
        seen.extend([spilled(client), client.sync(client.scheduler.workers_to_close, n=1)])

    with at_the_first_read(monkeypatch, look):
        xp.to_zarr(rows.rechunk((1024, 16)), tmp_path / "columns.zarr", **TIGHT)
    assert_same(zarr.open_array(tmp_path / "columns.zarr")[...], VALUES)
    assert all(seen[0]) and not seen[1]
    assert spilled(client) == [0, 0]
    assert client.sync(client.scheduler.workers_to_close, n=1)


def test_sort_stays_on_disk_while_it_is_persisted(client, rows):
    ordered = xp.sort(xp.reshape(rows, (-1,))).persist(memory="16MB")
    assert any(spilled(client))
    assert_same(ordered.compute(), np.arange(2**20))
    del ordered
    gc.collect()
    wait_until(lambda: not any(spilled(client)))


def test_exchange_starts_again_when_a_workers_files_are_lost(client, rows, tmp_path, monkeypatch):
    def lose():
        for file in Path(client.cluster.workers[0].local_directory).glob("lazyops-*/*/*"):
            file.unlink()

    with at_the_first_read(monkeypatch, lose):
        xp.to_zarr(rows.rechunk((1024, 16)), tmp_path / "columns.zarr", **TIGHT)
    assert_same(zarr.open_array(tmp_path / "columns.zarr")[...], VALUES)


def test_files_that_are_lost_every_time_end_the_run(client, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(worker_disks.WorkerDisks, "write", lambda *_: None)
    with pytest.raises(xp.StorageError, match=r"a worker was lost.*spill-directory"):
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
