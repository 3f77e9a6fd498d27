import pytest
import xarray as xr


@pytest.fixture
def without_numbagg():
    """Keep the expected values the same whether or not numbagg is installed. Its medians are always float64."""
    with xr.set_options(use_numbagg=False):
        yield
