"""Whole programs: layouts, segments, caches and memory."""

import ctypes
import mmap
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from lazyops_scheduler.kernels import compilations, kernel_for, scratch_bytes
from lazyops_scheduler.kernels.llvm import jit
from lazyops_scheduler.kernels.llvm.kernel import CompiledKernel
from lazyops_scheduler.kernels.reducers import plain
from tests.scheduler.kernels.tracing import ENGINES, assert_same_bits, compute, run, trace

STEPS = [
    lambda x, y: x + y,
    lambda x, y: x * y - 0.25,
    lambda x, y: x / y,
    lambda x, y: np.sqrt(abs(x)),
    lambda x, y: np.where((x > y) & ~np.isnan(y), x, -y),
    lambda x, y: np.floor(x * 3),
    lambda x, y: x.astype("f4").astype(y.dtype),
    lambda x, y: (x < y).astype("i1").astype(y.dtype),
    lambda x, y: x % y,
    lambda x, y: x.astype("g").astype(y.dtype),  # this is interpreted, and so cuts the program
]
SHAPES = [(), (1,), (7,), (33_001,), (9, 1, 21), (4_100, 3), (4_100, 11), (150, 260), (3, 4, 2, 5, 3)]


def scrambled(rng, shape, dtype):
    """Return an array with random strides, holding special values among ordinary ones."""
    order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, -1, 2], len(shape))
    whole = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    values = np.where(rng.random(whole) < 0.1, rng.choice([0.0, -0.0, np.inf, np.nan], whole), rng.normal(size=whole))
    return values.astype(dtype)[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))


def chain(x, length):
    for step in range(length):
        x = x * 0.999 + step * 1e-3
    return x


@pytest.mark.parametrize("seed", range(36))
def test_random_programs_match_numpy_in_random_layouts(seed):
    rng = np.random.default_rng(seed)
    shape, dtype = SHAPES[seed % len(SHAPES)], rng.choice(["f4", "f8"])
    inputs = [scrambled(rng, [n if rng.random() < 0.75 else 1 for n in shape], dtype) for _ in range(3)]
    draws = [(rng.integers(len(STEPS)), *rng.integers(known, size=2)) for known in range(3, 3 + rng.integers(1, 12))]
    results = [-1, *rng.integers(3 + len(draws), size=2)]

    def function(*arrays):
        values = list(arrays)
        for step, first, second in draws:
            values.append(STEPS[step](values[first], values[second]))
        return tuple(values[result] for result in results)

    program, scalars = trace(function, inputs)
    with np.errstate(all="ignore"):
        expected = function(*inputs)
    for engine in ENGINES:
        outputs = [scrambled(rng, shape, dtype) for _ in results]
        kernel_for(program, engine)(shape, inputs, scalars, outputs)
        for actual, wanted in zip(outputs, expected, strict=True):
            assert_same_bits(actual, np.broadcast_to(wanted, shape), engine)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_outputs_and_reductions_share_a_pass_across_segments(axes, engine):
    rng = np.random.default_rng(0)
    x, y = rng.integers(1, 99, (300, 1)).astype("f8"), rng.integers(1, 99, (250, 3)).astype("f8")[None, :, 0]

    def function(x, y):
        return ((x * y + 1) % 7).astype("g").astype("f8") * x - y + 2, x, x * y - 1

    program, scalars = trace(function, [x, y], "argmax", "sum")
    program = type(program)(program.instructions, (program.reductions[0].value, 2), program.reductions)
    outputs, states = run(program, engine, [x, y], scalars, axes)
    expected = np.broadcast_arrays(*function(x, y))
    assert_same_bits(outputs[0], expected[0])
    assert_same_bits(outputs[1], x * y)
    for values, best, total in zip(expected, states[:3], states[3:], strict=True):
        assert_same_bits(plain.finish("sum", total, "f8"), values.sum(axes, keepdims=True))
        assert_same_bits(best[1], values.argmax(axes[0] if len(axes) == 1 else None, keepdims=True))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "function",
    [lambda x: x, lambda x: x * x + x, lambda x: np.sin(x.astype("g").astype("f8")) + x, np.exp],
)
def test_the_output_may_be_an_input(function, engine):
    x = np.linspace(0, 9, 70_001)
    expected = compute(function, engine, x)
    program, scalars = trace(function, [x])
    kernel_for(program, engine)(x.shape, [x], scalars, [x])
    assert_same_bits(x, expected)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_tails_write_nothing_past_the_output(dtype):
    for length in range(1, 70):
        x, padded = np.ones(length, dtype), np.zeros(length + 64, dtype)
        kernel_for(trace(lambda x: x + x, [x])[0], "llvm")(x.shape, [x], [], [padded[:length]])
        assert padded.tolist() == [2] * length + [0] * 64


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8"])
def test_transposed_inputs_are_read_whole_whatever_their_sizes(dtype):
    rng = np.random.default_rng(0)
    for shape in [(1, 64, 64), (1, 65, 257), (3, 127, 70), (2, 200, 531)]:
        x, y = rng.integers(0, 2 if dtype == "?" else 99, (2, *shape)).astype(dtype)
        across, backwards = (np.ascontiguousarray(each.mT).mT for each in (x, y[..., ::-1]))
        inputs = [across, backwards[..., ::-1], x]
        assert_same_bits(compute(lambda x, y, z: x * y + z, "llvm", *inputs), x * y + x)


def between_guard_pages(nbytes):
    """Return memory of whole pages, with one on each side that cannot be read."""
    inside = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), np.uint8)
    for page in (memory, memory[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_wide_loads_of_strided_inputs_stay_inside_the_array(dtype):
    values = between_guard_pages(2**17).view(dtype)
    values[:] = np.arange(values.size) % 101
    rows = [
        ends[::step]
        for step in (2, 3, 4)
        for count in (64, 77, 256)
        for ends in (values[: (count - 1) * step + 1], values[-(count - 1) * step - 1 :])
    ]
    for x in [*rows, values[: 67 * 70].reshape(67, 70).T, values[-67 * 70 :].reshape(67, 70).T]:
        assert_same_bits(compute(lambda x: x + x, "llvm", x), x + x)


@pytest.mark.parametrize("engine", ENGINES)
def test_unaligned_read_only_inputs_are_read_correctly(engine):
    x = np.frombuffer(b"\0" + np.arange(100.0).tobytes(), "f8", offset=1)
    assert_same_bits(compute(lambda x: np.exp(x) + x, engine, x), compute(lambda x: np.exp(x) + x, engine, x.copy()))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_very_long_chain_runs_in_little_memory_and_shares_its_code(engine):
    x = np.linspace(0, 1, 10)
    program, scalars = trace(lambda x: chain(x, 25_000), [x])
    assert len(program.instructions) > 100_000
    before = compilations()
    assert_same_bits(run(program, engine, [x], scalars)[0][0], chain(x, 25_000))
    assert compilations() - before <= 1
    assert scratch_bytes(program, engine) < 2**25


@pytest.mark.parametrize("engine", ENGINES)
def test_many_inputs_add_up(engine):
    inputs = [np.arange(50.0) * slot for slot in range(100)]
    assert_same_bits(compute(lambda *xs: sum(xs[1:], xs[0]), engine, *inputs), sum(inputs))


def test_new_sizes_and_scalars_compile_nothing():
    compute(lambda x: x * 2 - 7, "llvm", np.ones(100))
    before = compilations()
    for shape in [(1,), (3,), (100_001,), (40, 50)]:
        assert_same_bits(compute(lambda x: x * 5 - 1, "llvm", np.ones(shape)), np.full(shape, 4.0))
    assert compilations() == before


def test_racing_threads_compile_once():
    x, before = np.arange(1000, dtype="i2"), compilations()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: compute(lambda x: (x ^ 5) - (x & 2) * x, "llvm", x), range(8)))
    assert compilations() == before + 1
    assert_same_bits(np.stack(results), np.tile((x ^ 5) - (x & 2) * x, (8, 1)))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", [None, "sum", "nandeviations", "argmax"])
@pytest.mark.parametrize("axes", [(0,), (1,)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x * y + x,
        lambda x, y: np.pow(x, y).astype("g").astype("f8") // y + np.maximum(x, y),
    ],
)
def test_scratch_bytes_bounds_a_call(function, axes, kind, engine):
    inputs = [np.ones((2, 150_000)), np.full((150_000, 2), 0.5).T]
    program, scalars = trace(function, inputs, kind)
    run(program, engine, inputs, scalars, axes)
    tracemalloc.start()
    try:
        outputs, states = run(program, engine, inputs, scalars, axes)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    results = [*outputs, *(part for state in states for part in state if all(part.strides))]
    assert peak - sum(array.nbytes for array in results) <= scratch_bytes(program, engine)


def test_arrays_that_do_not_fit_the_program_are_refused():
    x = np.ones(8)
    kernel = kernel_for(trace(lambda x: x + 1, [x])[0], "llvm")
    with pytest.raises(TypeError, match="dtypes"):
        kernel((8,), [x.astype("f4")], [np.array(1.0)], [x])
    with pytest.raises(TypeError, match="scalars"):
        kernel((8,), [x], [np.array(1, "i1")], [x])
    with pytest.raises(ValueError, match="broadcast"):
        kernel((8,), [x[:4]], [np.array(1.0)], [x])
    with pytest.raises(ValueError, match="every output"):
        kernel((8,), [x], [np.array(1.0)], [x[:4]])
    with pytest.raises(ValueError, match="read-only"):
        kernel((8,), [x], [np.array(1.0)], [np.broadcast_to(x, (8,))])


def run_python(code):
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[3])


def test_planning_does_not_load_llvm():
    run_python("""
import sys, numpy as np
from lazyops_scheduler.kernels import scratch_bytes
from tests.scheduler.kernels.tracing import trace
assert scratch_bytes(trace(np.exp, [np.ones(1)])[0], "llvm") > 0
assert "llvmlite" not in sys.modules
""")


def test_a_machine_without_avx_compiles_everything():
    run_python("""
import numpy as np
from lazyops_scheduler.kernels import compilations
from lazyops_scheduler.kernels.llvm import jit
from tests.scheduler.kernels.tracing import assert_same_bits, compute
baseline = jit.Host("", "", 128, fuses=False)
jit.host = lambda: baseline
function = lambda x: np.floor(x * 9) / 7 + np.rint(x) % 0.7
x = np.linspace(0, 3, 1001)
assert_same_bits(compute(function, "llvm", x), function(x))
assert compilations() == 1
for function in (np.exp, np.log, np.tanh, np.sin):
    np.testing.assert_array_max_ulp(compute(function, "llvm", x[1:]), function(x[1:]), 4)
assert compilations() == 5
""")


@pytest.mark.parametrize("bits", [128, 256, 512])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_vector_width_gives_the_same_answers(bits, dtype, monkeypatch):
    host = jit.host()
    if bits > host.vector_bits:
        pytest.skip(f"this machine has no {bits}-bit vectors")
    monkeypatch.setattr(jit, "host", lambda: host._replace(vector_bits=bits))
    x = np.random.default_rng(0).normal(size=(5, 1003)).astype(dtype)
    program, scalars = trace(lambda x: np.exp(x * x) + np.cos(x), [x])
    result = np.empty_like(x)
    CompiledKernel(program)(x.shape, [x], scalars, [result])
    np.testing.assert_allclose(result, np.exp(x * x) + np.cos(x), rtol=8 * np.finfo(dtype).eps)
