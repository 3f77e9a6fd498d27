"""The keywords that every running function takes, with their defaults from `dask.config`."""

from __future__ import annotations

import operator
from typing import Any, TypedDict

from lazyops.ir.config import byte_count, setting
from lazyops.plan.settings import Settings
from lazyops_scheduler.runtime.backends import Backend, choose_backend

_KERNELS = ("auto", "interpreter", "llvm")


class RunOptions(TypedDict, total=False):
    """The keywords of every function that computes.

    Leaving one out, or giving None, takes its default from the `lazyops` section of `dask.config`.

    Parameters
    ----------
    scheduler : str or distributed.Client
        "threads", "sync", "processes" or a client. The default is the active client, and otherwise "threads".
    num_workers : int
        How many threads or processes to use on this machine, by default one for each CPU.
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


def configure(run: RunOptions) -> tuple[Backend, Settings]:
    """Check the keywords, and return where to run and what to plan for."""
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
    backend = choose_backend(option(run, "scheduler"), workers and operator.index(workers))
    memory, block, kernel = option(run, "memory"), setting("block-size"), setting("kernel")
    if kernel not in _KERNELS:
        raise ValueError(f"lazyops.kernel must be one of {_KERNELS}, not {kernel!r}.")
    return backend, Settings(
        memory=backend.memory if memory is None else byte_count("memory", memory),
        threads=backend.threads,
        processes=backend.processes,
        block_bytes=None if block == "chunks" else byte_count("lazyops.block-size", block),
        kernel=kernel,
        alike=backend.alike,
    )
