"""Leaving a call that lazyops has refused to dask.array's own code."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from dask.base import is_dask_collection

from lazyops.array_object.array import Array as StandardArray
from lazyops.array_object.implicit import ImplicitComputeError
from lazyops.array_object.operands import is_lazy
from lazyops.da.array_class import Array
from lazyops.da.sparse_graphs import MATRIX_OPERATORS, with_array_chunks
from lazyops.da.stand_ins import IN_CALL, StandIns
from lazyops.interop.acceleration import is_accelerated
from lazyops.interop.fallback_log import record
from lazyops.ir.errors import AxisError, DeviceError, DTypeError, IndexingError, ShapeError
from lazyops.kinds.base import NoRule


class NoSuchFunction(DTypeError):
    """The refusal of a function that only dask.array has."""


class UnknownOperand(DTypeError):
    """The refusal of an operand that is no array and no scalar. If dask.array declines it too, its own turn comes."""


class UnknownKeyword(TypeError):
    """A keyword that means nothing to dask.array either, which would take it without a word."""


REFUSALS = (TypeError, ValueError, IndexError, OverflowError, NotImplementedError)
"""The errors by which lazyops declines a call."""
_MISTAKES = (ShapeError, AxisError, IndexingError, UnknownKeyword)
"""What no library could compute. dask.array lets some of it pass, so only programs written for that are left to it."""
_GUARDS = (ImplicitComputeError, DeviceError)
"""Refusals that protect the user, which a fallback would get round."""
BLOCK_FUNCTIONS = ("apply_gufunc", "blockwise", "map_blocks", "map_overlap", "reduction")
"""Only a run shows whether their functions return what was declared, which dask.array does not ask."""


class Counterpart(NamedTuple):
    """The function of dask.array's that one of ours stands for."""

    name: str
    """Dotted, such as "dask.array.linalg.svd"."""
    function: Callable[..., Any] | None = None
    """What to call, if not the function of that name."""

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]

    def resolve(self) -> Any:
        """Return the function. Not by `pkgutil.resolve_name`: in dask.array many a function hides its module."""
        if self.function is not None:
            return self.function
        first, *rest = self.name.split(".")
        found = importlib.import_module(first)
        for part in rest:
            found = getattr(found, part, None) or importlib.import_module(f"{found.__name__}.{part}")
        return found


def _for_dask(array: Any) -> Any:
    return array.to_dask_array() if isinstance(array, StandardArray) else array


def on_dask(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return what one of dask.array's own functions gives, with its arrays as those of `lazyops.da`."""
    token = IN_CALL.set(True)
    try:
        call = StandIns(_for_dask, args, kwargs)
        names = [(array, stand_in, stand_in.name) for array, stand_in in call.converted()]
        result = function(*call.args, **call.kwargs)
    finally:
        IN_CALL.reset(token)
    for array, stand_in, name in names:
        if stand_in.name != name:  # The function has assigned to it.
            if isinstance(array, Array):
                array._hold(stand_in)
            else:
                array._node = Array(stand_in)._node
    return call.adopted(result)


def _has_other_collections(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Return whether an argument is a Delayed or a DataFrame, which lazyops may have mistaken for something else."""
    return any(not is_lazy(value) and is_dask_collection(value) for value in (*args, *kwargs.values()))


def fall_back(theirs: Counterpart, refusal: Exception, args: Any, kwargs: Any) -> Any:
    """Return dask.array's answer to a call that lazyops refused. If it has none, raise the better of the two errors."""
    if isinstance(refusal, _GUARDS):
        raise refusal
    if isinstance(refusal, _MISTAKES) and not (is_accelerated() or _has_other_collections(args, kwargs)):
        raise refusal
    try:
        function = theirs.resolve()
    except (AttributeError, ImportError):
        raise refusal from None
    if theirs.name.endswith(MATRIX_OPERATORS):
        args = list(map(with_array_chunks, args))
    try:
        result = on_dask(function, args, kwargs)
    except Exception as error:
        if isinstance(refusal, (NoSuchFunction, NoRule)) or (is_accelerated() and not isinstance(refusal, type(error))):
            raise  # A program that was written for dask.array catches this class.
        refusal.add_note(f"dask.array refuses it too: {error}")
        raise refusal from None
    if result is not NotImplemented:
        record(theirs.name, str(refusal))
    elif not isinstance(refusal, UnknownOperand):
        raise refusal
    return result
