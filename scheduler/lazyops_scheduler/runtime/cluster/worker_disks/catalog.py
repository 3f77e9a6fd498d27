"""Which task wrote each spill file."""

from __future__ import annotations

from typing import Any, NamedTuple

from lazyops_scheduler.runtime.store import Key

File = tuple[str, str]
"""A buffer's name, and that of one of its files."""


class Origin(NamedTuple):
    """One run of a task. Its files have a folder of this name on any worker that holds its result."""

    key: Key
    folder: str


class Catalog(dict[File, Origin]):
    """Which task wrote each file."""

    barrier: Key = None
    """The key of the stage's end that gives it, if it lists the files of a whole stage."""
    holders: dict[Key, list[str]] | None = None
    """The workers that hold each key, as this process last heard."""

    def __getstate__(self) -> dict[str, Any]:
        return {"barrier": self.barrier}
