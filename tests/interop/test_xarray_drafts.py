"""With `lazyops.first-xarray-graphs`, xarray builds the graphs that the first drafts were signed with."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import lazyops as xp
from lazyops.ir.walk import topological

VALUES = np.random.default_rng(0).normal(size=(100, 4))
EAGER = xr.DataArray(np.where(VALUES > 1, np.nan, VALUES), {"time": pd.date_range("2000", periods=100)}, ("time", "x"))


def lazy():
    return EAGER.chunk({"time": 20}, chunked_array_type="lazyops")


def kinds(labelled):
    return {type(node).__name__ for node in topological([labelled.data._node])}


@pytest.mark.parametrize(
    ("operation", "newer"),
    [
        (lambda a: a.groupby("time.month").mean(), "GroupReduce"),
        (lambda a: a.resample(time="10D").max(), "GroupReduce"),
        (lambda a: a.rolling(time=5).mean(), "Moving"),
        (lambda a: a.ffill("time"), "Scan"),
        (lambda a: a.shift(time=2), "Rechunk"),
    ],
)
def test_first_graphs_lack_newer_nodes_and_give_the_same_values(operation, newer):
    assert newer in kinds(operation(lazy()))
    with dask.config.set({"lazyops.first-xarray-graphs": True}):
        first = operation(lazy())
        assert newer not in kinds(first)
        xr.testing.assert_allclose(first.compute(), operation(EAGER))


def test_chunk_names_every_axis_and_stays_lazy():
    labelled = lazy()
    with dask.config.set({"lazyops.first-xarray-graphs": True}):
        rechunked = labelled.chunk({"time": 50}).data
    assert rechunked._node is labelled.data.rechunk((50, 4))._node
    assert isinstance(rechunked, xp.Array)
