"""Deciding which nodes are stored between stages, and which results share a kernel.

Everything else is computed inside whatever consumes it, once for each way in which it is used. So in
`x - mean(x, 0)` only the mean is stored and x is read twice: sharing x's reads would hold every chunk until the mean
is done.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lazyops.ir import dims
from lazyops.ir.elementwise import Elementwise
from lazyops.ir.leaves import Source
from lazyops.ir.node import Node
from lazyops.ir.view import View, ViewParams
from lazyops.plan import cost_model
from lazyops.plan.materialize.decision import RECOMPUTE, Saving, decide
from lazyops.plan.settings import ELEMENT_BYTES, Settings
from lazyops.primitives.apply import Apply, Pick, is_pure
from lazyops.primitives.blockwise import Blockwise
from lazyops.primitives.gather import Gather
from lazyops.primitives.reduce import Reduce
from lazyops.primitives.repeat import Repeat
from lazyops.primitives.scan import Scan
from lazyops_scheduler.geometry.grids import overlap, whole
from lazyops_scheduler.kernels import INEXACT

_MOST_COMPARED_USES = 16
_MOST_HELD_PARTS = 32
_MOST_DEPTH = 20
"""The longest chain of operators. They pull from each other by calling, and are pickled by recursion."""


class Use(NamedTuple):
    """One evaluation of a node: within which program, seen through which view, under how many operators."""

    program: Hashable
    view: ViewParams | None
    depth: int


Uses = dict[Use, float]
"""The fraction of a node that each use takes."""


@dataclass
class Materialized:
    """The decisions for one graph."""

    stored: dict[Node, str] = field(default_factory=dict)
    """The nodes that are stored, each with the reason."""
    repeated: set[Node] = field(default_factory=set)
    """Nodes that are computed in more than one place."""
    levels: dict[Node, int] = field(default_factory=dict)
    """For each node, the length of the longest chain of costly nodes that ends in it."""

    def kernel_key(self, node: Node) -> Hashable:
        """Return what results must have in common to share a kernel: their domain, and the stages they wait for."""
        domain = node.inputs[0] if type(node) is Reduce and node in self.stored else node
        return domain.shape, self.levels[domain]


def _size(node: Node) -> int:
    return math.prod(node.extents)


def _upstream(order: Sequence[Node], levels: dict[Node, int]) -> tuple[dict[Node, float], dict[Node, int]]:
    """Fill in `levels`, and return two capped estimates of what computing each node again takes.

    The first is the additions for each element, and the second the number of nodes to fuse.
    """
    work: dict[Node, float] = {}
    nodes: dict[Node, int] = {}
    for node in order:
        level, below, count = 0, 0.0, 0
        for operand in node.inputs:
            level = max(level, levels[operand])
            below += work[operand] if _size(operand) * 2 >= _size(node) else 0
            count += nodes[operand]
        if node.costly:
            levels[node], work[node], nodes[node] = level + 1, 0, 1
            continue
        own: float = 0 if type(node) is View or not node.inputs else 4
        if type(node) is Elementwise:
            own = cost_model.op_cost(node.params.op, node.dtype, [operand.dtype for operand in node.inputs])
        levels[node], work[node], nodes[node] = level, min(own + below, 10**6), min(count + 1, len(nodes) + 1)
    return work, nodes


def _with_too_many_files(order: Sequence[Node], settings: Settings) -> set[Node]:
    """Return the small nodes at which to cut a kernel that would hold parts of very many files at once."""
    held: dict[Node, frozenset[Node]] = {}
    found: set[Node] = set()
    for node in order:
        leaf = node.inputs[0] if type(node) is View else node
        if type(leaf) is Source and leaf.params.reader.paths():
            held[node] = frozenset([node])
        elif held and type(node) is Elementwise and _size(node) <= settings.piece:
            held[node] = frozenset[Node]().union(*(held.get(operand, ()) for operand in node.inputs))
            if len(held[node]) > _MOST_HELD_PARTS:
                found.add(node)
                del held[node]
    return found


def small_parts(order: Sequence[Node], roots: Iterable[Node], is_costly: Callable[[Node], bool]) -> set[Node]:
    """Return the slices and selections that take a small part of a costly node that has no other use.

    If the node would otherwise be computed twice, these are stored in its place.
    """
    if not any(map(is_costly, order)):
        return set()
    taken = dict.fromkeys(roots, math.inf)

    def is_little_used(node: Node) -> bool:
        return not node.symbolic and 2 * taken.get(node, 0) <= _size(node)

    parts = []
    for node in reversed(order):
        selects = type(node) in (View, Gather, Repeat) and not node.symbolic
        for position, operand in enumerate(node.needs):
            if selects and not position:
                taken[operand] = taken.get(operand, 0) + _size(node)
                parts.append(node)
            elif node.costly or not is_little_used(node):
                taken[operand] = math.inf
    spared: set[Node] = set()
    for node in order:
        if (is_costly(node) or not spared.isdisjoint(node.inputs)) and is_little_used(node):
            spared.add(node)
    return {node for node in parts if node.inputs[0] in spared}


def materialized(
    order: Sequence[Node], outputs: Sequence[Node], counted: Sequence[Node], settings: Settings
) -> Materialized:
    """Walk a graph from its outputs, storing a node when that beats computing it for each of its uses."""
    chosen = Materialized()
    work, nodes = _upstream(order, chosen.levels)
    crowded = _with_too_many_files(order, settings)
    parts = small_parts(order, [*outputs, *counted], lambda node: node.costly and not node.is_fold)
    results = Counter(node.inputs[0] for node in order if type(node) is Pick)
    uses: dict[Node, Uses] = {}
    folded_along: dict[Node, set[tuple[int, ...]]] = {}
    for node in outputs:
        _add(uses, node, {Use(chosen.kernel_key(node), None, 0): 1.0})
    for node in counted:
        _add(uses, node, {Use(object(), None, 1): 1.0})

    def savings(node: Node, own: Uses, axes: Collection[tuple[int, ...]]) -> Iterator[Saving]:
        if type(node) is Apply:
            if results[node] > 1:
                yield Saving("one call makes several results")
            return
        if node in crowded:
            yield Saving("one kernel would have too many files open")
        if any(use.depth > _MOST_DEPTH for use in own):
            yield Saving("too many operations would pull from each other")
        if reason := node.reason_to_store():
            yield Saving(reason)
        if node.is_fold and _size(node) <= (settings.piece or _chunk_size(node.inputs[0])):
            yield Saving("it is a small reduction, which can share its sweep with others")
        if _may_differ(node, own, axes, settings) or (node in parts and max(len(own), len(axes)) > 1):
            yield Saving("it is used several times, and might not come out the same twice")
        if len(own) > 1:
            repeats = (sum(own.values()) - 1) * work[node] * _size(node) * cost_model.ADDITION
            yield Saving(
                f"it would be computed for {len(own)} uses", repeats + len(own) * nodes[node] * cost_model.NODE
            )

    for node in reversed(order):
        own, axes = uses.pop(node, {}), folded_along.pop(node, set())
        if type(node) is Pick and results[node.inputs[0]] > 1:
            continue
        decision = RECOMPUTE
        if node.inputs and (type(node) is not View or node in parts):
            nbytes = _size(node) * max(node.dtype.itemsize, ELEMENT_BYTES)
            decision = decide(nbytes, settings, *savings(node, own, axes))
        if decision.stores:
            chosen.stored[node] = decision.reason
            own = {Use(chosen.kernel_key(node) if type(node) is Reduce else node, None, 0): 1.0}
            axes = {node.params.axes} if type(node) is Reduce else set()
        elif len(own) > 1:
            chosen.repeated.add(node)
        _add_uses_of_inputs(node, own, uses, decision.stores, settings)
        for operand in node.inputs if axes else ():
            folded_along.setdefault(operand, set()).update(axes)
    return chosen


def _chunk_size(node: Node) -> int:
    return math.prod(cuts.widest for cuts in node.grid if cuts)


def _may_differ(node: Node, uses: Uses, folded_along: Collection[tuple[int, ...]], settings: Settings) -> bool:
    """Return whether some element of a node would be computed twice, by rounding or a function that may vary."""
    if not node.costly:  # Workers with different CPUs round transcendentals differently.
        return not settings.alike and len(uses) > 1 and type(node) is Elementwise and node.params.op in INEXACT
    is_call = type(node) is Blockwise
    if len(folded_along) > 1 and not (is_call and is_pure(node.params.function.value)):
        return True  # Reductions along different axes have kernels of their own.
    return len(uses) > 1 and not (is_call and _share_no_chunk(node, uses))


def _share_no_chunk(node: Node, uses: Uses) -> bool:
    """Return whether the uses of a block function's result are slices that each have calls of their own."""
    views = [use.view for use in uses if use.view is not None and use.depth <= _MOST_DEPTH]
    if not len(views) == len(uses) <= _MOST_COMPARED_USES:
        return False
    cells = []
    for view in views:
        spans = view.strided().hull(whole(dims.static(tuple(axis.length for axis in view.axes))))
        pairs = zip(node.params.grid, spans, strict=True)
        cells.append([range(cuts.locate(span[0]), cuts.locate(span[-1]) + 1) for cuts, span in pairs])
    return not any(all(map(overlap, one, other)) for one, other in itertools.combinations(cells, 2))


def _add_uses_of_inputs(node: Node, own: Uses, uses: dict[Node, Uses], stored: bool, settings: Settings) -> None:
    if type(node) is Elementwise or (type(node) is Reduce and stored):
        for operand in node.inputs:
            if operand.inputs:
                _add(uses, operand, own if operand.shape or not node.shape else _as_operator(own, operand))
    elif isinstance(node, View):
        (operand,) = node.inputs
        fraction = _size(node) / max(_size(operand), 1)
        seen = {
            use._replace(view=use.view.after(node.params) if use.view else node.params): min(share * fraction, 1.0)
            for use, share in own.items()
        }
        _add(uses, operand, seen if fraction <= 1 else _as_operator(seen, node))
    else:
        # A scan of several segments goes through its input twice.
        readings = 2 if type(node) is Scan and _size(node) > settings.piece else 1
        for position, operand in enumerate(node.inputs):
            if operand.inputs:
                for reading in range(readings):
                    _add(uses, operand, _as_operator(own, (node, position, reading)))


def _as_operator(uses: Uses, owner: Hashable) -> Uses:
    """Return the uses of a node that is computed by a program of its own for each use of its consumer."""
    return {Use((owner, hash(use)), None, use.depth + 1): share for use, share in uses.items()}


def _add(uses: dict[Node, Uses], node: Node, more: Uses) -> None:
    known = uses.get(node)
    uses[node] = more if known is None or known is more else known | more


def _is_small_slice_of_decoded(node: Node) -> bool:
    """Return whether a node is a small slice of a source that decodes. A sweep serves those better than one kernel."""
    if type(node) is not View or type(source := node.inputs[0]) is not Source:
        return False
    return bool(source.params.reader.decodes) and 2 * _size(node) < _size(source)


def related(members: Sequence[Node], ties: Mapping[int, Iterable[Node]], stored: Container[Node]) -> list[list[int]]:
    """Split the members of a kernel into sets, by position, that have some array in common or are tied to one."""
    leaders = list(range(len(members)))

    def leader(member: int) -> int:
        while leaders[member] != member:
            leaders[member] = leaders[leaders[member]]
            member = leaders[member]
        return member

    owners: dict[Node, int] = {}
    for member, root in enumerate(members):
        pending = [root, *ties.get(member, ())]
        while pending:
            node = pending.pop()
            if node in owners:
                leaders[leader(member)] = leader(owners[node])
            elif node.shape and (node.inputs or isinstance(node, Source)):
                owners[node] = member
                pending += () if node in stored or _is_small_slice_of_decoded(node) else node.inputs
    sets: dict[int, list[int]] = {}
    for member in range(len(members)):
        sets.setdefault(leader(member), []).append(member)
    return list(sets.values())
