"""Lazy random arrays, whose values depend on the seed and not on the chunks or the workers."""

from lazyops.api.extras.generator import Generator, default_rng

__all__ = ["Generator", "default_rng"]
