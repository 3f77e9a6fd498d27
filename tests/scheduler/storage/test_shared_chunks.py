"""Separate writes into regions that share a stored chunk."""

from concurrent.futures import ThreadPoolExecutor

import numcodecs
import numpy as np
import pytest
import zarr

import lazyops as xp
from lazyops_scheduler.storage.formats.zarr.chunk_format import ChunkFormat
from tests.systems import needs_modes, replaces_open_files


@pytest.mark.parametrize("layout", [{"chunks": (8,)}, {"chunks": (2,), "shards": (8,)}])
@pytest.mark.parametrize("stored", [False, True])
@replaces_open_files
def test_a_write_that_comes_between_the_read_and_the_write_of_another_is_kept(tmp_path, monkeypatch, layout, stored):
    target, encode = zarr.create_array(tmp_path, shape=(8,), dtype="f8", **layout), ChunkFormat.encode
    target[...] = stored

    def interrupted(*arguments):
        monkeypatch.undo()
        xp.to_zarr(xp.full(3, 3.0), tmp_path, region=(slice(5, 8),), scheduler="sync")
        return encode(*arguments)

    monkeypatch.setattr(ChunkFormat, "encode", interrupted)
    xp.to_zarr(xp.full(3, 2.0), tmp_path, region=(slice(0, 3),), scheduler="sync")
    np.testing.assert_array_equal(target[...], [2, 2, 2, stored, stored, 3, 3, 3])
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("compressor", [numcodecs.Zstd(), numcodecs.BZ2()], ids=repr)
def test_writes_at_once_lose_nothing(tmp_path, compressor):
    target = zarr.create_array(tmp_path, shape=(32,), chunks=(32,), dtype="f8", zarr_format=2, compressors=compressor)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda at: xp.to_zarr(xp.ones(1), tmp_path, region=(slice(at, at + 1),)), range(32)))
    np.testing.assert_array_equal(target[...], 1)


@needs_modes
def test_chunks_that_are_replaced_in_place_stay_private(tmp_path):
    zarr.create_array(tmp_path, data=np.ones(4), chunks=(2,))
    for chunk in (tmp_path / "c").iterdir():
        chunk.chmod(0o600)
    xp.to_zarr(xp.zeros(3), tmp_path, region=slice(0, 3))
    assert [chunk.stat().st_mode & 0o777 for chunk in (tmp_path / "c").iterdir()] == [0o600, 0o600]
