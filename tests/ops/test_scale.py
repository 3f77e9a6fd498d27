import tracemalloc

import dask
import numpy as np
import pytest

import lazyops as xp
from lazyops_scheduler.operators.fused import Fused
from tests.oracle import assert_same

FLOATS = ("float64", "float32", "float16", "complex64")


def small_arrays(count):
    random = np.random.default_rng(0)
    shapes = [(), (1,), (7,), (3, 5), (2, 1, 4), (40,), (6, 2)]
    made = [random.normal(size=shapes[i % 7]).astype(FLOATS[i % 4]) for i in range(count)]
    return [a.T if i % 3 else a for i, a in enumerate(made)]


def assert_all_same(results, expected):
    for got, wanted in zip(results, expected, strict=True):
        assert_same(got, np.asarray(wanted))


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, produce = [], Fused.produce
    monkeypatch.setattr(Fused, "produce", lambda *arguments: calls.append(1) or produce(*arguments))
    return calls


@pytest.mark.parametrize(
    "halved",
    [
        lambda xs: xp.scale(xs, 0.5),
        lambda xs: [x * 0.5 for x in xs],
        lambda xs: [xp.transform("one_minus", x - x) * x / 2 for x in xs],
    ],
    ids=["scale", "operator", "transform"],
)
def test_thousands_of_small_arrays_share_tasks_and_kernel_calls(halved, kernel_calls):
    arrays = small_arrays(3000)
    lazy = halved(list(map(xp.from_array, arrays)))
    assert xp.explain(*lazy).tasks <= 64
    assert_all_same(xp.compute(*lazy, scheduler="threads"), [a * 0.5 for a in arrays])
    assert 0 < len(kernel_calls) <= 64


def test_arrays_that_differ_in_their_expression_still_share_tasks():
    arrays = small_arrays(300)
    lazy = [xp.from_array(a) * float(i) for i, a in enumerate(arrays)]
    assert xp.explain(*lazy).tasks <= 64
    assert_all_same(xp.compute(*lazy), [a * float(i) for i, a in enumerate(arrays)])


def test_a_lazy_factor_is_shared_by_the_batch(kernel_calls):
    arrays = [np.arange(i + 1, dtype="float32") for i in range(200)]
    lazy = xp.scale(arrays, 1 / xp.sum(xp.asarray([1.0, 3.0])))
    assert_all_same(xp.compute(*lazy, scheduler="threads"), [a / 4 for a in arrays])
    assert len(kernel_calls) < 20


def test_large_empty_strided_and_repeated_arrays_mix_with_small_ones():
    large = np.arange(100_000.0)
    arrays = [*small_arrays(60), large, large[::-9], np.ones((0, 3)), np.arange(4.0).astype(">f8"), *[large[:3]] * 9]
    assert_all_same(xp.compute(*xp.scale(arrays, "-2")), [a * -2 for a in arrays])


def test_the_default_factor_is_one_and_results_share_no_memory():
    arrays = small_arrays(40)
    results = xp.compute(*xp.scale(iter(arrays)))
    assert_all_same(results, arrays)
    assert not any(np.shares_memory(a, b) for a in results for b in (*arrays, *results) if a is not b)


def test_a_lone_array_gives_a_lone_result():
    assert_same(xp.scale(np.arange(6).reshape(2, 3), 2.0).compute(), np.arange(6).reshape(2, 3) * 2)


@pytest.mark.parametrize("block", [64, "16MiB"])
def test_a_batch_is_scaled_in_place(block):
    arrays, expected = small_arrays(200), [a * 0.5 for a in small_arrays(200)]
    with dask.config.set({"lazyops.block-size": block}):
        xp.store(xp.scale(arrays, 0.5), arrays)
    assert_all_same(arrays, expected)


def test_a_batch_in_place_shares_kernel_calls_and_makes_no_copy(kernel_calls):
    arrays = [np.full(20_000, float(i)) for i in range(200)]
    with dask.config.set({"lazyops.block-size": "1MiB", "lazyops.kernel": "interpreter"}):
        tracemalloc.start()
        xp.store(xp.scale([xp.asarray(array) for array in arrays], 2), arrays, scheduler="sync")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < sum(a.nbytes for a in arrays) / 4
    assert len(kernel_calls) <= 64
    assert all((a == 2 * i).all() for i, a in enumerate(arrays))


def test_a_batch_may_be_stored_into_its_neighbours():
    arrays = [np.full(50, float(i)) for i in range(30)]
    with dask.config.set({"lazyops.block-size": 256}):
        xp.store(xp.scale(arrays, 2), [*arrays[1:], arrays[0]])
    assert_all_same(arrays, [np.full(50, (i - 1) % 30 * 2.0) for i in range(30)])


def test_an_empty_list_and_a_factor_that_integers_cannot_take_are_refused():
    with pytest.raises(ValueError, match="empty"):
        xp.scale([])
    with pytest.raises(xp.DTypeError, match=r"scale: int32 cannot hold 0\.5"):
        xp.scale([xp.ones(2), xp.ones(2, dtype=xp.int32)], 0.5)
