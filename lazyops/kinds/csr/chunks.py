"""One CSR chunk: making sure of its form, and giving it other values."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyops.array_object.array import Array
from lazyops.ir.errors import ShapeError
from lazyops.kinds.base import NoRule
from lazyops.kinds.opaque.array import Boxed, ChunkFunction, Operand, format_of, to_plain
from lazyops_scheduler.geometry.grids import Cell
from lazyops_scheduler.operators.calls import Reach
from lazyops_scheduler.program import Block, DType


def _has_format(x: Any, name: str) -> bool:
    return isinstance(x, Boxed) and len(x.grid) == 2 and format_of(x.meta) == name


def is_csr(x: Any) -> bool:
    """Return whether something is a lazy matrix of CSR chunks."""
    return _has_format(x, "csr")


def is_csc(x: Any) -> bool:
    """Return whether something is a lazy matrix of CSC chunks, which the rules take as the transpose of CSR."""
    return _has_format(x, "csc")


def require_csr(op: str, x: Any) -> Boxed:
    """Return a lazy matrix of CSR chunks, and leave anything else to dask.array."""
    if not is_csr(x):
        raise NoRule(f"lazyops has {op} for sparse chunks only in SciPy's CSR and CSC formats.")
    return x  # type: ignore[no-any-return]


def storable(dtype: DType) -> DType:
    """Return the dtype in which SciPy holds values. It has no half precision."""
    if dtype.kind not in "biufc":
        raise NoRule(f"SciPy has no sparse arrays of {dtype}.")
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def with_values(chunk: Any, values: Block) -> Any:
    """Return a canonical chunk with other values at its stored places. The two share their index."""
    values = values.astype(storable(values.dtype), copy=False)
    result = type(chunk)((values, chunk.indices, chunk.indptr), shape=chunk.shape)
    result.has_canonical_format = True
    return result


def at_entries(chunk: Any, vector: Block, axis: int) -> Block:
    """Return, for each stored entry, the element of a vector that lies along an axis."""
    return vector.take(chunk.indices) if axis else np.repeat(vector, np.diff(chunk.indptr))


def _canonical(chunk: Any, reaches: Sequence[Reach], cell: Cell) -> Any:
    """Return a chunk in CSR with each place stored once. A user's function may have declared more than it kept to."""
    shape = tuple(cuts.length if axis is None else len(cuts.span(cell[axis])) for axis, cuts, *_ in reaches)
    if np.shape(chunk) != shape:
        raise ShapeError(f"a sparse chunk has shape {np.shape(chunk)}, and {shape} was declared for it.")
    if format_of(chunk) != "csr":
        chunk = sys.modules["scipy.sparse"].csr_array(chunk)
    if not chunk.has_canonical_format:
        chunk = chunk.copy()
        chunk.sum_duplicates()
    return chunk


def _on_canonical(function: ChunkFunction, reaches: Sequence[Any], chunks: list[Any], cell: Cell) -> Any:
    pairs = zip(chunks, reaches, strict=True)
    return function([chunk if own is None else _canonical(chunk, own, cell) for chunk, own in pairs], cell)


def on_csr(function: ChunkFunction, *operands: Operand) -> tuple[ChunkFunction, Sequence[Operand]]:
    """Return a function that is given its sparse operands in canonical form, and those operands."""
    reaches = [own if isinstance(x, Boxed) else None for x, own in operands]
    return functools.partial(_on_canonical, function, reaches), operands


def densified(x: Boxed) -> Array:
    """Return a matrix of CSR or CSC chunks as a plain one, for a result that is dense anyway."""
    return to_plain("toarray", *on_csr(lambda chunks, cell: chunks[0].toarray(), x.along(0, 1)), x.grid, x.dtype)
