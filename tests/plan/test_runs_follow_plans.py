"""A run does what `explain` says, and plans stay sane on awkward graphs."""

import tempfile

import dask
import numpy as np
import pytest
import zarr
from hypothesis import example, given, settings
from hypothesis import strategies as st

import lazyops as xp
from lazyops.driver.session import Session, buffer_for
from lazyops.plan.outline import Output
from lazyops_scheduler.runtime import execute
from lazyops_scheduler.runtime.crew import Crew
from tests.decodes import decoding
from tests.oracle import assert_eq

A = np.random.default_rng(0).normal(size=(240, 120))
STEPS = [
    lambda x: x * 2 + 1,
    lambda x: x.T,
    lambda x: x[3:-5],
    lambda x: x[::2],
    lambda x: x[1:] - x[:-1],
    lambda x: x - x.mean(axis=0),
    lambda x: x / abs(x).max(axis=1, keepdims=True),
    lambda x: np.concatenate([x, x[:7]]),
]
SINKS = [lambda x: x, lambda x: x.sum(axis=0), lambda x: x.max(), lambda x: x.T @ x, lambda x: x.ravel().var()]
results = st.tuples(st.lists(st.sampled_from(STEPS), max_size=3), st.sampled_from(SINKS))


def made(x, steps, sink):
    for step in steps:
        x = step(x)
    return sink(x)


@settings(max_examples=60)
@example(formulas=[([], SINKS[0])] * 2, chunks=(40, 120), block="16kB", workers=1)
@given(
    formulas=st.lists(results, min_size=1, max_size=3),
    chunks=st.sampled_from([(40, 120), (50, 32), (240, 16)]),
    block=st.sampled_from(["16kB", "64kB", "16MiB"]),
    workers=st.sampled_from([1, 2, 7]),
)
def test_run_makes_the_reads_and_the_tasks_of_its_plan(formulas, chunks, block, workers):
    tasks, crews = [], []
    config = {"lazyops.block-size": block, "lazyops.remember": False, "lazyops.kernel": "interpreter"}
    with tempfile.TemporaryDirectory() as folder, dask.config.set(config), pytest.MonkeyPatch.context() as patch:
        zarr.create_array(folder, data=A, chunks=chunks)
        x = xp.from_zarr(folder)
        lazy = [made(x, *formula) for formula in formulas]
        plan = xp.explain(*lazy, to="memory", num_workers=workers)
        for name in ("run_task", "combine"):
            original = getattr(execute, name)
            patch.setattr(execute, name, lambda *arguments, call=original: tasks.append(1) or call(*arguments))
        patch.setattr(execute, "Crew", lambda *arguments: crews.append(len(arguments[1])) or Crew(*arguments))
        with decoding() as decoded:
            computed = xp.compute(*lazy, num_workers=workers)
    for got, formula in zip(computed, formulas, strict=True):
        np.testing.assert_allclose(got, made(A, *formula), rtol=1e-9, atol=1e-9)
    assert len(tasks) == plan.tasks
    # A chunk at an edge is decoded whole, and the plan counts only its part within the array.
    padding = np.prod([-(-length // step) * step / length for length, step in zip(A.shape, chunks, strict=True)])
    most = plan.bytes_read * padding * (1.001 if padding == 1 else 1.15)
    # Where the members of a crew all wait for room, one decodes a chunk for itself.
    assert plan.bytes_read <= decoded.nbytes <= most + sum(crews) * np.prod(chunks) * A.itemsize


def test_one_plan_runs_twice():
    node = (xp.from_array(A).T @ xp.from_array(A))._node
    buffer = buffer_for(node)
    with dask.config.set({"lazyops.block-size": "16kB"}), Session({}) as session:
        prepared = session.plan([Output(node, buffer, "memory")])
        first = session.run(prepared)[buffer].memory().copy()
        again = session.run(prepared._replace(store=session.prepare(prepared.plan, False)))[buffer].memory()
    np.testing.assert_allclose(first, A.T @ A)
    np.testing.assert_array_equal(again, first)


def test_repeated_transpose_and_reshape_keeps_large_blocks():
    a = np.arange(200_000.0).reshape(400, 500)
    x = xp.from_array(a)
    for _ in range(3):
        x, a = x.T.reshape(a.shape), a.T.reshape(a.shape)
    assert sum(stage.blocks for stage in xp.explain(x).stages) < 100
    assert_eq(x, a)


def test_automatic_chunks_are_cut_to_fit_and_named_ones_are_not(tmp_path):
    a = np.arange(4_500.0).reshape(1_500, 3)
    product = xp.einsum("ik,jk->ij", xp.from_array(a), xp.from_array(a))
    xp.to_zarr(product, tmp_path / "a.zarr", memory="30MB", num_workers=1)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "a.zarr")[...], a @ a.T)
    with pytest.raises(xp.MemoryBudgetError):
        xp.to_zarr(product.rechunk(-1), tmp_path / "b.zarr", memory="30MB", num_workers=1)


def test_sum_of_many_slices_of_a_file_fits(tmp_path):
    zarr.create_array(tmp_path, data=np.ones((40_000, 64)), chunks=(40_000, 64), compressors=None)
    x = xp.from_zarr(tmp_path)
    assert_eq(sum(x[at : at + 100] for at in range(0, 40_000, 100)), np.full((100, 64), 400.0), memory="150MB")


def test_annotation_belongs_to_the_expression_made_under_it():
    x = xp.ones(4)
    plain = x + 1
    with dask.annotate(retries=3):
        annotated = x + 1
        only_annotated = x + 2
    assert (plain._node.annotations, annotated._node.annotations) == (None, {"retries": 3})
    assert (only_annotated._node.annotations, (x + 2)._node.annotations) == ({"retries": 3}, None)


def test_far_corners_of_a_block_function_are_not_stored():
    y = xp.ones((200_000, 200_000), chunks=1_000).map_blocks(lambda block: np.negative(block), dtype=float)
    assert_eq(y[0, :5] + y[-1, -5:], np.full(5, -2.0), memory="200MB")


def test_roll_of_a_selection():
    values = np.arange(100_000) % 70_000
    assert_eq(xp.roll(xp.unique_values(xp.from_array(values)), -1), np.roll(np.arange(70_000), -1))


@pytest.mark.parametrize("side", ["left", "right"])
def test_search_in_pieces_of_a_table(side):
    table = np.sort(np.r_[A.ravel().round(1), np.inf, -np.inf, [np.nan] * 3_000])
    values = np.r_[A[0].round(1), np.nan, np.inf, -np.inf]
    with dask.config.set({"lazyops.block-size": "8kB"}):
        assert_eq(xp.searchsorted(xp.asarray(table), xp.asarray(values), side=side), table.searchsorted(values, side))


def test_block_function_under_one_of_other_chunks_is_called_once_a_chunk():
    calls = []
    rows = xp.from_array(A, chunks=(10, -1)).map_blocks(lambda block: calls.append(1) or block, dtype=float)
    last = rows.rechunk((-1, 10)).map_blocks(lambda block: block[-1:], chunks=(1, 10), dtype=float)
    assert_eq(last, A[-1:], num_workers=1)
    assert len(calls) == 24


@pytest.mark.parametrize("workers", [1, 2, 64])
def test_block_function_is_called_once_for_reductions_along_different_axes(workers):
    calls = []
    y = xp.from_array(A, chunks=(20, 30)).map_blocks(lambda block: calls.append(1) or block, dtype=float)
    tallest, mean = xp.compute(y.max(axis=0), y.mean(), num_workers=workers)
    np.testing.assert_array_equal(tallest, A.max(axis=0))
    assert mean == pytest.approx(A.mean())
    assert len(calls) == 48


def test_reductions_of_loaded_chunks_share_a_sweep():
    loaded = xp.zeros((400_000, 2_000), chunks=(1_000, -1)).map_blocks(lambda block: np.cos(block), dtype=float)
    plan = xp.explain(loaded.max(axis=0), loaded.mean(), memory="400MB", num_workers=2)
    assert not any(stage.spilled_bytes for stage in plan.stages)
    assert sum("map_blocks" in stage.label for stage in plan.stages) == 1
