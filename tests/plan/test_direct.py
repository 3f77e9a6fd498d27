"""Graphs of tiny arrays are evaluated without a plan, to the values that a plan gives."""

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazyops as xp
from lazyops.driver import session

A = np.random.default_rng(0).normal(size=(4, 6))


@pytest.fixture
def plans(monkeypatch):
    made, plan = [], session.plan
    monkeypatch.setattr(session, "plan", lambda *arguments: made.append(arguments) or plan(*arguments))
    with dask.config.set({"lazyops.scheduler": "threads"}):
        yield made


def assigned(x):
    x = x * 1
    x[x > 0] = np.flip(x[x > 0])
    x[[0, 2], 1] = 7
    return x


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: np.exp(x[::-2, None, 1:].T) + x[0, 0],
        lambda x: np.concatenate([x, x[:0], x.cumsum(axis=1)]).reshape(6, 8),
        lambda x: x[x > 0].var() + x[:0].sum() + x[x > 9].sum(),
        lambda x: np.sort(x, axis=0) + np.argsort(x, axis=0),
        lambda x: np.linalg.solve(x @ x.T, x),
        lambda x: np.repeat(x, (x[0] > 0) * 2, axis=1),
        assigned,
    ],
)
def test_tiny_graph_needs_no_plan(plans, expression):
    assert_allclose(expression(xp.asarray(A)).compute(), expression(A), rtol=1e-12)
    assert not plans


@pytest.mark.parametrize("make", [lambda: xp.asarray(A, chunks=2), lambda: xp.ones(10**5), lambda: xp.asarray(["a"])])
def test_other_graphs_are_planned(plans, make):
    make().compute()
    assert plans


def test_result_has_memory_of_its_own(plans):
    first, second = xp.compute(x := xp.asarray(A), x.T)
    assert not (np.shares_memory(first, A) or np.shares_memory(first, second))
    assert first.flags.writeable
    assert second.flags.carray


def test_error_names_its_operation_unless_its_part_is_unused(plans):
    picked = xp.asarray([1.0, 2.0])[xp.asarray([0, 5]) + 0]
    assert_array_equal(picked[:1].compute(), [1])
    with pytest.raises(xp.IndexingError) as caught:
        picked.compute()
    assert __file__ in caught.value.__notes__[0]


def test_negative_count_is_refused(plans):
    with pytest.raises(xp.ShapeError, match="negative"):
        xp.repeat(xp.asarray([1, 2]), xp.asarray([3, -1]) + 0).compute()


def test_repeated_operation_reads_the_operands_of_each_call(plans):
    a, b = A[:, :4], A[:, 2:].astype(">f8")
    for left, right in [(a, a), (a, b), (b, a), (b, b), (a.T, a)]:
        x = xp.asarray(left)
        y = x if right is left else xp.asarray(right)
        assert_allclose((x @ y).compute(), left @ right, rtol=1e-12)
    assert not plans
