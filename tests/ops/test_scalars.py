import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import lazyops as xp
from tests.oracle import Watched, assert_eq

A = np.array([[1, 2, 4], [8, 3, 5]], np.float32)


def read(value, dtype):
    return xp.scalar_op("add", xp.zeros((), dtype=dtype), value)


@pytest.mark.parametrize(
    "value",
    [2.5, np.float64(2.5), "2.5", [2.5], np.full((1, 1, 1), 2.5), Decimal("2.5"), Fraction(5, 2), 2.5 + 0j],
    ids=repr,
)
def test_the_scalar_is_cast_to_the_dtype_of_x_which_keeps_its_shape(value):
    assert_eq(xp.scalar_op("multiply", xp.from_array(A, chunks=2), value), A * 2.5)
    assert_eq(xp.scalar_op(xp.get_op("multiply").bind(value), A), A * 2.5)


def test_a_scalar_that_is_passed_overrides_a_bound_one():
    assert_eq(xp.scalar_op(xp.get_op("add").bind(1), A, 0), A)


def test_a_lazy_scalar_stays_lazy():
    source = Watched(np.array([1.0, 4.0]))
    result = xp.scalar_op("subtract", A, xp.mean(xp.from_array(source))[None, None, None])
    assert not source.reads
    assert_eq(result, A - 2.5)


def test_a_scalar_may_be_a_dimension_or_have_a_length_that_depends_on_data():
    n, x = xp.symbol("n"), xp.asarray(A)
    assert_eq(xp.bind(xp.scalar_op("divide", A, 2 * n), {n: 2}), A / 4)
    assert_eq(xp.scalar_op("divide", x, x[x > 5]), A / 8)
    with pytest.raises(xp.ShapeError, match=re.escape("one element, not shape (2,)")):
        xp.scalar_op("divide", x, x[x > 4]).compute()


@pytest.mark.parametrize("name", ["subtract", "divide", "pow", "remainder"])
def test_reversed_forms_swap_the_operands(name):
    assert_eq(xp.scalar_op("r" + name, A, 7), getattr(np, name)(7, A), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "dtype", "value"),
    [
        (" 25e-1 ", "float64", 2.5),
        ("\t+.5\r\n", "float32", 0.5),
        ("2.", "float16", 2),
        ("2.0", "int8", 2),
        ("1E+03", "uint16", 1000),
        ("007", "int32", 7),
        ("9007199254740993.0", "int64", 2**53 + 1),
        ("18446744073709551615", "uint64", 2**64 - 1),
        ("-inf", "float32", -np.inf),
        ("Infinity", "float64", np.inf),
        ("\N{MINUS SIGN}\N{INFINITY}", "float64", -np.inf),
        ("NaN", "float64", np.nan),
        ("\N{MINUS SIGN}3\N{NO-BREAK SPACE}", "int8", -3),
        ("\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH DIGIT TWO}", "int8", 12),
        ("1_000", "int16", 1000),
        ("1\N{NARROW NO-BREAK SPACE}000", "int16", 1000),
        ("1'000", "int16", 1000),
        ("1,234.5", "float64", 1234.5),
        ("-1,234,567", "int32", -1234567),
        ("1 - 2.5j", "complex64", 1 - 2.5j),
        ("(1+2j)", "complex128", 1 + 2j),
        ("TRUE", "bool", True),
    ],
)
def test_text_is_read_as_people_type_it(text, dtype, value):
    assert_eq(read(text, dtype), np.array(value, dtype))


def test_text_keeps_the_sign_of_zero():
    assert_eq(xp.scalar_op("multiply", A, "-0"), A * -0.0)


@pytest.mark.parametrize("text", ["", "two", "1.2.3", "1 2", "50%", "$5", "(5)", "1/2", "0x10", "2²", "1__0", "snan"])
def test_text_that_is_no_number_is_named(text):
    with pytest.raises(ValueError, match=re.escape(f"add: {text!r} is not a number")):
        read(text, "float64")


@pytest.mark.parametrize("text", ["1,5", "1,234", "-0,5", ",5", "1.234,5", "1 234,5", "1,5e3", "0,123,456"])
def test_an_ambiguous_comma_is_named(text):
    with pytest.raises(ValueError, match=re.escape(f"{text!r} is ambiguous")):
        xp.get_op("add").bind(text)


@pytest.mark.parametrize("value", [[1, 2], np.ones(2), xp.ones((1, 2)), np.ones(0)], ids=repr)
def test_more_or_less_than_one_element_is_refused(value):
    with pytest.raises(xp.ShapeError, match=r"one element, not .*[02]"):
        read(value, "float64")


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2.5, "int32"),
        ("2.5", "int32"),
        (300, "uint8"),
        ("-1", "uint64"),
        (2.0**63, "int64"),
        ("1e999999999", "int64"),
        ("nan", "int8"),
        ("-inf", "int8"),
        (2, "bool"),
        (1e5, "float16"),
        ("1e400", "float64"),
        (10**400, "float64"),
        (1e300j, "complex64"),
        (1j, "float64"),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_a_value_that_the_dtype_cannot_hold_is_named(value, dtype):
    with pytest.raises(xp.DTypeError, match=re.escape(f"add: {dtype} cannot hold {value!r}")):
        read(value, dtype)


@pytest.mark.parametrize(("value", "dtype"), [(2.5, "int32"), (300, "uint8"), (1e300, "float32")])
def test_a_lazy_value_that_the_dtype_cannot_hold_is_named_when_it_is_computed(value, dtype):
    result = read(xp.from_array(np.array([value])), dtype)
    with pytest.raises(xp.DTypeError, match=re.escape(f"{dtype} cannot hold {value!r}")):
        result.compute()


def test_a_missing_scalar_and_an_op_that_takes_none_are_refused():
    with pytest.raises(TypeError, match="add needs a scalar"):
        xp.scalar_op("add", A)
    with pytest.raises(TypeError, match=re.escape("exp(x) does not take one scalar")):
        xp.scalar_op("exp", A, 1)
    with pytest.raises(TypeError, match="room for 1"):
        xp.get_op("add").bind(1, 2)
    with pytest.raises(xp.DTypeError, match="not b'1'"):
        xp.scalar_op("add", A, b"1")
