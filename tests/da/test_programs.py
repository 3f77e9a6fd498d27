"""The same calls on lazyops.da and on dask.array give the same arrays."""

import inspect

import dask
import dask.array
import dask.array.stats
import numpy as np
import pytest
import scipy.fft
import scipy.sparse
import scipy.stats

import lazyops as xp
import lazyops.da
from tests.oracle import Watched, assert_eq, assert_same

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.random.default_rng(0).normal(size=(6, 5)) * 3
GAPS = np.where(X > 2, np.nan, X)
COUNTS = abs(X).astype(int) % 3
SQUARE = X.T[:4] @ X[:, :4]


def _line_and_twice(line):
    return np.stack([line.sum(), 2 * line.sum()])


def _mean_parts(block, axis, keepdims, computing_meta=False):
    if computing_meta or not block.size:
        return block
    return {"n": np.ones_like(block).sum(axis, keepdims=keepdims), "total": block.sum(axis, keepdims=keepdims)}


def _merge_parts(parts, axis, keepdims, computing_meta=False):
    if computing_meta:
        return parts
    parts = parts if isinstance(parts, list) else [parts]
    return {key: sum(part[key] for part in parts) for key in ("n", "total")}


def _finish_parts(parts, axis, keepdims, computing_meta=False):
    if computing_meta:
        return parts
    merged = _merge_parts(parts, axis, True)
    return (merged["total"] / merged["n"]).squeeze(axis)


def _ramp(line, widths, axis, kwargs):
    line[: widths[0]] = axis + kwargs["start"]
    return line


# Each takes the module, and the function that wraps its inputs.
PROGRAMS = {
    "uniform": lambda da, w: (
        da.ones((2, 3), dtype=int, chunks=2, name="x"),
        da.full(3, 7.0),
        da.zeros_like(w(X), "f4"),
    ),
    "like": lambda da, w: (
        da.ones_like(w(X), shape=(2,)),
        da.full_like(w(X), 3, dtype=int),
        da.array(w(X[0]), ndmin=2),
    ),
    "ranges": lambda da, w: (da.arange(2, 9, 3, chunks=2), da.linspace(0, 1, 5, retstep=True)[0], da.eye(3, 2, 4, 1)),
    "grids": lambda da, w: (da.indices((2, 3), chunks=2), *da.meshgrid(w(X[0]), w(X[:, 0]), sparse=True)),
    "fromfunction": lambda da, w: da.fromfunction(np.subtract, shape=(3, 4), chunks=2, dtype=float),
    "diagonals": lambda da, w: (da.diag(w(X[0]), 2), da.diag(w(X[0]), -1), da.diag(w(X), 1), da.trace(w(X), -1)),
    "triangles": lambda da, w: (da.tri(3, 4, 1), da.tril(w(X), 1), *da.triu_indices(4, 1), *da.tril_indices_from(w(X))),
    "ufuncs": lambda da, w: (da.arctan2(w(X), 2), da.add.outer(w(X[0]), w(X[1])), *da.frexp(w(X)), *divmod(7, w(X))),
    "not ufuncs": lambda da, w: (da.angle(w(X * 1j + 1), True), da.sinc(w(X)), da.i0(w(X)), da.iscomplex(w(X))),
    "choosing": lambda da, w: (
        da.choose(w(COUNTS), [w(X), 1.0, -w(X)]),
        da.select([w(X) > 1, w(X) > 0], [w(X), w(X) * 2], -1),
        da.piecewise(w(X), [w(X) < 0, w(X) > 2], [np.negative, 5]),
    ),
    "missing": lambda da, w: (da.isnull(w(GAPS)), da.nan_to_num(w(GAPS)), da.around(w(X), 1), da.fix(w(X))),
    "views": lambda da, w: (w(X).view("i8"), w(X).view("u2"), w(X[:, :4]).view("c16"), w(X).view("f4", order="F")),
    "axes": lambda da, w: (da.rollaxis(w(X[None]), 2, 1), da.rot90(w(X), 3), da.atleast_3d(w(X)), da.flipud(w(X))),
    "joining": lambda da, w: (
        da.block([[w(X), w(X[:, :1])], [w(X[:2]), np.ones((2, 1))]]),
        da.dstack([w(X), X]),
        da.hstack([w(X[0]), X[1]]),
        da.append(w(X), X[:1], 0),
    ),
    "inserting": lambda da, w: (
        da.insert(w(X), [1, 1, 5], 9, 1),
        da.insert(w(X), 2, w(X[0]), 0),
        da.delete(w(X), [0, 3], 0),
    ),
    "padding": lambda da, w: (da.pad(w(X), 1, "edge"), da.pad(w(X), (1, 0), _ramp, start=4)),
    "selecting": lambda da, w: (
        da.take(w(X), [3, 0]),
        da.compress([True, False, True], w(X), 1),
        da.extract(w(X) > 0, w(X)),
        da.shuffle(w(X), [[4, 1], [0], [5, 2, 3]], 0),
    ),
    "positions": lambda da, w: (
        *da.unravel_index(w(COUNTS * 4), (3, 4), "F"),
        da.ravel_multi_index(w(COUNTS[:2]), (2, 3), "wrap"),
    ),
    "sets": lambda da, w: (*da.unique(w(COUNTS), True, True, True), da.union1d(w(COUNTS), w(np.array([7])))),
    "products": lambda da, w: (
        da.vdot(w(X * 1j), w(X)),
        da.outer(w(X), w(X[0])),
        da.einsum("ij,kj", w(X), w(X), split_every=2),
    ),
    "differences": lambda da, w: (da.diff(w(X), 2, 0), da.ediff1d(w(X), 1.0, [2.0, 3.0])),
    "reductions": lambda da, w: (
        da.sum(w(X), 0, "f4", True, 2),
        da.nanstd(w(GAPS), 1, None, False, 1),
        w(X).max(0, True),
    ),
    "moments": lambda da, w: (da.moment(w(X), 3, 0), w(X).moment(2, ddof=1), da.moment(w(X), 0, 1), da.ptp(w(X), 1)),
    "running": lambda da, w: (da.cumsum(w(X), 0, method="blelloch"), da.nancumprod(w(GAPS), 1)),
    "covariances": lambda da, w: (
        da.cov(w(X), w(X[0])),
        da.cov(w(X), rowvar=False, fweights=w(COUNTS[:, 0] + 1), aweights=w(abs(X[:, 0]))),
        da.corrcoef(w(X)),
        *da.average(w(X), 1, abs(X[0]), returned=True),
    ),
    "quantiles": lambda da, w: (
        da.percentile(w(X), [10, 60], axis=0),
        da.quantile(w(X), [0, 0.3, 1], 1, method="inverted_cdf", weights=COUNTS[0] + 0.0),
    ),
    "histograms": lambda da, w: (
        da.histogram(w(X), 3, (-4, 4), weights=w(X))[0],
        da.histogram2d(w(X[0]), w(X[1]), 2, [(-4, 4)] * 2)[0],
        da.bincount(w(COUNTS[0]), minlength=4),
    ),
    "lines": lambda da, w: (da.apply_along_axis(_line_and_twice, 0, w(X)), da.apply_over_axes(np.sum, w(X), [0, 1])),
    "windows": lambda da, w: (
        da.coarsen(np.max, w(X), {0: 3, 1: 2}, trim_excess=True),
        da.coarsen(lambda block, axis=None: block.sum(axis), w(X), {0: 2}),
        da.lib.stride_tricks.sliding_window_view(w(X), 2, 1),
    ),
    "gufuncs": lambda da, w: (
        da.gufunc(np.add, signature="(),()->()")(w(X), w(X)),
        da.apply_gufunc(lambda: np.arange(3), "->(i)", output_dtypes=int, output_sizes={"i": 3}),
    ),
    "blockwise": lambda da, w: (
        da.blockwise(np.transpose, "ji", w(X), "ij", dtype=float),
        da.blockwise(lambda parts, k: k * sum(part.sum(1) for part in parts), "i", w(X), "ij", 2, None, dtype=float),
        da.blockwise(np.dot, "ik", w(X), "ij", w(X.T).rechunk(3), "jk", concatenate=True, dtype=float),
        da.blockwise(
            lambda b: np.repeat(b, 2)[:, None],
            "iz",
            w(X[0]),
            "i",
            new_axes={"z": 1},
            adjust_chunks={"i": lambda n: 2 * n},
            dtype=float,
        ),
        da.blockwise(np.add, "i", w(X[0]), "i", dask.delayed(abs)(-2), None, dtype=float),
    ),
    "custom reductions": lambda da, w: (
        da.reduction(w(X), np.max, np.max, dtype=float, split_every=2),
        da.reduction(w(X), _mean_parts, _finish_parts, 0, False, float, 2, _merge_parts, concatenate=False),
        da.reductions.cumreduction(np.maximum.accumulate, np.maximum, -np.inf, w(X), 0, float),
    ),
    "hints by position": lambda da, w: (
        w(X).sum(0, None, True, 2),
        w(X).max(1, False, 2),
        w(X).std(0, None, False, 1, 2),
    ),
    "extremes": lambda da, w: (da.topk(w(X), 2, 0, 2), w(X).topk(-3), da.argtopk(w(X), -2), w(X).argtopk(4, 0)),
    "halos": lambda da, w: (
        da.overlap.overlap(w(X), {0: 1, 1: 2}, "reflect"),
        da.overlap.trim_overlap(da.overlap.overlap(w(X), 1, "none"), 1),
        da.map_overlap(lambda a, b: a * 0 + b.size, w(X[0]).rechunk(3), w(X[1]), depth=1, boundary=0),
    ),
    "reshape_blockwise": lambda da, w: (
        merged := da.reshape_blockwise(cube := w(X.reshape(2, 3, 5)).rechunk((1, 2, 2)), (2, 15)),
        da.reshape_blockwise(merged, cube.shape, cube.chunks),
        da.reshape_blockwise(cube, -1),
    ),
    "transforms": lambda da, w: (
        da.fft.rfft2(w(X).rechunk(-1), (4, 4)),
        da.fft.ifft(w(X).rechunk({0: -1}), 8, 0),
        da.fft.fftshift(da.fft.fftfreq(5, 0.5, chunks=2)),
        da.fft.fft_wrap(scipy.fft.rfftn)(w(X).rechunk(-1)),
    ),
    "factors": lambda da, w: (
        da.linalg.cholesky(w(SQUARE)),
        *da.linalg.svd(w(X).rechunk({1: -1})),
        da.linalg.inv(w(SQUARE)),
    ),
    "solving": lambda da, w: (
        da.linalg.solve(w(SQUARE), w(X[:4]), assume_a="pos"),
        da.linalg.solve_triangular(w(np.triu(SQUARE)), w(X[:4, 0])),
        *da.linalg.lstsq(w(X).rechunk({1: -1}), w(GAPS[:, 0] > 0).astype(float))[:2],
        da.linalg.norm(w(X), 1),
    ),
    "shapes of samples": lambda da, w: (da.stats.skew(w(X)), da.stats.kurtosis(w(X), 1), da.stats.moment(w(X), 4)),
    "tasks": lambda da, w: (
        da.from_delayed(dask.delayed(np.ones)(3), (3,), float) + 1,
        da.Array({("made", 0): (np.arange, 2), ("made", 1): (np.arange, 1)}, "made", ((2, 1),), int),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_is_lazy_and_gives_dask_arrays_answer(name):
    sources = []

    def wrap(array):
        sources.append(Watched(array))
        return lazyops.da.from_array(sources[-1], 2)

    ours, theirs = PROGRAMS[name](lazyops.da, wrap), PROGRAMS[name](dask.array, lambda a: dask.array.from_array(a, 2))
    ours, theirs = (each if isinstance(each, tuple) else (each,) for each in (ours, theirs))
    assert not any(source.reads for source in sources)
    for got, expected in zip(xp.compute(*ours), dask.compute(*theirs, scheduler="sync"), strict=True):
        expected = np.asarray(expected)
        assert_same(got, expected, rtol=1e-5 if expected.dtype == "f4" else 1e-9, atol=1e-9, signed_zeros=False)


@pytest.mark.parametrize(
    ("name", "count", "options"),
    [
        ("ttest_ind", 2, {"equal_var": False}),
        ("ttest_ind", 2, {}),
        ("ttest_rel", 2, {}),
        ("f_oneway", 3, {}),
        ("chisquare", 1, {}),
        ("power_divergence", 1, {"lambda_": "log-likelihood"}),
        ("power_divergence", 1, {"lambda_": "cressie-read"}),
        ("skewtest", 1, {}),
        ("kurtosistest", 1, {}),
        ("normaltest", 1, {}),
    ],
)
def test_statistical_test_gives_scipys_outcome(name, count, options):
    samples = np.random.default_rng(1).gamma(2, size=(count, 30, 2))
    outcome = getattr(lazyops.da.stats, name)(*(xp.asarray(sample, chunks=7) for sample in samples), **options)
    np.testing.assert_allclose(outcome.compute(), getattr(scipy.stats, name)(*samples, **options))


def _public(module):
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    return {name: value for name in names if callable(value := getattr(module, name))}


def _positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def test_every_function_of_dask_array_is_here():
    assert [name for name in _public(dask.array) if not hasattr(lazyops.da, name)] == []


def test_arguments_are_in_dask_arrays_places():
    for name, theirs in _public(dask.array).items():
        if inspect.isfunction(theirs) and inspect.isfunction(ours := vars(lazyops.da).get(name)):
            assert _positional(ours)[: len(_positional(theirs))] == _positional(theirs), name


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda da, x: x.map_blocks(scipy.sparse.csr_array, meta=X).compute(), xp.DTypeError, "dense one"),
        (lambda da, x: setattr(x, "chunks", 3), xp.DTypeError, r"rechunk\(3\)"),
        (lambda da, x: da.zeros(dask.delayed((2, 3))), xp.DTypeError, "must hold integers"),
        (lambda da, x: da.ones(3, chunk=2), TypeError, "'chunk'"),
        (lambda da, x: da.block([[x], x]), xp.ShapeError, "different depths"),
        (lambda da, x: da.delete(x, 6, 0), xp.IndexingError, "from -6 to 5"),
        (lambda da, x: da.coarsen(np.sum, x, {1: 2}), xp.ShapeError, "trim_excess"),
        (lambda da, x: da.blockwise(np.sum, "k", x, "ij", dtype=float), xp.ShapeError, "new_axes"),
        (lambda da, x: da.unify_chunks(x, "ij", x, "ji"), xp.ShapeError, "different lengths"),
        (lambda da, x: da.sum(x, 0, out=da.ones(6)), xp.ShapeError, "out="),
        (lambda da, x: da.max(x, where=x > 0), ValueError, "initial="),
        (lambda da, x: x.view("V3"), xp.DTypeError, "cannot be read"),
        (lambda da, x: da.choose(x.astype(int), [1, 2]).compute(), ValueError, r"outside \[0, 2\)"),
        (lambda da, x: da.cov(x, fweights=[1, 1, -1, 1, 1]).compute(), ValueError, "must not be negative"),
    ],
)
def test_what_cannot_be_done_says_why(call, error, words):
    with pytest.raises(error, match=words):
        call(lazyops.da, xp.asarray(X, chunks=2))


def test_forward_fill_crosses_chunks_up_to_its_limit():
    x = xp.asarray([[np.nan, 1, np.nan, np.nan, np.nan, 2, np.nan]], chunks=2)
    assert_same(lazyops.da.push(x, None, 1).compute(), np.array([[np.nan, 1, 1, 1, 1, 2, 2]]))
    assert_same(lazyops.da.push(x, 2, -1).compute(), np.array([[np.nan, 1, 1, 1, np.nan, 2, 2]]))


@pytest.mark.parametrize("dtype", ["i2", "i4", "f4"])
@pytest.mark.parametrize("q", [0.5, np.float32([0.5]), np.float64([0.5])])
def test_quantiles_have_numpys_dtype(dtype, q):
    values = np.array([100, 300, 200, 700], dtype)
    assert_eq(lazyops.da.quantile(xp.asarray(values, chunks=3), q), np.quantile(values, q))


def test_balanced_and_limited_chunks():
    x = lazyops.da.ones(220)
    assert x.rechunk(100, balance=True).chunks == ((110, 110),)
    assert x.rechunk("auto", block_size_limit=800).chunks == ((100, 100, 20),)


def test_a_missing_name_points_to_its_replacement():
    for name, hint in {
        "arcsin": "lazyops.asin or lazyops.da.arcsin",
        "cov": "lazyops.da.cov",
        "interp": "numpy.interp",
    }.items():
        with pytest.raises(AttributeError, match=f"Use {hint}"):
            getattr(xp, name)
    with pytest.raises(AttributeError, match=r"'polyfit'$"):
        xp.polyfit  # noqa: B018


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_block_function_sees_one_stacked_array_at_a_time(axis):
    frames = [X, X * 2 + 1, X - 7]
    stacked = lazyops.da.stack([lazyops.da.from_delayed(dask.delayed(a), X.shape, X.dtype) for a in frames], axis)
    assert stacked.chunks[axis] == (1, 1, 1)
    centred = stacked.map_blocks(lambda block: block - block.mean())
    np.testing.assert_allclose(centred.compute(), np.stack([a - a.mean() for a in frames], axis), atol=1e-12)


@pytest.mark.parametrize("kernel", ["interpreter", "llvm"])
@pytest.mark.parametrize(("ufunc", "ident"), [(np.maximum, 0), (np.minimum, 255)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "u1", "i8"])
@pytest.mark.parametrize("axis", [0, 1])
def test_running_extremes_are_numpys(kernel, ufunc, ident, dtype, axis):
    values = np.random.default_rng(0).integers(0, 256, (150, 140)).astype(dtype)
    if values.dtype.kind == "f":
        values[[0, 70, 149], [3, 70, 0]] = np.nan
    x = lazyops.da.from_array(values, 40)
    with dask.config.set({"lazyops.kernel": kernel, "lazyops.block-size": "8kB"}):
        running = lazyops.da.reductions.cumreduction(ufunc.accumulate, ufunc, ident, x, axis, dtype)
        assert "map_blocks" not in str(xp.explain(running))
        assert_same(running.compute(), ufunc.accumulate(values, axis))
