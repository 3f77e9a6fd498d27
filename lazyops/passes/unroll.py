"""Turning a reduction over a few elements into elementwise ops, which fuse with whatever comes next."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable

from lazyops.ir import dims
from lazyops.ir.node import Node
from lazyops.ops.promotion import FLOAT64
from lazyops.ops.terms import Term, call, where
from lazyops.primitives import build
from lazyops_scheduler.kernels.reducers.kinds import DEVIATIONS

MOST_TERMS = 4
_OPS = {"sum": "add", "prod": "multiply", "min": "minimum", "max": "maximum", "any": "logical_or", "all": "logical_and"}


def unroll_short_reductions(node: Node) -> Node:
    """Write out a short fold, such as a sum over three coordinates, term by term."""
    if node.params.kind not in (*_OPS, *DEVIATIONS):
        return node
    (operand,), (kind, axes, dtype) = node.inputs, node.params
    lengths = tuple(operand.shape[axis] for axis in axes)
    # Half precision is summed in a wider type, which single ops would not do.
    if not dims.is_static(lengths) or dtype.kind not in "biuf" or dtype == "float16":
        return node
    if not 0 < math.prod(dims.static(lengths)) <= MOST_TERMS:
        return node
    terms = []
    for positions in itertools.product(*map(range, dims.static(lengths))):
        fixed = dict(zip(axes, positions, strict=True))
        terms.append(build.index(operand, [fixed.get(axis, slice(None)) for axis in range(operand.ndim)]))
    if kind in DEVIATIONS:
        return build.cast(_deviations([Term(build.cast(term, FLOAT64)) for term in terms], kind != "deviations"), dtype)
    if kind == "sum" and dtype.kind == "f":
        terms.append(build.constant(0.0, dtype, node.device))  # A sum starts from 0.0, so it is never -0.0.
    return functools.reduce(lambda left, right: build.elementwise(_OPS[kind], (left, right), dtype), terms)


def _deviations(terms: list[Term], skips_nan: bool) -> Node:
    """Return the sum of squared deviations from the mean."""

    def total(values: Iterable[Term]) -> Term:
        """Return the sum of one value for each term, without those of terms that are NaN if it `skips_nan`."""
        pairs = zip(values, terms, strict=True)
        return functools.reduce(Term.__add__, (where(call("equal", x, x), y, 0) if skips_nan else y for y, x in pairs))

    one = Term(build.constant(1, FLOAT64, terms[0].node.device))
    mean = total(terms) / total([one] * len(terms))
    return total((x - mean) * (x - mean) for x in terms).node
