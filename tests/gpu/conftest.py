import pytest

from lazyops_scheduler.devices import free_bytes
from lazyops_scheduler.errors import DeviceError


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            free_bytes(["cuda:0"])
        except DeviceError as error:
            pytest.skip(str(error))
