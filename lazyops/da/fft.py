"""Fourier transforms with NumPy's arguments. Any chunks will do, if one line along the axis fits a task."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import dask.array
import numpy as np
from dask.utils import has_keyword

import lazyops as xp
from lazyops.api.numpy.arguments import axes_of, lazy, named
from lazyops.array_object.arranging import chunked_as
from lazyops.array_object.array import Array
from lazyops.da.dispatch import dispatched
from lazyops.da.publishing import publish
from lazyops.ir.chunks import Chunks

__all__ = [
    "fft",
    "fft2",
    "fft_wrap",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]


def _one_axis(transform: Callable[..., Array], doc: str) -> Callable[..., Array]:
    def function(a: Any, n: int | None = None, axis: int | None = -1, norm: Any = None) -> Array:
        return transform(lazy(a), n=n, axis=-1 if axis is None else axis, norm=norm or "backward")

    return named(function, transform.__name__, doc)


def _several_axes(transform: Callable[..., Array], doc: str) -> Callable[..., Array]:
    def function(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Array:
        return transform(lazy(a), s=s, axes=axes, norm=norm or "backward")

    return named(function, transform.__name__, doc)


def _two_axes(transform: Callable[..., Array]) -> Callable[..., Array]:
    def function(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Array:
        return transform(a, s, (-2, -1) if axes is None else axes, norm)

    name = transform.__name__
    doc = f"Return `{name}`, by default over the last two axes. The parameters are those of `fftn`."
    return named(function, name.replace("fftn", "fft2"), doc)


fft = _one_axis(
    xp.fft.fft,
    """Return the discrete Fourier transform of `a` along an axis, which is first trimmed or padded to n.

    `norm` says which direction is divided by n: "backward", which is the default, or "forward". With "ortho", both are
    divided by its square root.
    """,
)
ifft = _one_axis(xp.fft.ifft, "Return the inverse of `fft`.")
rfft = _one_axis(xp.fft.rfft, "Return the non-negative frequencies of the `fft` of a real signal.")
irfft = _one_axis(xp.fft.irfft, "Return the inverse of `rfft`, which is n long.")
hfft = _one_axis(
    xp.fft.hfft,
    "Return the real `fft` of a signal with Hermitian symmetry, given its first half. The result is n long.",
)
ihfft = _one_axis(xp.fft.ihfft, "Return the inverse of `hfft`. The parameters are those of `fft`.")
fftn = _several_axes(
    xp.fft.fftn, "Return `fft` over several axes, by default all, which are first trimmed or padded to s."
)
ifftn = _several_axes(xp.fft.ifftn, "Return the inverse of `fftn`.")
rfftn = _several_axes(xp.fft.rfftn, "Return `fftn` of a real array, keeping half of the last of the axes.")
irfftn = _several_axes(
    xp.fft.irfftn,
    "Return the inverse of `rfftn`, whose axes have the lengths s. The other parameters are those of `fftn`.",
)
fft2 = _two_axes(fftn)
ifft2 = _two_axes(ifftn)
rfft2 = _two_axes(rfftn)
irfft2 = _two_axes(irfftn)


def fftfreq(n: int, d: float = 1.0, chunks: Chunks = "auto") -> Array:
    """Return the frequency of each bin of `fft`, for n samples that are d apart, under `chunks`."""
    return xp.fft.fftfreq(n, d=d, chunks=chunks)


def rfftfreq(n: int, d: float = 1.0, chunks: Chunks = "auto") -> Array:
    """Return the frequency of each bin of `rfft`, for n samples that are d apart, under `chunks`."""
    return xp.fft.rfftfreq(n, d=d, chunks=chunks)


def fftshift(x: Any, axes: Any = None) -> Array:
    """Return the spectrum x with the zero frequency moved to the middle of some axes, under the same chunks."""
    spectrum = lazy(x)
    return Array(chunked_as(xp.fft.fftshift(spectrum, axes=axes)._node, spectrum._node.grid))


def ifftshift(x: Any, axes: Any = None) -> Array:
    """Return the inverse of `fftshift`."""
    spectrum = lazy(x)
    return Array(chunked_as(xp.fft.ifftshift(spectrum, axes=axes)._node, spectrum._node.grid))


def fft_wrap(
    fft_func: Callable[..., Any], kind: str | None = None, dtype: Any = None, allow_fftpack: bool = False
) -> Callable[..., Array]:
    """Return a lazy form of another library's transform, such as `scipy.fft.rfft`.

    `kind` names the transform of this module whose arguments and shape it has, by default the one of its own name.
    Without `dtype`, the function is first tried on a small array. `fft_func` is that transform. `allow_fftpack` changes
    nothing.
    """
    kind = kind or fft_func.__name__
    if kind not in __all__ or not kind.rstrip("2n").endswith("fft"):
        raise ValueError(f"fft_wrap: {kind!r} is not the name of a transform. Give one as kind=.")

    def over(a: Any, axes: Sequence[int], shape: Any, /, **keywords: Any) -> Array:
        x = lazy(a).rechunk(dict.fromkeys(axes, -1))
        sizes = [(shape[axis],) if axis in axes else own for axis, own in enumerate(x.chunks)]
        call = functools.partial(fft_func, **{name: value for name, value in keywords.items() if value is not None})
        sample = np.ones([8 if axis in axes else 1 for axis in range(x.ndim)], x.dtype)
        return xp.map_blocks(call, x, dtype=call(sample).dtype if dtype is None else dtype, chunks=sizes)

    def one_axis(a: Any, n: int | None = None, axis: int | None = None, norm: Any = None) -> Array:
        axes = axes_of(kind, -1 if axis is None else axis, lazy(a))
        return over(a, axes, globals()[kind](a, n, axis).shape, n=n, axis=axis, norm=norm)

    def several_axes(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Array:
        if axes is None:
            count = lazy(a).ndim if s is None else len(s)
            axes = range(-2 if kind.endswith("2") else -count, 0)
        axes = axes_of(kind, axes, lazy(a))
        # SciPy's legacy transforms call `s` the shape.
        lengths = {"s" if has_keyword(fft_func, "s") else "shape": s}
        return over(a, axes, globals()[kind](a, s, axes).shape, **lengths, axes=axes, norm=norm)

    theirs: Any = dask.array.fft.fft_wrap
    return dispatched(
        one_axis if kind.endswith("fft") else several_axes,
        "dask.array.fft.fft_wrap",
        lambda *args, **kwargs: theirs(fft_func, kind, dtype, allow_fftpack)(*args, **kwargs),
    )


publish(__name__)
