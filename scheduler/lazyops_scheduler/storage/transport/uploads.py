"""Objects that are on their way to a store while their thread computes the next."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent import futures
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.formats.zarr.internals import start, wait
from lazyops_scheduler.storage.transport.objects import Objects
from lazyops_scheduler.storage.transport.retries import DEFAULT_RETRIES
from lazyops_scheduler.storage.transport.transports import REQUESTS_AT_ONCE, Answer, same_bytes

REQUEST_STATE = 2**16
"""Bytes that a client library holds for a request, besides its body."""
Encode = Callable[[Block, Answer | None], bytes]
"""Returns an object that has some values in it, given the old object if there is one."""


class Uploads:
    """One thread's writes in flight, oldest first."""

    def __init__(self, objects: Objects, nbytes: int) -> None:
        self._objects, self._room = objects, nbytes
        self._pending: dict[str, tuple[Future[None], int]] = {}

    def add(self, key: str, data: bytes) -> None:
        """Start storing an object, and return once those in flight fit."""
        self.finish(key)
        self._start(key, self._objects.upload(key, data), len(data))

    def merge(self, key: str, values: Block, encode: Encode) -> None:
        """Start storing values in a part of an object, keeping what any other writer stores in the rest."""
        self.finish(key)
        old = wait(self._objects.fetch(key))
        data, values = encode(values, old), values.copy()
        held = len(data) + values.nbytes + (0 if old is None else old.data.size)
        self._start(key, self._swap(key, data, old, lambda now: encode(values, now)), held)

    async def _swap(self, key: str, data: bytes, old: Answer | None, again: Callable[[Answer | None], bytes]) -> None:
        """Store an object if it is still `old`. Each time that another writer came first, encode it `again`."""
        needless = 0
        while not await self._objects.upload_if(key, data, old):
            before, old = old, await self._objects.fetch(key)
            needless = needless + 1 if same_bytes(before, old) else 0
            if needless > DEFAULT_RETRIES:
                raise OSError("the store keeps answering that it has changed, although it has not")
            data = await asyncio.to_thread(again, old)

    def _start(self, key: str, upload: Coroutine[Any, Any, None], nbytes: int) -> None:
        size = nbytes + REQUEST_STATE
        self._pending[key] = start(upload), size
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
        pending = [future for future, _ in self._pending.values()]
        try:
            futures.wait(pending)
        finally:
            for future in pending:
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
