"""Folding a mask's selection where it lies, so that it is neither counted first nor gathered.

`sum(x[m])` is `sum(where(m, x, 0))`, and `x[m].T @ x[m]` is a product that skips the other rows. What stands
between the mask and the fold is computed for every row instead, if it treats each row by itself and cannot raise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lazyops.ir import dims
from lazyops.ir.dims import Atom, Dim
from lazyops.ir.elementwise import Elementwise, can_overflow, can_raise
from lazyops.ir.leaves import INDEX, Iota
from lazyops.ir.marks import Require, Tag
from lazyops.ir.node import Length, Node
from lazyops.ir.rewrite import Forms, rewrite
from lazyops.ir.view import View, ViewParams
from lazyops.ir.walk import remade, topological
from lazyops.ops.terms import Term, call, where
from lazyops.passes.mask_choice import Known, masked_in_place
from lazyops.primitives import build
from lazyops.primitives.bin import Bin
from lazyops.primitives.contract import Contract
from lazyops.primitives.group_reduce import GroupReduce
from lazyops.primitives.reduce import Reduce
from lazyops.primitives.repeat import Repeat, RepeatParams, Tally
from lazyops_scheduler.program import DType

_OP = "index"
_WIDEST_PRODUCT = 256
"""Up to this many columns, multiplying a row that is not selected costs about what reading it again would."""


class Selection(NamedTuple):
    """A node's value as `whole` under a `mask` along an `axis`, provided that some `checks` pass."""

    whole: Node
    mask: Node
    axis: int
    tally: Tally | None = None
    checks: tuple[Node, ...] = ()

    @property
    def length(self) -> Dim:
        return self.tally.made.length if self.tally else dims.from_atom(Length(self.mask))

    def filled(self, value: Any, node: Node | None = None) -> Node:
        """Return `whole`, or an array of its shape, with a value wherever the mask is false."""
        node = node or self.whole
        condition = build.expand(self.mask, [axis for axis in range(node.ndim) if axis != self.axis])
        return where(Term(condition), Term(node), Term(build.constant(value, node.dtype, node.device))).node

    def checked(self, node: Node) -> Node:
        """Return a node on the same conditions."""
        for check in self.checks:
            node = remade(check, (node,), check.params)
        return node


def fold_under_masks(roots: Sequence[Node]) -> list[Node]:
    """Return the roots with the folds of selections, and selections of selections, made from the whole arrays."""
    order = topological(roots)
    if not (masked := masked_in_place(order)):
        return list(roots)
    selections: dict[Node, Selection] = {}
    lengths: dict[Atom, Dim] = {}

    def fold_in_place(given: Node, forms: Forms) -> Node | None:
        node = plain = forms.rebuilt(given, lengths)
        own = [selections.get(operand) for operand in node.inputs]
        selection = _masking(node, own, masked[given]) if given in masked else _selected(node, own)
        if selection is not None:
            if type(node) is Repeat and node.pending():
                node = _gathered(selection)
            elif node.costly:  # It is computed once, so its other users get it from the whole array too.
                node = View.make((_gathered(selection),), ViewParams.identity(node.shape))
            selections[node] = selection
            if node.dtype.kind == "b" and node.ndim == 1 and not (selection.checks or selection.tally):
                lengths[Length(given)] = dims.from_atom(Length(_combined_mask(selection)))
        elif any(own):
            node = _folded(node, own) or node
        elif type(node) is Iota and node.symbolic:
            node = _length_as_sum(node) or node
        return None if node is plain else node

    return rewrite(order, fold_in_place, lengths=lengths).of(roots)


def _combined_mask(inner: Selection) -> Node:
    """Return the one mask that selects what `m[k]` selects from `x[k]`, given `m[k]` as a selection."""
    return call("logical_and", Term(inner.mask), Term(inner.whole)).node


def _gathered(selection: Selection) -> Node:
    params = RepeatParams(selection.axis, selection.tally)
    return selection.checked(Repeat.intern((selection.whole, selection.mask), params))


def _masking(node: Node, own: Sequence[Selection | None], known: Known | None) -> Selection:
    """Return the selection that a node makes, joined to an earlier one if it selects from that."""
    if known is not None:
        return Selection(node.inputs[0], known.mask, node.params.axis, known.tally)
    (x, mask), (axis, tally) = own, node.params
    if x and mask and (x.mask, x.axis) == (mask.mask, axis) and not (tally or mask.tally or mask.checks):
        return x._replace(mask=_combined_mask(mask))
    return Selection(node.inputs[0], node.inputs[1], axis, tally)


def _selected(node: Node, own: Sequence[Selection | None]) -> Selection | None:
    """Return a node as a selection, given those of its inputs that are."""
    if not any(own):
        return None
    first = own[0]
    if first and type(node) in (Tag, Require):
        return first._replace(checks=(*first.checks, node)) if type(node) is Require else first
    if first and type(node) is View:
        return _viewed(node, first)
    return _row_by_row(node, own) if _treats_rows_alike(node) else None


def _checks(own: Sequence[Selection | None]) -> tuple[Node, ...]:
    """Return the checks of several selections, each once."""
    return tuple({check.params: check for each in filter(None, own) for check in each.checks}.values())


def _viewed(view: Node, selection: Selection) -> Selection | None:
    """Return a view of a selection as a selection, if it takes all of the selected axis, once and in order."""
    starts, axes = view.params
    along = [at for at, axis in enumerate(axes) if axis.source == selection.axis]
    if len(along) != 1 or starts[selection.axis] != 0 or axes[along[0]].step != 1:
        return None
    (axis,) = along
    if selection.length - axes[axis].length not in (0, *(check.params.zero for check in selection.checks)):
        return None
    return selection._replace(whole=_lengthened(selection.whole, view.params, axis, selection.mask), axis=axis)


def _lengthened(operand: Node, view: ViewParams, axis: int, mask: Node) -> Node:
    """Return a view with one of its axes made as long as a mask."""
    axes = [own._replace(length=mask.shape[0]) if at == axis else own for at, own in enumerate(view.axes)]
    return View.make((operand,), ViewParams(view.starts, tuple(axes)))


def _treats_rows_alike(node: Node) -> bool:
    if type(node) is Contract:
        return node.params.kind != "matmul" or _is_narrow(node)
    if type(node) is Elementwise:
        return not (can_raise(node) or can_overflow(node))
    return type(node) in (Reduce, Bin) and not node.inputs[0].dtype.hasobject


def _is_narrow(product: Node) -> bool:
    sides = [length for length in product.shape[-2:] if isinstance(length, int)]
    return not product.dtype.hasobject and min(sides, default=math.inf) <= _WIDEST_PRODUCT


def _row_by_row(node: Node, own: Sequence[Selection | None]) -> Selection | None:
    """Return the same operation on whole arrays, if the selected axis passes through it."""
    position, first = next((position, selection) for position, selection in enumerate(own) if selection)
    if (axis := node.axis_map(position)[first.axis]) is None:
        return None
    wholes = []
    for position, (operand, selection) in enumerate(zip(node.inputs, own, strict=True)):
        axes = node.axis_map(position)
        if axis not in axes:
            wholes.append(operand)
        elif (whole := _whole(operand, selection, axes.index(axis), first.mask)) is not None:
            wholes.append(whole)
        else:
            return None
    return first._replace(whole=remade(node, tuple(wholes), node.params), axis=axis, checks=_checks(own))


def _whole(node: Node, selection: Selection | None, axis: int, mask: Node) -> Node | None:
    """Return an array as it would be with no mask along an axis, if that mask selects it or it is constant there."""
    if selection and selection.mask is mask and selection.axis == axis:
        return selection.whole
    if type(node) is View and node.params.axes[axis].source is None:
        return _lengthened(node.inputs[0], node.params, axis, mask)
    return None


def _folded(node: Node, own: Sequence[Selection | None]) -> Node | None:
    """Return a fold along a selected axis as a fold of the whole array, or None."""
    first = own[0]
    if first is None:
        return None
    found = None
    if type(node) is Reduce and first.axis in node.params.axes:
        found = _reduced(node, first)
    elif type(node) is GroupReduce and first.axis in node.params.axes and not node.params.kind.startswith("arg"):
        values = [_whole(operand, own[1], first.axis, first.mask) for operand in node.inputs[1:]]
        if all(values) and not node.inputs[-1].dtype.hasobject:
            labels = first.whole if first.whole.dtype.kind == "i" else build.as_index(first.whole)
            found = remade(node, (first.filled(-1, labels), *filter(None, values)), node.params)
    elif type(node) is Contract and node.params.kind == "matmul" and (second := own[1]):
        contracted = (first.axis, second.axis) == (node.ndim - 1, node.ndim - 2)
        if contracted and first.mask is second.mask and len(own) == 2:
            found = remade(node, (first.whole, second.whole, first.mask), node.params)
    return found and first._replace(checks=_checks(own)).checked(found)


def _reduced(node: Node, selection: Selection) -> Node | None:
    """Return a reduction of a selection as one of the whole array, filled with the reduction's identity."""
    kind, x = node.params.kind, selection.whole
    if kind == "deviations":  # NaN stands for what is left out, so a NaN that is selected has to be found apart.
        total = Reduce.intern((selection.filled(math.nan),), node.params._replace(kind="nandeviations"))
        if type(x) is Elementwise and x.params.op == "astype" and x.inputs[0].dtype.kind in "biu":
            return total
        gaps = selection.filled(False, call("not_equal", Term(x), Term(x)).node)
        return where(Term(build.reduce(_OP, "any", gaps, node.params.axes, gaps.dtype)), math.nan, Term(total)).node
    identity = _identity(kind, x.dtype)
    return None if identity is None else Reduce.intern((selection.filled(identity),), node.params)


def _identity(kind: str, dtype: DType) -> Any:
    """Return the value that changes no result of a reduction, if it has one."""
    if dtype.kind not in ("biufcm" if kind == "sum" else "biuf") or kind.startswith("arg"):
        return None
    if kind.startswith("nan") and dtype.kind == "f":
        return math.nan
    if kind.endswith(("min", "max")):
        ends = {"b": (0, 1), "f": (-math.inf, math.inf)}
        least, most = ends.get(dtype.kind) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return most if kind.endswith("min") else least
    return int(kind in ("prod", "all"))


def _length_as_sum(node: Node) -> Node | None:
    """Return a selection's length, where it is wanted as a number, as the sum of its mask."""
    length, start = node.params[:2]
    atoms = set(dims.atoms(start))
    if length != 1 or len(atoms) != 1 or not isinstance(atom := atoms.pop(), Length):
        return None
    factor, mask = dims.substitute(start, lambda _: 1), atom.counts
    if mask.dtype.kind != "b" or mask.device != node.device or start != factor * dims.from_atom(atom):
        return None
    assert isinstance(factor, int)
    return (Term(mask_total(mask, keepdims=True)) * factor).node


def mask_total(mask: Node, keepdims: bool = False) -> Node:
    """Return how many elements a mask selects."""
    return build.reduce(_OP, "sum", build.cast(mask, INDEX), [0], INDEX, keepdims)
