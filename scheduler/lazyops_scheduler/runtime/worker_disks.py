"""Spill files on a cluster that shares no place: each is part of the result of the task that wrote it.

So Dask makes them again when a worker is lost, moves them when it retires, and tells when they may go. A reader does
not depend on those results, which Dask would fetch whole. It depends on their stage's end, whose `Catalog` says which
key has each file, and asks a worker that holds that key for the ranges that it needs.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import functools
import itertools
import os
import shutil
import threading
import uuid
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

import numpy as np
from dask.sizeof import sizeof
from distributed import Reschedule
from distributed.protocol import dask_deserialize, dask_serialize, deserialize, pickle, serialize, to_serialize
from distributed.worker import WORKER_ANY_RUNNING

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime import on_worker
from lazyops_scheduler.runtime.scratch import ByteRange, Folder, Scratch, batches
from lazyops_scheduler.runtime.store import Key
from lazyops_scheduler.storage.transport.objects import together

_ADVICE = "Set lazyops.spill-directory to a shared folder or an object store, which outlives the workers."
_HANDLER = "lazyops_read"
_SWEEP = 0.1
"""Seconds between looks for files whose key has gone."""
_RETRY = 0.1
"""Seconds for the scheduler to hear of a worker that has stopped answering."""
_SLOW_ANSWER = 1.0
"""Seconds after which the scheduler is asked whether a worker that has not answered is still there."""
_MOST_TRIES = 20
"""How often readers may miss files while no worker is lost. So many timeouts outlast a silent worker's expiry."""

File = tuple[str, str]
"""A buffer's name, and that of one of its files."""


class Origin(NamedTuple):
    """One run of a task. Its files have a folder of this name on any worker that holds its result."""

    key: Key
    folder: str


class Catalog(dict[File, Origin]):
    """Which task wrote each file."""

    barrier: Key = None
    """The key of the stage's end that gives it, if it lists the files of a whole stage."""
    holders: dict[Key, list[str]] | None = None
    """The workers that hold each key, as this process last heard."""

    def __getstate__(self) -> dict[str, Any]:
        return {"barrier": self.barrier}


class Spilled(dict[Any, Any]):
    """A task's result with the files that it wrote. They count in its size, and travel with it between workers.

    A plain pickle only names them, so that it costs Dask nothing to move the result out of a worker's memory.
    """

    def __init__(self, made: dict[Any, Any], origin: Origin, sizes: dict[File, int]) -> None:
        super().__init__(made)
        self.origin, self.sizes = origin, sizes


@sizeof.register(Spilled)
def _size(spilled: Spilled) -> int:
    return int(sizeof(dict(spilled))) + sum(spilled.sizes.values())


@dask_serialize.register(Spilled)
def _send(spilled: Spilled, context: Any = None) -> tuple[dict[str, Any], list[Any]]:
    if context is None:  # It is not going to another process.
        raise NotImplementedError
    header, frames = serialize((dict(spilled), spilled.origin, spilled.sizes), ("pickle",), on_error="raise")
    for (buffer, file), size in spilled.sizes.items():
        frames += [data.data for data in _copy_of(spilled.origin).read(buffer, [ByteRange(file, 0, size)], 0)]
    return {"header": header, "count": len(frames) - len(spilled.sizes)}, frames


@dask_deserialize.register(Spilled)
def _receive(header: dict[str, Any], frames: list[Any]) -> Spilled:
    made, origin, sizes = deserialize(header["header"], frames[: header["count"]])
    spilled = Spilled(made, origin, sizes)
    for worker in on_worker.receiving_workers(origin.key):
        folder = _shelve(worker, origin, spilled)
        for (buffer, file), frame in zip(sizes, frames[header["count"] :], strict=True):
            folder.write(buffer, file, [np.frombuffer(frame, np.uint8)], sizes[buffer, file])
    return spilled


_shelves: weakref.WeakKeyDictionary[Any, dict[Origin, weakref.ref[Any]]] = weakref.WeakKeyDictionary()
"""For each worker of this process, its folders, each with the object that it was made for."""
_shelving = threading.Lock()


def _folder(worker: Any, name: str) -> Folder:
    return Folder(os.path.join(worker.local_directory, name))


def _shelve(worker: Any, origin: Origin, owner: object) -> Folder:
    """Make a folder that a worker serves for as long as it has the key, or the owner lives."""
    with _shelving:
        if not (shelf := _shelves.setdefault(worker, {})):
            worker.handlers[_HANDLER] = _server(worker)
            worker.loop.add_callback(_sweep, worker, shelf)
        shelf[origin] = weakref.ref(owner)
        os.makedirs((folder := _folder(worker, origin.folder)).path, mode=0o700, exist_ok=True)
    return folder


async def _sweep(worker: Any, shelf: dict[Origin, weakref.ref[Any]]) -> None:
    """Remove folders until none is left. A finaliser would not do, since Dask drops a value that it moves to disk."""
    is_empty = False
    while not is_empty and worker.status in WORKER_ANY_RUNNING:
        await asyncio.sleep(_SWEEP)
        with _shelving:
            gone = [origin for origin, owner in shelf.items() if owner() is None and origin.key not in worker.data]
            # Out of the way at once, since the same result may come back while its files are being removed.
            paths = [_folder(worker, origin.folder).path for origin in gone]
            for origin, path in zip(gone, paths, strict=True):
                del shelf[origin]
                with contextlib.suppress(OSError):
                    os.rename(path, f"{path}-gone")
            is_empty = not shelf
        for path in paths:
            await asyncio.to_thread(shutil.rmtree, f"{path}-gone", ignore_errors=True)


def _copy_of(origin: Origin) -> Folder:
    """Return a folder of this process's with a task's files."""
    with _shelving:
        holders = [worker for worker, shelf in _shelves.items() if origin in shelf]
    return _folder(max(holders, key=lambda worker: origin.key in worker.data), origin.folder)


Wanted = tuple[str, str, int, int]
"""A folder, a file, and the start and size of a range."""


def _server(worker: Any) -> Callable[..., Any]:
    async def serve(buffer: str, ranges: Sequence[Wanted]) -> dict[str, Any]:
        data = await asyncio.to_thread(_joined, worker, buffer, ranges)
        return {} if data is None else {"data": to_serialize(data)}

    return serve


def _joined(worker: Any, buffer: str, ranges: Sequence[Wanted]) -> Block | None:
    """Return ranges of a worker's files end to end, or None if it lacks one of their folders."""
    data, end = np.empty(sum(size for *_, size in ranges), np.uint8), 0
    for name, own in itertools.groupby(ranges, lambda wanted: wanted[0]):
        folder = _folder(worker, name)
        wanted = [ByteRange(file, start, size, data[end : (end := end + size)]) for _, file, start, size in own]
        try:
            collections.deque(folder.read(buffer, wanted, 0), maxlen=0)
        except StorageError:
            if os.path.isdir(folder.path):
                raise
            return None
    return data


class TaskFiles:
    """What one run of a task knows of the files that it may read, and those that it has written."""

    def __init__(self, catalogs: Iterable[Catalog]) -> None:
        self.catalogs = [catalog for catalog in catalogs if catalog.barrier is not None]
        self.origin = Origin(on_worker.current_key(), f"lazyops-{uuid.uuid4().hex}")
        self.sizes: dict[File, int] = {}

    @functools.cached_property
    def folder(self) -> Folder:
        return _shelve(on_worker.current_worker(), self.origin, self)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Have this thread's reads and writes be the task's."""
        outer = _TASK.set(self)
        try:
            yield
        finally:
            _TASK.reset(outer)

    def catalog(self) -> Catalog:
        """Return the list of what it has written."""
        return Catalog(dict.fromkeys(self.sizes, self.origin))

    def attached_to(self, made: dict[Any, Any]) -> Spilled:
        """Return its result, with the files."""
        _shelve(on_worker.current_worker(), self.origin, spilled := Spilled(made, self.origin, self.sizes))
        return spilled


_TASK: ContextVar[TaskFiles] = ContextVar("task")


class WorkerDisks(Scratch):
    """Folders in the workers' local directories."""

    in_results = True

    def _task(self) -> TaskFiles:
        if (task := _TASK.get(None)) is None:
            raise StorageError(f"only the cluster's workers can read what they have spilled. {_ADVICE}")
        return task

    def exists(self, buffer: str, file: str) -> bool:
        return (buffer, file) in self._task().sizes

    def write(self, buffer: str, file: str, parts: Iterable[Block], size: int) -> None:
        task = self._task()
        task.folder.write(buffer, file, parts, size)
        task.sizes[buffer, file] = size

    def read(self, buffer: str, ranges: Sequence[ByteRange], room: int) -> Generator[Block]:
        catalogs = self._task().catalogs
        for batch in batches(ranges, room):
            catalog = next(catalog for catalog in catalogs if (buffer, batch[0].file) in catalog)
            found = on_worker.wait_for(_fetch, on_worker.current_worker(), catalog, buffer, batch)
            if found is None:
                _wait_for_writers(catalog, {catalog[buffer, wanted.file].key for wanted in batch})
            found.reverse()
            while found:
                yield found.pop()


async def _fetch(worker: Any, catalog: Catalog, buffer: str, batch: Sequence[ByteRange]) -> list[Block] | None:
    """Return some ranges, or None if one is lost. Where they are not found, the scheduler is asked anew."""
    origins = [catalog[buffer, wanted.file] for wanted in batch]
    if catalog.holders and (found := await _fetch_from(worker, catalog.holders, buffer, batch, origins)):
        return found
    if catalog.holders:
        await asyncio.sleep(_RETRY)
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
            return await asyncio.to_thread(_joined, worker, buffer, asked[address])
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
    request = asyncio.ensure_future(getattr(worker.rpc(address), _HANDLER)(buffer=buffer, ranges=ranges))
    try:
        while not (await asyncio.wait([request], timeout=_SLOW_ANSWER))[0]:
            if address not in (await worker.scheduler.who_has(keys=[key]))[key]:
                return None
        return request.result().get("data")
    except StorageError:
        raise
    except OSError:
        return None
    finally:
        request.cancel()


def _wait_for_writers(catalog: Catalog, keys: Iterable[Key]) -> NoReturn:
    """Leave this task, and have the scheduler hold it and the other readers back until their files are all there."""
    on_worker.stop_if_cancelled()
    ask = on_worker.current_worker().scheduler.run_function
    arguments = catalog.barrier, [*keys], _MOST_TRIES
    answer = on_worker.wait_for(ask, function=pickle.dumps(_releaser()), args=pickle.dumps(arguments))
    if trouble := answer.get("result", answer.get("exception_text")):
        raise StorageError(f"part of what the run has spilled cannot be read: {trouble}. {_ADVICE}")
    raise Reschedule


def _releaser() -> Callable[..., str | None]:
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
