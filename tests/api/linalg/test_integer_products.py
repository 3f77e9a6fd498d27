"""Products of integers go through BLAS where floats hold every sum, and are NumPy's to the bit either way."""

import numpy as np
import pytest

import lazyops as xp
from tests.oracle import assert_same

SHAPES = [
    ((40, 300), (300, 9)),
    ((70, 20), (20, 30)),
    ((3, 9, 270), (270, 12)),
    ((50, 300), (300,)),
    ((0, 9, 9), (9, 9)),
]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_products_of_every_magnitude(dtype, shapes):
    rng = np.random.default_rng(0)
    for bits in (1, 8, 12, 22, 27, 64):
        left, right = (rng.integers(-(2**63), 2**63, shape) >> (64 - bits) for shape in shapes)
        if dtype == "bool":
            left, right = left % 19 == 1, right % 19 == 1
        left, right = ((abs(each) if dtype[0] == "u" else each).astype(dtype) for each in (left, right))
        assert_same((xp.asarray(left, chunks=128) @ xp.asarray(right, chunks=128)).compute(), left @ right)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("bits", [24, 53])
def test_sums_just_past_what_a_float_holds(bits, sign):
    left, right = np.full((8, 8), sign * 2 ** (bits - 3)), np.ones((8, 8), int)
    left[0, 0] += sign
    assert_same((xp.asarray(left) @ xp.asarray(right)).compute(), left @ right)


@pytest.mark.parametrize("place", [0, 127, 128, 511, 512, 2_999])
def test_one_common_term_is_found_wherever_it_is(place):
    left = np.ones((6, 3_000), bool)
    left[2], left[3] = np.arange(3_000) == place, np.arange(3_000) != place
    assert_same((xp.asarray(left) @ xp.asarray(left).T).compute(), left @ left.T)
