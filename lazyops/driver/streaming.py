"""Computing arrays one run of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Unpack

from lazyops.driver.options import RunOptions
from lazyops.driver.results import compute
from lazyops.driver.session import Session, buffer_source, kept_buffer
from lazyops.ir import build, chunks
from lazyops.ir.calls import Blockwise
from lazyops.ir.node import AxisMap, Node
from lazyops.ir.walk import replace
from lazyops.passes import optimize
from lazyops.plan.planner import Output
from lazyops.plan.settings import padded
from lazyops_scheduler.geometry.grids import Cuts
from lazyops_scheduler.program import Block


def _axis_map(node: Node, position: int) -> AxisMap:
    if isinstance(node, Blockwise):
        return tuple(reach.axis for reach in node.params.reaches[position])
    return node.axis_map(position)


def _needed_whole(roots: Sequence[Node], axis: int) -> list[Node]:
    """Return the costly nodes that every slice along an axis would compute again, such as the mean in `x - mean(x)`."""
    found: dict[Node, None] = {}
    pending: list[tuple[Node, int | None]] = [(root, axis) for root in roots]
    seen = set(pending)
    while pending:
        node, along = pending.pop()
        maps = [_axis_map(node, position) for position in range(len(node.inputs))]
        followed = [own.index(along) if along is not None and along in own else None for own in maps]
        sliced = any(one is not None for one in followed) or (isinstance(node, Blockwise) and along is not None)
        if node.costly and not sliced and 0 not in node.shape:
            found[node] = None
            continue
        fresh = [pair for pair in zip(node.inputs, followed, strict=True) if pair not in seen]
        seen.update(fresh)
        pending += fresh
    return list(found)


def stream(nodes: Sequence[Node], axis: int, size: int | None, **run: Unpack[RunOptions]) -> Iterator[list[Block]]:
    """Yield the arrays' values in slices along an axis: of `size` positions, or else as the first is chunked."""
    with Session(run) as session:
        nodes = session.resolve(nodes)
        first = nodes[0]
        cuts = chunks.complete(first.grid, first.extents, first.dtype.itemsize)[axis]
        cuts = cuts if size is None else Cuts.regular(cuts.length, size)
        if cuts.cells > 1 and (shared := _needed_whole(nodes, axis)):
            buffers = list(map(kept_buffer, shared))
            session.execute(session.plan(list(map(Output, optimize(shared), buffers))).schedule)
            session.reserve(sum(padded(buffer.nbytes) for buffer in buffers if buffer.place == "memory"))
            sources = [buffer_source(buffer, n.grid, n.device) for n, buffer in zip(shared, buffers, strict=True)]
            nodes = replace(nodes, dict(zip(shared, sources, strict=True)))
        each: RunOptions = {**run, "memory": session.settings.memory - session.settings.reserved, "progress": False}
        for span in filter(None, map(cuts.span, range(cuts.cells))):
            yield compute([build.slice_axis(node, axis, span.start, span.stop) for node in nodes], **each)
