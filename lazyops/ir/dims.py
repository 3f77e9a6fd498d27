"""Dimensions: ints, or polynomials over symbols and a few kinds of term that slices and broadcasts need."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Interval = tuple[float, float]


class Atom:
    """An indivisible factor of a polynomial. Unless it says otherwise, it is an unknown length."""

    def bounds(self) -> Interval:
        return 0, math.inf

    def operands(self) -> Iterable[Dim]:
        return ()

    def substitute(self, lookup: Lookup) -> Dim:
        value = lookup(self)
        return from_atom(self) if value is None else value


Lookup: TypeAlias = "Callable[[Atom], Dim | None]"
Monomial = frozenset[tuple[Atom, int]]


@dataclass(frozen=True)
class Symbol(Atom):
    """A length that the user names, and binds later."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Extreme(Atom):
    """The least or the greatest of several dimensions, or the one to which they all broadcast."""

    kind: Literal["min", "max", "broadcast"]
    members: frozenset[Dim]

    def bounds(self) -> Interval:
        lows, highs = zip(*map(bounds, self.members), strict=True)
        if self.kind == "broadcast":
            return max(min(lows), 0), max(highs)
        pick = min if self.kind == "min" else max
        return pick(lows), pick(highs)

    def operands(self) -> Iterable[Dim]:
        return self.members

    def substitute(self, lookup: Lookup) -> Dim:
        combine = {"min": minimum, "max": maximum, "broadcast": broadcast}[self.kind]
        return combine(*(substitute(member, lookup) for member in self.members))

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(sorted(map(str, self.members), reverse=True))})"


@dataclass(frozen=True)
class Quotient(Atom):
    """A floor division. Division by zero gives zero; whoever divides also requires that it does not happen."""

    dividend: Dim
    divisor: Dim

    def bounds(self) -> Interval:
        (low, high), (least, _) = bounds(self.dividend), bounds(self.divisor)
        return (0, high) if low >= 0 and least >= 0 else (-math.inf, math.inf)

    def operands(self) -> Iterable[Dim]:
        return self.dividend, self.divisor

    def substitute(self, lookup: Lookup) -> Dim:
        return quotient(substitute(self.dividend, lookup), substitute(self.divisor, lookup))

    def __str__(self) -> str:
        texts = [str(dim) for dim in self.operands()]
        return "(" + " // ".join(text if text.isalnum() else f"({text})" for text in texts) + ")"


class Expr:
    """A dimension that is not known yet. Expressions are equal when they are the same polynomial."""

    __slots__ = ("terms",)

    def __init__(self, terms: frozenset[tuple[Monomial, int]]) -> None:
        self.terms = terms

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __add__(self, other: Dim) -> Dim:
        if not _is_dim(other):
            return NotImplemented
        return _collect([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        if not _is_dim(other):
            return NotImplemented
        return _collect((_times(a, b), m * n) for a, m in self.terms for b, n in _terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1 if _is_dim(other) else NotImplemented

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other if _is_dim(other) else NotImplemented

    def __floordiv__(self, other: Dim) -> Dim:
        if other == 0:
            raise ZeroDivisionError(f"the dimension {self} was divided by zero")
        return quotient(self, other) if _is_dim(other) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return quotient(other, self) if _is_dim(other) else NotImplemented

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        texts = []
        for monomial, factor in self.terms:
            names = sorted(str(atom) if power == 1 else f"{atom}**{power}" for atom, power in monomial)
            body = "*".join(names if names and abs(factor) == 1 else [str(abs(factor)), *names])
            texts.append((not names, factor < 0, body))
        text = " ".join(f"{'-' if negative else '+'} {body}" for _, negative, body in sorted(texts))
        return text[2:] if text[0] == "+" else "-" + text[2:]


def _is_dim(value: Any) -> bool:
    return isinstance(value, Expr) or (hasattr(value, "__index__") and not hasattr(value, "__len__"))


def _terms(dim: Dim) -> Iterable[tuple[Monomial, int]]:
    return dim.terms if isinstance(dim, Expr) else [(frozenset(), operator.index(dim))]


def _times(left: Monomial, right: Iterable[tuple[Atom, int]]) -> Monomial:
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers.get(atom, 0) + power
    return frozenset(item for item in powers.items() if item[1])


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    factors: dict[Monomial, int] = {}
    for monomial, factor in terms:
        factors[monomial] = factors.get(monomial, 0) + factor
    kept = {monomial: factor for monomial, factor in factors.items() if factor}
    return Expr(frozenset(kept.items())) if any(kept) else sum(kept.values())


def from_atom(atom: Atom) -> Expr:
    """Return the dimension that is just this atom."""
    return Expr(frozenset({(frozenset({(atom, 1)}), 1)}))


def as_atom(dim: Dim) -> Atom | None:
    """Return the atom that a dimension consists of, if it is nothing more."""
    found = [atom for monomial, _ in _terms(dim) for atom, _ in monomial]
    return found[0] if len(found) == 1 and dim == from_atom(found[0]) else None


def atoms(dim: Dim) -> Iterator[Atom]:
    """Yield every atom of a dimension, nested ones too."""
    for monomial, _ in _terms(dim):
        for atom, _ in monomial:
            yield atom
            for operand in atom.operands():
                yield from atoms(operand)


def is_linear(dim: Dim, unknown: Atom) -> bool:
    """Return whether a dimension is a * unknown + b, with neither a nor b depending on the unknown."""
    return all(
        power == 1 if atom == unknown else unknown not in atoms(from_atom(atom))
        for monomial, _ in _terms(dim)
        for atom, power in monomial
    )


def substitute(dim: Dim, lookup: Lookup) -> Dim:
    """Return the dimension with each unknown for which `lookup` has a value replaced."""
    if not isinstance(dim, Expr):
        return dim
    return total(
        factor * product(value for atom, power in monomial for value in [atom.substitute(lookup)] * power)
        for monomial, factor in dim.terms
    )


def bounds(dim: Dim) -> Interval:
    """Return values between which the dimension provably lies."""
    low: float = 0
    high: float = 0
    for monomial, factor in _terms(dim):
        ends: Iterable[float] = (factor,)
        for atom, power in monomial:
            for _ in range(power):
                corners = [a * b if a and b else 0 for a in ends for b in atom.bounds()]
                ends = min(corners), max(corners)
        low, high = low + min(ends), high + max(ends)
    return low, high


def total(dims: Iterable[Dim]) -> Dim:
    """Return the sum of dimensions."""
    return sum(dims, 0)


def product(dims: Iterable[Dim]) -> Dim:
    """Return the product of dimensions."""
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def quotient(dividend: Dim, divisor: Dim) -> Dim:
    """Return the floor of a division, as a plain polynomial where it divides exactly."""
    if divisor == 0 or dividend == 0:
        return 0
    if not isinstance(dividend, Expr) and not isinstance(divisor, Expr):
        return dividend // divisor
    (monomial, factor), *others = _terms(divisor)
    if not others:
        inverse = [(atom, -power) for atom, power in monomial]
        exact: list[tuple[Monomial, int]] = []
        rest: list[tuple[Monomial, int]] = []
        for term, count in _terms(dividend):
            reduced = _times(term, inverse)
            if count % factor == 0 and all(power > 0 for _, power in reduced):
                exact.append((reduced, count // factor))
            else:
                rest.append((term, count))
        if exact:
            return _collect(exact) + quotient(_collect(rest), divisor)
    return from_atom(Quotient(dividend, divisor))


def _flattened(kind: str, dims: Iterable[Dim]) -> set[Dim]:
    """Open up max(max(a, b) + c, d) into a + c, b + c and d, so that repeated slicing does not nest."""
    members: set[Dim] = set()
    for dim in dims:
        nested = (
            atom
            for monomial, factor in _terms(dim)
            for atom, power in monomial
            if factor == power == len(monomial) == 1 and isinstance(atom, Extreme) and atom.kind == kind
        )
        inner = next(nested, None)
        if inner is None or (kind == "broadcast" and as_atom(dim) is None):
            members.add(dim)
        else:
            members.update(member + (dim - from_atom(inner)) for member in inner.members)
    return members


def _extreme(kind: Literal["min", "max"], dims: Iterable[Dim]) -> Dim:
    members = _flattened(kind, dims)
    sign = 1 if kind == "max" else -1
    for member in sorted(members, key=str):
        if any(other != member and bounds(sign * (other - member))[0] >= 0 for other in members):
            members.remove(member)
    return members.pop() if len(members) == 1 else from_atom(Extreme(kind, frozenset(members)))


def minimum(*dims: Dim) -> Dim:
    """Return the least of the dimensions."""
    return min(static(dims)) if is_static(dims) else _extreme("min", dims)


def maximum(*dims: Dim) -> Dim:
    """Return the greatest of the dimensions."""
    return max(static(dims)) if is_static(dims) else _extreme("max", dims)


def broadcast(*dims: Dim) -> Dim:
    """Return the length to which the dimensions broadcast, supposing that they do."""
    members = _flattened("broadcast", dims) - {1}
    known = [member for member in members if not isinstance(member, Expr)]
    if known or not members:
        return max(known, default=1)
    return members.pop() if len(members) == 1 else from_atom(Extreme("broadcast", frozenset(members)))


def is_static(dims: Iterable[Dim]) -> bool:
    """Return whether every dimension is known."""
    return Expr not in map(type, dims)


def static(dims: Shape) -> tuple[int, ...]:
    """Return a shape that the caller knows to hold only ints."""
    return dims  # type: ignore[return-value]
