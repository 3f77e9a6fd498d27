"""The optimiser. Common subexpressions need no pass, as nodes are hash-consed, and views merge as they are built."""

from __future__ import annotations

from collections.abc import Sequence

from lazyops.ir.node import Node
from lazyops.ir.walk import rebuilt, topological
from lazyops.passes.canonical import drop_empties, drop_marks, sort_ascending
from lazyops.passes.constants import fold_constants
from lazyops.passes.identities import drop_identities
from lazyops.passes.slices import push_down_slices
from lazyops.passes.unroll import unroll_short_reductions

RULES = (drop_marks, drop_empties, sort_ascending, fold_constants, drop_identities, unroll_short_reductions)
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


PASSES = (simplify, push_down_slices)


def optimize(roots: Sequence[Node]) -> list[Node]:
    """Return graphs with the same values, in the form that the planner takes."""
    result = list(roots)
    for run in PASSES:
        result = run(result)
    return result
