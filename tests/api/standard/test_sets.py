"""Distinct values come out as NumPy's whether they are counted or sorted."""

import dask
import numpy as np
import pytest

import lazyops as xp
import lazyops.da as da
from lazyops.api.standard import sets
from lazyops.plan.lowering import sorting
from lazyops_scheduler.kernels import words

SHAPE, CHUNKS = (150, 131), ((7, 90, 53), (100, 31))


@pytest.fixture(autouse=True)
def counts_arrays_of_this_shape(monkeypatch):
    monkeypatch.setattr(sets, "_LEAST_COUNTED", 2**14)


def _values(dtype, kinds, gaps=True):
    rng = np.random.default_rng(kinds)
    a = (rng.integers(0, kinds, SHAPE) - kinds // 2).astype(dtype)
    if a.dtype.kind == "f":
        a[a == 0] = rng.choice([0.0, -0.0], np.count_nonzero(a == 0))
    if gaps and a.dtype.kind in "fM":
        a[rng.random(SHAPE) < 0.01] = "NaT" if a.dtype.kind == "M" else np.nan
    return a


def _assert_numpys(found, a, equal_nan, **options):
    values, *others = xp.compute(*found, **options)
    _, *wanted = np.unique(a, return_index=True, return_inverse=True, return_counts=True, equal_nan=equal_nan)
    assert values.dtype == a.dtype
    assert values.tobytes() == a.ravel()[wanted[0]].tobytes()
    for got, want in zip(others, wanted, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.fixture
def sorts(monkeypatch):
    """The lengths of the lines that are sorted."""
    found, lower = [], sorting._sort_segments
    monkeypatch.setattr(sorting, "_sort_segments", lambda x, *rest: found.append(x[0].shape[-1]) or lower(x, *rest))
    return found


@pytest.mark.parametrize("kernel", ["interpreter", "llvm"])
@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u2", "i2", "i4", "u4", "u8", "f2", "f4", "f8", "M8[s]", "S5", "U5", "U21"]
)
def test_few_values_are_counted_and_not_sorted(dtype, kernel, sorts):
    a = _values(dtype, 3000)
    with dask.config.set({"lazyops.block-size": 40_000, "lazyops.kernel": kernel}):
        _assert_numpys(da.unique(da.from_array(a, CHUNKS), True, True, True), a, equal_nan=True)
    assert not sorts


@pytest.mark.parametrize("kernel", ["interpreter", "llvm"])
@pytest.mark.parametrize(
    ("dtype", "kinds", "gaps", "memory"),
    [("i8", 10**9, False, "1GB"), ("f8", 9, True, "1GB"), ("f4", 9000, False, "4MB"), ("U9", 10**8, False, "1GB")],
)
def test_what_the_count_cannot_hold_is_sorted(dtype, kinds, gaps, memory, kernel, sorts):
    a = _values(dtype, kinds, gaps)
    with dask.config.set({"lazyops.block-size": 40_000, "lazyops.kernel": kernel}):
        _assert_numpys(xp.unique_all(xp.asarray(a, chunks=CHUNKS)), a, equal_nan=False, memory=memory)
    assert a.size in sorts


@pytest.mark.parametrize("dtype", ["S9", "U9"])
@pytest.mark.parametrize("collides", [False, True])
def test_strings_that_are_nearly_the_same_stay_apart(dtype, collides, monkeypatch):
    if collides:
        monkeypatch.setattr(words, "_hashes", lambda rows: rows[:, 0].astype(np.uint64) % np.uint64(2))
    labels = np.array(["", " ", "a", "a\0b", "a\0\0b", "\0a", "station_1", "station_2", "station_"], dtype)
    a = np.random.default_rng(0).choice(labels, SHAPE)
    with dask.config.set({"lazyops.kernel": "llvm"}):
        _assert_numpys(xp.unique_all(xp.asarray(a, chunks=CHUNKS)), a, equal_nan=False)


@pytest.mark.parametrize("least", [-5, 3, 100])
@pytest.mark.parametrize("dtype", ["i2", "f8"])
def test_a_selection_has_distinct_values_even_if_it_is_empty(dtype, least):
    a = _values(dtype, 20)
    x = xp.asarray(a, chunks=CHUNKS)
    _assert_numpys(xp.unique_all(x[x > least]), a[a > least], equal_nan=False)


def test_a_length_that_was_counted_in_one_budget_holds_in_another():
    a = _values("i8", 9000)
    x = xp.asarray(a, chunks=CHUNKS)
    for memory in ("1GB", "4MB", "1GB"):
        assert xp.unique_values(x).shape == np.unique(a).shape
        assert int(xp.unique_values(x).sum().compute(memory=memory)) == np.unique(a).sum()
        _assert_numpys(xp.unique_all(x), a, equal_nan=False, memory=memory)


def test_few_labels_in_much_data_need_no_scratch(tmp_path):
    labels = xp.random.default_rng(0).integers(0, 50, 4_000_000)
    (tmp_path / "file").touch()
    with dask.config.set({"lazyops.spill-directory": str(tmp_path / "file" / "no folder")}):
        values, counts = xp.compute(*xp.unique_counts(labels), memory="16MB", num_workers=2)
    np.testing.assert_array_equal(values, np.arange(50))
    np.testing.assert_array_equal(counts, np.bincount(labels.compute()))


@pytest.mark.parametrize("count", [0, 1, 8, 9, 500])
@pytest.mark.parametrize("dtype", ["i8", "f4", "M8[s]", "U3"])
def test_members_are_found_however_many_there_are(dtype, count):
    a = _values(dtype, 300)
    members = a.ravel()[:count]
    with dask.config.set({"lazyops.kernel": "llvm"}):
        found = xp.isin(xp.asarray(a, chunks=CHUNKS), xp.asarray(members)).compute()
    np.testing.assert_array_equal(found, np.isin(a, members) & (a == a))
