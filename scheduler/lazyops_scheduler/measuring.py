"""Measuring a task's time, bytes and memory. Unless its run is profiled, a hook only calls through."""

from __future__ import annotations

import functools
import os
import platform
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, TypeVar, cast

import psutil

F = TypeVar("F", bound=Callable[..., Any])
Activity = Literal["reading", "decoding", "kernels", "writing", "other"]
Count = Literal["bytes_read", "bytes_decoded", "spilled_bytes", "spill_bytes_read"]

_MEMORY_INTERVAL = 1e-3
"""Seconds between two looks at the resident memory, each of which takes tens of microseconds."""


class TaskMeasure(NamedTuple):
    """What one task did. The seconds of its five activities are by the clock, and add up to its duration."""

    process: str
    thread: str
    start: float
    """In seconds since 1970, by the clock of its own machine."""
    resident_least: int
    resident_peak: int
    """Of its whole process."""
    cpu_seconds: float
    reading: float = 0
    decoding: float = 0
    kernels: float = 0
    writing: float = 0
    other: float = 0
    bytes_read: int = 0
    bytes_decoded: int = 0
    spilled_bytes: int = 0
    spill_bytes_read: int = 0

    @property
    def end(self) -> float:
        return self.start + self.reading + self.decoding + self.kernels + self.writing + self.other


Measures = set[tuple[int, TaskMeasure]]
"""Each with the `id` that its stage has on the client. One may reach the client by several ways, hence a set."""


class _Meter:
    """The running totals of one task. Time goes to the innermost activity alone."""

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self.counting: set[Count] = set()
        self._activity: Activity = "other"
        self._process = psutil.Process()
        self._least = self._peak = self._process.memory_info().rss
        self._start, self._cpu = time.time(), time.thread_time()
        self._since = self._sampled = time.perf_counter()

    def switch(self, activity: Activity) -> Activity:
        """Start on an activity, and return the one that it interrupts."""
        now, ended = time.perf_counter(), self._activity
        self.totals[ended] += now - self._since  # type: ignore[assignment]
        self._activity, self._since = activity, now
        if now - self._sampled > _MEMORY_INTERVAL:
            self._sample()
        return ended

    def _sample(self) -> None:
        resident, self._sampled = self._process.memory_info().rss, self._since
        self._least, self._peak = min(self._least, resident), max(self._peak, resident)

    def finish(self) -> TaskMeasure:
        self.switch("other")
        self._sample()
        process, thread = f"{platform.node()}:{os.getpid()}", threading.current_thread().name
        cpu = time.thread_time() - self._cpu
        return TaskMeasure(process, thread, self._start, self._least, self._peak, cpu, **self.totals)


_meter: ContextVar[_Meter | None] = ContextVar("meter", default=None)


def measured_task(function: F) -> F:
    """Have a function of a stage, a part of it and an environment add to that environment's `measures`, if any."""

    @functools.wraps(function)
    def task(stage: object, part: object, environment: Any, *arguments: Any) -> Any:
        if environment.measures is None:
            return function(stage, part, environment, *arguments)
        outer = _meter.set(meter := _Meter())
        try:
            return function(stage, part, environment, *arguments)
        finally:
            _meter.reset(outer)
            environment.measures.add((id(stage), meter.finish()))

    return cast(F, task)


def timed(activity: Activity) -> Callable[[F], F]:
    """Return a decorator that puts the time in a function down to an activity."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if (meter := _meter.get()) is None:
                return function(*arguments, **keywords)
            outer = meter.switch(activity)
            try:
                return function(*arguments, **keywords)
            finally:
                meter.switch(outer)

        return cast(F, call)

    return decorate


def add_count(count: Count, size: int) -> None:
    """Add to a count of the task that is being measured, if any is."""
    if (meter := _meter.get()) is not None and count not in meter.counting:
        meter.totals[count] += size


def counted(count: Count, size: Callable[..., int]) -> Callable[[F], F]:
    """Return a decorator that adds the `size` of a call's arguments to a count, unless an outer call has."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if (meter := _meter.get()) is None or count in meter.counting:
                return function(*arguments, **keywords)
            meter.totals[count] += size(*arguments)
            meter.counting.add(count)
            try:
                return function(*arguments, **keywords)
            finally:
                meter.counting.remove(count)

        return cast(F, call)

    return decorate
