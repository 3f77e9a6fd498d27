import dask
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import lazyops as xp
from lazyops.ir.walk import topological
from lazyops.passes.pipeline import optimize
from lazyops.plan.algorithms.selection import digit_widths
from lazyops.primitives.sort import Sort
from tests.oracle import assert_same

DTYPES = ["bool", "uint8", "int16", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64", "M8[s]"]
SMALL = {"lazyops.block-size": 8 * 300, "lazyops.chunk-size": 500}
"""Settings under which a line of a thousand elements is a long one."""
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sorts(*arrays):
    return Sort in map(type, topological(optimize([array._node for array in arrays])))


def values(dtype, shape, seed, spread):
    """Return values with many ties, or over the whole range of the dtype, or close together under a large mean."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if spread == "bits" and dtype.kind != "b":
        a = rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    elif spread == "narrow" and dtype.kind == "f":
        a = (1000 + rng.integers(0, 900, shape) * np.spacing(dtype.type(1000))).astype(dtype)
    else:
        a = rng.integers(-3, 4, shape).astype(dtype)
    if seed % 2 and dtype.kind in "fM":
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, -0.0] if dtype.kind == "f" else ["NaT"], dtype)
        a = np.where(rng.random(shape) < 0.01, rng.choice(special, shape), a)
    return a


def samples(shapes, dtypes=DTYPES):
    spreads = st.sampled_from(["ties", "bits", "narrow"])
    return st.builds(values, st.sampled_from(dtypes), st.sampled_from(shapes), st.integers(0, 99), spreads)


@settings(max_examples=40)
@given(samples([(3_000,), (2_000, 3), (4, 700)]), st.booleans(), st.data())
def test_a_short_slice_of_a_sort_is_found_without_one(a, descending, data):
    axis, flat = int(np.argmax(a.shape)), data.draw(st.booleans())
    x = xp.asarray(a, chunks=data.draw(st.sampled_from([450, 2_000])))
    a, x, axis = (a.ravel(), x.ravel(), 0) if flat else (a, x, axis)
    part = data.draw(st.sampled_from([slice(5), slice(-3, None), slice(6, 1, -2), -1, slice(-150, None)]))
    key = (*[slice(None)] * axis, part)
    order = np.argsort(np.flip(a, axis) if descending else a, axis, stable=True)
    order = np.flip(a.shape[axis] - 1 - order, axis) if descending else order
    lazy = [function(x, axis=axis, descending=descending)[key] for function in (xp.argsort, xp.sort)]
    assert not sorts(*lazy)
    with dask.config.set({"lazyops.block-size": data.draw(st.sampled_from([4_000, 10**6]))}):
        positions, found = xp.compute(*lazy)
    assert_array_equal(positions, order[key])
    assert_same(found, np.take_along_axis(a, order, axis)[key])


@given(samples([(1_100,), (1_000, 2)]), st.booleans(), st.lists(st.integers(-1_000, 999), min_size=1, max_size=4))
def test_a_few_ranks_of_a_long_line_are_selected(a, descending, ranks):
    ordered, expected = xp.sort(xp.asarray(a, chunks=170), axis=0, descending=descending), np.sort(a, axis=0)
    expected = expected[::-1] if descending else expected
    taken, sliced = xp.take(ordered, xp.asarray(ranks), axis=0), ordered[600:590:-4]
    assert not sorts(taken, sliced)
    with dask.config.set(SMALL):
        taken, sliced = xp.compute(taken, sliced)
    assert_array_equal(taken, expected[ranks], strict=True)
    assert_array_equal(sliced, expected[600:590:-4], strict=True)


def test_a_lazy_rank_past_the_end_raises():
    with pytest.raises(IndexError, match="100"):
        xp.take(xp.sort(xp.arange(100)), xp.asarray([99]) + 1).compute()


def test_a_sort_that_is_needed_whole_serves_its_slices_too():
    ordered = xp.sort(xp.arange(100))
    assert len([node for node in topological(optimize([ordered._node, ordered[:2]._node])) if node.costly]) == 1


@given(samples([(40, 30), (30, 2, 35)], ["int16", "float32", "float64"]), st.sampled_from(["", "nan"]), st.booleans())
def test_quantiles_of_long_lines_match_numpy(a, prefix, weighted):
    options = {"axis": (-1, 0), "method": "inverted_cdf" if weighted else "nearest"}
    if weighted:
        options["weights"] = np.random.default_rng(0).integers(0, 4, a.shape)
    q, function = [0, 0.25, 0.5, 0.998, 1], f"{prefix}quantile"
    with dask.config.set(SMALL):
        lazy = getattr(xp, function)(xp.asarray(a, chunks=13), q, **options)
        assert not sorts(lazy)
        assert_array_equal(lazy.compute(), getattr(np, function)(a, q, **options), strict=True)


@pytest.mark.parametrize("shape", [(11,), (11, 3)])
def test_weights_may_have_the_shape_of_the_reduced_axis(shape):
    a, weights = values("float64", (11, 3), 0, "narrow"), np.random.default_rng(0).random(shape)
    options = {"axis": 0, "method": "inverted_cdf", "keepdims": True}
    result = xp.quantile(xp.asarray(a, chunks=4), [[0.1, 0.7]], weights=xp.asarray(weights, chunks=3), **options)
    assert_array_equal(result.compute(), np.quantile(a, [[0.1, 0.7]], weights=weights, **options), strict=True)


@pytest.mark.parametrize(
    ("weights", "method", "message"),
    [
        ([1, 1, 1], "linear", "only the method"),
        ([1, 1], "inverted_cdf", "must have the array's shape"),
        ([1, -1, 1], "inverted_cdf", "not negative"),
        ([0, 0, 0], "inverted_cdf", "not all zero"),
        ([1, np.nan, 0], "inverted_cdf", "finite"),
    ],
)
def test_wrong_weights_are_refused(weights, method, message):
    with pytest.raises(ValueError, match=message):
        xp.quantile(xp.arange(3.0), 0.5, method=method, weights=weights).compute()


@pytest.mark.parametrize("length", [7, 1_000])
def test_medians_skip_missing_durations(length):
    a = np.arange(length).astype("m8[s]") * 10
    a[[1, 2, 4]] = np.timedelta64("NaT", "s")
    with dask.config.set(SMALL):
        assert xp.nanmedian(xp.asarray(a)).compute() == np.median(a[~np.isnat(a)])
        assert np.isnat(xp.median(xp.asarray(a)).compute())


@pytest.mark.parametrize("length", [4, 1_000])
def test_medians_of_durations_are_rounded_as_in_numpy(length):
    a = np.random.default_rng(0).integers(-5_000, 5_000, (12, length)).astype("m8[s]")
    with dask.config.set(SMALL):
        assert_same(xp.median(xp.asarray(a), axis=1).compute(), np.median(a, axis=1))


def test_median_of_durations_whose_sum_overflows():
    assert xp.median(xp.asarray(np.array([2**62, 2**62 + 5], "m8[ns]"))).compute() == np.timedelta64(2**62 + 2, "ns")


def test_medians_of_objects():
    x = xp.asarray(np.array([[3, np.nan, 1.0, 8], [1, 2, 4, 9]], object), chunks=2)
    assert xp.nanmedian(x, axis=1).compute().tolist() == [3, 3]
    assert_array_equal(xp.median(x, axis=1).compute().astype(float), [np.nan, 3])


@pytest.mark.parametrize(("dtype", "sweeps"), [("uint16", 1), ("float32", 2), ("float64", 3)])
def test_a_median_of_a_huge_store_takes_a_few_sweeps_and_no_scratch(tmp_path, dtype, sweeps):
    stored = zarr.create_array(tmp_path / "a", shape=(1_024,) * 3, dtype=dtype, chunks=(64,) * 3)
    plan = xp.explain(xp.median(xp.from_zarr(tmp_path / "a").ravel()), memory="250MB", num_workers=2)
    assert plan.bytes_read == pytest.approx(sweeps * stored.nbytes)
    assert "spills" not in str(plan)


@given(st.sampled_from([8, 16, 32, 64]), st.integers(1, 256), st.integers(0, 2**30))
def test_digits_cover_the_key_and_fit_their_cells(bits, ranks, cells):
    first, *others = widths = digit_widths(bits, ranks, cells)
    assert sum(widths) == bits
    assert 1 << first <= max(cells, 256)
    assert all(width > 0 and ranks << width <= max(cells, ranks * 256) for width in others)


@settings(max_examples=10)
@given(samples([(1_000,), (2, 900)]), st.lists(st.integers(-900, 899), min_size=1, max_size=3))
def test_long_lines_are_partitioned_without_a_sort(a, kths):
    with dask.config.set(SMALL), pytest.MonkeyPatch.context() as patch:
        patch.setattr("lazyops.api.order_statistics.ranks._SORTED_END", 100)
        lazy = xp.partition(xp.asarray(a), kths), xp.argpartition(xp.asarray(a), kths)
        assert not sorts(*lazy)
        parted, positions = xp.compute(*lazy)
    assert (np.sort(positions) == np.arange(a.shape[-1])).all()
    edges = sorted(kth % a.shape[-1] + after for kth in kths for after in (0, 1))
    for found in (parted, np.take_along_axis(a, positions, -1)):
        assert_array_equal(np.concatenate(list(map(np.sort, np.split(found, edges, -1))), -1), np.sort(a))


def test_the_short_side_of_a_long_partition_takes_one_sweep(tmp_path):
    stored = zarr.create_array(tmp_path / "a", shape=(10**9,), dtype="float32", chunks=(10**6,))
    plan = xp.explain(np.argpartition(xp.from_zarr(tmp_path / "a"), -5)[-5:], memory="100MB", num_workers=2)
    assert plan.bytes_read == stored.nbytes
    assert "spills" not in str(plan)


def test_kth_past_the_end_is_refused():
    with pytest.raises(ValueError, match="kth=3 is out of bounds"):
        xp.partition(xp.arange(3), 3)


@pytest.mark.parametrize("tied", [np.nan, 9.0, -9.0, -0.0])
@pytest.mark.parametrize("k", [5, -5])
@pytest.mark.parametrize("share", [0.3, 0.9995])
def test_the_earliest_of_many_equal_extremes_are_chosen(tied, k, share):
    random = np.random.default_rng(0)
    a = np.where(random.random((3, 5_000)) < [[share], [0], [share]], tied, random.normal(size=(3, 5_000)))
    ascending = np.argsort(a, stable=True)
    descending = np.flip(4_999 - np.argsort(np.flip(a, 1), stable=True), 1)
    assert_array_equal(xp.argtopk(xp.asarray(a), k).compute(), (descending if k > 0 else ascending)[:, :5])
    assert_array_equal(xp.argsort(xp.asarray(a))[:, -5:].compute(), ascending[:, -5:])
