"""Tying the spill files in a shared folder or an object store to a key, so that they go when nothing wants it.

The client removes them when its run ends. This serves a client that dies, and the arrays that outlive their run.
"""

from __future__ import annotations

import asyncio
import contextlib
import operator
import os
import pickle
import uuid
import weakref
from typing import Any

import cloudpickle
from dask.task_spec import Task
from distributed import LocalCluster
from distributed.worker import WORKER_ANY_RUNNING

from lazyops_scheduler.runtime.cluster import on_worker
from lazyops_scheduler.runtime.scratch import Lease, Scratch

_POLL = 0.5
_OUTLIVING: weakref.WeakKeyDictionary[Any, list[Lease]] = weakref.WeakKeyDictionary()
"""For each cluster that ends with this process, the leases that it has taken over."""


class _Keeper:
    """The value of that key. Each worker that gets it watches the key."""

    def __init__(self, scratch: Scratch, key: str) -> None:
        self.scratch, self.key = scratch, key

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for worker in on_worker.receiving_workers(self.key):
            worker.loop.add_callback(self._watch, worker)

    def restored(self) -> _Keeper:
        self.scratch.restore()
        return self

    async def _watch(self, worker: Any) -> None:
        while worker.status in WORKER_ANY_RUNNING:
            with contextlib.suppress(OSError):  # The scheduler does not answer.
                if not await on_worker.wanted_state(worker.scheduler, self.key):
                    await asyncio.to_thread(self.scratch.remove)
                    return
            await asyncio.sleep(_POLL)


def keep(client: Any, scratch: Scratch) -> Any:
    """Return the future of a key for some scratch space. Whatever writes there must depend on it."""
    key = f"scratch-{uuid.uuid4().hex}"
    keeper = Task(None, pickle.loads, cloudpickle.dumps(_Keeper(scratch, key)))
    return client.get({key: Task(key, operator.methodcaller("restored"), keeper)}, key, sync=False)


def leave_to_cluster(client: Any, lease: Lease) -> None:
    """Have only the key decide when the files go, unless the workers end with this process and cannot remove them."""
    if not isinstance(client.cluster, LocalCluster):
        lease.disown()
        return
    # A lease holds a file open, so those that the workers have dealt with are dropped.
    kept = [old for old in _OUTLIVING.get(client.cluster, ()) if all(map(os.path.exists, old.scratch.paths()))]
    _OUTLIVING[client.cluster] = [*kept, lease]
