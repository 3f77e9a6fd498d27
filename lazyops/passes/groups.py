"""Running a formula that a loop applies to each group of an array as one expression over all of the array.

`groupby(...).map` selects each group along an axis, applies a function and joins the results. The groups need not be
equally long. What has their axis is computed for the elements of all groups, in the array's own order. A reduction
along it becomes one by label, and a broadcast along it a gather.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lazyops.ir.elementwise import Elementwise
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ir.rewrite import Forms, rewrite
from lazyops.ir.view import View, ViewAxis, ViewParams
from lazyops.ir.walk import remade, topological
from lazyops.passes import batching
from lazyops.passes.batching import OP, Alike
from lazyops.passes.selections import Selection, in_memory, selection_along, taken, unmarked
from lazyops.primitives import build
from lazyops.primitives.concat import Concat
from lazyops.primitives.gather import Gather
from lazyops.primitives.group_reduce import GroupParams, GroupReduce
from lazyops.primitives.reduce import Reduce
from lazyops.primitives.reshape import Reshape
from lazyops_scheduler.operators.reduction.group_runs import encode_runs
from lazyops_scheduler.program import Block

_LEAST_INTERLEAVED, _LEAST_CONSECUTIVE = 3, 8
"""The fewest groups for which this pays: if their elements are interleaved, and if each is a stretch of the array."""
_LARGEST_READ_TWICE = 2**20
"""The largest stretch to take in. By itself it is reduced and used in one pass, and here in two."""
_LEAST_ALIKE = 3 / 4
"""The share of the parts that must have one formula. The others stay as they are."""
_GROUP_KINDS = {"any": "max", "all": "min"}


class _PartsDiffer(Exception):
    """The parts differ, or their formula cannot be applied to all groups at once."""

    def __init__(self, alike: Sequence[int] = ()) -> None:
        self.alike = alike
        """The parts that agree with each other, and so are worth trying again by themselves."""


class _Form(NamedTuple):
    """One step of the formula for all groups."""

    node: Node
    axis: int | None = None
    """The axis of the elements. With none, the node has a leading axis of groups, unless it is shared."""
    is_shared: bool = False
    """Whether the node is the same for all groups."""


def compute_groups_together(roots: Sequence[Node]) -> list[Node]:
    """Return the roots with the parts of concatenations that apply one formula to groups computed together."""
    order, loops, absorbed = topological(roots), dict[Node, _Loop](), set[Node]()
    for node in reversed(order):
        if type(node) is Concat and node not in absorbed and (loop := _loop_of(node)):
            loops[node] = loop
            absorbed.update(*loop.operands)
    if not loops:
        return list(roots)
    joined: dict[Node, tuple[int, Selection]] = {}

    def group_parts(node: Node, forms: Forms) -> Node | None:
        if node in loops:
            joined[node] = node.params.axis, loops[node].joined(node, forms)
            axis, (whole, positions) = joined[node]
        elif joined and type(node) in (Gather, Concat) and not node.symbolic:
            # Putting the elements back in their order undoes the joining.
            source, chosen = selection_along(node, node.params.axis)
            if (found := joined.get(unmarked(source))) is None or found[0] != node.params.axis:
                return None
            axis, whole, positions = found[0], found[1].whole, found[1].positions[chosen]
        else:
            return None
        return build.rechunk(taken(whole, axis, positions), [cuts and cuts.sizes() for cuts in node.grid])

    try:
        grouped = rewrite((node for node in order if node not in absorbed), group_parts).of(roots)
    except _PartsDiffer:
        return list(roots)
    # A step that something else needs too would be computed twice.
    twice = (node for node in topological(grouped) if node in absorbed)
    return list(roots) if any(node.costly or node.depends_on_rounding() for node in twice) else grouped


def _loop_of(joined: Node) -> _Loop | None:
    if joined.symbolic or 0 in joined.shape or len(joined.inputs) < _LEAST_INTERLEAVED:
        return None
    if len({unmarked(part).inputs[:1] for part in joined.inputs}) == 1:
        return None  # They only select.
    places: Sequence[int] = range(len(joined.inputs))
    while len(places) >= max(_LEAST_ALIKE * len(joined.inputs), _LEAST_INTERLEAVED):
        try:
            return _Loop(joined, places)
        except _PartsDiffer as difference:
            places = [places[at] for at in difference.alike]
    return None


def _require_equal(keys: Sequence[Any]) -> None:
    """Raise unless some keys, one for each part, are equal."""
    if len(counts := Counter(keys)) > 1:
        ((common, _),) = counts.most_common(1)
        raise _PartsDiffer([at for at, key in enumerate(keys) if key == common])


def _selections(step: Alike) -> tuple[int, list[Selection]] | None:
    """Return the axis along which some nodes select from one array, and what each does."""
    first = step[0]
    other = next(node for node in step if node is not first)
    if first.ndim != other.ndim:
        return None
    for axis in range(first.ndim):
        if selection_along(first, axis).whole is selection_along(other, axis).whole:
            _require_equal([node.ndim for node in step])
            found = [selection_along(node, axis) for node in step]
            # A view of a slice is one view, so under it lies all of the array, and not the group.
            _require_equal([(each.whole, each.whole is node) for each, node in zip(found, step, strict=True)])
            return axis, found
    return None


def _operation(node: Node) -> Any:
    """Return what the nodes of a step must have in common. Their shapes and the views' maps are checked apart."""
    if not node.inputs or node.symbolic:
        return node.dtype, node.ndim, batching.small_value(node) is not None or node
    if type(node) is View:
        return View, node.ndim, node.inputs[0].ndim
    # Some constant exponents are computed in ways of their own.
    is_power = type(node) is Elementwise and node.params.op == "pow" and not node.inputs[1].shape
    return type(node), node.params, len(node.inputs), is_power and node.inputs[1]


class _Loop:
    """The parts at some `places` of a concatenation, as the steps of one formula over groups.

    A *step* is the nodes that have one place in the formula, one for each part. Making a `_Loop` raises `_PartsDiffer`
    unless every step can be computed for all groups at once.
    """

    def __init__(self, joined: Node, places: Sequence[int]) -> None:
        self.places, self.parts = places, tuple([unmarked(joined.inputs[place]) for place in places])
        self.steps: dict[Alike, None] = {}
        """All the steps, inputs first."""
        self.operands: dict[Alike, list[Alike]] = {}
        """The inputs of each step that computes something."""
        self.selections: dict[Alike, tuple[int, list[Selection]]] = {}
        """For each step that selects the groups from an array, the axis and the selections."""
        pending = [self.parts]
        while pending:
            step = pending[-1]
            if step not in self.operands and step not in self.steps:
                self._examine(step)
            if missing := [operand for operand in self.operands.get(step, ()) if operand not in self.steps]:
                pending += missing
            else:
                self.steps[pending.pop()] = None
        if not self.selections or all(type(step[0]) in (View, Concat, Reshape) for step in self.operands):
            raise _PartsDiffer
        axis, groups = max(self.selections.values(), key=lambda found: sum(len(each.positions) for each in found[1]))
        self.lengths = [len(group.positions) for group in groups]
        positions = np.concatenate([group.positions for group in groups])
        self.order = np.argsort(positions, kind="stable")
        """Which element of the groups, laid end to end, comes at each place."""
        self.labels = np.repeat(np.arange(len(groups)), self.lengths)[self.order]
        """The group of each element, in the array's order."""
        self.firsts = np.cumsum(self.lengths) - self.lengths
        """Where each group starts, if they are laid end to end."""
        self.ranks = self.order - self.firsts[self.labels]
        """The position of each element within its group, in the array's order."""
        if 0 in self.lengths or not np.diff(positions[self.order]).all():
            raise _PartsDiffer
        self.axes: dict[Alike, int | None] = {}
        """For each step, the axis along which it has the groups' elements, if any."""
        self.picks: dict[Alike, int] = {}
        """The views that take one position of their own for each group, with the axis of their input."""
        for step in self.steps:
            self.axes[step] = self._axis_of(step)
        if self.axes[self.parts] not in (None, joined.params.axis) or not self._pays(groups[0].whole, axis):
            raise _PartsDiffer

    def _examine(self, step: Alike) -> None:
        """Enter a step in `selections` or `operands`, unless it is a leaf. Raise if its nodes differ."""
        if len(set(step)) == 1:
            return
        if found := _selections(step):
            self.selections[step] = found
            return
        _require_equal(list(map(_operation, step)))
        if step[0].inputs:
            if batching.batched_params(step[0], 1) is None:
                raise _PartsDiffer
            self.operands[step] = list(zip(*(map(unmarked, node.inputs) for node in step), strict=True))

    def _pays(self, whole: Node, axis: int) -> bool:
        """Return whether the groups are interleaved, or else many and small enough."""
        count = len(self.lengths)
        if np.count_nonzero(np.diff(self.labels)) >= count:
            return True
        largest = max(self.lengths) * math.prod(whole.extents) // whole.extents[axis]
        most = batching.MOST_PART_ELEMENTS if self.axes[self.parts] is None else _LARGEST_READ_TWICE
        return count >= _LEAST_CONSECUTIVE and largest <= most and max(self.lengths) > 1

    def _axis_of(self, step: Alike) -> int | None:
        """Return the axis along which a step has the groups' elements, if it does. Raise if it cannot be made."""
        first = step[0]
        operands = self.operands.get(step, ())
        below = {at: axis for at, operand in enumerate(operands) if (axis := self.axes[operand]) is not None}
        varying = [axis for axis in range(first.ndim) if len({node.shape[axis] for node in step}) > 1]
        if step in self.selections:
            along = self.selections[step][0]
            axes = {along if varying or first.extents[along] > 1 else None}
        elif below and type(first) is View:
            widest = step[self.lengths.index(max(self.lengths))]
            axes = {at for at, own in enumerate(widest.params.axes) if own.source == below[0]}
            axes = axes or {*varying} or {None}
        elif below:
            axes = {first.axis_map(at)[axis] for at, axis in below.items()}
            if type(first) is Reshape or (None in axes and not self._reduces_by_label(first)):
                raise _PartsDiffer
        else:
            axes = {*varying} or {None}
        axis = axes.pop()
        if axes or not set(varying) <= {axis} or (varying and not below and operands and type(first) is not View):
            raise _PartsDiffer
        if axis is not None and [node.shape[axis] for node in step] != self.lengths:
            raise _PartsDiffer
        if type(first) is View and operands:
            self._check_views(step, below.get(0), axis)
        return axis

    def _check_views(self, step: Alike, source: int | None, axis: int | None) -> None:
        """Raise unless views pass each group's elements on as they are, or pick one, or broadcast along them."""
        widest = step[self.lengths.index(max(self.lengths))].params
        moving = batching.moving_axes(step) if len(set(self.operands[step][0])) == 1 else []
        source = moving[0] if moving else source
        follows = source is not None and any(each.source == source for each in widest.axes)
        if follows and (moving or axis is None or any(view.params.starts[source] for view in step)):
            raise _PartsDiffer
        if source is not None and not follows:
            self.picks[step] = source
        keys = []
        for (starts, axes), length in zip((view.params for view in step), self.lengths, strict=True):
            if axis is not None:
                if length > 1 and axes[axis][:2] != ((source, 1) if follows else (None, 0)):
                    raise _PartsDiffer
                axes = (*axes[:axis], *axes[axis + 1 :])
            keys.append((starts if source is None else (*starts[:source], *starts[source + 1 :]), axes))
        _require_equal(keys)

    def _reduces_by_label(self, node: Node) -> bool:
        if type(node) is not Reduce:
            return False
        (kind, axes, _), dtype = node.params, node.inputs[0].dtype
        if kind.startswith("arg"):  # Of equal elements the first wins, so each group must keep its order.
            return len(axes) == 1 and (dtype.kind in "iu" or dtype.char in "fd") and self._ascends
        return dtype.kind in "iu" or dtype.char in "fd" or (dtype.kind == "b" and kind not in ("sum", "prod"))

    @functools.cached_property
    def places_of_elements(self) -> Block:
        """Where each element of the groups, laid end to end, lies."""
        return np.argsort(self.order)

    @property
    def _ascends(self) -> bool:
        """Whether each group has its elements in the array's order."""
        return bool(np.delete(np.diff(self.places_of_elements), self.firsts[1:] - 1).min(initial=1) > 0)

    @functools.cached_property
    def _label_node(self) -> Node:
        return in_memory(self.labels, self.parts[0].device)

    def joined(self, joined: Node, forms: Forms) -> Selection:
        """Return the concatenation as a selection from an array that has the elements in their own order."""
        made: dict[Alike, _Form] = {}
        for step in self.steps:
            made[step] = self._made(step, [made[operand] for operand in self.operands.get(step, ())], forms)
        (node, own, _), axis = made[self.parts], joined.params.axis
        if own is None:
            return selection_along(batching.rejoined(joined, [(self.places, node)], forms), axis)
        others = sorted(set(range(len(joined.inputs))) - set(self.places))
        whole = Concat.make((node, *(forms[joined.inputs[place]] for place in others)), joined.params)
        turns = [*self.places, *others]
        owners = np.repeat(turns, [joined.inputs[place].extents[axis] for place in turns])
        positions = np.concatenate([self.places_of_elements, np.arange(len(self.order), len(owners))])
        return Selection(whole, positions[np.argsort(owners, kind="stable")])

    def _made(self, step: Alike, operands: Sequence[_Form], forms: Forms) -> _Form:
        """Return a step for all groups, given its operands for all groups."""
        first, axis, count = step[0], self.axes[step], len(step)
        if step in self.selections:
            along, found = self.selections[step]
            whole = forms.get(found[0].whole) or forms.rebuilt(found[0].whole)
            positions = np.concatenate([each.positions for each in found])
            if axis is None:
                return _Form(build.expand(build.move_axis(taken(whole, along, positions), along, 0), [along + 1]))
            return _Form(taken(whole, axis, positions[self.order]), axis)
        if len(set(step)) == 1:
            return _Form(forms[first], is_shared=True)
        if not operands:
            values: list[Any] = list(map(batching.small_value, step))
            if axis is None:
                return _Form(in_memory(np.array(values, first.dtype), first.device))
            return _Form(in_memory(np.concatenate(values, axis).take(self.order, axis), first.device), axis)
        if type(first) is View and (axis is not None or step in self.picks):
            return self._viewed(step, operands[0], axis)
        if axis is not None:
            inputs = [self._spread(operand, first, at, axis) for at, operand in enumerate(operands)]
            return _Form(remade(first, tuple(inputs), first.params), axis)
        if (reduced := operands[0].axis) is not None:
            return _Form(self._by_label(first, operands[0].node, reduced))
        batched = [build.broadcast_to(OP, x, (count, *x.shape)) if is_shared else x for x, _, is_shared in operands]
        return _Form(batching.applied(first, batched, count))

    def _viewed(self, step: Alike, operand: _Form, axis: int | None) -> _Form:
        """Return a step of views that pass the elements on, pick one for each group, or broadcast along them."""
        (starts, axes), (x, source, is_shared) = step[0].params, operand
        if (along := self.picks.get(step)) is not None:
            positions = np.array([view.params.starts[along] for view in step])
            x = taken(x, along, positions if is_shared else self.places_of_elements[self.firsts + positions])
            operand, source = _Form(build.expand(build.move_axis(x, along, 0), [along + 1])), None
            starts = (*starts[:along], 0, *starts[along + 1 :])
        if axis is None:
            return _Form(View.make((operand.node,), batching.batched_view(ViewParams(starts, axes), len(step))))
        if source is None:
            return _Form(self._broadcast(operand, ViewParams(starts, axes), axis), axis)
        own = ViewAxis(source, 1, len(self.order))
        return _Form(View.make((x,), ViewParams(starts, (*axes[:axis], own, *axes[axis + 1 :]))), axis)

    def _broadcast(self, operand: _Form, view: ViewParams, axis: int) -> Node:
        """Return a view that broadcasts along an axis, with each element's group's own value there."""
        (starts, axes), x, own = view, operand.node, ViewAxis(None, 0, len(self.order))
        if not operand.is_shared:
            at = min(sum(each.source is not None for each in axes[:axis]), x.ndim - 1)
            x = build.gather(OP, build.move_axis(x, 0, at), [self._label_node], at)
            starts, own = (*starts[:at], 0, *starts[at:]), ViewAxis(at, 1, own.length)
            axes = tuple(a if a.source is None or a.source < at else a._replace(source=a.source + 1) for a in axes)
        return View.make((x,), ViewParams(starts, (*axes[:axis], own, *axes[axis + 1 :])))

    def _spread(self, operand: _Form, user: Node, position: int, axis: int) -> Node:
        """Return an operand for all the elements, given the axis along which its user has them."""
        x, shape = operand.node, user.inputs[position].shape
        if operand.axis is not None or (operand.is_shared and not shape):
            return x
        if not shape:
            return self._broadcast(operand, ViewParams((), tuple(ViewAxis(None, 0, n) for n in user.shape)), axis)
        if axis not in (own := user.axis_map(position)):
            raise _PartsDiffer
        # Groups of equal lengths hide that an array has their axis.
        axis, lead = own.index(axis), int(not operand.is_shared)
        if type(x) is View and x.params.axes[axis + lead].source is None:
            (inner,), (starts, axes) = x.inputs, x.params
            if lead and axes[0].source is not None:
                inner = View.make((inner,), ViewParams(starts, tuple(a for a in axes if a.source is not None)))
                kept = iter(range(inner.ndim))
                starts = (0,) * (inner.ndim - 1)
                axes = tuple(a if a.source is None else ViewAxis(next(kept) - 1, 1, a.length) for a in axes)
                return self._broadcast(_Form(inner), ViewParams(starts, axes[1:]), axis)
            return self._broadcast(_Form(inner, is_shared=True), ViewParams(starts, axes[lead:]), axis)
        if operand.is_shared:
            return taken(x, axis, self.ranks)
        return build.gather(OP, build.move_axis(x, 0, axis), [self._label_node, in_memory(self.ranks, x.device)], axis)

    def _by_label(self, reduce: Node, x: Node, axis: int) -> Node:
        """Return a reduction for each group, along a first axis."""
        (kind, axes, dtype), count = reduce.params, len(self.lengths)
        kind, skips_nan = _GROUP_KINDS.get(kind, kind.removeprefix("nan")), kind.startswith("nan")
        if kind == "sum":
            kind, skips_nan, x = _without_masking(x)
        runs = encode_runs(self.labels) if axis == axes[0] else b""
        most = max(self.lengths) * math.prod(x.extents[other] for other in axes if other != axis)
        stored = np.min_scalar_type(most) if kind == "count" else dtype
        params = GroupParams(kind, skips_nan, axes, count, stored, most_labels=max(self.lengths), runs=runs)
        labels = build.expand(self._label_node, [other for other in range(x.ndim) if other != axis])
        result = build.move_axis(build.cast(GroupReduce.intern((labels, x), params), dtype), axes[0], 0)
        return build.gather(OP, in_memory(self.ranks, x.device), [result], 0) if kind.startswith("arg") else result


def _operands_of(node: Node | None, op: str) -> Sequence[Node]:
    return node.inputs if type(node) is Elementwise and node.params.op == op else ()


def _without_masking(summed: Node) -> tuple[str, bool, Node]:
    """Return the kind of reduction that gives a sum, whether it skips NaN, and its values.

    This recognises `where(x != x, 0, x)` as a sum of x that skips NaN, and `astype(~(x != x))` as a count of x.
    """
    match _operands_of(summed, "where"):
        case gaps, zero, x if _operands_of(gaps, "not_equal") == (x, x) and not zero.shape:
            if batching.small_value(zero) == 0:
                return "sum", True, x
    for known in _operands_of(summed, "astype") if summed.dtype == INDEX else ():
        for gaps in _operands_of(known, "logical_not"):
            match _operands_of(gaps, "not_equal"):
                case x, same if x is same and x.dtype.char in "fd":
                    return "count", True, x
    return "sum", False, summed
