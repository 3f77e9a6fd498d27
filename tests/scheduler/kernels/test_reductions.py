"""Reductions within a block, and the merging of their states."""

import functools
import math
import pickle
import warnings

import numpy as np
import pytest

from lazyops_scheduler.kernels.reducers import plain
from lazyops_scheduler.kernels.reducers.kinds import DEVIATIONS, INDEXED, plain_reducer
from lazyops_scheduler.kernels.reducers.sums import PLAIN_ADDITIONS
from tests.scheduler.kernels.tracing import ENGINES, run, trace

ORDERING = ("min", "max", "nanmin", "nanmax", "argmin", "argmax")
CASES = [
    ((), ()),
    ((1,), (0,)),
    ((50,), ()),
    ((40_003,), (0,)),
    ((3, 20_001), (0,)),
    ((3, 20_001), (1,)),
    ((20_001, 3), (0,)),
    ((20_001, 3), (1,)),
    ((4_100, 9), (0,)),
    ((33, 41, 37), (1,)),
    ((33, 41, 37), (0, 2)),
    ((33, 41, 37), (0, 1, 2)),
    ((5, 4, 3, 6, 2, 7), (0, 2, 4)),
]


def states_of(x, kinds, axes, engine):
    return run(trace(lambda x: x, [x], *kinds)[0], engine, [x], axes=axes)[1]


def numpy_result(kind, x, axes):
    with warnings.catch_warnings(action="ignore"):
        if kind in DEVIATIONS:
            x = x.astype(np.longdouble)
            if kind == "deviations":
                return (np.var(x, axes, keepdims=True) * math.prod(x.shape[axis] for axis in axes)).astype("f8")
            count = np.sum(~np.isnan(x), axes, keepdims=True)
            return np.where(count, np.nanvar(x, axes, keepdims=True) * count, 0).astype("f8")
        if kind in INDEXED:
            kept = [axis for axis in range(x.ndim) if axis not in axes]
            rows = x.transpose([*kept, *axes]).reshape(math.prod(x.shape[axis] for axis in kept), -1)
            return getattr(np, kind)(rows, 1).reshape([1 if axis in axes else n for axis, n in enumerate(x.shape)])
        options = {"dtype": type(x.dtype)} if kind in ("sum", "prod") else {}
        return np.asarray(getattr(np, kind)(x, axes, keepdims=True, **options))


def check(x, kinds, axes, engine):
    for kind, state in zip(kinds, states_of(x, kinds, axes, engine), strict=True):
        expected = numpy_result(kind, x, axes)
        assert sum(part.itemsize for part in state) == plain_reducer(kind, x.dtype).itemsize
        actual = plain.finish(kind, state, expected.dtype)
        if kind in DEVIATIONS:
            np.testing.assert_allclose(actual, expected, rtol=1e-12, err_msg=f"{kind} {x.shape} {axes}", strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, f"{kind} {x.shape} {axes}", strict=True)


def layouts(x):
    return [x, np.asfortranarray(x), np.flip(x)] if x.ndim else [x]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1", "?"])
def test_reductions_match_numpy_along_any_axes_in_any_layout(dtype, engine):
    rng = np.random.default_rng(0)
    kinds = {"f": ("sum", "deviations", "nandeviations"), "b": ("sum", "any", "all")}.get(np.dtype(dtype).kind)
    for shape, axes in CASES:
        # Small whole numbers have exact sums, and many ties.
        x = np.array(rng.integers(-4, 5, shape)).astype(dtype)
        for view in layouts(x):
            check(view, (*(kinds or ("sum", "prod")), *ORDERING), axes, engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("filler", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("share", [0.002, 0.5, 1])
def test_reductions_treat_nan_and_infinity_as_numpy_does(filler, share, engine):
    rng = np.random.default_rng(1)
    for shape, axes in CASES[3:11]:
        x = np.where(rng.random(shape) < share, filler, rng.integers(-4, 5, shape))
        check(x, ("sum", "deviations", "nandeviations", *ORDERING), axes, engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_other_dtypes_reduce_through_numpy(engine):
    x = np.random.default_rng(2).integers(0, 3, (300, 120))
    for axes in [(0,), (1,), (0, 1)]:
        check(x.astype("m8[s]"), ("sum", *ORDERING), axes, engine)
        check(np.where(x == 0, np.datetime64("NaT", "D"), x.astype("M8[D]")), ORDERING, axes, engine)
        check(x.astype(object), ("sum", "nanmin", "max", "argmax"), axes, engine)
        check(x + 1j, ("sum",), axes, engine)
        check((x - 1).astype("f2"), ("sum", "prod", "deviations", *ORDERING), axes, engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("shape", "axis"), [((2**20,), 0), ((2**17, 2), 0), ((2**15, 24), 0), ((2, 2**19), 1)])
def test_long_sums_lose_no_more_than_pairwise_ones(shape, axis, dtype, engine):
    x = np.full(shape, 0.1, dtype)
    total = plain.finish("sum", states_of(x, ["sum"], (axis,), engine)[0], dtype)
    np.testing.assert_allclose(total, float(x.flat[0]) * shape[axis], rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("axis", [0, 1])
def test_deviations_survive_a_large_mean(axis, engine):
    x = 1e9 + np.random.default_rng(3).normal(size=(300, 300))
    actual = plain.finish("deviations", states_of(x, ["deviations"], (axis,), engine)[0], "f8")
    np.testing.assert_allclose(actual, numpy_result("deviations", x, (axis,)), rtol=1e-6)


@pytest.mark.parametrize("copy", [lambda state: state, tuple, lambda state: pickle.loads(pickle.dumps(state))])
def test_thousands_of_merges_keep_a_sum_accurate(copy):
    (state,) = states_of(np.array([[0.1, np.inf, np.nan]]), ["sum"], (0,), "interpreter")
    total = functools.reduce(lambda running, part: copy(plain.merge("sum", running, part)), [copy(state)] * 5000)
    np.testing.assert_allclose(plain.finish("sum", total, "f8"), [[500, np.inf, np.nan]], rtol=2e-16)
    assert state[0][0, 0] == 0.1


@pytest.mark.parametrize("kind", ["argmin", "argmax"])
def test_merging_breaks_ties_by_index_and_lets_nan_win(kind):
    earlier = np.array([1, np.nan, np.nan, 1]), np.array([7, 7, 7, 2])
    later = np.array([1, np.nan, 1, np.nan]), np.array([3, 3, 3, 3])
    for pair in [(earlier, later), (later, earlier)]:
        assert plain.finish(kind, plain.merge(kind, *pair), "i8").tolist() == [3, 3, 7, 3]


@pytest.mark.parametrize("dtype", ["f8", object])
def test_states_without_axes_merge_to_arrays(dtype):
    first, second = (states_of(np.array(number, dtype), ["sum"], (), "interpreter")[0] for number in (1, 2))
    merged = plain.merge("sum", first, second)
    assert all(isinstance(part, np.ndarray) for part in merged)
    assert plain.finish("sum", merged, dtype) == 3


@pytest.mark.parametrize("kind", ["sum", "prod", "max", "argmax", "deviations"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_running_state_has_the_bits_of_merges(kind, dtype):
    blocks = np.random.default_rng(0).uniform(0.9, 1.1, (PLAIN_ADDITIONS + 2, 3, 5)).astype(dtype)
    states = [states_of(block, [kind], (0,), "interpreter")[0] for block in blocks]
    expected = [part.copy() for part in functools.reduce(functools.partial(plain.merge, kind), states)]
    running = plain.Running(kind)
    for state in states:
        running.add(state)
    for ours, merged in zip(running.settle(), expected, strict=True):
        np.testing.assert_array_equal(ours, merged, strict=True)


def run_through(blocks, kinds, axes, engine):
    """Return the results of reductions over many blocks, and how many the kernel merged in place."""
    running, in_place = [plain.Running(kind) for kind in kinds], 0
    for block in blocks:
        totals = [each.total for each in running]
        states = run(trace(lambda x: x, [block], *kinds)[0], engine, [block], (), axes, totals=totals)[1]
        in_place += all(state[0] is total for state, total in zip(states, totals, strict=True))
        for each, state in zip(running, states, strict=True):
            each.add(state)
    return [plain.finish(each.kind, each.settle(), blocks.dtype) for each in running], in_place


@pytest.mark.parametrize("width", [64, 2_051])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1", "bool"])
def test_compiled_kernel_merges_into_running_totals(dtype, width):
    blocks = np.random.default_rng(0).choice([0, 1, 2, 3], (40, 3, width), p=[0.01, 0.93, 0.03, 0.03]).astype(dtype)
    if blocks.dtype.kind == "f":
        blocks[0, 0, 5] = blocks[20, 1, -1] = np.nan
    oracles = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum, "nanmax": np.fmax}
    results, in_place = run_through(blocks, list(oracles), (0,), "llvm")
    assert in_place >= 37
    for result, oracle in zip(results, oracles.values(), strict=True):
        np.testing.assert_array_equal(result[0], oracle.reduce(blocks, (0, 1), blocks.dtype), strict=True)


@pytest.mark.parametrize("engine", ENGINES)
def test_running_sum_of_many_blocks_does_not_drift(engine):
    (total,), _ = run_through(np.full((3_000, 1, 64), 0.1), ["sum"], (0,), engine)
    np.testing.assert_array_max_ulp(total, np.full((1, 64), math.fsum([0.1] * 3_000)), 2)


@pytest.mark.parametrize("total", [np.ones((1, 63)), np.ones((1, 64), "f4"), np.ones((1, 128))[:, ::2], None])
def test_total_of_another_layout_is_left_alone(total):
    block = np.ones((3, 64))
    (state,) = run(trace(lambda x: x, [block], "sum")[0], "llvm", [block], (), (0,), totals=[total])[1]
    np.testing.assert_array_equal(state[0], np.full((1, 64), 3.0))
    assert total is None or (total == 1).all()


@pytest.mark.parametrize("total", ["i8", "u8", "i4", "f4", "f8"])
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2"])
def test_sums_of_short_integers_never_overflow_on_the_way(dtype, total):
    least, most = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.random.default_rng(0).integers(least, most + 1, (3, 5003)).astype(dtype)
    x[0], x[1] = least, most
    program, _ = trace(lambda x: x.astype(total), [x], "sum")
    for part in (x, x[:, :83], x[:, ::2]):
        ((found, *_),) = run(program, "llvm", [part], axes=(1,))[1]
        np.testing.assert_array_equal(found[:, 0], part.astype(total).sum(1, found.dtype))


@pytest.mark.parametrize("place", [0, 2**15 - 1, 2**15, 99_999])
def test_any_and_all_stop_only_once_both_are_known(place):
    x = np.zeros((4, 100_000), bool)
    x[1:3], x[0, place], x[1, place] = True, True, False
    (some,), (every,) = run(trace(lambda x: x, [x], "any", "all")[0], "llvm", [x], axes=(1,))[1]
    assert (some.ravel().tolist(), every.ravel().tolist()) == ([True, True, True, False], [False, False, True, False])
