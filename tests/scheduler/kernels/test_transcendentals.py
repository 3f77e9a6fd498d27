"""The compiled transcendentals, against a higher precision. `test_elementwise` has their special values."""

import hashlib
import platform

import mpmath
import numpy as np
import pytest

from lazyops_scheduler.kernels import INEXACT
from lazyops_scheduler.kernels.llvm import jit
from lazyops_scheduler.kernels.llvm.kernel import CompiledKernel
from lazyops_scheduler.program import Instruction, Program
from tests.scheduler.kernels.tracing import assert_same_bits

BINARY = ("atan2", "hypot", "logaddexp", "pow")
BOUNDS = dict.fromkeys(sorted(INEXACT - {"logaddexp"}), 3.5) | {"exp": 1.5, "log": 1.5, "pow": 1.5, "tanh": 3}
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 52

pytestmark = pytest.mark.parametrize("dtype", ["f4", "f8"])


@pytest.fixture(autouse=True)
def _quiet_oracle():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=["native", "unfused"])
def cpu(request, monkeypatch):
    """Compile for this CPU, or for the first x86-64, which has no FMA."""
    if request.param == "unfused":
        if platform.machine().lower() not in ("x86_64", "amd64"):
            pytest.skip("every CPU of this architecture has FMA")
        monkeypatch.setattr(jit, "host", lambda: jit.Host("x86-64", "", 128, fuses=False))
        monkeypatch.setattr(jit, "_shared_machine", jit._machine)


def compiled(op, *operands):
    slots, result = tuple(range(len(operands))), np.empty_like(operands[0])
    instructions = (
        *(Instruction("input", (slot,), result.dtype) for slot in slots),
        Instruction(op, slots, result.dtype),
    )
    CompiledKernel(Program(instructions, (len(slots),)))(result.shape, operands, [], [result])
    return result


def drawn(dtype, count, seed):
    """Return floats of every size, and more of them wherever a function changes its method or leaves its range."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    edges = np.log([info.max, info.tiny, info.smallest_subnormal], dtype="f8")
    groups = [
        np.frombuffer(rng.bytes(2 * count * info.dtype.itemsize), dtype),
        *(rng.uniform(centre - 1, centre + 1, count) for centre in (0, 1, 9, 18, *edges)),
        *(rng.uniform(-reach, reach, count) for reach in (1, 4, 28, -edges[2])),
        1 + np.ldexp(rng.uniform(-1, 1, count), -rng.integers(info.nmant, size=count)),
        np.round(np.ldexp(rng.uniform(1, 2, count), rng.integers(44, size=count))) * (np.pi / 2),
    ]
    return np.concatenate(groups).astype(dtype)


def arguments(op, dtype, count):
    x, y = drawn(dtype, count, 5), drawn(dtype, count, 6)
    if op not in BINARY:
        return [x]
    rng = np.random.default_rng(7)
    # For pow, exponents that spread the results over all floats, since the largest magnify the error of the logarithm.
    spread = (rng.uniform(-1.05, 1, x.size) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype)
    return [np.tile(x, 3), np.concatenate([y, rng.permutation(y), spread])]


def needs_mpmath(op, dtype):
    return op in ("erf", "erfc") or (dtype == "f8" and not HAS_LONG_DOUBLE)


def reference(op, operands):
    """Return the true results, rounded, and by how many units in the last place the rounding lowered them."""
    dtype = operands[0].dtype
    if not needs_mpmath(op, dtype):
        exact = getattr(np, op)(*(x.astype(np.longdouble if dtype == "f8" else "f8") for x in operands))
        rounded = exact.astype(dtype)
        return rounded, (exact - rounded) / np.spacing(np.abs(rounded))
    if op in ("erf", "erfc"):
        operands = [np.clip(operands[0], -30, 30)]
        rounded = operands[0].copy()
    else:
        rounded = getattr(np, op)(*operands)
    lowered = np.zeros(rounded.shape)
    function = {"log2": lambda x: mpmath.log(x, 2), "pow": mpmath.power}.get(op) or getattr(mpmath, op)
    with mpmath.workprec(160):  # Its powers lose as many bits as the exponent has.
        for at in np.flatnonzero(np.isfinite([rounded, *operands]).all(axis=0) & ((rounded != 0) | (op == "erfc"))):
            exact = function(*(mpmath.mpf(float(x[at])) for x in operands))
            rounded[at] = float(exact)
            lowered[at] = (exact - float(rounded[at])) / float(np.spacing(abs(rounded[at])))
    return rounded, lowered


def worst_error(op, *operands):
    actual, (rounded, lowered) = compiled(op, *operands), reference(op, operands)
    finite = np.isfinite(rounded)
    assert_same_bits(actual[~finite], rounded[~finite])
    return np.abs((actual - rounded) / np.spacing(np.abs(rounded)) - lowered)[finite].max()


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("op", BOUNDS)
def test_results_are_accurate_over_the_whole_range(op, dtype):
    count = 60 if needs_mpmath(op, dtype) else 20_000 if op in ("exp", "log", "tanh") else 2000
    assert worst_error(op, *arguments(op, dtype, count)) <= BOUNDS[op]


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize("op", ["sin", "cos", "tan"])
def test_the_floats_nearest_to_quarter_turns_keep_their_digits(op, dtype):
    """These come from the continued fraction of a quarter turn, in units of each binade's spacing."""
    digits, nearest = np.finfo(dtype).nmant + 1, []
    with mpmath.workprec(1400):
        for exponent in [*range(1, 50), *range(50, np.finfo(dtype).maxexp, 25)]:
            spacing = mpmath.ldexp(1, exponent - digits)
            rest, before, numerator = mpmath.pi / 2 / spacing, 0, 1
            while numerator < 2**digits:
                nearest.append(float(numerator * spacing))
                before, numerator, rest = numerator, int(rest) * numerator + before, 1 / mpmath.frac(rest)
    x = np.unique(np.array(nearest, dtype))
    assert worst_error(op, np.concatenate([x, -2 * x])) <= BOUNDS[op]


@pytest.mark.parametrize(
    "op", ["asin", "asinh", "atan", "atanh", "erf", "expm1", "log1p", "sin", "sinh", "tan", "tanh"]
)
def test_zeros_and_the_least_subnormals_pass_through(op, dtype):
    x = np.array([0, -0.0, 1, -1], dtype) * np.finfo(dtype).smallest_subnormal
    assert_same_bits(compiled(op, np.tile(x, 33)), np.tile(x, 33))


@pytest.mark.usefixtures("cpu")
def test_whole_results_are_exact(dtype):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_same_bits(compiled("log2", np.ldexp(1.0, twos).astype(dtype)), twos.astype(dtype))
    tens = np.arange(-int(np.log10(info.max)) + 1, int(np.log10(info.max)) + 1)
    assert_same_bits(compiled("log10", np.array([float(f"1e{n}") for n in tens], dtype)), tens.astype(dtype))
    powers = [(x, y, x**y) for x in range(-300, 300) for y in range(54) if abs(x**y) <= 2 ** (info.nmant + 1)]
    x, y, expected = np.array([*powers, *((2, n, 2.0 ** int(n)) for n in twos)], dtype).T.copy()
    assert_same_bits(compiled("pow", x, y), expected)
    sides = np.array([(m * m - n * n, 2 * m * n, m * m + n * n) for m in range(40) for n in range(m)], dtype).T.copy()
    assert_same_bits(compiled("hypot", *sides[:2]), sides[2])


@pytest.mark.parametrize("optimised", [False, True])
def test_every_cpu_with_fma_gives_the_same_bits(optimised, dtype, monkeypatch):
    """The digests are of this code's results on x86-64. They change whenever a formula does."""
    if not jit.host().fuses:
        pytest.skip("this CPU has no FMA")
    monkeypatch.setattr(jit, "OPTIMISING_SECONDS_PER_LINE", 0 if optimised else 1)
    monkeypatch.setattr(jit.disk_cache, "load", lambda key: None)
    steps = np.arange(-500, 501)
    x = np.ldexp(steps / 499, steps % 11 - 5).astype(dtype)
    results = np.array([compiled(op, *[x, x[::-1] + 1][: 1 + (op in BINARY)]) for op in sorted(INEXACT)])
    digest = hashlib.sha256(np.where(np.isnan(results), 0, results).tobytes()).hexdigest()[:12]
    assert digest == {"f4": "3473c2009acf", "f8": "090445b160d0"}[dtype]
