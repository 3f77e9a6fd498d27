"""The graphs that some calls built in the first version of the draft format, whose signatures digest them."""

from __future__ import annotations

from collections.abc import Callable
from weakref import WeakKeyDictionary

from lazyops.ir.config import setting
from lazyops.ir.node import Node
from lazyops.ir.walk import rebuilt, replace, topological

_FORMER: WeakKeyDictionary[Node, Callable[[], Node]] = WeakKeyDictionary()


def signed_as(node: Node, former: Callable[[], Node]) -> Node:
    """Return a node, noting what builds its former graph. That must not hold the node, or neither would be freed."""
    _FORMER[node] = former
    return node


def wants_first_xarray_graphs() -> bool:
    """Return whether xarray is to build its former graphs, which take many calls and so cannot be noted on a node."""
    return bool(setting("first-xarray-graphs"))


def as_signed(root: Node) -> Node:
    """Return a graph with the former graph in the place of each node that has one. It is not to be computed."""
    order = topological([root])
    if not any(node in _FORMER for node in order):
        return root
    done: dict[Node, Node] = {}
    for node in order:
        done[node] = replace([_FORMER[node]()], done)[0] if node in _FORMER else rebuilt(node, done)
    return done[root]
