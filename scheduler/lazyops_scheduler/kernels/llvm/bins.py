"""The compiled search for the bin of each value."""

from __future__ import annotations

import functools
import struct

import numpy as np

from lazyops_scheduler.kernels.groups import DOUBLE
from lazyops_scheduler.kernels.llvm import registers
from lazyops_scheduler.kernels.llvm.builder import Builder, Cell, Value, constant, stored_element
from lazyops_scheduler.kernels.llvm.jit import ENTRY, MachineCode
from lazyops_scheduler.kernels.llvm.kernel import _compiling
from lazyops_scheduler.program import Block, DType


def compiles(values: DType, edges: DType) -> bool:
    """Return whether comparing as doubles is what NumPy would do, or gives the same answers."""
    common = np.result_type(values, edges)
    exact = common.kind in "iuf" and common.itemsize <= (8 if common.kind == "f" else 4)
    return exact and registers.holds(values)


def find_bins(values: Block, edges: Block, dtype: DType) -> Block:
    """Return the bin of each of a vector's values, or -1. There must be at least two edges."""
    edges, bins = np.ascontiguousarray(edges, DOUBLE), np.empty(values.shape, dtype)
    with _compiling:
        code = _compiled(values.dtype, dtype)
    table = struct.pack("4q", len(values), values.strides[0], len(edges) - 1, (len(edges) - 2).bit_length())
    code.run(table, struct.pack("3P", values.ctypes.data, edges.ctypes.data, bins.ctypes.data), b"")
    return bins


@functools.cache
def _compiled(reads: DType, writes: DType) -> MachineCode:
    """Guess the bin as if the edges were evenly spaced, and bisect only if the edges say that the guess is wrong."""
    parameters = [Value(name, "ptr") for name in ("%table", "%addresses", "%unused")]
    builder, element = Builder(), stored_element(writes)
    on = registers.OnRegisters(builder)
    length, stride, count, halvings = (builder.item(parameters[0], at) for at in range(4))
    values, edges, bins = (builder.item(parameters[1], at, "ptr") for at in range(3))
    last = builder.binary("sub", count, 1)
    low, high = builder.item(edges, 0, "double"), builder.item(edges, count, "double")
    scale = builder.binary("fdiv", builder.convert("sitofp", count, "double"), builder.binary("fsub", high, low))
    last_as_double = builder.convert("sitofp", last, "double")

    with builder.loop(length) as at:
        x = on.cast(on.load(builder.offset(values, builder.binary("mul", at, stride)), reads), DOUBLE).value
        guess = builder.binary("fmul", builder.binary("fsub", x, low), scale)
        guess = builder.select(builder.compare("ogt", guess, 0.0), guess, constant(0.0, "double"))
        guess = builder.select(builder.compare("olt", guess, last_as_double), guess, last_as_double)
        found = builder.variable(index := builder.convert("fptosi", guess, "i64"))
        too_high = builder.compare("olt", x, builder.item(edges, index, "double"))
        too_low = builder.compare("oge", x, builder.item(edges, builder.binary("add", index, 1), "double"))
        inside = builder.binary("and", builder.compare("oge", x, low), builder.compare("ole", x, high))
        with builder.when(builder.binary("and", inside, builder.binary("or", too_high, too_low))):
            builder.store(found, 0)
            with builder.loop(halvings) as turn:
                step = builder.binary(
                    "shl", constant(1), builder.binary("sub", builder.binary("sub", halvings, 1), turn)
                )
                known = builder.load(found)
                tried = builder.intrinsic("smin", builder.binary("add", known, step), last)
                holds = builder.compare("oge", x, builder.item(edges, tried, "double"))
                builder.store(found, builder.select(holds, tried, known))
        result = builder.select(inside, builder.load(found), constant(-1))
        builder.store(Cell(builder.offset(bins, at, element), element), builder.convert("trunc", result, element))
    return MachineCode(builder.module(ENTRY, parameters), {})
