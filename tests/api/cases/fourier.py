import numpy as np
from hypothesis import strategies as st

from tests.api.registry import Call, case
from tests.oracle import arrays, axes_of, axis_of, dtypes, shapes, ulps

NORMS = st.sampled_from(["backward", "ortho", "forward"])


def calling(name, *args, **keywords):
    return lambda xp, *inputs: getattr(xp.fft, name.removeprefix("fft."))(*inputs, *args, **keywords)


def signal(draw, name):
    """Draw an input, and the tolerances for its transform."""
    kinds = "fiub" if name in ("fft.rfft", "fft.ihfft", "fft.rfftn") else "cfi"
    x = draw(arrays(dtypes(kinds, half=False), shapes(min_dims=1, min_side=2), special=False))
    tolerance = ulps(30 * x.size, x.dtype if x.dtype.kind in "fc" else np.float64)
    return x, {"rtol": tolerance, "atol": tolerance, "signed_zeros": False}


@case("fft.fft", "fft.ifft", "fft.rfft", "fft.irfft", "fft.hfft", "fft.ihfft")
def along_one_axis(draw, name):
    x, tolerances = signal(draw, name)
    n = draw(st.none() | st.integers(1, 12))
    return Call(calling(name, n=n, axis=draw(axis_of(x.ndim)), norm=draw(NORMS)), x, **tolerances)


@case("fft.fftn", "fft.ifftn", "fft.rfftn", "fft.irfftn")
def along_several_axes(draw, name):
    x, tolerances = signal(draw, name)
    axes = draw(st.none() | st.lists(st.integers(-x.ndim, -1), min_size=1, unique=True))
    sizes = axes and draw(st.none() | st.tuples(*[st.sampled_from([3, 8, -1, 1])] * len(axes)))
    return Call(calling(name, s=sizes, axes=axes, norm=draw(NORMS)), x, **tolerances)


@case("fft.fftfreq", "fft.rfftfreq")
def frequencies(draw, name):
    n, d = draw(st.integers(1, 20)), draw(st.sampled_from([1.0, 0.3, -2]))
    dtype, chunks = draw(st.sampled_from([None, np.float32])), draw(st.sampled_from([3, "auto"]))
    expected = calling(name, n, d=d)(np).astype(dtype)
    return Call(calling(name, n, d=d, dtype=dtype, chunks=chunks), oracle=lambda: expected)


@case("fft.fftshift", "fft.ifftshift")
def shifts(draw, name):
    x = draw(arrays(shape=shapes(min_dims=1)))
    return Call(calling(name, axes=draw(axes_of(x.ndim).filter(lambda axes: axes != ()))), x)
