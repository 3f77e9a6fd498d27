"""The progress bar."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from lazyops_scheduler.plan.stages import Stage

PATIENCE = 2.0
"""Seconds after which a run counts as long."""
_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
_LONGEST_LABEL = 30
_REDRAW = 0.15


def is_watched() -> bool:
    """Return whether someone is waiting for this thread, at a terminal or in a notebook."""
    if threading.current_thread() is not threading.main_thread():
        return False
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    try:
        return hasattr(shell, "kernel") or sys.stderr.isatty()
    except (AttributeError, ValueError):  # There is no stderr, or it is closed.
        return False


class Progress:
    """One line on stderr for the stages of a schedule. Until `delay` has passed it only counts."""

    def __init__(self, stages: Sequence[Stage], delay: float) -> None:
        self._stages = stages
        self._started = time.monotonic()
        self._due = self._started + delay
        self._done: Counter[Stage] = Counter()
        self._counted: Counter[Stage] = Counter()
        self._weights: dict[Stage, float] = {}
        self._bar: Any = None
        self._drawn = 0.0
        self._lock = threading.Lock()

    @property
    def visible(self) -> bool:
        return time.monotonic() >= self._due

    def advance(self, stage: Stage) -> None:
        """Count one finished task."""
        self._counted[stage] += 1
        self.reach(stage, self._counted[stage])
        if time.monotonic() - self._drawn > _REDRAW:
            self.draw()

    def reach(self, stage: Stage, tasks: int) -> None:
        """Note that at least so many of a stage's tasks have finished."""
        self._done[stage] = max(self._done[stage], min(tasks, stage.tasks))

    def draw(self) -> None:
        """Bring the line up to date, if it is time to show one."""
        with self._lock:
            if not self.visible or not self._stages:
                return
            self._drawn = time.monotonic()
            if self._bar is None:
                self._open()
            stages, done = self._stages, self._done
            at = next((at for at, stage in enumerate(stages) if done[stage] < stage.tasks), len(stages) - 1)
            label = "".join(filter(str.isprintable, stages[at].label))[:_LONGEST_LABEL]
            share = min(sum(weight * done[stage] / stage.tasks for stage, weight in self._weights.items()), 1.0)
            left = self._bar.format_interval((self._drawn - self._started) * (1 - share) / share) if share else "?"
            self._bar.n = share
            self._bar.set_description_str(
                f"stage {at + 1}/{len(stages)} {label} ({done[stages[at]]}/{stages[at].tasks} tasks)", refresh=False
            )
            self._bar.set_postfix_str(f"{left} left")

    def _open(self) -> None:
        from tqdm import tqdm

        total = sum(stage.seconds for stage in self._stages)
        self._weights = {stage: stage.seconds / total for stage in self._stages}
        self._bar = tqdm(total=1.0, bar_format=_FORMAT, dynamic_ncols=True, file=sys.stderr)
        self._bar.start_t -= self._drawn - self._started

    def close(self, finished: bool) -> None:
        """Leave the line as it ends."""
        if finished:
            self._done.update({stage: stage.tasks - self._done[stage] for stage in self._stages})
        if finished or self._bar is not None:
            self.draw()
        with self._lock:
            self._due = float("inf")
            if self._bar is not None:
                self._bar.close()
