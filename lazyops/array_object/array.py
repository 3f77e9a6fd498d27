"""The array class."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from types import ModuleType
from typing import Any, Self, Unpack

import numpy as np

from lazyops import driver
from lazyops.array_object import delegates, devices, implicit
from lazyops.array_object.dask_collection import DaskCollection
from lazyops.array_object.devices import Device
from lazyops.array_object.drawing import array_html
from lazyops.array_object.indexers import Blocks, Points
from lazyops.array_object.methods import Methods
from lazyops.array_object.operands import ArrayLike, are_operands
from lazyops.array_object.sparse import is_sparse
from lazyops.array_object.subscripts import assign, is_basic, select
from lazyops.driver import RunOptions
from lazyops.ir import chunks as chunking
from lazyops.ir import dims
from lazyops.ir.dims import Shape
from lazyops.ir.errors import DeviceError, DTypeError, ShapeError
from lazyops.ir.node import CPU, Node
from lazyops.ir.view import unpermute
from lazyops.primitives import build
from lazyops_scheduler.devices import named
from lazyops_scheduler.geometry.grids import Grid
from lazyops_scheduler.program import Block, DType

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

Read = Callable[[Node], Node]
"""Gives a view's expression from its base's."""
WriteBack = Callable[[Node, Node], Node]
"""Gives a base's new expression from its old one and the view's new one."""
MAKE_VIEW: ContextVar[Callable[[Array, Read, WriteBack], Array] | None] = ContextVar("make_view", default=None)
"""Set only by `lazyops.array_object.views`."""


class Array(Methods, DaskCollection):
    """A lazy array. Make one with `asarray`, `from_zarr` or another function of the namespace."""

    __slots__ = ()

    def __init__(self, dask: Any, *arguments: Any, **keywords: Any) -> None:
        """Take a node, or the graph, name, chunks and dtype from which dask.array builds an array by hand."""
        if arguments or keywords:
            dask = delegates.lookup("from_graph")(dask, *arguments, **keywords)._node
        self._node = dask

    @property
    def dtype(self) -> DType:
        """The data type, which is one of NumPy's."""
        return self._node.dtype

    @property
    def device(self) -> Device:
        """The device on which the array is computed."""
        return self._node.device

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._node.ndim

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The lengths of the axes. One that depends on data is counted now; an unbound symbol is None."""
        if dims.is_static(self._node.shape):
            return self._node.extents
        if implicit.depends_on_data(self._node.shape) and implicit.allowed():
            self._node = driver.counted(self._node)
        return tuple(length if isinstance(length, int) else None for length in self._node.shape)

    @property
    def symbolic_shape(self) -> Shape:
        """The lengths of the axes, with an expression for each that is not known. It computes nothing."""
        return self._node.shape

    @property
    def size(self) -> int | None:
        """The number of elements, or None if `shape` holds None."""
        shape = self.shape
        return None if None in shape else math.prod(self._node.extents)

    @property
    def nbytes(self) -> int:
        """The size of the computed array in bytes."""
        self._node = implicit.with_lengths("nbytes", self._node)
        return math.prod(self._node.extents) * self.dtype.itemsize

    def _grid(self, op: str) -> Grid:
        node = self._node = implicit.with_lengths(op, self._node)
        return chunking.complete(node.grid, node.extents, node.dtype.itemsize)

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The sizes of the chunks along each axis."""
        return tuple(cuts.sizes() for cuts in self._grid("chunks"))

    @chunks.setter
    def chunks(self, chunks: Any) -> None:
        raise DTypeError(f"chunks cannot be assigned to. x.rechunk({chunks!r}) returns an array that has them.")

    @property
    def chunksize(self) -> tuple[int, ...]:
        """The size of the largest chunk along each axis."""
        return tuple(min(cuts.widest, cuts.length) for cuts in self._grid("chunksize"))

    @property
    def numblocks(self) -> tuple[int, ...]:
        """The number of chunks along each axis."""
        return tuple(cuts.cells for cuts in self._grid("numblocks"))

    @property
    def npartitions(self) -> int:
        """The number of chunks."""
        return math.prod(self.numblocks)

    @property
    def blocks(self) -> Blocks[Array]:
        """The chunks, to be indexed by their places in the grid: `x.blocks[0, -1]`."""
        return Blocks(self)

    partitions = blocks

    @property
    def vindex(self) -> Points[Array]:
        """Pointwise indexing, which puts the axes of the index arrays first: `x.vindex[:, rows, columns]`."""
        return Points(self)

    @property
    def _meta(self) -> Block:
        """An empty array of the kind that the chunks are, which libraries read off a Dask collection."""
        return named(self.device).empty((0,) * self.ndim, self.dtype)

    def compute_chunk_sizes(self) -> Self:
        """Count the lengths that depend on data, and return this array."""
        self._node = driver.counted(self._node)
        return self

    def _viewed(self, read: Read, write_back: WriteBack) -> Array:
        """Return what would be a view in NumPy. It is an array of its own, except within `views.shared_writes`."""
        make_view = MAKE_VIEW.get()
        return Array(read(self._node)) if make_view is None else make_view(self, read, write_back)

    def _permuted(self, order: Sequence[int]) -> Array:
        return self._viewed(
            lambda node: build.permute(node, order),
            lambda _, new: unpermute(new, order),
        )

    @property
    def T(self) -> Array:
        """The array with its axes reversed."""
        return self._permuted(range(self.ndim)[::-1])

    @property
    def mT(self) -> Array:
        """The array with its last two axes swapped."""
        if self.ndim < 2:
            raise ShapeError(f"mT: an array of shape {self._node.shape} is not a matrix or a stack of them.")
        return self._permuted([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2])

    def to_device(self, device: Device, /, *, stream: Any = None) -> Array:
        """Return the array on a device. It is moved when it is computed, so `stream` must be None."""
        if stream is not None:
            raise DeviceError("to_device: a lazy array is moved when it is computed, so it takes no stream.")
        return Array(devices.moved("to_device", self._node, device))

    def compute(self, *, optimize_graph: bool = True, **run: Unpack[RunOptions]) -> Block:
        """Run the expression and return a NumPy array, or on a GPU CuPy's.

        Parameters
        ----------
        optimize_graph
            Accepted from callers of dask.array. It changes nothing.
        **run
            `scheduler`, `num_workers`, `memory` and `progress`, as `lazyops.RunOptions` describes.

        Examples
        --------
        >>> xp.arange(4).compute(memory="50MB")
        array([0, 1, 2, 3])
        """
        return driver.compute([self._node], **run)[0]

    def persist(self, *, optimize_graph: bool = True, **run: Unpack[RunOptions]) -> Array:
        """Run the expression and return an array backed by the computed chunks. The keywords are those of `compute`."""
        return Array(driver.persist([self._node], **run)[0])

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"api_version must be one of {', '.join(API_VERSIONS)}, not {api_version!r}.")
        return delegates.lookup("namespace")  # type: ignore[no-any-return]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
        return delegates.lookup("array_ufunc")(ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Collection[type], args: Any, kwargs: Any, /) -> Any:
        return delegates.lookup("array_function")(function, types, args, kwargs)

    def __getitem__(self, key: Any, /) -> Array:
        if not is_basic(key):
            return Array(select(self._node, key))
        return self._viewed(lambda node: select(node, key), lambda old, new: assign(old, key, Array(new)))

    def __setitem__(self, key: Any, value: ArrayLike, /) -> None:
        self._node = assign(self._node, key, value)

    def __len__(self) -> int:
        if not self.ndim:
            raise DTypeError("an array with no axes has no length, and cannot be iterated over.")
        self._node = implicit.with_lengths("len", self._node, slice(1))
        return self._node.extents[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: ArrayLike) -> bool:
        return are_operands(self, value) and bool((self == value).any())

    def __matmul__(self, other: ArrayLike, /) -> Array:
        if not (are_operands(other) or is_sparse(other)):
            return NotImplemented
        return self._call("matmul", other)

    def __rmatmul__(self, other: ArrayLike, /) -> Array:
        if not (are_operands(other) or is_sparse(other)):
            return NotImplemented
        return delegates.lookup("matmul")(other, self)  # type: ignore[no-any-return]

    def __imatmul__(self, other: ArrayLike, /) -> Self:
        product, shape = (self @ other)._node, self._node.shape
        message = "in-place matmul: the result has shape {}, and the array {}."
        return self._rebind("matmul", build.conform(product, shape, message, product.shape, shape))

    def _values(self, op: str) -> Block:
        return implicit.value(op, self._node)

    def _scalar(self, op: str, kinds: str) -> Any:
        if self.ndim:
            raise DTypeError(f"{op}: only an array with no axes is a scalar, not one of shape {self._node.shape}.")
        if self.dtype.kind not in kinds:
            raise DTypeError(f"{op} is not defined for {self.dtype}.")
        return implicit.on_host(op, self._node).item()

    def _only_element(self, op: str, message: str) -> Block:
        return implicit.on_host(op, build.require(self._node, self._node.size - 1, message, self._node.shape))

    def item(self) -> Any:
        """Compute an array of one element, and return that as a Python object."""
        return self._only_element("item", "item: an array of shape {} is not one element.").item()

    def __bool__(self, /) -> bool:
        message = "bool: the truth of an array of shape {} is ambiguous. Use any or all."
        return bool(self._only_element("bool", message))

    def __index__(self, /) -> int:
        return int(self._scalar("index", "iu"))

    def __int__(self, /) -> int:
        return int(self._scalar("int", "biufmMOSUT"))

    def __float__(self, /) -> float:
        return float(self._scalar("float", "biufmMOSUT"))

    def __complex__(self, /) -> complex:
        return complex(self._scalar("complex", "biufcOUT"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Block:
        if copy is False:
            raise ValueError(
                "a lazy array has no memory to share, so converting it needs a copy. Leave out copy=False."
            )
        if self.device != CPU:
            raise DeviceError(
                f"an array on {self.device} does not convert to NumPy by itself. Move it with to_device('cpu')."
            )
        return np.asarray(self._values("converting to NumPy"), dtype)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self.dtype.kind not in "biufc":
            raise BufferError(f"DLPack cannot carry {self.dtype}.")
        result = self._values("exporting through DLPack")
        return result.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return devices.dlpack_code(self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (self._node,)

    def _chunks_and_device(self) -> str:
        node = self._node
        if not dims.is_static(node.shape):
            return f"device={node.device}"
        grid = chunking.complete(node.grid, node.extents, node.dtype.itemsize)
        return f"chunksize={tuple(cuts.widest for cuts in grid)}, device={node.device}"

    def __repr__(self) -> str:
        return f"lazyops.Array<shape={self._node.shape}, dtype={self.dtype}, {self._chunks_and_device()}>"

    def __format__(self, spec: str, /) -> str:
        return format(self._scalar("format", "biufcmMOSUT"), spec) if spec else repr(self)

    def _repr_html_(self) -> str:
        return array_html(self._node)

    def _repr_inline_(self, width: int) -> str:
        """Return what xarray shows in a list of variables, beside the dtype and the dimensions."""
        text = f"lazyops.Array<{self._chunks_and_device()}>"
        return text if len(text) <= width else f"{text[: max(width - 3, 0)]}..."
