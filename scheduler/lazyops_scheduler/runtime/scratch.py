"""Where a run keeps its spill files: in a folder, or in an object store."""

from __future__ import annotations

import asyncio
import contextlib
import glob
import hashlib
import io
import itertools
import mmap
import os
import shutil
import socket
import tempfile
import threading
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage import open_objects
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.chunks.open_files import raise_open_file_limit
from lazyops_scheduler.storage.chunks.pages import CAN_MAP, read_into
from lazyops_scheduler.storage.formats.zarr.internals import wait
from lazyops_scheduler.storage.formats.zarr.stores import Options, is_shared
from lazyops_scheduler.storage.paths import local_path
from lazyops_scheduler.storage.publish.locking import lock
from lazyops_scheduler.storage.sharing import patiently
from lazyops_scheduler.storage.transport.uploads import REQUEST_STATE, uploading

_LEAST_MAPPED = 2**18
"""Below this many bytes, reading is faster than mapping."""


class ByteRange(NamedTuple):
    """Bytes of one of a buffer's files. They may be read straight `into` a vector, if there is one."""

    file: str
    start: int
    size: int
    into: Block | None = None


class Scratch(ABC):
    """The spill files of one run, by the name of their buffer and their own. It travels to the tasks."""

    remote = True
    """Whether reading takes requests, which are worth making together."""
    in_results = False
    """Whether files are part of the results of the tasks that write them, and so last as long as Dask keeps those."""

    @abstractmethod
    def write(self, buffer: str, file: str, parts: Iterable[Block], size: int) -> None:
        """Store a file of `size` bytes, given as vectors that each last only until the next. It appears whole."""

    @abstractmethod
    def exists(self, buffer: str, file: str) -> bool:
        """Return whether a file has been written."""

    @abstractmethod
    def read(self, buffer: str, ranges: Sequence[ByteRange], room: int) -> Generator[Block]:
        """Yield some ranges in turn, holding one of them or else at most `room` bytes at a time."""

    def delete(self, buffer: str, files: Iterable[str]) -> None:  # noqa: B027
        """Delete some files ahead of the rest, if they exist."""

    def remove(self) -> None:  # noqa: B027
        """Remove all the files. What cannot be removed is no reason to lose a result, or to hide an earlier error."""

    def restore(self) -> None:  # noqa: B027
        """Let files be written again after `remove`."""

    def write_behind(self, nbytes: int) -> contextlib.AbstractContextManager[object]:
        """Return a context in which this thread's `write` may return early. See `Writer.write_behind`."""
        return contextlib.nullcontext()

    def paths(self) -> tuple[str, ...]:
        """Return the folders that every process must see."""
        return ()


class Lease:
    """Keeps a run's spill files until it is ended or no longer referred to."""

    def __init__(self, scratch: Scratch, remove: Callable[[], None], claim: BinaryIO | None = None) -> None:
        self.scratch, self._remove, self._claim = scratch, remove, claim
        self._finalizer = weakref.finalize(self, _off_any_loop, remove)

    def end(self) -> None:
        """Remove the files now."""
        if self._finalizer.detach():
            self._remove()

    def disown(self) -> None:
        """Leave the files to someone else, so that they outlive this process."""
        if self._finalizer.detach() and self._claim is not None:
            self._claim.close()
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(os.path.dirname(self._claim.name), _claim_name()))


def _off_any_loop(remove: Callable[[], None]) -> None:
    # Garbage is collected in any thread, even that of the event loop which the removal would wait for.
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        remove()
    else:
        threading.Thread(target=remove).start()


class Folder(Scratch):
    """Files in a folder that exists."""

    remote = False

    def __init__(self, path: str) -> None:
        self.path = path

    @staticmethod
    def new(parent: str | None) -> Lease:
        """Make a folder of its own for one run, by default under the system's temporary folder."""
        parent = local_path(parent or tempfile.gettempdir())
        try:
            os.makedirs(parent, exist_ok=True)
            _remove_orphans(parent)
            path = tempfile.mkdtemp(prefix="lazyops-", dir=parent)
            claim = _claim(path)
        except OSError as error:
            raise StorageError(f"cannot spill to {parent}: {error.strerror}. Set lazyops.spill-directory.") from error
        return Lease(Folder(path), lambda: _remove_claimed(claim), claim)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def restore(self) -> None:
        with contextlib.suppress(OSError):  # It is there already, or else the first write says what is wrong.
            os.mkdir(self.path, 0o700)

    def paths(self) -> tuple[str, ...]:
        return (self.path,)

    def exists(self, buffer: str, file: str) -> bool:
        return os.path.exists(os.path.join(self.path, buffer, file))

    def write(self, buffer: str, file: str, parts: Iterable[Block], size: int) -> None:
        folder = os.path.join(self.path, buffer)
        partial = os.path.join(folder, f"{file}.{uuid.uuid4().hex}")
        try:
            # Not makedirs: a task that outlives its cancelled run must not bring back the run's folder.
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder)
            with open(partial, "wb") as opened:
                opened.writelines(part.data for part in parts)
            patiently(os.replace, partial, os.path.join(folder, file))
        except OSError as error:
            raise StorageError(
                f"cannot spill to {self.path}: {error.strerror}. "
                "Set lazyops.spill-directory to a folder with more room."
            ) from error

    def read(self, buffer: str, ranges: Sequence[ByteRange], room: int) -> Generator[Block]:
        for file, own in itertools.groupby(ranges, lambda wanted: wanted.file):
            path = os.path.join(self.path, buffer, file)
            try:
                with open(path, "rb", buffering=0) as opened:
                    for wanted in own:
                        yield _read_range(opened, wanted)
            except (OSError, EOFError, ValueError) as error:
                raise StorageError(f"the spill file {path} is missing or damaged: {error}") from error

    def delete(self, buffer: str, files: Iterable[str]) -> None:
        for file in files:
            with contextlib.suppress(OSError):  # What is left goes with the run's folder.
                os.unlink(os.path.join(self.path, buffer, file))
        with contextlib.suppress(OSError):
            os.rmdir(os.path.join(self.path, buffer))


def _claim_name() -> str:
    # A shared file system may keep locks for each host, so only that host can tell that a run has died.
    return f".held-on-{hashlib.sha256(socket.gethostname().encode()).hexdigest()[:16]}"


def _claim(folder: str) -> BinaryIO:
    """Return a file whose lock shows that a folder's run is alive. It is empty until it is locked."""
    file = open(os.path.join(folder, _claim_name()), "wb", buffering=0)  # noqa: SIM115
    if lock(file.fileno(), wait=True):
        file.write(b"held")
    return file


def _remove_orphans(parent: str) -> None:
    """Remove the folders of this host's runs that were killed."""
    for path in glob.glob(os.path.join(glob.escape(parent), "lazyops-*", _claim_name())):
        with contextlib.suppress(OSError), open(path, "r+b") as file:
            if os.path.getsize(path) and lock(file.fileno(), wait=False):
                _remove_claimed(file)


def _remove_claimed(claim: BinaryIO) -> None:
    claim.close()  # On NFS and Windows, an open file would keep its folder.
    shutil.rmtree(os.path.dirname(claim.name), ignore_errors=True)


def _read_range(file: BinaryIO, wanted: ByteRange) -> Block:
    _, start, size, into = wanted
    if into is None and size >= _LEAST_MAPPED and CAN_MAP:  # Windows deletes no file that is mapped.
        raise_open_file_limit()  # Each mapping holds a descriptor.
        slack = start % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(file.fileno(), size + slack, access=mmap.ACCESS_READ, offset=start - slack)
        return np.frombuffer(mapped, np.uint8, offset=slack)
    data = np.empty(size, np.uint8) if into is None else into
    read_into(file, start, data)
    return data


class Bucket(Scratch):
    """Objects under a prefix of an object store."""

    def __init__(self, url: str, options: Options) -> None:
        self.objects = open_objects(url, options)

    @staticmethod
    def new(url: str, options: Options, elsewhere: bool) -> Lease:
        """Choose a prefix of its own for one run, and check that it can be written. Tasks may run `elsewhere`."""
        bucket = Bucket(f"{url.rstrip('/')}/lazyops-{uuid.uuid4().hex}", options)
        try:
            if elsewhere and not is_shared(bucket.objects.place):
                raise StorageError(f"other processes cannot reach {bucket.objects.label('')}")
            bucket.objects.put("begun", b"")
        except StorageError as error:
            raise StorageError(
                f"cannot spill: {error}. Check lazyops.spill-directory and lazyops.spill-storage-options."
            ) from error
        return Lease(bucket, bucket.remove)

    def remove(self) -> None:
        with contextlib.suppress(Exception):
            self.objects.delete(self.objects.keys())

    def exists(self, buffer: str, file: str) -> bool:
        with reporting(f"read {self.objects.label(f'{buffer}/{file}')}"):
            return wait(self.objects.version(f"{buffer}/{file}")) is not None

    def write(self, buffer: str, file: str, parts: Iterable[Block], size: int) -> None:
        whole = io.BytesIO(bytes(size))  # Unlike a join, this never holds the parts as well as the whole.
        whole.writelines(part.data for part in parts)
        with uploading(self.objects, 0) as uploads:
            uploads.add(f"{buffer}/{file}", whole.getvalue())

    def write_behind(self, nbytes: int) -> contextlib.AbstractContextManager[object]:
        return uploading(self.objects, nbytes)

    def read(self, buffer: str, ranges: Sequence[ByteRange], room: int) -> Generator[Block]:
        for batch in batches(ranges, room):
            yield from self.objects.get_ranges((f"{buffer}/{file}", start, size) for file, start, size, _ in batch)

    def delete(self, buffer: str, files: Iterable[str]) -> None:
        with reporting(f"remove {self.objects.label(buffer)}"):
            self.objects.delete(f"{buffer}/{file}" for file in files)


def batches(ranges: Iterable[ByteRange], room: int) -> Iterator[list[ByteRange]]:
    """Yield runs of ranges that fit some room while they arrive, which takes twice their size, or single ones."""
    batch: list[ByteRange] = []
    taken = 0
    for wanted in ranges:
        size = 2 * wanted.size + REQUEST_STATE
        if batch and taken + size > room:
            yield batch
            batch, taken = [], 0
        batch.append(wanted)
        taken += size
    if batch:
        yield batch
