import numpy as np
import pytest

import lazyops as xp
from lazyops.fft import irfft, rfft
from lazyops.ir.errors import AxisError, DTypeError, ShapeError
from lazyops.ir.walk import topological
from lazyops.primitives.apply import Apply
from tests.oracle import assert_eq

CLOSE = {"rtol": 1e-12, "atol": 1e-12, "signed_zeros": False}


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: rfft(xp.ones(4, dtype=xp.complex64)), DTypeError, "rfft.*real"),
        (lambda: xp.fft.fft(xp.ones(0)), ShapeError, "at least one point"),
        (lambda: xp.fft.fft(xp.ones(4), n=0), ShapeError, "at least one point"),
        (lambda: irfft(xp.ones(1)), ShapeError, "at least one point"),
        (lambda: xp.fft.fft(xp.ones(4), n=2.0), DTypeError, "integers"),
        (lambda: xp.fft.fft(xp.ones(())), AxisError, "fft"),
        (lambda: xp.fft.ifft(xp.ones(4), norm="unit"), ValueError, "norm"),
        (lambda: xp.fft.fftn(xp.ones((4, 4)), s=(2,), axes=(0, 1)), ShapeError, "one length for each"),
        (lambda: xp.fft.fftfreq(0), ShapeError, "at least one point"),
        (lambda: xp.fft.fftfreq(4, d=0), ValueError, "spacing"),
        (lambda: xp.fft.rfftfreq(4, dtype=xp.int32), DTypeError, "floating"),
    ],
)
def test_bad_arguments_are_refused_when_built(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_n_may_be_a_length_that_depends_on_data():
    a = np.arange(20.0)
    x = xp.asarray(a, chunks=6)
    kept, expected = x[x % 7 != 0], a[a % 7 != 0]
    (n,) = kept.symbolic_shape
    assert_eq(irfft(rfft(kept), n=n), expected, **CLOSE)
    assert_eq(xp.fft.fftfreq(n, d=0.5), np.fft.fftfreq(17, d=0.5))
    assert_eq(xp.fft.rfftfreq(n), np.fft.rfftfreq(17))


def test_empty_axes_are_padded_or_kept():
    assert_eq(irfft(xp.ones((2, 0)), n=4), np.zeros((2, 4)), **CLOSE)
    assert_eq(rfft(xp.ones((0, 4))), np.zeros((0, 3), complex))


@pytest.mark.parametrize("name", ["fft", "ifft"])
@pytest.mark.parametrize("n", [None, 1, 2, 5, 12])
def test_real_lines_are_transformed_by_halves(name, n):
    a = np.random.default_rng(0).normal(size=(9, 4))
    for norm in ("backward", "ortho", "forward"):
        got = getattr(xp.fft, name)(xp.asarray(a, chunks=3), n=n, axis=0, norm=norm).compute()
        np.testing.assert_allclose(got, getattr(np.fft, name)(a, n, 0, norm), atol=1e-14, strict=True)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-4), ("f8", 1e-12), ("i2", 1e-12)])
def test_small_frames_are_transformed_in_one_call(name, dtype, tolerance):
    a = (9 * np.random.default_rng(0).normal(size=(6, 5, 7))).astype(dtype)
    got = getattr(xp.fft, name)(xp.asarray(a, chunks=3), axes=(2, 0), norm="ortho")
    assert sum(isinstance(node, Apply) for node in topological([got._node])) == 1
    want = getattr(np.fft, name)(a, axes=(2, 0), norm="ortho")
    np.testing.assert_allclose(got.compute(), want, atol=tolerance, strict=True)
