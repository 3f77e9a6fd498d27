"""Finding the arrays among a call's arguments, and swapping them for the kind that the called function takes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from dask.array.core import Array as DaskArray

from lazyops.array_object.array import Array as StandardArray
from lazyops.da.array_class import Array
from lazyops.da.chunk_kinds import foreign_argument, is_foreign_type, require_plain_meta
from lazyops.kinds.base import Kind

IN_CALL: ContextVar[bool] = ContextVar("in_call", default=False)
"""True below a call that has been dispatched, where whoever asks dask.array for a new array wants one of its own."""

_CONTAINERS = (tuple, list, dict)


@functools.cache
def _may_hold_arrays(kind: Any) -> bool:
    return kind in _CONTAINERS or issubclass(kind, (StandardArray, DaskArray)) or is_foreign_type(kind)


def with_arrays_replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Return a value with each lazy or foreign array in it replaced, however deep in plain containers."""
    kind: Any = type(value)
    if kind not in _CONTAINERS:
        return replace(value) if _may_hold_arrays(kind) else value
    if not any(map(_may_hold_arrays, set(map(type, value.values() if kind is dict else value)))):
        return value
    if kind is dict:
        return {key: with_arrays_replaced(item, replace) for key, item in value.items()}
    return kind([with_arrays_replaced(item, replace) for item in value])


def arrays_in(*values: Any) -> list[Any]:
    """Return the lazy and foreign arrays among some arguments."""
    found: list[Any] = []
    with_arrays_replaced(values, found.append)
    return found


class StandIns:
    """The arguments of a call, with stand-ins for the lazy arrays. What the call assigns to one goes to its array."""

    def __init__(self, convert: Callable[[Any], Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._convert = convert
        self._pairs: dict[int, tuple[Any, Any]] = {}
        self.args = with_arrays_replaced(args, self._stand_in)
        self.kwargs = with_arrays_replaced(kwargs, self._stand_in) if kwargs else kwargs

    def _stand_in(self, array: Any) -> Any:
        if id(array) not in self._pairs:
            self._pairs[id(array)] = array, self._convert(array)
        return self._pairs[id(array)][1]

    def converted(self) -> Iterator[tuple[Any, Any]]:
        """Yield each array that was replaced, and its stand-in."""
        return (pair for pair in self._pairs.values() if pair[0] is not pair[1])

    def adopted(self, result: Any) -> Any:
        """Return a result with its lazy arrays as those of `lazyops.da`. A stand-in gives its array."""
        if isinstance(result, Kind):
            return Array(result)
        if isinstance(result, (StandardArray, DaskArray)):
            for array, stand_in in self._pairs.values():
                if stand_in is result and isinstance(array, Array):
                    return array
            return result if isinstance(result, Array) else Array(result)
        if type(result) in (tuple, list):
            return type(result)(map(self.adopted, result))
        is_named_tuple = isinstance(result, tuple) and hasattr(result, "_make")
        return result._make(map(self.adopted, result)) if is_named_tuple else result


def for_lazyops(array: Any) -> Any:
    """Return an argument as the functions of `lazyops` take it. Raise `ForeignChunks` if it is not plain."""
    if isinstance(array, Array):
        if array._kind is not None:
            raise foreign_argument(type(array._meta))
        return StandardArray(array._node)
    if isinstance(array, DaskArray):
        require_plain_meta(array._meta)
    elif not isinstance(array, StandardArray):
        raise foreign_argument(type(array))
    return array
