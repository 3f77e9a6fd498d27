"""A formula that a loop applies to each group is planned as one expression, and gives what the loop would."""

import itertools

import dask
import numpy as np
import pytest

import lazyops as xp
from lazyops.ir.walk import topological
from lazyops.passes.groups import compute_groups_together

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(0)
A = RNG.integers(-9, 9, (200, 5, 6)).astype(float)
A[A == 8] = np.nan
GROUPS = {
    "equal": [np.arange(day, 200, 20) for day in range(20)],
    "one short": [*(np.arange(day, 199, 19) for day in range(19)), np.array([199])],
    "stretches": [slice(*ends) for ends in itertools.pairwise(np.cumsum(RNG.integers(1, 9, 30)).tolist())],
    "weeks": [slice(start, start + 7) for start in range(0, 196, 7)],
    "some": [np.sort(part) for part in np.split(RNG.permutation(200), np.cumsum(RNG.integers(2, 9, 20)))[:-1]],
}
FORMULAS = {
    "scaled": lambda m, x, k: x / m.nanmax(x, axis=0),
    "standardised": lambda m, x, k: (x - m.nanmean(x, axis=0)) / (1 + m.nanstd(x, axis=0)),
    "with gaps": lambda m, x, k: x - m.mean(x, axis=0) + m.var(x, axis=0),
    "by scalars": lambda m, x, k: x * k + m.nanmin(x),
    "reduced": lambda m, x, k: m.nansum(x * k, axis=(0, 2))[None] + m.any(x > 6, axis=0)[None, :, 0],
    "where largest": lambda m, x, k: m.argmax(x, axis=0)[None],
    "across": lambda m, x, k: m.cumulative_sum(x - m.max(x, axis=1, keepdims=True), axis=2),
    "transposed": lambda m, x, k: (x.T - m.prod(x.T[:, :2] > -9, axis=2, keepdims=True)[:, :1]).T,
    "weighted": lambda m, x, k: x * (np.arange(x.shape[0]) + k)[:, None, None] + np.arange(x.shape[0])[:, None, None],
    "from the first": lambda m, x, k: x - x[:1],
}


def _is_grouped(*arrays):
    roots = [array._node for array in arrays]
    return len(topological(compute_groups_together(roots))) < len(topological(roots)) // 2


def _loop(m, x, formula, groups):
    return m.concat([formula(m, x[key], k) for k, key in enumerate(groups, 2)])


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("groups", GROUPS)
def test_groups_are_one_expression(groups, formula):
    got = _loop(xp, xp.asarray(A, chunks=((3, 100, 97), 2, 6)), FORMULAS[formula], GROUPS[groups])
    assert _is_grouped(got)
    with dask.config.set({"lazyops.block-size": 4000}):
        want = _loop(np, A, FORMULAS[formula], GROUPS[groups])
        np.testing.assert_allclose(got.compute(memory="8MB"), want, 1e-12, 1e-12, strict=True)


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, x, k: m.cumulative_sum(x, axis=0),
        lambda m, x, k: x[::-1] - m.nanmax(x, axis=0),
        lambda m, x, k: x - m.median(x, axis=0),
        lambda m, x, k: x[1:] - x[:-1],
        lambda m, x, k: m.argmin(x, axis=0)[None] + m.argmin(x),
        lambda m, x, k: x - m.nanmax(x, axis=0) if k % 9 else x + 1,
    ],
)
@pytest.mark.parametrize("groups", [GROUPS["one short"], GROUPS["stretches"], [key[::-1] for key in GROUPS["equal"]]])
def test_formulas_that_depend_on_order_or_differ_keep_their_values(groups, formula):
    np.testing.assert_array_equal(_loop(xp, xp.asarray(A), formula, groups), _loop(np, A, formula, groups))


def test_a_reduction_that_is_used_elsewhere_is_not_computed_twice():
    x = xp.asarray(A)
    sums = [xp.sum(x[key], axis=0) for key in GROUPS["equal"]]
    assert _is_grouped(xp.stack(sums))
    assert not _is_grouped(xp.stack(sums), sums[3])


def test_an_index_out_of_range_still_raises():
    x = xp.asarray(A)
    with pytest.raises(IndexError):
        xp.stack([xp.sum(xp.take(x, xp.asarray(key + 1), axis=0)) for key in GROUPS["equal"]]).compute()
