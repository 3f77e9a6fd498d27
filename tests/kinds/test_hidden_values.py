"""No call lets the values under a mask reach its result: it honours the mask, or refuses and names a way out."""

import inspect
import operator
import traceback

import numpy as np
import pytest

import lazyops as xp
import lazyops.da as da
from lazyops.interop.numpy.functions import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore")
VALUES = np.random.default_rng(1).integers(1, 6, (4, 4)).astype(float)
MASK = np.eye(4, dtype=bool) | (VALUES == 5)
FORMS = [
    lambda f, x: f(x, axis=0),
    lambda f, x: f(x, 2, axis=0),
    lambda f, x: f(x, 0.5, axis=0),
    lambda f, x: f(x),
    lambda f, x: f(x, 1),
    lambda f, x: f(x, x),
    lambda f, x: f(x[0], x[2]),
    lambda f, x: f(x[0].astype(int)),
    lambda f, x: f("ij,jk", x, x),
    lambda f, x: f(np.sum, 0, x),
    lambda f, x: f(np.sum, x, {0: 2}),
    lambda f, x: f(x, 0, 1),
]
NOT_OF_VALUES = """
    arange as_gufunc compute empty empty_like eye from_npy_stack from_zarr fromfunction frompyfunc full indices linspace
    ones store to_hdf5 to_npy_stack to_zarr tri zeros
"""
AS_IN_NUMPY = "broadcast_shapes compress from_dlpack where"
"""NumPy's go by the values of a condition, or convert their argument without asking it."""
STRICTER_IN_DASK_ARRAY = ("append", "dstack", "from_array", "hstack", "insert", "take", "vstack")
"""These fall back, and dask.array does not take the form of call that is tried here, masked or not."""


def functions():
    found = {"@": operator.matmul, "add.reduce": np.add.reduce, "vecdot": np.vecdot}
    found |= {function.__name__: function for function in FUNCTIONS}
    for module in da, da.linalg, da.fft, da.stats:
        found |= {name: getattr(module, name) for name in module.__all__}
    for name in f"{NOT_OF_VALUES} {AS_IN_NUMPY}".split():
        found.pop(name, None)
    return {name: f for name, f in found.items() if callable(f) and not (inspect.isclass(f) or is_elementwise(f))}


def is_elementwise(function):
    return isinstance(function, np.ufunc) and not function.signature


def visible(result):
    if isinstance(result, tuple | list):
        return list(map(visible, result))
    value = result.compute(scheduler="sync") if hasattr(result, "compute") else result
    return repr(np.ma.asarray(value).tolist())


def first_form_that_works(function):
    for form in FORMS:
        try:
            visible(form(function, da.from_array(VALUES, 2)))
        except Exception:
            continue
        return form
    return None


@pytest.mark.parametrize("in_graph", [False, True])
def test_every_function_honours_the_mask_or_refuses(in_graph):
    arrays = [da.from_array(np.ma.array(np.where(MASK, hidden, VALUES), mask=MASK), 2) for hidden in (0, 7)]
    arrays = [da.Array(x.to_dask_array()) for x in arrays] if in_graph else arrays
    honoured, refused, wrong = [], [], []
    for name, function in functions().items():
        if (form := first_form_that_works(function)) is not None:
            try:
                one, other = (visible(form(function, x)) for x in arrays)
                (honoured if one == other else wrong).append(name)
            except xp.DTypeError as error:
                text = "".join(traceback.format_exception_only(error))
                (refused if "masked" in text and "filled" in text else wrong).append(name)
            except (TypeError, ValueError, AttributeError, NotImplementedError):
                if name not in STRICTER_IN_DASK_ARRAY:
                    wrong.append(name)
    assert not wrong
    assert {"topk", "einsum", "sliding_window_view", "median", "sort", "@"} <= set(honoured) and len(honoured) > 80
    assert {"argtopk", "apply_along_axis", "histogram", "fft", "quantile"} <= set(refused)


def test_a_function_that_knows_no_masks_takes_arrays_with_nothing_masked():
    x, edges = da.from_array(np.ma.array(VALUES), 2), np.ma.array([0, 3, 9])
    for array in x, da.Array(x.to_dask_array()):
        np.testing.assert_array_equal(da.histogram(array, edges)[0].compute(), np.histogram(VALUES, edges)[0])
    with pytest.raises(xp.DTypeError, match="goes to isin, where there is no mask"):
        da.isin(da.ones(3), np.ma.masked_equal([1, 2], 1))


def test_where_sees_the_values_as_numpys_does():
    masked = np.ma.array(VALUES, mask=MASK)
    x = da.from_array(masked, 2)
    np.testing.assert_array_equal(da.where(x > 2, x, 0).compute(), np.where(masked > 2, masked, 0), strict=True)
