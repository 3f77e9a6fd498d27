"""Random expressions against NumPy, over dtypes, shapes, chunkings, block sizes and both kernels."""

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lazyops as xp
from tests import oracle

UNARY = ("negative", "abs", "square", "isnan", "sqrt", "floor")
BINARY = ("add", "subtract", "multiply", "divide", "less", "equal")
EXACT_REDUCTIONS = ("any", "all", "argmax", "argmin", "count_nonzero")


def draw_key(draw, shape):
    bound = st.none() | st.integers(-9, 9)
    spans = st.builds(slice, bound, bound, st.sampled_from([None, -1, 2, -3])) | st.just(slice(None, None, -1))
    return tuple(draw(spans | st.integers(-n, n - 1) if n else spans) for n in shape)


def draw_step(draw, pool):
    """Draw a function of a namespace and some members of the pool, all of whose results NumPy fixes bit for bit."""
    first = draw(st.sampled_from([len(pool) - 1, *range(len(pool))]))
    shape = pool[first].shape
    partners = st.sampled_from([at for at, other in enumerate(pool) if broadcasts(shape, other.shape)])
    kind = draw(
        st.sampled_from(
            ["binary"] * 4
            + ["unary", "scalar", "where", "cast", "slice", "permute", "reshape", "concat", "reduce", "shift"]
        )
    )
    if kind in ("unary", "binary"):
        name = draw(st.sampled_from(UNARY if kind == "unary" else BINARY))
        return (lambda m, *xs: getattr(m, name)(*xs)), [first, draw(partners)][: 1 + (kind == "binary")]
    if kind == "scalar":
        name, number = draw(st.sampled_from(BINARY)), draw(st.sampled_from([0, 1, 2, 0.0, -0.0, 1.0, 2.5, np.inf]))
        return (lambda m, x: getattr(m, name)(x, number)), [first]
    if kind == "where":
        return (lambda m, x, y: m.where(x > y, x, y)), [first, draw(partners)]
    if kind == "cast":
        dtype = draw(oracle.dtypes("fb"))
        return (lambda m, x: m.astype(x, dtype)), [first]
    if kind == "permute":
        order = tuple(draw(st.permutations(range(len(shape)))))
        return (lambda m, x: m.permute_dims(x, order)), [first]
    if kind == "reshape":
        target = draw(st.sampled_from([shape[::-1], (pool[first].size,), (*shape[1:], 1, *shape[:1])]))
        return (lambda m, x: m.reshape(x, target)), [first]
    if kind == "slice" or not shape:
        key = draw_key(draw, shape)
        return (lambda m, x: x[key]), [first]
    axis = draw(oracle.axis_of(len(shape)))
    if kind == "concat":
        return (lambda m, x: m.concat([x, m.flip(x)], axis=axis)), [first]
    if kind == "shift":
        return (lambda m, x: x[1:] * x[:-1]), [first]
    name, keep = draw(st.sampled_from(EXACT_REDUCTIONS)), draw(st.booleans())
    return (lambda m, x: getattr(m, name)(x, axis=axis, keepdims=keep)), [first]


def broadcasts(one, other):
    return all(a == b or 1 in (a, b) for a, b in zip(one[::-1], other[::-1], strict=False))


@pytest.mark.parametrize(("kernel", "examples"), [("interpreter", 20), ("llvm", 4)])
def test_random_expressions_match_numpy_bit_for_bit(kernel, examples):
    @settings(max_examples=examples * settings.default.max_examples)
    @given(st.data(), st.sampled_from(oracle.BLOCK_SIZES))
    def check(data, block_size):
        shape = data.draw(oracle.shapes())
        shapes = [shape, shape, data.draw(oracle.broadcastable(shape))]
        eager = [data.draw(oracle.arrays(oracle.dtypes("iuf"), each)) for each in shapes]
        lazy = [data.draw(oracle.chunked(array)) for array in eager]
        for _ in range(data.draw(st.integers(3, 12))):
            function, members = draw_step(data.draw, eager)
            try:
                with np.errstate(all="ignore"):
                    value = np.asarray(function(np, *(eager[at] for at in members)))
            except (TypeError, ValueError):
                continue  # NumPy has no such op for the dtype, or nothing to reduce.
            if value.size < 2000:
                eager.append(value)
                lazy.append(function(xp, *(lazy[at] for at in members)))
        with dask.config.set({"lazyops.block-size": block_size, "lazyops.kernel": kernel}):
            for got, want in zip(xp.compute(*lazy[-3:]), eager[-3:], strict=True):
                oracle.assert_same(got, want)

    check()


@pytest.mark.parametrize("kernel", ["interpreter", "llvm"])
@given(data=st.data(), block_size=st.sampled_from(oracle.BLOCK_SIZES))
def test_several_reductions_of_one_expression_match_numpy(kernel, data, block_size):
    a = data.draw(oracle.arrays(np.float64, oracle.shapes(min_side=1), special=False))
    x = data.draw(oracle.chunked(a))
    calls = [(name, data.draw(oracle.axes_of(a.ndim))) for name in ("sum", "max", "var", "mean")]
    with dask.config.set({"lazyops.block-size": block_size, "lazyops.kernel": kernel}):
        y = xp.exp(x) * x
        *results, values = xp.compute(*(getattr(xp, name)(y, axis=axis) for name, axis in calls), y)
    oracle.assert_same(values, np.asarray(np.exp(a) * a), rtol=1e-14)
    for got, (name, axis) in zip(results, calls, strict=True):
        oracle.assert_same(got, np.asarray(getattr(np, name)(values, axis=axis)), rtol=1e-12, atol=1e-12)
