"""The methods that NumPy's arrays have and the standard's lack. Each calls a function of the namespace."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from lazyops.api.arranging import integer
from lazyops.api.operands import ArrayLike
from lazyops.api.operators import Operators
from lazyops.ir import build
from lazyops.ir.errors import DTypeError

Axes = int | tuple[int, ...] | None


def _gathered(arguments: tuple[Any, ...]) -> Any:
    """Return a shape or an order of axes that was given either as one sequence or spread out."""
    return arguments[0] if len(arguments) == 1 else arguments


class Methods(Operators):
    """Methods with NumPy's arguments. None of them computes, or changes the array."""

    __slots__ = ()

    def _call(self, name: str, /, *arguments: Any, **keywords: Any) -> Self:
        # The functions are built on this class, so they are looked up when they are needed.
        return getattr(sys.modules["lazyops"], name)(self, *arguments, **keywords)  # type: ignore[no-any-return]

    @property
    def real(self) -> Self:
        """The real part."""
        return self._call("real")

    @property
    def imag(self) -> Self:
        """The imaginary part."""
        return self._call("imag")

    @property
    def itemsize(self) -> int:
        """The size of one element in bytes."""
        return self._node.dtype.itemsize

    def astype(self, dtype: DTypeLike, *, copy: bool = True, casting: Any = "unsafe") -> Self:
        """Return the array converted to a dtype."""
        return self._call("astype", dtype, copy=copy, casting=casting)

    def copy(self) -> Self:
        """Return an array that later assignments to this one do not change. No data is copied."""
        return type(self)(self._node)

    def reshape(self, *shape: Any) -> Self:
        """Return the same elements, in C order, under another shape."""
        return self._call("reshape", _gathered(shape))

    def ravel(self) -> Self:
        """Return the elements as a vector, in C order."""
        return self.reshape(-1)

    def flatten(self) -> Self:
        """Return the elements as a vector, in C order."""
        return self.ravel()

    def transpose(self, *axes: Any) -> Self:
        """Return the array with its axes in this order, by default reversed."""
        return self._call("transpose", _gathered(axes) if axes else None)

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """Return the array with two axes exchanged."""
        one, other = (build.normalize_axis("swapaxes", axis, self._node.shape) for axis in (axis1, axis2))
        return self.transpose([{one: other, other: one}.get(axis, axis) for axis in range(self._node.ndim)])

    def squeeze(self, axis: Axes = None) -> Self:
        """Return the array without some axes of length one, by default all that are known to be."""
        ones = tuple(place for place, length in enumerate(self._node.shape) if length == 1)
        return self._call("squeeze", ones if axis is None else axis)

    def repeat(self, repeats: ArrayLike, axis: int | None = None) -> Self:
        """Return each slice along an axis several times."""
        return self._call("repeat", repeats, axis=axis)

    def take(self, indices: ArrayLike, axis: int | None = None) -> Self:
        """Return the slices at some positions along an axis, or with no axis the elements in C order."""
        return (self.ravel() if axis is None else self)._call("take", indices, axis=axis)

    def nonzero(self) -> tuple[Self, ...]:
        """Return the coordinates of the elements that are not zero."""
        return self._call("nonzero")  # type: ignore[return-value]

    def argsort(self, axis: int | None = -1) -> Self:
        """Return the positions that sort the array along an axis, stably."""
        return self.ravel().argsort() if axis is None else self._call("argsort", axis=axis)

    def conj(self) -> Self:
        """Return the complex conjugate."""
        return self._call("conj")

    def conjugate(self) -> Self:
        """Return the complex conjugate."""
        return self.conj()

    def clip(self, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Self:
        """Return the array held between two bounds."""
        return self._call("clip", min, max)

    def round(self, decimals: int = 0) -> Self:
        """Return the array rounded to so many decimals, ties going to the even digit."""
        dtype = self._node.dtype
        if not integer("round", "decimals", decimals) or (decimals > 0 and dtype.kind in "biu"):
            return self._call("round")
        if dtype.kind not in "iufc":
            raise DTypeError(f"round is not defined for {dtype}.")
        factor = float(np.power(10.0, abs(decimals)))
        return ((self * factor).round() / factor if decimals > 0 else (self / factor).round() * factor).astype(dtype)

    def dot(self, other: ArrayLike) -> Self:
        """Return the sum of products over the last axis of this array and the second-to-last, or only, of another."""
        rank = np.ndim(other)  # type: ignore[arg-type]
        if not rank or not self._node.ndim:
            return self * other
        return self._call("tensordot", other, axes=([-1], [max(rank - 2, 0)]))

    def sum(self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Self:
        """Return the sum."""
        return self._call("sum", axis=axis, dtype=dtype, keepdims=keepdims)

    def prod(self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Self:
        """Return the product."""
        return self._call("prod", axis=axis, dtype=dtype, keepdims=keepdims)

    def mean(self, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Self:
        """Return the arithmetic mean."""
        return self._call("mean", axis=axis, dtype=dtype, keepdims=keepdims)

    def var(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, ddof: float = 0, keepdims: bool = False
    ) -> Self:
        """Return the variance."""
        return self._call("var", axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims)

    def std(
        self, axis: Axes = None, dtype: DTypeLike | None = None, *, ddof: float = 0, keepdims: bool = False
    ) -> Self:
        """Return the standard deviation."""
        return self._call("std", axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Return the least element."""
        return self._call("min", axis=axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Return the greatest element."""
        return self._call("max", axis=axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        """Return the position of the first least element."""
        return self._call("argmin", axis=axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        """Return the position of the first greatest element."""
        return self._call("argmax", axis=axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Return whether some element is true."""
        return self._call("any", axis=axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """Return whether every element is true."""
        return self._call("all", axis=axis, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> Self:
        """Return the running sum along an axis, or with no axis in C order."""
        return self._call("cumsum", axis, dtype)

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None) -> Self:
        """Return the running product along an axis, or with no axis in C order."""
        return self._call("cumprod", axis, dtype)

    def map_blocks(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Self:
        """Return `map_blocks(function, self, ...)`."""
        return sys.modules["lazyops"].map_blocks(function, self, *args, **kwargs)  # type: ignore[no-any-return]

    def map_overlap(self, function: Callable[..., Any], /, depth: Any, boundary: Any = None, **kwargs: Any) -> Self:
        """Return `map_overlap(function, self, depth=depth, ...)`."""
        result: Self = sys.modules["lazyops"].map_overlap(function, self, depth=depth, boundary=boundary, **kwargs)
        return result
