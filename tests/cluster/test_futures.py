"""A Client's own methods on lazy arrays: nothing waits, and Dask's tools see all that runs."""

import asyncio
import gc
import subprocess
import sys
import time
from concurrent.futures import CancelledError
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client, Event, fire_and_forget, futures_of, wait
from distributed.diagnostics.progressbar import TextProgressBar

import lazyops as xp
from lazyops import da
from lazyops_scheduler.runtime import remote_graph
from tests.cluster.support import IMPATIENT, Tally, in_process, keys_on, kill, paths_in, recorded, stored, wait_until
from tests.oracle import assert_same

VALUES = np.arange(48.0).reshape(12, 4)
FACES = pytest.mark.parametrize("face", [xp.asarray, da.Array], ids=["standard", "dask"])


@pytest.fixture
def client():
    with dask.config.set(IMPATIENT), in_process(2) as client:
        yield client


@pytest.fixture
def x(tmp_path):
    return xp.from_zarr(stored(tmp_path / "x.zarr", VALUES, (2, 4)), chunks=(2, 4))


def gated(x):
    """Return an array whose blocks wait for the event "go"."""
    return xp.map_blocks(lambda block: Event("go").wait(60) and block, x, dtype=x.dtype)


def records_on(client):
    return client.cluster.scheduler.task_metadata.keys() - {"cluster-manager-info"}


def counted(tally, count=200):
    return da.Array(xp.map_blocks(tally.counting("", 0.02), xp.arange(count, chunks=1), dtype=int))


@FACES
@pytest.mark.usefixtures("unmerged")
def test_persist_returns_at_once_with_futures_for_dasks_tools(client, x, face, capsys):
    kept = client.persist(face(gated(x) + 1))
    total = client.compute(kept.sum())
    assert {future.status for future in (*futures_of(kept), total)} == {"pending"}
    Event("go").set()
    TextProgressBar(futures_of(kept))
    assert "100% Completed" in capsys.readouterr().out
    assert len(wait(kept).done) > 6 and total.result() == (VALUES + 1).sum()
    client.replicate(kept)
    assert {len(workers) for workers in client.who_has(kept).values()} == {2}
    del kept, total
    gc.collect()
    wait_until(lambda: not keys_on(client))


def test_options_of_the_call_reach_every_task(client, x):
    chosen = min(client.nthreads())
    with recorded(client) as seen:
        wait([client.persist(x + 1, workers=[chosen]), client.compute(x.sum(), workers=[chosen])])
    assert {address for _, address in seen.results.values()} == {chosen}


@pytest.mark.parametrize("wrap", [xp.asarray, da.Array, lambda x: xr.DataArray(da.Array(x))])
def test_published_array_outlives_its_variable_and_its_client(client, x, wrap):
    with Client(client.scheduler.address) as owner:
        owner.publish_dataset(kept=owner.persist(wrap(xp.map_blocks(Tally().counting("", 0.1), x, dtype=float) * 2)))
    kill(client)
    assert_same(np.asarray(client.get_dataset("kept") + 1), VALUES * 2 + 1)
    client.unpublish_dataset("kept")
    gc.collect()
    wait_until(lambda: not keys_on(client) and not records_on(client))


STARTS = {
    "computed": lambda client, x, path: client.compute(x.sum()),
    "persisted": lambda client, x, path: client.persist(x),
    "written": lambda client, x, path: client.compute(x.to_zarr(path, compute=False)),
    "masked": lambda client, x, path: client.compute(x[x > 0]),
}


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
def test_cancelling_stops_the_work_and_leaves_nothing(client, tmp_path, start):
    started = start(client, counted(tally := Tally()), tmp_path / "out")
    wait_until(lambda: len(tally.calls) > 3)
    client.cancel(started)
    wait_until(lambda: not any(worker.state.tasks for worker in client.cluster.workers.values()))
    wait_until(lambda: not keys_on(client) and not any(tmp_path.iterdir()))
    assert len(tally.calls) < 150
    with pytest.raises(CancelledError):
        futures_of(started)[0].result()


@pytest.mark.parametrize("published", [False, True])
def test_cancelling_a_persisted_array_leaves_the_clients_other_futures(client, x, published):
    other, kept = client.submit(abs, -1), client.persist(x + 1)
    if published:
        client.publish_dataset(kept=kept)
        kept = client.get_dataset("kept")
        client.unpublish_dataset("kept")
    client.cancel(kept)
    wait_until(lambda: keys_on(client) == [other.key])
    assert other.result() == 1


@pytest.mark.parametrize("start", ["computed", "written", "masked"])
def test_no_worker_drives_the_run(client, tmp_path, start):
    client.cluster.scale(3)
    client.wait_for_workers(3)
    tally = Tally()
    tally.pause = 70, lambda: len(client.cluster.scheduler.workers) < 3
    future = STARTS[start](client, counted(tally, 90), tmp_path / "out")
    wait_until(lambda: len(tally.calls) > 70)
    waiting = [worker.address for worker in client.cluster.workers.values() if worker.state.long_running]
    kill(client, lost := min(waiting or client.nthreads()))
    future.result()
    assert 90 <= len(tally.calls) <= 90 + tally.workers.count(lost)
    assert np.sum(zarr.open_array(tmp_path / "out")[...] if start == "written" else future.result()) == 4005


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
def test_work_is_done_once_though_graphs_reach_the_scheduler_late(client, tmp_path, start):
    handlers = client.cluster.scheduler.stream_handlers
    update_graph = handlers["update-graph"]

    async def late(**message):
        await asyncio.sleep(0.3)
        await update_graph(**message)

    handlers["update-graph"] = late
    wait(start(client, counted(tally := Tally(), 12), tmp_path / "out"))
    assert len(tally.calls) == 12


@pytest.mark.usefixtures("unmerged")
@pytest.mark.parametrize("receipts", [256, 30])
def test_finished_writes_are_not_repeated_after_a_loss(client, tmp_path, monkeypatch, receipts):
    monkeypatch.setattr(remote_graph, "_MOST_RECEIPTS", receipts)
    future = STARTS["written"](client, counted(tally := Tally(), 90), tmp_path / "out")
    wait_until(lambda: len(tally.calls) > 70)
    kill(client)
    future.result()
    assert len(tally.calls) <= 90 + 20
    assert_same(zarr.open_array(tmp_path / "out")[...], np.arange(90))


def test_result_of_unknown_length_is_made_again_after_a_loss(client, x):
    wait(future := client.compute(x[x > 3]))
    wait_until(lambda: not any(str(key).startswith("lazyops-client") for key in keys_on(client)))
    kill(client, *client.who_has(future)[future.key])
    assert_same(future.result(), VALUES[VALUES > 3])


def test_compute_on_an_empty_cluster_returns_before_its_first_worker():
    with in_process(0) as client:
        future = client.compute(xp.sum(xp.arange(10, chunks=2)))
        assert not future.done()
        client.cluster.scale(1)
        assert future.result(60) == 45


def test_error_of_a_write_is_the_futures(client, tmp_path):
    failing = da.ones(4, chunks=2).map_blocks(lambda block: 1 // 0, dtype=float)
    with pytest.raises(ZeroDivisionError):
        client.compute(failing.to_zarr(tmp_path / "out", compute=False)).result()
    assert not any(tmp_path.iterdir())


def test_write_that_is_fired_and_forgotten_outlives_its_client(client, tmp_path):
    target = zarr.create_array(tmp_path / "out", shape=(40,), dtype=int, chunks=(1,))
    with Client(client.scheduler.address) as owner:
        fire_and_forget(owner.compute(da.store(counted(tally := Tally(), 40) + 1, target, compute=False)))
        wait_until(lambda: tally.calls)
    wait_until(lambda: target[...].all() and not keys_on(client))


@pytest.mark.parametrize("use", [lambda client, x: client.compute(x).result(), lambda c, x: c.persist(x).compute()])
@pytest.mark.usefixtures("unmerged")
def test_source_that_changes_is_noticed_though_nobody_waits(client, x, tmp_path, use):
    def change(block):
        if block[-1, -1] == VALUES[-1, -1]:
            zarr.open_array(tmp_path / "x.zarr")[-1] = -1
        return block

    with pytest.raises(xp.StorageError, match="during the run"):
        use(client, xp.map_blocks(change, x, dtype=float))


def test_chunks_that_nobody_waited_for_are_made_again_only_from_the_same_values(client, x, tmp_path):
    wait(kept := client.persist(x + 1))
    zarr.open_array(tmp_path / "x.zarr")[...] = -1
    assert_same(kept.compute(), VALUES + 1)
    for address in client.nthreads():
        kill(client, address)
    client.cluster.scale(3)
    with pytest.raises(xp.StorageError, match="replaced, changed or removed"):
        kept.compute()


DOOMED = """
import sys, time, dask, distributed, lazyops as xp
from lazyops_scheduler.runtime import backends
backends.shares_temporary_folder = lambda *_: False
dask.config.set({"lazyops.spill-directory": sys.argv[2] or None})
client = distributed.Client(sys.argv[1])
rows = xp.map_blocks(abs, xp.reshape(xp.arange(2**20), (1024, -1)).rechunk((16, -1)), dtype=int)
xp.map_blocks(lambda block: time.sleep(1) or block, rows.rechunk((-1, 16)), dtype=int).sum().compute(memory="8MB")
"""


@pytest.mark.parametrize("shared", [True, False])
def test_client_that_dies_leaves_no_files_and_no_plugin(client, tmp_path, shared):
    scheduler = client.cluster.scheduler
    folders = [tmp_path] if shared else [Path(worker.local_directory) for worker in client.cluster.workers.values()]
    plugins = {*scheduler.plugins, *scheduler.worker_plugins}
    with subprocess.Popen([sys.executable, "-c", DOOMED, scheduler.address, str(tmp_path) * shared]) as doomed:
        try:
            wait_until(lambda: any(paths_in(folder, "lazyops-*/*/c*") for folder in folders))
        finally:
            doomed.kill()
    wait_until(lambda: not keys_on(client) and not any(paths_in(folder, "lazyops-*") for folder in folders))
    wait_until(lambda: {*scheduler.plugins, *scheduler.worker_plugins} == plugins and not records_on(client))


def test_spills_of_a_published_array_stay_for_it(client, spills):
    with Client(client.scheduler.address) as owner, dask.config.set({"lazyops.memory": "16MB"}):
        owner.publish_dataset(kept=xp.sort(-xp.arange(2**20)).persist())
    gc.collect()
    time.sleep(1)
    kill(client)
    assert any(spills.iterdir())
    assert_same(client.get_dataset("kept").compute(), np.arange(1 - 2**20, 1))
    client.unpublish_dataset("kept")
    gc.collect()
    wait_until(lambda: not any(spills.iterdir()))


QUERIES = {
    "series": lambda x: x[:, 3, 7],
    "window": lambda x: x[:, 10:20, :30].mean(axis=(1, 2)),
    "strided": lambda x: x[::7, 5::9, 4],
    "total": lambda x: (x > 5).sum(),
}


def test_work_goes_to_the_chunks_of_a_persisted_array(client, tmp_path):
    def sent():
        return sum(worker.transfer_outgoing_bytes_total for worker in client.cluster.workers.values())

    values = np.arange(96 * 250 * 250.0).reshape(96, 250, 250)
    source = zarr.create_array(tmp_path / "x", data=values, chunks=(8, 250, 250), compressors=None)
    kept = xp.from_zarr(source).persist()
    client.sync(client.cluster.scheduler.extensions["stealing"].stop)  # It goes by the clock.
    for name, query in QUERIES.items():
        before = sent()
        assert_same(query(kept).compute(), np.asarray(query(values)))
        assert sent() - before < values.nbytes / 100, name
