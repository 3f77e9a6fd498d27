"""What a run has read, kept by a cluster's scheduler for tasks that must run again.

A record is the metadata of a key, so it outlives every worker and client, and goes when Dask forgets that key.
"""

from __future__ import annotations

import pickle
from collections.abc import Collection, Mapping
from typing import Any

import cloudpickle

from lazyops_scheduler.runtime.cluster import on_worker
from lazyops_scheduler.storage.chunks.versions import Reads

Programs = Mapping[Any, Collection[str]]
"""The keys of stages' programs, each with the tokens of the sources that it reads."""


async def write_record(scheduler: Any, key: Any, value: object) -> None:
    """Keep a value for as long as a key is known."""
    if (await scheduler.get_task_status(keys=[key]))[key] is not None:
        await scheduler.set_metadata(keys=[key], value=cloudpickle.dumps(value))


async def read_record(scheduler: Any, key: Any) -> Any:
    """Return what is kept for a key, or None."""
    stored = await scheduler.get_metadata(keys=[key], default=None)
    return stored and pickle.loads(stored)


def recorded_for(key: Any) -> Any:
    """Return the same from within a task."""
    return on_worker.wait_for(read_record, on_worker.current_worker().scheduler, key)


async def record_reads(scheduler: Any, programs: Programs, reads: Mapping[str, Reads]) -> None:
    """Have the tasks of some stages raise from now on, unless they read the same versions."""
    for key, tokens in programs.items():
        await write_record(scheduler, key, {token: reads[token] for token in tokens if token in reads})
