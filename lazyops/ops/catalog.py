"""Finding rows by name or number, and adding users' own."""

from __future__ import annotations

import difflib
import hashlib
import numbers
from typing import Any

from lazyops.ir.errors import LazyopsError
from lazyops.ops.rows import OPS, Op

_FIRST_REGISTERED = 2**48
_REGISTERED: dict[str, Op] = {}


class UnknownOpError(LazyopsError, ValueError, KeyError):
    """A name or number that no row has."""

    __str__ = ValueError.__str__  # KeyError would put the message in quotes.


def rows() -> list[Op]:
    """Return the built-in rows in order of number, and then the registered ones."""
    return [*OPS.values(), *_REGISTERED.values()]


def find(key: Any) -> Op:
    """Return the row that has a name or number. A row stands for itself, registered in this process or not."""
    if isinstance(key, Op):
        return key
    if isinstance(key, str):
        if row := OPS.get(key) or _REGISTERED.get(key):
            return row
        near = difflib.get_close_matches(key.lower(), [*OPS, *_REGISTERED], 1)
        raise UnknownOpError(f"there is no op {key!r}. " + (f"Did you mean {near[0]!r}?" if near else "See list_ops."))
    if not isinstance(key, numbers.Integral) or isinstance(key, bool):
        raise TypeError(f"an op is given by its row, name or number, not by {key!r}.")
    for row in rows():
        if row.number == key:
            return row
    raise UnknownOpError(f"there is no op number {key}. See list_ops.")


def number_for(name: str) -> int:
    """Return the number of a user's op. It comes from the name, so it is the same in every process."""
    return _FIRST_REGISTERED + int.from_bytes(hashlib.blake2b(name.encode(), digest_size=6).digest())


def register(row: Op, replace: bool) -> None:
    """Add a user's row."""
    if row.name in OPS:
        raise ValueError(f"register_op: {row.name!r} is already a built-in op. Choose another name.")
    if row.name in _REGISTERED and not replace:
        raise ValueError(f"register_op: {row.name!r} is already registered. Pass replace=True to redefine it.")
    _REGISTERED[row.name] = row
