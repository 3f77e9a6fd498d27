import copy
import pickle

import numpy as np
import pytest

import lazyops as xp
from lazyops.ops import catalog
from tests.oracle import assert_eq

A = np.linspace(-2, 3, 12).reshape(3, 4)


@pytest.fixture(autouse=True)
def _own_table(monkeypatch):
    monkeypatch.setattr(catalog, "_REGISTERED", {})


def softsign():
    return xp.register_op("softsign", lambda x: x / (1 + xp.abs(x)), doc="Squash.")


def test_a_registered_op_is_a_row_whose_number_depends_only_on_its_name():
    xp.register_op("earlier", xp.exp)
    row = softsign()
    assert xp.list_ops()[-1] is xp.get_op("softsign") is xp.get_op(row.number) is row
    assert (row.number, row.arity, row.doc) == (561768816978835, 1, "Squash.")


def test_it_fuses_with_its_neighbours():
    result = xp.transform(softsign(), xp.from_array(A, chunks=2) * 2) + 1
    assert len(xp.explain(result).stages) == 1
    assert_eq(result, A * 2 / (1 + abs(A * 2)) + 1)


def test_it_runs_in_processes_that_never_registered_it():
    softsign()
    assert_eq(xp.transform("softsign", xp.from_array(A, chunks=2)), A / (1 + abs(A)), scheduler="processes")


def test_its_forward_function_is_differentiated():
    row = softsign()
    assert_eq(xp.grad(lambda x: xp.sum(xp.transform(row, x)))(A), 1 / (1 + abs(A)) ** 2, rtol=1e-14)


def test_its_own_gradient_is_used_and_nests():
    row = xp.register_op(
        "snap", lambda x: xp.astype(xp.astype(x, "int64"), x.dtype), gradient=lambda g, x: (g * x * x,)
    )
    first = xp.grad(lambda x: xp.transform(row, x))
    assert (float(xp.transform(row, 2.5)), float(first(2.5)), float(xp.grad(first)(2.5))) == (2, 6.25, 5)


def test_an_op_of_two_arrays_broadcasts_and_so_does_its_gradient():
    row = xp.register_op("times", lambda a, b: a * b, gradient=lambda g, a, b: (g * b, g * a))
    assert_eq(xp.scalar_op(row.bind("2"), A), A * 2)
    for other, expected in ((A[0], A.sum(0)), (2.0, A.sum())):
        assert_eq(xp.grad(lambda b: xp.sum(xp.apply_op(row, A, b)))(other), expected, rtol=1e-14)


def test_arguments_with_defaults_are_parameters():
    row = xp.register_op("shifted", lambda x, by=1.0: x + by)
    assert row.signature == "shifted(x, by=1.0)"
    assert_eq(xp.transform(row, A), A + 1)
    assert_eq(xp.transform(row, A, "3"), A + 3)


def test_its_rows_can_be_copied_hashed_and_pickled():
    row = xp.register_op("times", lambda a, b: a * b, gradient=lambda g, a, b: (g * b, None)).bind(3)
    for clone in (copy.copy(row), copy.deepcopy(row), pickle.loads(pickle.dumps(row))):
        assert {clone, row} == {row}
        assert_eq(pickle.loads(pickle.dumps(xp.transform(clone, A))), A * 3)


def test_a_name_is_redefined_only_on_request():
    first = softsign()
    with pytest.raises(ValueError, match="'softsign' is already registered"):
        softsign()
    with pytest.raises(ValueError, match="'exp' is already a built-in"):
        xp.register_op("exp", xp.exp, replace=True)
    assert xp.register_op("softsign", xp.negative, replace=True) != first
    assert_eq(xp.transform("softsign", A), -A)


@pytest.mark.parametrize(
    ("forward", "error", "message"),
    [
        (xp.sum, xp.ShapeError, "must keep shape"),
        (xp.isnan, xp.DTypeError, "would turn float64 into bool"),
        (lambda x: A, xp.DTypeError, "not ndarray"),
    ],
)
def test_a_forward_function_that_breaks_the_guarantee_is_refused(forward, error, message):
    with pytest.raises(error, match=f"broken.*{message}"):
        xp.transform(xp.register_op("broken", forward), A)


@pytest.mark.parametrize(
    ("gradient", "message"),
    [
        (lambda g, x: g, "must return a tuple"),
        (lambda g, x: (g, g), "2 arrays for 1 inputs"),
        (lambda g, x: (g.T,), "cannot broadcast"),
        (lambda g, x: (None,), "has no gradient"),
    ],
)
def test_a_gradient_that_is_malformed_or_absent_raises_by_name(gradient, message):
    row = xp.register_op("broken", xp.exp, gradient=gradient)
    with pytest.raises(xp.LazyopsError, match=f"broken.*{message}"):
        xp.grad(lambda x: xp.sum(xp.transform(row, x)))(A)


def test_a_captured_argument_does_not_get_a_silent_zero():
    def loss(w):
        return xp.sum(xp.transform(xp.register_op("weigh", lambda x: x * w, gradient=lambda g, x: (g * w,)), A))

    with pytest.raises(xp.GradientError, match=r"weigh.*captures"):
        xp.grad(loss)(2.0)
