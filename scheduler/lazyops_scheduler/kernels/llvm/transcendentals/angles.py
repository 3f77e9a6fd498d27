"""Taking whole periods off an angle of any size."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, constant
from lazyops_scheduler.kernels.llvm.transcendentals.floats import (
    Floats,
    cancelling_multiply_add,
    multiply_add,
    nearest_integer,
)

_ORDINARY = {"float": 2.0**18, "double": 2.0**40}
"""Up to here, three floats hold enough of pi even for the angles that are nearest to its multiples."""
_PI_BITS = 1344


def _arccot(n: int) -> Fraction:
    terms = range(1, _PI_BITS // 2, 2)
    return Fraction(sum((-1) ** (k // 2) * (2**_PI_BITS // (k * n**k)) for k in terms), 2**_PI_BITS)


_PI = 16 * _arccot(5) - 4 * _arccot(239)  # Machin's formula


def reduce(size: Floats, halvings: int, *, shifted: bool = False) -> tuple[Floats, Value]:
    """Write an angle that is not negative, plus half a period if `shifted`, as `n * period + rest` with the least rest.

    The period is `pi / 2**halvings`. Return the rest, and integers whose lowest bit is that of n.
    """
    ir, element, period = size.ir, size.value.element, _PI / 2**halvings
    inverse = float(1 / period)
    n, parity = nearest_integer(multiply_add(size, inverse, 0.5), 1) if shifted else nearest_integer(size, inverse)
    rest, periods = size, (n - 0.5 if shifted else n)
    for part in size.format.parts(period, 3):
        rest = cancelling_multiply_add(periods, -part, rest)
    results = [ir.variable(rest.value), ir.variable(parity)]
    with ir.when(ir.any(size > _ORDINARY[element]), rarely=True):
        # Copies, since a variable whose address is passed on cannot be kept in registers.
        copies = [ir.variable(vector) for vector in (size.value, rest.value, parity)]
        numbers = map(constant, (size.value.lanes, halvings, int(shifted)))
        write = functools.partial(_amend_huge, (element, element, parity.element))
        ir.call_own(f"amend_huge_{element}", write, *numbers, *(copy.pointer for copy in copies))
        for result, copy in zip(results, copies[1:], strict=True):
            ir.store(result, ir.load(copy))
    return Floats(ir, ir.load(results[0])), ir.load(results[1])


def _amend_huge(
    elements: Sequence[str], ir: Builder, count: Value, halvings: Value, shifted: Value, *arrays: Value
) -> None:
    """Go through arrays of angles, rests and parities, and reduce each huge angle anew."""
    with ir.loop(count) as lane:
        size, rest, parity = (Cell(ir.offset(at, lane, own), own) for at, own in zip(arrays, elements, strict=True))
        angle = ir.convert("fpext", ir.load(size), "double")
        is_huge = ir.binary(
            "and", ir.compare("ogt", angle, _ORDINARY[size.element]), ir.compare("olt", angle, math.inf)
        )
        with ir.when(is_huge):
            fraction, is_odd = _divide_huge(ir, angle, halvings, shifted)
            ir.store(rest, ir.convert("fptrunc", _times_period(ir, fraction, halvings), rest.element))
            ir.store(parity, ir.convert("zext", is_odd, parity.element))


def _divide_huge(ir: Builder, angle: Value, halvings: Value, shifted: Value) -> tuple[Value, Value]:
    """Divide a double by the period as Payne and Hanek do: multiply it by the bits of `1 / pi` that matter modulo two.

    Return the quotient's signed distance from the nearest whole number, in units of `2**-128`, and whether that is odd.
    """
    code = ir.convert("bitcast", angle, "i64")
    significand = ir.binary("or", ir.binary("and", code, 2**52 - 1), 2**52)
    # The table starts with the bits that the greatest angle needs. Of the 192 that are used, one is before the point,
    # 60 are spent on the angle's digits, and up to 62 cancel.
    table = ir.data("inverse_pi", int(2 ** (1024 - 52 + 191) / _PI).to_bytes(_PI_BITS // 8, "little"))
    start = ir.binary("sub", constant(2047), ir.binary("add", ir.binary("lshr", code, 52), halvings))
    # Those that are loaded begin at a whole byte, and the significand is shifted to make up for it.
    byte = ir.binary("lshr", ir.binary("add", start, 7), 3)
    spare = ir.binary("and", ir.binary("sub", constant(0), start), 7)
    window = ir.load(Cell(ir.offset(table, byte), "i192"))
    quotient = ir.binary("mul", ir.convert("zext", ir.binary("shl", significand, spare), "i192"), window)
    quotient = ir.select(ir.compare("ne", shifted, 0), ir.binary("add", quotient, 2**190), quotient)
    is_odd = ir.compare("slt", ir.binary("add", quotient, 2**190), 0)
    return ir.binary("ashr", ir.binary("shl", quotient, 1), 64), is_odd


def _times_period(ir: Builder, fraction: Value, halvings: Value) -> Value:
    """Multiply as integers, and convert the product in pieces that a double holds, of which the first has the sign."""
    factor = ir.convert("zext", ir.binary("lshr", constant(round(_PI * 2**62)), halvings), fraction.element)
    product, total = ir.binary("mul", fraction, factor), constant(0, "double")
    for place in (139, 86, 33):
        piece = ir.convert("trunc", ir.binary("ashr", product, place), "i64")
        piece = piece if place == 139 else ir.binary("and", piece, 2**53 - 1)
        total = ir.intrinsic("fmuladd", ir.convert("sitofp", piece, "double"), 2.0 ** (place - 128 - 62), total)
    return total
