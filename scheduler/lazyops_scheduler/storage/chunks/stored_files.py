"""One file on a disk, or one object in a store, as a format's library and the chunk layer each need it."""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from lazyops_scheduler.geometry.grids import Region
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.chunks.versions import Parts, Version, Versions, digest_of, file_version
from lazyops_scheduler.storage.chunks.whole_files import WholeFile
from lazyops_scheduler.storage.formats.zarr.internals import start, wait
from lazyops_scheduler.storage.formats.zarr.stores import Options, is_remote, is_shared, locate
from lazyops_scheduler.storage.paths import PathLike, is_url, local_path
from lazyops_scheduler.storage.transport.objects import Objects
from lazyops_scheduler.storage.transport.retries import DEFAULT_RETRIES, is_absence, retried

_BLOCK = 2**18
"""Bytes of an object that are fetched for a library at a time. It asks for its metadata in small pieces."""
_KEPT_BLOCKS = 16


class StoredFile:
    """The file at a path or URL. Making one reads nothing."""

    def __init__(self, source: PathLike, storage_options: Options = None) -> None:
        self.path: str | None = None
        """None for an object."""
        self.place: str | Objects
        """The folder or prefix in which it has the name `key`."""
        if is_url(source) or storage_options:
            place = locate(source, None, storage_options, read_only=True)
            self.place, self.key = Objects(place), ""
            self.label, self.remote, self.portable = self.place.label(""), is_remote(place), is_shared(place)
        else:
            self.path = self.label = local_path(source)
            self.place, self.key = os.path.split(self.path)
            self.remote, self.portable = False, True

    def open(self) -> BinaryIO:
        """Return a seekable file, for a library to read metadata from."""
        if isinstance(self.place, str):
            return open(self.label, "rb")
        return io.BufferedReader(_ObjectFile(self.place))

    def signature(self) -> bytes:
        """Return its first four bytes, which tell most formats apart."""
        with self.open() as file:
            return file.read(4)

    def version(self) -> Version:
        """Return its present version."""
        version = file_version(self.label) if isinstance(self.place, str) else wait(self.place.version(self.key))
        if version is None:
            raise FileNotFoundError("there is no such file")
        return version

    def parts(self) -> WholeFile | WholeObject:
        """Return what watches it, for one source."""
        return WholeFile(self.label) if isinstance(self.place, str) else WholeObject(self.place)


class WholeObject(Parts):
    """An object that holds all of a source."""

    key = ""

    def __init__(self, objects: Objects) -> None:
        super().__init__()
        self._objects, self.versions_from = objects, objects.transport().versions_from

    def count(self, window: Region) -> int:
        return 1

    def keys(self, window: Region) -> list[str]:
        return [""]

    def ask(self, keys: Sequence[str]) -> Callable[[], Versions]:
        answers = {key: start(self._objects.version(key)) for key in keys}

        def result() -> Versions:
            with reporting(f"read {self._objects.label('')}"):
                return {key: answer.result() for key, answer in answers.items()}

        return result

    def listing(self) -> Versions | None:
        listing = self.ask([""])()
        return listing if (version := listing[""]) and version.tag else None

    def fingerprint(self) -> str | None:
        """Return text that changes with the object, if its store tells versions."""
        return None if (listing := self.listing()) is None else f"{self._objects.label('')}:{digest_of(listing)}"


class _ObjectFile(io.RawIOBase):
    def __init__(self, objects: Objects) -> None:
        self._objects, self._position = objects, 0
        try:
            self._size: int = wait(retried(lambda: objects.place.store.getsize(""), DEFAULT_RETRIES))
        except FileNotFoundError as error:
            if is_absence(error):
                raise FileNotFoundError("it does not exist") from error
            raise
        self._block = functools.lru_cache(maxsize=_KEPT_BLOCKS)(self._fetch)

    def _fetch(self, first: int, size: int = _BLOCK) -> Block:
        return self._objects.get_ranges([("", first, min(size, self._size - first))])[0]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if len(buffer) > _BLOCK:
            data = self._fetch(self._position, len(buffer))
        else:
            skipped = self._position % _BLOCK
            data = self._block(self._position - skipped)[skipped : skipped + len(buffer)]
        buffer[: data.size] = data.data
        self._position += data.size
        return int(data.size)

    def close(self) -> None:
        self.__dict__.pop("_block", None)
        super().close()
