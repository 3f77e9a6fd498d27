"""Programs made from NumPy expressions, and a way to run them."""

import numpy as np

from lazyops_scheduler.kernels import kernel_for
from lazyops_scheduler.program import Instruction, Program, Reduction

ENGINES = ("interpreter", "llvm")
STANDARD_NAMES = {"absolute": "abs", "arctan2": "atan2", "power": "pow", "invert": "bitwise_invert", "rint": "round"}


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """A value of a program under construction. Python numbers become scalars of the other operand's dtype."""

    def __init__(self, instructions, scalars, op, args, dtype):
        self.instructions, self.scalars, self.dtype = instructions, scalars, np.dtype(dtype)
        self.value = len(instructions)
        instructions.append(Instruction(op, tuple(args), self.dtype))

    def apply(self, op, operands, dtype):
        args = [(x if isinstance(x, Traced) else self.scalar(x)).value for x in operands]
        return Traced(self.instructions, self.scalars, op, args, dtype)

    def scalar(self, number):
        self.scalars.append(np.array(number, self.dtype))
        return Traced(self.instructions, self.scalars, "scalar", [len(self.scalars) - 1], self.dtype)

    def astype(self, dtype):
        return self.apply("astype", [self], dtype)

    def __array_ufunc__(self, ufunc, method, *operands):
        dtype = ufunc.resolve_dtypes((self.dtype,) * ufunc.nin + (None,))[-1]
        return self.apply(STANDARD_NAMES.get(ufunc.__name__, ufunc.__name__), operands, dtype)

    def __array_function__(self, function, types, operands, keywords):
        assert function is np.where
        return operands[1].apply("where", operands, operands[1].dtype)


def trace(function, inputs, *kinds):
    """Return the program that stores the function's results or, given kinds, reduces them; and its scalars."""
    instructions, scalars = [], []
    results = function(*(Traced(instructions, scalars, "input", [slot], x.dtype) for slot, x in enumerate(inputs)))
    values = tuple(x.value for x in (results if isinstance(results, tuple) else (results,)))
    reductions = tuple(Reduction(kind, value) for kind in kinds if kind for value in values)
    return Program(tuple(instructions), () if reductions else values, reductions), scalars


def run(program, engine, inputs, scalars=(), axes=(), shape=None, totals=()):
    """Return the outputs and the states of a program."""
    if shape is None:
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
    outputs = [np.empty(shape, program.instructions[value].dtype) for value in program.outputs]
    return outputs, kernel_for(program, engine)(shape, inputs, scalars, outputs, axes, totals)


def compute(function, engine, *inputs):
    """Return the first result of an elementwise function."""
    program, scalars = trace(function, inputs)
    return run(program, engine, inputs, scalars)[0][0]


def assert_same_bits(actual, expected, message=""):
    """Compare dtypes, shapes, values and the signs of zeros, but not the payloads of NaNs."""
    np.testing.assert_array_equal(actual, expected, message, strict=True)
    if actual.dtype.kind == "c":
        assert_same_bits(actual.real, expected.real, message)
        assert_same_bits(actual.imag, expected.imag, message)
    elif actual.dtype.kind == "f":
        numbers = ~np.isnan(actual)
        np.testing.assert_array_equal(np.signbit(actual)[numbers], np.signbit(expected)[numbers], message)
