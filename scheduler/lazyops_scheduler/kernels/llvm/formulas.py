"""Ops on float16, complex numbers, times and short strings, written in ops on the dtypes that registers hold.

A value is a tuple of terms: a float16 is one float32 that has been rounded, a complex number its two parts, a time
one int64, and a string its words of memory. Each formula does what NumPy's loop does, step for step.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lazyops_scheduler.kernels.interpreter.elementwise import COMPARISONS, PREDICATES, names
from lazyops_scheduler.program import Block, DType, Instruction

HALF, SINGLE, DOUBLE, COUNT, BOOL = map(np.dtype, ("f2", "f4", "f8", "i8", "?"))
_NAT = np.iinfo(np.int64).min
_KEEP_HALF = names("abs ceil conj copysign floor imag negative positive real round sign trunc where")
"""Ops whose results need no rounding."""
_MOST_WORDS = 8
_TIME_UNITS = {"D": 7, "h": 24, "m": 60, "s": 60, "ms": 1000, "us": 1000, "ns": 1000}
"""How many of each unit of time make the one before it. The first makes a week."""


class Draft:
    """A program as it is written. Its constants are scalars, numbered after those that it has been given."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.constants: list[Block] = []
        self._slots = {"input": 0, "scalar": 0}
        self._known: dict[tuple[bytes, DType], Term] = {}

    def emit(self, op: str, args: tuple[int, ...], dtype: DType) -> Term:
        self.instructions.append(Instruction(op, args, dtype))
        return Term(self, len(self.instructions) - 1, dtype)

    def leaf(self, op: str, dtype: DType) -> Term:
        self._slots[op] += 1
        return self.emit(op, (self._slots[op] - 1,), dtype)

    def constant(self, number: float, dtype: DType) -> Term:
        value = np.array(number, dtype)
        if (key := (value.tobytes(), dtype)) not in self._known:
            self.constants.append(value)
            self._known[key] = self.leaf("scalar", dtype)
        return self._known[key]


class Term:
    """One value of a draft. A number among the operands of its ops takes its dtype."""

    def __init__(self, draft: Draft, value: int, dtype: DType) -> None:
        self.draft, self.value, self.dtype = draft, value, dtype

    def apply(self, op: str, *others: Term | float, dtype: DTypeLike | None = None) -> Term:
        result = BOOL if op in PREDICATES else self.dtype if dtype is None else np.dtype(dtype)
        return self.draft.emit(op, (self.value, *(self.like(other).value for other in others)), result)

    def like(self, other: Term | float) -> Term:
        return other if isinstance(other, Term) else self.draft.constant(other, self.dtype)

    def astype(self, dtype: DType) -> Term:
        return self if dtype == self.dtype else self.apply("astype", dtype=dtype)

    def choose(self, x: Term | float, y: Term) -> Term:
        """Return `x` where this is true, and `y` elsewhere."""
        return self.apply("where", y.like(x), y, dtype=y.dtype)

    __add__ = partialmethod(apply, "add")
    __sub__ = partialmethod(apply, "subtract")
    __mul__ = partialmethod(apply, "multiply")
    __truediv__ = partialmethod(apply, "divide")
    __neg__ = partialmethod(apply, "negative")
    __abs__ = partialmethod(apply, "abs")
    __and__ = partialmethod(apply, "bitwise_and")
    __or__ = partialmethod(apply, "bitwise_or")
    __xor__ = partialmethod(apply, "bitwise_xor")
    __invert__ = partialmethod(apply, "bitwise_invert")
    __lt__ = partialmethod(apply, "less")
    __ge__ = partialmethod(apply, "greater_equal")
    equals = partialmethod(apply, "equal")


Terms = tuple[Term, ...]


def is_composed(dtype: DType) -> bool:
    """Say whether values of a dtype are written in those of another."""
    is_short_text = dtype.kind in "SU" and 0 < dtype.itemsize <= _MOST_WORDS * math.gcd(dtype.itemsize, 8)
    return dtype.isnative and (dtype.char in "eFDmM" or is_short_text)


def stored_dtypes(dtype: DType) -> tuple[DType, ...]:
    """Return the plain values, one after the other in memory, of which an element consists."""
    if not is_composed(dtype):
        return (dtype,)
    if dtype.kind in "SU":
        word = math.gcd(dtype.itemsize, 8)
        return (np.dtype(f"u{word}"),) * (dtype.itemsize // word)
    if dtype.kind == "c":
        return (np.dtype(dtype.char.lower()),) * 2
    return (np.dtype("u2") if dtype == HALF else COUNT,)


def loaded(draft: Draft, op: str, dtype: DType) -> Terms:
    """Add an input or a scalar."""
    parts = tuple(draft.leaf(op, part) for part in stored_dtypes(dtype))
    return (parts[0].apply("unpack_half", dtype=SINGLE),) if dtype == HALF else parts


def stored(value: Terms, dtype: DType) -> Terms:
    """Add an op of its own for each part of an output."""
    op = "pack_half" if dtype == HALF else "astype"
    return tuple(term.apply(op, dtype=part) for term, part in zip(value, stored_dtypes(dtype), strict=True))


def apply(op: str, operands: Sequence[Terms], dtypes: Sequence[DType], result: DType) -> Terms | None:
    """Add an op, or return None if it has no formula."""
    terms = [term for operand in operands for term in operand]
    if not any(map(is_composed, (*dtypes, result))):
        return (terms[0].apply(op, *terms[1:], dtype=result),)
    if op == "astype":
        return _cast(operands[0], dtypes[0], result)
    if op == "where":
        if dtypes[0] != BOOL or not dtypes[1] == dtypes[2] == result:
            return None
        return tuple(map(operands[0][0].choose, operands[1], operands[2]))
    if any(dtype.kind in "SU" for dtype in (*dtypes, result)):
        is_comparison = op in ("equal", "not_equal") and dtypes[0].kind == dtypes[1].kind
        return _compared_text(op, *operands) if is_comparison else None
    if any(dtype.kind in "mM" for dtype in (*dtypes, result)):
        return _on_times(op, terms, dtypes, result)
    if dtypes[0] != dtypes[-1]:
        return None
    if dtypes[0] == HALF:
        return _on_halves(op, terms) if result == (BOOL if op in PREDICATES else HALF) else None
    return _COMPLEX[op](*terms) if op in _COMPLEX else None


def _cast(value: Terms, source: DType, target: DType) -> Terms | None:
    if source == target:
        return value
    if source.kind in "SU" or target.kind in "SU":
        return None
    if source.kind == target.kind and source.kind in "mM":
        units = _nanoseconds(source), _nanoseconds(target)
        return (_in_unit(value[0], *units),) if all(units) else None
    if source.kind in "mM" or target.kind in "mM":
        return value if COUNT in (source, target) else None
    x, *imaginary = value
    if target.kind == "c":
        part = stored_dtypes(target)[0]
        return x.astype(part), imaginary[0].astype(part) if imaginary else x.draft.constant(0, part)
    if target == BOOL and imaginary:
        return (x.astype(BOOL) | imaginary[0].astype(BOOL),)
    if target == HALF:  # By way of float32, a float64 would be rounded twice.
        return ((x if x.dtype == DOUBLE else x.astype(SINGLE)).apply("round_half").astype(SINGLE),)
    return (x.astype(target),)


def _compared_text(op: str, x: Terms, y: Terms) -> Terms:
    """Strings end in zeros, so they are equal if their words are, and the longer has only zeros beyond the other."""
    word = min(x[0].dtype, y[0].dtype)
    pairs = itertools.zip_longest(_split(x, word), _split(y, word), fillvalue=x[0].draft.constant(0, word))
    return (functools.reduce(operator.or_, (a ^ b for a, b in pairs)).apply(op, 0),)


def _split(words: Terms, shorter: DType) -> list[Term]:
    shifts = range(0, 8 * words[0].dtype.itemsize, 8 * shorter.itemsize)
    return [(word.apply("bitwise_right_shift", by) if by else word).astype(shorter) for word in words for by in shifts]


def _nanoseconds(dtype: DType) -> int:
    """Return the length of a dtype's unit, or zero if that varies or is not a plain one."""
    unit, multiple = np.datetime_data(dtype)
    units = ["W", *_TIME_UNITS]
    return math.prod(list(_TIME_UNITS.values())[units.index(unit) :]) if unit in units and multiple == 1 else 0


def _in_unit(x: Term, source: int, target: int) -> Term:
    if source == target:
        return x
    missing: Term = x.equals(_NAT)
    factor = max(source, target) // min(source, target)
    count: Term
    if source > target:
        count, wraps = x * factor, abs(x) >= (-_NAT - 1) // factor + 1
    else:  # NumPy rounds a negative count down by taking from it first.
        wraps = x < _NAT + factor
        count = (x < _NAT + factor - 1).choose(x - (factor - 1), x).apply("floor_divide", factor)
    if _numpy_refuses_overflow("astype"):
        count = count.apply("unless_overflow", wraps & ~missing)
    return missing.choose(_NAT, count)


def _on_halves(op: str, terms: Sequence[Term]) -> Terms | None:
    if op == "nextafter":
        return None
    if op in ("maximum", "minimum"):  # A tie gives the first.
        return (terms[1].apply(op, terms[0]),)
    result = terms[0].apply(op, *terms[1:])
    return (result if op in _KEEP_HALF or op in PREDICATES else result.apply("round_half"),)


def _on_times(op: str, terms: Sequence[Term], dtypes: Sequence[DType], result: DType) -> Terms | None:
    if any(dtype.kind not in "mM" for dtype in dtypes):
        return None
    timed = [dtype for dtype in (*dtypes, result) if dtype.kind in "mM"]
    if len(set(map(np.datetime_data, timed))) > 1:
        finest = min(map(_nanoseconds, timed))
        if not finest or (result.kind in "mM" and _nanoseconds(result) != finest):
            return None
        terms = [_in_unit(term, _nanoseconds(dtype), finest) for term, dtype in zip(terms, dtypes, strict=True)]
    x, y = terms[0], terms[-1]
    missing = x.equals(_NAT) if len(terms) == 1 else x.equals(_NAT) | y.equals(_NAT)
    if op in ("isnan", "isfinite"):
        return (missing if op == "isnan" else ~missing,)
    if op in COMPARISONS:
        return (missing.choose(op == "not_equal", x.apply(op, y)),)
    if op == "divide":
        return (missing.choose(math.nan, x.astype(DOUBLE) / y.astype(DOUBLE)),)
    if op not in ("abs", "add", "maximum", "minimum", "negative", "positive", "subtract"):
        return None
    count = x.apply(op, *terms[1:])
    if op in ("add", "subtract") and _numpy_refuses_overflow(op):
        wrapped = ((x ^ count) & (y ^ (count if op == "add" else x))) < 0
        count = count.apply("unless_overflow", (wrapped | count.equals(_NAT)) & ~missing)
    return (missing.choose(_NAT, count),)


@functools.cache
def _numpy_refuses_overflow(op: str) -> bool:
    longest: Any = np.array([-_NAT - 1], "m8[s]")
    try:
        longest.astype("m8[ms]") if op == "astype" else longest + longest
    except OverflowError:
        return True
    return False


def _product(a: Term, b: Term, c: Term, d: Term) -> Terms:
    return a.apply("fma", c, -(b * d)), a.apply("fma", d, b * c)


def _quotient(a: Term, b: Term, c: Term, d: Term) -> Terms:
    """Divide by Smith's method."""
    is_wide, is_zero = abs(c) >= abs(d), c.equals(0) & d.equals(0)
    larger, smaller = is_wide.choose(c, d), is_wide.choose(d, c)
    ratio = smaller / larger
    scale = is_zero.choose(math.inf, (larger + smaller * ratio).apply("reciprocal"))
    real, imag = is_wide.choose(a + b * ratio, a * ratio + b), is_wide.choose(b - a * ratio, b * ratio - a)
    return is_zero.choose(a, real) * scale, is_zero.choose(b, imag) * scale


def _modulus(a: Term, b: Term) -> Terms:
    larger, smaller = abs(a).apply("maximum", abs(b)), abs(a).apply("minimum", abs(b))
    ratio = larger.equals(0).choose(0, smaller / larger)
    is_infinite = a.apply("isinf") | b.apply("isinf")
    return (is_infinite.choose(math.inf, ratio.apply("fma", ratio, 1).apply("sqrt") * larger),)


_COMPLEX: dict[str, Callable[..., Terms]] = {
    "abs": _modulus,
    "add": lambda a, b, c, d: (a + c, b + d),
    "conj": lambda a, b: (a, -b),
    "divide": _quotient,
    "equal": lambda a, b, c, d: (a.equals(c) & b.equals(d),),
    "imag": lambda a, b: (b,),
    "isfinite": lambda a, b: (a.apply("isfinite") & b.apply("isfinite"),),
    "isinf": lambda a, b: (a.apply("isinf") | b.apply("isinf"),),
    "isnan": lambda a, b: (a.apply("isnan") | b.apply("isnan"),),
    "multiply": _product,
    "negative": lambda a, b: (-a, -b),
    "not_equal": lambda a, b, c, d: (~(a.equals(c) & b.equals(d)),),
    "positive": lambda a, b: (a, b),
    "real": lambda a, b: (a,),
    "round": lambda a, b: (a.apply("round"), b.apply("round")),
    "square": lambda a, b: _product(a, b, a, b),
    "subtract": lambda a, b, c, d: (a - c, b - d),
}
