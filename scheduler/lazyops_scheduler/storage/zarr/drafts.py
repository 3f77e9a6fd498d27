"""Where a new Zarr array grows, and how it takes the target's place: by a rename, or key by key."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.storage.atomic import STATE, SUFFIX, Draft, Intent, displaced_copy, new_state, require_resumable
from lazyops_scheduler.storage.paths import EMPTY_FOLDER, NOTHING, ZARR_ARRAY, kind_of
from lazyops_scheduler.storage.zarr.groups import METADATA_KEYS, node_at, require_only_array
from lazyops_scheduler.storage.zarr.stores import Keys, label_of

Documents = Mapping[str, bytes]
"""An array's metadata by key. The last is the one that makes it open."""


class ArrayDraft(Protocol):
    """The place of a new array's chunks. Making one checks the target, and changes nothing."""

    place: Any
    resumed: bool

    def open(self) -> None:
        """Make ready for chunks."""

    def stored(self) -> Iterator[str]:
        """Yield the keys stored so far."""

    def publish(self, documents: Documents) -> None:
        """Make the chunks and their metadata the target."""

    def abandon(self) -> None:
        """Let go after a failure."""


def _exists_error(label: str) -> StorageError:
    return StorageError(f"{label} already exists. Pass overwrite=True to replace it, or region= to write into it.")


def _keys_under(folder: str) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        prefix = parent[len(folder) + 1 :].replace(os.sep, "/")
        yield from (f"{prefix}/{name}" if prefix else name for name in names)


class FolderDraft:
    """A draft beside a local target."""

    def __init__(self, folder: str, intent: Intent, signature: str | None) -> None:
        from zarr.storage import LocalStore, StorePath

        self._target, self._overwrite = os.path.realpath(folder), intent.overwrite
        self._target_exists()
        self._draft = Draft(self._target, signature, intent.resume)
        self.place, self.resumed = StorePath(LocalStore(self._draft.data)), self._draft.resumed

    def _target_exists(self) -> bool:
        folder = displaced_copy(self._target) or self._target
        kind = kind_of(folder)
        if kind in (NOTHING, EMPTY_FOLDER):
            return False
        if kind != ZARR_ARRAY:
            raise StorageError(f"{self._target} is {kind}, and only a Zarr array is ever overwritten")
        if not self._overwrite:
            raise _exists_error(folder)
        require_only_array(_keys_under(folder), self._target)
        return True

    def open(self) -> None:
        self._draft.open()
        self._draft.record()

    def stored(self) -> Iterator[str]:
        return _keys_under(self._draft.data)

    def publish(self, documents: Documents) -> None:
        for key in self.stored():
            if key.endswith(".partial"):
                os.unlink(os.path.join(self._draft.data, key))
        for key, document in documents.items():
            with open(os.path.join(self._draft.data, key), "wb") as file:
                file.write(document)
        self._draft.publish(self._draft.data, replace=self._target_exists())

    def abandon(self) -> None:
        self._draft.abandon()


class StoreDraft:
    """A store without rename. A new array's chunks go straight to their keys; a replacement's are staged and copied."""

    _STATE_KEY = f"{SUFFIX}/{STATE}"

    def __init__(self, target: Any, intent: Intent, signature: str | None) -> None:
        self._keys, self._label, self._resume = Keys(target), label_of(target), intent.resume
        self._keeps_state = bool(target.store.supports_deletes)
        self._opened = False
        node, earlier = node_at(target), self._keys.get_json(self._STATE_KEY)
        self._check_target(node and node[0], earlier, intent.overwrite)
        half_replaced = bool(earlier.get("publishing")) and node is None
        staged = node is not None or half_replaced
        self.resumed = intent.resume and bool(earlier) and earlier.get("staged") == staged
        if half_replaced and not (self.resumed and signature and earlier.get("signature") == signature):
            raise StorageError(
                f"an overwrite of {self._label} was cut off while it replaced the old array. Its whole result is the "
                f"array {self._label}/{SUFFIX}/{earlier.get('data')}. Repeat that write with resume=True, or copy "
                f"that array elsewhere and delete {self._label}."
            )
        if self.resumed:
            require_resumable(earlier, signature, self._label)
        self._state = {**(earlier if self.resumed else new_state(signature)), "staged": staged}
        self._state["publishing"] = half_replaced
        self._prefix = f"{SUFFIX}/{self._state['data']}/" if staged else ""
        self.place = target / self._prefix

    def _check_target(self, node_type: str | None, earlier: dict[str, Any], overwrite: bool) -> None:
        if node_type not in (None, "array"):
            raise StorageError(f"{self._label} is a Zarr group, and only a Zarr array is ever overwritten")
        if node_type and not overwrite:
            raise _exists_error(self._label)
        if node_type and not self._keeps_state:
            raise StorageError(f"{self._label} cannot be overwritten, as its store cannot delete")
        present = self._outside_draft(self._keys.list())
        if present and not node_type and not earlier:
            raise StorageError(f"{self._label} holds {min(present)} and is no Zarr array, so it is left alone")
        require_only_array(present, self._label)

    @staticmethod
    def _outside_draft(keys: set[str]) -> set[str]:
        return {key for key in keys if not key.startswith(f"{SUFFIX}/")}

    def _record(self) -> None:
        if self._keeps_state:
            self._keys.put(self._STATE_KEY, json.dumps(self._state).encode())

    def _is_ours(self) -> bool:
        return not self._keeps_state or self._keys.get_json(self._STATE_KEY).get("data") == self._state["data"]

    def _discard_work(self) -> None:
        """Delete all but the state, which marks any remaining chunks as ours to delete."""
        keys = self._keys.list() - {self._STATE_KEY}
        target_is_whole = self._state["staged"] or bool(keys & {"zarr.json", ".zarray"})
        self._keys.delete(keys - self._outside_draft(keys) if target_is_whole else keys)

    def open(self) -> None:
        if not self._state["staged"] and node_at(self._keys.place) is not None:
            raise _exists_error(self._label)
        if not self.resumed and self._keeps_state:
            self._discard_work()
        self._record()
        self._opened = True

    def stored(self) -> Iterator[str]:
        return iter(self._outside_draft(Keys(self.place).list()))

    def publish(self, documents: Documents) -> None:
        if not self._is_ours():
            raise StorageError(f"cannot write {self._label}: another write has taken it over")
        if self._state["staged"]:
            self._replace_chunks(documents)
        for key, document in documents.items():
            self._keys.put(key, document)
        self._opened = False
        if self._keeps_state:
            self._keys.delete({self._STATE_KEY})
            self._discard_work()

    def _replace_chunks(self, documents: Documents) -> None:
        # The staged copy becomes an array first, so that at every moment one whole array exists.
        for key, document in documents.items():
            self._keys.put(self._prefix + key, document)
        self._state["publishing"] = True
        self._record()
        self._keys.delete({"zarr.json", ".zarray"})
        chunks = set(self.stored()) - METADATA_KEYS
        self._keys.delete(self._outside_draft(self._keys.list()) - chunks)
        self._keys.copy({self._prefix + key: key for key in chunks})

    def abandon(self) -> None:
        keep = self._resume or self._state["publishing"] or not self._keeps_state
        if self._opened and not keep and self._is_ours():
            self._discard_work()
            self._keys.delete({self._STATE_KEY})
        self._opened = False
