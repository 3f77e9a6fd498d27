"""A masked array as two plain ones, and its chunks as records."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazyops.api.numpy.arguments import lazy
from lazyops.api.standard.searching import where
from lazyops.array_object.arranging import chunked_as
from lazyops.array_object.array import Array
from lazyops.ir.errors import DTypeError
from lazyops.ir.node import CPU, Node
from lazyops.kinds.base import Kind, NoRule
from lazyops.primitives import build
from lazyops.primitives.apply import pure
from lazyops.primitives.fields import field, record
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.blocks import native

_VALUES, _PRESENT = "masked values", "present"
"""The fields of a packed element. The second is not the mask, so that a function is tried on ones that are there."""


def can_mask(dtype: DType) -> bool:
    """Return whether lazyops holds masked arrays of a dtype. Objects, records and text of any width are left out."""
    return dtype.kind in "biufcmMSU" and dtype.itemsize > 0


def packed_dtype(dtype: DType) -> DType:
    """Return the dtype of an element together with its mask."""
    return np.dtype([(_VALUES, native(dtype)), (_PRESENT, bool)])


def is_packed(dtype: DType) -> bool:
    """Return whether a dtype is one of `packed_dtype`."""
    return dtype.names == (_VALUES, _PRESENT)


def pack(values: Block, mask: Any) -> Block:
    """Return a chunk's values and mask as records."""
    packed = np.empty(values.shape, packed_dtype(values.dtype))
    packed[_VALUES], packed[_PRESENT] = values, np.logical_not(mask)
    return packed


def unpack(fill_value: Any, packed: Block) -> Any:
    """Return such records as NumPy's masked array, in memory of its own."""
    return np.ma.MaskedArray(packed[_VALUES].copy(), ~packed[_PRESENT], fill_value=fill_value)


@pure
def unless_masked(op: str, values: Block, mask: Block) -> Block:
    """Return the values for an operation that knows no masks, which may have no name, or raise if any is masked."""
    if mask.any():
        raise DTypeError(
            f"an array has masked elements, and goes {f'to {op}, ' if op else ''}where there is no mask. "
            "Fill them first, as with lazyops.da.ma.filled(x.astype(float), numpy.nan)."
        )
    return values


@functools.cache
def _check_for(op: str) -> Callable[[Block, Block], Block]:
    """Return the one function for an operation, so that equal checks are one node."""
    return functools.partial(unless_masked, op)


def _carried(fill_value: Any, dtype: DType) -> Any:
    """Return an operand's fill value for a result, or None for the default if the result cannot hold it."""
    if fill_value is None:
        return None
    try:
        with np.errstate(all="raise"):
            return np.array(np.asarray(fill_value).item() if dtype.kind in "iu" else fill_value, dtype)[()]
    except (TypeError, ValueError, ArithmeticError):
        return None


class Masked(Kind):
    """Values, and a mask of their shape and chunks. A `fill_value` of None is NumPy's default for the dtype."""

    name, namespace = "masked", "ma"

    def __init__(self, values: Any, mask: Any = False, fill_value: Any = None) -> None:
        node = lazy(values)._node
        if not can_mask(node.dtype) or node.device != CPU:
            raise NoRule(f"lazyops has no masked arrays of {node.dtype} on {node.device}.")
        everywhere = build.broadcast_to("a mask", lazy(mask).astype(bool)._node, node.shape)
        self.values, self.mask = Array(node), Array(chunked_as(everywhere, node.grid))
        self.fill_value = _carried(fill_value, node.dtype)

    @staticmethod
    def has_chunks_of(chunk_type: type) -> bool:
        return chunk_type in (np.ma.MaskedArray, type(np.ma.masked))

    def like(self, values: Any, mask: Any) -> Masked:
        """Return another masked array with this one's fill value."""
        return Masked(values, mask, self.fill_value)

    def filled(self, fill_value: Any = None) -> Array:
        """Return the values, with one in place of those that are masked."""
        given = self.fill_value if fill_value is None else fill_value
        return where(self.mask, lazy(np.ma.masked_all((), self.values.dtype).filled(given)), self.values)

    @property
    def outline(self) -> Array:
        return self.values

    @property
    def meta(self) -> Any:
        return np.ma.MaskedArray(np.zeros((0,) * self.values.ndim, self.values.dtype), fill_value=self.fill_value)

    @property
    def parts(self) -> Sequence[Node]:
        return self.values._node, self.mask._node

    def with_parts(self, parts: Sequence[Node]) -> Masked:
        return self.like(*map(Array, parts))

    def from_computed(self, parts: Sequence[Block]) -> Any:
        whole: Any = np.ma.MaskedArray(parts[0], parts[1], fill_value=self.fill_value)
        return whole if whole.ndim else whole[()]

    @property
    def packed(self) -> Node:
        values, present = self.values._node, (~self.mask)._node
        node = record(packed_dtype(values.dtype), {_VALUES: values, _PRESENT: present})
        # Chunks that are left free would be chosen by the size of a record.
        return node if node.symbolic else build.rechunk(node, self.values.chunks)

    def with_packed(self, packed: Node) -> Masked:
        return from_packed(packed, self.fill_value)

    @property
    def unpack(self) -> Callable[[Block], Any]:
        return functools.partial(unpack, self.fill_value)

    def plain(self, op: str = "") -> Node:
        checked = build.apply("unmasking", _check_for(op), self.parts, [0, 0], [((), self.values.dtype)])
        return checked[0]


def from_packed(packed: Node, fill_value: Any = None) -> Masked:
    """Return the masked array whose elements some records are."""
    return Masked(Array(field(packed, _VALUES)), ~Array(field(packed, _PRESENT)), fill_value)


def is_masked_array(value: Any) -> bool:
    """Return whether a value is a masked array, lazy or NumPy's."""
    return isinstance(value, (Masked, np.ma.MaskedArray))


def own_fill_value(array: Any) -> Any:
    """Return the fill value of one of NumPy's masked arrays, or None if it is the default."""
    if array is np.ma.masked or not np.ma.isMaskedArray(array):
        return None
    own = array.view().fill_value  # Asking sets it.
    return None if own == np.ma.default_fill_value(array.dtype) else own


def numpy_parts(array: Any) -> tuple[Block, Any]:
    """Return the values and the mask of one of NumPy's masked arrays. The mask is False if it has none."""
    if array.hardmask or type(array.data) not in (np.ndarray, np.memmap) or not can_mask(array.dtype):
        raise NoRule("lazyops has no masked arrays with a hard mask, of a subclass, of objects or of records.")
    return array.data, np.ma.getmask(array)


def as_masked(value: Any) -> Masked:
    """Return any array-like as a masked array."""
    if isinstance(value, Masked):
        return value
    return Masked(*numpy_parts(value), own_fill_value(value)) if np.ma.isMaskedArray(value) else Masked(value)


def values_of(value: Any) -> Any:
    """Return a masked array's values, the hidden ones too, or anything else as it is."""
    return as_masked(value).values if is_masked_array(value) else value
