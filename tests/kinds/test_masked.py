"""Masked arrays give numpy.ma's answers on ragged chunks, without falling back."""

import operator
import pickle

import dask
import dask.array
import numpy as np
import pytest
import xarray as xr

import lazyops as xp
import lazyops.da as da
from tests.kinds.chunking import Counted, ragged

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CASES = [(0, "f8", (7, 6)), (1, "i2", (5, 4)), (2, "f4", (4, 9)), (3, "u1", (6, 6)), (4, "f8", (90, 80))]


def sample(rng, dtype, shape):
    values = rng.integers(0 if dtype[0] == "u" else -3, 5, shape) * (0.5 if dtype[0] == "f" else 1)
    array = np.ma.MaskedArray(values.astype(dtype), rng.random(shape) < 0.3, fill_value=99)
    array[:, 1], array[0, 0] = np.ma.masked, 2
    return array


def assert_same(got, wanted, check_dtype=True):
    assert np.ma.isMaskedArray(got) == np.ma.isMaskedArray(wanted) and np.shape(got) == np.shape(wanted)
    assert not check_dtype or got.dtype == wanted.dtype
    np.testing.assert_array_equal(np.ma.getmaskarray(got), np.ma.getmaskarray(wanted))
    np.testing.assert_allclose(np.ma.filled(got, 0), np.ma.filled(wanted, 0), rtol=1e-5, atol=1e-6)


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def on(name, *args, **kwargs):
    return lambda m, x, y: getattr(x, name)(*args, **kwargs)


def ma(name, *args, **kwargs):
    return lambda m, x, y: getattr(m.ma, name)(x, *args, **kwargs)


def join(name, **kwargs):
    return lambda m, x, y: getattr(np.ma if m is np else m, name)([x, m.ma.getdata(y), y], **kwargs)


OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "eq", "ne", "lt", "ge"]
UFUNCS = ["sqrt", "log", "log10", "log1p", "arcsin", "arccosh", "arctanh", "tan", "negative", "absolute", "isnan"]
PROGRAMS = {
    **{name: lambda m, x, y, f=name: getattr(operator, f)(x, y[0]) for name in OPERATORS},
    **{f"scalar {name}": lambda m, x, y, f=name: getattr(operator, f)(3, x) for name in OPERATORS},
    **{name: lambda m, x, y, f=name: getattr(np, f)(x) for name in UFUNCS},
    **{name: lambda m, x, y, f=name: getattr(np, f)(x, y) for name in ("divide", "fmod", "maximum", "hypot")},
    **{name: on(name) for name in ("sum", "min", "max", "any", "all", "argmax", "cumsum", "ravel")},
    **{f"{name} along": on(name, 0) for name in ("sum", "min", "max", "any", "all", "argmin", "cumsum")},
    **{name: join(name) for name in ("concatenate", "stack", "hstack", "vstack")},
    **{name: ma(name, 1) for name in ("masked_less", "masked_greater_equal", "masked_equal", "masked_values")},
    **{name: ma(name, 2, 1) for name in ("masked_inside", "masked_outside")},
    **{name: ma(name) for name in ("filled", "getdata", "getmaskarray", "ones_like")},
    "count": ma("count", 0),
    "dot": lambda m, x, y: x.T.dot(y),
    "root": lambda m, x, y: x**0.5,
    "prod": lambda m, x, y: x[:4].prod(axis=0, keepdims=True),
    "cumprod": lambda m, x, y: x[:4].cumprod(0),
    "nansum": lambda m, x, y: np.nansum(x, 1),
    "all masked": lambda m, x, y: x[:, 1].sum(),
    "a plain operand": lambda m, x, y: m.ma.filled(y, 0) / x,
    "NumPy's operand": lambda m, x, y: m.ma.getdata(x) + np.ma.masked_equal(np.arange(x.shape[1]), 2),
    "hidden values": lambda m, x, y: m.ma.getdata((x + y) * y / (y - 1) > 1) ^ m.ma.getdata(x == y),
    "fill value": lambda m, x, y: m.ma.filled(x[::2] * y[::2]),
    "astype": on("astype", "f4"),
    "clip": on("clip", 0, 1),
    "round": on("round"),
    "slices": lambda m, x, y: x[::-2, None, 1:].T,
    "an element": lambda m, x, y: x[2, 1],
    "positions": lambda m, x, y: x[[3, 0, 3]],
    "a condition": lambda m, x, y: x[y > 0],
    "reshaped": lambda m, x, y: np.roll(x.reshape(2, -1), 3, 1).repeat(2, axis=0),
    "masked assigned": lambda m, x, y: assigned(x, 2, np.ma.masked),
    "number assigned": lambda m, x, y: assigned(x, np.s_[1:3, ::2], 1),
    "array assigned": lambda m, x, y: assigned(x, [0, 2], y[:2]),
    "assigned by a condition": lambda m, x, y: assigned(x, x > 0, 0),
    "invalid": lambda m, x, y: m.ma.masked_invalid(np.log(m.ma.getdata(x).astype("f8"))),
    "masked_where": lambda m, x, y: m.ma.masked_where(y > 0, x),
    "where": lambda m, x, y: m.ma.where(y > 0, x, y[::-1]),
    "where masked": lambda m, x, y: m.ma.where(m.ma.getdata(y) > 0, x, np.ma.masked),
    "sort": lambda m, x, y: np.sort(x, axis=0),
    "sort of all": lambda m, x, y: np.sort(x, axis=None),
    "greatest": lambda m, x, y: da.topk(x, 4) if m is da else (-np.sort(-x.astype(float))[:, :4]).astype(x.dtype),
    "least": lambda m, x, y: x.topk(-3, axis=0) if m is da else np.sort(x, axis=0)[:3],
    "einsum": lambda m, x, y: np.einsum("ij,ik->jk", x, y) if m is da else x.T.dot(y),
    "matmul": lambda m, x, y: x.T @ y if m is da else x.T.dot(y),
    "outer": lambda m, x, y: (da if m is da else np.ma).outer(x[0], y[1]),
    "diag": lambda m, x, y: (da if m is da else np.ma).diag(x[0]),
    "isclose": lambda m, x, y: da.isclose(x, y) if m is da else x == y,
    "count_nonzero": lambda m, x, y: np.count_nonzero(x if m is da else x.filled(0), axis=0),
    "windows": lambda m, x, y: da.sliding_window_view(x, 2, 0) if m is da else np.ma.stack([x[:-1], x[1:]], -1),
    "nonzero": lambda m, x, y: m.ma.nonzero(x)[1],
}
STATISTICS = {
    **{f"{name} {axis}": on(name, axis) for name in ("mean", "var", "std") for axis in (None, 0, 1)},
    "median": lambda m, x, y: (da if m is da else np.ma).median(x, axis=0),
    "ddof": on("var", 1, ddof=2),
    "a share": lambda m, x, y: (x > 0).mean(),
    "anomaly": lambda m, x, y: np.std(x - np.mean(x, 0), axis=1, keepdims=True),
    "average": lambda m, x, y: m.ma.average(x, 0, weights=np.arange(x.shape[0])),
    "masked weights": lambda m, x, y: m.ma.average(x, 1, weights=abs(y)),
}


@pytest.mark.parametrize("name", [*PROGRAMS, *STATISTICS])
def test_program_gives_numpys_answer(name):
    program, before = {**PROGRAMS, **STATISTICS}[name], xp.fallbacks()
    for seed, dtype, shape in CASES:
        rng = np.random.default_rng(seed)
        arrays = sample(rng, dtype, shape), sample(rng, dtype, shape)
        lazy = program(da, *(da.from_array(array, ragged(rng, shape)) for array in arrays))
        # numpy.ma widens float32 for a Python number and for a count.
        is_widened = dtype == "f4" and (name in STATISTICS or name.startswith(("scalar", "root")))
        assert_same(lazy.compute(), program(np, *arrays), check_dtype=not is_widened)
    assert xp.fallbacks() == before


VALUES = sample(np.random.default_rng(0), "i4", (8, 6))


@pytest.fixture
def x():
    return da.from_array(VALUES, (3, 4))


def test_float32_stays_float32(x):
    x = x.astype("f4")
    assert {each.compute().dtype for each in (x.mean(0), x.std(0), x**2, 1 / x, x - 0.5)} == {np.dtype("f4")}


def test_nan_that_is_not_masked_spoils_only_what_does_not_skip_it():
    x = da.from_array(np.ma.MaskedArray([1, np.nan, 3, np.nan, 50], [0, 0, 0, 1, 1]), 2)
    assert np.isnan(xp.compute(x.mean(), x.std(), x.max())).all()
    assert xp.compute(da.nanmean(x), da.nanstd(x), da.nanmax(x), da.nanargmax(x), x[2:].mean()) == (2, 1, 3, 2, 3)


@pytest.mark.parametrize(
    "through",
    [
        lambda x: dask.compute(x, x.sum())[0],
        lambda x: xp.compute(xp.ones(2), x)[1],
        lambda x: x.persist().compute(),
        lambda x: dask.persist(x)[0].compute(),
        lambda x: xp.persist(x)[0].compute(),
        lambda x: dask.optimize(x)[0].compute(),
        lambda x: dask.delayed(lambda value: value)(x).compute(),
        lambda x: pickle.loads(pickle.dumps(x)).compute(),
        lambda x: x.to_dask_array().compute(),
        lambda x: xp.to_dask(x).compute(),
        lambda x: dask.array.Array(x.dask, x.name, x.chunks, meta=x._meta).compute(),
        lambda x: x[xp.arange(8) >= 0].compute_chunk_sizes().compute(),
        lambda x: xp.concat([x.blocks[0], xp.reshape(xp.negative(-x), (8, 6))[3:]]).compute(),
    ],
)
def test_the_mask_and_the_fill_value_last(x, through):
    assert_same(result := through(x), VALUES)
    assert result.fill_value == 99


@pytest.mark.parametrize("use", [np.asarray, lambda x: xp.argsort(x).compute(), lambda x: x.store(np.zeros((8, 6)))])
def test_nothing_is_unmasked_silently(x, use):
    with pytest.raises(xp.DTypeError, match=r"masked elements.*filled"):
        use(x)
    use(da.ma.masked_less(da.ones((8, 6)), 0))


def test_a_store_with_no_mask_is_not_written(x, tmp_path):
    with pytest.raises(xp.DTypeError, match="masked elements"):
        x.to_zarr(tmp_path / "a.zarr")
    assert not (tmp_path / "a.zarr" / "zarr.json").exists()


def test_a_masked_target_takes_the_mask(x):
    da.store([x, da.ones(3)], targets := [np.ma.zeros((8, 6), "i4"), np.ma.masked_all(3)])
    assert_same(targets[0], VALUES)
    assert_same(targets[1], np.ma.ones(3))


def test_what_has_no_rule_falls_back_and_says_why(x):
    assert_same(da.diff(x).compute(), np.ma.diff(VALUES))
    assert "no diff of masked arrays" in next(each.reason for each in xp.fallbacks() if each.file == __file__)


def test_xarray_holds_masked_elements_as_nan(x):
    xr.testing.assert_equal(xr.DataArray(x).compute(), xr.DataArray(VALUES))


def test_out_by_position_changes_no_copy(x):
    copied = x.copy()
    np.clip(x, 0, 1, x)
    assert_same(copied.compute(), VALUES)


def test_a_mistake_is_an_error(x):
    with pytest.raises(xp.ShapeError):
        x + np.ones(5)
    with pytest.raises(xp.AxisError):
        x.mean(2)


@pytest.mark.parametrize(
    ("mapped", "wanted"),
    [
        (lambda x: x.map_blocks(lambda block: block * block), VALUES * VALUES),
        (lambda x: da.map_blocks(np.ma.filled, x), VALUES.filled()),
        (lambda x: da.ma.getdata(x).map_blocks(np.ma.masked_less, 1), np.ma.masked_less(VALUES.data, 1)),
        (lambda x: x.map_blocks(np.ma.mean, axis=0, drop_axis=0), VALUES.mean(0)),
        (lambda x: x.map_overlap(lambda b: np.roll(b, 1, 0), (1, 0), "periodic"), np.roll(VALUES, 1, 0)),
        (lambda x: da.apply_gufunc(np.ma.max, "(i)->()", x[:, 1]), np.ma.masked),
        (lambda x: da.blockwise(operator.add, "ij", x, "ij", x[0], "j", dtype="i4"), VALUES + VALUES[0]),
        (lambda x: da.apply_gufunc(lambda a: a.max(-1), "(i)->()", x, output_dtypes="i4"), VALUES.max(-1)),
    ],
)
def test_block_functions_take_and_return_masked_chunks(x, mapped, wanted):
    before = xp.fallbacks()
    assert_same(mapped(x).compute(), wanted)
    assert xp.fallbacks() == before


@pytest.mark.parametrize(
    "results",
    [
        lambda x: xp.compute(x),
        lambda x: dask.compute(x[x > 0].mean()),
        lambda x: dask.compute(x.mean(0), x.std(), (x / x).max(1)),
    ],
)
def test_values_and_mask_come_from_one_read_and_one_call(results):
    source, calls = Counted(sample(np.random.default_rng(0), "f8", (400, 100))), []
    x = da.from_array(source, (50, 100), meta=np.ma.MaskedArray)
    results(x)
    assert source.passes == 1
    results(x.map_blocks(lambda block, block_id: calls.append(block_id) or block, dtype=float))
    assert (source.passes, sorted(calls)) == (2, [(row, 0) for row in range(8)])


def test_a_block_function_streams():
    x = da.ma.masked_less(da.ones((20_000, 10_000), chunks=(200, -1)), 0).map_blocks(np.sqrt, dtype=float)
    assert xp.explain(x.mean(0), memory="300MB").spill_bytes_read == 0


@pytest.mark.parametrize(
    "find", [np.nonzero, np.flatnonzero, np.argwhere, lambda x: x.nonzero(), lambda x: np.nonzero(x > 1)]
)
def test_masked_elements_are_not_nonzero(find):
    a = np.ma.array([[1.0, 2, 0], [4, np.nan, 6]], mask=[[0, 1, 0], [0, 0, 1]])
    (got,) = dask.compute(find(da.from_array(a, (1, 2))))
    np.testing.assert_array_equal(got, find(a), strict=True)
