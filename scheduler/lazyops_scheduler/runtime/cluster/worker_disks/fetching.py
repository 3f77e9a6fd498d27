"""Asking workers for ranges of spill files, and having Dask make the files again if they are lost."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
from distributed import Reschedule
from distributed.protocol import pickle

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime.cluster import on_worker
from lazyops_scheduler.runtime.cluster.worker_disks.catalog import Catalog, Origin
from lazyops_scheduler.runtime.cluster.worker_disks.folders import HANDLER, Wanted, read_ranges
from lazyops_scheduler.runtime.scratch import ByteRange
from lazyops_scheduler.runtime.store import Key
from lazyops_scheduler.storage.transport.objects import together

ADVICE = "Set lazyops.spill-directory to a shared folder or an object store, which outlives the workers."
_RETRY_SECONDS = 0.1
"""Seconds for the scheduler to hear of a worker that has stopped answering."""
_SLOW_ANSWER_SECONDS = 1.0
"""Seconds after which the scheduler is asked whether a worker that has not answered is still there."""
_MOST_TRIES = 20
"""How often readers may miss files while no worker is lost. So many timeouts outlast a silent worker's expiry."""


async def fetch(worker: Any, catalog: Catalog, buffer: str, batch: Sequence[ByteRange]) -> list[Block] | None:
    """Return some ranges, or None if one is lost. Where they are not found, the scheduler is asked anew."""
    origins = [catalog[buffer, wanted.file] for wanted in batch]
    if catalog.holders and (found := await _fetch_from(worker, catalog.holders, buffer, batch, origins)):
        return found
    if catalog.holders:
        await asyncio.sleep(_RETRY_SECONDS)
    catalog.holders = await worker.scheduler.who_has(keys=list({origin.key for origin in catalog.values()}))
    return await _fetch_from(worker, catalog.holders, buffer, batch, origins)


async def _fetch_from(
    worker: Any, holders: dict[Key, list[str]], buffer: str, batch: Sequence[ByteRange], origins: Sequence[Origin]
) -> list[Block] | None:
    """Return some ranges, with one request to each worker that has any, or None if one cannot be had."""
    if not all(holders[origin.key] for origin in origins):
        return None
    addresses = [worker.address if worker.address in holders[key] else holders[key][0] for key, _ in origins]
    asked: dict[str, list[Wanted]] = {}
    for address, origin, (file, start, size, _) in zip(addresses, origins, batch, strict=True):
        asked.setdefault(address, []).append((origin.folder, file, start, size))

    async def ask(address: str) -> Any:
        if address == worker.address:
            return await asyncio.to_thread(read_ranges, worker, buffer, asked[address])
        return await _ask_another(worker, address, origins[addresses.index(address)].key, buffer, asked[address])

    answers = await together(map(ask, asked))
    if any(data is None for data in answers):
        return None
    parts = {
        address: iter(np.split(data, np.cumsum([size for *_, size in own])))
        for (address, own), data in zip(asked.items(), answers, strict=True)
    }
    return [next(parts[address]) for address in addresses]


async def _ask_another(worker: Any, address: str, key: Key, buffer: str, ranges: Sequence[Wanted]) -> Any:
    """Return ranges from a worker that holds a key, or None. Dask would go on calling a dead one until its timeout."""
    request = asyncio.ensure_future(getattr(worker.rpc(address), HANDLER)(buffer=buffer, ranges=ranges))
    try:
        while not (await asyncio.wait([request], timeout=_SLOW_ANSWER_SECONDS))[0]:
            if address not in (await worker.scheduler.who_has(keys=[key]))[key]:
                return None
        return request.result().get("data")
    except StorageError:
        raise
    except OSError:
        return None
    finally:
        request.cancel()


def wait_for_writers(catalog: Catalog, keys: Iterable[Key]) -> NoReturn:
    """Leave this task, and have the scheduler hold it and the other readers back until their files are all there."""
    on_worker.stop_if_cancelled()
    ask = on_worker.current_worker().scheduler.run_function
    arguments = catalog.barrier, [*keys], _MOST_TRIES
    answer = on_worker.wait_for(ask, function=pickle.dumps(_barrier_releaser()), args=pickle.dumps(arguments))
    if trouble := answer.get("result", answer.get("exception_text")):
        raise StorageError(f"part of what the run has spilled cannot be read: {trouble}. {ADVICE}")
    raise Reschedule


def _barrier_releaser() -> Callable[..., str | None]:
    # Local, so that it is pickled by value and the scheduler does not need lazyops.
    def release_barrier(barrier: Any, keys: list[Any], most: int, dask_scheduler: Any) -> str | None:
        """Have Dask make a stage's end again, as if that had been lost. Or else return why that would not help."""
        tasks, workers = dask_scheduler.tasks, set(dask_scheduler.workers)
        if not all(key in tasks and (tasks[key].who_wants or tasks[key].waiters) for key in keys):
            return "a worker was lost, and the persisted array that kept these files has been released"
        if (end := tasks[barrier]).state == "memory":
            end.metadata = end.metadata or {}
            before, tries = end.metadata.get("lazyops-tries", (workers, 0))
            if (tries := tries + 1 if before <= workers else 1) > most:
                return "the worker that has it does not give it"
            end.metadata["lazyops-tries"] = workers, tries
            dask_scheduler.transitions({barrier: "released"}, f"lazyops-lost-spills-{barrier}")
        return None

    return release_barrier
