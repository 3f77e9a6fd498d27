"""The results and writes of one call of Dask's share a run, and come in the order of its arguments."""

import dask
import dask.array
import dask.bag
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from distributed import Client

import lazyops as xp
from lazyops import da, driver


def mixed():
    ours, theirs, delayed = xp.asarray, dask.array.asarray, dask.delayed
    return [ours(0), delayed(1), ours(2), dask.bag.range(3, 1).count(), delayed(4), theirs(5), ours(6)]


@pytest.mark.parametrize("optimize", [True, False])
def test_compute(optimize):
    assert list(map(int, dask.compute(*mixed(), optimize_graph=optimize, scheduler="threads"))) == list(range(7))


def test_persist():
    assert [int(each.compute(scheduler="sync")) for each in dask.persist(*mixed(), scheduler="threads")] == list(
        range(7)
    )


def test_a_deferred_write_among_other_collections():
    write = da.store(da.ones(2), np.zeros(2), compute=False)
    assert dask.compute(write, dask.array.asarray(1), dask.delayed(2))[1:] == (1, 2)


def test_on_a_cluster():
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        assert list(map(int, dask.compute(*mixed()))) == list(range(7))
        assert list(map(int, client.gather(client.compute(mixed())))) == list(range(7))


def test_arrays_that_stand_apart_still_share_a_run():
    calls = []
    x = xp.map_blocks(lambda block: calls.append(1) or block, xp.arange(4.0), dtype=np.float64)
    assert dask.compute(x.sum(), dask.delayed(1), x.max()) == (6, 1, 3)
    assert len(calls) == 1


VALUES = np.arange(24.0).reshape(6, 4)


def logged(path):
    """Return an array whose three blocks each leave a mark in a file, whichever process makes them."""

    def mark(block):
        with path.open("a") as file:
            file.write(".")
        return block

    path.touch()
    return da.from_array(VALUES, (2, 4)).map_blocks(mark, dtype=float, meta=VALUES[:0])


def labelled(**arrays):
    return xr.Dataset({name: (("y", "x"), array) for name, array in arrays.items()})


@pytest.fixture(params=["threads", "sync", "cluster"])
def scheduler(request):
    if request.param != "cluster":
        yield request.param
        return
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        yield client


def test_every_kind_of_result_and_write_shares_one_run(scheduler, tmp_path):
    x = logged(tmp_path / "log")
    target = zarr.create_array(tmp_path / "stored", shape=x.shape, dtype=float, chunks=(2, 4))
    found = dask.compute(
        labelled(a=x + 1, b=x + 2),
        dask.array.ones(2).sum(),
        labelled(v=x + 3).to_zarr(tmp_path / "labelled", compute=False, consolidated=False),
        {"mean": labelled(v=x).v.mean(), "plain": [xp.max(x)]},
        dask.delayed(len)([da.store(x + 4, target, compute=False), (x + 5).to_zarr(tmp_path / "new", compute=False)]),
        dask.delayed(np.sum)(x + 6),
        dask.delayed(lambda parts: parts[0].a.sum() + parts[1])([labelled(a=x), x.min()]),
        labelled(v=x + 7).to_netcdf(tmp_path / "v.nc", compute=False),
        x[x > 22],
        scheduler=scheduler,
    )
    assert (tmp_path / "log").read_text() == "..."
    xr.testing.assert_identical(found[0], labelled(a=VALUES + 1, b=VALUES + 2))
    assert (found[1], found[3], *found[4:7], found[8]) == (2, {"mean": 11.5, "plain": [23]}, 2, 420, 276, [23])
    written = [zarr.open_array(tmp_path / path)[:] for path in ("labelled/v", "stored", "new")]
    np.testing.assert_array_equal(written, [VALUES + 3, VALUES + 4, VALUES + 5])
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "v.nc").v, VALUES + 7)


def test_persisted_arrays_and_datasets_share_their_work(scheduler, tmp_path):
    x = logged(tmp_path / "log")
    data, other, kept = dask.persist(labelled(a=x + 1, b=x + 2), dask.delayed(abs)(-1), x + 3, scheduler=scheduler)
    assert isinstance(kept, da.Array) and isinstance(data.a.data, da.Array)
    total, one = dask.compute(data.a.data + data.b.data + kept, other, scheduler=scheduler)
    np.testing.assert_array_equal(total, 3 * VALUES + 6 * one)
    assert (tmp_path / "log").read_text() == "..."


def test_a_write_that_is_in_the_graph_and_not_needed_is_not_done():
    targets = np.zeros((2, 2))
    one, other = (da.store(da.ones(2), target, compute=False) for target in targets)
    Delayed(one.key, HighLevelGraph.merge(one.dask, other.dask)).compute()
    assert targets.tolist() == [[1, 1], [0, 0]]


def test_writes_with_options_of_their_own_keep_them():
    write = da.store(da.ones(10**7, chunks=-1).map_blocks(abs), np.empty(10**7), compute=False, memory="20MB")
    with pytest.raises(xp.MemoryBudgetError):
        dask.compute(da.ones(2), write)


@pytest.mark.parametrize("name", [None, "threads", "sync"])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: labelled(a=x), dask.delayed(np.sum)])
def test_the_budget_of_a_call_holds_however_its_scheduler_is_named(name, wrap):
    with pytest.raises(xp.MemoryBudgetError):
        dask.compute(wrap(da.ones((10**4, 10**4))), scheduler=name, memory="20MB")


def test_the_budget_of_a_call_holds_on_a_cluster():
    x = da.ones(10**7, chunks=-1).map_blocks(abs).sum()
    client = Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None)
    with client, pytest.raises(xp.MemoryBudgetError):
        dask.compute(x, memory="20MB")


def test_calls_without_lazy_arrays_get_dasks_own_scheduler():
    assert dask.base.get_scheduler(collections=[dask.array.ones(2)]) is dask.threaded.get


def test_a_graph_is_planned_before_a_client_locks_itself_to_send_it(monkeypatch):
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        export, locked = driver.export, []
        monkeypatch.setattr(driver, "export", lambda *a: locked.append(client._refcount_lock._is_owned()) or export(*a))
        kept = client.persist(xp.to_dask(xp.arange(6, chunks=2) + 1))
        assert kept.sum().compute() == 21
        assert locked == [False]
