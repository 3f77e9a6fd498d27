"""The phase that gives each job a pipeline of its own, and stores whatever its blocks would compute many times over."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from lazyops.plan import cost_model, memory
from lazyops.plan.blocks import reuse
from lazyops.plan.blocks.likeness import for_like_job, likeness
from lazyops.plan.blocks.partitioning import partition
from lazyops.plan.blocks.search import STRETCH, Found, choose_grid
from lazyops.plan.blocks.traffic import Traffic, pulls, traffic
from lazyops.plan.limits import refuse_too_many_blocks
from lazyops.plan.lowering.job_list import storing
from lazyops.plan.lowering.rewriting import rewritten
from lazyops.plan.materialize.decision import Saving, decide
from lazyops.plan.materialize.exchanges import halfway, worth_a_read
from lazyops.plan.memory import block_of
from lazyops.plan.outline import Job, Outline, Placements
from lazyops.plan.settings import Settings
from lazyops.plan.sweeps.tracks import tracks
from lazyops_scheduler.buffers import Buffer, Placement
from lazyops_scheduler.geometry.grids import Extents, Grid, Region, cell_count, extents, regular_grid, whole
from lazyops_scheduler.operators.base import Operator, operators_under
from lazyops_scheduler.operators.calls import GufuncCall
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.linalg.matmul import MatrixProducts
from lazyops_scheduler.operators.movement.assemble import Assembled
from lazyops_scheduler.operators.movement.reshape import Reshaped
from lazyops_scheduler.operators.read import Load, Read
from lazyops_scheduler.plan.pipelines import Link, Pipeline, Sink, Target
from lazyops_scheduler.storage import Reader, Writer

_MOST_PAGE_WASTE = 4
"""Blocks may touch this many times the pages that they need of an uncompressed file, before it is copied instead."""
_SMALL_RATIO, _SMALL_FRACTION = 64, 1 / 8
"""An array this many times smaller than another, in this much of a task's memory, may go whole to every worker."""
_SAMPLES = 16
_MOST_HALVINGS = 6
_LEAST_SIMILAR = 4
"""With this many jobs of one shape, it pays to look for equal ones and plan those only once."""


def choose_blocks(outline: Outline) -> Outline:
    """Give each job blocks and tasks."""
    blocking = Blocking(outline.settings.beside(outline.set_aside), outline.placements)
    depths = _depths(outline.jobs)
    abreast = Counter(depths)
    kinds = [(type(job.operator), job.operator.shape) for job in outline.jobs]
    similar, together = Counter(kinds), Counter(zip(depths, kinds, strict=True))
    for job, depth, kind in zip(outline.jobs, depths, kinds, strict=True):
        blocking.abreast = abreast[depth]
        if similar[kind] < _LEAST_SIMILAR:
            blocking.add(job)
        else:
            blocking.add_one_of(together[depth, kind], job)
    pipelines, exchanged = tuple(blocking.pipelines), frozenset(blocking.exchanged)
    return replace(outline, jobs=(), pipelines=pipelines, exchanged=exchanged, placements=blocking.placements)


def _depths(jobs: Sequence[Job]) -> list[int]:
    """Return for each job the length of the longest chain of others that it waits for."""
    ready: dict[Target, int] = {}
    depths = []
    for job in jobs:
        loads = (operator for operator in operators_under([job.operator]) if isinstance(operator, Load))
        depths.append(max((ready.get(load.buffer, 0) for load in loads), default=0))
        ready.update(dict.fromkeys(job.targets, depths[-1] + 1))
    return depths


class Blocking:
    """Makes pipelines of one sink, each after those that it loads from."""

    def __init__(self, settings: Settings, placements: Placements) -> None:
        self.settings = settings
        self.placements = dict(placements)
        self.pipelines: list[Pipeline] = []
        self.exchanged: set[Buffer] = set()
        self.abreast = 1
        """How many jobs can run at the same time as the one being added, itself included."""
        self._found: Found = {}
        self._loads: dict[Operator, Load] = {}
        self._aligned: dict[Operator, Operator] = {}
        self._unaligned: dict[Operator, Operator] = {}
        self._like: dict[Hashable, Pipeline] = {}

    def add_one_of(self, count: int, job: Job) -> None:
        """Add one of `count` jobs that can run at once. It takes the blocks of an earlier job with its `likeness`."""
        settings, before = self.settings, len(self.pipelines)
        if not (settings.local and settings.block) or any(0 in op.shape for op in operators_under([job.operator])):
            self.add(job)
            return
        key = self.abreast, count, likeness(job, self.placements)
        if key in self._like:
            self._append(for_like_job(self._like[key], job))
            return
        fits = memory.block_cost(job, job.operator.shape, self.placements).memory <= settings.share
        if fits and cost_model.is_one_task_among(count, cost_model.seconds([job.operator]), settings):
            self.settings = replace(settings, most_workers=1)
        self.add(job)
        self.settings = settings
        if len(self.pipelines) == before + 1 and self.pipelines[-1].sinks[0].operator is job.operator:
            self._like[key] = self.pipelines[-1]

    def _append(self, pipeline: Pipeline) -> None:
        self.pipelines.append(pipeline)
        self.placements.update(placed_in(pipeline, self.placements))

    def add(self, job: Job, grid: Grid | None = None) -> None:
        """Add a job's pipeline, after pipelines for whatever it should not compute itself."""
        if not (self.settings.local and self.settings.block) or self._folds_a_spill(job.operator):
            job = job._replace(operator=rewritten(job.operator, self._following_chunks, self._aligned))
        if self.settings.block and not self.settings.local and (small := self._small_loads(job.operator)):
            job = job._replace(operator=rewritten(job.operator, small.get, self._unaligned))
        job, pipeline = self._with_exchanges(job, self._pipeline(job, grid))
        self._append(self._with_stored_inputs(job, pipeline))

    def _with_exchanges(self, job: Job, pipeline: Pipeline) -> tuple[Job, Pipeline]:
        """Store the operators that a job's blocks would pull wastefully. Return the job and pipeline that load them."""
        is_settled = False
        while not is_settled and (found := self._worth_storing(pipeline)):
            # What lies under a stored operator is pulled less from now on, so it is judged again.
            under = set(operators_under(operand for operator in found for operand in operator.inputs))
            wasted = {operator: found[operator] for operator in found if operator not in under}
            # So is all else, if the chunks of a small array, such as labels, may have shaped the blocks.
            most = max(operator.nbytes for operator in wasted)
            small = {op: why for op, why in wasted.items() if op.nbytes * _SMALL_RATIO < most}
            wasted = small or wasted
            is_settled = len(wasted) == len(found)
            fresh, settings = [operator for operator in wasted if operator not in self._loads], self.settings
            if any(cost_model.spills_remotely(op.nbytes, settings) for op in fresh):
                self.settings = settings.widened()  # Each pair of blocks on the two sides costs a request.
            job = _loading(
                job, {operator: self._exchanged(operator, why, job) for operator, (why, _) in wasted.items()}
            )
            # The blocks were sized for computing what is now only loaded.
            pipeline = self._pipeline(job, stretch=1)
            largest = traffic(pipeline.sinks[0].operator, pipeline.blocks, _SAMPLES).largest
            for operator in fresh:
                load = self._loads[operator]
                self._set_tile(load, extents(largest.get(load, wasted[operator][1])))
            self.settings = settings
        return job, pipeline

    def _with_stored_inputs(self, job: Job, pipeline: Pipeline) -> Pipeline:
        """Return a pipeline that loads its root's inputs if computing them takes too much room, or else this one."""
        if inputs := _storable_inputs(job.operator):
            nbytes = sum(operator.nbytes for operator in inputs)
            decision = decide(nbytes, self.settings, *self._savings_of_inputs(job, pipeline, inputs, nbytes))
            if decision.stores:
                loads = {operator: self._stored(operator, decision.reason) for operator in inputs}
                return self._pipeline(_loading(job, loads), stretch=1)
        return pipeline

    def _savings_of_inputs(
        self, job: Job, pipeline: Pipeline, inputs: Sequence[Operator], nbytes: int
    ) -> Iterator[Saving]:
        """Yield what a job loses by holding the scratch of its inputs beside its own."""
        blocks, settings = cell_count(pipeline.blocks), self.settings
        if memory.task_bytes(pipeline, self.placements) > settings.room:
            yield Saving("a task has no room to make it and use it at once")
        elif settings.block and decide(nbytes, settings, Saving("", blocks * cost_model.BLOCK)).stores:
            loads = {operator: Load(Buffer(operator.shape, operator.dtype, operator.device)) for operator in inputs}
            fewer = cell_count(choose_grid(_loading(job, loads), settings, self.placements, stretch=1))
            yield Saving(f"it would be made in {blocks:,} small blocks", (blocks - fewer) * cost_model.BLOCK)

    def _folds_a_spill(self, root: Operator) -> bool:
        """Return whether a kernel only reduces one spill, in any order. Its files are then best mapped one by one."""
        large = [op for op in operators_under(root.inputs) if not cost_model.fits_in_memory(op.nbytes, self.settings)]
        is_fold = isinstance(root, Fused) and not root.dtypes
        return is_fold and len(large) == 1 and isinstance(large[0], Load) and large[0].shape == root.shape

    def _following_chunks(self, operator: Operator) -> Load | None:
        """Return a load whose blocks follow its buffer's chunks, which Dask may move or the user has asked for."""
        if isinstance(operator, Load) and operator.placement is None:
            return Load(operator.buffer, operator.window, self.placements[operator.buffer])
        return None

    def _small_loads(self, root: Operator) -> dict[Operator, Load]:
        """Return, without their chunks, the loads of arrays such as weights, whose chunks must not shape blocks."""
        operators = operators_under([root])
        most = max(math.prod(operator.shape) for operator in operators)
        return {
            load: Load(load.buffer, load.window)
            for load in operators
            if isinstance(load, Load)
            and load.buffer.nbytes <= self.settings.share * _SMALL_FRACTION
            and math.prod(load.buffer.shape) * _SMALL_RATIO <= most
            and most > self.settings.block
        }

    def _set_tile(self, load: Load, tile: Extents) -> None:
        """Lay a buffer's spill files out in tiles that suit its reader, unless an earlier reader has done so."""
        if self.placements[load.buffer].tile is None:
            tile = worth_a_read(tile, load.buffer.shape, load.dtype.itemsize)
            self.placements[load.buffer] = self.placements[load.buffer]._replace(tile=tile)

    def _pipeline(self, job: Job, grid: Grid | None = None, stretch: int = STRETCH) -> Pipeline:
        if grid is None:
            grid = _as_asked(job) or choose_grid(
                job, self.settings, self.placements, stretch=stretch, found=self._found
            )
        refuse_too_many_blocks(job, grid, self.placements, self.settings)
        if len(job.targets) == 1 and isinstance(job.targets[0], Writer) and job.targets[0].cells:
            job = self._in_parts(job, block_of(grid))
        sink = Sink(job.operator, job.targets, grid, tuple(map(Link, range(len(grid)))))
        alignment = job.operator.alignment if cell_count(grid) > 1 else (None,) * len(grid)
        return partition([sink], grid, alignment, self.placements, self.settings)

    def _in_parts(self, job: Job, chunk: Extents) -> Job:
        """Return a job that makes each of its target's chunks in parts, if a whole one takes too much at once."""
        operator, needed = job.operator, memory.block_cost(job, chunk, self.placements).memory
        if any(map(_loads_whole_chunks, operators_under([operator]))):
            return job  # Dask brings the chunks for all the parts together before the task starts.
        if needed <= self.settings.share or not operator.inputs:
            return job
        block, best = list(chunk), job
        for _ in range(_MOST_HALVINGS):
            # Cutting through the alignment repeats work, so it is only for what would not run at all.
            cells = operator.compute_alignment if needed > self.settings.room else operator.alignment
            least = [cuts.widest if cuts else 1 for cuts in cells]
            axis = next(
                (axis for axis, length in enumerate(block) if -(-length // 2) >= least[axis] and length > 1), None
            )
            if axis is None:
                break
            block[axis] = -(-block[axis] // 2)
            parted = job._replace(operator=Assembled(operator, regular_grid(operator.shape, block)))
            if (taken := memory.block_cost(parted, chunk, self.placements).memory) < 0.9 * needed:
                best, needed = parted, taken
            if needed <= self.settings.share:
                break
        return best

    def _worth_storing(self, pipeline: Pipeline) -> dict[Operator, tuple[str, Region]]:
        """Return the uppermost operators that are better stored than pulled, each with why and its largest region."""
        root, operators = pipeline.sinks[0].operator, pipeline.operators
        workers = cost_model.useful_workers(pipeline.seconds, self.settings) // self.abreast
        idles = 2 * cell_count(pipeline.blocks) <= workers
        if not (idles or _pulls_in_parts(pipeline)) or not any(op.inputs or any(op.grain) for op in operators[1:]):
            return {}
        plain = all(isinstance(operator, (Fused, Read, Load, MatrixProducts)) for operator in operators)
        used = traffic(root, pipeline.blocks, 2 if plain else _SAMPLES)
        remaining, slowdown = reuse.remaining(pipeline), self._slowdown(pipeline) if pipeline.cached else 1.0
        pending, seen, wasted = [root], {root}, {}
        while pending:
            for operator in pending.pop().inputs:
                if operator not in seen:
                    seen.add(operator)
                    savings = [*self._savings_of_repeats(operator, used, pipeline, remaining, slowdown)]
                    savings += self._savings_of_idle_threads(operator, used, pipeline, workers) if idles else ()
                    decision = decide(operator.nbytes, self.settings, *savings)
                    if decision.stores:
                        wasted[operator] = decision.reason, used.largest[operator]
                    else:
                        pending.append(operator)
        return wasted

    def _savings_of_idle_threads(
        self, operator: Operator, used: Traffic, pipeline: Pipeline, workers: int
    ) -> Iterator[Saving]:
        """Yield what is lost because a pipeline has fewer blocks than one of its operators could be made in."""
        is_work = (operator.inputs or cost_model.decodes(operator)) and used.paid[operator] >= math.prod(operator.shape)
        if is_work and not (operator.folds or isinstance(operator, GufuncCall)):
            job = storing(operator, [Buffer(operator.shape, operator.dtype, operator.device)])
            own = cell_count(choose_grid(job, self.settings, self.placements, found=self._found))
            idle = min(own, workers) / cell_count(pipeline.blocks) - 1
            yield Saving("its consumer has too few blocks for the threads", cost_model.seconds([operator]) * idle)

    def _savings_of_repeats(
        self, operator: Operator, used: Traffic, pipeline: Pipeline, remaining: Mapping[Reader, float], slowdown: float
    ) -> Iterator[Saving]:
        """Yield what is lost because a pipeline's blocks cut across the cells in which an operator is made."""
        size, paid, asked = math.prod(operator.shape), float(used.paid[operator]), used.asked[operator]
        if paid <= size or operator.folds or isinstance(operator, GufuncCall):
            return
        if isinstance(operator, Reshaped) and not isinstance(operator.inputs[0], Load) and paid <= 2 * asked:
            return  # It only passes on what is asked for, so storing its input does as well.
        is_sliced = isinstance(operator, Read) and operator.reader.cells is not None
        if is_sliced and operator.scratch(operator.rounded(operator.shape)) > self.settings.room:
            return  # A copy would have to ask for the same parts of the user's chunks.
        if _loads_whole_chunks(operator) and operator.scratch(extents(used.largest[operator])) > self.settings.share:
            yield Saving("a task has no room for the chunks that one block would fetch")
        elif isinstance(operator, Read) and not operator.reader.decodes:
            if paid > _MOST_PAGE_WASTE * max(asked, size, self.settings.block):
                yield Saving("blocks would touch many more of its pages than they use")
        elif operator.inputs or isinstance(operator, Read) or any(operator.grain):
            if isinstance(operator, Read) and operator.reader in remaining:
                paid *= remaining[operator.reader]
            else:
                slowdown = 1.0
            cause = f"its consumer's blocks would make it {paid / size:.1f} times"
            if paid > (1 + cost_model.MOST_REREADING) * max(asked, size) and _is_read_without_halo(operator, pipeline):
                yield Saving(cause)
            each = _element_seconds(operator, used.largest[operator], pipeline.cached)
            yield Saving(cause, each * (paid * slowdown - size))

    def _slowdown(self, pipeline: Pipeline) -> float:
        """Return how many times fewer tasks run at once than could, for the sake of their caches."""
        lanes = max(self.settings.room // max(memory.task_bytes(pipeline, self.placements), 1), 1)
        return max(min(self.settings.lanes, cell_count(pipeline.blocks)) / min(lanes, pipeline.tasks), 1)

    def _stored(
        self, operator: Operator, reason: str, grid: Grid | None = None, source: Operator | None = None
    ) -> Load:
        """Add the job that stores an operator, computed as `source` if that is given, and return the load of it."""
        if operator not in self._loads:
            buffer = Buffer(operator.shape, operator.dtype, operator.device, reason)
            self.exchanged.add(buffer)
            self.add(storing(source or operator, [buffer]), grid)
            follows = not (self.settings.local and self.settings.block)
            self._loads[operator] = Load(buffer, None, self.placements[buffer] if follows else None)
        return self._loads[operator]

    def _exchanged(self, operator: Operator, reason: str, reader: Job) -> Load:
        """Store an operator for a job that reads it, by way of blocks of another shape if that helps."""
        settings, buffer = self.settings, Buffer(operator.shape, operator.dtype)
        if operator in self._loads or buffer.nbytes <= settings.room or memory.may_be_held(buffer, {}, settings):
            return self._stored(operator, reason)
        grid = choose_grid(reader, settings, self.placements, stretch=1)
        read = extents(traffic(reader.operator, grid, _SAMPLES).largest.get(operator, whole(operator.shape)))
        copies = not isinstance(operator, Read) or operator.reader.decodes
        written = block_of(choose_grid(Job(operator, (buffer,)), settings, self.placements))
        if (block := halfway(written, read, operator.dtype.itemsize, copies, settings.remote_spills)) is None:
            return self._stored(operator, reason)
        source = operator
        if copies:
            source = self._stored(operator, reason)
            self._set_tile(source, block)
            del self._loads[operator]
        return self._stored(
            operator, "blocks of a shape in between keep pieces large", regular_grid(operator.shape, block), source
        )


def placed_in(pipeline: Pipeline, placements: Placements) -> dict[Buffer, Placement]:
    """Return the placements of the buffers that a pipeline writes, with the chunks in which it does."""
    return {
        buffer: placements.get(buffer, Placement("spill"))._replace(grid=sink.target_grid(buffer))
        for buffer, sink in pipeline.writes.items()
    }


def _as_asked(job: Job) -> Grid | None:
    """Return blocks that follow the chunks asked of a job's buffer, along the axes where no source has any."""
    target, alignment = job.targets[0], job.operator.alignment
    if not isinstance(target, Buffer) or not target.chunks or job.operator.folds or all(alignment):
        return None
    is_whole = target.shape == job.operator.shape
    return tuple([own or asked for own, asked in zip(alignment, target.chunks, strict=True)]) if is_whole else None


def _loads_whole_chunks(operator: Operator) -> bool:
    """Return whether an operator loads chunks that go whole from one worker to another."""
    return isinstance(operator, Load) and any(operator.grain)


def _element_seconds(operator: Operator, region: Region, cached: Container[Reader]) -> float:
    """Return what making one more element of an operator takes, going by a region. A cache serves some sources."""
    seconds = sum(
        cost_model.element_seconds(under) * under.paid(part) * weight
        for under, part, weight in pulls(operator, region)
        if under is operator or not (isinstance(under, Read) and under.reader in cached)
    )
    return seconds / operator.paid(region)


def _is_read_without_halo(operator: Operator, pipeline: Pipeline) -> bool:
    """Return whether a source is read with no halo, so that only an exchange can spare reading it again."""
    track = tracks(pipeline.sinks[0].operator).get(operator.reader) if isinstance(operator, Read) else None
    return track is not None and all(trace.exact for trace in track)


def _pulls_in_parts(pipeline: Pipeline) -> bool:
    """Return whether any operator may be pulled more than once."""
    return cell_count(pipeline.blocks) > 1 or any(
        isinstance(operator, Assembled) or operator.user_calls > 1 for operator in pipeline.operators
    )


def _loading(job: Job, loads: Mapping[Operator, Load]) -> Job:
    """Return a job that loads some operators instead of computing them."""
    return job._replace(operator=rewritten(job.operator, loads.get, {}))


def _storable_inputs(root: Operator) -> list[Operator]:
    """Return what a root pulls from and could load instead, so as not to hold its scratch beside its own."""
    found = []
    for operator in root.inputs:
        if operator.folds or isinstance(operator, (GufuncCall, Reshaped)):
            found += _storable_inputs(operator)
        elif operator.inputs or cost_model.decodes(operator):
            found.append(operator)
    return found
