"""Turning what users pass into nodes and scalars.

A NumPy or CuPy array that is passed bare is taken by value, as in NumPy: what later lines do to it changes nothing.
"""

from __future__ import annotations

import datetime
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from lazyops.array_object import delegates
from lazyops.array_object.snapshots import snapshot
from lazyops.ir.chunks import Chunks
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.leaves import Const, Source
from lazyops.ir.marks import Rechunk
from lazyops.ir.node import CPU, Node
from lazyops.ir.node import Handle as Handle
from lazyops.ops.promotion import SCALAR_TYPES, Operand, Scalar, ScalarOverflowError, as_dtype, default_dtype
from lazyops.primitives import build
from lazyops_scheduler import storage
from lazyops_scheduler.devices import HOST, holding
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.arrays.plain import has_mask, require_plain
from lazyops_scheduler.storage.chunks.stamps import private

ArrayLike: TypeAlias = Handle | Scalar | Block | np.generic | Sequence[Any]

_SINGLE_VALUES = (np.generic, int, float, str, bytes, datetime.date, datetime.timedelta)
_OURS_TO_CONVERT = (Handle, np.ndarray, list, tuple, range, *_SINGLE_VALUES)
_ARRAY_PROTOCOLS = ("__array__", "__array_ufunc__", "__array_function__", "__array_namespace__", "__dask_graph__")


def in_memory(op: str, data: Any, dtype: DType | None = None, copy: bool | None = None) -> Block:
    """Return Python or NumPy data as a NumPy array. Masked elements and units are refused."""
    _require_plain_items(f"{op}: an argument", data)
    try:
        return np.asarray(data, dtype, copy=copy)
    except DTypeError:
        raise
    except OverflowError as error:
        raise ScalarOverflowError(f"{op}: {error}.") from None
    except TypeError as error:
        raise DTypeError(f"{op}: {error}") from None
    except ValueError as error:
        raise ShapeError(f"{op}: {error}") from None


def _require_plain_items(what: str, data: Any) -> None:
    if not isinstance(data, (list, tuple)):
        # A netCDF4 variable shows its mask only once it is read.
        require_plain(np.asanyarray(data) if type(data).__module__.startswith("netCDF4") else data, what)
    elif not all(kind is np.ndarray or issubclass(kind, _SINGLE_VALUES) for kind in set(map(type, data))):
        for item in data:
            _require_plain_items(what, item)


def by_value(op: str, array: Block) -> Block:
    """Return a NumPy array by value. A masked one is left for `wrap` to refuse."""
    if has_mask(array):
        return array
    require_plain(array, f"{op}: an argument")
    return snapshot(array)


def wrap(data: Any, chunks: Chunks = "auto") -> Node:
    """Return a node that reads an array-like object when it runs."""
    return build.source(storage.reader_for(data), chunks)


def known_values(node: Node) -> Block | None:
    """Return the NumPy array that a node merely wraps, if it does. Looking at that takes no run."""
    while isinstance(node, Rechunk):
        node = node.inputs[0]
    if isinstance(node, Source) and node.params.window is None and type(node.params.reader) is storage.MemoryReader:
        return node.params.reader.array
    return node.value if isinstance(node, Const) else None


def dask_array_types() -> tuple[type, ...]:
    """Return dask.array's class, or nothing if that has not been imported, since no such array can exist then."""
    kind = getattr(sys.modules.get("dask.array"), "Array", None)
    return () if kind is None else (kind,)


def is_dask_array(value: Any) -> bool:
    """Return whether a value is one of dask.array's."""
    return isinstance(value, dask_array_types())


def is_lazy(value: Any) -> bool:
    """Return whether a value is a lazy array: ours, or one of dask.array's."""
    return isinstance(value, Handle) or is_dask_array(value)


def _is_operand(value: Any) -> bool:
    known = type(value) in SCALAR_TYPES or isinstance(value, _OURS_TO_CONVERT)
    return known or is_dask_array(value) or holding(value) is not HOST


def _is_plain_object(value: Any) -> bool:
    return not any(hasattr(type(value), name) for name in _ARRAY_PROTOCOLS)


def are_operands(*values: Any) -> bool:
    """Return whether `operands_of` takes these values. If not, one of them is another library's to handle."""
    unknown = [value for value in values if not _is_operand(value)]
    if not unknown:
        return True
    beside_objects = any(isinstance(value, Handle) and value._node.dtype.kind == "O" for value in values)
    return beside_objects and all(map(_is_plain_object, unknown))


def as_operand(op: str, value: Any) -> Operand | None:
    """Return a node or a weak scalar, or None for a type that is not ours to convert."""
    if type(value) in SCALAR_TYPES:
        return value  # type: ignore[no-any-return]
    if isinstance(value, Handle):
        return value._node
    if isinstance(value, np.ndarray):
        return wrap(by_value(op, value))
    if isinstance(value, _SINGLE_VALUES):
        return Const.of(np.asarray(value))
    if isinstance(value, (list, tuple, range)):
        return nested(op, value)
    if is_dask_array(value):
        return delegates.lookup("from_dask")(value)._node  # type: ignore[no-any-return]
    holder = holding(value)
    return None if holder is HOST else wrap(holder.copy(value))


def is_pandas_time(value: Any) -> bool:
    """Return whether a value is a Timestamp, a Timedelta or pandas's NaT."""
    return type(value).__module__.startswith("pandas") and hasattr(value, "asm8")


def operand_beside(op: str, value: Any, dtype: DType) -> Operand:
    """Return a value that meets an array of this dtype. Any object, such as a cftime date, is an element of objects."""
    if dtype.kind == "O" and not _is_operand(value) and _is_plain_object(value):
        return object_constant(value)
    if dtype.kind in "mM" and is_pandas_time(value):
        # NumPy would hold a Timestamp as an object, and compare it with the integers that nanoseconds turn into.
        value = value if getattr(value, "tzinfo", None) else value.asm8
    return operand_of(op, value)


def operands_of(op: str, values: Sequence[Any]) -> list[Operand]:
    """Return the operands of an elementwise op."""
    for value in values:
        if isinstance(value, Handle) and (dtype := value._node.dtype).kind in "OmM":
            return [operand_beside(op, each, dtype) for each in values]
    return [operand_of(op, value) for value in values]


def object_array(value: Any, ndim: int = 0) -> Block:
    """Return a NumPy array whose one element is any object, even another array."""
    box = np.empty((1,) * ndim, object)
    box[(0,) * ndim] = value
    return box


def object_constant(value: Any) -> Node:
    """Return any object as the one element of a constant."""
    return Const.of(object_array(value))


def operand_of(op: str, value: Any) -> Operand:
    """Return a node or a weak scalar."""
    operand = as_operand(op, value)
    if operand is None:
        raise DTypeError(f"{op}: expected an array or a scalar, not {type(value).__name__}. Convert it with asarray.")
    return operand


def node_of(op: str, value: Any) -> Node:
    """Return the node of an array, or of anything else that can be an operand."""
    operand = value._node if isinstance(value, Handle) else operand_of(op, value)
    if isinstance(operand, Node):
        return operand
    return as_dtype(op, operand, default_dtype(type(operand)), CPU)


def viewed(op: str, value: Any) -> Node:
    """Return `node_of` without copying an array, for a call that reads it at once or not at all."""
    return wrap(value) if isinstance(value, np.ndarray) or holding(value) is not HOST else node_of(op, value)


def nested(op: str, items: Sequence[Any], dtype: DType | None = None, chunks: Chunks = "auto") -> Node:
    """Return nested sequences as one array. Lazy arrays among them stay lazy."""
    if not holds_lazy(items):
        return wrap(private(in_memory(op, items, dtype)), chunks)
    parts = [nested(op, item, dtype) if isinstance(item, (list, tuple)) else node_of(op, item) for item in items]
    common = np.result_type(*{part.dtype for part in parts}) if dtype is None else dtype
    node = build.concat(op, [build.expand(build.cast(part, common), (0,)) for part in parts], 0)
    return node if chunks == "auto" else build.rechunk(node, chunks)


def as_list(value: Any) -> list[Any]:
    """Return an argument that may be one value or several, as a list."""
    return list(value) if np.iterable(value) else [value]


def holds_lazy(items: Sequence[Any]) -> bool:
    """Return whether there is a lazy array anywhere in nested lists and tuples."""
    if isinstance(items, range):
        return False
    types = set(map(type, items))
    lazy = (Handle, *dask_array_types())
    if any(issubclass(kind, lazy) for kind in types):
        return True
    deeper = any(issubclass(kind, (list, tuple)) for kind in types)
    return deeper and any(holds_lazy(item) for item in items if isinstance(item, (list, tuple)))
