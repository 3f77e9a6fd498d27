"""The anomaly example, against a scheduler and workers that are started by hand in folders of their own."""

import contextlib
import json
import subprocess
import sys

import numpy as np
import zarr
from distributed import Client

from tests.cluster.support import stored, wait_until
from tests.examples.test_anomaly import expected, run_example


@contextlib.contextmanager
def dask_command(folder, *arguments):
    folder.mkdir()
    command = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1", "--no-dashboard"]
    with subprocess.Popen([*command, "--dashboard-address", "127.0.0.1:0"], cwd=folder) as process:
        try:
            yield
        finally:
            process.terminate()


def test_anomaly_example_with_relative_paths(tmp_path):
    values = np.random.default_rng(0).normal(size=(24, 300, 300))
    stored(tmp_path / "client" / "field.zarr", values, (2, 300, 300))
    contact = tmp_path / "scheduler.json"
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask_command(tmp_path / "scheduler", "scheduler", "--port", 0, "--scheduler-file", contact))
        wait_until(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        for name in ("first", "second"):
            stack.enter_context(dask_command(tmp_path / name, "worker", address, "--nthreads", 1, "--no-nanny"))
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=60)
        done = run_example(tmp_path / "client", "field.zarr", "--scheduler", address)
        assert done.returncode == 0, done.stderr
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    np.testing.assert_allclose(zarr.open_array(tmp_path / "client" / "anomaly.zarr")[...], expected(values), atol=1e-12)
    assert not [*(tmp_path / "first").iterdir(), *(tmp_path / "second").iterdir()]
