"""Masked arrays over data that exists. Values and mask come from one read."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from lazyops.array_object.array import Array
from lazyops.ir.chunks import Chunks
from lazyops.kinds.base import Call, NoRule, Rule
from lazyops.kinds.masked.array import (
    Masked,
    as_masked,
    can_mask,
    from_packed,
    numpy_parts,
    own_fill_value,
    pack,
    packed_dtype,
)
from lazyops.primitives import build
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage import reader_for
from lazyops_scheduler.storage.arrays.netcdf_conventions import MASKING
from lazyops_scheduler.storage.arrays.netcdf_variables import is_variable, stored_values
from lazyops_scheduler.storage.arrays.plain import require_plain
from lazyops_scheduler.storage.arrays.sliced import Getter, Lock, SlicedReader


def is_masking_variable(source: Any) -> bool:
    """Return whether a source is a variable of numbers that the netCDF4 library masks."""
    return is_variable(source) and source.mask and isinstance(source.datatype, np.dtype) and source.dtype.kind in "iuf"


def declares_missing_values(source: Any = None) -> bool:
    """Return whether such a variable also has an attribute that says which values are missing."""
    return is_masking_variable(source) and any(name in MASKING for name in source.ncattrs())


def _packed_slice(getitem: Getter, dtype: DType, source: Any, key: Any) -> Block:
    part = getitem(source, key)
    if not np.ma.isMaskedArray(part):
        require_plain(part, f"a slice of this {type(source).__name__}")
    return pack(np.zeros((), dtype) if part is np.ma.masked else np.ma.getdata(part), np.ma.getmask(part))


def from_source(
    source: Any, chunks: Chunks, lock: Lock = None, getitem: Getter | None = None, meta: Any = None
) -> Masked:
    """Return an array over anything whose slices are masked."""
    if getitem is None and is_variable(source) and (found := stored_values(source, lock)) is not None:
        reader, conventions = found
        stored = Array(build.source(reader, chunks))
        fill_value = next(iter(conventions.missing), None)
        mask, values = conventions.mask(stored), conventions.unpacked(stored)
        if values is not stored and mask is not False:  # The library leaves missing values as they are stored.
            values = np.where(mask, stored.astype(values.dtype), values)
        return Masked(values, mask, fill_value)
    dtype = reader_for(source, lock=lock, getitem=getitem or operator.getitem).dtype
    if not can_mask(dtype):
        raise NoRule(f"from_array: lazyops has no masked arrays of {dtype}.")
    reader = SlicedReader(source, lock, functools.partial(_packed_slice, getitem or operator.getitem, dtype))
    reader.dtype = dtype
    grid = build.source(reader, chunks).grid  # By the size of the values alone.
    reader.dtype = packed_dtype(dtype)
    return from_packed(build.source(reader, tuple(cuts.sizes() if cuts else -1 for cuts in grid)), own_fill_value(meta))


def _from_array(call: Call) -> Masked:
    source, given = call.first_and_others()
    options = {key: value for key, value in given.items() if key in ("chunks", "lock", "getitem", "meta", "device")}
    chunks = options.pop("chunks", "auto")
    if options.pop("device", None) not in (None, "cpu"):
        raise NoRule("from_array: masked arrays are kept on the host.")
    if isinstance(source, Masked):
        return source.like(source.values.rechunk(chunks), source.mask) if chunks != "auto" else source
    if isinstance(source, np.ndarray) and options.get("getitem") is None:
        values, mask = numpy_parts(np.ma.asanyarray(source))
        return Masked(call.plain(values, chunks), mask, own_fill_value(source))
    if not hasattr(source, "shape") or not hasattr(source, "dtype") or isinstance(source, Array):
        raise NoRule("from_array: lazyops reads masked chunks only from something with a shape and a dtype.")
    return from_source(source, chunks, **{**options, "lock": options.get("lock") or None})


def _converted(call: Call) -> Masked:
    if not call.args or not isinstance(call.args[0], (Masked, np.ma.MaskedArray)):
        raise NoRule(f"{call.name}: lazyops converts only a masked array itself.")
    x = as_masked(call.args[0])
    return x.like(call.on(x.values), x.mask)


RULES: dict[str, Rule] = {"from_array": _from_array, **dict.fromkeys(["array", "asarray", "asanyarray"], _converted)}
