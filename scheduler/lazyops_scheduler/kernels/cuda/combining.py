"""Merging and finishing a reducer's states on a GPU, each in one launch. The kernel is in `combining.cuh`."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from lazyops_scheduler.devices import Gpu
from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.kernels.cuda import launch
from lazyops_scheduler.kernels.cuda.states import state_struct
from lazyops_scheduler.kernels.cuda.templates import STATE, address, double_word, launch_template
from lazyops_scheduler.kernels.reducers.base import Reducer
from lazyops_scheduler.program import Block, DType, State


@dataclass(frozen=True)
class Combiner:
    """The launches for states whose arrays are in C order."""

    device: Gpu
    reducer: Reducer
    dtype: DType
    """Of the result."""

    @property
    def struct(self) -> str:
        """The source of the state."""
        return _struct(self.reducer, self.dtype)

    def allocated(self, shape: Extents) -> State:
        """Return memory for a state."""
        return tuple(self.device.empty(shape, dtype) for dtype in self.reducer.parts)

    def addresses(self, state: State | None) -> list[int]:
        """Return the words by which a kernel finds a state's parts."""
        return [address(self.device, part) for part in state] if state else [0] * len(self.reducer.parts)

    def empty(self, shape: Extents) -> State:
        """Return the state of no elements."""
        return self.combine(self.allocated(shape), None, None, 0)

    def merge(self, earlier: State, later: State, overwrite: bool) -> State:
        """Return the state of two parts of the data, in the memory of the first if it may `overwrite` that."""
        return self.combine(earlier if overwrite else self.allocated(earlier[0].shape), earlier, later, 1)

    def finish(self, state: State, correction: float = 0) -> Block:
        """Return the result of each cell."""
        results = self.device.empty(state[0].shape, self.dtype)
        self._launch(results, [state, None, None], 0, [address(self.device, results), double_word(correction)])
        return results

    def combine(self, merged: State, earlier: State | None, stack: State | None, layers: int) -> State:
        """Return `merged`, filled with the merge of an earlier state and of so many along a first axis."""
        self._launch(merged[0], [earlier, stack, merged], layers, [0, 0])
        return merged

    def _launch(self, target: Block, states: list[State | None], layers: int, finishing: list[int]) -> None:
        sharing = launch.merging(math.prod(target.shape), layers)
        words = [*sharing, *(word for state in states for word in self.addresses(state)), *finishing]
        launch_template(self.device, "Combine", [STATE, self.dtype], sharing.blocks, words, self.struct)


@functools.lru_cache(maxsize=256)
def _struct(reducer: Reducer, dtype: DType) -> str:
    # A double is rounded to half precision as it is stored.
    result = np.dtype(np.float64) if dtype == np.float16 else dtype
    return state_struct(
        reducer, STATE, lambda on, state, correction, _: on.cast(reducer.finish(on, state, correction), result)
    )
