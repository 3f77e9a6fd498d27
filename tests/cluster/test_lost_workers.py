"""A worker is killed just after a task has done its work, and before the scheduler hears of it."""

import contextlib

import numpy as np
import pytest
import zarr

import lazyops as xp
from tests.cluster.support import killer, mortal_workers, stored, wait_until
from tests.oracle import assert_same

VALUES = np.random.default_rng(0).integers(-1000, 1000, (48, 40))
pytestmark = pytest.mark.usefixtures("unmerged", "spills")


@pytest.fixture(scope="module")
def client():
    with mortal_workers() as client:
        yield client


@pytest.fixture
def killing(client, tmp_path):
    @contextlib.contextmanager
    def during(stage, after=3):
        client.wait_for_workers(2, timeout=120)
        client.register_plugin(killer(tmp_path / "killed", stage, after), name="killer")
        yield
        assert (tmp_path / "killed").exists()
        client.wait_for_workers(2, timeout=120)
        client.unregister_worker_plugin("killer")

    return during


@pytest.fixture
def x(tmp_path):
    return xp.from_zarr(stored(tmp_path / "x.zarr", VALUES, (4, 20)), chunks=(4, 20))


def test_reduction(killing, x):
    with killing("multiply"):
        total = xp.sum(x * 3, axis=0).compute()
    assert_same(total, (VALUES * 3).sum(axis=0))


def test_sort_of_the_clients_array(killing):
    with killing("sort"):
        ordered = xp.sort(xp.from_array(np.tile(VALUES.ravel(), 6), chunks=1000)).compute()
    assert_same(ordered, np.sort(np.tile(VALUES.ravel(), 6)))


def test_to_zarr(killing, x, tmp_path):
    with killing("subtract"):
        xp.to_zarr(x - xp.max(xp.arange(9, chunks=3)), tmp_path / "out.zarr")
    assert_same(zarr.open_array(tmp_path / "out.zarr")[...], VALUES - 8)


@pytest.mark.parametrize("stage", ["add", "copy"])
def test_add_into_zarr_happens_once(killing, x, tmp_path, stage):
    target = stored(tmp_path / "target.zarr", VALUES * 7, (4, 20))
    with killing(stage):
        xp.store(x, target, mode="add")
    assert_same(target[...], VALUES * 8)


def test_add_into_a_file_mapped_by_the_client_happens_once(killing, x, tmp_path):
    np.save(tmp_path / "target.npy", VALUES * 7)
    with killing("add", after=1):  # The file travels as one chunk, so there are few tasks.
        xp.store(x, np.load(tmp_path / "target.npy", mmap_mode="r+"), mode="add")
    assert_same(np.load(tmp_path / "target.npy"), VALUES * 8)


def test_persisted_chunks_are_made_again_from_their_spill_files(client, killing, tmp_path, spills):
    values = np.arange(2**21, dtype=np.int64)[::-1].copy()
    source = xp.from_zarr(stored(tmp_path / "long.zarr", values, (2**16,)), chunks=2**16)
    ordered = xp.sort(source).persist(memory="40MB")
    assert any(spills.iterdir())
    with killing("negative"):
        total = xp.sum(-ordered * xp.arange(2**21)).compute()
    assert total == -(np.sort(values) * np.arange(2**21)).sum()
    del ordered
    wait_until(lambda: not any(spills.iterdir()))
