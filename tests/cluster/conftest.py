import dask
import pytest

from tests.cluster.support import two_workers


@pytest.fixture(scope="module")
def client():
    with two_workers() as client:
        yield client


@pytest.fixture
def spills(tmp_path):
    """The folder under which runs spill."""
    folder = tmp_path / "spills"
    folder.mkdir()
    with dask.config.set({"lazyops.spill-directory": str(folder)}):
        yield folder


@pytest.fixture
def unmerged():
    """Keeps the planner from merging chunks or adding outputs to remember, so that small arrays make many tasks."""
    with dask.config.set({"lazyops.block-size": "chunks", "lazyops.remember": False}):
        yield
