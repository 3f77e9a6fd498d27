"""The record of which regions of a single file have been written."""

from __future__ import annotations

import glob
import json
import os
from contextlib import suppress

import numpy as np

from lazyops_scheduler.geometry.grids import Region
from lazyops_scheduler.storage.chunks.pages import write_all
from lazyops_scheduler.storage.publish.names import writer_name


def note(folder: str, region: Region) -> None:
    """Record that a region is written."""
    # One file for each process, as appends from several hosts can overwrite each other.
    path = os.path.join(folder, f"done-{writer_name()}.jsonl")
    with open(path, "ab", buffering=0) as file:
        write_all(file, b"\n" + json.dumps([[span.start, span.stop] for span in region]).encode())


class Journal:
    """The regions that had been recorded in a folder when it was read."""

    def __init__(self, folder: str, ndim: int) -> None:
        boxes = []
        for path in glob.glob(os.path.join(glob.escape(folder), "done-*.jsonl")):
            with open(path, "rb") as file:
                for line in file:
                    with suppress(ValueError):  # A kill may have cut the line short.
                        boxes.append(np.array(json.loads(line), np.int64).reshape(ndim, 2))
        bounds = np.array(boxes, np.int64).reshape(len(boxes), ndim, 2)
        self._starts, self._stops = bounds[..., 0], bounds[..., 1]
        self._exact = {_region_of(box) for box in bounds.tolist()}

    def covers(self, region: Region) -> bool:
        """Return whether all of a region is written, though perhaps by a plan that cut the array differently."""
        if region in self._exact:
            return True
        starts, stops = [span.start for span in region], [span.stop for span in region]
        meets = np.all((self._starts < stops) & (self._stops > starts), axis=1)
        missing = [region]
        for low, high in zip(self._starts[meets].tolist(), self._stops[meets].tolist(), strict=True):
            missing = [rest for part in missing for rest in _without(part, tuple(map(range, low, high)))]
        return not missing


def _region_of(box: list[list[int]]) -> Region:
    return tuple(range(start, stop) for start, stop in box)


def _without(region: Region, hole: Region) -> list[Region]:
    """Return boxes that make up what a hole leaves of a region."""
    common = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(region, hole, strict=True)]
    if not all(common):
        return [region]
    return [
        (*common[:axis], side, *region[axis + 1 :])
        for axis, (span, cut) in enumerate(zip(region, common, strict=True))
        for side in (range(span.start, cut.start), range(cut.stop, span.stop))
        if side
    ]
