import dask
import numpy as np
import scipy.linalg
from hypothesis import strategies as st

from tests.api.registry import Call, case
from tests.oracle import arrays, assert_eq, axes_of, broadcastable, dtypes, shapes, ulps

SIDES = st.sampled_from([4, 3, 5, 2, 1, 0])
STACKS = st.sampled_from([(), (), (3,), (2, 2), (1,), (0,)])
RECTANGLES = st.sampled_from([(23, 2), (3, 19), (16, 3), (4, 4), (5, 3), (2, 3), (9, 1), (1, 7), (0, 2), (3, 0)])
FACTORABLE = st.sampled_from(["float64", "complex128", "float32", "complex64"]).map(np.dtype)


def calling(name, *args, chunk_size="16MiB", **keywords):
    def call(xp, *inputs):
        module = xp.linalg if name.startswith("linalg.") else xp
        with dask.config.set({"lazyops.chunk-size": chunk_size}):
            return getattr(module, name.removeprefix("linalg."))(*inputs, *args, **keywords)

    return call


def in_blocks(draw, name, **keywords):
    """Return a call that mostly splits even tiny matrices into blocks of rows."""
    return calling(name, chunk_size=draw(st.sampled_from([8, 150, "16MiB"])), **keywords)


def close(*inputs, count=400):
    tolerance = max(ulps(count, x.dtype if x.dtype.kind in "fc" else np.float64) for x in inputs)
    return {"rtol": tolerance, "atol": tolerance, "signed_zeros": False}


def factors(draw, *shapes, kinds="biufc"):
    dtype = draw(dtypes(kinds, half=False))
    mixed = st.just(dtype) | dtypes(kinds, half=False)
    return [draw(arrays(one, shape, special=False)) for one, shape in zip((dtype, mixed), shapes, strict=True)]


def generic(draw, shape, dtype=FACTORABLE):
    """Draw matrices of full rank, with distinct singular values."""
    dtype, random = draw(dtype), np.random.default_rng(draw(st.integers(0, 999)))
    values = random.normal(size=shape) + (1j * random.normal(size=shape) if dtype.kind == "c" else 0)
    return (values + 6 * np.eye(*shape[-2:])).astype(dtype)


def squares(draw, dtype=FACTORABLE):
    return generic(draw, (*draw(STACKS), *(draw(SIDES),) * 2), dtype)


def rectangles(draw):
    return generic(draw, (*draw(STACKS), *draw(RECTANGLES)))


def adjoint(x):
    return np.conj(x.mT)


def assert_close(got, expected, x):
    np.testing.assert_allclose(got, expected, rtol=ulps(400, x.dtype), atol=ulps(400, x.dtype))


def assert_orthonormal(columns):
    product = adjoint(columns) @ columns
    assert_close(product, np.broadcast_to(np.eye(columns.shape[-1]), product.shape), columns)


def computed(result, expected):
    """Return the values of factors that must have NumPy's fields, shapes and dtypes."""
    assert result._fields == expected._fields
    values = [factor.compute() for factor in result]
    for lazy, value, wanted in zip(result, values, expected, strict=True):
        assert (lazy.shape, lazy.dtype) == (value.shape, value.dtype) == (wanted.shape, wanted.dtype)
    return values


@case("matmul", "linalg.matmul")
def matrix_products(draw, name):
    stack, rows, inner, columns = draw(STACKS), draw(SIDES), draw(SIDES), draw(SIDES)
    left = draw(st.sampled_from([(*stack, rows, inner), (*draw(broadcastable(stack)), rows, inner), (inner,)]))
    right = draw(st.sampled_from([(*draw(broadcastable(stack)), inner, columns), (*stack, inner, columns), (inner,)]))
    inputs = factors(draw, left, right)
    return Call(calling(name), *inputs, **close(*inputs))


@case("tensordot", "linalg.tensordot")
def contractions(draw, name):
    shared, ours, theirs = (draw(shapes(max_dims=2, max_side=4)) for _ in range(3))
    x, y = factors(draw, ours + shared, shared + theirs)
    if draw(st.booleans()):
        return Call(calling(name, axes=len(shared)), x, y, **close(x, y))
    orders = [draw(st.permutations(range(array.ndim))) for array in (x, y)]
    axes = (
        [orders[0].index(len(ours) + place) - x.ndim for place in range(len(shared))],
        [orders[1].index(place) for place in range(len(shared))],
    )
    return Call(calling(name, axes=axes), x.transpose(orders[0]), y.transpose(orders[1]), **close(x, y))


@case("vecdot", "linalg.vecdot", "linalg.cross")
def vector_products(draw, name):
    crossing = name == "linalg.cross"
    before, after = draw(shapes(max_dims=1)), draw(shapes(max_dims=1))
    core = (3 if crossing else draw(SIDES), *after)
    inputs = factors(draw, before + core, draw(broadcastable(before)) + core, kinds="iufc" if crossing else "biufc")
    return Call(calling(name, axis=-len(core)), *inputs, **close(*inputs))


@case("linalg.outer")
def outer_products(draw, name):
    inputs = factors(draw, (draw(SIDES),), (draw(SIDES),))
    return Call(calling(name), *inputs, **close(*inputs))


@case("matrix_transpose", "linalg.matrix_transpose")
def transposes(draw, name):
    return Call(calling(name), draw(arrays(shape=shapes(min_dims=2))))


@case("linalg.diagonal")
def diagonals(draw, name):
    return Call(calling(name, offset=draw(st.sampled_from([0, 1, -2, 3, -9]))), draw(arrays(shape=shapes(min_dims=2))))


@case("linalg.trace")
def traces(draw, name):
    x = draw(arrays(dtypes(half=False), shapes(min_dims=2), special=False))
    dtype = draw(st.sampled_from([None, np.complex128]))
    return Call(calling(name, offset=draw(st.integers(-3, 3)), dtype=dtype), x, **close(x))


@case("linalg.matrix_power")
def powers(draw, name):
    x, n = squares(draw, FACTORABLE | st.just(np.dtype(np.int64))), draw(st.sampled_from([5, -3, 0, 1, 2, -1]))
    return Call(calling(name, n), x, **close(x) | {"atol": close(x)["atol"] * 8.0**n})


@case("linalg.vector_norm")
def vector_norms(draw, name):
    order = draw(st.sampled_from([2, np.inf, 1, 0, -np.inf, 3, -1, 0.5]))
    x = draw(arrays(dtypes(half=False), shapes(min_side=int(order == -np.inf)), special=False))
    return Call(calling(name, ord=order, axis=draw(axes_of(x.ndim)), keepdims=draw(st.booleans())), x, **close(x))


@case("linalg.matrix_norm")
def matrix_norms(draw, name):
    x = rectangles(draw)
    orders = ["fro", "nuc", 2, 1, np.inf, *([-2, -1, -np.inf] if all(x.shape[-2:]) else [])]
    return Call(in_blocks(draw, name, ord=draw(st.sampled_from(orders)), keepdims=draw(st.booleans())), x, **close(x))


@case("linalg.det", "linalg.slogdet", "linalg.inv")
def square_functions(draw, name):
    x = squares(draw, FACTORABLE | st.just(np.dtype(np.int16)))
    return Call(calling(name), x, **close(x))


@case("linalg.solve")
def systems(draw, name):
    a = squares(draw)
    side, count = a.shape[-1], draw(st.sampled_from([23, 2, 12, 0]))
    b = draw(
        arrays(FACTORABLE, st.sampled_from([(*draw(broadcastable(a.shape[:-2])), side, count), (side,)]), special=False)
    )
    return Call(in_blocks(draw, name), a, b, **close(a, b))


@case("linalg.cholesky", "linalg.eigvalsh")
def positive_definite(draw, name):
    x = squares(draw)
    keywords = {"upper": draw(st.booleans())} if name == "linalg.cholesky" else {}
    return Call(calling(name, **keywords), x @ adjoint(x), **close(x))


@case("linalg.eig", "linalg.eigh")
def eigenvectors(draw, name):
    x = squares(draw)
    x = x + adjoint(x) if name == "linalg.eigh" else x

    def check(result):
        expected = calling(name)(np, x)
        if name == "linalg.eig":
            expected = type(expected)(*(part.astype(np.result_type(x, np.complex64)) for part in expected))
        values, vectors = computed(result, expected)
        assert_close(values, expected.eigenvalues, x)
        assert_close(x @ vectors, vectors * values[..., None, :], x)
        assert_close(np.linalg.vector_norm(vectors, axis=-2), np.ones(values.shape), x)

    return Call(calling(name), x, check=check)


@case("linalg.eigvals")
def eigenvalues(draw, name):
    x = squares(draw)
    return Call(
        calling(name), x, oracle=lambda x: np.linalg.eigvals(x).astype(np.result_type(x, np.complex64)), **close(x)
    )


@case("linalg.qr")
def qr_factors(draw, name):
    x, mode = rectangles(draw), draw(st.sampled_from(["reduced", "complete"]))

    def check(result):
        q, r = computed(result, np.linalg.qr(x, mode=mode))
        assert_close(q @ r, x, x)
        assert_orthonormal(q)
        np.testing.assert_array_equal(r, np.triu(r))
        assert_close(np.linalg.diagonal(r), abs(np.linalg.diagonal(r)), x)

    return Call(in_blocks(draw, name, mode=mode), x, check=check)


@case("linalg.svd")
def singular_factors(draw, name):
    x, full = rectangles(draw), draw(st.booleans())

    def check(result):
        expected = np.linalg.svd(x, full_matrices=full)
        u, s, vh = computed(result, expected)
        assert_eq(result.S, expected.S, **close(x))
        assert_close(u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :], x, x)
        assert_orthonormal(u)
        assert_orthonormal(vh.mT)

    return Call(in_blocks(draw, name, full_matrices=full), x, check=check)


@case("linalg.svdvals")
def singular_values(draw, name):
    x = rectangles(draw)
    return Call(in_blocks(draw, name), x, **close(x))


@case("linalg.pinv", "linalg.matrix_rank")
def deficient_ranks(draw, name):
    x, rtol = rectangles(draw), draw(st.sampled_from([1e-4, None, 0.9]))
    if rtol is not None:
        x[..., -1:] = x[..., :1]

    def oracle(x):
        if name == "linalg.matrix_rank" and not x.size:
            return np.zeros(x.shape[:-2], np.int64)
        return calling(name, rtol=rtol)(np, x)

    return Call(in_blocks(draw, name, rtol=rtol), x, oracle=oracle, **close(x))


@case("linalg.lu")
def lu_factors(draw, name):
    def oracle(x):
        if not x.size:
            (*stack, rows, columns), rank = x.shape, min(x.shape[-2:])
            identity = np.broadcast_to(np.eye(rows, dtype=x.dtype), (*stack, rows, rows))
            return identity, np.empty((*stack, rows, rank), x.dtype), np.empty((*stack, rank, columns), x.dtype)
        return [factor.astype(x.dtype) for factor in scipy.linalg.lu(x)]

    x = rectangles(draw)[..., ::-1, :]
    return Call(calling(name), x, oracle=oracle, **close(x))


@case("linalg.solve_triangular")
def triangular_systems(draw, name):
    a, lower = squares(draw), draw(st.booleans())
    b = draw(arrays(FACTORABLE, st.sampled_from([(*a.shape[:-1], 3), a.shape[-1:]]), special=False))
    triangle = np.tril if lower else np.triu
    return Call(calling(name, lower=lower), a, b, oracle=lambda a, b: np.linalg.solve(triangle(a), b), **close(a, b))


@case("linalg.lstsq")
def least_squares(draw, name):
    a = generic(draw, draw(RECTANGLES))
    b = generic(draw, (len(a), draw(st.sampled_from([1, 2, 5]))), st.just(a.dtype))
    if draw(st.booleans()):
        a[:, -1:], b = 0, b[:, 0]

    def oracle(a, b):
        x, _, rank, s = np.linalg.lstsq(a, b)
        return x, np.atleast_1d(np.sum(abs(b - a @ x) ** 2, axis=0)), np.int64(rank), s

    return Call(in_blocks(draw, name), a, b, oracle=oracle, **close(a))


@case("linalg.svd_compressed")
def low_ranks(draw, name):
    x, k = generic(draw, draw(RECTANGLES)), draw(st.sampled_from([2, 1, 30]))
    keywords = {"iterator": draw(st.sampled_from(["power", "QR"])), "n_power_iter": draw(st.integers(0, 1)), "seed": 0}

    def check(result):
        u, s, vh = np.linalg.svd(x, full_matrices=False)
        left, values, right = computed(result, type(result)(u[:, :k], s[:k], vh[:k]))
        assert_close(values, s[:k], x)
        assert_close(x @ adjoint(right) / 10, left * values / 10, x)
        assert_orthonormal(left)

    return Call(calling(name, k, **keywords), x, check=check)
