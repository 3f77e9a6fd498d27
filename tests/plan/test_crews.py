"""Tasks of one process decode their common chunks once, and merge large states without holding them all."""

import threading
import weakref
from unittest import mock

import dask
import numpy as np
import pytest
import zarr

import lazyops as xp
from lazyops.plan.blocks import reuse
from lazyops_scheduler.runtime import execute
from tests.decodes import decoding

MAPS = np.random.default_rng(0).integers(0, 100, (128, 256, 256)).astype("f4")


def smoothed(x):
    if isinstance(x, np.ndarray):
        return np.maximum(x, np.roll(x, 1, 0)).max(axis=2)
    return x.map_overlap(lambda b: np.maximum(b, np.roll(b, 1, 0)), {0: 1}, "periodic", dtype=x.dtype).max(axis=2)


def windowed(x):
    if isinstance(x, np.ndarray):
        return np.lib.stride_tricks.sliding_window_view(x, 9, axis=0).max(axis=-1).sum(axis=(1, 2))
    return xp.moving(x, 9, func="max", axis=0)[8:].sum(axis=(1, 2))


def in_strips(x):
    if isinstance(x, np.ndarray):
        return np.sqrt(x).max(axis=0)
    return x.rechunk((16, 16, 256)).map_blocks(lambda block: np.sqrt(block), dtype=x.dtype).max(axis=0)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return zarr.create_array(tmp_path_factory.mktemp("maps"), data=MAPS, chunks=(4, 256, 256))


@pytest.fixture(autouse=True)
def small_blocks():
    with dask.config.set({"lazyops.remember": False, "lazyops.block-size": "2MiB"}):
        yield


@pytest.mark.parametrize("threads", [2, 7, 16])
@pytest.mark.parametrize("formula", [smoothed, windowed, in_strips])
def test_threads_add_no_passes(formula, threads, maps):
    lazy = formula(xp.from_zarr(maps, chunks=maps.chunks))
    plan = xp.explain(lazy, num_workers=threads, memory="2GB")
    with decoding() as decoded:
        result = lazy.compute(num_workers=threads, memory="2GB")
    np.testing.assert_allclose(result, formula(MAPS), rtol=1e-5)
    assert decoded.nbytes == plan.bytes_read <= 1.1 * MAPS.nbytes
    assert max(plan.stages, key=lambda stage: stage.bytes_read).tasks >= min(threads, 15)  # The windows have 15 blocks.


def test_windows_of_neighbouring_pieces_decode_their_common_chunks_once(tmp_path):
    values = MAPS.reshape(-1)[: 1100 * 480].reshape(1100, 20, 24)
    x = xp.from_zarr(zarr.create_array(tmp_path / "x", data=values, chunks=(50, 20, 24)))
    weeks = np.arange(1100)[:, None, None] // 19
    lazy = xp.reduce_by(xp.moving(x, (71, 3), "max", axis=(0, 2), center=True, min_count=1), weeks, func="min", axis=0)
    with dask.config.set({"lazyops.block-size": "64KiB"}), decoding() as decoded:
        lazy.compute(num_workers=16, memory="100MB")
    assert decoded.nbytes == values.nbytes


def test_many_sources_are_measured_together():
    def measurements(count):
        sources = [zarr.create_array({}, shape=MAPS.shape, chunks=(4, 256, 256), dtype="f4") for _ in range(count)]
        with mock.patch.object(reuse, "measure", wraps=reuse.measure) as measure:
            xp.explain(windowed(sum(map(xp.from_zarr, sources))), num_workers=1, memory="2GB")
        return measure.call_count

    assert 0 < measurements(12) <= measurements(2)


def test_error_in_one_task_ends_its_crew(maps):
    def failing(block, block_id):
        if block_id[:2] == (3, 5):
            raise ZeroDivisionError
        return block

    x = xp.from_zarr(maps).rechunk((16, 16, 256))
    with pytest.raises(ZeroDivisionError):
        x.map_blocks(failing, dtype=x.dtype).max(axis=0).compute(num_workers=7)


def test_large_states_are_merged_as_tasks_end(monkeypatch):
    lock, held, most = threading.Lock(), weakref.WeakSet(), [0]

    class Made(dict):
        __hash__ = object.__hash__
        __eq__ = object.__eq__

    def counted(call):
        def counting(*arguments):
            made = Made(call(*arguments))
            with lock:
                held.update([made] if made else [])
                most[0] = max(most[0], len(held))
            return made

        return counting

    monkeypatch.setattr(execute, "run_task", counted(execute.run_task))
    monkeypatch.setattr(execute, "combine", counted(execute.combine))
    total = (
        xp.ones((256, 512, 512), chunks=(1, -1, -1))
        .map_blocks(lambda block: np.negative(block), dtype=float)
        .sum(axis=0)
    )
    assert xp.explain(total, num_workers=2, memory="300MB").stages[0].tasks_at_once == 2
    np.testing.assert_array_equal(total.compute(num_workers=2, memory="300MB"), np.full((512, 512), -256.0))
    assert most[0] <= 6  # Of eight tasks and seven merges: one for each level, and one in each lane.


@pytest.mark.parametrize("threads", [16, 64])
def test_large_state_by_stored_labels_is_cut_by_space_in_one_pass(threads, tmp_path):
    shape, chunks = (10957, 721, 1440), (10, 721, 1440)
    x = xp.from_zarr(zarr.create_array(tmp_path / "x", shape=shape, chunks=chunks, dtype="f4"), chunks=chunks)
    days = xp.from_zarr(zarr.create_array(tmp_path / "days", shape=shape[:1], chunks=shape[:1], dtype="i8"))
    means = xp.reduce_by(xp.moveaxis(x, 0, -1), days, func="mean", size=366)
    with dask.config.set({"lazyops.block-size": "16MiB"}):
        plan = xp.explain(means, to="zarr", num_workers=threads, memory=threads * 700_000_000)
    assert plan.bytes_read == pytest.approx(x.nbytes, rel=0.01)
    assert not any(stage.spilled_bytes for stage in plan.stages)
    assert max(plan.stages, key=lambda stage: stage.bytes_read).tasks >= threads * 0.9
