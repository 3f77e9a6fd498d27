"""Footprints against the kernel's own count of resident memory."""

import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

from lazyops_scheduler.geometry.grids import extents, whole
from lazyops_scheduler.storage import Intent, NewNpy, NewZarr, open_hdf5, open_npy, open_zarr, reader_for
from lazyops_scheduler.storage.chunks.pages import return_free_memory
from tests.scheduler.storage.support import sample

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
SHAPE, CHUNKS = (4000, 1000), (1000, 1000)
NOISE = 2**22  # An allocation may end in a huge page at either side.
REGIONS = [whole(CHUNKS), (range(500, 1500), range(1000)), (range(4000), range(7, 8))]


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith(field)).split()[1]) * 1024


def peak_added(action):
    action()
    return_free_memory()
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    action()
    return resident("VmHWM") - before


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, values = tmp_path_factory.mktemp("large"), sample(SHAPE)
    np.save(folder / "a.npy", values)
    zarr.create_array(folder / "raw", data=values, chunks=CHUNKS, compressors=None)
    zarr.create_array(folder / "zstd", data=values, chunks=CHUNKS)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("a", data=values, chunks=CHUNKS)
    return folder


@pytest.mark.parametrize("region", REGIONS, ids=["chunk", "straddling", "column"])
@pytest.mark.parametrize(
    "open_in",
    [
        lambda folder: open_npy(folder / "a.npy"),
        lambda folder: open_zarr(folder / "raw"),
        lambda folder: open_zarr(folder / "zstd"),
        lambda folder: open_hdf5(folder / "a.h5", "a"),
        lambda folder: reader_for(np.load(folder / "a.npy", mmap_mode="r")),
    ],
    ids=["npy", "raw", "zstd", "hdf5", "memmap"],
)
def test_read_stays_within_its_footprint(folder, open_in, region):
    reader = open_in(folder)
    for _ in range(2):  # The compiler, which enough reading loads, is outside any budget.
        reader.read(region)
    assert peak_added(lambda: reader.read(region).sum()) <= reader.footprint(extents(region)) + NOISE


def test_memmap_pages_are_given_back(folder):
    reader = reader_for(np.load(folder / "a.npy", mmap_mode="r"))
    before = resident("RssFile") + resident("RssShmem")
    reader.read(REGIONS[2])
    assert resident("RssFile") + resident("RssShmem") - before < NOISE


def test_writes_stay_within_their_footprints(tmp_path):
    values = sample(SHAPE)
    jobs = [
        (NewZarr(tmp_path / "a", SHAPE, values.dtype, CHUNKS, Intent()), REGIONS[0], values[::4]),
        (NewNpy(tmp_path / "b", SHAPE, values.dtype, Intent()), REGIONS[0], values[::4]),
        (NewNpy(tmp_path / "c", SHAPE, values.dtype, Intent()), REGIONS[2], values[:, :1]),
    ]
    for writer, region, data in jobs:
        writer.begin()
        assert peak_added(lambda: writer.write(region, data)) <= writer.footprint(data.shape) + NOISE  # noqa: B023
        writer.abort()
