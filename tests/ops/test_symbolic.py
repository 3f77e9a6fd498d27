import gc
import pickle
import re
import weakref

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lazyops as xp
from lazyops.passes import pipeline
from lazyops_scheduler.kernels.llvm.jit import compilations
from tests.api import registry
from tests.oracle import DTYPES, assert_eq, chunked, run_settings

n, m = xp.symbol("n"), xp.symbol("m")
A = np.arange(12.0).reshape(4, 3)
FLOWING = """add where sum mean var max argmax concat stack reshape flip roll permute_dims broadcast_to matmul tensordot
cumulative_sum sort take Array.__getitem__ transform scale grad"""


def test_shape_has_none_where_symbolic_shape_has_the_expression():
    x = xp.placeholder((2 * n + 1, 3, n * m), xp.float32)
    assert (x.shape, x.size, x.dtype) == ((None, 3, None), None, xp.float32)
    assert x.symbolic_shape == (n + n + 1, 3, m * xp.symbol("n"))


@pytest.mark.parametrize("dtype", [*DTYPES, "M8[s]", "U3", object], ids=str)
def test_broadcast_to_takes_a_symbolic_shape_for_every_dtype(dtype):
    a = np.arange(3).astype(dtype)
    assert_eq(xp.bind(xp.broadcast_to(xp.asarray(a), (n, 2, m)), {n: 4, m: 3}), np.broadcast_to(a, (4, 2, 3)))


def test_an_impossible_broadcast_gives_both_shapes():
    message = re.escape("cannot broadcast (3,) to (2, 4)")
    with pytest.raises(xp.ShapeError, match=message):
        xp.bind(xp.broadcast_to(xp.arange(3), (n, m)), {n: 2, m: 4})
    x = xp.arange(9)
    at_run_time = xp.broadcast_to(xp.arange(3), (2, *x[x < 4].symbolic_shape))
    with pytest.raises(xp.ShapeError, match=message):
        at_run_time.compute()


def test_dimensions_flow_through_operations():
    x, w = xp.placeholder((n, 3), xp.float64), xp.placeholder((3, m), xp.float64)
    assert (xp.exp(x) + xp.ones(3)).symbolic_shape == (n, 3)
    assert xp.sum(x, axis=1, keepdims=True).symbolic_shape == (n, 1)
    assert xp.concat([x, w.T, x]).symbolic_shape == (2 * n + m, 3)
    assert xp.reshape(x, (-1,)).symbolic_shape == (3 * n,)
    assert (x[1:] - x[:-1]).symbolic_shape == x[1:].symbolic_shape
    assert (x @ w).symbolic_shape == (n, m)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FLOWING.split())
@settings(max_examples=8)
@given(data=st.data())
def test_a_function_of_symbolic_shapes_matches_numpy(name, data):
    registry.load()
    call = registry.CASES[name](data.draw, name)
    inputs = [
        xp.placeholder([xp.symbol(f"n{place}{axis}") for axis in range(array.ndim)], array.dtype)
        for place, array in enumerate(call.inputs)
    ]
    f = xp.function(inputs, call.build(inputs))
    with dask.config.set(data.draw(run_settings())):
        call.verify(f(*[data.draw(chunked(array)) for array in call.inputs]))


@pytest.mark.parametrize(
    "build",
    [
        lambda: xp.ones((n, 3)) + xp.ones((n, 4)),
        lambda: xp.ones(n + 2) + xp.ones(n + 3),
        lambda: xp.ones((2, n)) @ xp.ones((n + 1, 2)),
        lambda: xp.concat([xp.ones((m, n)), xp.ones((m, n + 1))]),
        lambda: xp.reshape(xp.ones((n, 2)), (2 * n + 1,)),
        lambda: xp.broadcast_to(xp.ones(3), (n + 4,)),
    ],
)
def test_a_provable_mismatch_raises_at_construction(build):
    with pytest.raises(xp.ShapeError):
        build()


def test_any_other_mismatch_raises_at_binding_and_a_length_of_one_broadcasts():
    total = xp.ones(n) + xp.ones(m)
    with pytest.raises(xp.ShapeError, match=re.escape("add: cannot broadcast (2,) with (3,)")):
        xp.bind(total, {n: 2, m: 3})
    assert_eq(xp.bind(total, {n: 1, m: 3}), np.full(3, 2.0))


def test_computing_names_what_is_unbound():
    with pytest.raises(xp.ShapeError, match="symbol 'm'"):
        xp.bind(xp.sum(xp.ones((n, m))), {n: 2}).compute()
    with pytest.raises(xp.ShapeError, match="placeholder 'weights'"):
        (xp.placeholder((2,), xp.float64, "weights") + 1).compute()


def test_binding_a_placeholder_binds_its_symbols():
    p = xp.placeholder((2 * n + 2, n * m), xp.float64, "p")
    y = xp.sum(p) + xp.zeros((n, m))
    for key in (p, "p"):
        assert_eq(xp.bind(y, {key: A}), np.full((1, 3), A.sum()))
    assert_eq(xp.bind(xp.bind(y, {"m": 3}), {p: A}), np.full((1, 3), A.sum()))
    assert [x.shape for x in xp.bind([y, p], {p: A})] == [(1, 3), (4, 3)]


def test_a_placeholder_may_be_bound_to_what_is_still_symbolic():
    p, q, x = xp.placeholder((n,), xp.float64), xp.placeholder((n + 1,), xp.float64), xp.asarray(A)
    y = p + xp.arange(n)
    assert_eq(xp.bind(y, {p: x[x > 8]}), [9.0, 11.0, 13.0])
    assert_eq(xp.bind(xp.bind(y, {p: q}), {q: A[0]}), [0.0, 2.0, 4.0])


def test_arrays_made_from_a_placeholder_are_ordinary():
    p = xp.placeholder((), xp.float64)
    assert type(p + 1) is type(-p) is xp.Array


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"p": np.ones((3, 3))}, xp.ShapeError, "placeholder 'p' takes shape (2*n, 3) with n = 1, not (3, 3)"),
        ({"p": A, n: 3}, xp.ShapeError, "with n = 3, not (4, 3)"),
        ({"p": A[0]}, xp.ShapeError, "takes shape (2*n, 3), not (3,)"),
        ({"p": A.astype("float32")}, xp.DTypeError, "takes float64, not float32"),
        ({n: -1}, xp.ShapeError, "cannot be -1"),
        ({n: 2.5}, xp.DTypeError, "symbol 'n' must be an integer"),
        ({n: 2, "n": 2}, TypeError, "n is given twice"),
        ({n + 1: 2}, TypeError, "not n + 1"),
        ({"q": A}, TypeError, "named 'q'"),
    ],
)
def test_a_bad_binding_is_explained(values, error, message):
    with pytest.raises(error, match=re.escape(message)):
        xp.bind(xp.placeholder((2 * n, 3), xp.float64, "p") + 1, values)


def test_a_broadcast_to_the_same_shape_vanishes():
    x = xp.asarray(A)
    assert xp.bind(xp.broadcast_to(x, (n, m)), {n: 4, m: 3})._node is x._node
    assert str(xp.explain(xp.broadcast_to(x, (4, 3)) + 1)) == str(xp.explain(x + 1))


def test_a_uniform_value_stays_known():
    def summary(shape):
        ones = xp.exp(xp.broadcast_to(0.0, shape))
        return xp.max(ones) + xp.sum(ones)

    side = 10**6
    for result in (
        summary((side, side)),
        xp.bind(summary((n, n)), {n: side}),
        xp.function([], summary((n, n)))(n=side),
    ):
        assert xp.explain(result).tasks == 1
        assert float(result) == side**2 + 1


@pytest.fixture
def passes_run(monkeypatch):
    runs = []
    monkeypatch.setattr(pipeline, "PASSES", (lambda roots: runs.append(1) or roots, *pipeline.PASSES))
    return runs


@pytest.mark.parametrize(
    "expression",
    [
        lambda xp, x: xp.tanh(x * 1.0 - xp.mean(x, axis=0)) * 3,
        lambda xp, x: xp.sum((x[1:] - x[:-1]) ** 2, axis=1),
        lambda xp, x: xp.reshape(x, (-1,))[::2] + xp.max(x @ xp.ones((32, 2))),
    ],
)
def test_a_second_call_at_a_new_size_runs_no_pass_and_compiles_no_kernel(expression, passes_run):
    p = xp.placeholder((n, 32), xp.float64)
    f = xp.function([p], expression(xp, p))
    counts = []
    for rows in (50, 70, 30_011):
        a = np.random.default_rng(rows).normal(size=(rows, 32))
        np.testing.assert_allclose(f(a).compute(scheduler="threads"), expression(np, a), atol=1e-12)
        counts.append((len(passes_run), compilations()))
    assert counts[0][0] == 1
    assert counts[0] == counts[1] == counts[2]


def test_a_function_of_a_gradient_and_of_its_own_results_is_optimised_once(passes_run):
    p = xp.placeholder((n,), xp.float64)
    step = xp.function(p, p - xp.grad(lambda x: xp.sum(x[1:] ** 2))(p) / 4)
    for size in (3, 9):
        np.testing.assert_array_equal(step(step(np.full(size, 4.0))).compute(), [4] + [1] * (size - 1))
    assert len(passes_run) == 1


def test_a_function_takes_keywords_and_returns_as_many_arrays_as_it_was_given():
    p, w = xp.placeholder((m,), xp.float32), xp.placeholder((), xp.float32, "weight")
    f = xp.function([p, w], [xp.broadcast_to(p, (n, m)), xp.sum(p) * w])
    for tiled, total in (f([1, 2], 2, n=3), pickle.loads(pickle.dumps(f))([1, 2], weight=2.0, n=3)):
        assert_eq(tiled, np.float32([[1, 2]] * 3))
        assert_eq(total, np.float32(6))


def test_a_function_keeps_chunks_masks_empty_arrays_and_custom_gradients():
    p = xp.placeholder((n,), xp.float64)
    assert_eq(xp.function([p], (p + 1).rechunk(2))(A[0]), A[0] + 1, chunks=((2, 1),))
    assert_eq(xp.function([p], p[p > 0])(A[0]), A[0, 1:])
    assert_eq(xp.function([p], xp.all(xp.zeros(n)))([]), True)
    softplus = xp.function([p], xp.sum(xp.transform("softplus", p)))
    assert_eq(xp.grad(xp.grad(lambda x: softplus(x[None])))(0.0), 0.25)


def test_a_function_does_not_keep_its_arguments_alive():
    p, a = xp.placeholder((n,), xp.float64), np.ones(3)
    f, alive = xp.function([p], [p + 1, p * 1.0]), weakref.ref(a)
    xp.compute(*f(a))
    del a
    gc.collect()
    assert alive() is None


def test_a_function_names_what_is_missing():
    p, q = xp.placeholder((n,), xp.float64, "p"), xp.placeholder((n,), xp.float64, "q")
    with pytest.raises(TypeError, match="placeholder 'q', which is not among the inputs"):
        xp.function([p], p + q)
    f = xp.function([p, q], xp.broadcast_to(p + q, (m, n)))
    with pytest.raises(xp.ShapeError, match="symbol 'm'"):
        f(A[0], A[0])
    with pytest.raises(TypeError, match="no array was given for placeholder 'q'"):
        f(A[0], m=1)
    with pytest.raises(TypeError, match="2 inputs, and was given 3"):
        f(A[0], A[0], A[0])
    with pytest.raises(xp.ShapeError, match=re.escape("'q' takes shape (n,) with n = 3, not (4,)")):
        f(A[0], A[:, 0], m=1)
