"""Whether the files of an interrupted write can be trusted. A power cut loses whatever had not reached the disk."""

from __future__ import annotations

import functools
import socket
from pathlib import Path
from typing import Any

import psutil

from lazyops_scheduler.storage.chunks.file_systems import file_system_of

_CLOCK_SLACK = 5.0
"""Seconds by which two estimates of one boot's time may differ. No machine starts twice within them."""


@functools.cache
def _boot_id() -> str | None:
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text().strip() if path.exists() else None


def this_boot() -> dict[str, Any]:
    """Return what tells this machine, and the time since it was last started, from any other."""
    return {"host": socket.gethostname(), "id": _boot_id(), "time": psutil.boot_time()}


def may_have_lost_writes(boot: Any, folder: str) -> bool:
    """Return whether the machine that wrote into a folder, during some boot, may have lost power since."""
    now = this_boot()
    if not isinstance(boot, dict):
        return True
    if boot["host"] != now["host"] and file_system_of(folder) == "other":
        return False  # Across a network, this machine sees only what has reached the server.
    return bool(boot["id"] != now["id"] if now["id"] else abs(boot["time"] - now["time"]) > _CLOCK_SLACK)
