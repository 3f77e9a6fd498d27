"""Running without blocking the caller."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import TypeVar

T = TypeVar("T")
_CURRENT: contextvars.ContextVar[Submitted[object] | None] = contextvars.ContextVar("lazyops-job", default=None)


class Submitted(Future[T]):
    """The future of a function that a thread of its own drives. Unlike most, it can be cancelled while it runs."""

    def __init__(self, function: Callable[[], T]) -> None:
        super().__init__()
        self._planned, self._unwanted, self._stop = threading.Event(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=(self._drive, function))
        self._thread.start()
        try:
            # `dask.config` is global, and the caller may change it, or rebind an array, as soon as we return.
            self._planned.wait()
        except BaseException:
            self._unwanted.set()
            self._stop.set()
            raise

    def _drive(self, function: Callable[[], T]) -> None:
        _CURRENT.set(self)  # type: ignore[arg-type]
        try:
            result = function()
        except BaseException as error:
            if isinstance(error, CancelledError) and self._unwanted.is_set():
                super().cancel()
                self.set_running_or_notify_cancel()
            else:
                self.set_exception(error)
        else:
            self.set_result(result)
        finally:
            self._planned.set()

    def running(self) -> bool:
        return not self.done()

    def cancel(self) -> bool:
        """Stop the work, wait until it has been cleaned up, and return whether it was still unfinished."""
        if not self.done():
            self._unwanted.set()
            self._stop.set()
            self._thread.join()
        return self.cancelled()


def stop_flag() -> threading.Event:
    """Return the event that stops the tasks which are about to start.

    In a `Submitted` job this also marks the end of planning, which the caller of `submit` is waiting for.
    """
    stop, job = threading.Event(), _CURRENT.get()
    if job is not None and job._thread is threading.current_thread():
        job._stop = stop
        job._planned.set()
        if job._unwanted.is_set():
            raise CancelledError
    return stop
