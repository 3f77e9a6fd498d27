"""Elementwise operations that keep zeros. As in SciPy, a factor for each row or column meets only stored entries."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lazyops.api.numpy.arguments import at_least_rank, lazy
from lazyops.api.standard.manipulation import broadcast_to
from lazyops.array_object.array import Array
from lazyops.kinds.base import Call, NoRule, Rule
from lazyops.kinds.csr.chunks import at_entries, is_csc, is_csr, on_csr, require_csr, storable, with_values
from lazyops.kinds.csr.moves import transposed
from lazyops.kinds.csr.products import matmul
from lazyops.kinds.opaque.array import Boxed, format_of, plain_operand, to_boxed
from lazyops.kinds.operators import OPERATORS, UFUNCS, operator_rules
from lazyops_scheduler.geometry.grids import Cell, cell_region, slices
from lazyops_scheduler.operators.calls import Reach
from lazyops_scheduler.program import Block, DType

_OF_TWO: dict[Any, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: lambda left, right: left.multiply(right),
    np.maximum: lambda left, right: left.maximum(right),
    np.minimum: lambda left, right: left.minimum(right),
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.greater: operator.gt,
}


class LosesZeros(NoRule):
    """The refusal of a function that gives values to zeros, which SciPy refuses too, but only inside a task."""


def _of_values(op: str, x: Boxed, function: Callable[[Block], Block]) -> Boxed:
    """Return a function of each stored value, if it makes zero of zero."""
    with np.errstate(all="ignore"):
        zero = function(np.zeros(1, x.dtype))
    if zero[0] != 0:
        refusal = NoRule if zero.dtype == bool else LosesZeros  # SciPy has the comparisons.
        raise refusal(f"{op} would turn the zeros of a sparse array into {zero[0]}.")

    def mapped(chunks: list[Any], cell: Cell) -> Any:
        result = with_values(chunks[0], function(chunks[0].data))
        if result.dtype == bool and not result.data.all():
            result = result.copy()
            result.eliminate_zeros()
        return result

    return to_boxed(op, *on_csr(mapped, x.along(0, 1)), x.grid, x.meta.astype(storable(zero.dtype)))


def _result_dtype(ufunc: np.ufunc, left: DType, right: DType) -> DType:
    dtype: DType = ufunc(np.ones(1, left), np.ones(1, right)).dtype
    return dtype


def _with_factors(ufunc: np.ufunc, x: Boxed, factors: Array, *axes: int) -> Boxed:
    """Return the stored entries, each with the factor at its place along one axis, or along both."""

    def scaled(chunks: list[Any], cell: Cell) -> Any:
        chunk, own = chunks
        if len(axes) == 1:
            return with_values(chunk, ufunc(chunk.data, at_entries(chunk, own, *axes)))
        return with_values(chunk, ufunc(chunk.data, own[at_entries(chunk, np.arange(len(own)), 0), chunk.indices]))

    operand = plain_operand(factors._node, *(Reach(axis, x.grid[axis]) for axis in axes))
    dtype = storable(_result_dtype(ufunc, x.dtype, factors.dtype))
    return to_boxed(ufunc.__name__, *on_csr(scaled, x.along(0, 1), operand), x.grid, x.meta.astype(dtype))


def _scaled(ufunc: np.ufunc, x: Boxed, factors: Array) -> Boxed:
    op = ufunc.__name__
    shape = at_least_rank(2, factors).symbolic_shape
    if factors.symbolic_shape == x.shape and 1 not in shape:
        return _with_factors(ufunc, x, factors, 0, 1)
    if factors.ndim > 2 or 1 not in shape:
        raise NoRule(f"{op}: lazyops scales a sparse array only by its rows, its columns or its elements.")
    axis = int(shape[0] == 1)
    if ufunc(x.outline, factors).symbolic_shape != x.shape:
        raise NoRule(f"{op}: lazyops does not broadcast a sparse array.")
    return _with_factors(ufunc, x, broadcast_to(factors.reshape(-1), (x.shape[axis],)), axis)


def _of_two(ufunc: np.ufunc, left: Boxed, right: Boxed) -> Boxed:
    op = ufunc.__name__
    if ufunc not in _OF_TWO or left.grid != right.grid:
        raise NoRule(f"lazyops has no {op} of two sparse arrays, or none of two that are cut differently.")
    dtype, function = _result_dtype(ufunc, left.dtype, right.dtype), _OF_TWO[ufunc]
    call = on_csr(lambda chunks, cell: function(*chunks), left.along(0, 1), right.along(0, 1))
    return to_boxed(op, *call, left.grid, left.meta.astype(dtype))


def is_scalar(value: Any) -> bool:
    """Return whether an operand is one number that is in memory."""
    return isinstance(value, (int, float, complex, np.number, np.bool_)) or (
        type(value) is np.ndarray and not value.ndim
    )


def beside_transpose(operand: Any) -> Any:
    """Return what an operand beside CSC chunks becomes beside their transpose."""
    if is_csc(operand):
        return transposed(operand)
    if is_scalar(operand):
        return operand
    if format_of(operand):
        return operand.T
    if type(operand) not in (np.ndarray, Array) or operand.ndim > 2:
        raise NoRule(f"lazyops does not pair CSC chunks with such a {type(operand).__name__}.")
    return at_least_rank(2, operand).T


def paired_with(x: Boxed, operand: Any) -> Any:
    """Return an operand in the form that pairs with the CSR chunks of x, if it has one."""
    if is_csc(operand):
        return to_boxed(
            "tocsr", lambda chunks, cell: chunks[0].tocsr(), [operand.along(0, 1)], operand.grid, operand.meta.tocsr()
        )
    if format_of(operand) and operand.shape == x.shape:
        whole, grid = operand.tocsr(copy=True), x.grid

        def cut(chunks: list[Any], cell: Cell) -> Any:
            return whole[slices(cell_region(grid, cell))]

        return to_boxed("from_array", cut, [], grid, whole[:0, :0])
    return operand


def _ufunc(ufunc: Any, given: Sequence[Any], keywords: Any) -> Boxed:
    if not isinstance(ufunc, np.ufunc) or ufunc.signature or (len(given), 1) != (ufunc.nin, ufunc.nout) or keywords:
        raise NoRule("lazyops applies only plain calls of elementwise ufuncs to sparse arrays.")
    if rows := next(filter(is_csr, given), None):
        given = [paired_with(rows, x) for x in given]
    elif any(map(is_csc, given)):
        return transposed(_ufunc(ufunc, list(map(beside_transpose, given)), keywords))
    op = ufunc.__name__
    place = next((place for place, x in enumerate(given) if isinstance(x, Boxed)), 0)
    x, others = require_csr(op, given[place]), [*given[:place], *given[place + 1 :]]
    if all(map(is_scalar, others)):
        others = [other[()] if type(other) is np.ndarray else other for other in others]
        return _of_values(op, x, lambda values: ufunc(*others[:place], values, *others[place:]))
    if len(others) == 1 and is_csr(others[0]):
        return _of_two(ufunc, *given)
    if (ufunc is np.multiply or (ufunc is np.divide and not place)) and type(others[0]) in (np.ndarray, Array):
        return _scaled(ufunc, x, lazy(others[0]))
    raise NoRule(f"lazyops has no {op} of a sparse array and a {type(others[0]).__name__}.")


def _array_ufunc(call: Call) -> Boxed | Array:
    _, ufunc, method, *inputs = call.args
    if ufunc is np.matmul and not call.kwargs:
        return matmul(*inputs)
    return _ufunc(ufunc if method == "__call__" else None, inputs, call.kwargs)


def _astype(call: Call) -> Boxed:
    if is_csc(call.args[0]):
        return transposed(_astype(replace(call, args=[transposed(call.args[0]), *call.args[1:]])))
    x = require_csr(call.name, call.args[0])
    dtype = call.on(x.outline).dtype
    if storable(dtype) != dtype:
        raise NoRule(f"SciPy has no sparse arrays of {dtype}.")
    return x if dtype == x.dtype else _of_values(call.name, x, operator.methodcaller("astype", dtype))


def _clip(call: Call) -> Boxed:
    if call.args and is_csc(call.args[0]):
        return transposed(_clip(replace(call, args=[transposed(call.args[0]), *call.args[1:]])))
    x = require_csr(call.name, call.args[0] if call.args else None)
    _, given = call.first_and_others()
    bounds = {key.removeprefix("a_"): value for key, value in given.items() if value is not None}
    if bounds.keys() - {"min", "max"} or not all(map(is_scalar, bounds.values())):
        raise NoRule("clip: lazyops takes only scalars as the bounds of a sparse array.")
    return _of_values(call.name, x, functools.partial(np.clip, **bounds))


def _call_of(ufunc: np.ufunc, call: Call) -> Boxed:
    return _ufunc(ufunc, call.args, call.kwargs)


_NATIVE_OPERATORS = "add sub mul truediv floordiv mod pow neg pos abs eq ne lt le gt ge"

RULES: dict[str, Rule] = {
    **{name: functools.partial(_call_of, ufunc) for name, ufunc in UFUNCS.items()},
    **operator_rules({name: functools.partial(_call_of, OPERATORS[name]) for name in _NATIVE_OPERATORS.split()}),
    "__array_ufunc__": _array_ufunc,
    "elemwise": lambda call: _ufunc(call.args[0], call.args[1:], call.kwargs),
    "astype": _astype,
    "clip": _clip,
}
