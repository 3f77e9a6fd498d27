"""A task's result with its spill files, and how Dask measures it and moves it between workers."""

from __future__ import annotations

from typing import Any

import numpy as np
from dask.sizeof import sizeof
from distributed.protocol.serialize import dask_deserialize, dask_serialize, deserialize, serialize

from lazyops_scheduler.runtime.cluster import on_worker
from lazyops_scheduler.runtime.cluster.worker_disks.catalog import File, Origin
from lazyops_scheduler.runtime.cluster.worker_disks.folders import keep_folder, local_copy
from lazyops_scheduler.runtime.scratch import ByteRange


class Spilled(dict[Any, Any]):
    """A task's result with the files that it wrote. They count in its size, and travel with it between workers.

    A plain pickle only names them, so that it costs Dask nothing to move the result out of a worker's memory.
    """

    def __init__(self, made: dict[Any, Any], origin: Origin, sizes: dict[File, int]) -> None:
        super().__init__(made)
        self.origin, self.sizes = origin, sizes


def _size(spilled: Spilled) -> int:
    return int(sizeof(dict(spilled))) + sum(spilled.sizes.values())


def _send(spilled: Spilled, context: Any = None) -> tuple[dict[str, Any], list[Any]]:
    if context is None:  # It is not going to another process.
        raise NotImplementedError
    header, frames = serialize((dict(spilled), spilled.origin, spilled.sizes), ("pickle",), on_error="raise")
    for (buffer, file), size in spilled.sizes.items():
        frames += [data.data for data in local_copy(spilled.origin).read(buffer, [ByteRange(file, 0, size)], 0)]
    return {"header": header, "count": len(frames) - len(spilled.sizes)}, frames


def _receive(header: dict[str, Any], frames: list[Any]) -> Spilled:
    made, origin, sizes = deserialize(header["header"], frames[: header["count"]])
    spilled = Spilled(made, origin, sizes)
    for worker in on_worker.receiving_workers(origin.key):
        folder = keep_folder(worker, origin, spilled)
        for (buffer, file), frame in zip(sizes, frames[header["count"] :], strict=True):
            folder.write(buffer, file, [np.frombuffer(frame, np.uint8)], sizes[buffer, file])
    return spilled


sizeof.register(Spilled, _size)
dask_serialize.register(Spilled, _send)
dask_deserialize.register(Spilled, _receive)
