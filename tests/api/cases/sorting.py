import numpy as np
from hypothesis import strategies as st

from tests.api.registry import Call, case
from tests.oracle import arrays, axis_of, dtypes, shapes

LONG_SHAPES = st.sampled_from([(40,), (2, 23)])


@case("sort", "argsort")
def sorts(draw, name):
    x = draw(arrays(shape=LONG_SHAPES | shapes(min_dims=1)))
    axis, descending = draw(axis_of(x.ndim)), draw(st.booleans())

    def oracle(x):
        order = np.argsort(np.flip(x, axis) if descending else x, axis=axis, stable=True)
        order = np.flip(x.shape[axis] - 1 - order, axis) if descending else order
        return order if name == "argsort" else np.take_along_axis(x, order, axis)

    return Call(lambda xp, x: getattr(xp, name)(x, axis=axis, descending=descending), x, oracle=oracle)


@case("searchsorted")
def insertion_points(draw, name):
    x = draw(arrays(dtypes("biuf"), st.sampled_from([(19,), (6,), (1,), (0,)])))
    values = draw(st.just(x[::-1].copy()) | arrays(st.just(x.dtype) | dtypes("iuf")))
    side = draw(st.sampled_from(["left", "right"]))
    if draw(st.booleans()):
        return Call(lambda xp, x, values: xp.searchsorted(x, values, side=side), np.sort(x), values)
    return Call(lambda xp, x, values, by: xp.searchsorted(x, values, side=side, sorter=by), x, values, np.argsort(x))


@case("isin")
def memberships(draw, name):
    members = draw(arrays())
    x = draw(st.just(np.resize(members, (3, 4))) | arrays(st.just(members.dtype) | dtypes()))
    invert = draw(st.booleans())

    def oracle(x, members):
        return np.any(x[..., None] == members.ravel(), axis=-1) ^ invert

    return Call(lambda xp, x, members: xp.isin(x, members, invert=invert), x, members, oracle=oracle)


@case("unique_all", "unique_counts", "unique_inverse", "unique_values")
def distinct_values(draw, name):
    def oracle(x):
        values, indices, inverse, counts = np.unique(x.ravel(), True, True, True, equal_nan=False)
        inverse = inverse.reshape(x.shape)
        results = {"all": (values, indices, inverse, counts), "counts": (values, counts), "inverse": (values, inverse)}
        return results.get(name.removeprefix("unique_"), values)

    return Call(lambda xp, x: getattr(xp, name)(x), draw(arrays(shape=shapes(max_side=5))), oracle=oracle)


@case("topk", "argtopk")
def extremes(draw, name):
    x = draw(arrays(shape=LONG_SHAPES | shapes(min_dims=1)))
    axis, k = draw(axis_of(x.ndim)), draw(st.integers(-9, 9))

    def oracle(x):
        order = np.argsort(np.flip(x, axis) if k > 0 else x, axis=axis, stable=True)
        order = np.flip(x.shape[axis] - 1 - order, axis) if k > 0 else order
        order = order.take(np.arange(min(abs(k), x.shape[axis])), axis)
        return order if name == "argtopk" else np.take_along_axis(x, order, axis)

    return Call(lambda xp, x: getattr(xp, name)(x, k, axis), x, oracle=oracle)


@case("partition", "argpartition")
def partitions(draw, name):
    x = draw(arrays(dtypes("biuf"), LONG_SHAPES | shapes(min_dims=1, min_side=1)))
    axis = draw(axis_of(x.ndim))
    kths = draw(st.lists(st.integers(-x.shape[axis], x.shape[axis] - 1), min_size=1, max_size=3))

    def check(result):
        found = result.compute()
        if name == "argpartition":
            assert (np.sort(np.moveaxis(found, axis, -1)) == np.arange(x.shape[axis])).all()
            found = np.take_along_axis(x, found, axis)
        edges = sorted(kth % x.shape[axis] + after for kth in kths for after in (0, 1))
        sides = [np.sort(side, axis) for side in np.split(found, edges, axis)]
        np.testing.assert_array_equal(np.concatenate(sides, axis), np.sort(x, axis), strict=True)

    return Call(lambda xp, x: getattr(xp, name)(x, kths, axis), x, check=check)
