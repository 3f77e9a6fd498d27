import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lazyops as xp
from lazyops.ir.walk import topological
from tests.oracle import Watched


@pytest.mark.parametrize("skipna", [None, False])
@pytest.mark.parametrize("func", ["cumsum", "cumprod"])
def test_scan_by_lazy_labels(func, skipna):
    values = np.random.default_rng(0).uniform(1, 2, (12, 3))
    values[4, 1] = np.nan
    labels = np.array([2, 0, 0, 7, 1, 2, 0, 1, 1, 7, 2, 0])
    source = Watched(labels)
    data = xr.Dataset(
        {"v": (("t", "x"), xp.asarray(values, chunks=(5, 2)), {"units": "mm"})}, {"g": ("t", xp.from_array(source, 4))}
    )
    groups = {"g": xr.groupers.UniqueGrouper(labels=[0, 1, 2])}
    results = [getattr(each.groupby(groups), func)(skipna=skipna) for each in (data, data.v)]
    assert not source.reads
    expected = np.full_like(values, np.nan)
    for label in range(3):
        expected[labels == label] = getattr(np, func if skipna is False else f"nan{func}")(values[labels == label], 0)
    for result in (results[0].v, results[1]):
        assert (result.dims, result.attrs) == (("t", "x"), {"units": "mm"})
        np.testing.assert_allclose(result, expected)


@pytest.mark.parametrize("lazy_labels", [True, False])
def test_grouped_running_sum_in_single_precision_is_rounded_once(lazy_labels):
    values, labels = np.full(100_000, 290.3, "f4"), np.arange(100_000) % 2
    coordinate = xp.from_array(labels, 30_000) if lazy_labels else labels
    data = xr.DataArray(xp.from_array(values, 30_000), {"g": ("t", coordinate)}, "t")
    result = data.groupby(g=xr.groupers.UniqueGrouper(labels=[0, 1])).cumsum()
    assert result.dtype == "f4"
    np.testing.assert_allclose(result, np.repeat(values[::2].cumsum(dtype="f8"), 2), rtol=2**-23)


def _days(count, dtype="f8"):
    values = np.random.default_rng(0).uniform(0.5, 2, (2, count, 3)).astype(dtype)
    if values.dtype.kind == "f":
        values[0, ::17, 1] = np.nan
    times = pd.date_range("2000", periods=count + 90).delete(range(40, 130))
    coords = {"time": times, "x": [3, 4, 5], "height": 2.0, "uneven": ("time", np.arange(count) ** 2 % 211)}
    return xr.Dataset({"v": (("y", "time", "x"), values, {"units": "mm"}), "w": ("time", values[1, :, 0])}, coords)


GROUPINGS = {
    "day of year": lambda data: data.groupby("time.dayofyear"),
    "uneven": lambda data: data.groupby("uneven"),
    "weeks with gaps": lambda data: data.resample(time="W"),
}


@pytest.mark.parametrize(
    ("func", "dtype", "options"),
    [
        ("cumsum", "f8", {}),
        ("cumsum", "f4", {"skipna": False, "keep_attrs": False}),
        ("cumsum", "i1", {}),
        ("cumprod", "f8", {}),
    ],
)
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_scans_of_many_groups(grouping, func, dtype, options):
    eager = _days(500, dtype).assign_attrs(title="rain")
    lazy = eager.map(lambda each: each.copy(data=xp.asarray(each.data, chunks=130)), keep_attrs=True)
    for pick in (lambda data: data, lambda data: data.v):
        got = getattr(GROUPINGS[grouping](pick(lazy)), func)(**options)
        with xr.set_options(use_flox=False):
            want = getattr(GROUPINGS[grouping](pick(eager)), func)(**options)
        assert got.chunksizes == pick(lazy).chunksizes
        xr.testing.assert_allclose(got.compute(), want)
        xr.testing.assert_identical(xr.zeros_like(got).compute(), xr.zeros_like(want))


def test_the_graph_of_a_scan_does_not_grow_with_the_number_of_groups():
    def nodes(count):
        data = _days(count).v
        return len(topological([data.copy(data=xp.asarray(data.data)).resample(time="W").cumsum().data._node]))

    assert nodes(7_000) <= nodes(700)
