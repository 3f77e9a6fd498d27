"""NumPy's functions and methods promote their arguments as NumPy does, where the standard's rules differ."""

import dask.array
import numpy as np
import pytest

import lazyops as xp
import lazyops.da as da

SINGLES = np.array([0.1, 0.2, 3], "f4")
BYTES = np.array([1, 200, 7], "u1")

CALLS = {
    "close to a number": (SINGLES, lambda x: np.isclose(x, 0.1, rtol=0, atol=0)),
    "a number close to": (SINGLES, lambda x: np.isclose(0.1, x, rtol=0, atol=0)),
    "integers close to a number": (BYTES, lambda x: np.isclose(x, 200.001)),
    "among a number": (SINGLES, lambda x: np.isin(x, 0.1)),
    "place of a number": (SINGLES, lambda x: np.searchsorted(x, 0.1, "right")),
    "dot with a number": (BYTES, lambda x: np.dot(x, 2)),
    "dot method with a number": (BYTES, lambda x: x.dot(2)),
    "steps from a number": (BYTES, lambda x: np.diff(x, prepend=0)),
    "steps to a number": (SINGLES, lambda x: np.diff(x, append=0.1)),
    "wide bounds": (BYTES, lambda x: x.clip(np.array([0, 0, 300]), 400)),
    "precise bounds": (SINGLES, lambda x: x.clip(np.float64(0.15), None)),
}


@pytest.mark.parametrize("namespace", [xp, da])
@pytest.mark.parametrize("name", CALLS)
def test_the_values_and_the_dtype_are_numpys(name, namespace):
    values, call = CALLS[name]
    np.testing.assert_array_equal(call(namespace.asarray(values, chunks=2)).compute(), call(values), strict=True)


def test_bounds_beyond_the_dtype_clip_nothing():
    np.testing.assert_array_equal(np.clip(xp.asarray(BYTES), -1, 300).compute(), BYTES, strict=True)


def test_counts_of_dask_array_are_not_computed_to_build_a_repeat():
    calls = []

    def noted(block):
        calls.append(block)
        return block

    counts = dask.array.from_array(np.array([2, 0, 1])).map_blocks(noted, meta=np.empty(0, int))
    repeated = xp.repeat(xp.asarray(BYTES), counts)
    assert not calls
    assert repeated.compute().tolist() == [1, 1, 7]
