"""Keys that name the fields of records."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lazyops.array_object.arranging import chunked_as
from lazyops.ir.errors import IndexingError
from lazyops.ir.node import Node
from lazyops.primitives.byte_order import ordered_dtype, with_byte_order
from lazyops.primitives.fields import field, record


def names_fields(node: Node, key: Any) -> bool:
    """Return whether a key is the name of a field, or a list of them."""
    if node.dtype.names is None:
        return False
    return isinstance(key, str) or (isinstance(key, list) and bool(key) and all(isinstance(k, str) for k in key))


def _checked_names(node: Node, key: str | list[str]) -> list[str]:
    names, known = [key] if isinstance(key, str) else key, node.dtype.names or ()
    if missing := [name for name in names if name not in known]:
        raise IndexingError(f"indexing: there is no field {missing[0]!r} among {list(known)}.")
    if len(set(names)) < len(names):
        raise IndexingError(f"indexing: {names} names a field twice.")
    return names


def select_fields(node: Node, key: str | list[str]) -> Node:
    """Return one field, or for a list the records of those fields."""
    _checked_names(node, key)
    part = field(node, key) if isinstance(key, str) else record(node.dtype[key], {}, node)
    ordered = ordered_dtype(node)
    return with_byte_order(
        chunked_as(part, (*node.grid, *part.grid[node.ndim :])), None if ordered is None else ordered[key].base
    )


def assign_fields(node: Node, key: str | list[str], assigned: Callable[[Node], Node]) -> Node:
    """Return the records with some fields replaced by what `assigned` makes of their selection."""
    names, new = _checked_names(node, key), assigned(select_fields(node, key))
    fields = {key: new} if isinstance(key, str) else {name: field(new, name) for name in names}
    return with_byte_order(chunked_as(record(node.dtype, fields, node), node.grid), ordered_dtype(node))
