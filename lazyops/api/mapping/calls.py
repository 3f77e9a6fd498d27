"""Calling a user's function on one block: its arguments going in, and its halo coming off."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.utils import has_keyword

from lazyops.api.mapping.futures import is_pending, pending_node
from lazyops.api.mapping.halos import Halo
from lazyops.api.mapping.layout import block_info
from lazyops.array_object.operands import is_lazy, node_of
from lazyops.ir.errors import ShapeError
from lazyops.ir.node import Node
from lazyops.primitives.byte_order import ordered_dtype, with_byte_order
from lazyops_scheduler.geometry.grids import Cell, Cuts, Grid, cell_region, extents
from lazyops_scheduler.operators.calls import Reach
from lazyops_scheduler.program import Block, DType


def _writable(chunk: Block) -> Block:
    return chunk.copy("K") if isinstance(chunk, np.ndarray) and not chunk.flags.writeable else chunk


@dataclass(frozen=True, eq=False)
class Arguments:
    """A call of a user's function, with gaps where the lazy arrays were."""

    function: Callable[..., Any]
    fixed: Mapping[int | str, Any]
    """The other arguments, by position or keyword."""
    gaps: tuple[int | str, ...]
    """The arrays that are cut into blocks come first."""
    pending: frozenset[int | str]
    """The gaps that are filled by the one object of their array: what a Delayed or a Future gives."""
    swapped: Mapping[int | str, DType]
    """The dtype for each gap whose blocks the function expects in another byte order than this machine's."""
    wants_id: bool
    wants_info: bool

    @staticmethod
    def split(
        op: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Arguments, list[Node]]:
        """Return the call, and the arrays that fill its gaps."""
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        lazy = {key: node_of(op, value) for key, value in given if is_lazy(value)}
        pending = {key: pending_node(op, value) for key, value in given if is_pending(value)}
        lazy |= pending
        fixed = {key: value for key, value in given if key not in lazy}
        wanted = (name not in kwargs and has_keyword(function, name) for name in ("block_id", "block_info"))
        dtypes = {key: ordered_dtype(node) for key, node in lazy.items()}
        swapped = {key: dtype for key, dtype in dtypes.items() if dtype is not None and not dtype.isnative}
        return Arguments(function, fixed, tuple(lazy), frozenset(pending), swapped, *wanted), list(lazy.values())

    def in_byte_order(self, result: Node, dtype: Any, *, is_declared: bool) -> Node:
        """Return a result of the function in the byte order of the dtype that was declared or inferred for it."""
        # `dtype=x.dtype` says native for a big-endian x too, whichever order the function returns.
        inputs = [each.newbyteorder("=") for each in self.swapped.values()]
        return with_byte_order(result, None if is_declared and np.dtype(dtype) in inputs else np.dtype(dtype))

    @property
    def mapped(self) -> int:
        """How many arrays are cut into blocks. Those passed by keyword are seen whole."""
        return sum(isinstance(key, int) and key not in self.pending for key in self.gaps)

    def filled(self, chunks: Sequence[Block]) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and the keyword arguments, with chunks in the gaps.

        Those that are cut into blocks are the function's own. Code written for dask.array changes them in place, and
        compiled code often refuses a read-only buffer even if it only reads.
        """
        chunks = [
            chunk.astype(self.swapped[key]) if key in self.swapped else chunk
            for key, chunk in zip(self.gaps, chunks, strict=False)
        ]
        own = [*map(_writable, chunks[: self.mapped]), *chunks[self.mapped :]]
        values = {**self.fixed, **dict(zip(self.gaps, own, strict=False))}
        values.update({key: values[key].item() for key in self.pending})
        positional = [values[place] for place in sorted(key for key in values if isinstance(key, int))]
        return positional, {key: value for key, value in values.items() if isinstance(key, str)}


@dataclass(frozen=True, eq=False)
class BlockCall:
    """The function of a Blockwise node."""

    label: str
    arguments: Arguments
    seen: tuple[tuple[Reach, ...], ...]
    """The blocks of each input, with their halos, as if laid end to end."""
    returned: Grid
    """The sizes of what the function returns."""
    dtype: DType | None
    trims: tuple[tuple[Halo, Cuts], ...] = ()
    """For each axis of the output, the halo to take off and the blocks that it was added to."""

    def __call__(self, chunks: Sequence[Block], cell: Cell) -> Any:
        arguments = self.arguments
        positional, keywords = arguments.filled(chunks)
        if arguments.wants_id:
            keywords["block_id"] = cell
        if arguments.wants_info:
            inputs = dict(zip(arguments.gaps[: arguments.mapped], self.seen, strict=False))
            keywords["block_info"] = block_info(inputs, self.returned, cell, self.dtype)
        result = arguments.function(*positional, **keywords)
        return self._trimmed(result, cell) if self.trims else result

    def _trimmed(self, result: Any, cell: Cell) -> Any:
        shape = extents(cell_region(self.returned, cell))
        if np.shape(result) != shape:
            raise ShapeError(
                f"{self.label}: the function returned shape {np.shape(result)} for chunk {cell}, which with its "
                f"overlap has shape {shape}. If the function removes the overlap itself, pass trim=False."
            )
        margins = [halo.margins(cuts, index) for (halo, cuts), index in zip(self.trims, cell, strict=True)]
        return result[tuple(slice(front, length - back) for (front, back), length in zip(margins, shape, strict=True))]
