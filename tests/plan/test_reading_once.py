import functools
import itertools

import dask
import numpy as np
import pytest
import zarr

import lazyops as xp
from tests import whole_jobs
from tests.decodes import decoding
from tests.whole_jobs import BUDGET, JOBS, TABLE, VOLUME

IN_MEMORY = 0.15
"""`bytes_read` also counts small operands in memory, once for each block: at most this much of a store."""


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return whole_jobs.store_all(tmp_path_factory.mktemp("stores"))


@pytest.mark.parametrize("name", JOBS)
def test_job_makes_its_passes_and_no_scratch(name, paths):
    job = JOBS[name]
    plan, decoded = whole_jobs.check(job, paths, memory=BUDGET, num_workers=2)
    assert job.values.nbytes <= decoded <= job.passes * job.values.nbytes
    assert decoded <= plan.bytes_read <= decoded + IN_MEMORY * job.values.nbytes
    assert not any(stage.spilled_bytes for stage in plan.stages)


def test_source_that_fits_is_decoded_once_for_twenty_sweeps(paths):
    job = whole_jobs.Job(TABLE, functools.partial(whole_jobs.power_iteration, steps=20), 1)
    plan, decoded = whole_jobs.check(job, paths, memory="200MB", num_workers=2)
    assert decoded == TABLE.nbytes
    assert len(str(plan).splitlines()) < 20


def test_mask_that_keeps_its_order_reads_twice(paths, tmp_path):
    v = xp.from_zarr(paths[VOLUME.shape])
    with dask.config.set({"lazyops.chunk-size": "1MiB"}), decoding() as decoded:
        xp.to_zarr(v[v > 600], tmp_path / "out.zarr", memory=BUDGET, num_workers=2)
    assert decoded.nbytes <= 2 * VOLUME.nbytes
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out.zarr")[...], VOLUME[VOLUME > 600])


@pytest.mark.parametrize("wrap", [np.asarray, xp.asarray])
def test_mask_of_a_few_chunks_reads_only_those(wrap, paths):
    chosen = np.arange(len(TABLE)) < 8_000
    with decoding() as decoded:
        total = xp.from_zarr(paths[TABLE.shape])[wrap(chosen)].sum().compute()
    assert total == pytest.approx(TABLE[chosen].sum())
    assert decoded.nbytes == TABLE[chosen].nbytes


@pytest.mark.parametrize("step", [1, 3])
def test_maps_that_every_block_would_need_are_decoded_once_and_only_their_used_rows_kept(tmp_path, step):
    values = np.random.default_rng(0).random((120, 60, 200), "f4")
    x = xp.from_zarr(zarr.create_array(tmp_path, data=values, chunks=(1, 60, 200)))[:, 1::step]

    def above_their_days_median(m, x):
        limit = m.median(x[np.arange(120).reshape(10, 12).T], axis=1)
        return m.sum(x > m.concat([limit] * 10), axis=0)

    plan = xp.explain(above_their_days_median(xp, x), num_workers=2)
    assert f"keeps {dask.utils.format_bytes(x.nbytes)} in memory: it would be decoded 2 times" in str(plan)
    with decoding() as decoded:
        got = above_their_days_median(xp, x).compute(num_workers=2)
    assert decoded.nbytes == values.nbytes
    np.testing.assert_array_equal(got, above_their_days_median(np, values[:, 1::step]))


def test_no_file_of_many_is_stored_for_being_among_the_sampled_blocks(tmp_path):
    layout = {"shape": (64, 2**17), "dtype": "i2", "chunks": (4, 2**17), "compressors": zarr.codecs.GzipCodec()}
    files = [xp.from_zarr(zarr.create_array(tmp_path / str(number), **layout)) for number in range(40)]
    plan = xp.explain(xp.concat([file * 0.5 for file in files]).sum(axis=1), num_workers=2)
    assert len(plan.stages) == 1


@pytest.mark.parametrize("workers", [1, 2])
def test_reduction_by_day_is_not_repeated_for_each_year_that_takes_from_it(tmp_path, workers):
    values, days = np.random.default_rng(0).random((720, 2000), "f4"), np.arange(720) // 2 % 90
    x = xp.from_zarr(zarr.create_array(tmp_path, data=values, chunks=(6, 2000)))
    with dask.config.set({"lazyops.block-size": "256KiB"}):
        highest = xp.reshape(x, (4, 90, 2, -1)).max(axis=(0, 2))
        gaps = (highest[days] - x).max(axis=0)
        assert "a gather would reduce it 8.0 times" in str(xp.explain(gaps, num_workers=workers))
        got = gaps.compute(num_workers=workers)
    np.testing.assert_array_equal(got, (values.reshape(4, 90, 2, -1).max(axis=(0, 2))[days] - values).max(axis=0))


@pytest.mark.parametrize(("memory", "passes"), [("1GB", 1), ("20MB", 2)])
def test_selection_decodes_a_slow_codec_once_if_the_source_fits(tmp_path, memory, passes):
    values = np.random.default_rng(0).integers(0, 1000, (64, 200, 300), "i4")
    zarr.create_array(tmp_path, data=values, chunks=(2, 200, 300), compressors=zarr.codecs.GzipCodec(level=1))
    x = xp.from_zarr(tmp_path)
    with decoding() as decoded:
        selected = x[x > 990].compute(memory=memory, num_workers=2)
    np.testing.assert_array_equal(selected, values[values > 990])
    assert decoded.nbytes == pytest.approx(passes * values.nbytes, rel=0.05)


@pytest.mark.parametrize("memory", ["30MB", "50MB"])
@pytest.mark.parametrize("threshold", [900, 998])
def test_selection_from_another_array_decodes_it_about_once(tmp_path, memory, threshold):
    values = np.random.default_rng(0).integers(0, 1000, (2, 64, 200, 300), "i4")
    x, y = (xp.from_zarr(zarr.create_array(tmp_path / f"{n}", data=values[n], chunks=(2, 200, 300))) for n in (0, 1))
    with decoding() as decoded, xp.profile() as profile:
        selected = y[x > threshold].compute(memory=memory, num_workers=2)
    np.testing.assert_array_equal(selected, values[1][values[0] > threshold])
    assert decoded.nbytes <= 3.5 * x.nbytes
    assert "spill" not in str(profile)


def test_scans_of_slices_in_a_tight_budget_decode_no_more_than_planned(tmp_path):
    values = np.random.default_rng(0).random((8760, 30, 40), "f4")
    x = xp.from_zarr(zarr.create_array(tmp_path / "in.zarr", data=values, chunks=(720, 30, 40)))
    months = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]) * 24
    scans = [np.nancumsum(x[start:stop], axis=0) for start, stop in itertools.pairwise(months)]
    with xp.profile() as profiles, decoding() as decoded:
        xp.to_zarr(xp.concat(scans), tmp_path / "out.zarr", chunks=(720, 30, 40), memory="30MB", num_workers=2)
    assert decoded.nbytes <= 1.2 * profiles.bytes_read
