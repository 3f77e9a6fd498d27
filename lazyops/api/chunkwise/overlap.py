"""Adding to each chunk the edges of its neighbours, and taking them off again."""

from __future__ import annotations

from typing import Any

from lazyops.api.mapping.blocks import map_blocks, map_overlap
from lazyops.api.mapping.halos import parse_halos
from lazyops.api.numpy.arguments import lazy
from lazyops.array_object.array import Array
from lazyops.ir.errors import ShapeError
from lazyops_scheduler.geometry.grids import Cell
from lazyops_scheduler.program import Block


def _unchanged(block: Block) -> Block:
    return block


def overlap(x: Any, depth: Any, boundary: Any, *, allow_rechunk: bool = True) -> Array:
    """Return the array whose chunks are x's, each with `depth` of its neighbours' elements on every side.

    `depth` and `boundary` are those of `map_overlap`. Chunks that are thinner than the depth are first joined, which is
    an error without `allow_rechunk`.

    Examples
    --------
    >>> import lazyops.da as da
    >>> da.overlap.overlap(da.arange(4, chunks=2), 1, "nearest").compute()
    array([0, 0, 1, 2, 1, 2, 3, 3])
    """
    array = lazy(x)
    (halos,) = parse_halos([array._node], depth, boundary)
    thick = tuple(
        _joined_to_at_least(sizes, max(halo.before, halo.after))
        for halo, sizes in zip(halos, array.chunks, strict=True)
    )
    if thick != array.chunks and not allow_rechunk:
        raise ShapeError(f"overlap: a depth of {depth} is more than the smallest chunk. Pass allow_rechunk=True.")
    array = array.rechunk(thick)
    sizes = [halo.widened(cuts).sizes() for halo, cuts in zip(halos, array._grid("overlap"), strict=True)]
    return map_overlap(_unchanged, array, depth=depth, boundary=boundary, trim=False, dtype=array.dtype, chunks=sizes)


def _joined_to_at_least(sizes: tuple[int, ...], least: int) -> tuple[int, ...]:
    joined = [sizes[0]]
    for size in sizes[1:]:
        if joined[-1] < least:
            joined[-1] += size
        else:
            joined.append(size)
    if len(joined) > 1 and joined[-1] < least:
        joined[-2:] = [joined[-2] + joined[-1]]
    return tuple(joined)


def trim_overlap(x: Any, depth: Any, boundary: Any = None) -> Array:
    """Return the array without what `overlap` added to each chunk."""
    array = lazy(x)
    (halos,) = parse_halos([array._node], depth, boundary)
    kept = [
        [
            slice(
                halo.before if index or halo.kind != "none" else 0,
                size - (halo.after if index < len(sizes) - 1 or halo.kind != "none" else 0),
            )
            for index, size in enumerate(sizes)
        ]
        for halo, sizes in zip(halos, array.chunks, strict=True)
    ]

    def trimmed(block: Block, block_id: Cell) -> Block:
        return block[tuple(own[index] for own, index in zip(kept, block_id, strict=True))]

    return map_blocks(trimmed, array, dtype=array.dtype, chunks=[[s.stop - s.start for s in own] for own in kept])
