"""Clusters on the loopback interface, and ways to watch them."""

import contextlib
import glob
import os
import signal
import time
import uuid

import dask
import numpy as np
import zarr
from distributed import Client, SchedulerPlugin, WorkerPlugin, get_worker

IMPATIENT = {"distributed.comm.timeouts.connect": "5s", "distributed.deploy.lost-worker-timeout": "600s"}
"""How long a dead worker is called for its chunks, and how long a LocalCluster waits for it to be restarted."""


def two_workers(**options):
    """Return the default Client of a new cluster of two processes."""
    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, **options)


@contextlib.contextmanager
def mortal_workers():
    """Give the Client of two processes that may be killed."""
    with dask.config.set(IMPATIENT), two_workers() as client:
        yield client


def killer(marker, stage, after=3):
    """Return a plugin that kills the first worker to finish so many tasks of a stage, before it can say so."""

    # Local, so that a new worker does not have to import this module before it can start.
    class Killer(WorkerPlugin):
        finished = 0

        def transition(self, key, start, finish, **_):
            if (start, finish) == ("executing", "memory") and isinstance(key, tuple) and key[0].startswith(stage):
                self.finished += 1
                if self.finished == after:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(marker)
                        os.kill(os.getpid(), signal.SIGKILL)

    return Killer()


def in_process(workers, threads_per_worker=1, **options):
    """Return the default Client of a new cluster whose workers are threads of this process, and talk over TCP."""
    network = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    return Client(n_workers=workers, threads_per_worker=threads_per_worker, processes=False, **network, **options)


def kill(client, address=None):
    """Stop a worker of this process without handing anything over."""
    address = address or min(client.nthreads())
    client.sync(client.cluster.scheduler.remove_worker, address, stimulus_id="killed")
    (worker,) = [worker for worker in client.cluster.workers.values() if worker.address == address]
    client.sync(worker.finished)


def retire(client):
    assert client.retire_workers([min(client.nthreads())])


class Tally:
    """The calls of some block functions, on workers in this process."""

    every = {}  # noqa: RUF012

    def __init__(self):
        self.name, self.calls, self.at = uuid.uuid4().hex, [], (None, None)
        self.workers = []
        """The address at which each call was made."""
        self.pause = None
        """A number of calls, and a condition for which all later ones wait."""
        self.every[self.name] = self

    def __reduce__(self):
        return _tally, (self.name,)

    def counting(self, label, seconds=0.01):
        """Return a function that notes its label, and sets the event of `at` when so many have been noted."""

        def count(block):
            self.workers.append(get_worker().address)
            self.calls.append(label)
            if self.at[1] and len(self.calls) >= self.at[0]:
                self.at[1].set()
            if self.pause and len(self.calls) > self.pause[0]:
                wait_until(self.pause[1])
            time.sleep(seconds)
            return block

        return count


def _tally(name):
    return Tally.every[name]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def paths_in(folder, pattern):
    """Return what matches in a folder that workers are changing. `Path.glob` raises if a subfolder goes meanwhile."""
    return glob.glob(pattern, root_dir=folder)


def stored(path, values, chunks):
    """Return a new Zarr array with these values."""
    return zarr.create_array(path, data=np.asarray(values), chunks=chunks)


def keys_on(client):
    return client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))


class Recorder(SchedulerPlugin):
    """Keeps each task's state on the scheduler, and the bytes that it gave and where."""

    def __init__(self):
        self.tasks, self.results = {}, {}

    def start(self, scheduler):
        self.scheduler = scheduler

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "memory":
            task = self.scheduler.tasks[key]
            self.tasks[key] = task.prefix.name, task.run_spec, dict(task.annotations or {})
            self.results[key] = task.nbytes, next(iter(task.who_has)).address


@contextlib.contextmanager
def recorded(client):
    """Yield a Recorder on the scheduler of a LocalCluster, which lives in this process."""
    recorder, scheduler = Recorder(), client.cluster.scheduler
    recorder.start(scheduler)
    scheduler.add_plugin(recorder, name="recorder")
    try:
        yield recorder
    finally:
        scheduler.remove_plugin("recorder")
