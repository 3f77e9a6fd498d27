"""xarray's CF decoding as nodes, which fuse with what follows, and give xarray's values bit for bit."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyops.api.standard.searching import where
from lazyops.array_object.array import Array
from lazyops.ir.node import Node
from lazyops.primitives import build
from lazyops.primitives.apply import pure
from lazyops_scheduler.program import Block, DType


def decoded(node: Node, function: Callable[[Block], Any], dtype: DType) -> Node:
    """Return the result of one of xarray's decoders. One that is not known, as that of times, is called on blocks."""
    if isinstance(function, functools.partial) and not function.args and _is_real(node.dtype) and _is_real(dtype):
        rule, keywords = _RULES.get(f"{function.func.__module__}.{function.func.__name__}", (None, None))
        if rule and function.keywords.keys() == keywords:
            result = rule(build.cast(node, dtype), function.keywords)
            if result is not None:
                return result
    (result,) = build.apply("CF decoding", functools.partial(_called, function, dtype), [node], [0], [((), dtype)])
    return result


@pure
def _called(function: Callable[[Block], Any], dtype: DType, block: Block) -> Block:
    # A copy, because some of xarray's decoders work in place.
    return np.asarray(function(np.array(block)), dtype)


def _is_real(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype in (np.float32, np.float64)


def _operands(node: Node, scalar: Any) -> tuple[Array, Any] | None:
    """Return an array and a number in the dtype in which NumPy combines them, if that is a plain conversion."""
    if not isinstance(scalar, int | float | np.number) or not _is_real(common := np.result_type(node.dtype, scalar)):
        return None
    # NumPy compares integers exactly, whatever their types.
    are_integers = node.dtype.kind != "f" and isinstance(scalar, int | np.integer)
    if are_integers and (common.kind == "f" or not np.iinfo(common).min <= scalar <= np.iinfo(common).max):
        return None
    return Array(build.cast(node, common)), common.type(scalar)


def _masked(node: Node, options: dict[str, Any]) -> Node | None:
    if node.dtype.kind != "f" and not isinstance(options["decoded_fill_value"], int | np.integer):
        return None
    result, filler = Array(node), node.dtype.type(options["decoded_fill_value"])
    for value in sorted(options["encoded_fill_values"], key=repr):
        if (operands := _operands(node, value)) is None:
            return None
        result = where(operands[0] == operands[1], filler, result)
    return result._node


def _scaled(node: Node, options: dict[str, Any]) -> Node | None:
    for name, operation in {"scale_factor": Array.__mul__, "add_offset": Array.__add__}.items():
        if options[name] is not None:
            if node.dtype.kind != "f" or (operands := _operands(node, options[name])) is None:
                return None
            node = build.cast(operation(*operands)._node, node.dtype)  # xarray works in place.
    return node


_RULES: dict[str, tuple[Callable[[Node, dict[str, Any]], Node | None], set[str]]] = {
    "numpy.asarray": (lambda node, options: node, {"dtype"}),
    "xarray.coding.variables._apply_mask": (_masked, {"encoded_fill_values", "decoded_fill_value", "dtype"}),
    "xarray.coding.variables._scale_offset_decoding": (_scaled, {"scale_factor", "add_offset", "dtype"}),
}
"""For each decoder, what it does after its cast, and the keywords that it is known to take."""
