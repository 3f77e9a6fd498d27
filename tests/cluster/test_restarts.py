"""A run whose scheduler forgets it says so, and its write can be resumed."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
import zarr
from distributed import Client

import lazyops as xp
from tests.cluster.support import two_workers, wait_until

pytestmark = pytest.mark.usefixtures("unmerged")

CLUSTER = """
import time
from distributed import LocalCluster
cluster = LocalCluster(1, 1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None)
print(cluster.scheduler_address, flush=True)
time.sleep(300)
"""


def interrupted(folder, interrupt, message):
    """Start a write, interrupt it when a part is stored, and finish it on threads."""
    marks, gate = str(folder / "marks"), str(folder / "open")
    os.mkdir(marks)

    def mark(block):
        os.makedirs(os.path.join(marks, str(block[0])), exist_ok=True)
        time.sleep(0 if os.path.exists(gate) else 0.2)
        return block

    x, target = xp.map_blocks(mark, xp.arange(200, chunks=1), dtype=np.int64), folder / "out.zarr"
    future = xp.submit(xp.to_zarr, x, target, resume=True)
    wait_until(lambda: len(os.listdir(marks)) > 4)
    interrupt()
    with pytest.raises(xp.LazyopsError, match=f"{message}.*resume=True"):
        future.result(60)
    os.rename(marks, gate)
    xp.to_zarr(x, target, resume=True, scheduler="threads")
    np.testing.assert_array_equal(zarr.open_array(target)[:], np.arange(200))
    assert len(os.listdir(marks)) <= 200 - 3


def test_restart(tmp_path):
    with two_workers() as client:
        interrupted(tmp_path, client.restart, "the cluster was restarted during the run")
        assert xp.sum(xp.arange(8, chunks=2)).compute() == 28


def test_scheduler_that_dies(tmp_path):
    with subprocess.Popen([sys.executable, "-c", CLUSTER], stdout=subprocess.PIPE, text=True) as process:
        try:
            with Client(process.stdout.readline().strip(), timeout=5):
                interrupted(tmp_path, process.kill, "the scheduler died")
        finally:
            process.kill()
