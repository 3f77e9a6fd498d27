"""Masked values, which lazy arrays hold as NaN or NaT, or not at all."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from lazyops_scheduler.errors import DTypeError
from lazyops_scheduler.program import DType

_MISSING = {"f": np.nan, "c": np.nan, "O": np.nan, "m": "NaT", "M": "NaT"}


def has_mask(value: Any) -> bool:
    """Return whether a value is a masked array. NumPy loads `numpy.ma` on demand, and none exists until it has."""
    return isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()))


def unmasked(value: Any, what: str, dtype: DType | None = None) -> Any:
    """Return a masked array as a plain one with NaN or NaT for what was masked, and anything else as it is.

    `dtype` is the one that the values are bound for, if it is not their own. `what` names them in the error.
    """
    if not has_mask(value):
        return value
    mask, data = np.ma.getmaskarray(value), np.asarray(value)
    if not mask.dtype.names and not mask.any():
        return data
    target = data.dtype if dtype is None else dtype
    if target.kind not in _MISSING:
        raise DTypeError(
            f"{what} has masked elements, lazyops arrays have no mask, and {target} has no NaN to stand for them. "
            "Fill them, use a floating-point dtype, or turn masking off, as with netCDF4's set_auto_mask(False)."
        )
    filled = data.astype(target if data.dtype.kind not in _MISSING else data.dtype)
    filled[mask] = _MISSING[filled.dtype.kind]
    return filled
