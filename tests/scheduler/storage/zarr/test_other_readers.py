"""What `to_zarr` writes, as other libraries read it."""

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, ZstdCodec

import lazyops as xp

VALUES = np.arange(35).reshape(5, 7) % 3
LAYOUTS = {
    "default": {},
    "raw": {"compressors": None},
    "blosc": {"compressors": BloscCodec()},
    "gzip": {"compressors": GzipCodec()},
    "crc32c": {"compressors": [ZstdCodec(), Crc32cCodec()]},
    "shards": {"shards": (4, 8)},
    "index first": {"shards": {"shape": (4, 8), "index_location": "start"}},
    "v2": {"zarr_format": 2},
    "v2 raw": {"zarr_format": 2, "compressors": None},
    "v2 blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "v2 zlib": {"zarr_format": 2, "compressors": numcodecs.Zlib()},
}


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [*((layout, "f4") for layout in LAYOUTS), *((v, dtype) for v in ("default", "v2") for dtype in ("?", "i2", "c16"))],
)
def test_zarr_xarray_and_tensorstore_read_the_same(tmp_path, layout, dtype):
    values, options = VALUES.astype(dtype), LAYOUTS[layout]
    xp.to_zarr(values, tmp_path, path="v", chunks=(2, 4), dimension_names=["y", "x"], **options)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "v")[...], values, strict=True)
    variable = xr.open_zarr(tmp_path, consolidated=False, chunks=None).v
    assert variable.dims == ("y", "x")
    np.testing.assert_array_equal(variable.values, values, strict=True)
    spec = {"driver": "zarr" if "v2" in layout else "zarr3", "kvstore": f"{(tmp_path / 'v').as_uri()}/"}
    opened = pytest.importorskip("tensorstore").open(spec).result()
    np.testing.assert_array_equal(opened.read().result(), values, strict=True)


def test_format_2_keeps_a_given_fill_value_and_its_checksums(tmp_path):
    xp.to_zarr(np.random.default_rng(0).integers(256, size=99, dtype="u1"), tmp_path, zarr_format=2, fill_value=9)
    assert zarr.open_array(tmp_path).fill_value == 9
    stored = bytearray((tmp_path / "0").read_bytes())
    stored[50] ^= 1
    (tmp_path / "0").write_bytes(stored)
    with pytest.raises(xp.StorageError, match="checksum"):
        xp.from_zarr(tmp_path).compute()


def test_format_2_needs_a_name_for_each_axis(tmp_path):
    with pytest.raises(ValueError, match="a name for each axis"):
        xp.to_zarr(VALUES, tmp_path, zarr_format=2, dimension_names=["y", None])


@pytest.fixture
def repository(tmp_path):
    icechunk = pytest.importorskip("icechunk")
    return icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path)))


@pytest.mark.parametrize("path", [None, "ocean/salt"])
def test_icechunk_session_publishes_by_its_own_commit(repository, path):
    def published():
        return xp.from_zarr(repository.readonly_session("main").store, path=path).compute()

    session = repository.writable_session("main")
    xp.to_zarr(VALUES, session.store, path=path, chunks=(2, 4))
    with pytest.raises(xp.StorageError):
        published()
    session.commit("first")
    session = repository.writable_session("main")
    xp.to_zarr(xp.from_zarr(session.store, path=path).T / 2, session.store, path=path, chunks=7, overwrite=True)
    np.testing.assert_array_equal(published(), VALUES)
    session.commit("second")
    np.testing.assert_array_equal(published(), VALUES.T / 2)
    keys = zarr.core.sync.collect_aiterator(session.store.list())
    assert sorted(key for key in keys if "/c/" in f"/{key}" or "lazyops" in key) == [f"{path or ''}/c/0/0".lstrip("/")]


def test_failed_write_leaves_an_icechunk_session_as_it_was(repository):
    session = repository.writable_session("main")
    xp.to_zarr(VALUES, session.store, path="a")
    failing = xp.map_blocks(lambda block: 1 // 0, xp.ones(4), dtype=float)
    for path in "ab":
        with pytest.raises(ZeroDivisionError):
            xp.to_zarr(failing, session.store, path=path, overwrite=True)
    group = zarr.open_group(session.store, mode="r")
    assert list(group) == ["a"]
    np.testing.assert_array_equal(group["a"][...], VALUES)
