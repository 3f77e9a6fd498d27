"""Finding what dtype a user's function returns, without touching the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from lazyops.api.standard.data_types import normalize_dtype
from lazyops.ir.dims import Shape
from lazyops.ir.errors import DTypeError
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.quiet import ignoring

CHECK_TRIAL: ContextVar[Callable[[Any], None]] = ContextVar("check_trial", default=lambda result: None)
"""Sees what a function returns when it is tried, and may raise. `lazyops.da` thus learns of other kinds of chunk."""

_LONGEST_SIDE = 32
_MOST_ELEMENTS = 1 << 16
"""Bounds on the arrays of ones with which a function is tried."""


def function_name(op: str, function: Any) -> str:
    """Return what plans and errors call a user's function, refusing anything that is not one."""
    if not callable(function):
        raise DTypeError(f"{op}: the first argument must be a function, not {type(function).__name__}.")
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def declared_dtype(label: str, given: Any) -> DType:
    """Return the dtype that the user gave for a result. Text of no set width gets a dtype that holds any."""
    dtype = normalize_dtype(label, given)
    if not dtype.itemsize and dtype.kind in "SU":
        return np.dtypes.StringDType() if dtype.kind == "U" else np.dtype(object)
    if not dtype.itemsize or (dtype.kind in "mM" and np.datetime_data(dtype)[0] == "generic"):
        raise DTypeError(f"{label}: the result's dtype {dtype} needs a width or a unit, as in 'V8' or 'M8[s]'.")
    return dtype


def dtype_of_meta(meta: Any) -> DType:
    """Return the dtype of dask.array's `meta`: an example of a result, or the type of one."""
    if isinstance(meta, type):
        return np.dtype(np.float64)
    dtype: DType = meta.dtype if hasattr(meta, "dtype") else np.asarray(meta).dtype
    return dtype


def _stand_in(shape: Shape, dtype: DType, side: int) -> Block:
    return np.ones([min(max(length, 1), side) if isinstance(length, int) else side for length in shape], dtype)


def infer_dtypes(
    label: str, keyword: str, call: Callable[[list[Block]], Sequence[Any]], operands: Sequence[tuple[Shape, DType]]
) -> list[DType]:
    """Return the dtypes of what `call` returns for small arrays of ones. `keyword` is how the user can give them."""
    rank = max([len(shape) for shape, _ in operands] + [1])
    failure = None
    # One element suits most functions; stencils and fixed core lengths need more.
    for side in (1, min(_LONGEST_SIDE, int(_MOST_ELEMENTS ** (1 / rank)))):
        try:
            with np.errstate(all="ignore"), ignoring(Warning):
                results = call([_stand_in(shape, dtype, side) for shape, dtype in operands])
            if any(result is None for result in results):
                raise TypeError("it returned None")
            dtypes = [np.asarray(result).dtype for result in results]
        except Exception as error:
            failure = error
        else:
            for result in results:
                CHECK_TRIAL.get()(result)
            return dtypes
    raise DTypeError(
        f"{label}: cannot infer the result's dtype, because the function failed on small arrays of ones "
        f"({type(failure).__name__}: {failure}). Pass {keyword}=."
    ) from failure
