"""Stored chunks that are read past HDF5 and netCDF-C, with h5py and netCDF4 as the oracles."""

import ctypes
import os
import pickle
import struct

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest

import lazyops as xp
from lazyops_scheduler.geometry.grids import slices, whole
from lazyops_scheduler.storage import open_hdf5, reader_for
from lazyops_scheduler.storage.chunks.single_file import FileReader
from lazyops_scheduler.storage.formats.hdf5.datasets import HDF5Reader
from lazyops_scheduler.storage.formats.hdf5.index import HDF5Index
from tests.scheduler.storage.support import assert_reads, cells, regions, sample
from tests.systems import replaces_open_files

hdf5plugin.register(force=True)  # If netCDF4 was imported first, h5py has found plugins built for its copy of HDF5.
COMPRESSORS = [{}, {"compression": "gzip"}, hdf5plugin.Zstd(), hdf5plugin.Blosc(), hdf5plugin.Blosc("zstd", shuffle=2)]
VALUES = sample((12, 10))


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def any_bits(rng, shape, dtype):
    data = rng.integers(0, pick(rng, 2, 256), (*shape, np.dtype(dtype).itemsize), np.uint8)
    return data.view(dtype).reshape(shape)


def assert_same_bits(reader, expected):
    assert (reader.shape, reader.dtype) == (expected.shape, expected.dtype.newbyteorder("="))
    for region in regions(expected.shape, 4):
        assert reader.read(region).tobytes() == expected[slices(region)].astype(reader.dtype).tobytes()


def write_any_dataset(rng, path):
    shape = tuple(rng.integers(1, 30, rng.integers(1, 4)).tolist())
    dtype = pick(rng, "<", ">") + pick(rng, "i2", "u4", "i8", "f2", "f4", "f8", "c8") if rng.random() < 0.9 else "u1"
    options = {"fillvalue": pick(rng, None, np.dtype(dtype).type(7))}
    if rng.random() < 0.8:
        options |= {"chunks": tuple(int(rng.integers(-(-n // 4), n + 1)) for n in shape), **pick(rng, *COMPRESSORS)}
        options |= {"shuffle": pick(rng, False, True), "fletcher32": pick(rng, False, True)}
        options["maxshape"] = pick(rng, None, (None, *shape[1:]), (None,) * len(shape), (*shape[:-1], None))
    with h5py.File(path, "w", libver=pick(rng, "earliest", "latest"), userblock_size=pick(rng, 0, 0, 512)) as file:
        dataset = file.create_dataset("g/a", shape, dtype, **options)
        for region in list(regions(shape, 2))[pick(rng, 0, 0, 1, 3) :]:
            dataset[slices(region)] = any_bits(rng, tuple(map(len, region)), dtype)
        is_reordered = dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None
    with h5py.File(path) as file:
        return file["g/a"][...], not is_reordered


@pytest.mark.parametrize("seed", range(120))
def test_any_hdf5_dataset_gives_the_bits_that_h5py_does(tmp_path, seed):
    expected, is_direct = write_any_dataset(np.random.default_rng(seed), tmp_path / "a.h5")
    reader = open_hdf5(tmp_path / "a.h5", "g/a")
    assert isinstance(reader, FileReader) == is_direct or h5py.version.hdf5_version_tuple < (1, 14, 6)
    assert_same_bits(reader, expected)


@pytest.mark.parametrize("seed", range(12))
def test_any_hdf5_dataset_is_read_from_a_bucket(tmp_path, bucket, s3, s3_options, seed):
    expected, _ = write_any_dataset(np.random.default_rng(seed), tmp_path / "a.h5")
    s3.put(str(tmp_path / "a.h5"), f"{bucket}/a.h5")
    got = xp.from_hdf5(f"{bucket}/a.h5", "g/a", storage_options=s3_options).compute()
    assert got.tobytes() == expected.astype(got.dtype).tobytes()


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF4"])
def test_large_uncompressed_variables_are_read_from_a_bucket_in_ranges(tmp_path, bucket, s3, s3_options, format):
    values = sample((3, 301, 500))
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=format) as file:
        for name, length in {"t": None, "z": 3, "y": 301, "x": 500}.items():
            file.createDimension(name, length)
        file.createVariable("flag", "i1", ("t",))[:] = [1, 2, 3]
        file.createVariable("records", "f8", ("t", "y", "x"))[:] = values
        file.createVariable("fixed", "f8", ("z", "y", "x"))[:] = values
    s3.put(str(tmp_path / "a.nc"), f"{bucket}/a.nc")
    for name, expected in {"flag": np.int8([1, 2, 3]), "records": values, "fixed": values}.items():
        reader = open_hdf5(f"{bucket}/a.nc", name, s3_options)
        assert isinstance(reader, FileReader) and np.prod(reader.grain) < values.size / 2
        assert_same_bits(pickle.loads(pickle.dumps(reader)), expected)


def test_object_that_was_replaced_is_not_read_by_its_old_index(tmp_path, bucket, s3, s3_options):

    def put(values):
        write(tmp_path / "a.h5", values)
        s3.put(str(tmp_path / "a.h5"), f"{bucket}/a.h5")

    put(VALUES)
    x = xp.from_hdf5(f"{bucket}/a.h5", "a", storage_options=s3_options)
    np.testing.assert_array_equal(x.compute(), VALUES)
    put(VALUES * 0)
    with pytest.raises(xp.StorageError, match="Open it again"):
        x.compute()


def write_any_variable(rng, path):
    format = pick(rng, "NETCDF4", "NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET")
    dtype = np.dtype(pick(rng, "i1", "i2", "i4", "f4", "f8", *(["u1", "u2", "i8"] if format == "NETCDF4" else [])))
    shape, options = tuple(rng.integers(2, 9, 2).tolist()), {"fill_value": pick(rng, None, False, dtype.type(3))}
    if format == "NETCDF4":
        options |= {"zlib": pick(rng, False, True), "fletcher32": pick(rng, False, True), "chunksizes": (2, 2)}
    choices = {
        "scale_factor": [np.float32(0.1), 0.3, 1.0],
        "add_offset": [np.float32(2.5), -0.7, 0.0],
        "missing_value": [dtype.type(5), np.array([5, 6], dtype)],
        "valid_range": [np.array([1, 120], dtype)],
        "valid_max": [dtype.type(110)],
        "_Unsigned": ["true"],
    }
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.createDimension("t", pick(rng, None, shape[0]))
        file.createDimension("x", shape[1])
        if rng.random() < 0.5:
            file.createVariable("other", "i1", ("t", "x"))[: shape[0]] = np.ones(shape)
        variable = file.createVariable("é", dtype, ("t", "x"), **options)
        variable.set_auto_maskandscale(False)
        variable[: shape[0]] = stored = rng.integers(pick(rng, -127, 0), 127, shape).astype(dtype)
        variable.setncatts({name: pick(rng, *each) for name, each in choices.items() if rng.random() < 0.35})
    return stored


@pytest.mark.parametrize("seed", range(100))
def test_any_netcdf_variable_gives_the_bits_that_netcdf4_does(tmp_path, seed):
    rng = np.random.default_rng(seed)
    stored = write_any_variable(rng, tmp_path / "a.nc")
    assert_same_bits(open_hdf5(tmp_path / "a.nc", "é"), stored)
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        file.set_auto_scale(pick(rng, True, True, False))
        reader, expected = reader_for(file["é"]), file["é"][...]
        mask = reader._conventions.mask(stored.view(reader._conventions.dtype))
        np.testing.assert_array_equal(np.ma.getmaskarray(expected), mask)
        for region in cells(stored.shape, (1, 3)):
            if np.ma.is_masked(part := expected[slices(region)]):
                with pytest.raises(xp.DTypeError, match="masked elements"):
                    reader.read(region)
            else:
                np.testing.assert_array_equal(reader.read(region), part.data, strict=True)


def write(path, values=VALUES, **options):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("a", data=values, **{"chunks": (4, 10), "compression": "gzip", **options})
        return dataset.chunks and dataset.id.get_chunk_info(1)


def test_chunks_are_listed_once_in_a_process_and_no_sooner_than_a_read(tmp_path, monkeypatch):
    write(tmp_path / "a.h5")
    listings, listing = [], HDF5Index._list
    monkeypatch.setattr(HDF5Index, "_list", lambda *arguments: listings.append(1) or listing(*arguments))
    monkeypatch.setattr(HDF5Reader, "read", None)
    sent = pickle.dumps(reader := open_hdf5(tmp_path / "a.h5", "a"))
    assert not listings
    assert_reads(reader, VALUES)
    assert len(listings) == 1
    for _ in range(3):
        assert_reads(pickle.loads(sent), VALUES)
    assert len(listings) == 2


@pytest.mark.parametrize("options", [{}, {"compression": None, "fletcher32": True}, hdf5plugin.Blosc()])
def test_damaged_chunk_is_named_with_its_file(tmp_path, options):
    chunk = write(tmp_path / "a.h5", VALUES.round(), **options)
    with open(tmp_path / "a.h5", "r+b") as file:
        file.seek(chunk.byte_offset + 4)
        file.write(b"\xff" * 4)
    with pytest.raises(xp.StorageError, match=r"chunk \[4:8, 0:10\] of .*a\.h5:/a"):
        xp.from_hdf5(tmp_path / "a.h5", "a").compute()


def test_header_that_claims_an_absurd_size_is_refused_at_once(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("x", 1234)
        file.createVariable("a", "f8", ("x", "x"))
    data = (tmp_path / "a.nc").read_bytes()
    (tmp_path / "a.nc").write_bytes(data.replace(struct.pack(">i", 1234), struct.pack(">i", 2**31 - 1), 1))
    with pytest.raises(xp.StorageError, match=r"a\.nc is truncated"):
        xp.from_hdf5(tmp_path / "a.nc", "a")
    write(tmp_path / "a.h5", np.ones(1234), chunks=None, compression=None)
    data = (tmp_path / "a.h5").read_bytes()
    (tmp_path / "a.h5").write_bytes(data.replace(struct.pack("<q", 1234), struct.pack("<q", 2**50)))
    with pytest.raises(xp.StorageError, match=r"a\.h5"):
        xp.from_hdf5(tmp_path / "a.h5", "a")


def test_huge_dataset_with_few_chunks_costs_only_those(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (10**8, 10**8), "f8", chunks=(64, 64), compression="gzip", fillvalue=2)[-1, -1] = 5
    np.testing.assert_array_equal(xp.from_hdf5(tmp_path / "a.h5", "a")[-1, -2:].compute(), [2, 5])


@pytest.mark.parametrize("options", [{"shuffle": True}, {"compression": "gzip"}])
def test_partial_chunks_that_are_left_unfiltered(tmp_path, options):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((5, 4))
    if not hasattr(library := ctypes.CDLL(h5py.h5p.__file__), "H5Pset_chunk_opts"):
        pytest.skip("h5py's own copy of HDF5 is out of reach")
    assert library.H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) == 0
    properties.set_shuffle() if "shuffle" in options else properties.set_deflate(1)
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(VALUES.shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"a", h5py.h5t.NATIVE_DOUBLE, space, properties))[...] = VALUES
    assert_reads(open_hdf5(tmp_path / "a.h5", "a"), VALUES)


def test_compact_dataset(tmp_path):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_layout(h5py.h5d.COMPACT)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=VALUES, dcpl=properties)
    assert_reads(open_hdf5(tmp_path / "a.h5", "a"), VALUES)


@pytest.mark.parametrize("opener", [h5py.File, netCDF4.Dataset])
@pytest.mark.parametrize("replaced_first", [False, True])
@replaces_open_files
def test_open_variable_stays_that_of_its_file_when_another_takes_the_name(tmp_path, opener, replaced_first):
    write(tmp_path / "a.h5")
    write(tmp_path / "new.h5", VALUES + 1)
    with opener(tmp_path / "a.h5") as file:
        reader = None if replaced_first else reader_for(file["a"])
        os.replace(tmp_path / "new.h5", tmp_path / "a.h5")
        with opener(tmp_path / "a.h5"):
            assert_reads(reader or reader_for(file["a"]), VALUES)


def test_values_that_are_not_yet_flushed_are_read(tmp_path):
    write(tmp_path / "a.h5")
    reader = open_hdf5(tmp_path / "a.h5", "a")
    assert_reads(reader, VALUES)
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        (dataset := file["a"])[...] = VALUES + 1
        assert_reads(reader, dataset[...])
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("x", 10)
        (variable := file.createVariable("a", "f8", ("x",), zlib=True))[:] = 1
        file.sync()
        reader, variable[:] = reader_for(variable), 2
        assert reader.read(whole((10,))).tolist() == [2] * 10


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="counts descriptors")
def test_no_file_stays_open(tmp_path):
    for number in range(30):
        write(tmp_path / f"{number}.h5")
    before = len(os.listdir("/dev/fd"))
    readers = [open_hdf5(path, "a") for path in tmp_path.iterdir()]
    blocks = [reader.read(whole(VALUES.shape)) for reader in readers]
    assert len(blocks) == 30 and len(os.listdir("/dev/fd")) <= before
