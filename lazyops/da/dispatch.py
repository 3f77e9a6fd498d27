"""One call of dask.array's interface: on lazyops if that takes it, and otherwise on dask.array's own code.

Plain arrays go to our function. Masked and sparse ones go to the rules of their kind. What those refuse falls back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops.api.mapping.inference import CHECK_TRIAL
from lazyops.array_object.array import MAKE_VIEW
from lazyops.array_object.sparse import is_scipy_sparse
from lazyops.da.array_class import Array
from lazyops.da.chunk_kinds import ForeignChunks, require_plain_meta
from lazyops.da.fallback import REFUSALS, Counterpart, NoSuchFunction, fall_back
from lazyops.da.kind_calls import has_rules, on_kinds, refuse_kinds, sparse_on_dask, without_masks
from lazyops.da.likeness import result_or_argument
from lazyops.da.masked_graphs import is_masked
from lazyops.da.repeating import make_repeatable
from lazyops.da.stand_ins import IN_CALL, StandIns, arrays_in, for_lazyops
from lazyops.interop.acceleration import is_accelerated
from lazyops.kinds.base import NoRule
from lazyops.kinds.fallbacks import dask_is_right, subject


def _missing(*args: Any, **kwargs: Any) -> Any:
    raise NoSuchFunction("lazyops has no such function.")


def dispatched(
    ours: Callable[..., Any] | None, name: str, theirs: Callable[..., Any] | None = None, *, writes: bool = False
) -> Callable[..., Any]:
    """Return a function of `lazyops.da`: `ours`, with a fallback, and giving arrays of that namespace.

    Parameters
    ----------
    ours : callable or None
        Takes and gives arrays of `lazyops`.
    name : str
        The dotted name of dask.array's function.
    theirs : callable, optional
        What to fall back on, if not the function of that name.
    writes : bool
        The function writes, so it falls back only for its kind of chunks. Its other refusals protect data.
    """
    implementation, counterpart = ours or _missing, Counterpart(name, theirs)

    def function(*args: Any, **kwargs: Any) -> Any:
        if MAKE_VIEW.get() is not None:  # A view must be of the array itself.
            return implementation(*args, **kwargs)
        call, token, trial = None, IN_CALL.set(True), CHECK_TRIAL.set(refuse_kinds)
        try:
            if ours is None:  # Before the arguments are converted, which may cost a graph or raise another refusal.
                _missing()
            if kwargs and (meta := kwargs.get("meta")) is not None:
                require_plain_meta(meta)
            call = StandIns(for_lazyops, args, kwargs)
            result = implementation(*call.args, **call.kwargs)
        except REFUSALS as error:
            if writes and call is not None:
                raise
            refusal: Exception = error
        else:
            for array, stand_in in call.converted():
                array._node = stand_in._node
            result = call.adopted(result)
            if is_accelerated() and isinstance(result, Array):
                arrays = [array for array, _ in call.converted()]
                result = result_or_argument(result, counterpart, arrays, args, kwargs)
                make_repeatable(result, counterpart, arrays, args, kwargs)
            return result
        finally:
            IN_CALL.reset(token)
            CHECK_TRIAL.reset(trial)
        if isinstance(refusal, ForeignChunks) and has_rules(refusal.chunk_type):
            return of_kinds(refusal.chunk_type, args, kwargs)
        return fall_back(counterpart, refusal, args, kwargs)

    def of_kinds(chunk_type: type, args: Any, kwargs: Any) -> Any:
        try:
            result = on_kinds(name, implementation, args, kwargs, chunk_type)
        except REFUSALS as error:
            if writes and not isinstance(error, NoRule):
                raise
            refusal: Exception = error
        else:
            if is_accelerated() and isinstance(result, Array):
                arrays = [array for array in arrays_in(args, kwargs) if isinstance(array, Array)]
                make_repeatable(result, counterpart, arrays, args, kwargs)
            return result
        if any(map(is_masked, arrays_in(args, kwargs))) and not dask_is_right(np.ma.MaskedArray, name, args):
            return without_masks(function, subject(name, args), args, kwargs)
        if is_scipy_sparse(chunk_type):
            return sparse_on_dask(counterpart, chunk_type, refusal, args, kwargs)
        return fall_back(counterpart, refusal, args, kwargs)

    return function if ours is None else functools.wraps(ours)(function)
