"""Symbolic shapes: building an expression first, and giving it sizes and arrays later."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from lazyops.api.standard.data_types import normalize_dtype
from lazyops.array_object import devices
from lazyops.array_object.arranging import dimension
from lazyops.array_object.array import Array
from lazyops.array_object.devices import Device
from lazyops.array_object.operands import Handle, are_operands, nested, node_of, operand_of, wrap
from lazyops.ir import dims
from lazyops.ir.dims import Atom, Dim, Expr, Shape
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.leaves import Placeholder, PlaceholderParams
from lazyops.ir.node import Node
from lazyops.ir.rewrite import replace
from lazyops.ops.promotion import as_dtype, promote
from lazyops.passes.binding import Binding, Unknowns, describe, solve, unknowns
from lazyops.passes.templates import Template
from lazyops.primitives import build


class _Input(Array):
    """A placeholder's handle. Unlike other arrays it is hashable, so that it can be a key for `bind`."""

    __slots__ = ()

    def __new__(cls, node: Node) -> Any:
        return object.__new__(cls) if isinstance(node, Placeholder) else Array(node)

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return _Input, (self._node,)


def symbol(name: str) -> Expr:
    """Return a length whose value is given later, by `bind` or `function`.

    Parameters
    ----------
    name : str
        Symbols of one name are the same symbol.

    Returns
    -------
    dimension
        It can stand in a shape, and takes integer arithmetic. `Array.shape` shows None for it, and
        `Array.symbolic_shape` shows the expression.

    Examples
    --------
    >>> n = xp.symbol("n")
    >>> xp.concat([xp.zeros(n), xp.ones(n + 1)]).symbolic_shape
    (2*n + 1,)
    """
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"symbol: the name must be text that is not blank, not {name!r}.")
    return dims.from_atom(dims.Symbol(name))


def placeholder(
    shape: Dim | Shape, dtype: DTypeLike, name: str | None = None, *, device: Device | None = None
) -> Array:
    """Return an input that is given later, by `bind` or `function`.

    Parameters
    ----------
    shape : int or tuple of int
        The length of each axis. A length may be a `symbol`.
    dtype : dtype
        The dtype of the array that it stands for.
    name : str, optional
        A name by which it can be given a value, and which errors quote.
    device : str, optional
        `"cpu"`, the default, or `"cuda:N"`.

    Returns
    -------
    Array
        It can be used like any array, but not computed until it is bound.

    Examples
    --------
    >>> x = xp.placeholder((xp.symbol("n"),), xp.int64, "x")
    >>> int(xp.bind(xp.sum(x), {"x": [1, 2, 3]}))
    6
    """
    op = "placeholder"
    if not (name is None or isinstance(name, str)):
        raise TypeError(f"{op}: the name must be text, not {name!r}.")
    params = PlaceholderParams(
        build.normalize_shape(op, shape),
        normalize_dtype(op, dtype),
        name,
        uuid.uuid4().hex,
        devices.resolve(op, device),
    )
    handle: Array = _Input(Placeholder.intern((), params))
    return handle


def _unknown(op: str, key: Any, known: Unknowns) -> dims.Symbol | Placeholder:
    if isinstance(key, str):
        named = [*(s for s in known.symbols if s.name == key), *(p for p in known.placeholders if p.params.name == key)]
        if len(named) != 1:
            raise TypeError(f"{op}: {'more than one' if named else 'no'} symbol or placeholder is named {key!r}.")
        return named[0]  # type: ignore[return-value]
    found: Node | Atom | None = None
    if isinstance(key, Handle):
        found = key._node
    elif isinstance(key, Expr):
        found = dims.as_atom(key)
    if not isinstance(found, (dims.Symbol, Placeholder)):
        raise TypeError(f"{op}: only a symbol or a placeholder can be given a value, not {key!r}.")
    return found


def _argument(op: str, held: Node, value: Any) -> Node:
    """Return what is given for a placeholder. Python's numbers and lists take on its dtype."""
    if hasattr(value, "shape") and are_operands(value):
        node = node_of(op, value)
    elif hasattr(value, "shape"):
        node = wrap(value)
    elif isinstance(operand := operand_of(op, value), Node):
        differ_in_sign = {operand.dtype.kind, held.dtype.kind} == {"i", "u"}
        fits = differ_in_sign or np.can_cast(operand.dtype, held.dtype, "same_kind")
        node = nested(op, value, held.dtype) if isinstance(value, (list, tuple)) and (fits or not value) else operand
    else:
        node = as_dtype(op, operand, promote(op, [held.dtype, type(operand)]), held.device)
    return node if isinstance(value, Handle) else devices.moved(op, node, held.device)


def _binding(op: str, pairs: Iterable[tuple[Any, Any]], known: Unknowns) -> Binding:
    arrays: dict[Node, Node] = {}
    values: dict[Atom, Dim] = {}
    for key, value in pairs:
        unknown = _unknown(op, key, known)
        if unknown in arrays or unknown in values:
            raise TypeError(f"{op}: {describe(unknown) if isinstance(unknown, Node) else unknown} is given twice.")
        if isinstance(unknown, Node):
            # An earlier binding of some of its symbols has left it in the graph under another shape.
            copies = [held for held in known.placeholders if held.params.token == unknown.params.token]
            arrays.update(dict.fromkeys(copies or [unknown], _argument(op, unknown, value)))
        else:
            values[unknown] = dimension(op, f"symbol {unknown.name!r}", value)
            if dims.bounds(values[unknown])[1] < 0:
                raise ShapeError(f"{op}: symbol {unknown.name!r} is a length, so it cannot be {value}.")
    return solve(op, arrays, values)


def _roots(op: str, given: Any) -> list[Node]:
    return [node_of(op, x) for x in (given if isinstance(given, (list, tuple)) else [given])]


@overload
def bind(x: Array, values: Mapping[Any, Any], /) -> Array: ...
@overload
def bind(x: Sequence[Array], values: Mapping[Any, Any], /) -> tuple[Array, ...]: ...
def bind(x: Array | Sequence[Array], values: Mapping[Any, Any], /) -> Array | tuple[Array, ...]:
    """Return an array, or several, with symbols and placeholders replaced and every shape checked again.

    Parameters
    ----------
    x : Array or sequence of Array
        The expressions.
    values : dict
        Integers for symbols, and arrays for placeholders. A key is the symbol, the placeholder or its name. A
        placeholder's array also fixes the symbols in its shape. What is not given stays symbolic.

    Returns
    -------
    Array or tuple of Array
        One lazy array for each that was given.

    Notes
    -----
    A length fixes a symbol if it is linear in it: `2 * n + 1` is solved, and `n * n` needs `n` given. An array must
    have its placeholder's dtype and device. Python numbers and lists are converted to that dtype.

    Examples
    --------
    >>> n = xp.symbol("n")
    >>> xp.bind(xp.broadcast_to(xp.asarray(7), (n,)), {n: 3}).compute()
    array([7, 7, 7])
    """
    if not isinstance(values, Mapping):
        raise DTypeError(f"bind: expected a dict of symbols and placeholders, not {type(values).__name__}.")
    roots = _roots("bind", x)
    results = tuple(map(Array, replace(roots, *_binding("bind", values.items(), unknowns(roots)))))
    return results if isinstance(x, (list, tuple)) else results[0]


class Function:
    """What `function` returns: call it with one array for each input, and other symbols as keywords."""

    def __init__(self, inputs: Any, outputs: Array | Sequence[Array]) -> None:
        self._several = isinstance(outputs, (list, tuple))
        self._template = Template(_roots("function", outputs))
        self._needed = unknowns(self._template.roots)
        listed = inputs if isinstance(inputs, (list, tuple)) else [inputs]
        given = [_unknown("function", key, self._needed) for key in listed]
        if len(set(given)) < len(given):
            raise TypeError("function: an input is listed twice.")
        self._inputs = [_Input(each) if isinstance(each, Node) else dims.from_atom(each) for each in given]
        self._held = [each for each in given if isinstance(each, Node)]
        self._known = unknowns([*self._template.roots, *self._held])
        for held in self._needed.placeholders:
            if held.params.token not in [each.params.token for each in self._held]:
                raise TypeError(f"function: the outputs depend on {describe(held)}, which is not among the inputs.")

    def __call__(self, /, *arrays: Any, **keywords: Any) -> Any:
        if len(arrays) > len(self._inputs):
            raise TypeError(f"function: it has {len(self._inputs)} inputs, and was given {len(arrays)}.")
        binding = _binding("function", [*zip(self._inputs, arrays, strict=False), *keywords.items()], self._known)
        for held in self._held:
            if held.params.token not in [each.params.token for each in binding.arrays]:
                raise TypeError(f"function: no array was given for {describe(held)}.")
        for needed in self._known.symbols:
            if needed not in binding.values:
                raise ShapeError(f"function: no input fixes symbol {needed.name!r}. Pass it as a keyword.")
        results = tuple(map(Array, self._template.bind(binding)))
        return results if self._several else results[0]

    def __repr__(self) -> str:
        inputs = ", ".join(f"{x.dtype}{x.symbolic_shape}" if isinstance(x, Array) else str(x) for x in self._inputs)
        return f"<Function ({inputs}) -> {', '.join(f'{root.dtype}{root.shape}' for root in self._template.roots)}>"


def function(inputs: Array | Sequence[Array | Expr], outputs: Array | Sequence[Array]) -> Function:
    """Return a callable from arrays to lazy arrays, which optimises its graph and compiles its kernels only once.

    Parameters
    ----------
    inputs : sequence of Array
        The placeholders, in the order of the call's arguments. A symbol that their shapes do not fix may be listed too,
        or else is a keyword of the call.
    outputs : Array or sequence of Array
        Expressions in those inputs.

    Returns
    -------
    Function
        Calling it checks shapes and dtypes, and returns a lazy array, or a tuple of them.

    Notes
    -----
    A named placeholder may be passed by keyword too. A later call only binds and plans, except that:

    - The optimiser runs again if an argument is a lazy expression other than stored data or a function's result, if the
      result is computed within or beside a larger expression, if an array is empty, or if a length depends on data.
    - Another variant of a kernel is compiled, once, for another loop order: other strides, a length of 1, or rows of
      under 32 elements at a very different count.

    Examples
    --------
    >>> x = xp.placeholder((xp.symbol("n"),), xp.float64)
    >>> centred = xp.function([x], x - xp.mean(x))
    >>> centred([1, 2, 6]).compute()
    array([-2., -1.,  3.])
    """
    return Function(inputs, outputs)
