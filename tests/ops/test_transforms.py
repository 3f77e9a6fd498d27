import copy
import logging
import pickle
import re

import dask
import mpmath
import numpy as np
import pytest

import lazyops as xp
from lazyops.ops import OPS
from tests.oracle import DTYPES, assert_eq, ulps

DEFINITIONS = {
    "cube": lambda x: x**3,
    "one_minus": lambda x: 1 - x,
    "relu": lambda x: max(x, 0),
    "leaky_relu": lambda x: x if x > 0 else x * mpmath.mpf("0.01"),
    "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x)),
    "softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "gelu": lambda x: x * mpmath.ncdf(x),
}
AT_INFINITIES = {
    "relu": [0, np.inf],
    "leaky_relu": [-np.inf, np.inf],
    "sigmoid": [0, 1],
    "softplus": [0, np.inf],
    "gelu": [0, np.inf],
}


def test_rows_are_found_by_name_and_number_and_are_documented():
    for row in xp.list_ops():
        assert xp.get_op(row.name) is xp.get_op(row.number) is xp.get_op(row) is row
    for row in OPS.values():
        assert row.doc and all(parameter.doc for parameter in row.parameters)


def test_an_unknown_op_is_named():
    with pytest.raises(ValueError, match=r"no op 'Sigmod'\. Did you mean 'sigmoid'"):
        xp.transform("Sigmod", xp.ones(2))
    with pytest.raises(KeyError, match="no op number 0"):
        xp.get_op(0)
    with pytest.raises(TypeError, match="True"):
        xp.get_op(True)


@pytest.mark.parametrize("kernel", ["interpreter", "llvm"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_transforms_match_their_definitions_far_into_the_tails(name, dtype, kernel):
    a = np.array([-800, -30, -8, -1.5, -1e-9, 0, 1e-9, 0.3, 2, 30, 800], dtype)
    with mpmath.workdps(50):
        expected = np.array([float(DEFINITIONS[name](mpmath.mpf(float(x)))) for x in a]).astype(dtype)
    with dask.config.set({"lazyops.kernel": kernel}):
        # The tail of gelu magnifies the rounding of x / sqrt(2) by x**2.
        tolerance = ulps(1000 if name == "gelu" else 6, dtype)
        assert_eq(xp.transform(name, xp.from_array(a, chunks=4)), expected, rtol=tolerance, signed_zeros=False)


@pytest.mark.parametrize("name", AT_INFINITIES)
def test_transforms_take_their_limits_and_keep_nan(name):
    result = xp.transform(name, np.array([-np.inf, np.inf, np.nan]))
    assert_eq(result, np.array([*AT_INFINITIES[name], np.nan]), signed_zeros=False)


@pytest.mark.parametrize("row", [row for row in OPS.values() if row.arity == 1], ids=lambda row: row.name)
def test_a_transform_keeps_shape_and_dtype_or_raises_at_construction(row):
    for dtype in DTYPES:
        x = xp.ones((2, 1), dtype=dtype)
        try:
            kept = xp.apply_op(row, x).dtype == dtype
        except xp.DTypeError:
            kept = False
        if kept:
            result = xp.transform(row.number, x)
            assert (result.shape, result.dtype) == (x.shape, dtype)
        else:
            with pytest.raises(xp.DTypeError, match=row.name):
                xp.transform(row.number, x)


@pytest.mark.parametrize(("name", "dtype"), [("sqrt", "int32"), ("isnan", "float32"), ("abs", "complex64")])
def test_a_change_of_dtype_is_explained(name, dtype):
    with pytest.raises(xp.DTypeError, match=f"{name} would turn {dtype} into"):
        xp.transform(name, xp.ones(3, dtype=dtype))


def test_extra_arguments_are_the_parameters():
    a = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
    assert_eq(xp.transform("leaky_relu", a, np.float64(0.5)), np.where(a > 0, a, a / 2))
    assert_eq(xp.transform("clip", a, 0, 1), a.clip(0, 1))
    assert_eq(xp.transform("clip", a, None, "0.5"), a.clip(None, 0.5))
    assert_eq(xp.transform("clip", a, xp.asarray([-1.0, 0.0, 1.0])), a.clip(np.float32([-1, 0, 1])))
    assert_eq(xp.transform(xp.get_op("clip").bind(-1, 1), a, 0), a.clip(0, 1))
    assert_eq(xp.transform(xp.get_op("rsubtract").bind(1), a), 1 - a)


def test_wrong_extra_arguments_are_refused():
    x = xp.arange(3)
    with pytest.raises(TypeError, match=re.escape("cube(x) cannot be called with 2 arguments")):
        xp.transform("cube", x, 1)
    with pytest.raises(TypeError, match="not unary"):
        xp.transform("add", x, 1)
    with pytest.raises(xp.DTypeError, match=r"int64 cannot hold 0\.5"):
        xp.transform("clip", x, 0.5)
    with pytest.raises(xp.ShapeError, match=re.escape("cannot broadcast (2, 3) to (3,)")):
        xp.transform("clip", x, xp.zeros((2, 3), dtype=x.dtype))


@pytest.mark.parametrize("value", [2.5, "2.5", np.nan, np.array([2.5]), 1j])
def test_bound_rows_can_be_copied_hashed_and_pickled(value):
    row = xp.get_op("multiply").bind(value)
    for clone in (copy.copy(row), copy.deepcopy(row), pickle.loads(pickle.dumps(row))):
        assert {row, clone} == {xp.get_op("multiply").bind(value)}
        assert_eq(xp.scalar_op(clone, np.ones(2, complex)), np.ones(2, complex) * complex(np.ravel(value)[0]))
    assert row != xp.get_op("multiply")


def test_rows_bound_to_different_values_differ():
    assert len({xp.get_op("add").bind(value) for value in (0.0, -0.0, 0, False, 1)}) == 5


def test_a_row_bound_to_a_lazy_scalar_keeps_the_value_that_it_was_given():
    factor = xp.sum(xp.arange(3.0))
    row = xp.get_op("multiply").bind(factor)
    factor += 1
    assert row == copy.deepcopy(row)
    assert_eq(xp.scalar_op(pickle.loads(pickle.dumps(row)), xp.ones(2)), [3.0, 3.0])


def test_the_debug_logger_traces_each_stage(caplog):
    x = xp.from_array(np.ones((30, 20)))
    with caplog.at_level(logging.DEBUG, "lazyops"):
        xp.transform("tanh", x - xp.max(x, axis=0)).compute(scheduler="threads")
    first, second = (record.getMessage() for record in caplog.records if record.name.startswith("lazyops"))
    assert "max" in first and "subtract, tanh" in second
    assert all("(30, 20)" in line and re.search(r"\d\.\d+ s", line) for line in (first, second))
