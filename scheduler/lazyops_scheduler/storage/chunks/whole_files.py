"""The versions of a source that is one file, such as a .npy or HDF5 file, which programs change in place."""

from __future__ import annotations

import ctypes
import functools
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from errno import EAGAIN

from lazyops_scheduler.geometry.grids import Region
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.chunks.file_systems import file_system_of
from lazyops_scheduler.storage.chunks.versions import (
    UNSURE,
    Parts,
    Version,
    Versions,
    digest_of,
    file_version,
    note_version,
)


class WholeFile(Parts):
    """A file that holds all of a source. A `held` one is read through a handle that may be of an earlier file."""

    def __init__(self, path: str, *, held: bool = False) -> None:
        super().__init__()
        self.path, self.held = path, held
        self.key = os.path.basename(path)
        """Of the only part."""

    def count(self, window: Region) -> int:
        return 1

    def keys(self, window: Region) -> list[str]:
        return [self.key]

    def _version(self) -> Version | None:
        return UNSURE if _writing(self.path)[0] else file_version(self.path)

    @contextmanager
    def reading(self) -> Iterator[None]:
        with super().reading():
            note_version(self.key, self._version())
            yield
            note_version(self.key, file_version(self.path))

    def ask(self, keys: Sequence[str]) -> Callable[[], Versions]:
        with reporting(f"read {self.path}"):
            version = self._version()
        return lambda: dict.fromkeys(keys, version)

    def listing(self) -> Versions:
        return self.ask([self.key])()

    def dates_every_write(self) -> bool:
        """Return whether no value can change from now on without a new version. One through a mapping often can."""
        return not self.held and _writing(self.path)[1]

    def fingerprint(self) -> str | None:
        """Return text that changes with the file, or None if it is known to be open for writing."""
        listing = self.listing()
        return None if listing[self.key] == UNSURE else f"{os.path.realpath(self.path)}:{digest_of(listing)}"


@functools.cache
def _libc_holding_the_gil() -> ctypes.PyDLL:
    return ctypes.PyDLL(None, use_errno=True)


def _writing(path: str) -> tuple[bool, bool]:
    """Return whether some process is known to have a file open for writing, and whether every write will be dated.

    Linux refuses a read lease on a file that is open or mapped for writing. It answers only the file's owner.
    A disk dates the first write through a new mapping, and tmpfs need not.
    """
    if sys.platform != "linux" or (system := file_system_of(path)) not in ("disk", "memory"):
        return False, False
    import fcntl

    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False, False
    try:
        libc = _libc_holding_the_gil()
        # A writer that comes during the lease causes a signal, and the default one would end the process.
        if libc.fcntl(descriptor, fcntl.F_SETSIG, int(signal.SIGURG)):
            return False, False
        # No Python runs between taking and ending the lease, so no thread can wait for it while holding the GIL.
        refused, _ = map(libc.fcntl, [descriptor] * 2, [fcntl.F_SETLEASE] * 2, [fcntl.F_RDLCK, fcntl.F_UNLCK])
        return (ctypes.get_errno() == EAGAIN, False) if refused else (False, system == "disk")
    finally:
        os.close(descriptor)
