"""Optimising a symbolic graph once, for every size that it is later bound to.

Binding gives two graphs. The user's array is the graph as written, which keeps its checks, chunks and gradients. The
optimised one is bound beside it and remembered, and `optimize` hands it over instead of running the passes.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lazyops.ir.marks import Deferred, Mark, Rechunk, Require
from lazyops.ir.node import Node
from lazyops.ir.rewrite import Forms, replace, rewrite
from lazyops.ir.walk import topological
from lazyops.passes import pipeline
from lazyops.passes.binding import Binding
from lazyops.primitives.sort import Sort


class Template:
    """Symbolic graphs that are bound again and again."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.roots = roots

    @functools.cached_property
    def _optimized(self) -> list[Node]:
        order = topological(self.roots)
        # The graph as written makes the checks. Only a composition that waits for its shapes can still read chunks.
        dropped = (Require,) if Deferred in map(type, order) else (Require, Rechunk)

        def drop_checks(node: Node, forms: Forms) -> Node | None:
            return forms[node.inputs[0]] if isinstance(node, dropped) else None

        return pipeline.optimize(rewrite(order, drop_checks).of(self.roots), for_reuse=True)

    def bind(self, binding: Binding) -> list[Node]:
        """Return the roots with their placeholders and symbols replaced, and checked."""
        arrays, values = binding
        results = replace(self.roots, arrays, values)
        ready = {held: pipeline.prepared(array) if array.inputs else array for held, array in arrays.items()}
        settled = {held: array for held, array in ready.items() if array is not None}
        # An argument that is an expression needs optimising itself, and so does whatever is empty or counted.
        if len(settled) == len(arrays) and not any(n.symbolic or 0 in n.shape for n in _nodes_above(results, arrays)):
            optimized = replace(self._optimized, settled, values)
            if all(map(_plannable, _nodes_above(optimized, settled))):
                pipeline.remember(results, optimized)
        return results


def _nodes_above(roots: Sequence[Node], arrays: dict[Node, Node]) -> list[Node]:
    """Return the nodes of some graphs down to the arrays that they were bound to."""
    given = set(arrays.values())
    return topological(roots, lambda node: node not in given)


def _plannable(node: Node) -> bool:
    """Return whether a node is in the planner's form. A deferred composition may have brought in one that is not."""
    if isinstance(node, Sort):
        return node.params.axis == node.ndim - 1 and not node.params.descending
    return not (isinstance(node, Mark) or node.symbolic or 0 in node.shape)
