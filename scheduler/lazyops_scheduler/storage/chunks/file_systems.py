"""Which kind of file system holds a path, as far as Linux tells."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Literal

from lazyops_scheduler.storage.chunks.pages import libc

_DISKS = {
    0xEF53: "ext4",
    0x58465342: "XFS",
    0x9123683E: "Btrfs",
    0xF2F52010: "F2FS",
    0x2FC12FC1: "ZFS",
    0x794C7630: "overlayfs",
}
"""By the magic number that statfs gives."""
_TMPFS = 0x01021994


def file_system_of(path: str) -> Literal["disk", "memory", "other", "unknown"]:
    """Return whether a path is on a disk of this machine, in its memory, or elsewhere, as across a network."""
    facts = (ctypes.c_ulong * 32)()
    if sys.platform != "linux" or libc().statfs(os.fsencode(path), facts):
        return "unknown"
    if facts[0] in _DISKS:
        return "disk"
    return "memory" if facts[0] == _TMPFS else "other"
