"""Primitives with no inputs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lazyops.ir.dims import Dim, Shape
from lazyops.ir.node import CPU, Facts, Node, Opaque
from lazyops_scheduler.geometry.grids import Cuts, Hints, Region, extents
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.base import Reader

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
    fallible = True

    def infer(self) -> Facts:
        reader, grid, window, device = self.params
        if window is None:
            return Facts(reader.shape, reader.dtype, grid, device)
        seen = tuple(cuts and cuts.select(positions) for cuts, positions in zip(grid, window, strict=True))
        return Facts(extents(window), reader.dtype, seen, device)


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


class IotaParams(NamedTuple):
    length: Dim
    start: Dim = 0
    cuts: Cuts | None = None
    device: str = CPU


class Iota(Node):
    """The int64 vector start, start + 1, ... Of length one, it turns a dimension into a value."""

    __slots__ = ()
    params: IotaParams
    holds_dims = True

    def infer(self) -> Facts:
        return Facts((self.params.length,), INDEX, (self.params.cuts,), self.params.device)
