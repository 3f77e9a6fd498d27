"""The operations of `lazyops.da.Array`: those of `lazyops.Array`, each with dask.array's to fall back on."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from dask.array.chunk_types import is_valid_chunk_type
from dask.array.core import Array as DaskArray

from lazyops.array_object.array import Array as StandardArray
from lazyops.array_object.indexers import Blocks, Points
from lazyops.array_object.methods import Methods
from lazyops.array_object.operands import are_operands
from lazyops.array_object.operators import Operators
from lazyops.da.array_class import Array
from lazyops.da.blocks import map_blocks
from lazyops.da.conventions import conventional, with_cuts_of_operands
from lazyops.da.dispatch import dispatched
from lazyops.da.fallback import UnknownOperand
from lazyops.da.standard import NAMESPACE
from lazyops.kinds.opaque.array import Boxed

_WRITERS = ("store", "to_zarr", "to_hdf5")
_CUT_ALIKE = (np.concatenate, np.histogram, np.ravel, np.reshape, np.stack, np.where)
_ON_THE_GRAPH = ("to_dask_array", "to_dask_dataframe", "to_delayed", "visualize", "copy")
"""Methods that serve an array of any chunks as they are."""


def _method(name: str, ours: Callable[..., Any] | None = None, theirs: Callable[..., Any] | None = None) -> Any:
    ours = ours or getattr(StandardArray, name)
    method = dispatched(ours, f"dask.array.Array.{name}", theirs, writes=name in _WRITERS)
    method.__module__, method.__name__, method.__qualname__ = Array.__module__, name, f"Array.{name}"
    return method


def _handles_itself(kind: Any) -> bool:
    """Return whether a type wraps lazy arrays, as those of pint and xarray do, so that an operation is left to it."""
    if not hasattr(kind, "__array_ufunc__") or issubclass(kind, (StandardArray, DaskArray)):
        return False
    return kind.__array_ufunc__ is None or not is_valid_chunk_type(kind)


def _binary(name: str) -> Any:
    standard = getattr(StandardArray, name)

    def ours(x: StandardArray, other: Any) -> Any:
        result = standard(x, other)
        if result is NotImplemented and not hasattr(other, "__array_priority__") and not hasattr(other, "dask"):
            raise UnknownOperand(f"{name.strip('_')}: lazyops takes no operand of type {type(other).__name__}.")
        return result

    either = _method(name, ours if "matmul" in name else with_cuts_of_operands(ours))

    def method(x: Array, other: Any, /) -> Any:
        return NotImplemented if _handles_itself(type(other)) else either(x, other)

    method.__module__, method.__name__, method.__qualname__ = either.__module__, name, either.__qualname__
    return method


def _array_ufunc(x: Array, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
    if any(_handles_itself(type(value)) for value in (*inputs, *keywords.get("out", ()))):
        return NotImplemented
    target, *others = keywords.get("out", (None,))
    if isinstance(target, Array) and isinstance(target._kind, Boxed) and not others and len(keywords) == 1:
        result = _call_ufunc(x, ufunc, method, *inputs)
        if isinstance(getattr(result, "_kind", None), Boxed) and result.shape == target.shape:
            target._hold(result.astype(target.dtype, casting="same_kind")._held)
            return target
    return _call_ufunc(x, ufunc, method, *inputs, **keywords)


def _ufunc_on_lazyops(x: StandardArray, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
    call: Callable[..., Any] = functools.partial(x.__array_ufunc__, ufunc, method)
    if method == "__call__" and not ufunc.signature:
        call = with_cuts_of_operands(call)
    result = call(*inputs, **keywords)
    if result is NotImplemented:
        raise UnknownOperand(f"{ufunc.__name__}: an operand is neither an array nor a scalar.")
    return result


_call_ufunc = _method("__array_ufunc__", _ufunc_on_lazyops)


def _array_function(x: Array, function: Any, types: Collection[type], args: Any, kwargs: Any, /) -> Any:
    if not all(issubclass(kind, (StandardArray, DaskArray)) or is_valid_chunk_type(kind) for kind in types):
        return NotImplemented

    @functools.wraps(function, (), ())  # The rules of kinds read its signature.
    def call(*args: Any, **kwargs: Any) -> Any:
        return StandardArray.__array_function__(x, function, (), args, kwargs)

    def theirs(*args: Any, **kwargs: Any) -> Any:
        return x._as_dask().__array_function__(function, (), args, kwargs)

    ours = conventional(function.__name__, call) if function in _CUT_ALIKE else call
    return dispatched(ours, f"{function.__module__}.{function.__name__}", theirs)(*args, **kwargs)


def _elemwise(x: Array, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Serve dask.array's ufuncs, which ask an operand to apply the function of NumPy's that they stand for."""
    return _call_elementwise(function, *args, **kwargs)


def _elementwise_on_lazyops(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not are_operands(*(value for value in args if value is not None)):
        raise UnknownOperand("an operand is neither an array nor a scalar.")
    return with_cuts_of_operands(function)(*args, **kwargs)


_call_elementwise = dispatched(_elementwise_on_lazyops, "dask.array.core.elemwise")


def _indexer(name: str) -> Any:
    def index(x: Any, key: Any) -> Any:
        return getattr(x, name)[key]

    either = _method(name, index, index)
    return lambda indexer, key: either(indexer.array, key)


class _Blocks(Blocks[Array]):
    __getitem__ = _indexer("blocks")


class _Points(Points[Array]):
    __getitem__ = _indexer("vindex")


_map_blocks = conventional("map_blocks", map_blocks)


def _operations() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in {**vars(Operators), **vars(Methods)}.items():
        is_private = name.startswith("_") and not name.startswith("__")
        if inspect.isfunction(value) and not is_private and name not in _ON_THE_GRAPH:
            is_binary = name.startswith("__") and value.__code__.co_argcount == 2
            found[name] = _binary(name) if is_binary else _method(name)
    found |= {name: _binary(name) for name in ("__matmul__", "__rmatmul__")}
    found |= {name: _method(name) for name in ("__setitem__", "to_device")}
    for name in ("__getitem__", "flatten", "ravel", "rechunk", "reshape"):
        found[name] = _method(name, conventional(name, getattr(StandardArray, name)))
    found["map_blocks"] = _method(
        "map_blocks", lambda self, function, /, *args, **kwargs: _map_blocks(function, self, *args, **kwargs)
    )
    found["map_blocks"].__doc__ = StandardArray.map_blocks.__doc__
    # Augmented assignment is the plain operator, as for any class without a form of its own.
    found |= {f"__i{name[2:]}": found[name] for name in found if hasattr(StandardArray, f"__i{name[2:]}")}
    for name in ("T", "mT", "real", "imag"):
        read = operator.attrgetter(name)
        found[name] = property(_method(name, read, read), doc=getattr(StandardArray, name).__doc__)
    return found | {
        "A": property(lambda x: x, doc="The array itself."),
        "blocks": property(_Blocks, doc=StandardArray.blocks.__doc__),
        "partitions": property(_Blocks, doc=StandardArray.partitions.__doc__),
        "vindex": property(_Points, doc=StandardArray.vindex.__doc__),
        "_elemwise": _elemwise,
        "__array_ufunc__": _array_ufunc,
        "__array_function__": _array_function,
        "__array_namespace__": _namespace,
    }


def _namespace(x: Array, /, *, api_version: str | None = None) -> Any:
    StandardArray.__array_namespace__(x, api_version=api_version)
    return NAMESPACE


for _name, _operation in _operations().items():
    setattr(Array, _name, _operation)
