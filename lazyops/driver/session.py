"""One run, plan by plan: count whatever lengths depend on data, then make the results."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar, cast

import numpy as np
from dask.utils import format_bytes

from lazyops.cache.plans import PLANS, KeptPlan, pattern_of
from lazyops.cache.recall import Recall
from lazyops.cache.values import source_for
from lazyops.driver import devices
from lazyops.driver.options import RunOptions, configure, option
from lazyops.ir.config import setting
from lazyops.ir.errors import MemoryBudgetError, ShapeError
from lazyops.ir.leaves import Source, SourceParams
from lazyops.ir.marks import Rechunk
from lazyops.ir.node import CPU, Node
from lazyops.ir.transfer import transfer
from lazyops.ir.walk import topological
from lazyops.passes import is_reused, optimize, refuse_traced
from lazyops.passes.binding import describe, unknowns
from lazyops.passes.counts import by_rows, countable, gathering, with_counts
from lazyops.passes.groups import compute_groups_together
from lazyops.passes.masks import fold_under_masks, mask_total
from lazyops.passes.pipeline import prepared as optimised_already
from lazyops.passes.slices import demands_of
from lazyops.plan.direct import evaluated
from lazyops.plan.lowering.engines import is_large
from lazyops.plan.materialize.outliving import made_alongside, worth_keeping, worth_keeping_decoded
from lazyops.plan.outline import Counted, Counting, Output, Request
from lazyops.plan.planner import Planned, plan
from lazyops.plan.schedule.annotations import annotated_nodes
from lazyops.plan.settings import padded
from lazyops.primitives.distinct import with_room
from lazyops.primitives.repeat import Tally
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.devices import HOST, named
from lazyops_scheduler.geometry.grids import Cuts, Hints, through, whole
from lazyops_scheduler.measuring import Measures
from lazyops_scheduler.plan.pipelines import Target
from lazyops_scheduler.plan.stages import PhysicalPlan
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime.backends import usable_memory
from lazyops_scheduler.runtime.run import Run
from lazyops_scheduler.runtime.store import BufferReader, Contents, Store
from lazyops_scheduler.storage import MemoryReader, MemoryWriter, SourceWatch, Writer
from lazyops_scheduler.storage.chunks.stamps import private

T = TypeVar("T")
_COMPUTED = "a computed array"


class Prepared(NamedTuple):
    """A plan, the empty contents of its buffers, and where it will leave the counts that were asked for."""

    plan: PhysicalPlan
    store: Store
    countings: Sequence[Counting]
    reserved: int
    """The bytes that were set aside beside it."""
    remembered: Mapping[Node, Target]
    """Where it leaves the values that are kept for later runs."""
    results: frozenset[Target]
    """The targets that the caller named."""


OBSERVERS: list[Callable[[Session, Prepared, Measures], None]] = []
"""What the runs that start now call after each of their plans, with the measures of its tasks."""

_Counts = tuple[dict[Node, Node], dict[Node, Tally]]
"""Sources for the nodes that were computed along with some counts, and those counts."""


class Session(Run):
    """Plans and runs one call. A `dry` one only plans, supposing that masks select everything.

    With `waits`, one that is not dry waits for the first worker of an empty cluster. Sessions that share their
    `sources` see one version of each.
    """

    def __init__(
        self, run: RunOptions, dry: bool = False, waits: bool = True, sources: SourceWatch | None = None
    ) -> None:
        progress = option(run, "progress")
        backend, self.settings = configure(run, waits and not dry)
        super().__init__(backend, progress)
        self.dry = dry
        self._is_strict = run.get("memory") is not None or setting("strict-memory") is not False
        self.observers = list(OBSERVERS)
        self._traced = progress is True or logging.getLogger("lazyops").isEnabledFor(logging.DEBUG)
        """Whether the user has asked to see the stages, so that even a tiny run has to have some."""
        self.plans: list[Prepared] = []
        """The plans that a dry session has made, in order."""
        self.phased = False
        """Whether lengths had to be counted, so that the run takes more than one plan."""
        self._vector_math: bool | None = None
        self.annotates = backend.client is not None
        """Whether its tasks may reach a scheduler that heeds `dask.annotate`."""
        self._annotated: list[Node] = []
        self._sources = sources or SourceWatch()
        self.recall = Recall(self.settings, dry, self._sources)

    def reserve(self, size: int, on_gpu: int = 0) -> None:
        """Set part of the host's budget, and of a GPU's, aside for the rest of the run."""
        settings = self.settings
        self.settings = dataclasses.replace(
            settings, reserved=settings.reserved + size, device_reserved=settings.device_reserved + on_gpu
        )

    def with_enough_memory(self, planning: Callable[[], T]) -> T:
        """Return the result of some planning. Unless the budget is strict, it is doubled until the plan fits."""
        settings = self.settings
        try:
            return planning()
        except MemoryBudgetError as refusal:
            while not self._is_strict and settings.memory < usable_memory():
                self.settings = settings = dataclasses.replace(
                    settings, memory=min(2 * settings.memory, usable_memory())
                )
                with contextlib.suppress(MemoryBudgetError):
                    planned = planning()
                    break
            else:
                raise
            message = f"lazyops raised this run's memory budget to {format_bytes(settings.memory)}: {refusal}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return planned

    def plan(self, outputs: Sequence[Output], counted: Sequence[Counted] = ()) -> Prepared:
        """Optimise and plan some graphs, or raise if they cannot run."""
        nodes = [output.node for output in outputs]
        wanted = self.recall.wanted_under([*nodes, *(one.node for one in counted)], self.phased)
        local = self.settings.local
        given = {node: to for node, to, place in outputs if type(to) is MemoryWriter or (local and place == "memory")}
        given |= {node.inputs[0]: to for node, to in given.items() if type(node) is Rechunk}
        copied = {node: given[node] for node in wanted if node in given}
        # The graph of a `function` is optimised already, and more outputs would undo that.
        further = [] if nodes and all(map(optimised_already, nodes)) else [node for node in wanted if node not in given]
        if further:
            settings = self.settings
            try:
                return self._plan(outputs, counted, copied, further)
            except MemoryBudgetError:
                self.settings = settings
        return self._plan(outputs, counted, copied, [])

    def _plan(
        self,
        outputs: Sequence[Output],
        counted: Sequence[Counted],
        copied: Mapping[Node, Target],
        further: Sequence[Node],
    ) -> Prepared:
        """Plan for the outputs, of which some are `copied` for later runs, and for `further` values to remember."""
        results = frozenset(output.target for output in outputs)
        more = [self._in_this_process(node) for node in further]
        remembered = {**copied, **{node: target for node, target, _ in more}}
        if self.settings.local:
            self.reserve(split_bytes(list(map(buffer_for, remembered)))[0])
        outputs = [*outputs, *more]
        if kept := self._kept_plan(outputs, counted):
            physical, countings, store = kept.plan, kept.countings, self.prepare(kept.plan)
            store.update({cast(Buffer, one.target): store[own] for one, own in zip(outputs, kept.results, strict=True)})
        else:
            physical, countings = self._new_plan(outputs, counted)
            store = self.prepare(physical, self.dry)
        prepared = Prepared(physical, store, countings, self.settings.reserved, remembered, results)
        if self.dry:
            self.plans.append(prepared)
            for node in remembered:
                self.recall.record(node, None)
        return prepared

    def _kept_plan(self, outputs: Sequence[Output], counted: Sequence[Counted]) -> KeptPlan | None:
        """Return the plan that serves every run of an expression, and give it its arguments. A first run has none."""
        nodes = [*(output.node for output in outputs), *(one.node for one in counted)]
        if self.dry or not self.settings.local or any(map(optimised_already, nodes)):
            return None
        if any(type(target) is not Buffer or place == "workers" for _, target, place in outputs):
            return None
        circumstances = (
            tuple(one.place for one in outputs),
            tuple(one.row for one in counted),
            self.phased,
            self._vector_math,
        )
        if (pattern := pattern_of(nodes, self.settings, circumstances)) is None:
            return None
        is_known, kept = PLANS.meet(pattern)
        if not is_known:
            return None
        if kept is None:
            general, parameters = pattern.over_parameters(nodes)
            results = [buffer_for(node, cast(Buffer, to).reason) for node, to, _ in outputs]
            planned = self._new_plan(
                [Output(node, to, one.place) for node, to, one in zip(general, results, outputs, strict=False)],
                [one._replace(node=node) for one, node in zip(counted, general[len(outputs) :], strict=True)],
            )
            kept = KeptPlan(planned.plan, parameters, results, planned.countings, self._vector_math)
            # Later plans know a spilled result by its buffer, which two of them must not have in common.
            if all(planned.plan.placements[result].place == "memory" for result in results):
                PLANS.keep(pattern, kept)
        self._vector_math = kept.vector_math
        self.arguments.update(zip(kept.parameters, pattern.readers, strict=True))
        return kept

    def _new_plan(self, outputs: Sequence[Output], counted: Sequence[Counted]) -> Planned:
        """Optimise and plan, and start to watch the sources."""
        optimised = iter(optimize([*(one.node for one in outputs), *(one.node for one in counted)]))
        outputs = [one._replace(node=next(optimised)) for one in outputs]
        counted = [one._replace(node=next(optimised)) for one in counted]
        outputs = devices.delivered(outputs)
        roots = [*(output.node for output in outputs), *(one.node for one in counted)]
        self.backend, self.settings = devices.fitted(self.backend, self.settings, roots, self.dry)
        if self._vector_math is None:
            self._vector_math = is_large(topological(roots))
        settings = self.settings
        if settings.kernel == "auto" and is_reused([output.node for output in outputs]):
            settings = dataclasses.replace(settings, kernel="llvm")
        planned = plan(Request(outputs, counted, self._vector_math, self.phased, self._annotated), settings)
        if not self.dry:
            writers = [output.target for output in outputs if isinstance(output.target, Writer)]
            for node in topological(roots):
                if isinstance(node, Source):
                    self._sources.add(node.params.reader, node.params.window, writers)
            if not self._sources.stepwise:
                self.pin_sources(roots)
        return planned

    def pin_sources(self, roots: Sequence[Node]) -> None:
        """Note the versions of the nearby chunks that some graphs are sure to read."""
        order = topological(roots)
        sources = [node for node in order if isinstance(node, Source)]
        near = [node for node in sources if node.params.reader.parts and node.params.reader.parts.is_near]
        demands = demands_of(roots, order, least=True) if near else {}
        for node in filter(demands.__contains__, near):
            window = node.params.window or whole(node.extents)
            self._sources.pin(node.params.reader, through(window, demands[node] or whole(node.extents)))

    def _in_this_process(self, node: Node) -> Output:
        if self.settings.local:
            return Output(node, buffer_for(node), "memory")
        return Output(node, MemoryWriter(np.empty(node.extents, node.dtype)))

    def run(self, prepared: Prepared) -> Store:
        """Run a plan to its end, and return its buffers' contents. Raise if a source has changed meanwhile."""
        self._sources.begin()
        self.measures = set() if self.observers else None
        self._sources.check(self.execute(prepared.plan, prepared.store))
        for observer in self.observers:
            observer(self, prepared, self.measures or set())
        for node, target in prepared.remembered.items():
            value = prepared.store[target].memory() if isinstance(target, Buffer) else cast(MemoryWriter, target).array
            self.recall.record(node, value.copy() if target in prepared.results else value)
        return prepared.store

    def hand_over(self, owners: Sequence[Contents]) -> None:
        """Keep what is needed to make some persisted chunks again, with the same values, for as long as they live."""
        self.hand_over_spills(owners)
        self.hand_over_reads(self._sources.all_reads())

    def start(self, prepared: Prepared) -> None:
        """Have the cluster run a plan that fills buffers on its workers, and check its sources. This does not wait."""
        self._sources.begin()
        self.launch(prepared.plan, prepared.store, self._sources)
        self.hand_over_spills(())

    def keep(self, nodes: Sequence[Node]) -> dict[Node, Node]:
        """Compute some nodes for the rest of the run, and return a source for each."""
        return {node: self._kept_source(node, contents) for node, contents in self._computed(nodes, ())[0].items()}

    def _computed(self, nodes: Sequence[Node], counted: Sequence[Node]) -> tuple[dict[Node, Contents], list[Tally]]:
        """Run one plan that leaves some nodes in buffers and counts some vectors. Return those contents and counts."""
        vectors = [Counted(*by_rows(vector, max(self.settings.piece // 8, 1))) for vector in counted]
        buffers = [buffer_for(node, "the stages that are planned afterwards use it") for node in nodes]
        prepared = self.with_enough_memory(lambda: self.plan(list(map(Output, nodes, buffers)), vectors))
        store = prepared.store if self.dry else self.run(prepared)
        self.reserve(*split_bytes([buffer for buffer in buffers if store[buffer].placement.place == "memory"], padded))
        contents = {node: store[buffer] for node, buffer in zip(nodes, buffers, strict=True)}
        return contents, [self._tally(cuts, store[totals]) for cuts, totals in prepared.countings]

    def _kept_source(self, node: Node, contents: Contents) -> Node:
        """Return a source for what a plan has left. An array in memory lets later plans be kept, or not be needed."""
        if self.dry or not self.settings.local or contents.placement.place != "memory" or node.device != CPU:
            return buffer_source(contents, node.grid)
        reader = MemoryReader(private(contents.memory()))
        reader.label = _COMPUTED
        return Source.intern((), SourceParams(reader, node.grid))

    def resolve(self, roots: Sequence[Node], partly: bool = False, recalls: bool = True) -> list[Node]:
        """Return the roots with every data-dependent length counted, and with remembered values if it `recalls`.

        Unless `partly`, no symbol may be left unbound.
        """
        roots = list(roots)
        if not (partly or self.dry):
            refuse_traced(roots)
        if self.annotates:
            self._annotated = annotated_nodes(roots)
        if not partly and any(root.symbolic for root in roots):
            _refuse_unbound(roots)
        # Before values are chosen to be remembered, since one group's reduction would have to be computed by itself.
        roots = with_room(compute_groups_together(roots), self.settings.share)
        if recalls:
            roots = self.recall.start(roots)
        if not any(root.symbolic for root in roots):
            return roots
        self.phased = True
        self._vector_math = is_large(topological(roots))
        roots = roots if partly else self.recall.follow(roots, fold_under_masks)
        while vectors := countable(roots):
            sources, tallies = self._counted_directly(roots, vectors) or self._counted(roots, vectors, partly)
            fill_in = functools.partial(with_counts, tallies=tallies, kept=sources, supposed=self.dry)
            roots = self.recall.follow(roots, fill_in)
        return roots

    def directly(self, nodes: Sequence[Node]) -> dict[Node, Block] | None:
        """Return the values of some nodes and of all under them, if they are so small that they need no plan."""
        if self.dry or self._traced or self.observers or any(map(optimised_already, nodes)):
            return None
        if (values := evaluated(nodes, self.settings, bool(self._vector_math))) is not None:
            self.recall.record_among(values)
        return values

    def _counted_directly(self, roots: Sequence[Node], vectors: Sequence[Node]) -> _Counts | None:
        """Count vectors that are so small that they need no plan, or return None."""
        if not any(vector.size for vector in vectors):
            return {}, dict.fromkeys(vectors, Tally(Cuts.whole(0), Cuts.whole(0)))
        values = self.directly(vectors)
        # A plan refuses a negative count.
        if values is None or any(not values[vector].size or values[vector].min() < 0 for vector in vectors):
            return None
        sources = {node: source_for(node, values[node], node.grid) for node in worth_keeping(roots, vectors)}
        return sources, {
            vector: Tally.of(Cuts.whole(vector.extents[0]), values[vector].sum(keepdims=True)) for vector in vectors
        }

    def _counted(self, roots: Sequence[Node], vectors: Sequence[Node], partly: bool) -> _Counts:
        """Count some masks and repeat counts. Unless `partly`, also make the small results that share their sweep."""
        alongside = [] if partly else made_alongside(roots, vectors, self.settings)
        in_order = gathering(roots)
        totals = {
            vector: transfer("index", mask_total(vector, keepdims=True), CPU)
            for vector in vectors
            if vector.dtype.kind == "b" and vector not in in_order
        }
        by_cells = [vector for vector in vectors if vector not in totals]
        decoded = [] if partly else worth_keeping_decoded(by_cells, self.settings)
        kept = list(dict.fromkeys([*worth_keeping(roots, vectors), *decoded, *alongside, *totals.values()]))
        contents, found = self._computed(kept, by_cells)
        tallies = dict(zip(by_cells, found, strict=True))
        for vector, total in totals.items():
            tallies[vector] = self._tally(Cuts.whole(vector.extents[0]), contents[total])
        return {node: self._kept_source(node, own) for node, own in contents.items()}, tallies

    def _tally(self, cuts: Cuts, totals: Contents) -> Tally:
        return Tally(cuts, cuts) if self.dry or not cuts.length else Tally.of(cuts, self.fetch(totals))


def buffer_for(node: Node, reason: str = "") -> Buffer:
    """Return a new buffer for a node's value."""
    return Buffer(node.extents, node.dtype, named(node.device), reason)


def split_bytes(buffers: Sequence[Buffer], count: Callable[[int], int] = int) -> tuple[int, int]:
    """Return what some buffers count for on the host, and on GPUs."""
    on_gpus = sum(count(buffer.nbytes) for buffer in buffers if buffer.device is not HOST)
    return sum(count(buffer.nbytes) for buffer in buffers) - on_gpus, on_gpus


def buffer_source(contents: Contents, grid: Hints) -> Node:
    """Return the array that a kept buffer holds."""
    reader = BufferReader(contents, _COMPUTED)
    return Source.intern((), SourceParams(reader, grid, None, contents.buffer.device.name))


def _refuse_unbound(roots: Sequence[Node]) -> None:
    symbols, placeholders = unknowns(roots)
    missing = [*(f"symbol {symbol.name!r}" for symbol in symbols), *map(describe, placeholders)]
    if missing:
        raise ShapeError(f"cannot compute without a value for {', '.join(missing)}. Give one with bind or function.")
