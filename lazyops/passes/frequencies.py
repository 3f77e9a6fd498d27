"""Counting the values of a narrow array first, so that what labels and weighs them is computed once for each value.

Every histogram of one 16-bit image is then the same count of 65,536 cells, whatever its bins and weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lazyops.ir.elementwise import Elementwise, can_overflow, can_raise
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ir.rewrite import rewrite
from lazyops.ir.walk import topological
from lazyops.ops.promotion import FLOAT64
from lazyops.ops.terms import Term, where
from lazyops.primitives import build
from lazyops.primitives.bin import Bin
from lazyops.primitives.group_reduce import GroupParams, GroupReduce
from lazyops.primitives.reinterpret import Reinterpret, ReinterpretParams

_LEAST_REPEATS = 64
"""The array needs this many elements for each value of its dtype, so that the tables cost little beside the count."""


def count_values_first(node: Node) -> Node:
    """Rewrite a count or a sum by label, if its labels and values are functions of one array of up to 16 bits."""
    if node.symbolic or node.params.kind not in ("size", "sum") or node.ndim != 1:
        return node
    ops, sources = _pointwise(node.inputs)
    if len(sources) != 1 or node.dtype.kind not in "iuf":
        return node
    (x,) = sources
    possible = 256**x.dtype.itemsize
    if x.dtype.kind not in "iu" or x.dtype.itemsize > 2 or math.prod(x.extents) < _LEAST_REPEATS * possible:
        return node
    if node.inputs == (x,) and x.dtype.kind == "u":
        return node

    keys, table = x, build.cast(build.iota(possible, x.device), np.dtype(f"u{x.dtype.itemsize}"))
    if x.dtype.kind == "i":
        keys = Reinterpret.intern((x,), ReinterpretParams(table.dtype))
        table = Reinterpret.intern((table,), ReinterpretParams(x.dtype))
    counts = Term(GroupReduce.intern((keys,), GroupParams("size", False, node.params.axes, possible, INDEX)))
    labels, *values = rewrite(ops, given={x: table}).of(node.inputs)
    wide = FLOAT64 if node.dtype.kind == "f" else node.dtype
    totals = Term(build.cast(counts.node, wide))
    totals = totals * Term(build.cast(values[0], wide)) if values else totals
    # A value that does not occur must not raise for its label, nor add its infinity.
    occurring = where(counts > 0, Term(build.as_index(labels)), -1)
    params = GroupParams("sum", node.params.skips_nan, (0,), node.params.size, node.dtype)
    return GroupReduce.intern((occurring.node, totals.node), params)


def _pointwise(roots: Sequence[Node]) -> tuple[list[Node], set[Node]]:
    """Return the ops under roots that a table can stand for, inputs first, and the arrays that they start from."""
    ops: list[Node] = []
    reached = set(roots)
    for node in reversed(topological(roots, _can_tabulate)):
        if node in reached and _can_tabulate(node):
            ops.append(node)
            reached.update(x for x in (node.inputs[:1] if type(node) is Bin else node.inputs) if x.shape)
    return ops[::-1], reached.difference(ops)


def _can_tabulate(node: Node) -> bool:
    if type(node) is not Elementwise:
        return type(node) is Bin
    # The last bits of a transcendental could differ between the table and the array, whose extremes may be edges.
    return not (can_raise(node) or can_overflow(node) or node.depends_on_rounding())
