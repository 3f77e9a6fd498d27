import dask
import numpy as np
import pytest

import lazyops as xp
from lazyops.ir.errors import AxisError, DTypeError, ShapeError
from tests.oracle import assert_eq


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: xp.sort(xp.ones(())), AxisError, "sort"),
        (lambda: xp.searchsorted(xp.eye(2), 1.0), ShapeError, "one axis"),
        (lambda: xp.searchsorted(xp.ones(2), 1.0, side="up"), ValueError, "side"),
        (lambda: xp.searchsorted(xp.ones(2), 1.0, sorter=xp.ones(2)), DTypeError, "sorter"),
        (lambda: xp.searchsorted(xp.ones(2), 1.0, sorter=xp.arange(3)), ShapeError, "sorter"),
    ],
)
def test_bad_arguments_are_refused_when_built(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_scalars_take_the_dtype_of_the_array_unless_it_cannot_hold_them():
    small = xp.asarray([1, 44, 255], dtype=xp.uint8, chunks=2)
    assert [int(xp.searchsorted(small, value)) for value in (-1, 44, 44.5, 300)] == [0, 1, 2, 3]
    assert [bool(xp.isin(value, small)) for value in (-1, 44, 300)] == [False, True, False]
    assert_eq(xp.isin(small, 255), np.array([False, False, True]))
    assert int(xp.searchsorted(xp.asarray([0.1], dtype=xp.float32), 0.1, side="right")) == 1


@pytest.mark.parametrize("search", [xp.isin, xp.searchsorted])
def test_dates_are_not_looked_for_among_durations(search):
    with pytest.raises(DTypeError, match="one is a date"):
        search(xp.asarray(np.arange(3).astype("M8[s]")), xp.asarray(np.arange(3).astype("m8[s]")))


def test_isin_compares_signed_with_unsigned_exactly():
    signed = xp.asarray([-1, 2**62 + 1, 2**62], chunks=2)
    unsigned = xp.asarray([2**64 - 1, 2**62], dtype=xp.uint64)
    assert_eq(xp.isin(signed, unsigned), np.array([False, False, True]))
    assert_eq(xp.isin(unsigned, signed), np.array([False, True]))


def test_nans_are_distinct_and_zeros_are_not():
    result = xp.unique_all(xp.asarray([np.nan, -0.0, 1.0, 0.0, np.nan], chunks=2))
    assert_eq(result.values, np.array([-0.0, 1.0, np.nan, np.nan]))
    assert_eq(result.indices, np.array([1, 2, 0, 4]))
    assert_eq(result.inverse_indices, np.array([2, 0, 1, 0, 3]))
    assert_eq(result.counts, np.array([2, 1, 1, 1]))


def test_values_and_counts_are_known_to_be_equally_long():
    values, counts = xp.unique_counts(xp.arange(9) % 4)
    assert values.symbolic_shape == counts.symbolic_shape


@pytest.mark.parametrize("dtype", ["U3", "datetime64[D]"])
def test_text_and_dates_have_sets_too(dtype):
    a = (np.arange(30) * 7 % 11).astype(dtype)
    x = xp.asarray(a, chunks=4)
    with dask.config.set({"lazyops.block-size": 64}):
        assert_eq(xp.unique_values(x), np.unique(a))
        assert_eq(xp.isin(x, x[:3]), np.isin(a, a[:3]))


@pytest.mark.parametrize("seed", range(4))
def test_long_vectors_of_half_precision_are_sorted(seed):
    values = np.random.default_rng(seed).integers(-100, 101, 150_000).astype("f2")
    values[:6] = [np.nan, -np.nan, np.inf, -np.inf, -0.0, -6e-8]
    result, expected = xp.sort(xp.asarray(values)).compute(), np.sort(values, kind="stable")
    np.testing.assert_array_equal(result, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(result[:-2]), np.signbit(expected[:-2]))
