"""The states of plain reductions outside the kernels: how they are merged, accumulated and finished."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from lazyops_scheduler.devices import HOST, holding
from lazyops_scheduler.kernels.reducers.base import OnArrays
from lazyops_scheduler.kernels.reducers.kinds import plain_reducer
from lazyops_scheduler.kernels.reducers.sums import PLAIN_ADDITIONS
from lazyops_scheduler.program import Block, DType, State

_FOLDS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "nanmin": np.fmin,
    "nanmax": np.fmax,
    "any": np.logical_or,
    "all": np.logical_and,
}
# fmin and fmax do not skip a NaN that is held as an object.
_OBJECT_FOLDS: dict[str, np.ufunc] = {
    "nanmin": np.frompyfunc(lambda x, y: y if x != x or y < x else x, 2, 1),
    "nanmax": np.frompyfunc(lambda x, y: y if x != x or y > x else x, 2, 1),
}
_ZERO = bytes(16)

_PIECE = 2**15
"""Elements of large states that are merged at a time, so that the temporaries stay in the cache."""


class _ShortSum(tuple[Block, ...]):
    """The state of a sum that has been through so few merges that its error is not tracked yet.

    Tracking costs eight operations a merge instead of one. A copy that loses this type just starts tracking early.
    """

    merges = 0


def merging_ufunc(kind: str, dtype: DType) -> np.ufunc:
    """Return NumPy's own merge for a reduction whose state is one value. It can also reduce, scan and work in place."""
    return _OBJECT_FOLDS.get(kind, _FOLDS[kind]) if dtype.kind == "O" else _FOLDS[kind]


def is_compensated(kind: str, dtype: DType) -> bool:
    """Say whether a reduction of values of this dtype tracks its rounding error."""
    return kind == "sum" and len(plain_reducer(kind, dtype).parts) == 2


def part_dtypes(kind: str, dtype: DType) -> tuple[DType, ...]:
    """Return the dtypes of the arrays that a kernel on the host fills: those of a state, but for a sum's error."""
    parts = plain_reducer(kind, dtype).parts
    return parts[:1] if kind == "sum" else parts


def from_parts(kind: str, dtype: DType, parts: Sequence[Block]) -> State:
    """Make a state of the arrays that a kernel filled."""
    return _short_sum(parts[0], merges=0) if is_compensated(kind, dtype) else tuple(parts)


def to_parts(kind: str, state: State) -> State:
    """Undo `from_parts`, adding a sum's error to its total."""
    return (finish(kind, state, state[0].dtype),) if kind == "sum" else state


@np.errstate(all="ignore")
def merge(kind: str, earlier: State, later: State) -> State:
    """Return the state of two parts of the data taken together. Neither argument is changed."""
    device = holding(earlier[0])
    if device is HOST and not earlier[0].ndim:  # NumPy would return scalars
        merged = merge(kind, *(tuple(part[np.newaxis] for part in state) for state in (earlier, later)))
        return tuple(part.reshape(()) for part in merged)
    if merges := _plain_merges(earlier, later):
        return _short_sum(earlier[0] + later[0], merges)
    if device is HOST and len(earlier) == 1:
        return (merging_ufunc(kind, earlier[0].dtype)(earlier[0], later[0]),)
    if device is HOST and earlier[0].size > _PIECE and len({part.shape for part in (*earlier, *later)}) == 1:
        return _merged_in_pieces(kind, earlier, later)
    with device.current():
        return tuple(plain_reducer(kind, device.dtype_of(earlier[0])).merge(OnArrays(device), earlier, later))


def _merged_in_pieces(kind: str, earlier: State, later: State) -> State:
    reducer = plain_reducer(kind, earlier[0].dtype)
    merged = tuple(np.empty(a.shape, np.result_type(a, b)) for a, b in zip(earlier, later, strict=True))
    flat = [[part.reshape(-1) for part in state] for state in (merged, earlier, later)]
    for start in range(0, merged[0].size, _PIECE):
        targets, *pieces = ([part[start : start + _PIECE] for part in state] for state in flat)
        for target, part in zip(targets, reducer.merge(OnArrays(HOST), *pieces), strict=True):
            target[...] = part
    return merged


@np.errstate(all="ignore")
def finish(kind: str, state: State, dtype: DTypeLike) -> Block:
    """Return the result of a reduction, with length one on the reduced axes. It may share the state's memory."""
    device = holding(state[0])
    reducer = plain_reducer(kind, device.dtype_of(state[0]))
    with device.current():
        result = reducer.finish(OnArrays(device), state[:1] if isinstance(state, _ShortSum) else state)
        return device.cast(result, np.dtype(dtype))


class Running:
    """A reduction's state so far. It takes over the memory of the states that it is given.

    A sum of doubles goes in short plain runs, and only the total of each run is added with compensation.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._settled: State = ()
        self._recent: State = ()

    @property
    def total(self) -> Block | None:
        """The array, if there is one, into which a kernel may merge the next part of the data."""
        recent = self._recent
        return recent[0] if len(recent) == 1 or isinstance(recent, _ShortSum) else None

    def add(self, later: State) -> None:
        """Take in the state of the next part of the data, or else `total` with that part merged into it."""
        recent, total = self._recent, self.total
        if not recent:
            self._recent = later
        elif total is not None and _can_take(total, later[0]) and (len(recent) == 1 or _plain_merges(recent, later)):
            if later[0] is not total:
                with np.errstate(all="ignore"):
                    merging_ufunc(self.kind, total.dtype)(total, later[0], out=total)
            if isinstance(recent, _ShortSum):
                recent.merges = _plain_merges(recent, later)
        else:
            self._recent = merge(self.kind, recent, later)
        if isinstance(self._recent, _ShortSum) and self._recent.merges == PLAIN_ADDITIONS:
            self.settle()

    def settle(self) -> State:
        """Return the state of all that has been added."""
        settled, recent = self._settled, self._recent
        self._settled = merge(self.kind, settled, recent) if settled and recent else settled or recent
        self._recent = ()
        return self._settled


def _can_take(total: Block, part: Block) -> bool:
    return holding(total) is HOST and total.flags.writeable and total.dtype == part.dtype


def _short_sum(total: Block, merges: int) -> State:
    state = _ShortSum((total, np.ndarray(total.shape, total.dtype, _ZERO, strides=(0,) * total.ndim)))
    state.merges = merges
    return state


def _plain_merges(earlier: State, later: State) -> int:
    """Return how many merges the sum of two states will have been through, or zero if it must track its error."""
    if not (isinstance(earlier, _ShortSum) and isinstance(later, _ShortSum)):
        return 0
    merges = max(earlier.merges, later.merges) + 1
    return merges if merges <= PLAIN_ADDITIONS else 0
