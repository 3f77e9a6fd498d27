"""Carrying `dask.annotate` from operations to the stages that they are fused into."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from lazyops.ir.node import Node
from lazyops.ir.walk import topological
from lazyops.plan.outline import Outline
from lazyops.primitives.apply import Apply
from lazyops.primitives.blockwise import Blockwise
from lazyops_scheduler.plan.stages import Stage

Annotations = dict[str, Any]


def annotated_nodes(roots: Sequence[Node]) -> list[Node]:
    """Return the operations of a graph, as the user built it, that were made under `dask.annotate`."""
    return [node for node in topological(roots) if node.annotations]


def annotate(outline: Outline) -> Outline:
    """Give each stage its annotations.

    Those made round a block function go to the stages that call it. Other operations dissolve in the optimiser and
    in kernels, so theirs go to every stage.
    """
    if not (nodes := outline.request.annotated):
        return outline
    calls = [node for node in nodes if isinstance(node, Apply | Blockwise)]
    placed = {id(node.annotations) for node in calls}
    everywhere = list({id(node.annotations): node for node in nodes if id(node.annotations) not in placed}.values())

    def annotated(stage: Stage) -> Stage:
        origins = {operator.origin for operator in stage.operators}
        own = [node for node in calls if node.origin in origins]
        return replace(stage, annotations=_merged(node.annotations or {} for node in [*everywhere, *own]))

    return replace(outline, rounds=[list(map(annotated, stages)) for stages in outline.rounds])


def _merged(several: Iterable[Annotations]) -> Annotations:
    """Merge as Dask does when it fuses: the most retries, priority and resources, and the workers that all allow."""
    merged: Annotations = {}
    for name, value in (item for one in several for item in one.items()):
        known: Any = merged.get(name, value)
        if known is value or callable(known) or callable(value):
            merged[name] = value
        elif name in ("retries", "priority"):
            merged[name] = max(known, value)
        elif name == "resources":
            merged[name] = {kind: max(known.get(kind, 0), value.get(kind, 0)) for kind in {*known, *value}}
        elif name == "workers":
            merged[name] = [worker for worker in _listed(known) if worker in _listed(value)]
            if not merged[name]:
                raise ValueError(f"one stage is annotated for the workers {known} and {value}. Persist in between.")
        elif name == "allow_other_workers":
            merged[name] = known and value
        else:
            merged[name] = value
    return merged


def _listed(workers: Any) -> list[Any]:
    return list(workers) if isinstance(workers, list | tuple | set) else [workers]
