"""Every function of the namespace on a device's chunks: those of array-api-strict, and of a GPU if there is one."""

import functools
import inspect

import dask
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import lazyops as xp
from lazyops.ir.walk import topological
from lazyops_scheduler.devices import named
from tests.api import registry
from tests.gpu.stand_ins import StrictGpu, standing_in
from tests.oracle import BLOCK_SIZES, DTYPES, chunkings, filtered

DEVICE = "cuda:0"
ON_THE_HOST = {"apply_gufunc", "map_blocks", "map_overlap", "from_dask", "from_delayed", "to_dask"}
"""Cases that themselves need NumPy's arrays or promotion. test_cuda_devices.py has portable block functions."""
NAMES = [name for name in registry.load() if name not in ON_THE_HOST]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Creating:
    """A namespace whose functions make their arrays on the device."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        member = getattr(self._module, name)
        if inspect.ismodule(member):
            return Creating(member)
        if not (inspect.isfunction(member) and "device" in inspect.signature(member).parameters):
            return member
        return functools.partial(member, device=DEVICE)


def check(name, draw, dtypes, kernel):
    def wrap(array, chunks):
        return xp.from_array(named(DEVICE).upload(array), chunks=chunks)

    call = registry.CASES[name](draw, name)
    assume(all(array.dtype in dtypes for array in call.inputs))
    if draw(st.sampled_from([False, False, True])):
        arrays = [draw(filtered(array, wrap)) for array in call.inputs]
    else:
        arrays = [wrap(array, draw(chunkings(array.shape))) for array in call.inputs]
    size = draw(st.sampled_from(BLOCK_SIZES))
    with dask.config.set({"lazyops.block-size": size, "lazyops.device-block-size": size, "lazyops.kernel": kernel}):
        try:
            result = call.function(xp if arrays else Creating(xp), *arrays)
        except xp.DeviceError as error:
            if name.startswith(("special.", "linalg.lu")) and "runs only on the host" in str(error):  # SciPy does it.
                return
            raise
        results = [result] if isinstance(result, xp.Array) else list(result)
        assume(all(node.dtype in dtypes for node in topological([each._node for each in results])))
        assert {each.device for each in results} <= {DEVICE}
        if call.check is not None:  # It computes for itself, and expects NumPy's arrays.
            moved = [each.to_device("cpu") for each in results]
            result = moved[0] if isinstance(result, xp.Array) else getattr(result, "_make", type(result))(moved)
        call.verify(result)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=max(2, settings().max_examples * 3 // 5))
@given(data=st.data())
def test_matches_numpy_on_chunks_that_cannot_reach_the_host(name, data):
    with standing_in(StrictGpu()):
        check(name, data.draw, [dtype for dtype in DTYPES if dtype != "float16"], "interpreter")


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
@given(data=st.data())
def test_matches_numpy_on_a_gpu(name, data):
    check(name, data.draw, DTYPES, "auto")
