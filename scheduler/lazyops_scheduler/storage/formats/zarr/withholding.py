"""A store that keeps metadata back until the chunks are written. This imports zarr, so it is loaded on first use."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator, Iterable
from typing import Any

from zarr.abc.store import Store

from lazyops_scheduler.storage.formats.zarr.drafts import in_publishing_order
from lazyops_scheduler.storage.formats.zarr.groups import is_metadata
from lazyops_scheduler.storage.formats.zarr.library import retrying


def _as_folder(prefix: str) -> str:
    return f"{prefix.rstrip('/')}/" if prefix else ""


class WithholdingStore(Store):
    """The store at `root`, as another library sees it while it writes the group at `path`.

    Given a `draft`, the group looks empty at first, and its chunks go there.
    """

    supports_writes = supports_deletes = supports_listing = True
    resumable = resumed = False
    """Whether the write was asked to be resumable, and whether its draft has the chunks of an earlier one."""

    def __init__(self, root: Any, path: str, draft: Any = None) -> None:
        super().__init__()
        self._root, self._prefix, self.draft = root, _as_folder(path), draft
        self._held: dict[str, Any] = {}
        self._withholds = True

    def __eq__(self, other: object) -> bool:
        return other is self

    def __str__(self) -> str:
        return str(self._root)

    def release(self) -> dict[str, bytes]:
        """Become the plain store at the root, and return the group's metadata, its members' before its own."""
        held, self._held, self.draft, self._withholds = self._held, {}, None, False
        keys = in_publishing_order(key for key in held if key.startswith(self._prefix))
        return {key.removeprefix(self._prefix): held[key].to_bytes() for key in keys}

    def _is_drafted(self, key: str) -> bool:
        return self.draft is not None and _as_folder(key).startswith(self._prefix)

    def place_of(self, key: str) -> Any:
        """Return the StorePath at which a chunk, or the chunks of an array, are really kept."""
        return self.draft / key.removeprefix(self._prefix) if self._is_drafted(key) else self._root / key

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if is_metadata(key) and (key in self._held or self._is_drafted(key)):
            return self._held.get(key)
        return await retrying(self.place_of(key)).get(prototype, byte_range)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]) -> builtins.list[Any]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        if is_metadata(key) and (key in self._held or self._is_drafted(key)):
            return key in self._held
        return bool(await self.place_of(key).exists())

    async def set(self, key: str, value: Any) -> None:
        if self._withholds and is_metadata(key):
            self._held[key] = value
        else:
            await retrying(self.place_of(key)).set(value)

    async def delete(self, key: str) -> None:
        if self._withholds and is_metadata(key):
            self._held.pop(key, None)
        else:
            await retrying(self.place_of(key)).delete()

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        keys = {key for key in self._held if key.startswith(prefix)}
        if not self._is_drafted(prefix):
            root = _as_folder(self._root.path)
            stored = [key.removeprefix(root) async for key in self._root.store.list_prefix(root + prefix)]
            keys.update(key for key in stored if not self._is_drafted(key))
        for key in sorted(keys):
            yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = _as_folder(prefix)
        names = {key.removeprefix(folder).partition("/")[0] for key in self._held if key.startswith(folder)}
        if not self._is_drafted(prefix):
            names.update([name async for name in self._root.store.list_dir((self._root / prefix).path)])
        for name in sorted(names):
            yield name
