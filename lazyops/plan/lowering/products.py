"""Lowering a `Contract`: a product in tiles, or lookups."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lazyops.ir.node import Node
from lazyops.ir.view import move_axis
from lazyops.plan import cost_model
from lazyops.plan.lowering.job_list import JobList
from lazyops_scheduler.devices import HOST
from lazyops_scheduler.geometry.grids import Cuts
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.operators.fused import Fused
from lazyops_scheduler.operators.linalg.matmul import MatrixProducts, ShortProducts
from lazyops_scheduler.operators.ordering.lines import engine_of
from lazyops_scheduler.operators.ordering.lookup import Lookups, Searched
from lazyops_scheduler.operators.reduction.reduce import Folded

_LEAST_SIDE = 256
_TABLES_IN_A_PIECE = 4
"""A table that fits this many times in a piece is held whole, and indexed afresh for each block."""


def contracted(node: Node, inputs: Sequence[Operator], job_list: JobList) -> Operator:
    """Return the operator of a `Contract`."""
    if node.params.kind == "matmul" and _is_short(inputs):
        return ShortProducts(inputs, job_list.engine_for(inputs[0]))
    if node.params.kind == "matmul":
        return _matmul(inputs, job_list, node in job_list.stored_nodes, _mirrored(node, inputs))
    values, table = inputs
    engine = engine_of(values.dtype, job_list.engine_for(values))
    is_small_table = table.shape[0] * _TABLES_IN_A_PIECE <= min(job_list.settings.piece, math.prod(values.shape))
    if engine == "llvm" and is_small_table:
        return Searched(values, table, node.params.kind.removeprefix("searchsorted_"), node.dtype)
    return job_list.folded(Lookups(values, table, node.params.kind, engine))


def _is_short(operands: Sequence[Operator]) -> bool:
    """Return whether a product takes rows through a small matrix, so that any block of rows is finished at once."""
    left, right, *masks = operands
    is_plain = not masks and left.device is HOST and left.dtype.kind in "iufc" and left.dtype != np.float16
    return is_plain and min(right.shape[-2:]) > 0 and max(right.shape[-2:]) <= _LEAST_SIDE


def _mirrored(node: Node, operands: Sequence[Operator]) -> int | None:
    """Return the operand that is made with less transposing, if each is the other's transpose."""
    if move_axis(node.inputs[0], node.ndim - 1, node.ndim - 2) is not node.inputs[1]:
        return None
    feeds = operands[0].feeds if isinstance(operands[0], Fused) else ()
    followed = [[source for source, _ in feed.axes if source is not None] for feed in feeds]
    return int(any(sources != sorted(sources) for sources in followed))


def _matmul(operands: Sequence[Operator], job_list: JobList, stored: bool, mirrored: int | None) -> Operator:
    """Return a blocked matrix product. Square blocks read each operand the fewest times.

    One that is `stored` is summed by its own pipeline, so it needs no pieces.
    """
    products, settings = MatrixProducts(operands, None, mirrored), job_list.settings
    *batch, rows, columns, inner = products.shape
    if settings.block:
        area = settings.piece
        if inner <= 4 * max(rows, columns):  # Otherwise the threads share out the inner axis.
            shared = (
                math.prod(batch) * rows * columns // cost_model.useful_workers(cost_model.seconds([products]), settings)
            )
            area = min(area, max(shared, _LEAST_SIDE**2))
        down, across = _tiling(rows, columns, area, settings.workers if not batch else 1)
        products = MatrixProducts(operands, (down, across), mirrored)
    return Folded(products, [Cuts.whole(inner)]) if stored else job_list.folded(products)


def _tiling(rows: int, columns: int, area: int, workers: int) -> tuple[int, int]:
    """Return how many near-square tiles of at most `area` go down and across, so that workers share them equally."""
    down = across = 1
    while True:
        height, width = -(-rows // down), -(-columns // across)
        tiles = down * across
        if height * width == 1 or (
            height * width <= area and (tiles == 1 or tiles > 4 * workers or tiles % workers == 0)
        ):
            return down, across
        if height >= width:
            down += 1 + down // 16
        else:
            across += 1 + across // 16
