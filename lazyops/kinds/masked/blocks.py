"""A user's function of masked chunks. Values and mask travel together as records, so it is called once for both."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lazyops.api.mapping.inference import dtype_of_meta
from lazyops.array_object.array import Array
from lazyops.kinds.base import Call, NoRule, Rule
from lazyops.kinds.masked.array import (
    Masked,
    can_mask,
    from_packed,
    is_packed,
    own_fill_value,
    pack,
    packed_dtype,
    unpack,
)
from lazyops_scheduler.geometry.grids import whole
from lazyops_scheduler.operators.calls import as_declared
from lazyops_scheduler.program import DType


class _OnMaskedChunks:
    """A function, with its arguments unpacked. Its result is packed as `dtype`, or without one if it is masked."""

    def __init__(self, function: Callable[..., Any], fill_values: Mapping[DType, Any], dtype: DType | None) -> None:
        functools.update_wrapper(self, function, updated=())  # Its name, and whether it takes `block_info`.
        self.func, self.fill_values, self.dtype = function, fill_values, dtype

    def _unpacked(self, value: Any) -> Any:
        if type(value) is list:
            return list(map(self._unpacked, value))
        is_chunk = isinstance(value, (np.ndarray, np.void)) and value.dtype in self.fill_values
        return unpack(self.fill_values[value.dtype], np.asarray(value)) if is_chunk else value

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.dtype is not None and kwargs.get("block_info"):
            kwargs["block_info"][None]["dtype"] = self.dtype
        return self.func(*map(self._unpacked, args), **{key: self._unpacked(x) for key, x in kwargs.items()})


class _PackingResults(_OnMaskedChunks):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(*args, **kwargs)
        # Where NumPy makes a scalar of masked chunks, other chunks would give `masked`.
        may_be_masked = np.ma.isMaskedArray(result) or (self.fill_values and np.isscalar(result))
        if result is None or (self.dtype is None and not may_be_masked):
            return result
        values = np.ma.getdata(result)
        if self.dtype is not None:
            values = values if values.dtype == self.dtype else np.ma.filled(result, values.dtype.type())
            label = getattr(self.func, "__name__", "a function of masked chunks")
            values = as_declared(label, values, whole(values.shape), self.dtype)
        return pack(values, np.ma.getmask(result))


def _pads_with_constant(boundary: Any) -> bool:
    if isinstance(boundary, (list, tuple, dict)):
        return any(map(_pads_with_constant, boundary.values() if isinstance(boundary, dict) else boundary))
    return boundary is not None and not isinstance(boundary, str)


def _has_rule(call: Call, place: int) -> bool:
    """Return whether a call, whose function is at some place among its arguments, can run on packed chunks."""
    if len(call.args) <= place:
        return False
    if call.name == "apply_gufunc":
        has_one_result = call.args[1].partition("->")[2].count("(") == 1
        if call.kwargs.get("vectorize") or not has_one_result:
            return False
    by_position = call.args[3:4] if place and "overlap" in call.name else None  # x.map_overlap(func, depth, boundary)
    return not _pads_with_constant(call.kwargs.get("boundary", by_position))


def _mapped(call: Call) -> Masked | Array:
    """Serve a call with one result. That is masked if `meta` is, or a trial, or with only a dtype if an argument is."""
    keywords, args = dict(call.kwargs), list(call.args)
    is_gufunc = call.name == "apply_gufunc"
    place = 1 if isinstance(args[0], (Masked, Array)) else 0  # In a method, the function follows the array.
    dtype_key = "output_dtypes" if is_gufunc else "dtype"
    meta, dtype = keywords.pop("meta", None), keywords.pop(dtype_key, None)
    if isinstance(dtype, (list, tuple)) and is_gufunc and len(dtype) == 1:
        (dtype,) = dtype
    if not _has_rule(call, place):
        raise NoRule(f"{call.name}: lazyops has no such form of it for masked arrays.")

    fill_values: dict[DType, Any] = {}

    def packed(value: Any) -> Any:
        if not isinstance(value, Masked):
            return value
        if str(fill_values.setdefault(packed_dtype(value.values.dtype), value.fill_value)) != str(value.fill_value):
            raise NoRule(f"{call.name}: masked arrays of one dtype have different fill values.")
        return Array(value.packed)

    args, keywords = list(map(packed, args)), {key: packed(value) for key, value in keywords.items()}

    def run(wrapper: type[_OnMaskedChunks], own: DType | None, declared: DType | None) -> Array:
        function = wrapper(args[place], fill_values, own)
        return call.plain(*args[:place], function, *args[place + 1 :], **keywords, **{dtype_key: declared})  # type: ignore[no-any-return]

    if isinstance(meta, Masked):
        meta = meta.meta
    if meta is None and dtype is None:
        tried = run(_PackingResults, None, None).dtype
        is_masked = is_packed(tried)
        dtype = tried[0] if is_masked else tried
    else:
        is_masked = meta is None or Masked.has_chunks_of(meta if isinstance(meta, type) else type(meta))
        dtype = dtype_of_meta(meta) if dtype is None else np.dtype(dtype)
    if not is_masked:
        return run(_OnMaskedChunks, dtype, dtype)
    if not can_mask(dtype):
        raise NoRule(f"{call.name}: lazyops has no masked arrays of {dtype}.")
    inherited = fill_values.get(packed_dtype(dtype)) if meta is None else own_fill_value(meta)
    return from_packed(run(_PackingResults, dtype.newbyteorder("="), packed_dtype(dtype))._node, inherited)


RULES: dict[str, Rule] = dict.fromkeys(
    ["map_blocks", "map_overlap", "overlap.map_overlap", "blockwise", "apply_gufunc"], _mapped
)
