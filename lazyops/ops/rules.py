"""Dtype rules. A rule gives the dtypes in which an op reads its operands, and that of its result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lazyops.ir.errors import DTypeError
from lazyops.ops.promotion import BOOL, Kind, default_dtype, describe, promote
from lazyops_scheduler.program import DType


class Signature(NamedTuple):
    operands: tuple[DType, ...]
    result: DType


Rule = Callable[[str, tuple[Kind, ...]], Signature]
"""Takes the op's name, for errors, and the operands' kinds. Rules are hashable and can be pickled."""


def unsupported(op: str, kinds: tuple[Kind, ...]) -> DTypeError:
    """Return the error for operands that an op does not take."""
    return DTypeError(f"{op} is not defined for {describe(kinds)}.")


@dataclass(frozen=True)
class LikeUfunc:
    """The rule of one of NumPy's ufuncs."""

    ufunc: np.ufunc

    def __call__(self, op: str, kinds: tuple[Kind, ...]) -> Signature:
        dtypes = [default_dtype(kind) for kind in kinds]
        if all(dtype.kind in "biufc" for dtype in dtypes):
            common = promote(op, kinds)
            dtypes = [common if isinstance(kind, type) else kind for kind in kinds]
        try:
            *operands, result = self.ufunc.resolve_dtypes((*dtypes, None))
        except TypeError:
            raise unsupported(op, kinds) from None
        # Strings are compared and joined at their own widths.
        kept = [own if own.kind in "SU" else read for own, read in zip(dtypes, operands, strict=True)]
        return Signature(tuple(kept), result)


def logical(op: str, kinds: tuple[Kind, ...]) -> Signature:
    """Anything counts by its truth."""
    return Signature((BOOL,) * len(kinds), BOOL)


def rounding(op: str, kinds: tuple[Kind, ...]) -> Signature:
    """Numbers keep their dtype."""
    dtype = default_dtype(kinds[0])
    if dtype.kind not in "biufc":
        raise unsupported(op, kinds)
    return Signature((dtype,), dtype)


def component(op: str, kinds: tuple[Kind, ...]) -> Signature:
    """A complex number gives a real one of the same precision."""
    dtype = default_dtype(kinds[0])
    return Signature((dtype,), np.finfo(dtype).dtype if dtype.kind == "c" else dtype)


def real_floating(op: str, kinds: tuple[Kind, ...]) -> Signature:
    """Real numbers give the narrowest floats that hold them."""
    common = promote(op, kinds)
    if common.kind not in "biuf":
        raise unsupported(op, kinds)
    dtype = np.promote_types(common, np.float16)
    return Signature((dtype,) * len(kinds), dtype)


@dataclass(frozen=True)
class Common:
    """Operands of some kinds, given as NumPy's letters, promote to the dtype of the result."""

    takes: str

    def __call__(self, op: str, kinds: tuple[Kind, ...]) -> Signature:
        dtype = promote(op, kinds)
        if dtype.kind not in self.takes:
            raise unsupported(op, kinds)
        return Signature((dtype,) * len(kinds), dtype)


def as_given(op: str, kinds: tuple[Kind, ...]) -> Signature:
    """Arrays keep their dtypes and scalars adapt to them. It is the op's composition that decides the result."""
    dtypes = tuple(promote(op, kinds) if isinstance(kind, type) else kind for kind in kinds)
    return Signature(dtypes, dtypes[0])


def selection(op: str, kinds: tuple[Kind, ...]) -> Signature:
    """A condition, and two choices that promote."""
    dtype = promote(op, kinds[1:])
    return Signature((BOOL, dtype, dtype), dtype)
