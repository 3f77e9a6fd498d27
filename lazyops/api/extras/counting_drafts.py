"""`histogram` and `bincount` as the signature of a draft sees them: NumPy's counts of each chunk, summed.

These graphs are digested and never run. A digest knows a function by its module and name alone, so the functions here
claim to be in `counting`, which imports them, and most need no body.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from lazyops.api import statistical
from lazyops.api.array import Array
from lazyops.api.extras.guards import guarded
from lazyops.api.mapping.blocks import map_blocks
from lazyops.ir import build, dims
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Length, Node
from lazyops.ops import OPS, apply
from lazyops.ops.promotion import FLOAT64
from lazyops_scheduler.program import DType

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _in_counting(function: _Function) -> _Function:
    function.__module__ = "lazyops.api.extras.counting"
    return function


def _only_named(name: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        raise AssertionError(f"{name} is only a name in the signature of a draft.")

    function.__qualname__ = name
    return _in_counting(function)


_as_one_cell, _bincount, _count_between, _count_evenly, _even_edges = map(
    _only_named, ("_as_one_cell", "_bincount", "_count_between", "_count_evenly", "_even_edges")
)


@_in_counting
def _bins_needed(node: Node, least: int) -> Node:
    if not node.size:
        return build.full("bincount", (1,), least, INDEX, node.device)
    low, high = (extreme(Array(node), keepdims=True) for extreme in (statistical.min, statistical.max))
    needed = Array(apply(OPS["maximum"], (high + 1)._node, least))
    return guarded("bincount", needed, low < 0, "the values must not be negative.")._node


def bincount_length(values: Node, least: int) -> Callable[[], Node]:
    """Return what builds, only once, the vector whose one element is the length of a `bincount`."""
    return functools.cache(lambda: build.deferred(_bins_needed, [build.cast(values, INDEX)], (least,), (1,), INDEX))


def bincount(values: Node, weights: Node | None, length: Callable[[], Node]) -> Node:
    """Return the counts, or the sums of the weights."""
    nodes = [build.cast(values, INDEX), *([] if weights is None else [build.cast(weights, FLOAT64)])]
    bins = dims.from_atom(Length(length()))
    return build.deferred(_bincount, nodes, (bins,), (bins,), nodes[-1].dtype)


def spanning_edges(extremes: Node, bins: int, dtype: DType) -> Node:
    """Return the edges of equal bins that span the data."""
    return build.apply("histogram", functools.partial(_even_edges, bins), [extremes], [1], [((bins + 1,), dtype)])[0]


def histogram(values: Node, weights: Node | None, bins: int, limits: tuple[Any, ...] | None, **whole: Node) -> Node:
    """Return the counts within `limits`, or else those that the nodes `edges` or `extremes` decide."""
    count = _count_between if "edges" in whole else functools.partial(_count_evenly, bins, limits)
    dtype, rank = INDEX if weights is None else weights.dtype, values.ndim
    arrays: dict[str, Any] = {name: Array(node) for name, node in whole.items()}
    cells = map_blocks(
        functools.partial(_as_one_cell, count, dtype),
        *(Array(node) for node in (values, weights) if node is not None),
        dtype=dtype,
        chunks=(*[1] * rank, bins),
        new_axis=rank,
        name="histogram",
        **arrays,
    )
    return statistical.sum(cells, axis=tuple(range(rank)), dtype=dtype)._node
