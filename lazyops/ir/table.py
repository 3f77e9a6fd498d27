"""Graphs as flat tables, so that pickling does not recurse."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lazyops.ir import dims
from lazyops.ir.dims import Atom, Dim
from lazyops.ir.node import Length, Node, map_dims
from lazyops.ir.walk import topological

Row = tuple[type[Node], tuple[int, ...], Any, str | None]


@dataclass(frozen=True)
class RowLength(Atom):
    """A counted length whose counts are a row of the table."""

    row: int


def to_table(root: Node) -> list[Row]:
    """Return one row for each node, the root last. Rows refer to each other by number."""
    order = topological([root])
    numbers = {node: number for number, node in enumerate(order)}

    def lookup(atom: Atom) -> Dim | None:
        return dims.from_atom(RowLength(numbers[atom.counts])) if isinstance(atom, Length) else None

    return [
        (
            type(node),
            tuple([numbers[operand] for operand in node.inputs]),
            _params(type(node), node.params, lookup),
            node.origin,
        )
        for node in order
    ]


def from_table(rows: list[Row]) -> Node:
    """Return the root of the graph that a table describes."""
    nodes: list[Node] = []

    def lookup(atom: Atom) -> Dim | None:
        return dims.from_atom(Length(nodes[atom.row])) if isinstance(atom, RowLength) else None

    for kind, inputs, params, origin in rows:
        nodes.append(kind.intern(tuple([nodes[number] for number in inputs]), _params(kind, params, lookup)))
        nodes[-1].origin = origin
    return nodes[-1]


def _params(kind: type[Node], params: Any, lookup: dims.Lookup) -> Any:
    return map_dims(params, lambda dim: dims.substitute(dim, lookup)) if kind.holds_dims else params
