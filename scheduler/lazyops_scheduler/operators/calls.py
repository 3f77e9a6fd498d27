"""Operators that call a function of chunks, and check what it returns."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lazyops_scheduler.devices import HOST, Device, holding
from lazyops_scheduler.errors import DeviceError, DTypeError, ShapeError
from lazyops_scheduler.geometry.grids import (
    Cell,
    Cuts,
    Extents,
    Grid,
    Region,
    cell_count,
    cell_region,
    extents,
    pieces,
    shifted,
    slices,
    subscript,
    touched_cells,
    volume,
    whole,
)
from lazyops_scheduler.geometry.halos import Halo, extents_with_halos, with_halos
from lazyops_scheduler.operators.base import Operator, Placing
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.estimates import Follow
from lazyops_scheduler.program import BOXED, Block, DType, State
from lazyops_scheduler.storage.arrays.plain import require_plain
from lazyops_scheduler.storage.blocks import describe

F = TypeVar("F")


def takes_engine(function: F) -> F:
    """Mark a generalised ufunc, or a class of them, that has machine code and is told which `engine` to use."""
    function.lazyops_takes_engine = True  # type: ignore[attr-defined]
    return function


def takes_out(function: F) -> F:
    """Mark a generalised ufunc that is given as `out` the memory for its first result, or None. It may return that."""
    function.lazyops_takes_out = True  # type: ignore[attr-defined]
    return function


def _read_only(device: Device, block: Block) -> Block:
    if device is not HOST:  # CuPy has no read-only arrays, and a function must not change a source.
        return device.copy(block)
    view = block.view()
    view.flags.writeable = False
    return view


def as_declared(label: str, result: Any, region: Region, dtype: DType, device: Device = HOST) -> Block:
    """Return what a user's function made for a region as a block of a dtype, or raise if it cannot be one."""
    if result is not None and (made_on := holding(result)) is not device:
        raise DeviceError(
            f"{label}: the function returned {type(result).__name__} on {made_on.name} for chunk {describe(region)}, "
            f"and its arguments are on {device.name}."
        )
    if type(result).__module__.startswith(("scipy.sparse", "sparse.")):
        raise DTypeError(f"{label}: the function returned a {type(result).__name__}, and a dense one was declared.")
    if type(result) is not np.ndarray:
        require_plain(result, f"{label}: the result for chunk {describe(region)}")
    block = np.asarray(result) if device is HOST or result is None else result
    if block.shape != extents(region) or result is None:
        found = "None" if result is None else f"shape {block.shape}"
        raise ShapeError(
            f"{label}: the function returned {found} for chunk {describe(region)}, which has shape {extents(region)}."
        )
    returned = device.dtype_of(block)
    if np.can_cast(returned, dtype, "equiv") or (dtype.kind in "fc" and np.can_cast(returned, dtype, "same_kind")):
        return device.cast(block, dtype)
    converted = _without_loss(device.download(block), dtype)
    if converted is None:
        advice = " Declare dtype=str for text of any width." if dtype.kind == "U" else ""
        raise DTypeError(
            f"{label}: the function returned {returned} for chunk {describe(region)}, and {dtype} was declared, "
            f"which cannot hold those values.{advice}"
        )
    return device.upload(converted)


def _without_loss(block: Block, dtype: DType) -> Block | None:
    """Return a block in another dtype, or None if that would change a value by more than a float's rounding."""
    if block.dtype.kind == "c" and dtype.kind in "biuf":
        return None if block.imag.any() else _without_loss(block.real, dtype)
    try:
        with np.errstate(all="ignore"):
            converted = block.astype(dtype)
        if dtype.kind == "O" or (dtype.kind in "fc" and block.dtype.kind in "fO"):
            return converted
        back = converted.astype(block.dtype) if dtype.kind in "mM" else converted
        return converted if np.all((back == block) | ((back != back) & (block != block))) else None
    except (TypeError, ValueError, OverflowError):
        return None


class GufuncCall(Operator):
    """A generalised ufunc over a region of its loop axes. It makes the `wanted` results, with whole core axes."""

    uses_blas = True

    def __init__(
        self,
        function: Callable[..., Any],
        shape: Extents,
        inputs: Sequence[Operator],
        results: Sequence[tuple[Extents, DType]],
        wanted: Sequence[int],
        workspace: float,
    ) -> None:
        self.takes_out = getattr(getattr(function, "func", function), "lazyops_takes_out", None) is True
        self.function, self.results, self.wanted, self.workspace = function, results, wanted, workspace
        cores = [(operator.shape[len(shape) :], operator.dtype) for operator in inputs]
        self.core_bytes = [sum(math.prod(core) * dtype.itemsize for core, dtype in side) for side in (cores, results)]
        self.core_size = max(math.prod(core) for core, _ in (*cores, *results))
        # A function of matrices is taken to be cubic, as LAPACK's factorisations are.
        side = max((min(core[-2:]) for core, _ in cores if len(core) > 1), default=0)
        self.cost = max(20, side) * max(self.core_size, 1)
        maps = [(*range(len(shape)), *(None,) * len(core)) for core, _ in cores]
        super().__init__(shape, results[wanted[0]][1], inputs, maps)

    def produce(
        self, region: Region, context: Context, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        chunks = [_read_only(self.device, context.pull(self.inputs[at], part)) for at, part in self.demands(region)]
        if self.takes_out:
            offered = dict(zip(self.wanted, into, strict=False)) if self.device is HOST else {}
            made = self.function(*chunks, out=offered.get(0))
        else:
            made = self.function(*chunks)
        del chunks
        if len(self.results) == 1 and not (isinstance(made, tuple) and len(made) == 1):
            made = (made,)
        if not isinstance(made, (tuple, list)) or len(made) != len(self.results):
            found = f"{len(made)}" if isinstance(made, (tuple, list)) else f"one {type(made).__name__}"
            raise ShapeError(
                f"{self.label}: the function must return {len(self.results)} arrays for chunk {describe(region)}, "
                f"and it returned {found}."
            )
        blocks = []
        for result in self.wanted:
            core, dtype = self.results[result]
            blocks.append(as_declared(self.label, made[result], (*region, *map(range, core)), dtype, self.device))
        return blocks, []

    def bulk(self, block: Extents) -> int:
        return math.prod(block) * self.core_size

    def scratch(self, block: Extents) -> int:
        copied = self.device is not HOST or getattr(self.function, "copies_inputs", False)
        copies = self.core_bytes[0] if copied else 0
        return int(math.prod(block) * (copies + self.core_bytes[1] + self.workspace * sum(self.core_bytes)))


class Picked(Placing):
    """The one result of a call, as an array with loop and core axes."""

    def __init__(self, call: GufuncCall) -> None:
        self.label = call.label
        core, dtype = call.results[call.wanted[0]]
        rank = len(call.shape)
        super().__init__(
            call.shape + core, dtype, [call], [tuple(range(rank))], (*(None,) * rank, *map(Cuts.whole, core))
        )

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        rank = len(self.inputs[0].shape)
        if extents(region[rank:]) == self.shape[rank:]:
            return context.pull(self.inputs[0], region[:rank], out)
        loop = whole(extents(region[:rank]))
        return context.pull(self.inputs[0], region[:rank])[subscript(loop + region[rank:])]

    def scratch(self, block: Extents) -> int:
        return 0


class Reach(NamedTuple):
    """Which part of one input axis an output cell sees.

    The cell's index along output axis `axis` picks a cell of `cuts`, which gets a `Halo` of `before` and
    `after`. With no `axis`, it sees all of it.
    """

    axis: int | None
    cuts: Cuts
    before: int = 0
    after: int = 0


_Part = tuple[Cell, Region, Region]
"""A cell, what a region takes of it, and where that lies in the region."""


def _owns_boxes(operator: Operator) -> bool:
    return isinstance(operator, BlockCall) and operator.owns_boxes


class BlockCall(Placing):
    """A function called once for each cell of a fixed grid."""

    uses_blas = True
    cost = 20
    is_compiled = False
    """Whether to try the function's `compiled_fill`, which takes many cells and the memory for each."""

    def __init__(
        self,
        function: Callable[[list[Block], Cell], Any],
        grid: Grid,
        dtype: DType,
        inputs: Sequence[Operator],
        reaches: Sequence[Sequence[Reach]],
        corner: Sequence[tuple[int, int]] = (),
    ) -> None:
        self.corner = corner or [(0, 0)] * len(grid)
        """The cell and the position, along each axis, at which this grid starts in the one that the function knows."""
        self.function, self.grid, self.reaches = function, grid, reaches
        self._halos = [[Halo(axis, each.before, each.after) for axis, each in enumerate(own)] for own in reaches]
        maps = [(None,) * len(operator.shape) for operator in inputs]
        super().__init__(tuple(cuts.length for cuts in grid), dtype, inputs, maps, grid)
        self.user_calls = cell_count(grid)
        self.owns_boxes: bool = getattr(function, "copies_inputs", False) or all(
            _owns_boxes(operand) for operand in inputs if operand.dtype == BOXED
        )
        """Whether what it puts in boxes shares no memory with boxes that are stored."""

    def follows(self, position: int) -> Sequence[Follow]:
        found = []
        for reach, length in zip(self.reaches[position], self.inputs[position].shape, strict=True):
            if reach.axis is not None and self.boxed_bytes is not None and (step := self._step(position, reach)):
                found.append(Follow(reach.axis, step, 0, self.shape[reach.axis]))
            elif reach.axis is None or abs(length - self.shape[reach.axis]) > 2 * reach.cuts.widest:
                found.append(Follow(None, 0, 0, length))
            else:
                start = (length - self.shape[reach.axis]) // 2  # Past the padding of a boundary.
                found.append(Follow(reach.axis, 1, start, self.shape[reach.axis], exact=False))
        return found

    @property
    def boxed_bytes(self) -> int | None:
        """For a function that takes or makes boxes and says so, what one call holds in them."""
        return getattr(self.function, "boxed_bytes", None)

    def _step(self, position: int, reach: Reach) -> int:
        """Return the step at which an input's cells start, for each position along an own axis. Zero if it varies."""
        assert reach.axis is not None
        own = self.grid[reach.axis]
        if reach.cuts == own:
            return 1
        is_regular = reach.cuts.edges is None and not reach.cuts.offset and own == Cuts.regular(own.cells, 1)
        return reach.cuts.step if is_regular and self.inputs[position].dtype == BOXED else 0

    def _input_region(self, position: int, cell: Cell) -> Region:
        """Return the region of an input that the call for one cell is given, halos included."""
        shape = self.inputs[position].shape
        pairs = zip(self.reaches[position], shape, strict=True)
        own = tuple(range(n) if reach.axis is None else reach.cuts.span(cell[reach.axis]) for reach, n in pairs)
        return with_halos(own, self._halos[position], shape)

    def demands(self, region: Region) -> Iterable[tuple[int, Region]]:
        cells = touched_cells(self.grid, region)
        return [
            (position, self._input_region(position, cell)) for cell in cells for position in range(len(self.inputs))
        ]

    def pulls(self, block: Extents) -> Iterable[tuple[int, Extents]]:
        for position, (operator, reaches) in enumerate(zip(self.inputs, self.reaches, strict=True)):
            pairs = zip(reaches, operator.shape, strict=True)
            own = tuple(n if reach.axis is None else reach.cuts.widest for reach, n in pairs)
            yield position, extents_with_halos(own, self._halos[position], operator.shape)

    def bulk(self, block: Extents) -> int:
        cells = math.prod(-(-length // max(cuts.widest, 1)) for length, cuts in zip(block, self.grid, strict=True))
        if self.dtype == BOXED or self.boxed_bytes is not None:  # Each may be of any size, so no block joins two.
            return cells * sys.maxsize
        return max(math.prod(block), cells * max(math.prod(seen) for _, seen in self.pulls(block)))

    @cached_property
    def largest(self) -> int:
        """The bytes of the largest chunk that the function takes or makes."""
        made = math.prod(self.rounded(self.shape)) * self.dtype.itemsize
        pulled = self.pulls(self.shape)
        return max([made, *(math.prod(seen) * self.inputs[position].dtype.itemsize for position, seen in pulled)])

    def scratch(self, block: Extents) -> int:
        # What a user's function allocates cannot be known. Allow its result, a temporary, and copies of its inputs.
        pulled = [(self.inputs[position], seen) for position, seen in self.pulls(block)]
        copies = sum(math.prod(seen) * operand.dtype.itemsize for operand, seen in pulled if not operand.fills)
        joined = math.prod(block) * self.dtype.itemsize if block != self.rounded(block) else 0
        # The calls that make its boxes have ended by then, so it needs only what they have not been allowed.
        before = max([operand.boxed_bytes or 0 for operand in self.inputs if isinstance(operand, BlockCall)], default=0)
        return 2 * self.largest + copies + joined + max((self.boxed_bytes or 0) - before, 0)

    def _chunk(self, position: int, cell: Cell, context: Context) -> Block:
        """Return what the function sees of an input. It may change one that has been put together for it alone."""
        operand, region = self.inputs[position], self._input_region(position, cell)
        if operand.dtype == BOXED and _owns_boxes(operand):
            return context.pull(operand, region).copy()
        if operand.dtype == BOXED or not (operand.fills and volume(region)):
            return _read_only(self.device, context.pull(operand, region))
        chunk = self.device.empty(extents(region), operand.dtype)
        operand.fill(region, context, chunk)
        return chunk

    def _original_cell(self, cell: Cell) -> Cell:
        """Return a cell's index in the grid that the function knows, before any slice narrowed that."""
        return tuple([index + first for index, (first, _) in zip(cell, self.corner, strict=True)])

    def _fill_whole_cells(self, parts: list[_Part], result: Block) -> list[_Part]:
        """Have the function's compiled form fill the cells that are wanted whole. Return the parts that are left."""
        entire = {cell: at for cell, part, at in parts if extents(part) == extents(cell_region(self.grid, cell))}
        function: Any = self.function
        if entire and function.compiled_fill(
            [*map(self._original_cell, entire)], [result[subscript(at)] for at in entire.values()]
        ):
            return [part for part in parts if part[0] not in entire]
        return parts

    def _call(self, chunks: list[Block], cell: Cell) -> Block:
        spans = zip(cell_region(self.grid, cell), self.corner, strict=True)
        region = tuple(shifted(span, start) for span, (_, start) in spans)
        return as_declared(
            self.label, self.function(chunks, self._original_cell(cell)), region, self.dtype, self.device
        )

    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        result = out
        parts = list(pieces(self.grid, region))
        if self.is_compiled:
            result = self.room_for(region, out)
            parts = self._fill_whole_cells(parts, result)
        for cell, part, at in parts:
            chunks = [self._chunk(position, cell, context) for position in range(len(self.inputs))]
            if cell == parts[-1][0]:
                context.has_read()
            made = self._call(chunks, cell)
            if extents(part) == extents(region):
                return made[subscript(part)]
            if result is None:
                result = self.device.empty(extents(region), self.dtype)
            result[slices(at)] = made[slices(part)]
            del chunks, made
        assert result is not None
        return result
