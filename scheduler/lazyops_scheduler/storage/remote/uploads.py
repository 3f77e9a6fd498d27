"""Objects that are on their way to a store while their thread computes the next."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager

from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.remote.objects import Objects
from lazyops_scheduler.storage.remote.transports import REQUESTS_AT_ONCE
from lazyops_scheduler.storage.zarr.internals import start

REQUEST_STATE = 2**16
"""Bytes that a client library holds for a request, besides its body."""


class Uploads:
    """One thread's writes in flight, oldest first."""

    def __init__(self, objects: Objects, nbytes: int) -> None:
        self._objects, self._room = objects, nbytes
        self._pending: dict[str, tuple[Future[None], int]] = {}

    def add(self, key: str, data: bytes) -> None:
        """Start storing an object, and return once those in flight fit."""
        self.finish(key)
        size = len(data) + REQUEST_STATE
        self._pending[key] = start(self._objects.upload(key, data)), size
        self._room -= size
        while self._pending:
            oldest, (future, _) = next(iter(self._pending.items()))
            if self._room >= 0 and len(self._pending) <= REQUESTS_AT_ONCE and not future.done():
                return
            self.finish(oldest)

    def finish(self, key: str) -> None:
        """Wait until any write of a key has ended, and raise if it failed."""
        if key in self._pending:
            future, size = self._pending[key]
            with reporting(f"write chunk {self._objects.label(key)}"):
                future.result()
            del self._pending[key]
            self._room += size

    def finish_all(self) -> None:
        """Wait for every write, and raise the first failure."""
        for key in list(self._pending):
            self.finish(key)

    def settle(self) -> None:
        """Wait for every write, however it ends. One that was cancelled might still land after the clean-up."""
        futures = [future for future, _ in self._pending.values()]
        try:
            wait(futures)
        finally:
            for future in futures:
                future.cancel()


class _Current(threading.local):
    def __init__(self) -> None:
        self.uploads: dict[Objects, Uploads] = {}


_current = _Current()


@contextmanager
def uploading(objects: Objects, nbytes: int) -> Iterator[Uploads]:
    """Give this thread's uploads to a place. Leaving the outermost such context waits for them all."""
    if objects in _current.uploads:
        yield _current.uploads[objects]
        return
    uploads = _current.uploads[objects] = Uploads(objects, nbytes)
    try:
        yield uploads
        uploads.finish_all()
    finally:
        del _current.uploads[objects]
        uploads.settle()
