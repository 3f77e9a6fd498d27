import numpy as np
from hypothesis import strategies as st

from tests.api.cases.extras import close
from tests.api.registry import Call, case
from tests.oracle import arrays, axis_of, dtypes, shapes
from tests.windows import filled, moving

SHAPES = st.sampled_from([(23,), (9, 17)]) | shapes(min_dims=1, min_side=1)


@case("moving")
def moving_reductions(draw, name):
    x = draw(arrays(dtypes("biuf"), SHAPES, special=False))
    if x.dtype.kind == "f":
        x = np.where(draw(arrays(np.dtype(bool), x.shape)) & (x > 0), draw(st.sampled_from([np.nan, np.inf])), x)
    axes = draw(st.lists(st.integers(0, x.ndim - 1), min_size=1, max_size=3, unique=True))
    window = [draw(st.integers(1, x.shape[axis])) for axis in axes]
    func = draw(st.sampled_from(["sum", "mean", "var", "std", "min", "max"]))
    options = {"axis": axes, "min_count": draw(st.integers(1, int(np.prod(window)))), "center": draw(st.booleans())}
    return Call(
        lambda xp, x: xp.moving(x, window, func, **options),
        x,
        oracle=lambda x: moving(x, window, func, **options),
        **close(x.dtype),
    )


@case("ffill", "bfill")
def fills(draw, name):
    x = draw(arrays(shape=SHAPES))
    if x.dtype.kind in "fc":
        x = np.where(draw(arrays(np.dtype(bool), x.shape)), np.nan, x)
    axis, limit = draw(axis_of(x.ndim)), draw(st.sampled_from([None, None, 0, 1, 3, 10**6]))
    return Call(
        lambda xp, x: getattr(xp, name)(x, axis, limit=limit),
        x,
        oracle=lambda x: filled(x, axis, limit, backwards=name == "bfill"),
    )
