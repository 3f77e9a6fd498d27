"""Every op and dtype, on both engines."""

import itertools
import math
import sys

import mpmath
import numpy as np
import pytest

from lazyops_scheduler.kernels import INEXACT, compiles, evaluate, kernel_for, segments
from lazyops_scheduler.kernels.interpreter import corrections
from lazyops_scheduler.kernels.interpreter.actions import Apply, Frame, Register
from lazyops_scheduler.kernels.interpreter.elementwise import names
from lazyops_scheduler.program import Instruction, Program
from tests.scheduler.kernels.tracing import ENGINES, assert_same_bits, compute, run

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
DTYPES = [np.dtype(code) for code in ["?", *INTEGERS, "f2", "f4", "f8", "c8", "c16"]]
BINARY = names(
    "add atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor copysign divide equal "
    "floor_divide greater greater_equal hypot less less_equal logaddexp logical_and logical_or logical_xor maximum "
    "minimum multiply nextafter not_equal pow remainder subtract"
)
EXACT = sorted(
    (BINARY - INEXACT)
    | names(
        "abs bitwise_invert ceil conj floor imag isfinite isinf isnan logical_not negative positive real reciprocal "
        "round sign signbit sqrt square trunc"
    )
)
inf, nan = math.inf, math.nan


@pytest.fixture(autouse=True)
def _quiet_oracle():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(autouse=True)
def _compile_even_short_runs(monkeypatch):
    monkeypatch.setattr(segments, "_FEWEST_OPS", 1)


def awkward(dtype):
    """Return the values of a dtype on which implementations go wrong."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, dtype.itemsize * 8
        numbers = [0, 1, 2, 3, 7, -1, -2, -7, bits - 1, bits, bits + 1, low, low + 1, high // 2 + 1, high - 1, high]
        return np.array([number for number in numbers if number >= low], dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1, -2.5, inf, -inf, nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    info = np.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 127.9, 128, 255.9, 256, 2.0**31, 2.0**32, 2.0**63, 2.0**64, inf]
    sizes = np.array([*sizes, info.max, info.tiny, info.smallest_subnormal]).astype(dtype)
    return np.concatenate([sizes, -sizes, np.array([nan], dtype)])


def pairs(first, second):
    return [grid.ravel() for grid in np.meshgrid(awkward(first), awkward(second))]


def apply_all(engine, operands, ops):
    """Run (op, result dtype) pairs in one program, which saves compilations."""
    instructions = [Instruction("input", (slot,), x.dtype) for slot, x in enumerate(operands)]
    for op, dtype in ops:
        instructions.append(Instruction(op, (0, 1) if op in BINARY else (0,), np.dtype(dtype)))
    program = Program(tuple(instructions), tuple(range(len(operands), len(instructions))))
    with np.errstate(all="raise"):
        return run(program, engine, operands)[0]


def numpy_result(op, x, y):
    """Return NumPy's result, amended where the standard or the project overrules it; None if it has none."""
    try:
        result = getattr(np, op)(*((x, y) if op in BINARY else (x,)))
    except TypeError:
        return None
    if result.dtype not in (x.dtype, x.real.dtype, np.bool_) or (op == "signbit" and x.dtype.kind != "f"):
        return None
    if op == "floor_divide" and x.dtype.kind == "f":
        return np.where(np.isinf(x) | np.isinf(y), x / y, result)
    if op == "nextafter" or (op in ("maximum", "minimum") and x.dtype in (np.float32, np.float64)):
        return np.where(x == y, y, result)
    if op == "reciprocal" and x.dtype.kind in "iu":
        return np.where(x == 0, 0, result)
    if op == "sign" and x.dtype.kind == "c":
        return np.where(np.isnan(x), complex(nan, nan), result)
    return result


def ulps(actual, expected, scale):
    return np.abs(actual.astype(np.float64) - expected) / np.spacing(np.abs(scale).astype(actual.dtype))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_ops_match_numpy_bit_for_bit(dtype, engine):
    x, y = pairs(dtype, dtype)
    expected = {op: result for op in EXACT if (result := numpy_result(op, x, y)) is not None}
    # With the compiled ops side by side, few segments need compiling.
    ops = sorted(
        expected, key=lambda op: compiles(Instruction(op, (), expected[op].dtype), [dtype] * (1 + (op in BINARY)))
    )
    for op, actual in zip(ops, apply_all(engine, [x, y], [(op, expected[op].dtype) for op in ops]), strict=True):
        assert_same_bits(actual, expected[op], op)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_match_numpy_and_saturate_where_it_is_undefined(source, engine):
    x = np.tile(awkward(source), 9)
    targets = sorted(DTYPES, key=lambda dtype: dtype == np.float16)
    for target, actual in zip(targets, apply_all(engine, [x], [("astype", dtype) for dtype in targets]), strict=True):
        values = x if target.kind in "bc" else x.real
        if source.kind in "fc" and target.kind in "iu":
            low, high = np.iinfo(target).min, np.iinfo(target).max
            values = np.array([0 if v != v else int(min(max(v, low), high)) for v in values.tolist()], target)
        assert_same_bits(actual, values.astype(target), str(target))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtypes", [("i8", "u8"), ("u8", "i8")])
def test_signed_and_unsigned_compare_exactly(dtypes, engine):
    x, y = pairs(*dtypes)
    ops = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    for op, actual in zip(ops, apply_all(engine, [x, y], [(op, bool) for op in ops]), strict=True):
        assert_same_bits(actual, getattr(np, op)(x.astype(object), y.astype(object)), op)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_transcendentals_keep_special_values_and_are_within_four_ulp(dtype, engine):
    rng = np.random.default_rng(0)
    drawn = [rng.uniform(-1, 1, 400) * rng.choice([1e-8, 1, 1, 4, 30, 700, 1e9], 400) for _ in range(2)]
    x, y = (np.concatenate(both).astype(dtype) for both in zip(pairs(dtype, dtype), drawn, strict=True))
    ops = sorted(INEXACT)
    for op, actual in zip(ops, apply_all(engine, [x, y], [(op, dtype) for op in ops]), strict=True):
        if op in ("erf", "erfc"):
            with mpmath.workprec(80):
                values, places = np.unique(np.clip(x, -40, 40), return_inverse=True)
                exact = np.array([float(getattr(mpmath, op)(float(value))) for value in values])[places]
            exact = np.where((x == 0) & (op == "erf"), x, exact)
        elif op == "logaddexp":  # The formula magnifies the rounding of x - y, so both engines are held to NumPy's.
            exact = np.logaddexp(x, y)
        else:
            operands = (x, y) if op in BINARY else (x,)
            exact = getattr(np, op)(*(operand.astype(np.longdouble) for operand in operands))
            exact = np.where(np.isinf(x), getattr(np, op)(*operands), exact)  # glibc's powl(-inf, -2**63) is wrong
        rounded = exact.astype(dtype)
        special = ~np.isfinite(rounded) | (rounded == 0)
        assert_same_bits(actual[special], rounded[special], op)
        # The last addition of logaddexp can cancel, so its error is that of the larger term.
        scale = np.maximum(np.abs(exact), np.abs(np.maximum(x, y))) if op == "logaddexp" else exact
        assert ulps(actual, exact, scale)[~special].max() <= 4, op


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_a_result_does_not_depend_on_position_layout_or_neighbours(dtype, engine):
    rng = np.random.default_rng(1)
    x, y = (rng.uniform(-2, 2, 37) * rng.choice([1, 1, 1, 1e3, 1e22], 37) for _ in range(2))
    y[:5] = 2, 0.5, -1, 1, 3
    if dtype == "c16":
        x, y, ops = x + 1j * y, y - 1j * x, ["multiply", "divide", "square", "exp", "pow", "expm1", "sqrt"]
    else:
        ops = sorted(INEXACT)
    x, y, ops = x.astype(dtype), y.astype(dtype), [(op, dtype) for op in ops]
    whole = apply_all(engine, [x, y], ops)
    flipped = apply_all(engine, [x[::-1], y[::-1]], ops)
    table = apply_all(engine, [x[None, :], y[:, None]], ops)
    single = [apply_all(engine, [x[i, ...], y[i, ...]], ops) for i in range(len(x))]
    for place, (op, _) in enumerate(ops):
        assert_same_bits(flipped[place][::-1], whole[place], op)
        assert_same_bits(np.diagonal(table[place]), whole[place], op)
        assert_same_bits(np.stack([results[place] for results in single]), whole[place], op)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("exponent", [2.0, 0.5, -1.0, 1.0])
def test_simple_powers_match_numpy_bit_for_bit(exponent, engine):
    x = np.random.default_rng(2).uniform(0, 10, 1000)
    (actual,) = apply_all(engine, [x, np.full_like(x, exponent)], [("pow", "f8")])
    assert_same_bits(actual, x**exponent)


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        ("floor_divide", (inf, 2.0), inf),
        ("floor_divide", (1.0, -inf), -0.0),
        ("pow", (-inf, 0.5), inf),
        ("pow", (-0.0, 0.5), 0.0),
        ("expm1", (complex(inf, 0),), complex(inf, 0)),
        ("expm1", (complex(-0.0, 0),), 0j),
        ("expm1", (complex(nan, 0),), complex(nan, 0)),
        ("expm1", (complex(-inf, 2),), complex(-1, 0)),
        ("tanh", (complex(inf, 2),), complex(1, 0)),
        ("tanh", (complex(0, inf),), complex(0, nan)),
        ("sign", (complex(inf, nan),), complex(nan, nan)),
        ("log1p", (complex(1e-30, 1e-30),), complex(1e-30, 1e-30)),
    ],
)
def test_the_standard_overrules_numpy(op, operands, expected):
    assert_same_bits(evaluate(op, [np.array(x) for x in operands], type(expected)), np.array(expected))


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_compiled_integer_division_is_exact_on_both_sides_of_32_bits(dtype):
    rng = np.random.default_rng(3)
    edges = np.array([-(2**31) - 1, -(2**31), 2**31 - 1, 2**31, -1, 1, 3]).repeat(32)
    x, y = (
        np.concatenate([grid.ravel(), rng.integers(-(2**31), 2**31, 999) >> rng.integers(32, size=999)]).astype(dtype)
        for grid in np.meshgrid(edges, edges)
    )
    assert_same_bits(apply_all("llvm", [x, y], [("floor_divide", dtype)])[0], x // y)
    assert_same_bits(apply_all("llvm", [x, y], [("remainder", dtype)])[0], x % y)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_compiled_float_division_is_exact_for_quotients_of_every_size(dtype):
    rng = np.random.default_rng(4)
    digits = np.finfo(dtype).nmant + 1
    # In rising order, so that the large quotients, which go to the C library, take no small ones with them.
    quotients = np.round(2 ** np.sort(rng.uniform(-2, digits + 4, 20_000)))
    y = (rng.uniform(-1, 1, 20_000) * rng.choice([1, 1e-9, 1e9, np.finfo(dtype).tiny], 20_000)).astype(dtype)
    multiples = (quotients * y * rng.choice([-1, 1], 20_000)).astype(dtype)
    for x in (multiples, np.nextafter(multiples, 0), np.nextafter(multiples, inf), multiples + y / 3):
        quotient, remainder = apply_all("llvm", [x, y], [("floor_divide", dtype), ("remainder", dtype)])
        assert_same_bits(quotient, x // y)
        assert_same_bits(remainder, x % y)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_compiled_float_division_keeps_special_values_among_ordinary_neighbours(dtype):
    x, y = (np.repeat(each, 64) for each in pairs(dtype, dtype))
    ops = ["floor_divide", "remainder"]
    for op, actual in zip(ops, apply_all("llvm", [x, y], [(op, dtype) for op in ops]), strict=True):
        assert_same_bits(actual, numpy_result(op, x, y), op)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_compiled_integer_powers_wrap_as_numpys_do(dtype):
    x, y = pairs(dtype, dtype)
    x, y = x[y >= 0], y[y >= 0]
    assert_same_bits(apply_all("llvm", [x, y], [("pow", dtype)])[0], x**y)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("place", [0, 70, 98])
def test_negative_integer_power_raises_wherever_it_is(place, engine):
    x, y = np.arange(99) - 50, np.full(99, 5)
    # The lanes past the end of the arrays hold ones, which give a negative exponent that must not count.
    assert_same_bits(compute(lambda x, y: x ** (y - 2), engine, x, y), x**3)
    y[place] = 1
    for exponents in (y, y[place : place + 1]):
        with pytest.raises(ValueError, match="negative integer powers"):
            compute(lambda x, y: x ** (y - 2), engine, x, exponents)


@pytest.mark.parametrize("dtype", [*INTEGERS, "f4", "f8"])
def test_every_exact_op_of_real_numbers_compiles(dtype):
    x = awkward(dtype)
    results = {op: numpy_result(op, x, x) for op in EXACT}
    instructions = [Instruction(op, (), result.dtype) for op, result in results.items() if result is not None]
    if x.dtype.kind != "f":
        instructions.append(Instruction("pow", (), x.dtype))
    assert [instruction.op for instruction in instructions if not compiles(instruction, [x.dtype])] == []


@pytest.mark.parametrize("engine", ENGINES)
def test_dates_strings_and_objects_go_through_numpy(engine):
    days = np.array(["2020-01-01", "NaT", "2021-03-04"], "M8[D]")
    hours = np.array([1, 2, 30], "m8[h]")
    words, objects = np.array(["a", "bc", ""]), np.array([1, 2.5, 2**70], object)
    for op, x, y in [
        ("add", days, hours),
        ("less", days, days[::-1]),
        ("add", words, words),
        ("pow", objects[:2], objects[:2]),
    ]:
        expected = getattr(np, op)(x, y)
        assert_same_bits(apply_all(engine, [x, y], [(op, expected.dtype)])[0], expected)
    assert evaluate("add", [objects[2, ...], objects[0, ...]], object)[()] == 2**70 + 1


def test_erf_needs_no_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    erf = corrections._error_function.__wrapped__("erf")
    assert erf(np.array([0.5, -inf], "f4")).tolist() == [math.erf(0.5), -1]


STRIDED = {
    "column": lambda table: table.reshape(-1, 2)[:, :1],
    "every other": lambda table: table[:, ::2],
    "backwards": lambda table: table[:, ::-1],
    "transposed": lambda table: table.T,
    "part of each row": lambda table: table[:, :100],
}


@pytest.mark.parametrize("layout", STRIDED)
def test_inner_loop_of_a_ufunc_is_never_given_a_strided_output(layout):
    def negate(x, out):
        loops = np.nditer([x, out], ["external_loop"], [["readonly"], ["writeonly"]])
        assert all(row.strides == (out.itemsize,) for _, row in loops)
        out[...] = -x

    out = STRIDED[layout](np.zeros((70, 160)))
    x = np.arange(float(out.size)).reshape(out.shape)
    frame = Frame((), (), out.size)
    frame.resize(out.shape, out.size)
    frame.values.update({0: x, 1: out})
    Apply(negate, (0,), Register(1, out.dtype, is_output=True)).run(frame)
    assert_same_bits(out, -x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("layout", STRIDED)
def test_every_element_of_a_strided_output_is_written(layout, dtype):
    for op in ("isnan", "isinf", "isfinite", "signbit", "negative"):
        result = np.dtype(dtype if op == "negative" else bool)
        program = Program((Instruction("input", (0,), np.dtype(dtype)), Instruction(op, (0,), result)), (1,))
        for stale in (0, 1):
            out = STRIDED[layout](np.full((70, 160), stale, result))
            x = np.resize(awkward(dtype), out.shape)
            kernel_for(program, "interpreter")(out.shape, [x], (), [out])
            assert_same_bits(out, getattr(np, op)(x), op)
