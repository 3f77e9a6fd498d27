"""`apply_gufunc`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from lazyops.api.mapping.calls import Arguments
from lazyops.api.mapping.futures import is_pending
from lazyops.api.mapping.inference import declared_dtype, dtype_of_meta, function_name, infer_dtypes
from lazyops.array_object.array import Array
from lazyops.array_object.operands import are_operands, in_memory, is_lazy, node_of
from lazyops.ir.dims import Dim, Shape
from lazyops.ir.errors import AxisError, DeviceError, DTypeError, ShapeError
from lazyops.ir.node import CPU, Node
from lazyops.ir.view import unpermute
from lazyops.primitives import build
from lazyops.primitives.apply import UserFunction
from lazyops_scheduler.program import Block, DType

Cores = list[tuple[str, ...]]
"""The names of the core axes of each argument or result."""

_CORE = r"\((?:\w+(?:,\w+)*,?)?\)"
_SIGNATURE = re.compile(rf"({_CORE}(?:,{_CORE})*)->({_CORE}(?:,{_CORE})*)")


@dataclass(frozen=True, eq=False)
class _LoopCall(UserFunction):
    """The function of an Apply node."""

    keys: tuple[tuple[Any, ...], ...]
    """For each input, the index that undoes its broadcasting, so that the function sees the axes that it was given."""
    vectorized_as: str | None
    arguments: Arguments
    dtypes: tuple[DType, ...] | None = None
    copies_inputs: ClassVar[bool] = True
    """Tells the operator to allow memory for that."""

    def __call__(self, *chunks: Block) -> Any:
        positional, keywords = self.arguments.filled([chunk[key] for chunk, key in zip(chunks, self.keys, strict=True)])
        function = functools.partial(self.arguments.function, **keywords)
        if self.vectorized_as is None:
            return function(*positional)
        # NumPy drops the width or the unit of a dtype in otypes, so it would cut text to one character.
        held = self.dtypes and [object if dtype.kind in "SUTmM" else dtype for dtype in self.dtypes]
        made = np.vectorize(function, signature=self.vectorized_as, otypes=held)(*positional)
        if self.dtypes is None:
            return made
        uncut = [dtype.kind if dtype.kind in "SU" else dtype for dtype in self.dtypes]
        return tuple(map(np.asarray, made if isinstance(made, tuple) else (made,), uncut))


def _operand(label: str, value: Any, core: tuple[str, ...]) -> Any:
    """Return an argument as a lazy array, unless it is an object that the function should get as it is."""
    if is_pending(value):
        if core:
            raise DTypeError(f"{label}: a Delayed or a Future has no known shape for the core axes {core}.")
        return value
    if are_operands(value):
        return Array(node_of(label, value))
    return Array(node_of(label, in_memory(label, value))) if core or hasattr(value, "__array__") else value


def parse_signature(label: str, signature: str) -> tuple[Cores, Cores]:
    """Return the core axes of the arguments and of the results."""
    match = _SIGNATURE.fullmatch("".join(signature.split())) if isinstance(signature, str) else None
    if match is None:
        raise ValueError(f"{label}: {signature!r} is not a signature such as '(i,j),(j)->(i)'.")
    inputs, outputs = ([tuple(re.findall(r"\w+", core)) for core in re.findall(_CORE, side)] for side in match.groups())
    return inputs, outputs


def _core_axes(label: str, inputs: Cores, outputs: Cores, axes: Any, axis: int | None, keepdims: bool) -> list[Any]:
    """Return where the core axes are in each input and then each output. Axes that `keepdims` keeps count as core."""
    first = next((core for core in inputs if core), ())
    if axes is not None and axis is not None:
        raise ValueError(f"{label}: give axis or axes, not both.")
    if keepdims and (any(outputs) or any(core and len(core) != len(first) for core in inputs)):
        raise ValueError(f"{label}: keepdims needs inputs with equally many core axes, and outputs with none.")
    cores = inputs + ([first] * len(outputs) if keepdims else outputs)
    if axis is not None:
        if any(core and (core != first or len(core) > 1) for core in cores):
            raise ValueError(f"{label}: axis needs a signature with a single core axis. Use axes.")
        return [(axis,) * len(core) for core in cores]
    if axes is None:
        return [tuple(range(-len(core), 0)) for core in cores]
    if not isinstance(axes, (list, tuple)):
        raise DTypeError(f"{label}: axes must be a list with an entry for each argument, not {axes!r}.")
    places = [tuple(entry) if isinstance(entry, (tuple, list)) else (entry,) for entry in axes]
    if not any(outputs) and len(places) >= len(inputs) and not any(places[len(inputs) :]):
        kept = next((entry for entry in places if entry), ()) if keepdims else ()
        places[len(inputs) :] = [kept] * len(outputs)
    if list(map(len, places)) != list(map(len, cores)):
        raise AxisError(f"{label}: axes={axes} must place {list(map(len, cores))} core axes, argument by argument.")
    return places


def _cores_last(label: str, node: Node, places: Sequence[int]) -> Node:
    if node.ndim < len(places):
        raise ShapeError(f"{label}: the signature needs {len(places)} axes of an argument of shape {node.shape}.")
    core = build.normalize_axes(label, places, node.shape)
    return build.permute(node, [*(axis for axis in range(node.ndim) if axis not in core), *core])


def _cores_placed(label: str, node: Node, places: Sequence[int]) -> Node:
    core = build.normalize_axes(label, places, node.shape)
    destinations = [*(axis for axis in range(node.ndim) if axis not in core), *core]
    return unpermute(node, destinations)


def _core_lengths(
    label: str, nodes: Sequence[Node], inputs: Cores, outputs: Cores, sizes: Mapping[str, Dim]
) -> tuple[list[Node], list[Shape]]:
    """Return the inputs, on condition that axes of one name are equally long, and the core shape of each output."""
    lengths: dict[str, Dim] = {name: int(name) for core in inputs + outputs for name in core if name.isdecimal()}
    message = "{}: the core axes {} of an argument have lengths {}, where the signature needs {}."
    checked = []
    for node, core in zip(nodes, inputs, strict=True):
        loop, own = node.shape[: node.ndim - len(core)], node.shape[node.ndim - len(core) :]
        wanted = tuple(lengths.setdefault(name, length) for name, length in zip(core, own, strict=True))
        checked.append(build.conform(node, loop + wanted, message, label, core, own, wanted))
    lengths.update(zip(sizes, build.normalize_shape(label, list(sizes.values())), strict=True))
    if missing := sorted({name for core in outputs for name in core} - set(lengths)):
        raise ShapeError(f"{label}: no input has the core axes {missing}. Give their lengths in output_sizes.")
    return checked, [tuple(lengths[name] for name in core) for core in outputs]


def _unbroadcast(node: Node, core: int, rank: int) -> tuple[Any, ...]:
    """Return the index that gives a block, broadcast over `rank` loop axes, the axes of its argument again."""
    loop = node.shape[: node.ndim - core]
    return (*[0] * (rank - len(loop)), *(slice(1) if length == 1 else slice(None) for length in loop), ...)


def _dtypes(label: str, given: Any, count: int, call: _LoopCall, nodes: Sequence[Node]) -> Sequence[Any]:
    if given is None:
        trial = replace(call, keys=((...,),) * len(nodes))

        def results(stand_ins: list[Block]) -> Sequence[Any]:
            returned = trial(*stand_ins)
            return returned if isinstance(returned, (tuple, list) if count > 1 else tuple) else (returned,)

        given = infer_dtypes(label, "output_dtypes", results, [(node.shape, node.dtype) for node in nodes])
    listed = given if isinstance(given, (tuple, list)) else (given,)
    if len(listed) != count:
        raise DTypeError(f"{label}: the signature has {count} outputs, and there are dtypes for {len(listed)}.")
    return listed


def apply_gufunc(
    function: Callable[..., Any],
    signature: str,
    /,
    *args: Any,
    axes: Sequence[int | Sequence[int]] | None = None,
    axis: int | None = None,
    keepdims: bool = False,
    output_dtypes: Any = None,
    output_sizes: Mapping[str, Dim] | None = None,
    vectorize: bool | None = None,
    allow_rechunk: bool = True,
    meta: Any = None,
    **kwargs: Any,
) -> Any:
    """Return the array, or tuple of arrays, that a generalised ufunc with this signature makes of `args`.

    Parameters
    ----------
    function
        Sees the core axes whole and last, and any part of the other axes, in copies that it may change.
    signature
        The core axes of each argument and result, as in "(i,j),(j)->(i)".
    *args, **kwargs
        Its arguments. A Delayed or a Future is computed first, and None or any other object that is no array is passed
        as it is.
    axes, axis, keepdims
        Where the core axes are, as for NumPy's generalised ufuncs.
    output_dtypes, meta
        The results' dtypes, or arrays of them, as for `map_blocks`.
    output_sizes
        The lengths of core axes that no argument has.
    vectorize
        Whether to loop over the other axes, so that the function sees the core axes alone.
    allow_rechunk
        Accepted from callers of dask.array. It changes nothing.

    Returns
    -------
    Array or tuple of Array
        Chunked as the arguments are.

    Examples
    --------
    >>> import lazyops as xp, numpy as np
    >>> xp.apply_gufunc(np.ptp, "(i)->()", xp.asarray([[1, 5], [2, 3]]), vectorize=True).compute()
    array([4, 1])
    """
    label = f"apply_gufunc({function_name('apply_gufunc', function)})"
    inputs, outputs = parse_signature(label, signature)
    if len(args) != len(inputs):
        raise DTypeError(f"{label}: the signature {signature!r} takes {len(inputs)} arrays, not {len(args)}.")
    if lazy := [key for key, value in kwargs.items() if is_lazy(value)]:
        raise DTypeError(f"{label}: the lazy arrays {lazy} must be positional arguments, listed in the signature.")
    places = _core_axes(label, inputs, outputs, axes, axis, keepdims)
    operands = [_operand(label, value, core) for value, core in zip(args, inputs, strict=True)]
    arguments, nodes = Arguments.split(label, function, operands, kwargs)
    if not arguments.mapped:
        raise DTypeError(f"{label}: at least one argument must be an array.")
    gaps = [gap if isinstance(gap, int) else None for gap in arguments.gaps]
    nodes = [
        _cores_last(label, node, () if gap is None else places[gap]) for node, gap in zip(nodes, gaps, strict=True)
    ]
    inputs = [() if gap is None else inputs[gap] for gap in gaps]
    if vectorize and nodes[0].device != CPU:
        raise DeviceError(f"{label}: vectorize loops on the host, and the arrays are on {nodes[0].device}.")
    nodes, shapes = _core_lengths(label, nodes, inputs, outputs, output_sizes or {})

    cores = list(map(len, inputs))
    rank = max(node.ndim - core for node, core in zip(nodes, cores, strict=True))
    keys = tuple(_unbroadcast(node, core, rank) for node, core in zip(nodes, cores, strict=True))
    call = _LoopCall(keys, "".join(signature.split()) if vectorize else None, arguments)
    if output_dtypes is None and meta is not None:
        output_dtypes = [dtype_of_meta(one) for one in (meta if isinstance(meta, (tuple, list)) else (meta,))]
    given = _dtypes(label, output_dtypes, len(outputs), call, nodes)
    dtypes = tuple(declared_dtype(label, dtype) for dtype in given)

    results = []
    picks = build.apply(label, replace(call, dtypes=dtypes), nodes, cores, list(zip(shapes, dtypes, strict=True)))
    for pick, own, dtype in zip(picks, places[len(args) :], given, strict=True):
        kept = build.index(pick, (..., *[None] * len(own))) if keepdims else pick
        placed = _cores_placed(label, kept, own)
        results.append(Array(arguments.in_byte_order(placed, dtype, is_declared=output_dtypes is not None)))
    return results[0] if len(results) == 1 else tuple(results)
