"""Many parts with one formula are planned as one, and come out as they do one by one."""

import dask
import numpy as np
import pytest

import lazyops as xp
from lazyops.ir.walk import topological
from lazyops.passes import optimize

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(0)
A = RNG.integers(-9, 9, (400, 5, 6)).astype(float)
A[A == 8], A[A == 0] = np.nan, -0.0
SELECTIONS = {
    "days": [np.flatnonzero(np.arange(400) % 77 == day) for day in range(77)],
    "weeks": [slice(start, start + 7) for start in range(0, 400, 7)],
    "uneven": [slice(start + 4, start, -2) for start in np.cumsum(RNG.integers(1, 9, 40)).tolist()],
    "mixed sizes": [RNG.permutation(400)[: 3 + place % 2] for place in range(60)],
}
FORMULAS = {
    "anomaly": lambda m, part, k: part / m.max(part, axis=0),
    "numbered": lambda m, part, k: m.sum(part * k + m.min(part), axis=0, keepdims=True),
    "ordered": lambda m, part, k: m.cumulative_sum(m.sort(part, axis=1), axis=2)[:, ::-1],
    "median": lambda m, part, k: m.median(m.concat([part, part + 1]), axis=0)[None],
    "reshaped": lambda m, part, k: m.reshape(part + np.arange(6), (-1, 3, 10)),
}


def _nodes(*arrays):
    return len(topological(optimize([array._node for array in arrays])))


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("selection", SELECTIONS)
def test_equal_parts_are_one_expression(selection, formula):
    got, want = (
        m.concat([FORMULAS[formula](m, x[key], k) for k, key in enumerate(SELECTIONS[selection], 2)])
        for m, x in ((xp, xp.asarray(A, chunks=((3, 200, 197), 2, 6))), (np, A))
    )
    assert _nodes(got) < len(topological([got._node])) // 3
    with dask.config.set({"lazyops.block-size": 4000}):
        np.testing.assert_array_equal(got.compute(memory="8MB"), want, strict=True)


def test_parts_that_are_used_elsewhere_are_not_computed_twice():
    x = xp.asarray(A)
    parts = [xp.sum(x[k : k + 9], axis=0) for k in range(30)]
    assert _nodes(xp.stack(parts, axis=1)) < 10 < 30 < _nodes(xp.stack(parts, axis=1), parts[3])
    np.testing.assert_array_equal(xp.stack(parts, axis=1), np.stack([A[k : k + 9].sum(0) for k in range(30)], 1))


def test_remembering_does_not_take_the_parts_apart():
    x = xp.asarray(RNG.random((60, 20_000)))
    assert sum(stage.results for stage in xp.explain(xp.stack([xp.max(x[k] + k) for k in range(60)])).stages) <= 2
