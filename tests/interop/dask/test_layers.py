"""Graphs that are made by hand on the keys of lazy arrays."""

import dask
import dask.array
import numpy as np
import pytest
from dask.graph_manipulation import bind, clone, wait_on
from dask.highlevelgraph import HighLevelGraph

import lazyops as xp
from lazyops import da, driver
from lazyops.interop.dask.layers import expanded
from lazyops_scheduler.runtime.pickled_stage import REST
from tests.oracle import Watched, assert_eq, assert_same

VALUES = np.arange(24.0).reshape(6, 4)


def counted(calls):
    return da.from_array(VALUES, (2, 4)).map_blocks(lambda b: calls.append(1) or b, dtype=float, meta=VALUES[:0])


def by_hand(x, function, name):
    tasks = {(name, *key[1:]): (function, key) for key in dask.core.flatten(x.__dask_keys__())}
    return da.Array(HighLevelGraph.from_collections(name, tasks, [x]), name, x.chunks, x.dtype)


def test_a_graph_and_a_name_are_had_without_planning(monkeypatch):
    monkeypatch.delattr(driver, "export")
    x = da.ones((10**6, 10**6), chunks=100) + 1
    assert list(x.dask.layers) == [x.name] == [x.copy().name]
    assert x.name != (x + 1).name


def test_only_the_chunks_that_are_asked_for_are_computed():
    source = Watched(VALUES)
    x = da.from_array(source, (2, 2)) + 1
    assert_same(dask.get(x.dask, (x.name, 1, 0)), VALUES[2:4, :2] + 1)
    assert_same(x.to_delayed()[2, 1].compute(), VALUES[4:, 2:] + 1)
    assert_same(by_hand(x, np.negative, "negated")[:1, :1].compute(), -VALUES[:1, :1] - 1)
    assert len(source.reads) == 3


def test_a_chunk_of_an_array_without_a_source_is_made_alone():
    assert_same((x := da.ones((1000, 1000), chunks=100) + 1).to_delayed()[3, 3].compute()[0], np.full(100, 2.0))
    (made,) = (key for key in x.dask[x.name, 3, 3].dependencies)
    assert [chunk.shape for key, chunk in dask.get(x.dask, made).items() if key != REST] == [(100, 100)]


def test_consumers_of_one_array_share_its_chunks():
    x = counted(calls := [])
    first, second = (dask.delayed(np.vstack)(list(x.to_delayed().ravel())) for _ in range(2))
    for found in dask.compute(first, second):
        assert_same(found, VALUES)
    assert len(calls) == 3


def test_arrays_that_are_used_by_hand_share_their_common_work():
    x = counted(calls := [])
    one, other = dask.compute(by_hand(x + 1, np.negative, "one"), by_hand(x * 2, np.negative, "other"))
    assert_same(one + other, -3 * VALUES - 1)
    assert len(calls) == 3


def test_round_trips_do_not_recurse():
    x = counted(calls := [])
    for step in range(150):
        x = by_hand(x + 2, lambda block: block - 1, f"step{step}")
    assert_same((x * 1).compute(), VALUES + 150)
    assert len(calls) == 3


def test_an_array_is_persisted_beside_a_graph_on_its_keys():
    x = da.from_array(VALUES, 2) + 1
    kept, negated = dask.persist(x, by_hand(x, np.negative, "negated"))
    assert_same(kept.compute(), VALUES + 1)
    assert_same(negated.compute(), -VALUES - 1)
    assert_same(dask.array.Array(x.dask, x.name, x.chunks, x.dtype).persist().compute(), VALUES + 1)


@pytest.mark.parametrize("manipulate", [clone, wait_on, lambda x: bind(x, dask.delayed(abs)(1))])
def test_graph_manipulation(manipulate):
    assert_same(manipulate(da.from_array(VALUES, 2) + 1).compute(), VALUES + 1)


def test_an_exported_graph_has_the_annotations_of_its_operations_and_sources():
    with dask.annotate(priority=3):
        source = dask.array.ones(4, chunks=2)
    with dask.annotate(retries=2):
        x = xp.map_blocks(np.negative, xp.from_dask(source), dtype=np.float64)
    found = [layer.annotations for layer in expanded(xp.to_dask(x).dask).layers.values()]
    assert {"priority": 3} in found and {"retries": 2} in found


def test_to_and_from_a_dataframe():
    frames = pytest.importorskip("dask.dataframe", exc_type=ImportError)
    frame = frames.from_dask_array(counted(calls := []) + 1, columns=list("abcd"))
    assert_eq(da.asarray(frame.to_dask_array(lengths=[2, 2, 2])) - 1, VALUES)
    calls.clear()
    assert_same(frame.partitions[1].compute().to_numpy(), VALUES[2:4] + 1)
    assert len(calls) == 1
