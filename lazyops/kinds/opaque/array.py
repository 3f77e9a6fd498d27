"""An array of opaque chunks, and a call of a function for each chunk of some arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lazyops.api.standard.creation import zeros
from lazyops.array_object.array import Array
from lazyops.array_object.sparse import is_pydata_sparse, is_scipy_sparse
from lazyops.ir import dims
from lazyops.ir.errors import DTypeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import CPU, Node, Opaque
from lazyops.kinds.base import Kind, NoRule
from lazyops.kinds.opaque.boxes import ChunkBytes, box, is_data_frame, unboxed, unboxed_copy
from lazyops.primitives import build
from lazyops.primitives.blockwise import Blockwise, BlockwiseParams
from lazyops_scheduler.geometry.grids import Cell, Cuts, Grid, cell_region, extents
from lazyops_scheduler.operators.calls import Reach
from lazyops_scheduler.program import BOXED, Block, DType

ChunkFunction = Callable[[list[Any], Cell], Any]


def format_of(meta: Any) -> str | None:
    """Return the format of one of SciPy's matrices, such as "csr", or None for anything else."""
    return meta.format if is_scipy_sparse(type(meta)) and meta.ndim == 2 else None


def box_grid(grid: Grid, meta: Any) -> Grid:
    """Return the cells of an array's boxes, which have one element each.

    Those of CSR chunks have one for each row, as their index has. The planner can then line them up with plain arrays.
    """
    cells = [Cuts.regular(cuts.cells, 1) for cuts in grid]
    if format_of(meta) == "csr":
        cells[0] = Cuts.of_sizes([max(size, 1) for size in grid[0].sizes()])
    return tuple(cells)


@dataclass(frozen=True, eq=False)
class Boxed(Kind):
    """Chunks like `example`, cut as `grid` says, each in the first element of its cell of `boxes`."""

    boxes: Node
    grid: Grid
    dtype: DType
    example: Any
    chunk_bytes: ChunkBytes
    transpose_of: Boxed | None = None

    name = "sparse or DataFrame"

    @staticmethod
    def has_chunks_of(chunk_type: type) -> bool:
        return is_pydata_sparse(chunk_type) or is_scipy_sparse(chunk_type) or is_data_frame(chunk_type)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(cuts.length for cuts in self.grid)

    @cached_property
    def outline(self) -> Array:
        return zeros(self.shape, dtype=self.dtype, chunks=tuple(cuts.sizes() for cuts in self.grid))

    @property
    def meta(self) -> Any:
        return self.example

    @property
    def parts(self) -> Sequence[Node]:
        return [self.boxes]

    def with_parts(self, parts: Sequence[Node]) -> Boxed:
        return self.with_packed(parts[0])

    def from_computed(self, parts: Sequence[Block]) -> Any:
        return unboxed_copy(parts[0])

    @property
    def packed(self) -> Node:
        return build.rechunk(self.boxes, [cuts.sizes() for cuts in box_grid(self.grid, self.meta)])

    def with_packed(self, packed: Node) -> Boxed:
        return replace(self, boxes=packed, transpose_of=None)

    @property
    def unpack(self) -> Callable[[Block], Any]:
        return unboxed_copy

    def plain(self) -> Node:
        raise DTypeError(
            f"an array's chunks are {type(self.meta).__name__}s, and it goes where they must be dense. "
            "Convert them first with map_blocks."
        )

    def along(self, *axes: int | None) -> Operand:
        """Return this as the operand of a call whose result has its chunks along these axes."""
        return Operand(self, tuple(map(Reach, axes, self.grid)))

    def cells(self, axis: int, kept: range) -> Boxed:
        """Return some neighbouring chunks along an axis."""
        edges = [0, *itertools.accumulate(box_grid(self.grid, self.meta)[axis].sizes())]
        grid = (
            *self.grid[:axis],
            Cuts.of_sizes(self.grid[axis].sizes()[kept.start : kept.stop]),
            *self.grid[axis + 1 :],
        )
        boxes = build.slice_axis(self.boxes, axis, edges[kept.start], edges[kept.stop])
        return replace(self, boxes=boxes, grid=grid, transpose_of=None)


@dataclass(frozen=True, eq=False)
class MayChangeChunks:
    """A function that may change its chunks, as a user's may. It is given copies of those that others can see."""

    function: ChunkFunction

    def __call__(self, chunks: list[Any], cell: Cell) -> Any:
        return self.function(chunks, cell)


class Operand(NamedTuple):
    """An input of a call, and which of its elements each chunk of the result sees."""

    array: Boxed | Node
    reaches: tuple[Reach, ...]


def plain_operand(node: Node, *reaches: Reach) -> Operand:
    """Return a plain array as an operand, if it is on the host and its lengths are known."""
    if node.device != CPU or not dims.is_static(node.shape):
        raise NoRule("an array beside sparse chunks must be on the host, and have known lengths.")
    return Operand(node, reaches)


@dataclass(frozen=True, eq=False)
class _Call:
    """The function of a Blockwise node. It opens the boxes among its inputs, and may box its result."""

    function: ChunkFunction
    inputs: tuple[ChunkBytes, ...]
    result: ChunkBytes | None
    """None for a plain result."""
    grid: Grid

    @property
    def copies_inputs(self) -> bool:
        """Whether the function gets chunks of its own."""
        return isinstance(self.function, MayChangeChunks)

    @property
    def boxed_bytes(self) -> int:
        """What one call holds in and beside boxes: its inputs and its result, and a temporary as large as either."""
        sizes = [*map(int, self.inputs), int(self.result or 0)]
        return sum(sizes) + max(sizes)

    def _opened(self, chunk: Block) -> Any:
        if chunk.dtype != BOXED:
            return chunk
        return unboxed_copy(chunk) if self.copies_inputs and not chunk.flags.writeable else unboxed(chunk)

    def __call__(self, chunks: Sequence[Block], cell: Cell) -> Any:
        made = self.function(list(map(self._opened, chunks)), cell)
        if self.result is None:
            return made
        if made is None:
            raise DTypeError(f"a block function returned None for chunk {cell}.")
        self.result.measure(made)
        return box(made, extents(cell_region(self.grid, cell)))


def _input(operand: Operand) -> tuple[Node, tuple[Reach, ...]]:
    x = operand.array
    if not isinstance(x, Boxed):
        return x, operand.reaches
    reaches = []
    for reach, own, cuts in zip(operand.reaches, x.grid, box_grid(x.grid, x.meta), strict=True):
        if reach.axis is not None and reach.cuts != own:
            raise NoRule("lazyops does not cut sparse chunks anew, to pair them with those of another array.")
        is_whole = reach.axis is None or cuts.cells == 1
        reaches.append(Reach(None, Cuts.whole(cuts.length)) if is_whole else Reach(reach.axis, cuts))
    return x.boxes, tuple(reaches)


def _sizes(operands: Sequence[Operand]) -> list[ChunkBytes]:
    """Return the size of each opaque chunk that one call takes."""
    return [
        x.chunk_bytes
        for x, reaches in operands
        if isinstance(x, Boxed)
        for _ in range(math.prod(cuts.cells for cuts, own in zip(x.grid, reaches, strict=True) if own.axis is None))
    ]


def _node(label: str, call: _Call, operands: Sequence[Operand], dtype: DType) -> Node:
    nodes, reaches = zip(*map(_input, operands or [Operand(build.constant(0, INDEX), ())]), strict=True)
    return Blockwise.intern(nodes, BlockwiseParams(label, Opaque(call), reaches, call.grid, dtype))


def to_plain(label: str, function: ChunkFunction, operands: Sequence[Operand], grid: Grid, dtype: DType) -> Array:
    """Return the plain array whose chunks a function makes of those of some operands, and of their cell."""
    return Array(_node(label, _Call(function, tuple(_sizes(operands)), None, grid), operands, dtype))


def to_boxed(
    label: str,
    function: ChunkFunction,
    operands: Sequence[Operand],
    grid: Grid,
    meta: Any,
    dtype: DType | None = None,
    nbytes: int = 0,
) -> Boxed:
    """Return the array of chunks like `meta` that a function makes. `nbytes` is the size of the largest, if known."""
    if not grid:
        raise NoRule(f"{label}: lazyops has no sparse arrays without axes.")
    sizes = _sizes(operands)
    size = ChunkBytes(nbytes, sizes)
    node = _node(label, _Call(function, tuple(sizes), size, box_grid(grid, meta)), operands, BOXED)
    return Boxed(node, grid, np.dtype(meta.dtype if dtype is None else dtype), meta, size)
