import numpy as np
from hypothesis import strategies as st

from tests.api.registry import Call, case
from tests.oracle import arrays, chunkings, dtypes, shapes


def created(draw, name, *arguments, like=None, **keywords):
    """Return a call of a creation function, under drawn chunks. NumPy's function of the name `like` is the oracle."""
    expected = getattr(np, like or name)(*arguments, **keywords)
    chunks = draw(chunkings(expected.shape))
    return Call(lambda xp: getattr(xp, name)(*arguments, **keywords, chunks=chunks), oracle=lambda: expected)


@case("empty", "ones", "zeros")
def uniform(draw, name):
    return created(draw, name, draw(shapes()), dtype=draw(st.none() | dtypes()), like=name.replace("empty", "zeros"))


@case("full")
def full(draw, name):
    value = draw(st.sampled_from([3, -0.0, True, 2.5, np.float32(1.5)]))
    return created(draw, name, draw(shapes()), value, dtype=draw(st.none() | dtypes()))


@case("empty_like", "full_like", "ones_like", "zeros_like")
def uniform_like(draw, name):
    value, dtype = [7] * (name == "full_like"), draw(st.none() | dtypes())
    return Call(
        lambda xp, x: getattr(xp, name)(x, *value, dtype=dtype),
        draw(arrays()),
        oracle=lambda x: getattr(np, name.replace("empty", "zeros"))(x, *value, dtype=dtype),
    )


@case("eye")
def eye(draw, name):
    return created(draw, name, *draw(shapes(1, 2)), k=draw(st.integers(-8, 8)), dtype=draw(dtypes()))


@case("arange")
def arange(draw, name):
    start = draw(st.sampled_from([0.1, 1, -0.0, -7, 1e8 + 0.3]))
    step = draw(st.sampled_from([0.07, 3, -0.3, -2, 1.5]))
    stop = start + step * draw(st.sampled_from([30, 7.5, 1, 0, -2]))
    return created(draw, name, start, stop, step, dtype=draw(st.sampled_from([None, "f4", "f8", "i8", "c8"])))


@case("linspace")
def linspace(draw, name):
    start, stop = (draw(st.sampled_from([0.1, 1, -7.3, 0, 5e-324, 1e10])) for _ in range(2))
    dtype = draw(st.sampled_from([None, "f4", "i8", "c16"]))
    stop += 2j if dtype == "c16" else 0
    num = draw(st.sampled_from([11, 30, 2, 1, 0]))
    return created(draw, name, start, stop, num, dtype=dtype, endpoint=draw(st.booleans()))


@case("asarray", "from_array", "from_dlpack")
def wrapping(draw, name):
    return created(draw, name, draw(arrays()), like="asarray")


@case("meshgrid")
def meshgrid(draw, name):
    indexing = draw(st.sampled_from(["xy", "ij"]))
    vectors = draw(st.lists(arrays(shape=shapes(1, 1)), min_size=1, max_size=3))
    return Call(lambda xp, *xs: xp.meshgrid(*xs, indexing=indexing), *vectors)


@case("tril", "triu")
def triangles(draw, name):
    k = draw(st.integers(-8, 8))
    return Call(lambda xp, x: getattr(xp, name)(x, k=k), draw(arrays(shape=shapes(min_dims=2))))
