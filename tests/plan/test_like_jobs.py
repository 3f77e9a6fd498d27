"""Jobs that differ only in their arrays are cut once, and many short ones get a task each."""

import numpy as np
import zarr

import lazyops as xp
from lazyops.plan.blocks import pipelines

RNG = np.random.default_rng(0)


def _stored(path, count, chunks):
    arrays = [RNG.random((60, 50, 100)) for _ in range(count)]
    stored = [zarr.create_array(path / f"{chunks}{k}", data=a, chunks=chunks) for k, a in enumerate(arrays)]
    return arrays, list(map(xp.from_zarr, stored))


def test_like_jobs_are_partitioned_once(tmp_path, monkeypatch):
    (first, rows), (second, columns) = _stored(tmp_path, 12, (10, 50, 100)), _stored(tmp_path, 12, (60, 50, 20))
    calls, partition = [], pipelines.partition
    monkeypatch.setattr(pipelines, "partition", lambda *args: calls.append(args) or partition(*args))
    results = [xp.max(x[1:] - x[:-1], axis=0) for x in rows + columns]
    plan = xp.explain(*results, num_workers=2)
    assert len(calls) == 2
    assert plan.bytes_read == sum(a.nbytes for a in first + second)
    assert sum(stage.tasks for stage in plan.stages) == len(results)
    for got, a in zip(xp.compute(*results, num_workers=2), first + second, strict=True):
        np.testing.assert_array_equal(got, np.diff(a, axis=0).max(axis=0))


def test_like_jobs_that_are_too_few_for_the_threads_are_still_shared_out(tmp_path):
    results = [xp.max(x, axis=0) for x in _stored(tmp_path, 4, (10, 50, 100))[1]]
    assert sum(stage.tasks for stage in xp.explain(*results, num_workers=16).stages) > len(results)
