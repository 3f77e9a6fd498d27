"""Bad calls raise on the line that makes them, and say why."""

import operator

import numpy as np
import pytest

import lazyops as xp
from lazyops import AxisError, DeviceError, DTypeError, IndexingError, ShapeError

x = xp.ones((3, 4))
n = xp.ones(4, dtype=xp.int8)

REFUSED = [
    (lambda: x + xp.ones(3), ShapeError, r"add: cannot broadcast \(3, 4\) with \(3,\): axis -1 has lengths 4 and 3"),
    (lambda: x & x, DTypeError, "bitwise_and is not defined for float64 and float64"),
    (lambda: xp.exp({}), DTypeError, "exp: expected an array or a scalar, not dict"),
    (lambda: operator.iadd(n[:], 0.5), DTypeError, "in-place add"),
    (lambda: operator.iadd(x[0], x), ShapeError, "in-place add: cannot broadcast"),
    (lambda: xp.sum(x, axis=2), AxisError, r"sum: axis 2 is out of range for shape \(3, 4\)"),
    (lambda: xp.mean(x, axis=(0, -2)), AxisError, "mean: .* twice"),
    (lambda: xp.sum(x, dtype="nonsense"), DTypeError, "sum: 'nonsense' is not a dtype"),
    (lambda: xp.sum(xp.asarray(["a"])), DTypeError, "sum is not defined for <U1"),
    (lambda: xp.max(x[:0], axis=0), ShapeError, "max: .* empty"),
    (lambda: xp.var(x, correction="1"), DTypeError, "var: correction"),
    (lambda: xp.cumulative_sum(x), AxisError, "cumulative_sum: an axis is required"),
    (lambda: xp.diff(x, n=-1), ValueError, "diff: n"),
    (lambda: xp.diff(xp.zeros(10**10), n=10**9), ShapeError, "diff: .* limit of 10,000"),
    (lambda: xp.unstack(xp.zeros(10**9)), ShapeError, "unstack: .* limit of 1,000,000"),
    (lambda: x.compute(num_workers=10**6), ValueError, "num_workers=.* limit of 4,096"),
    (lambda: xp.nonzero(x[0, 0]), ShapeError, "nonzero"),
    (lambda: xp.reshape(x, (5, -1)), ShapeError, r"reshape: cannot reshape \(3, 4\) into \(5, -1\)"),
    (lambda: xp.concat([x, x.T]), ShapeError, "concat: shapes"),
    (lambda: xp.concat([]), ShapeError, "concat needs"),
    (lambda: xp.stack([x, x[1:]]), ShapeError, "stack: shapes"),
    (lambda: xp.squeeze(x, 0), ShapeError, "squeeze: axis 0"),
    (lambda: xp.expand_dims(x, 3), AxisError, "expand_dims"),
    (lambda: xp.permute_dims(x, (0,)), AxisError, "permute_dims"),
    (lambda: xp.moveaxis(x, (0, 1), 0), AxisError, "moveaxis"),
    (lambda: xp.roll(x, (1, 2, 3), axis=(0, 1)), ShapeError, "roll: there are 3 shifts"),
    (lambda: xp.repeat(x, -1), ShapeError, "repeat: counts must not be negative"),
    (lambda: xp.repeat(x, [1, 2], axis=0), ShapeError, "repeat"),
    (lambda: xp.repeat(x, 1.5), DTypeError, "repeat"),
    (lambda: xp.tile(x, (-1,)), ShapeError, "tile"),
    (lambda: xp.broadcast_to(x, (4,)), ShapeError, r"cannot broadcast \(3, 4\) to \(4,\)"),
    (lambda: x[3], IndexingError, "index 3 is out of range for axis 0"),
    (lambda: x[None, :, [0, 1, -5]], IndexingError, "index -5 is out of range for axis 1"),
    (lambda: x[0, 0, [0]], IndexingError, "too many indices"),
    (lambda: x[1.0], IndexingError, "an index must be"),
    (lambda: x[x], IndexingError, "integers or booleans, not float64"),
    (lambda: x[n > 0], IndexingError, r"a mask of shape \(4,\)"),
    (lambda: x[[0, 1], [0, 1, 2]], IndexingError, "cannot broadcast"),
    (lambda: xp.take(x, n), AxisError, "take: an axis is required"),
    (lambda: xp.take(n, n > 0), IndexingError, "take: indices must be integers"),
    (lambda: xp.take_along_axis(x, n), ShapeError, "take_along_axis"),
    (lambda: operator.setitem(x[:], 0, xp.ones(3)), ShapeError, r"assignment: cannot broadcast \(3,\) to \(4,\)"),
    (lambda: operator.setitem(x[:], np.eye(3, 4) > 0, [1, 2]), ShapeError, r"\(2,\) to \(3,\)"),
    (lambda: operator.setitem(x[:], 0, x[0] * 1j), DTypeError, "assignment"),
    (lambda: operator.setitem(n[:], 0, 300), DTypeError, "int8 cannot hold 300"),
    (lambda: operator.setitem(n[:], slice(2), [300, 1]), DTypeError, "assignment: .*300"),
    (lambda: bool(x), ShapeError, "ambiguous"),
    (lambda: float(x), DTypeError, "no axes"),
    (lambda: operator.index(x[0, 0]), DTypeError, "float64"),
    (lambda: iter(x[0, 0]), DTypeError, "no axes"),
    (lambda: n.mT, ShapeError, "mT"),
    (lambda: x.rechunk(((1, 1), 4)), ShapeError, "chunks"),
    (lambda: x.to_device("tpu"), DeviceError, "no device 'tpu'"),
    (lambda: x.__array_namespace__(api_version="1999.12"), ValueError, "api_version"),
    (lambda: xp.zeros((2, -1)), ShapeError, "zeros: .* negative"),
    (lambda: xp.zeros(2.5), DTypeError, "zeros: a shape must hold integers"),
    (lambda: xp.full(2, 300, dtype=xp.int8), DTypeError, "full"),
    (lambda: xp.asarray([[1], [2, 3]]), ShapeError, "asarray"),
    (lambda: xp.asarray(x, dtype=xp.int8, copy=False), ValueError, "copy"),
    (lambda: xp.asarray([1], copy=False), ValueError, "copy"),
    (lambda: xp.arange(0, 1, 0), ShapeError, "arange: step"),
    (lambda: xp.arange(xp.inf), ShapeError, "arange"),
    (lambda: xp.arange(300, dtype=xp.int8), DTypeError, "arange"),
    (lambda: xp.linspace(0, 1, -1), ShapeError, "linspace"),
    (lambda: xp.tril(n), ShapeError, "tril"),
    (lambda: xp.meshgrid(n, indexing="yx"), ValueError, "meshgrid"),
    (lambda: xp.finfo(n), DTypeError, "finfo"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSED, ids=[message for *_, message in REFUSED])
def test_a_bad_call_is_refused_when_it_is_made(call, error, message):
    with pytest.raises(error, match=message):
        call()
