"""Reverse-mode differentiation, from graph to graph."""

from lazyops.passes.gradients.reverse import GradientError, pull_back, refuse_traced, tracing

__all__ = ["GradientError", "pull_back", "refuse_traced", "tracing"]
