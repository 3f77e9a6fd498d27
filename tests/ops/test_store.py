import re
import tracemalloc

import dask
import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import lazyops as xp
from tests.oracle import Watched, chunked, run_settings

A = np.arange(36.0).reshape(6, 6)
B = A[::-1] ** 2
EXPRESSIONS = [
    lambda xp, x, y: x,
    lambda xp, x, y: y,
    lambda xp, x, y: x * 2 + y,
    lambda xp, x, y: x.T + x,
    lambda xp, x, y: y[::-1, ::-1] - x,
    lambda xp, x, y: x - xp.max(x, axis=0),
    lambda xp, x, y: x + y[0],
    lambda xp, x, y: xp.roll(x, 1, axis=0),
    lambda xp, x, y: x @ y,
    lambda xp, x, y: xp.cumulative_sum(y, axis=0),
    lambda xp, x, y: xp.sort(-x, axis=0),
    lambda xp, x, y: x + xp.sum(y[y > 5]),
]


@pytest.fixture(params=["numpy", "memmap", "zarr", "zarr in memory", "hdf5"])
def make(request, tmp_path):
    with h5py.File(tmp_path / "targets.h5", "w") as file:

        def made(name, values):
            if request.param == "numpy":
                return values.copy()
            if request.param == "memmap":
                np.save(tmp_path / f"{name}.npy", values)
                return np.load(tmp_path / f"{name}.npy", "r+")
            if request.param == "hdf5":
                return file.create_dataset(name, data=values, chunks=(4, 2))
            return zarr.create_array(tmp_path / name if request.param == "zarr" else {}, data=values, chunks=(4, 2))

        yield made


def test_each_target_is_written_added_to_or_skipped(make):
    targets = [make(name, B) for name in "abc"]
    x = xp.from_array(A, chunks=3)
    xp.store([x, x * 2, x * 3], targets, mode=["write", "add", "skip"])
    for target, expected in zip(targets, [A, B + A * 2, B], strict=True):
        np.testing.assert_array_equal(target[...], expected)


def test_work_that_only_a_skipped_target_needs_is_not_done():
    source, out = Watched(A), np.zeros_like(A)
    xp.store([xp.from_array(source), xp.asarray(B)], [None, out], mode=["skip", "write"])
    xp.store(xp.from_array(source), out, mode="skip")
    assert not source.reads
    np.testing.assert_array_equal(out, B)


@pytest.mark.parametrize("block", [32, "16MiB"])
def test_two_targets_swap_and_a_transpose_is_added_in_place(make, block):
    a, b = make("a", A), make("b", B)
    x, y = xp.from_array(a, chunks=2), xp.from_array(b, chunks=3)
    with dask.config.set({"lazyops.block-size": block}):
        xp.store([x, y], [b, a])
        xp.store(x.T + x, a)
    np.testing.assert_array_equal(a[...], B.T + B)
    np.testing.assert_array_equal(b[...], A)


@settings(max_examples=120)
@given(st.data())
def test_any_pairing_is_as_if_all_reads_came_first(data):
    memory = np.concat([A, B, A.T])
    views = [memory[:6], memory[6:12], memory[:6].T, memory[3:9], memory[11:5:-1]]
    sources = [data.draw(st.sampled_from(views)) for _ in range(2)]
    targets = [data.draw(st.sampled_from(choices)) for choices in ([views[0], views[2]], [views[1], views[4]])]
    functions = [data.draw(st.sampled_from(EXPRESSIONS)) for _ in targets]
    modes = [data.draw(st.sampled_from(["write", "write", "add", "skip"])) for _ in targets]
    expected = [
        {"write": f(np, *sources), "add": target + f(np, *sources), "skip": target}[mode].copy()
        for f, target, mode in zip(functions, targets, modes, strict=True)
    ]
    lazy = [data.draw(chunked(source)) for source in sources]
    with dask.config.set(data.draw(run_settings())):
        xp.store([f(xp, *lazy) for f in functions], targets, modes)
    np.testing.assert_array_equal(targets, expected)
    np.testing.assert_array_equal(memory[12:], A.T)


def test_a_store_that_is_opened_twice_is_still_recognised(tmp_path):
    target = zarr.create_array(tmp_path / "a", data=A, chunks=(2, 2))
    with dask.config.set({"lazyops.block-size": "chunks"}):
        xp.store(xp.from_zarr(tmp_path / "a").T, target, mode="add")
    np.testing.assert_array_equal(target[...], A + A.T)


@pytest.mark.parametrize("scheduler", ["sync", "threads"])
@pytest.mark.parametrize(
    ("update", "copies"),
    [
        (lambda x, y, a, b: ([x * 2 + y], [a], "write"), False),
        (lambda x, y, a, b: ([y], [a], "add"), False),
        (lambda x, y, a, b: ([y, x], [a, b], "write"), False),
        (lambda x, y, a, b: ([x - xp.mean(x, axis=0)], [a], "write"), False),
        (lambda x, y, a, b: ([x.T + x], [a], "write"), True),
    ],
    ids=["elementwise", "add", "swap", "after a reduction", "transpose"],
)
def test_only_elements_that_depend_on_other_positions_need_a_copy(update, copies, scheduler):
    a, b = np.ones((1500, 1500)), np.ones((1500, 1500))
    arguments = update(xp.from_array(a), xp.from_array(b), a, b)
    with dask.config.set({"lazyops.block-size": "256KiB", "lazyops.kernel": "interpreter"}):
        tracemalloc.start()
        xp.store(*arguments, scheduler=scheduler, num_workers=2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (peak > a.nbytes / 4) == copies


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        (np.zeros((6, 5)), xp.ShapeError, "target 1 has shape (6, 5), and its array has shape (6, 6)"),
        (np.zeros((2, 6, 6)), xp.ShapeError, "target 1 has shape (2, 6, 6)"),
        (np.zeros((6, 6), "float32"), xp.DTypeError, "float32, which cannot safely take float64"),
        (np.zeros((6, 6), "int64"), xp.DTypeError, "int64, which cannot safely take float64"),
        (read_only(np.zeros((6, 6))), xp.StorageError, "read-only"),
        (xp.zeros((6, 6)), xp.DTypeError, "target 1 is a lazy array"),
        (None, xp.DTypeError, "NoneType is not an array"),
    ],
    ids=["shape", "rank", "narrower", "integer", "read-only", "lazy", "none"],
)
@pytest.mark.parametrize("mode", ["write", "add"])
def test_a_bad_target_is_refused_before_anything_is_written(target, error, message, mode):
    good = np.zeros_like(A)
    with pytest.raises(error, match=re.escape(message)):
        xp.store([xp.asarray(A)] * 2, [good, target], mode)
    assert not good.any()


def test_a_length_that_depends_on_data_is_checked_before_anything_is_written():
    x, good, short = xp.asarray(A), np.zeros_like(A), np.zeros(3)
    with pytest.raises(xp.ShapeError, match=re.escape("shape (3,), and its array has shape (4,)")):
        xp.store([x, x[x < 4]], [good, short])
    assert not good.any()
    xp.store(x[x < 3], short)
    np.testing.assert_array_equal(short, [0, 1, 2])


def test_a_safe_cast_is_made():
    out = np.ones(3, ">f8")
    xp.store(xp.arange(3, dtype=xp.int32), out, mode="add")
    np.testing.assert_array_equal(out, [1, 2, 3])


def test_lists_of_other_lengths_and_unknown_modes_are_refused():
    x, out = xp.asarray(A), np.zeros_like(A)
    with pytest.raises(ValueError, match="2 arrays and 1 targets"):
        xp.store([x, x], [out])
    with pytest.raises(ValueError, match="1 arrays and 2 modes"):
        xp.store([x], [out], ["add", "add"])
    with pytest.raises(ValueError, match="not 'append'"):
        xp.store(x, out, "append")


def test_two_additions_to_one_target_both_count(make):
    target = make("a", B)
    xp.store([xp.asarray(A), xp.ones((6, 6))], [target, target], "add")
    np.testing.assert_array_equal(target[...], B + A + 1)


def test_targets_that_collide_are_refused(tmp_path):
    x, out = xp.asarray(A), np.zeros_like(A)
    stored = zarr.create_array(tmp_path / "a", data=out, chunks=(4, 6))
    with pytest.raises(ValueError, match="targets 0 and 1 are one array"):
        xp.store([x, x], [out, out])
    for arrays, targets, regions in [
        ([x[:4], x[:3]], [out[:4], out[3:]], None),
        ([x, x], [stored, zarr.open_array(tmp_path / "a")], None),
        ([x[:3], x[3:]], [stored, stored], [(slice(3),), (slice(3, 6),)]),
    ]:
        with pytest.raises(ValueError, match="targets 0 and 1 share"):
            xp.store(arrays, targets, regions=regions)
    assert not out.any() and not stored[...].any()


def test_regions_of_one_target_are_filled_together(make):
    target, x = make("a", B), xp.asarray(A)
    xp.store([x[:4], x[4:, 1:]], [target] * 2, ["write", "add"], regions=[(slice(4),), (slice(4, 6), slice(1, 6))])
    expected = np.concat([A[:4], B[4:]])
    expected[4:, 1:] += A[4:, 1:]
    np.testing.assert_array_equal(target[...], expected)
