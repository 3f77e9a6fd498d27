"""`profile` measures what a run does, and `explain` counts every read and gives its reasons."""

import gc
import time
import weakref
from xml.etree import ElementTree

import dask
import numpy as np
import pytest
import xarray
import zarr

import lazyops as xp
from lazyops.driver.session import OBSERVERS
from tests.cluster.support import two_workers
from tests.decodes import decoding

A = np.random.default_rng(0).random((600, 2000))
CHUNK = A[:20].nbytes
MARKUP = '<img src=x onerror="f()">&'


@pytest.fixture(autouse=True)
def _plain():
    with dask.config.set({"lazyops.remember": False, "lazyops.kernel": "interpreter"}):
        yield


@pytest.fixture
def x(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=A, chunks=(20, 2000))
    return xp.from_zarr(tmp_path / "a.zarr")


def spectrum(x):
    return abs(xp.fft.rfft(x - x.mean(axis=0), axis=0)).max(axis=0)


def assert_as_planned(plan):
    assert plan.spill_bytes_read >= A.nbytes
    for stage in plan.stages:
        for name in ("tasks", "bytes_read", "spilled_bytes", "spill_bytes_read"):
            assert getattr(stage.measured, name) == getattr(stage, name), (name, str(stage))
    assert plan.measured.bytes_decoded == plan.bytes_read >= A.nbytes
    assert min(plan.measured.reading, plan.measured.decoding, plan.measured.kernels, plan.measured.writing) > 0


@pytest.mark.parametrize(("scheduler", "workers"), [("sync", 1), ("threads", 3), ("processes", 1)])
def test_every_task_and_byte_is_measured(x, scheduler, workers):
    assert_as_planned(xp.profile(spectrum(x), scheduler=scheduler, num_workers=workers, memory="10MB"))


def test_every_task_and_byte_is_measured_on_a_cluster(x, tmp_path):
    with two_workers(), dask.config.set({"lazyops.spill-directory": str(tmp_path)}):
        assert_as_planned(xp.profile(spectrum(x), memory="8MB"))
        with xp.profile() as plan, dask.config.set({"lazyops.block-size": "chunks"}):
            (xp.from_array(A, chunks=(100, -1)) + x).persist().sum().compute()
    assert [stage.measured.tasks for stage in plan.stages] == [stage.tasks for stage in plan.stages]


def test_profile_runs_the_plan_that_explain_gives(x):
    run = {"memory": "200MB", "num_workers": 2}
    explained, profiled = xp.explain(x.T * 2, **run), xp.profile(x.T * 2, **run)
    assert isinstance(profiled, xp.Plan)
    assert explained.measured is None
    for name in ("tasks", "bytes_read", "spill_bytes_read", "peak_memory", "result_bytes", "memory"):
        assert getattr(profiled, name) == getattr(explained, name)


def test_time_goes_to_the_activity_that_takes_it():
    class Slow:
        shape, dtype = (4,), np.dtype(float)

        def __getitem__(self, key):
            time.sleep(0.02)
            return np.ones(4)[key]

        def __setitem__(self, key, value):
            time.sleep(0.04)

    with xp.profile() as plan:
        xp.store(xp.from_array(Slow()).map_blocks(lambda b: time.sleep(0.03) or b, dtype=float), Slow())
    took = plan.measured
    assert (took.reading >= 0.02, took.kernels >= 0.03, took.writing >= 0.04, took.decoding) == (True, True, True, 0)
    assert took.reading + took.kernels + took.writing + took.other <= took.seconds + 0.01  # Nothing is counted twice.


def test_peak_memory_shows_what_a_function_holds():
    held = []
    y = xp.ones(4).map_blocks(lambda block: held.append(np.ones(10**7)) or block, dtype=float)
    assert 7e7 < xp.profile(y).measured.peak_memory < 1.2e8


def test_context_takes_in_the_runs_within_it_and_holds_none_of_their_arrays(x):
    with xp.profile() as plan:
        mean = xarray.DataArray(x, dims=("t", "y")).mean("t").compute()
        result = xp.submit(x + 1).result()
        tiny = int(xp.sum(xp.arange(4)))
    np.testing.assert_allclose(mean, A.mean(axis=0))
    assert (tiny, plan.measured.bytes_decoded) == (6, 2 * A.nbytes)
    stages, alive = len(plan.stages), weakref.ref(result)
    del result
    gc.collect()
    x.sum().compute()
    assert (len(plan.stages), alive()) == (stages, None)


def test_context_ends_after_an_error():
    with pytest.raises(ZeroDivisionError), xp.profile() as plan:
        xp.ones(4).map_blocks(lambda block: 1 // 0, dtype=float).compute()
    assert (OBSERVERS, plan.measured) == ([], None)
    assert "0 stages" in str(plan)
    assert "0 stages" in plan._repr_html_()


def test_options_without_arrays_are_refused():
    with pytest.raises(TypeError, match="memory="):
        xp.profile(memory="1GB")


def test_timeline_has_a_row_for_each_thread_and_names_stay_text(tmp_path):
    y = xp.ones(8, chunks=1).map_blocks(lambda block: time.sleep(0.01) or block, name=MARKUP, dtype=float)
    xp.profile(y, num_workers=2).to_html(tmp_path / "run.html")
    page = ElementTree.fromstring((tmp_path / "run.html").read_text().replace("&darr;", ""))
    assert len(page.findall(".//*[@class='thread']")) == 2
    assert page.find(".//img") is None
    assert MARKUP in page.find(".//*[@class='task']").get("title")


def test_explain_says_what_is_stored_where_and_why(x):
    plan = xp.explain(spectrum(x), memory="10MB", num_workers=3)
    stored = [one for stage in plan.stages for one in stage.stores]
    assert {one.place for one in stored} == {"memory", "spill"}
    assert sum(one.nbytes for one in stored if one.place == "spill") == sum(s.spilled_bytes for s in plan.stages)
    assert all(one.reason and one.reason in str(plan) for one in stored)
    assert plan.seconds > 0


def test_explain_says_when_memory_limits_the_threads(tmp_path):
    dask.config.set({"lazyops.kernel": "auto"})  # The fixture undoes it.
    x = xp.from_zarr(zarr.create_array(tmp_path, shape=(7300, 720, 1440), chunks=(10, 720, 1440), dtype="f4"))
    plan = xp.explain(x.std(axis=0), memory="1GB", num_workers=64)
    assert 1 <= plan.stages[0].tasks_at_once < 64
    assert f"{plan.stages[0].tasks_at_once} at a time" in str(plan)
    groups = xp.reduce_by(xp.moveaxis(x, 0, -1), np.arange(7300) % 365, func="std")
    (note,) = xp.explain(groups, memory="8GB", num_workers=64).notes
    assert "of 64 threads: a plan for all would" in note
    assert xp.explain(groups, memory="8GB", num_workers=1).notes == []


@pytest.mark.parametrize(
    "key",
    [np.array([3, 599, 170]), np.array([3, -1, -30]), (np.array([3, 100, 599]), np.array([4, 300, 9]))],
    ids=["rows", "negative", "points"],
)
def test_gather_by_known_indices_counts_the_chunks_that_they_name(x, key):
    with decoding() as decoded:
        np.testing.assert_array_equal(x[key].compute(), A[key])
    assert decoded.nbytes == 3 * CHUNK
    assert 0 <= xp.explain(x[key]).bytes_read - decoded.nbytes <= 48  # The indices are a source too.


def test_gather_by_stored_indices_counts_a_chunk_for_each(x, tmp_path):
    indices = xp.from_zarr(zarr.create_array(tmp_path / "i.zarr", data=np.array([5, 300, 77])))
    plan = xp.profile(x[indices])
    assert plan.bytes_read == plan.measured.bytes_decoded == 3 * CHUNK + 24


@pytest.mark.parametrize("chunks", [(100, 500), ((50, 150, 400), (2000,))])
@pytest.mark.parametrize("formula", [lambda x: x[5], lambda x: x[30:70].sum(), lambda x: x[np.array([3, 599])]])
def test_source_of_an_unknown_kind_counts_what_it_is_asked_for(chunks, formula):
    asked = []

    class Unknown:
        shape, dtype = A.shape, A.dtype

        def __getitem__(self, key):
            asked.append(A[key].nbytes)
            return A[key]

    y = formula(xp.from_array(Unknown(), chunks=chunks))
    planned = xp.explain(y).bytes_read
    y.compute()
    assert 0 <= planned - sum(asked) <= 16
