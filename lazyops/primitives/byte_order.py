"""The byte order that dask.array would give an array's blocks.

Every node computes in this machine's order. Another one is only noted, for the code that looks at bytes: `view`, and a
user's function. As in NumPy, it lasts while elements are merely moved.
"""

from __future__ import annotations

from lazyops.ir.marks import Mark, Tag, TagParams
from lazyops.ir.node import CPU, Node, Opaque
from lazyops.ir.view import View
from lazyops.primitives.gather import Gather
from lazyops.primitives.repeat import Repeat
from lazyops.primitives.reshape import Reshape
from lazyops_scheduler.program import DType
from lazyops_scheduler.storage.blocks import native

_NAME = "a byte order"


def ordered_dtype(node: Node) -> DType | None:
    """Return a node's dtype in the byte order that was noted for it, or None if that is in doubt."""
    at = node
    while isinstance(at, (Mark, View, Reshape, Gather, Repeat)):
        if type(at) is Tag and at.params.name == _NAME:
            noted: DType | None = at.params.gradient.value  # A tag of one input has no gradient: it carries the dtype.
            return noted
        at = at.inputs[0]
    return node.dtype


def with_byte_order(node: Node, dtype: DType | None) -> Node:
    """Return the same values in the byte order of a dtype. None notes that the order is in doubt."""
    if dtype is not None:
        dtype = dtype if not dtype.isnative and native(dtype) == node.dtype else node.dtype
        if node.device != CPU or ((noted := ordered_dtype(node)) is not None and noted == dtype):
            return node
    return Tag.intern((node,), TagParams(_NAME, Opaque(dtype)))
