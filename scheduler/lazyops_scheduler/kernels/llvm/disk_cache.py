"""Machine code that is kept on disk for later processes.

What is read here gets executed, so it must come from this user and match its checksum. Anything else is a miss, and
so is any failure of the file system.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import sys
from pathlib import Path

import dask.config

MOST_ENTRIES = 2048
MOST_ENTRY_BYTES = 2**17
_DIGEST_BYTES = hashlib.sha256().digest_size
_ENTRIES = "[0-9a-f]" * 2 * _DIGEST_BYTES + ".kernel"


def cache_setting() -> bool | str | os.PathLike[str]:
    """Return `lazyops.kernel-cache`, checked."""
    setting = dask.config.get("lazyops.kernel-cache", True)
    if not isinstance(setting, bool | str | os.PathLike) or setting == "":
        raise TypeError(f"lazyops.kernel-cache must be True, False or a folder, not {setting!r}.")
    return setting


def load(key: str) -> bytes | None:
    """Return the code that was saved under a key, if it is there and whole."""
    if (path := _path(key)) is not None:
        with contextlib.suppress(OSError):
            if _is_private(path.parent, path.parent.stat()) and path.is_file():
                with path.open("rb") as file:
                    digest, code = file.read(_DIGEST_BYTES), file.read(MOST_ENTRY_BYTES)
                    if _is_private(path, os.fstat(file.fileno())) and digest == _checksum(path, code):
                        return code
    return None


def save(key: str, code: bytes) -> None:
    """Keep some code, if there is a private folder for it. A reader that comes meanwhile finds a wrong checksum."""
    if (path := _path(key)) is None or len(code) > MOST_ENTRY_BYTES:
        return
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(path.parent, path.parent.stat()):
            path.unlink(missing_ok=True)
            _make_room(path.parent)
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(_checksum(path, code) + code)


def _path(key: str) -> Path | None:
    setting = cache_setting()
    if setting is False:
        return None
    caches = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    default = os.path.join(caches or "~/.cache", "lazyops", "kernels")
    folder = Path(os.path.expanduser(default if setting is True else setting))
    if setting is True and not folder.is_absolute():  # A user may have no home.
        return None
    return folder / f"{hashlib.sha256(key.encode()).hexdigest()}.kernel"


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _is_private(path: Path, status: os.stat_result) -> bool:
    if sys.platform == "win32":  # A mode does not say who can write, but a user's profile is closed to other users.
        return path.resolve().is_relative_to(os.path.realpath(os.path.expanduser("~")))
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _make_room(folder: Path) -> None:
    """Once a folder is full, delete the quarter of its entries that were read longest ago."""
    if len(os.listdir(folder)) >= MOST_ENTRIES:
        entries = sorted(folder.glob(_ENTRIES), key=lambda path: path.lstat().st_atime_ns, reverse=True)
        for path in entries[MOST_ENTRIES * 3 // 4 :]:
            path.unlink(missing_ok=True)
