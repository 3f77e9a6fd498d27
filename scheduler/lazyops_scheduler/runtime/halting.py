"""Stopping the tasks of a round in a worker's process, and waiting until none of them runs."""

from __future__ import annotations

import collections
import contextlib
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError


class RunningTasks:
    """The tasks of one round that are running in this process."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.count = 0
        self._counting = threading.Lock()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Count a task while it runs, unless the round has been halted."""
        with self._counting:
            self.count += 1
        try:
            if self.stop.is_set():
                raise CancelledError
            yield
        finally:
            with self._counting:
                self.count -= 1


_LOCK = threading.Lock()
_ROUNDS: weakref.WeakValueDictionary[str, RunningTasks] = weakref.WeakValueDictionary()
_HALTED: collections.deque[RunningTasks] = collections.deque(maxlen=64)
"""Kept for the sake of tasks that arrive after their round has been halted."""


def running_tasks(token: str) -> RunningTasks:
    """Return the tasks of the round that a token names."""
    with _LOCK:
        return _ROUNDS.setdefault(token, RunningTasks())


async def halt(token: str, patience: float) -> None:
    """Stop a round's tasks on this worker at their next block, and wait a while for them to end."""
    import asyncio

    running = running_tasks(token)
    _HALTED.append(running)
    running.stop.set()
    for _ in range(int(patience * 100)):
        if not running.count:
            return
        await asyncio.sleep(0.01)
