"""Jobs from S3 to S3, with S3 for scratch, through a link that delays, refuses and cuts off requests."""

import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
import zarr

import lazyops as xp
from lazyops_scheduler.runtime import backends
from tests.cluster.support import IMPATIENT, in_process, kill, killer, mortal_workers, retire, wait_until
from tests.oracle import assert_same
from tests.scheduler.storage.link import CUT, DROP, link, running_link  # noqa: F401
from tests.scheduler.storage.s3 import bucket, s3, s3_options  # noqa: F401

# ruff: noqa: F811
BUDGET = 40_000_000


@pytest.fixture
def scratch(bucket, link):
    with dask.config.set(
        {"lazyops.spill-directory": f"{bucket}/scratch", "lazyops.spill-storage-options": link.options}
    ):
        yield lambda method: [
            r for r in link.requests if r.method == method and "/scratch/" in r.path and "/c." in r.path
        ]


def measuring():
    """Return a function that gives a process's peak memory, and can restart it. It is local, to be pickled by value."""

    def peak(restart):
        if restart:
            with open("/proc/self/clear_refs", "w") as file:
                file.write("5")
        with open("/proc/self/status") as status:
            return int(next(line for line in status if line.startswith("VmHWM")).split()[1]) * 1024

    return peak


def is_unlucky(request):
    return zlib.crc32(request.path.encode()) % 3 == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_rechunk_is_exact_within_its_budget_and_survives_a_killed_worker(
    bucket, link, s3, s3_options, scratch, tmp_path
):
    values = np.arange(2048 * 4096).reshape(2048, 4096)
    zarr.create_array(f"{bucket}/rows", data=values, chunks=(64, 4096), storage_options=s3_options)
    rows = xp.from_zarr(f"{bucket}/rows", storage_options=link.options)
    run = {"storage_options": link.options, "chunks": (2048, 64), "memory": BUDGET}
    with mortal_workers() as client:
        # So that every worker has loaded the libraries, which the budget leaves out.
        small = rows[:128].rechunk((64, 2048))
        xp.to_zarr(small, f"{bucket}/small", storage_options=link.options, num_workers=8)
        client.register_plugin(killer(tmp_path / "killed", "copy", after=1))
        before = client.run(measuring(), True)
        link.delay = 0.02
        link.fail_once(503, 429, DROP, 500, where=is_unlucky)
        link.fault = cutting(link.fault)
        xp.to_zarr(rows, f"{bucket}/columns", **run)
        peaks = client.run(measuring(), False, on_error="ignore")
    assert (tmp_path / "killed").exists()
    assert_same(zarr.open_array(f"{bucket}/columns", mode="r", storage_options=s3_options)[...], values)
    (survivor,) = before.keys() & peaks.keys()
    assert peaks[survivor] - before[survivor] <= BUDGET < values.nbytes
    assert scratch("PUT") and scratch("GET") and not s3.find(f"{bucket}/scratch")


@pytest.mark.parametrize("leave", [kill, retire])
@pytest.mark.parametrize(("method", "after"), [("GET", 24), ("PUT", 4), ("PUT", 24)])
def test_worker_that_leaves_a_rechunk_repeats_at_most_half_of_the_requests(
    bucket, link, s3_options, monkeypatch, leave, method, after
):
    monkeypatch.setattr(backends, "shares_temporary_folder", lambda *_: False)
    values = np.arange(2048 * 2048).reshape(2048, 2048)
    stored = {"storage_options": s3_options, "compressors": None}
    zarr.create_array(f"{bucket}/rows", data=values, chunks=(64, 2048), **stored)
    rows = xp.from_zarr(f"{bucket}/rows", storage_options=link.options)
    run = {"storage_options": link.options, "compressors": None, "chunks": (2048, 64), "memory": "28MB"}
    link.delay = 0.05

    def leave_when_due():
        wait_until(lambda: len(link.chunk_requests(method)) >= after)
        leave(client)

    with dask.config.set(IMPATIENT), in_process(3) as client, ThreadPoolExecutor(1) as pool:
        leaving = pool.submit(leave_when_due)
        xp.to_zarr(rows, f"{bucket}/columns", **run)
        leaving.result()
    assert_same(zarr.open_array(f"{bucket}/columns", mode="r", storage_options=s3_options)[...], values)
    assert 64 <= len(link.chunk_requests("GET") + link.chunk_requests("PUT")) <= 64 * 1.5


def cutting(fault):
    """Return the same faults, but with reads that are cut short in the place of some."""
    return lambda request: CUT if (found := fault(request)) == 500 and request.method == "GET" else found


def test_workers_ask_for_chunks_ahead_and_once(bucket, link, s3_options):
    values = np.arange(32 * 100.0).reshape(32, 100)
    zarr.create_array(f"{bucket}/a", data=values, chunks=(1, 100), storage_options=s3_options)
    x, link.delay = xp.from_zarr(f"{bucket}/a", storage_options=link.options), 0.3
    with in_process(2):
        assert_same(xp.sum(x, axis=0).compute(), values.sum(axis=0))
    assert len(link.chunk_requests()) == 32 and link.most_waiting >= 16


def test_variables_of_a_dataset_are_asked_for_together(bucket, link, s3_options):
    xr = pytest.importorskip("xarray")
    values = np.arange(8 * 100.0).reshape(8, 100)
    dataset = xr.Dataset({name: (("time", "x"), values + at) for at, name in enumerate("pqrstu")})
    packed = {"chunks": (2, 100), "dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}
    dataset.to_zarr(f"{bucket}/d", encoding=dict.fromkeys(dataset, packed), storage_options=s3_options)
    opened = xr.open_zarr(f"{bucket}/d", chunked_array_type="lazyops", storage_options=link.options)
    link.reset()
    link.delay, asked = 0.3, []
    link.fault = lambda request: (
        asked.append(time.monotonic()) if request.method == "GET" and request.is_chunk else None
    )
    xr.testing.assert_equal(opened.sum("time").compute(num_workers=2), dataset.sum("time"))
    assert len(asked) == 24 and max(asked) - min(asked) < link.delay


def test_threads_spill_to_an_object_store_and_ask_for_pieces_together(bucket, link, s3, scratch, tmp_path):
    link.delay = 0.05
    rows = xp.map_blocks(np.negative, xp.reshape(xp.arange(2**20), (1024, 1024)).rechunk((16, -1)), dtype=np.int64)
    xp.to_zarr(rows, tmp_path / "a.zarr", chunks=(-1, 16), compressors=None, memory="12MB", num_workers=1)
    assert_same(zarr.open_array(tmp_path / "a.zarr")[...], -np.arange(2**20).reshape(1024, 1024))
    assert scratch("GET") and link.most_waiting >= 3
    assert not s3.find(f"{bucket}/scratch")


def test_bucket_that_refuses_spills_is_found_before_anything_is_written(link, scratch, tmp_path):
    link.fault = lambda request: 403
    with pytest.raises(xp.StorageError, match=r"cannot spill.*spill-storage-options"):
        xp.to_zarr(xp.sort(-xp.arange(2**22)), tmp_path / "out.zarr", chunks=2**16, memory="24MB")
    assert not any(tmp_path.iterdir())
