"""The ops that take records apart and put them together.

An op has one shape for all its operands, so a vector field travels as a record whose only field is `VECTOR`.
"""

from __future__ import annotations

from lazyops_scheduler.program import Block

FIELD = "field "
"""The op that takes one field is this and the field's position."""
RECORD = "record"
VECTOR = "vector"


def field_position(op: str) -> int | None:
    """Return the position of the field that an op takes, if that is what it does."""
    return int(op.removeprefix(FIELD)) if op.startswith(FIELD) else None


def take_field(position: int, records: Block, out: Block) -> None:
    """Copy one field of some records."""
    name = (records.dtype.names or ())[position]
    target = out[VECTOR] if records.dtype[name].shape else out
    target[...] = records[name]


def make_records(*arrays: Block) -> None:
    """Fill the last array's fields from the others."""
    *fields, out = arrays
    for name, field in zip(out.dtype.names or (), fields, strict=True):
        out[name] = field[VECTOR] if out.dtype[name].shape else field
