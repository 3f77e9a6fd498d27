"""`blockwise`: a function of blocks, with the axes of its arguments and its result matched by label."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazyops.api.mapping.calls import Arguments
from lazyops.api.mapping.inference import dtype_of_meta, infer_dtypes
from lazyops.api.numpy.arguments import lazy
from lazyops.api.numpy.shapes import unify_chunks
from lazyops.api.standard.data_types import normalize_dtype
from lazyops.array_object import implicit
from lazyops.array_object.arranging import key_along
from lazyops.array_object.array import Array
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Opaque
from lazyops.primitives import build
from lazyops.primitives.blockwise import Blockwise, BlockwiseParams
from lazyops_scheduler.geometry.grids import Cell, Cuts
from lazyops_scheduler.operators.calls import Reach
from lazyops_scheduler.program import Block

Splits = tuple[tuple[int, Cuts], ...]
"""The axes along which one argument is handed over as a list of chunks, outermost first."""


def _nested_chunks(block: Block, splits: Splits) -> Any:
    if not splits:
        return block
    (axis, cuts), *inner = splits
    spans = map(cuts.span, range(cuts.cells))
    return [_nested_chunks(block[key_along(axis, slice(span.start, span.stop))], tuple(inner)) for span in spans]


@dataclass(frozen=True, eq=False)
class _Call:
    arguments: Arguments
    splits: tuple[Splits, ...]
    """One for each input of the node."""

    def __call__(self, blocks: Sequence[Block], cell: Cell) -> Any:
        positional, keywords = self.arguments.filled(list(map(_nested_chunks, blocks, self.splits)))
        return self.arguments.function(*positional, **keywords)


def _adjusted_sizes(label: Any, sizes: tuple[int, ...], rule: Any) -> tuple[int, ...]:
    if callable(rule):
        return tuple(map(rule, sizes))
    adjusted = tuple(rule) if isinstance(rule, (tuple, list)) else (rule,) * len(sizes)
    if len(adjusted) != len(sizes):
        raise ShapeError(
            f"blockwise: adjust_chunks gives {len(adjusted)} sizes for the {len(sizes)} blocks of {label!r}."
        )
    return adjusted


def blockwise(
    func: Callable[..., Any],
    out_ind: Sequence[Any],
    *args: Any,
    name: str | None = None,
    token: str | None = None,
    dtype: Any = None,
    adjust_chunks: Mapping[Any, Any] | None = None,
    new_axes: Mapping[Any, Any] | None = None,
    align_arrays: bool = True,
    concatenate: bool | None = None,
    meta: Any = None,
    **kwargs: Any,
) -> Array:
    """Return the array whose chunks are `func` of the chunks of other arrays, matched by the labels of their axes.

    Parameters
    ----------
    func : callable
    out_ind : str or sequence
        A label for each axis of the result.
    *args
        Each array followed by its labels, or any other value followed by None.
    dtype : dtype, optional
        By default that of `meta`, or of what the function makes of small arrays of ones.
    adjust_chunks : dict, optional
        For a label, the size of each returned block, all the sizes, or a function of the size that goes in.
    new_axes : dict, optional
        For a label that no argument has, its length or its chunks.
    align_arrays : bool
        Cut the arrays alike. If false, they must have equally many blocks along a label.
    concatenate : bool, optional
        An axis whose label the result lacks is handed over whole if this is true, and else as a list of its chunks.
    name, token : str, optional
        What errors call the function.
    **kwargs
        Go to the function. Lazy arrays among them are seen whole.

    Returns
    -------
    Array

    Examples
    --------
    >>> import numpy as np, lazyops.da as da
    >>> x = da.arange(3, chunks=2)
    >>> da.blockwise(np.outer, "ij", x, "i", x + 1, "j", dtype=int).compute()
    array([[0, 0, 0],
           [1, 2, 3],
           [2, 4, 6]])
    """
    op = f"blockwise({name or token or getattr(func, '__name__', type(func).__name__)})"
    outputs, labels = list(out_ind or ()), args[1::2]
    if len(args) % 2 or len(set(outputs)) < len(outputs):
        raise ShapeError(f"{op}: each argument needs its labels or None after it, and the result's must differ.")
    values = unify_chunks(*args)[1] if align_arrays else args[::2]
    arrays: dict[int | str, tuple[Array, Sequence[Any]]] = {
        place: (lazy(x), own) for place, (x, own) in enumerate(zip(values, labels, strict=True)) if own is not None
    }
    sizes: dict[Any, tuple[int, ...]] = {}
    for x, own in arrays.values():
        for label, chunks in zip(own, x.chunks, strict=True):
            sizes[label] = max(sizes.get(label, chunks), chunks, key=lambda each: (len(each), each != (1,)))
    sizes |= {label: tuple(np.atleast_1d(given).tolist()) for label, given in (new_axes or {}).items()}
    if unknown := [label for label in outputs if label not in sizes]:
        raise ShapeError(f"{op}: no argument has the labels {unknown}. Give their lengths in new_axes.")

    given = [arrays[place][0] if place in arrays else value for place, value in enumerate(values)]
    arguments, nodes = Arguments.split(op, func, given, kwargs)
    nodes = [implicit.with_lengths(op, node) for node in nodes]
    reaches, splits = [], []
    for key, node in zip(arguments.gaps, nodes, strict=True):
        grid = Array(node)._grid(op)
        # What has no labels, such as a keyword, is seen whole.
        axes = list(zip(arrays[key][1], grid, strict=True)) if key in arrays else []
        reaches.append(
            tuple(_reach(op, label, cuts, outputs, len(sizes[label])) for label, cuts in axes)
            or tuple(Reach(None, Cuts.whole(cuts.length)) for cuts in grid)
        )
        splits.append(
            tuple((axis, cuts) for axis, (label, cuts) in enumerate(axes) if not concatenate and label not in outputs)
        )
    call = _Call(arguments, tuple(splits))
    dtype = dtype_of_meta(meta) if dtype is None and meta is not None else dtype
    returned = _inferred_dtype(op, call, nodes) if dtype is None else dtype
    rules = adjust_chunks or {}
    grid = tuple(
        Cuts.of_sizes(_adjusted_sizes(label, sizes[label], rules.get(label, sizes[label]))) for label in outputs
    )
    if not nodes:  # A node takes its device from an input.
        nodes, reaches = [build.constant(0, INDEX)], [()]
    build.same_device(op, nodes)
    params = BlockwiseParams(op, Opaque(call), tuple(reaches), grid, normalize_dtype(op, returned))
    return Array(
        arguments.in_byte_order(Blockwise.intern(tuple(nodes), params), returned, is_declared=dtype is not None)
    )


def _reach(op: str, label: Any, cuts: Cuts, outputs: Sequence[Any], blocks: int) -> Reach:
    if label not in outputs or cuts.cells == 1:
        return Reach(None, Cuts.whole(cuts.length))
    if cuts.cells != blocks:
        raise ShapeError(f"{op}: along {label!r}, {cuts.cells} blocks of one array cannot be paired with {blocks}.")
    return Reach(outputs.index(label), cuts)


def _inferred_dtype(op: str, call: _Call, nodes: Sequence[Any]) -> Any:
    if call.arguments.pending:
        raise DTypeError(f"{op}: the result's dtype cannot be inferred before a Delayed is computed. Pass dtype=.")
    trial = _Call(call.arguments, tuple(tuple((axis, Cuts.whole(1)) for axis, _ in own) for own in call.splits))
    inputs = [(node.shape, node.dtype) for node in nodes]
    return infer_dtypes(op, "dtype", lambda blocks: [trial(blocks, ())], inputs)[0]
