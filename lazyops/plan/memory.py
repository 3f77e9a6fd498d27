"""The memory model: the most that a block, a task and a pipeline's unfinished states hold."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lazyops.plan import cost_model
from lazyops.plan.outline import Job, Placements
from lazyops.plan.settings import Settings
from lazyops_scheduler.buffers import Buffer, Placement
from lazyops_scheduler.geometry.grids import Extents, Grid, whole
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.calls import BlockCall
from lazyops_scheduler.operators.movement.gather import Gathered
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.plan.pipelines import Pipeline, Sink, Target
from lazyops_scheduler.storage import MemoryWriter

_UNPLACED = Placement("spill")


class BlockCost(NamedTuple):
    """What one block asks of a task."""

    memory: int
    bulk: int
    """The most elements that any operator goes through at once."""


def block_of(grid: Grid) -> Extents:
    """Return the extents of a grid's largest cell."""
    return tuple([cuts.widest for cuts in grid])


def may_be_held(buffer: Buffer, placements: Placements, settings: Settings) -> bool:
    """Return whether a buffer may end up as chunks that Dask holds."""
    place = placements.get(buffer, _UNPLACED).place
    if place != "spill" or settings.processes is None:
        return place == "workers"
    return settings.exported or buffer.dtype.hasobject or buffer.nbytes // settings.processes <= settings.room


@dataclass
class _Pulled:
    """What the operators under a sink make for one block."""

    results: dict[Operator, int] = field(default_factory=dict)
    """The bytes of the largest result of each."""
    decoding: int = 0
    """The most that a read holds beside its result. Reads take turns, so this does not add up."""
    costs: dict[tuple[Operator, Extents, bool], tuple[BlockCost, int]] = field(default_factory=dict)
    """What has been worked out, with the `decoding` that it left as it was. An operator may have many consumers."""


def _pull_cost(
    operator: Operator,
    block: Extents,
    placements: Placements,
    pulled: _Pulled,
    in_place: bool = False,
    filling: bool = False,
) -> BlockCost:
    """Return the cost of one block of an operator with its inputs. What decoding holds is noted in `pulled` instead.

    `in_place` says that the result goes straight into its target's memory, and `filling` that the consumer offers its
    own memory for the result.
    """
    if 0 in block:
        return BlockCost(0, 0)
    decoding, key = pulled.decoding, (operator, block, filling)
    if (known := pulled.costs.get(key)) is not None and known[1] == decoding:
        return known[0]
    pulls = [(operator.inputs[position], part) for position, part in operator.pulls(block)]
    below = [_pull_cost(operand, part, placements, pulled, filling=operator.fills) for operand, part in pulls]
    held = [cost.memory for cost in below]
    if isinstance(operator, Load) and not any(operator.grain) and operator.buffer in placements:
        own = placements[operator.buffer].touched(block) * operator.dtype.itemsize
    elif filling and operator.fills:
        own = 0
    else:
        own = operator.scratch_in_place(block) if in_place else operator.scratch(block)
    result = min(own, math.prod(block) * operator.dtype.itemsize)
    pulled.results[operator] = max(pulled.results.get(operator, 0), result)
    if isinstance(operator, Read) and operator.reader.keeps_only_result:
        pulled.decoding, own = max(pulled.decoding, own - result), result
    memory = own + (max(held, default=0) if operator.one_input_at_a_time else sum(held))
    if isinstance(operator, BlockCall) and len(pulls) == 1 and pulls[0][0].fills and block == operator.rounded(block):
        # What decoded and filled the chunk is gone by the call.
        memory = max(held[0] + pulled.decoding, own + pulls[0][0].scratch(pulls[0][1]))
        pulled.decoding = decoding
    # A gather only picks from an array that is in memory already, however large that is.
    bulks = [cost.bulk for cost in below if cost.memory or not isinstance(operator, Gathered)]
    cost = BlockCost(memory, max([operator.bulk(block), *bulks]))
    if pulled.decoding == decoding:
        pulled.costs[key] = cost, decoding
    return cost


def _offers_memory(target: Target, placements: Placements) -> bool:
    """Return whether a block can be computed straight into a target."""
    if isinstance(target, Buffer):
        return placements.get(target, _UNPLACED).place == "memory"
    return isinstance(target, MemoryWriter)


def _chunk_bytes(target: Target, block: Extents) -> int:
    return math.prod((*block, *target.shape[len(block) :])) * target.dtype.itemsize


def _write_bytes(target: Target, block: Extents, placements: Placements) -> int:
    if isinstance(target, Buffer):
        return 0 if placements.get(target, _UNPLACED).place in ("memory", "block") else _chunk_bytes(target, block)
    return target.footprint((*block, *target.shape[len(block) :]))


def _working_cost(
    job: Job | Sink, block: Extents, placements: Placements, pulled: _Pulled, buffered: bool = False
) -> BlockCost:
    """Return what computing one block and writing it takes, without the states of folds."""
    arrays = job.targets[: len(job.targets) - len(job.operator.folds)]
    in_place = not buffered and all(_offers_memory(target, placements) for target in arrays)
    own = _pull_cost(job.operator, block, placements, pulled, in_place)
    writing = max((_write_bytes(target, block, placements) for target in arrays), default=0)
    return BlockCost(own.memory + pulled.decoding + writing, own.bulk)


def block_cost(job: Job | Sink, block: Extents, placements: Placements) -> BlockCost:
    """Return what one block of a job needs at most. Everything that it touches is counted as held at once."""
    working = _working_cost(job, block, placements, _Pulled())
    return BlockCost(working.memory + job.operator.state_bytes(block), working.bulk)


def reach(pipeline: Pipeline, sink: Sink, blocks: Extents) -> Extents:
    """Return the most that a sink makes, along each of its axes, in a box of so many blocks."""
    found = list(sink.operator.shape)
    for (axis, _, step), cuts, count in zip(sink.links, pipeline.blocks, blocks, strict=True):
        if axis is not None:
            widest = max(sink.grid[axis].widest, 1)
            found[axis] = min(found[axis], -(-count * cuts.widest // (step * widest)) * widest)
    return tuple(found)


def result_bytes(sink: Sink, target: Target, made: Extents) -> int:
    """Return the bytes of a target that some extents of its sink's operator give."""
    return _chunk_bytes(target, made if target in sink.arrays else tuple([made[axis] for axis in sink.kept(made)]))


def _open_state_bytes(pipeline: Pipeline, sink: Sink) -> int:
    """Return the bytes of the states that a task has begun and not finished."""
    operator, share = sink.operator, block_of(pipeline.shares)
    if not operator.folds or all(sink.grid[axis].cells == 1 for axis in operator.axes):
        return operator.state_bytes(block_of(sink.grid))
    blocks = list(share)
    if _state_copies(pipeline, sink) == 1:
        # Cells are finished one after another along the axes that a task walks more slowly than any reduced one.
        for axis in pipeline.order:
            if sink.links[axis].axis in operator.axes and share[axis] > 1:
                break
            blocks[axis] = 1
    return operator.state_bytes(reach(pipeline, sink, tuple(blocks)))


def _state_copies(pipeline: Pipeline, sink: Sink) -> int:
    """Return how many tasks make a state for each element of a sink's folds."""
    copies = 1
    for (axis, _, step), blocks, shares in zip(sink.links, pipeline.blocks, pipeline.shares, strict=True):
        if axis in sink.operator.axes and shares.cells > 1:
            assert axis is not None
            spanned = sink.operator.shape[axis] * step * shares.cells // blocks.length + 2
            copies *= min(shares.cells, spanned, sink.grid[axis].cells)
    return copies


def _states(pipeline: Pipeline) -> list[tuple[int, int]]:
    """Return, for each sink whose folds tasks leave unfinished, the bytes of a whole state and its copies."""
    copies = ((sink.operator, _state_copies(pipeline, sink)) for sink in pipeline.sinks if sink.operator.folds)
    return [(operator.state_bytes(operator.shape), count) for operator, count in copies if count > 1]


def merged_bytes(pipeline: Pipeline) -> int:
    """Return the bytes of all the unfinished states that a pipeline hands to Dask."""
    return sum(nbytes * count for nbytes, count in _states(pipeline))


def state_bytes(pipeline: Pipeline) -> int:
    """Return the most bytes of unfinished states that exist at once.

    That is all of them, or one for each level of the tree if they are merged in turn.
    """
    if pipeline.merges_in_turn:
        return sum(nbytes * (count - 1).bit_length() for nbytes, count in _states(pipeline))
    return merged_bytes(pipeline)


def handed_bytes(pipeline: Pipeline) -> int:
    """Return the bytes of the unfinished states that one task hands to Dask."""
    return sum(
        _open_state_bytes(pipeline, s) for s in pipeline.sinks if s.operator.folds and _state_copies(pipeline, s) > 1
    )


def block_bytes(pipeline: Pipeline, placements: Placements) -> int:
    """Return the most that a task holds for the block at hand. Sinks take turns, so their scratch does not add up."""
    working = lasting = 0
    sizes: dict[Operator, int] = {}
    users: Counter[Operator] = Counter()
    for sink in pipeline.sinks:
        pulled = _Pulled()
        working = max(working, _working_cost(sink, block_of(sink.grid), placements, pulled, pipeline.buffered).memory)
        if len(pipeline.sinks) == 1 and not pipeline.buffered:
            return working
        users.update(pulled.results.keys() & pipeline.shared)
        sizes.update({operator: max(size, sizes.get(operator, 0)) for operator, size in pulled.results.items()})
        made = reach(pipeline, sink, (1,) * len(pipeline.blocks))
        for target in sink.targets:
            if isinstance(target, Buffer):
                waits = target in pipeline.forwarded and not _offers_memory(target, placements)
            else:
                waits = pipeline.buffered
            lasting += result_bytes(sink, target, made) if waits else 0
    return working + lasting + (sum(map(sizes.__getitem__, users)) if len(pipeline.sinks) > 1 else 0)


def useful_ahead(pipeline: Pipeline, placements: Placements, settings: Settings) -> int:
    """Return the most bytes of requests in flight that all the tasks of a pipeline can put to use."""
    reads = (op for op in pipeline.operators if isinstance(op, Read) and op.reader.ahead_bytes)
    targets = (target for sink in pipeline.sinks for target in sink.targets if not isinstance(target, Buffer))
    useful = sum(read.reader.ahead_bytes_for(read.located(whole(read.shape))) for read in reads)
    for buffer in (*pipeline.reads, *pipeline.writes):
        if cost_model.spills_remotely(buffer.nbytes, settings) and placements.get(buffer, _UNPLACED).place == "spill":
            useful += buffer.nbytes
    return useful + sum(target.behind_bytes for target in targets)


def batch_bytes(batch: Sequence[Pipeline], placements: Placements, settings: Settings) -> int:
    """Return the `lane_bytes` of a task that runs several pipelines in turn, with the requests of all in flight."""
    working = max(lane_bytes(pipeline, placements, settings) - pipeline.ahead_bytes for pipeline in batch)
    return working + sum(pipeline.ahead_bytes for pipeline in batch)


def carried_bytes(pipeline: Pipeline) -> int:
    """Return the most that a task holds from one block to the next."""
    states = sum(_open_state_bytes(pipeline, sink) for sink in pipeline.sinks)
    return states + pipeline.cache_bytes - pipeline.released_bytes + pipeline.common_bytes + pipeline.ahead_bytes


def task_bytes(pipeline: Pipeline, placements: Placements) -> int:
    """Return the most memory that one task of a pipeline holds."""
    return block_bytes(pipeline, placements) + carried_bytes(pipeline)


def lane_bytes(pipeline: Pipeline, placements: Placements, settings: Settings, block: int | None = None) -> int:
    """Return what each task at work adds to `state_bytes`. `block` is the pipeline's `block_bytes`, if that is known.

    In one process, a state that grows in place is the very one that is handed over, so it is not counted twice. But
    the task that finishes it needs room for the result.
    """
    counted = finishing = 0
    for sink in pipeline.sinks if settings.local else ():
        folds = sink.operator.folds
        if folds and all(fold.merges_in_place for fold in folds) and _state_copies(pipeline, sink) > 1:
            counted += 0 if pipeline.merges_in_turn else _open_state_bytes(pipeline, sink)
            finishing = max(finishing, sum(result_bytes(sink, to, block_of(sink.grid)) for to in sink.folded))
    block = block_bytes(pipeline, placements) if block is None else block
    return max(block + carried_bytes(pipeline) - counted, finishing)


def fits(pipeline: Pipeline, placements: Placements, settings: Settings, lanes: int) -> bool:
    """Return whether a pipeline fits the budget with so many of its tasks at work in each process."""
    states = state_bytes(pipeline) // settings.hosts
    return (
        lane_bytes(pipeline, placements, settings) * min(pipeline.tasks, max(lanes, pipeline.crew_size)) + states
        <= settings.room
    )
