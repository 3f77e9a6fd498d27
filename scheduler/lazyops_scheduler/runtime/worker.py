"""A stage as it travels to other processes, and what the tasks of one round share inside a worker."""

from __future__ import annotations

import collections
import contextlib
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any

import cloudpickle

import lazyops_scheduler
from lazyops_scheduler.errors import LazyopsError
from lazyops_scheduler.runtime import execute
from lazyops_scheduler.stages import Stage

_ROUNDING = 1e-9


class Presence:
    """The tasks of one round that are running in this process."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.running = 0
        self._load = 0.0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def admitting(self, load: float) -> Iterator[None]:
        """Run a task that takes this fraction of the memory budget, once the others leave room for it."""
        with self._changed:
            self._changed.wait_for(lambda: not self.running or self._load + load <= 1 + _ROUNDING)
            self.running += 1
            self._load += load
        try:
            if self.stop.is_set():
                raise CancelledError
            yield
        finally:
            with self._changed:
                self.running -= 1
                self._load -= load
                self._changed.notify_all()


_LOCK = threading.RLock()
_PRESENT: weakref.WeakValueDictionary[str, Presence] = weakref.WeakValueDictionary()
_HALTED: collections.deque[Presence] = collections.deque(maxlen=64)
"""Kept for the sake of tasks that arrive after their round has been halted."""


def _presence(token: str) -> Presence:
    with _LOCK:
        return _PRESENT.setdefault(token, Presence())


async def halt(token: str, patience: float) -> None:
    """Stop a round's tasks on this worker at their next block, and wait a while for them to end."""
    import asyncio

    presence = _presence(token)
    _HALTED.append(presence)
    presence.stop.set()
    for _ in range(int(patience * 100)):
        if not presence.running:
            return
        await asyncio.sleep(0.01)


class Parcel:
    """A stage that is pickled once and unpickled once in each process, by the first task that needs it.

    So a function that a worker cannot import is an error of that task, and the scheduler only ever sees bytes.
    """

    def __init__(self, stage: Stage, token: str, load: float) -> None:
        self._stage: Stage | None = stage
        self._payload: bytes | None = None
        self._version, self._token, self._load = lazyops_scheduler.__version__, token, load

    def __getstate__(self) -> dict[str, Any]:
        if self._payload is None:
            assert self._stage is not None
            try:
                self._payload = cloudpickle.dumps(self._stage)
            except Exception as error:
                error.add_note(f"lazyops: the stage '{self._stage.label}' has to be pickled to run in another process")
                raise
        return self.__dict__ | {"_stage": None}

    def __sizeof__(self) -> int:
        return len(self._payload or b"")

    def _opened(self) -> Stage:
        if self._stage is None:
            if self._version != lazyops_scheduler.__version__:
                raise LazyopsError(
                    f"a worker has lazyops {lazyops_scheduler.__version__}, and the client has {self._version}."
                )
            with _LOCK:
                self._stage = self._stage or cloudpickle.loads(self._payload)
        return self._stage

    def __call__(self, method: str, *arguments: Any) -> Any:
        """Call one of the methods below. This way a task names no function of ours."""
        return getattr(self, method)(*arguments)

    def run(self, number: int, *arguments: Any) -> list[execute.Made]:
        """Run one of the stage's tasks."""
        stage, presence = self._opened(), _presence(self._token)
        with presence.admitting(self._load):
            return execute.run_task(stage, number, presence.stop, *arguments)

    def combine(self, *arguments: Any) -> list[execute.Made]:
        """Merge partial reductions."""
        with _presence(self._token).admitting(self._load):
            return execute.combine(self._opened(), *arguments)

    def states(self, made: list[execute.Made]) -> list[execute.Made]:
        """Return what a task made, with None for all but its partial reductions."""
        return [entry if isinstance(entry, tuple) else None for entry in made]

    def done(self, *_: Any) -> None:
        """Stand for the end of some tasks."""
