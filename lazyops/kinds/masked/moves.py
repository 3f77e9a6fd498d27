"""Indexing, assigning, joining and reshaping masked arrays: the mask moves as the values do."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops.kinds.base import Assigned, Call, NoRule, Rule
from lazyops.kinds.masked.array import Masked, as_masked, is_masked_array, values_of


def _moved(call: Call) -> Masked:
    if not call.args or any(map(is_masked_array, [*call.args[1:], *call.kwargs.values()])):
        raise NoRule(f"{call.name}: only the array to move may be masked.")
    x = as_masked(call.args[0])
    mask = x.mask.rechunk(x.values.chunks) if call.name == "blocks" else x.mask
    return x.like(call.on(x.values), call.on(mask))


def _plain_key(key: Any) -> Any:
    """Return a key with the values of its masked conditions, which is what NumPy goes by."""
    if isinstance(key, tuple):
        return tuple(map(_plain_key, key))
    if is_masked_array(key) and values_of(key).dtype != bool:
        raise NoRule("lazyops takes no masked array of positions.")
    return values_of(key)


def _select(call: Call) -> Any:
    x, key = call.args[0], _plain_key(call.args[1])
    return x.like(x.values[key], x.mask[key]) if isinstance(x, Masked) else x[key]


def _assign(call: Call) -> Assigned:
    given, key, value = call.args
    x, places = as_masked(given), _plain_key(key)
    values, mask = x.values.copy(), x.mask.copy()
    if value is not np.ma.masked:
        values[places] = values_of(value)
    if is_masked_array(value):
        mask[places] = as_masked(value).mask
    elif not isinstance(given, Masked):
        return Assigned(values)
    elif not is_masked_array(key):  # So that `x[x > 0] = 1` unmasks nothing.
        mask[places] = False
    return Assigned(x.like(values, mask))


def _joined(call: Call) -> Masked:
    masked: list[Masked] = []

    def each(item: Any, change: Callable[[Any], Any], is_list: bool = True) -> Any:
        if is_list and isinstance(item, (list, tuple)):
            return [each(part, change, call.name == "block") for part in item]
        return change(item)

    def convert(item: Any) -> Masked:
        masked.append(x := as_masked(item))
        return x

    count = 2 if call.name == "append" else 1
    if len(call.args) < count or not (count == 2 or isinstance(call.args[0], (list, tuple))):
        raise NoRule(f"{call.name}: masked arrays must be given by position, in a list.")
    arrays, rest = [each(item, convert, count == 1) for item in call.args[:count]], call.args[count:]
    placing = {key: value for key, value in call.kwargs.items() if key not in ("dtype", "casting")}
    values, mask = (
        call.plain(*(each(item, operator.attrgetter(part)) for item in arrays), *rest, **keywords)
        for part, keywords in (("values", call.kwargs), ("mask", placing))
    )
    return Masked(values, mask, next((x.fill_value for x in masked if x.fill_value is not None), None))


def _broadcast(call: Call) -> Any:
    spread = call.plain(*map(values_of, call.args), **call.kwargs)
    pairs = zip(call.args, spread, strict=True)
    return type(spread)(
        as_masked(x).like(values, as_masked(x).mask) if is_masked_array(x) else values for x, values in pairs
    )


def _places(call: Call) -> Any:
    """Return where the elements are that are neither zero nor masked."""
    if not call.args:
        raise NoRule(f"{call.name}: a masked array must be given by position.")
    x = as_masked(call.args[0])
    return call.on(x.values.astype(bool) & ~x.mask)


_MOVES = """
    T mT blocks vindex broadcast_to copy delete diagonal expand_dims flatten flip fliplr flipud matrix_transpose
    moveaxis permute_dims ravel rechunk repeat reshape roll rollaxis rot90 shuffle squeeze swapaxes take tile transpose
    diag tril triu sliding_window_view overlap.sliding_window_view lib.stride_tricks.sliding_window_view
"""
_JOINS = "append block column_stack concat concatenate dstack hstack stack vstack"
RULES: dict[str, Rule] = {
    **dict.fromkeys(_MOVES.split(), _moved),
    **dict.fromkeys(_JOINS.split(), _joined),
    **dict.fromkeys(["argwhere", "count_nonzero", "flatnonzero", "nonzero"], _places),
    "broadcast_arrays": _broadcast,
    "__getitem__": _select,
    "__setitem__": _assign,
}
