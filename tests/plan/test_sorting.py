import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lazyops as xp
from lazyops.plan.lowering import sorting
from lazyops_scheduler.operators.ordering.sort import Merged
from lazyops_scheduler.runtime import spill


@settings(max_examples=8)
@given(st.integers(17, 400), st.integers(1, 2), st.integers(16, 45), st.sampled_from([2, 4]), st.integers(2, 900))
def test_merging_in_levels_is_a_stable_sort(length, lines, block, width, distinct):
    a = np.random.default_rng(length).integers(0, distinct, (lines, length)).astype(float)
    a[a == 1] = np.nan
    x = xp.asarray(a, chunks=(1, 50))
    with pytest.MonkeyPatch.context() as patch, dask.config.set({"lazyops.block-size": 8 * block}):
        patch.setattr(sorting, "fan_in", lambda runs, block: min(width, runs))
        values, positions = xp.compute(xp.sort(x)[:, 1::3], xp.argsort(x), num_workers=1)
    np.testing.assert_array_equal(values, np.sort(a)[:, 1::3])
    np.testing.assert_array_equal(positions, np.argsort(a, kind="stable"))


def test_a_few_long_runs_are_merged_at_once_and_many_short_ones_in_levels():
    assert sorting.fan_in(100, 1_000_000) == 100
    assert sorting.fan_in(10_000, 20_000) <= 32


def test_reads_of_a_spilled_sort_do_not_grow_with_the_square_of_its_size(monkeypatch):
    reads, read_region = [], spill.read_region
    monkeypatch.setattr(spill, "read_region", lambda *args: reads.append(None) or read_region(*args))

    def reads_for(length):
        reads.clear()
        ordered = xp.sort(xp.arange(length, chunks=10_000) * 7_919 % 100_003)
        assert xp.all(ordered[1:] >= ordered[:-1]).compute(memory="1MB", num_workers=2)
        return len(reads)

    assert 0 < reads_for(600_000) < 8 * reads_for(150_000)


@pytest.mark.parametrize("threads", [1, 2, 64])
def test_a_sort_of_a_hundred_budgets_is_planned(threads):
    x = xp.argsort(xp.random.default_rng(0).random(250_000_000, chunks=30_000))
    assert xp.explain(x, memory="20MB", num_workers=threads).peak_memory <= 20_000_000


def test_strided_ranks_are_merged_many_at_a_time(monkeypatch):
    merges, merge = [], Merged._ranks
    monkeypatch.setattr(Merged, "_ranks", lambda *args: merges.append(None) or merge(*args))
    a = np.random.default_rng(0).random(400_000)
    with dask.config.set({"lazyops.block-size": "800kB"}):
        found = xp.argsort(xp.asarray(a, chunks=100_000))[::100].compute(num_workers=2)
    np.testing.assert_array_equal(found, np.argsort(a)[::100])
    assert 0 < len(merges) < 200


def test_a_search_shares_a_small_budget_between_the_values_and_the_table():
    rng = xp.random.default_rng(0)
    values, table = (rng.integers(0, 10**9, length, chunks=100_000) for length in (1_000_000, 3_000_000))
    plan = xp.explain(xp.sum(xp.isin(values, table)), memory="6MB", num_workers=1)
    (search,) = [stage for stage in plan.stages if "isin" in str(stage)]
    assert search.spill_bytes_read < 200 * table.nbytes  # Beside the longest pieces of the table, it is 700 times.


@pytest.mark.parametrize("step", [1, 7, 5_000])
@pytest.mark.parametrize("order", [xp.sort, xp.argsort])
def test_a_merge_loads_about_what_its_plan_says(order, step):
    x = xp.asarray(np.random.default_rng(0).random(1_000_000))
    profile = xp.profile(xp.sum(order(x)[::step] * x[::step]), memory="8MB", num_workers=1)
    assert 0.7 < profile.measured.spill_bytes_read / profile.spill_bytes_read < 1.3


def test_a_sort_of_four_budgets_is_sized_for_every_thread():
    x = xp.cumulative_sum(xp.sort(xp.random.default_rng(0).random(4 * 10**9)))
    assert "Sized for" not in str(xp.explain(xp.sum(x), memory="8GB", num_workers=64))
