"""One run's part in remembering: starting from the values of earlier runs, and leaving some of its own."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lazyops.cache.values import REMEMBERED, Entry, Limits, Stamps, source_for
from lazyops.cache.worth import (
    Demands,
    affordable,
    is_decoded,
    is_inexact_sum,
    may_repay,
    nbytes,
    repays_keeping,
    sure_demands,
    worth_remembering,
)
from lazyops.ir import dims
from lazyops.ir.dims import Atom
from lazyops.ir.leaves import Iota, IotaParams, Source
from lazyops.ir.marks import siblings
from lazyops.ir.node import Length, Node, atoms_in
from lazyops.ir.rewrite import Forms, rewrite
from lazyops.ir.walk import topological
from lazyops.passes.slices import demands_of
from lazyops.plan.settings import Settings
from lazyops.primitives import build
from lazyops.primitives.apply import Pick
from lazyops.primitives.repeat import Repeat
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime.store import BufferReader
from lazyops_scheduler.storage import Reader, SourceWatch
from lazyops_scheduler.storage.chunks.stamps import Evidence, Stamp, evidence_for, stamp_of

_VALUES_IN_LIMIT = 8
"""One value may take the limit divided by this, and the values of one run twice as much."""
_LARGEST_DELIVERED = 2**20
"""Bytes of a value from other processes, which travels to the client and then back for every use."""
_MOST_VALUES = 128
"""From one run. Each is one more output to plan."""
_GENERATIONS = 3
"""Through how many remembered values in a row rounding is traced. It bounds what a loop may have to compute again."""
_UNREPEATABLE = 1
"""The bit of `_dependencies` that marks a node whose value may change without any stamp showing it."""


class _Wanted(NamedTuple):
    node: Node
    stamps: Stamps
    most: float
    """The bytes that it was given. Its size may depend on a count."""


class Recall:
    """What a run takes from the table of remembered values, and what it will add. A `dry` one changes nothing.

    A *stamp* is evidence that a source is unchanged, such as its files' times or a digest of its bytes. A value is used
    only while the stamps of all its sources still hold.
    """

    def __init__(self, settings: Settings, dry: bool, sources: SourceWatch) -> None:
        self._settings, self._dry, self._sources = settings, dry, sources
        self._limits = Limits.under(settings.memory)
        self._run = next(REMEMBERED.runs)
        self.used: dict[Node, Entry] = {}
        self._stamps: dict[Reader, Stamp | None] = {}
        self._stamp_verdicts: dict[int, tuple[Stamps, bool]] = {}
        """Whether some stamps still hold, by their id. They are kept so that no others can take that id."""
        self._adopted: set[Reader] = set()
        self._lengths: dict[Atom, int] = {}
        self._wanted: dict[Node, _Wanted] = {}
        """The nodes to keep, by the form that each has in the run's graph now."""
        self._length_probes: dict[Atom, Node] = {}
        """For each count in their shapes, a vector of that length, which is rewritten along with them."""

    def start(self, roots: list[Node]) -> list[Node]:
        """Return the roots with remembered values in place of their nodes, and choose the nodes to keep."""
        if not self._limits.values:
            return roots
        order = self._recalled(roots)
        self._lengths = {atom: count for entry in self.used.values() for atom, count in entry.lengths.items()}
        sources = {node: entry.source for node, entry in self.used.items()}
        forms = rewrite(order if sources else (), self._with_remembered_count, given=sources, lengths=self._lengths)
        roots = forms.of(roots)
        computed = [node for node in order if node not in self.used]
        if may_repay(computed, REMEMBERED.computed):
            self._choose(order, roots, forms)
        if not self._dry:
            REMEMBERED.computed.update(computed)
            for node in self.used:
                REMEMBERED.touch(node)
            for reader in {reader for entry in self.used.values() for reader in entry.stamps}:
                self._adopt_reads(reader)
        return roots

    def _adopt_reads(self, reader: Reader) -> None:
        """Have this run also check what earlier ones read of a source, which may change after its stamp is taken."""
        stamp, reads = REMEMBERED.reads.get(reader, (None, None))
        if reads is not None and stamp == self._stamps[reader] and reader not in self._adopted:
            self._sources.adopt(reader, reads)
        self._adopted.add(reader)

    def _with_remembered_count(self, node: Node, forms: Forms) -> Node | None:
        """Return a selection whose length a remembered value has, on condition that it still has that length."""
        if not (isinstance(node, Repeat) and node.pending() and Length(node.inputs[1]) in self._lengths):
            return None
        form = forms.rebuilt(node, self._lengths)
        axis, count = node.params.axis, self._lengths[Length(node.inputs[1])]
        shape = (*form.shape[:axis], count, *form.shape[axis + 1 :])
        message = "a selection had shape {} in an earlier run, and now has shape {}: its source has changed."
        return build.conform(form, shape, message, shape, form.shape)

    def _recalled(self, roots: Sequence[Node]) -> list[Node]:
        """Fill in `used`, and return the nodes of the graph down to those."""
        refused: set[Node] = set()

        def enter(node: Node) -> bool:
            entry = REMEMBERED.get(node)
            if entry is None or node in refused or not self._allows(node, entry):
                return True
            if not self._stamps_hold(entry.stamps):
                REMEMBERED.forget(node)
                return True
            self.used[node] = entry
            return False

        def walk() -> list[Node]:
            self.used = {}
            order = topological(roots, enter)
            for source in filter(is_decoded, order):
                enter(source)
            return order

        order = walk()
        for _ in range(_GENERATIONS):
            if not (clashing := self._with_stale_rounding(order)):
                break
            refused |= clashing
            order = walk()
        return order

    def _allows(self, node: Node, entry: Entry) -> bool:
        """Return whether this run's settings let it use an entry. A cluster's workers read sources for themselves."""
        if is_decoded(node):
            return self._limits.sources > 0 and self._settings.local
        return entry.kernel == self._settings.kernel

    def _with_stale_rounding(self, order: Sequence[Node]) -> set[Node]:
        """Return the remembered values that depend on the rounding of a node which a later run computes again.

        In `y == max(y)`, a maximum from an earlier run might be none of the elements that y has in this one.
        """
        if not self.used:
            return set()
        runs = {
            node: self.used[node].run if node in self.used else self._run
            for node in order
            if node in REMEMBERED.computed and node.depends_on_rounding()
        }
        clashing: set[Node] = set()
        for node, entry in self.used.items():
            later = {other for other, run in runs.items() if run > entry.run}
            if later:
                clashing |= _exposing_rounding_of(node, later)
        return clashing

    def _stamps_hold(self, stamps: Stamps) -> bool:
        if id(stamps) not in self._stamp_verdicts:
            self._stamp_verdicts[id(stamps)] = stamps, all(itertools.starmap(self._still_has, stamps.items()))
        return self._stamp_verdicts[id(stamps)][1]

    def _still_has(self, reader: Reader, stamp: Stamp) -> bool:
        if reader not in self._stamps and _evidence(reader) == stamp.evidence:
            self._stamps[reader] = stamp_of(reader, stamp.evidence, self._sources)
        return self._stamps.get(reader) == stamp

    def _choose(self, order: Sequence[Node], roots: Sequence[Node], forms: Forms) -> None:
        """Fill in `_wanted`. Stamps are taken now, so that they are older than any read."""
        parts, depends = self._dependencies(order)
        originals = {forms[node]: node for node in order if node not in self.used}
        earlier = {form for form, node in originals.items() if node in REMEMBERED.computed}
        graph = topological(roots) if forms else order
        demands = demands_of(roots, graph)
        largest = self._limits.values // _VALUES_IN_LIMIT
        room = 2 * largest
        if not self._settings.local:
            largest = min(largest, _LARGEST_DELIVERED)
        unknown = {form for form in graph if form in originals and depends[originals[form]] & _UNREPEATABLE}
        chosen: dict[Node, int] = {}
        sure = sure_demands(roots, graph, demands)
        for form in worth_remembering(graph, set(roots), sure, earlier - unknown, largest):
            if form in originals and form not in unknown and len(chosen) < _MOST_VALUES and nbytes(form) <= room:
                chosen[form] = depends[originals[form]]
                room -= int(nbytes(form))
        for form, bits in list(chosen.items()):
            for other in siblings(originals[form]):
                if other not in self.used and nbytes(other) <= min(largest, room):
                    twin = forms.rebuilt(other, self._lengths)
                    originals[twin] = other
                    chosen[twin] = bits
                    room -= int(nbytes(other))
        chosen |= {source: depends[source] for source in self._sources_to_keep(sure) if source not in unknown}
        members = {bits: [part for at, part in enumerate(parts, 1) if bits >> at & 1] for bits in set(chosen.values())}
        self._take_stamps([part for each in members.values() for part in each], graph, demands, earlier)
        stamps = {bits: self._merged(each) for bits, each in members.items()}
        self._wanted = {
            form: _Wanted(originals[form], found, nbytes(form))
            for form, bits in chosen.items()
            if (found := stamps[bits]) is not None
        }
        for atom in {atom for wanted in self._wanted.values() for atom in atoms_in(wanted.node.shape)}:
            self._length_probes[atom] = forms.rebuilt(Iota.intern((), IotaParams(dims.from_atom(atom))), self._lengths)

    def _take_stamps(
        self, parts: Sequence[Reader | Stamps], graph: Sequence[Node], demands: Demands, earlier: Container[Node]
    ) -> None:
        """Stamp the sources among some dependencies that have no stamp yet, as far as the run can afford to."""
        unstamped = {
            part: evidence
            for part in parts
            if isinstance(part, Reader) and part not in self._stamps and (evidence := _evidence(part))
        }
        if not unstamped:
            return
        for reader in affordable(unstamped, graph, demands, earlier, self._settings.workers):
            evidence = unstamped[reader]
            self._stamps[reader] = Stamp(evidence, None) if self._dry else stamp_of(reader, evidence, self._sources)

    def _sources_to_keep(self, demands: Demands) -> Iterator[Node]:
        """Count this run's sweeps of sources that decode, and yield those that are worth keeping decoded."""
        room = self._limits.sources - sum(entry.nbytes for node, entry in self.used.items() if is_decoded(node))
        for source in [node for node, wanted in demands.items() if wanted is None and is_decoded(node)]:
            sweeps = REMEMBERED.sweeps.get(source, 0) + 1
            if not self._dry:
                REMEMBERED.sweeps[source] = sweeps
            if 0 < nbytes(source) < room and repays_keeping(source, sweeps, self._settings):
                room -= int(nbytes(source))
                yield source

    def _dependencies(self, order: Sequence[Node]) -> tuple[list[Reader | Stamps], dict[Node, int]]:
        """Return all that values may depend on, and for each node a mask of what it does depend on.

        The list has the sources that may change, and the stamps of the used values. Bit n + 1 stands for its item n.
        """
        parts: list[Reader | Stamps] = []
        bits: dict[int, int] = {}

        def bit(part: Reader | Stamps) -> int:
            if id(part) not in bits:
                parts.append(part)
                bits[id(part)] = 1 << len(parts)
            return bits[id(part)]

        depends: dict[Node, int] = {}
        for node in order:
            if node in self.used:
                found = bit(self.used[node].stamps)
            elif isinstance(node, Source):
                evidence = _evidence(node.params.reader)
                if evidence is None:
                    found = _UNREPEATABLE
                elif evidence == "constant":
                    found = 0
                else:
                    found = bit(node.params.reader)
            else:
                found = 0 if node.is_repeatable() and not node.dtype.hasobject else _UNREPEATABLE
                for operand in node.needs:
                    found |= depends[operand]
            depends[node] = found
        return parts, depends

    def _merged(self, parts: Sequence[Reader | Stamps]) -> Stamps | None:
        """Return the stamps of some sources and values together, or None if one is missing."""
        merged: dict[Reader, Stamp] = {}
        for part in parts:
            if not isinstance(part, Reader):
                merged.update(part)
            elif (stamp := self._stamps.get(part)) is None:
                return None
            else:
                merged[part] = stamp
        return merged

    def follow(self, roots: list[Node], change: Callable[[list[Node]], list[Node]]) -> list[Node]:
        """Return the roots rewritten, and follow the nodes to keep through the rewrite."""
        rewritten = iter(change([*self._length_probes.values(), *self._wanted, *roots]))
        self._length_probes = {atom: next(rewritten) for atom in self._length_probes}
        self._wanted = {next(rewritten): wanted for wanted in self._wanted.values()}
        return list(rewritten)

    def wanted_under(self, roots: Sequence[Node], counted: bool) -> list[Node]:
        """Return the nodes to keep that one plan of the run computes.

        Once lengths have been `counted`, slices reach further down, and a large array may be needed only in part.
        """
        if not self._wanted:
            return []
        order = topological(roots)
        present = set(order)
        if counted:
            demands = demands_of(roots, order)
            narrowed: set[Node] = set()
            for node in order:
                is_cut = demands.get(node, ()) is not None and nbytes(node) > _LARGEST_DELIVERED
                if is_cut or not narrowed.isdisjoint(node.inputs):
                    narrowed.add(node)
            present -= {node for node in narrowed if demands.get(node, ()) is not None}
        return [
            form
            for form, wanted in self._wanted.items()
            if (form in present or (type(form) is Pick and form.inputs[0] in present))
            and 0 < nbytes(form) <= wanted.most
        ]

    def record_among(self, values: Mapping[Node, Block]) -> None:
        """Keep copies of those values that are wanted."""
        for form in [form for form, wanted in self._wanted.items() if form in values and nbytes(form) <= wanted.most]:
            self.record(form, np.array(values[form]))

    def record(self, form: Node, value: Block | None) -> None:
        """Keep a node's value, which nothing else may hold. A dry run has none."""
        node, stamps, _ = self._wanted.pop(form)
        lengths = {atom: self._length_probes[atom].extents[0] for atom in atoms_in(node.shape)}
        if value is not None and dims.is_static(lengths.values()):
            source = source_for(node, value, form.grid if lengths else node.grid)
            REMEMBERED.put(node, Entry(source, lengths, stamps, self._settings.kernel, self._run), self._limits)
            for reader, stamp in stamps.items():
                self._adopt_reads(reader)
                if (reads := self._sources.reads_of(reader)) is not None:
                    REMEMBERED.reads[reader] = stamp, reads


def _evidence(reader: Reader) -> Evidence | None:
    return "constant" if isinstance(reader, BufferReader) and not reader.opaque else evidence_for(reader)


def _exposing_rounding_of(value: Node, rounded: Container[Node]) -> set[Node]:
    """Return the nodes, from a remembered one down, whose values depend on the last bits of any `rounded` one."""
    depths = {value: 0}

    def enter(node: Node) -> bool:
        depth = depths[node] + (REMEMBERED.get(node) is not None)
        if is_inexact_sum(node) or depth > _GENERATIONS:
            return False
        for operand in node.needs:
            depths.setdefault(operand, depth)
        entered.add(node)
        return True

    entered: set[Node] = set()
    exposing: set[Node] = set()
    for node in topological([value], enter):
        if node in entered and any(operand in rounded or operand in exposing for operand in node.needs):
            exposing.add(node)
    return exposing
