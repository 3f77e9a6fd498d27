"""`where` of sparse arrays, if it keeps their zeros."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from lazyops.api.numpy.arguments import lazy
from lazyops.api.standard.manipulation import broadcast_to
from lazyops.array_object.array import Array
from lazyops.kinds.base import Call, NoRule, Rule
from lazyops.kinds.csr.chunks import at_entries, is_csc, is_csr, on_csr, storable, with_values
from lazyops.kinds.csr.elementwise import beside_transpose, is_scalar, paired_with
from lazyops.kinds.csr.moves import transposed
from lazyops.kinds.opaque.array import Boxed, Operand, format_of, plain_operand, to_boxed
from lazyops_scheduler.geometry.grids import Cell
from lazyops_scheduler.operators.calls import Reach


def _operand(x: Boxed, array: Any) -> Operand:
    """Return an array that has x's shape, or a plain one that broadcasts to it, in x's chunks."""
    if is_csr(array) and array.grid == x.grid:
        return array.along(0, 1)  # type: ignore[no-any-return]
    if type(array) not in (np.ndarray, Array):
        raise NoRule("where: lazyops takes sparse arrays only if they are cut alike.")
    return plain_operand(broadcast_to(lazy(array), x.shape)._node, *map(Reach, (0, 1), x.grid))


def _where(given: list[Any]) -> Boxed:
    if (x := next(filter(is_csr, given), None)) is None:
        if not any(map(is_csc, given)):
            raise NoRule("lazyops has where for sparse chunks only in SciPy's CSR and CSC formats.")
        return transposed(_where(list(map(beside_transpose, given))))
    given = [paired_with(x, each) for each in given]
    is_zero = [is_csr(each) or (is_scalar(each) and each == 0) for each in given]
    if not (is_zero[2] and (is_zero[0] or is_zero[1])):
        raise NoRule("where would give values to the zeros of a sparse array.")
    scalars = [each if is_scalar(each) else None for each in given]
    operands = [_operand(x, each) for each in given if not is_scalar(each)]
    dtype = storable(np.result_type(*(each if is_scalar(each) else each.dtype for each in given[1:])))

    def chosen(chunks: list[Any], cell: Cell) -> Any:
        patterns = (with_values(chunk, np.ones(chunk.nnz, bool)) for chunk in chunks if format_of(chunk))
        places = functools.reduce(operator.add, patterns)
        if not places.nnz:
            return places.astype(dtype)
        rows = at_entries(places, np.arange(places.shape[0]), 0)
        values = (np.asarray(chunk[rows, places.indices]).ravel() for chunk in chunks)
        result = with_values(places, np.where(*[next(values) if one is None else one for one in scalars]).astype(dtype))
        result = result.copy()  # The index may be an operand's.
        result.eliminate_zeros()
        return result

    return to_boxed("where", *on_csr(chosen, *operands), x.grid, x.meta.astype(dtype))


def _rule(call: Call) -> Boxed:
    if len(call.args) != 3 or call.kwargs:
        raise NoRule("lazyops has where of sparse arrays only with a condition and two choices.")
    return _where(list(call.args))


RULES: dict[str, Rule] = {"where": _rule}
