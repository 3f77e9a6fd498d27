"""Where a new Zarr array grows, and how it takes the target's place: by a rename, or key by key."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.storage.formats.zarr.groups import (
    METADATA_KEYS,
    create_groups,
    is_metadata,
    node_at,
    require_only_array,
)
from lazyops_scheduler.storage.formats.zarr.internals import wait
from lazyops_scheduler.storage.formats.zarr.stores import folder_of, is_icechunk, label_of, place_of
from lazyops_scheduler.storage.paths import EMPTY_FOLDER, NOTHING, ZARR_ARRAY, keys_under, kind_of, path_of_key
from lazyops_scheduler.storage.publish.atomic import (
    STATE,
    SUFFIX,
    Draft,
    Intent,
    displaced_copy,
    is_of_other_code,
    new_state,
    require_resumable,
)
from lazyops_scheduler.storage.transport.objects import Claim, Objects

Documents = Mapping[str, bytes]
"""An array's metadata by key. The last is the one that makes it open."""
_STATE_KEY = f"{SUFFIX}/{STATE}"
_OPENING = frozenset({"zarr.json", ".zarray", ".zgroup", ".zmetadata"})
"""The keys by which an array or a group opens."""


class ArrayDraft(Protocol):
    """The place of a new array's chunks. Making one checks the target, and changes nothing."""

    place: Any
    resumed: bool
    claim: Claim | None
    """What keeps the tasks from replacing the chunks of a write that has taken over."""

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


def in_publishing_order(keys: Iterable[str]) -> list[str]:
    """Return keys of metadata so that whatever opens is whole: members before groups, and attributes first."""
    return sorted(keys, key=lambda key: (-key.count("/"), key.endswith(".zmetadata"), not key.endswith(".zattrs")))


def whole_array_of(target: Any) -> Any:
    """Return the place that holds a target's array: its own, or a draft's after an overwrite that was cut off."""
    if (folder := folder_of(target)) is not None:
        return place_of(displaced_copy(os.path.realpath(folder)) or target)
    state = {} if is_icechunk(target.store) else Objects(target).get_json(_STATE_KEY)
    return target / f"{SUFFIX}/{state.get('data')}" if state.get("publishing") else target


class FolderDraft:
    """A draft beside a local target."""

    claim: Claim | None = None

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
        require_only_array(keys_under(folder), self._target)
        return True

    def open(self) -> None:
        self._draft.open()
        self._draft.record()

    def stored(self) -> Iterator[str]:
        return keys_under(self._draft.data)

    def publish(self, documents: Documents) -> None:
        for key in self.stored():
            if key.endswith(".partial"):
                os.unlink(path_of_key(self._draft.data, key))
        for key, document in documents.items():
            path = path_of_key(self._draft.data, key)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                file.write(document)
        self._draft.publish(self._draft.data, replace=self._target_exists())

    def abandon(self) -> None:
        self._draft.abandon()


class SessionDraft:
    """An Icechunk session, which takes no chunk before its array's metadata, and shows nothing before its own commit.

    A new array is made in its place. A replacement grows as another array, since it may be computed from the old one.
    """

    resumed = False
    claim: Claim | None = None

    def __init__(self, target: Any, intent: Intent, documents: Documents) -> None:
        from zarr.storage import StorePath

        self._target, self._documents = target, documents
        if "zarr.json" not in documents:
            raise StorageError(f"cannot write {label_of(target)}: Icechunk holds only Zarr format 3")
        node = node_at(target)
        if node and node[0] != "array":
            raise StorageError(f"{label_of(target)} is a Zarr group, and only a Zarr array is ever overwritten")
        if node and not intent.overwrite:
            raise _exists_error(label_of(target))
        self.place = StorePath(target.store, f"{SUFFIX}-{uuid.uuid4().hex}") if node else target
        self._staged, self._opened = node is not None, False

    def open(self) -> None:
        if node_at(self.place) is not None:
            raise _exists_error(label_of(self.place))
        create_groups(self._target, 3)
        Objects(self.place).put("zarr.json", self._documents["zarr.json"])
        self._opened = True

    def stored(self) -> Iterator[str]:
        return iter(Objects(self.place).keys())

    def publish(self, documents: Documents) -> None:
        if self._staged:
            chunks, target = set(self.stored()) - METADATA_KEYS, Objects(self._target)
            target.delete(["zarr.json"])  # The chunks go with it.
            target.put("zarr.json", documents["zarr.json"])
            moves = {(self.place / key).path: (self._target / key).path for key in chunks}
            Objects(type(self.place)(self.place.store)).copy(moves)
            self.abandon()
        self._opened = False

    def abandon(self) -> None:
        if self._opened:
            Objects(self.place).delete(["zarr.json"])
        self._opened = False


class StoreDraft:
    """A store without rename. A new array's chunks go straight to their keys; a replacement's are staged and copied.

    Nothing tells a killed write from a running one, so a later write takes over. The state says whose turn it is, and
    is changed only on the condition that it is as it was last seen.
    """

    recovers = False
    """Whether a write that does not resume finishes a replacement that was cut off, where it would be refused."""

    def __init__(self, target: Any, intent: Intent, signature: str | None) -> None:
        self._objects, self._label, self._resume = Objects(target), label_of(target), intent.resume
        self._keeps_state = bool(target.store.supports_deletes)
        self._opened = False
        self._seen = wait(self._objects.fetch(_STATE_KEY))
        node, earlier = node_at(target), self._objects.parsed(_STATE_KEY, self._seen and self._seen.data.tobytes())
        self._check_target(node and node[0], earlier, intent.overwrite)
        half_replaced = bool(earlier.get("publishing")) and node is None
        staged = node is not None or half_replaced
        foreign = is_of_other_code(earlier) or (self.recovers and not intent.resume)
        self.resumed = intent.resume and bool(earlier) and earlier.get("staged") == staged and not foreign
        self._to_recover = f"{SUFFIX}/{earlier.get('data')}/" if half_replaced and foreign and intent.overwrite else ""
        continues = self.resumed and signature and earlier.get("signature") == signature
        if half_replaced and not (continues or self._to_recover):
            raise StorageError(
                f"an overwrite of {self._label} was cut off while it replaced the old array. Its whole result is the "
                f"array {self._label}/{SUFFIX}/{earlier.get('data')}. Repeat that write with resume=True, or copy "
                f"that array elsewhere and delete {self._label}."
            )
        if self.resumed:
            require_resumable(earlier, signature, self._label)
        self._state = {**(earlier if self.resumed else new_state(signature)), "staged": staged}
        self._state["publishing"] = half_replaced and self.resumed
        self._prefix = f"{SUFFIX}/{self._state['data']}/" if staged else ""
        self.place = target / self._prefix
        self._claim = Claim(_STATE_KEY, self._state["data"])
        self.claim = self._claim if self._keeps_state and not staged else None
        # Another write's staged array is spared until this one ends, as it may be the only whole one, or in use.
        self._starts_clean = not (self.resumed or earlier.get("publishing"))

    def _check_target(self, node_type: str | None, earlier: dict[str, Any], overwrite: bool) -> None:
        if node_type not in (None, "array"):
            raise StorageError(f"{self._label} is a Zarr group, and only a Zarr array is ever overwritten")
        if node_type and not overwrite:
            raise _exists_error(self._label)
        if node_type and not self._keeps_state:
            raise StorageError(f"{self._label} cannot be overwritten, as its store cannot delete")
        present = self._outside_draft(self._objects.keys())
        if present and not node_type and not earlier:
            raise StorageError(f"{self._label} holds {min(present)} and is no Zarr array, so it is left alone")
        require_only_array(present, self._label)

    @staticmethod
    def _outside_draft(keys: set[str]) -> set[str]:
        return {key for key in keys if not key.startswith(f"{SUFFIX}/")}

    def _record(self) -> None:
        """Store the state, unless another write has changed it since it was seen."""
        wait(self._objects.upload_if(_STATE_KEY, json.dumps(self._state).encode(), self._seen))
        self._seen = wait(self._objects.fetch(_STATE_KEY))
        # The answer above does not tell, since a request that was repeated may have met its own first attempt.
        if self._seen is None or self._objects.parsed(_STATE_KEY, self._seen.data.tobytes()) != self._state:
            raise self._objects.taken_over()

    def _is_ours(self) -> bool:
        return not self._keeps_state or wait(self._objects.holds(self._claim))

    def _discard_work(self) -> None:
        """Delete all but the state, which marks any remaining chunks as ours to delete."""
        keys = self._objects.keys() - {_STATE_KEY}
        target_is_whole = self._state["staged"] or bool(keys & _OPENING)
        self._objects.delete(keys - self._outside_draft(keys) if target_is_whole else keys)

    def _require_vacancy(self) -> None:
        if not self._state["staged"] and node_at(self._objects.place) is not None:
            raise _exists_error(self._label)

    def open(self) -> None:
        self._require_vacancy()
        if self._to_recover:
            self._recover(self._to_recover)
        if self._keeps_state:
            self._record()
            self._require_vacancy()  # The write that was taken over may just have finished.
            if self._starts_clean:
                self._discard_work()
        self._opened = True

    def _recover(self, prefix: str) -> None:
        """Finish another version's overwrite. Its staged array stays until this write ends, which may be reading it."""
        staged = Objects(self._objects.place / prefix).keys()
        if not staged & _OPENING:
            raise StorageError(f"cannot finish the overwrite of {self._label} that was cut off: {prefix} is no array")
        documents = in_publishing_order(filter(is_metadata, staged))
        self._copy_chunks(prefix, staged.difference(documents))
        for key in documents:
            self._objects.copy({prefix + key: key})

    def stored(self) -> Iterator[str]:
        return iter(self._outside_draft(Objects(self.place).keys()))

    def publish(self, documents: Documents) -> None:
        if not self._is_ours():
            raise self._objects.taken_over()
        if self._state["staged"]:
            self._replace_chunks(documents)
        self._objects.claim = self.claim
        for key, document in documents.items():
            self._objects.put(key, document)
        if self.claim is not None and not self._is_ours():
            self._objects.delete(documents)  # The other write may be deleting the chunks.
            raise self._objects.taken_over()
        self._opened = False
        if self._keeps_state:
            with suppress(PermissionError):  # A writer that may not delete leaves its state beside a whole array.
                self._objects.delete({_STATE_KEY})
                self._discard_work()

    def _replace_chunks(self, documents: Documents) -> None:
        # The staged copy becomes an array first, so that at every moment one whole array exists.
        for key, document in documents.items():
            self._objects.put(self._prefix + key, document)
        self._state["publishing"] = True
        self._record()
        self._objects.delete(_OPENING)
        self._copy_chunks(self._prefix, {key for key in self.stored() if not is_metadata(key)})

    def _copy_chunks(self, prefix: str, chunks: set[str]) -> None:
        self._objects.delete(self._outside_draft(self._objects.keys()) - chunks)
        self._objects.copy({prefix + key: key for key in chunks})

    def abandon(self) -> None:
        if self._opened and self._keeps_state:
            if not self._is_ours():
                self._withdraw()
            elif not (self._resume or self._state["publishing"]):
                self._discard_work()
                self._objects.delete({_STATE_KEY})
        self._opened = False

    def _withdraw(self) -> None:
        """Delete what was stored after another write took over, where that cannot be the other's."""
        if self._state["staged"]:
            self._objects.delete(self._prefix + key for key in self.stored())
        elif self._objects.get(_STATE_KEY) is None:
            self._discard_work()
