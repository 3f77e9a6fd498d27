"""A draft's signature covers the fields of what wraps a user's function, so those stay as the first drafts had them."""

import dataclasses

import pytest

from lazyops.api.mapping import blocks, calls, gufunc, halos, layout

FIELDS = {
    calls.Arguments: "function fixed gaps wants_id wants_info",
    calls.BlockCall: "label arguments seen returned dtype trims",
    gufunc._LoopCall: "function keys vectorized_as dtypes",
    blocks._Mapping: "label arguments axes halos trim dtype",
    layout.OutputAxis: "source chunks",
    halos.Halo: "before after kind fill",
}


@pytest.mark.parametrize("kind", FIELDS, ids=lambda kind: kind.__name__)
def test_fields_in_a_signature_are_unchanged(kind):
    names = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)]
    assert " ".join(names) == FIELDS[kind]
