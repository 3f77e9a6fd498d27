"""Getting written files onto the disk, so that a power cut cannot leave a name that leads to lost bytes."""

from __future__ import annotations

import ctypes
import errno
import itertools
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from lazyops_scheduler.storage.chunks.pages import libc
from lazyops_scheduler.storage.sharing import patiently

_SYNC_FILE_RANGE_WRITE = 2
_FLUSHES_AT_ONCE, _FLUSHES_QUEUED = 32, 1024


def start_flush(descriptor: int, start: int = 0, size: int = 0) -> None:
    """Have Linux begin to write out bytes of a file, by default all, so that `flush` finds little left to wait for."""
    if sys.platform == "linux":
        libc().sync_file_range(descriptor, ctypes.c_int64(start), ctypes.c_int64(size), _SYNC_FILE_RANGE_WRITE)


def entries(path: str) -> Iterator[tuple[str, bool]]:
    """Yield a file, or all that a folder holds and then itself, each with whether it is a folder."""
    if not os.path.isdir(path):
        yield path, False
    for parent, _, names in os.walk(path, topdown=False):
        yield from ((os.path.join(parent, name), False) for name in names)
        yield parent, True


def flush(path: str) -> None:
    """Wait until a file, or a folder and all that it holds, is on the disk."""
    remaining = entries(path)
    # A file system serves the calls that wait at one time with one commit, and one flush of the device.
    with ThreadPoolExecutor(_FLUSHES_AT_ONCE) as pool:
        while batch := list(itertools.islice(remaining, _FLUSHES_QUEUED)):
            list(pool.map(_flush_entry, *zip(*batch, strict=True)))
    if sys.platform == "darwin":  # There, fsync leaves the bytes in the drive's own cache.
        import fcntl

        descriptor = os.open(path, os.O_RDONLY)
        with suppress(OSError):  # Not every file system has the call.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        os.close(descriptor)


def _flush_entry(path: str, is_folder: bool) -> None:
    if is_folder:
        flush_names(path)
        return
    with patiently(open, path, "rb+", 0) as file:
        os.fsync(file.fileno())


def flush_names(folder: str) -> None:
    """Wait until the names in a folder are on the disk, where the system can be asked to."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # Windows opens no folder.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
            raise
    finally:
        os.close(descriptor)
