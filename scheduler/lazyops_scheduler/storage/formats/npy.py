"""Reading and writing .npy files, and reading any other uncompressed array in a file."""

from __future__ import annotations

import io
import os
from typing import BinaryIO

import numpy as np

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Extents, Region
from lazyops_scheduler.program import Block, DType
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.blocks import native, reporting
from lazyops_scheduler.storage.chunks.raw import RawArray, read_raw
from lazyops_scheduler.storage.chunks.versions import note_values
from lazyops_scheduler.storage.chunks.whole_files import WholeFile
from lazyops_scheduler.storage.paths import NOTHING, NPY, PathLike, kind_of, local_path, require_kind
from lazyops_scheduler.storage.publish.atomic import Intent
from lazyops_scheduler.storage.publish.new_file import NewFile


class RawReader(Reader):
    """An uncompressed array in a local file, which is open only during a read."""

    decodes = False
    is_a_chunk = False
    """Whether the file is one of an array's many. Then any write to it is a change, and values need no checksums."""

    def __init__(self, path: str, layout: RawArray, header: bytes = b"") -> None:
        self.path = self.label = path
        self.layout = layout
        self.shape = layout.shape
        self.dtype = native(layout.dtype)
        self.grain = layout.page()
        self._header = header
        self.parts: WholeFile = WholeFile(path)

    def read(self, region: Region) -> Block:
        with reporting(f"read {self.path}"), self.parts.reading(), open(self.path, "rb", buffering=0) as file:
            if file.read(len(self._header)) != self._header and not self._has_only_grown(file):
                raise StorageError(f"{self.path} has changed its shape or dtype since it was opened. Open it again.")
            _require_whole(file, self.path, self.layout)
            block = read_raw(
                file, self.layout.select(region), may_map=self._header.startswith(np.lib.format.MAGIC_PREFIX)
            )
            if not (self.is_a_chunk and self.parts.dates_every_write()):
                note_values(self.parts.key, region, block, "K")
            return block

    def _has_only_grown(self, file: BinaryIO) -> bool:
        """Return whether a .npy file with a new header still has every element where it was."""
        file.seek(0)
        layout = _read_header(file, self.path)
        return layout._replace(shape=self.shape) == self.layout and all(map(int.__ge__, layout.shape, self.shape))

    def footprint(self, extents: Extents) -> int:
        return self.layout.footprint(extents)

    def paths(self) -> tuple[str, ...]:
        return (self.path,)

    def fingerprint(self) -> str | None:
        return (file := self.parts.fingerprint()) and f"{file}:{self.layout}"


def _require_whole(file: BinaryIO, path: str, layout: RawArray) -> None:
    size, needed = os.fstat(file.fileno()).st_size, layout.start + layout.span
    if size < needed:
        raise StorageError(f"{path} is truncated: it has {size} bytes, and its array needs {needed}")


def open_npy(path: PathLike) -> RawReader:
    """Return a reader of a .npy file in either order, having read only its header."""
    path = local_path(path)
    with reporting(f"open {path}"):
        require_kind(path, NPY)
        with open(path, "rb") as file:
            layout = _read_header(file, path)
            _require_whole(file, path, layout)
            file.seek(0)
            return RawReader(path, layout, file.read(layout.offset))


def _as_version_2(file: BinaryIO) -> BinaryIO:
    """Return a header of version 3, for which NumPy has no public reader, with its UTF-8 field names escaped."""
    text = file.read(int.from_bytes(file.read(4), "little")).decode().encode("latin1", "backslashreplace")
    return io.BytesIO(len(text).to_bytes(4, "little") + text)


def _header_for(shape: Extents, dtype: DType) -> bytes:
    """Return the header of an array in C order, in the oldest version that can hold it."""
    facts = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    header = io.BytesIO()
    try:
        np.lib.format.write_array_header_1_0(header, facts)
    except ValueError:  # It is too long, or has field names beyond Latin-1.
        text = repr(facts).encode()
        text += b" " * (-(len(text) + 13) % np.lib.format.ARRAY_ALIGN) + b"\n"
        return np.lib.format.magic(3, 0) + len(text).to_bytes(4, "little") + text
    return header.getvalue()


def _read_header(file: BinaryIO, path: str) -> RawArray:
    version = np.lib.format.read_magic(file)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise StorageError(f"{path} has .npy format {version[0]}.{version[1]}, which lazyops does not know")
    read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read(_as_version_2(file) if version == (3, 0) else file)
    if dtype.hasobject:
        raise StorageError(f"{path} holds pickled Python objects, and lazyops never unpickles a file")
    if any(length < 0 for length in shape):
        raise StorageError(f"{path} is corrupt: its header gives the shape {shape}")
    return RawArray.dense(file.tell(), shape, dtype, range(len(shape))[::-1] if fortran_order else None)


class NewNpy(NewFile):
    """A .npy file in C order."""

    def __init__(self, path: PathLike, shape: Extents, dtype: DType, intent: Intent) -> None:
        self.label = os.path.realpath(local_path(path))
        self._overwrite = intent.overwrite
        with reporting(f"write {self.label}"):
            self._target_exists()
            super().__init__(self.label, shape, dtype, intent, NPY)

    def _target_exists(self) -> bool:
        kind = kind_of(self.label)
        if kind not in (NOTHING, NPY):
            raise StorageError(f"{self.label} is {kind}, and only a .npy file is ever overwritten")
        if kind == NPY and not self._overwrite:
            raise StorageError(f"{self.label} already exists. Pass overwrite=True to replace it.")
        return kind == NPY

    def _prepare(self, *, resumed: bool) -> int:
        with open(self._file, "r+b" if resumed else "wb") as file:
            return file.write(_header_for(self.shape, self.dtype))

    def commit(self) -> None:
        with reporting(f"write {self.label}"):
            self._draft.publish(self._file, replace=self._target_exists())
