"""HDF5 files, with h5py as the oracle."""

import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest

import lazyops as xp
from lazyops_scheduler.geometry.grids import whole
from lazyops_scheduler.storage import open_hdf5, reader_for
from tests.scheduler.storage.support import assert_reads, sample
from tests.systems import replaces_open_files


@pytest.mark.parametrize("name", ["outside", "data", "folder/corrected", "alias/corrected"])
def test_links_lead_where_they_do_in_h5py(tmp_path, name):
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file["g/corrected"] = [1, 2, 3]
        file["data"] = file["outside"] = file["alias/corrected"] = [7, 8, 9]
    with h5py.File(tmp_path / "main.h5", "w") as file:
        file["outside"], file["folder"] = h5py.ExternalLink("raw.h5", "/g/corrected"), h5py.ExternalLink("raw.h5", "/g")
        file["data"], file["alias"] = h5py.SoftLink("/outside"), h5py.SoftLink("/folder")
    assert_reads(open_hdf5(tmp_path / "main.h5", name), np.array([1, 2, 3]))
    with h5py.File(tmp_path / "main.h5") as file:
        copy = pickle.loads(pickle.dumps(reader_for(file[name])))
    assert_reads(copy, np.array([1, 2, 3]))


@pytest.mark.parametrize(("shape", "chunks"), [((5, 4), None), ((5, 4), (2, 3)), ((), None)])
@pytest.mark.parametrize("element", [(3,), (2, 3)])
def test_array_datatype_adds_axes(tmp_path, shape, chunks, element):
    values = sample(shape + element, ">f4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("a", shape, np.dtype((">f4", element)), chunks=chunks)
        dataset.id.write(h5py.h5s.ALL, h5py.h5s.ALL, values, dataset.id.get_type())
    assert_reads(open_hdf5(tmp_path / "a.h5", "a"), values)
    np.testing.assert_array_equal(xp.from_hdf5(tmp_path / "a.h5", "a")[..., 1].compute(), values[..., 1])


@pytest.mark.parametrize("dtype", [h5py.string_dtype(), np.dtype([("a", "f4", (2,)), ("b", ">i2")])])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_strings_and_records_read_as_in_h5py(tmp_path, dtype, shape):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = np.full(shape, "é", dtype) if dtype.hasobject else np.ones(shape, dtype)
        expected = file.create_dataset("a", data=data)[...]
    np.testing.assert_array_equal(open_hdf5(tmp_path / "a.h5", "a").read(whole(shape)), expected)


@pytest.mark.parametrize("locking", [False, True, "best-effort"])
@replaces_open_files
def test_file_that_is_open_with_other_locking(tmp_path, locking):
    xp.to_hdf5(sample(5), tmp_path / "a.h5", "a")
    earlier = open_hdf5(tmp_path / "a.h5", "a")
    with h5py.File(tmp_path / "a.h5", locking=locking):
        assert_reads(earlier, sample(5))
        assert_reads(open_hdf5(tmp_path / "a.h5", "a"), sample(5))
        xp.to_hdf5(sample(5), tmp_path / "a.h5", "b")


def test_default_driver_of_windows(tmp_path, monkeypatch):
    xp.to_hdf5(sample(5), tmp_path / "a.h5", "a")
    monkeypatch.setattr(h5py.File, "driver", "windows")
    assert_reads(pickle.loads(pickle.dumps(open_hdf5(tmp_path / "a.h5", "a"))), sample(5))


def test_another_process_loads_the_filter_plugins(tmp_path):
    plugin = pytest.importorskip("hdf5plugin")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=np.ones(1000, int), **plugin.LZ4())
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).read((range(1000),)).sum())"
    reader = pickle.dumps(open_hdf5(tmp_path / "a.h5", "a"))
    assert subprocess.check_output([sys.executable, "-c", code], input=reader).strip() == b"1000"


def test_unknown_filter_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("a", (4,), "u1", chunks=(4,), compression=40000, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"1234")
    with pytest.raises(xp.StorageError, match=r"filter 40000.*hdf5plugin"):
        xp.from_hdf5(tmp_path / "a.h5", "a").compute()


@pytest.mark.parametrize("dtype", ["f4", ">i2"])
@pytest.mark.parametrize("region", [np.s_[:, :], np.s_[3:22, 5:20], np.s_[4:8, 6:12]])
def test_compressed_chunks_of_an_open_dataset_replace_those_that_the_library_holds(tmp_path, dtype, region):
    expected = sample((23, 20), dtype).copy()
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("a", data=expected, chunks=(4, 6), compression="gzip", shuffle=True)
        dataset[5, 7] = 1  # It stays in the library's cache.
        expected[region] = values = np.arange(expected[region].size, dtype=dtype).reshape(expected[region].shape)
        xp.store(xp.asarray(values), dataset, regions=region)
        np.testing.assert_array_equal(dataset[...], expected)
    with h5py.File(tmp_path / "a.h5") as file:
        np.testing.assert_array_equal(file["a"][...], expected)
