"""The arrays inside xarray's objects, found without loading any."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import xarray as xr

from lazyops.array_object.array import Array
from lazyops.ir.node import Node


def variables_of(labelled: Any) -> Iterator[xr.Variable]:
    """Yield the variables of one of xarray's objects, or of a list of them. Any other value has none."""
    if isinstance(labelled, xr.Variable):
        yield labelled
    elif isinstance(labelled, xr.DataArray):
        yield labelled.variable
        yield from labelled.coords.variables.values()
    elif isinstance(labelled, xr.Dataset):
        yield from labelled.variables.values()
    elif isinstance(labelled, xr.DataTree):
        yield from variables_of([node.to_dataset() for node in labelled.subtree])
    elif isinstance(labelled, list | tuple):
        for each in labelled:
            yield from variables_of(each)


def holds_lazy(*args: Any, **kwargs: Any) -> bool:
    """Return whether any argument has a lazy variable."""
    return any(isinstance(variable._data, Array) for variable in variables_of([*args, *kwargs.values()]))


def node_in(variable: xr.Variable) -> Node:
    """Return the node of a variable that is known to be lazy."""
    return cast(Array, variable._data)._node
