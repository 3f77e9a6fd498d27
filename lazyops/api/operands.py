"""Turning what users pass into nodes and scalars."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from lazyops.ir import build
from lazyops.ir.chunks import Chunks
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.leaves import Const
from lazyops.ir.node import Handle as Handle
from lazyops.ir.node import Node
from lazyops.ops.promotion import SCALAR_TYPES, Operand, Scalar, ScalarOverflowError, as_dtype, default_dtype
from lazyops_scheduler import storage
from lazyops_scheduler.devices import HOST, holding
from lazyops_scheduler.program import Block, DType

ArrayLike: TypeAlias = Handle | Scalar | Block | np.generic | Sequence[Any]

_SINGLE_VALUES = (np.generic, int, float, str, bytes, datetime.date, datetime.timedelta)


def in_memory(op: str, data: Any, dtype: DType | None = None, copy: bool | None = None) -> Block:
    """Return Python or NumPy data as a NumPy array."""
    try:
        return np.asarray(data, dtype, copy=copy)
    except OverflowError as error:
        raise ScalarOverflowError(f"{op}: {error}.") from None
    except TypeError as error:
        raise DTypeError(f"{op}: {error}") from None
    except ValueError as error:
        raise ShapeError(f"{op}: {error}") from None


def wrap(data: Any, chunks: Chunks = "auto") -> Node:
    """Return a node that reads an array-like object when it runs."""
    return build.source(storage.reader_for(data), chunks)


def as_operand(op: str, value: Any) -> Operand | None:
    """Return a node or a weak scalar, or None for a type that is not ours to convert."""
    if type(value) in SCALAR_TYPES:
        return value  # type: ignore[no-any-return]
    if isinstance(value, Handle):
        return value._node
    if isinstance(value, np.ndarray):
        return wrap(value)
    if isinstance(value, _SINGLE_VALUES):
        return Const.of(np.asarray(value))
    if isinstance(value, (list, tuple, range)):
        return nested(op, value)
    return None if holding(value) is HOST else wrap(value)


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
    return as_dtype(op, operand, default_dtype(type(operand)), "cpu")


def nested(op: str, items: Sequence[Any], dtype: DType | None = None, chunks: Chunks = "auto") -> Node:
    """Return nested sequences as one array. Lazy arrays among them stay lazy."""
    if not holds_lazy(items):
        return wrap(in_memory(op, items, dtype), chunks)
    parts = [nested(op, item, dtype) if isinstance(item, (list, tuple)) else node_of(op, item) for item in items]
    common = np.result_type(*{part.dtype for part in parts}) if dtype is None else dtype
    node = build.concat(op, [build.expand(build.cast(part, common), (0,)) for part in parts], 0)
    return node if chunks == "auto" else build.rechunk(node, chunks)


def holds_lazy(items: Sequence[Any]) -> bool:
    """Return whether there is a lazy array anywhere in nested lists and tuples."""
    if isinstance(items, range):
        return False
    types = set(map(type, items))
    if any(issubclass(kind, Handle) for kind in types):
        return True
    deeper = any(issubclass(kind, (list, tuple)) for kind in types)
    return deeper and any(holds_lazy(item) for item in items if isinstance(item, (list, tuple)))
