"""Writing masked arrays. A target that can hold a mask gets masked chunks, and any other no masked element."""

from __future__ import annotations

from typing import Any

import numpy as np
from dask.delayed import Delayed

from lazyops.array_object.array import Array
from lazyops.kinds.base import Call, NoRule, Rule
from lazyops.kinds.masked.array import Masked, as_masked, is_masked_array, packed_dtype
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage import writer_for
from lazyops_scheduler.storage.arrays.sliced import resolve_lock


class _MaskedTarget:
    """A target that is given packed chunks."""

    def __init__(self, target: Any, x: Masked) -> None:
        self._target, self._unpack = target, x.unpack
        self._lock = resolve_lock(None, target, default=np.ma.isMaskedArray(target))
        self.dtype = packed_dtype(x.values.dtype)

    @property
    def shape(self) -> Any:
        return self._target.shape

    @property
    def chunks(self) -> Any:
        return self._target.chunks

    def __setitem__(self, key: Any, packed: Block) -> None:
        chunk = self._unpack(np.asarray(packed))
        with self._lock:
            self._target[key] = chunk


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return Array(as_masked(value).plain()) if is_masked_array(value) else value


def _takes_masks(target: Any) -> bool:
    return np.ma.isMaskedArray(target) or not hasattr(target, "shape") or writer_for(target).opaque


def _store(call: Call) -> Any:
    options = call.named()
    sources, targets = (options.pop(name) for name in list(options)[:2])
    several = isinstance(targets, (list, tuple))
    if several and not (isinstance(sources, (list, tuple)) and len(sources) == len(targets)):
        raise ValueError("store: there must be a list with one array for each target.")
    pairs = []
    for source, target in zip(sources, targets, strict=True) if several else [(sources, targets)]:
        if not (is_masked_array(source) or np.ma.isMaskedArray(target)):
            pairs.append((source, target))
        elif isinstance(target, Delayed) or options.get("return_stored") or options.get("mode", "write") != "write":
            raise NoRule("store: lazyops only replaces the contents of a target that exists with a masked array.")
        elif _takes_masks(target):
            x = as_masked(source)
            pairs.append((Array(x.packed), _MaskedTarget(target, x)))
        else:
            pairs.append((_plain(source), target))
    sources, targets = map(list, zip(*pairs, strict=True)) if several else pairs[0]
    rest = options.pop("rest", ())
    return call.plain(sources, targets, *rest, **options)


def _unmasked(call: Call) -> Any:
    return call.plain(*map(_plain, call.args), **call.kwargs)


RULES: dict[str, Rule] = {
    "store": _store,
    **dict.fromkeys(["to_zarr", "to_hdf5", "to_npy", "to_npy_stack"], _unmasked),
}
