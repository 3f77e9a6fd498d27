"""The kernels of histograms, groups, windows and top-k give NumPy's answers, built for the host and on a GPU if any."""

import functools
import re

import dask
import numpy as np
import pytest

import lazyops as xp
from lazyops_scheduler.devices import named
from tests.api.cases.groups import by_looping
from tests.gpu.stand_ins import StrictGpu, build, standing_in
from tests.gpu.toolchains import nvrtc, together
from tests.gpu.traffic import counting
from tests.windows import filled, moving

GPU = "cuda:0"
RANDOM = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def values(shape, dtype="f8", gaps=0.1):
    x = RANDOM.normal(size=shape).round(1)
    if np.dtype(dtype).kind in "biu":
        return (x * 10).astype(int).astype(dtype)
    return np.where(RANDOM.random(shape) < gaps, np.nan, x).astype(dtype)


def labels(shape, size, dtype="i8"):
    """Return labels of which some are left out, if they can be, and none names the last group."""
    return RANDOM.integers(-(np.dtype(dtype).kind == "i"), size - 1, shape).astype(dtype)


def by(func, size, x, named_by, axis=None, **options):
    options |= {"func": func, "size": (size,), "axis": axis, "fill_value": 0}
    return functools.partial(xp.reduce_by, **options), functools.partial(by_looping, **options), x, named_by


def window(x, width, func, axis, **options):
    return *(functools.partial(f, window=width, func=func, axis=axis, **options) for f in (xp.moving, moving)), x


def histogram(x, *arguments):
    return *(lambda x, module=module: module.histogram(x, *arguments)[0] for module in (xp, np)), x


def end_of_sort(x, k, axis):
    """The first k of a stable sort, or for a positive k of a descending one, as positions."""

    def reference(x):
        lines = np.moveaxis(x, axis, -1)
        backwards = lines.shape[-1] - 1 - np.argsort(lines[..., ::-1], stable=True)[..., ::-1]
        return np.moveaxis((backwards if k > 0 else np.argsort(lines, stable=True))[..., : abs(k)], -1, axis)

    return lambda x: xp.argtopk(x, k, axis), reference, x


def like_numpy(name, x, **options):
    return *(functools.partial(getattr(module, name), **options) for module in (xp, np)), x


def sum_by_many(x, named_by):
    return np.bincount(named_by[named_by >= 0], x[named_by >= 0], 50_000)


EDGES = np.linspace(-2, 2, 41)
ON_EDGES = np.r_[EDGES, np.nextafter(EDGES, 9), np.nextafter(EDGES, -9), np.nan, np.inf, -np.inf, values(3000)]
SKEWED = np.where(RANDOM.random(70_000) < 0.5, 7, labels(70_000, 50_000))
SPIKED = np.where(np.arange(700) % 97 == 50, np.inf, values(700))
CASES = {
    "even bins": histogram(ON_EDGES, 40, (-2, 2)),
    "even bins in single precision": histogram(ON_EDGES.astype("f4"), 40, (-2, 2)),
    "uneven, empty and endless bins": histogram(ON_EDGES, [-np.inf, -1, -1, 0, 0.1, 2, 2, np.inf]),
    "more bins than shared memory holds": histogram(values((50, 60), "i4"), 5000, (-20, 20)),
    "bincount": (lambda x: xp.bincount(x)[:5], lambda x: np.bincount(x)[:5], labels(3000, 9, "u1")),
    "sizes of each row": by("count", 5, values((4, 300), "i2"), labels((4, 300), 5), 1),
    "mean of scattered labels": by("nanmean", 30, values(5000), labels(5000, 30)),
    "mean of few elements": by("nanmean", 30, values(20), labels(20, 30)),
    "mean of sorted labels": by("nanmean", 30, values(5000), np.sort(labels(5000, 30))),
    "mean of wide columns": by("mean", 13, values((90, 70), "f4", 0.01), labels((90, 1), 13, "i1"), 0),
    "mean of narrow columns": by("mean", 13, values((2500, 3), "f4", 0), labels((2500, 1), 13, "i1"), 0),
    "variance of zones": by("nanvar", 6, values((5, 20, 30)), labels((20, 30), 6, "u8"), ddof=1),
    "position by each column's labels": by("nanargmax", 4, values((40, 50), "f4"), labels((40, 50), 4), 0),
    "last by each row's labels": by("last", 4, values((3, 600), "i2"), labels((3, 600), 4), 1),
    "complex product": by("prod", 9, values(40, "c16", 0) + 1j, labels(40, 9)),
    "complex variance": by("var", 9, values(40, "c8", 0) * (1 + 2j), labels(40, 9)),
    "any": by("any", 200, values(500) > 1, labels(500, 200)),
    "too many groups for tables": (
        lambda x, named_by: xp.reduce_by(x, named_by, func="sum", size=50_000),
        sum_by_many,
        values(70_000, gaps=0),
        SKEWED,
    ),
    "short window": window(SPIKED, 3, "mean", 0, min_count=1),
    "window of several lanes": window(SPIKED, 30, "mean", 0, min_count=27, center=True),
    "window of several rounds": window(values(2000), 601, "mean", 0, min_count=5),
    "window down columns": window(values((70, 37), "f4"), 11, "std", 0, min_count=8, ddof=1),
    "window of two axes": window(values((20, 30), "i2"), (3, 10), "max", (0, 1), min_count=1, center=True),
    "fill with a limit": (lambda x: xp.ffill(x, 0, limit=19), lambda x: filled(x, 0, 19), values(400, gaps=0.9)),
    "fill of a long line": (xp.ffill, lambda x: filled(x, 0), values(9000, gaps=0.999)),
    "running sum down columns": like_numpy("cumulative_sum", values((600, 5), "f4", 0) + 9, axis=0),
    "running product of rows": like_numpy("cumulative_prod", values((9, 40), "i8") | 1, axis=1),
    "position of the least": like_numpy("argmin", values((30, 50), gaps=0)),
    "variance of columns": like_numpy("nanvar", values((200, 3), "f4"), axis=0),
    "largest of a long line": end_of_sort(values(40_000, gaps=0.0001), 9, 0),
    "largest of a rising line": end_of_sort(np.arange(5000.0) // 2, 1000, 0),
    "smallest of columns": end_of_sort(values((60, 45), "f4", 0.9), -7, 0),
    "smallest of short rows": end_of_sort(values((70, 9), "u1"), -9, 1),
    "largest values": (lambda x: xp.topk(x, 9), lambda x: np.sort(x)[:-10:-1], values(900, gaps=0.005)),
}
BLOCKS = {"one block": "1GiB", "several blocks": None}


def computed(gpu, name, blocks):
    ours, _, *arrays = CASES[name]
    with dask.config.set({"lazyops.device-block-size": BLOCKS[blocks] or max(arrays[0].size * 3, 64)}):
        return gpu.download(ours(*(xp.from_array(gpu.upload(array)) for array in arrays)).compute())


@functools.cache
def sources():
    with standing_in(gpu := StrictGpu()):
        return gpu.sources_of(lambda: [computed(gpu, name, "one block") for name in CASES if name != "bincount"])


@pytest.fixture
def strict():
    build(sources())
    with standing_in(gpu := StrictGpu()):
        yield gpu


@pytest.fixture(params=["strict", pytest.param("device", marks=pytest.mark.gpu)])
def gpu(request):
    return request.getfixturevalue("strict") if request.param == "strict" else named(GPU)


def test_nvrtc_assembles_each_template_without_local_memory_or_atomics_on_floats():
    kinds = {re.sub(r"stage_state|int\d+|, \d+>", "", each[0]): each.string for each in map(typedef, sources()) if each}
    assert {kind.split("<")[0] for kind in kinds} == {
        "FindBins",
        "Tally",
        "Scatter",
        "Combine",
        "Slide",
        "Scan",
        "KeepBest",
    }
    ptx = nvrtc(together(list(kinds.values())), "sm_80")
    assert not re.search(r"\.local|(atom|red)\.\S*\.f\d", ptx)


def typedef(source):
    return re.search(r"\w+<.*>(?= stage_arguments;)", source)


@pytest.mark.parametrize("blocks", BLOCKS)
@pytest.mark.parametrize("name", CASES)
def test_gives_numpys_answers(gpu, name, blocks):
    _, reference, *arrays = CASES[name]
    actual, expected = computed(gpu, name, blocks), reference(*arrays)
    tolerance = 1e-5 if expected.dtype == "f4" else 1e-12
    np.testing.assert_allclose(actual, expected, tolerance, tolerance)


@pytest.mark.parametrize("name", [name for name in CASES if "window" in name])
def test_blocks_do_not_change_the_bits_of_a_window(gpu, name):
    assert len({computed(gpu, name, blocks).tobytes() for blocks in BLOCKS}) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_every_run_gives_the_same_bits(name):
    assert len({computed(named(GPU), name, "one block").tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize("func", ["nanmean", "count"])
def test_a_label_that_is_too_large_raises(gpu, func):
    x, named_by = values(900, "f8" if func == "nanmean" else "i2"), labels(900, 30)
    named_by[[5, 700]] = 44, 30
    with pytest.raises(IndexError, match="label 44 is out of range for 30 groups"):
        xp.reduce_by(*(xp.from_array(gpu.upload(each)) for each in (x, named_by)), func=func, size=30).compute()


def test_a_running_sum_keeps_the_sign_of_zero(gpu):
    zeros = xp.from_array(gpu.upload(np.full((20, 5), -0.0, "f4")))
    assert np.signbit(gpu.download(xp.cumulative_sum(zeros, axis=0).compute())).all()


def test_indices_that_the_host_has_cause_no_wait(strict):
    data, places = values((12, 5)), np.arange(100) % 12
    with counting(strict) as traffic:
        taken = xp.from_array(strict.upload(data))[places].compute()
    assert traffic.waits == 0
    np.testing.assert_array_equal(strict.download(taken), data[places])


MONTHS = np.arange(720)[:, None] // 30 % 12
JOBS = {
    "histogram": lambda x: xp.histogram(x, 100, (-3, 3))[0],
    "monthly mean": lambda x: xp.reduce_by(x, MONTHS, func="nanmean", axis=0),
    "hourly mean": lambda x: xp.reduce_by(x, np.arange(720)[:, None] % 24, func="nanmean", axis=0),
    "rolling mean": lambda x: xp.moving(x, 30, "mean", axis=0),
    "fill": lambda x: xp.ffill(x, 0),
    "position": lambda x: xp.argmax(x, axis=0),
    "top-k": lambda x: xp.topk(x, 5, axis=0),
}


@pytest.mark.parametrize("blocks", [2, 6])
@pytest.mark.parametrize("name", JOBS)
def test_a_block_takes_few_launches_writes_little_and_never_waits(strict, name, blocks):
    data = values((720, 64), "f4")
    lazy = JOBS[name](xp.from_array(strict.upload(data), chunks=(720 // blocks, 64)))
    with dask.config.set({"lazyops.device-block-size": "chunks"}), counting(strict) as traffic:
        lazy.compute()
    assert 0 < traffic.launches <= 4 * blocks + 3 * (name in ("position", "top-k"))  # These take a few more to finish.
    assert 0 < traffic.written <= 2 * data.nbytes
    assert traffic.waits == 0
