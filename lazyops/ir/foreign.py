"""Sources whose chunks are made by tasks that are not ours: those of a dask array or a Delayed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lazyops.ir.leaves import Source, SourceParams
from lazyops.ir.marks import Rechunk
from lazyops.ir.node import Node
from lazyops.ir.view import View
from lazyops_scheduler.buffers import Buffer, Placement
from lazyops_scheduler.devices import Device
from lazyops_scheduler.geometry.grids import Cell, Cuts, Grid
from lazyops_scheduler.program import DType
from lazyops_scheduler.runtime.store import BufferReader, Contents, Foreign, Holder


def foreign_source(foreign: Foreign, holders: Mapping[Cell, Holder], grid: Grid, dtype: DType, device: Device) -> Node:
    """Return the array whose chunks are the values of some keys."""
    contents = Contents(Buffer(tuple([cuts.length for cuts in grid]), dtype, device), Placement("workers", grid))
    contents.foreign, contents.holders = foreign, holders  # type: ignore[assignment]
    return Source.intern((), SourceParams(BufferReader(contents, "a dask array"), grid, None, device.name))


def is_foreign(node: Node) -> bool:
    """Return whether a node is such a source, or a window of one."""
    return type(node) is Source and isinstance(node.params.reader, BufferReader) and node.params.reader.opaque


def foreign_contents(node: Node) -> Contents | None:
    """Return the contents of a node that is the whole of such a source, in its own chunks."""
    source = node
    while type(source) is Rechunk:
        (source,) = source.inputs
    if not is_foreign(source) or source.params.window is not None:
        return None
    contents: Contents = source.params.reader.contents
    return contents if node.grid == contents.placement.grid else None


def _contents_and_axes(node: Node) -> tuple[Contents, list[int | None]] | None:
    """Return the contents of a foreign source that a node is all of, but for added axes of length one.

    With them comes the source's axis for each of the node's, or None for an added one. The keys must be listed.
    """
    source, axes = node, list[int | None](range(node.ndim))
    if type(node) is View:
        (source,), axes = node.inputs, []
        rest = list(enumerate(source.shape))
        for followed, step, length in node.params.axes:
            is_next = bool(rest) and length == rest[0][1] and (length == 1 or (followed, step) == (rest[0][0], 1))
            if not is_next and length != 1:
                return None
            axes.append(rest.pop(0)[0] if is_next else None)
        if rest:
            return None
    contents = foreign_contents(source)
    return (contents, axes) if contents and type(contents.holders) is dict else None


def joined_source(parts: Sequence[Node], axis: int) -> Node | None:
    """Return one source for such sources laid end to end, so that a plan has one to consider, and not thousands."""
    holders: dict[Cell, Holder] = {}
    collections: list[Any] = []
    sizes: list[int] = []
    layouts = set()
    for part in parts:
        if (found := _contents_and_axes(part)) is None or 0 in part.shape:
            return None
        contents, axes = found
        assert contents.foreign is not None
        grid = [Cuts.whole(1) if own is None else contents.placement.grid[own] for own in axes]
        new_axes = tuple([at for at, own in enumerate(axes) if own is None or own in contents.foreign.new_axes])
        layouts.add((new_axes, *grid[:axis], *grid[axis + 1 :]))
        if len(layouts) > 1:
            return None
        for cell, holder in contents.holders.items():
            moved = [0 if own is None else cell[own] for own in axes]
            moved[axis] += len(sizes)
            holders[tuple(moved)] = holder
        collections += contents.foreign.collections
        sizes += grid[axis].sizes()
    grid[axis] = Cuts.of_sizes(sizes)
    assert contents.foreign is not None
    foreign = contents.foreign._replace(collections=tuple(collections), new_axes=new_axes)
    return foreign_source(foreign, holders, tuple(grid), contents.buffer.dtype, contents.buffer.device)
