"""xarray's `to_zarr` does only what an interrupted one has left, and never over other sources or expressions."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
import zarr

import lazyops as xp
from lazyops_scheduler.storage.formats.zarr.drafts import StoreDraft
from tests.cluster.support import in_process
from tests.scheduler.storage.s3 import bucket, s3, s3_options  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")
RESUME = {"chunkmanager_store_kwargs": {"resume": True}}
ROWS, NAMES = 6, "abc"


@pytest.fixture(autouse=True)
def _a_block_for_each_chunk():
    with dask.config.set({"lazyops.block-size": "chunks", "lazyops.remember": False}):
        yield


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path):
    if request.param == "folder":
        return {"store": str(tmp_path / "d.zarr")}
    return {"store": f"{request.getfixturevalue('bucket')}/d", "storage_options": request.getfixturevalue("s3_options")}


@pytest.fixture
def folder(tmp_path):
    values = np.arange(len(NAMES) * ROWS, dtype=float).reshape(-1, ROWS, 1).repeat(2, axis=2)
    source = xr.Dataset(
        {name: (("time", "x"), own) for name, own in zip(NAMES, values, strict=True)},
        {"time": xr.date_range("2000", periods=ROWS), "station": ("x", np.array(["one", "two"], object))},
    )
    source.to_zarr(tmp_path / "source.zarr", encoding={name: {"chunks": (1, 2)} for name in NAMES})
    (tmp_path / "calls").mkdir()
    return str(tmp_path)


def noted(block, folder):
    """Leave a file for each call, and stop as the file `stop` says. Every third chunk comes out empty."""
    if len(os.listdir(f"{folder}/calls")) >= 12 and os.path.exists(f"{folder}/stop"):
        if os.path.getsize(f"{folder}/stop"):
            os.kill(os.getpid(), signal.SIGKILL)
        raise ZeroDivisionError
    os.makedirs(f"{folder}/calls/{int(block[0, 0])}", exist_ok=True)
    return block if block[0, 0] % 3 else block * np.nan


def job(folder, factor=2):
    source = xr.open_zarr(f"{folder}/source.zarr", chunked_array_type="lazyops")
    made = {name: xp.map_blocks(noted, source[name].data, dtype=float, folder=folder) * factor for name in NAMES}
    return source.copy(data=made)


def assert_whole(place, folder, factor=2):
    source = xr.open_zarr(f"{folder}/source.zarr", chunks=None)
    xr.testing.assert_identical(xr.open_zarr(**place, chunks=None), source.where(source % 3 != 0) * factor)


def take_calls(folder):
    calls = os.listdir(f"{folder}/calls")
    for call in calls:
        os.rmdir(f"{folder}/calls/{call}")
    Path(folder, "stop").unlink(missing_ok=True)
    return set(map(int, calls))


def finished_in(keys):
    """Return the numbers of the chunks that are stored, or marked as empty."""
    parts = [key.removesuffix(".empty.partial").split("/")[-4:] for key in keys]
    return {NAMES.index(p[0]) * ROWS + int(p[2]) for p in parts if p[0] in tuple(NAMES) and p[1::2] == ["c", "0"]}


def keys_of(place):
    if "storage_options" in place:
        import s3fs

        return s3fs.S3FileSystem(**place["storage_options"], use_listings_cache=False).find(place["store"])
    return [path.as_posix() for path in Path(place["store"]).parent.glob("*d.zarr*/**/*") if path.is_file()]


def interrupt(labelled, folder, **options):
    Path(folder, "stop").touch()
    with dask.config.set({"lazyops.num-workers": 1}), pytest.raises(ZeroDivisionError):
        labelled.to_zarr(**options, **RESUME)
    return take_calls(folder)


KILLED = """
import contextlib, json, sys, dask
from tests.interop.xarray.test_resumed_writes import RESUME, in_process, job
dask.config.set({"lazyops.block-size": "chunks", "lazyops.remember": False, "lazyops.num-workers": 1})
with in_process(1) if sys.argv[3] == "cluster" else contextlib.nullcontext():
    job(sys.argv[1]).to_zarr(**json.loads(sys.argv[2]), **RESUME)
"""


@pytest.mark.parametrize("scheduler", ["threads", "cluster"])
def test_a_killed_write_does_only_what_is_missing(place, folder, scheduler):
    Path(folder, "stop").write_text("kill")
    command = [sys.executable, "-c", KILLED, folder, json.dumps(place), scheduler]
    assert subprocess.run(command, cwd=Path(__file__).parents[3], check=False).returncode != 0
    assert len(take_calls(folder)) == 12
    with pytest.raises((FileNotFoundError, ValueError)):
        xr.open_zarr(**place)
    finished = finished_in(keys_of(place))
    assert len(finished) >= 6
    with in_process(2) if scheduler == "cluster" else dask.config.set():
        job(folder).to_zarr(**place, **RESUME)
    assert take_calls(folder) == set(range(len(NAMES) * ROWS)) - finished
    assert_whole(place, folder)
    assert not [key for key in keys_of(place) if "partial" in key]


def test_a_change_is_refused_and_loses_nothing(place, folder):
    (old := xr.Dataset({"old": ("x", [1, 2])})).to_zarr(**place)
    interrupt(job(folder), folder, **place, mode="w")
    finished, packed = finished_in(keys_of(place)), job(folder)
    packed.a.encoding["scale_factor"] = 0.5
    for changed in job(folder, factor=3), job(folder).rename(a="z"), job(folder).drop_vars("b"), packed:
        with pytest.raises(xp.StorageError, match=r"cannot resume .* have changed"):
            changed.to_zarr(**place, mode="w", **RESUME)
    with pytest.raises(xp.StorageError, match=r"cannot resume .* have changed"):
        job(folder).to_zarr(**place, mode="w", encoding={"c": {"dtype": "f4"}}, **RESUME)
    zarr.open_array(f"{folder}/source.zarr/a")[1] = 100
    with pytest.raises(xp.StorageError, match=r"cannot resume .* have changed"):
        job(folder).to_zarr(**place, mode="w", **RESUME)
    xr.testing.assert_identical(xr.open_zarr(**place, chunks=None), old)
    assert finished_in(keys_of(place)) == finished != set()
    job(folder).to_zarr(**place, mode="w")
    assert_whole(place, folder)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_tree_resumes_in_the_same_process_with_its_eager_values_anew(folder, zarr_format):
    place = {"store": f"{folder}/d.zarr"}
    leaf = job(folder) if zarr_format == 3 else job(folder).drop_encoding()
    tree = xr.DataTree.from_dict({"/": xr.Dataset({"eager": ("y", [1.0, 2.0])}), "deep/leaf": leaf})
    interrupt(tree, folder, **place, zarr_format=zarr_format)
    tree["eager"].values[:] = np.nan
    tree.to_zarr(**place, zarr_format=zarr_format, **RESUME)
    assert len(take_calls(folder)) <= 6 + 2
    assert_whole({**place, "group": "deep/leaf"}, folder)
    assert xr.open_zarr(**place).eager.isnull().all()


def test_a_write_that_was_killed_without_resume_can_be_resumed(tmp_path, monkeypatch):
    array = xr.DataArray(xp.arange(8, chunks=2) + 1, dims="x")
    with monkeypatch.context() as patch, pytest.raises(xp.StorageError):
        patch.setattr("lazyops_scheduler.storage.publish.atomic.Draft.publish", lambda *_, **__: 1 // 0)
        patch.setattr("lazyops_scheduler.storage.publish.atomic.Draft.abandon", lambda draft: draft._unlock())
        array.to_zarr(tmp_path / "d")
    before = sorted(path.stat().st_ino for path in tmp_path.rglob("c/*"))
    array.to_zarr(tmp_path / "d", **RESUME)
    assert sorted(path.stat().st_ino for path in tmp_path.rglob("c/*")) == before and len(before) == 4
    assert xr.open_dataarray(tmp_path / "d", engine="zarr").values.tolist() == list(range(1, 9))


def test_a_replacement_that_is_cut_off_in_a_bucket_is_finished(bucket, s3_options, folder, monkeypatch):  # noqa: F811
    place = {"store": f"{bucket}/d", "storage_options": s3_options}
    xr.Dataset({"old": ("x", [1, 2])}).to_zarr(**place)
    with monkeypatch.context() as patch, pytest.raises(xp.StorageError):
        patch.setattr(StoreDraft, "_copy_chunks", lambda *_: 1 // 0)
        job(folder).to_zarr(**place, mode="w", **RESUME)
    take_calls(folder)
    job(folder).to_zarr(**place, mode="w", **RESUME)
    assert all(call % 3 == 0 for call in take_calls(folder))  # The marks of empty chunks had been removed.
    assert_whole(place, folder)


@pytest.mark.parametrize("options", [{"mode": "a"}, {"append_dim": "time"}, {"compute": False}, {"region": "auto"}])
def test_a_write_in_place_refuses_to_resume(folder, options):
    with pytest.raises(ValueError, match="can be resumed"):
        job(folder).to_zarr(f"{folder}/source.zarr", **options, **RESUME)
    assert not take_calls(folder)
