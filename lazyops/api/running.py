"""Computing, persisting and explaining several arrays at once."""

from __future__ import annotations

from typing import Any, Unpack

from numpy.typing import NDArray

from lazyops import driver
from lazyops.api.array import Array
from lazyops.api.operands import ArrayLike, node_of
from lazyops.driver import Plan, RunOptions


def compute(*xs: ArrayLike, **run: Unpack[RunOptions]) -> tuple[NDArray[Any], ...]:
    """Return the values of the arrays. Work and reads that they share happen once."""
    return tuple(driver.compute([node_of("compute", x) for x in xs], **run))


def persist(*xs: ArrayLike, **run: Unpack[RunOptions]) -> tuple[Array, ...]:
    """Return the same arrays backed by computed chunks, in memory or on a cluster's workers."""
    return tuple(map(Array, driver.persist([node_of("persist", x) for x in xs], **run)))


def explain(*xs: ArrayLike, **run: Unpack[RunOptions]) -> Plan:
    """Return the plan for writing the arrays to Zarr: its stages, tasks, reads and peak memory. Nothing is computed."""
    return driver.explain([node_of("explain", x) for x in xs], **run)
