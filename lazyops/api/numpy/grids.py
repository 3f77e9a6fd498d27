"""Coordinates of grids, and the diagonals and triangles of matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lazyops.api.linalg.products import diagonal
from lazyops.api.mapping.blocks import map_blocks
from lazyops.api.numpy.arguments import in_byte_order_of, lazy
from lazyops.api.padding import pad
from lazyops.api.standard import creation
from lazyops.api.standard.creation import sparse_grid
from lazyops.api.standard.manipulation import broadcast_to, stack
from lazyops.api.standard.searching import nonzero, where
from lazyops.array_object.arranging import chunked_as, positions_along
from lazyops.array_object.array import Array
from lazyops.ir.chunks import Chunks
from lazyops.ir.errors import ShapeError
from lazyops.primitives import build


def tri(
    N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float, chunks: Chunks = "auto", *, like: Any = None
) -> Array:
    """Return an N by M matrix with ones at and below the k-th diagonal.

    `dtype` and `chunks` are the result's. `like` changes nothing.
    """
    return in_byte_order_of(
        creation.tril(creation.ones((N, N if M is None else M), dtype=dtype, chunks=chunks), k=k), dtype
    )


def diag(v: Any, k: int = 0) -> Array:
    """Return the k-th diagonal of a matrix v, or the square matrix that has a vector v as that diagonal."""
    x = lazy(v)
    if x.ndim == 2:
        return diagonal(x, offset=k)
    if x.ndim != 1:
        raise ShapeError(f"diag: the array must have one axis or two, and its shape is {x.symbolic_shape}.")
    by_column = pad(x, (max(k, 0), max(-k, 0))) if k else x
    (side,) = by_column.symbolic_shape
    on_diagonal = creation.eye(side, k=k, dtype=bool, device=x.device)
    matrix = where(on_diagonal, by_column, creation.zeros((), dtype=x.dtype, device=x.device))
    return Array(chunked_as(matrix._node, by_column._node.grid * 2))


def _coordinates(shape: Any, dtype: DTypeLike, chunks: Chunks) -> list[Array]:
    blank = creation.empty(shape, dtype=dtype, chunks=chunks)._node
    lines = (build.cast(positions_along(blank, axis), blank.dtype) for axis in range(blank.ndim))
    return [Array(chunked_as(build.broadcast_to("indices", line, blank.shape), blank.grid)) for line in lines]


def indices(dimensions: Sequence[int], dtype: DTypeLike = int, chunks: Chunks = "auto") -> Array:
    """Return the coordinates of every element of a grid, stacked along a new first axis. `chunks` are the grid's.

    `dimensions` is the grid's shape, and `dtype` that of the coordinates.
    """
    coordinates = _coordinates(tuple(dimensions), dtype, chunks)
    return stack(coordinates) if coordinates else creation.empty(0, dtype=dtype)


def fromfunction(
    func: Callable[..., Any], chunks: Chunks = "auto", shape: Any = None, dtype: DTypeLike | None = None, **kwargs: Any
) -> Array:
    """Return the array whose chunks are `func` of their coordinates, which have `dtype`.

    `shape` is the result's, and `kwargs` go to `func`.

    Examples
    --------
    >>> import lazyops.da as da
    >>> da.fromfunction(lambda i, j: 10 * i + j, shape=(2, 3), chunks=2, dtype=int).compute()
    array([[ 0,  1,  2],
           [10, 11, 12]])
    """
    coordinates = _coordinates(shape, float if dtype is None else dtype, chunks)
    return map_blocks(functools.partial(func, **kwargs), *coordinates)


def meshgrid(*xi: Any, sparse: bool = False, indexing: Any = "xy", copy: bool = True) -> tuple[Array, ...]:
    """Return coordinate arrays from the vectors `xi`. With `sparse`, each has length one along the other axes.

    With `indexing="ij"` the axes are in the order of the vectors, and with "xy" the first two are exchanged. `copy`
    changes nothing.
    """
    vectors = list(map(lazy, xi))
    return (
        tuple(map(Array, sparse_grid(vectors, indexing))) if sparse else creation.meshgrid(*vectors, indexing=indexing)
    )


def tril(m: Any, k: int = 0) -> Array:
    """Return the matrices m with zeros above the k-th diagonal. A vector stands for every row of a square."""
    return creation.tril(_as_rows(m), k=k)


def triu(m: Any, k: int = 0) -> Array:
    """Return the matrices m with zeros below the k-th diagonal. A vector stands for every row of a square."""
    return creation.triu(_as_rows(m), k=k)


def _as_rows(m: Any) -> Array:
    x = lazy(m)
    return broadcast_to(x, x.symbolic_shape * 2) if x.ndim == 1 else x


def tril_indices(n: int, k: int = 0, m: int | None = None, chunks: Chunks = "auto") -> tuple[Array, ...]:
    """Return the coordinates at and below the k-th diagonal of an n by m matrix, which is cut into `chunks`."""
    return nonzero(tri(n, m, k, bool, chunks))


def triu_indices(n: int, k: int = 0, m: int | None = None, chunks: Chunks = "auto") -> tuple[Array, ...]:
    """Return the coordinates at and above the k-th diagonal of an n by m matrix, which is cut into `chunks`."""
    return nonzero(~tri(n, m, k - 1, bool, chunks))


def _mask_like(op: str, arr: Any) -> Array:
    model: Any = arr if isinstance(arr, np.ndarray) else lazy(arr)  # NumPy's is not copied.
    mask = creation.ones_like(model, dtype=bool)
    if mask.ndim != 2:
        raise ShapeError(f"{op}: the array must have two axes, and its shape is {mask.symbolic_shape}.")
    return mask


def tril_indices_from(arr: Any, k: int = 0) -> tuple[Array, ...]:
    """Return the coordinates at and below the k-th diagonal of the matrix `arr`."""
    return nonzero(creation.tril(_mask_like("tril_indices_from", arr), k=k))


def triu_indices_from(arr: Any, k: int = 0) -> tuple[Array, ...]:
    """Return the coordinates at and above the k-th diagonal of the matrix `arr`."""
    return nonzero(creation.triu(_mask_like("triu_indices_from", arr), k=k))
