"""Making an array again on dask.array's code, once a run has refused one of its blocks.

lazyops checks what a block function returns against what was declared, and dask.array does not. So under `accelerate`
an array keeps the calls that made it, from the first block function on.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import dask.base
import numpy as np
from dask.array.core import Array as DaskArray

from lazyops.da.array_class import Array, Repeat
from lazyops.da.fallback import BLOCK_FUNCTIONS, Counterpart, fall_back
from lazyops.da.stand_ins import with_arrays_replaced
from lazyops.interop.diverting import divert
from lazyops.ir.errors import DTypeError, ShapeError

_MOST_STEPS = 64
"""How many calls deep a repeat may go. It recurses."""
_MOST_ITEMS = 64
"""A longer list among the arguments is not worth checking and copying."""
_IMMUTABLE = (int, float, complex, str, slice, np.generic, np.dtype)


def _is_constant(value: Any) -> bool:
    """Return whether an argument will mean the same later, once its lazy arrays have been copied."""
    if type(value) in (tuple, list):
        return len(value) <= _MOST_ITEMS and all(map(_is_constant, value))
    return value is None or value is ... or callable(value) or isinstance(value, (Array, *_IMMUTABLE))


def _copied(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_copied, value))
    return value.copy() if isinstance(value, Array) else value


def make_repeatable(result: Array, theirs: Counterpart, arrays: Sequence[Array], args: Any, kwargs: Any) -> None:
    """Let a result that depends on unchecked blocks be made again on dask.array's code, should a run refuse it."""
    steps = 1 + max((array._repeat.steps for array in arrays if array._repeat), default=0)
    if theirs.last_name not in BLOCK_FUNCTIONS:
        has_unchecked_input = steps > 1 or any(array._held is not None for array in arrays)
        if not (has_unchecked_input and _is_constant([*args, *kwargs.values()])):
            return
    if steps > _MOST_STEPS or any(result is array for array in arrays):
        return
    kept = _copied(args), {key: _copied(value) for key, value in kwargs.items()}

    @functools.cache
    def again(refusal: Exception) -> Any:
        def repeated(array: Any) -> Any:
            return array._repeat.on_dask(refusal) if isinstance(array, Array) and array._repeat else array

        return fall_back(theirs, refusal, *with_arrays_replaced(kept, repeated))

    result._repeat = Repeat(again, steps)


def run_or_repeat(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function like `dask.compute`. Only arrays are run again, since other collections may have effects."""
    try:
        return run(*args, **kwargs)
    except (ShapeError, DTypeError) as refusal:
        arrays, repack = dask.base.unpack_collections(*args, traverse=kwargs.get("traverse", True))
        repeats = [x._repeat if isinstance(x, Array) else None for x in arrays]
        if not (any(repeats) and all(isinstance(x, DaskArray) for x in arrays)):
            raise
        again = [repeat.on_dask(refusal) if repeat else x for x, repeat in zip(arrays, repeats, strict=True)]
    return run(*repack(again), **kwargs)


@functools.cache
def install() -> None:
    """Have `dask.compute` and `dask.persist` do so, under whatever name they were imported."""
    function: Any
    for function in (dask.base.compute, dask.base.persist):
        divert(function, run_or_repeat)
