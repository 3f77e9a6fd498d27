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


def offer_budgets(client: Any) -> None:
    """Give the resource to every worker, and to those that join later."""
    resources = {RESOURCE: _BUDGET}

    # Local, so that it is pickled by value and a worker without lazyops can still start.
    class OfferBudget(WorkerPlugin):
        idempotent = True

        async def setup(self, worker: Any) -> None:
            await worker.set_resources(**resources)

    with contextlib.suppress(OSError):  # A worker has died meanwhile. The others have been told.
        client.register_plugin(OfferBudget(), name=RESOURCE)


def limited(annotations: Mapping[str, Any], lanes: int, address: str | None) -> dict[str, Any]:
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
