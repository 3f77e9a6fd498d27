import pytest

from tests import whole_jobs
from tests.whole_jobs import JOBS


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return whole_jobs.store_all(tmp_path_factory.mktemp("stores"))


@pytest.mark.parametrize("name", ["normal equations", "power iteration", "row windows", "masked moments", "halo"])
def test_job_makes_its_passes_on_workers(name, paths, client):
    job = JOBS[name]
    plan, decoded = whole_jobs.check(job, paths, client, memory="100MB")
    assert job.values.nbytes <= decoded <= job.passes * job.values.nbytes
    assert plan.bytes_read == pytest.approx(decoded, rel=0.01)
