"""The array of `lazyops.da`: what it is made of, and what it tells of itself. `methods` adds its operations."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from dask.array.core import Array as DaskArray
from dask.base import DaskMethodsMixin

from lazyops import driver
from lazyops.array_object.array import Array as StandardArray
from lazyops.da.chunk_kinds import require_plain_meta
from lazyops.da.held_kinds import HeldKind
from lazyops.da.stored_graph import with_stored_chunks
from lazyops.driver import RunOptions
from lazyops.interop.dask.arrays import from_dask, to_dask
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.node import Node
from lazyops.kinds.base import Kind
from lazyops.primitives.byte_order import ordered_dtype
from lazyops_scheduler.program import Block, DType


def _delegated_property(name: str) -> Any:
    """Return a property that is dask.array's for an array that holds a graph, and otherwise ours."""
    ours = getattr(StandardArray, name)
    return property(lambda x: ours.fget(x) if x._held is None else getattr(x._held, name), ours.fset, doc=ours.__doc__)


def _delegated_method(name: str) -> Any:
    """Return a method that is dask.array's for an array that holds a graph, and otherwise ours."""
    ours = getattr(StandardArray, name)

    @functools.wraps(ours)
    def method(x: Array) -> Any:
        return ours(x) if x._held is None else getattr(x._held, name)()

    return method


def _graph_property(name: str, read: Callable[[Array], Any], doc: str | None = None) -> Any:
    """Return a property that dask.array's code may also assign to, after which the array holds that graph."""

    def assign(x: Array, value: Any) -> None:
        changed = copy.copy(x._as_dask())
        setattr(changed, name, value)
        x._hold(changed)

    return property(read, assign, doc=doc)


def _as_computed(dtype: DType, values: Block) -> Any:
    """Return values as dask.array would: in the byte order of their source, and a scalar for no axes."""
    values = values if dtype.isnative else values.astype(dtype)
    return values if values.ndim else values[()]


def _finalize(values: Any, dtype: DType, finalize: Callable[..., Block], *arguments: Any) -> Any:
    return _as_computed(dtype, finalize(values, *arguments))


def _rebuild(graph: Any, rebuild: Callable[..., Any], *arguments: Any, **keywords: Any) -> Array:
    return Array(rebuild(graph, *arguments, **keywords))


class Repeat(NamedTuple):
    """The calls that made an array, from a block function or a graph of dask.array's on."""

    on_dask: Callable[[Exception], Array]
    """Makes them again on dask.array's code, given the reason."""
    steps: int


_BASES = (DaskArray, StandardArray)


class _PassesForDaskArray(type):
    """Makes a package that chooses its code by an array's type choose that for dask.array's."""

    # `singledispatch` goes by the order of the bases, and would prefer code for any array of the standard. So
    # dask.array's class is the first base, while attributes are still looked for in ours first.
    def __new__(cls, name: str, bases: tuple[type, ...], *rest: Any) -> _PassesForDaskArray:
        return super().__new__(cls, name, _BASES if bases == _BASES[::-1] else bases, *rest)

    def mro(cls) -> list[type]:
        return [cls, *StandardArray.__mro__[:-1], *DaskArray.__mro__] if cls.__bases__ == _BASES else super().mro()

    # These serve a table of exact types, such as that of anndata's writers.
    def __eq__(cls, other: object) -> bool:
        return cls is other or (other is DaskArray and cls.__bases__ == _BASES)

    def __hash__(cls) -> int:
        return type.__hash__(DaskArray if cls.__bases__ == _BASES else cls)


class Array(StandardArray, DaskArray, metaclass=_PassesForDaskArray):  # type: ignore[misc, override]
    """A lazy array that is also one of dask.array's, and behaves as those do.

    `x += y` binds the name to a new array, a computed scalar is NumPy's, and the dtype keeps its byte order.
    `Array(x)` converts any lazy array, and `Array(graph, name, chunks, dtype)` takes a graph that was made by hand.
    """

    _has_chunk_keys = True
    _expression: Node | None = None
    _held: Any = None
    """The dask array that this is, if dask.array's code made it, or a `HeldKind`. It becomes a node only on demand."""
    _exported: Any = None
    """The dask array that was made of the expression."""
    _repeat: Repeat | None = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        return object.__new__(cls)

    def __init__(self, dask: Any, *arguments: Any, **keywords: Any) -> None:
        if isinstance(dask, Node):
            self._expression = dask
        elif arguments or keywords:
            self._held = DaskArray(dask, *arguments, **keywords)
        elif isinstance(dask, Array):
            self._expression, self._held, self._exported = dask._expression, dask._held, dask._exported
            self._repeat = dask._repeat
        elif isinstance(dask, (Kind, HeldKind)):
            self._held = HeldKind(dask) if isinstance(dask, Kind) else dask
        elif isinstance(dask, StandardArray):
            self._expression = dask._node
        elif isinstance(dask, DaskArray):
            self._held = copy.copy(dask)  # Assigning to a dask array changes it in place.
        else:
            raise TypeError(f"Array: expected a lazy array, or a graph, a name and chunks, not {type(dask).__name__}.")

    @property
    def _kind(self) -> Kind | None:
        return self._held.kind if isinstance(self._held, HeldKind) else None

    @property
    def _node(self) -> Node:
        if self._expression is None and self._kind is not None:
            self._expression = self._kind.plain()
        if self._expression is None:
            require_plain_meta(self._held._meta)
            self._expression = from_dask(self._held)._node
        return self._expression

    @_node.setter
    def _node(self, node: Node) -> None:
        if node is not self._expression:
            self._expression, self._held, self._exported, self._repeat = node, None, None, None

    def _hold(self, array: Any) -> None:
        self._expression, self._held, self._exported, self._repeat = None, array, None, None

    def _as_dask(self) -> Any:
        """Return this as an array of dask.array's own class, which the caller must not change."""
        if self._held is not None:
            return self._held if self._kind is None else self._held.as_dask
        if self._exported is None:
            self._exported = to_dask(StandardArray(self._node)).astype(self.dtype)
        return self._exported

    @property
    def dtype(self) -> DType:
        """The data type, in the byte order of the array's source."""
        if self._held is not None:
            return self._held.dtype  # type: ignore[no-any-return]
        ordered = ordered_dtype(self._node)
        return self._node.dtype if ordered is None else ordered

    @property
    def device(self) -> Any:
        """The device on which the array is computed."""
        if self._held is None or hasattr(self._meta, "__cuda_array_interface__"):
            return super().device
        return "cpu"

    shape = _delegated_property("shape")
    ndim = _delegated_property("ndim")
    size = _delegated_property("size")
    nbytes = _delegated_property("nbytes")
    itemsize = _delegated_property("itemsize")
    chunks = _delegated_property("chunks")
    chunksize = _delegated_property("chunksize")
    numblocks = _delegated_property("numblocks")
    npartitions = _delegated_property("npartitions")

    def _empty_chunk(self) -> Any:
        return super()._meta.astype(self.dtype, copy=False) if self._held is None else self._held._meta

    def _graph(self) -> Any:
        is_ours = self._held is None or self._kind is not None
        return with_stored_chunks(self.__dask_graph__(), self) if is_ours else self._held.dask

    dask = _graph_property("dask", _graph, "The graph, which has a task for each chunk.")
    name = _graph_property("name", lambda x: x.__dask_layers__()[0], "The name in the keys of the chunks' tasks.")
    _name = _graph_property("_name", lambda x: x.name)
    _chunks = _graph_property("_chunks", lambda x: x.chunks)
    _meta = _graph_property("_meta", _empty_chunk)
    _key_array = _graph_property("_key_array", lambda x: np.array(x.__dask_keys__(), object))

    __len__ = _delegated_method("__len__")
    __bool__ = _delegated_method("__bool__")
    __int__ = _delegated_method("__int__")
    __index__ = _delegated_method("__index__")
    __float__ = _delegated_method("__float__")
    __complex__ = _delegated_method("__complex__")
    __repr__ = _delegated_method("__repr__")
    _repr_html_ = _delegated_method("_repr_html_")
    __dask_graph__ = _delegated_method("__dask_graph__")
    __dask_keys__: Any = _delegated_method("__dask_keys__")
    __dask_layers__: Any = _delegated_method("__dask_layers__")
    __dask_tokenize__ = _delegated_method("__dask_tokenize__")

    def __dask_postcompute__(self) -> tuple[Any, tuple[Any, ...]]:
        if self._held is not None:
            return self._held.__dask_postcompute__()  # type: ignore[no-any-return]
        finalize, arguments = super().__dask_postcompute__()
        return _finalize, (self.dtype, finalize, *arguments)

    def __dask_postpersist__(self) -> tuple[Any, tuple[Any, ...]]:
        owner: Any = super() if self._held is None else self._held
        rebuild, arguments = owner.__dask_postpersist__()
        return _rebuild, (rebuild, *arguments)

    __dask_optimize__ = _delegated_property("__dask_optimize__")

    def _runs_directly(self, keywords: dict[str, Any]) -> bool:
        """Return whether the driver can take a run as it is. Any other keyword is for one of Dask's schedulers."""
        is_ours = self._held is None or self._kind is not None
        return is_ours and keywords.keys() <= {*RunOptions.__optional_keys__, "optimize_graph"}

    def _or_repeated(self, run: Callable[[], Any], method: str, keywords: dict[str, Any]) -> Any:
        """Return the result of a run. If that refuses a block, call a method of the array as dask.array makes it."""
        try:
            return run()
        except (ShapeError, DTypeError) as refusal:
            if self._repeat is None:
                raise
            return getattr(self._repeat.on_dask(refusal), method)(**keywords)

    def compute(self, *, optimize_graph: bool = True, **run: Any) -> Any:
        """Run the expression. The keywords are those of `lazyops.RunOptions`, and those of `dask.compute`.

        The plan is optimised whatever `optimize_graph` says.
        """
        keywords = {"optimize_graph": optimize_graph, **run}
        if not self._runs_directly(keywords):
            return DaskMethodsMixin.compute(self, **keywords)
        if (kind := self._kind) is not None:
            keywords.pop("optimize_graph", None)
            return self._or_repeated(
                lambda: kind.from_computed(driver.compute(kind.parts, **keywords)), "compute", keywords
            )
        return self._or_repeated(
            lambda: _as_computed(self.dtype, StandardArray.compute(self, **keywords)), "compute", keywords
        )

    def persist(self, *, optimize_graph: bool = True, **run: Any) -> Array:
        """Run the expression and return an array backed by the computed chunks. The keywords are those of `compute`."""
        keywords = {"optimize_graph": optimize_graph, **run}
        if (kind := self._kind) is not None and self._runs_directly(keywords):
            keywords.pop("optimize_graph", None)
            return Array(kind.with_parts(driver.persist(kind.parts, **keywords)))
        if self._runs_directly(keywords):
            return self._or_repeated(lambda: Array(StandardArray.persist(self, **keywords)), "persist", keywords)  # type: ignore[no-any-return]
        return DaskMethodsMixin.persist(self, **keywords)  # type: ignore[no-any-return]

    def compute_chunk_sizes(self) -> Self:
        """Count the lengths that depend on data, and return this array."""
        if self._held is None:
            return super().compute_chunk_sizes()
        if self._kind is not None:
            self._held.counted()
        elif np.isnan(self.size):
            self._hold(copy.copy(self._held).compute_chunk_sizes())
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Block:  # type: ignore[override]
        """As in dask.array, `copy=False` warns and computes."""
        return (DaskArray if copy is False else StandardArray).__array__(self, dtype, copy)

    def _values(self, op: str) -> Block:
        if self._held is not None and self._kind is None:
            return self._held.compute()  # type: ignore[no-any-return]
        return self._or_repeated(lambda: StandardArray._values(self, op).astype(self.dtype, copy=False), "compute", {})  # type: ignore[no-any-return]

    def _scalar(self, op: str, kinds: str) -> Any:
        return self.reshape(())._scalar(op, kinds) if self.ndim and self.size == 1 else super()._scalar(op, kinds)

    def _chunks_and_device(self) -> str:
        if self._held is None:
            return super()._chunks_and_device()
        return f"chunksize={self.chunksize}, device={self.device}"

    def copy(self, order: str = "C") -> Self:
        """Return an array that later assignments to this one do not change. No data is copied, in any `order`."""
        return type(self)(self)

    def to_dask_array(self) -> Any:
        """Return this as an array of dask.array's own class."""
        return copy.copy(self._as_dask())

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (self._node if self._held is None else self._held,)
