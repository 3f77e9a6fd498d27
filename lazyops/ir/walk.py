"""Visiting and rebuilding graphs of any depth, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lazyops.ir import dims
from lazyops.ir.dims import Atom, Dim
from lazyops.ir.node import Length, Node, map_dims


def topological(roots: Iterable[Node], enter: Callable[[Node], bool] | None = None) -> list[Node]:
    """Return the nodes that the roots need, each after its own needs. `enter` can keep the walk out of a node's."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node in seen:
                continue
            seen.add(node)
            if node.needs and (enter is None or enter(node)):
                path.append(node)
                pending.append(iter(node.needs))
                break
            order.append(node)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def remade(node: Node, inputs: tuple[Node, ...], params: Any) -> Node:
    """Return the same operation on other inputs or parameters, still credited to the user's line."""
    if inputs == node.inputs and params is node.params:
        return node
    result = node.make(inputs, params)
    if node.origin is not None and type(result) is type(node):
        result.origin = node.origin
    return result


def carried_params(node: Node, done: Mapping[Node, Node], values: Mapping[Atom, Dim] | None = None) -> Any:
    """Return a node's parameters with `values` filled in, and other counted lengths following their rebuilt nodes."""
    if not (node.symbolic and node.holds_dims):
        return node.params

    def lookup(atom: Atom) -> Dim | None:
        if values and atom in values:
            return values[atom]
        return dims.from_atom(Length(done.get(atom.counts, atom.counts))) if isinstance(atom, Length) else None

    return map_dims(node.params, lambda dim: dims.substitute(dim, lookup))


def rebuilt(node: Node, done: Mapping[Node, Node], values: Mapping[Atom, Dim] | None = None) -> Node:
    """Return the node over the replacements of its needs, checked again."""
    return remade(
        node, tuple([done.get(operand, operand) for operand in node.inputs]), carried_params(node, done, values)
    )


def replace(
    roots: Sequence[Node], replacements: Mapping[Node, Node], values: Mapping[Atom, Dim] | None = None
) -> list[Node]:
    """Return the roots with some nodes replaced and some unknown lengths filled in."""
    done = dict(replacements)
    for node in topological(roots, lambda node: node not in replacements):
        if node not in done:
            done[node] = rebuilt(node, done, values)
    return [done[root] for root in roots]
