"""Single requests to a Zarr store, made with the library under it where zarr-python's own calls fall short."""

from __future__ import annotations

import asyncio
import functools
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import numpy as np

from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.chunks.open_files import raise_open_file_limit
from lazyops_scheduler.storage.chunks.versions import Version, checksum
from lazyops_scheduler.storage.formats.zarr.internals import dict_of, host_buffers, unwrapped
from lazyops_scheduler.storage.formats.zarr.stores import address_of, is_icechunk, protocols_of, service_of
from lazyops_scheduler.storage.transport.retries import (
    FIRST_PAUSE,
    LONGEST_PAUSE,
    is_absence,
    is_conflict,
    is_denial,
    is_transient,
)

REQUESTS_AT_ONCE = 128
"""For each process."""
_SOURCES_IN_LIMIT = 16
"""So many web sources together keep no more idle connections than the process may have open files."""
_LARGEST_SINGLE_PUT = 2**26
_COPY_PAUSES = (*(FIRST_PAUSE * 2**attempt for attempt in range(8)), *[LONGEST_PAUSE] * 40)
"""Seconds between looks at a copy that Azure has put off: ten minutes in all."""
_TAGS, _DATES = ("ETag", "etag", "e_tag"), ("mtime", "LastModified", "last_modified", "created")
_VERSIONED = frozenset(("gs", "gcs", "abfs", "az", "file", "memory"))
"""The protocols of fsspec whose facts about an object are known to change with it."""


class Answer(NamedTuple):
    """Bytes of an object."""

    data: Block
    version: Version = Version()
    etag: str | None = None
    """As the store spelled it, for a write on condition."""


class _Identity:
    """The version of an object in memory. It keeps the object, so that no other can take its id."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)


def same_bytes(first: Answer | None, second: Answer | None) -> bool:
    """Return whether two answers hold the same, or are both of a missing object."""
    return first is second if first is None or second is None else np.array_equal(first.data, second.data)


class Transport:
    """Any Zarr store, through its public calls. Keys are relative to its root.

    A `span` is `slice(start, stop)`, `slice(-size, None)` for the last bytes, or None for all.
    """

    copies_on_server = False
    versions_from: Literal["reads", "asking", "nowhere"] = "nowhere"
    lists_versions = False
    """Whether `list` gives versions, and costs less than asking for each."""

    def __init__(self, store: Any) -> None:
        from zarr.storage import MemoryStore

        self.store = store
        self._refused_conditions: set[str] = set()
        self._is_azure = service_of(store) == "abfs"
        self._memory = dict_of(store) if type(store) is MemoryStore else None
        if self._memory is not None:
            self.versions_from = "reads"

    def _version_in(self, facts: Mapping[str, Any]) -> Version:
        """Return the version that a reply or a listing gives: its ETag, or else its date."""
        date = next(filter(None, map(facts.get, _DATES)), None)
        if isinstance(date, datetime):
            date = date.timestamp()
        elif not isinstance(date, int | float):
            date = None
        etag = next(filter(None, map(facts.get, _TAGS)), None)
        # obstore gives the year 1970 for a date that is missing.
        date = date or None
        host = "the store" if self.lists_versions else None  # Unlike a web server, a bucket has one ETag for a version.
        return Version(etag.removeprefix("W/").strip('"') if etag else date, date, host)

    async def get(self, key: str, span: slice | None) -> Answer | None:
        """Return bytes of an object, or None if it does not exist."""
        if span is not None and span.start < 0 and self._is_azure:  # It has no ranges that count from the end.
            if (facts := await self._facts(key)) is None:
                return None
            span = slice(max(0, facts["size"] + span.start), facts["size"]) if facts["size"] else None
        return await self._get(key, span)

    async def _get(self, key: str, span: slice | None) -> Answer | None:
        from zarr.abc.store import RangeByteRequest, SuffixByteRequest

        request = span and (
            SuffixByteRequest(-span.start) if span.start < 0 else RangeByteRequest(span.start, span.stop)
        )
        value = await self.store.get(key, host_buffers(), request)
        # A store in memory never yields to the loop, so no write can have come since.
        version = Version() if self._memory is None else Version(_Identity(self._memory.get(key)))
        return None if value is None else Answer(value.as_numpy_array().view(np.uint8), version)

    async def _facts(self, key: str) -> Mapping[str, Any] | None:
        """Return what the store tells of an object, such as its size and ETag, or None if it is missing."""
        return {"size": await self.store.getsize(key)} if await self.store.exists(key) else None

    async def version(self, key: str) -> Version | None:
        """Return an object's version, or None if it is missing."""
        if self._memory is not None:
            return None if (value := self._memory.get(key)) is None else Version(_Identity(value))
        return Version() if await self.store.exists(key) else None

    async def put(self, key: str, data: bytes) -> None:
        """Store an object."""
        await self.store.set(key, host_buffers().buffer.from_bytes(data))

    async def put_if(self, key: str, data: bytes, old: Answer | None) -> bool:
        """Store an object if it is still `old`, or still missing if that is None. Return whether it was stored.

        Without conditional writes this takes two requests, and another process may come between them.
        """
        condition = "missing" if old is None else "unchanged"
        if condition not in self._refused_conditions:
            try:
                await self._put_on_condition(key, data, old)
            except Exception as error:
                if is_conflict(error) or (old is not None and isinstance(error, FileNotFoundError)):
                    return False
                if is_transient(error):
                    raise
                # Servers and libraries say in many ways that they lack it. Any other failure comes again below.
                self._refused_conditions.add(condition)
            else:
                return True
        if unchanged := same_bytes(await self.get(key, None), old):
            await self.put(key, data)
        return unchanged

    async def _put_on_condition(self, key: str, data: bytes, old: Answer | None) -> None:
        raise NotImplementedError

    async def delete(self, key: str) -> None:
        """Remove an object, if it exists."""
        await self.store.delete(key)

    async def copy(self, source: str, target: str) -> None:
        """Copy an object to another key."""
        if self.copies_on_server:
            await self._copy_on_server(source, target)
            if self._is_azure:
                await self._wait_for_copy(source, target)
        elif (answer := await self.get(source, None)) is not None:
            await self.put(target, answer.data.tobytes())
        else:
            raise FileNotFoundError(f"{source} has vanished")

    async def _copy_on_server(self, source: str, target: str) -> None:
        raise NotImplementedError

    async def _wait_for_copy(self, source: str, target: str) -> None:
        """Azure may answer before it has copied, and no library waits. The target is empty until then."""

        async def size(key: str) -> int | None:
            return (await self._facts(key) or {}).get("size")

        for pause in _COPY_PAUSES:
            if await size(target) or await size(source) == 0:
                return
            await asyncio.sleep(pause)
        raise OSError(f"the store has not finished copying {source} to {target}")

    async def list(self, prefix: str) -> dict[str, Version]:
        """Return the keys that start with a prefix, each with its version."""
        return {key: Version() async for key in self.store.list_prefix(prefix)}


class _Icechunk(Transport):
    """A session's store. A snapshot never changes. A session that can be written tells no versions, so bytes do."""

    versions_from = "reads"

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self.lists_versions = store.session.read_only
        self._fixed = Version(store.session.snapshot_id, date=0.0) if self.lists_versions else None
        self._committed: dict[tuple[str, str], Version] = {}
        """By snapshot and key. It saves reading again from a session that has no changes of its own."""

    def _snapshot(self) -> str:
        session = self.store.session
        return "" if session.has_uncommitted_changes else str(session.snapshot_id)

    async def _get(self, key: str, span: slice | None) -> Answer | None:
        if self._fixed is not None or span is not None:
            answer = await super()._get(key, span)
            return answer and answer._replace(version=self._fixed or Version())
        snapshot, answer = self._snapshot(), await super()._get(key, None)
        if answer is None:
            return None
        version = Version((answer.data.size, checksum(answer.data, "C")))
        if snapshot and snapshot == self._snapshot():
            self._committed[snapshot, key] = version
        return answer._replace(version=version)

    async def version(self, key: str) -> Version | None:
        if self._fixed is not None:
            return await super().version(key) and self._fixed
        if (known := self._committed.get((self._snapshot(), key))) is not None:
            return known
        return None if (answer := await self.get(key, None)) is None else answer.version

    async def list(self, prefix: str) -> dict[str, Version]:
        return dict.fromkeys(await super().list(prefix), self._fixed or Version())


class _Fsspec(Transport):
    """zarr-python's FsspecStore deletes by a pattern, and takes some failed reads for missing objects."""

    def __init__(self, store: Any, files: Any = None) -> None:
        super().__init__(store)
        self.files = files or store.fs
        self.copies_on_server = bool(protocols_of(store) & {"s3", "gs", "gcs", "abfs"})
        self.lists_versions = not protocols_of(store) & {"http", "https"}
        if protocols_of(store) & _VERSIONED:
            self.versions_from = "asking"

    def path(self, key: str) -> str:
        return address_of(self.store, key)

    def _means_missing(self, error: Exception) -> bool:
        disguised = isinstance(error, FileNotFoundError) and not is_absence(error)
        allowed = self.store.allowed_exceptions
        is_allowed = isinstance(error, allowed) or (is_denial(error) and issubclass(PermissionError, allowed))
        return is_allowed and not disguised

    async def _get(self, key: str, span: slice | None) -> Answer | None:
        try:
            return await self._read(self.path(key), span)
        except Exception as error:
            if not self._means_missing(error):
                raise
            return None

    async def _read(self, path: str, span: slice | None) -> Answer:
        from fsspec.implementations.cached import CachingFileSystem

        bounds = {} if span is None else {"start": span.start, "end": span.stop}
        try:
            stored = await self.files._cat_file(path, **bounds)
        except FileNotFoundError:
            cache = getattr(self.files, "sync_fs", None)
            if not isinstance(cache, CachingFileSystem):
                raise
            # A cache reports as missing whatever it could not fetch. What it caches knows why.
            stored = await asyncio.to_thread(cache.fs.cat_file, path, **bounds)
        data = np.frombuffer(stored, np.uint8)
        # A web server is free to ignore a range, and send the whole object.
        return Answer(data[span] if span and data.size > (span.stop or 0) - span.start else data)

    async def _facts(self, key: str) -> Mapping[str, Any] | None:
        try:
            return await self._info(self.path(key))
        except FileNotFoundError as error:
            if not self._means_missing(error):
                raise
            return None

    async def _info(self, path: str) -> Mapping[str, Any]:
        self.files.invalidate_cache(path)
        self.files.invalidate_cache(path.rpartition("/")[0])  # adlfs would answer from the listing of the folder.
        return dict(await self.files._info(path))

    async def version(self, key: str) -> Version | None:
        return None if (facts := await self._facts(key)) is None else self._version_in(facts)

    async def put(self, key: str, data: bytes) -> None:
        await self.files._pipe_file(self.path(key), data)
        self.store.fs.invalidate_cache(self.path(key))

    async def _put_on_condition(self, key: str, data: bytes, old: Answer | None) -> None:
        # Other file systems may ignore the mode.
        if old is not None or not protocols_of(self.store) & {"s3", "gs", "abfs"}:
            raise NotImplementedError
        await self.files._pipe_file(self.path(key), data, mode="create")
        self.store.fs.invalidate_cache(self.path(key))

    async def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            await self.files._rm_file(self.path(key))
        self.store.fs.invalidate_cache(self.path(key))

    async def _copy_on_server(self, source: str, target: str) -> None:
        await self.files._cp_file(self.path(source), self.path(target))
        self.store.fs.invalidate_cache(self.path(target))

    async def list(self, prefix: str) -> dict[str, Version]:
        self.files.invalidate_cache()
        listing = await self.files._find(self.path(prefix), detail=True)
        root = self.files._strip_protocol(self.store.path).rstrip("/")
        return {path.removeprefix(root).lstrip("/"): self._version_in(facts) for path, facts in listing.items()}


class _S3(_Fsspec):
    """s3fs keeps ten connections, and asks for an object's size before its bytes. This has its own copy of it."""

    versions_from = "reads"

    def __init__(self, store: Any) -> None:
        options = store.fs.storage_options
        config = {"max_pool_connections": REQUESTS_AT_ONCE, "retries": {"total_max_attempts": 1}}
        options = {**options, "config_kwargs": {**config, **(options.get("config_kwargs") or {})}}
        super().__init__(store, type(store.fs)(*store.fs.storage_args, **options))
        self.files.retries = 1

    async def _call(self, method: str, path: str, **request: Any) -> Any:
        """Make a request with aiobotocore's client, and those of the file system's own arguments that it takes."""
        from botocore.exceptions import ClientError
        from s3fs.errors import translate_boto_error

        bucket, key, _ = self.files.split_path(path)
        await self.files.set_session()
        client = await self.files.get_s3(bucket)
        taken = client.meta.service_model.operation_model(client.meta.method_to_api_mapping[method]).input_shape.members
        given = {**self.files.s3_additional_kwargs, **self.files.req_kw, "Bucket": bucket, "Key": key, **request}
        try:
            return await getattr(client, method)(**{name: given[name] for name in given if name in taken})
        except ClientError as error:
            raise translate_boto_error(error) from error

    async def _read(self, path: str, span: slice | None) -> Answer:
        wanted = span and (f"bytes={span.start}" if span.start < 0 else f"bytes={span.start}-{span.stop - 1}")
        response = await self._call("get_object", path, **({"Range": wanted} if wanted else {}))
        try:
            return Answer(
                np.frombuffer(await response["Body"].read(), np.uint8), self._version_in(response), response.get("ETag")
            )
        finally:
            response["Body"].close()

    async def _info(self, path: str) -> Mapping[str, Any]:
        return dict(await self._call("head_object", path))

    async def _put_on_condition(self, key: str, data: bytes, old: Answer | None) -> None:
        if old is None:
            await super()._put_on_condition(key, data, old)
            return
        await self._call("put_object", self.path(key), Body=data, IfMatch=old.etag)
        self.store.fs.invalidate_cache(self.path(key))

    async def list(self, prefix: str) -> dict[str, Version]:
        root = self.files.split_path(self.path(""))[1]
        root = f"{root.rstrip('/')}/" if root else ""  # Older versions of s3fs drop the slash.
        request, listing = {"Prefix": root + prefix}, {}
        while True:
            page = await self._call("list_objects_v2", self.path(""), **request)
            listing.update({entry["Key"][len(root) :]: self._version_in(entry) for entry in page.get("Contents", ())})
            if not page.get("IsTruncated"):
                return listing
            request["ContinuationToken"] = page["NextContinuationToken"]


class _Obstore(Transport):
    """An obstore store, which retries a request by its own settings, until the answer begins.

    A web server that gives no lengths, serves no ranges or encodes its content is read through `plain` instead.
    """

    copies_on_server = True
    versions_from = "reads"

    def __init__(self, store: Any, objects: Any, plain: Transport | None = None) -> None:
        super().__init__(store)
        self.objects, self._plain, self._is_plain = objects, plain, False
        self.lists_versions = service_of(store) in ("s3", "gs", "abfs", "file")

    async def _get(self, key: str, span: slice | None) -> Answer | None:
        from obstore.exceptions import GenericError, NotSupportedError

        if self._plain is not None and self._is_plain:
            return await self._plain.get(key, span)
        wanted = span and ({"suffix": -span.start} if span.start < 0 else (span.start, span.stop))
        try:
            response = await self.objects.get_async(key, options={"range": wanted} if wanted else None)
        except FileNotFoundError as error:
            if not is_absence(error):
                raise
            return None
        except (GenericError, NotSupportedError) as error:
            # The second is how obstore fails on an error page that is encoded.
            is_unreadable = "Header missing" in str(error) or "invalid utf-8" in str(error)
            if self._plain is None or (isinstance(error, GenericError) and not is_unreadable):
                raise
        else:
            if self._plain is None or response.attributes.get("Content-Encoding", "identity") == "identity":
                facts = response.meta
                return Answer(
                    np.frombuffer(await response.bytes_async(), np.uint8), self._version_in(facts), facts["e_tag"]
                )
        self._is_plain = True
        return await self._get(key, span)

    async def _facts(self, key: str) -> Mapping[str, Any] | None:
        try:
            return dict(await self.objects.head_async(key))
        except FileNotFoundError:
            return None

    async def version(self, key: str) -> Version | None:
        return None if (facts := await self._facts(key)) is None else self._version_in(facts)

    async def put(self, key: str, data: bytes) -> None:
        await self.objects.put_async(key, data, use_multipart=len(data) > _LARGEST_SINGLE_PUT)

    async def _put_on_condition(self, key: str, data: bytes, old: Answer | None) -> None:
        await self.objects.put_async(key, data, mode="create" if old is None else {"e_tag": old.etag})

    async def _copy_on_server(self, source: str, target: str) -> None:
        await self.objects.copy_async(source, target)

    async def list(self, prefix: str) -> dict[str, Version]:
        if not self.lists_versions:
            return await super().list(prefix)
        return {facts["path"]: self._version_in(facts) async for page in self.objects.list(prefix) for facts in page}


@functools.lru_cache(maxsize=64)
def _web_server(address: str, retries: int) -> Any:
    """Return an obstore store. It is kept, with its open connections, for the later tasks of this process."""
    from obstore.store import HTTPStore

    url = urlsplit(address)
    pauses = {"init_backoff": timedelta(seconds=FIRST_PAUSE), "max_backoff": timedelta(seconds=LONGEST_PAUSE)}
    idle = str(min(REQUESTS_AT_ONCE, raise_open_file_limit() // _SOURCES_IN_LIMIT))
    return HTTPStore(
        url._replace(path=url.path.rstrip("/"), fragment="").geturl(),
        # The default limit of 30 s is on the whole transfer, which a large object on a slow link exceeds.
        client_options={
            "allow_http": True,
            "timeout": "1h",
            "read_timeout": "60s",
            "pool_max_idle_per_host": idle,
        },
        retry_config={"max_retries": retries, "backoff": pauses},  # type: ignore[arg-type]
    )


_obstore_works = True


def _after_fork() -> None:
    # obstore's threads do not exist in the child, where its requests would wait for ever.
    global _obstore_works
    _obstore_works = _obstore_works and "obstore" not in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def transport_for(store: Any, retries: int) -> Transport:
    """Return the transport of a store. A subclass or a wrapper may change the bytes, so it gets the public calls."""
    from zarr.storage import FsspecStore, ObjectStore

    raise_open_file_limit()
    if is_icechunk(store) and unwrapped(store) is store:
        return _Icechunk(store)
    if type(store) is ObjectStore:
        return _Obstore(store, store.store)
    if type(store) is not FsspecStore:
        return Transport(store)
    kind = f"{type(store.fs).__module__}.{type(store.fs).__name__}"
    if kind == "s3fs.core.S3FileSystem":
        return _S3(store)
    if kind == "fsspec.implementations.http.HTTPFileSystem" and _obstore_works:
        # Options are aiohttp's, and obstore does not send a URL's login.
        has_options = store.fs.storage_options.keys() - {"asynchronous"} or "@" in urlsplit(store.path).netloc
        if not has_options and not issubclass(PermissionError, store.allowed_exceptions):
            return _Obstore(store, _web_server(store.path, retries), plain=_Fsspec(store))
    return _Fsspec(store)
