"""dask.array's forms of reading and writing."""

import os
import pickle
import threading
from types import SimpleNamespace

import dask
import dask.array
import h5py
import numpy as np
import pytest
import zarr

import lazyops as xp
import lazyops.da as da
from lazyops_scheduler.operators.movement.concat import Concatenated
from tests.oracle import Watched, assert_eq, assert_same

VALUES = np.arange(24.0).reshape(4, 6)


def test_from_array_keeps_the_values_that_it_was_given():
    source = VALUES.copy()
    x = da.from_array(source, 2)
    source[:] = 0
    assert_eq(x, VALUES)


def test_from_array_slices_with_the_users_function_under_the_lock():
    lock = threading.Lock()
    x = da.from_array(Watched(VALUES), 2, lock=lock, getitem=lambda source, key: source[key] + lock.locked())
    assert_eq(x, VALUES + 1)


def test_a_lock_needs_only_acquire_and_release():
    events = []
    lock = SimpleNamespace(acquire=lambda: events.append("acquire"), release=lambda: events.append("release"))
    sink = type("Sink", (), {"__setitem__": lambda *_: events.append("write")})()
    da.store(da.ones(3), sink, lock=lock)
    assert events == ["acquire", "write", "release"]


def test_a_deferred_store_writes_every_target_in_one_run():
    source, first, second = Watched(VALUES), np.zeros((4, 6), int), np.zeros((4, 6))
    x = da.from_array(source, 2)
    one, _ = da.store([x, -x], [first, dask.delayed(lambda: second)()], compute=False)
    x[0] = 99
    assert not source.reads and not first.any()
    dask.compute(one)
    assert_same(first, VALUES.astype(int))
    assert_same(second, -VALUES)


@pytest.mark.parametrize("kind", ["store", "zarr"])
def test_deferred_writes_that_are_computed_together_read_once(kind, tmp_path):
    source = Watched(VALUES)
    x = da.from_array(source, 2)
    places = [tmp_path / "a", tmp_path / "b"]
    if kind == "store":
        places = [zarr.create_array(place, shape=x.shape, dtype=float, chunks=(2, 2)) for place in places]
    one, other = (da.to_zarr(y, place, compute=False) for y, place in zip((x + 1, -x), places, strict=True))
    assert dask.compute(one, dask.delayed(7), other)[1] == 7
    assert_eq(da.from_zarr(places[0]), VALUES + 1)
    assert_eq(da.from_zarr(places[1]), -VALUES)
    together = len(source.reads)
    x.compute()
    assert len(source.reads) == 2 * together


def test_deferred_writes_to_one_stored_chunk_are_refused():
    target = zarr.create_array(zarr.storage.MemoryStore(), shape=(4,), dtype=float, chunks=(4,))
    halves = [da.store(da.ones(2), target, regions=(slice(start, start + 2),), compute=False) for start in (0, 2)]
    with pytest.raises(xp.ShapeError, match="stored chunk"):
        dask.compute(halves)
    assert not target[:].any()


@pytest.mark.parametrize("compute", [True, False])
@pytest.mark.parametrize("region", [(slice(2, 6), slice(6)), (slice(None, None, 2), [6, 0, 1, 2, 4, 5])])
def test_stored_arrays_read_back_their_region(region, compute):
    target, expected = np.zeros((8, 7)), np.zeros((8, 7))
    stored = da.from_array(VALUES, 3).store(target, regions=region, compute=compute, return_stored=True)
    assert target.any() == compute
    assert_eq(stored, VALUES, chunks=((3, 1), (3, 3)))
    expected[region] = VALUES
    assert_same(target, expected)


def test_a_target_needs_only_slice_assignment():
    written = np.zeros((4, 6))
    da.store(da.from_array(VALUES, 2), type("Sink", (), {"__setitem__": written.__setitem__})())
    assert_same(written, VALUES)


def test_zarr_is_written_when_asked_and_replaced_only_if_told(tmp_path):
    x = da.from_array(VALUES, (3, 2))
    later = x.to_zarr(tmp_path / "a", "inner", compute=False, return_stored=True)
    assert not (tmp_path / "a").exists()
    assert_same(later.compute(), VALUES)
    assert_eq(da.from_zarr(tmp_path / "a", "inner"), VALUES, chunks=x.chunks)
    with pytest.raises(xp.StorageError):
        x.to_zarr(tmp_path / "a", "inner")
    da.to_zarr(x + 1, tmp_path / "a", "inner", mode="w", dtype="f4")
    x[:1].astype("f4").to_zarr(zarr.open_array(tmp_path / "a", path="inner"), region=(slice(1),))
    assert_eq(da.from_zarr(tmp_path / "a", "inner"), np.vstack([VALUES[:1], VALUES[1:] + 1]).astype("f4"))


def test_hdf5_takes_several_arrays_with_their_chunks(tmp_path):
    x = da.from_array(VALUES, (3, 2))
    da.to_hdf5(tmp_path / "a.h5", {"/x": x, "/total": x.sum()})
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file["x"].chunks, file["total"][()]) == ((3, 2), VALUES.sum())
        assert_same(file["x"][:], VALUES)


def test_a_stack_of_npy_files_round_trips(tmp_path):
    da.to_npy_stack(tmp_path / "stack", da.from_array(VALUES, 4), axis=1)
    assert_eq(da.from_npy_stack(tmp_path / "stack"), VALUES, chunks=((4,), (4, 2)))


@pytest.mark.parametrize("dtype", ["f4", ">i2", "M8[s]", "U3"])
@pytest.mark.parametrize(("chunks", "axis"), [((3, 2), 0), (((1, 0, 3), 6), 0), ((2, (5, 1)), 1)])
def test_a_stack_of_npy_files_is_that_of_dask_array(tmp_path, dtype, chunks, axis):
    values = np.arange(24).reshape(4, 6).astype(dtype)
    da.to_npy_stack(tmp_path / "ours", da.from_array(values, chunks), axis)
    dask.array.to_npy_stack(tmp_path / "theirs", dask.array.from_array(values, chunks), axis)
    assert sorted(os.listdir(tmp_path / "ours")) == sorted(os.listdir(tmp_path / "theirs"))
    theirs, ours = dask.array.from_npy_stack(tmp_path / "ours"), da.from_npy_stack(tmp_path / "theirs")
    assert ours.chunks == theirs.chunks
    assert np.load(tmp_path / "ours" / "0.npy").dtype == np.load(tmp_path / "theirs" / "0.npy").dtype
    np.testing.assert_array_equal(theirs.compute(), values)
    np.testing.assert_array_equal(ours.compute(), values)


def test_the_index_of_a_stack_runs_no_code(tmp_path):
    class Making:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "info").write_bytes(pickle.dumps({"chunks": Making()}))
    with pytest.raises(xp.StorageError, match=r"would run \w+\.mkdir"):
        da.from_npy_stack(tmp_path)
    assert not (tmp_path / "made").exists()


def test_the_index_of_a_stack_may_hold_records_and_numpy_integers(tmp_path):
    values = np.rec.fromarrays([np.arange(4), np.arange(4).astype("M8[s]")], names="a,b")
    np.save(tmp_path / "0.npy", values)
    (tmp_path / "info").write_bytes(pickle.dumps({"chunks": ((np.int64(4),),), "dtype": values.dtype, "axis": 0}))
    np.testing.assert_array_equal(da.from_npy_stack(tmp_path).compute(), values)


def test_a_stack_may_replace_its_source_and_a_failed_write_leaves_it(tmp_path):
    da.to_npy_stack(tmp_path, da.from_array(VALUES, 1))
    da.to_npy_stack(tmp_path, da.from_npy_stack(tmp_path)[::-1] + 1)
    with pytest.raises(ZeroDivisionError):
        da.to_npy_stack(tmp_path, da.zeros(4, chunks=1).map_blocks(lambda block: 1 / 0, dtype=float))
    assert_same(da.from_npy_stack(tmp_path).compute(), VALUES[::-1] + 1)
    assert sorted(os.listdir(tmp_path)) == ["0.npy", "1.npy", "2.npy", "3.npy", "info"]


def test_a_fold_takes_large_files_of_a_stack_one_by_one(tmp_path, monkeypatch):
    values = np.random.default_rng(0).random((7 * 300, 1000), "f4")
    da.to_npy_stack(tmp_path, da.from_array(values, (300, -1)))
    monkeypatch.setattr(Concatenated, "room_for", None)
    assert_same(da.from_npy_stack(tmp_path).max(axis=0).compute(), values.max(axis=0))


def test_each_chunk_is_a_delayed():
    parts = (da.from_array(VALUES, (4, 3)) + 1).to_delayed()
    assert parts.shape == (1, 2)
    assert_same(parts[0, 1].compute(), VALUES[:, 3:] + 1)


def test_stored_chunks_that_are_not_loaded_are_the_targets():
    target = np.zeros((4, 6))
    stored = da.store(da.from_array(VALUES, 2), target, compute=False, return_stored=True, load_stored=False)
    count = da.reduction(
        stored,
        lambda chunk, **_: int(chunk is target),
        lambda parts, **_: np.sum(parts),
        concatenate=False,
        dtype=int,
        meta=np.empty(0, int),
    )
    assert count.compute() == 6
    assert_same(target, VALUES)
