"""An array of some kind as `lazyops.da.Array` holds it, in place of one of dask.array's."""

from __future__ import annotations

import html
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from dask.array.core import Array as DaskArray

from lazyops import driver
from lazyops.array_object import implicit
from lazyops.array_object.array import Array as StandardArray
from lazyops.interop.dask import collection
from lazyops.interop.dask.arrays import to_dask
from lazyops.kinds.base import Kind
from lazyops_scheduler.program import DType


def _property_of_outline(name: str) -> Any:
    return property(lambda held: getattr(held.counted(implicit.allowed()).outline, name))


def _method_of_dask_array(name: str) -> Any:
    return lambda held: getattr(held.as_dask, name)()


def _scalar_conversion(convert: Callable[[Any], Any]) -> Any:
    def method(held: HeldKind) -> Any:
        return convert(held.kind.from_computed(implicit.values(convert.__name__, held.kind.parts)))

    return method


def _finalize(values: Any, packed: DType, unpack: Callable[..., Any]) -> Any:
    """Return an array's value, given its chunks, or all of it packed."""
    value = collection.finalize(values)
    value = unpack(np.asarray(value)) if getattr(value, "dtype", None) == packed else value
    return value if value.ndim else value[()]


def _rebuild(values: Mapping[Any, Any], held: HeldKind, **keywords: Any) -> Any:
    if collection.name(held.kind.packed, False) in values:
        return held.kind.with_packed(collection.rebuild(values, held.kind.packed, False, **keywords)._node)
    rebuild, arguments = held.as_dask.__dask_postpersist__()
    return rebuild(values, *arguments, **keywords)


class HeldKind:
    """Answers what a dask array would be asked of itself. Graphs that are built on it get chunks of the kind."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def counted(self, allowed: bool = True) -> Kind:
        """Return the array, having counted any lengths that depend on data if that is allowed."""
        if allowed and implicit.depends_on_data(self.kind.outline.symbolic_shape):
            self.kind = self.kind.with_packed(driver.counted(self.kind.packed))
        return self.kind

    @cached_property
    def as_dask(self) -> Any:
        """The array as one of dask.array's own class."""
        chunks, kind = self.chunks, self.kind
        return to_dask(StandardArray(kind.packed)).map_blocks(kind.unpack, chunks=chunks, meta=kind.meta)

    shape, size, nbytes, chunks, chunksize, numblocks, npartitions = map(
        _property_of_outline, ["shape", "size", "nbytes", "chunks", "chunksize", "numblocks", "npartitions"]
    )
    dtype = property(lambda held: held.kind.outline.dtype)
    ndim = property(lambda held: held.kind.outline.ndim)
    itemsize = property(lambda held: held.kind.outline.itemsize)
    _meta = property(lambda held: held.kind.meta)

    __bool__, __int__, __float__, __complex__ = map(_scalar_conversion, [bool, int, float, complex])

    def __index__(self) -> int:
        return StandardArray(self.kind.plain()).__index__()

    def __len__(self) -> int:
        return len(self.counted(implicit.allowed()).outline)

    def __repr__(self) -> str:
        name = self.kind.name if isinstance(self.kind.meta, np.ndarray) else type(self.kind.meta).__name__
        return f"{repr(self.kind.outline).removesuffix('>')}, {name}>"

    def _repr_html_(self) -> str:
        if not isinstance(self.kind.meta, np.ndarray):  # The drawing would tell the size of dense chunks.
            return f"<pre>{html.escape(f'{self!r} of {type(self.kind.meta).__module__}')}</pre>"
        return f"{self.kind.outline._repr_html_()}<p>{self.kind.name}</p>"

    __dask_graph__, __dask_keys__, __dask_layers__ = map(
        _method_of_dask_array, ["__dask_graph__", "__dask_keys__", "__dask_layers__"]
    )
    __dask_optimize__ = staticmethod(DaskArray.__dask_optimize__)

    def __dask_tokenize__(self) -> Any:
        return self.as_dask.name

    def __dask_postcompute__(self) -> tuple[Any, tuple[Any, ...]]:
        return _finalize, (self.kind.packed.dtype, self.kind.unpack)

    def __dask_postpersist__(self) -> tuple[Any, tuple[Any, ...]]:
        return _rebuild, (self,)

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldKind, (self.kind,)
