import pickle

import cloudpickle
import dask
import dask.array as da
import numpy as np
import pytest

import lazyops as xp
from tests.oracle import Watched, assert_eq, assert_same

VALUES = np.random.default_rng(0).integers(-9, 9, (12, 10)).astype(float)


def test_from_dask_computes_only_the_chunks_that_a_run_needs():
    source = Watched(VALUES)
    x = xp.from_dask(da.from_array(source, chunks=(4, 5), meta=VALUES[:0, :0], name=False) + 1)
    assert x.chunks == ((4, 4, 4), (5, 5))
    assert not source.reads
    assert_eq(x[5:7, :3] * 2, (VALUES[5:7, :3] + 1) * 2)
    assert len(source.reads) == 1


def test_to_dask_reads_nothing_until_asked_and_then_only_what_is_needed():
    source, live = Watched(VALUES), np.zeros(10)
    with dask.config.set({"lazyops.block-size": "chunks"}):
        d = xp.to_dask(xp.from_array(source, chunks=(4, 5)) + xp.asarray(live))
    assert d.chunks == ((4, 4, 4), (5, 5))
    assert not source.reads
    live += 1
    assert_same(d[5:7, :3].compute(), VALUES[5:7, :3] + 1)
    assert len(source.reads) == 1


@pytest.mark.parametrize("block", ["chunks", "16MiB"])
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: x - xp.max(x, axis=0),
        lambda xp, x: xp.sort(xp.reshape(x, (-1,))),
        lambda xp, x: xp.cumulative_sum(x, axis=0) @ x.T,
        lambda xp, x: x[x > xp.mean(x)],
        lambda xp, x: xp.sum(x),
        lambda xp, x: x[:0],
    ],
)
def test_round_trip_through_a_pickled_graph(function, block):
    with dask.config.set({"lazyops.block-size": block}):
        x = function(xp, xp.from_dask(da.from_array(VALUES, chunks=(5, 3))))
        d = pickle.loads(cloudpickle.dumps(xp.to_dask(x)))
    assert d.chunks == x.chunks
    assert_eq(xp.from_dask(d + 1), function(np, VALUES) + 1)


@pytest.mark.parametrize("least", [-1, 25, 1000])
def test_from_dask_counts_lengths_that_are_not_known(least):
    d = da.from_array(VALUES, chunks=(5, 3))
    assert_same(xp.from_dask(d[d[:, 0] > least]).compute(), VALUES[VALUES[:, 0] > least])


def test_numpys_functions_convert_a_dask_array_beside_a_lazy_one():
    d, x = da.from_array(VALUES, chunks=4), xp.asarray(VALUES, chunks=5)
    assert_eq(np.concatenate([d, x]), np.concatenate([VALUES, VALUES]))
    assert_eq(np.where(x > 9, d, -x), np.where(VALUES > 9, VALUES, -VALUES))
    assert_eq(np.dot(d.T, x), VALUES.T @ VALUES)


def test_from_dask_keeps_the_value_that_it_was_given():
    d = da.from_array(VALUES, chunks=5)
    x = xp.from_dask(d)
    d[0] = 100
    assert_eq(pickle.loads(cloudpickle.dumps(x)), VALUES)


def test_store_over_what_a_dask_array_reads():
    a = VALUES.copy()
    d = da.from_array(Watched(a), chunks=3, meta=a[:0, :0], name=False)
    with dask.config.set({"lazyops.block-size": "chunks"}):
        xp.store(xp.from_dask(d[::-1]), a, scheduler="sync")
    assert_same(a, VALUES[::-1])


def test_what_cannot_be_converted_is_refused():
    d = da.from_array(VALUES, chunks=5)
    with pytest.raises(xp.DTypeError, match="expected a dask array"):
        xp.from_dask(VALUES)
    with pytest.raises(xp.DTypeError, match="no mask"):
        xp.from_dask(da.ma.masked_less(d, 0))
    with pytest.raises(xp.ShapeError, match="of a dask array has shape"):
        xp.from_dask(d.map_blocks(lambda block: block[1:], dtype=float)).compute()
    with pytest.raises(xp.DTypeError, match="has dtype float64 instead of int8"):
        xp.from_dask(d.map_blocks(np.negative, dtype="int8")).compute()


@pytest.mark.parametrize("key", [np.s_[...], np.s_[1:, ::2], np.s_[2, 3]])
def test_chunks_of_an_array_in_memory_are_copies(key):
    values = np.arange(42.0).reshape(6, 7)
    d = xp.to_dask(xp.from_array(values, (4, 3))[key])

    def spoiling(chunk):
        chunk[...] = -1
        return chunk

    assert (d.map_blocks(spoiling, dtype=float).compute() == -1).all()
    np.testing.assert_array_equal(d.compute(), np.arange(42.0).reshape(6, 7)[key], strict=True)
