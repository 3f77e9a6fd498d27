"""Telling that a run has failed because its cluster's scheduler was restarted or lost."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from lazyops_scheduler.errors import LazyopsError

_HOW_TO_RESUME = (
    "Repeat the call once the cluster is back, with a new Client if this one has closed. A write that was started "
    "with resume=True has kept its finished chunks, and then does only the rest. Persist again what was persisted. "
    "A target that was being filled in place may be partly written."
)


@contextlib.contextmanager
def explaining_restarts(client: Any) -> Iterator[None]:
    """Replace whatever error follows from the scheduler forgetting its tasks by one that says so."""
    if client is None:
        yield
        return
    generation = client.generation
    try:
        yield
    except Exception as error:
        # Dask cancels the futures just before it counts a restart, and a request may fail before the stream does.
        reason, stream = getattr(error, "reason", None), client.scheduler_comm
        is_cut = stream is None or (client.status == "running" and stream.comm is not None and stream.comm.closed())
        if reason == "scheduler-restart" or client.generation != generation:
            what = "the cluster was restarted"
        elif reason == "scheduler-connection-lost" or is_cut:
            what = "the scheduler died, or the connection to it was lost,"
        else:
            raise
        raise LazyopsError(f"{what} during the run, which lost its tasks. {_HOW_TO_RESUME}") from error
