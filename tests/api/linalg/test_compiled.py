"""The products and factorisations that have machine code of their own, against NumPy."""

import dask
import numpy as np
import pytest

import lazyops as xp

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def compiled():
    with dask.config.set({"lazyops.kernel": "llvm"}):
        yield


def _stored(x, order):
    out = np.empty(x.shape, x.dtype, order)
    xp.store(x, out)
    return out


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1", "u8", "c8"])
@pytest.mark.parametrize(
    "shapes", [((70, 4, 4), (70, 4, 4)), ((5, 6, 2, 3), (6, 3, 7)), ((301, 3), (3, 1)), ((90, 20), (20, 9))]
)
def test_short_products(shapes, dtype):
    a, b = (RANDOM.integers(0, 90, shape).astype(dtype) for shape in shapes)
    for order in "CF":
        x, y = (xp.asarray(np.asarray(each, order=order), chunks=16) for each in (a, b))
        np.testing.assert_array_equal(_stored(x @ y, order), a @ b, strict=True)
        np.testing.assert_array_equal((x @ y)[..., 1:, ::2].compute(), (a @ b)[..., 1:, ::2])


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("side", [1, 3, 6])
def test_stacks_of_small_systems(side, dtype):
    a, b = RANDOM.normal(size=(5, 7, side, side)).astype(dtype), RANDOM.normal(size=(7, side, 2)).astype(dtype)
    a[0, 0], a[0, 1] = np.eye(side)[::-1], np.nan
    x, close = xp.asarray(a, chunks=(3, 7, -1, -1)), {"rtol": np.finfo(dtype).eps ** 0.6, "strict": True}
    np.testing.assert_allclose(_stored(xp.linalg.inv(x), "F"), np.linalg.inv(a), **close)
    np.testing.assert_allclose(_stored(xp.linalg.solve(x.mT, xp.asarray(b)), "C"), np.linalg.solve(a.mT, b), **close)
    a[4, 6, :, -1] = 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        _stored(xp.linalg.inv(xp.asarray(a)), "C")


TALL = RANDOM.normal(size=(40_001, 7))
MATRICES = {
    "plain": TALL,
    "single": TALL.astype("f4"),
    "by columns": np.asfortranarray(TALL[:5000]),
    "stack": TALL[:-1].reshape(4, -1, 7),
    "wider": TALL[:-1].reshape(-1, 70),
    "one column": TALL[:, :1],
    "ill-conditioned": np.vander(TALL[:, 0] / 10 + 1, 12),
    "rank one": np.ones((3000, 30)),
    "a column of zeros": TALL * (np.arange(7) != 2),
    "zeros at the top": TALL * (np.arange(len(TALL)) > 9000)[:, None],
    "huge": TALL * 1e200,
    "tiny": TALL * 1e-170,
    "mixed scales": TALL * np.logspace(-90, 90, 7),
}


@pytest.mark.parametrize("name", MATRICES)
def test_tall_factors_are_as_accurate_as_lapacks(name):
    a = MATRICES[name]
    q, r = dask.compute(*xp.linalg.qr(xp.asarray(a)))
    tolerance, scale = 100 * np.finfo(a.dtype).eps, np.abs(a).max(axis=-2, keepdims=True)
    assert q.dtype == r.dtype == a.dtype
    np.testing.assert_array_equal(r, np.triu(r))
    assert np.abs(q.mT.astype(float) @ q - np.eye(a.shape[-1])).max() < tolerance
    assert (np.abs(q @ r - a) <= tolerance * scale * len(a) ** 0.5).all()
    np.testing.assert_array_equal(xp.linalg.qr(xp.asarray(a)).R.compute(), r)


def test_nan_in_a_tall_matrix_reaches_its_factor():
    a = TALL.copy()
    a[20_000, 3] = np.nan
    assert np.isnan(xp.linalg.qr(xp.asarray(a)).R.compute()[3, 3])


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_a_large_cholesky_factor_is_made_in_place(dtype, upper):
    a = RANDOM.normal(size=(520, 520 * (1 + (dtype == "c16")))).view(dtype)
    np.fill_diagonal(a, 600)
    got = xp.linalg.cholesky(xp.asarray(a), upper=upper).compute()
    np.testing.assert_allclose(got, np.linalg.cholesky(a, upper=upper), atol=1e-12, strict=True)
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        xp.linalg.cholesky(xp.asarray(-a), upper=upper).compute()
