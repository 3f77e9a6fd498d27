import dask
import numpy as np
import pytest
import zarr

import lazyops as xp
from lazyops_scheduler import kernels
from tests.oracle import Watched, assert_eq

RANDOM = np.random.default_rng(0)


def reads_of(source):
    return sum(source.array[key].size for key in source.reads) / source.array.size


def test_ops_views_and_broadcasts_are_one_task_for_each_chunk():
    x = xp.from_array(RANDOM.random((40, 40)), chunks=(10, 40))
    with dask.config.set({"lazyops.block-size": "chunks"}):
        plan = xp.explain(xp.exp(x[::-1]) * x[0] + xp.sqrt(x))
    assert (len(plan.stages), plan.tasks) == (1, 4)


def test_outputs_and_reductions_along_any_axes_share_one_read():
    source = Watched(RANDOM.random((60, 50)))
    x, a = xp.from_array(source, chunks=(20, 25)), source.array
    with dask.config.set({"lazyops.block-size": "chunks"}):
        results = xp.compute(x + 1, xp.sum(x * x, axis=0), xp.max(x, axis=1), xp.var(x))
    for got, want in zip(results, (a + 1, (a * a).sum(0), a.max(1), a.var()), strict=True):
        np.testing.assert_allclose(got, want)
    assert reads_of(source) == 1


@pytest.mark.parametrize(("rows", "reads"), [(6_000, 1), (60_000, 2)])
def test_standardised_anomaly_reads_its_source_twice_unless_it_fits(rows, reads):
    source = Watched(RANDOM.random((rows, 50)))
    x, a = xp.from_array(source, chunks=(500, 50)), source.array
    largest = xp.max((x - xp.mean(x, axis=0)) / xp.std(x, axis=0), axis=0).compute(memory="20MB", num_workers=2)
    np.testing.assert_allclose(largest, ((a - a.mean(0)) / a.std(0)).max(0))
    assert reads_of(source) == reads


def test_broadcast_into_reductions_never_exists_whole():
    a, b = RANDOM.random((3000, 8)), RANDOM.random((2000, 8))
    distances = xp.sum((xp.from_array(a)[:, None] - xp.from_array(b)) ** 2, axis=-1)
    nearest = xp.min(distances, axis=1)
    plan = xp.explain(nearest, memory="20MB")
    assert sum(stage.spilled_bytes for stage in plan.stages) == 0
    assert_eq(nearest, [((row - b) ** 2).sum(-1).min() for row in a], rtol=1e-12, memory="20MB")


def test_stencil_decodes_each_stored_chunk_a_bounded_number_of_times(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(8000, 8000), chunks=(1000, 1000), dtype="f8")
    x = xp.from_zarr(tmp_path / "a.zarr", chunks=1000)
    plan = xp.explain(x[1:-1, 1:-1] + x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])
    assert plan.bytes_read <= 3 * x.nbytes


def test_large_work_is_compiled_and_small_work_is_not():
    def kernel(size):
        return xp.explain(xp.sin(xp.from_array(np.zeros(size))) * 2).stages[0].kernel

    assert (kernel(2**20), kernel(100)) == ("llvm", "interpreter")
    assert "kernel llvm" in str(xp.explain(xp.from_array(np.zeros(2**22)) * 2))


def test_new_constants_and_sizes_compile_nothing():
    (xp.from_array(np.ones(2**21)) * 3.0 + 1.5).compute()
    before = kernels.compilations()
    assert_eq(xp.from_array(np.ones(2**21 + 77)) * 5.0 + 0.25, np.full(2**21 + 77, 5.25))
    assert kernels.compilations() == before


def test_value_computed_in_large_and_small_programs_has_the_same_bits():
    y = xp.sin(xp.exp(xp.from_array(RANDOM.random(2**19) * 5)))
    whole, part, found = xp.compute(y, y[:2000] * 1, xp.any(y == xp.max(y)))
    np.testing.assert_array_equal(part, whole[:2000])
    assert found


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_one_plan_gives_the_same_bits_every_time(workers):
    x = xp.from_array(RANDOM.normal(size=(300, 70)) * 1e8, chunks=(7, 30))
    with dask.config.set({"lazyops.block-size": "chunks"}):
        assert len({xp.sum(x).compute(num_workers=workers).tobytes() for _ in range(5)}) == 1


def test_users_function_runs_once_for_each_chunk_however_often_its_result_is_used():
    calls = []

    def noisy(block):
        calls.append(block.shape)
        return block + RANDOM.random(block.shape)

    y = xp.map_blocks(noisy, xp.zeros(40, chunks=10), dtype=xp.float64)
    selected, total = xp.compute(y[y >= xp.mean(y)], xp.sum(y - y[::-1]))
    assert calls == [(10,)] * 4
    assert 0 < len(selected) < 40
    assert abs(total) < 1e-12


def test_take_of_a_few_long_runs_reads_only_those_runs():
    a = RANDOM.random((400, 5000))
    index = np.r_[300:330, -100:-60, 0:30, 5:35]
    taken = xp.from_array(a, chunks=(50, -1))[index]
    assert_eq(taken, a[index])
    assert xp.explain(taken).bytes_read == a[index].nbytes
