"""Running graphs: options, plans, and what is done with the results."""

from lazyops.driver.explain import explain
from lazyops.driver.export import export
from lazyops.driver.new_target import Layout
from lazyops.driver.options import RunOptions
from lazyops.driver.profile import Profile, profile
from lazyops.driver.results import Write, compute, counted, persist, start_computing, start_persisting, store, write
from lazyops.driver.summaries import Measured, Plan, StageSummary

__all__ = [
    "Layout",
    "Measured",
    "Plan",
    "Profile",
    "RunOptions",
    "StageSummary",
    "Write",
    "compute",
    "counted",
    "explain",
    "export",
    "persist",
    "profile",
    "start_computing",
    "start_persisting",
    "store",
    "write",
]
