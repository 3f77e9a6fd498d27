"""Reading one value, from a number, text or a one-element array, into a dtype that must be able to hold it."""

from __future__ import annotations

import cmath
import contextlib
import numbers
import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np

from lazyops.ir.dims import Expr
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.node import Handle, Node
from lazyops.ir.view import conform, index
from lazyops.ops.promotion import ScalarOverflowError
from lazyops_scheduler.program import Block, DType

_TYPOGRAPHY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{INFINITY}": "inf"})
# Thousands, unless one comma is the only mark: 1,234 is a little over one in half of the world.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?!,\d{3}$)([, '’])\d{3}(\1\d{3})*(\.\d*)?")
_WITH_COMMA = re.compile(r"[+-]?[\d. ]*,[\d,. ]*\d([eE][+-]?\d+)?")
_TRUTHS = {"true": 1, "false": 0}


class ScalarValueError(DTypeError, ValueError):
    """Text that is no number, or a number of a kind that the dtype cannot hold."""


def parse(op: str, text: str) -> Decimal | complex:
    """Return the number that text spells. A real one is exact, so that no digit of a long integer is lost."""
    spaced = "".join(" " if unicodedata.category(letter) == "Zs" else letter for letter in text)
    plain = spaced.translate(_TYPOGRAPHY).strip()
    if grouped := _GROUPED.fullmatch(plain):
        plain = plain.replace(grouped[1], "")
    if _WITH_COMMA.fullmatch(plain):
        raise ScalarValueError(
            f"{op}: {text!r} is ambiguous, as a comma may mark decimals or thousands. Write it without, as in '1234.5'."
        )
    if plain.lower() in _TRUTHS:
        return Decimal(_TRUTHS[plain.lower()])
    with contextlib.suppress(ValueError, ArithmeticError):
        float(plain)  # Stricter than Decimal, which takes '1__0' and 'sNaN7'.
        return Decimal(plain)
    if plain.lower().rstrip(")").endswith("j"):
        with contextlib.suppress(ValueError):
            return complex(re.sub(r" *([+-]) *", r"\1", plain))
    raise ScalarValueError(f"{op}: {text!r} is not a number.")


def frozen(op: str, value: Any) -> Any:
    """Return a scalar in a form that cannot change: None, a number, text, a dimension or a node with no axes."""
    if isinstance(value, Handle):
        value = value._node
    if isinstance(value, Node):
        message = op + ": a scalar has one element, not shape {}."
        return index(conform(value, (1,) * value.ndim, message, value.shape), (0,) * value.ndim)
    if isinstance(value, (list, tuple)):
        if len(value) != 1:
            raise ShapeError(f"{op}: a scalar has one element, not {len(value)}.")
        return frozen(op, value[0])
    if hasattr(value, "shape") and hasattr(value, "item") and value.dtype.kind in "biufcUO":
        if value.size != 1:
            raise ShapeError(f"{op}: a scalar has one element, not shape {value.shape}.")
        value = value.item()
    if isinstance(value, str):
        parse(op, value)
    elif not (value is None or isinstance(value, (numbers.Number, Expr))) or isinstance(value, np.timedelta64):
        raise DTypeError(f"{op}: a scalar is a number, numeric text or a one-element array, not {value!r}.")
    return value


def held(op: str, given: Any, dtype: DType) -> Block:
    """Return a number or text in a dtype, with no axes. Floating dtypes round it, and others take it exactly."""
    number: Any = parse(op, given) if isinstance(given, str) else given
    message = f"{op}: {dtype} cannot hold {given!r}."
    if number is None or (number.imag and dtype.kind != "c"):
        raise ScalarValueError(message)
    if dtype.kind != "c" and isinstance(number, complex):
        number = number.real
    if dtype.kind in "fc":
        try:
            with np.errstate(over="ignore"):
                result = np.asarray(complex(number) if dtype.kind == "c" else float(number), dtype)
        except OverflowError:
            raise ScalarOverflowError(message) from None
        if cmath.isinf(complex(result)) and not (
            number.is_infinite() if isinstance(number, Decimal) else cmath.isinf(number)
        ):
            raise ScalarOverflowError(message)
        return result
    if number != number:
        raise ScalarValueError(message)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= number <= high:
        raise ScalarOverflowError(message)
    if number != int(number):
        raise ScalarValueError(message)
    return np.asarray(int(number), dtype)
