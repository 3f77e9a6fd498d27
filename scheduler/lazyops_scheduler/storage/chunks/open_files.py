"""Which files this process has open, and how many it may. Libraries such as netCDF-C do not tell their descriptors."""

from __future__ import annotations

import ctypes
import functools
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

_DESCRIPTORS = "/dev/fd"
_WANTED_LIMIT = 10_240
"""The most that macOS grants to every program."""


@functools.cache
def raise_open_file_limit() -> int:
    """Raise the soft limit on open files and sockets, which on macOS is 256, and return how many there is room for."""
    if sys.platform == "win32":
        return _WANTED_LIMIT
    import resource

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (_WANTED_LIMIT if each == resource.RLIM_INFINITY else min(each, _WANTED_LIMIT) for each in limits)
    if soft < hard:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, limits[1]))
            return hard
    return soft


if sys.platform == "win32":
    from ctypes.wintypes import DWORD, HANDLE

    _MOST_DESCRIPTORS = 8192
    _GENERIC_READ, _SHARE_NOTHING, _SHARE_ALL_BUT_WRITING, _OPEN_EXISTING = 0x80000000, 0, 5, 3
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateFileW.restype = HANDLE

    def _can_open(path: str, sharing: int) -> bool:
        """Return whether all who have a file open, in any process, use it only in the ways that `sharing` allows."""
        handle = _kernel.CreateFileW(path, DWORD(_GENERIC_READ), sharing, None, _OPEN_EXISTING, 0, None)
        return handle != HANDLE(-1).value and bool(_kernel.CloseHandle(HANDLE(handle)))

    def is_held_to_read(path: str) -> bool:
        """Return whether this process has a file open, and nobody may write to it. Meanwhile it cannot be replaced."""
        status, descriptors = os.stat(path), range(_MOST_DESCRIPTORS)
        is_held = any(os.path.samestat(theirs, status) for _, theirs in _statuses(descriptors))
        return is_held and _can_open(path, _SHARE_ALL_BUT_WRITING)

    def may_be_open(path: str) -> bool:
        """Return whether any process has a file open or mapped."""
        return not _can_open(path, _SHARE_NOTHING)

else:
    import fcntl

    def is_held_to_read(path: str) -> bool:
        """Return whether this process has open the file that is now at a real path, only to read, and no earlier one.

        A library that has the path open then sees what is on the disk.
        """
        if not os.path.isdir(_DESCRIPTORS):
            return False
        status, is_held = os.stat(path), False
        for descriptor, theirs in _statuses(map(int, os.listdir(_DESCRIPTORS))):
            with suppress(OSError):  # It has been closed meanwhile.
                if os.path.samestat(theirs, status):
                    if not _is_read_only(descriptor):
                        return False
                    is_held = True
                elif not theirs.st_nlink and _may_have_been_at(descriptor, path):
                    return False
        return is_held

    def _is_read_only(descriptor: int) -> bool:
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY

    def _may_have_been_at(descriptor: int, path: str) -> bool:
        """Return whether a file that has been deleted may be a source that had some path. Only Linux tells the path."""
        if sys.platform != "linux":
            return stat.S_ISREG(os.fstat(descriptor).st_mode) and _is_read_only(descriptor)
        return os.readlink(f"{_DESCRIPTORS}/{descriptor}") == f"{path} (deleted)"

    def may_be_open(path: str) -> bool:
        """Return whether this process may hold a file open. Each copy of HDF5 in it would undo what another writes."""
        if not os.path.isdir(_DESCRIPTORS):
            return True
        status, descriptors = os.stat(path), map(int, os.listdir(_DESCRIPTORS))
        return any(os.path.samestat(theirs, status) for _, theirs in _statuses(descriptors))


def _statuses(descriptors: Iterable[int]) -> Iterator[tuple[int, os.stat_result]]:
    """Yield those of some descriptors that are open, each with its file's status."""
    for descriptor in descriptors:
        with suppress(OSError):
            yield descriptor, os.fstat(descriptor)
