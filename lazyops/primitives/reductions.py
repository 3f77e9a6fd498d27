"""The table of reductions: the dtype in which each reads its input, and that of its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lazyops.ir.errors import DTypeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Node
from lazyops.ops.promotion import BOOL, FLOAT64
from lazyops.primitives import build
from lazyops_scheduler.program import DType


def accumulator(dtype: DType) -> DType:
    """Return the dtype of a sum or a product: narrow integers widen to 64 bits."""
    if dtype.kind in "biu":
        return np.dtype(np.uint64) if dtype.kind == "u" else INDEX
    return dtype


def floating(dtype: DType) -> DType:
    """Return the dtype of a mean: integers give doubles."""
    return FLOAT64 if dtype.kind in "biu" else dtype


def _unchanged(dtype: DType) -> DType:
    return dtype


def _boolean(dtype: DType) -> DType:
    return BOOL


class Reducer(NamedTuple):
    takes: str
    """The kinds of dtype that it is defined for, as NumPy's letters."""
    reads: Callable[[DType], DType]
    result: DType | None = None
    """None if it is the dtype that is read."""


REDUCERS = {
    "sum": Reducer("biufcmO", accumulator),
    "prod": Reducer("biufcO", accumulator),
    "min": Reducer("biufcmMO", _unchanged),
    "max": Reducer("biufcmMO", _unchanged),
    "nanmin": Reducer("biufcmMO", _unchanged),
    "nanmax": Reducer("biufcmMO", _unchanged),
    "any": Reducer("biufcmMOSUT", _boolean),
    "all": Reducer("biufcmMOSUT", _boolean),
    "argmin": Reducer("biufcmMOSU", _unchanged, INDEX),
    "argmax": Reducer("biufcmMOSU", _unchanged, INDEX),
    "deviations": Reducer("biuf", floating),
    "nandeviations": Reducer("biuf", floating),
}


def prepared(op: str, kind: str, node: Node, dtype: DType | None = None) -> Node:
    """Return the input of a reduction or a scan, cast to `dtype` or else as the table says."""
    reducer = REDUCERS[kind]
    given = node.dtype if dtype is None else dtype
    if given.kind not in reducer.takes:
        raise DTypeError(f"{op} is not defined for {given}.")
    return build.cast(node, reducer.reads(given) if dtype is None else dtype)


def reduce(
    op: str, kind: str, node: Node, axes: Sequence[int], keepdims: bool = False, dtype: DType | None = None
) -> Node:
    """Return a reduction over axes that are counted from the front."""
    node = prepared(op, kind, node, dtype)
    result = REDUCERS[kind].result
    return build.reduce(op, kind, node, axes, node.dtype if result is None else result, keepdims)
