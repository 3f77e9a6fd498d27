"""Names for the files of a write. They are short, since Windows by default takes no path of over 259 characters."""

from __future__ import annotations

import hashlib
import os
import uuid

_HOST_TOKEN = uuid.uuid4().hex


def unique_name() -> str:
    """Return text that tells one attempt at a file or folder from the few others."""
    return os.urandom(4).hex()


def writer_name(*within: object) -> str:
    """Return text that tells this process, or something `within` it, from any other on any host."""
    return hashlib.sha256(repr((_HOST_TOKEN, os.getpid(), within)).encode()).hexdigest()[:14]
