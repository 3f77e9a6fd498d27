"""Groups, windows, top-k and selection on a device, with the kernels that compute their labels and keys."""

from unittest import mock

import dask
import pytest

from lazyops_scheduler import kernels
from tests import long_lines
from tests.gpu.stand_ins import StrictGpu, build, standing_in
from tests.gpu.toolchains import nvrtc, together

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", long_lines.CASES)
def test_matches_numpy_on_chunks_that_cannot_reach_the_host(name):
    with standing_in(StrictGpu()), dask.config.set({"lazyops.kernel": "interpreter"}):
        long_lines.check(name, "cuda:0")


def sources_of_every_case():
    """Return the sources that the cases launch. The interpreter gives programs' values, so they are not built yet."""
    gpu, sources, device_kernel = StrictGpu(), {}, kernels.device_kernel

    def both(program, engine, device):
        generated, interpreted = (device_kernel(program, each, device) for each in ("cuda", "interpreter"))

        def call(*arguments):
            with mock.patch.object(gpu, "launch", lambda source, *_: sources.setdefault(source)):
                generated(*arguments)
            return interpreted(*arguments)

        call.scratch_bytes, call.bytes_per_element = generated.scratch_bytes, generated.bytes_per_element
        return call

    with standing_in(gpu), dask.config.set(num_workers=1), mock.patch.object(kernels, "device_kernel", both):
        for name in long_lines.CASES:
            long_lines.check(name, "cuda:0")
    return list(dict.fromkeys([*sources, *gpu.launches]))


def test_generated_kernels_compile_and_match_numpy_on_the_host():
    sources = sources_of_every_case()
    assert nvrtc(together(sources), "compute_75").count(".visible .entry") == len(sources)
    build(sources)
    with standing_in(gpu := StrictGpu()), dask.config.set(num_workers=1):
        for name in long_lines.CASES:
            long_lines.check(name, "cuda:0")
    assert set(gpu.launches) == set(sources) != set()


@pytest.mark.gpu
@pytest.mark.parametrize("name", long_lines.CASES)
def test_matches_numpy_on_a_gpu(name):
    long_lines.check(name, "cuda:0")
