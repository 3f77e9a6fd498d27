"""What code that runs on a cluster's worker can ask of that worker, and of its scheduler."""

from __future__ import annotations

import sys
from typing import Any


def current_key() -> Any:
    """Return the key of the task that this thread runs for a worker, or None."""
    # Importing distributed is slow, and a process that has not done so has no worker.
    module = sys.modules.get("distributed.worker")
    return module and getattr(module.thread_state, "key", None)


def current_worker() -> Any:
    """Return the worker whose task this thread runs."""
    return sys.modules["distributed"].get_worker()


def stop_if_cancelled(*_: object) -> None:
    """Leave this thread's task, if it is a worker's and has been cancelled. Dask would let it run to its end."""
    task = (key := current_key()) and current_worker().state.tasks.get(key)
    if task and task.state == "cancelled":
        # Not an error, since the scheduler may ask for the task again before the worker hears that it has ended.
        raise sys.modules["distributed"].Reschedule


def receiving_workers(key: Any) -> list[Any]:
    """Return the workers of this process that a key's value may be arriving at. Dask does not say which it is."""
    from distributed import Worker
    from distributed.worker import WORKER_ANY_RUNNING

    workers = [one for one in Worker._instances if one.status in WORKER_ANY_RUNNING and key not in one.data]
    fetching = [one for one in workers if key in one.state.tasks]
    return fetching or workers  # `Client.replicate` fetches first, and makes the key known afterwards.


def wait_for(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Return the result of a coroutine function, which the current worker's event loop runs."""
    from distributed.utils import sync

    return sync(current_worker().loop, function, *arguments, **keywords)


async def wanted_state(scheduler: Any, key: Any) -> str | None:
    """Return the state of a key, or None unless some client, or some task that has yet to end, needs it."""
    state: str | None = (await scheduler.get_task_status(keys=[key]))[key]
    return None if state in ("released", "forgotten") else state
