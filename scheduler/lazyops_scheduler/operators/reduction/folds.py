"""The contract of every sink that reduces: sums, groups, products, histograms, top-k.

An operator makes a *state* for each block. A task gathers the states of its blocks in an accumulator, the states of
several tasks are merged in a fixed order, and a complete state is finished into the result.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, cast

from lazyops_scheduler.devices import Gpu, holding
from lazyops_scheduler.kernels.cuda.combining import Combiner
from lazyops_scheduler.kernels.reducers import plain
from lazyops_scheduler.kernels.reducers.base import Reducer
from lazyops_scheduler.program import Block, DType, State


class Accumulator(Protocol):
    """The state of the blocks that one task has seen so far. It takes over the memory of the states it is given."""

    @property
    def total(self) -> Any:
        """What `Operator.produce` is offered to merge the next block into, or None."""

    def add(self, later: State) -> None:
        """Take in the state of the next block, or else `total` with that block merged into it."""

    def settle(self) -> State:
        """Return the state of all that has been added."""


class Fold(ABC):
    """How states merge and become a result. It holds no state itself, and only it looks inside one."""

    dtype: DType
    """Of the result."""
    state_itemsize: int
    """The bytes that a state holds for each element of the result."""
    merges_in_place = False
    """Whether `merge` allocates no third state when it may overwrite."""

    def accumulator(self) -> Accumulator:
        """Return an empty accumulator. This one offers the whole state so far as its `total`."""
        return _Merging(self)

    @abstractmethod
    def merge(self, earlier: State, later: State, overwrite: bool) -> State:
        """Return the state of two parts of the data. Neither argument is changed, unless `overwrite` allows it."""

    @abstractmethod
    def finish(self, state: State, axes: Sequence[int]) -> Block:
        """Return the result of a complete state, without the reduced `axes`. It must not change the state."""


class _Merging:
    def __init__(self, fold: Fold) -> None:
        self._fold = fold
        self.total: State | None = None

    def add(self, later: State) -> None:
        if self.total and later is not self.total:
            later = self._fold.merge(self.total, later, overwrite=True)
        self.total = later

    def settle(self) -> State:
        return self.total or ()


class PlainFold(Fold):
    """One of the kernels' reductions. Its states have the block's rank, with length one on the reduced axes."""

    def __init__(self, kind: str, dtype: DType, state_itemsize: int) -> None:
        self.kind, self.dtype, self.state_itemsize = kind, dtype, state_itemsize

    def accumulator(self) -> Accumulator:
        return plain.Running(self.kind)

    def merge(self, earlier: State, later: State, overwrite: bool) -> State:
        if not overwrite:
            return plain.merge(self.kind, earlier, later)
        running = plain.Running(self.kind)
        running.add(earlier)
        running.add(later)
        return running.settle()

    def finish(self, state: State, axes: Sequence[int]) -> Block:
        result = self._result(state)
        device = holding(result)
        with device.current():
            return device.reshape(result, [length for axis, length in enumerate(result.shape) if axis not in axes])

    def _result(self, state: State) -> Block:
        return plain.finish(self.kind, state, self.dtype)


class CudaFold(PlainFold):
    """The same for a CUDA kernel's states, which take one launch to merge and at most one to finish."""

    def __init__(self, fold: PlainFold, reducer: Reducer) -> None:
        super().__init__(fold.kind, fold.dtype, fold.state_itemsize)
        self._reducer = reducer

    def accumulator(self) -> Accumulator:
        return _Merging(self)

    def merge(self, earlier: State, later: State, overwrite: bool) -> State:
        return self._combiner(earlier).merge(earlier, later, overwrite)

    def _result(self, state: State) -> Block:
        is_result = self._reducer.parts == (self.dtype,)
        return state[0] if is_result else self._combiner(state).finish(state)

    def _combiner(self, state: State) -> Combiner:
        return Combiner(cast("Gpu", holding(state[0])), self._reducer, self.dtype)
