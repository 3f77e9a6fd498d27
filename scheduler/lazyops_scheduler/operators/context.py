"""The context in which one task evaluates operators."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.grids import Region, extents, volume
from lazyops_scheduler.program import Block, State
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.blocks import describe
from lazyops_scheduler.storage.chunks import recycling

if TYPE_CHECKING:
    from lazyops_scheduler.operators.base import Operator


class Context:
    """The evaluation of operators. It keeps the latest region of each one that is `shared` by several others."""

    def __init__(self, shared: Collection[Operator] = ()) -> None:
        self._shared = shared
        self.recent: dict[Operator, tuple[Region, Block]] = {}

    def read(self, reader: Reader, region: Region) -> Block:
        """Return a non-empty region of a source."""
        return reader.read(region)

    def read_into(self, reader: Reader, region: Region, out: Block) -> None:
        """Put a non-empty region of a source into some memory."""
        out[...] = self.read(reader, region)

    def has_read(self) -> None:
        """Note that this block has read all that it needs, and that a user's function is about to be called."""

    def load(self, buffer: Buffer, region: Region) -> Block:
        """Return a non-empty region of a buffer. Only a task has any."""
        raise LookupError("a buffer can be loaded only within a run")

    def notes(self, operator: Operator) -> dict[Any, Any]:
        """Return where an operator may note what it has learnt, for its other blocks in this run and process."""
        return {}

    def pull(self, operator: Operator, region: Region, into: Block | None = None) -> Block:
        """Return a region of an operator. That may be `into`, which offers memory to make it in."""
        if not volume(region):
            return operator.device.empty(extents(region), operator.dtype)
        if operator in self.recent:
            if self.recent[operator][0] == region:
                return self.recent[operator][1]
            del self.recent[operator]
        try:
            if operator.device is not HOST:
                with operator.device.current():
                    block = operator.compute(region, self)
            elif operator.needs_memory and (into is None or operator in self._shared):
                memory = recycling.empty(extents(region), operator.dtype, "computing")
                block = operator.produce(region, self, (memory,))[0][0]
            elif into is None or operator in self._shared:
                block = operator.compute(region, self)
            else:
                block = operator.produce(region, self, (into,))[0][0]
        except Exception as error:
            blame(error, operator, region)
            raise
        if operator in self._shared:
            self.recent[operator] = region, block
        return block

    def produce(self, operator: Operator, region: Region, into: Sequence[Any]) -> tuple[list[Block], list[State]]:
        """Return a region's arrays and partial reductions."""
        try:
            if operator.device is HOST:
                return operator.produce(region, self, into)
            with operator.device.current():
                return operator.produce(region, self, into)
        except Exception as error:
            blame(error, operator, region)
            raise


def blame(error: BaseException, operator: Operator, region: Region) -> None:
    """Say on an error which chunk of which operation raised it, unless an inner operator has."""
    if not any(note.startswith("lazyops:") for note in getattr(error, "__notes__", ())):
        made = f", made at {operator.origin}" if operator.origin else ""
        error.add_note(f"lazyops: in chunk {describe(region)} of {operator.label}{made}")
