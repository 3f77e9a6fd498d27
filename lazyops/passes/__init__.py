"""Rewrites from graph to graph."""

from lazyops.passes.pipeline import optimize

__all__ = ["optimize"]
