"""Refusing arrays that mean more than their values, since plain lazy arrays have neither a mask nor a unit."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazyops_scheduler.errors import DTypeError

_HOW_TO_FILL = "Fill them, as with a.filled(numpy.nan), or use lazyops.da, giving a block function a masked meta=."


def has_mask(value: Any) -> bool:
    """Return whether a value is a masked array, of NumPy's or of astropy's."""
    return isinstance(value, np.ndarray) and hasattr(type(value), "mask")


def _unit_of(value: Any) -> Any:
    """Return the unit that a value's arithmetic follows, as in astropy, pint and unyt, or else None."""
    kind = type(value)
    if getattr(kind, "__array_ufunc__", None) in (None, np.ndarray.__array_ufunc__):
        return None
    # An xarray object shows its metadata as attributes, but its class has no such name.
    names = [name for name in ("unit", "units") if isinstance(value, np.ndarray) or hasattr(kind, name)]
    return next((unit for name in names if (unit := getattr(value, name, None)) is not None), None)


def require_plain(value: Any, what: str, way_out: str = _HOW_TO_FILL) -> None:
    """Raise if a value has a unit or a masked element. `what` names it, and `way_out` is the advice about a mask."""
    if (unit := _unit_of(value)) is not None:
        raise DTypeError(
            f"{what} has the unit '{unit}', and lazyops arrays have none. "
            "Take its numbers first, as with q.to_value(unit) or q.magnitude, and give the result its unit."
        )
    if has_mask(value) and np.count_nonzero(value.mask):
        raise DTypeError(f"{what} has masked elements, and a plain array has no mask. {way_out}")
