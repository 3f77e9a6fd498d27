"""Running graphs: options, plans, and what is done with the results."""

from lazyops.driver.explain import Plan, StageSummary, explain
from lazyops.driver.export import export
from lazyops.driver.new_target import Layout
from lazyops.driver.options import RunOptions
from lazyops.driver.results import Write, compute, counted, persist, store, write

__all__ = [
    "Layout",
    "Plan",
    "RunOptions",
    "StageSummary",
    "Write",
    "compute",
    "counted",
    "explain",
    "export",
    "persist",
    "store",
    "write",
]
