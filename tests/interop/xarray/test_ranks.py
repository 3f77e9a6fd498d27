"""Ranks, weighted quantiles and rolling medians are those of xarray in memory, with either engine."""

import dask
import numpy as np
import pytest
import xarray as xr

import lazyops as xp


@pytest.fixture(autouse=True, params=["interpreter", "llvm"])
def engine(request):
    with dask.config.set({"lazyops.kernel": request.param}):
        yield


def _both(dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 20, (40, 5, 9)).astype(dtype)
    if values.dtype.kind == "f":
        values[rng.random(values.shape) < 0.02] = np.nan
        values[:, 0, 0], values[:4, 1, 1] = np.nan, [0.0, -0.0, np.inf, -np.inf]
    eager = xr.DataArray(values, {"t": np.arange(40), "y": np.arange(5), "x": np.arange(9)}, name="v", attrs={"a": 1})
    return eager, eager.copy(data=xp.asarray(values, chunks=(13, 2, 9)))


def _assert_same(lazy, eager):
    assert isinstance(lazy.data, xp.Array)
    assert (lazy.dtype, lazy.name, lazy.attrs) == (eager.dtype, eager.name, eager.attrs)
    xr.testing.assert_allclose(lazy.compute(), eager, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4", "f8"])
def test_ranks(dtype):
    pytest.importorskip("bottleneck")
    eager, lazy = _both(dtype)
    for dim, pct in (("t", False), ("x", True)):
        _assert_same(lazy.rank(dim, pct=pct), eager.rank(dim, pct=pct))
    _assert_same(lazy[:, 1, 1].rank("t"), eager[:, 1, 1].rank("t"))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize("skipna", [True, False])
def test_weighted_quantiles(dtype, skipna):
    eager, lazy = _both(dtype)
    some_zero = (eager.t[3:] % 4) * (eager.y > 0)
    for weights, q, dim in ((some_zero, [0, 0.3, 1], "t"), (eager.x + 0.5, 0.9, ["t", "x"]), (some_zero, 0.5, None)):
        _assert_same(*(each.weighted(weights).quantile(q, dim=dim, skipna=skipna) for each in (lazy, eager)))
    with pytest.raises(ValueError, match="between 0 and 1"):
        lazy.weighted(some_zero).quantile(2)


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.usefixtures("without_numbagg")
def test_rolling_medians(dtype, center):
    pytest.importorskip("bottleneck")
    eager, lazy = _both(dtype)
    for window, least in (({"t": 5}, None), ({"t": 18}, 3), ({"x": 4}, 1), ({"y": 1}, None)):
        got, want = (each.rolling(window, center=center, min_periods=least).median() for each in (lazy, eager))
        _assert_same(got, want)
        assert got.chunks == lazy.chunks


@pytest.mark.parametrize("dtype", ["f4", "f8", "u8"])
def test_ranks_of_more_long_lines_than_are_taken_at_once(dtype):
    pytest.importorskip("bottleneck")
    values = np.random.default_rng(0).integers(0, 900, (1000, 70)).astype(dtype)
    if values.dtype.kind == "f":
        values[::7, 1], values[:, 2], values[:2, 3] = np.nan, np.nan, [0.0, -0.0]
    eager = xr.DataArray(values, dims=("t", "x"))
    _assert_same(eager.copy(data=xp.asarray(values)).rank("t"), eager.rank("t"))
