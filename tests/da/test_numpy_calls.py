"""A block function that is NumPy's own becomes the lazy function of its name, wherever that means the same."""

import functools

import dask.array
import numpy as np
import pytest
import xarray as xr

import lazyops as xp
import lazyops.da as da
from lazyops.da import numpy_calls

A = np.random.default_rng(0).normal(size=(12, 10)) + 3
A[0, 0] = np.nan
STACK = np.random.default_rng(1).normal(size=(9, 3, 3))

FUSED = {
    "ufunc": lambda m, x: x.map_blocks(np.sqrt),
    "with a scalar": lambda m, x: m.map_blocks(np.subtract, 2, x),
    "two arrays": lambda m, x: m.map_blocks(np.hypot, x, x + 1, dtype=float),
    "options": lambda m, x: x.map_blocks(np.nan_to_num, nan=7).map_blocks(np.round, decimals=1),
    "bounds": lambda m, x: x.map_blocks(np.clip, 2, 3),
    "dropped axis": lambda m, x: x.map_blocks(np.nanstd, axis=1, ddof=1, drop_axis=1, dtype=float),
    "no cores": lambda m, x: m.apply_gufunc(np.exp, "()->()", x, output_dtypes=float),
    "last axis": lambda m, x: m.apply_gufunc(functools.partial(np.mean, axis=-1), "(i)->()", x.rechunk({1: -1})),
    "vectorized": lambda m, x: m.apply_gufunc(np.ptp, "(i)->()", x.rechunk({1: -1}), vectorize=True),
    "matrices": lambda m, x: m.apply_gufunc(np.linalg.inv, "(i,j)->(i,j)", m.from_array(STACK, 4), output_dtypes=float),
}
CALLED = {
    "each block's own": lambda m, x: x.map_blocks(np.cumsum, axis=0),
    "kept axis": lambda m, x: x.map_blocks(np.max, axis=0, keepdims=True, chunks=(1, 5)),
    "another axis": lambda m, x: x[:10].rechunk(-1).map_blocks(np.max, axis=0, drop_axis=1, dtype=float) + 0,
    "an array in memory": lambda m, x: x.map_blocks(np.add, np.arange(5)),
    "paired blocks": lambda m, x: m.map_blocks(np.add, x, x[:3].rechunk((1, 5)), dtype=float),
    "another dtype": lambda m, x: x.map_blocks(np.sqrt, dtype="c16") + 0j,
    "unlike at infinity": lambda m, x: (x * np.inf).map_blocks(np.floor_divide, 2.0),
    "first axis": lambda m, x: m.apply_gufunc(np.sort, "(i)->(i)", x.rechunk(-1), axis=0, output_dtypes=float),
}


def _calls(x):
    return any(word in str(xp.explain(x)) for word in ("map_blocks", "apply_gufunc"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [*FUSED, *CALLED])
def test_the_result_is_that_of_dask_array(name):
    got, want = ((FUSED | CALLED)[name](m, m.from_array(A, (4, 5))) for m in (da, dask.array))
    assert _calls(got) == (name in CALLED)
    assert got.chunks == want.chunks
    np.testing.assert_allclose(got.compute(), want.compute(), rtol=1e-12, strict=True)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "?"])
@pytest.mark.parametrize("function", numpy_calls._OF_LINES, ids=lambda function: function.__name__)
def test_functions_of_lines(function, dtype):
    if function is np.ptp and dtype == "?":
        pytest.skip("NumPy does not subtract booleans")
    a = A[1:].astype(dtype)
    got = da.apply_along_axis(function, 0, da.from_array(a, (4, 5)))
    assert not _calls(got)
    np.testing.assert_allclose(got.compute(), np.apply_along_axis(function, 0, a), rtol=1e-5, strict=True)


def test_through_xarray():
    x = xr.DataArray(A, dims=("y", "t")).chunk({"y": 4}, chunked_array_type="lazyops")
    got = xr.apply_ufunc(np.median, x, input_core_dims=[["t"]], kwargs={"axis": -1}, dask="parallelized")
    assert not _calls(got.data)
    np.testing.assert_array_equal(got.values, np.median(A, -1))
