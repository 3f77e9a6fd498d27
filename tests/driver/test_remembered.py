"""Later runs start from small values of earlier ones, and only while the sources are known to be unchanged."""

import gc
import os
import subprocess
import sys

import dask
import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import lazyops as xp
from lazyops.cache.values import REMEMBERED
from lazyops.driver import session
from lazyops.ir.walk import topological
from lazyops.plan import cost_model
from lazyops_scheduler.storage.formats.zarr.arrays import ZarrReader

DATA = np.random.default_rng(0).random((4000, 8)) + 0.5


@pytest.fixture(autouse=True)
def _remembering():
    with dask.config.set({"lazyops.remember-sources": False, "lazyops.scheduler": "threads"}):
        yield


@pytest.fixture
def _keeping_sources(monkeypatch):
    monkeypatch.setattr(cost_model, "STAGE", 0)  # Beside so small a source, planning would be most of the cost.
    with dask.config.set({"lazyops.remember-sources": None}):
        yield


@pytest.fixture
def stored(tmp_path):
    return zarr.create_array(tmp_path / "a", data=DATA, chunks=(1000, 8))


@pytest.fixture
def x(stored, tmp_path):
    return xp.from_zarr(tmp_path / "a")


@pytest.fixture
def passes(monkeypatch):
    """A function that gives how many times over the stored data has been read since it was last called."""
    sizes, read = [], ZarrReader.read

    def counting(self, region):
        block = read(self, region)
        sizes.append(block.size)
        return block

    def since():
        total = sum(sizes) / DATA.size
        sizes.clear()
        return total

    monkeypatch.setattr(ZarrReader, "read", counting)
    return since


@pytest.fixture
def planned(monkeypatch):
    """The number of nodes in each graph that is computed."""
    sizes, directly = [], session.Session.directly

    def counting(self, nodes):
        sizes.append(len(topological(nodes)))
        return directly(self, nodes)

    monkeypatch.setattr(session.Session, "directly", counting)
    return sizes


def descend(x, library, steps, check):
    weights = library.ones(8)
    for _ in range(steps):
        weights = weights - x.T @ (x @ weights) * 1e-5
        check(weights)
    return weights


@pytest.mark.parametrize("check", [lambda w: float(abs(w).max()), lambda w: float(w[0]), lambda w: w.compute()])
@pytest.mark.parametrize("prepare", [lambda x: x, np.log])
def test_each_step_of_a_loop_costs_the_same(x, passes, planned, check, prepare):
    weights = descend(prepare(x), xp, 12, check)
    assert passes() <= 13
    assert max(planned[8:]) <= max(planned[:4])
    assert_allclose(weights.compute(), descend(prepare(DATA), np, 12, lambda w: None))
    assert passes() <= 1


def test_loop_of_masked_assignments_does_not_grow(planned):
    def halve(values):
        while bool((large := values > 1).any()):
            values[large] = np.flip(values[large]) / 2
        return values

    start = np.geomspace(1, 2.0**90, 9)
    assert_array_equal(halve(xp.asarray(start)).compute(), halve(start.copy()))
    assert max(planned[-40:]) <= 1.2 * max(planned[:40])


def test_loop_over_an_array_in_memory_stops_growing(planned):
    descend(xp.asarray(DATA), xp, 15, lambda w: float(w.max()))
    assert planned[-1] == planned[-4]


@pytest.mark.parametrize(
    "summary",
    [
        lambda x: x.mean(axis=0),
        lambda x: x[x[:, 0] > 1].mean(axis=0),
        lambda x: np.linalg.solve(x.T @ x, x.sum(axis=0)),
        lambda x: np.linalg.svd(x, full_matrices=False)[1],
        lambda x: abs(np.fft.fft(x)).sum(axis=0),
    ],
)
def test_summary_is_not_computed_again(x, passes, summary):
    value = summary(x)
    float(value.sum())
    passes()
    assert_allclose((value + 1).compute(), summary(DATA) + 1)
    assert passes() == 0


def test_write_remembers_and_recalls(x, passes, tmp_path):
    mean = x.mean(axis=0)
    xp.to_npy(x - mean, tmp_path / "first.npy")
    passes()
    assert xp.explain(x / mean).recalled == 1
    xp.to_npy(x / mean, tmp_path / "second.npy")
    assert passes() == 1
    assert_allclose(np.load(tmp_path / "second.npy"), DATA / DATA.mean(axis=0))


def test_part_of_a_reduction_reads_no_more_when_it_is_asked_for_again(x, passes):
    sums = x.sum(axis=1)
    for row in range(3):
        assert float(sums[row]) == pytest.approx(DATA[row].sum())
    assert passes() <= 3 / 4


@pytest.mark.parametrize("key", [[1, 2], np.arange(len(DATA)) < 3])
def test_selection_from_a_reduction_reads_only_its_chunks(x, passes, key):
    for step in range(3):
        assert_allclose((x.sum(axis=1)[key] + step).compute(), DATA.sum(axis=1)[key] + step)
        counted = passes()
        with dask.config.set({"lazyops.remember": False}):
            x.sum(axis=1)[key].compute()
        assert counted <= passes()


def test_one_factor_of_a_selection_brings_the_other_small_ones(x, passes):
    rows = DATA[DATA[:, 0] > 1]
    _, values, vectors = xp.linalg.svd(x[x[:, 0] > 1], full_matrices=False)
    float(values.sum())
    passes()
    assert_allclose((vectors.T * values**2 @ vectors).compute(), rows.T @ rows)
    assert passes() == 0


def test_remembered_selection_meets_a_new_one_by_the_same_mask():
    values, others = xp.asarray(DATA.ravel(), copy=True), DATA.ravel()[::-1]
    mask = values > 1
    picked, expected = xp.flip(values[mask]), DATA.ravel()[DATA.ravel() > 1][::-1]
    for step in range(4):
        total = picked + xp.asarray(others + step)[mask]
        assert_array_equal(total.compute(), expected + (others + step)[DATA.ravel() > 1])
    assert xp.explain(picked).stages[0].sources == ("a remembered value",)


@pytest.mark.usefixtures("_keeping_sources")
def test_source_that_is_swept_again_and_again_is_kept_decoded_until_it_changes(x, stored, passes):
    def sweep(step):
        assert float((x + step).sum()) == pytest.approx((stored[...] + step).sum())

    for step in range(10):
        sweep(step)
    assert passes() < 6
    assert xp.explain(x * 2).stages[0].sources[0].endswith(", remembered")
    stored[0] = 7
    sweep(0)
    assert passes() == 1


@pytest.mark.usefixtures("_keeping_sources")
@pytest.mark.parametrize("part", [lambda x: x[:10], lambda x: x[[1, 2]], lambda x: x.reshape(-1)[0]])
def test_source_that_is_read_in_part_is_not_loaded(x, passes, part):
    for step in range(10):
        float((part(x) + step).sum())
    assert passes() <= 10 / 4
    assert xp.explain(x * 2).recalled == 0


@pytest.mark.parametrize("limit", [{"remember-sources": "100kB"}, {"remember-sources": None, "remember": False}])
def test_source_beyond_the_limit_is_not_kept(x, passes, limit):
    with dask.config.set({f"lazyops.{name}": value for name, value in limit.items()}):
        for step in range(10):
            float((x + step).sum())
    assert passes() == 10


def test_unused_part_of_a_small_array_does_not_raise():
    picked = xp.asarray([1.0, 2.0])[xp.asarray([0, 5]) + 0]
    assert [float(picked[0] + step) for step in range(3)] == [1, 2, 3]


def test_result_is_not_the_remembered_array(x):
    sums = x.sum(axis=0)
    for _ in range(3):
        result = sums.compute()
        assert_allclose(result, DATA.sum(axis=0))
        result[:] = 0


def _in_memory(values, path):
    return xp.from_array(values), values.__setitem__


def _zarr(values, path):
    return xp.from_array(target := zarr.create_array(path, data=values, chunks=(10,))), target.__setitem__


def _zarr_in_memory(values, path):
    return xp.from_array(target := zarr.create_array({}, data=values, chunks=(10,))), target.__setitem__


def _npy_with_its_time_restored(values, path):
    def edit(place, value):
        before = os.stat(path)
        np.load(path, mmap_mode="r+")[place] = value
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    np.save(path := f"{path}.npy", values)
    return xp.from_npy(path), edit


def _npy_mapped_elsewhere(values, path):
    np.save(path := f"{path}.npy", values)
    return xp.from_npy(path), np.load(path, mmap_mode="r+").__setitem__


def _private_mapping(values, path):
    np.save(path := f"{path}.npy", values)
    return xp.from_array(mapped := np.load(path, mmap_mode="c")), mapped.__setitem__


def _hdf5(values, path):
    def edit(place, value):
        with h5py.File(path, "r+") as file:
            file["a"][place] = value

    with h5py.File(path, "w") as file:
        file["a"] = values
    return xp.from_hdf5(path, "a"), edit


def _open_hdf5(values, path):
    dataset = h5py.File(path, "w").create_dataset("a", data=values, chunks=(10,))
    return xp.from_array(dataset), dataset.__setitem__


@pytest.mark.parametrize(
    "make",
    [
        _in_memory,
        _zarr,
        _zarr_in_memory,
        _npy_with_its_time_restored,
        _npy_mapped_elsewhere,
        _private_mapping,
        _hdf5,
        _open_hdf5,
    ],
)
def test_every_edit_of_a_source_is_seen(make, tmp_path):
    source, edit = make(np.zeros(100), tmp_path / "a")
    doubled = source.sum() * 2
    for value in range(4):
        edit(3, value)
        assert [float(doubled + step) for step in range(3)] == [2 * value + step for step in range(3)]


def test_edit_reaches_a_value_made_from_remembered_ones(x, stored):
    weights = descend(x, xp, 5, lambda w: float(w.max()))
    stored[0] = 50
    assert_allclose(weights.compute(), descend(stored[...], np, 5, lambda w: None))


def test_removed_source_is_an_error(tmp_path):
    np.save(tmp_path / "a.npy", DATA)
    total = xp.from_npy(tmp_path / "a.npy").sum()
    float(total)
    os.remove(tmp_path / "a.npy")
    with pytest.raises(xp.StorageError):
        float(total)


def test_exported_graph_follows_its_source(x, stored):
    total = x.sum()
    float(total)
    exported = xp.to_dask(total)
    stored[...] = 1
    assert exported.compute() == DATA.size


@pytest.mark.parametrize(
    "apply",
    [
        lambda f, x: xp.map_blocks(f, x, dtype=float),
        lambda f, x: xp.apply_gufunc(f, "()->()", x, output_dtypes=float),
        lambda f, x: xp.map_blocks(f, x[x > 0], dtype=float),
    ],
)
def test_function_of_the_user_is_called_in_every_run(apply):
    factor = [1]
    total = apply(lambda block: block * factor[0], xp.ones(10)).sum()
    for factor[0] in range(4):
        assert float(total) == 10 * factor[0]


def test_extreme_is_one_of_the_elements_that_a_later_run_computes(x):
    y = xp.exp(x)
    with dask.config.set({"lazyops.remember": "1MB"}):
        span = y.max() - y.min()
        float(span + 1), float(span + 2)
        assert xp.explain(span).stages[0].sources == ("a remembered value",)
        assert xp.explain(y / span).recalled == 0
        assert float(((y - y.min()) / span).max()) == 1


def test_forced_kernel_computes_for_itself(x, passes):
    total = x.sum()
    for kernel in ("llvm", "interpreter"):
        with dask.config.set({"lazyops.kernel": kernel}):
            float(total)
    assert passes() == 2


def test_values_are_freed_with_their_arrays(x):
    gc.collect()
    before = REMEMBERED.nbytes
    weights = descend(x, xp, 3, lambda w: float(w.max()))
    assert REMEMBERED.nbytes > before
    del weights
    assert REMEMBERED.nbytes == before


def test_limit_holds_and_the_newest_values_stay(planned):
    values = xp.arange(10_000.0)
    with dask.config.set({"lazyops.remember": "1MB"}):
        for _ in range(30):
            values = xp.sqrt(values + 1)
            float(values.sum())
    assert 400_000 < REMEMBERED.nbytes <= 1_000_000
    assert planned[-1] == planned[5]


def test_explain_shows_what_is_remembered_and_adds_nothing(x):
    mean = x.mean(axis=0)
    assert xp.explain(mean).recalled == xp.explain(mean).recalled == 0
    mean.compute()
    plan = xp.explain(mean * 2)
    assert (plan.recalled, plan.stages[0].sources) == (1, ("a remembered value",))
    assert plan.remembered_bytes >= 64
    assert "starts from 1 remembered value" in repr(plan)


@pytest.mark.parametrize("off", [False, 0])
def test_it_can_be_turned_off(x, passes, off):
    total = x.sum()
    float(total)
    with dask.config.set({"lazyops.remember": off}):
        float(total), float(total)
    assert passes() == 3


@pytest.mark.parametrize("bad", [True, -1, "much"])
def test_bad_limit_is_refused(bad):
    with dask.config.set({"lazyops.remember": bad}), pytest.raises(ValueError, match=r"lazyops\.remember must be"):
        xp.ones(3).compute()


def test_a_value_that_outlives_its_module_is_dropped_quietly():
    # Python empties the modules that are still held as it exits, names with an underscore first.
    program = """
import sys, lazyops as xp, lazyops.cache.values as values
x = xp.sum(xp.random.default_rng(0).random((400, 500)), axis=0)
x.compute()
assert values.REMEMBERED.nbytes
sys.held, values.held = values, x
del x
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
