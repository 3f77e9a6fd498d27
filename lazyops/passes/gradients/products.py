"""The gradient of a product, which must hold where factors are zero."""

from __future__ import annotations

from collections.abc import Callable

from lazyops.ir import build
from lazyops.ir.leaves import INDEX
from lazyops.ops.terms import Term, call, nonzero, where


def product_of_others(x: Term, total: Callable[..., Term]) -> Term:
    """Return the derivative of a product by each factor. `total(term, kind="sum")` reduces as the product did."""
    zero = call("equal", x, 0)
    count = Term(build.cast(zero.node, INDEX))
    other_zeros = total(count) - count
    # A lone other zero is written as itself, so that second derivatives see it.
    lone = total(where(zero, x, 0)) - where(zero, x, 0)
    return total(nonzero(x), "prod") / nonzero(x) * where(other_zeros < 1, 1, where(other_zeros < 2, lone, 0))
