"""Writing arrays into targets that exist, which may be their own sources."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, Unpack, get_args

import numpy as np

from lazyops import driver
from lazyops.api.io.collisions import Destination, colliding
from lazyops.array_object.devices import moved
from lazyops.array_object.operands import ArrayLike, Handle, viewed, wrap
from lazyops.ir import chunks
from lazyops.ir.errors import DTypeError, ShapeError
from lazyops.ir.node import Node
from lazyops.ops import OPS, apply
from lazyops.passes.packing import pack_writes
from lazyops.primitives import build
from lazyops_scheduler import storage
from lazyops_scheduler.geometry.grids import slices
from lazyops_scheduler.storage.arrays.sliced import Lock, SlicedWriter, window_of

Mode: TypeAlias = Literal["write", "add", "skip"]


class _Write(NamedTuple):
    position: int
    node: Node
    destination: Destination


def _one_per_array(what: str, given: Any, count: int, several: bool) -> Sequence[Any]:
    if not several:
        return [given] * count
    if len(given) != count:
        raise ValueError(f"store: there are {count} arrays and {len(given)} {what}.")
    return given  # type: ignore[no-any-return]


def _destination(position: int, target: Any, region: Any, lock: Lock) -> Destination:
    if isinstance(target, Handle):
        raise DTypeError(
            f"store: target {position} is a lazy array, which has no memory. "
            "Pass the NumPy, CuPy, Zarr or HDF5 array that it was made from."
        )
    writer = storage.writer_for(target, region, lock=lock)
    return Destination(target, window_of(tuple(target.shape), region), writer)


def _fitted_to_target(position: int, node: Node, writer: storage.Writer) -> Node:
    if not np.can_cast(node.dtype, writer.dtype):
        raise DTypeError(
            f"store: target {position} holds {writer.dtype}, which cannot safely take {node.dtype}. Use astype."
        )
    message = "store: target {} has shape {}, and its array has shape {}."
    return prepared_for_writer(build.conform(node, writer.shape, message, position, writer.shape, node.shape), writer)


def prepared_for_writer(node: Node, writer: storage.Writer) -> Node:
    """Return an array of a target's shape in its dtype, having told a target of an unknown kind the array's chunks."""
    if isinstance(writer, SlicedWriter) and writer.opaque:
        writer.follow(chunks.complete(node.grid, writer.shape, node.dtype.itemsize))
    return build.cast(node, writer.dtype)


def store(
    arrays: ArrayLike | Sequence[ArrayLike],
    targets: Any,
    mode: Mode | Sequence[Mode] = "write",
    *,
    regions: tuple[slice, ...] | Sequence[tuple[slice, ...] | None] | None = None,
    lock: Lock = None,
    **run: Unpack[driver.RunOptions],
) -> None:
    """Compute one array, or several together, into arrays that exist.

    A target may be a source of the arrays: the result is as if every read came before any write. Everything is checked
    before anything is written, but a run that fails midway leaves the targets partly filled.

    Parameters
    ----------
    arrays : array_like or sequence of array_like
        The values. Each has the shape of its target's region, and a dtype that casts safely to the target's.
    targets : array or sequence of arrays
        NumPy, CuPy, Zarr or HDF5 arrays, or any objects with a shape, a dtype and slice assignment, which are given
        the array's chunks one by one.
    mode : {"write", "add", "skip"} or a sequence of them
        Whether each target is replaced, added to, or left alone.
    regions : tuple of slices or a sequence of them, optional
        The part of each target to fill.
    lock : bool or lock, optional
        Guards targets of other kinds than those named, which get a lock of their own unless this is False.
    **run
        The options of every run: `scheduler`, `num_workers`, `memory` and `progress`.

    Notes
    -----
    Several arrays may be added to one target. A skipped target may be None, and work that only it needs is not done.

    Nothing is broadcast: another shape raises ShapeError, an unsafe cast DTypeError, and a read-only target
    StorageError. Targets that share elements, and regions that share a stored chunk, raise ValueError. If there is no
    lock and the array's chunks would cut through the `chunks` or `shards` that a target declares, it is given whole
    ones of its own.

    Writing to a source takes no copy if each element depends only on its own position, or on an earlier stage, as in `x
    - mean(x, axis=0)`. The new values are first held, in memory or spilled, if other positions are read, as in `x.T +
    x`, if a source is of an unknown kind, and always on a cluster, where a task may run twice.

    Examples
    --------
    >>> a = np.array([[1, 2], [3, 4]])
    >>> xp.store(xp.asarray(a).T, a, mode="add")
    >>> a
    array([[2, 5],
           [5, 8]])
    """
    driver.write(*checked_writes(arrays, targets, mode, regions, lock), **run)


def checked_writes(
    arrays: Any, targets: Any, mode: Any, regions: Any, lock: Lock | list[Lock], *, targets_convert: bool = False
) -> list[driver.Write]:
    """Return the writes that `store` does. With `targets_convert`, one of an unknown kind keeps its array's dtype."""
    several = isinstance(targets, (list, tuple))
    given = list(arrays) if several and isinstance(arrays, (list, tuple)) else [arrays]
    count = len(given)
    targets = _one_per_array("targets", targets, count, several)
    modes = _one_per_array("modes", mode, count, isinstance(mode, (list, tuple)))
    listed = isinstance(regions, (list, tuple)) and bool(regions) and not isinstance(regions[0], slice)
    windows = _one_per_array("regions", regions, count, listed)
    locks = _one_per_array("locks", lock, count, isinstance(lock, list))
    writes: dict[Any, _Write] = {}
    for position, (array, target, how, region) in enumerate(zip(given, targets, modes, windows, strict=True)):
        if how not in get_args(Mode):
            raise ValueError(f"store: a mode is 'write', 'add' or 'skip', not {how!r}.")
        if how == "skip":
            continue
        destination = _destination(position, target, region, locks[position])
        node = viewed("store", array)
        if targets_convert and destination.writer.opaque:
            destination.writer.dtype = node.dtype
        node = _fitted_to_target(position, node, destination.writer)
        key = id(target), destination.window
        earlier = writes.get(key)
        if how == "add":
            old = build.index(wrap(target), slices(destination.window)) if earlier is None else earlier.node
            node = build.cast(apply(OPS["add"], moved("store", old, node.device), node), node.dtype)
        elif earlier is not None:
            raise ValueError(
                f"store: targets {earlier.position} and {position} are one array, so a write would be lost."
            )
        writes[key] = _Write(position, node, destination)
    kept = list(writes.values())
    if pair := colliding([write.destination for write in kept]):
        first, second = sorted(kept[place].position for place in pair)
        raise ShapeError(f"store: targets {first} and {second} share elements or a stored chunk. Store them in turn.")
    nodes, writers = pack_writes([write.node for write in kept], [write.destination.writer for write in kept])
    return list(map(driver.Write.into, nodes, writers))
