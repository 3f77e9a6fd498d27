"""The table of kinds, and the rules that they all share."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lazyops.array_object.array import Array
from lazyops.kinds.base import Call, Kind, NoRule, Rule
from lazyops.kinds.csr import rules as csr
from lazyops.kinds.masked import blocks, elementwise, moves, ordering, reductions, sources, writing
from lazyops.kinds.masked.array import Masked
from lazyops.kinds.opaque import blocks as opaque_blocks
from lazyops.kinds.opaque import sources as opaque_sources
from lazyops.kinds.opaque.array import Boxed


def _run_parts(call: Call) -> Any:
    parts = [list(map(Array, x.parts)) if isinstance(x, Kind) else [x] for x in call.args]
    return call.plain(*(part for own in parts for part in own), **call.kwargs)


def _grouped(call: Call) -> Iterator[tuple[Any, Sequence[Any]]]:
    """Yield each argument, with the results for its parts."""
    results = iter(_run_parts(call))
    for x in call.args:
        yield x, [next(results) for _ in (x.parts if isinstance(x, Kind) else [x])]


def _compute(call: Call) -> tuple[Any, ...]:
    return tuple(x.from_computed(own) if isinstance(x, Kind) else own[0] for x, own in _grouped(call))


def _persist(call: Call) -> tuple[Any, ...]:
    return tuple(
        x.with_parts([part._node for part in own]) if isinstance(x, Kind) else own[0] for x, own in _grouped(call)
    )


def _of_outlines(call: Call) -> Any:
    return call.plain(*(x.outline if isinstance(x, Kind) else x for x in call.args), **call.kwargs)


SHARED_RULES: Mapping[str, Rule] = {
    "compute": _compute,
    "persist": _persist,
    "explain": _run_parts,
    "profile": _run_parts,
    **dict.fromkeys(["shape", "ndim", "size", "result_type", "can_cast", "iscomplexobj", "isrealobj"], _of_outlines),
}
"""These take arrays of several kinds at once."""

RULES: Mapping[type[Kind], Mapping[str, Rule]] = {
    Masked: {
        **elementwise.RULES,
        **reductions.RULES,
        **moves.RULES,
        **ordering.RULES,
        **blocks.RULES,
        **sources.RULES,
        **writing.RULES,
        **dict.fromkeys(["empty_like", "zeros_like", "ones_like", "full_like"], _of_outlines),
    },
    Boxed: {**opaque_blocks.RULES, **opaque_sources.RULES, **csr.RULES},
}
"""Each kind's rules, by the name of the call."""


def kind_of_chunks(chunk_type: type | None) -> type[Kind] | None:
    """Return the kind whose chunks have a type, if there is one."""
    return next((kind for kind in RULES if chunk_type and kind.has_chunks_of(chunk_type)), None)


def short_name(dotted_name: str) -> str:
    """Return a call's name without its namespace."""
    return re.sub(r"^(dask\.array\.(Array\.|core\.)?|numpy\.)", "", dotted_name)


def rule_for(kind: type[Kind] | None, dotted_name: str) -> tuple[str, Rule]:
    """Return a call's name without its namespace, and a kind's rule for it. Raise `NoRule` if there is none."""
    name = short_name(dotted_name)
    assert kind is not None
    if name.startswith(f"{kind.namespace}."):
        return name, lambda call: call.plain(*call.args, **call.kwargs)
    if (rule := SHARED_RULES.get(name) or RULES[kind].get(name)) is None:
        raise NoRule(f"lazyops has no {name} of {kind.name} arrays.")
    return name, functools.partial(_without_out, rule)


def _without_out(rule: Rule, call: Call) -> Any:
    given = call.kwargs
    with contextlib.suppress(ValueError, TypeError):  # It has no signature, or will report the mistake itself.
        given = call.named()
    if given.get("out") is not None:
        raise NoRule(f"{call.name}: lazyops takes out= only for plain arrays.")
    return rule(call)
