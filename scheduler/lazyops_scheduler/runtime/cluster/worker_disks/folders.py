"""A worker's folders of spill files: making them, serving ranges from them, and removing them."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import itertools
import os
import shutil
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from distributed.protocol.serialize import to_serialize
from distributed.worker import WORKER_ANY_RUNNING

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.program import Block
from lazyops_scheduler.runtime.cluster.worker_disks.catalog import Origin
from lazyops_scheduler.runtime.scratch import ByteRange, Folder

HANDLER = "lazyops_read"
_SWEEP_SECONDS = 0.1
"""Seconds between looks for files whose key has gone."""
_FOLDERS: weakref.WeakKeyDictionary[Any, dict[Origin, weakref.ref[Any]]] = weakref.WeakKeyDictionary()
"""For each worker of this process, its folders, each with the object that it was made for."""
_LOCK = threading.Lock()


def _folder(worker: Any, name: str) -> Folder:
    return Folder(os.path.join(worker.local_directory, name))


def keep_folder(worker: Any, origin: Origin, owner: object) -> Folder:
    """Make a folder that a worker serves for as long as it has the key, or the owner lives."""
    with _LOCK:
        if not (kept := _FOLDERS.setdefault(worker, {})):
            worker.handlers[HANDLER] = _handler_for(worker)
            worker.loop.add_callback(_sweep, worker, kept)
        kept[origin] = weakref.ref(owner)
        os.makedirs((folder := _folder(worker, origin.folder)).path, mode=0o700, exist_ok=True)
    return folder


async def _sweep(worker: Any, kept: dict[Origin, weakref.ref[Any]]) -> None:
    """Remove folders until none is left. A finaliser would not do, since Dask drops a value that it moves to disk."""
    is_empty = False
    while not is_empty and worker.status in WORKER_ANY_RUNNING:
        await asyncio.sleep(_SWEEP_SECONDS)
        with _LOCK:
            gone = [origin for origin, owner in kept.items() if owner() is None and origin.key not in worker.data]
            # Out of the way at once, since the same result may come back while its files are being removed.
            paths = [_folder(worker, origin.folder).path for origin in gone]
            for origin, path in zip(gone, paths, strict=True):
                del kept[origin]
                with contextlib.suppress(OSError):
                    os.rename(path, f"{path}-gone")
            is_empty = not kept
        for path in paths:
            await asyncio.to_thread(shutil.rmtree, f"{path}-gone", ignore_errors=True)


def local_copy(origin: Origin) -> Folder:
    """Return a folder of this process's with a task's files."""
    with _LOCK:
        holders = [worker for worker, kept in _FOLDERS.items() if origin in kept]
    return _folder(max(holders, key=lambda worker: origin.key in worker.data), origin.folder)


Wanted = tuple[str, str, int, int]
"""A folder, a file, and the start and size of a range."""


def _handler_for(worker: Any) -> Callable[..., Any]:
    async def serve(buffer: str, ranges: Sequence[Wanted]) -> dict[str, Any]:
        data = await asyncio.to_thread(read_ranges, worker, buffer, ranges)
        return {} if data is None else {"data": to_serialize(data)}

    return serve


def read_ranges(worker: Any, buffer: str, ranges: Sequence[Wanted]) -> Block | None:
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
