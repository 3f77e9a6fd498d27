"""Which values of a run are worth keeping for later runs, and which sources are worth stamping for them."""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence

from lazyops.ir import dims
from lazyops.ir.elementwise import Elementwise, can_overflow
from lazyops.ir.leaves import Source
from lazyops.ir.marks import Deferred, Mark
from lazyops.ir.node import CPU, Length, Node
from lazyops.ir.view import View
from lazyops.passes.batching import has_many_parts
from lazyops.passes.slices import Wanted, demands_of
from lazyops.plan import cost_model
from lazyops.plan.materialize.decision import Saving, decide
from lazyops.plan.settings import Settings
from lazyops.primitives.apply import Apply
from lazyops.primitives.concat import Concat
from lazyops.primitives.contract import Contract
from lazyops.primitives.gather import Gather
from lazyops.primitives.reduce import Reduce
from lazyops.primitives.repeat import Repeat
from lazyops.primitives.reshape import Reshape
from lazyops_scheduler.geometry.grids import extents
from lazyops_scheduler.storage import MemoryReader, Reader
from lazyops_scheduler.storage.chunks.stamps import Evidence, stored_bytes, stored_chunks
from lazyops_scheduler.storage.formats.zarr.watching import KEYS_PER_PAGE

Demands = Mapping[Node, Wanted]

_LARGEST_SPECULATIVE_BYTES = 2**20
"""Bytes of a value that is kept before anything shows that it will be needed again, although it is not a result."""
_LEAST_SHRINKING = 8
"""A summary is at least this many times smaller than something that it is made from."""
_TINY_ARRAY_BYTES = 2**16
"""Bytes of an array on which an operation takes no longer than calling it from Python."""
_MOST_REPLAYED = 200
"""Nodes of such arrays that a run may compute again. That takes about as long as choosing and stamping values does."""
_FOLD_NODES = 10
"""A fold or a count of a tiny array takes as long as this many elementwise nodes."""


_NODE_SECONDS = 20e-6
"""Seconds to optimise, plan and interpret one node of a small array."""
_DIGEST_BYTE = 0.6e-9
"""Seconds for SHA-256 of one byte, with the CPU's own instructions."""
_STAT_SECONDS = 5e-6
"""Seconds to list one file and ask for its times."""
_CHECKED_BYTE = 0.15e-9
"""Seconds to copy one byte from the file cache and take its checksum."""
_FREE_STAMP_SECONDS = 1e-3
"""Seconds that any run may spend on stamps."""
_STAMP_SHARE_OF_WORK = 0.1
"""The part of its own work that a run may spend on stamps, in case a later one has use for its values."""


def nbytes(node: Node) -> float:
    """Return the size of a node's value if every mask selects everything. It is infinite if that is not known."""
    if not node.symbolic or dims.is_static(node.shape):
        return math.prod(node.extents) * node.dtype.itemsize
    longest = [dims.bounds(dims.substitute(length, _mask_length))[1] for length in node.shape]
    return 0 if 0 in longest else math.prod(longest) * node.dtype.itemsize


def _mask_length(atom: dims.Atom) -> dims.Dim | None:
    while isinstance(atom, Length) and atom.counts.dtype.kind == "b":
        if (inner := dims.as_atom(length := atom.counts.shape[0])) is None:
            return length
        atom = inner
    return None


def may_repay(computed: Sequence[Node], earlier: Container[Node]) -> bool:
    """Return whether a run has enough work, of its own or repeated, for choosing values to keep to be worthwhile."""
    repeated = 0
    for node in computed:
        if nbytes(node) > _TINY_ARRAY_BYTES or (type(node) is Source and type(node.params.reader) is not MemoryReader):
            return any(each.costly or is_decoded(each) or (each.inputs and each in earlier) for each in computed)
        if node in earlier:
            repeated += _FOLD_NODES if node.costly or node.symbolic else 1
    return repeated > _MOST_REPLAYED


def sure_demands(roots: Sequence[Node], order: Sequence[Node], demands: Demands) -> Demands:
    """Return the demands without what indices and masks may leave out of a large array."""
    if not any(isinstance(node, Gather | Repeat) for node in order):
        return demands
    large: set[Node] = set()
    for node in order:
        if (
            _LARGEST_SPECULATIVE_BYTES < nbytes(node) < math.inf
            or is_decoded(node)
            or not large.isdisjoint(node.inputs)
        ):
            large.add(node)
    least = demands_of(roots, order, least=True) if large else {}
    return {node: least.get(node, ()) if node in large else wanted for node, wanted in demands.items()}


def is_decoded(node: Node) -> bool:
    """Return whether a node is a source on the host that costs more to read than touching its bytes."""
    return isinstance(node, Source) and node.params.reader.decodes and node.device == CPU


def repays_keeping(source: Node, sweeps: int, settings: Settings) -> bool:
    """Return whether to keep a source decoded, in the last of some runs that have each read all of it.

    As many more are expected as there have been, so a wrong guess costs a part of what was spent anyway.
    """
    size = int(nbytes(source))
    spent = Saving("later runs would decode it again", sweeps * size * cost_model.read_byte(source.params.reader))
    return sweeps > 1 and settings.local and decide(size, settings, spent).choice == "keep"


def worth_remembering(
    order: Sequence[Node], roots: Collection[Node], demands: Demands, earlier: Container[Node], largest: int
) -> list[Node]:
    """Return the nodes to keep, of at most `largest` bytes each, the most useful first.

    A node that an `earlier` run computed too shows a loop, and those nearest the roots cut off all of its past. Of the
    nodes that are new, only small reductions and summaries of larger arrays are kept, which costs next to nothing.
    """
    whole: set[Node] = set()  # The nodes that the run computes in full, or could at little cost.
    swept: set[Node] = set()  # The sources that are decoded in full anyway, and what only rearranges those.
    under: dict[Node, float] = {}  # The bytes of the largest array that each node is made from, down to a summary.
    summaries = []
    in_parts = _of_single_parts(order)
    for node in order:
        size = nbytes(node)
        if demands.get(node, ()) is None or _can_complete(node, whole, size <= largest):
            whole.add(node)
        rearranges = isinstance(node, View | Reshape | Concat | Mark) and swept.issuperset(node.needs)
        if rearranges or (is_decoded(node) and node in whole):
            swept.add(node)
        under[node] = max([size if size < math.inf else 0, *map(under.__getitem__, node.needs)])
        counts = len(node.needs) > len(node.inputs)
        if not (node.costly or counts or isinstance(node, Deferred)):
            continue
        if demands.get(node, ()) is not None or not _can_keep(node, largest):
            continue
        is_summary = size * _LEAST_SHRINKING <= under[node]
        is_cheap = size <= _LARGEST_SPECULATIVE_BYTES and (is_summary or node.is_fold) and node not in in_parts
        if (is_summary and node in roots) or is_cheap:
            summaries.append(node)
            under[node] = size

    repeated, pending, met = [], list(roots), set(roots)
    while pending:
        node = pending.pop()
        if (
            node in earlier
            and node in whole
            and (node in roots or node not in swept)
            and _can_keep(node, largest)
            and not _is_view_of_keepable(node, whole, largest)
        ):
            repeated.append(node)
            continue
        fresh = [operand for operand in dict.fromkeys(node.needs) if operand not in met]
        met.update(fresh)
        pending += fresh
    return list(dict.fromkeys([*sorted(repeated, key=nbytes), *reversed(summaries)]))


def _of_single_parts(order: Sequence[Node]) -> set[Node]:
    """Return the nodes that serve just one part of a long concatenation. Keeping one would stop it being batched."""
    if not any(map(has_many_parts, order)):
        return set()
    parts: dict[Node, Node | None] = {}
    for node in reversed(order):
        for operand in node.inputs:
            own = operand if has_many_parts(node) else parts.get(node)
            parts[operand] = own if parts.get(operand, own) is own else None
    return {node for node, part in parts.items() if part is not None}


def _can_keep(node: Node, largest: int) -> bool:
    return bool(node.needs) and type(node) is not Apply and node.device == CPU and 0 < nbytes(node) <= largest


def _is_view_of_keepable(node: Node, whole: Container[Node], largest: int) -> bool:
    """Return whether a node only presents another, which can be kept instead."""
    if node.needs != node.inputs or not isinstance(node, View | Reshape | Mark):
        return False
    return node.inputs[0] in whole and nbytes(node.inputs[0]) <= largest


def _can_complete(node: Node, whole: Container[Node], small: bool) -> bool:
    """Return whether computing all of a node, of which a run needs a part, is cheap and cannot raise."""
    if isinstance(node, Source):
        return small and isinstance(node.params.reader, MemoryReader)
    if node.fallible or node.symbolic or not (small or isinstance(node, View)):
        return False
    if isinstance(node, Elementwise) and (can_overflow(node) or (node.params.op == "pow" and node.dtype.kind == "i")):
        return False
    return all(operand in whole for operand in node.inputs)


def is_inexact_sum(node: Node) -> bool:
    """Return whether a node adds up so many rounded terms that nothing can count on the last bits of any one."""
    return isinstance(node, Reduce | Contract) and node.depends_on_rounding()


def affordable(
    stamped: Mapping[Reader, Evidence], order: Iterable[Node], demands: Demands, earlier: Container[Node], workers: int
) -> Iterator[Reader]:
    """Yield the sources whose stamps cost little beside the run's work, or less than the work that it repeats."""
    work = repeated = 0.0
    for node in order:
        seconds = _seconds(node, demands, workers)
        work += seconds
        repeated += seconds if node in earlier else 0
    left = max(_FREE_STAMP_SECONDS, work * _STAMP_SHARE_OF_WORK, repeated)
    costs = {reader: _stamp_seconds(reader, evidence) for reader, evidence in stamped.items()}
    for reader in sorted(costs, key=costs.__getitem__):
        left -= costs[reader]
        if left >= 0:
            yield reader


def _stamp_seconds(reader: Reader, evidence: Evidence) -> float:
    size = math.prod(reader.shape) * reader.dtype.itemsize
    if evidence == "digest":
        return _STAT_SECONDS + size * _DIGEST_BYTE
    if evidence == "values":
        return _STAT_SECONDS + size * (_CHECKED_BYTE + (cost_model.read_byte(reader) if reader.decodes else 0))
    if evidence == "bytes":
        return _STAT_SECONDS + stored_bytes(reader) * _CHECKED_BYTE
    chunks = stored_chunks(reader)
    return -(-chunks // KEYS_PER_PAGE) * cost_model.REQUEST if evidence == "listing" else chunks * _STAT_SECONDS


def _seconds(node: Node, demands: Demands, workers: int) -> float:
    """Return a low estimate of a node's time: fused arithmetic is taken to be free."""
    if isinstance(node, Source) and node.params.reader.decodes:
        reader = node.params.reader
        read = _elements(node, demands) * node.dtype.itemsize * cost_model.read_byte(reader)
        return read + (cost_model.REQUEST if reader.remote else 0)
    if not node.costly:
        return _NODE_SECONDS if node.inputs else 0
    return _NODE_SECONDS + max(_elements(operand, demands) for operand in node.inputs) * cost_model.ADDITION / workers


def _elements(node: Node, demands: Demands) -> int:
    if node not in demands or not dims.is_static(node.shape):
        return 0
    wanted = demands[node]
    return math.prod(node.extents if wanted is None else extents(wanted))
