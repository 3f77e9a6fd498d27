"""Nodes with no inputs: sources, placeholders, constants and ranges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lazyops.ir import chunks as chunking
from lazyops.ir import dims
from lazyops.ir.chunks import Chunks
from lazyops.ir.dims import Dim, Shape
from lazyops.ir.marks import require_at_least
from lazyops.ir.node import CPU, GRADIENT_OP, Facts, Narrowing, Node, Opaque, Planner
from lazyops.ir.view import broadcast_to, index
from lazyops_scheduler.devices import named
from lazyops_scheduler.geometry.grids import Cuts, Hints, Region, extents, through, whole
from lazyops_scheduler.operators.arange import Arange
from lazyops_scheduler.operators.base import Operator
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage import MemoryReader, Reader

INDEX = np.dtype(np.int64)


class SourceParams(NamedTuple):
    reader: Reader
    grid: Hints
    window: Region | None = None
    """The part that is read, when a slice has been pushed down to here."""
    device: str = CPU


class Source(Node):
    """Stored or in-memory data, told apart by the identity of its reader."""

    __slots__ = ()
    params: SourceParams
    runs_unplanned = plan_is_reusable = True
    fallible = True

    def infer(self) -> Facts:
        reader, grid, window, device = self.params
        if window is None:
            return Facts(reader.shape, reader.dtype, grid, device)
        seen = tuple(cuts and cuts.select(positions) for cuts, positions in zip(grid, window, strict=True))
        return Facts(extents(window), reader.dtype, seen, device)

    def narrow(self, wanted: Region) -> Narrowing:
        window = self.params.window
        return Narrowing(wanted, [], self.params._replace(window=through(window, wanted) if window else wanted))


def source(reader: Reader, chunks: Chunks = "auto") -> Node:
    """Return the array that a reader reads. Automatic chunks are whole numbers of the storage's own."""
    grid: Hints
    if isinstance(chunks, str) and chunks == "auto" and chunking.fits_one_chunk(reader):
        # Left free, so that what is made of small arrays, such as their outer product, is not one huge chunk.
        grid = (None,) * len(reader.shape)
    else:
        request = chunking.parse(chunks, len(reader.shape))
        grid = chunking.resolve(request, reader.shape, reader.dtype.itemsize, units=reader.chunks)
    return Source.intern((), SourceParams(reader.in_chunks(grid), grid, None, reader.device.name))


def known_values(node: Node) -> Block | None:
    """Return a node's array, if it is a source in the host's memory."""
    in_memory = type(node) is Source and type(node.params.reader) is MemoryReader
    if not in_memory or node.device != CPU:
        return None
    values: Block = node.params.reader.read(node.params.window or whole(node.extents))
    return values


class PlaceholderParams(NamedTuple):
    shape: Shape
    dtype: DType
    name: str | None
    token: str
    """Unique to one placeholder, and kept by pickling."""
    device: str = CPU


class Placeholder(Node):
    """An input to be given later."""

    __slots__ = ()
    params: PlaceholderParams
    holds_dims = True

    def infer(self) -> Facts:
        return Facts(self.params.shape, self.params.dtype, (None,) * len(self.params.shape), self.params.device)

    def pending(self) -> bool:
        return True


class ConstParams(NamedTuple):
    dtype: DType
    payload: bytes | Opaque
    """The value's bytes, so that 0.0 and -0.0 differ; an object is held as it is."""
    device: str = CPU


class Const(Node):
    """One value, with no axes. A uniform array is a view of it."""

    __slots__ = ()
    params: ConstParams
    runs_unplanned = plan_is_reusable = True

    @staticmethod
    def of(value: Block | np.generic, device: str = CPU) -> Const:
        """Return the node for a 0-d array."""
        held = Opaque(value.item()) if value.dtype.hasobject else value.tobytes()
        return Const.intern((), ConstParams(value.dtype, held, device))

    def infer(self) -> Facts:
        return Facts((), self.params.dtype, (), self.params.device)

    @property
    def value(self) -> Block:
        """The value as a 0-d array."""
        payload = self.params.payload
        if isinstance(payload, bytes):
            return np.ndarray((), self.dtype, payload)
        boxed: Any = np.empty((), self.dtype)
        boxed[()] = payload.value
        return boxed  # type: ignore[no-any-return]


def constant(value: Any, dtype: DType, device: str = CPU) -> Node:
    """Return one value, converted as NumPy converts it."""
    return Const.of(np.asarray(value, dtype), device)


def full(op: str, shape: Shape, value: Any, dtype: DType, device: str = CPU) -> Node:
    """Return a uniform array."""
    return broadcast_to(op, constant(value, dtype, device), shape)


def zeros_like(node: Node) -> Node:
    """Return zeros with a node's shape, dtype and device."""
    return full(GRADIENT_OP, node.shape, 0, node.dtype, node.device)


class IotaParams(NamedTuple):
    length: Dim
    start: Dim = 0
    cuts: Cuts | None = None
    device: str = CPU


class Iota(Node):
    """The int64 vector start, start + 1, ... Of length one, it turns a dimension into a value."""

    __slots__ = ()
    params: IotaParams
    runs_unplanned = plan_is_reusable = True
    holds_dims = True

    def infer(self) -> Facts:
        return Facts((self.params.length,), INDEX, (self.params.cuts,), self.params.device)

    def lower(self, inputs: Sequence[Operator], planner: Planner) -> Operator:
        length, start = dims.static((self.params.length, self.params.start))
        return Arange(length, start, named(self.device))


def iota(length: Dim, device: str = CPU, chunks: Chunks = None) -> Node:
    """Return the int64 positions along an axis of this length."""
    (cuts,) = (None,) if chunks is None else chunking.resolve(chunking.parse(chunks, 1), (length,), 8)
    node = Iota.intern((), IotaParams(length, 0, cuts, device))
    return require_at_least(node, length, 0, "a length of {} is negative.", length)


def dim_value(dim: Dim, device: str = CPU) -> Node:
    """Return a dimension as an int64 array with no axes."""
    if isinstance(dim, int):
        return constant(dim, np.dtype(np.int64), device)
    return index(Iota.intern((), IotaParams(1, dim, None, device)), (0,))
