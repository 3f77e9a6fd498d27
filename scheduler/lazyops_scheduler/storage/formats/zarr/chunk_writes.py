"""Replacing a chunk's file in one step, and in turn with other processes that write other parts of it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import BinaryIO

from lazyops_scheduler.storage.publish.access import Access
from lazyops_scheduler.storage.publish.atomic import move_to_vacancy
from lazyops_scheduler.storage.publish.locking import LockFile, lock
from lazyops_scheduler.storage.publish.names import unique_name
from lazyops_scheduler.storage.sharing import patiently

Fill = Callable[[BinaryIO, BinaryIO | None], None]
"""Writes a new file, given the old one if that exists and is needed."""


def replace_chunk(folder: str, path: str, fill: Fill, *, merges: bool) -> None:
    """Replace a file of the array in a folder. `merges` is whether the new one keeps part of the old."""
    aside = f"{path}.{unique_name()}.partial"
    try:
        _make_inside(folder, os.path.dirname(path))
        if merges and sys.platform == "win32":
            _merge_alone(path, aside, fill)
        elif merges:
            while not _merged(path, aside, fill):
                os.unlink(aside)
        else:
            _write(aside, path, fill, None)
            patiently(os.replace, aside, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(aside)
        raise


def _write(aside: str, path: str, fill: Fill, old: BinaryIO | None) -> None:
    with open(aside, "wb", buffering=0) as new:
        with suppress(FileNotFoundError):
            Access.of(path).give(aside)
        fill(new, old)


def _merged(path: str, aside: str, fill: Fill) -> bool:
    """Replace a file by one made from it. Return False if another process replaced or made it first."""
    if not os.path.lexists(path):
        _write(aside, path, fill, None)
        try:
            move_to_vacancy(aside, path)
        except FileExistsError:
            return False
        return True
    # NFS locks only a file that is open for writing.
    with open(path, "rb+" if os.access(path, os.W_OK) else "rb", buffering=0) as old:
        _write(aside, path, fill, old)
        lock(old.fileno(), wait=True)
        if not os.path.samestat(os.stat(path), os.fstat(old.fileno())):
            return False
        os.replace(aside, path)
    return True


def _merge_alone(path: str, aside: str, fill: Fill) -> None:
    """Replace a file by one made from it, while other writers wait. One that had it open would prevent that."""
    turn = LockFile(f"{path}.lock.partial", wait=True)
    try:
        with open(path, "rb", buffering=0) if os.path.lexists(path) else nullcontext() as old:
            _write(aside, path, fill, old)
        patiently(os.replace, aside, path)
    finally:
        turn.remove()


def _make_inside(folder: str, path: str) -> None:
    """Make a folder inside the array's, but never that one: without it, nobody would see what is written."""
    if len(path) > len(folder) and not os.path.isdir(path):
        _make_inside(folder, os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path)
