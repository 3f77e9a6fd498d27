"""New arrays. `name`, `meta`, `like` and `order` are accepted, and change nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import lazyops as xp
from lazyops.api.numpy.arguments import in_byte_order_of, is_fortran, lazy, named
from lazyops.array_object.array import Array
from lazyops.da.fallback import UnknownKeyword
from lazyops.ir.chunks import Chunks
from lazyops.ir.errors import DTypeError


def _chunks_and_device(op: str, chunks: Chunks, options: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords that say where a new array is, having checked that the others are only hints."""
    is_fortran(op, options.get("order"))
    if unknown := options.keys() - {"name", "meta", "like", "order", "subok", "device"}:
        raise UnknownKeyword(f"{op}() got an unexpected keyword argument {min(unknown)!r}")
    return {"chunks": "auto" if chunks is None else chunks, "device": options.get("device")}


def _of_shape(create: Callable[..., Array], doc: str) -> Callable[..., Array]:
    def function(shape: Any, dtype: DTypeLike | None = None, *, chunks: Chunks = "auto", **hints: Any) -> Array:
        return in_byte_order_of(create(shape, dtype=dtype, **_chunks_and_device(create.__name__, chunks, hints)), dtype)

    return named(function, create.__name__, doc)


empty = _of_shape(xp.empty, "Return an array whose elements are to be assigned. Until then they are as in `zeros`.")
zeros = _of_shape(
    xp.zeros,
    """Return an array of zeros with a shape, a dtype and chunks.

    Of the `hints`, `device` says where it is. `name`, `meta`, `like`, `order` and `subok` change nothing.
    """,
)
ones = _of_shape(xp.ones, "Return an array of ones. The parameters are those of `zeros`.")


def _cast(fill_value: Any, dtype: DTypeLike | None) -> Any:
    """Return a float cast as `numpy.full` casts it: for integers, a NaN or an infinity warns and does not raise."""
    return np.full((), fill_value, dtype)[()] if isinstance(fill_value, (float, np.floating)) else fill_value


def full(
    shape: Any, fill_value: Any, dtype: DTypeLike | None = None, *, chunks: Chunks = "auto", **hints: Any
) -> Array:
    """Return an array that holds `fill_value` everywhere. The other parameters are those of `zeros`."""
    return in_byte_order_of(
        xp.full(shape, _cast(fill_value, dtype), dtype=dtype, **_chunks_and_device("full", chunks, hints)), dtype
    )


def _prototype(a: Any, shape: Any) -> Any:
    """Return the array that a new one is to be like. One of NumPy's is not copied."""
    a = a if isinstance(a, np.ndarray) else lazy(a)
    return a if shape is None else xp.empty(shape, dtype=a.dtype, device=a.device)


def _like(create: Callable[..., Array], doc: str) -> Callable[..., Array]:
    def function(
        a: Any,
        dtype: DTypeLike | None = None,
        order: str = "C",
        chunks: Chunks = None,
        name: str | None = None,
        shape: Any = None,
        **hints: Any,
    ) -> Array:
        return in_byte_order_of(
            create(_prototype(a, shape), dtype=dtype, **_chunks_and_device(create.__name__, chunks, hints)), dtype
        )

    return named(function, create.__name__, doc)


empty_like = _like(
    xp.empty_like, "Return an array whose elements are to be assigned. Until then they are as in `zeros_like`."
)
zeros_like = _like(
    xp.zeros_like,
    """Return zeros with a's shape, dtype and chunks, unless others are given.

    `hints` are those of `zeros`. `order` and `name` change nothing.
    """,
)
ones_like = _like(
    xp.ones_like, "Return ones with a's shape, dtype and chunks. The parameters are those of `zeros_like`."
)


def full_like(
    a: Any,
    fill_value: Any,
    order: str = "C",
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    name: str | None = None,
    shape: Any = None,
    **hints: Any,
) -> Array:
    """Return `fill_value` with a's shape, dtype and chunks. The other parameters are those of `zeros_like`."""
    model = _prototype(a, shape)
    fill_value = _cast(fill_value, model.dtype if dtype is None else dtype)
    return in_byte_order_of(
        xp.full_like(model, fill_value, dtype=dtype, **_chunks_and_device("full_like", chunks, hints)), dtype
    )


def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    *,
    chunks: Chunks = "auto",
    like: Any = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Return the values `step` apart from `start` up to, and without, `stop`.

    They are NumPy's for the `dtype`, whatever the chunks. `like` changes nothing.
    """
    if start is None and stop is None:
        raise DTypeError("arange: there must be a value to stop at.")
    if dtype is None and any(isinstance(value, np.uint64) for value in (start, stop, step)):
        dtype = np.float64  # NumPy promotes its arguments with its default integer.
    return in_byte_order_of(
        xp.arange(0 if start is None else start, stop, 1 if step is None else step, dtype=dtype, chunks=chunks), dtype
    )


def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    chunks: Chunks = "auto",
    dtype: DTypeLike | None = None,
) -> Any:
    """Return `num` evenly spaced values from `start` to `stop`, and with `retstep` their spacing too.

    `stop` is among them only if `endpoint`. `dtype` and `chunks` are the result's.
    """
    values = in_byte_order_of(xp.linspace(start, stop, int(num), dtype=dtype, endpoint=endpoint, chunks=chunks), dtype)
    gaps = int(num) - bool(endpoint)
    return (values, (stop - start) / gaps if gaps > 0 else np.nan) if retstep else values


def eye(N: int, chunks: Chunks = "auto", M: int | None = None, k: int = 0, dtype: DTypeLike = float) -> Array:
    """Return an N by M matrix of a dtype, with ones on the k-th diagonal. The second argument is `chunks`."""
    return in_byte_order_of(xp.eye(N, M, k=k, dtype=dtype, chunks=chunks), dtype)
