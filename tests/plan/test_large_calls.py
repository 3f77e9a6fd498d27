"""Plans for functions that need whole axes of an array ten times the budget. Nothing is computed."""

import pytest
import zarr

import lazyops as xp


@pytest.fixture
def cube():
    return xp.from_zarr(
        zarr.create_array({}, shape=(1000, 500, 500), chunks=(8, 500, 500), dtype="f8", compressors=None)
    )


@pytest.mark.parametrize("dtype", [xp.float32, xp.float64])
def test_singular_values_fit_every_budget_that_holds_a_block(cube, dtype):
    values = xp.linalg.svdvals(xp.astype(xp.reshape(cube, (-1, 500)), dtype))
    for memory in range(120_000_000, 260_000_000, 10_000_000):
        assert xp.explain(values, memory=memory, num_workers=2).peak_memory <= memory


def test_one_output_chunk_made_in_parts_reads_its_source_once(cube):
    means = xp.apply_gufunc(lambda lines: lines.mean(-1), "(i)->()", cube, axis=0)
    assert xp.explain(means, memory="200MB", num_workers=2).bytes_read == cube.nbytes
