import gc
import pickle
import weakref

import numpy as np
import pytest

import lazyops as xp
from lazyops.ir.walk import topological


def test_equal_expressions_are_one_node_and_constants_differ_bit_for_bit():
    x = xp.from_array(np.ones(3))
    assert (x * 2 + x)._node is (x * 2 + x)._node
    assert (x + 0.0)._node is not (x + -0.0)._node
    assert x._node is not xp.from_array(np.ones(3))._node


def test_dropping_an_array_frees_its_source():
    data = np.ones(3)
    alive = weakref.ref(data)
    (xp.from_array(data) + 1).compute()
    del data
    gc.collect()
    assert alive() is None


def test_chain_of_100000_ops_builds_pickles_and_computes():
    x, expected = xp.from_array(np.arange(5.0), chunks=2), np.arange(5.0)
    for step in range(50_000):
        x, expected = x * 0.999 + step % 7, expected * 0.999 + step % 7
    assert len(topological([x._node])) > 100_000
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(x)).compute(), expected)


@pytest.mark.parametrize(
    "step",
    [
        lambda m, x: x - m.mean(x) + 1,
        lambda m, x: (m.roll(x, 1) + x) / 2,
        lambda m, x: m.reshape(m.reshape(x, (2, 3)).T, (6,)) + 1,
        lambda m, x: m.cumulative_sum(x) / 6,
        lambda m, x: (x + x[::-1]) / 2,
    ],
)
def test_long_loops_of_other_primitives_neither_recurse_nor_blow_up(step):
    x, expected = xp.from_array(np.arange(6.0), chunks=4), np.arange(6.0)
    for _ in range(400):
        x, expected = step(xp, x), step(np, expected)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(x)).compute(), expected, rtol=1e-9)


def test_counted_length_survives_pickling_as_one_symbol():
    x = xp.from_array(np.arange(6))
    y = pickle.loads(pickle.dumps(x[x > 2] + (2 * x)[x > 2]))
    assert y.compute().tolist() == [9, 12, 15]


def test_rank_past_the_limit_is_refused():
    with pytest.raises(xp.ShapeError, match="at most 32 axes"):
        xp.ones((1,) * 33)
