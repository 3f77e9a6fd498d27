"""Replacing calls of LAPACK that do not fit in one task by blocked algorithms, and sizing their tiles."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dask.utils import format_bytes

from lazyops.ir.errors import MemoryBudgetError
from lazyops.ir.leaves import Source
from lazyops.ir.node import CPU, Node
from lazyops.ir.rewrite import Forms, rewrite
from lazyops.ir.view import View
from lazyops.ir.walk import topological
from lazyops.passes import optimize
from lazyops.plan.outline import Outline
from lazyops.plan.settings import Settings
from lazyops.primitives import build
from lazyops.primitives.apply import Apply, Pick

MOST_PANELS = 256
"""A plan grows with the square of the number of panels, and the traffic to spill files in proportion to it."""
_TILES_HELD = 10
"""Square tiles in a task: a result, a product, two factors, a triangle, and the copies that load and spill them."""
_STRIPS_HELD = 3
"""Strips in a task: the one that is worked on, and the copies that load and spill it."""
_MOST_OF_ROOM = 0.75
"""What one task's tiles may take. The rest is for computing the matrix, and for conjugates of complex tiles."""
_FULL_SPEED_SIDE = 256
"""The side from which BLAS runs at nearly its full speed. Fewer tasks at once are better than narrower tiles."""
_LEAST_PANELS = 8
"""The work on the diagonal is not shared out, and with this many panels it is a small part."""
_LEAST_SIDE_TO_SPREAD = 4096
"""The side from which a cluster's other processes save more than moving the tiles costs."""


@dataclass(frozen=True)
class Tiling:
    """How one blocked algorithm may cut its matrices."""

    op: str
    """The function that the user called."""
    settings: Settings

    def side(self, matrix: Node) -> int:
        """Return the side of square tiles."""
        return self._width(matrix, lambda room: math.isqrt(room // (_TILES_HELD * matrix.dtype.itemsize)))

    def panel_width(self, matrix: Node) -> int:
        """Return the width of panels and strips, of which a task holds all the rows."""
        rows, itemsize = matrix.extents[0], matrix.dtype.itemsize
        # The largest width for which `_STRIPS_HELD * rows * width + _TILES_HELD * width**2` elements fit.
        linear = _STRIPS_HELD * rows
        return self._width(
            matrix,
            lambda room: (math.isqrt(linear**2 + 4 * _TILES_HELD * room // itemsize) - linear) // (2 * _TILES_HELD),
        )

    def strip_width(self, matrix: Node, widest: int) -> int:
        """Return a width that gives each worker as many strips, unless they would be too narrow for BLAS."""
        columns, workers = matrix.extents[1], self.settings.workers
        count = -(-columns // (widest * workers)) * workers
        return _aligned(max(-(-columns // count), min(_FULL_SPEED_SIDE // 4, widest)), matrix)

    def _width(self, matrix: Node, fitting: Callable[[int], int]) -> int:
        """Return the width of tiles. `fitting` gives the largest that fits in so many bytes."""
        length, settings = min(matrix.extents), self.settings
        least, most = -(-length // MOST_PANELS), fitting(int(settings.room * _MOST_OF_ROOM))
        if most < least:
            raise MemoryBudgetError(
                f"{self.op}: with {format_bytes(settings.room)} to work in, a matrix of shape {matrix.shape} would be "
                f"cut into more than {MOST_PANELS} panels. Raise memory=."
            )
        shared = min(fitting(settings.share), -(-length // _LEAST_PANELS))
        width = min(max(shared, _FULL_SPEED_SIDE, least), most)
        return aligned if (aligned := _aligned(width, matrix)) >= least else width


def decoded_chunk(matrix: Node, axis: int) -> int:
    """Return the length, along an axis, of the stored chunks that reading any part of a matrix decodes whole."""
    upstream = topological([matrix], lambda node: not node.costly)
    grains = [node.params.reader.grain for node in upstream if isinstance(node, Source) and node.params.reader.decodes]
    seen, along = (matrix.inputs[0], matrix.params.axes[axis].source) if isinstance(matrix, View) else (matrix, axis)
    # Past anything but a view, any axis of the storage may be the one that is cut.
    cut = along if isinstance(seen, Source) else None
    widest: int = max((max(grain) if cut is None else grain[cut] for grain in grains if grain), default=1)
    return min(widest, matrix.extents[axis])


def _aligned(width: int, matrix: Node) -> int:
    """Return at most `width` columns that are whole chunks, or an equal part of one."""
    chunk = decoded_chunk(matrix, 1)
    if chunk <= width:
        return width // chunk * chunk
    parts = -(-chunk // width)
    return -(-chunk // parts)


Algorithm = Callable[..., Sequence[Node]]
"""Takes a `Tiling` and one matrix for each operand of a call, and returns the call's results for them."""

BLOCKED: dict[Callable[..., object], Algorithm] = {}
"""The functions of whole matrices that have a blocked algorithm. `lazyops.linalg` fills it."""


LAST_RESULT: dict[Callable[..., object], Callable[[Node], Node]] = {}
"""For a function whose last result is much cheaper by itself, what makes that result from the call."""


def skip_unused_results(outline: Outline) -> Outline:
    """Rewrite the request so that a factorisation forms no Q that nothing uses."""
    order = topological(outline.request.roots)
    picks = [node for node in order if type(node) is Pick]
    users = Counter(pick.inputs[0] for pick in picks)
    alone = {
        pick: cheaper
        for pick in picks
        for function, cheaper in LAST_RESULT.items()
        if (call := pick.inputs[0]).params.function.value is function
        and (users[call], pick.params.result) == (1, len(call.params.results) - 1)
    }

    def last_result_alone(node: Node, forms: Forms) -> Node | None:
        return alone[node](forms[node.inputs[0]]) if node in alone else None

    return outline.with_roots(rewrite(order, last_result_alone).of(outline.request.roots)) if alone else outline


def block_large_matrices(outline: Outline) -> Outline:
    """Rewrite the request so that large matrices are factorised by tiles."""
    roots, settings = outline.request.roots, outline.settings
    order = topological(roots)
    large = {node for node in order if type(node) is Apply and _is_large(node, settings)}
    results: dict[Node, list[Node]] = {}

    def factorise_by_tiles(node: Node, forms: Forms) -> Node | None:
        if node in large:
            results[node] = _blocked(node, forms.of(node.inputs), settings)
        return results[node.inputs[0]][node.params.result] if type(node) is Pick and node.inputs[0] in large else None

    return outline.with_roots(optimize(rewrite(order, factorise_by_tiles).of(roots))) if large else outline


def _is_large(call: Node, settings: Settings) -> bool:
    """Return whether a call has a blocked algorithm, and is too large for a task or would leave processes idle."""
    function = call.params.function.value
    if call.device != CPU or not any(function is known for known in BLOCKED):
        return False
    cores = [(operand.extents[-2:], operand.dtype) for operand in call.inputs]
    held = sum(math.prod(shape) * dtype.itemsize for shape, dtype in (*cores, *call.params.results))
    # Beside its workspace, a task holds the operands and results, and about as much again to load and store them.
    if held * (call.params.workspace + 2) > settings.room:
        return True
    return math.prod(call.extents) < (settings.processes or 1) and min(cores[0][0]) >= _LEAST_SIDE_TO_SPREAD


def _blocked(call: Node, operands: Sequence[Node], settings: Settings) -> list[Node]:
    """Return the results of a call, made by its blocked algorithm for each matrix of the stack."""
    label, algorithm = call.params.label, BLOCKED[call.params.function.value]
    each = [
        algorithm(Tiling(label, settings), *(build.index(operand, place) for operand in operands))
        for place in itertools.product(*map(range, call.extents))
    ]
    given = set(operands)
    for node in topological([node for results in each for node in results], lambda node: node not in given):
        if node.fallible and node not in given:
            node.origin = call.origin
    return [_stacked(label, parts, call) for parts in zip(*each, strict=True)]


def _stacked(label: str, parts: Sequence[Node], call: Node) -> Node:
    if not call.shape:
        return parts[0]
    stack = build.concat(label, [build.expand(part, (0,)) for part in parts], 0)
    return build.reshape(label, stack, (*call.shape, *parts[0].shape))
