import dask
import pytest

from tests import long_lines
from tests.gpu.stand_ins import StrictGpu, standing_in

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", long_lines.CASES)
def test_matches_numpy_on_chunks_that_cannot_reach_the_host(name):
    with standing_in(StrictGpu()), dask.config.set({"lazyops.kernel": "interpreter"}):
        long_lines.check(name, "cuda:0")


@pytest.mark.gpu
@pytest.mark.parametrize("name", long_lines.CASES)
def test_matches_numpy_on_a_gpu(name):
    long_lines.check(name, "cuda:0")
