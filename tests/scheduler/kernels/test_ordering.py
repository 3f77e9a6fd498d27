"""The compiled sorts, searches and scans give NumPy's results, through the functions that use them."""

import dask
import numpy as np
import pytest

import lazyops as xp
from lazyops_scheduler.kernels.llvm import scans
from lazyops_scheduler.kernels.llvm.ordering import compaction, lanes, lines, merges, networks, radix, search
from lazyops_scheduler.operators.ordering.ranks import mean_ranks

DTYPES = ["?", "i1", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "m8[s]"]


def _values(dtype, shape, seed=0):
    """Values with ties, extremes, gaps, both zeros, and neighbours that differ only in their last bits."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    pool = np.frombuffer(rng.bytes(40 * dtype.itemsize), f"u{dtype.itemsize}")
    pool = np.concatenate([pool, pool + 1, pool + 3]).view(dtype)
    if dtype.kind == "f":
        special = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]
    else:
        special = ["NaT"] if dtype.kind == "m" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return rng.choice(np.concatenate([pool, np.array(special * 4, dtype)]), shape)


@pytest.fixture(autouse=True)
def compiled():
    with dask.config.set({"lazyops.kernel": "llvm", "lazyops.block-size": 16_000}):
        yield


@pytest.mark.parametrize("dtype", DTYPES)
def test_orders_are_stable(dtype):
    for length in (1, 7, 8, 17, 64, 65, 1000):
        a = _values(dtype, (length, 5), length).T
        np.testing.assert_array_equal(lines.stable_order(a), np.argsort(a, kind="stable"))


@pytest.mark.parametrize("dtype", ["i4", "f8", "m8[s]"])
@pytest.mark.parametrize("shape", [(9001,), (300, 31), (0, 4), (4, 0), (1,)])
def test_sorts_of_long_and_short_lines(dtype, shape):
    a = _values(dtype, shape)
    x = xp.asarray(a, chunks=23)
    order, values = xp.compute(xp.argsort(x), xp.sort(x))
    np.testing.assert_array_equal(order, np.argsort(a, kind="stable"))
    np.testing.assert_array_equal(values, np.sort(a))


@pytest.mark.parametrize("dtype", DTYPES)
def test_ranks_are_found_by_counting(dtype):
    for length in (1, 33, 700, 9001):
        a, ranks = _values(dtype, (3, length), length), np.random.default_rng(0).integers(0, length, (3, 40))
        ranks[:, :2], ordered = (0, length - 1), np.sort(a, kind="stable")
        for lines_ in (a, np.asfortranarray(a)):
            found, following, counts = radix.at_ranks(lines_, ranks)
            np.testing.assert_array_equal(found, np.take_along_axis(ordered, ranks, 1))
            np.testing.assert_array_equal(following, np.take_along_axis(ordered, np.minimum(ranks + 1, length - 1), 1))
            np.testing.assert_array_equal(counts[:, 0], np.count_nonzero(a == a, axis=1))


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("name", ["quantile", "nanquantile"])
@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_quantiles_of_long_lines(name, method):
    a = np.random.default_rng(0).standard_normal((5, 700))
    a[1, ::3] = a[2] = a[3, 1:] = np.nan
    found = getattr(xp, name)(xp.asarray(a), [0, 0.37, 1], axis=1, method=method)
    np.testing.assert_allclose(found, getattr(np, name)(a, [0, 0.37, 1], axis=1, method=method), 1e-14)


@pytest.mark.parametrize("dtype", DTYPES)
def test_searches(dtype):
    for length in (1, 2, 5, 64, 301):
        table, values = np.sort(_values(dtype, length)), _values(dtype, (13, 7))[:, ::-1]
        for side in ("left", "right"):
            np.testing.assert_array_equal(_found(table, values, side), table.searchsorted(values, side))
        np.testing.assert_array_equal(_found(table, values, "isin", bool), (values[..., None] == table).any(-1))


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "u8"])
def test_integers_of_a_short_range_are_looked_up_as_bits(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([start + step for start in (least, 0, most - 99) for step in range(100)], dtype)
    for table in (values[3:99:5], values[-16::3], values[100:108], values[:1]):
        np.testing.assert_array_equal(_found(table, values, "isin", bool), np.isin(values, table))


def _found(table, values, kind, dtype="i8"):
    search.search(table, values, kind, out := np.empty(values.shape, dtype))
    return out


@pytest.mark.parametrize(
    "edges",
    [np.linspace(-3, 3, 41) ** 3, np.geomspace(1e-9, 9, 2000), [0.0, 0.0, 1, 1], [-np.inf, 0, np.inf], [-1e308, 1e308]],
)
def test_bins_hold_their_lower_edge_and_the_last_its_upper(edges):
    edges = np.asarray(edges)
    near = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), [np.nan, -0.0, np.inf]])
    for values in (near, np.clip(near, -99, 99).astype("f4"), np.arange(-40, 40, dtype="i2")):
        want = np.where(values <= edges[-1], edges[:-1].searchsorted(values, "right") - 1, -1)
        np.testing.assert_array_equal(_found(edges, values, "bin", "i2"), want)


def test_a_table_that_is_not_sorted_gives_places_within_it():
    table, values = _values("f8", 300), _values("f8", 999, 1)
    assert set(_found(table, values, "right")) <= set(range(301))


def test_small_networks_sort_every_line_of_zeros_and_ones():
    for count in range(1, networks.GROUP + 1):
        held = list(np.arange(2**count) >> np.arange(count)[:, None] & 1)
        for low, high in networks.sorting_pairs(count):
            held[low], held[high] = held[low] & held[high], held[low] | held[high]
        assert (np.diff(held, axis=0) >= 0).all()


def test_networks_sort_lines_of_any_length():
    rng = np.random.default_rng(0)
    for length in (*range(1, 70), 127, 129, 255, 257, 511, 513, 1461, 4097, 8191):
        a = rng.integers(-length, length, (35, length), "i4")
        np.testing.assert_array_equal(lanes.sort(a)[0], np.sort(a))


def _layouts(dtype, length):
    yield _values(dtype, (37, length))
    yield _values(dtype, (length, 3, 21))[:, ::-1, 1:-1].transpose(1, 2, 0)
    yield _values(dtype, (19, 2, 2 * length))[::-1, :, ::2]


@pytest.mark.parametrize("dtype", DTYPES)
def test_lines_in_lanes(dtype):
    for a in (each for length in (5, 77) for each in _layouts(dtype, length)):
        length, want = a.shape[-1], np.sort(a, kind="stable")
        found, has_signed_zeros = lanes.sort(a)
        np.testing.assert_array_equal(found, want)
        assert has_signed_zeros == (a.dtype.kind == "f" and np.signbit(a[a == 0]).any())
        np.testing.assert_array_equal(lanes.order(a, range(length)), np.argsort(a, kind="stable"))
        reversed_ties = length - 1 - np.argsort(a[..., ::-1], kind="stable")
        np.testing.assert_array_equal(lanes.order(a, range(2, 5), later_first=True), reversed_ties[..., 2:5])
        less, equal = ((f(a[..., None, :], a[..., None])).sum(-1) for f in (np.less, np.equal))
        np.testing.assert_array_equal(mean_ranks(a, engine="llvm"), np.where(a == a, less + (equal + 1) / 2, np.nan))
        ranks = np.maximum(np.arange(length + 1)[:, None] - 1, 0) // [1, 2]
        found, counts = lanes.at_ranks(a, ranks)
        np.testing.assert_array_equal(counts[..., 0], (a == a).sum(-1))
        np.testing.assert_array_equal(found, np.take_along_axis(want, ranks[counts[..., 0]], -1))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_zeros_keep_their_order_in_short_lines(dtype):
    a = _values(dtype, (40, 50))
    a[a != a] = np.nan
    for axis in (0, 1):
        assert xp.sort(xp.asarray(a), axis=axis).compute().tobytes() == np.sort(a, axis, kind="stable").tobytes()


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8", "m8[s]"])
@pytest.mark.parametrize("method", ["linear", "lower"])
def test_quantiles_are_those_of_the_interpreter(dtype, method):
    a = _values(dtype, (9, 70))
    a = a / 4 if dtype == "m8[s]" else a  # NumPy refuses a difference that overflows.
    a[:, 3] = a[0, 3] if dtype == "u1" else "NaT" if dtype == "m8[s]" else np.nan
    for function in (xp.quantile, xp.nanquantile):
        for q in ([0, 0.3, 1], np.linspace(0, 1, 12)):
            with dask.config.set({"lazyops.kernel": "interpreter"}):
                want = function(xp.asarray(a.copy()), q, axis=0, method=method).compute()
            np.testing.assert_array_equal(function(xp.asarray(a), q, axis=0, method=method), want, strict=True)


@pytest.mark.parametrize("dtype", ["u4", "i8", "f4", "f8", "m8[s]"])
def test_merges(dtype):
    for sizes in ([1], [1, 1], [300, 1, 64], [5, 257, 31, 32, 900]):
        runs = [np.sort(_values(dtype, size, size)) for size in sizes]
        runs = [np.where(run == 0, np.zeros_like(run), run) if run.dtype.kind == "f" else run for run in runs]
        merge = merges.Merge(np.dtype(dtype), sum(sizes))
        assert all(map(merge.add, runs))
        np.testing.assert_array_equal(merge.values(slice(None)), np.sort(np.concatenate(runs)))
    assert not merges.Merge(np.dtype("f4"), 3).add(np.array([0, -0.0, 1], "f4"))


@pytest.mark.parametrize("dtype", ["?", "u2", "f4", "m8[s]"])
def test_masks(dtype):
    a, rng = _values(dtype, 9001), np.random.default_rng(0)
    for share in (0, 0.01, 0.5, 1):
        mask = (rng.random(len(a)) < share) & (np.arange(len(a)) // 2000 != 1)
        x, lazy = xp.asarray(a, chunks=700), xp.asarray(mask, chunks=700)
        values, strided, positions = xp.compute(x[lazy], x[lazy][5::3], xp.nonzero(lazy)[0])
        assert (values.tobytes(), strided.tobytes()) == (a[mask].tobytes(), a[mask][5::3].tobytes())
        np.testing.assert_array_equal(positions, np.flatnonzero(mask))


@pytest.mark.parametrize("dtype", ["?", "u2", "S4", "c8"])
def test_takes_along_the_last_axis(dtype):
    rng = np.random.default_rng(0)
    a, picks = rng.integers(0, 3, (6, 7, 90)).astype(dtype), rng.integers(-90, 90, 37)
    for key in (np.s_[...], np.s_[::-1, 1:5, ::-1], np.s_[2, 3]):
        np.testing.assert_array_equal(xp.asarray(a[key], chunks=40)[..., picks], a[key][..., picks])


@pytest.mark.parametrize("dtype", ["S3", "S16", "U1", "U5", ">U2"])
def test_many_strings_are_compared_whole(dtype):
    a, b = np.random.default_rng(0).choice(["", "a", "a ", "a\0b", "abcd", "abcde", "abcdf"], (2, 90, 70)).astype(dtype)
    x, y = xp.asarray(a), xp.asarray(b)
    for other, lazy in ((b, y), (b[::-1, :1], y[::-1, :1]), (a[0, 0],) * 2):
        np.testing.assert_array_equal(xp.compute(x == lazy, x != lazy), [a == other, a != other])


def test_a_mask_that_selects_too_much_writes_nothing_past_its_room():
    out = np.full(60, -1)
    assert compaction.compact(np.ones(99, bool), 7, out[:21]) == 99
    np.testing.assert_array_equal(out, -1)


@pytest.mark.parametrize("dtype", ["u2", "u8", "f4", "m8[s]"])
@pytest.mark.parametrize(("shape", "axis"), [((70, 90), 0), ((3, 5003), 1)])
def test_ends_of_sorts(dtype, shape, axis):
    a = _values(dtype, shape)
    x = xp.asarray(a, chunks=33)
    for descending in (False, True):
        whole = xp.argsort(x, axis=axis, descending=descending).compute()
        for end in (slice(3), slice(-16, None)):
            key = (*[slice(None)] * axis, end)
            order, values = (f(x, axis=axis, descending=descending)[key].compute() for f in (xp.argsort, xp.sort))
            np.testing.assert_array_equal(order, whole[key])
            assert values.tobytes() == np.take_along_axis(a, whole[key], axis).tobytes()


@pytest.mark.parametrize("dtype", ["i1", "u8", "f4", "f8"])
@pytest.mark.parametrize(("shape", "axis"), [((5003,), 0), ((90, 70), 0), ((90, 70), 1), ((5, 700, 3), 1), ((0, 3), 1)])
def test_running_folds(dtype, shape, axis):
    a = (
        np.random.default_rng(0)
        .choice([-1, -0.0, 1, 1, 1], shape)
        .astype("i1" if dtype == "u8" else dtype)
        .astype(dtype)
    )
    x = xp.flip(xp.asarray(a[::-1].copy(), chunks=37), axis=0)
    for name in ("cumulative_sum", "cumulative_prod"):
        got, want = (getattr(module, name)(each, axis=axis, dtype=a.dtype) for module, each in ((xp, x), (np, a)))
        assert got.compute().tobytes() == want.tobytes()


def test_gaps_are_filled_from_the_carry_or_else_stay():
    a, out = np.array([np.nan, -0.0, np.nan, 2, np.nan]).reshape(1, 5, 1), np.empty((1, 5, 1))
    for carry, first in ((None, np.nan), (np.array(7.0), 7)):
        scans.scan("last", a, carry, a.dtype, out)
        assert out.tobytes() == np.array([first, -0.0, -0.0, 2, 2]).tobytes()
