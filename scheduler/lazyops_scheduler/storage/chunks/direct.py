"""Reading a variable past the library that has opened it, for as long as both are sure to give the same values."""

from __future__ import annotations

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Region
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.base import Reader
from lazyops_scheduler.storage.chunks.single_file import FileIndex, FileReader
from lazyops_scheduler.storage.chunks.versions import Version, file_version
from lazyops_scheduler.storage.chunks.whole_files import WholeFile


class OpenedIndex(FileIndex):
    """An index that holds for the version in which its file was described, and for no other."""

    opened: Version

    def require_as_opened(self) -> None:
        """Raise if the file has another version by now."""
        if self.file.version().tag != self.opened.tag:
            raise StorageError(f"{self.label(self.file.label)} has changed since it was opened. Open it again.")


class _OpenedFile(WholeFile):
    def __init__(self, path: str, opened: Version, library: Reader) -> None:
        super().__init__(path)
        self._opened, self._library = opened, library

    def is_as_opened(self, version: Version | None) -> bool:
        return version is not None and version.tag == self._opened.tag

    def is_untouched(self) -> bool:
        return self.is_as_opened(self._version())

    def dates_every_write(self) -> bool:
        if self.is_untouched():
            return super().dates_every_write()
        return isinstance(theirs := self._library.parts, WholeFile) and theirs.dates_every_write()


class DirectReader(FileReader):
    """A variable of a local file. Once that has changed or is open for writing, its `library` reads it instead."""

    def __init__(self, index: OpenedIndex, library: Reader) -> None:
        super().__init__(index, library.chunks)
        self.library, self.label, self.portable = library, library.label, library.portable
        self.parts = self._parts = self._opened = _OpenedFile(self.file.label, index.opened, library)

    def _read(self, region: Region) -> Block:
        block = self._read_directly(region)
        return self.library.read(region) if block is None else block

    def _read_directly(self, region: Region) -> Block | None:
        if self.library.is_closed or not self._opened.is_untouched():
            return None
        try:
            block = super()._read(region)
        except StorageError:
            if self._opened.is_untouched():
                raise
            return None
        return block if self._opened.is_as_opened(file_version(self.file.label)) else None

    def fingerprint(self) -> str | None:
        return super().fingerprint() if self._opened.is_untouched() else self.library.fingerprint()


def quickest_reader(index: OpenedIndex | None, library: Reader) -> Reader:
    """Return a reader of the stored chunks if they have an index, or else the library's own."""
    if index is None:
        return library
    return FileReader(index, library.chunks) if index.file.path is None else DirectReader(index, library)
