"""The operators that multiply matrices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.grids import Cuts, Extents, Hints, Region, extents
from lazyops_scheduler.kernels import integer_products
from lazyops_scheduler.kernels.llvm import products as compiled
from lazyops_scheduler.operators.base import Operator, Placing, reshaped_view
from lazyops_scheduler.operators.context import Context
from lazyops_scheduler.operators.reduction.folds import PlainFold
from lazyops_scheduler.program import Block, DType, Engine, State

_SMALL_FACTOR_RATIO = 8
"""A factor this many times smaller than the product is cheap to cut through, and does not shape its blocks."""
_HOLDS_GIL = 500
"""NumPy keeps the GIL through a ufunc whose result has at most this many elements, however long it takes."""


def for_blas(block: Block, dtype: DType | None = None) -> Block:
    """Return matrices in a dtype, copied if their strides would send NumPy's product to its slow loop."""
    return block.astype(dtype or block.dtype, copy=False) if _suits_blas(block) else np.ascontiguousarray(block, dtype)


def _suits_blas(block: Block) -> bool:
    strides = block.strides[-2:]
    return bool(min(strides) == block.itemsize and max(strides) >= min(block.shape[-2:]) * block.itemsize)


def _product(left: Block, right: Block) -> Block:
    """Return a product, leaving other threads free to run. `matmul` holds the GIL for a small result, and `dot` not."""
    if left.dtype.kind in "biu":
        return integer_products.multiply(left, right)
    is_plain = left.ndim == 2 and left.dtype.kind == "f" and left.flags.forc and right.flags.forc
    is_long = left.shape[-1] > _HOLDS_GIL and left.shape[-2] * right.shape[-1] <= _HOLDS_GIL
    product: Block = np.dot(left, right) if is_plain and is_long else np.matmul(left, right)
    return product


def _converted_bytes(product: Operator, rows: int, columns: int, inner: int) -> int:
    """Return what one matrix product holds in other dtypes than its own."""
    is_integer = product.dtype.kind in "biu" and product.device is HOST
    return integer_products.workspace(rows, columns, inner) if is_integer else 0


class MatrixProducts(Operator):
    """Matrix products over the domain (..., m, n, k), to be summed along k."""

    label = "matmul"
    uses_blas = True
    cost = 0.125
    """BLAS multiplies and adds about eight times as fast as a kernel streams through memory."""

    def __init__(
        self, operands: Sequence[Operator], tiles: tuple[int, int] | None = None, mirrored: int | None = None
    ) -> None:
        """A third operand is a mask along k. `tiles` is how many blocks should go down and across the result.

        If each operand is the other's transpose, `mirrored` is the one that a tile on the diagonal pulls for both.
        """
        left, right = operands[:2]
        self.tiles, self.mirrored = tiles, mirrored
        shape = (*left.shape[:-1], right.shape[-1], left.shape[-1])
        *batch, rows, columns, inner = range(len(shape))
        self.axes = (inner,)
        # Half precision is summed in single, as NumPy does within one product.
        self.wide = np.dtype(np.float32) if left.dtype == np.float16 else left.dtype
        self.folds = [PlainFold("any" if left.dtype == bool else "sum", left.dtype, self.wide.itemsize)]
        maps = [(*batch, rows, inner), (*batch, inner, columns), (inner,)]
        super().__init__(shape, left.dtype, operands, maps[: len(operands)])

    def preferred(self, alignment: Hints) -> Hints:
        if self.tiles is None:
            return alignment
        sides = [
            cuts or Cuts.regular(length, 1) for cuts, length in zip(alignment[-3:-1], self.shape[-3:-1], strict=True)
        ]
        tiled = [cuts.merged(-(-cuts.cells // count)) for cuts, count in zip(sides, self.tiles, strict=True)]
        return (*alignment[:-3], *tiled, alignment[-1])

    def produce(
        self, region: Region, context: Context, into: Sequence[Block | None]
    ) -> tuple[list[Block], list[State]]:
        mirrored = self.mirrored if region[-3] == region[-2] and self.device is HOST else None
        skipped = None if mirrored is None else 1 - mirrored
        blocks = [
            context.pull(operator, self.followed(position, region))
            for position, operator in enumerate(self.inputs)
            if position != skipped
        ]
        if skipped is not None:  # BLAS then does half the work, too.
            blocks.insert(skipped, np.swapaxes(blocks[0], -1, -2))
        left, right, *masks = blocks
        if masks:
            left, right = self._selected(left, right, masks[0])
        with np.errstate(all="ignore"):
            if self.device is not HOST:
                return [], [(self._on_device(left, right)[..., np.newaxis],)]
            return [], [(_product(for_blas(left, self.wide), for_blas(right, self.wide))[..., np.newaxis],)]

    def _selected(self, left: Block, right: Block, mask: Block) -> tuple[Block, Block]:
        """Return the operands without the terms that a mask leaves out. On a GPU, those become zeros."""
        if self.device is not HOST:
            xp = self.device.xp
            return xp.where(mask, left, xp.zeros_like(left)), xp.where(mask[:, None], right, xp.zeros_like(right))
        positions = np.flatnonzero(mask)
        rows = right.take(positions, -2)
        turned = np.swapaxes(left, -1, -2)
        # An array and its own transpose stay that, for which BLAS does half the work.
        is_same = turned.__array_interface__ == right.__array_interface__
        return np.swapaxes(rows if is_same else turned.take(positions, -2), -1, -2), rows

    def _on_device(self, left: Block, right: Block) -> Block:
        device = self.device
        if self.dtype == bool:  # The standard does not multiply booleans.
            left, right = (device.cast(block, np.dtype(np.float32)) for block in (left, right))
            return device.cast(device.xp.matmul(left, right), self.dtype)
        product: Block = device.xp.matmul(device.cast(left, self.wide), device.cast(right, self.wide))
        return product

    def bulk(self, block: Extents) -> int:
        *batch, rows, columns, inner = block
        return math.prod(batch) * max(rows * columns, rows * inner, inner * columns)

    def scratch(self, block: Extents) -> int:
        *batch, rows, columns, inner = block
        copies = 2 if inner < self.shape[-1] else 1
        itemsize = 4 if self.dtype == bool and self.device is not HOST else self.wide.itemsize
        selecting = 8 * inner if len(self.inputs) > 2 else 0  # The positions that a mask selects.
        operands = (rows + columns) * inner * (2 if selecting and self.device is not HOST else 1)
        converted = _converted_bytes(self, rows, columns, inner)
        return math.prod(batch) * ((copies * rows * columns + operands) * itemsize + converted) + selecting


class ShortProducts(Placing):
    """Matrix products on the host whose sums are short enough to be made at once, and so in their destination."""

    label = "matmul"

    def __init__(self, operands: Sequence[Operator], engine: Engine) -> None:
        left, right = operands
        self.inner, shape = left.shape[-1], (*left.shape[:-1], right.shape[-1])
        self.is_compiled = engine == "llvm" and compiled.compiles(self.inner, shape[-1], left.dtype)
        self.uses_blas, self.cost = not self.is_compiled, 1 + self.inner * MatrixProducts.cost
        *batch, rows, columns = range(len(shape))
        super().__init__(shape, left.dtype, operands, [(*batch, rows, None), (*batch, None, columns)])

    def inherited(self, position: int, alignment: Hints) -> Iterable[tuple[int, Cuts | None]]:
        is_small = position == 1 and self.inputs[1].nbytes * _SMALL_FACTOR_RATIO <= self.nbytes
        return () if is_small else super().inherited(position, alignment)

    def preferred(self, alignment: Hints) -> Hints:
        return (*alignment[:-1], Cuts.whole(self.shape[-1]))

    @np.errstate(all="ignore")
    def make(self, region: Region, context: Context, out: Block | None) -> Block:
        left, right = (context.pull(operand, self.followed(at, region)) for at, operand in enumerate(self.inputs))
        if not self.is_compiled:
            if self.dtype.kind in "iu":
                return integer_products.multiply(left, right)
            usable = out if out is not None and _suits_blas(out) else None
            product: Block = np.matmul(for_blas(left), for_blas(right), out=usable)
            return product
        stacked = (-1, *extents(region[-2:]))
        if out is None or reshaped_view(out, stacked) is None:
            out = np.empty(extents(region), self.dtype)
        left, right = (block.reshape(-1, *block.shape[-2:]) for block in (left, right))
        compiled.multiply(left, right, out.reshape(stacked))
        return out

    def scratch(self, block: Extents) -> int:
        *batch, rows, columns = block
        converted = 0 if self.is_compiled else _converted_bytes(self, rows, columns, self.inner)
        return math.prod(batch) * ((rows * columns + (rows + columns) * self.inner) * self.dtype.itemsize + converted)
