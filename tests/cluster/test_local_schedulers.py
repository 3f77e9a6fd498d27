"""Dask's other schedulers, the progress bar, and submitting without a cluster."""

import concurrent.futures
import functools
import io
import os
import pickle
import subprocess
import sys
import threading
import time

import cloudpickle
import dask
import dask.local
import dask.threaded
import numpy as np
import pytest
import zarr
from dask.callbacks import Callback

import lazyops as xp
from tests.cluster.support import stored
from tests.oracle import assert_eq, assert_same

VALUES = np.random.default_rng(0).integers(-1000, 1000, (120, 100))
pytestmark = pytest.mark.usefixtures("unmerged")


@pytest.fixture
def x():
    return xp.from_array(VALUES, chunks=(30, 50))


def where_it_runs(x, identify):
    return xp.map_blocks(lambda block: np.full_like(block, identify()), x, dtype=x.dtype)


def test_processes_count_sort_and_add(x, tmp_path):
    target, own = stored(tmp_path / "target.zarr", VALUES, (30, 50)), VALUES.copy()
    pids, ordered = np.empty_like(VALUES), np.empty((VALUES > 0).sum(), VALUES.dtype)
    arrays = [x - xp.max(x, axis=0), xp.flip(xp.asarray(own)), where_it_runs(x, os.getpid), xp.sort(x[x > 0])]
    xp.store(arrays, [target, own, pids, ordered], ["add", "add", "write", "write"], scheduler="processes")
    assert_same(zarr.open_array(tmp_path / "target.zarr")[...], 2 * VALUES - VALUES.max(axis=0))
    assert_same(own, VALUES + np.flip(VALUES))
    assert_same(ordered, np.sort(VALUES[VALUES > 0]))
    assert os.getpid() not in pids


def test_error_in_a_process_keeps_its_type_and_chunk(x):
    with pytest.raises(IndexError, match="lazyops: in chunk") as caught:
        xp.take(x, xp.asarray([1, 2]) * 100, axis=0).compute(scheduler="processes", num_workers=1)
    assert isinstance(caught.value, xp.IndexingError)


def test_thread_pool_of_the_users_runs_the_tasks_and_outlives_an_error(x):
    running = []

    def fail(block):
        if block[0, 0] == VALUES[0, 0]:
            raise ZeroDivisionError
        running.append(None)
        time.sleep(0.05)
        return running.pop() or block

    with concurrent.futures.ThreadPoolExecutor(3, "mine") as pool:
        with pytest.raises(ZeroDivisionError):
            xp.map_blocks(fail, x, dtype=x.dtype).compute(scheduler=pool)
        assert not running
        mine = where_it_runs(x, lambda: threading.current_thread().name.startswith("mine"))
        assert mine.compute(scheduler=pool).all()
        assert mine[:1, :1].compute(scheduler=pool).all()


class Pickling(concurrent.futures.Executor):
    """Shares no memory with its caller, as an executor on other machines would not."""

    def submit(self, *call):
        function, *arguments = pickle.loads(pickle.dumps(call))
        future = concurrent.futures.Future()
        future.set_result(pickle.loads(pickle.dumps(function(*arguments))))
        return future


def pickling_get(graph, keys):
    return pickle.loads(pickle.dumps(dask.local.get_sync(cloudpickle.loads(cloudpickle.dumps(graph)), keys)))


@pytest.mark.parametrize("scheduler", [Pickling(), pickling_get, functools.partial(dask.threaded.get, num_workers=2)])
def test_any_executor_or_function_is_a_scheduler(x, scheduler):
    own = VALUES.copy()
    with dask.config.set(scheduler=scheduler):
        assert_same(xp.sort(x[x > 0]).compute(), np.sort(VALUES[VALUES > 0]))
        xp.store(xp.flip(xp.asarray(own)), own, mode="add")
    assert_same(own, VALUES + np.flip(VALUES))


@pytest.mark.parametrize("scheduler", ["sync", "single-threaded", dask.local.get_sync])
def test_sync_runs_in_the_calling_thread(x, scheduler):
    with dask.config.set(scheduler=scheduler):
        assert_eq(where_it_runs(x, threading.get_native_id), np.full_like(VALUES, threading.get_native_id()))


@pytest.mark.parametrize("progress", [False, True])
def test_dasks_callbacks_see_the_tasks(progress):
    keys = []
    with Callback(posttask=lambda key, *_: keys.append(key)):
        (xp.arange(4) + 1).compute(progress=progress)
    assert [key[0].split("-")[0] for key in keys] == ["add"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown(monkeypatch, stream, lazy, patience, **run):
    monkeypatch.setattr("lazyops_scheduler.runtime.run.PATIENCE", patience)
    monkeypatch.setattr(sys, "stderr", stream)
    lazy.compute(**run)
    return stream.getvalue()


@pytest.mark.parametrize("scheduler", ["threads", "sync"])
def test_bar_shows_stages_and_time_left(x, monkeypatch, scheduler):
    monkeypatch.setattr("lazyops_scheduler.runtime.progress._REDRAW", -1)
    text = shown(monkeypatch, io.StringIO(), x - xp.max(x), 1000, progress=True, scheduler=scheduler)
    lines = text.strip().split("\r")
    assert any(line.startswith("stage 1/2 max (3/8 tasks)") and line.rstrip().endswith(" left") for line in lines)
    assert lines[-1].startswith("stage 2/2 subtract (8/8 tasks) 100%")


def test_bar_appears_by_itself_only_for_a_long_run_that_is_watched(x, monkeypatch):
    assert "100%" in shown(monkeypatch, Terminal(), x + 1, 0)
    assert not shown(monkeypatch, Terminal(), x + 1, 1000)
    assert not shown(monkeypatch, Terminal(), x + 1, 0, progress=False)
    assert not shown(monkeypatch, io.StringIO(), x + 1, 0)
    with dask.config.set({"lazyops.progress": False}):
        assert not shown(monkeypatch, Terminal(), x + 1, 0)


def test_bar_appears_in_a_notebook(x, monkeypatch):
    ipython = type(sys)("IPython")
    ipython.get_ipython = lambda: type("Shell", (), {"kernel": object()})()
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    assert "100%" in shown(monkeypatch, io.StringIO(), x + 1, 0)


def test_small_run_imports_neither_the_bar_nor_distributed():
    code = "import sys, lazyops as xp; xp.ones(3).compute(); assert not {'tqdm', 'distributed'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_submit_returns_before_the_work_is_done(x):
    go = threading.Event()
    lazy = xp.map_blocks(lambda block: block * go.wait(60), x, dtype=x.dtype)
    future = xp.submit(lazy)
    lazy += 1
    assert not future.done()
    go.set()
    assert concurrent.futures.wait([future]).done == {future}
    assert_same(future.result(), VALUES)
    assert not future.cancel()


def test_submit_plans_under_the_callers_config_and_keeps_errors(x):
    with dask.config.set({"lazyops.memory": 100}):
        future = xp.submit(x + 1)
    assert isinstance(future.exception(), xp.MemoryBudgetError)


def test_bad_arguments_are_refused(x):
    with pytest.raises(TypeError, match="submit takes one array"):
        xp.submit(x, x)
    with pytest.raises(TypeError, match="not ndarray"):
        xp.submit(VALUES)
    with pytest.raises(TypeError, match="progress must be"):
        x.compute(progress="no")
