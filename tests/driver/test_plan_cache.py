"""An expression that comes again over other arrays is not planned again."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazyops as xp
from lazyops.driver import session

RANDOM = np.random.default_rng(0)
EXPRESSIONS = {
    "fused": lambda m, a, b: [m.sum((a - b) ** 2, axis=0)],
    "stored in between": lambda m, a, b: [(a - m.mean(a, axis=0)) / m.std(b), m.argmax(b, axis=1)],
    "views": lambda m, a, b: [m.concat([a[::2, 3:].T, m.reshape(b, (90, 120))[:87, :60]]), a, a[:0]],
    "scan and product": lambda m, a, b: [m.cumulative_sum(a, axis=0) @ b.T],
}
EXPRESSIONS |= {
    "order": lambda m, a, b: [m.sort(a, axis=0), m.quantile(b, [0.2, 0.5], axis=1), m.nanargmin(a, axis=0)],
    "known indices": lambda m, a, b: [a[np.array([7, 3, 99])] * 2],
    "histogram": lambda m, a, b: [m.histogram(a, [-1, 0, 3])[0]],
}


@pytest.fixture
def planner():
    with mock.patch.object(session, "plan", wraps=session.plan) as counted:
        yield counted


def check(expression, *arrays, **run):
    lazy = {id(array): xp.from_array(array, chunks=50) for array in arrays}
    results = xp.compute(*expression(xp, *(lazy[id(array)] for array in arrays)), **run)
    for result, expected in zip(results, expression(np, *arrays), strict=True):
        assert_allclose(result, expected, rtol=1e-9, atol=1e-9)
    return results


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_later_runs_plan_nothing_and_read_their_own_arrays(name, planner):
    for _ in range(4):
        check(EXPRESSIONS[name], *RANDOM.normal(size=(2, 120, 90)))
    assert planner.call_count == 2


def test_a_count_is_planned_once_and_counts_each_array(planner):
    for _ in range(5):
        check(lambda m, a: [a[a > 0]], RANDOM.normal(size=9000))
    assert sum(bool(call.args[0].counted) for call in planner.call_args_list) == 2


def test_a_kept_plan_follows_indices_that_change_in_place():
    a, rows = RANDOM.normal(size=(120, 90)), np.array([7, 3, 99])
    for turn in range(9):
        rows[1] = turn // 3 % 2
        check(lambda m, a, rows: [m.take(a, rows, axis=0) * 2], a, rows)


def test_a_kept_plan_gives_the_same_bits_in_memory_of_their_own():
    a, b = RANDOM.normal(size=(2, 120, 90))
    first, second, third = (check(EXPRESSIONS["fused"], a, b)[0] for _ in range(3))
    assert_array_equal(first, third)
    assert not np.shares_memory(second, third)


def test_what_a_plan_depends_on_tells_expressions_apart(planner):
    a, b = RANDOM.normal(size=(2, 120, 90))
    calls = [
        lambda: check(lambda m, a, b: [a * 2 - b], a, b),
        lambda: check(lambda m, a, b: [a * 3 - b], a, b),
        lambda: check(lambda m, a, b: [b - a * 2], a, b),
        lambda: check(lambda m, a, b: [a * 2 - b], a, a),
        lambda: check(lambda m, a, b: [a * 2 - b], a[1:], b[1:]),
        lambda: check(lambda m, a, b: [a * 2 - b], a, b.astype("f4")),
        lambda: check(lambda m, a, b: [a * 2 - b], a, b.astype(b.dtype.newbyteorder())),
        lambda: check(lambda m, a, b: [a * 2 - b], a, b, memory="50MB"),
    ]
    for call in calls * 3:
        call()
    assert planner.call_count == 2 * len(calls)


def test_a_kept_plan_holds_neither_its_arrays_nor_its_results():
    arrays = RANDOM.normal(size=(2, 120, 90))
    results = [check(EXPRESSIONS["fused"], *arrays)[0] for _ in range(3)]
    held = [weakref.ref(array if array.base is None else array.base) for array in (arrays, *results)]
    del arrays, results
    gc.collect()
    assert [link() for link in held] == [None] * 4


def test_threads_share_a_plan_and_not_its_arguments():
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda pair: check(EXPRESSIONS["stored in between"], *pair), RANDOM.normal(size=(16, 2, 120, 90)))
        )
