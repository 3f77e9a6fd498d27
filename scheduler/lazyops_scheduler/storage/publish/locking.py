"""Locks on files, which the system lets go of when their process dies."""

from __future__ import annotations

import errno
import os
import sys
from contextlib import ExitStack, suppress

from lazyops_scheduler.storage.sharing import patiently


def lock(descriptor: int, *, wait: bool) -> bool:
    """Lock an open file until it is closed, and return whether its file system has locks. Raise OSError if taken."""
    try:
        _take(descriptor, wait)
    except OSError as error:
        # Some cluster file systems have none, and some lock only what is open for writing.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EBADF, errno.EINVAL):
            raise
        return False
    return True


def _take(descriptor: int, wait: bool) -> None:
    if sys.platform == "win32":
        from filelock import lock_descriptor

        if not lock_descriptor(descriptor, blocking=wait, poll_interval=0.002):
            raise BlockingIOError(errno.EAGAIN, "the file is locked")
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)


class LockFile:
    """A file that exists only to be locked. Making one takes the lock, or raises OSError."""

    def __init__(self, path: str, *, wait: bool) -> None:
        self._path = path
        with ExitStack() as opened:
            self._file = file = opened.enter_context(patiently(open, path, "ab"))
            if lock(file.fileno(), wait=wait) and not os.path.samestat(os.stat(path), os.fstat(file.fileno())):
                raise BlockingIOError(errno.EAGAIN, "the file was removed, and another has taken its place")
            opened.pop_all()

    def release(self) -> None:
        """Let go, and leave the file."""
        self._file.close()

    def remove(self) -> None:
        """Let go, and delete the file."""
        if sys.platform == "win32":  # It deletes no open file, so neither one that somebody else is about to lock.
            self.release()
        with suppress(OSError):
            os.unlink(self._path)
        self.release()
