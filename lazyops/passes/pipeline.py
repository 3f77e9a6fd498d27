"""The optimiser. Common subexpressions need no pass, as nodes are hash-consed, and views merge as they are built."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary, WeakSet

from lazyops.ir.elementwise import Elementwise
from lazyops.ir.marks import Rechunk, Tag
from lazyops.ir.node import Node
from lazyops.ir.rewrite import LocalRule, rewrite
from lazyops.ir.view import View
from lazyops.ir.walk import topological
from lazyops.passes.batching import batch_equal_parts
from lazyops.passes.canonical import drop_empties, drop_marks, sort_ascending
from lazyops.passes.constants import fold_constants
from lazyops.passes.frequencies import count_values_first
from lazyops.passes.identities import drop_identities
from lazyops.passes.masks import fold_under_masks
from lazyops.passes.outer_indexing import split_outer_indexing
from lazyops.passes.ranks import rank_in_place, select_from_sorts
from lazyops.passes.reshapes import fold_before_reshaping
from lazyops.passes.slices import narrow_gathers, push_down_slices, slice_one_part
from lazyops.passes.unroll import unroll_short_reductions
from lazyops.passes.windows import slide_window_reductions
from lazyops.primitives.concat import Concat
from lazyops.primitives.extremes import Extremes
from lazyops.primitives.gather import Gather
from lazyops.primitives.group_reduce import GroupReduce
from lazyops.primitives.reduce import Reduce
from lazyops.primitives.reshape import Reshape
from lazyops.primitives.select import Select
from lazyops.primitives.sort import Sort

RULES = (
    LocalRule(drop_marks, (Tag, Rechunk)),
    LocalRule(drop_empties),  # first, so that no other rule meets an empty array or a fold of one
    LocalRule(slice_one_part, (View,)),
    LocalRule(sort_ascending, (Sort,)),
    LocalRule(fold_constants, (Elementwise, Reshape, Concat, Reduce, Sort)),
    LocalRule(drop_identities, (Elementwise,)),  # after folding, which turns a uniform operand into one value
    LocalRule(unroll_short_reductions, (Reduce,)),  # before sliding: a short window is quicker term by term
    LocalRule(slide_window_reductions, (Reduce,)),
    LocalRule(rank_in_place, (Extremes, Select)),
    LocalRule(count_values_first, (GroupReduce,)),
    LocalRule(split_outer_indexing, (Gather,)),
)


def simplify(roots: Sequence[Node]) -> list[Node]:
    """Apply the local rules to every node, inputs first."""
    return rewrite(topological(roots), local=RULES).of(roots)


PASSES = (
    select_from_sorts,  # before `simplify` puts views round a sort, which would hide its users
    fold_under_masks,  # before reshapes move: a mask of several axes selects from a reshape, which this uncovers
    fold_before_reshaping,
    simplify,  # after those three, to tidy what they make
    batch_equal_parts,  # after `simplify` has dropped the marks that set parts apart
    push_down_slices,  # after `simplify`, whose rules make slices
    narrow_gathers,  # needs the indices as slices have left them
)
"""Each maps roots to roots with the same values."""
_LOOK_AT_VALUES = (fold_under_masks, batch_equal_parts, narrow_gathers)
"""The passes whose result depends on what arrays of indices and masks in memory hold now."""


_PREPARED: WeakKeyDictionary[Node, Node | None] = WeakKeyDictionary()
"""Optimised forms that are known in advance. None means the node itself: as a value, it would keep its key alive."""
_REUSED: WeakSet[Node] = WeakSet()


def remember(roots: Sequence[Node], optimized: Sequence[Node]) -> None:
    """Record the optimised forms of the results of a `function`."""
    for root, result in zip(roots, optimized, strict=True):
        _PREPARED[root] = None if result is root else result
        _REUSED.add(result)


def prepared(root: Node) -> Node | None:
    """Return a graph's optimised form, if it has been recorded."""
    return (_PREPARED[root] or root) if root in _PREPARED else None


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
        if not (for_reuse and run in _LOOK_AT_VALUES):
            result = run(result)
    return result
