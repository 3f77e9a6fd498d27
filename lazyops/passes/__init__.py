"""Rewrites from graph to graph."""

from lazyops.passes.gradients import refuse_traced
from lazyops.passes.pipeline import is_reused, optimize

__all__ = ["is_reused", "optimize", "refuse_traced"]
