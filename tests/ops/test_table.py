import copy
import itertools
import pickle

import numpy as np
import pytest

import lazyops as xp
from lazyops.ops import OPS, cost_of
from tests.oracle import DTYPES, assert_eq

FIRST_ROWS = """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or
bitwise_right_shift bitwise_xor ceil conj copysign cos cosh divide equal exp expm1 floor floor_divide greater
greater_equal hypot imag isfinite isinf isnan less less_equal log log1p log2 log10 logaddexp logical_and logical_not
logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive pow real reciprocal remainder
round sign signbit sin sinh sqrt square subtract tan tanh trunc where erf erfc clip cube one_minus relu leaky_relu
sigmoid softplus gelu rsubtract rdivide rpow rremainder"""
UFUNCS = [name for name in FIRST_ROWS.split() if isinstance(getattr(np, name, None), np.ufunc)]


def test_numbers_never_change():
    assert [OPS[name].number for name in FIRST_ROWS.split()] == list(range(1, 82))
    assert len({row.number for row in OPS.values()}) == len(OPS)


def test_rows_can_be_copied_hashed_and_pickled():
    for row in OPS.values():
        assert {row, copy.deepcopy(row), pickle.loads(pickle.dumps(row))} == {row}


def test_transcendentals_cost_more_than_arithmetic():
    assert cost_of("exp") > cost_of("add") == cost_of("astype") == 1


@pytest.mark.parametrize("name", UFUNCS)
def test_every_mix_of_dtypes_and_scalars_promotes_as_in_numpy(name):
    lazy = {dtype: xp.empty(0, dtype=dtype) for dtype in DTYPES}
    for kinds in itertools.product([*DTYPES, True, 2, 0.5, 1j], repeat=OPS[name].arity):
        ours = [lazy[kind] if isinstance(kind, np.dtype) else kind for kind in kinds]
        try:
            with np.errstate(all="ignore"):
                expected = getattr(np, name)(*(np.empty(0, k) if isinstance(k, np.dtype) else k for k in kinds)).dtype
        except TypeError:
            with pytest.raises(xp.DTypeError, match=name):
                getattr(xp, name)(*ours)
        else:
            assert getattr(xp, name)(*ours).dtype == expected, kinds


@pytest.mark.parametrize(("dtype", "scalar"), [("uint8", -1), ("int8", 128), ("int64", 2**63), ("float64", 10**400)])
def test_a_scalar_that_overflows_is_refused(dtype, scalar):
    with pytest.raises(xp.DTypeError, match=f"add: {dtype} cannot hold") as caught:
        xp.ones(3, dtype=dtype) + scalar
    assert isinstance(caught.value, OverflowError)


def test_comparisons_take_integers_beyond_the_dtype():
    a = np.array([0, 255], np.uint8)
    x = xp.asarray(a)
    for scalar in (-1, 256, 10**400):
        assert_eq(x < scalar, a < scalar)
        assert_eq(xp.not_equal(scalar, x), a != scalar)


def test_int64_and_uint64_compare_exactly():
    a, b = np.array([2**63 - 1, -1, 5]), np.array([2**63, 2**64 - 1, 5], np.uint64)
    assert_eq(xp.asarray(a) < b, a < b)
    assert_eq(xp.asarray(b) == a, b == a)


def test_equal_looking_scalars_stay_distinct():
    a = np.array([1.0, -2.0])
    for scalar in (0.0, -0.0, 0, 1, True, 1.0, complex(1, 0.0), complex(1, -0.0)):
        assert_eq(xp.asarray(a) * scalar, a * scalar)


def test_dates_and_durations_follow_numpy():
    days = np.array(["2020-01-01", "NaT", "2021-03-04", "2019-12-31"], "M8[D]")
    x, start = xp.from_array(days, chunks=3), np.datetime64("2020-01-01T06", "h")
    assert_eq((x - start) * 2, (days - start) * 2)
    assert_eq((x - start) / np.timedelta64(1, "D"), (days - start) / np.timedelta64(1, "D"))
    assert_eq(xp.where(x > start, x, start), np.where(days > start, days, start))
    assert_eq(xp.cumulative_sum(x[::-1] - start), np.cumsum(days[::-1] - start))
    assert_eq(xp.max(x[2:]), days[2:].max())
    assert_eq(xp.mean(x[2:] - start), (days[2:] - start).mean())
    with pytest.raises(xp.DTypeError, match="add"):
        x + x


def test_strings_and_objects_follow_numpy():
    words, things = np.array(["a", "bcd", "", "ef"]), np.array([1, 2.5, 10**30, -1], object)
    x, y = xp.from_array(words, chunks=3), xp.from_array(things, chunks=3)
    assert_eq(x == "ef", words == "ef")
    assert_eq(x + "!", np.add(words, "!"))
    assert_eq(xp.concat([x, xp.asarray(["longer"])]), np.concat([words, ["longer"]]))
    assert_eq(y * 2 + 1, things * 2 + 1)
    assert_eq(y > 1, things > 1)
    assert_eq(xp.sum(y[:2]), np.array(3.5, object))
    y[1] = None
    assert_eq(y, np.array([1, None, 10**30, -1], object))
