"""The keywords that every running function takes, with their defaults from `dask.config`."""

from __future__ import annotations

import operator
from typing import Any, TypedDict

from lazyops.ir.config import byte_count, setting
from lazyops.plan.settings import Settings
from lazyops_scheduler.kernels.llvm.disk_cache import cache_setting
from lazyops_scheduler.runtime.backends import Backend, Spills, choose_backend

_KERNELS = ("auto", "interpreter", "llvm")


class RunOptions(TypedDict, total=False):
    """The keywords of every function that computes.

    Leaving one out, or giving None, takes its default from the `lazyops` section of `dask.config`.

    Parameters
    ----------
    scheduler : str, distributed.Client, concurrent.futures.Executor or callable
        "threads", "sync", "processes", a client, an executor, or a function like `dask.threaded.get`. The default is
        the active client, and otherwise "threads".
    num_workers : int
        How many threads or processes to use on this machine, by default one for each CPU. On a cluster, how many
        workers to share the work among, if more are expected than are there.
    memory : int or str
        The most that the run may add to a process, in bytes or as text such as "2GB". Work that cannot fit raises
        MemoryBudgetError before it starts.
    progress : bool
        Whether to show a progress bar. By default, long runs in a terminal or notebook show one.

    Examples
    --------
    >>> xp.sum(xp.arange(10**6)).compute(num_workers=1, memory="50MB")
    array(499999500000)
    """

    scheduler: Any
    num_workers: int | None
    memory: int | float | str | None
    progress: bool | None


def option(run: RunOptions, name: str) -> Any:
    """Return a keyword's value, or its default."""
    given = run.get(name)
    return setting(name.replace("_", "-")) if given is None else given


def configure(run: RunOptions, waits: bool = True) -> tuple[Backend, Settings]:
    """Check the keywords, and return where to run and what to plan for. It `waits` until a cluster has a worker."""
    for name in run:
        if name not in RunOptions.__optional_keys__:
            raise TypeError(
                f"unexpected keyword {name!r}: a run takes scheduler=, num_workers=, memory= and progress=."
            )
    workers = option(run, "num_workers")
    if workers is not None and (not hasattr(workers, "__index__") or operator.index(workers) < 1):
        raise ValueError(f"num_workers must be a positive integer, not {workers!r}.")
    if not isinstance(progress := option(run, "progress"), bool | None):
        raise TypeError(f"progress must be True, False or None, not {progress!r}.")
    memory, block, kernel = option(run, "memory"), setting("block-size"), setting("kernel")
    if kernel not in _KERNELS:
        raise ValueError(f"lazyops.kernel must be one of {_KERNELS}, not {kernel!r}.")
    cache_setting()  # A bad setting is refused before anything runs.
    budget = None if memory is None else byte_count("memory", memory)
    block_bytes = None if block == "chunks" else byte_count("lazyops.block-size", block)
    spills = Spills(setting("spill-directory"), setting("spill-storage-options"))
    # Last, because waiting for a worker lets a caller of `submit` go on, and perhaps change the configuration.
    backend = choose_backend(option(run, "scheduler"), workers and operator.index(workers), spills, waits)
    return backend, Settings(
        memory=budget or backend.memory,
        threads=backend.threads,
        processes=backend.processes,
        block_bytes=block_bytes,
        kernel=kernel,
        alike=len(backend.roundings) <= 1,
        expected=backend.expected,
        remote_spills=backend.spills.remote,
        spill_directory=spills.directory and str(spills.directory),
    )
