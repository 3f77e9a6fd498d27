import copy

import numpy as np
from hypothesis import strategies as st

from tests.api.registry import Call, case
from tests.oracle import arrays, axis_of, broadcastable, shapes

BOUNDS = st.sampled_from([None, 1, -1, 2, -2, 4, 0, 9, -9, -5])
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, 2, -1, 1, 3, -2]))


@st.composite
def positions(draw, length, shape):
    """Draw indices into an axis that is not empty, counted from either end."""
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    dtype = np.dtype(draw(st.sampled_from(["i8", "i1", "u2"])))
    return np.asarray(random.integers(0 if dtype.kind == "u" else -length, length, shape), dtype)


@st.composite
def keys(draw, shape, kinds):
    """Draw a key for a shape. Its arrays broadcast against each other."""
    items, axis = [], 0
    common = draw(shapes(max_dims=2, max_side=4))
    while axis < len(shape):
        kind, length = draw(st.sampled_from(kinds)), shape[axis]
        has_arrays = any(isinstance(item, np.ndarray) for item in items)
        if kind == "mask" and not has_arrays:
            items.append(draw(arrays(bool, shape[axis : axis + draw(st.sampled_from([1, 2, 1, 3, 0]))])))
            common = (int(items[-1].sum()),)
            axis += items[-1].ndim - 1
        elif kind == "array" and length:
            items.append(draw(positions(length, draw(broadcastable(common)))))
        elif kind == "integer" and length:
            items.append(draw(st.integers(-length, length - 1)))
        else:
            items.append(draw(SLICES))
        axis += 1
    if draw(st.booleans()):
        items.insert(draw(st.integers(0, len(items))), None)
    if draw(st.booleans()):
        place = draw(st.integers(0, len(items)))
        covered = place < len(items) and isinstance(items[place], slice)
        items[place : place + covered] = [Ellipsis]
    return tuple(items)


def drawn_key(draw, x, name):
    """Return a key, those of its arrays that are to be lazy, and a function that puts them back in."""
    style = name.partition(" by ")[2]
    kinds = {"": ["slice", "slice", "integer"], "mask": ["mask", "slice"]}.get(style)
    key = draw(keys(x.shape, kinds or ["array", "array", "slice", "mask", "integer"]))
    places = [place for place, item in enumerate(key) if isinstance(item, np.ndarray) and draw(st.booleans())]

    def filled(indices):
        given = dict(zip(places, indices, strict=True))
        return tuple(given.get(place, item) for place, item in enumerate(key))

    return key, [key[place] for place in places], filled


@case("Array.__getitem__", "Array.__getitem__ by mask", "Array.__getitem__ by arrays")
def getitem(draw, name):
    x = draw(arrays())
    _, lazy, filled = drawn_key(draw, x, name)
    return Call(lambda xp, x, *indices: x[filled(indices)], x, *lazy)


@case("Array.__setitem__", "Array.__setitem__ by mask", "Array.__setitem__ by arrays")
def setitem(draw, name):
    x = draw(arrays())
    key, lazy, filled = drawn_key(draw, x, name)
    value = draw(arrays(x.dtype, broadcastable(np.shape(x[key]))))

    def function(xp, x, value, *indices):
        x = copy.copy(x)
        x[filled(indices)] = value
        return x

    return Call(function, x, value, *lazy)


@case("Array.__setitem__ from itself by mask")
def update_through_mask(draw, name):
    x = draw(arrays(np.float64, shapes(min_dims=1), special=False))
    y = draw(arrays(np.float64, x.shape, special=False))
    _, lazy, filled = drawn_key(draw, x, name)

    def function(xp, x, y, *indices):
        x, key = copy.copy(x), filled(indices)
        x[key] = xp.abs(y[key]) * 2 - x[key]
        x[key] += 1
        return x

    return Call(function, x, y, *lazy)


@case("take")
def take(draw, name):
    x = draw(arrays(shape=shapes(min_dims=1, min_side=1)))
    axis = draw(axis_of(x.ndim))
    indices = draw(positions(x.shape[axis], draw(shapes(1, 1))))
    if draw(st.booleans()):
        return Call(lambda xp, x: xp.take(x, indices, axis=axis), x)
    return Call(lambda xp, x, indices: xp.take(x, indices, axis=axis), x, indices)


@case("take_along_axis")
def take_along_axis(draw, name):
    x = draw(arrays(shape=shapes(min_dims=1, min_side=1)))
    axis = draw(axis_of(x.ndim))
    shape = [draw(st.sampled_from([length, length, 1])) for length in x.shape]
    shape[axis] = draw(st.integers(0, 5))
    return Call(lambda xp, x, i: xp.take_along_axis(x, i, axis=axis), x, draw(positions(x.shape[axis], shape)))
