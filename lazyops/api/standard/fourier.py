"""The standard's `fft` extension. A transform runs along one axis at a time, in parallel over the others."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from lazyops.array_object.array import Array
from lazyops.array_object.operands import node_of
from lazyops.ir import dims
from lazyops.ir.dims import Dim, Expr
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.node import CPU, Node
from lazyops.ir.view import unpermute
from lazyops.primitives import build
from lazyops.primitives.apply import pure
from lazyops_scheduler.devices import HOST, holding
from lazyops_scheduler.operators.calls import takes_out
from lazyops_scheduler.program import Block, DType

Norm: TypeAlias = Literal["backward", "ortho", "forward"]

_FROM_REAL = ("rfft", "ihfft")
_TO_REAL = ("irfft", "hfft")
_SHORT_LINE = 2048
"""Up to this length, the tables and buffers for one line are too small to count."""
_COST = 6
"""The additions in whose time one element is transformed along one axis."""
_SMALL_FRAME = 2**18
"""Up to so many elements along several axes are transformed in one call, which keeps them in the cache."""


def _scipy_fft() -> Any:
    """Return SciPy's transforms, which are slow to import.

    Unlike NumPy's, they stay in single precision, and do half the work for real numbers.
    """
    import scipy.fft

    return scipy.fft


@pure
@takes_out
@np.errstate(all="ignore")
def _transform_lines(lines: Block, kind: str, n: int | None, norm: Norm, out: Block | None) -> Any:
    device, norm = holding(lines), norm or "backward"
    if not lines.shape[-1]:  # NumPy's real inverse would read a first element that is not there
        lines = device.xp.zeros((*lines.shape[:-1], 1), dtype=lines.dtype, device=device.handle)
    if device is not HOST:
        return getattr(device.xp.fft, kind)(lines, n=n, axis=-1, norm=norm)
    # NumPy's are as quick for these, and can write in place.
    if lines.dtype == (np.float64 if kind in _FROM_REAL else np.complex128):
        return getattr(np.fft, kind)(lines, n, -1, norm, out)
    return getattr(_scipy_fft(), kind)(lines, n, -1, norm)


@pure
def _transform_frames(frames: Block, op: str, rank: int, norm: Norm) -> Any:
    return getattr(_scipy_fft(), op)(frames, axes=tuple(range(-rank, 0)), norm=norm)


_interned_partial = functools.lru_cache(maxsize=1024)(functools.partial)
"""Gives the same object for the same transform, so that equal calls share a node."""


def _workspace(points: Dim) -> float:
    """Return a transform's temporary memory, as a multiple of the input and the output together."""
    if isinstance(points, int) and points <= _SHORT_LINE:
        return 0.5
    rough = points if isinstance(points, int) else 0
    for prime in (2, 3, 5, 7, 11):
        while rough and rough % prime == 0:
            rough //= prime
    # Other lengths may go through Bluestein's algorithm, which convolves complex lines of over twice the length.
    return 2 if rough == 1 else 10


def _checked_length(op: str, n: Any) -> Dim:
    (points,) = build.normalize_shape(op, (n,))
    return points


def _input_dtype(op: str, kind: str, dtype: DType, may_stay_real: bool = False) -> DType:
    """Return the dtype in which a transform reads. SciPy's complex ones take real numbers, for half the work."""
    if dtype.kind not in ("biuf" if kind in _FROM_REAL else "biufc"):
        raise DTypeError(f"{op}: the input must hold {'real ' if kind in _FROM_REAL else ''}numbers, not {dtype}.")
    if dtype.kind in "biu":
        dtype = np.dtype(np.float64)
    stays_real = kind in _FROM_REAL or (may_stay_real and kind in ("fft", "ifft"))
    return np.promote_types(dtype, np.float32 if stays_real else np.complex64)


def _points_length_and_dtype(kind: str, lines: Node, n: Dim | None) -> tuple[Dim, Dim, DType]:
    """Return the number of points in a transform, and the length and dtype of its result."""
    length = lines.shape[-1]
    if kind in _TO_REAL:
        points = 2 * dims.maximum(length - 1, 0) if n is None else n
        return points, points, np.finfo(lines.dtype).dtype
    points = length if n is None else n
    return points, points // 2 + 1 if kind in _FROM_REAL else points, np.promote_types(lines.dtype, np.complex64)


def _apply(lines: Node, op: str, kind: str, n: int | None, norm: Norm) -> Node:
    if n is not None:
        lines = build.slice_axis(lines, lines.ndim - 1, stop=n // 2 + 1 if kind in _TO_REAL else n)
    points, length, dtype = _points_length_and_dtype(kind, lines, n)
    function = _interned_partial(_transform_lines, kind=kind, n=n, norm=norm)
    return build.apply(op, function, [lines], [1], [((length,), dtype)], _workspace(points), _COST)[0]


def _along(op: str, kind: str, node: Node, n: Dim | None, axis: int, norm: Norm) -> Node:
    if norm not in ("backward", "ortho", "forward", None):
        raise ValueError(f"{op}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}.")
    axis = build.normalize_axis(op, axis, node.shape)
    n = None if n is None else _checked_length(op, n)
    lines = build.move_axis(
        build.cast(node, _input_dtype(op, kind, node.dtype, node.device == CPU)), axis, node.ndim - 1
    )
    points, length, dtype = _points_length_and_dtype(kind, lines, n)
    message = op + ": a transform needs at least one point, and axis {} of shape {} would have {}."
    lines = build.require_at_least(lines, points, 1, message, axis, node.shape, points)
    if isinstance(n, Expr):
        result = build.deferred(_apply, [lines], (op, kind, n, norm), (*lines.shape[:-1], length), dtype)
    else:
        result = _apply(lines, op, kind, n, norm)
    return build.move_axis(result, node.ndim - 1, axis)


def _one_axis(op: str, x: Array, n: Dim | None, axis: int, norm: Norm) -> Array:
    return Array(_along(op, op, node_of(op, x), n, axis, norm))


def _many_axes(op: str, x: Array, s: Sequence[Dim] | None, axes: Sequence[int] | None, norm: Norm) -> Array:
    node, last = node_of(op, x), op.removesuffix("n")
    sizes = None if s is None else build.normalize_shape(op, s, allow_inferred=True)
    if axes is None and sizes is not None:
        axes = range(-len(sizes), 0)
    axes = build.normalize_axes(op, axes, node.shape)
    if sizes is not None and len(sizes) != len(axes):
        raise ShapeError(f"{op}: s={s} must give one length for each of the axes {axes}.")
    if not axes:
        if last in ("rfft", "irfft"):
            raise ShapeError(f"{op}: a real transform needs at least one axis.")
        return Array(build.cast(node, _input_dtype(op, last, node.dtype)))
    operand, others = node, "ifft" if op.startswith("i") else "fft"
    steps = [(last if place == len(axes) - 1 else others, place) for place in range(len(axes))]
    # The real axis comes first on the way to frequencies, and last on the way back.
    for kind, place in steps if last == "irfft" else reversed(steps):
        axis, n = axes[place], None if sizes is None else sizes[place]
        node = _along(op, kind, node, node.shape[axis] if n == -1 else n, axis, norm)
    has_frames = sizes is None and last != "irfft" and len(axes) > 1 and node.device == CPU and not operand.symbolic
    if has_frames and math.prod(operand.extents[axis] for axis in axes) <= _SMALL_FRAME:
        node = _by_frames(op, build.cast(operand, _input_dtype(op, last, operand.dtype, True)), axes, norm, node)
    return Array(node)


def _by_frames(op: str, node: Node, axes: Sequence[int], norm: Norm, by_lines: Node) -> Node:
    """Return what `by_lines` computes, from one call for all the axes."""
    order = [*(axis for axis in range(node.ndim) if axis not in axes), *axes]
    function = _interned_partial(_transform_frames, op=op, rank=len(axes), norm=norm)
    core = tuple(by_lines.shape[axis] for axis in axes)
    workspace = max(_workspace(node.shape[axis]) for axis in axes)
    (frames,) = build.apply(
        op, function, [build.permute(node, order)], [len(axes)], [(core, by_lines.dtype)], workspace, _COST * len(axes)
    )
    return unpermute(frames, order)


def fft(x: Array, /, *, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Return the discrete Fourier transform along an axis.

    Parameters
    ----------
    x : Array
        The input.
    n : int, optional
        How many points to transform. The axis is first trimmed, or padded with zeros, to that length.
    axis : int, optional
        The axis to transform, by default the last. It may have any chunks, but one whole line along it must fit in
        memory.
    norm : {"backward", "ortho", "forward"}, optional
        Which direction is divided by the number of points. With "ortho", both are divided by its square root.

    Returns
    -------
    Array
        Complex values of x's precision, at the frequencies that `fftfreq` gives.

    References
    ----------
    https://data-apis.org/array-api/latest/extensions/generated/array_api.fft.fft.html

    Examples
    --------
    >>> xp.fft.fft(xp.asarray([1.0, 1.0, 1.0, 1.0])).real.compute()
    array([4., 0., 0., 0.])
    """
    return _one_axis("fft", x, n, axis, norm)


def ifft(x: Array, /, *, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Return the inverse of `fft`, whose parameters it takes.

    References
    ----------
    https://data-apis.org/array-api/latest/extensions/generated/array_api.fft.ifft.html

    Examples
    --------
    >>> xp.fft.ifft(xp.asarray([4.0, 0.0, 0.0, 0.0])).real.compute()
    array([1., 1., 1., 1.])
    """
    return _one_axis("ifft", x, n, axis, norm)


def rfft(x: Array, /, *, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Return the discrete Fourier transform of a real signal, without the negative frequencies.

    Parameters
    ----------
    x : Array
        The input, which must be real.
    n : int, optional
        How many points to transform. The axis is first trimmed, or padded with zeros, to that length.
    axis : int, optional
        The axis to transform, by default the last. It may have any chunks, but one whole line along it must fit in
        memory.
    norm : {"backward", "ortho", "forward"}, optional
        Which direction is divided by the number of points. With "ortho", both are divided by its square root.

    Returns
    -------
    Array
        `n // 2 + 1` complex values along the axis, at the frequencies that `rfftfreq` gives.

    References
    ----------
    https://data-apis.org/array-api/latest/extensions/generated/array_api.fft.rfft.html

    Examples
    --------
    >>> xp.fft.rfft(xp.asarray([1.0, 0.0, -1.0, 0.0])).real.compute()
    array([0., 2., 0.])
    """
    return _one_axis("rfft", x, n, axis, norm)


def irfft(x: Array, /, *, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Return the real signal whose `rfft` is x.

    Parameters
    ----------
    x : Array
        The input.
    n : int, optional
        The length of the result, by default `2 * (m - 1)` for m inputs. An odd length must be given.
    axis : int, optional
        The axis to transform, by default the last. It may have any chunks, but one whole line along it must fit in
        memory.
    norm : {"backward", "ortho", "forward"}, optional
        Which direction is divided by the number of points. With "ortho", both are divided by its square root.

    References
    ----------
    https://data-apis.org/array-api/latest/extensions/generated/array_api.fft.irfft.html

    Examples
    --------
    >>> xp.fft.irfft(xp.fft.rfft(xp.arange(4.0))).compute()
    array([0., 1., 2., 3.])
    """
    return _one_axis("irfft", x, n, axis, norm)


def hfft(x: Array, /, *, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Return the real spectrum of a signal with Hermitian symmetry, given its first half.

    Parameters
    ----------
    x : Array
        The input.
    n : int, optional
        The length of the result, by default `2 * (m - 1)` for m inputs. An odd length must be given.
    axis : int, optional
        The axis to transform, by default the last. It may have any chunks, but one whole line along it must fit in
        memory.
    norm : {"backward", "ortho", "forward"}, optional
        Which direction is divided by the number of points. With "ortho", both are divided by its square root.

    References
    ----------
    https://data-apis.org/array-api/latest/extensions/generated/array_api.fft.hfft.html

    Examples
    --------
    >>> xp.fft.hfft(xp.asarray([1.0, 2.0, 3.0])).compute()
    array([ 8., -2.,  0., -2.])
    """
    return _one_axis("hfft", x, n, axis, norm)


def ihfft(x: Array, /, *, n: Dim | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """Return the inverse of `hfft`.

    Parameters
    ----------
    x : Array
        The input, which must be real.
    n : int, optional
        How many points to transform. The axis is first trimmed, or padded with zeros, to that length.
    axis : int, optional
        The axis to transform, by default the last. It may have any chunks, but one whole line along it must fit in
        memory.
    norm : {"backward", "ortho", "forward"}, optional
        Which direction is divided by the number of points. With "ortho", both are divided by its square root.

    References
    ----------
    https://data-apis.org/array-api/latest/extensions/generated/array_api.fft.ihfft.html

    Examples
    --------
    >>> xp.fft.ihfft(xp.asarray([8.0, -2.0, 0.0, -2.0])).real.compute()
    array([1., 2., 3.])
    """
    return _one_axis("ihfft", x, n, axis, norm)


def fftn(
    x: Array, /, *, s: Sequence[Dim] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """Return the discrete Fourier transform over several axes.

    Parameters
    ----------
    x : Array
        The input.
    s : sequence of int, optional
        The length to which each of the axes is first trimmed or padded. -1 keeps an axis as it is.
    axes : sequence of int, optional
        The axes to transform: by default all, or the last `len(s)`. Long ones are done one at a time, so only one
        line must fit in memory.
    norm : {"backward", "ortho", "forward"}, optional
        Which direction is divided by the number of points. With "ortho", both are divided by its square root.

    References
    ----------
    https://data-apis.org/array-api/latest/extensions/generated/array_api.fft.fftn.html

    Examples
    --------
    >>> xp.fft.fftn(xp.ones((2, 2))).real.compute()
    array([[4., 0.],
           [0., 0.]])
    """
    return _many_axes("fftn", x, s, axes, norm)


def ifftn(
    x: Array, /, *, s: Sequence[Dim] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """Return the inverse of `fftn`, whose parameters it takes.

    References
    ----------
    https://data-apis.org/array-api/latest/extensions/generated/array_api.fft.ifftn.html

    Examples
    --------
    >>> xp.fft.ifftn(xp.fft.fftn(xp.eye(2))).real.compute()
    array([[1., 0.],
           [0., 1.]])
    """
    return _many_axes("ifftn", x, s, axes, norm)


def rfftn(
    x: Array, /, *, s: Sequence[Dim] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """Return the transform of a real array over several axes, keeping half of the last of them.

    Parameters
    ----------
    x : Array
        The input, which must be real.
    s : sequence of int, optional
        The length to which each of the axes is first trimmed or padded. -1 keeps an axis as it is.
    axes : sequence of int, optional
        The axes to transform: by default all, or the last `len(s)`. Long ones are done one at a time, so only one
        line must fit in memory.
    norm : {"backward", "ortho", "forward"}, optional
        Which direction is divided by the number of points. With "ortho", both are divided by its square root.

    References
    ----------
    https://data-apis.org/array-api/latest/extensions/generated/array_api.fft.rfftn.html

    Examples
    --------
    >>> xp.fft.rfftn(xp.ones((6, 8))).shape
    (6, 5)
    """
    return _many_axes("rfftn", x, s, axes, norm)


def irfftn(
    x: Array, /, *, s: Sequence[Dim] | None = None, axes: Sequence[int] | None = None, norm: Norm = "backward"
) -> Array:
    """Return the real array whose `rfftn` is x.

    Parameters
    ----------
    x : Array
        The input.
    s : sequence of int, optional
        The lengths of the result. By default the last is `2 * (m - 1)` for m inputs, so an odd one must be given.
    axes : sequence of int, optional
        The axes to transform: by default all, or the last `len(s)`. Long ones are done one at a time, so only one
        line must fit in memory.
    norm : {"backward", "ortho", "forward"}, optional
        Which direction is divided by the number of points. With "ortho", both are divided by its square root.

    References
    ----------
    https://data-apis.org/array-api/latest/extensions/generated/array_api.fft.irfftn.html

    Examples
    --------
    >>> xp.fft.irfftn(xp.fft.rfftn(xp.ones((6, 7))), s=(6, 7), axes=(0, 1)).shape
    (6, 7)
    """
    return _many_axes("irfftn", x, s, axes, norm)
