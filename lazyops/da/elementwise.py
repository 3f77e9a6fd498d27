"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

import importlib
from typing import Any

from lazyops.api.array import Array
from lazyops.api.extras.foreign import blockwise
from lazyops.api.operands import node_of


def isnull(values: Any) -> Array:
    """Return whether each element is NaN, NaT or, among objects, anything else that pandas counts as missing."""
    x = Array(node_of("isnull", values))
    return blockwise("isnull", importlib.import_module("pandas").isna, x) if x.dtype.kind == "O" else x != x  # type: ignore[no-any-return]


def notnull(values: Any) -> Array:
    """Return the opposite of `isnull`."""
    return ~isnull(values)
