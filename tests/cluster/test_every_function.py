"""The property cases of tests/api, a few draws each, on two worker processes."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.api import registry
from tests.oracle import chunked, filtered

NAMES = registry.load()
pytestmark = [pytest.mark.usefixtures("client"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=max(2, settings().max_examples // 10), phases=[Phase.generate])
@given(data=st.data())
def test_matches_numpy(name, data):
    registry.run_case(name, data.draw, filtered if NAMES.index(name) % 8 == 0 else chunked)
