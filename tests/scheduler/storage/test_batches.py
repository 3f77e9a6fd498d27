"""The compiled loop over chunks gives what reading them one by one does, errors included."""

import os
import sys
import time

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec

from lazyops import StorageError
from lazyops_scheduler.geometry.grids import slices, whole
from lazyops_scheduler.storage import open_hdf5, open_zarr
from lazyops_scheduler.storage.chunks import batches
from lazyops_scheduler.storage.chunks.reading import IndexedChunks
from lazyops_scheduler.storage.chunks.versions import ReadLog

# Every other test also runs where Python reads all the chunks.
needs_loop = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the whole loop")

ZARR = {
    "blosc": {"compressors": BloscCodec(cname="lz4", shuffle="shuffle")},
    "zstd": {"compressors": ZstdCodec(checksum=True)},
    "gzip": {"compressors": GzipCodec(level=1)},
    "zlib": {"compressors": numcodecs.Zlib(1), "zarr_format": 2},
}
HDF5 = {"shuffled": {"compression": "gzip", "shuffle": True}, "only shuffled": {"shuffle": True}}


@pytest.fixture(autouse=True)
def one_by_one(monkeypatch):
    """The regions that were left to Python."""
    left, read = [], IndexedChunks._one_by_one
    monkeypatch.setattr(batches, "WORTH_COMPILING", 0)
    monkeypatch.setattr(IndexedChunks, "_one_by_one", lambda *given: left.append(given[1]) or read(*given))
    return left


def stored(path, kind, values, chunks):
    if kind in HDF5:
        with h5py.File(path / "x.h5", "w") as file:
            file.create_dataset("x", data=values, chunks=chunks, **HDF5[kind])
        return open_hdf5(path / "x.h5", "x")
    options = ZARR.get(kind) or {"shards": tuple(2 * length for length in chunks)}
    zarr.create_array(path, data=values, chunks=chunks, fill_value=7, **options)
    time.sleep(0.02)  # A file that has only just been written is left to Python.
    return open_zarr(path)


@pytest.mark.parametrize("kind", [*ZARR, "sharded", *HDF5])
@pytest.mark.parametrize(
    ("shape", "chunks", "dtype"),
    [((1000,), (99,), "f8"), ((9, 7, 50), (2, 3, 17), "f4"), ((11, 20, 3), (4, 20, 3), "i2")],
)
def test_any_region_is_right(tmp_path, one_by_one, kind, shape, chunks, dtype):
    random = np.random.default_rng(0)
    values = (random.random(shape) * 30_000).astype(dtype)
    reader = stored(tmp_path, kind, values, chunks)
    np.testing.assert_array_equal(reader.read(whole(shape)), values, strict=True)
    if sys.platform != "darwin":  # It has the loop only for chunks that share a file.
        assert one_by_one == ([] if sys.platform == "linux" else [whole(shape)])
    for _ in range(40):
        ends = [sorted(random.choice(length + 1, 2, replace=False).tolist()) for length in shape]
        region = tuple(range(*each, int(random.choice([1, 1, 2, 5]))) for each in ends)
        np.testing.assert_array_equal(reader.read(region), values[slices(region)], strict=True)


def test_audit_hooks_hear_of_each_file(tmp_path, monkeypatch, one_by_one):
    reader, heard = stored(tmp_path, "zstd", np.arange(200.0), (100,)), []
    monkeypatch.setattr(sys, "audit", lambda event, *given: event == "open" and heard.append(given[0]))
    reader.read(whole((200,)))
    assert heard == [str(tmp_path / "c" / name) for name in "01"] and not one_by_one


@pytest.mark.parametrize("kind", ["zstd", "sharded"])
def test_missing_chunks_are_the_fill_value(tmp_path, kind):
    values = np.random.default_rng(0).random((8, 32))
    values[:4, :16] = values[6:, 24:] = 7
    np.testing.assert_array_equal(stored(tmp_path, kind, values, (2, 8)).read(whole(values.shape)), values)


@needs_loop
def test_versions_are_those_that_the_files_have(tmp_path, one_by_one):
    reader = stored(tmp_path, "blosc", np.arange(64.0).reshape(8, 8), (2, 8))
    with (log := ReadLog()).recording():
        reader.read(whole((8, 8)))
    assert not one_by_one
    assert log[reader.parts.token].versions == reader.parts.ask(reader.parts.keys(whole((8, 8))))()


@needs_loop
def test_a_file_that_was_only_just_written_is_read_once_it_has_settled(tmp_path, one_by_one, monkeypatch):
    reader = stored(tmp_path, "blosc", np.arange(64.0).reshape(8, 8), (2, 8))
    os.utime(tmp_path / "c/1/0")
    monkeypatch.setattr(time, "time", lambda: os.stat(tmp_path / "c/1/0").st_ctime)
    reader.read(whole((8, 8)))
    assert one_by_one == [(range(2, 4), range(8))]


@pytest.mark.parametrize("kind", ["blosc", "zstd", "gzip"])
@pytest.mark.parametrize("damage", ["empty", "header", "half", "smaller chunk", "larger chunk"])
def test_a_damaged_chunk_is_named(tmp_path, kind, damage):
    values = np.random.default_rng(0).random((8, 32))
    reader, chunk = stored(tmp_path / "x", kind, values, (2, 32)), tmp_path / "x/c/1/0"
    if damage.endswith("chunk"):
        stored(tmp_path / "y", kind, values, (1 if damage == "smaller chunk" else 4, 32))
        chunk.write_bytes((tmp_path / "y/c/1/0").read_bytes())
    else:
        os.truncate(chunk, {"empty": 0, "header": 10, "half": chunk.stat().st_size // 2}[damage])
    time.sleep(0.02)
    with pytest.raises(StorageError, match=r"c[/\\]1[/\\]0"):
        reader.read(whole(values.shape))
