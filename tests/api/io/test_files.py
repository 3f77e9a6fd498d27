import os

import h5py
import numpy as np
import pytest
import zarr
from zarr.codecs import GzipCodec

import lazyops as xp
from lazyops_scheduler.errors import DTypeError, MemoryBudgetError, ShapeError, StorageError
from tests.scheduler.storage.s3 import bucket, s3, s3_options  # noqa: F401
from tests.scheduler.storage.support import sample, tree
from tests.systems import needs_links

VALUES = sample((12, 12))
FORMATS = {
    "zarr": (xp.to_zarr, xp.from_zarr),
    "npy": (xp.to_npy, xp.from_npy),
    "hdf5": (lambda x, path, **more: xp.to_hdf5(x, path, "a", **more), lambda path: xp.from_hdf5(path, "a")),
}
every_format = pytest.mark.parametrize(("save", "load"), FORMATS.values(), ids=FORMATS)


def lazy(values=VALUES, chunks=5):
    return xp.from_array(values, chunks=chunks)


def assert_same(x, expected):
    np.testing.assert_array_equal(np.asarray(x), expected, strict=True)


@every_format
@pytest.mark.parametrize("values", [VALUES, sample((), "f4"), sample((0, 3), "i2"), sample(9, "?")], ids=np.shape)
def test_round_trip(tmp_path, save, load, values):
    save(lazy(values), tmp_path / "a")
    assert_same(load(tmp_path / "a"), values)


@every_format
def test_ragged_chunks_reductions_and_unknown_lengths_are_written(tmp_path, save, load):
    x = lazy(chunks=((1, 8, 3), (7, 0, 5)))
    cases = [(x, VALUES), (xp.max(x, axis=0), VALUES.max(axis=0)), (x[x > 50], VALUES[VALUES > 50])]
    for number, (result, expected) in enumerate(cases):
        save(result, tmp_path / str(number))
        assert_same(load(tmp_path / str(number)), expected)


@every_format
def test_signed_zeros_and_nan_payloads_survive(tmp_path, save, load):
    bits = np.array([1 << 63] * 2 + [0x7FF8_0000_0000_0ABC] * 2, "u8")
    save(lazy(bits.view("f8"), 2), tmp_path / "a")
    assert_same(load(tmp_path / "a").compute().view("u8"), bits)


@every_format
@needs_links
def test_overwriting_the_source_under_another_spelling(tmp_path, monkeypatch, save, load):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    save(lazy(), "é a")
    os.symlink("é a", "link")
    x = load("~/é a")
    with pytest.raises(StorageError, match="overwrite=True"):
        save(x.T + x, "link")
    save(x.T + x, "link", overwrite=True)
    assert_same(load("é a"), VALUES.T + VALUES)


@every_format
def test_overwriting_the_source(tmp_path, save, load):
    save(lazy(values := sample((400, 400)), 200), tmp_path / "a")
    x = load(tmp_path / "a")
    save(x.T + x, tmp_path / "a", overwrite=True)
    assert_same(load(tmp_path / "a"), values.T + values)


@every_format
def test_plan_that_cannot_fit_writes_nothing(tmp_path, save, load):
    with pytest.raises(MemoryBudgetError):
        save(xp.ones((2000, 2000)), tmp_path / "a", memory=1000)
    assert not tree(tmp_path)


@every_format
def test_corrupt_source_is_named_and_the_old_target_stays(tmp_path, save, load):
    xp.to_zarr(lazy(), tmp_path / "source")
    save(lazy(-VALUES), tmp_path / "a")
    (tmp_path / "source/c/2/1").write_bytes(b"damaged")
    before = tree(tmp_path)
    with pytest.raises(StorageError, match=r"source.c[/\\]2[/\\]1"):
        save(xp.from_zarr(tmp_path / "source", chunks=5), tmp_path / "a", overwrite=True)
    assert tree(tmp_path) == before


def test_worker_processes_write_every_format(tmp_path):
    distributed = pytest.importorskip("distributed")
    np.save(tmp_path / "source.npy", VALUES)
    x = xp.from_npy(tmp_path / "source.npy", chunks=5)
    with distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        for name, (save, load) in FORMATS.items():
            save(x + 1, tmp_path / name)
            assert_same(load(tmp_path / name) * 2, (VALUES + 1) * 2)


def test_zarr_options_reach_the_store(tmp_path):
    options = {"chunks": (4, 20), "shards": (8, 20), "fill_value": -1, "dimension_names": ("y", "x")}
    xp.to_zarr(lazy(), tmp_path, path="g/a", compressors=GzipCodec(), attributes={"units": "°C"}, **options)
    stored = zarr.open_group(tmp_path)["g/a"]
    assert (stored.chunks, stored.shards, stored.fill_value) == ((4, 20), (8, 20), -1)
    assert (stored.compressors, dict(stored.attrs)) == ((GzipCodec(),), {"units": "°C"})
    assert stored.metadata.dimension_names == ("y", "x")
    assert_same(stored[...], VALUES)
    assert_same(xp.from_zarr(tmp_path, path="g/a"), VALUES)


def test_zarr_chunks_follow_the_array_unless_given(tmp_path):
    xp.to_zarr(lazy(chunks=(5, 7)), tmp_path / "a", zarr_format=2)
    xp.to_zarr(lazy(chunks=(5, 7)), tmp_path / "b", chunks={1: -1})
    assert zarr.open_array(tmp_path / "a", zarr_format=2).chunks == (5, 7)
    assert zarr.open_array(tmp_path / "b").chunks == (5, 12)


def test_bad_zarr_options_write_nothing(tmp_path):
    for options in {"chunks": 5, "shards": 7}, {"attributes": {"a": object()}}, {"zarr_format": 4}, {"memry": 1}:
        with pytest.raises((TypeError, ValueError)):
            xp.to_zarr(lazy(), tmp_path / "a", **options)
    assert not tree(tmp_path)


def test_automatic_chunks_align_with_the_storage(tmp_path):
    zarr.create_array(tmp_path / "a", shape=(90_000, 7000), chunks=(300, 70), dtype="f8")
    rows, columns = xp.from_zarr(tmp_path / "a").chunks
    assert len(rows) > 1
    assert rows[0] % 300 == columns[0] % 70 == 0


def test_region_is_filled_as_if_all_reads_came_first(tmp_path):
    xp.to_zarr(lazy(), tmp_path / "a")
    expected = VALUES.copy()
    expected[3:, 1:8] = VALUES[:9, :7]
    xp.to_zarr(xp.from_zarr(tmp_path / "a", chunks=2)[:9, :7], tmp_path / "a", region=np.s_[3:, 1:8], scheduler="sync")
    assert_same(xp.from_zarr(tmp_path / "a"), expected)


def test_region_that_does_not_fit_is_refused_before_writing(tmp_path):
    xp.to_zarr(lazy(VALUES.astype("f4")), tmp_path / "a")
    before, rows = tree(tmp_path), slice(0, 2)
    with pytest.raises(ShapeError, match=r"\(2, 12\).*\(3, 12\)"):
        xp.to_zarr(xp.ones((3, 12), dtype=xp.float32), tmp_path / "a", region=rows)
    with pytest.raises(DTypeError, match="astype"):
        xp.to_zarr(xp.ones((2, 12)), tmp_path / "a", region=rows)
    with pytest.raises(ValueError, match="overwrite"):
        xp.to_zarr(xp.ones((2, 12)), tmp_path / "a", overwrite=True, region=rows)
    with pytest.raises(StorageError, match="does not exist"):
        xp.to_zarr(xp.ones((2, 12)), tmp_path / "b", region=rows)
    with pytest.raises(TypeError, match="open array"):
        xp.to_zarr(lazy(), zarr.open_array(tmp_path / "a"), overwrite=True)
    assert tree(tmp_path) == before


def test_several_npy_files_stack(tmp_path):
    paths = [tmp_path / f"{number}.npy" for number in range(3)]
    for path, row in zip(paths, VALUES, strict=False):
        np.save(path, row)
    assert_same(xp.from_npy(paths, chunks=5), VALUES[:3])
    np.save(paths[2], VALUES)
    with pytest.raises(ShapeError, match=r"0\.npy.*2\.npy"):
        xp.from_npy(paths)
    with pytest.raises(ValueError, match="empty"):
        xp.from_npy([])


def test_hdf5_options_reach_the_file_beside_its_source(tmp_path):
    xp.to_hdf5(lazy(), tmp_path / "a.h5", "raw")
    options = {"chunks": (4, 6), "compression": "gzip", "attributes": {"units": "K"}}
    xp.to_hdf5(-xp.from_hdf5(tmp_path / "a.h5", "raw"), tmp_path / "a.h5", "g/negated", **options)
    with h5py.File(tmp_path / "a.h5") as file:
        stored = file["g/negated"]
        assert (stored.chunks, stored.compression, dict(stored.attrs)) == tuple(options.values())
        assert_same(stored, -VALUES)
        assert_same(file["raw"], VALUES)


def test_s3_array_is_written_and_overwritten_from_itself(request):
    url, options = f"{request.getfixturevalue('bucket')}/é a.zarr", request.getfixturevalue("s3_options")
    xp.to_zarr(lazy(chunks=6), url, storage_options=options)
    x = xp.from_zarr(url, chunks=6, storage_options=options)
    xp.to_zarr(x.T - x, url, overwrite=True, storage_options=options)
    assert_same(zarr.open_array(url, mode="r", storage_options=options)[...], VALUES.T - VALUES)


def test_stored_dtype_is_spelled_as_numpy_spells_it(tmp_path):
    xp.to_zarr(xp.ones(3), tmp_path / "ones")
    assert repr(xp.from_zarr(tmp_path / "ones").dtype) == "dtype('float64')"


@pytest.mark.parametrize(
    "options",
    [{}, {"zarr_format": 2}, {"shards": 400_000}, *({"compressors": zarr.codecs.ZstdCodec(level=n)} for n in (-5, 9))],
)
def test_large_zstd_chunks_read_back_through_zarr_python(tmp_path, options):
    values = np.random.default_rng(0).integers(1000, size=450_000)
    xp.to_zarr(xp.asarray(values), tmp_path / "a", chunks=200_000, **options)
    stored = zarr.open_array(tmp_path / "a")
    np.testing.assert_array_equal(stored[...], values)
    np.testing.assert_array_equal(xp.from_zarr(tmp_path / "a").compute(), values)
    assert stored.nbytes_stored() < values.nbytes * 0.7
