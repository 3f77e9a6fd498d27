"""What a new target needs to know about the array that will fill it."""

from __future__ import annotations

import hashlib
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lazyops.driver.digests import Digester, UnknownStateError
from lazyops.ir import chunks, dims
from lazyops.ir.config import byte_count, setting
from lazyops.ir.dims import Atom, Expr
from lazyops.ir.leaves import Source
from lazyops.ir.marks import Rechunk, Tag
from lazyops.ir.node import Handle, Length, Node, Opaque
from lazyops.ir.walk import topological
from lazyops.ops import Op
from lazyops_scheduler.devices import HOST
from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Extents, cell_region, touched_cells, whole
from lazyops_scheduler.program import DType
from lazyops_scheduler.runtime.store import BufferReader
from lazyops_scheduler.storage import Reader, reader_for

_ALWAYS_HASHED = 2**24
"""Bytes of in-memory data that are worth hashing even for a write that may never be resumed."""


@dataclass(frozen=True)
class Layout:
    """The shape, dtype and regular chunks of an array that is about to be written."""

    shape: Extents
    dtype: DType
    chunks: Extents
    expression: Node

    @staticmethod
    def of(resolved: Node, expression: Node) -> Layout:
        """Return the layout of an expression, given its form with every length known."""
        grid = chunks.complete(resolved.grid, resolved.extents, resolved.dtype.itemsize)
        return Layout(resolved.extents, resolved.dtype, tuple(max(cuts.widest, 1) for cuts in grid), expression)

    def cut(self, nbytes: int) -> Layout | None:
        """Return the layout in chunks of at most so many bytes, or None if they are that small or the user's choice."""
        is_small = math.prod(self.chunks) * self.dtype.itemsize <= nbytes
        if is_small or any(map(_names_chunks, topological([self.expression]))):
            return None
        grid = chunks.complete((None,) * len(self.shape), self.shape, self.dtype.itemsize, nbytes)
        return replace(self, chunks=tuple(max(cuts.widest, 1) for cuts in grid))

    def digest(self, thorough: bool = False) -> str | None:
        """Return `digest_of` the expression."""
        return digest_of([self.expression], thorough)


def digest_of(values: Iterable[Any], thorough: bool) -> str | None:
    """Return text that is the same in another process only if some expressions, their functions and their sources are.

    Other values may stand among them. Large data with no cheap fingerprint is read and hashed if `thorough`. None means
    that nothing tells.
    """
    try:
        return _digest(values, thorough)
    except StorageError:
        raise
    except Exception:  # An object that cannot be taken apart raises whatever its class likes.
        return None


def _digest(values: Iterable[Any], thorough: bool) -> str:
    digests: dict[Node, str] = {}

    def named(atom: Atom) -> Expr | None:
        return dims.from_atom(dims.Symbol(f"#{of_graph(atom.counts)}")) if isinstance(atom, Length) else None

    def stand_in(value: Any) -> Any:
        if isinstance(value, (Node, Handle)):
            return of_graph(value if isinstance(value, Node) else value._node)
        if isinstance(value, Expr):
            return repr(dims.substitute(value, named))
        if isinstance(value, Opaque):
            return (value.value,)
        if isinstance(value, Op):
            return value.name, value.compose, value.parameters, value.bound
        if isinstance(value, Reader):
            return value.shape, value.dtype, value.fingerprint() or _digest_of_contents(value, thorough)
        # The pickles of these say where data is, and not what it is.
        if _is_instance(value, "zarr", "Array"):
            return reader_for(value)
        if _is_instance(value, "zarr.abc.store", "Store") or _is_instance(value, "distributed", "Future"):
            raise UnknownStateError
        return value

    def of_graph(result: Node) -> str:
        if result in digests:
            return digests[result]
        for node in topological([result]):
            if node not in digests:
                params = None if isinstance(node, Tag) else node.params
                inputs = "".join(digests[operand] for operand in node.inputs)
                digests[node] = digester.digest((type(node).__name__, inputs, params))
        return digests[result]

    digester = Digester(stand_in, math.inf if thorough else _ALWAYS_HASHED)
    parts = [stand_in(value) if isinstance(value, (Node, Handle)) else digester.digest(value) for value in values]
    return digester.digest((np.__version__, *parts))


def _is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _names_chunks(node: Node) -> bool:
    """Return whether the user asked for a node's chunks. Those of a source are automatic unless they are larger."""
    if isinstance(node, Source):
        size = math.prod(cuts.widest for cuts in node.grid if cuts) * node.dtype.itemsize
        return size > byte_count("lazyops.chunk-size", setting("chunk-size"))
    return isinstance(node, Rechunk)


def _digest_of_contents(reader: Reader, thorough: bool) -> str:
    cheap = (
        reader.device is HOST
        and not reader.decodes
        and not reader.opaque
        and math.prod(reader.shape) * reader.dtype.itemsize <= _ALWAYS_HASHED
    )
    if not (thorough or cheap) or isinstance(reader, BufferReader):
        raise UnknownStateError
    digest = hashlib.sha256()
    grid = chunks.complete(
        (None,) * len(reader.shape), reader.shape, reader.dtype.itemsize, _ALWAYS_HASHED // 4, reader.chunks
    )
    for cell in touched_cells(grid, whole(reader.shape)):
        block = reader.device.download(reader.read(cell_region(grid, cell)))
        if not block.dtype.hasobject:
            digest.update(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
        elif set(map(type, texts := block.ravel().tolist())) <= {str, bytes, float, type(None)}:
            digest.update(ascii(texts).encode())
        else:
            raise UnknownStateError
    return digest.hexdigest()
