"""A user's function that takes or returns opaque chunks.

The call is first made for the arrays' outlines, which settles its chunks. The boxes then take the outlines' place.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from dask.utils import has_keyword

from lazyops.api.chunkwise.reductions import with_dtype_keyword
from lazyops.api.mapping.blocks import map_blocks
from lazyops.api.mapping.futures import is_pending
from lazyops.api.mapping.inference import dtype_of_meta
from lazyops.api.numpy.arguments import axes_of
from lazyops.array_object.array import Array
from lazyops.ir.node import Node
from lazyops.kinds.base import Call, Kind, NoRule, Rule
from lazyops.kinds.opaque.array import Boxed, MayChangeChunks, Operand, plain_operand, to_boxed, to_plain
from lazyops.kinds.opaque.boxes import is_data_frame
from lazyops.primitives.blockwise import Blockwise
from lazyops_scheduler.quiet import ignoring

_LAYOUT = ("chunks", "drop_axis", "new_axis")


def _outline(value: Any) -> Any:
    if isinstance(value, Kind) and not isinstance(value, Boxed):
        raise NoRule(f"lazyops has no function of both {value.name} and {Boxed.name} chunks.")
    return value.outline if isinstance(value, Boxed) else value


def _example(value: Any) -> Any:
    if isinstance(value, Boxed):
        return value.meta.copy()
    return np.empty((0,) * value.ndim, value.dtype) if isinstance(value, Array) else value


def _tried(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return what a function makes of empty chunks, which is how dask.array finds a `meta`."""
    extra = {"computing_meta": True} if has_keyword(function, "computing_meta") else {}
    try:
        with np.errstate(all="ignore"), ignoring(Warning):
            return function(*map(_example, args), **{key: _example(x) for key, x in kwargs.items()}, **extra)
    except Exception as error:
        raise NoRule(f"the function failed on empty chunks ({type(error).__name__}: {error}). Pass meta=.") from error


def _with_boxes(node: Node, arrays: Sequence[Any], meta: Any) -> Boxed | Array:
    """Return a call that was made for outlines, on the lazy `arrays` themselves. Its result has chunks like `meta`."""
    if type(node) is not Blockwise:
        raise NoRule("lazyops needs known sizes and this machine's byte order for a function of sparse chunks.")
    label, params = node.label, node.params
    operands = [
        Operand(x, reaches) if isinstance(x, Boxed) else plain_operand(own, *reaches)
        for x, own, reaches in zip(arrays, node.inputs, params.reaches, strict=False)
    ]
    function = MayChangeChunks(params.function.value)
    if Boxed.has_chunks_of(type(meta)):
        return to_boxed(label, function, operands, params.grid, meta, node.dtype)
    if type(meta) is not np.ndarray and not isinstance(meta, np.generic):
        raise NoRule(f"{label}: lazyops does not make {type(meta).__name__} chunks of sparse ones.")
    return to_plain(label, function, operands, params.grid, node.dtype)


def _mapped(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], meta: Any, dtype: Any, **layout: Any
) -> Boxed | Array:
    meta = _tried(function, args, kwargs) if meta is None else _example(meta)
    if isinstance(meta, type):
        raise NoRule("map_blocks: for sparse chunks, lazyops needs an array as meta, and not its type.")
    if dtype is None:
        dtype = meta.to_numpy().dtype if is_data_frame(type(meta)) else dtype_of_meta(meta)
    if Boxed.has_chunks_of(type(meta)) and getattr(meta, "dtype", dtype) != dtype:
        meta = meta.astype(dtype)
    given = [*args, *kwargs.values()]
    arrays = [*(x for x in given if isinstance(x, (Boxed, Array))), *filter(is_pending, given)]
    outlines = {key: _outline(value) for key, value in kwargs.items()}
    return _with_boxes(
        map_blocks(function, *map(_outline, args), dtype=dtype, **layout, **outlines)._node, arrays, meta
    )


def _map_blocks(call: Call) -> Boxed | Array:
    kwargs, args = dict(call.kwargs), list(call.args)
    is_method = bool(args) and isinstance(args[0], (Kind, Array))
    function = kwargs.pop("func") if "func" in kwargs else args.pop(1 if is_method else 0)
    layout = {key: kwargs.pop(key, None) for key in (*_LAYOUT, "meta", "dtype")}
    name, token, _ = (kwargs.pop(key, None) for key in ("name", "token", "enforce_ndim"))
    return _mapped(function, args, kwargs, name=name or token, **layout)


def _reduced_at_once(first: Any, last: Any, axes: tuple[int, ...], chunk: Any) -> Any:
    return last(first(chunk, axis=axes, keepdims=True), axis=axes, keepdims=False)


def _reduction(call: Call) -> Boxed | Array:
    """Serve a reduction whose `meta` says that its result is dense."""
    given = call.named()
    x, meta, dtype = given["x"], given.get("meta"), given.get("dtype")
    is_usual = given.get("weights") is None and given.get("output_size", 1) == 1 and given.get("concatenate", True)
    if not (isinstance(x, Boxed) and type(meta) is np.ndarray and is_usual and dtype is not None):
        raise NoRule("reduction: lazyops reduces sparse chunks only without weights, and to a dense meta.")
    axes, keepdims = axes_of("reduction", given.get("axis"), x.outline), given.get("keepdims", False)
    if all(x.grid[axis].cells == 1 for axis in axes) and not keepdims:
        first, last = (with_dtype_keyword(given[name], dtype) for name in ("chunk", "aggregate"))
        function = functools.partial(_reduced_at_once, first, last, axes)
        return _mapped(function, [x], {}, meta, dtype, drop_axis=axes, name=given.get("name") or "reduction")
    # Build the tree for the outline. Then give its first step the boxes, and rebuild the later steps on that.
    steps_down = [call.plain(**{**given, "x": x.outline})._node]
    while steps_down[-1].inputs:
        steps_down.append(steps_down[-1].inputs[0])
    place = max(place for place, step in enumerate(steps_down) if type(step) is Blockwise)
    partials = _with_boxes(steps_down[place], [x], meta)
    assert isinstance(partials, Array)
    node = partials._node
    for step in reversed(steps_down[:place]):
        node = type(step).intern((node, *step.inputs[1:]), step.params)
    return Array(node)


RULES: dict[str, Rule] = {"map_blocks": _map_blocks, "reduction": _reduction}
