"""Users' own rows of the op table."""

from __future__ import annotations

import inspect
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lazyops.array_object.array import Array
from lazyops.array_object.operands import Handle, node_of
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.node import Node, Opaque
from lazyops.ops import Op, catalog
from lazyops.ops.rows import Parameter
from lazyops.ops.rules import as_given
from lazyops.ops.terms import Term
from lazyops.primitives import build

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class _Forward:
    """Calls a user's function on lazy arrays. Only the ops that it builds reach the kernels and the workers."""

    name: str
    function: Opaque

    def __call__(self, *operands: Node) -> Node:
        result = self.function.value(*map(Array, operands))
        if not isinstance(result, Handle):
            raise DTypeError(f"{self.name}: forward must return one lazy array, not {type(result).__name__}.")
        shape = max((operand.shape for operand in operands), key=len)
        message = "{}: an elementwise op must keep shape {}, and forward returned shape {}."
        return build.conform(result._node, shape, message, self.name, shape, result._node.shape)


@dataclass(frozen=True)
class _Gradient:
    """A user's gradient, as a rule of the table."""

    name: str
    function: Opaque

    def __call__(self, cotangent: Term, result: Term, *operands: Term) -> list[Term | None]:
        given = self.function.value(*[Array(term.node) for term in (cotangent, *operands)])
        if not isinstance(given, (tuple, list)):
            raise DTypeError(f"{self.name}: gradient must return a tuple, not {type(given).__name__}.")
        if len(given) != len(operands):
            raise ShapeError(f"{self.name}: gradient returned {len(given)} arrays for {len(operands)} inputs.")
        op = f"the gradient of {self.name}"
        return [None if part is None else Term(node_of(op, part)) for part in given]


def _arguments(forward: Callable[..., Any]) -> tuple[int, tuple[Parameter, ...]]:
    """Return the arity and the parameters of a function. One that does not show them is unary."""
    try:
        positional = [each for each in inspect.signature(forward).parameters.values() if each.kind in _POSITIONAL]
    except ValueError:
        return 1, ()
    arity = max(sum(each.default is each.empty for each in positional), 1)
    return arity, tuple(Parameter(each.name, each.default, "") for each in positional[arity:])


def register_op(
    name: str,
    forward: Callable[..., Array],
    *,
    gradient: Callable[..., Sequence[Array | None]] | None = None,
    doc: str = "",
    replace: bool = False,
) -> Op:
    """Add an elementwise op of your own to the op table.

    Parameters
    ----------
    name : str
        The name by which `transform`, `apply_op` and `get_op` find it.
    forward : callable
        A function of lazy arrays, written against the Array API. So the op fuses, and runs on workers that never
        registered it. Its arguments with defaults become the op's parameters.
    gradient : callable, optional
        `gradient(cotangent, *inputs)` returns a tuple with one array for each input, or None for an input that has no
        gradient. Without it, `forward` itself is differentiated.
    doc : str, optional
        A description, by default the docstring of `forward`.
    replace : bool, optional
        Whether a name that you registered earlier may be redefined.

    Returns
    -------
    Op
        The new row.

    Notes
    -----
    What the caller passes reaches `forward` as arrays of one shape, or with no axes. The row's number is derived from
    its name, so it is the same in every process. A built-in op cannot be replaced.

    Examples
    --------
    >>> softsign = xp.register_op("softsign", lambda x: x / (1 + xp.abs(x)), replace=True)
    >>> xp.transform("softsign", xp.asarray([-1.0, 3.0])).compute()
    array([-0.5 ,  0.75])
    """
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"register_op: the name must be text that is not blank, not {name!r}.")
    if not callable(forward) or not (gradient is None or callable(gradient)):
        raise TypeError(f"register_op: {'gradient' if callable(forward) else 'forward'} must be a function.")
    arity, parameters = _arguments(forward)
    row = Op(
        catalog.number_for(name),
        name,
        arity,
        as_given,
        1,
        doc or inspect.getdoc(forward) or "",
        _Forward(name, Opaque(forward)),
        parameters,
        None if gradient is None else _Gradient(name, Opaque(gradient)),
        token=uuid.uuid4().hex,
    )
    catalog.register(row, replace)
    return row
