"""Dask's own tools, given lazy arrays."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import dask
import dask.array
import numpy as np
import pytest
from distributed import Client, wait

import lazyops as xp
from tests.oracle import Watched, assert_eq, assert_same

VALUES = np.arange(120.0).reshape(12, 10)


def test_results_in_containers_share_one_read():
    source = Watched(VALUES)
    x = xp.from_array(source, chunks=(4, 10))
    xp.compute(x.sum(), x.max(0))
    once = len(source.reads)
    total, nested, other = dask.compute(x.sum(), {"high": [x.max(0)]}, "text")
    assert (total, other, len(source.reads)) == (VALUES.sum(), "text", 2 * once)
    assert_same(nested["high"][0], VALUES.max(0))


@pytest.mark.parametrize("first", [xp, dask.array])
def test_results_keep_their_order_beside_dask_arrays(first):
    found = dask.compute(first.full((), 0), xp.full((), 1), dask.array.full((), 2), xp.full((), 3), dask.delayed(4))
    assert list(found) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("options", [{}, {"scheduler": "sync"}, {"optimize_graph": False}])
def test_the_budget_holds(options):
    with dask.config.set({"lazyops.memory": "20MB"}), pytest.raises(xp.MemoryBudgetError):
        dask.compute(xp.ones(10**8), **options)


def test_run_options_reach_the_run():
    with pytest.raises(xp.MemoryBudgetError):
        dask.compute(xp.ones(10**8), memory="20MB")


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ThreadPool])
def test_run_options_reach_a_run_in_the_users_pool(kind):
    with kind(2) as pool, pytest.raises(xp.MemoryBudgetError):
        dask.compute(xp.ones(10**8), memory="20MB", pool=pool)


def test_overlapping_calls_see_only_their_own_options():
    started, may_end = [threading.Event(), threading.Event()], [threading.Event(), threading.Event()]

    def call(number, memory):
        def budget_after_a_wait():
            started[number].set()
            assert may_end[number].wait(60)
            return xp.explain(xp.ones(4)).memory

        return dask.compute(xp.ones(4), dask.delayed(budget_after_a_wait)(), memory=memory)[1]

    default = xp.explain(xp.ones(4)).memory
    with ThreadPoolExecutor(2) as pool:
        calls = []
        for number, memory in enumerate(["20MB", "30MB"]):
            calls.append(pool.submit(call, number, memory))
            assert started[number].wait(60)
        meanwhile, budgets = xp.explain(xp.ones(4)).memory, []
        for event, future in zip(may_end, calls, strict=True):
            event.set()
            budgets.append(future.result())
    assert budgets == [20_000_000, 30_000_000]
    assert meanwhile == xp.explain(xp.ones(4)).memory == default


def test_options_of_one_call_never_go_through_the_shared_configuration(monkeypatch):
    with dask.annotate(retries=2):
        annotated = dask.array.ones(4, chunks=2) + 1
    monkeypatch.delattr(dask.config, "set")
    assert xp.da.core.normalize_chunks("auto", (100,), limit=400, dtype="f8") == ((50, 50),)
    assert xp.da.ones(100).rechunk("auto", block_size_limit=400).chunks == ((50, 50),)
    assert_same(dask.compute(xp.from_dask(annotated), memory="100MB")[0], np.full(4, 2.0))


def test_a_delayed_function_gets_values_as_they_are_when_it_runs():
    live = np.zeros(4)
    call = dask.delayed(lambda a, more: (type(a), a.sum() + more[0]))(xp.asarray(live) + 1, [xp.ones(3).sum()])
    live += 1
    assert call.compute() == (np.ndarray, 11)


def test_persist_reads_once_and_optimize_reads_nothing():
    source = Watched(VALUES)
    x = xp.from_array(source, chunks=(4, 10)) + 1
    (same,) = dask.optimize(x)
    assert not source.reads
    (kept,) = dask.persist(same)
    reads = len(source.reads)
    assert kept.chunks == x.chunks
    assert_eq(kept, VALUES + 1)
    assert len(source.reads) == reads > 0


def test_a_client_of_one_thread_computes_and_persists(tmp_path):
    x = xp.asarray(VALUES, chunks=5) * 2
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        total, low = client.gather(client.compute([x.sum(), x.min(0)]))
        assert total == 2 * VALUES.sum()
        assert_same(low, 2 * VALUES[0])
        wait(kept := client.persist(x))
        assert isinstance(kept, xp.Array) and any(client.has_what().values())
        assert_same(dask.compute(kept + 1)[0], 2 * VALUES + 1)
        client.gather(client.compute([(x + n).to_zarr(tmp_path / str(n), compute=False) for n in range(2)]))
    for n in range(2):
        assert_eq(xp.from_zarr(tmp_path / str(n)), 2 * VALUES + n)


def test_conversions_with_query_planning():
    code = (
        "import dask; dask.config.set({'array.query-planning': True});"
        "import dask.array, lazyops as xp;"
        "d = xp.to_dask(xp.from_dask(dask.array.arange(10, chunks=4) + 1) * 2);"
        "print(d.chunks, (d + 1).sum().compute(), d[5:].compute().tolist(), d.persist().max().compute())"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ran.stdout.strip() == "((4, 4, 2),) 120 [12, 14, 16, 18, 20] 20", ran.stderr
