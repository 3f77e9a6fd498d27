"""Computing arrays into memory, onto workers, or into targets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Unpack, cast

import numpy as np
from dask.utils import format_bytes

from lazyops.driver.new_target import Layout
from lazyops.driver.options import RunOptions
from lazyops.driver.session import Prepared, Session, buffer_for, buffer_source, split_bytes
from lazyops.ir import chunks
from lazyops.ir.config import byte_count, setting
from lazyops.ir.errors import MemoryBudgetError
from lazyops.ir.leaves import Source, SourceParams
from lazyops.ir.node import Length, Node, atoms_in
from lazyops.passes import packing
from lazyops.plan.outline import Output
from lazyops.primitives import build
from lazyops.primitives.byte_order import ordered_dtype, with_byte_order
from lazyops_scheduler.buffers import Buffer
from lazyops_scheduler.geometry.grids import Grid
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime.backends import usable_memory
from lazyops_scheduler.runtime.cluster.gathering import gathering
from lazyops_scheduler.runtime.store import Contents, Key, Store
from lazyops_scheduler.storage import Writer, reader_for, writer_for
from lazyops_scheduler.storage.chunks.stamps import private

CHUNKS_IN_ROOM = 16
"""Computing and encoding a chunk takes several times its size, and there should be room for a few tasks."""
LEAST_CHUNK = 2**19
"""Bytes below which chunks would make a poor store, so that it is better to ask for more memory."""


class Write(NamedTuple):
    """An array, and how to make its target once its shape is known."""

    node: Node
    make_writer: Callable[[Layout], Writer]

    @staticmethod
    def into(node: Node, writer: Writer) -> Write:
        """Return the write into a target that exists."""
        return Write(node, lambda _: writer)


def compute(nodes: Sequence[Node], writes: Sequence[Write] = (), /, **run: Unpack[RunOptions]) -> list[Block]:
    """Return the arrays' values, each in memory of its own, and do some writes in the same run."""
    with Session(run) as session:
        return in_memory(session, *_resolved(session, nodes, writes))


class _Targets(NamedTuple):
    """Writes whose lengths are counted."""

    nodes: Sequence[Node] = ()
    layouts: Sequence[Layout] = ()
    makers: Sequence[Callable[[Layout], Writer]] = ()


_NO_TARGETS = _Targets()


def _resolved(session: Session, nodes: Sequence[Node], writes: Sequence[Write]) -> tuple[list[Node], _Targets]:
    resolved = session.resolve([*nodes, *(node for node, _ in writes)])
    written = resolved[len(nodes) :]
    layouts = [Layout.of(known, node) for known, (node, _) in zip(written, writes, strict=True)]
    return resolved[: len(nodes)], _Targets(written, layouts, [write.make_writer for write in writes])


def in_memory(session: Session, nodes: Sequence[Node], targets: _Targets = _NO_TARGETS) -> list[Block]:
    """Return the values of nodes that a session has resolved, and fill some targets in the same plan."""
    packed = packing.pack(nodes)
    if not targets.nodes and (values := session.directly(packed.outputs)) is not None:
        return packing.unpack(packed, nodes, [np.array(values[node], order="C") for node in packed.outputs])
    buffers = list(map(buffer_for, packed.outputs))
    outputs, store = _made(session, lambda: outputs_in_memory(session, packed.outputs, buffers), targets)
    results = [store.pop(to).take() if isinstance(to, Buffer) else cast(Any, to).array for _, to, _ in outputs]
    return packing.unpack(packed, nodes, results)


def _made(session: Session, reserve: Callable[[], list[Output]], targets: _Targets) -> tuple[list[Output], Store]:
    """Fill some targets and the outputs for which `reserve` finds room. Return those, and the buffers' contents."""

    def planning() -> tuple[list[Output], tuple[Prepared, list[Writer]]]:
        outputs = reserve()
        return outputs, plan_new_targets(session, *targets, outputs)

    outputs, planned = session.with_enough_memory(planning)
    return outputs, _fill(session, *planned)


def _outputs_on_workers(session: Session, nodes: Sequence[Node], buffers: Sequence[Buffer]) -> list[Output]:
    each, on_gpu = (size // (session.settings.processes or 1) for size in split_bytes(buffers))
    _refuse_results(each, session.settings.memory)
    session.reserve(each, on_gpu)
    return [Output(*pair, "workers") for pair in zip(nodes, buffers, strict=True)]


def outputs_in_memory(session: Session, nodes: Sequence[Node], buffers: Sequence[Buffer]) -> list[Output]:
    """Return outputs that go to this process's memory, having checked that it has room for them."""
    size, on_gpu = split_bytes(buffers)
    if session.settings.local:
        _refuse_results(size, session.settings.memory - session.settings.reserved)
        session.reserve(size, on_gpu)
        return [Output(node, buffer, "memory") for node, buffer in zip(nodes, buffers, strict=True)]
    _refuse_results(size, usable_memory())
    return [Output(node, writer_for(b.device.empty(b.shape, b.dtype))) for node, b in zip(nodes, buffers, strict=True)]


def _refuse_results(size: int, room: int) -> None:
    if size > room:
        raise MemoryBudgetError(
            f"the results take {format_bytes(size)}, and memory has room for {format_bytes(max(room, 0))}. "
            "Raise memory=, or write them out with to_zarr."
        )


def persist(nodes: Sequence[Node], writes: Sequence[Write] = (), /, **run: Unpack[RunOptions]) -> list[Node]:
    """Return the same arrays, backed by computed chunks: on the workers of a cluster, or else in memory."""
    return list(map(with_byte_order, _persisted(nodes, writes, run), map(ordered_dtype, nodes)))


def _persisted(nodes: Sequence[Node], writes: Sequence[Write], run: RunOptions) -> list[Node]:
    with Session(run) as session:
        session.persists = True
        nodes, targets = _resolved(session, nodes, writes)
        if session.backend.client is None:
            readers = map(reader_for, map(private, in_memory(session, nodes, targets)))
            return [
                Source.intern((), SourceParams(reader, _chunks_of(node), None, node.device))
                for reader, node in zip(readers, nodes, strict=True)
            ]
        buffers = list(map(buffer_for, nodes))
        _, store = _made(session, lambda: _outputs_on_workers(session, nodes, buffers), targets)
        session.hand_over([store[buffer] for buffer in buffers])
        return list(map(_backed_by, nodes, map(store.__getitem__, buffers)))


def _backed_by(node: Node, contents: Contents) -> Node:
    return node if 0 in node.shape else buffer_source(contents, _chunks_of(node))


def _chunks_of(node: Node) -> Grid:
    return chunks.complete(node.grid, node.extents, node.dtype.itemsize)


def _started(nodes: Sequence[Node], client: Any, gathered: bool = False) -> tuple[list[Node], list[Contents]]:
    """Have a cluster fill a buffer for each node. Return the nodes with their lengths counted, and those buffers."""
    with Session({"scheduler": client}) as session:
        session.persists = True
        nodes = session.resolve(nodes, recalls=False)
        buffers = list(map(buffer_for, nodes))
        if gathered:
            _refuse_results(sum(buffer.nbytes for buffer in buffers), usable_memory())
        prepared = session.with_enough_memory(lambda: session.plan(_outputs_on_workers(session, nodes, buffers)))
        session.start(prepared)
        return nodes, [prepared.store[buffer] for buffer in buffers]


def start_persisting(nodes: Sequence[Node], client: Any) -> list[Node]:
    """Return the same arrays, backed by the futures of their chunks. Only counting their lengths is waited for."""
    return list(map(with_byte_order, map(_backed_by, *_started(nodes, client)), map(ordered_dtype, nodes)))


def start_computing(nodes: Mapping[str, Node], client: Any, key: str) -> dict[Key, Any]:
    """Start to compute named arrays. Return tasks and futures, of which that under `key` gives the values by name."""
    _, buffers = _started(list(nodes.values()), client, gathered=True)
    return gathering(dict(zip(nodes, buffers, strict=True)), key)


def counted(node: Node) -> Node:
    """Return an array with its data-dependent lengths counted. Later runs verify that they are still the same."""
    if not any(isinstance(atom, Length) for atom in atoms_in(node.shape)):
        return node
    with Session({}) as session:
        (resolved,) = session.resolve([node], partly=True)
    shape = tuple(new if isinstance(new, int) else old for new, old in zip(resolved.shape, node.shape, strict=True))
    message = "an array was counted to have shape {}, and now has shape {}: its source has changed."
    known = build.conform(node, shape, message, shape, node.shape)
    # Chunks along a counted axis, such as those of x[mask].rechunk(8), exist only in the resolved graph.
    found = {axis: cuts.sizes() for axis, cuts in enumerate(resolved.grid) if cuts and known.grid[axis] is None}
    return build.rechunk(known, found) if found else known


def store(nodes: Sequence[Node], writers: Sequence[Writer], **run: Unpack[RunOptions]) -> None:
    """Fill targets that exist. Each array has its target's shape and dtype."""
    write(*map(Write.into, nodes, writers), **run)


def write(*writes: Write, **run: Unpack[RunOptions]) -> None:
    """Fill targets in one run, as if every read came before any write."""
    compute((), writes, **run)


def plan_new_targets(
    session: Session,
    nodes: Sequence[Node],
    layouts: Sequence[Layout],
    makers: Sequence[Callable[[Layout], Writer]],
    others: Sequence[Output] = (),
) -> tuple[Prepared, list[Writer]]:
    """Plan the writing of arrays in their own chunks, or in smaller ones if nobody chose those and they do not fit."""
    writers, settings = [make(layout) for make, layout in zip(makers, layouts, strict=True)], session.settings
    try:
        return session.plan([*others, *map(Output, nodes, writers)]), writers
    except MemoryBudgetError:
        nbytes = min(byte_count("lazyops.chunk-size", setting("chunk-size")), settings.room // CHUNKS_IN_ROOM)
        smaller = [layout.cut(nbytes) for layout in layouts]
        if not any(smaller) or nbytes < LEAST_CHUNK:
            raise
    session.settings = settings
    writers = [make(cut) if cut else writer for make, cut, writer in zip(makers, smaller, writers, strict=True)]
    return session.plan([*others, *map(Output, nodes, writers)]), writers


def _fill(session: Session, prepared: Prepared, writers: Sequence[Writer]) -> Store:
    """Run a plan between beginning and committing its targets. If it fails, abort those that are not committed."""
    unfinished = []
    try:
        for writer in writers:
            writer.begin()
            unfinished.append(writer)
        session.run(prepared)
        while unfinished:
            unfinished[-1].commit()
            unfinished.pop()
    except BaseException:
        for writer in unfinished:
            writer.abort()
        raise
    return prepared.store
