import numpy as np
import pytest

import lazyops as xp
from lazyops import DTypeError
from tests.oracle import assert_eq


def test_broadcast_shapes_keeps_unknown_lengths():
    assert xp.broadcast_shapes() == ()
    assert xp.broadcast_shapes((2, 1), (3,)) == (2, 3)
    assert xp.broadcast_shapes((None, 1), (3,)) == (None, 3)


JOINS = {
    "concat": lambda a, b: np.concatenate([a, b]),
    "stack": lambda a, b: np.stack([a, b]),
    "diff": lambda a, b: np.diff(a, prepend=b),
    "union1d": np.union1d,
    "choose": lambda a, b: np.choose(np.array([0, 1, 0]), [a, b]),
}


@pytest.mark.parametrize("dtypes", [("M8[D]", "m8[D]"), ("m8[s]", "M8[D]")])
@pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)
def test_dates_are_not_joined_with_durations(join, dtypes):
    values = [np.arange(3).astype(dtype) for dtype in dtypes]
    with pytest.raises(TypeError):
        join(*values)
    with pytest.raises(DTypeError, match="one is a date"):
        join(*map(xp.asarray, values))


def test_concrete_counts_give_a_known_length():
    assert xp.repeat(xp.ones((3, 2)), [2, 0, 5], axis=0).symbolic_shape == (7, 2)


def test_lengths_that_cancel_stay_the_same_symbol():
    x = xp.arange(9)
    y = x[x > 3]
    assert xp.roll(y, 2).symbolic_shape == xp.flip(y).symbolic_shape == y.symbolic_shape


def test_lengths_that_turn_out_not_to_broadcast_are_named():
    x = xp.arange(10, chunks=3)
    assert_eq(x[x > 3] + x[x < 6], np.arange(4, 10) + np.arange(6))
    assert_eq(x[x > 3] + x[x < 1], np.arange(4, 10))
    with pytest.raises(xp.ShapeError, match=r"\(6,\).*\(5,\)"):
        (x[x > 3] + x[x < 5]).compute()
