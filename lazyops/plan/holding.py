"""Which buffers a cluster's workers hold as Dask keys, and which go through spill files."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazyops.plan import costs
from lazyops.plan.settings import Settings
from lazyops_scheduler.operators.base import visits
from lazyops_scheduler.operators.buffers import Buffer
from lazyops_scheduler.operators.read import Load
from lazyops_scheduler.stages import Stage

_SAMPLES = 8


def place_on_workers(
    stages: Sequence[Stage], spans: Mapping[Buffer, range], settings: Settings, free: NDArray[Any]
) -> NDArray[Any]:
    """Leave a buffer with Dask if the workers have room for it, and no task needs more of it than fits.

    `free` is what each stage's tasks leave of one worker's room. Return what the buffers take of it.
    """
    gathered = dict.fromkeys(spans, 0)
    for one in (one for stage in stages for one in stage.passes):
        for region in costs.sample(one.grid, _SAMPLES)[0]:
            for step, part in visits([job.step for job in one.jobs], region):
                if isinstance(step, Load) and step.buffer in spans:
                    cells = math.prod(
                        cuts.covered(span) for cuts, span in zip(step.buffer.grid, step.located(part), strict=True)
                    )
                    gathered[step.buffer] = max(gathered[step.buffer], cells * step.dtype.itemsize)
    resident = np.zeros(len(stages), dtype=object)
    for buffer, span in sorted(spans.items(), key=lambda item: item[0].nbytes):
        during = slice(span.start, span.stop)
        each = min(buffer.nbytes, buffer.nbytes // (settings.processes or 1) + gathered[buffer] * settings.threads)
        if each <= min(free[during] - resident[during]) or buffer.dtype.hasobject:
            buffer.place = "workers"
            resident[during] += each
    return resident
