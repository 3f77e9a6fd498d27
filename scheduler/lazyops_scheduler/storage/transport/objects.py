"""The objects under one prefix of a store."""

from __future__ import annotations

import asyncio
import json
import os
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import dask.config

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.chunks.versions import Version
from lazyops_scheduler.storage.formats.zarr.internals import wait
from lazyops_scheduler.storage.formats.zarr.stores import Options, folder_of, label_of, locate
from lazyops_scheduler.storage.transport.retries import DEFAULT_RETRIES, is_denial, retried
from lazyops_scheduler.storage.transport.transports import REQUESTS_AT_ONCE, Answer, Transport, transport_for

T = TypeVar("T")

_ARRAY_METADATA, _GROUP_METADATA = ("zarr.json", ".zarray"), ("zarr.json", ".zmetadata")

_slots: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = weakref.WeakKeyDictionary()


class Claim(NamedTuple):
    """A writer's right to a place. It lasts while the object at `key` holds the writer's own `token`."""

    key: str
    token: str


class Objects:
    """The objects under a StorePath. Names are literal, and transient failures are retried. It can be pickled.

    The plain methods block, from any thread. The coroutines run on zarr-python's loop: see `internals.start`.
    """

    def __init__(self, place: Any) -> None:
        self.place = place
        self.claim: Claim | None = None
        self._retries = dask.config.get("lazyops.retries", DEFAULT_RETRIES)
        if not isinstance(self._retries, int) or self._retries < 0:
            raise ValueError(f"lazyops.retries must be a whole number that is not negative, not {self._retries!r}")
        self._connected: tuple[int, Transport] | None = None
        self._asking: asyncio.Future[bool] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_connected": None, "_asking": None}

    def label(self, key: str) -> str:
        """Return the name of an object for errors."""
        return label_of(self.place / key)

    def _key(self, key: str) -> str:
        return f"{self.place.path}/{key}" if self.place.path else key

    def transport(self) -> Transport:
        """Return this process's way to the store. Making it requests nothing."""
        if self._connected is None or self._connected[0] != os.getpid():
            self._connected = os.getpid(), transport_for(self.place.store, self._retries)
        return self._connected[1]

    async def _request(self, call: Callable[[Transport], Awaitable[T]]) -> T:
        transport, loop = self.transport(), asyncio.get_running_loop()
        if loop not in _slots:
            _slots[loop] = asyncio.Semaphore(REQUESTS_AT_ONCE)
        # The slot is kept during a pause, so that a store which asks for fewer requests gets fewer.
        async with _slots[loop]:
            try:
                return await retried(lambda: call(transport), self._retries)
            except Exception as error:
                if is_denial(error) and not isinstance(error, PermissionError):
                    raise PermissionError(str(error)) from error
                raise

    async def fetch(self, key: str, span: slice | None = None) -> Answer | None:
        """Return an object, `slice(start, stop)` of it or its last `slice(-size, None)`, or None if it is missing."""
        return await self._request(lambda transport: transport.get(self._key(key), span))

    async def fetch_chunk(self, key: str, span: slice | None = None) -> Answer | None:
        """Fetch an object of the array at this place. None stands for the fill value, so the array must be there."""
        if (answer := await self.fetch(key, span)) is None:
            await self.require_array()
        return answer

    async def require_array(self) -> None:
        """Raise unless the store answers here. At a wrong address, or once a bucket is gone, every key is missing."""
        # Chunks that are found missing at about the same time share one question.
        if self._asking is None or self._asking.done() or self._asking.get_loop() is not asyncio.get_running_loop():
            self._asking = asyncio.ensure_future(self._finds_metadata())
        if not await asyncio.shield(self._asking):
            raise StorageError(f"the Zarr array {label_of(self.place)} is no longer there, or its address is wrong")

    async def _finds_metadata(self) -> bool:
        """Return whether the array's metadata is found, or else that of a group which may hold the only copy of it."""
        objects, names = self, _ARRAY_METADATA
        while not any(await together(map(objects._finds, names))):
            if not objects.place.path:
                return False
            above = type(self.place)(self.place.store, objects.place.path.rpartition("/")[0])
            objects, names = Objects(above), _GROUP_METADATA
        return True

    async def _finds(self, key: str) -> bool:
        try:
            return await self.fetch(key) is not None
        except PermissionError:  # S3 denies a key that is missing to whoever may not list its bucket.
            return False

    async def upload(self, key: str, data: bytes) -> None:
        """Store an object. Under a `claim`, one that exists is replaced only while the claim holds."""
        if self.claim is not None:
            if await self.upload_if(key, data, None):
                return
            if not await self.holds(self.claim):
                raise self.taken_over()
        await self._request(lambda transport: transport.put(self._key(key), data))

    async def upload_if(self, key: str, data: bytes, old: Answer | None) -> bool:
        """Store an object if it is still `old`, or still missing if that is None. Return whether it was stored."""
        return await self._request(lambda transport: transport.put_if(self._key(key), data, old))

    async def holds(self, claim: Claim) -> bool:
        """Return whether no other writer has replaced or removed a claim."""
        answer = await self.fetch(claim.key)
        return answer is not None and claim.token.encode() in answer.data.tobytes()

    def taken_over(self) -> StorageError:
        """Return the error of a writer whose claim no longer holds."""
        return StorageError(f"cannot write {label_of(self.place)}: another write has taken it over")

    async def remove(self, key: str) -> None:
        """Remove an object, if it exists."""
        await self._request(lambda transport: transport.delete(self._key(key)))

    async def version(self, key: str) -> Version | None:
        """Return an object's version, or None if it is missing."""
        return await self._request(lambda transport: transport.version(self._key(key)))

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        """Return some objects, fetched together, with None for any that is missing."""
        if (folder := folder_of(self.place)) is not None:  # Asking a local store would make it create its root.
            paths = [Path(folder, key) for key in keys]
            return [path.read_bytes() if path.is_file() else None for path in paths]
        answers = wait(together([self.fetch(key) for key in keys]))
        return [None if answer is None else answer.data.tobytes() for answer in answers]

    def get(self, key: str) -> bytes | None:
        """Return an object, if it exists."""
        return self.get_many([key])[0]

    def get_json(self, key: str) -> dict[str, Any]:
        """Return a JSON object, or an empty one if the key is missing."""
        return self.parsed(key, self.get(key))

    def parsed(self, key: str, text: bytes | None) -> dict[str, Any]:
        """Return the JSON object that was fetched from a key, or an empty one if the key was missing."""
        try:
            return dict(json.loads(text or b"{}"))
        except (ValueError, TypeError) as error:
            raise StorageError(f"{self.label(key)} is corrupt: {error}") from error

    def get_ranges(self, ranges: Iterable[tuple[str, int, int]]) -> list[Block]:
        """Return the bytes at each (key, start, size), fetched together. They must all exist."""

        async def get_range(key: str, start: int, size: int) -> Block:
            with reporting(f"read {self.label(key)}"):
                answer = await self.fetch(key, slice(start, start + size))
                if answer is None or answer.data.size != size:
                    raise EOFError("it is missing or truncated")
                return answer.data

        return wait(together([get_range(*each) for each in ranges]))

    def put(self, key: str, data: bytes) -> None:
        """Store an object."""
        with reporting(f"write {self.label(key)}"):
            wait(self.upload(key, data))

    async def versions(self) -> dict[str, Version]:
        """Return every key under the prefix, relative to it, with its version."""
        prefix = self._key("")
        listing = await self._request(lambda transport: transport.list(prefix))
        inside = {key[len(prefix) :]: version for key, version in listing.items() if key.startswith(prefix)}
        return {key: version for key, version in inside.items() if key and not key.endswith("/")}

    def keys(self) -> set[str]:
        """Return every key under the prefix, relative to it."""
        return set(wait(self.versions()))

    def delete(self, keys: Iterable[str]) -> None:
        """Remove objects, if they exist."""
        self._for_each(keys, lambda transport, key: transport.delete(self._key(key)))

    def copy(self, targets: Mapping[str, str]) -> None:
        """Copy objects to other keys: on the server where it can, or else one at a time through this process."""

        def copy(transport: Transport, source: str) -> Awaitable[None]:
            return transport.copy(self._key(source), self._key(targets[source]))

        on_server = self.transport().copies_on_server
        self._for_each(targets, copy, REQUESTS_AT_ONCE if on_server else 1)

    def _for_each(
        self, keys: Iterable[str], call: Callable[[Transport, str], Awaitable[None]], at_once: int = REQUESTS_AT_ONCE
    ) -> None:
        remaining = iter(keys)

        async def work() -> None:
            for key in remaining:
                await self._request(lambda transport: call(transport, key))  # noqa: B023

        wait(together([work() for _ in range(at_once)]))


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Return the results of calls that run at once. The first failure cancels the rest."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def open_objects(url: Any, storage_options: Options = None) -> Objects:
    """Return the objects under a URL, or in a Zarr store. Nothing is requested."""
    return Objects(locate(url, None, storage_options, read_only=False))
