import numpy as np
import pytest
import zarr

import lazyops as xp
from lazyops.plan import cost_model
from lazyops.plan.materialize.decision import Saving, decide
from lazyops.plan.settings import Settings
from lazyops_scheduler.operators.read import Read

MB = 10**6


def machine(threads=2, processes=None, memory=1000 * MB):
    return Settings(memory, threads, processes, 16 * 2**20, "auto")


def reader_of(path, **options):
    zarr.create_array(path, shape=(4000, 1000), chunks=(500, 1000), dtype="f8", **options)
    return xp.from_zarr(path)._node.params.reader


@pytest.mark.parametrize(
    ("seconds", "nbytes", "choice"),
    [(0.01, 100 * MB, "recompute"), (1, 100 * MB, "keep"), (1, 2000 * MB, "recompute"), (60, 2000 * MB, "spill")],
)
def test_array_is_stored_only_if_that_beats_making_it_again(seconds, nbytes, choice):
    assert decide(nbytes, machine(), Saving("it is used twice", seconds)).choice == choice


def test_workers_pool_their_memory():
    assert decide(2000 * MB, machine(processes=100), Saving("it is used twice", 60)).choice == "keep"


def test_reading_costs_what_its_codec_does(tmp_path):
    codecs = [zarr.codecs.BloscCodec(), zarr.codecs.ZstdCodec(), zarr.codecs.GzipCodec()]
    times = [cost_model.seconds([Read(reader_of(tmp_path / str(n), compressors=c))]) for n, c in enumerate(codecs)]
    assert 0 < times[0] < times[1] < times[2]


@pytest.mark.parametrize("workers", [1, 2, 64, 400])
def test_threads_get_blocks_only_if_the_work_repays_them(workers):
    assert cost_model.wanted_blocks(1e-5, machine(workers)) == 1
    assert workers <= cost_model.wanted_blocks(100, machine(workers)) <= 4 * workers


def test_remote_work_is_cut_into_fewer_tasks():
    assert cost_model.wanted_tasks(10, machine(), remote=True) < cost_model.wanted_tasks(10, machine(), remote=False)


def test_factorisations_count_as_cubic_and_users_functions_as_slow():
    def tasks(x):
        return xp.explain(x, num_workers=64).tasks

    large, small = (xp.from_array(np.ones(shape)) for shape in ((64, 400, 400), (64, 2, 2)))
    assert tasks(xp.linalg.eigvalsh(large)) == 64
    assert tasks(xp.linalg.eigvalsh(small)) == 1
    ones = xp.from_array(np.ones(48), chunks=1)
    assert tasks(ones.map_blocks(lambda block: np.sqrt(block), dtype=float)) == 48
    assert tasks(xp.apply_gufunc(np.sqrt, "()->()", ones, output_dtypes=float)) == 48
    assert tasks(xp.sqrt(ones).sum()) == 1


def test_compiled_arithmetic_costs_little_beside_reading_its_operands():
    def seconds(x):
        return xp.explain(x.sum(), num_workers=1).stages[0].cpu_seconds

    x = xp.from_array(np.broadcast_to(1.0, (4000, 2000)))
    assert seconds(x) < seconds((x * 2 + 1) * x - x / 3) < 2 * seconds(x)
    assert seconds(abs(xp.exp(x * 1j))) > 3 * seconds(abs(xp.exp(x * 2)))
