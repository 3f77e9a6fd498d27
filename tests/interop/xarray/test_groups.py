"""xarray's grouped reductions, and code written for flox."""

import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from flox.xarray import xarray_reduce
from xarray.groupers import BinGrouper, SeasonGrouper, TimeResampler, UniqueGrouper

import lazyops as xp
from lazyops.ir.walk import topological
from tests.oracle import Watched

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("without_numbagg")]
TIMES = xr.date_range("2001", periods=48, freq="10D").delete(range(10, 17))
ZONES = np.array([[0, 0, 3], [1, 3, 3], [0, 1, 1], [7, 7, 0]])


def field():
    values = np.random.default_rng(0).normal(size=(4, len(TIMES), 3)).astype("float32")
    values[values > 1.2], values[0, :, 0] = np.nan, np.nan
    coords = {"time": ("time", TIMES, {"axis": "T"}), "y": [5, 6, 7, 8], "zone": (("y", "x"), ZONES), "level": 2}
    coords["name"] = ("y", list("abba"), {"note": "text"})
    return xr.DataArray(values, coords, ("y", "time", "x"), name="t", attrs={"units": "K"})


def dataset():
    t = field()
    bounds = xr.DataArray(np.arange(8).reshape(4, 2), dims=("y", "ends"))
    when = (TIMES.values[0] + np.timedelta64(1, "D") * t.y).where(t.y != 6).broadcast_like(t.time)
    words = t.time.dt.strftime("%b").astype("U3")
    return xr.Dataset(
        {"t": t, "n": t.fillna(3).astype("int16"), "b": bounds, "crs": 1, "when": when, "s": words}, attrs={"a": 1}
    )


def lazily(obj):
    """Make the data lazy, and leave the coordinates in memory."""
    chunked = obj.chunk(time=7, y=3, chunked_array_type="lazyops")
    return chunked.assign_coords(obj.coords)


GROUPINGS = {
    "month": lambda t: t.groupby("time.month"),
    "text": lambda t: t.groupby("name"),
    "two dimensions": lambda t: t.groupby("zone"),
    "no coordinate": lambda t: t.groupby("x"),
    "bins with gaps": lambda t: t.groupby_bins("y", [5, 6, 6.5, 9]),
    "resampling with gaps": lambda t: t.resample(time="MS"),
    "seasons": lambda t: t.groupby(time=SeasonGrouper(["DJF", "MAM"])),
    "two groupers": lambda t: t.groupby(name=UniqueGrouper(), time=TimeResampler("QS")),
}


def assert_same(got, expected):
    got = got.compute()
    xr.testing.assert_allclose(got, expected, atol=1e-6)
    pairs = [
        (got, expected),
        *((got[name], expected[name]) for name in getattr(expected, "variables", expected.coords)),
    ]
    for ours, theirs in pairs:
        assert ours.attrs == theirs.attrs
        assert getattr(ours, "dtype", None) == getattr(theirs, "dtype", None)
    assert set(got.xindexes) == set(expected.xindexes)


def check(call, obj):
    with xr.set_options(use_flox=False):
        expected = call(obj)
    got = call(lazily(obj))
    assert_same(got, expected)
    return got


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize("name", ["mean", "max", "count"])
def test_every_grouping_of_an_array_and_of_a_dataset(grouping, name):
    got = check(lambda t: getattr(GROUPINGS[grouping](t), name)(), field())
    assert sum(type(node).__name__.endswith("GroupReduce") for node in topological([got.data._node])) in (1, 2)
    check(lambda t: getattr(GROUPINGS[grouping](t), name)(), dataset().drop_vars("s"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sum", {"min_count": 3}),
        ("sum", {"skipna": False, "dim": ...}),
        ("prod", {"keep_attrs": False}),
        ("std", {"ddof": 1, "dim": ["time", "y"]}),
        ("var", {}),
        ("min", {"skipna": False}),
        ("first", {}),
        ("last", {"skipna": False}),
        ("any", {}),
        ("all", {}),
        ("mean", {"dim": "y"}),
        ("median", {}),
    ],
)
def test_every_reduction(name, options):
    check(lambda t: getattr(t.groupby("time.month"), name)(**options), dataset().drop_vars(["s", "when", "b", "crs"]))
    check(lambda t: getattr(t.resample(time="MS"), name)(**options), field())


@pytest.mark.parametrize("name", ["mean", "max", "median"])
@pytest.mark.parametrize("grouping", ["month", "resampling with gaps", "two groupers"])
def test_variables_of_one_kind_keep_their_own_values_and_attributes(grouping, name):
    t = field().drop_vars("level")
    variables = xr.Dataset({f"v{k}": (t * k + 1).assign_attrs(k=k) for k in range(3)}).assign(same=t, again=t)
    check(lambda ds: getattr(GROUPINGS[grouping](ds), name)(), variables)


def test_variables_in_memory_stay_there_and_text_is_dropped_or_reduced():
    whole = dataset()
    mixed = lazily(whole).assign(n=whole.n)
    for name in ("mean", "count"):
        got = getattr(mixed.resample(time="2MS"), name)()
        assert isinstance(got.t.data, xp.Array)
        assert isinstance(got.n.data, np.ndarray)
        with xr.set_options(use_flox=False):
            assert_same(got, getattr(whole.resample(time="2MS"), name)())


@pytest.mark.parametrize(
    "groupers",
    [
        {"zone": UniqueGrouper(labels=np.array([0, 1, 2, 3]))},
        {"zone": BinGrouper([-1, 0, 2, 5])},
        {"zone": BinGrouper([-1, 0, 2, 5]), "time": TimeResampler("YS")},
    ],
)
@pytest.mark.parametrize("name", ["sum", "max"])
def test_lazy_labels_are_not_read_until_the_result_is(groupers, name):
    zones, t = Watched(ZONES), field()
    got = getattr(lazily(t).assign_coords(zone=(("y", "x"), xp.from_array(zones, 2))).groupby(**groupers), name)()
    assert not zones.reads
    xr.testing.assert_allclose(got.compute(), getattr(t.groupby(**groupers), name)().transpose(*got.dims), atol=1e-5)


@pytest.mark.parametrize("grouper", [UniqueGrouper(labels=np.unique(ZONES)), BinGrouper([-1, 0, 2, 5, 9])])
@pytest.mark.parametrize("call", [lambda groups: groups.median(), lambda groups: groups.quantile([0.2, 0.7])])
def test_order_statistics_by_lazy_labels(grouper, call):
    t = field()
    zones = {"zone": (("y", "x"), xp.from_array(ZONES, 2))}
    for whole, lazy in ((t, lazily(t)), (t, t), (xr.Dataset({"a": t, "b": -t}), xr.Dataset({"a": lazily(t), "b": -t}))):
        got = call(lazy.assign_coords(zones).groupby(zone=grouper))
        with xr.set_options(use_flox=False):
            xr.testing.assert_allclose(got.compute(), call(whole.groupby(zone=grouper)))


@pytest.mark.parametrize("dtype", ["?", "m8[s]", "M8[s]"])
def test_medians_of_booleans_and_times_by_lazy_labels(dtype):
    labels = np.repeat([0, 1, 3], [9, 8, 9])
    values = (np.random.default_rng(0).integers(0, 2 if dtype == "?" else 50, (26, 6)) * 2).astype(dtype)
    lazy = xr.DataArray(xp.from_array(values, 4), {"g": ("t", xp.from_array(labels, 7))}, ("t", "x"))
    got = lazy.groupby(g=UniqueGrouper(labels=[0, 1, 2, 3])).median().compute()
    assert got.sel(g=2).isnull().all()
    for label in (0, 1, 3):
        want = np.median(values[labels == label].astype(int), axis=0).astype(float if dtype == "?" else dtype)
        np.testing.assert_array_equal(got.sel(g=label).values, want, strict=True)


@pytest.mark.parametrize("name", ["mean", "max", "count", "median", "std", "any"])
def test_reduction_of_dimensions_that_lazy_labels_lack(name):
    t = field()
    for wrap in (lambda t: t, lambda t: t.to_dataset(name="t")):
        zones = Watched(ZONES)
        lazy = wrap(lazily(t)).assign_coords(zone=(("y", "x"), xp.from_array(zones, 2)))
        got = getattr(lazy.groupby(zone=UniqueGrouper(labels=np.unique(ZONES))), name)("time")
        assert not zones.reads
        xr.testing.assert_allclose(got.compute(), getattr(wrap(t), name)("time"), atol=1e-5)


def test_keywords_of_flox():
    t = field()
    for call in (
        lambda t: t.groupby("time.month").mean(method="cohorts", engine="flox"),
        lambda t: t.groupby("time.month").median(method="blockwise"),
        lambda t: t.resample(time="MS").count(fill_value=0),
        lambda t: t.groupby("zone").mean("x", fill_value=np.nan),
    ):
        expected = call(t)
        xr.testing.assert_allclose(call(lazily(t)).compute().transpose(*expected.dims), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("by", "options"),
    [
        (["name"], {"func": "mean", "method": "map-reduce"}),
        (["zone"], {"func": "var", "ddof": 1, "dim": ...}),
        (["zone", "name"], {"func": "count", "expected_groups": ([0, 2, 7], None), "fill_value": -1}),
        (["zone"], {"func": "sum", "expected_groups": np.array([0, 1, 5]), "isbin": True, "min_count": 2}),
        (["name"], {"func": "quantile", "q": [0.1, 0.5]}),
        (["zone"], {"func": "median", "expected_groups": [0, 2, 3], "fill_value": np.nan}),
    ],
)
def test_xarray_reduce_is_lazy_and_gives_what_it_does_in_memory(by, options):
    t = field()
    got = xarray_reduce(lazily(t), *by, **options)
    assert isinstance(got.data, xp.Array)
    xr.testing.assert_allclose(got.compute(), xarray_reduce(t, *by, **options), atol=1e-5)


def test_xarray_reduce_by_lazy_labels():
    t = field()
    got = xarray_reduce(t.chunk(y=2, chunked_array_type="lazyops"), "zone", func="max", expected_groups=[0, 1, 3])
    xr.testing.assert_allclose(got.compute(), xarray_reduce(t, "zone", func="max", expected_groups=[0, 1, 3]))
    with pytest.raises(NotImplementedError, match="nanmode"):
        xarray_reduce(lazily(t), "zone", func="mode")


def test_flox_is_not_needed_and_may_be_imported_late():
    code = """
import sys, lazyops as xp, xarray as xr
t = xr.DataArray(xp.arange(4.0), {"g": ("x", [0, 1, 0, 1])}, "x")
assert t.groupby("g").sum(method="cohorts").values.tolist() == [2, 4] and "flox" not in sys.modules
from flox.xarray import xarray_reduce
assert isinstance(xarray_reduce(t, "g", func="sum").data, xp.Array)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_climatology_reads_each_chunk_once_and_an_anomaly_twice():
    source = Watched(np.zeros((730, 60, 60), "float32"))
    t = xr.DataArray(
        xp.from_array(source, (30, -1, -1)), {"time": xr.date_range("2001", periods=730)}, ("time", "y", "x")
    )
    days = t.groupby("time.dayofyear")
    assert xp.explain(days.mean().data).bytes_read <= 1.01 * t.nbytes
    assert xp.explain(abs(days - days.mean()).max("time").data).bytes_read <= 2.01 * t.nbytes


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize(
    "call",
    [
        lambda groups: groups.median(),
        lambda groups: groups.median(..., skipna=False, keep_attrs=False),
        lambda groups: groups.quantile(0.3, method="higher"),
        lambda groups: groups.quantile([0.1, 0.9]),
    ],
)
def test_the_quantiles_of_all_groups_are_one_expression(grouping, call):
    for obj in (field(), dataset()[["t", "n"]].drop_vars("level")):
        with xr.set_options(use_flox=False):
            expected = call(GROUPINGS[grouping](obj))
        got = call(GROUPINGS[grouping](lazily(obj)))
        if "quantile" in expected.dims:  # Some releases of NumPy take nanquantile's dtype from the values.
            expected = expected.astype("float64")
        assert_same(got, expected)
    assert sum(type(node).__name__ == "Apply" for node in topological([got.t.data._node])) <= 3


@pytest.mark.parametrize("grouping", ["month", "resampling with gaps"])
@pytest.mark.parametrize(
    "function",
    [
        lambda t: (t - t.mean("time")) / t.std("time"),
        lambda t: t.max("time") - t.isel(time=0, drop=True),
        lambda t: t.weighted(t.time.dt.day).mean("time"),
    ],
)
def test_a_function_of_each_group_is_planned_once(grouping, function):
    got = check(lambda t: GROUPINGS[grouping](t).map(function), field())
    assert sum(stage.results for stage in xp.explain(got.data).stages) <= 4
