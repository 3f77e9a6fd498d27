"""The optimiser. Common subexpressions need no pass, as nodes are hash-consed, and views merge as they are built."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary, WeakSet

from lazyops.ir.node import Node
from lazyops.ir.walk import rebuilt, topological
from lazyops.passes.canonical import drop_empties, drop_marks, sort_ascending
from lazyops.passes.constants import fold_constants
from lazyops.passes.frequencies import count_values_first
from lazyops.passes.identities import drop_identities
from lazyops.passes.masks import fold_under_masks
from lazyops.passes.outer_indexing import split_outer_indexing
from lazyops.passes.ranks import rank_in_place, select_from_sorts
from lazyops.passes.reshapes import fold_before_reshaping
from lazyops.passes.slices import push_down_slices
from lazyops.passes.unroll import unroll_short_reductions
from lazyops.passes.windows import slide_window_reductions

RULES = (
    drop_marks,
    drop_empties,
    sort_ascending,
    fold_constants,
    drop_identities,
    unroll_short_reductions,
    slide_window_reductions,
    rank_in_place,
    count_values_first,
    split_outer_indexing,
)
"""Each takes a node whose inputs are already simplified, and returns an equal one."""


def simplify(roots: Sequence[Node]) -> list[Node]:
    """Apply the rules to every node, inputs first."""
    done: dict[Node, Node] = {}
    for node in topological(roots):
        result = rebuilt(node, done) if done and node.needs else node
        for rule in RULES:
            result = rule(result)
        if result is not node:
            done[node] = result
    return [done.get(root, root) for root in roots]


PASSES = (select_from_sorts, fold_under_masks, fold_before_reshaping, simplify, push_down_slices)


_PREPARED: WeakKeyDictionary[Node, Node | None] = WeakKeyDictionary()
"""Optimised forms that are known in advance. None is the node itself, which as a value would never be freed."""
_REUSED: WeakSet[Node] = WeakSet()


def remember(roots: Sequence[Node], optimized: Sequence[Node]) -> None:
    """Record the optimised forms of the results of a `function`."""
    for root, result in zip(roots, optimized, strict=True):
        _PREPARED[root] = None if result is root else result
        _REUSED.add(result)


def prepared(root: Node) -> Node | None:
    """Return a graph's optimised form, if it has been recorded."""
    return _PREPARED[root] or root if root in _PREPARED else None


def is_reused(optimized: Sequence[Node]) -> bool:
    """Return whether graphs came from a `function`, whose kernels will serve other sizes too."""
    return bool(optimized) and all(root in _REUSED for root in optimized)


def optimize(roots: Sequence[Node], for_reuse: bool = False) -> list[Node]:
    """Return graphs with the same values, in the form that the planner takes.

    A form that is kept `for_reuse` does not depend on the values that an index array has now.
    """
    if all(root in _PREPARED for root in roots):
        return [_PREPARED[root] or root for root in roots]
    result = list(roots)
    for run in PASSES:
        result = result if for_reuse and run is fold_under_masks else run(result)
    return result
