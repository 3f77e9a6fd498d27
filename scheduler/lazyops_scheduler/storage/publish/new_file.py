"""What the writers of .npy and HDF5 files share: a file that is built aside, and filled as plain bytes."""

from __future__ import annotations

import errno
import os
import threading
from abc import abstractmethod
from typing import Any, BinaryIO

from lazyops_scheduler.errors import DTypeError
from lazyops_scheduler.geometry.grids import Extents, Region
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.base import Writer
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.chunks.file_systems import file_system_of
from lazyops_scheduler.storage.chunks.pages import PAGE
from lazyops_scheduler.storage.chunks.raw import WINDOW, RawArray, write_raw
from lazyops_scheduler.storage.publish import journal
from lazyops_scheduler.storage.publish.atomic import Draft, Intent
from lazyops_scheduler.storage.publish.durability import start_flush


class NewFile(Writer):
    """An array that tasks write uncompressed into one file of a draft, from any process."""

    _is_final = True
    """Whether the file that tasks fill is the one to be published."""

    def __init__(self, path: str, shape: Extents, dtype: DType, intent: Intent, settings: object) -> None:
        if dtype.hasobject:
            raise DTypeError(f"cannot write {path}: the dtype {dtype} would have to be pickled")
        self.shape, self.dtype = shape, dtype
        self._draft = Draft(path, intent.signature(shape, dtype.str, settings), intent.resume)
        self._file = os.path.join(self._draft.data, "array")
        self._layout = RawArray.dense(0, shape, dtype)
        self._done = journal.Journal(self._draft.data, len(shape)) if self._draft.resumed else None
        self._may_map = self._is_on_network = False
        self._turn: threading.Lock | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Hosts that map one page of a shared file would each write all of it back, and no lock reaches them all.
        return {**self.__dict__, "_may_map": False, "_turn": None}

    @abstractmethod
    def _prepare(self, *, resumed: bool) -> int:
        """Create the file unless it is resumed, and return where the elements start."""

    def begin(self) -> None:
        try:
            with reporting(f"write {self.label}"):
                self._draft.open()
                self._layout = self._layout._replace(offset=self._prepare(resumed=self._draft.resumed))
                self._may_map = _reserve(self._file, self._layout)
                self._turn = None if self._may_map else threading.Lock()
                self._is_on_network = file_system_of(self._file) == "other"
                self._draft.record()
        except BaseException:
            self.abort()
            raise

    def write(self, region: Region, data: Block) -> None:
        with reporting(f"write {self.label}"), open(self._file, "r+b", buffering=0) as file:
            part = self._layout.select(region)
            write_raw(file, part, data, may_map=self._may_map, turn=self._turn)
            # Pages that other regions share would go to the disk several times.
            if self._is_final and part.span == data.nbytes:
                start_flush(file.fileno(), part.start, part.span)
            self._note(region, file)

    def _note(self, region: Region, file: BinaryIO) -> None:
        """Record that a region has been written to a file."""
        if self._is_on_network:  # Another machine may resume, and must not find the note without the bytes.
            os.fsync(file.fileno())
        journal.note(self._draft.data, region)

    def footprint(self, extents: Extents) -> int:
        return 2 * min(WINDOW, self._layout.span) + 4 * PAGE

    def finished(self, region: Region) -> bool:
        return self._done is not None and self._done.covers(region)

    def abort(self) -> None:
        self._draft.abandon()

    def paths(self) -> tuple[str, ...]:
        return (self._draft.data,)


def _reserve(path: str, layout: RawArray) -> bool:
    """Give the file its size, and return whether the disk space is set aside, so that mapped writes cannot fail."""
    with open(path, "r+b") as file:
        end = layout.offset + layout.span
        if os.fstat(file.fileno()).st_size < end:
            file.seek(end - 1)  # Not truncate, which on Windows writes the zeros a page at a time.
            file.write(b"\0")
            file.flush()
        if not layout.span or not hasattr(os, "posix_fallocate"):
            return False
        try:
            os.posix_fallocate(file.fileno(), layout.offset, layout.span)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                raise
            return False
    return True
