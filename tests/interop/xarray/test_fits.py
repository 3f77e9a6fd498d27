"""`polyfit` gives what it gives in memory, and without gaps to skip it is one sweep."""

import numpy as np
import pytest
import xarray as xr
import zarr

import lazyops as xp

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize(("length", "degree"), [(50, 0), (50, 3), (3, 2), (2, 3)])
def test_coefficients_and_residuals(length, degree, skipna):
    values = np.random.default_rng(0).normal(size=(4, length, 3)).astype("f4")
    if skipna:
        values[0], values[1, 0, :2] = np.nan, np.nan
    t = xr.DataArray(values, {"time": np.arange(length) ** 1.5}, ("y", "time", "x"))
    lazy = t.chunk(time=7, y=(1, 3), chunked_array_type="lazyops")
    got, expected = (each.polyfit("time", degree, skipna=skipna, full=True) for each in (lazy, t))
    xr.testing.assert_allclose(got.compute(), expected, atol=1e-9)


@pytest.mark.parametrize(("degree", "start"), [(0, 0), (1, 0), (5, 0), (1, 2000), (3, 2000)])
def test_lines_with_gaps_of_every_size(degree, start):
    rng = np.random.default_rng(degree)
    values = rng.normal(size=(60, 120)) + 280
    values[:, :60][rng.random((60, 60)) < np.linspace(0, 1, 60)] = np.nan
    values[:, 60:][np.triu(np.ones((60, 60), bool))] = np.nan  # These keep only their ends, so they fit badly.
    t = xr.DataArray(values, {"time": np.arange(60.0) + start}, ("time", "x"))
    lazy = t.chunk(time=25, x=50, chunked_array_type="lazyops")
    got, expected = (each.polyfit("time", degree, skipna=True, full=True) for each in (lazy, t))
    xr.testing.assert_allclose(got.compute(), expected, rtol=1e-5, atol=1e-9)


def test_a_gap_that_is_not_skipped_spoils_only_its_own_line():
    t = xr.DataArray([[1, 1], [np.nan, 3], [3, 5]], {"time": [0, 1, 2]}, ("time", "x"))
    got = t.chunk(time=2, chunked_array_type="lazyops").polyfit("time", 1, skipna=False)
    np.testing.assert_allclose(got.polyfit_coefficients, [[np.nan, 2], [np.nan, 1]])


def test_a_trend_reads_its_source_once_and_spills_nothing(tmp_path):
    x = xp.from_zarr(zarr.create_array(tmp_path, shape=(40_000, 200, 300), chunks=(20, 200, 300), dtype="f4"))
    t = xr.DataArray(x, {"time": np.arange(len(x))}, ("time", "y", "x"))
    plan = xp.explain(t.polyfit("time", 2, skipna=False).polyfit_coefficients.data, memory="4GB", num_workers=64)
    assert plan.bytes_read < 1.01 * x.nbytes
    assert "spill" not in str(plan)
    assert max(stage.tasks for stage in plan.stages) >= 64
