"""Errors, interruptions, and clusters that are not fit to run."""

import inspect
import os
import signal
import sys
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest
from distributed import Client

import lazyops as xp
from lazyops_scheduler.runtime.cluster import probes
from tests.cluster.support import keys_on, recorded, stored, wait_until

pytestmark = pytest.mark.usefixtures("client", "unmerged")


class SensorError(Exception):
    pass


def slow(folder):
    """Return an array of 200 chunks, each of which leaves a file in a folder."""
    folder.mkdir()

    def mark(block):
        (folder / str(block[0])).touch()
        time.sleep(0.1)
        return block

    return xp.map_blocks(mark, xp.arange(200, chunks=1), dtype=np.int64)


def assert_stopped(client, tmp_path):
    count = len(os.listdir(tmp_path / "marks"))
    wait_until(lambda: not keys_on(client))
    assert xp.sum(xp.arange(8, chunks=1)).compute() == 28
    assert len(os.listdir(tmp_path / "marks")) == count < 200
    assert os.listdir(tmp_path) == ["marks"]


def test_error_has_its_type_its_chunk_and_the_users_line(client):
    def check(block):
        if 13 in block:
            raise SensorError("unlucky")
        return block

    lazy, line = xp.map_blocks(check, xp.arange(20, chunks=5), dtype=np.int64), inspect.currentframe().f_lineno
    with pytest.raises(SensorError, match="unlucky") as caught:
        xp.sum(lazy + 1).compute()
    assert caught.value.__notes__ == [f"lazyops: in chunk [10:15] of map_blocks(check), made at {__file__}:{line}"]
    wait_until(lambda: not keys_on(client))


def test_function_that_cannot_be_pickled_is_refused_with_its_stage():
    lock = threading.Lock()

    def guarded(block):
        with lock:
            return block

    with pytest.raises(TypeError, match=r"guarded\)' has to be pickled"):
        xp.map_blocks(guarded, xp.arange(4), dtype=np.int64).compute()


def test_ctrl_c_cancels_the_work_and_leaves_no_output(client, tmp_path, ctrl_c_interrupts):
    lazy = slow(tmp_path / "marks")

    def interrupt():
        wait_until(lambda: len(os.listdir(tmp_path / "marks")) > 3)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        xp.to_zarr(lazy, tmp_path / "out.zarr")
    assert_stopped(client, tmp_path)


@pytest.mark.parametrize("scheduler", [None, "threads", "sync"])
def test_submitted_work_can_be_cancelled(client, tmp_path, scheduler):
    future = xp.submit(xp.to_zarr, slow(tmp_path / "marks"), tmp_path / "out.zarr", scheduler=scheduler)
    wait_until(lambda: os.listdir(tmp_path / "marks"))
    assert future.running()
    assert future.cancel()
    with pytest.raises(CancelledError):
        future.result()
    assert_stopped(client, tmp_path)


@pytest.mark.parametrize("version", [None, "0.0.1"])
def test_worker_without_this_version_gets_one_message(client, version):
    def install():
        sys.real = sys.modules.get("lazyops_scheduler") or __import__("lazyops_scheduler")
        sys.modules["lazyops_scheduler"] = version and type(sys)("lazyops_scheduler")
        if version:
            sys.modules["lazyops_scheduler"].__version__ = version

    odd = max(client.scheduler_info()["workers"])
    client.run(install, workers=[odd])
    has = f"has lazyops {version}" if version else "does not have lazyops"
    try:
        with Client(client.scheduler.address), pytest.raises(xp.LazyopsError) as caught:
            xp.sum(xp.arange(20, chunks=5)).compute()
    finally:
        client.run(lambda: sys.modules.update(lazyops_scheduler=sys.real), workers=[odd])
    assert str(caught.value).startswith(f"the worker {odd} {has}, and the client has {xp.__version__}.")


def test_workers_that_round_differently_are_noticed(client):
    def upgrade(version):
        np.__version__ = version

    assert len(probes.check_workers(client)) == 1
    odd, real = [max(client.scheduler_info()["workers"])], np.__version__
    client.run(upgrade, "9.9.9", workers=odd)
    y = xp.exp(xp.from_array(np.linspace(0, 1, 100), chunks=10))
    try:
        assert len(probes.check_workers(client)) == 2
        careful = xp.explain(y == xp.max(y))
    finally:
        client.run(upgrade, real, workers=odd)
    assert len(probes.check_workers(client)) == 1
    assert sum("exp" in stage.label for stage in careful.stages) == 1
    assert sum("exp" in stage.label for stage in xp.explain(y == xp.max(y)).stages) == 2


@pytest.mark.parametrize("hidden", ["source.zarr", "results", "spills"])
def test_path_that_workers_cannot_see_is_found_before_any_task(client, tmp_path, spills, hidden):
    def hide():
        os.path.real = os.path.exists
        os.path.exists = lambda path: not str(path).startswith(str(tmp_path / hidden)) and os.path.real(path)

    source = xp.from_zarr(stored(tmp_path / "source.zarr", np.arange(8), (2,)))
    target = stored(tmp_path / "results" / "target.zarr", np.ones(8, np.int64), (2,))
    client.run(hide)
    try:
        with recorded(client) as seen, pytest.raises(xp.StorageError, match=rf"\(and 1 more\) cannot see .*{hidden}"):
            xp.store(source, target, mode="add")
    finally:
        client.run(lambda: setattr(os.path, "exists", os.path.real))
    assert not seen.tasks
    assert (target[...] == 1).all()


def test_persisted_array_of_a_closed_client_says_so(client):
    with Client(client.scheduler.address):
        kept = xp.arange(8, chunks=2).persist()
    for scheduler in (client, "threads"):
        with pytest.raises(xp.StorageError, match="its Client was closed"):
            kept.compute(scheduler=scheduler)
