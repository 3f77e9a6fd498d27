"""Finding the elements of given ranks in a long line by radix selection.

Each value becomes an integer key with the same order. One sweep counts the keys by their leading digit, which tells the
digit of each wanted key. The next sweep counts the following digit, among the keys that begin as a wanted one does, and
so on. Only the counts are ever held, and no distribution of values can add a sweep.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence

import numpy as np

from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ir.rewrite import Forms, rewrite
from lazyops.ir.walk import topological
from lazyops.ops.promotion import FLOAT64
from lazyops.ops.terms import Term, call, where
from lazyops.passes.pipeline import optimize
from lazyops.passes.ranks import MOST_RANKS
from lazyops.plan.outline import Outline
from lazyops.plan.settings import Settings
from lazyops.primitives import build
from lazyops.primitives.group_reduce import GroupParams, GroupReduce
from lazyops.primitives.reinterpret import Reinterpret, ReinterpretParams
from lazyops.primitives.select import Select, SelectParams
from lazyops_scheduler.operators.ordering.selection import NextDigit, at_places, first_digit_offset
from lazyops_scheduler.program import DType

_OP = "quantile"
_LABEL = np.dtype(np.int32)
_NARROWEST_DIGIT, _WIDEST_DIGIT = 8, 22
_SEARCH_BYTES = 48
"""What `NextDigit` holds for each place and each value of half a digit."""
_TABLE_SHARE = 0.4
"""The part of a task's memory that the counts may take. It also holds a block, and the finished counts are kept."""


def select_ranks(outline: Outline) -> Outline:
    """Rewrite the request so that a few ranks of a long axis are found by counting, with no sort."""
    order = topological(outline.request.roots)
    if Select not in map(type, order):
        return outline
    # Selections with as many others under them cannot depend on each other, so those of one array share their sweeps.
    depths: dict[Node, int] = {}
    for node in order:
        depths[node] = max((depths[needed] for needed in node.needs), default=0) + (type(node) is Select)
    alike: dict[Hashable, list[Node]] = {}
    for node in order:
        if type(node) is Select:
            x, places, *weights = node.inputs
            alike.setdefault((depths[node], x, places.dtype, *weights, node.params), []).append(node)
    together = {members[0]: members for members in alike.values()}
    found: dict[Node, Node] = {}

    def select_by_digits(node: Node, forms: Forms) -> Node | None:
        if members := together.get(node):
            found.update(
                zip(members, _found_together(list(map(forms.rebuilt, members)), outline.settings), strict=True)
            )
        return found.get(node)

    order.sort(key=lambda node: (depths[node], type(node) is not Select))
    # Optimising again may find that, now that slices have moved, another sort is used for only a few ranks.
    return select_ranks(outline.with_roots(optimize(rewrite(order, select_by_digits).of(outline.request.roots))))


def _found_together(selections: Sequence[Node], settings: Settings) -> list[Node]:
    """Return the results of several selections from one array, as slices of a single selection."""
    first = selections[0]
    (x, _, *weights), last = first.inputs, first.ndim - 1
    places = build.concat(_OP, [each.inputs[1] for each in selections], last)
    found = _expanded(Select.intern((x, places, *weights), first.params), settings)
    ends = itertools.accumulate((each.extents[-1] for each in selections), initial=0)
    return [build.slice_axis(found, last, start, stop) for start, stop in itertools.pairwise(ends)]


def digit_widths(bits: int, ranks: int, cells: int) -> list[int]:
    """Return the fewest digits, the leading one first, for which a sweep counts in at most `cells` cells."""

    def widest(tables: int) -> int:
        return min(max((cells // tables).bit_length() - 1, _NARROWEST_DIGIT), _WIDEST_DIGIT)

    # The first digit has one table for all the ranks, so it can be wider than the others.
    later = max(-(-(bits - widest(1)) // widest(ranks)), 0)
    first = max(-(-bits // (later + 1)), bits - later * widest(ranks))
    return [first, *((bits - first + turn) // later for turn in range(later))]


def _expanded(node: Node, settings: Settings) -> Node:
    """Return a `Select` in terms of other primitives: one call for a short line, and sweeps of counting otherwise."""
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
        return build.concat(_OP, [_expanded(part, settings) for part in selections], node.ndim - 1)
    counter: DType = np.dtype(np.uint32) if length < 2**32 else INDEX
    if places.dtype.kind == "f":  # The places are shares of a total weight, so weights are summed.
        counter = FLOAT64
    cell_bytes = counter.itemsize * (2 if counter.kind == "f" else 1)
    cells = min(int(settings.share * _TABLE_SHARE) // (cell_bytes * math.prod(node.extents[:-1])), length)
    widths = digit_widths(8 * x.dtype.itemsize, count, cells)
    return _from_keys(_select_keys(node, widths, counter), x.dtype)


def _key_dtype(dtype: DType) -> DType:
    return np.dtype(f"{'u' if dtype.kind in 'bu' else 'i'}{dtype.itemsize}")


def _to_keys(x: Node, sweep: int) -> Term:
    """Return integers that are ordered as the values are, with NaN and NaT last."""
    bits = Term(Reinterpret.intern((x,), ReinterpretParams(_key_dtype(x.dtype), sweep)))
    if x.dtype.kind in "biu":
        return bits
    if x.dtype.kind != "f":
        return bits - 1  # NaT is the least integer, and wraps round.
    most, infinity = np.iinfo(bits.node.dtype).max, int(np.asarray(np.inf, x.dtype).view(bits.node.dtype))
    return where(call("bitwise_and", bits, most) > infinity, most, _mirror_negatives(bits))


def _mirror_negatives(bits: Term) -> Term:
    return where(bits < 0, call("bitwise_xor", bits, np.iinfo(bits.node.dtype).max), bits)


def _from_keys(keys: Term, dtype: DType) -> Node:
    if dtype.kind in "biu":
        return build.cast(keys.node, dtype)
    bits = _mirror_negatives(keys) if dtype.kind == "f" else keys + 1
    return Reinterpret.intern((bits.node,), ReinterpretParams(dtype))


def _cast(term: Term, dtype: DType) -> Term:
    return Term(build.cast(term.node, dtype))


def _select_keys(node: Node, widths: Sequence[int], counter: DType) -> Term:
    """Return the keys at a selection's places, found a digit at a time."""
    (x, places, *weights), axes, count = node.inputs, node.params.axes, node.extents[-1]
    by_share, dtype = places.dtype.kind == "f", _key_dtype(x.dtype)
    amount = FLOAT64 if by_share else INDEX
    results = [((count,), dtype), ((count,), amount), ((1,), amount)]
    known: list[Node] = []
    shift = 8 * dtype.itemsize
    for sweep, width in enumerate(widths):
        shift -= width
        leading = call("bitwise_right_shift", _to_keys(x, sweep), shift) if shift else _to_keys(x, sweep)
        if known:
            labels, tables = _among_found(leading, width, known[0], axes), count
        elif dtype.kind == "u" and not (shift or weights):
            labels, tables = leading, 1
        else:
            labels, tables = _cast(leading, _LABEL) + first_digit_offset(dtype, width), 1
        if weights and not by_share:
            labels = where(Term(weights[0]), labels, -1)
        params = GroupParams("sum" if by_share else "size", False, axes, tables << width, counter)
        counts = GroupReduce.intern((labels.node, *(weights if by_share else ())), params)
        operands = [build.move_axis(counts, axes[0], node.ndim - 1), places, *known]
        # The counts of several lines may have to be copied into C order.
        workspace = (counts.ndim > 1) + _SEARCH_BYTES * (count << -(-width // 2)) / (counter.itemsize * tables << width)
        known = build.apply(_OP, NextDigit(width, dtype), operands, [1] * len(operands), results, workspace)
    return Term(known[0])


def _among_found(leading: Term, width: int, found: Node, axes: tuple[int, ...]) -> Term:
    """Return the cell of each key's next digit, or a negative label unless it begins as one of those found."""
    so_far = call("bitwise_right_shift", leading, width)
    table = Term(build.constant(-1 << width, _LABEL, found.device))
    for place in reversed(range(found.extents[-1])):
        wanted = Term(build.expand(build.index(found, (..., place)), axes))
        table = where(call("equal", so_far, wanted), place << width, table)
    return table + _cast(call("bitwise_and", leading, (1 << width) - 1), _LABEL)
