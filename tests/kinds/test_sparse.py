"""Sparse chunks give SciPy's answers, are made once, and never become dense."""

import pickle

import dask
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

import lazyops as xp
import lazyops.da as da

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

ROWS, COLUMNS = 23, 9
BY_ROW, BY_COLUMN = np.arange(1.0, ROWS + 1), np.arange(1.0, COLUMNS + 1)
EMPTY = scipy.sparse.csr_array((0, 0))


@pytest.fixture(autouse=True)
def fallbacks(monkeypatch):
    found = []
    monkeypatch.setattr("lazyops.da.fallback.record", lambda *noted: found.append(noted))
    return found


def counts(seed=0, shape=(ROWS, COLUMNS), dtype="f8"):
    return np.random.default_rng(seed).poisson(0.5, shape).astype(dtype)


def ragged(rng, length):
    return tuple(np.diff([0, *np.sort(rng.integers(0, length + 1, rng.integers(4))), length]).tolist())


SPARSE = [
    lambda x: np.log1p(x * 2.0) / 3,
    lambda x: -(abs(x) ** 2),
    lambda x: x > 1,
    lambda x: (x + x * x - np.maximum(x, 2 * x)).astype("f4"),
    lambda x: x * BY_COLUMN / BY_ROW[:, None],
    lambda x: x / (x.sum(axis=1, keepdims=True) + 1),
    lambda x: x[3:20:2, 1:],
    lambda x: x[BY_ROW % 3 == 0][:, [0, 4, 4, -1]],
    lambda x: x[5:5],
    lambda x: x.T,
    lambda x: x * (counts(5) + 1) / (counts(6) + 1),
    lambda x: (x.T**2 + x.T * x.T).astype("f4"),
    lambda x: BY_ROW * x.T / BY_COLUMN[:, None] * counts(5).T,
    lambda x: x.T[1:7, BY_ROW % 3 == 0],
    lambda x: x.T[[0, 4]],
    lambda x: x.clip(0, 1),
    lambda x: np.clip((-x).T, -1.5, None),
    lambda x: np.where(x > 1, x, 0),
    lambda x: np.where(x.T > 1, 7, x.T),
    lambda x: np.where(BY_ROW[:, None] % 2 == 0, 0, x),
    lambda x: x @ x.T,
    lambda x: x[:, :4] @ x[:4],
    lambda x: x[:4].T @ x[:, :4].T,
]
DENSE = [
    *(
        lambda x, name=name, axis=axis: getattr(x, name)(axis=axis)
        for name in ("sum", "mean", "var")
        for axis in (0, 1, None)
    ),
    lambda x: np.std(x, axis=0, ddof=1, keepdims=True),
    lambda x: (x > 0).sum(axis=0),
    lambda x: x.T.sum(axis=0, keepdims=True),
    lambda x: x.T.std(axis=1),
    lambda x: x.T.mean(),
    lambda x: x @ BY_COLUMN,
    lambda x: x @ np.outer(BY_COLUMN, [1, 2]),
    lambda x: BY_ROW @ x,
    lambda x: x.T @ np.outer(BY_ROW, [1, 2]),
    lambda x: x.T @ x,
    lambda x: x.T @ (x > 1),
    *(lambda x, axis=axis: x.max(axis=axis) for axis in (0, 1, None)),
    lambda x: np.min((-x).T, axis=0, keepdims=True),
    lambda x: (x > 1).max(axis=1),
    lambda x: x.cumsum(axis=0),
    lambda x: np.cumsum(x.T, axis=0),
    lambda x: x[3],
    lambda x: np.take(x, 3, axis=1),
    lambda x: x[2:, -1],
    lambda x: x.T[np.int64(2), [0, 5, 20]],
]


@pytest.mark.parametrize("seed", range(4))
def test_operations_on_ragged_chunks_are_scipys(seed, fallbacks):
    rng, values = np.random.default_rng(seed), counts(seed, dtype=["f8", "i4"][seed % 2])
    kind = [scipy.sparse.csr_array, scipy.sparse.csr_matrix][seed // 2]
    x = da.from_array(kind(values), chunks=(ragged(rng, ROWS), ragged(rng, COLUMNS)))
    lazy = [formula(x) for formula in SPARSE + DENSE]
    for place, (formula, declared, got) in enumerate(zip(SPARSE + DENSE, lazy, xp.compute(*lazy), strict=True)):
        want = formula(values)
        assert scipy.sparse.issparse(got) == (place < len(SPARSE)), place
        assert (got.shape, got.dtype) == (declared.shape, declared.dtype) == (want.shape, want.dtype), place
        np.testing.assert_allclose(got.toarray() if place < len(SPARSE) else got, want, atol=1e-12, err_msg=str(place))
    assert not fallbacks


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_square_chunks_of_matrices_are_never_multiplied_as_matrices(kind, fallbacks):
    values = counts(shape=(6, 6))
    x = da.from_array(kind(values), 3)
    for squares in (x**2, x * x, x * values, (x.T**2).T):
        np.testing.assert_array_equal(squares.compute().toarray(), values**2)
    for got, want in (
        (x * x.T, values * values.T),
        (x.T - x, values.T - values),
        (x * kind(values.T), values * values.T),
    ):
        np.testing.assert_array_equal(got.compute().toarray(), want)
    assert not fallbacks


@pytest.mark.parametrize("seed", range(3))
def test_a_sparse_operand_in_memory_is_cut_like_the_lazy_one(seed, fallbacks):
    rng = np.random.default_rng(seed)
    x = da.from_array(scipy.sparse.csr_array(counts()), (ragged(rng, ROWS), ragged(rng, COLUMNS)))
    difference = x - scipy.sparse.coo_array(counts(1))
    np.testing.assert_array_equal(difference.compute().toarray(), counts() - counts(1))
    np.testing.assert_array_equal(difference.sum(axis=1).compute(), (counts() - counts(1)).sum(axis=1))
    assert not fallbacks


def test_a_variance_keeps_its_digits_far_from_zero():
    values = counts() + 1e9
    x = da.from_array(scipy.sparse.csr_array(values), chunks=(5, -1))
    np.testing.assert_allclose(x.var(axis=0).compute(), values.var(axis=0), rtol=1e-6)


def test_entries_that_are_stored_twice_count_as_their_sum():
    twice = scipy.sparse.csr_array(([1.0, 2.0], [1, 1], [0, 2]), shape=(1, 2))
    x = da.map_blocks(lambda: twice, chunks=((1,), (2,)), meta=EMPTY)
    assert (x**2).compute().toarray().tolist() == [[0, 9]]
    assert twice.nnz == 2


def test_a_matrix_too_large_to_be_dense_fits_a_small_budget():
    rows = scipy.sparse.eye_array(100_000, format="csr")
    x = da.from_array(rows, chunks=(30_000, -1))
    totals, product = xp.compute((x * 2).sum(axis=0), x @ np.arange(100_000.0), memory="100MB")
    np.testing.assert_array_equal(totals, 2)
    np.testing.assert_array_equal(product, np.arange(100_000))


def test_the_budget_counts_the_real_size_of_chunks():
    rows = scipy.sparse.csr_array(np.ones((1000, 500)))
    many = da.from_array(rows, chunks=(500, -1))
    few = da.from_array(scipy.sparse.eye_array(1000, 500, format="csr"), chunks=(500, -1))
    small, large = (xp.explain(np.sqrt(x).sum(axis=0), num_workers=1).peak_memory for x in (few, many))
    assert large - small > rows.data.nbytes


def test_several_results_share_one_read_that_is_never_stored():
    values, calls = counts(shape=(42, COLUMNS)), []

    def load(block_id):
        calls.append(block_id[0])
        return scipy.sparse.csr_array(values[5 * block_id[0] :][:5])

    def results(x):
        logs = np.log1p(x / (x.sum(axis=1, keepdims=True) + 1))
        return logs.var(axis=0), logs.T @ logs, logs.mean(axis=0), logs @ BY_COLUMN

    lazy = results(da.map_blocks(load, chunks=((5,) * 8 + (2,), (COLUMNS,)), meta=EMPTY))
    with xp.profile() as plan:
        computed = dask.compute(*lazy)
    for got, want in zip(computed, results(values), strict=True):
        np.testing.assert_allclose(got, want)
    assert sorted(calls) == list(range(9))
    assert not any(stage.spilled_bytes for stage in plan.stages), str(plan)


def test_block_functions_get_copies_and_results_persist(fallbacks):
    def doubled(chunk):
        chunk.data *= 2
        return chunk

    x = da.from_array(counts(), (5, 4)).map_blocks(scipy.sparse.csr_array).persist()
    for y in (x, pickle.loads(pickle.dumps(da.from_array(x.compute(), 7))), *dask.persist(x * 1)):
        twice, once = dask.compute(y.map_blocks(doubled), y.map_blocks(lambda chunk: chunk.toarray()))
        np.testing.assert_array_equal(twice.toarray(), 2 * counts())
        np.testing.assert_array_equal(once, counts())
    whole = x.map_blocks(lambda rows: rows.count_nonzero() + np.zeros(rows.shape[0]), drop_axis=1, meta=np.empty(0))
    assert whole.compute()[0] == np.count_nonzero(counts()[:5])
    assert not fallbacks


def test_a_function_may_change_chunks_whose_index_a_stored_array_shares():
    def reversed_columns(chunk):
        chunk.indices[:] = COLUMNS - 1 - chunk.indices
        return chunk

    x = da.from_array(scipy.sparse.csr_array(counts()), (5, -1))
    np.testing.assert_array_equal((x * 2).map_blocks(reversed_columns).compute().toarray(), 2 * counts()[:, ::-1])
    np.testing.assert_array_equal(x.compute().toarray(), counts())


def test_a_persisted_array_shows_its_kind_and_its_graph_gives_its_chunks():
    x = (da.from_array(scipy.sparse.csr_array(counts()), (5, 4)) * 2).persist()
    np.testing.assert_array_equal(x.dask[x.name, 1, 2].toarray(), 2 * counts()[5:10, 8:])
    assert "csr_array" in repr(x) and "csr_array" in x._repr_html_()


def test_chunks_of_the_package_sparse_pass_between_block_functions(fallbacks):
    sparse, values = pytest.importorskip("sparse"), counts(shape=(4, 5, 3))
    x = da.from_array(values, 2).map_blocks(sparse.COO.from_numpy)
    whole, dense = xp.compute(x, x.map_blocks(lambda chunk: chunk.todense()))
    np.testing.assert_array_equal(whole.todense(), values)
    np.testing.assert_array_equal(dense, values)
    assert not fallbacks


def test_a_long_chain_is_computed():
    x = da.from_array(scipy.sparse.csr_array(counts()), (5, -1))
    for _ in range(60):
        x = x + x
    np.testing.assert_array_equal(x.sum(axis=0).compute(), 2.0**60 * counts().sum(axis=0))


def test_a_ufunc_writes_to_a_sparse_array(fallbacks):
    x = da.from_array(scipy.sparse.csr_array(counts()), (5, -1))
    assert np.log1p(x, out=x) is x
    np.testing.assert_array_equal(x.compute().toarray(), np.log1p(counts()))
    assert not fallbacks


@pytest.mark.parametrize("chunks", [(5, -1), (1, 4)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_users_reduction_takes_sparse_chunks(chunks, axis, fallbacks):
    def total(chunk, axis, keepdims):
        sums = chunk.sum(axis=axis[0])
        return np.expand_dims(sums, axis) if keepdims else sums

    x = da.from_array(scipy.sparse.csr_array(counts()), chunks)
    got = da.reduction(x, total, total, axis=axis, dtype=float, meta=np.empty(0))
    np.testing.assert_array_equal(got.compute(), counts().sum(axis))
    assert not fallbacks


def test_a_users_total_may_keep_an_axis():
    def total(chunk, axis, keepdims):
        return np.atleast_1d(chunk.sum())

    by_row = da.from_array(scipy.sparse.csr_array(counts()), (5, -1)).sum(axis=1)
    result = da.reduction(by_row, total, total, dtype=float).compute()
    assert result.shape == () and result == counts().sum()


def test_data_frames_pass_between_block_functions(fallbacks):
    frames = da.from_array(counts(), (5, -1)).map_blocks(pd.DataFrame, meta=pd.DataFrame(np.empty((0, 0))))
    np.testing.assert_array_equal(frames.compute().to_numpy(), counts())
    values = frames.map_blocks(lambda frame: frame.add(1).to_numpy(), meta=np.empty((0, 0)))
    np.testing.assert_array_equal(values.compute(), counts() + 1)
    assert not fallbacks


def test_what_has_no_rule_falls_back_or_names_the_kind(fallbacks):
    x = da.from_array(scipy.sparse.csr_array(counts()), (5, -1))
    np.testing.assert_array_equal(x[::-1].compute().toarray(), counts()[::-1])
    assert len(fallbacks) == 1
    for dense_only in (np.asarray, xp.sort, lambda x: xp.add(x, 1)):
        with pytest.raises(xp.DTypeError, match="csr_array"):
            dense_only(x)
    with pytest.raises(xp.ShapeError):
        x @ BY_ROW
    with pytest.raises(xp.ShapeError, match="was declared"):
        x.map_blocks(lambda chunk: chunk[:, :2], meta=EMPTY).sum(axis=1).compute()


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.parametrize(
    "move", [lambda x: x[::-1], lambda x: x[[5, 0, 3]], lambda x: np.concatenate([x, x]), lambda x: x.rechunk(2)]
)
def test_the_rules_hold_after_a_fallback(kind, move, fallbacks):
    values = counts(shape=(6, 6))
    x, want = move(da.from_array(kind(values), 3)), move(da.from_array(values, 3)).compute()
    assert len(fallbacks) == 1
    for squares in (x**2, x * x):
        np.testing.assert_array_equal(squares.compute().toarray(), want**2)
    np.testing.assert_allclose(x.var(axis=0).compute(), want.var(axis=0))
    np.testing.assert_array_equal((x @ BY_ROW[:6]).compute(), want @ BY_ROW[:6])
    assert len(fallbacks) == 1


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_what_dask_array_would_fail_at_names_the_kind(kind):
    x = da.from_array(kind(counts(shape=(6, 6))), 3)
    calls = [da.tril, da.ravel, da.argmax, da.nansum, da.prod, da.unique, da.linalg.norm, np.sort, lambda x: x + 1]
    calls += [lambda x: x.clip(1, 2), lambda x: da.where(x > 0, x, 1), lambda x: da.topk(x, 2)]
    for array in x, x.rechunk(2):
        for call in calls:
            with pytest.raises(xp.DTypeError, match=f"{kind.__name__}.*toarray"):
                call(array)
    assert x[1, 2].compute() == counts(shape=(6, 6))[1, 2]


def test_a_fallback_multiplies_the_elements_of_matrices():
    values = np.arange(1.0, 37).reshape(6, 6)
    x = da.from_array(scipy.sparse.csr_matrix(values), 3)
    rows = x[x.sum(axis=1) > 0]
    for squares in (rows**2, rows * rows, x * da.from_array(scipy.sparse.csr_matrix(values), 2)):
        np.testing.assert_array_equal(squares.compute().toarray(), values**2)


def test_an_unedited_program_may_misdeclare_what_it_makes_of_sparse_chunks(monkeypatch, fallbacks):
    monkeypatch.setattr("lazyops.interop.acceleration._accelerated", True)
    x = da.from_array(scipy.sparse.csr_array(counts()), (5, -1))
    narrow = x.map_blocks(lambda chunk: chunk[:, :2], meta=EMPTY) * 2
    np.testing.assert_array_equal(narrow.compute().toarray(), 2 * counts()[:, :2])
    still_sparse = x.map_blocks(lambda chunk: chunk, meta=np.empty((0, 0)))
    np.testing.assert_array_equal(still_sparse.compute().toarray(), counts())
    assert fallbacks


@pytest.fixture(params=["zarr", "hdf5"])
def group(request, tmp_path):
    if request.param == "zarr":
        yield zarr.create_group(tmp_path / "x.zarr")
    else:
        with h5py.File(tmp_path / "x.h5", "w") as file:
            yield file.create_group("X")


def save(group, matrix):
    group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": list(matrix.shape)})
    create = group.create_array if isinstance(group, zarr.Group) else group.create_dataset
    for name in ("data", "indices", "indptr"):
        create(name, data=getattr(matrix, name), chunks=(7,))


@pytest.mark.parametrize(("layout", "chunks"), [("csr", (5, -1)), ("csr", "auto"), ("csc", (-1, 4))])
def test_anndatas_layout_is_read(group, layout, chunks):
    values = counts()
    values[5:10] = 0
    save(group, scipy.sparse.csr_array(values).asformat(layout))
    x = da.from_array(group, chunks)
    whole, product = xp.compute(x, x @ BY_COLUMN)
    assert whole.format == layout
    np.testing.assert_array_equal(whole.toarray(), values)
    np.testing.assert_allclose(product, values @ BY_COLUMN)
    if layout == "csr":
        np.testing.assert_array_equal(x[11:17].compute().toarray(), values[11:17])


def test_a_damaged_index_is_refused(group):
    matrix = scipy.sparse.csr_array(counts())
    matrix.indices[3] = COLUMNS
    save(group, matrix)
    with pytest.raises(xp.StorageError, match="damaged"):
        da.from_array(group, (5, -1)).sum(axis=0).compute()


@pytest.mark.parametrize("library", [xp, da])
def test_a_coo_operand_works_in_products(library, fallbacks):
    sparse, xr = pytest.importorskip("sparse"), pytest.importorskip("xarray")
    values, weights = counts(1, (4, ROWS, COLUMNS)), counts()
    x, coo = library.from_array(values, (2, 7, 4)), sparse.COO.from_numpy(weights)
    for formula in (
        lambda x, w: np.tensordot(x, w, (1, 0)),
        lambda x, w: np.einsum("...ij,ik,lj->lk...", x, w, w),
        lambda x, w: xr.dot(xr.DataArray(x, dims=list("tij")), xr.DataArray(w, dims=list("ik")), dim="i").data,
    ):
        np.testing.assert_allclose(formula(x, coo).compute(), formula(values, weights))
    assert not fallbacks


def test_einsum_takes_scipys_matrices():
    values, weights = counts(1, (4, ROWS)), counts()
    product = xp.einsum("ti,ik->kt", xp.from_array(values), scipy.sparse.csr_array(weights))
    np.testing.assert_allclose(product.compute(), (values @ weights).T)
    with pytest.raises(xp.ShapeError, match="sparse operand"):
        xp.einsum("ti,ik->tik", xp.from_array(values), scipy.sparse.csr_array(weights))
