import dask
import pytest

from tests import long_lines

pytestmark = [pytest.mark.usefixtures("client"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.mark.parametrize("name", long_lines.CASES)
def test_compiled_primitives_match_numpy_on_two_workers(name):
    with dask.config.set({"lazyops.kernel": "llvm"}):
        long_lines.check(name)
