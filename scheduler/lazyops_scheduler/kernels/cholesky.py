"""The Cholesky factor of one large matrix, made in place by SciPy's LAPACK.

NumPy would transpose the matrix into a copy and the factor out of it, and SciPy's wrappers hold the interpreter's lock.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np

from lazyops_scheduler.program import Block

_PREFIXES = {"d": "d", "D": "z"}


@functools.cache
def _routine(name: str, arguments: int) -> tuple[Any, type]:
    """Return a routine, and the type of its integers."""
    from scipy import LowLevelCallable
    from scipy.linalg import cython_lapack

    exported = LowLevelCallable.from_cython(cython_lapack, name)
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(exported.function, exported.signature.encode())
    integer = np.intc if ", int *" in exported.signature else np.int64
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address), integer


def _call(name: str, *arguments: Any) -> None:
    """Call a routine with letters, integers and arrays."""
    routine, integer = _routine(name, len(arguments))
    held: list[Any] = [np.array(each, integer) if isinstance(each, int) else each for each in arguments]
    routine(*[each if isinstance(each, bytes) else each.ctypes.data for each in held])


def factorise_in_place(a: Block, out: Block | None) -> Block:
    """Return the lower factor of a matrix of two or more rows, in `out` if that is contiguous."""
    factor = out if out is not None and out.flags.c_contiguous else np.empty(a.shape, a.dtype)
    factor[...] = a
    prefix, side = _PREFIXES[a.dtype.char], len(a)
    failure, zero = np.zeros((), np.int64), np.zeros((), a.dtype)
    # LAPACK sees the transpose, whose upper factor is the transpose of the lower one.
    _call(prefix + "potrf", b"U", side, factor, side, failure)
    if failure:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    _call(prefix + "laset", b"L", side - 1, side - 1, zero, zero, factor[:, 1:], side)
    return factor
