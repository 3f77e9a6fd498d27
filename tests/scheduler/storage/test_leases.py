import os
import sys
import threading

import dask
import numpy as np
import pytest
import zarr

import lazyops as xp
from lazyops_scheduler.storage.chunks import leases, raw

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="leases are Linux's")
VALUES = np.arange(2.0**19).reshape(2, -1)


@pytest.fixture
def mappings(monkeypatch):
    made = []
    monkeypatch.setattr(raw, "leased", lambda *args: made.append((pages := leases.leased(*args)) is not None) or pages)
    with dask.config.set({"lazyops.block-size": "chunks", "lazyops.remember": False}):
        yield made


def test_writer_waits_until_the_mapping_ends(tmp_path):
    VALUES.tofile(path := tmp_path / "a")
    with leases.leasing(True), open(path, "rb", buffering=0) as file:
        pages = leases.leased(file, 0, VALUES.nbytes)
    (truncating := threading.Thread(target=os.truncate, args=(path, 0))).start()
    truncating.join(0.2)
    np.testing.assert_array_equal(pages.view(float), VALUES.ravel())
    del pages
    truncating.join()
    assert path.stat().st_size == 0


def test_file_that_is_open_for_writing_is_not_mapped(tmp_path):
    VALUES.tofile(path := tmp_path / "a")
    with leases.leasing(True), open(path, "r+b"), open(path, "rb", buffering=0) as file:
        assert leases.leased(file, 0, VALUES.nbytes) is None


def test_only_tasks_that_cannot_wait_for_their_own_sources_map_them(mappings, tmp_path):
    stored = zarr.create_array(tmp_path, data=VALUES, chunks=(1, 2**18), compressors=None)
    x = xp.from_zarr(tmp_path, chunks=stored.chunks)
    assert x.sum().compute() == VALUES.sum()
    assert mappings == [True, True]
    mappings.clear()
    assert x.map_blocks(lambda block: np.negative(block), dtype=float).sum().compute() == -VALUES.sum()
    xp.store(x + 1, stored)
    assert mappings and not any(mappings)
    np.testing.assert_array_equal(stored[...], VALUES + 1)
