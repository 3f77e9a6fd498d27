"""The methods that the arrays of NumPy and dask.array have and the standard's lack. Each calls a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from lazyops.array_object import delegates
from lazyops.array_object.arranging import integer
from lazyops.array_object.operands import ArrayLike, are_operands
from lazyops.array_object.operators import Operators
from lazyops.ir.chunks import Chunks
from lazyops.ir.errors import DTypeError
from lazyops.primitives import build
from lazyops.primitives.byte_order import with_byte_order

Axes = int | tuple[int, ...] | None


def _sequence_or_varargs(arguments: tuple[Any, ...]) -> Any:
    """Return a shape or an order of axes that was given either as one sequence or spread out."""
    return arguments[0] if len(arguments) == 1 else arguments


class Methods(Operators):
    """Methods with dask.array's arguments. `*rest` and `**keywords` go to the function of that name in `lazyops.da`."""

    __slots__ = ()

    def _call(self, name: str, /, *arguments: Any, **keywords: Any) -> Self:
        return delegates.lookup(name)(self, *arguments, **keywords)  # type: ignore[no-any-return]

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

    def astype(
        self, dtype: DTypeLike, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Self:
        """Return the array converted to a dtype, which the rule `casting` must allow.

        Without `copy`, the result may be this array itself. A lazy array has no layout in memory, so `order` changes
        nothing, nor does `subok`.
        """
        result = self._call("astype", dtype, copy=copy, casting=casting)
        node = with_byte_order(result._node, np.dtype(dtype))
        return result if node is result._node else type(self)(node)

    def copy(self, order: str = "C") -> Self:
        """Return an array that later assignments to this one do not change. No data is copied, in any `order`."""
        return type(self)(self._node)

    def reshape(self, *shape: Any, **keywords: Any) -> Self:
        """Return the same elements under another shape, as `lazyops.da.reshape` does."""
        return self._call("reshape", _sequence_or_varargs(shape), **keywords)

    def ravel(self, order: str = "C") -> Self:
        """Return the elements as a vector. With order "F" the first axis is fastest."""
        return self.reshape(-1, order=order)

    def flatten(self, order: str = "C") -> Self:
        """Return `ravel(order)`."""
        return self.ravel(order)

    def view(self, dtype: DTypeLike | None = None, order: str = "C") -> Self:
        """Return the same bytes as another dtype. The last axis, or for order "F" the first, changes to fit."""
        return self._call("view", dtype, order)

    def rechunk(self, chunks: Chunks = "auto", *hints: Any, **keywords: Any) -> Self:
        """Return the same array under other chunks, as `lazyops.da.rechunk` describes."""
        if hints or keywords:
            return self._call("rechunk", chunks, *hints, **keywords)
        return type(self)(build.rechunk(self._node, chunks))

    def transpose(self, *axes: Any) -> Self:
        """Return the array with its axes in this order, by default reversed."""
        return self._call("transpose", _sequence_or_varargs(axes) if axes else None)

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """Return the array with `axis1` and `axis2` exchanged."""
        one, other = (build.normalize_axis("swapaxes", axis, self._node.shape) for axis in (axis1, axis2))
        return self.transpose([{one: other, other: one}.get(axis, axis) for axis in range(self._node.ndim)])

    def squeeze(self, axis: Axes = None) -> Self:
        """Return the array without the axes of length one that `axis` names, by default all that are known to be."""
        ones = tuple(place for place, length in enumerate(self._node.shape) if length == 1)
        return self._call("squeeze", ones if axis is None else axis)

    def repeat(self, repeats: ArrayLike, axis: int | None = None) -> Self:
        """Return each slice along an axis `repeats` times."""
        return self._call("repeat", repeats, axis=axis)

    def take(self, indices: ArrayLike, axis: int | None = None) -> Self:
        """Return the slices at the positions `indices` along an axis, or with no axis the elements in C order."""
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
        """Return the array held between `min` and `max`, either of which may be None. Dtypes promote."""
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
        """Return the sum of products over this array's last axis and the second-to-last, or only, of `other`."""
        rank = np.ndim(other)  # type: ignore[arg-type]
        if type(other) in (int, float, complex):  # NumPy gives a number its default dtype here.
            number: ArrayLike = np.asarray(other)[()]
            return self * number
        if not rank or not self._node.ndim:
            return self * other
        return self._call("tensordot", other, axes=([-1], [max(rank - 2, 0)]))

    def sum(
        self, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False, *rest: Any, **keywords: Any
    ) -> Self:
        """Return the sum. See `lazyops.da.sum`."""
        return self._call("sum", axis, dtype, keepdims, *rest, **keywords)

    def prod(
        self, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False, *rest: Any, **keywords: Any
    ) -> Self:
        """Return the product. See `lazyops.da.prod`."""
        return self._call("prod", axis, dtype, keepdims, *rest, **keywords)

    def mean(
        self, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False, *rest: Any, **keywords: Any
    ) -> Self:
        """Return the arithmetic mean. See `lazyops.da.mean`."""
        return self._call("mean", axis, dtype, keepdims, *rest, **keywords)

    def var(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        ddof: float = 0,
        *rest: Any,
        **keywords: Any,
    ) -> Self:
        """Return the variance. See `lazyops.da.var`."""
        return self._call("var", axis, dtype, keepdims, ddof, *rest, **keywords)

    def std(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        ddof: float = 0,
        *rest: Any,
        **keywords: Any,
    ) -> Self:
        """Return the standard deviation. See `lazyops.da.std`."""
        return self._call("std", axis, dtype, keepdims, ddof, *rest, **keywords)

    def moment(
        self,
        order: int,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        ddof: float = 0,
        *rest: Any,
        **keywords: Any,
    ) -> Self:
        """Return a central moment. See `lazyops.da.moment`."""
        return self._call("moment", order, axis, dtype, keepdims, ddof, *rest, **keywords)

    def min(self, axis: Axes = None, keepdims: bool = False, *rest: Any, **keywords: Any) -> Self:
        """Return the least element. See `lazyops.da.min`."""
        return self._call("min", axis, keepdims, *rest, **keywords)

    def max(self, axis: Axes = None, keepdims: bool = False, *rest: Any, **keywords: Any) -> Self:
        """Return the greatest element. See `lazyops.da.max`."""
        return self._call("max", axis, keepdims, *rest, **keywords)

    def any(self, axis: Axes = None, keepdims: bool = False, *rest: Any, **keywords: Any) -> Self:
        """Return whether some element is true. See `lazyops.da.any`."""
        return self._call("any", axis, keepdims, *rest, **keywords)

    def all(self, axis: Axes = None, keepdims: bool = False, *rest: Any, **keywords: Any) -> Self:
        """Return whether every element is true. See `lazyops.da.all`."""
        return self._call("all", axis, keepdims, *rest, **keywords)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False, **keywords: Any) -> Self:
        """Return the position of the first least element. See `lazyops.da.argmin`."""
        return self._call("argmin", axis, keepdims, **keywords)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False, **keywords: Any) -> Self:
        """Return the position of the first greatest element. See `lazyops.da.argmax`."""
        return self._call("argmax", axis, keepdims, **keywords)

    def topk(self, k: int, axis: int = -1, split_every: Any = None) -> Self:
        """Return the k largest elements along an axis, or for a negative k the smallest. See `lazyops.da.topk`."""
        return self._call("topk", k, axis)

    def argtopk(self, k: int, axis: int = -1, split_every: Any = None) -> Self:
        """Return the positions of the elements that `topk` returns. See `lazyops.da.argtopk`."""
        return self._call("argtopk", k, axis)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None, *rest: Any, **keywords: Any) -> Self:
        """Return the running sum along an axis, or with no axis in C order. See `lazyops.da.cumsum`."""
        return self._call("cumsum", axis, dtype, *rest, **keywords)

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None, *rest: Any, **keywords: Any) -> Self:
        """Return the running product along an axis, or with no axis in C order. See `lazyops.da.cumprod`."""
        return self._call("cumprod", axis, dtype, *rest, **keywords)

    def trace(
        self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None, **keywords: Any
    ) -> Self:
        """Return the sum along a diagonal. See `lazyops.da.trace`."""
        return self._call("trace", offset, axis1, axis2, dtype, **keywords)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1, **keywords: Any) -> Self:
        """Return a diagonal in the plane of two axes. See `lazyops.da.diagonal`."""
        return self._call("diagonal", offset, axis1, axis2, **keywords)

    def choose(self, choices: Any, **keywords: Any) -> Self:
        """Return at each place the choice whose number this array holds there. See `lazyops.da.choose`."""
        return self._call("choose", choices, **keywords)

    def shuffle(self, indexer: Any, axis: int, *rest: Any, **keywords: Any) -> Self:
        """Return the slices along an axis in the order of some groups of positions. See `lazyops.da.shuffle`."""
        return self._call("shuffle", indexer, axis, *rest, **keywords)

    def map_blocks(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Self:
        """Return `lazyops.map_blocks(function, self, *args, **kwargs)`."""
        return delegates.lookup("map_blocks")(function, self, *args, **kwargs)  # type: ignore[no-any-return]

    def map_overlap(
        self, func: Callable[..., Any], depth: Any, boundary: Any = None, trim: bool = True, **kwargs: Any
    ) -> Self:
        """Return `map_overlap(func, self, ...)`. The parameters are those of `lazyops.map_overlap`."""
        return delegates.lookup("map_overlap")(func, self, depth=depth, boundary=boundary, trim=trim, **kwargs)  # type: ignore[no-any-return]

    def store(self, target: Any, *rest: Any, **keywords: Any) -> Any:
        """Compute the array into a target that exists, as `lazyops.da.store` does."""
        return self._call("store", target, *rest, **keywords)

    def to_zarr(self, url: Any, *arguments: Any, **keywords: Any) -> Any:
        """Compute the array into Zarr, as `lazyops.da.to_zarr` does."""
        return self._call("to_zarr", url, *arguments, **keywords)

    def to_hdf5(self, filename: Any, datapath: str, **keywords: Any) -> None:
        """Compute the array into the dataset at `datapath` in an HDF5 file, as `lazyops.da.to_hdf5` does."""
        delegates.lookup("to_hdf5")(filename, datapath, self, **keywords)

    def to_dask_array(self) -> Any:
        """Return `to_dask(self)`. dask.array calls this when it is handed a lazy array."""
        return self._call("to_dask")

    def to_dask_dataframe(self, columns: Any = None, index: Any = None, meta: Any = None) -> Any:
        """Return a Dask DataFrame with a partition for each chunk of rows.

        `columns` names its columns, `index` is a Dask Index to give it, and `meta` is an empty frame of its type.
        """
        return self.to_dask_array().to_dask_dataframe(columns, index, meta)

    def to_delayed(self, optimize_graph: bool = True) -> Any:
        """Return a NumPy array that holds a Delayed for each chunk. Dask prunes their graph if `optimize_graph`."""
        return self.to_dask_array().to_delayed(optimize_graph)

    def visualize(self, filename: Any = "mydask", format: str | None = None, **keywords: Any) -> Any:
        """Draw the tasks of the fused plan, as `dask.visualize` does. `lazyops.explain` says more, in words.

        The picture is saved under `filename`, in a `format` such as "svg". The `keywords` go to `dask.visualize`.
        """
        return self.to_dask_array().visualize(filename, format, **keywords)

    def __divmod__(self, other: ArrayLike, /) -> tuple[Self, Self]:
        return (self // other, self % other) if are_operands(self, other) else NotImplemented

    def __rdivmod__(self, other: ArrayLike, /) -> tuple[Self, Self]:
        return (self.__rfloordiv__(other), self.__rmod__(other)) if are_operands(self, other) else NotImplemented
