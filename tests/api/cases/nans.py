import numpy as np
from hypothesis import strategies as st

from tests.api.cases.reductions import calling, drawn_dtype, summable, tolerances
from tests.api.registry import Call, case
from tests.oracle import arrays, axes_of, axis_of, dtypes, shapes


@st.composite
def gappy(draw, values):
    """Draw values, and put NaN in none, some or nearly all of them."""
    x = draw(values)
    if x.dtype.kind in "fc":
        share = draw(st.sampled_from([0.3, 0.9, 0.0]))
        x[np.random.default_rng(draw(st.integers(0, 99))).random(x.shape) < share] = np.nan
    return x


def mostly_floats(kinds="biufc"):
    return dtypes("f") | dtypes(kinds)


@case("nansum", "nanprod")
def folds(draw, name):
    x = draw(gappy(summable(mostly_floats())))
    dtype = drawn_dtype(draw, x)
    function = calling(name, axis=draw(axes_of(x.ndim)), dtype=dtype, keepdims=draw(st.booleans()))
    return Call(function, x, **tolerances(x, dtype or x.dtype))


@case("cumsum", "cumprod", "nancumsum", "nancumprod")
def scans(draw, name):
    x = draw(gappy(summable(mostly_floats(), shapes(min_dims=1))))
    return Call(calling(name, axis=draw(st.none() | axis_of(x.ndim))), x, **tolerances(x, x.dtype))


@case("nanmin", "nanmax")
def extremes(draw, name):
    x = draw(gappy(arrays(mostly_floats("biuf"), shapes(min_side=1))))
    return Call(calling(name, axis=draw(axes_of(x.ndim)), keepdims=draw(st.booleans())), x, signed_zeros=False)


@case("nanargmin", "nanargmax")
def positions(draw, name):
    x = draw(gappy(arrays(mostly_floats("biuf"), shapes(min_dims=1, min_side=1))))
    axis = draw(st.none() | axis_of(x.ndim))
    x[np.broadcast_to(np.isnan(x).all(axis, keepdims=True), x.shape)] = 1
    return Call(calling(name, axis=axis, keepdims=draw(st.booleans())), x)


@case("nanmean", "nanvar", "nanstd")
def moments(draw, name):
    x = draw(gappy(summable(mostly_floats(), shapes(min_dims=1))))
    keywords = {"axis": draw(axes_of(x.ndim)), "keepdims": draw(st.booleans())}
    if name != "nanmean" and x.dtype.kind in "fc":  # NumPy gives integers infinity, where floats get NaN
        keywords["ddof"] = draw(st.integers(0, 2))
    function = calling(name, **keywords)

    def oracle(x):
        # NumPy's own sums drop the NaN that an infinity leaves among the deviations.
        result = function(np, x)
        infinite = np.isinf(x).any(keywords["axis"], keepdims=keywords["keepdims"]) & (name != "nanmean")
        return np.where(infinite, np.nan, result).astype(result.dtype)

    return Call(function, x, oracle=oracle, **tolerances(x, x.dtype if x.dtype.kind in "fc" else np.float64))
