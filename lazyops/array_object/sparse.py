"""Products of a lazy array and a sparse matrix, which is taken by value."""

from __future__ import annotations

import sys
import weakref
from typing import Any

import numpy as np

from lazyops.array_object.arranging import key_along, with_length
from lazyops.ir.errors import DeviceError, DTypeError, ShapeError
from lazyops.ir.node import CPU, Node, Opaque
from lazyops.primitives import build
from lazyops.primitives.sparse_product import SparseProduct, SparseProductParams
from lazyops_scheduler.program import DType

_copies: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()


def is_scipy_sparse(kind: type) -> bool:
    """Return whether a type is one of SciPy's sparse arrays or matrices, without importing those."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and issubclass(kind, (module.sparray, module.spmatrix))


def is_pydata_sparse(kind: type) -> bool:
    """Return whether a type is one of the package `sparse`, such as COO."""
    return issubclass(kind, getattr(sys.modules.get("sparse"), "SparseArray", ()))


def is_sparse(value: Any) -> bool:
    """Return whether a value is an array of SciPy's or of the package `sparse`."""
    return is_scipy_sparse(type(value)) or is_pydata_sparse(type(value))


def _weights(matrix: Any, axis: int, dtype: DType) -> Any:
    """Return a CSR copy whose columns are along an axis. A loop that uses one matrix unchanged shares one copy."""
    if matrix.ndim == 1:
        oriented = matrix.reshape((1, -1))
    elif axis == 1:
        oriented = matrix
    else:
        oriented = matrix.T
    if is_pydata_sparse(type(matrix)):
        oriented = oriented.asformat("coo").to_scipy_sparse()
    wide = np.float32 if dtype == np.float16 else dtype  # SciPy has no half precision.
    copy = sys.modules["scipy.sparse"].csr_array(oriented, dtype=wide, copy=True)
    earlier = _copies.get((id(matrix), axis))
    if earlier is not None and (earlier.shape, earlier.dtype) == (copy.shape, copy.dtype):
        parts = [(getattr(earlier, name), getattr(copy, name)) for name in ("indptr", "indices", "data")]
        if all(np.array_equal(old, new, equal_nan=True) for old, new in parts):
            return earlier
    _copies[id(matrix), axis] = copy
    return copy


def contracted(op: str, node: Node, axis: int, matrix: Any, matrix_axis: int) -> Node:
    """Return the array with one axis summed against one of the matrix, whose other axis, if any, takes its place."""
    if matrix.ndim > 2:
        raise ShapeError(f"{op}: a sparse operand may have one or two axes, and its shape is {matrix.shape}.")
    if node.dtype.kind not in "biufc":
        raise DTypeError(f"{op}: cannot multiply arrays of dtype {node.dtype}.")
    if getattr(matrix, "fill_value", 0) != 0:
        raise DTypeError(f"{op}: a sparse operand must be zero where it stores nothing, not {matrix.fill_value}.")
    if node.device != CPU:
        raise DeviceError(f"{op}: a sparse matrix is on the host, and the array on {node.device}. Use to_device.")
    message = op + ": cannot contract axis {} of shape {} with axis {} of a sparse matrix of shape {}."
    wanted = with_length(node.shape, axis, int(matrix.shape[matrix_axis]))
    node = build.conform(node, wanted, message, axis, node.shape, matrix_axis, matrix.shape)
    dtype = np.promote_types(node.dtype, matrix.dtype)
    weights = Opaque(_weights(matrix, matrix_axis, dtype))
    product = SparseProduct.intern((build.cast(node, dtype),), SparseProductParams(weights, axis))
    return product if matrix.ndim == 2 else build.index(product, key_along(axis, 0))
