"""Holding back the tasks for which a worker has no memory, by one of Dask's worker resources.

They then wait in no thread, show on the dashboard, and may be stolen by a worker that has room.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from distributed import WorkerPlugin

RESOURCE = "lazyops-memory"
_BUDGET = 1_000_000
"""A worker's whole budget. Shares of it are whole numbers, so that giving them back leaves no rounding error."""
_POLL_SECONDS = 2.0


def offer_budgets(client: Any) -> None:
    """Give the resource to every worker, and to those that join while the client lives or a task has a claim on it."""
    resource, budget, name, owner = RESOURCE, _BUDGET, f"{RESOURCE}-{client.id}", client.id

    # All are local, so that they are pickled by value and a process without lazyops can run them.
    class OfferBudget(WorkerPlugin):
        idempotent = True

        async def setup(self, worker: Any) -> None:
            if resource not in worker.state.total_resources:  # The scheduler would forget what is in use.
                await worker.set_resources(**{resource: budget})

    def is_offered(dask_scheduler: Any) -> bool:
        return name in dask_scheduler.worker_plugins

    async def withdraw_when_unused(dask_scheduler: Any, seconds: float) -> None:
        import asyncio

        tasks = dask_scheduler.tasks.values()
        while owner in dask_scheduler.clients or any(resource in (one.resource_restrictions or ()) for one in tasks):
            await asyncio.sleep(seconds)
        if is_offered(dask_scheduler):
            await dask_scheduler.unregister_worker_plugin(None, name)

    with contextlib.suppress(OSError):  # A worker has died meanwhile. The others have been told.
        # Asked apart, since what is not waited for may start only after the plugin has been registered.
        if not client.run_on_scheduler(is_offered):
            client.run_on_scheduler(withdraw_when_unused, seconds=_POLL_SECONDS, wait=False)
            client.register_plugin(OfferBudget(), name=name)


def with_memory_claim(annotations: Mapping[str, Any], lanes: int, address: str | None) -> dict[str, Any]:
    """Return the user's annotations for tasks of which a worker may run only so many at once.

    Dask does not queue such tasks, and would send them all to the worker that has their program. So they start out at
    the `address` given, unless the user has chosen.
    """
    given, share = annotations.get("resources", {}), {RESOURCE: _BUDGET // lanes}
    resources = (lambda key: {**given(key), **share}) if callable(given) else {**given, **share}
    if given or "workers" in annotations:
        return {**annotations, "resources": resources}
    return {**annotations, "resources": resources, "allow_other_workers": True} | (
        {"workers": [address]} if address else {}
    )
