"""Filling in data-dependent lengths once they have been counted."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from lazyops.ir import dims
from lazyops.ir.dims import Atom, Dim
from lazyops.ir.errors import LazyopsError
from lazyops.ir.leaves import INDEX
from lazyops.ir.marks import Require
from lazyops.ir.node import Length, Node
from lazyops.ir.rewrite import Forms, rewrite
from lazyops.ir.view import View, ViewParams
from lazyops.ir.walk import remade, topological
from lazyops.primitives import build
from lazyops.primitives.repeat import Repeat, Tally
from lazyops.primitives.reshape import Reshape, ReshapeParams

_LEAST_ROW = 16
"""The fewest elements of a mask that are worth summing as a row."""


def countable(roots: Sequence[Node]) -> list[Node]:
    """Return the masks and repeat counts that decide a length and wait for nothing themselves."""
    found: dict[Node, None] = {}
    for node in topological(roots, lambda node: node.symbolic):
        counts = node.inputs[1:] if isinstance(node, Repeat) and node.pending() else node.needs[len(node.inputs) :]
        found.update(dict.fromkeys(vector for vector in counts if not vector.symbolic))
    return list(found)


def gathering(roots: Sequence[Node]) -> set[Node]:
    """Return the masks and repeat counts by which something is gathered. Of the others only the sum is needed."""
    return {node.inputs[1] for node in topological(roots, lambda node: node.symbolic) if isinstance(node, Repeat)}


def by_rows(vector: Node, longest: int) -> tuple[Node, int]:
    """Return a flattened mask as the sums of its rows, and their length, so that it is counted in any order.

    A row is as many of the last axes as have at most `longest` elements. Any other vector is returned as it is.
    """
    if type(vector) is not Reshape or vector.dtype.kind != "b" or not _LEAST_ROW <= longest < vector.extents[0]:
        return vector, 1
    (mask,) = vector.inputs
    first = next(axis for axis in range(mask.ndim + 1) if math.prod(mask.extents[axis:]) <= longest)
    if (row := math.prod(mask.extents[first:])) < _LEAST_ROW:
        return vector, 1
    sums = build.reduce("index", "sum", build.cast(mask, INDEX), range(first, mask.ndim), INDEX)
    return build.reshape("index", sums, (sums.size,)), row


def with_counts(
    roots: Sequence[Node], tallies: Mapping[Node, Tally], kept: Mapping[Node, Node], supposed: bool
) -> list[Node]:
    """Return the roots with counted lengths filled in and checked, and with `kept` nodes replaced.

    If the tallies are only `supposed`, to size a plan that will not run, lengths that disagree are let through.
    """
    lengths: dict[Atom, Dim] = {Length(counts): tally.made.length for counts, tally in tallies.items()}

    def fill_in_count(node: Node, forms: Forms) -> Node | None:
        if isinstance(node, Repeat) and node.pending() and node.inputs[1] in tallies:
            return remade(node, tuple(forms.of(node.inputs)), node.params._replace(tally=tallies[node.inputs[1]]))
        return _supposing(node, forms, lengths) if supposed else None

    order = topological(roots, lambda node: node not in kept)
    return rewrite(order, fill_in_count, given=kept, lengths=lengths).of(roots)


def _supposing(node: Node, forms: Forms, lengths: Mapping[Atom, Dim]) -> Node | None:
    """Return a form of a reshape or a check that lets supposed lengths through, although they do not fit it."""
    if isinstance(node, Reshape):
        shape = tuple(dims.substitute(length, lengths.get) for length in node.shape)
        operand = forms[node.inputs[0]]
        if dims.is_static(shape + operand.shape) and operand.size != dims.product(shape):
            flat = Reshape.make((operand,), ReshapeParams((operand.size,)))
            resized = View.make((flat,), ViewParams.identity((dims.product(shape),)))
            return Reshape.intern((resized,), ReshapeParams(shape))
    elif isinstance(node, Require):
        try:
            return forms.rebuilt(node, lengths)
        except LazyopsError:
            return forms[node.inputs[0]]
    return None
