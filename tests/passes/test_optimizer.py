import numpy as np
import pytest

import lazyops as xp
from lazyops.ir.elementwise import Elementwise
from lazyops.ir.walk import topological
from lazyops.passes import optimize
from lazyops.primitives.reduce import Reduce
from tests.oracle import Watched, assert_eq


def computing_nodes(x):
    return [node for node in topological(optimize([x._node])) if isinstance(node, (Elementwise, Reduce))]


def elements_read(source):
    return sum(source.array[key].size for key in source.reads)


def test_constants_fold_and_uniform_arrays_stay_uniform():
    huge = xp.max(xp.exp(xp.zeros((10**6, 10**6))) + 2)
    assert computing_nodes(huge) == []
    assert_eq(huge, 3.0)
    assert_eq(xp.sum(xp.full((10**6, 10**6), 3, dtype=xp.int64)), 3 * 10**12)


@pytest.mark.parametrize("divide", [np.floor_divide, np.remainder])
@pytest.mark.parametrize(
    ("dtype", "divisor"),
    [("i1", 4), ("i8", -2), ("m8[s]", np.timedelta64(1, "h")), ("m8[ns]", np.timedelta64(4, "ns"))],
)
def test_division_by_a_constant_is_numpys(divide, dtype, divisor):
    values = np.arange(-9000, 9000, 7).astype(dtype)
    assert_eq(divide(xp.asarray(values, chunks=1000), divisor), divide(values, divisor))


def test_no_ops_are_removed():
    x = xp.from_array(np.array([-0.0, np.nan, 2.0]))
    y = xp.negative(-(x * 1 / 1 - 0.0)).rechunk(2)[::-1][::-1]
    assert optimize([y._node]) == [x._node]


@pytest.mark.parametrize("function", [lambda x: x + 0.0, lambda x: x * 0, lambda x: x - x, lambda x: x - -0.0])
def test_rewrites_that_are_false_for_special_values_are_not_made(function):
    a = np.array([-0.0, np.nan, np.inf, -1.0])
    with np.errstate(all="ignore"):
        assert_eq(function(xp.from_array(a)), function(a))


@pytest.mark.parametrize(
    ("function", "elements"),
    [
        (lambda m, x: (m.exp(x) + 1)[5:8, ::10], 12),
        (lambda m, x: m.sum(x, axis=0)[3:5], 2 * 30),
        (lambda m, x: (x - m.mean(x, axis=0))[7, 2], 30 + 30),
        (lambda m, x: m.concat([x, 2 * x])[35:37], 2 * 40),
        (lambda m, x: m.reshape(x.T + 1, (-1,))[77], 1),
        (lambda m, x: m.sort(x, axis=1)[4], 40),
        (lambda m, x: (x @ x.T)[0, 1], 2 * 40),
    ],
)
def test_slices_read_only_what_they_need(function, elements):
    source = Watched(np.random.default_rng(0).random((30, 40)))
    got = function(xp, xp.from_array(source, chunks=10)).compute()
    np.testing.assert_allclose(got, function(np, source.array))
    assert 0 < elements_read(source) <= elements


def test_slice_of_many_chunks_plans_one_task():
    x = (xp.arange(10**12, chunks=10) * 2)[5 * 10**11 :][:3]
    assert xp.explain(x).tasks == 1
    assert_eq(x, 10**12 + np.array([0, 2, 4]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["var", "nanvar"])
@pytest.mark.parametrize("members", [1, 2, 3, 4])
def test_the_variance_of_a_few_stacked_arrays_is_one_kernel(name, members):
    values = np.random.default_rng(0).choice([np.nan, np.inf, -1e154, 0, 1e9, 1e9 + 1, 0.3], (members, 30_000))
    got = getattr(xp, name)(xp.stack([xp.asarray(row, chunks=7000) for row in values]), axis=0)
    assert "concat" not in str(xp.explain(got)) and "deviations" not in str(xp.explain(got))
    np.testing.assert_allclose(got.compute(), getattr(np, name)(values, axis=0), 1e-14)
