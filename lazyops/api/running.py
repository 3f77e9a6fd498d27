"""Computing, persisting and explaining several arrays at once, and running without waiting."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from numpy.typing import NDArray

from lazyops import driver
from lazyops.api.array import Array
from lazyops.api.operands import ArrayLike, viewed
from lazyops.driver import Plan, RunOptions
from lazyops_scheduler.runtime.background import Submitted

P = ParamSpec("P")
T = TypeVar("T")


def compute(*xs: ArrayLike, **run: Unpack[RunOptions]) -> tuple[NDArray[Any], ...]:
    """Return the values of the arrays. Work and reads that they share happen once."""
    return tuple(driver.compute([viewed("compute", x) for x in xs], **run))


def persist(*xs: ArrayLike, **run: Unpack[RunOptions]) -> tuple[Array, ...]:
    """Return the same arrays backed by computed chunks, in memory or on a cluster's workers."""
    return tuple(map(Array, driver.persist([viewed("persist", x) for x in xs], **run)))


@overload
def submit(work: Array, /, **run: Unpack[RunOptions]) -> Future[NDArray[Any]]: ...
@overload
def submit(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
def submit(work: Array | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
    """Start computing an array, or calling a function such as `compute` or `to_zarr`, and return a future at once.

    It returns as soon as the work is planned. The future is a `concurrent.futures.Future`, and holds the result or the
    error. Its `cancel()` also stops work that is under way, and returns once that has been cleaned up.

    >>> import lazyops as xp
    >>> x = xp.arange(10)
    >>> total, both = xp.submit(xp.sum(x)), xp.submit(xp.compute, xp.min(x), xp.max(x))
    >>> total.result(), both.result()
    (array(45), (array(0), array(9)))
    """
    if isinstance(work, Array):
        if args:
            raise TypeError("submit takes one array. For several, call submit(compute, x, y).")
        work = work.compute
    if not callable(work):
        raise TypeError(f"submit takes a lazy array or a function, not {type(work).__name__}.")
    return Submitted(functools.partial(work, *args, **kwargs))


def explain(*xs: ArrayLike, **run: Unpack[RunOptions]) -> Plan:
    """Return the plan for writing the arrays to Zarr: its stages, tasks, reads and peak memory. Nothing is computed."""
    return driver.explain([viewed("explain", x) for x in xs], **run)
