"""A call on masked or sparse arrays: by the rules of their kind, or else by whatever is still safe for them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops.da.array_class import Array
from lazyops.da.chunk_kinds import ForeignChunks, require_plain_meta
from lazyops.da.fallback import BLOCK_FUNCTIONS, Counterpart, fall_back
from lazyops.da.masked_graphs import masked_from_dask, unmasked
from lazyops.da.sparse_graphs import boxed_from_dask
from lazyops.da.stand_ins import IN_CALL, StandIns, arrays_in, for_lazyops
from lazyops.interop.acceleration import is_accelerated
from lazyops.ir.errors import DTypeError
from lazyops.kinds.base import Assigned, Call, NoRule
from lazyops.kinds.csr.elementwise import LosesZeros
from lazyops.kinds.csr.rules import RULES as CSR_RULES
from lazyops.kinds.fallbacks import dask_is_right, subject
from lazyops.kinds.masked.array import Masked
from lazyops.kinds.rules import kind_of_chunks, rule_for


def refuse_kinds(result: Any) -> None:
    """Raise `ForeignChunks` if a block function, when tried, returns a chunk for which some kind has rules."""
    if kind_of_chunks(type(result)):
        require_plain_meta(result)


def has_rules(chunk_type: type) -> bool:
    """Return whether chunks of a type go to the rules of a kind."""
    # Of DataFrames dask.array makes a dask.dataframe, which a program that was written for it expects.
    return kind_of_chunks(chunk_type) is not None and not (is_accelerated() and hasattr(chunk_type, "iloc"))


def _for_rules(array: Any) -> Any:
    if isinstance(array, Array) and array._kind is not None:
        return array._kind
    return array if kind_of_chunks(type(array)) else for_lazyops(array)


def _for_csr_rules(array: Any) -> Any:
    return boxed_from_dask(array._held if isinstance(array, Array) else array) or _for_rules(array)


def _for_masked_rules(array: Any) -> Any:
    return masked_from_dask(array) or _for_rules(array)


def on_kinds(name: str, plain: Callable[..., Any], args: Any, kwargs: Any, chunk_type: type | None = None) -> Any:
    """Return what the rule of a kind makes of a call, or raise `NoRule`. `chunk_type` has made lazyops refuse it."""
    held = [type(x._kind) for x in arrays_in(args, kwargs) if isinstance(x, Array) and x._kind is not None]
    kind = held[0] if held else kind_of_chunks(chunk_type)
    name, rule = rule_for(kind, name)
    if kind is Masked:
        convert = _for_rules if dask_is_right(np.ma.MaskedArray, name, args) else _for_masked_rules
    else:
        convert = _for_csr_rules if name in CSR_RULES else _for_rules
    token = IN_CALL.set(True)
    try:
        call = StandIns(convert, args, kwargs)
        result = rule(Call(name, plain, call.args, call.kwargs))
    except ForeignChunks as error:
        raise NoRule(str(error)) from None
    finally:
        IN_CALL.reset(token)
    if not isinstance(result, Assigned):
        return call.adopted(result)
    changed = Array(result.array)
    args[0]._hold(changed._held)
    args[0]._expression = changed._expression
    return None


def without_masks(function: Callable[..., Any], op: str, args: Any, kwargs: Any) -> Any:
    """Do a call that knows no masks on the values of its masked arguments. This or its run raises if any is masked."""
    call = StandIns(functools.partial(unmasked, op), args, kwargs)
    if any(array is out for array, _ in call.converted() for out in arrays_in(kwargs.get("out"))):
        raise DTypeError(f"{op} cannot write to a masked array. Give it one that is filled, or leave out out=.")
    return function(*call.args, **call.kwargs)


def sparse_on_dask(theirs: Counterpart, chunk_type: type, refusal: Exception, args: Any, kwargs: Any) -> Any:
    """Fall back for SciPy's chunks where that can work, and otherwise raise an error that names them."""
    op = subject(theirs.name, args)
    advice = (
        f"{op} was given sparse chunks, of SciPy's {chunk_type.__name__}. Use map_blocks, or make "
        "them dense with x.map_blocks(lambda chunk: chunk.toarray(), meta=numpy.empty((0, 0), x.dtype))."
    )
    cause = None
    if dask_is_right(chunk_type, theirs.name, args) and (is_accelerated() or not isinstance(refusal, LosesZeros)):
        try:
            return fall_back(theirs, refusal, args, kwargs)
        except Exception as error:
            if is_accelerated() or error is refusal or op.endswith(BLOCK_FUNCTIONS):
                error.add_note(f"lazyops: {advice}")
                raise
            cause = error
    raise (DTypeError(f"{refusal} {advice}") if isinstance(refusal, NoRule) else refusal) from cause
