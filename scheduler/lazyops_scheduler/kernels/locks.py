"""Locks that a forked child can still take."""

from __future__ import annotations

import os
import threading


def fork_safe_lock() -> threading.Lock:
    """Return a lock for which a fork waits, so that a child inherits neither it held nor its work half done.

    It lasts as long as the process. Of two such locks, the one that is taken first must be made last.
    """
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
