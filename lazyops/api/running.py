"""Computing, persisting, explaining and profiling several arrays at once, and running without waiting."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from numpy.typing import NDArray

from lazyops import driver
from lazyops.array_object.array import Array
from lazyops.array_object.operands import ArrayLike, viewed
from lazyops.driver import Plan, Profile, RunOptions
from lazyops_scheduler.runtime.background import Submitted

P = ParamSpec("P")
T = TypeVar("T")


def compute(*xs: ArrayLike, **run: Unpack[RunOptions]) -> tuple[NDArray[Any], ...]:
    """Return the values of several arrays, computed in one run.

    Work and reads that they share happen once, so this is cheaper than calling `compute` on each. The results count
    against the memory budget: for those that do not fit, use `to_zarr` or `iter_chunks`.

    Parameters
    ----------
    *xs : Array
        The arrays.
    **run
        `scheduler`, `num_workers`, `memory` and `progress`: see `RunOptions`.

    Returns
    -------
    tuple of numpy.ndarray
        One for each array, in memory of its own. An array on a GPU gives a CuPy array.

    Examples
    --------
    >>> x = xp.arange(5.0)
    >>> xp.compute(xp.mean(x), xp.max(x), memory="100MB")
    (array(2.), array(4.))
    """
    return tuple(driver.compute([viewed("compute", x) for x in xs], **run))


def persist(*xs: ArrayLike, **run: Unpack[RunOptions]) -> tuple[Array, ...]:
    """Return the same arrays, backed by computed chunks.

    The chunks are kept in this process, or on a cluster's workers, for as long as the arrays are. Later expressions
    start from them, and no longer read the sources.

    Parameters
    ----------
    *xs : Array
        The arrays, which are computed in one run.
    **run
        `scheduler`, `num_workers`, `memory` and `progress`: see `RunOptions`.

    Returns
    -------
    tuple of Array
        One for each array. Lengths that depended on data are now known.

    Examples
    --------
    >>> x = xp.arange(10)
    >>> (odd,) = xp.persist(x[x % 2 == 1])
    >>> odd.shape
    (5,)
    """
    return tuple(map(Array, driver.persist([viewed("persist", x) for x in xs], **run)))


@overload
def submit(work: Array, /, **run: Unpack[RunOptions]) -> Future[NDArray[Any]]: ...
@overload
def submit(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
def submit(work: Array | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
    """Start computing an array, or calling a function such as `compute` or `to_zarr`, without waiting for it.

    Parameters
    ----------
    work : Array or callable
        An array, or a function that runs something.
    *args, **kwargs
        The function's arguments. With an array, the keywords are those of `RunOptions`.

    Returns
    -------
    concurrent.futures.Future
        It is returned as soon as the work is planned, and later holds the result or the error. Its `cancel()` also
        stops work that is under way, and returns once that has been cleaned up.

    Examples
    --------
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


def explain(*xs: ArrayLike, to: str | None = None, **run: Unpack[RunOptions]) -> Plan:
    """Return the plan for computing the arrays, without running it.

    Parameters
    ----------
    *xs : Array
        The arrays, planned as one run.
    to : {"memory", "zarr"}, optional
        Whether to plan `compute` or `to_zarr`. By default, results on the host that fit in one chunk go to memory.
    **run
        `scheduler`, `num_workers`, `memory` and `progress`: see `RunOptions`.

    Returns
    -------
    Plan
        Its stages, tasks, bytes read, peak memory and rough time, and why each array is stored. Print it, or show it
        in a notebook. Work that cannot fit the budget raises MemoryBudgetError here, as it would in the run.

    Notes
    -----
    Bytes read include repeats. They are counted block by block, or from a sample in a long stage. Any part of a
    compressed chunk counts as all of it, and lazy indices give an upper bound. Times suppose 10 ms for each call of
    your own function. Where a length has to be counted first, every mask is supposed to select everything.

    Examples
    --------
    >>> plan = xp.explain(xp.ones((50_000, 50_000)) * 2, memory="200MB")
    >>> plan.result_bytes, plan.peak_memory <= plan.memory
    (20000000000, True)
    """
    return driver.explain([viewed("explain", x) for x in xs], to, **run)


def profile(*xs: ArrayLike, **run: Unpack[RunOptions]) -> Profile:
    """Run the plan that `explain` gives, and return it with what was measured beside what was planned.

    The results are dropped. With no arrays, use it in a `with` statement: it then takes in every run that starts
    meanwhile, such as those of `to_zarr` or of xarray's `load`.

    Parameters
    ----------
    *xs : Array
        The arrays, which are computed in one run.
    **run
        `scheduler`, `num_workers`, `memory` and `progress`: see `RunOptions`.

    Returns
    -------
    Profile
        A `Plan` whose stages have their `measured` time, bytes and memory. Print it, show it in a notebook, or write
        its timeline to a file with `to_html`.

    Notes
    -----
    Runs on threads, processes and clusters are measured, but not graphs from `to_dask`, nor what a client reads or
    writes for its workers. A GPU works ahead of its task, so its time shows wherever the task next waits for it.

    The timeline has a row for each thread of each worker, by that worker's clock. Each bar is a task, with its stage's
    number. Its colours share out its time, and do not show the order.

    Examples
    --------
    >>> x = xp.from_array(np.ones((1000, 1000)))
    >>> xp.profile(xp.max(x)).measured.bytes_read
    8000000
    >>> with xp.profile() as plan:
    ...     total = float(xp.sum(x))
    >>> plan.measured.tasks == plan.tasks
    True
    """
    return driver.profile([viewed("profile", x) for x in xs], **run)
