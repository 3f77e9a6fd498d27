import numpy as np
from hypothesis import strategies as st

from tests.api.registry import Call, case
from tests.oracle import arrays, axes_of, axis_of, dtypes, shapes, ulps


def calling(name, **keywords):
    return lambda xp, x: getattr(xp, name)(x, **keywords)


@st.composite
def summable(draw, dtype, shape=None):
    """Draw values whose sums and products are much the same in any order: none is near the dtype's limits."""
    x = draw(arrays(dtype, shape, special=False))
    if x.dtype.kind in "fc":
        x = np.asarray(x / np.maximum(abs(x), 0.1) * np.clip(abs(x), 0.9, 1.1), x.dtype)
    if x.dtype.kind == "f" and x.size:
        for value in draw(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, -0.0]), max_size=2)):
            x.flat[draw(st.integers(0, x.size - 1))] = value
    return x


def tolerances(x, dtype):
    tolerance = ulps(4 + min(x.size, 60), dtype)
    return {"rtol": tolerance, "atol": tolerance, "signed_zeros": False}


@case("all", "any", "count_nonzero")
def truths(draw, name):
    x = draw(arrays())
    return Call(calling(name, axis=draw(axes_of(x.ndim)), keepdims=draw(st.booleans())), x)


@case("max", "min")
def extremes(draw, name):
    x = draw(arrays(dtypes("biuf"), shapes(min_side=1)))
    return Call(calling(name, axis=draw(axes_of(x.ndim)), keepdims=draw(st.booleans())), x, signed_zeros=False)


@case("argmax", "argmin")
def positions_of_extremes(draw, name):
    x = draw(arrays(dtypes("biuf"), shapes(min_side=1)))
    axis = draw(st.none() | axis_of(x.ndim)) if x.ndim else None
    return Call(calling(name, axis=axis, keepdims=draw(st.booleans())), x)


def drawn_dtype(draw, x):
    wider = {"b": "int8", "i": "int16", "u": "uint8", "f": "float64", "c": "complex128"}
    return draw(st.sampled_from([None, None, np.dtype(wider[x.dtype.kind])]))


@case("sum", "prod")
def folds(draw, name):
    x = draw(summable(dtypes()))
    dtype = drawn_dtype(draw, x)
    function = calling(name, axis=draw(axes_of(x.ndim)), dtype=dtype, keepdims=draw(st.booleans()))
    return Call(function, x, **tolerances(x, dtype or x.dtype))


@case("mean")
def mean(draw, name):
    x = draw(summable(dtypes()))
    function = calling(name, axis=draw(axes_of(x.ndim)), keepdims=draw(st.booleans()))
    return Call(function, x, **tolerances(x, x.dtype if x.dtype.kind in "fc" else np.float64))


@case("std", "var")
def spreads(draw, name):
    x = draw(summable(dtypes()))
    correction = draw(st.sampled_from([0, 1, 1.5, 4]))
    keywords = {"axis": draw(axes_of(x.ndim)), "keepdims": draw(st.booleans())}
    function = calling(name, correction=correction, **keywords)

    def oracle(x):
        # The standard gives NaN where there are no degrees of freedom, and NumPy infinity.
        result = function(np, x)
        return np.where(np.sum(np.ones(x.shape), **keywords) > correction, result, np.nan).astype(result.dtype)

    return Call(function, x, oracle=oracle, **tolerances(x, x.dtype if x.dtype.kind in "fc" else np.float64))


@case("cumulative_sum", "cumulative_prod")
def scans(draw, name):
    x = draw(summable(dtypes(), shapes(min_dims=1)))
    dtype = drawn_dtype(draw, x)
    axis = draw(st.none() | axis_of(1)) if x.ndim == 1 else draw(axis_of(x.ndim))
    function = calling(name, axis=axis, dtype=dtype, include_initial=draw(st.booleans()))
    return Call(function, x, **tolerances(x, dtype or x.dtype))


@case("diff")
def diff(draw, name):
    x = draw(arrays(shape=shapes(min_dims=1)))
    axis, n = draw(axis_of(x.ndim)), draw(st.integers(1, 3))
    ends = {}
    for end in draw(st.sets(st.sampled_from(["append", "prepend"]))):
        shape = list(x.shape)
        shape[axis] = draw(st.integers(0, 2))
        ends[end] = draw(arrays(x.dtype, tuple(shape)))
    names = sorted(ends)

    def function(xp, x, *values):
        return xp.diff(x, axis=axis, n=n, **dict(zip(names, values, strict=True)))

    return Call(function, x, *map(ends.get, names))


@case("nonzero")
def nonzero(draw, name):
    return Call(calling(name), draw(arrays(shape=shapes(min_dims=1))))
