"""Every function of the namespace against NumPy, whatever the chunks."""

import inspect
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lazyops as xp
from tests.api import registry
from tests.oracle import Watched, chunked, chunkings, filtered

NAMES = registry.load()
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def fraction(share):
    return settings(max_examples=max(2, int(settings().max_examples * share)))


def public_functions(module, prefix=""):
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member):
            yield from public_functions(member, f"{prefix}{name}.")
        elif callable(member) and not inspect.isclass(member):
            yield prefix + name


def test_every_function_has_a_case():
    assert set(public_functions(xp)) - set(NAMES) - set(registry.EXEMPT) == set()


def test_exempt_functions_are_tested_where_they_say():
    for name, path in registry.EXEMPT.items():
        assert name.split(".")[-1] in (Path(__file__).parents[1] / path).read_text(), name


@pytest.mark.parametrize("name", NAMES)
@given(data=st.data())
def test_matches_numpy_on_ragged_chunks(name, data):
    registry.run_case(name, data.draw, chunked)


@pytest.mark.parametrize("name", NAMES)
@fraction(0.4)
@given(data=st.data())
def test_matches_numpy_when_a_length_depends_on_data(name, data):
    registry.run_case(name, data.draw, filtered)


@pytest.mark.parametrize("name", NAMES)
@fraction(0.2)
@given(data=st.data())
def test_building_reads_nothing(name, data):
    sources = []

    def wrap(array, chunks):
        sources.append(Watched(array))
        return xp.from_array(sources[-1], chunks=chunks)

    call = registry.CASES[name](data.draw, name)
    repr(call.build([wrap(array, data.draw(chunkings(array.shape))) for array in call.inputs]))
    if not call.counts:
        repr(call.build([data.draw(filtered(array, wrap)) for array in call.inputs]))
    assert not any(source.reads for source in sources)
