"""Creation functions. Each takes `chunks` as dask.array does; those named `*_like` keep x's chunks by default."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from lazyops.api import devices
from lazyops.api.arranging import chunked_as, dimension, flatten, positions_along, zeros_as
from lazyops.api.array import Array
from lazyops.api.data_types import cast_target, float64, normalize_dtype
from lazyops.api.devices import Device
from lazyops.api.operands import ArrayLike, in_memory, nested, node_of, viewed, wrap
from lazyops.ir import build
from lazyops.ir.chunks import Chunks
from lazyops.ir.dims import Dim, Expr, Shape
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.leaves import Const
from lazyops.ir.node import Node
from lazyops.ops import OPS, apply
from lazyops_scheduler.devices import HOST, holding
from lazyops_scheduler.program import DType


def is_automatic(chunks: Chunks) -> bool:
    """Return whether the chunks are left to us."""
    return isinstance(chunks, str) and chunks == "auto"


def finished(op: str, node: Node, device: Device | None, chunks: Chunks) -> Array:
    """Return a new array on the device and under the chunks that were asked for."""
    node = devices.moved(op, node, device)
    return Array(node if is_automatic(chunks) else build.rechunk(node, chunks))


def from_array(a: Any, /, chunks: Chunks = "auto", *, device: Device | None = None) -> Array:
    """Return a lazy array over anything with `shape`, `dtype` and slicing. It is read at each run, never copied.

    A CuPy array stays on its GPU. With another `device`, each block is moved there as it is read.
    """
    if isinstance(a, Array):
        return finished("from_array", a._node, device, chunks)
    if hasattr(a, "shape") and hasattr(a, "dtype"):
        node = wrap(a, chunks)
        return Array(node if device is None else devices.moved("from_array", node, device))
    return asarray(a, device=device, chunks=chunks)


def _is_stored(obj: Any) -> bool:
    """Return whether an object is an array that should be sliced when it is needed, rather than converted now."""
    sliceable = hasattr(obj, "shape") and hasattr(obj, "dtype") and hasattr(obj, "__getitem__")
    return sliceable and (hasattr(obj, "chunks") or not hasattr(obj, "__array__"))


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    copy: bool | None = None,
    chunks: Chunks = "auto",
) -> Array:
    """Return a lazy array. A buffer is read at each run, unless `copy=True` takes a snapshot of it now."""
    op = "asarray"
    wanted = None if dtype is None else normalize_dtype(op, dtype)
    if isinstance(obj, Array):
        node = finished(op, obj._node, None, chunks)._node
    elif isinstance(obj, np.ndarray):
        node = wrap(obj.copy() if copy else obj, chunks)
    elif (holder := holding(obj)) is not HOST:
        node = wrap(holder.copy(obj) if copy else obj, chunks)
    elif _is_stored(obj):
        node = wrap(obj, chunks)
    elif isinstance(obj, (list, tuple)) and copy is not False:
        node = nested(op, obj, wanted, chunks)
    elif isinstance(obj, Expr):
        node = node_of(op, obj)
    else:
        data = in_memory(op, obj, wanted, copy)
        node = Const.of(data) if np.isscalar(obj) and not data.ndim else wrap(data, chunks)
    if wanted is not None and (target := cast_target(op, node.dtype, wanted)) != node.dtype:
        if copy is False:
            raise ValueError(f"{op}: converting {node.dtype} to {target} needs a copy, and copy is False.")
        node = build.cast(node, target)
    if copy is False and devices.resolve(op, device, node.device) != node.device:
        raise ValueError(f"{op}: moving from {node.device} to {device} needs a copy, and copy is False.")
    node = devices.moved(op, node, device)
    return obj if isinstance(obj, Array) and node is obj._node and not copy else Array(node)


def from_dlpack(x: Any, /, *, device: Device | None = None, copy: bool | None = None, chunks: Chunks = "auto") -> Array:
    """Return a lazy array over the memory of an object that supports DLPack."""
    data = x if isinstance(x, Array) or holding(x) is not HOST else devices.imported(x, copy)
    return asarray(data, device=device, copy=copy if data is x else None, chunks=chunks)


def _fill_value(op: str, value: Any, dtype: DType | None, device: Device) -> Node:
    if isinstance(value, (Array, Expr, np.ndarray, list, tuple)):
        node = node_of(op, value)
        return node if dtype is None else build.cast(node, cast_target(op, node.dtype, dtype))
    try:
        return Const.of(in_memory(op, value, dtype), device)
    except ShapeError:
        raise DTypeError(f"{op}: {dtype} cannot hold {value!r}.") from None


def _uniform(op: str, shape: Any, value: Any, dtype: DType | None, device: Device | None, chunks: Chunks) -> Array:
    element = devices.moved(op, _fill_value(op, value, dtype, devices.resolve(op, device)), device)
    return finished(op, build.broadcast_to(op, element, build.normalize_shape(op, shape)), device, chunks)


def _uniform_like(
    op: str, x: Array, value: Any, dtype: DTypeLike | None, device: Device | None, chunks: Chunks
) -> Array:
    node = viewed(op, x)
    target = normalize_dtype(op, dtype, node.dtype)
    element = value(target) if value is _zero else value
    result = _uniform(op, node.shape, element, target, devices.resolve(op, device, node.device), chunks)
    return Array(chunked_as(result._node, node.grid)) if is_automatic(chunks) else result


def _zero(dtype: DType) -> Any:
    # Not always the number: a string's zero is empty.
    return np.zeros((), dtype)[()]


def empty(
    shape: Dim | Shape, *, dtype: DTypeLike | None = None, device: Device | None = None, chunks: Chunks = "auto"
) -> Array:
    """Return an array whose elements are to be assigned. Until then they are zero."""
    target = normalize_dtype("empty", dtype, float64)
    return _uniform("empty", shape, _zero(target), target, device, chunks)


def empty_like(
    x: Array, /, *, dtype: DTypeLike | None = None, device: Device | None = None, chunks: Chunks = "auto"
) -> Array:
    """Return an array like x, whose elements are to be assigned. Until then they are zero."""
    return _uniform_like("empty_like", x, _zero, dtype, device, chunks)


def zeros(
    shape: Dim | Shape, *, dtype: DTypeLike | None = None, device: Device | None = None, chunks: Chunks = "auto"
) -> Array:
    """Return an array of zeros."""
    target = normalize_dtype("zeros", dtype, float64)
    return _uniform("zeros", shape, _zero(target), target, device, chunks)


def zeros_like(
    x: Array, /, *, dtype: DTypeLike | None = None, device: Device | None = None, chunks: Chunks = "auto"
) -> Array:
    """Return an array like x, of zeros."""
    return _uniform_like("zeros_like", x, _zero, dtype, device, chunks)


def ones(
    shape: Dim | Shape, *, dtype: DTypeLike | None = None, device: Device | None = None, chunks: Chunks = "auto"
) -> Array:
    """Return an array of ones."""
    target = normalize_dtype("ones", dtype, float64)
    return _uniform("ones", shape, 1, target, device, chunks)


def ones_like(
    x: Array, /, *, dtype: DTypeLike | None = None, device: Device | None = None, chunks: Chunks = "auto"
) -> Array:
    """Return an array like x, of ones."""
    return _uniform_like("ones_like", x, 1, dtype, device, chunks)


def full(
    shape: Dim | Shape,
    fill_value: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    chunks: Chunks = "auto",
) -> Array:
    """Return an array that holds one value everywhere."""
    return _uniform(
        "full", shape, fill_value, None if dtype is None else normalize_dtype("full", dtype), device, chunks
    )


def full_like(
    x: Array,
    /,
    fill_value: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    chunks: Chunks = "auto",
) -> Array:
    """Return an array like x that holds one value everywhere."""
    return _uniform_like("full_like", x, fill_value, dtype, device, chunks)


def eye(
    n_rows: Dim,
    n_cols: Dim | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    chunks: Chunks = "auto",
) -> Array:
    """Return a matrix with ones on the k-th diagonal and zeros elsewhere."""
    shape = (n_rows, n_rows if n_cols is None else n_cols)
    blank = _uniform("eye", shape, False, None, device, "auto")._node
    on_diagonal = apply(OPS["equal"], _diagonal_numbers(blank), dimension("eye", "k", k))
    return finished("eye", build.cast(on_diagonal, normalize_dtype("eye", dtype, float64)), device, chunks)


def _diagonal_numbers(node: Node) -> Node:
    return apply(OPS["subtract"], positions_along(node, node.ndim - 1), positions_along(node, node.ndim - 2))


def _triangle(op: str, comparison: str, x: Array, k: int) -> Array:
    node = node_of(op, x)
    if node.ndim < 2:
        raise ShapeError(f"{op}: an array of shape {node.shape} is not a matrix or a stack of them.")
    kept = apply(OPS[comparison], _diagonal_numbers(node), dimension(op, "k", k))
    return Array(apply(OPS["where"], kept, node, zeros_as(op, node, ())))


def tril(x: Array, /, *, k: int = 0) -> Array:
    """Return the matrices with zeros above the k-th diagonal."""
    return _triangle("tril", "less_equal", x, k)


def triu(x: Array, /, *, k: int = 0) -> Array:
    """Return the matrices with zeros below the k-th diagonal."""
    return _triangle("triu", "greater_equal", x, k)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """Return coordinate arrays from coordinate vectors. With "xy", the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [
        build.expand(flatten("meshgrid", node_of("meshgrid", array)), [other for other in axes if other != axis])
        for array, axis in zip(arrays, axes, strict=True)
    ]
    return tuple(map(Array, build.broadcast_all("meshgrid", lines)))
