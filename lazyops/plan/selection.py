"""Finding the elements of given ranks in a long line by radix selection.

Each value becomes an integer key with the same order. One sweep counts the keys by their leading digit, which tells the
digit of each wanted key. The next sweep counts the following digit, among the keys that begin as a wanted one does, and
so on. Only the counts are ever held, and no distribution of values can add a sweep.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lazyops.ir import build
from lazyops.ir.compute import Scan, ScanParams
from lazyops.ir.groups import GroupParams, GroupReduce
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ir.ranks import Reinterpret, Select, SelectParams
from lazyops.ir.walk import rebuilt, topological
from lazyops.ops.promotion import FLOAT64
from lazyops.ops.terms import Term, call, where
from lazyops.passes.pipeline import optimize
from lazyops.passes.ranks import MOST_RANKS
from lazyops.plan.settings import Settings
from lazyops_scheduler.operators.sort import at_places
from lazyops_scheduler.program import DType

_OP = "quantile"
_LABEL = np.dtype(np.int32)
_NARROWEST_DIGIT, _WIDEST_DIGIT = 8, 22
_TABLE_SHARE = 0.4
"""The part of a task's memory that the counts may take. It also holds a block, and the finished counts are kept."""


def with_selections(roots: Sequence[Node], settings: Settings) -> list[Node]:
    """Return optimised graphs with the same values and no `Select`."""
    order = topological(roots)
    if Select not in map(type, order):
        return list(roots)
    done: dict[Node, Node] = {}
    for node in order:
        done[node] = rebuilt(node, done)
        if type(node) is Select:
            done[node] = _written_out(done[node], settings)
    return optimize([done[root] for root in roots])


def digit_widths(bits: int, ranks: int, cells: int) -> list[int]:
    """Return the fewest digits, the leading one first, for which a sweep counts in at most `cells` cells."""

    def widest(tables: int) -> int:
        return min(max((cells // tables).bit_length() - 1, _NARROWEST_DIGIT), _WIDEST_DIGIT)

    # The first digit has one table for all the ranks, so it can be wider than the others.
    later = max(-(-(bits - widest(1)) // widest(ranks)), 0)
    first = max(-(-bits // (later + 1)), bits - later * widest(ranks))
    return [first, *((bits - first + turn) // later for turn in range(later))]


def _written_out(node: Node, settings: Settings) -> Node:
    x, places, *weights = node.inputs
    axes, count = node.params.axes, node.extents[-1]
    length = math.prod(x.extents[axis] for axis in axes)
    if length <= max(settings.piece or math.prod(cuts.widest for cuts in x.grid if cuts), 1 << _NARROWEST_DIGIT):
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        shape = (*places.shape[:-1], length)
        lines = [build.reshape(_OP, build.permute(each, (*kept, *axes)), shape) for each in (x, *weights)]
        return build.apply(_OP, at_places, [places, *lines], [1] * len(node.inputs), [((count,), x.dtype)], 4)[0]
    if count > MOST_RANKS:
        parts = [build.slice_axis(places, node.ndim - 1, at, at + MOST_RANKS) for at in range(0, count, MOST_RANKS)]
        selections = [Select.intern((x, part, *weights), SelectParams(axes)) for part in parts]
        return build.concat(_OP, [_written_out(part, settings) for part in selections], node.ndim - 1)
    counter = FLOAT64 if places.dtype.kind == "f" else np.dtype(np.uint32) if length < 2**32 else INDEX
    cell_bytes = counter.itemsize * (2 if counter.kind == "f" else 1)
    cells = min(int(settings.share * _TABLE_SHARE) // (cell_bytes * math.prod(node.extents[:-1])), length)
    widths = digit_widths(8 * x.dtype.itemsize, count, cells)
    return _from_keys(_select_keys(_to_keys(x), Term(places), weights, axes, widths, counter), x.dtype)


def _take_along(x: Node, places: Node) -> Node:
    """Index, for each line, the axis of x that is the last of `places`."""
    others = [
        build.expand(build.iota(length, x.device), [at for at in range(places.ndim) if at != axis])
        for axis, length in enumerate(places.shape[:-1])
    ]
    return build.gather(_OP, x, [*others, places], 0)


def _to_keys(x: Node) -> Term:
    """Return integers that are ordered as the values are, with NaN and NaT last."""
    if x.dtype.kind in "biu":
        return _cast(Term(x), np.dtype(np.uint8) if x.dtype.kind == "b" else x.dtype)
    signed = np.dtype(f"i{x.dtype.itemsize}")
    bits = Term(Reinterpret.intern((x,), (signed,)))
    if x.dtype.kind != "f":
        return bits - 1  # NaT is the least integer, and wraps round.
    most, infinity = np.iinfo(signed).max, int(np.asarray(np.inf, x.dtype).view(signed))
    return where(call("bitwise_and", bits, most) > infinity, most, _mirror_negatives(bits))


def _mirror_negatives(bits: Term) -> Term:
    return where(bits < 0, call("bitwise_xor", bits, np.iinfo(bits.node.dtype).max), bits)


def _from_keys(keys: Term, dtype: DType) -> Node:
    if dtype.kind in "biu":
        return build.cast(keys.node, dtype)
    if dtype.kind != "f":
        return Reinterpret.intern(((keys + 1).node,), (dtype,))
    return Reinterpret.intern((_mirror_negatives(keys).node,), (dtype,))


def _cast(term: Term, dtype: DType) -> Term:
    return Term(build.cast(term.node, dtype))


def _select_keys(
    keys: Term, places: Term, weights: Sequence[Node], axes: tuple[int, ...], widths: Sequence[int], counter: DType
) -> Term:
    """Return the keys at some places, found a digit at a time."""
    dtype, last = keys.node.dtype, places.node.ndim - 1
    by_share = places.node.dtype.kind == "f"

    def counted(labels: Term, tables: int, width: int) -> Term:
        """Return, for each line, tables of the count or the weight of each digit."""
        labels = where(Term(weights[0]), labels, -1) if weights and not by_share else labels
        params = GroupParams("sum" if by_share else "size", False, axes, tables << width, counter)
        counts = GroupReduce.intern((labels.node, *(weights if by_share else ())), params)
        shape = (*places.node.shape[:-1], tables, 1 << width)
        return Term(build.reshape(_OP, build.move_axis(counts, axes[0], last), shape))

    shift = 8 * dtype.itemsize - widths[0]
    offset = 1 << (widths[0] - 1) if dtype.kind == "i" else 0
    counts = counted(_cast(call("bitwise_right_shift", keys, shift), _LABEL) + offset, 1, widths[0])
    total = _over_digits("sum", counts) if by_share else None
    below = Term(build.constant(0, FLOAT64 if by_share else INDEX, keys.node.device))
    digit, below = _narrowed(counts, below, places, total)
    found = _cast(digit - offset, dtype)

    for width in widths[1:]:
        so_far, shift = call("bitwise_right_shift", keys, shift), shift - width
        digits = _cast(call("bitwise_and", call("bitwise_right_shift", keys, shift), (1 << width) - 1), _LABEL)
        # Places whose digits agree so far share the table of the first of them.
        table = Term(build.constant(-1 << width, _LABEL, keys.node.device))
        for place in reversed(range(places.node.extents[-1])):
            wanted = Term(build.expand(build.index(found.node, (..., place)), axes))
            table = where(call("equal", so_far, wanted), place << width, table)
        same = call("equal", Term(build.expand(found.node, [last + 1])), Term(build.expand(found.node, [last])))
        firsts = build.reduce(_OP, "argmax", same.node, [last + 1], INDEX)
        counts = Term(_take_along(counted(table + digits, places.node.extents[-1], width).node, firsts))
        digit, below = _narrowed(counts, below, places, total)
        found = call("bitwise_or", call("bitwise_left_shift", found, width), _cast(digit, dtype))
    return found


def _over_digits(kind: str, term: Term) -> Term:
    return Term(build.reduce(_OP, kind, term.node, [term.node.ndim - 1], term.node.dtype))


def _narrowed(counts: Term, below: Term, places: Term, total: Term | None) -> tuple[Term, Term]:
    """Return each place's next digit, and how much then lies below it. With a `total`, places are shares of it."""

    def column(term: Term) -> Term:
        return Term(build.expand(term.node, [term.node.ndim]))

    axis, dtype = counts.node.ndim - 1, below.node.dtype
    digits = Term(build.iota(counts.node.shape[-1], counts.node.device))
    reached = _cast(Term(Scan.intern((counts.node,), ScanParams("sum", axis))), dtype) + column(below)
    if total is None:
        short = call("less_equal", reached, column(places))
    else:
        # An element without weight is never the answer. Rounding can leave the last that has one short of its share.
        short = call(
            "logical_or", _cast(reached / column(total), places.node.dtype) < column(places), call("equal", counts, 0)
        )
    last_used = _over_digits("max", where(counts > 0, digits, 0))
    digit = _over_digits("min", where(short, column(last_used), digits))
    return digit, below + _over_digits("sum", where(digits < column(digit), _cast(counts, dtype), 0))
