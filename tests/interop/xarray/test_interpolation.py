"""`interp` along one dimension and `interpolate_na` give what they give in memory."""

import numpy as np
import pytest
import xarray as xr

import lazyops as xp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
TIMES = xr.date_range("2001", periods=400, freq="6h").delete(range(10, 200, 3))


def field(dtype="f4"):
    rng = np.random.default_rng(0)
    values = (100 * rng.normal(size=(14, len(TIMES), 15))).astype(dtype)
    if values.dtype.kind == "f":
        values[rng.random(values.shape) < np.linspace(0, 1, 15)] = np.nan
        values[0][values[0] > 90], values[0][values[0] < -120] = np.inf, -np.inf
    coords = {"time": TIMES, "y": np.arange(14.0) ** 2, "x": np.arange(15)}
    return xr.DataArray(values, coords, ("y", "time", "x"), name="t", attrs={"units": "K"})


def lazily(array, dim):
    return array.chunk({"time": 100, "y": (1, 13), dim: -1}, chunked_array_type="lazyops")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "options",
    [
        {"dim": "time"},
        {"dim": "time", "max_gap": "1D", "limit": 2},
        {"dim": "time", "max_gap": 3, "use_coordinate": False, "keep_attrs": False},
        {"dim": "y", "max_gap": 40.0},
        {"dim": "x", "limit": 1},
    ],
)
def test_gaps_are_filled_in_one_call(dtype, options):
    for t in (field(dtype), field(dtype).transpose("x", "y", "time")[:, ::-1].assign_coords(y=field().y)):
        got = lazily(t, options["dim"]).interpolate_na(**options)
        assert "interpolate_na" in str(xp.explain(got.data)) and "gufunc" not in str(xp.explain(got.data))
        assert got.dtype == dtype
        xr.testing.assert_identical(got.compute(), t.interpolate_na(**options))


def test_other_ways_of_filling_gaps_are_xarrays_own():
    t = field()
    xr.testing.assert_identical(
        lazily(t, "y").interpolate_na("y", fill_value=0).compute(), t.interpolate_na("y", fill_value=0)
    )


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize(
    "options",
    [
        {"y": [-1, 0, 0.5, 4, 100.5, 169, 200, np.nan], "x": np.arange(14) + 0.3},
        {"time": xr.date_range("2000-12-31", periods=300, freq="9h"), "kwargs": {"fill_value": 7}},
        {"x": xr.DataArray([3.5, 1, 1], dims="station")},
        {"x": [2.25]},
    ],
)
def test_interpolation_along_dimensions_needs_no_whole_lines(dtype, method, options):
    t = field(dtype)[1:]
    got, expected = (each.interp(method=method, **options) for each in (t.chunk(5, chunked_array_type="lazyops"), t))
    expected = expected.astype("f4") if dtype == "f4" else expected  # xarray 2026.9 keeps it only for chunked arrays.
    assert "gufunc" not in str(xp.explain(got.data))
    assert (got.dtype, got.dims, got.attrs) == (expected.dtype, expected.dims, expected.attrs)
    xr.testing.assert_allclose(got.compute(), expected, atol=1e-4)
