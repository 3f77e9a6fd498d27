"""How the netCDF4 library masks and unpacks the stored values of a variable."""

from __future__ import annotations

import functools
import operator
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyops_scheduler.program import Block, DType

MASKING = ("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max")


@dataclass(frozen=True)
class Conventions:
    """What a variable's attributes say. Stored values are first viewed as `dtype`, which follows `_Unsigned`."""

    dtype: DType
    missing: tuple[Any, ...]
    least: Any
    most: Any
    scale: Any
    offset: Any

    @staticmethod
    def of(variable: Any) -> Conventions | None:
        """Return those of a `netCDF4.Variable`, or None if it has attributes that the library ignores or refuses."""
        if not isinstance(variable.datatype, np.dtype) or variable.dtype.kind not in "iuf":
            return None
        found = {name: variable.getncattr(name) for name in variable.ncattrs()}
        dtype = stored = np.dtype(variable.dtype.str[1:])
        if variable.scale and stored.kind == "i" and str(found.get("_Unsigned")) in ("true", "True"):
            dtype = np.dtype(f"u{stored.itemsize}")
        packing = [found.get(name) if variable.scale else None for name in ("scale_factor", "add_offset")]
        limits = {name: np.ravel(found[name]) for name in MASKING if name in found and variable.mask}
        counts = {"valid_range": 2, "missing_value": np.size(found.get("missing_value", 0))}
        limits_fit = all(_fits(values, stored, counts.get(name, 1)) for name, values in limits.items())
        if not (limits_fit and all(each is None or isinstance(each, np.number) for each in packing)):
            return None
        limits = {name: values.astype(stored).view(dtype) for name, values in limits.items()}
        missing = [*limits.get("missing_value", ()), *limits.get("_FillValue", ())]
        default = np.array([sys.modules["netCDF4"].default_fillvals[stored.str[1:]]], stored)
        # Releases differ on whether the default fill value of a byte is masked, and only this call tells.
        if variable.mask and "_FillValue" not in limits and np.ma.is_masked(variable._toma(default)):
            missing.append(default[0])
        least, most = limits.get("valid_range", [limits.get(name, [None])[0] for name in ("valid_min", "valid_max")])
        return Conventions(dtype, tuple(missing), least, most, *packing)

    def mask(self, values: Any) -> Any:
        """Return which values are missing, or False if none can be. It uses only operators, so they may be lazy."""
        tests = [values != values if np.isnan(each) else values == each for each in self.missing]
        if self.least is not None:
            tests.append(values < self.least)
        if self.most is not None:
            tests.append(values > self.most)
        return functools.reduce(operator.or_, tests) if tests else False

    def unpacked(self, values: Any) -> Any:
        """Return the values after `scale_factor` and `add_offset`."""
        if self.scale is not None and self.offset is not None:
            is_plain = self.scale == 1 and self.offset == 0
            return values.astype(self.scale.dtype) if is_plain else values * self.scale + self.offset
        if self.scale is not None and self.scale != 1:
            return values * self.scale
        return values + self.offset if self.offset is not None and self.offset != 0 else values


def _fits(values: Block, dtype: DType, count: int) -> bool:
    """Return whether an attribute has so many numbers, all of which a dtype holds exactly."""
    if values.dtype.kind not in "iuf" or values.size != count:
        return False
    with np.errstate(all="ignore"):
        return bool(np.array_equal(values, values.astype(dtype), equal_nan=True))
