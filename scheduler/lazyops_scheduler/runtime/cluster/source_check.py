"""Checking on a worker that sources did not change, for a plan that the client does not wait for."""

from __future__ import annotations

from typing import NamedTuple

from lazyops_scheduler.runtime import execute
from lazyops_scheduler.runtime.cluster import on_worker
from lazyops_scheduler.runtime.cluster.records import Programs, record_reads, recorded_for, write_record
from lazyops_scheduler.runtime.pickled_stage import merged_reports
from lazyops_scheduler.storage.chunks.versions import ReadLog
from lazyops_scheduler.storage.chunks.watch import SourceWatch


class SourceCheck(NamedTuple):
    """The function of the task that ends such a plan."""

    watch: SourceWatch
    programs: Programs

    def __call__(self, *reports: execute.Made | None) -> None:
        """Raise unless each source was read in one version, and have later tasks hold to that version."""
        key, scheduler = on_worker.current_key(), on_worker.current_worker().scheduler
        if not recorded_for(key):  # If it runs again, the sources may have changed since it passed.
            self.watch.check(merged_reports(filter(None, reports)).get(execute.READS, ReadLog()))
            on_worker.wait_for(record_reads, scheduler, self.programs, self.watch.all_reads())
            on_worker.wait_for(write_record, scheduler, key, True)
