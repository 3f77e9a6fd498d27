"""Applying rows of the op table: transforms, scalar ops and batched scaling."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from lazyops.array_object.array import Array
from lazyops.array_object.operands import ArrayLike, Handle, node_of, operand_of
from lazyops.ir.elementwise import Elementwise, ElementwiseParams
from lazyops.ir.errors import DTypeError
from lazyops.ir.node import Node
from lazyops.ops import OPS, Op, apply, catalog
from lazyops.primitives import build
from lazyops_scheduler.program import DType


def list_ops() -> list[Op]:
    """Return every row of the op table: the built-in ones in order of number, and then the registered ones.

    Examples
    --------
    >>> [op.name for op in xp.list_ops()[:3]]
    ['abs', 'acos', 'acosh']
    """
    return catalog.rows()


def get_op(name_or_number: str | int | Op, /) -> Op:
    """Return one row of the op table.

    Parameters
    ----------
    name_or_number : str, int or Op
        Which row. `list_ops` gives them all.

    Returns
    -------
    Op
        The row, with its name, number, parameters and description.

    Examples
    --------
    >>> xp.get_op("leaky_relu")
    <Op 74: leaky_relu(x, slope=0.01)>
    """
    return catalog.find(name_or_number)


def _with_defaults(row: Op, given: Sequence[Any], dtype: DType) -> list[Any]:
    """Return the arguments that follow x: those given, then those bound to the row, then the defaults."""
    values = [*given, *row.bound[len(given) :]]
    needed = row.arity - 1
    if not needed <= len(values) <= needed + len(row.parameters):
        raise TypeError(f"{row.signature} cannot be called with {len(values) + 1} argument{'s' * bool(values)}.")
    if not row.token:  # A user's function supplies its own defaults.
        values += [parameter.default for parameter in row.parameters[len(values) - needed :]]
    if row.number == OPS["clip"].number:
        values = [limit if value is None else value for value, limit in zip(values, _limits(dtype), strict=True)]
    return values


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


def _parameter(name: str, value: Any, x: Node) -> Node:
    """Return a scalar, or an array that broadcasts to x, in x's dtype."""
    if not isinstance(value, (Handle, np.ndarray, list, tuple)) or (node := node_of(name, value)).size == 1:
        return build.scalar(name, value, x.dtype, x.device)
    if not np.can_cast(node.dtype, x.dtype, "same_kind" if x.dtype.kind in "fc" else "safe"):
        raise DTypeError(f"{name}: an argument of {node.dtype} cannot be cast to x's {x.dtype}.")
    return build.broadcast_to(name, build.cast(node, x.dtype), x.shape)


def transform(op: str | int | Op, x: ArrayLike, /, *extra: Any) -> Array:
    """Return a unary op of x, with x's shape and dtype.

    Parameters
    ----------
    op : str, int or Op
        A row of the op table, or its name or number. See `list_ops`.
    x : array_like
        The input. An op that would change its dtype, such as `sqrt` of integers, raises DTypeError.
    *extra : scalar or array_like
        The op's parameters, each cast to x's dtype. A binary row is unary once its scalar is bound.

    Notes
    -----
    A parameter is a scalar, or an array that broadcasts to x.

    Examples
    --------
    >>> xp.transform("clip", xp.arange(5), 1, 3).compute()
    array([1, 1, 2, 3, 3])
    """
    row, node = catalog.find(op), node_of("transform", x)
    if row.arity - len(row.bound) > 1 and not (row.token and extra):
        raise TypeError(f"transform: {row.signature} is not unary. Use scalar_op or apply_op.")
    values = _with_defaults(row, extra, node.dtype)
    if not row.token:  # Before the parameters are cast, since a float default would hide why integers are refused.
        _require_same_dtype(row, node, row.rule(row.name, (node.dtype,) * (1 + len(values))).result)
    result = apply(row, node, *[_parameter(row.name, value, node) for value in values])
    _require_same_dtype(row, node, result.dtype)
    return Array(result)


def _require_same_dtype(row: Op, x: Node, dtype: DType) -> None:
    if dtype != x.dtype:
        raise DTypeError(
            f"transform: {row.name} would turn {x.dtype} into {dtype}, and a transform keeps its input's dtype. "
            "Cast x first, or use apply_op."
        )


def scalar_op(op: str | int | Op, x: ArrayLike, /, scalar: Any = None) -> Array:
    """Return a binary op of x and one scalar, with x's shape.

    Parameters
    ----------
    op : str, int or Op
        A row of the op table, or its name or number. See `list_ops`.
    x : array_like
        The first operand.
    scalar : number, str or array_like, optional
        A number, numeric text or a one-element array, lazy or not. It is cast to x's dtype. If it is left out, the one
        that is bound to the row is used.

    Notes
    -----
    The result's dtype follows the op, so comparisons give bool. `rsubtract`, `rdivide`, `rpow` and `rremainder` put the
    scalar on the left. It may also be a symbolic dimension.

    - Text such as "25e-1", "+.5", "-inf", "NaN", "−3", "1+2j" and "true" is read as written. For an integer array,
      "2.0" and "1e3" are read exactly, at any length.
    - In "1_000", "1 000", "1'000", "1,234.5" and "1,234,567" the marks group thousands. A point always marks decimals.
    - "1,5", "1,234" and "1.234,5" are ambiguous, and "two", "50%", "1/2" and "" are no numbers. They raise ValueError.
    - A float is rounded to the nearest of x's dtype, which may be zero. A value that the dtype cannot hold, such as 2.5
      for int32, 300 for uint8 or 1e5 for float16, raises DTypeError: for a lazy scalar, when it is computed.
    - An array of more than one element raises ShapeError.

    Examples
    --------
    >>> xp.scalar_op("rsubtract", xp.arange(3), " 1e1 ").compute()
    array([10,  9,  8])
    """
    row, node = catalog.find(op), node_of("scalar_op", x)
    if not row.arity <= 2 <= row.arity + len(row.parameters):
        raise TypeError(f"scalar_op: {row.signature} does not take one scalar. Use transform or apply_op.")
    if scalar is None and not row.bound:
        raise TypeError(f"scalar_op: {row.name} needs a scalar. Pass one, or store one in the row with bind.")
    values = _with_defaults(row, [] if scalar is None else [scalar], node.dtype)
    return Array(apply(row, node, *[build.scalar(row.name, value, node.dtype, node.device) for value in values]))


def apply_op(op: str | int | Op, x: ArrayLike, /, *others: Any) -> Array:
    """Return any row of the op table applied to its operands and parameters.

    Parameters
    ----------
    op : str, int or Op
        A row of the op table, or its name or number. See `list_ops`.
    x, *others : array_like or scalar
        The operands, and then the parameters. They promote and broadcast as in `add`.

    Examples
    --------
    >>> xp.apply_op("sigmoid", xp.asarray([0, 0])).compute()
    array([0.5, 0.5])
    """
    row = catalog.find(op)
    like = node_of(row.name, x)
    operands = [
        build.scalar(row.name, value, like.dtype, like.device)
        if len(others) <= place < len(row.bound)
        else operand_of(row.name, value)
        for place, value in enumerate(_with_defaults(row, others, like.dtype))
    ]
    return Array(apply(row, like if like.ndim else operand_of(row.name, x), *operands))


@overload
def scale(arrays: Array | NDArray[Any], scale: Any = 1.0) -> Array: ...  # type: ignore[overload-overlap]
@overload
def scale(arrays: Iterable[ArrayLike], scale: Any = 1.0) -> list[Array]: ...
def scale(arrays: Any, scale: Any = 1.0) -> Array | list[Array]:
    """Return each array multiplied by one factor, keeping its shape and dtype.

    Computed together, small arrays share tasks and kernel calls, so thousands cost little more than one.

    Parameters
    ----------
    arrays : Array or iterable of array_like
        The arrays, of any shapes and dtypes.
    scale : number, str or array_like, optional
        The factor, read as `scalar_op` reads its scalar.

    Returns
    -------
    Array or list of Array
        A list, or a lone result for a lone array.

    Notes
    -----
    A factor of 0.5 for an integer array raises DTypeError, and an empty list ValueError.

    Other expressions are batched too. Eight or more results that apply the same short elementwise expression to NumPy
    arrays of one dtype, with at most 32,768 elements each, become one vector. They come back as slices of one
    allocation.

    Examples
    --------
    >>> xp.compute(*xp.scale([xp.ones(2), xp.ones((), dtype=xp.float32)], 0.5))
    (array([0.5, 0.5]), array(0.5, dtype=float32))
    """
    lone = hasattr(arrays, "dtype")
    if not lone and not isinstance(arrays, Iterable):
        raise DTypeError(f"scale: expected an array or a list of arrays, not {type(arrays).__name__}.")
    factors: dict[tuple[DType, str], tuple[Node, ElementwiseParams]] = {}
    results = []
    for array in (arrays,) if lone else arrays:
        node = array._node if isinstance(array, Handle) else node_of("scale", array)
        known = factors.get((node.dtype, node.device))
        if known is None:
            factor = build.scalar("scale", scale, node.dtype, node.device)
            build.same_device("scale", (node, factor))
            known = factors[node.dtype, node.device] = factor, ElementwiseParams("multiply", node.dtype)
        results.append(Array(Elementwise.intern((node, known[0]), known[1])))
    if not results:
        raise ValueError("scale: the list of arrays is empty.")
    return results[0] if lone else results
