"""Computing arrays one run of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Unpack

from lazyops.driver.options import RunOptions
from lazyops.driver.results import in_memory
from lazyops.driver.session import Session
from lazyops.ir import chunks
from lazyops.ir.node import Node
from lazyops.ir.rewrite import replace
from lazyops.plan.materialize.outliving import needed_whole
from lazyops.primitives import build
from lazyops_scheduler.geometry.grids import Cuts
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage import SourceWatch


def stream(nodes: Sequence[Node], axis: int, size: int | None, **run: Unpack[RunOptions]) -> Iterator[list[Block]]:
    """Yield the arrays' values in slices along an axis: of `size` positions, or else as the first is chunked."""
    sources = SourceWatch(stepwise=True)
    with Session(run, sources=sources) as session:
        session.pin_sources(nodes)
        nodes = session.resolve(nodes)
        first = nodes[0]
        cuts = chunks.complete(first.grid, first.extents, first.dtype.itemsize)[axis]
        cuts = cuts if size is None else Cuts.regular(cuts.length, size)
        if cuts.cells > 1 and (shared := needed_whole(nodes, axis)):
            nodes = replace(nodes, session.keep(shared))
        each: RunOptions = {**run, "memory": session.settings.memory - session.settings.reserved, "progress": False}
        for span in filter(None, map(cuts.span, range(cuts.cells))):
            with Session(each, sources=sources) as step:
                slices = [build.slice_axis(node, axis, span.start, span.stop) for node in nodes]
                values = in_memory(step, step.resolve(slices))
            yield values
            del values
        sources.finish()
