"""Creation functions. Each takes `chunks` as dask.array does; those named `*_like` keep x's chunks by default."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from lazyops.api.standard.data_types import cast_target, float64, normalize_dtype
from lazyops.array_object import devices
from lazyops.array_object.arranging import chunked_as, dimension, flatten, positions_along, zeros_as
from lazyops.array_object.array import Array
from lazyops.array_object.devices import Device
from lazyops.array_object.operands import ArrayLike, in_memory, nested, node_of, viewed, wrap
from lazyops.ir.chunks import Chunks
from lazyops.ir.dims import Dim, Expr, Shape
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.leaves import Const
from lazyops.ir.node import Node
from lazyops.ops import OPS, apply
from lazyops.primitives import build
from lazyops_scheduler.devices import HOST, holding
from lazyops_scheduler.program import DType
from lazyops_scheduler.storage.chunks.stamps import private


def is_automatic(chunks: Chunks) -> bool:
    """Return whether the chunks are left to us."""
    return isinstance(chunks, str) and chunks == "auto"


def new_array(op: str, node: Node, device: Device | None, chunks: Chunks) -> Array:
    """Return a new array on the device and under the chunks that were asked for."""
    node = devices.moved(op, node, device)
    return Array(node if is_automatic(chunks) else build.rechunk(node, chunks))


def from_array(a: Any, /, chunks: Chunks = "auto", *, device: Device | None = None) -> Array:
    """Return a lazy array over anything with `shape`, `dtype` and slicing.

    Nothing is copied or read now. Each run reads the slices that it needs, and so sees later changes to `a`. For a
    snapshot, use `asarray` with `copy=True`.

    Parameters
    ----------
    a : array_like
        A NumPy or CuPy array, a memory map, a Zarr array, an HDF5 dataset, a NetCDF variable, or the like.
    chunks : int, tuple, dict or str, optional
        One entry for all axes, a tuple with one for each, or a dict from axes to entries. An entry is a size, -1 for
        the whole axis, a tuple of every chunk's size, `"auto"`, or a size in bytes such as `"64MiB"`. Automatic chunks
        follow those of the storage. Chunks decide what `map_blocks` sees and how the array is stored; the planner
        chooses for itself how much a task computes.
    device : str, optional
        The device to which each block is moved as it is read. By default a CuPy array stays on its GPU.

    Returns
    -------
    Array
        An array with the shape and dtype of `a`.

    Notes
    -----
    A netCDF4 variable that declares missing values gives a masked array of `lazyops.da`. Other masks, and units, are
    refused: `lazyops.da.from_array` takes those.

    An object of an unknown kind is asked for one chunk at a time, and for part of one only where a task needs no more
    of it, or has no room.

    Examples
    --------
    >>> data = np.arange(6).reshape(2, 3)
    >>> x = xp.from_array(data, chunks=(1, 2))
    >>> x.chunks
    ((1, 1), (2, 1))
    >>> data[0, 0] = 100
    >>> int(xp.sum(x))
    115
    """
    if isinstance(a, Array):
        return new_array("from_array", a._node, device, chunks)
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
    """Return a lazy array from numbers, nested lists, a buffer or another array.

    Parameters
    ----------
    obj : array_like
        The values. Lists may hold lazy arrays, which are not computed.
    dtype : dtype, optional
        The result's dtype, by default the one that NumPy would infer.
    device : str, optional
        `"cpu"` or `"cuda:N"`, by default where `obj` is.
    copy : bool, optional
        True takes a snapshot of an array in memory now. Otherwise it is read at each run. False raises ValueError if a
        conversion or a move would be needed.
    chunks : int, tuple, dict or str, optional
        The chunk sizes, in any form that dask.array takes. See `from_array`.

    Returns
    -------
    Array
        A lazy array that needs no change is returned itself, unless `copy` is true.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.asarray.html

    Examples
    --------
    >>> xp.asarray([[1, 2], [3, 4]], dtype=xp.float32).compute()
    array([[1., 2.],
           [3., 4.]], dtype=float32)
    """
    op = "asarray"
    wanted = None if dtype is None else normalize_dtype(op, dtype)
    if isinstance(obj, Array):
        node = new_array(op, obj._node, None, chunks)._node
    elif isinstance(obj, np.ndarray):
        node = wrap(private(obj.copy()) if copy else obj, chunks)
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
    """Return a lazy array over the memory of an object that supports DLPack.

    Parameters
    ----------
    x : object
        An array of any library that has `__dlpack__`, on the host or on an NVIDIA GPU.
    device : str, optional
        `"cpu"` or `"cuda:N"`, by default where x is.
    copy : bool, optional
        True takes a snapshot now. Otherwise the memory is shared, and read at each run.
    chunks : int, tuple, dict or str, optional
        The chunk sizes, in any form that dask.array takes. See `from_array`.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.from_dlpack.html

    Examples
    --------
    >>> xp.from_dlpack(np.arange(3)).compute()
    array([0, 1, 2])
    """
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
    return new_array(op, build.broadcast_to(op, element, build.normalize_shape(op, shape)), device, chunks)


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
    """Return an array whose elements are to be assigned. Until then they are zero.

    Parameters
    ----------
    shape : int or tuple of int
        The length of each axis. A length may be a `symbol`.
    dtype : dtype, optional
        The result's dtype, float64 by default.
    device : str, optional
        `"cpu"`, the default, or `"cuda:N"`.
    chunks : int, tuple, dict or str, optional
        The chunk sizes, in any form that dask.array takes. See `from_array`.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.empty.html

    Examples
    --------
    >>> x = xp.empty(3)
    >>> x[1:] = 7
    >>> x.compute()
    array([0., 7., 7.])
    """
    target = normalize_dtype("empty", dtype, float64)
    return _uniform("empty", shape, _zero(target), target, device, chunks)


def empty_like(
    x: Array, /, *, dtype: DTypeLike | None = None, device: Device | None = None, chunks: Chunks = "auto"
) -> Array:
    """Return an array like x, whose elements are to be assigned. Until then they are zero.

    Parameters
    ----------
    x : Array
        The array whose shape is taken. Its values are never computed.
    dtype, device, chunks : optional
        Those of x by default.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.empty_like.html

    Examples
    --------
    >>> xp.empty_like(xp.arange(6, chunks=4)).chunks
    ((4, 2),)
    """
    return _uniform_like("empty_like", x, _zero, dtype, device, chunks)


def zeros(
    shape: Dim | Shape, *, dtype: DTypeLike | None = None, device: Device | None = None, chunks: Chunks = "auto"
) -> Array:
    """Return an array of zeros. It takes no memory, since each block is made where it is used.

    Parameters
    ----------
    shape : int or tuple of int
        The length of each axis. A length may be a `symbol`.
    dtype : dtype, optional
        The result's dtype, float64 by default.
    device : str, optional
        `"cpu"`, the default, or `"cuda:N"`.
    chunks : int, tuple, dict or str, optional
        The chunk sizes, in any form that dask.array takes. See `from_array`.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.zeros.html

    Examples
    --------
    >>> xp.zeros((10**6, 10**6))[5, :3].compute()
    array([0., 0., 0.])
    """
    target = normalize_dtype("zeros", dtype, float64)
    return _uniform("zeros", shape, _zero(target), target, device, chunks)


def zeros_like(
    x: Array, /, *, dtype: DTypeLike | None = None, device: Device | None = None, chunks: Chunks = "auto"
) -> Array:
    """Return an array like x, of zeros.

    Parameters
    ----------
    x : Array
        The array whose shape is taken. Its values are never computed.
    dtype, device, chunks : optional
        Those of x by default.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.zeros_like.html

    Examples
    --------
    >>> xp.zeros_like(xp.arange(3)).compute()
    array([0, 0, 0])
    """
    return _uniform_like("zeros_like", x, _zero, dtype, device, chunks)


def ones(
    shape: Dim | Shape, *, dtype: DTypeLike | None = None, device: Device | None = None, chunks: Chunks = "auto"
) -> Array:
    """Return an array of ones. It takes no memory, since each block is made where it is used.

    Parameters
    ----------
    shape : int or tuple of int
        The length of each axis. A length may be a `symbol`.
    dtype : dtype, optional
        The result's dtype, float64 by default.
    device : str, optional
        `"cpu"`, the default, or `"cuda:N"`.
    chunks : int, tuple, dict or str, optional
        The chunk sizes, in any form that dask.array takes. See `from_array`.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.ones.html

    Examples
    --------
    >>> xp.ones((4, 6), chunks=(2, 4)).chunks
    ((2, 2), (4, 2))
    """
    target = normalize_dtype("ones", dtype, float64)
    return _uniform("ones", shape, 1, target, device, chunks)


def ones_like(
    x: Array, /, *, dtype: DTypeLike | None = None, device: Device | None = None, chunks: Chunks = "auto"
) -> Array:
    """Return an array like x, of ones.

    Parameters
    ----------
    x : Array
        The array whose shape is taken. Its values are never computed.
    dtype, device, chunks : optional
        Those of x by default.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.ones_like.html

    Examples
    --------
    >>> xp.ones_like(xp.arange(3), dtype=xp.bool).compute()
    array([ True,  True,  True])
    """
    return _uniform_like("ones_like", x, 1, dtype, device, chunks)


def full(
    shape: Dim | Shape,
    fill_value: ArrayLike,
    *,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    chunks: Chunks = "auto",
) -> Array:
    """Return an array that holds one value everywhere.

    Parameters
    ----------
    shape : int or tuple of int
        The length of each axis. A length may be a `symbol`.
    fill_value : scalar or array_like
        The value. It may be lazy, and may be an array that broadcasts to `shape`.
    dtype : dtype, optional
        The result's dtype, by default that of `fill_value`.
    device : str, optional
        `"cpu"`, the default, or `"cuda:N"`.
    chunks : int, tuple, dict or str, optional
        The chunk sizes, in any form that dask.array takes. See `from_array`.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.full.html

    Examples
    --------
    >>> xp.full(3, 2.5).compute()
    array([2.5, 2.5, 2.5])
    """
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
    """Return an array like x that holds one value everywhere.

    Parameters
    ----------
    x : Array
        The array whose shape is taken. Its values are never computed.
    fill_value : scalar or array_like
        The value. It may be lazy, and may be an array that broadcasts to x.
    dtype, device, chunks : optional
        Those of x by default.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.full_like.html

    Examples
    --------
    >>> x = xp.asarray([1.0, 2.0, 6.0])
    >>> xp.full_like(x, xp.mean(x)).compute()
    array([3., 3., 3.])
    """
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
    """Return a matrix with ones on the k-th diagonal and zeros elsewhere.

    Parameters
    ----------
    n_rows, n_cols : int
        The shape. Without `n_cols` the matrix is square.
    k : int, optional
        The diagonal: 0 is the main one, and positive numbers are above it.
    dtype : dtype, optional
        The result's dtype, float64 by default.
    device : str, optional
        `"cpu"`, the default, or `"cuda:N"`.
    chunks : int, tuple, dict or str, optional
        The chunk sizes, in any form that dask.array takes. See `from_array`.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.eye.html

    Examples
    --------
    >>> xp.eye(2, 3, k=1).compute()
    array([[0., 1., 0.],
           [0., 0., 1.]])
    """
    shape = (n_rows, n_rows if n_cols is None else n_cols)
    blank = _uniform("eye", shape, False, None, device, "auto")._node
    on_diagonal = apply(OPS["equal"], _diagonal_numbers(blank), dimension("eye", "k", k))
    return new_array("eye", build.cast(on_diagonal, normalize_dtype("eye", dtype, float64)), device, chunks)


def _diagonal_numbers(node: Node) -> Node:
    return apply(OPS["subtract"], positions_along(node, node.ndim - 1), positions_along(node, node.ndim - 2))


def _triangle(op: str, comparison: str, x: Array, k: int) -> Array:
    node = node_of(op, x)
    if node.ndim < 2:
        raise ShapeError(f"{op}: an array of shape {node.shape} is not a matrix or a stack of them.")
    kept = apply(OPS[comparison], _diagonal_numbers(node), dimension(op, "k", k))
    return Array(apply(OPS["where"], kept, node, zeros_as(op, node, ())))


def tril(x: Array, /, *, k: int = 0) -> Array:
    """Return the matrices with zeros above the k-th diagonal.

    Parameters
    ----------
    x : Array
        A matrix, or a stack of them along the leading axes.
    k : int, optional
        The last diagonal to keep: 0 is the main one, and positive numbers are above it.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.tril.html

    Examples
    --------
    >>> xp.tril(xp.full((2, 2), 5)).compute()
    array([[5, 0],
           [5, 5]])
    """
    return _triangle("tril", "less_equal", x, k)


def triu(x: Array, /, *, k: int = 0) -> Array:
    """Return the matrices with zeros below the k-th diagonal.

    Parameters
    ----------
    x : Array
        A matrix, or a stack of them along the leading axes.
    k : int, optional
        The first diagonal to keep: 0 is the main one, and positive numbers are above it.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.triu.html

    Examples
    --------
    >>> xp.triu(xp.full((2, 2), 5)).compute()
    array([[5, 5],
           [0, 5]])
    """
    return _triangle("triu", "greater_equal", x, k)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """Return coordinate arrays from coordinate vectors.

    Parameters
    ----------
    *arrays : Array
        One vector for each axis.
    indexing : {"xy", "ij"}, optional
        With "ij" the axes are in the order of the vectors. With "xy" the first two are swapped.

    Returns
    -------
    tuple of Array
        Broadcast views of the vectors, which take no memory of their own.

    References
    ----------
    https://data-apis.org/array-api/latest/API_specification/generated/array_api.meshgrid.html

    Examples
    --------
    >>> columns, rows = xp.meshgrid(xp.arange(3), xp.arange(2))
    >>> (10 * rows + columns).compute()
    array([[ 0,  1,  2],
           [10, 11, 12]])
    """
    return tuple(map(Array, build.broadcast_all("meshgrid", sparse_grid(arrays, indexing))))


def sparse_grid(arrays: Sequence[Array], indexing: str) -> list[Node]:
    """Return the coordinates of `meshgrid`, each with length one along the other axes."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    return [
        build.expand(flatten("meshgrid", node_of("meshgrid", array)), [other for other in axes if other != axis])
        for array, axis in zip(arrays, axes, strict=True)
    ]
