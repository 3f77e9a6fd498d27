"""Which reducer serves each kind of plain, grouped and moving reduction, and in what precision."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np

from lazyops_scheduler.devices import HOST
from lazyops_scheduler.kernels.reducers.base import DOUBLE, INDEX, Arithmetic, OnArrays, Parts, Reducer
from lazyops_scheduler.kernels.reducers.extremes import Bound, End, Extreme, Latest, PlainPosition, Position
from lazyops_scheduler.kernels.reducers.sums import PLAIN_ADDITIONS, Count, Counted, Product, RunningSum, Sum
from lazyops_scheduler.kernels.reducers.variances import Deviations, WindowVariance
from lazyops_scheduler.program import Block, DType

WindowKind = Literal["sum", "mean", "prod", "min", "max", "var", "last"]
INDEXED = frozenset({"argmin", "argmax"})
DEVIATIONS = frozenset({"deviations", "nandeviations"})

_BOOL = np.dtype(bool)
_ON_BOOLS = {"sum": "max", "any": "max", "prod": "min", "all": "min"}
_WITH_NAN = "fcmMO"


def carried_dtype(kind: str, dtype: DType) -> DType:
    """Return the dtype in which a running fold is carried, so that each result is rounded to `dtype` only once."""
    return np.promote_types(dtype, np.float64) if kind in ("sum", "prod") and dtype.kind in "fc" else dtype


@functools.lru_cache(maxsize=1024)
def plain_reducer(kind: str, dtype: DType) -> Reducer:
    """Return the reducer of a `Reduction` in a program, or of a scan."""
    if kind in ("any", "all") or (dtype == _BOOL and kind in _ON_BOOLS):
        return Extreme(_ON_BOOLS[kind], _BOOL, (_BOOL,))
    skips_nan = kind.startswith("nan") and dtype.kind in _WITH_NAN
    if kind == "sum":
        total = carried_dtype(kind, dtype)
        tracks_error = dtype in (np.float64, np.complex128)
        return Sum(kind, dtype, (total, total) if tracks_error else (total,))
    if kind == "prod":
        return Product(kind, dtype, (dtype,))
    if kind in ("min", "max", "nanmin", "nanmax"):
        return Extreme(kind, dtype, (dtype,), skips_nan)
    if kind == "last":
        return Latest(kind, dtype, (dtype,))
    if kind in INDEXED:
        return PlainPosition(kind, dtype, (dtype, INDEX))
    if kind in DEVIATIONS:
        return Deviations(kind, dtype, (DOUBLE,) * 3, skips_nan)
    raise NotImplementedError(f"{kind}: the kernels have no such reduction")


def scan_reducer(kind: str, dtype: DType) -> Reducer:
    """Return the reducer of a running fold of real numbers, whose state is one value."""
    if kind not in ("sum", "prod") or dtype == _BOOL:
        return plain_reducer(kind, dtype)
    return (RunningSum if kind == "sum" else Product)(kind, dtype, (carried_dtype(kind, dtype),))


def group_reducer(kind: str, skips_nan: bool, reads: DType, result: DType, largest_group: int) -> Reducer:
    """Return the reducer with the smallest state that serves groups of up to `largest_group` elements."""
    counter = np.min_scalar_type(largest_group) if largest_group < 2**32 else INDEX
    value = np.dtype(np.uint8) if reads == _BOOL else reads
    total = carried_dtype("sum", result)
    tracks_error = reads == total == DOUBLE and largest_group > PLAIN_ADDITIONS
    totals = (total, total) if tracks_error else (total,)
    families: dict[str, tuple[type[Reducer], tuple[DType, ...]]] = {
        **dict.fromkeys(("size", "count"), (Count, (counter,))),
        **dict.fromkeys(("sum", "mean"), (Sum, totals)),
        "prod": (Product, (result,)),
        **dict.fromkeys(("var", "deviations"), (Deviations, (total,) * (4 if reads.itemsize == 8 else 3))),
        **dict.fromkeys(("min", "max"), (Extreme, (value,))),
        **dict.fromkeys(INDEXED, (Position, (value, INDEX))),
        **dict.fromkeys(("first", "last"), (End, (value, INDEX))),
    }
    family, parts = families[kind]
    reducer = family(kind, reads, parts, skips_nan and reads.kind in _WITH_NAN)
    return Counted.of(reducer, counter) if kind == "mean" else reducer


@np.errstate(all="ignore")
def empty_result(reducer: Reducer) -> Block:
    """Return the result of a group with no elements."""
    on = OnArrays(HOST)
    return np.asarray(reducer.finish(on, reducer.empty(on), on.constant(0, DOUBLE)))


def window_reducer(kind: WindowKind, dtype: DType, elements: int) -> Reducer:
    """Return the reducer for windows of so many elements. Floats skip NaN, and their state ends with a count."""
    counter = np.dtype(np.int32) if elements < 2**31 else INDEX
    total = carried_dtype("sum", dtype)
    if kind == "var":
        return WindowVariance(kind, dtype, (total, total, total, counter), skips_nan=True)
    families: dict[str, type[Reducer]] = {"prod": Product, "min": Bound, "max": Bound, "last": Latest}
    part = total if kind in ("sum", "mean", "prod") else dtype
    reducer = families.get(kind, Sum)(kind, dtype, (part,), skips_nan=dtype.kind == "f")
    return Counted.of(reducer, counter) if reducer.skips_nan else reducer


def window_result(on: Arithmetic, reducer: Reducer, state: Parts, min_count: Any, correction: Any) -> Any:
    """Return the result for a window in the dtype of its elements, or NaN if fewer than `min_count` are numbers."""
    result = on.cast(reducer.finish(on, state, correction), reducer.reads)
    return on.where(state[-1] < min_count, on.constant(np.nan, reducer.reads), result) if reducer.skips_nan else result
