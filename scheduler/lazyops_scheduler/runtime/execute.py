"""The functions that Dask's tasks call."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from lazyops_scheduler.geometry.grids import Cell, Region, extents, volume, whole
from lazyops_scheduler.operators.base import Context, describe
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.program import Block, State
from lazyops_scheduler.stages import Pass, Slot, Stage, Target
from lazyops_scheduler.storage.base import Writer

Made = Block | State | None
"""What a task hands to Dask for one result: a chunk, a partial reduction, or nothing if it has been stored."""
Wiring = Sequence[tuple[str, Cell, int, int | None]]
"""For each chunk that a task needs: its buffer and cell, the argument that holds it, and its position there."""


class _BlasLimit:
    """Holds BLAS to one thread for as long as any task of this process asks for that."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit: Any = None

    @functools.cached_property
    def _controller(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


_BLAS = _BlasLimit()


def run_task(stage: Stage, number: int, stop: threading.Event | None, wiring: Wiring, *arguments: Any) -> list[Made]:
    """Run one task of a stage, and return one entry for each result of its passes."""
    task = Context(_chunks(wiring, arguments))
    passes, number = stage.share(number)
    with _BLAS.held() if stage.uses_blas else contextlib.nullcontext():
        return [made for one in passes for made in _run_pass(one, number, task, stop, stage.before_block)]


def _chunks(wiring: Wiring, arguments: Sequence[Any]) -> dict[tuple[str, Cell], Block]:
    return {(name, cell): arguments[at] if part is None else arguments[at][part] for name, cell, at, part in wiring}


def assemble(buffer: Buffer, region: Region, wiring: Wiring, *arguments: Any) -> Block:
    """Return any region of a buffer whose chunks Dask holds."""
    if not volume(region):
        return buffer.device.empty(extents(region), buffer.dtype)
    return buffer.read(region, _chunks(wiring, arguments))


def _run_pass(
    one: Pass, number: int, task: Context, stop: threading.Event | None, before_block: Callable[[], None] | None
) -> list[Made]:
    made: list[Any] = []
    for sweep in one.sweeps(number):
        made = [slot.fold and slot.fold.accumulator() for slot in one.slots]
        last = None
        for last in one.regions(sweep):
            if stop is not None and stop.is_set():
                raise CancelledError
            if before_block is not None:
                before_block()
            _run_block(one, last, task, made)
        for position, slot in enumerate(one.slots):
            if slot.fold is not None:
                made[position] = made[position].settle() or None
                if last is not None and one.completes(slot):
                    made[position] = _finish(slot, last, made[position])
    return made


def _run_block(one: Pass, region: Region, task: Context, made: list[Any]) -> None:
    if all(
        isinstance(slot.target, Writer) and slot.fold is None and slot.target.finished(region) for slot in one.slots
    ):
        return
    position = 0
    waiting = []
    for job in one.jobs:
        places = [(target, (*region, *whole(target.shape[len(region) :]))) for target in job.stored]
        views = [None if one.buffered else target.view(place) for target, place in places]
        running = made[position + len(places) : position + len(job.targets)]
        blocks, states = task.produce(job.step, region, [*views, *[each.total for each in running]])
        for (target, place), view, block in zip(places, views, blocks, strict=True):
            if one.buffered:
                waiting.append((target, place, job.step.device.owned(block)))
            elif block is not view:
                made[position] = _write(target, place, block)
            position += 1
        for state in states:
            made[position].add(state)
            position += 1
    for target, place, block in waiting:
        _write(target, place, block)
    task.recent.clear()


def _write(target: Target, region: Region, block: Block) -> Block | None:
    try:
        return target.write(region, block) if volume(region) else None
    except Exception as error:
        if isinstance(target, Writer):
            error.add_note(f"lazyops: in writing chunk {describe(region)} of {target.label}")
        raise


def _finish(slot: Slot, region: Region, state: State) -> Block | None:
    assert slot.fold is not None
    kept = tuple([span for axis, span in enumerate(region) if axis not in slot.axes])
    return _write(slot.target, kept, slot.fold.finish(state, slot.axes))


def combine(stage: Stage, position: int, region: Region | None, *parts: Any) -> list[Made]:
    """Merge partial reductions in the order given. With the region of one of their blocks, finish and store them.

    Each part is a task's list, with the state at `position`; so is the result.
    """
    slot = stage.passes[0].slots[position]
    assert slot.fold is not None
    states = [part[position] for part in parts if part[position] is not None]
    while len(states) > 1:
        pairs = [states[first : first + 2] for first in range(0, len(states), 2)]
        states = [slot.fold.merge(pair[0], pair[1], overwrite=False) if len(pair) == 2 else pair[0] for pair in pairs]
    made: list[Made] = [None] * (position + 1)
    if states:
        made[position] = states[0] if region is None else _finish(slot, region, states[0])
    return made
