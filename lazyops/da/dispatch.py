"""One call of dask.array's interface: on lazyops if that takes it, and otherwise on dask.array's own code."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from dask.array.core import Array as DaskArray
from dask.base import is_dask_collection

from lazyops.api.mapping.inference import CHECK_TRIAL
from lazyops.array_object.array import MAKE_VIEW
from lazyops.array_object.array import Array as StandardArray
from lazyops.array_object.implicit import ImplicitComputeError
from lazyops.array_object.operands import is_lazy
from lazyops.array_object.sparse import is_scipy_sparse
from lazyops.da.array_class import Array, Repeat
from lazyops.da.chunk_kinds import ForeignChunks, foreign_argument, is_foreign, require_plain_meta
from lazyops.da.likeness import MAY_RETURN_AN_ARGUMENT, is_same
from lazyops.da.masked_graphs import is_masked, masked_from_dask, unmasked
from lazyops.da.sparse_graphs import MATRIX_OPERATORS, boxed_from_dask, with_array_chunks
from lazyops.interop.acceleration import is_accelerated
from lazyops.interop.fallback_log import record
from lazyops.ir.errors import AxisError, DeviceError, DTypeError, IndexingError, ShapeError
from lazyops.kinds.base import Assigned, Call, Kind, NoRule
from lazyops.kinds.csr.elementwise import LosesZeros
from lazyops.kinds.csr.rules import RULES as CSR_RULES
from lazyops.kinds.fallbacks import dask_is_right, subject
from lazyops.kinds.masked.array import Masked
from lazyops.kinds.rules import kind_of_chunks, rule_for

IN_CALL: ContextVar[bool] = ContextVar("in_call", default=False)
"""True below a call that has been dispatched, where whoever asks dask.array for a new array wants one of its own."""


class NoSuchFunction(DTypeError):
    """The refusal of a function that only dask.array has."""


class UnknownOperand(DTypeError):
    """The refusal of an operand that is no array and no scalar. If dask.array declines it too, its own turn comes."""


class UnknownKeyword(TypeError):
    """A keyword that means nothing to dask.array either, which would take it without a word."""


_REFUSALS = (TypeError, ValueError, IndexError, OverflowError, NotImplementedError)
_MISTAKES = (ShapeError, AxisError, IndexingError, UnknownKeyword)
"""What no library could compute. dask.array lets some of it pass, so only programs written for that are left to it."""
_GUARDS = (ImplicitComputeError, DeviceError)
_BLOCK_FUNCTIONS = ("apply_gufunc", "blockwise", "map_blocks", "map_overlap", "reduction")
"""Only a run shows whether their functions return what was declared, which dask.array does not ask."""
_LONGEST_REPEAT = 64
"""How many calls deep a repeat may go. It recurses."""
_CONSTANTS = (Array, int, float, complex, str, slice, np.generic, np.dtype)
_CONTAINERS = (tuple, list, dict)


@functools.cache
def _matters(kind: Any) -> bool:
    return kind in _CONTAINERS or issubclass(kind, (StandardArray, DaskArray)) or is_foreign(kind)


def _replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Return a value with each lazy or foreign array in it replaced, however deep in plain containers."""
    kind: Any = type(value)
    if kind not in _CONTAINERS:
        return replace(value) if _matters(kind) else value
    if not any(map(_matters, set(map(type, value.values() if kind is dict else value)))):
        return value
    if kind is dict:
        return {key: _replaced(item, replace) for key, item in value.items()}
    return kind([_replaced(item, replace) for item in value])


def arrays_in(*values: Any) -> list[Any]:
    """Return the lazy and foreign arrays among some arguments."""
    found: list[Any] = []
    _replaced(values, found.append)
    return found


class _Call:
    """The arguments of a call, with stand-ins for the lazy arrays. What the call assigns to one goes to its array."""

    def __init__(self, convert: Callable[[Any], Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._convert = convert
        self._pairs: dict[int, tuple[Any, Any]] = {}
        self.args, self.kwargs = _replaced(args, self._stand_in), kwargs and _replaced(kwargs, self._stand_in)

    def _stand_in(self, array: Any) -> Any:
        if id(array) not in self._pairs:
            self._pairs[id(array)] = array, self._convert(array)
        return self._pairs[id(array)][1]

    def converted(self) -> Iterator[tuple[Any, Any]]:
        """Yield each array that was replaced, and its stand-in."""
        return (pair for pair in self._pairs.values() if pair[0] is not pair[1])

    def adopted(self, result: Any) -> Any:
        """Return a result with its lazy arrays as those of `lazyops.da`. A stand-in gives its array."""
        if isinstance(result, Kind):
            return Array(result)
        if isinstance(result, (StandardArray, DaskArray)):
            for array, stand_in in self._pairs.values():
                if stand_in is result and isinstance(array, Array):
                    return array
            return result if isinstance(result, Array) else Array(result)
        if type(result) in (tuple, list):
            return type(result)(map(self.adopted, result))
        is_named_tuple = isinstance(result, tuple) and hasattr(result, "_make")
        return result._make(map(self.adopted, result)) if is_named_tuple else result


def _for_lazyops(array: Any) -> Any:
    if isinstance(array, Array):
        if array._kind is not None:
            raise foreign_argument(type(array._meta))
        return StandardArray(array._node)
    if isinstance(array, DaskArray):
        require_plain_meta(array._meta)
    elif not isinstance(array, StandardArray):
        raise foreign_argument(type(array))
    return array


def _refuse_kinds(result: Any) -> None:
    if kind_of_chunks(type(result)):
        require_plain_meta(result)


def _has_rules(chunk_type: type) -> bool:
    # Of DataFrames dask.array makes a dask.dataframe, which a program that was written for it expects.
    return kind_of_chunks(chunk_type) is not None and not (is_accelerated() and hasattr(chunk_type, "iloc"))


def _for_rules(array: Any) -> Any:
    if isinstance(array, Array) and array._kind is not None:
        return array._kind
    return array if kind_of_chunks(type(array)) else _for_lazyops(array)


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
        call = _Call(convert, args, kwargs)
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


def _for_dask(array: Any) -> Any:
    return array.to_dask_array() if isinstance(array, StandardArray) else array


def on_dask(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return what one of dask.array's own functions gives, with its arrays as those of `lazyops.da`."""
    token = IN_CALL.set(True)
    try:
        call = _Call(_for_dask, args, kwargs)
        names = [(array, stand_in, stand_in.name) for array, stand_in in call.converted()]
        result = function(*call.args, **call.kwargs)
    finally:
        IN_CALL.reset(token)
    for array, stand_in, name in names:
        if stand_in.name != name:
            if isinstance(array, Array):
                array._hold(stand_in)
            else:
                array._node = Array(stand_in)._node
    return call.adopted(result)


def _resolved(name: str) -> Any:
    """Return what a dotted name means. In dask.array many a function hides the module of its name."""
    first, *rest = name.split(".")
    found = importlib.import_module(first)
    for part in rest:
        found = getattr(found, part, None) or importlib.import_module(f"{found.__name__}.{part}")
    return found


def _has_other_collections(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Return whether an argument is a Delayed or a DataFrame, which lazyops may have mistaken for something else."""
    return any(not is_lazy(value) and is_dask_collection(value) for value in (*args, *kwargs.values()))


def _fall_back(theirs: Callable[..., Any] | str, name: str, refusal: Exception, args: Any, kwargs: Any) -> Any:
    """Return dask.array's answer to a call that lazyops refused. If it has none, raise the better of the two errors."""
    if isinstance(refusal, _GUARDS):
        raise refusal
    if isinstance(refusal, _MISTAKES) and not (is_accelerated() or _has_other_collections(args, kwargs)):
        raise refusal
    try:
        function = _resolved(theirs) if isinstance(theirs, str) else theirs
    except (AttributeError, ImportError):
        raise refusal from None
    if name.endswith(MATRIX_OPERATORS):
        args = list(map(with_array_chunks, args))
    try:
        result = on_dask(function, args, kwargs)
    except Exception as error:
        if isinstance(refusal, (NoSuchFunction, NoRule)) or (is_accelerated() and not isinstance(refusal, type(error))):
            raise  # A program that was written for dask.array catches this class.
        refusal.add_note(f"dask.array refuses it too: {error}")
        raise refusal from None
    if result is not NotImplemented:
        record(name, str(refusal))
    elif not isinstance(refusal, UnknownOperand):
        raise refusal
    return result


def _without_masks(function: Callable[..., Any], op: str, args: Any, kwargs: Any) -> Any:
    """Do a call that knows no masks on the values of its masked arguments. This or its run raises if any is masked."""
    call = _Call(functools.partial(unmasked, op), args, kwargs)
    if any(array is out for array, _ in call.converted() for out in arrays_in(kwargs.get("out"))):
        raise DTypeError(f"{op} cannot write to a masked array. Give it one that is filled, or leave out out=.")
    return function(*call.args, **call.kwargs)


def _sparse_on_dask(theirs: Any, name: str, chunk_type: type, refusal: Exception, args: Any, kwargs: Any) -> Any:
    """Fall back for SciPy's chunks where that can work, and otherwise raise an error that names them."""
    advice = (
        f"{subject(name, args)} was given sparse chunks, of SciPy's {chunk_type.__name__}. Use map_blocks, or make "
        "them dense with x.map_blocks(lambda chunk: chunk.toarray(), meta=numpy.empty((0, 0), x.dtype))."
    )
    cause = None
    if dask_is_right(chunk_type, name, args) and (is_accelerated() or not isinstance(refusal, LosesZeros)):
        try:
            return _fall_back(theirs, name, refusal, args, kwargs)
        except Exception as error:
            if is_accelerated() or error is refusal or subject(name, args).endswith(_BLOCK_FUNCTIONS):
                error.add_note(f"lazyops: {advice}")
                raise
            cause = error
    raise (DTypeError(f"{refusal} {advice}") if isinstance(refusal, NoRule) else refusal) from cause


def _is_constant(value: Any) -> bool:
    """Return whether an argument will mean the same later, once its lazy arrays have been copied."""
    if type(value) in (tuple, list):
        return len(value) <= _LONGEST_REPEAT and all(map(_is_constant, value))
    return value is None or value is ... or callable(value) or isinstance(value, _CONSTANTS)


def _copied(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_copied, value))
    return value.copy() if isinstance(value, Array) else value


def _note_call(result: Array, theirs: Any, name: str, arrays: Sequence[Array], args: Any, kwargs: Any) -> None:
    """Let a result that depends on unchecked blocks be made again on dask.array's code, should a run refuse it."""
    steps = 1 + max((array._repeat.steps for array in arrays if array._repeat), default=0)
    follows = steps > 1 or any(array._held is not None for array in arrays)
    if not (name.rpartition(".")[2] in _BLOCK_FUNCTIONS or (follows and _is_constant([*args, *kwargs.values()]))):
        return
    if steps > _LONGEST_REPEAT or any(result is array for array in arrays):
        return
    kept = _copied(args), {key: _copied(value) for key, value in kwargs.items()}

    @functools.cache
    def again(refusal: Exception) -> Any:
        def repeated(array: Any) -> Any:
            return array._repeat.on_dask(refusal) if isinstance(array, Array) and array._repeat else array

        return _fall_back(theirs, name, refusal, *_replaced(kept, repeated))

    result._repeat = Repeat(again, steps)


def _or_argument(result: Array, theirs: Any, name: str, arrays: Sequence[Array], args: Any, kwargs: Any) -> Array:
    """Return an argument in place of a result that equals it, if dask.array would. Assignments then reach both."""
    if name.rpartition(".")[2] not in MAY_RETURN_AN_ARGUMENT or result._kind is not None or result._node.symbolic:
        return result
    same = [x for x in arrays if x is not result and is_same(x._node, result._node)]
    if not same or any(x._node.symbolic for x in arrays):
        return result
    try:
        answer = on_dask(_resolved(theirs) if isinstance(theirs, str) else theirs, args, kwargs)
    except (*_REFUSALS, AttributeError, ImportError):
        return result
    return next((x for x in same if x is answer), result)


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
    implementation = ours or _missing

    def function(*args: Any, **kwargs: Any) -> Any:
        if MAKE_VIEW.get() is not None:  # A view must be of the array itself.
            return implementation(*args, **kwargs)
        call, token, trial = None, IN_CALL.set(True), CHECK_TRIAL.set(_refuse_kinds)
        try:
            if ours is None:
                _missing()
            if kwargs and (meta := kwargs.get("meta")) is not None:
                require_plain_meta(meta)
            call = _Call(_for_lazyops, args, kwargs)
            result = implementation(*call.args, **call.kwargs)
        except _REFUSALS as error:
            if writes and call is not None:
                raise
            refusal: Exception = error
        else:
            for array, stand_in in call.converted():
                array._node = stand_in._node
            result = call.adopted(result)
            if is_accelerated() and isinstance(result, Array):
                arrays = [array for array, _ in call.converted()]
                result = _or_argument(result, theirs or name, name, arrays, args, kwargs)
                _note_call(result, theirs or name, name, arrays, args, kwargs)
            return result
        finally:
            IN_CALL.reset(token)
            CHECK_TRIAL.reset(trial)
        if isinstance(refusal, ForeignChunks) and _has_rules(chunk_type := refusal.chunk_type):
            try:
                result = on_kinds(name, implementation, args, kwargs, chunk_type)
            except _REFUSALS as error:
                if writes and not isinstance(error, NoRule):
                    raise
                refusal = error
            else:
                if is_accelerated() and isinstance(result, Array):
                    arrays = [array for array in arrays_in(args, kwargs) if isinstance(array, Array)]
                    _note_call(result, theirs or name, name, arrays, args, kwargs)
                return result
            if any(map(is_masked, arrays_in(args, kwargs))) and not dask_is_right(np.ma.MaskedArray, name, args):
                return _without_masks(function, subject(name, args), args, kwargs)
            if is_scipy_sparse(chunk_type):
                return _sparse_on_dask(theirs or name, name, chunk_type, refusal, args, kwargs)
        return _fall_back(theirs or name, name, refusal, args, kwargs)

    return function if ours is None else functools.wraps(ours)(function)
