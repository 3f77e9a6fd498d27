"""Keeping the plan of an expression that comes again over other arrays in memory.

Planning takes a millisecond or two, which is a tenth of summing a few hundred megabytes. A kept plan reads parameters
instead of the arrays, so it holds on to no data and cannot depend on any. Short arrays of indices are the exception:
their values are part of the pattern, and the plan has a copy.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

from lazyops.ir.config import setting
from lazyops.ir.leaves import Source
from lazyops.ir.marks import Mark, Tag
from lazyops.ir.node import CPU, Node
from lazyops.ir.rewrite import replace
from lazyops.ir.view import View
from lazyops.ir.walk import topological
from lazyops.plan.outline import Counting
from lazyops.plan.settings import Settings
from lazyops.primitives.gather import Gather
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.kernels.locks import fork_safe_lock
from lazyops_scheduler.plan.stages import PhysicalPlan
from lazyops_scheduler.storage import MemoryReader, Reader
from lazyops_scheduler.storage.arrays.memory import Parameter

_MOST_NODES = 2048
_MOST_PLANS = 32
_MOST_INDICES = 2**13


class Pattern(NamedTuple):
    """A graph with its arrays taken out. Graphs with equal keys can run by the same plan."""

    key: Hashable
    sources: Sequence[Source]
    readers: Sequence[MemoryReader]
    """The readers of those sources, each once."""
    indices: Sequence[Source]
    """The other sources, whose values are in the key."""

    def over_parameters(self, roots: Sequence[Node]) -> tuple[list[Node], list[Parameter]]:
        """Return the graph with a parameter in place of each reader, and those parameters."""
        parameters: dict[Reader, Parameter] = {reader: Parameter(reader) for reader in self.readers}
        sources: dict[Node, Node] = {
            node: Source.intern((), node.params._replace(reader=parameters[node.params.reader]))
            for node in self.sources
        }
        for node in self.indices:
            copy = MemoryReader(cast(MemoryReader, node.params.reader).array.copy())
            sources[node] = Source.intern((), node.params._replace(reader=copy))
        return replace(roots, sources), list(parameters.values())


class KeptPlan(NamedTuple):
    """A plan over parameters, and the buffers in which it leaves its results."""

    plan: PhysicalPlan
    parameters: Sequence[Parameter]
    results: Sequence[Buffer]
    countings: Sequence[Counting]
    vector_math: bool | None


def pattern_of(roots: Sequence[Node], settings: Settings, circumstances: Hashable) -> Pattern | None:
    """Return the pattern of some graphs, or None if their plan is not one to keep."""
    order = topological(roots)
    if len(order) > _MOST_NODES:
        return None
    places = {node: place for place, node in enumerate(order)}
    readers: dict[MemoryReader, int] = {}
    sources: list[Source] = []
    indices: list[Source] = []
    indexing = set(
        topological([index for node in order if type(node) is Gather for index in node.inputs[1:]], _is_view)
    )
    rows: list[tuple[object, ...]] = []
    for node in order:
        if not node.plan_is_reusable or node.device != CPU or node.dtype.kind not in "biufcmMSU":
            return None
        if isinstance(node, Source):
            reader, grid, window, _ = node.params
            if type(reader) is not MemoryReader:
                return None
            if node in indexing:
                if reader.array.size > _MOST_INDICES:
                    return None
                indices.append(node)
                rows.append((reader.array.tobytes(), reader.shape, reader.array.dtype, grid, window))
                continue
            sources.append(node)
            number = readers.setdefault(reader, len(readers))
            rows.append((number, reader.shape, reader.dtype, reader.copies, grid, window))
        else:
            # Only differentiation reads a tag's parameters, and they may hold a user's function.
            params = None if type(node) is Tag else node.params
            rows.append((type(node), params, node.origin, *[places[operand] for operand in node.inputs]))
    key = tuple(rows), tuple([places[root] for root in roots]), settings, circumstances, setting("chunk-size")
    return Pattern(key, sources, list(readers), indices)


def _is_view(node: Node) -> bool:
    return isinstance(node, View | Mark)


class PlanCache:
    """The plans of the patterns that were seen last.

    A pattern gets a plan only the second time that it is seen, so that a single run pays little for this.
    """

    def __init__(self) -> None:
        self._plans: OrderedDict[Hashable, KeptPlan | None] = OrderedDict()
        self._lock = fork_safe_lock()

    def meet(self, pattern: Pattern) -> tuple[bool, KeptPlan | None]:
        """Note a pattern. Return whether it has been met before, and its plan if it has one."""
        with self._lock:
            count = len(self._plans)  # Not `in`, which would hash a long key once more.
            kept = self._plans.pop(pattern.key, None)
            known = len(self._plans) < count
            self._put(pattern, kept)
        return known, kept

    def keep(self, pattern: Pattern, plan: KeptPlan) -> None:
        with self._lock:
            self._put(pattern, plan)

    def clear(self) -> None:
        with self._lock:
            self._plans.clear()

    def _put(self, pattern: Pattern, plan: KeptPlan | None) -> None:
        self._plans[pattern.key] = plan
        if len(self._plans) > _MOST_PLANS:
            self._plans.popitem(last=False)


PLANS = PlanCache()
