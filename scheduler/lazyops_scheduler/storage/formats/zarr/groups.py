"""The groups above a new Zarr array, and what may be replaced by one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.quiet import ignoring
from lazyops_scheduler.storage.formats.zarr.library import retrying
from lazyops_scheduler.storage.formats.zarr.stores import label_of
from lazyops_scheduler.storage.transport.objects import Objects

Format = Literal[2, 3]
METADATA_KEYS = frozenset({"zarr.json", ".zarray", ".zattrs"})
_CHUNK_KEY = re.compile(r"(c|\d+)([./]\d+)*(\.([0-9a-f]{8}|[0-9a-f]{32}|lock)\.partial)?")


def is_metadata(key: str) -> bool:
    """Return whether a key is that of the metadata of an array or a group, at any depth."""
    return key.rpartition("/")[2] in (*METADATA_KEYS, ".zgroup", ".zmetadata")


def node_at(place: Any) -> tuple[str, Format] | None:
    """Return "array" or "group", and its format, if there is either."""
    objects = Objects(place)
    document, group, array = objects.get_many(["zarr.json", ".zgroup", ".zarray"])
    if node_type := objects.parsed("zarr.json", document).get("node_type"):
        return str(node_type), 3
    if group is not None:
        return "group", 2
    return None if array is None else ("array", 2)


def require_only_array(keys: Iterable[str], label: str) -> None:
    """Raise if an array's folder holds anything but the array."""
    for key in keys:
        if key not in METADATA_KEYS and not _CHUNK_KEY.fullmatch(key) and not key.endswith(".DS_Store"):
            raise StorageError(f"{label} holds {key}, which is no part of a Zarr array, so it is left alone")


def _parent(place: Any) -> Any:
    from zarr.storage import FsspecStore, LocalStore, StorePath

    store = place.store
    if place.path:
        return StorePath(store, place.path.rpartition("/")[0])
    if type(store) is LocalStore and store.root.parent != store.root:
        return StorePath(LocalStore(store.root.parent))
    if type(store) is FsspecStore and (above := store.path.rstrip("/").rpartition("/")[0]):
        return StorePath(FsspecStore(store.fs, path=above))
    return None


def enclosing_groups(place: Any) -> Iterator[tuple[Any, Format]]:
    """Yield the groups that hold a place, innermost first, including those above the root of its store."""
    while True:
        inside_store = bool(place.path)
        if (place := _parent(place)) is None:
            return
        try:
            node = node_at(place)
        except OSError:
            if inside_store:
                raise
            return  # Permission to write in the store need not cover what lies above it.
        if node is not None and node[0] == "array":
            raise StorageError(f"{label_of(place)} is a Zarr array, so nothing can be written inside it")
        if node is not None:
            yield place, node[1]
        elif not inside_store:
            return


def create_groups(place: Any, zarr_format: Format) -> None:
    """Make a group of each part of the place's path that is not one yet."""
    import zarr

    if place.path:
        zarr.open_group(retrying(_parent(place)), mode="a", zarr_format=zarr_format, use_consolidated=False)


def refresh_consolidated(place: Any) -> None:
    """Rewrite the copies of metadata that enclosing groups keep, through which the new array would be misread."""
    import zarr

    for group, zarr_format in enclosing_groups(place):
        keys = Objects(group)
        if keys.get_json("zarr.json").get("consolidated_metadata") if zarr_format == 3 else keys.get(".zmetadata"):
            with ignoring(UserWarning):  # They concern a choice that the group's owner made.
                zarr.consolidate_metadata(retrying(group).store, path=group.path, zarr_format=zarr_format)
