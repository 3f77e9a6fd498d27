"""`map_blocks` and `map_overlap`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from lazyops.api.guards import require_host
from lazyops.api.mapping import layout
from lazyops.api.mapping.calls import Arguments, BlockCall
from lazyops.api.mapping.halos import Halo, padded, parse_halos
from lazyops.api.mapping.inference import declared_dtype, dtype_of_meta, function_name, infer_dtypes
from lazyops.api.mapping.layout import OutputAxis
from lazyops.api.mapping.ragged import ragged
from lazyops.array_object import implicit
from lazyops.array_object.array import Array
from lazyops.array_object.operands import is_lazy
from lazyops.ir import chunks as chunking
from lazyops.ir import dims
from lazyops.ir.dims import Dim
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.leaves import INDEX
from lazyops.ir.node import Length, Node, Opaque
from lazyops.primitives import build
from lazyops.primitives.blockwise import Blockwise, BlockwiseParams
from lazyops_scheduler.geometry.grids import Cuts, Grid
from lazyops_scheduler.operators.calls import Reach
from lazyops_scheduler.program import Block, DType

BlockSizes = Sequence[float | Sequence[float]]
Axes = int | Sequence[int]
Halos = tuple[tuple[Halo, ...], ...]


@dataclass(frozen=True, eq=False)
class _MapCall:
    """Everything about a call but its arrays, whose lengths may not be known yet."""

    label: str
    arguments: Arguments
    axes: tuple[OutputAxis, ...]
    halos: Halos
    trim: bool
    dtype: DType


class Unaligned(functools.partial[Any]):
    """A block function that sees all of an axis of one chunk, even beside an argument as long that has several."""


def _whole_reaches(shape: tuple[int, ...]) -> tuple[Reach, ...]:
    return tuple(Reach(None, Cuts.whole(length)) for length in shape)


def _grids(nodes: Sequence[Node], halos: Halos) -> list[Grid]:
    """Return each input's chunks. Empty ones are dropped where blocks overlap: they would be all halo."""
    grids = [list(chunking.complete(node.grid, node.extents, node.dtype.itemsize)) for node in nodes]
    for grid, own in zip(grids, halos, strict=True):
        for axis, halo in enumerate(own):
            if halo.depth and grid[axis].edges is not None:
                grid[axis] = Cuts.of_sizes([size for size in grid[axis].sizes() if size])
    return list(map(tuple, grids))


def _pair_blocks(
    mapping: _MapCall, grid: Grid, halos: tuple[Halo, ...], leads: Mapping[int, tuple[int, Cuts]]
) -> list[tuple[Reach, Halo]]:
    """Return which blocks of one input go with the output's, and the halos that they really get."""
    pairs = []
    for source, cuts, halo in zip(range(-len(grid), 0), grid, halos, strict=True):
        reach, broadcasts = Reach(None, Cuts.whole(cuts.length)), False
        is_whole = isinstance(mapping.arguments.function, Unaligned) and cuts.cells == 1
        if source in leads and not (is_whole and leads[source][1].cells > 1):
            axis, lead = leads[source]
            reach, broadcasts = layout.follow(mapping.label, cuts, lead, axis), cuts.length == 1 != lead.length
        pairs.append((reach, halo if cuts.length and not broadcasts else Halo()))
    return pairs


def _trimmed_cuts(label: str, returned: Cuts, halo: Halo, blocks: Cuts) -> Cuts:
    if not halo.depth:
        return returned
    sizes = [size - sum(halo.margins(blocks, index)) for index, size in enumerate(returned.sizes())]
    if min(sizes) < 0:
        raise ShapeError(f"{label}: blocks of sizes {returned.sizes()} are too small to have their overlap trimmed.")
    return Cuts.of_sizes(sizes)


def _blockwise_node(*operands: Any) -> Node:
    """Return the Blockwise node for arrays of known shapes, which are followed by the boxed mapping."""
    *nodes, boxed = operands
    mapping: _MapCall = boxed.value
    mapped, label = mapping.arguments.mapped, mapping.label
    grids = _grids(nodes[:mapped], mapping.halos)
    leads = {
        source: (axis, layout.leader(grids, source))
        for axis, (source, _, _) in enumerate(mapping.axes)
        if source is not None
    }
    inputs = [_pair_blocks(mapping, grid, halos, leads) for grid, halos in zip(grids, mapping.halos, strict=True)]

    returned, trims = [], []
    for axis, (source, sizes, _) in enumerate(mapping.axes):
        halo, blocks = Halo(), None
        if source is not None:
            blocks = leads[source][1]
            # As in dask.array, the overlap that comes off is that of the first input with the most axes.
            ranked = sorted((pairs for pairs in inputs if len(pairs) >= -source), key=len, reverse=True)
            followers = (pairs[source][1] for pairs in ranked if pairs[source][0].axis is not None)
            halo = next(followers) if mapping.trim else Halo()
        returned.append(layout.returned_cuts(label, axis, sizes, blocks and halo.widened(blocks)))
        trims.append((halo, blocks or returned[-1]))

    seen = tuple(tuple(Reach(reach.axis, halo.widened(reach.cuts)) for reach, halo in pairs) for pairs in inputs)
    needed_trims = tuple(trims) if any(halo.depth for halo, _ in trims) else ()
    call = BlockCall(label, mapping.arguments, seen, tuple(returned), mapping.dtype, needed_trims)
    reaches = [tuple(halo.reach(reach) for reach, halo in pairs) for pairs in inputs]
    reaches += [_whole_reaches(node.extents) for node in nodes[mapped:]]
    nodes[:mapped] = [
        padded(node, tuple(halo for _, halo in pairs)) for node, pairs in zip(nodes, inputs, strict=False)
    ]
    grid = tuple(_trimmed_cuts(label, cuts, *trim) for cuts, trim in zip(returned, trims, strict=True))
    return Blockwise.intern(tuple(nodes), BlockwiseParams(label, Opaque(call), tuple(reaches), grid, mapping.dtype))


def _length_node(*operands: Any) -> Node:
    """Return a vector that holds the length of one axis of what `_blockwise_node` makes."""
    *arguments, axis = operands
    return build.full("map_blocks", (1,), _blockwise_node(*arguments).shape[axis], INDEX, arguments[0].device)


def _length(mapping: _MapCall, nodes: Sequence[Node], axis: int) -> Dim:
    """Return the length of one axis of the result, when some lengths of the inputs are not known yet."""
    source, sizes, _ = mapping.axes[axis]
    if source is None:
        return layout.returned_cuts(mapping.label, axis, sizes, None).length
    mapped = zip(nodes, mapping.halos, strict=False)
    along = [(node.shape[source], halos[source]) for node, halos in mapped if node.ndim >= -source]
    lengths = {length for length, _ in along} - {1} or {1}
    if sizes is None and len(lengths) == 1:
        return lengths.pop()
    if isinstance(sizes, tuple) and not (mapping.trim and any(halo.depth for _, halo in along)):
        return sum(sizes)
    # It depends on how many blocks there will be, so it is counted like the length of a selection.
    return dims.from_atom(Length(build.deferred(_length_node, nodes, (Opaque(mapping), axis), (1,), INDEX)))


def _inferred_dtype(label: str, arguments: Arguments, axes: tuple[OutputAxis, ...], nodes: Sequence[Node]) -> DType:
    def call(stand_ins: list[Block]) -> list[Any]:
        grids = [tuple(map(Cuts.whole, block.shape)) for block in stand_ins[: arguments.mapped]]
        returned = tuple(Cuts.whole(1) if source is None else layout.leader(grids, source) for source, _, _ in axes)
        seen = tuple(_whole_reaches(block.shape) for block in stand_ins)
        return [BlockCall(label, arguments, seen, returned, None)(stand_ins, (0,) * len(axes))]

    return infer_dtypes(label, "dtype", call, [(node.shape, node.dtype) for node in nodes])[0]


def _map(
    op: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    dtype: DTypeLike | None,
    meta: Any,
    name: str | None,
    reshaping: tuple[BlockSizes | None, Axes | None, Axes | None],
    overlap: tuple[Any, Any, bool] = (None, None, False),
) -> Array:
    own_name = function_name(op, function)
    label = f"{op}({name or own_name})"
    arguments, nodes = Arguments.split(label, function, args, kwargs)
    build.same_device(label, nodes)
    mapped, (depth, boundary, trim) = nodes[: arguments.mapped], overlap
    axes = layout.output_axes(label, max((node.shape for node in mapped), key=len, default=()), *reshaping)
    halos = parse_halos(mapped, depth, boundary)
    if dtype is None and meta is not None:
        dtype = dtype_of_meta(meta)
    given = _inferred_dtype(label, arguments, axes, nodes) if dtype is None else dtype
    mapping = _MapCall(label, arguments, axes, halos, bool(trim), declared_dtype(label, given))
    nodes = nodes or [build.constant(0, INDEX)]  # a node takes its device from an input
    if unknown := tuple(place for place, axis in enumerate(axes) if axis.ragged):
        if trim and any(halo.depth for own in halos for halo in own):
            raise ShapeError(f"{label}: the overlap cannot be cut off blocks of unknown sizes. Pass trim=False.")
        require_host(label, nodes)
        nodes = [implicit.with_lengths(label, node) for node in nodes]
        result = ragged(_blockwise_node(*nodes, Opaque(mapping)), unknown)
    elif all(dims.is_static(node.shape) for node in nodes):
        result = _blockwise_node(*nodes, Opaque(mapping))
    else:
        shape = tuple(_length(mapping, nodes, axis) for axis in range(len(axes)))
        result = build.deferred(_blockwise_node, nodes, (Opaque(mapping),), shape, mapping.dtype)
    return Array(arguments.in_byte_order(result, given, is_declared=dtype is not None))


def map_blocks(
    function: Callable[..., Any],
    /,
    *args: Any,
    dtype: DTypeLike | None = None,
    chunks: BlockSizes | None = None,
    drop_axis: Axes | None = None,
    new_axis: Axes | None = None,
    meta: Any = None,
    name: str | None = None,
    **kwargs: Any,
) -> Array:
    """Return the array whose chunks are `function` of the chunks of the lazy arrays among `args`.

    Parameters
    ----------
    function
        Called with copies of the blocks, which it may change, and with `block_id` and `block_info` if it has those
        parameters.
    *args, **kwargs
        Its arguments. Lazy arrays among `args` are cut alike, and those among `kwargs` are seen whole and read-only.
        A Delayed or a Future is computed first. Anything else is passed as it is.
    dtype, meta
        The result's dtype, or an array of it. Without either, the function is first tried on small arrays of ones.
        `str` stands for text of any width. Results of another dtype are cast, unless that changes a value by more
        than a float's rounding. Masked elements and units are refused.
    chunks
        The sizes of the returned blocks, if they differ from the input's. NaN marks sizes that depend on data: the
        results then wait in spill files, or on the workers, until all are made.
    drop_axis, new_axis
        The axes that the function removes, of which it sees the whole, and those that it adds.
    name
        What plans and errors call the function.

    Returns
    -------
    Array
        The results, laid out as the blocks were.

    Notes
    -----
    Along an axis where several arrays are equally long, all are cut like the first of those with the most chunks.
    Arrays of other lengths are paired block by block, or seen whole if they have one chunk. A dtype of `str` gives
    NumPy's StringDType, and `bytes` gives objects.

    Examples
    --------
    >>> import lazyops as xp
    >>> x = xp.arange(6, chunks=3)
    >>> xp.map_blocks(lambda block: block - block[0], x).compute()
    array([0, 1, 2, 0, 1, 2])
    >>> xp.map_blocks(lambda block: block[block % 2 == 0], x, chunks=(xp.nan,)).compute()
    array([0, 2, 4])
    """
    return _map(
        "map_blocks", function, args, kwargs, dtype=dtype, meta=meta, name=name, reshaping=(chunks, drop_axis, new_axis)
    )


def map_overlap(
    function: Callable[..., Any],
    /,
    *args: Any,
    depth: Any = None,
    boundary: Any = None,
    trim: bool = True,
    dtype: DTypeLike | None = None,
    chunks: BlockSizes | None = None,
    drop_axis: Axes | None = None,
    new_axis: Axes | None = None,
    meta: Any = None,
    name: str | None = None,
    align_arrays: bool = True,
    allow_rechunk: bool = True,
    **kwargs: Any,
) -> Array:
    """Like `map_blocks`, but each block comes with `depth` of its neighbours' elements on every side.

    Parameters
    ----------
    function, *args, dtype, chunks, drop_axis, new_axis, meta, name, **kwargs
        As for `map_blocks`.
    depth
        How many elements to add along each axis: one number, or a tuple or dict by axis. An axis's entry may be a pair
        (before, after). A list gives one of those for each array. It may be more than a chunk.
    boundary
        What lies past the array's edges: "none", "periodic", "reflect", "nearest" or a constant, given by axis and by
        array as `depth` is. With "none", the default, blocks at an edge get nothing on that side.
    trim
        Whether the overlap is cut off each result. Pass False if the function does that.
    align_arrays, allow_rechunk
        Accepted from callers of dask.array. They change nothing.

    Returns
    -------
    Array
        The results, laid out as the blocks were.

    Notes
    -----
    The chunks stay as they are, but for empty ones. `block_info` describes the blocks with their overlap, laid end to
    end.

    Examples
    --------
    >>> x = xp.arange(6, chunks=3)
    >>> xp.map_overlap(lambda block: np.roll(block, 1), x, depth=1, boundary="periodic").compute()
    array([5, 0, 1, 2, 3, 4])
    """
    function_name("map_overlap", function)
    if not any(is_lazy(argument) for argument in args):
        raise DTypeError("map_overlap: at least one positional argument must be a lazyops array.")
    reshaping, overlap = (chunks, drop_axis, new_axis), (depth, boundary, trim)
    return _map(
        "map_overlap", function, args, kwargs, dtype=dtype, meta=meta, name=name, reshaping=reshaping, overlap=overlap
    )
