"""Zarr stores: which one a user means, and where it is."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.formats.zarr.internals import dict_of, unwrapped, wait
from lazyops_scheduler.storage.paths import is_url, local_path, same_file
from lazyops_scheduler.storage.redaction import redacted

Options = Mapping[str, Any] | None

_SHARE_ONE_FILE = ("tar", "filecache", "blockcache")
"""fsspec's layers that keep an archive or a catalogue in one file, and so must be called by one thread at a time."""
_LOCAL, _WEB = "file", "http"
_OBSTORE_SERVICES = {"S3Store": "s3", "GCSStore": "gs", "AzureStore": "abfs"}
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure", "http": "http", "https": "http"}


def locate(store: Any, path: str | None, storage_options: Options, *, read_only: bool) -> Any:
    """Return the StorePath that a user's path, URL, store or group names, with its store open. Nothing is created."""
    place = place_of(store, storage_options, read_only=read_only)
    if folder_of(place) is None:
        with reporting(f"open {label_of(place)}"):
            wait(type(place).open(place.store, place.path))
    return place / path if path else place


def place_of(store: Any, storage_options: Options = None, *, read_only: bool = True) -> Any:
    """Return a StorePath without opening its store, which empties a zip file that is to be written."""
    import zarr
    from zarr.abc.store import Store
    from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath

    if hasattr(store, "protocol") and hasattr(store, "storage_options") and is_url(str(store)):
        store, storage_options = str(store), {**store.storage_options, **(storage_options or {})}
    if storage_options and not is_url(store):
        raise ValueError(f"storage_options apply only to a URL, not to {store}")
    if is_url(store):
        store = _store_at(store, dict(storage_options or {}), read_only=read_only)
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
    return anchored(StorePath(store) if isinstance(store, Store) else store)


def _store_at(url: str, options: dict[str, Any], *, read_only: bool) -> Any:
    import fsspec
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
    from zarr.storage import FsspecStore

    async def from_url() -> Any:
        # fsspec keeps a file system for each thread. Writes must clear the listings of zarr-python's, on the loop.
        return FsspecStore.from_url(url, storage_options=options, read_only=read_only)

    try:
        # zarr-python takes a cache for asynchronous if what it caches is, and then calls it from the wrong loop.
        if "::" not in url or not url.startswith(("simplecache", *_SHARE_ONE_FILE)):
            return wait(from_url())
        files, path = fsspec.url_to_fs(url, **options)
        at_once = 1 if url.startswith(_SHARE_ONE_FILE) else None
        files = AsyncFileSystemWrapper(files, asynchronous=True, max_concurrent_tasks=at_once)
        return FsspecStore(files, read_only=read_only, path=path)
    except ImportError as error:
        scheme = url.rpartition("::")[2].partition(":")[0]
        if (extra := _EXTRAS.get(scheme)) is None:
            raise
        raise ImportError(f"{scheme}:// URLs need a further package: install lazyops-array[{extra}]") from error
    except OSError:
        with reporting(f"open {url}"):
            raise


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


def address_of(store: Any, key: str) -> str:
    """Return the path at which zarr-python looks for a key of an FsspecStore. A root of "/" adds nothing to it."""
    return "/".join(filter(None, (store.path.rstrip("/"), key.rstrip("/"))))


def label_of(place: Any) -> str:
    """Return a name for plans and errors. It holds no storage options, which may be secret."""
    from zarr.storage import FsspecStore

    if isinstance(place.store, FsspecStore):
        return redacted(place.store.fs.unstrip_protocol(address_of(place.store, place.path)))
    if is_icechunk(place.store):
        return f"icechunk:/{place.path}"
    return folder_of(place) or redacted(str(place).rstrip("/"))


def is_icechunk(store: Any) -> bool:
    """Return whether a store is that of an Icechunk session."""
    return isinstance(unwrapped(store), getattr(sys.modules.get("icechunk"), "IcechunkStore", ()))


@dataclass(frozen=True)
class _Compared:
    """A store that can be compared but not hashed, as the name of its own storage."""

    store: Any = field(hash=False)


def service_of(store: Any) -> Hashable:
    """Return the protocol of a store's service, such as "s3", or some other name for its storage, if it is known."""
    from zarr.storage import StorePath

    location = _location(StorePath(store))
    return None if location is None else location[0]


def _location(place: Any) -> tuple[Hashable, str] | None:
    """Return a name for the storage that a place is in, and its path there. None for a store of unknown kind."""
    from fsspec.implementations.cached import CachingFileSystem
    from zarr.storage import FsspecStore, LocalStore, MemoryStore, ObjectStore, ZipStore

    store = unwrapped(place.store)
    if isinstance(store, MemoryStore):
        return id(dict_of(store)), place.path
    if isinstance(store, LocalStore):
        return _LOCAL, str(Path(store.root, place.path))
    if isinstance(store, ZipStore):
        return _LOCAL, str(Path(store.path or "", place.path))
    if is_icechunk(store):  # No session sees what another writes.
        return _Compared(store), place.path
    if isinstance(store, ObjectStore):
        kind, prefix = type(store.store).__name__, str(getattr(store.store, "prefix", None) or "")
        if kind == "LocalStore":
            return _LOCAL, str(Path(prefix or os.sep, place.path))
        if kind == "HTTPStore":
            return _WEB, f"{store.store.url.rstrip('/')}/{place.path}".split("://")[-1].strip("/")
        if kind == "MemoryStore":
            return id(store.store), place.path
        config = getattr(store.store, "config", {})
        bucket = config.get("bucket") or config.get("container_name")
        return (_OBSTORE_SERVICES[kind], "/".join(filter(None, (bucket, prefix, place.path)))) if bucket else None
    if not isinstance(store, FsspecStore):
        return None
    files = getattr(store.fs, "sync_fs", store.fs)
    protocols = _protocols(files.fs if isinstance(files, CachingFileSystem) else files)
    if "file" in protocols:
        return _LOCAL, address_of(store, place.path)
    service = next((name for name in ("s3", "gs", "abfs", "memory", _WEB) if name in protocols), None)
    return None if service is None else (service, address_of(store, place.path).split("://")[-1].strip("/"))


def identity(place: Any) -> Hashable | None:
    """Return a value that is equal for every way of reaching one array, or None for a store of unknown kind."""
    location = _location(place)
    if location is None or location[0] != _LOCAL:
        return location
    try:
        status = os.stat(location[1])
    except OSError:
        return None
    return _LOCAL, status.st_dev, status.st_ino


def may_be_one(first: Any, second: Any) -> bool:
    """Return whether two places may hold the same array."""
    ours, theirs = _location(first), _location(second)
    if ours is not None and theirs is not None and _WEB in (ours[0], theirs[0]):
        # A web server may show any folder or bucket, though under its own name unless that is the server's root.
        paths = [path.partition("?")[0].replace(os.sep, "/").rstrip("/") for _, path in (ours, theirs)]
        return not all("/" in path for path in paths) or len({path.rpartition("/")[2] for path in paths}) == 1
    mine, other = identity(first), identity(second)
    return mine is None or other is None or mine == other


def encloses(outer: Any, inner: Any) -> bool:
    """Return whether a place is known to be another, or to hold it, so that emptying the one removes the other."""
    ours, theirs = _location(outer), _location(inner)
    if ours is None or theirs is None:
        if not _is_one_store(unwrapped(outer.store), unwrapped(inner.store)):
            return False
        ours, theirs = (None, outer.path), (None, inner.path)
    if ours[0] == theirs[0] == _LOCAL:
        # A symbolic link on the way may lead out of the one place, or into it.
        paths = Path(theirs[1]).absolute(), Path(theirs[1]).resolve()
        return any(same_file(ours[1], str(folder)) for path in paths for folder in (path, *path.parents))
    return ours[0] == theirs[0] and (not ours[1] or f"{theirs[1]}/".startswith(f"{ours[1]}/"))


def _is_one_store(first: Any, second: Any) -> bool:
    from zarr.storage import FsspecStore, ObjectStore

    # Those that zarr-python opens to read are copies, and differ from their originals in being read-only.
    if isinstance(first, FsspecStore) and isinstance(second, FsspecStore):
        return bool(
            first.fs.unstrip_protocol(address_of(first, "")) == second.fs.unstrip_protocol(address_of(second, ""))
        )
    if isinstance(first, ObjectStore) and isinstance(second, ObjectStore):
        return bool(first.store == second.store)
    return bool(first == second)


def _protocols(files: Any) -> set[str]:
    return {files.protocol} if isinstance(files.protocol, str) else set(files.protocol)


def protocols_of(store: Any) -> set[str]:
    """Return the URL schemes of an FsspecStore's file system."""
    return _protocols(getattr(store.fs, "sync_fs", store.fs))


def is_shared(place: Any) -> bool:
    """Return whether a pickled copy of the store reaches the same data from another process."""
    from zarr.storage import FsspecStore, LocalStore, ObjectStore, ZipStore

    store = unwrapped(place.store)
    if isinstance(store, FsspecStore):
        return "memory" not in protocols_of(store)
    if isinstance(store, ObjectStore):
        return type(store.store).__name__ != "MemoryStore"
    if is_icechunk(store):  # Only its pickle tells where a session's repository is kept.
        return store.session.read_only and b"in_memory_object_store" not in pickle.dumps(store)
    return isinstance(store, LocalStore) or (isinstance(store, ZipStore) and store.read_only)


def is_remote(place: Any) -> bool:
    """Return whether a store may be across a network, as one of an unknown kind may."""
    from zarr.storage import FsspecStore, LocalStore, MemoryStore, ObjectStore, ZipStore

    store = unwrapped(place.store)
    if isinstance(store, FsspecStore):
        return not protocols_of(store) & {"file", "memory"}
    if isinstance(store, ObjectStore):
        return type(store.store).__name__ not in ("LocalStore", "MemoryStore")
    return not isinstance(store, LocalStore | MemoryStore | ZipStore)
