"""A run gives the answer of one version of its source, or raises. An append never makes it raise."""

import functools
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import lazyops as xp
from lazyops_scheduler.storage.chunks import stamps, versions
from lazyops_scheduler.storage.chunks.single_file import FileReader
from lazyops_scheduler.storage.formats.npy import RawReader
from lazyops_scheduler.storage.formats.zarr import watching

ROWS, COLUMNS, CHUNKS = 22, 6, (4, 4)


@pytest.fixture(autouse=True)
def _a_block_for_each_chunk():
    with dask.config.set({"lazyops.block-size": "192B", "lazyops.scheduler": "sync"}):
        yield


class Zarr:
    def __init__(self, store, **layout):
        self.store, self.layout = store, layout

    def replace(self, values):
        self.array = zarr.create_array(self.store, data=values, chunks=CHUNKS, overwrite=True, **self.layout)

    def open(self):
        return xp.from_zarr(self.store, chunks=(4, -1), storage_options=self.layout.get("storage_options"))

    def edit(self, rows, values):
        self.array[rows] = values

    def append(self, values):
        self.array.append(values)

    def annotate(self):
        self.array.attrs["notes"] = self.array.attrs.get("notes", 0) + 1

    def remove(self):
        zarr.core.sync.sync(self.array.store_path.delete_dir())


class Npy:
    def __init__(self, path):
        self.path = f"{path}.npy"

    def replace(self, values):
        np.save(self.path, values)

    def open(self):
        return xp.from_npy(self.path, chunks=(4, COLUMNS))

    def edit(self, rows, values):
        np.load(self.path, mmap_mode="r+")[rows] = values

    def append(self, values):
        header = {"descr": "<f8", "fortran_order": False, "shape": (len(np.load(self.path)) + len(values), COLUMNS)}
        with open(self.path, "r+b") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.seek(0, os.SEEK_END)
            file.write(values.tobytes())

    def annotate(self):
        os.utime(self.path)

    def remove(self):
        os.unlink(self.path)


class Hdf5(Npy):
    def replace(self, values):
        with h5py.File(f"{self.path}.new", "w") as file:
            file.create_dataset("a", data=values, chunks=CHUNKS, maxshape=(None, COLUMNS), compression="gzip")
        os.replace(f"{self.path}.new", self.path)

    def open(self):
        return xp.from_hdf5(self.path, "a", chunks=(4, COLUMNS))

    def edit(self, rows, values):
        with h5py.File(self.path, "r+") as file:
            file["a"][rows] = values

    def append(self, values):
        with h5py.File(self.path, "r+") as file:
            file["a"].resize(len(file["a"]) + len(values), axis=0)
            file["a"][-len(values) :] = values

    def annotate(self):
        with h5py.File(self.path, "r+") as file:
            file["a"].attrs["note"] = "harmless"


def _in_obstore(path):
    return Zarr(zarr.storage.ObjectStore(pytest.importorskip("obstore.store").MemoryStore()))


SOURCES = {
    "zarr 2": lambda path: Zarr(path, zarr_format=2),
    "zarr 3": Zarr,
    "raw zarr": lambda path: Zarr(path, compressors=None),
    "shards": lambda path: Zarr(path, shards=(8, 8)),
    "unknown codec": lambda path: Zarr(path, zarr_format=2, compressors={"id": "bz2"}),
    "memory": lambda path: Zarr({}),
    "shards in memory": lambda path: Zarr({}, shards=(12, 8)),
    "obstore": _in_obstore,
    "fsspec": lambda path: Zarr(f"memory://{path}"),
    "npy": Npy,
    "hdf5": Hdf5,
}


@pytest.fixture(params=[*SOURCES, "s3"])
def source(request, tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "_SMALL_ARRAY", 0)  # Or else checksums would stand in for every version.
    if request.param == "s3":
        return Zarr(f"{request.getfixturevalue('bucket')}/a", storage_options=request.getfixturevalue("s3_options"))
    return SOURCES[request.param](tmp_path / "a")


def at_block(x, number, action):
    """Return x, with an action that happens once a number of its blocks have been read."""
    calls = itertools.count(1)

    def through(block):
        if block.size > 1 and next(calls) == number:
            action()
        return block

    return xp.map_blocks(through, x, dtype=x.dtype)


HARMLESS, HARMFUL = ("append", "annotate"), ("edit", "edit", "clear", "replace", "remove")


def change(source, kind, values, random):
    """Change a source, and return what it then holds in its first rows."""
    values, fresh = values.copy(), random.integers(1, 1000, values.shape).astype(float)
    first = random.integers(ROWS - 1)
    rows = slice(first, random.integers(first + 1, ROWS + 1))
    if kind == "append":
        source.append(fresh[: random.integers(1, 7)])
    elif kind in ("edit", "clear"):  # Zarr deletes a chunk that holds only the fill value.
        values[rows] = fresh[rows] if kind == "edit" else 0
        source.edit(rows, values[rows])
    elif kind == "replace":
        source.replace(values := fresh)
    else:
        getattr(source, kind)()
    return None if kind == "remove" else values


def in_one_pass(x, number, action):
    return at_block(x, number, action).compute()


def in_two_passes(x, number, action):
    return (at_block(x, number, action) - x.max(axis=0)).compute()


def in_steps(x, number, action):
    steps = []
    for step, rows in enumerate(xp.iter_chunks(x), 1):
        steps.append(rows)
        if step == number:
            action()
    return np.concatenate(steps)


@pytest.mark.parametrize("run", [in_one_pass, in_two_passes, in_steps])
def test_source_changes_at_random_points(source, run):
    random, expected = np.random.default_rng(0), (lambda v: v - v.max(axis=0)) if run is in_two_passes else np.asarray
    is_remote = "storage_options" in getattr(source, "layout", ())
    for kind in (*HARMLESS, *HARMFUL) * (1 if is_remote else 2):
        source.replace(before := random.integers(1, 1000, (ROWS, COLUMNS)).astype(float))
        x, held = source.open(), [before]
        total = x.sum(axis=0)
        assert_array_equal(total.compute(), before.sum(axis=0))
        try:
            result = run(x, random.integers(1, 6), lambda: held.append(change(source, kind, held[0], random)))  # noqa: B023
        except xp.StorageError:
            assert kind in HARMFUL
        else:
            assert any(np.array_equal(result, expected(values)) for values in held if values is not None), kind
        if (after := held[1]) is None:
            with pytest.raises(xp.StorageError):
                total.compute()
        else:
            assert_array_equal(total.compute(), after.sum(axis=0))


def test_append_does_not_hide_an_edit_of_the_chunk_that_it_rewrites(source):
    source.replace(np.ones((ROWS, COLUMNS)))

    def edit_and_append():
        source.edit(slice(ROWS - 1, ROWS), 2)
        source.append(np.ones((1, COLUMNS)))

    with pytest.raises(xp.StorageError, match="during the run"):
        in_one_pass(source.open(), 6, edit_and_append)


@pytest.mark.parametrize("kind", ["zarr 3", "npy"])
@pytest.mark.parametrize("appends", [False, True])
def test_change_between_the_check_of_a_remembered_value_and_the_first_read(tmp_path, monkeypatch, kind, appends):
    source = SOURCES[kind](tmp_path / "a")
    source.replace(np.ones((4000, COLUMNS)) if kind == "npy" else np.ones((202, COLUMNS)))
    mean = (x := source.open()).mean()
    for _ in range(3):
        with dask.config.set({"lazyops.block-size": "1MB", "lazyops.remember-sources": False}):
            mean.compute()
    assert xp.explain(x - mean).recalled == 1
    digest = stamps._digest

    def then_change(*arguments):
        found = digest(*arguments)
        source.append(np.ones((1, COLUMNS))) if appends else source.edit(slice(None), 2)
        return found

    monkeypatch.setattr(stamps, "_digest", then_change)
    if appends:
        assert not (x - mean).compute().any()
    else:
        with pytest.raises(xp.StorageError, match="during the run"):
            (x - mean).compute()


def test_stream_raises_before_it_yields_from_another_version(source):
    source.replace(np.ones((ROWS, COLUMNS)))
    steps = xp.iter_chunks(source.open())
    next(steps)
    source.replace(np.full((ROWS, COLUMNS), 2.0))
    with pytest.raises(xp.StorageError, match="during the run"):
        next(steps)


@pytest.mark.parametrize("kind", ["zarr 2", "zarr 3", "shards", "memory", "fsspec"])
@pytest.mark.parametrize("run", [in_one_pass, in_steps])
@pytest.mark.parametrize("value", [0, 2], ids=["deleted", "rewritten"])
def test_chunks_that_change_before_their_turn_do_not_join_the_old_ones(tmp_path, kind, run, value):
    (source := SOURCES[kind](tmp_path / "a")).replace(np.ones((24, 8)))
    with pytest.raises(xp.StorageError, match="during the run"):
        run(source.open(), 1, lambda: source.edit(slice(16, None), value))


def test_old_chunks_across_a_network_are_not_asked_about_one_by_one(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path / "a", data=np.ones(4000), chunks=(24,))
    asked = []
    monkeypatch.setattr(watching, "file_system_of", lambda path: "other")
    monkeypatch.setattr(watching, "file_version", lambda path: asked.append(path) or versions.file_version(path))
    monkeypatch.setattr(versions, "_CLOCK_ERROR", 0.02)
    time.sleep(0.05)
    x = xp.from_zarr(tmp_path / "a", chunks=24)
    x.compute()
    assert len(asked) == 8
    with pytest.raises(xp.StorageError, match="during the run"):
        in_one_pass(x, 100, lambda: array.set_basic_selection(slice(1000, None), 2))


@pytest.mark.parametrize("is_old", [True, False])
def test_objects_are_not_asked_about_one_by_one(bucket, link, s3_options, monkeypatch, is_old):
    array = zarr.create_array(f"{bucket}/a", data=np.ones(40 * 24), chunks=(24,), storage_options=s3_options)
    monkeypatch.setattr(versions, "_CLOCK_ERROR", -60 if is_old else 60)
    monkeypatch.setattr(watching, "REQUESTS_AT_ONCE", 16)
    x = xp.from_zarr(f"{bucket}/a", chunks=24, storage_options=link.options)
    with dask.config.set({"lazyops.remember": False}):
        x.compute()
    assert len(link.chunk_requests()) == 40
    assert len(link.chunk_requests("HEAD")) <= (1 + 8 if is_old else 1)
    with pytest.raises(xp.StorageError, match="during the run"):
        in_one_pass(x, 40, lambda: array.set_basic_selection(0 if is_old else 500, 2))


def test_misleading_dates_hide_no_change_in_a_bucket(bucket, s3_options, monkeypatch):
    array = zarr.create_array(f"{bucket}/a", data=np.ones(40 * 24), chunks=(24,), storage_options=s3_options)
    monkeypatch.setattr(versions, "_CLOCK_ERROR", -60)  # As if the server's clock were behind.
    x = xp.from_zarr(f"{bucket}/a", chunks=24, storage_options=s3_options)
    for chunk in 0, 20, 39:  # No eight that are read first have all of these.
        with dask.config.set({"lazyops.scheduler": "threads"}), pytest.raises(xp.StorageError, match="during the run"):
            in_one_pass(x, 40, functools.partial(array.set_basic_selection, chunk * 24, 2))


def test_stream_may_write_each_chunk_back(tmp_path):
    array = zarr.create_array(tmp_path / "a", data=np.ones(40), chunks=(4,))
    for step, values in enumerate(xp.iter_chunks(xp.from_zarr(tmp_path / "a", chunks=4))):
        array[4 * step : 4 * step + 4] = values + 1
    assert_array_equal(array[:], 2)


def test_checks_follow_the_chunks_that_are_read(tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "a", shape=(10**9,), chunks=(4,), dtype="f8")
    asked = []
    monkeypatch.setattr(watching, "file_version", lambda path: asked.append(path) or versions.file_version(path))
    x = xp.from_zarr(tmp_path / "a", chunks=4)
    x[[5, 10**8]].compute()
    assert len(asked) <= 2 * 2
    asked.clear()
    assert len(list(itertools.islice(xp.iter_chunks(x), 100))) == 100
    assert len(asked) < 100 * 15


def test_xarray_may_append_to_the_dataset_that_is_read(tmp_path):
    variables = {"t": (("time", "x"), np.ones((ROWS, COLUMNS))), "weight": ("x", np.ones(COLUMNS))}
    dataset, options = xr.Dataset(variables), {"consolidated": False}
    dataset.to_zarr(tmp_path, encoding={"t": {"chunks": CHUNKS}}, **options)
    x = xp.from_zarr(tmp_path, path="t", chunks=(4, COLUMNS)) * xp.from_zarr(tmp_path, path="weight")
    assert_array_equal(in_one_pass(x, 6, lambda: dataset.to_zarr(tmp_path, append_dim="time", **options)), 1)


@pytest.fixture(params=["disk", "tmpfs"])
def folder(request, tmp_path):
    if request.param == "disk":
        yield tmp_path
    elif not os.access("/dev/shm", os.W_OK):
        pytest.skip("needs /dev/shm")
    else:
        yield Path(made := tempfile.mkdtemp(dir="/dev/shm"))
        shutil.rmtree(made)


def test_remembered_value_follows_edits_through_passing_mappings(folder):
    np.save(folder / "a.npy", np.ones((600, 500)))
    mean = xp.from_npy(folder / "a.npy").mean()
    with dask.config.set({"lazyops.block-size": "1MB"}):
        for value in range(1, 4):
            assert [float(mean) for _ in range(3)] == [value] * 3
            np.load(folder / "a.npy", mmap_mode="r+")[...] += 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a file is open for writing")
def test_edits_through_the_mapping_of_another_process_are_seen(folder):
    np.save(path := folder / "a.npy", np.ones((ROWS, COLUMNS)))
    code = "import sys, numpy\nm = numpy.load(sys.argv[1], 'r+')\nfor _ in sys.stdin: m += 1; print(flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, path], **pipes) as writer:

        def add_one():
            print(file=writer.stdin, flush=True)
            writer.stdout.readline()

        mean = (x := xp.from_npy(path, chunks=(4, COLUMNS))).mean()
        for value in (2, 3):
            add_one()
            assert [float(mean) for _ in range(3)] == [value] * 3
        with pytest.raises(xp.StorageError, match="during the run"):
            in_one_pass(x, 2, add_one)


def test_remembered_value_follows_the_netcdf_file_that_xarray_reads(tmp_path):
    def save(value):
        xr.Dataset({"t": ("x", np.full(100_000, value))}).to_netcdf(tmp_path / "new.nc")
        os.replace(tmp_path / "new.nc", tmp_path / "a.nc")

    save(1.0)
    with dask.config.set({"lazyops.block-size": "1MB"}):
        opened = xr.open_dataset(tmp_path / "a.nc", chunks={}, chunked_array_type="lazyops", cache=False)
        mean = opened.t.data.mean()
        save(2.0)
        assert [float(mean) for _ in range(3)] == [1] * 3  # xarray still has the old file open.
        opened.close()
        assert float(mean) == 2
        opened.close()


@pytest.mark.parametrize(("kind", "reader"), [(Npy, RawReader), (Hdf5, FileReader)])
def test_steps_of_a_loop_over_a_file_do_not_grow(folder, monkeypatch, kind, reader):
    values = np.random.default_rng(0).random((20_000, COLUMNS))
    if kind is Npy:
        np.save(folder / "a.npy", values)
        x = xp.from_npy(folder / "a.npy")
    else:
        with h5py.File(folder / "a.h5", "w") as file:
            file["a"] = values
        x = xp.from_hdf5(folder / "a.h5", "a")
    sizes, read = [], reader.read
    monkeypatch.setattr(reader, "read", lambda self, region: sizes.append((got := read(self, region)).size) or got)
    weights, expected = xp.ones(COLUMNS), np.ones(COLUMNS)
    with dask.config.set({"lazyops.block-size": "1MB"}):
        for _ in range(12):
            sizes.clear()
            weights = weights - x.T @ (x @ weights) * 1e-6
            expected = expected - values.T @ (values @ expected) * 1e-6
            assert_allclose(weights.compute(), expected)
    assert sum(sizes) <= 2 * values.size
