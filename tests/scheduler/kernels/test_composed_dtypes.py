"""float16, complex numbers, times and short strings are compiled, and keep the interpreter's bits."""

import itertools

import numpy as np
import pytest

from lazyops_scheduler.kernels import compiles, evaluate, kernel_for
from lazyops_scheduler.kernels.llvm import formulas, jit, support
from lazyops_scheduler.kernels.llvm.composed import ComposedKernel
from lazyops_scheduler.kernels.reducers import plain
from lazyops_scheduler.program import Instruction, Program
from tests.scheduler.kernels.tracing import assert_same_bits, compute, run, trace

EVERY_HALF = np.arange(2**16, dtype="u2").view("f2")
NAT, LONGEST = np.iinfo("i8").min, np.iinfo("i8").max


@pytest.fixture(autouse=True)
def _quiet_oracle():
    with np.errstate(all="ignore"):
        yield


def compiled(op, operands, dtype):
    dtypes = [x.dtype for x in operands]
    step = Instruction(op, tuple(range(len(operands))), np.dtype(dtype))
    assert compiles(step, dtypes), op
    program = Program((*(Instruction("input", (at,), own) for at, own in enumerate(dtypes)), step), (len(operands),))
    out = np.empty(operands[0].shape, dtype)
    ComposedKernel(program)(out.shape, operands, [], [out])
    return out


@pytest.mark.parametrize("op", ["add", "multiply", "divide", "remainder", "floor_divide", "maximum", "sqrt", "round"])
def test_every_float16_gives_numpys_bits(op):
    operands = [EVERY_HALF, np.random.default_rng(0).permutation(EVERY_HALF)][: 1 if op in ("sqrt", "round") else 2]
    assert_same_bits(compiled(op, operands, "f2"), evaluate(op, operands, "f2"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_casts_to_float16_round_once_on_each_side_of_every_tie(dtype):
    assert_same_bits(compiled("astype", [EVERY_HALF], dtype), EVERY_HALF.astype(dtype))
    ties = np.append((EVERY_HALF[1:].astype(dtype) + EVERY_HALF[:-1]) / 2, np.array([65520, 1e30], dtype))
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert_same_bits(compiled("astype", [x], "f2"), x.astype("f2"))


def test_a_chain_of_float16_is_rounded_at_each_step():
    assert_same_bits(compute(chain := lambda x: (x * 1.1 + 0.3) / x - x, "llvm", EVERY_HALF), chain(EVERY_HALF))
    actual, exact = compiled("exp", [EVERY_HALF], "f2"), np.exp(EVERY_HALF.astype("f8")).astype("f2")
    np.testing.assert_allclose(actual, exact, rtol=2**-10, atol=2**-24)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_arithmetic_gives_numpys_bits_at_every_scale_even_in_place(dtype):
    rng, span = np.random.default_rng(0), np.finfo(dtype).maxexp
    x, y = (rng.normal(size=(2, 20_002)) * 2.0 ** rng.choice([0, 0, 0, 9, span - 2, -span], (2, 20_002))).view("c16")
    x, y = x.astype(dtype), y.astype(dtype)
    for function in (lambda x, y: x * y, lambda x, y: x / y, lambda x, y: abs(x), lambda x, y: np.square(x) - y * 2j):
        assert_same_bits(compute(function, "llvm", x[::-1], y), compute(function, "interpreter", x[::-1], y))
    expected = x * y
    kernel_for(trace(lambda x, y: x * y, [x, y])[0], "llvm")(x.shape, [x, y], [], [x])
    assert_same_bits(x, expected)
    assert compiles(Instruction("add", (0, 1), x.dtype), [x.dtype] * 2)


def test_a_formula_that_rounds_otherwise_than_numpy_is_not_compiled(monkeypatch):
    z = np.dtype("c16")
    unfused = lambda a, b, c, d: (a * c - b * d, a * d + b * c)  # noqa: E731
    fused = support._formula_compiles("multiply", z, (z, z))
    monkeypatch.setitem(formulas._COMPLEX, "multiply", unfused)
    assert not (fused and support._formula_compiles("multiply", z, (z, z)))


@pytest.mark.parametrize("kinds", ["MM", "Mm", "mm"])
def test_times_keep_nat(kinds):
    counts = np.array(list(itertools.product([NAT, -(2**61), -7, 0, 1, 7, 2**61 + 1], repeat=2))).T
    x, y = (row.astype(f"{kind}8[ns]") for row, kind in zip(counts, kinds, strict=True))
    ops = {"MM": "subtract equal not_equal less greater_equal maximum minimum isnan isfinite", "Mm": "add subtract"}
    for op in ops.get(kinds, "add subtract divide abs negative less_equal greater").split():
        operands = [x, y][: getattr(np, op).nin]
        expected = getattr(np, op)(*operands)
        assert_same_bits(compiled(op, operands, expected.dtype), expected, op)
    assert not compiles(Instruction("subtract", (0, 1), np.dtype("m8[ns]")), [x.dtype, np.dtype("M8[Y]")])


@pytest.mark.parametrize("units", [("s", "D"), ("D", "s"), ("ns", "W"), ("h", "us")])
def test_times_change_their_unit_as_numpys_do(units):
    source, target = (np.dtype(f"M8[{unit}]") for unit in units)
    factor = int(max(np.timedelta64(1, a) / np.timedelta64(1, b) for a, b in (units, units[::-1])))
    edges = [0, 1, factor, LONGEST // factor, LONGEST - factor + 1, LONGEST - 1]
    for count in (NAT, *(sign * (edge + step) for edge in edges for sign in (1, -1) for step in (-1, 0, 1))):
        x, y = np.array([0, count]).astype(source), np.array([5, -5]).astype(target)
        for op, operands in (("astype", [x]), ("subtract", [x, y]), ("less", [y, x])):
            dtype = target if op == "astype" else getattr(np, op)(y, x[:1]).dtype
            try:
                expected = evaluate(op, operands, dtype)
            except OverflowError:
                with pytest.raises(OverflowError):
                    compiled(op, operands, dtype)
            else:
                assert_same_bits(compiled(op, operands, dtype), expected, (op, count))


@pytest.mark.parametrize("dtypes", [("U4", "U4"), ("U4", "U3"), ("U1", "U16"), ("S3", "S8"), ("S6", "S4")])
def test_strings_of_any_two_widths_are_compared_whole(dtypes):
    words = np.random.default_rng(0).choice(["", "a", "a ", "a\0b", "abc", "abcd", "abcde", "abcdf"], (2, 9, 70))
    x, y = words[0].astype(dtypes[0]), words[1].astype(dtypes[1])[::-1, ::-1]
    np.testing.assert_array_equal(compiled("equal", [x, y], bool), x == y)
    np.testing.assert_array_equal(compiled("not_equal", [x, y], bool), x != y)


def test_float16_needs_no_instructions_of_its_own(monkeypatch):
    monkeypatch.setattr(jit, "host", lambda own=jit.host(): own._replace(converts_halves=False))  # noqa: B008
    operands = [EVERY_HALF, EVERY_HALF[::-1] / 3]
    assert_same_bits(compiled("multiply", operands, "f2"), evaluate("multiply", operands, "f2"))


@pytest.mark.parametrize("op", ["add", "subtract"])
@pytest.mark.parametrize("pair", list(itertools.product([LONGEST, -LONGEST, NAT], [1, -1, 5, -5])))
def test_times_overflow_as_numpys_do(op, pair):
    x, y = (np.array([0, 0, count]).astype("m8[s]") for count in pair)
    try:
        expected = getattr(np, op)(x, y)
    except OverflowError:
        with pytest.raises(OverflowError):
            compiled(op, [x, y], x.dtype)
    else:
        assert_same_bits(compiled(op, [x, y], x.dtype), expected)


@pytest.mark.parametrize("axes", [(0,), (1,)])
@pytest.mark.parametrize(
    ("dtype", "kinds"),
    [("f2", "sum max nanmin argmax"), ("c8", "sum"), ("c16", "sum"), ("M8[s]", "min max nanmin nanmax argmin argmax")],
)
def test_reductions_have_the_interpreters_states(dtype, kinds, axes):
    rng = np.random.default_rng(0)
    x = rng.integers(-99, 99, (40, 50)).astype(dtype)
    if x.dtype.kind == "c":
        x.imag = x.real[::-1]
    x[rng.random(x.shape) < 0.01] = x[3] = np.array("NaT" if x.dtype.kind == "M" else "nan").astype(dtype)
    assert all(support.compiles_reduction(kind, x.dtype) for kind in kinds.split())
    program, _ = trace(lambda x: x, [x], *kinds.split())
    ours, theirs = (run(program, engine, [x], axes=axes)[1] for engine in ("llvm", "interpreter"))
    for kind, actual, expected in zip(kinds.split(), ours, theirs, strict=True):
        for part, wanted in zip(plain.to_parts(kind, actual), plain.to_parts(kind, expected), strict=True):
            assert_same_bits(part, wanted, kind)


def test_plain_ops_keep_their_meaning_beside_composed_ones():
    x = np.array([0, 1.5, np.nan, -2], "f2")
    function = lambda x: np.where(x.astype("f4"), x.astype("f8"), 7.0).astype("c8")  # noqa: E731
    assert_same_bits(compute(function, "llvm", x), function(x))
