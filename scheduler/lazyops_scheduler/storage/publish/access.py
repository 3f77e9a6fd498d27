"""Who may use a file. A replacement, and the draft of one, is open to nobody whom the original kept out."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import NamedTuple

from lazyops_scheduler.storage.publish.access_lists import ACL, WINDOWS_ACL, lists_of, replace_lists
from lazyops_scheduler.storage.publish.durability import entries


class Access(NamedTuple):
    """The owner, group, permissions and access control lists of a file or folder."""

    owner: int
    group: int
    mode: int
    lists: dict[str, bytes]

    @staticmethod
    def of(path: str) -> Access:
        """Return the access to a path."""
        status = os.stat(path)
        return Access(status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), lists_of(path))

    def give(self, path: str) -> None:
        """Give a path this access. Only root can give away a file, and others only to a group of their own."""
        if (now := Access.of(path)) == self:
            return
        mode, lists = self.mode, self.lists
        if now.owner != self.owner:
            with suppress(OSError):
                os.chown(path, self.owner, -1)
        if now.group != self.group:
            try:
                os.chown(path, -1, self.group)
            except OSError:  # The writer's own group gets no more than everybody had.
                mode, lists = mode & (~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3), {}
        replace_lists(path, now.lists, lists)
        if mode != now.mode or lists != now.lists:
            os.chmod(path, mode)


def _access_to_data(target: str) -> Access | None:
    """Return the access to a file, or to one of the files in a folder, if it has any."""
    return next((Access.of(path) for path, is_folder in entries(target) if not is_folder), None)


def restrict_draft(folder: str, target: str) -> None:
    """Keep out of a draft's folder those who may not read the target that it is to replace."""
    own, theirs = Access.of(folder), Access.of(target)
    mode, lists = own.mode, own.lists
    for access in _access_to_data(target) or theirs, theirs:
        if WINDOWS_ACL in access.lists:
            lists = access.lists
        # With a list, the bits of the group only bound what the list allows.
        if not access.mode & stat.S_IRGRP or ACL in access.lists or access.group != theirs.group:
            mode &= ~stat.S_IRWXG
        if not access.mode & stat.S_IROTH:
            mode &= ~stat.S_IRWXO
    own._replace(group=theirs.group, mode=mode, lists=lists).give(folder)


def copy_access(target: str, result: str) -> None:
    """Give a file, or a folder and all that it holds, the access of the target that it replaces."""
    to_folders, to_files = Access.of(target), _access_to_data(target)
    for path, is_folder in entries(result):
        if is_folder:
            to_folders.give(path)
        elif to_files is not None:
            to_files.give(path)
