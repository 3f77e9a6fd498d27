"""Random values in tiles. The shape alone decides the tiles, and each has a NumPy generator of its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyops.api.guards import require_host
from lazyops.api.random.samplers import sampler_for
from lazyops.ir import chunks as chunking
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node, Opaque
from lazyops.primitives import build
from lazyops.primitives.apply import pure
from lazyops.primitives.blockwise import Blockwise, BlockwiseParams
from lazyops_scheduler.geometry.grids import Cell, Extents, Grid, cell_region, extents, regular_grid
from lazyops_scheduler.kernels.llvm import draws
from lazyops_scheduler.operators.base import reshaped_view
from lazyops_scheduler.operators.calls import Reach
from lazyops_scheduler.program import Block, DType

# Changing either of these changes every seeded array.
_TILE = 2**15
"""Elements in a tile: enough that seeding is a small part of its cost, and few enough to waste little at an edge."""
_ROW = 2**9
"""A tile is not one long row, so that chunks which are tall and thin do not draw most of the array each."""


@dataclass(frozen=True, eq=False)
class Draw:
    """One call of a method of NumPy's generator."""

    method: str
    seed: np.random.SeedSequence
    keywords: Mapping[str, Any]
    varying: tuple[str, ...]
    """The parameters that are arrays."""
    dtype: DType
    chunks: chunking.Request


class VectorDraw(Draw):
    """A draw whose every sample is a vector, along the last axis."""


@pure
@dataclass(frozen=True, eq=False)
class _Tile:
    draw: Draw
    grid: Grid

    def _seed(self, cell: Cell) -> np.random.SeedSequence:
        seed = self.draw.seed
        return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *cell), pool_size=seed.pool_size)

    def __call__(self, blocks: Sequence[Block], cell: Cell) -> Block:
        draw = self.draw
        method = getattr(np.random.Generator(np.random.PCG64(self._seed(cell))), draw.method)
        size = extents(cell_region(self.grid, cell))
        if isinstance(draw, VectorDraw):  # NumPy adds the last axis itself.
            size = size[:-1]
        return np.asarray(method(**draw.keywords, **dict(zip(draw.varying, blocks, strict=False)), size=size))

    @functools.cached_property
    def _sampler(self) -> draws.Sampler | None:
        draw = self.draw
        is_plain = not (draw.varying or isinstance(draw, VectorDraw))
        return sampler_for(draw.method, draw.keywords, draw.dtype) if is_plain else None

    def compiled_fill(self, cells: Sequence[Cell], targets: Sequence[Block]) -> bool:
        """Fill some whole tiles by machine code, if there is any for this draw and for that memory."""
        tiles = [reshaped_view(target, _as_matrices(target.shape)) for target in targets]
        usable = [tile for tile in tiles if tile is not None and tile.strides[2] == tile.itemsize]
        if len(usable) < len(tiles) or self._sampler is None:
            return False
        draws.fill(self._sampler, list(map(self._seed, cells)), usable)
        return True


def _as_matrices(shape: Extents) -> Extents:
    """Return the shape of a stack of matrices with the same last two axes."""
    *_, rows, columns = 1, 1, *shape
    return -1, rows, columns


def _tile_extents(shape: Extents) -> Extents:
    steps = [1] * len(shape)
    for limit in (_ROW, _TILE):
        for axis in reversed(range(len(shape))):
            steps[axis] = max(1, min(shape[axis], limit, _TILE // (math.prod(steps) // steps[axis])))
    return tuple(steps)


def drawn(*operands: Any) -> Node:
    """Return the values for parameters broadcast to the result's shape, which are followed by the boxed draw.

    The last array only gives the shape.
    """
    *parameters, blank, boxed = operands
    draw: Draw = boxed.value
    require_host(f"random.{draw.method}", parameters)
    shape, steps = blank.extents, _tile_extents(blank.extents)
    if isinstance(draw, VectorDraw):
        steps = (*steps[:-1], shape[-1])
    grid = regular_grid(shape, steps)
    reaches = [tuple(Reach(axis, cuts) for axis, cuts in enumerate(grid))] * len(parameters)
    params = BlockwiseParams(f"random.{draw.method}", Opaque(_Tile(draw, grid)), (*reaches, ()), grid, draw.dtype)
    node = Blockwise.intern((*parameters, build.constant(0, INDEX)), params)  # a node takes its device from an input
    wanted = chunking.resolve(draw.chunks, shape, draw.dtype.itemsize, units=steps)
    return build.rechunk(node, chunking.request_for(wanted))
