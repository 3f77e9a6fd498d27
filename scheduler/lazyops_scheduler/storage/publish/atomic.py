"""The folder beside a target in which a result grows until it is whole. Its format is in docs/architecture.md."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.storage.chunks.pages import libc
from lazyops_scheduler.storage.paths import read_json
from lazyops_scheduler.storage.publish.access import copy_access, restrict_draft
from lazyops_scheduler.storage.publish.boots import may_have_lost_writes, this_boot
from lazyops_scheduler.storage.publish.code_version import code_version
from lazyops_scheduler.storage.publish.durability import flush, flush_names
from lazyops_scheduler.storage.publish.locking import LockFile
from lazyops_scheduler.storage.publish.names import unique_name
from lazyops_scheduler.storage.sharing import patiently, require_replaceable

FORMAT_VERSION = 1
SUFFIX = ".lazyops-partial"
STATE = "state.json"
_LOCK, _DISPLACED, _NEW_STATE = "lock", "displaced", "state.new"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Intent:
    """What a new array may replace, and what it may continue."""

    overwrite: bool = False
    resume: bool = False
    digest: str | None = None
    """Identifies the values. None if nothing does, and then the write cannot be resumed."""

    def signature(self, *settings: object) -> str | None:
        """Return a digest of the values and of how they are stored."""
        return None if self.digest is None else hashlib.sha256(repr((self.digest, settings)).encode()).hexdigest()


def new_state(signature: str | None) -> dict[str, Any]:
    """Return the state of a write that starts from nothing."""
    # A name of its own keeps the straggling tasks of an earlier run out of this one's data.
    data = f"data-{unique_name()}"
    return {"version": FORMAT_VERSION, "code": code_version(), "signature": signature, "data": data}


def is_of_other_code(state: dict[str, Any]) -> bool:
    """Return whether another version of lazyops left a state. Its work is never resumed."""
    return state.get("version") == FORMAT_VERSION and state.get("code") != code_version()


def require_resumable(state: dict[str, Any], signature: str | None, label: str) -> None:
    """Raise unless an interrupted write was storing the same values in the same way."""
    if state.get("version") != FORMAT_VERSION or not re.fullmatch(r"data-[0-9a-f]{8,32}", str(state.get("data"))):
        reason = f"its state has format {state.get('version')!r}, and this lazyops reads valid ones of {FORMAT_VERSION}"
    elif signature is None or state.get("signature") is None:
        reason = "nothing tells whether its sources and functions are still the same"
    elif state["signature"] != signature:
        reason = "the expression, its functions, its sources or the storage options have changed"
    else:
        return
    raise StorageError(f"cannot resume the write to {label}: {reason}. Leave out resume=True to start again.")


class Draft:
    """A locked folder that holds a result under way. Making one changes nothing."""

    def __init__(self, target: str, signature: str | None, resume: bool) -> None:
        self.target, self._signature, self._resume = target, signature, resume
        self.folder, parent = _draft_folder(target), os.path.dirname(target)
        self._lock: LockFile | None = None
        self._missing_parents = []
        while not os.path.lexists(parent) and parent != os.path.dirname(parent):  # A drive may be missing.
            self._missing_parents.append(parent)
            parent = os.path.dirname(parent)
        if not os.path.isdir(parent):
            raise StorageError(f"cannot write {target}: {parent} is not a folder")
        if not os.access(parent, os.W_OK) or (os.path.exists(target) and not os.access(target, os.W_OK)):
            raise StorageError(f"cannot write {target}: it or its folder is read-only")
        if os.path.ismount(target):
            raise StorageError(f"cannot write {target}: a mount point cannot be replaced. Name a path inside it.")
        earlier = self._earlier_state()
        self.resumed = earlier is not None
        self._state = earlier or new_state(signature)
        self.data = os.path.join(self.folder, self._state["data"])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_lock": None}

    def _earlier_state(self) -> dict[str, Any] | None:
        path = os.path.join(self.folder, STATE)
        # A power cut may leave the state without its bytes.
        state = read_json(path) if self._resume and os.path.isfile(path) and os.path.getsize(path) else {}
        if not state or is_of_other_code(state):
            return None
        require_resumable(state, self._signature, self.target)
        is_there = os.path.isdir(os.path.join(self.folder, state["data"]))
        return state if is_there and not may_have_lost_writes(state.get("boot"), self.folder) else None

    def open(self) -> None:
        """Take the lock, and make an empty `data` folder unless an earlier one is resumed."""
        os.makedirs(self.folder, exist_ok=True)
        if os.path.islink(self.folder):
            raise StorageError(f"cannot write {self.target}: {self.folder} is a symbolic link")
        try:
            self._lock = LockFile(os.path.join(self.folder, _LOCK), wait=False)
        except (BlockingIOError, FileNotFoundError):
            raise StorageError(f"cannot write {self.target}: another write to it is under way") from None
        self._restore_displaced()
        if os.path.exists(self.target):
            patiently(require_replaceable, self.target)
            restrict_draft(self.folder, self.target)
        if self.resumed:
            if self._earlier_state() != self._state:
                raise StorageError(f"cannot resume the write to {self.target}: another write has taken it over")
            return
        self._empty()
        os.mkdir(self.data)

    def record(self) -> None:
        """Declare the data fit to be resumed."""
        # Written again by a write that resumes, since what is at risk from now on is the work of this machine.
        path = os.path.join(self.folder, STATE)
        with open(aside := os.path.join(self.folder, _NEW_STATE), "w", encoding="utf-8") as file:
            json.dump({**self._state, "boot": this_boot()}, file)
        patiently(os.replace, aside, path)

    def publish(self, result: str, *, replace: bool) -> None:
        """Move a finished file or folder to the target, in one step where the file system can."""
        # Otherwise a power cut just after the rename could leave an array without its data, and lose the old one.
        flush(result)
        if os.path.exists(self.target):
            copy_access(self.target, result)
        # From here on the draft may hold the old array, which must never be taken for finished work.
        os.unlink(os.path.join(self.folder, STATE))
        if not replace:
            move_to_vacancy(result, self.target)
        elif not os.path.isdir(result):
            patiently(os.replace, result, self.target)
        elif not _exchange(result, self.target):
            patiently(os.rename, self.target, os.path.join(self.folder, _DISPLACED))
            patiently(os.rename, result, self.target)
        for name in self.target, *self._missing_parents:
            flush_names(os.path.dirname(name))
        self._remove()

    def abandon(self) -> None:
        """Let go after a failure. The work is kept only if the write asked to be resumable."""
        if self._lock is None:
            return
        try:
            self._restore_displaced()
            if not (self._resume and os.path.exists(os.path.join(self.folder, STATE))):
                self._remove()
                with suppress(OSError):
                    for parent in self._missing_parents:
                        os.rmdir(parent)
        finally:
            self._unlock()

    def _restore_displaced(self) -> None:
        displaced = os.path.join(self.folder, _DISPLACED)
        if os.path.isdir(displaced) and not os.path.lexists(self.target):
            patiently(os.rename, displaced, self.target)

    def _empty(self) -> None:
        for name in STATE, _NEW_STATE:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(self.folder, name))
        for name in os.listdir(self.folder):
            if name == _DISPLACED or name.startswith("data-"):
                # Renamed first, so that tasks still running cannot add to it.
                doomed = os.path.join(self.folder, f"data-{unique_name()}")
                patiently(os.rename, os.path.join(self.folder, name), doomed)
                shutil.rmtree(doomed, ignore_errors=True)

    def _remove(self) -> None:
        with suppress(OSError):
            self._empty()
            if self._lock is not None:
                self._lock.remove()
            os.rmdir(self.folder)
        self._unlock()

    def _unlock(self) -> None:
        if self._lock is not None:
            self._lock.release()
            self._lock = None


def _draft_folder(target: str) -> str:
    parent, name = os.path.split(target)
    if len(os.fsencode(name)) > _LONGEST_NAME:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return os.path.join(parent, f".{name}{SUFFIX}")


def displaced_copy(target: str) -> str | None:
    """Return where an overwritten array waits, if its writer was killed between two renames."""
    path = os.path.join(_draft_folder(target), _DISPLACED)
    return path if os.path.isdir(path) and not os.path.lexists(target) else None


def move_to_vacancy(source: str, target: str) -> None:
    """Rename, but never over something that has appeared meanwhile."""
    if os.path.isdir(source):
        with suppress(FileNotFoundError):
            os.rmdir(target)
        patiently(os.rename, source, target)
        return
    try:
        os.link(source, target)
    except OSError as error:  # Some file systems have no hard links.
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target) from error
        patiently(os.rename, source, target)
    else:
        patiently(os.unlink, source)


def _exchange(first: str, second: str) -> bool:
    """Swap two folders in one step, and return whether the system could."""
    one, other = os.fsencode(first), os.fsencode(second)
    if sys.platform == "linux" and hasattr(libc(), "renameat2"):
        return bool(libc().renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _RENAME_EXCHANGE) == 0)
    if sys.platform == "darwin":
        return bool(libc().renamex_np(one, other, _RENAME_EXCHANGE) == 0)
    return False
