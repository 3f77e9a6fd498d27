"""Arrays of opaque chunks over a sparse array in memory."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from lazyops.array_object.array import Array
from lazyops.ir import chunks as chunking
from lazyops.ir.chunks import Chunks
from lazyops.kinds.base import Call, NoRule, Rule
from lazyops.kinds.opaque.array import Boxed, box_grid, format_of
from lazyops.kinds.opaque.boxes import ChunkBytes, bytes_of
from lazyops.primitives import build
from lazyops_scheduler.geometry.grids import Grid, cell_region, slices
from lazyops_scheduler.program import BOXED
from lazyops_scheduler.storage.arrays.memory import MemoryReader


def grid_for(shape: tuple[int, ...], nbytes: int, chunks: Chunks, axis: int = 0) -> Grid:
    """Return the chunks of a sparse array of a real size. Automatic ones cut only one axis."""
    request = list(chunking.parse(chunks, len(shape)))
    line_bytes = max(-(-nbytes // max(shape[axis], 1)), 1)
    (cuts,) = chunking.resolve((request[axis],), (shape[axis],), line_bytes)
    others = chunking.resolve(tuple(-1 if isinstance(entry, str) else entry for entry in request), shape, 1)
    return chunking.complete((*others[:axis], cuts, *others[axis + 1 :]), shape, 1)


def from_sparse(source: Any, chunks: Chunks) -> Boxed:
    """Return an array over copies of the chunks of a sparse array."""
    if not source.ndim:
        raise NoRule("from_array: lazyops has no sparse arrays without axes.")
    own = format_of(source)
    whole = source if own in (None, "csr", "csc") else source.tocsr()  # Not all formats can be sliced.
    grid = grid_for(source.shape, bytes_of(whole), chunks, int(own == "csc"))

    def part(key: tuple[slice, ...]) -> Any:
        return whole[key].asformat(own, copy=True) if own else whole[key].copy()

    meta, size = part((slice(0),) * source.ndim), ChunkBytes()
    cells = box_grid(grid, meta)
    boxes = np.empty([cuts.length for cuts in cells], BOXED)
    for cell in itertools.product(*(range(cuts.cells) for cuts in grid)):
        size.measure(chunk := part(slices(cell_region(grid, cell))))
        boxes["block"][tuple(span.start for span in cell_region(cells, cell))] = chunk
    node = build.source(MemoryReader(boxes), tuple(cuts.sizes() for cuts in cells))
    return Boxed(node, grid, source.dtype, meta, size)


def _from_array(call: Call) -> Boxed:
    source, given = call.first_and_others()
    if not (Boxed.has_chunks_of(type(source)) and hasattr(source, "dtype")):
        raise NoRule("from_array: lazyops takes sparse chunks only from a sparse array.")
    if given.get("getitem") is not None or given.get("device") not in (None, "cpu"):
        raise NoRule("from_array: lazyops takes the chunks of a sparse array as they are.")
    return from_sparse(source, given.get("chunks", "auto"))


def _unchanged(call: Call) -> Boxed:
    """Serve a conversion or a rechunk that changes nothing."""
    x = call.args[0] if call.args else None
    if isinstance(x, Boxed):
        result = call.on(x.outline)
        if isinstance(result, Array) and (result.chunks, result.dtype) == (x.outline.chunks, x.dtype):
            return x
    raise NoRule(f"lazyops has no {call.name} that changes {Boxed.name} chunks.")


RULES: dict[str, Rule] = {"from_array": _from_array, **dict.fromkeys(["rechunk", "asanyarray"], _unchanged)}
