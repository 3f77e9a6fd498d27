"""Giving values to symbols and placeholders."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lazyops.ir import dims
from lazyops.ir.dims import Atom, Dim, Expr
from lazyops.ir.errors import DeviceError, DTypeError, ShapeError
from lazyops.ir.leaves import Placeholder
from lazyops.ir.node import Node, atoms_in
from lazyops.ir.walk import topological
from lazyops.primitives import build


class Unknowns(NamedTuple):
    """What some graphs wait to be given."""

    symbols: list[dims.Symbol]
    placeholders: list[Placeholder]


class Binding(NamedTuple):
    """The array for each placeholder, and the value of each symbol."""

    arrays: dict[Node, Node]
    values: dict[Atom, Dim]


def unknowns(roots: Iterable[Node]) -> Unknowns:
    """Return the symbols, by name, and the placeholders of some graphs."""
    order = [node for node in topological(roots, lambda node: node.symbolic) if node.symbolic and node.holds_dims]
    symbols = {atom for node in order for atom in atoms_in(node.params) if isinstance(atom, dims.Symbol)}
    return Unknowns(sorted(symbols, key=str), [node for node in order if isinstance(node, Placeholder)])


def describe(placeholder: Node) -> str:
    """Name a placeholder for an error."""
    name = placeholder.params.name
    return f"placeholder {name!r}" if name else f"the placeholder of shape {placeholder.shape}"


def solve(op: str, arrays: Mapping[Node, Node], given: Mapping[Atom, Dim]) -> Binding:
    """Return the arrays, checked against their placeholders, and the symbols that their shapes fix too."""
    for placeholder, array in arrays.items():
        _check_facts(op, placeholder, array)
    values = dict(given)
    equations = [pair for held, array in arrays.items() for pair in zip(held.shape, array.shape, strict=True)]
    # Known lengths and bare symbols first: they give the simplest values, and the clearest errors.
    equations.sort(key=lambda pair: (isinstance(pair[1], Expr), dims.as_atom(pair[0]) is None))
    while found := next(filter(None, (_solved(*equation, values) for equation in equations)), None):
        values.update(found)
    checked = {}
    for placeholder, array in arrays.items():
        shape = tuple(dims.substitute(length, values.get) for length in placeholder.shape)
        known = ", ".join(f"{atom} = {values[atom]}" for atom in {*atoms_in(placeholder.shape)} if atom in values)
        wanted = f"{placeholder.shape} with {known}" if known else str(placeholder.shape)
        message = "{}: {} takes shape {}, not {}."
        checked[placeholder] = build.conform(array, shape, message, op, describe(placeholder), wanted, array.shape)
    return Binding(checked, values)


def _check_facts(op: str, placeholder: Node, array: Node) -> None:
    what = f"{op}: {describe(placeholder)}"
    if array.ndim != placeholder.ndim:
        raise ShapeError(f"{what} takes shape {placeholder.shape}, not {array.shape}.")
    if array.dtype != placeholder.dtype:
        raise DTypeError(f"{what} takes {placeholder.dtype}, not {array.dtype}. Use astype.")
    if array.device != placeholder.device:
        raise DeviceError(f"{what} is on {placeholder.device}, and its array on {array.device}. Use to_device.")


def _solved(length: Dim, actual: Dim, values: Mapping[Atom, Dim]) -> dict[Atom, Dim] | None:
    """Return the value of the one symbol still open in a length, if the length is linear in it."""
    unbound = {atom for atom in dims.atoms(length) if isinstance(atom, dims.Symbol) and atom not in values}
    if len(unbound) != 1:
        return None
    (symbol,) = unbound
    if not dims.is_linear(length, symbol):
        return None
    at_zero, at_one = (dims.substitute(length, {**values, symbol: trial}.get) for trial in (0, 1))
    if at_one == at_zero:
        return None
    return {symbol: dims.maximum(dims.quotient(actual - at_zero, at_one - at_zero), 0)}
