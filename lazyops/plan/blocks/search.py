"""Choosing the blocks of a sweep.

Start from the cells that its inputs and targets come in. Cut through them if a block is too large,
and otherwise join cells, last axis first, until a block reaches its target size or the task's share of memory.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lazyops.plan import cost_model, memory
from lazyops.plan.memory import BlockCost
from lazyops.plan.outline import Job, Placements
from lazyops.plan.settings import ELEMENT_BYTES, Settings
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.geometry.grids import Cuts, Extents, Grid, Hints, cell_count
from lazyops_scheduler.operators.base import Operator, operators_under
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.linalg.matmul import MatrixProducts
from lazyops_scheduler.operators.movement.concat import Concatenated
from lazyops_scheduler.operators.ordering.lookup import Lookups
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.plan.pipelines import Sink
from lazyops_scheduler.storage.arrays.memory import MemoryReader, Parameter

STRETCH = 4
"""Blocks may be this many times their target size rather than cut through the alignment."""
_LONG_SWEEP_STRETCH = 1.75
"""A long sweep's arrays may have this many times the block size: by default, just short of what glibc maps afresh."""
_EVENED_BLOCKS = 16
"""With fewer blocks than this for each worker, their number is made a multiple of the workers'."""
_LEAST_MAPPED = 2**18
"""Elements of an uncompressed chunk from which mapping it alone beats copying several into one block."""
_LEAST_MAPPED_FOLD = 8
"""...unless a block then folds fewer than this many elements into each one of its state."""
_LEAST_ROW = 4096
"""Elements along the last axis from which a kernel streams through memory at full speed."""
_LEAST_FOLDED = 64
"""A block should fold many elements into each one of its state, or merging states costs more than the fold."""
_PLAIN_STATE = 16
"""Bytes of a state that a kernel can merge as it goes, such as a sum and its error."""
_LEAST_USEFUL = 1024
"""A block of so few elements is all overhead."""
_WORTH_HALVING = 0.8
"""A cut helps if it leaves at most this part of what is over the limit."""


@dataclass(frozen=True)
class Space:
    """What is to be cut into blocks, and what a block of it costs."""

    shape: Extents
    roots: Sequence[Operator]
    floors: Hints
    """The cells that no block may cut."""
    alignment: Hints
    compute_alignment: Hints
    chunks: Hints
    """The cells of what it reads, which the alignment may have joined."""
    reduced: Sequence[int]
    cost: Callable[[Extents], BlockCost]


class Aim(NamedTuple):
    """What a search for blocks starts from, and what it is after."""

    entire: BlockCost
    """The cost of the whole space as one block."""
    bulk: int
    """The `BlockCost.bulk` that a block aims for."""
    blocks: int
    """How many blocks would keep the threads busy."""
    stretch: int
    """How many times `bulk` a block may have, rather than cut through the alignment."""


Found = dict[object, Grid]
"""The answers of earlier searches within one plan."""


def floors_of(job: Job | Sink) -> Hints:
    """Return the cells that no block may cut: a target's chunks, or else what an operator can only make whole."""
    shape = job.operator.shape
    for target in job.targets[: len(job.targets) - len(job.operator.folds)]:
        if not isinstance(target, Buffer) and (cells := target.cells) is not None:
            return cells
    return (None,) * len(shape) if isinstance(job.operator, Read) else job.operator.grain


def choose_grid(
    job: Job,
    settings: Settings,
    placements: Placements,
    elements: int | None = None,
    stretch: int = STRETCH,
    found: Found | None = None,
) -> Grid:
    """Return the blocks for one job. They aim for `elements`, by default the block size, and stay within memory."""
    root, cost = job.operator, functools.partial(memory.block_cost, job, placements=placements)
    target, wanted = _target([root], entire := cost(root.shape), settings, elements)
    if _within(entire, BlockCost(settings.share, target)):
        return tuple(map(Cuts.whole, root.shape))
    chunks = root.read_alignment
    space = Space(root.shape, [root], floors_of(job), root.alignment, root.compute_alignment, chunks, root.axes, cost)
    return _cached_search(space, settings, Aim(entire, target, wanted, stretch), {} if found is None else found)


def choose_sweep(space: Space, settings: Settings, fraction: float, found: Found) -> Grid:
    """Return the blocks for several sinks together. They aim for a `fraction` of a task's share of memory."""
    if fraction < 1:
        settings = settings.beside(int(settings.room * (1 - fraction)))
    target, wanted = _target(space.roots, entire := space.cost(space.shape), settings, None)
    if _within(entire, BlockCost(settings.share, target)):
        return tuple(map(Cuts.whole, space.shape))
    return _cached_search(space, settings, Aim(entire, target, wanted, STRETCH), found)


def _target(roots: Sequence[Operator], entire: BlockCost, settings: Settings, elements: int | None) -> tuple[int, int]:
    """Return the bulk that a block aims for, and how many blocks the threads want."""
    work = cost_model.seconds(roots)
    wanted = max(cost_model.wanted_blocks(work, settings), cost_model.elastic_tasks(work, settings))
    if elements is None:
        operators = operators_under(roots)
        elements = max(
            settings.block, _bulk_in_long_sweep(operators, entire, settings), _bulk_in_memory(operators, settings)
        )
    return min(elements, -(-entire.bulk // wanted)), wanted


def _bulk_in_memory(operators: Sequence[Operator], settings: Settings) -> int:
    """Return the bulk of blocks for one kernel over arrays in memory. It holds no values, so only their bytes count."""
    root, *reads = operators
    if not isinstance(root, Fused) or not all(
        isinstance(op, Read) and isinstance(op.reader, MemoryReader | Parameter) for op in reads
    ):
        return 0
    dtypes = (*root.dtypes, *(read.dtype for read in reads))
    return settings.block * ELEMENT_BYTES // max([1, *(dtype.itemsize for dtype in dtypes)])


def _bulk_in_long_sweep(operators: Sequence[Operator], entire: BlockCost, settings: Settings) -> int:
    """Return the bulk of blocks of decoded data that still leave each worker many, and each task room to spare.

    Larger blocks pay here: decoding empties the processor's caches, which slows the Python code that runs for each
    block, and only one thread at a time can run that code.
    """
    if not any(map(cost_model.decodes, operators)) or any(operator.user_calls for operator in operators):
        return 0
    itemsize = max(operator.dtype.itemsize for operator in operators if not operator.folds)
    largest = int(_LONG_SWEEP_STRETCH * (settings.block_bytes or 0)) // max(itemsize, 1)
    roomy = entire.bulk * settings.share // (2 * max(entire.memory, 1))
    return min(largest, roomy, entire.bulk // (_EVENED_BLOCKS * settings.workers))


def _cached_search(space: Space, settings: Settings, aim: Aim, found: Found) -> Grid:
    """Return the blocks for a space. Spaces that look the same, as the iterations of a loop do, share one search."""
    least = space.cost(tuple([floor.widest if floor else 1 for floor in space.floors]))
    operators = operators_under(space.roots)
    kinds = tuple([(type(operator), operator.shape, operator.grain) for operator in operators])
    key = (
        space.shape,
        space.floors,
        space.alignment,
        space.chunks,
        tuple(space.reduced),
        kinds,
        least,
        aim,
        settings.share,
    )
    if key not in found:
        found[key] = _searched(space, operators, settings, aim, least)
    return found[key]


def _searched(space: Space, operators: Sequence[Operator], settings: Settings, aim: Aim, least: BlockCost) -> Grid:
    search, (entire, target, wanted, stretch) = _Search(space, settings), aim
    # When fixed costs, such as decoding one chunk, take most of a share, fewer tasks at once beat tiny blocks.
    allowed = max(settings.share, min(least.memory * 3 // 2, settings.room))
    natural = max(math.prod(cuts.widest for cuts in operator.grain if cuts) for operator in operators)
    stretched = stretch * target
    if not (search.is_product or any(map(cost_model.decodes, operators))):  # Then a cut costs less than an idle thread.
        stretched = min(stretched, max(-(-entire.bulk // min(settings.workers, wanted)), target))
    bulk = max(stretched, 2 * natural, least.bulk) if settings.block else entire.bulk
    search.shrink(BlockCost(allowed, bulk))
    if settings.block and search.is_product and _tiles_every_worker(space.roots[0], settings):
        last = len(space.shape) - 1
        search.grid[last] = search.grid[last].merged(search.widened(last, BlockCost(allowed, STRETCH * settings.block)))
    stays_put = not search.is_product and _goes_to_chunks(operators, search.grid, settings)
    if settings.block and not stays_put and not _maps_chunks(operators, search.grid, space.reduced):
        search.grow(BlockCost(allowed, max(target, search.cost().bulk)), min(settings.workers, wanted))
    for root in space.roots:
        if settings.block and isinstance(root, Fused) and root.shape == space.shape:
            search.deepen(root, BlockCost(allowed, entire.bulk // wanted), settings.block * ELEMENT_BYTES)
    if settings.block and space.reduced and (joined := _join_of_large_parts(operators, space)) is not None:
        ends = {end for cuts in (search.grid[joined.axis], joined.parts) for end in itertools.accumulate(cuts.sizes())}
        search.grid[joined.axis] = Cuts.of_sizes(np.diff([0, *sorted(ends)]).tolist())
    return tuple(map(without_empties, search.grid))


def without_empties(cuts: Cuts) -> Cuts:
    """Return cuts with no empty cell, unless the axis is empty."""
    return cuts if cuts.edges is None else Cuts.of_sizes([size for size in cuts.sizes() if size])


class _Search:
    """Blocks as a number of base cells along each axis."""

    def __init__(self, space: Space, settings: Settings) -> None:
        self.space, self.shape = space, space.shape
        self.is_product = len(space.roots) == 1 and isinstance(space.roots[0], MatrixProducts)
        self.grid: list[Cuts] = []
        for length, floor, alignment in zip(space.shape, space.floors, space.alignment, strict=True):
            if floor is None:
                self.grid.append(alignment or Cuts.regular(length, 1 if settings.block else length))
            else:
                self.grid.append(floor.merged(-(-alignment.widest // floor.widest)) if alignment else floor)

    def cost(self, axis: int | None = None, cuts: Cuts | None = None) -> BlockCost:
        """Return the cost of a block, with one axis cut otherwise if that is given."""
        return self.space.cost(
            tuple([(cuts if at == axis and cuts else own).widest for at, own in enumerate(self.grid)])
        )

    def shrink(self, limit: BlockCost) -> None:
        """Halve blocks, one axis at a time, until they are within a limit or no cut helps."""
        floors = [floor or Cuts.regular(n, 1) for floor, n in zip(self.space.floors, self.shape, strict=True)]
        while not _within(now := self.cost(), limit):
            axes = [axis for axis, floor in enumerate(floors) if self.grid[axis].widest > floor.widest]
            options = [(axis, self._halved(axis, floors[axis])) for axis in sorted(axes, key=self._cutting_order)]
            over = 0 if now.memory > limit.memory else 1  # The field of `BlockCost` that is over its limit.
            helpful = (option for option in options if self.cost(*option)[over] < _WORTH_HALVING * now[over])
            # Where no one cut helps, several may, unless the block is all overhead already.
            is_tiny = math.prod(cuts.widest for cuts in self.grid) <= _LEAST_USEFUL
            chosen = next(helpful, None if is_tiny or not options else options[0])
            if chosen is None:
                return
            axis, cuts = chosen
            self.grid[axis] = cuts

    def _halved(self, axis: int, floor: Cuts) -> Cuts:
        cuts, chunks = self.grid[axis], self.space.chunks[axis]
        joins_chunks = chunks is not None and floor.widest == 1 and cuts.widest > chunks.widest
        return _halved(cuts, chunks if chunks and joins_chunks else floor)

    def _cutting_order(self, axis: int) -> tuple[int, int]:
        """Order the axes to cut: leading ones first, to keep rows whole, but in a matrix product the longest side."""
        is_side = self.is_product and axis >= len(self.shape) - 3
        return (2, -self.grid[axis].widest) if is_side else (self.space.compute_alignment[axis] is not None, axis)

    def widened(self, axis: int, limit: BlockCost, most: int | None = None) -> int:
        """Return how many cells along an axis can be joined, to a length of `most` at most."""
        base = self.grid[axis]
        low, high = 1, base.cells if most is None else min(base.cells, most // base.widest)
        factor = high
        while high - low > low // 16:
            cost, was_all = self.cost(axis, base.merged(factor)), factor == base.cells
            if _within(cost, limit):
                low = factor
            else:
                # A cost grows at most in proportion to the cells, and often exactly so.
                high = min(
                    factor - 1,
                    *(factor * allowed // max(taken, 1) for allowed, taken in zip(limit, cost, strict=True)),
                )
            factor = high if was_all else max(low + 1, math.isqrt(low * high))
        return low

    def grow(self, limit: BlockCost, workers: int) -> None:
        """Join cells up to a limit: first enough of the last and the reduced axes, then all axes from the last."""
        rank, base = len(self.shape), list(self.grid)
        reduced = sorted(set(self.space.reduced) - {rank - 1}, reverse=True)
        caps: list[tuple[int, int | None]] = (
            [(rank - 1, _LEAST_ROW), *((axis, _LEAST_FOLDED) for axis in reduced)] if reduced else []
        )
        factors, last = [1] * rank, limit
        if len(self.space.roots) == 1 and isinstance(self.space.roots[0], Lookups):
            # Each side is read again for every block of the other, so the table leaves half the memory to the values.
            last = limit._replace(memory=(self.cost().memory + limit.memory) // 2)
        for axis, most in [*caps, *((axis, None) for axis in reversed(range(rank)))]:
            self.grid[axis] = base[axis]
            factors[axis] = max(factors[axis], self.widened(axis, last if axis == rank - 1 else limit, most))
            self.grid[axis] = base[axis].merged(factors[axis])
        for axis in range(rank):
            cells, others = self.grid[axis].cells, cell_count(self.grid) // self.grid[axis].cells
            if factors[axis] > 1 and cells > 1:
                # Even out the cells, and make their number one that the threads share equally.
                multiple = workers // math.gcd(workers, others)
                cells = -(-cells // multiple) * multiple if cells * others < _EVENED_BLOCKS * workers else cells
                self.grid[axis] = base[axis].merged(-(-base[axis].cells // cells))

    def deepen(self, root: Operator, limit: BlockCost, cached: int) -> None:
        """Fold more into each state of a block, if those are too large for the cache and take many steps to merge."""
        if all(fold.state_itemsize <= _PLAIN_STATE for fold in root.folds):
            return
        for axis in root.axes:
            block = memory.block_of(tuple(self.grid))
            if root.state_bytes(block) > cached:
                most = block[axis] * _LEAST_FOLDED // math.prod(block[each] for each in root.axes)
                self.grid[axis] = self.grid[axis].merged(self.widened(axis, limit, most))


def _halved(cuts: Cuts, floor: Cuts) -> Cuts:
    """Return cells of at most about half the width, which nest in the present ones if a small factor allows it."""
    if floor.widest == 1 and cuts.edges is None and cuts.cells > 1:
        for factor in (2, 3, 5):
            if cuts.step % factor == 0:
                return Cuts.regular(cuts.length, cuts.step // factor, cuts.offset)
    halved = floor.merged(-(-cuts.widest // (2 * floor.widest)))
    return halved if halved.widest < cuts.widest else floor


def _within(cost: BlockCost, limit: BlockCost) -> bool:
    return cost.memory <= limit.memory and cost.bulk <= limit.bulk


def _maps_chunks(operators: Sequence[Operator], grid: Sequence[Cuts], reduced: Sequence[int]) -> bool:
    """Return whether blocks are large uncompressed chunks, which joining would turn from mappings into copies."""
    if reduced and math.prod(grid[axis].widest for axis in reduced) < _LEAST_MAPPED_FOLD:
        return False
    mapped = [op for op in operators if isinstance(op, Read) and op.reader.chunks and not op.reader.decodes]
    return any(math.prod(cuts.widest for cuts in op.alignment if cuts) >= _LEAST_MAPPED for op in mapped) and (
        math.prod(cuts.widest for cuts in grid) >= _LEAST_MAPPED
        and all(isinstance(op, (Fused, Read, Load)) for op in operators)
    )


def _join_of_large_parts(operators: Sequence[Operator], space: Space) -> Concatenated | None:
    """Return a kernel's only input, if it joins large plain arrays. A block that spans two of those is a copy."""
    root = operators[0]
    if not (isinstance(root, Fused) and len(root.inputs) == 1 and isinstance(joined := root.inputs[0], Concatenated)):
        return None
    is_free = len(space.roots) == 1 and root.feeds[0].is_identity(space.shape) and space.floors[joined.axis] is None
    are_plain = all(isinstance(part, Read) and not part.reader.decodes for part in joined.inputs)
    are_large = all(math.prod(part.shape) >= _LEAST_MAPPED for part in joined.inputs)
    return joined if is_free and are_plain and are_large and joined.parts.widest >= _LEAST_FOLDED else None


def _goes_to_chunks(operators: Sequence[Operator], grid: Sequence[Cuts], settings: Settings) -> bool:
    """Return whether blocks are large chunks that a cluster's workers hold, which joining would make them exchange."""
    held = (op for op in operators if isinstance(op, Load) and any(op.grain))
    return any(
        cost_model.is_worth_going_to(op.nbytes, cell_count(filter(None, op.grain)), cell_count(grid), settings)
        for op in held
    )


def _tiles_every_worker(product: Operator, settings: Settings) -> bool:
    """Return whether a matrix product's tiles keep all workers busy, so that BLAS may as well sum each in one call."""
    return cell_count(filter(None, product.alignment[-3:-1])) >= settings.workers
