"""`reduce_by` where small random cases do not reach: vector loops, large states, precision, gradients and errors."""

import math

import dask
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import lazyops as xp
from lazyops.api.grouped.groups import FUNCS
from tests.api.cases.groups import by_looping
from tests.oracle import Watched, assert_eq, chunkings

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["interpreter", "llvm"])
def either_engine(request):
    with dask.config.set({"lazyops.kernel": request.param}):
        yield


@pytest.fixture
def compiled():
    with dask.config.set({"lazyops.kernel": "llvm"}):
        yield


def with_gaps(shape, dtype="float64"):
    random = np.random.default_rng(0)
    values = random.normal(1, 0.3, shape).round(1)
    odd = random.choice([np.nan, np.nan, np.nan, np.inf, -np.inf], shape)
    return np.where(random.random(shape) < 0.02, odd, values).astype(dtype)


LAYOUTS = {
    "a label for each row": ((19, 1), 0),
    "a label for each column": ((43,), 1),
    "a label for each row, reduced whole": ((19, 1), (0, 1)),
    "a label for each element": ((19, 43), (0, 1)),
    "a label for each element, reduced down the columns": ((19, 43), 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("func", ["nanmean", "var", "nanmax", "argmin", "nanlast"])
@pytest.mark.usefixtures("compiled")
def test_each_kind_of_compiled_loop(layout, func):
    shape, axis = LAYOUTS[layout]
    values, labels = with_gaps((19, 43)), np.random.default_rng(1).choice([-1, 0, 1, 3, 4], shape)
    options = {"func": func, "size": (5,), "axis": axis, "fill_value": 7}
    got = xp.reduce_by(xp.from_array(values, -1), labels, **options)
    assert_eq(got, by_looping(values, labels, **options), rtol=1e-12)


@pytest.mark.usefixtures("either_engine")
@given(data=st.data())
def test_a_small_spread_about_a_large_mean(data):
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    spread, labels = random.integers(-99, 99, (300, 9)) / 64, random.integers(0, 3, (300, 1))
    x = xp.from_array(1e12 + spread, data.draw(chunkings(spread.shape).filter(lambda chunks: 1 not in chunks)))
    options = {"size": (3,), "axis": data.draw(st.sampled_from([0, (0, 1)]))}
    variances, means = (by_looping(spread, labels, func=func, **options) for func in ("var", "mean"))
    assert_eq(xp.reduce_by(x, labels, func="var", **options), variances, rtol=1e-13)
    assert_eq(xp.reduce_by(x, labels, func="mean", **options), 1e12 + means, rtol=4e-15)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.usefixtures("compiled")
def test_a_long_sum_does_not_drift(dtype):
    x = xp.full(2_000_000, 0.1, dtype=dtype)
    exact = math.fsum([np.asarray(0.1, dtype).item()] * 1_000_000)
    assert_eq(xp.reduce_by(x, xp.arange(x.size) % 2, func="sum", size=2), np.full(2, exact, dtype))


@pytest.mark.usefixtures("either_engine")
@pytest.mark.parametrize(
    ("func", "expected"),
    [
        ("mean", ["2001-01-02", "NaT", "NaT"]),
        ("nanmean", ["2001-01-02", "NaT", "2260-01-02"]),
        ("min", ["2001-01-01", "NaT", "NaT"]),
        ("nanmax", ["2001-01-03", "NaT", "2260-01-03"]),
        ("nanfirst", ["2001-01-03", "NaT", "2260-01-01"]),
    ],
)
def test_datetimes_with_gaps_and_an_empty_group(func, expected):
    times = np.array(["2001-01-03", "NaT", "2001-01-01", "2260-01-01", "2260-01-03"], "M8[ns]")
    got = xp.reduce_by(xp.from_array(times, 2), [0, 2, 0, 2, 2], func=func)
    assert_eq(got, np.array(expected, "M8[ns]"))


def test_means_of_durations_are_rounded_as_in_numpy():
    durations = np.array([[-3, -4], [3, 4], [-1, 0], [-2, -4], [-(2**40), -1]], "m8[s]")
    got = xp.reduce_by(xp.from_array(durations.ravel(), 3), np.arange(10) // 2, func="mean")
    assert_eq(got, durations.mean(axis=1))


@pytest.mark.parametrize(
    ("func", "expected"),
    [("sum", 0.0), ("prod", 1.0), ("mean", np.nan), ("max", np.nan), ("argmax", -1), ("all", True)],
)
def test_an_empty_group_gets_the_identity_or_a_missing_value(func, expected):
    np.testing.assert_equal(xp.reduce_by(xp.ones(2), [0, 2], func=func).compute()[1], expected)


def test_min_count_leaves_out_groups_with_too_few_values():
    got = xp.reduce_by(xp.asarray([1.0, 2, np.nan, 4]), [0, 0, 1, 1], func="nansum", min_count=2)
    assert_eq(got, np.array([3, np.nan]))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_state_larger_than_the_budget_is_cut_by_groups(lazy):
    size = 1_500_000
    labels = np.arange(2 * size, dtype="int32") * 7 % size
    x, given = xp.arange(2.0 * size, chunks=100_000), xp.from_array(labels, 100_000) if lazy else labels
    spreads = xp.reduce_by(x, given, func="std", size=size)
    assert xp.explain(spreads.min(), memory="30MB", num_workers=2).peak_memory <= 30e6
    assert xp.compute(spreads.min(), spreads.max(), memory="30MB", num_workers=2) == (size / 2, size / 2)


def test_a_state_larger_than_the_budget_is_cut_along_the_kept_axes():
    source = Watched(np.broadcast_to(np.arange(200, dtype="float32")[:, None], (200, 40_000)))
    means = xp.reduce_by(xp.from_array(source, (50, 4_000)), np.arange(200)[:, None] % 100, func="mean", axis=0)
    assert_eq(means.max(axis=0), np.arange(50, 150, dtype="float32"), memory="30MB", num_workers=2)
    assert sum(source.array[key].size for key in source.reads) == source.array.size


def test_sorted_labels_hold_no_state_for_the_other_groups():
    x = xp.ones((400_000, 10_000), dtype=xp.float32, chunks=(100, -1))
    daily = xp.reduce_by(x, np.arange(400_000)[:, None] // 4, func="max", axis=0)
    plan = xp.explain(daily.mean(axis=1), memory="100MB", num_workers=2)
    assert plan.peak_memory <= 100e6 < daily.nbytes
    assert not any(stage.spilled_bytes for stage in plan.stages)


DIFFERENTIABLE = [func for func in FUNCS if not func.endswith(("argmin", "argmax", "count", "any", "all"))]


@pytest.mark.parametrize("func", DIFFERENTIABLE)
@pytest.mark.parametrize(("shape", "axis"), [((6, 1), 0), ((6, 2), (0, 1))])
def test_gradient_matches_finite_differences(func, shape, axis):
    random = np.random.default_rng(2)
    values, labels = random.uniform(1, 2, (6, 2)), np.resize([0, 2, 0, -1, 2, 2], shape)
    if func.startswith("nan"):
        values[1, 0] = np.nan
    options = {"func": func, "size": (3,), "axis": axis, "fill_value": 0.0}
    weights = random.normal(size=by_looping(values, labels, **options).shape)
    expected = np.zeros_like(values)
    for at in np.ndindex(values.shape):
        step = np.zeros_like(values)
        step[at] = 1e-6
        above, below = (by_looping(values + sign * step, labels, **options) for sign in (1, -1))
        expected[at] = ((above - below) * weights).sum() / 2e-6
    gradient = xp.grad(lambda x: (xp.reduce_by(x, labels, **options) * weights).sum())(xp.from_array(values, 2))
    assert_eq(gradient, expected, atol=1e-7, signed_zeros=False)


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        ([[0, 1, 5]], {"size": 3}, IndexError, "label 5 is out of range for 3 groups"),
        ([[0.5, 1, 2]], {}, TypeError, "labels must be integers"),
        ([[0, 1]], {}, ValueError, "cannot broadcast"),
        ([], {}, TypeError, "at least one array of labels"),
        ([[0, 1, 1]], {"size": -1}, ValueError, "size must not be negative"),
        ([[0, 1, 1]], {"size": (2, 2)}, ValueError, "an entry for each"),
        ([[0, 1, 1]], {"func": "mode"}, ValueError, "func must be one of"),
        ([[0, 1, 1]], {"fill_value": [1, 2]}, ValueError, "fill_value must be a scalar"),
    ],
)
def test_bad_arguments_raise_at_once(labels, options, error, message):
    with pytest.raises(error, match=message):
        xp.reduce_by(xp.arange(3), *labels, **{"func": "sum", **options})


@pytest.mark.usefixtures("either_engine")
def test_what_depends_on_lazy_data_raises_in_the_run():
    x, labels = xp.arange(3), xp.asarray([0, 0, 2])
    with pytest.raises(IndexError, match="label 2 is out of range for 2 groups"):
        xp.reduce_by(x, labels, func="sum", size=2).compute()
    with pytest.raises(IndexError, match="out of range"):
        xp.reduce_by(x, labels * 0, labels, func="sum", size=(2, 2)).compute()
    with pytest.raises(ValueError, match="Give a fill_value"):
        xp.reduce_by(x, labels, func="max").compute()
    with pytest.raises(ValueError, match="must not be negative"):
        xp.bincount(labels - 1).compute()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("bins", [49, np.geomspace(0.1, 70, 30), [-np.inf, 7, 7, 21, np.inf]])
@pytest.mark.usefixtures("compiled")
def test_compiled_bins_agree_with_numpy_on_their_edges(dtype, bins):
    edges = np.histogram_bin_edges(np.empty(0, dtype), bins, (0, 70))
    values = np.concatenate([edges, np.nextafter(edges, 99), np.nextafter(edges, -99), [np.nan, -5, 80]])
    values = (values if dtype != "int16" else values[np.abs(values) < 99]).astype(dtype)
    counts, _ = xp.histogram(xp.from_array(values, -1), bins, (0, 70))
    assert_eq(counts, np.histogram(values[values == values], edges)[0])


def test_lazy_bins_and_ranges():
    values = np.random.default_rng(0).normal(size=(30, 4))
    x = xp.from_array(values, 7)
    limits = np.array([values.min() / 2, values.max() / 2])
    assert_eq(xp.histogram(x, 5, (x.min() / 2, x.max() / 2))[0], np.histogram(values, 5, limits)[0])
    edges = xp.quantile(x, [0, 0.25, 1])
    assert_eq(xp.histogram(x, edges)[0], np.array([30, 90]))
    with pytest.raises(ValueError, match="monotonically"):
        xp.histogram(x, edges[::-1])[0].compute()


def test_the_state_of_each_thread_is_counted_once(tmp_path):
    x = xp.from_zarr(zarr.create_array(tmp_path, shape=(6_000, 16_000), dtype="float32", chunks=(50, 16_000)))
    means = xp.reduce_by(x, np.arange(6_000)[:, None] % 366, func="nanmean", axis=0)
    states = 2 * 366 * 16_000 * 9
    (stage, *_) = xp.explain(means.max(), memory="250MB", num_workers=2).stages
    assert states < stage.peak_memory < 2 * states


@pytest.mark.parametrize("func", ["nanmean", "var", "nanmax", "argmin", "nanlast", "first", "count"])
@pytest.mark.parametrize("dtype", ["i1", "u2", "i8"])
@pytest.mark.usefixtures("compiled")
def test_neighbours_with_one_label_are_merged_at_once(func, dtype):
    random = np.random.default_rng(0)
    labels = np.repeat(random.integers(-1 if dtype[0] == "i" else 0, 9, 60), random.integers(1, 30, 60)).astype(dtype)
    values = with_gaps((3, len(labels)))
    got = xp.reduce_by(xp.asarray(values), xp.asarray(labels), func=func, size=9)
    with dask.config.set({"lazyops.kernel": "interpreter", "lazyops.remember": False}):
        expected = got.compute()
    np.testing.assert_allclose(got.compute(), expected, 1e-12)
