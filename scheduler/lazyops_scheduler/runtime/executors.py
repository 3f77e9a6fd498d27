"""Running tasks on an Executor that belongs to the user."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

T = TypeVar("T")


class BorrowedExecutor(Executor):
    """One run's use of an executor. Shutting it down waits for that run's tasks, and leaves the executor open."""

    def __init__(self, executor: Executor, workers: int) -> None:
        self._executor = executor
        self._max_workers = workers
        """How many tasks Dask's local schedulers keep on it."""
        self._unfinished: set[Future[Any]] = set()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = self._executor.submit(fn, *args, **kwargs)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        running = [future for future in self._unfinished.copy() if not (cancel_futures and future.cancel())]
        concurrent.futures.wait(running if wait else [])
