"""Windows neither renames nor replaces a file, or its folder, while it is open: for a read, say, or a virus scan."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from lazyops_scheduler.storage.chunks.open_files import may_be_open

T = TypeVar("T")

PAUSES = (*(0.001 * 2**attempt for attempt in range(7)), *[0.1] * 50) if sys.platform == "win32" else ()
"""Seconds between attempts: five in all."""


def patiently(call: Callable[..., T], *arguments: Any) -> T:
    """Return the result of a call on files, having waited a while for any that are in use."""
    for pause in PAUSES:
        try:
            return call(*arguments)
        except PermissionError:
            time.sleep(pause)
    return call(*arguments)


def require_replaceable(path: str) -> None:
    """Raise if a file is open on Windows."""
    if sys.platform == "win32" and os.path.isfile(path) and may_be_open(path):
        raise PermissionError("it is open or mapped, here or in another program, and Windows keeps it. Close it first.")
