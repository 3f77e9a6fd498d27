"""Zarr stores: where they are, and their keys as plain blocking calls."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import AsyncIterator, Coroutine, Hashable, Mapping
from typing import Any, TypeVar

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.storage.atomic import SUFFIX
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.paths import is_url, local_path, stamp

T = TypeVar("T")
Options = Mapping[str, Any] | None

_COPIES_AT_ONCE = 16


def wait(call: Coroutine[Any, Any, T]) -> T:
    """Run a store's coroutine on zarr-python's event loop, to which its connections belong."""
    from zarr.core.sync import sync

    return sync(call)


def locate(store: Any, path: str | None, storage_options: Options, *, read_only: bool) -> Any:
    """Return the StorePath that a user's path, URL, store or group names. Nothing is created."""
    import zarr
    from zarr.abc.store import Store
    from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath

    if hasattr(store, "protocol") and hasattr(store, "storage_options") and is_url(str(store)):
        store, storage_options = str(store), {**store.storage_options, **(storage_options or {})}
    if storage_options and not is_url(store):
        raise ValueError(f"storage_options apply only to a URL, not to {store}")
    if is_url(store):
        store = FsspecStore.from_url(store, storage_options=dict(storage_options or {}), read_only=read_only)
    elif isinstance(store, str | os.PathLike):
        store = LocalStore(local_path(store), read_only=read_only)
    elif isinstance(store, zarr.Group | zarr.Array):
        store = store.store_path
    elif isinstance(store, dict):
        store = MemoryStore(store, read_only=read_only)
    elif type(store).__name__ == "FSMap":
        store = FsspecStore.from_mapper(store, read_only=read_only)
    if not isinstance(store, Store | StorePath):
        raise TypeError(f"expected a path, a URL or a Zarr store, not {type(store).__name__}")
    place = anchored(StorePath(store) if isinstance(store, Store) else store)
    if folder_of(place) is None:
        with reporting(f"open {label_of(place)}"):
            wait(StorePath.open(place.store, place.path))
    return place / path if path else place


def anchored(place: Any) -> Any:
    """Return the StorePath, with a local store's root made absolute."""
    from zarr.storage import LocalStore, StorePath

    store = place.store
    if type(store) is not LocalStore or store.root.is_absolute():
        return place
    return StorePath(LocalStore(store.root.absolute(), read_only=store.read_only), place.path)


def folder_of(place: Any) -> str | None:
    """Return the folder of a plain local store. Subclasses and wrappers may change the bytes, so they have none."""
    from zarr.storage import LocalStore

    return os.path.normpath(place.store.root / place.path) if type(place.store) is LocalStore else None


def label_of(place: Any) -> str:
    """Return a name for plans and errors. It holds no storage options, which may be secret."""
    from zarr.storage import FsspecStore

    if isinstance(place.store, FsspecStore):
        return str(place.store.fs.unstrip_protocol(f"{place.store.path}/{place.path}".rstrip("/")))
    return folder_of(place) or str(place).rstrip("/")


def identity(place: Any) -> Hashable | None:
    """Return a value that is equal for every way of reaching one array, or None for a store of unknown kind."""
    from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore

    store = place.store
    while isinstance(store, WrapperStore):
        store = store._store
    if isinstance(store, MemoryStore):
        return "memory", id(store._store_dict), place.path
    if isinstance(store, LocalStore):
        folder = os.path.join(store.root, place.path)
    elif isinstance(store, FsspecStore) and "file" in _protocols(store):
        folder = os.path.join(store.path, place.path)
    elif isinstance(store, FsspecStore) and _protocols(store) & {"s3", "gs", "gcs", "abfs", "az", "memory"}:
        return "remote", f"{store.path.split('://')[-1].rstrip('/')}/{place.path}".strip("/")
    else:
        return None
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return "local", status.st_dev, status.st_ino


def _protocols(store: Any) -> set[str]:
    protocol = getattr(store.fs, "sync_fs", store.fs).protocol
    return {protocol} if isinstance(protocol, str) else set(protocol)


def is_shared(place: Any) -> bool:
    """Return whether a pickled copy of the store reaches the same data from another process."""
    from zarr.storage import FsspecStore, LocalStore, ObjectStore, WrapperStore, ZipStore

    store = place.store
    while isinstance(store, WrapperStore):
        store = store._store
    if isinstance(store, FsspecStore):
        return "memory" not in _protocols(store)
    if isinstance(store, ObjectStore):
        return type(store.store).__name__ != "MemoryStore"
    return isinstance(store, LocalStore) or (isinstance(store, ZipStore) and store.read_only)


def is_remote(place: Any) -> bool:
    """Return whether a store may be across a network, as one of an unknown kind may."""
    from zarr.storage import FsspecStore, LocalStore, MemoryStore, ObjectStore, WrapperStore, ZipStore

    store = place.store
    while isinstance(store, WrapperStore):
        store = store._store
    if isinstance(store, FsspecStore):
        return not _protocols(store) & {"file", "memory"}
    if isinstance(store, ObjectStore):
        return type(store.store).__name__ not in ("LocalStore", "MemoryStore")
    return not isinstance(store, LocalStore | MemoryStore | ZipStore)


def folder_fingerprint(folder: str) -> str:
    """Return a digest of the name, size and time of every file under a folder."""
    digest = hashlib.sha256(os.fsencode(os.path.realpath(folder)))
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders.sort()
        for name in sorted(names):
            path = os.path.join(parent, name)
            digest.update(os.fsencode(f"{path[len(folder) :]}:{stamp(path)}\n"))
    return digest.hexdigest()


def listing_fingerprint(place: Any) -> str | None:
    """Return a digest of an object store's listing, or None if it lists no versions."""
    from zarr.storage import FsspecStore

    if not isinstance(place.store, FsspecStore) or _protocols(place.store) & {"http", "https"}:
        return None
    place.store.fs.invalidate_cache()
    root = f"{place.store.path}/{place.path}".rstrip("/")
    try:
        listing = wait(place.store.fs._find(root, detail=True))
    except (OSError, NotImplementedError):  # Many public buckets may be read but not listed.
        return None
    versions = [
        (key, str(facts.get("ETag") or facts.get("etag") or facts.get("mtime") or ""))
        for key, facts in sorted(listing.items())
        if f"/{SUFFIX}/" not in key.removeprefix(root)
    ]
    if not versions or not all(version for _, version in versions):
        return None
    return hashlib.sha256(json.dumps(versions).encode()).hexdigest()


class Keys:
    """The objects under one prefix of a store."""

    def __init__(self, place: Any) -> None:
        self.place = place

    def get(self, key: str) -> bytes | None:
        """Return an object, if it exists."""
        folder = folder_of(self.place)
        if folder is not None and not os.path.isdir(folder):
            return None  # Asking would make a local store create its root.
        value = wait((self.place / key).get())
        return None if value is None else bytes(value.to_bytes())

    def get_json(self, key: str) -> dict[str, Any]:
        """Return a JSON object, or an empty one if the key is missing."""
        try:
            return dict(json.loads(self.get(key) or b"{}"))
        except (ValueError, TypeError) as error:
            raise StorageError(f"{label_of(self.place / key)} is corrupt: {error}") from error

    def put(self, key: str, value: bytes) -> None:
        """Store an object."""
        from zarr.core.buffer import cpu

        wait((self.place / key).set(cpu.Buffer.from_bytes(value)))

    def list(self) -> set[str]:
        """Return every key under the prefix, relative to it."""
        if hasattr(self.place.store, "fs"):
            self.place.store.fs.invalidate_cache()
        prefix = f"{self.place.path}/" if self.place.path else ""
        keys = wait(_collect(self.place.store.list_prefix(prefix)))
        return {key[len(prefix) :] for key in keys if key.startswith(prefix) and not key.endswith("/")} - {""}

    def delete(self, keys: set[str]) -> None:
        """Remove objects."""
        from zarr.core.common import concurrent_map

        wait(concurrent_map([(key,) for key in keys], lambda key: (self.place / key).delete(), _COPIES_AT_ONCE))

    def copy(self, pairs: Mapping[str, str]) -> None:
        """Copy objects to other keys: on the server where it can, or else one at a time through this process."""
        from zarr.core.common import concurrent_map
        from zarr.storage import FsspecStore

        store = self.place.store
        if type(store) is FsspecStore and _protocols(store) & {"s3", "gs", "gcs"}:
            root = f"{store.path}/{self.place.path}".rstrip("/")
            paths = [(f"{root}/{source}", f"{root}/{target}") for source, target in pairs.items()]
            wait(concurrent_map(paths, store.fs._cp_file, _COPIES_AT_ONCE))
            return
        for source, target in pairs.items():
            value = wait((self.place / source).get())
            if value is None:
                raise StorageError(f"{label_of(self.place / source)} has vanished")
            wait((self.place / target).set(value))


async def _collect(keys: AsyncIterator[str]) -> list[str]:
    return [key async for key in keys]
