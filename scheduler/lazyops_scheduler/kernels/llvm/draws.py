"""Compiled draws from the commonest distributions, which give the very values of NumPy's generator on PCG64.

NumPy calls its bit generator through a pointer for each word, and has to be called for each tile. Here that generator
is in registers, and one call fills many tiles. Each method of `_Stream` makes one attempt at a value.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lazyops_scheduler.kernels.llvm.builder import Value, constant, stored_element
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.routines import Routine, run
from lazyops_scheduler.program import Block, DType

_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_STATES = 2**128
_LAYERS = 256
_NORMAL_TAIL, _EXPONENTIAL_TAIL = 3.6541528853610088, 7.69711747013105
"""Where the lowest layer of each ziggurat ends."""
_TILE_FIELDS = 10
"""Four words of seed, an address, three lengths and two strides."""


class Sampler(NamedTuple):
    """A method of `_Stream` and its parameters. Floats are then scaled, and any value is shifted."""

    method: str
    dtype: DType
    shift: float = 0
    scale: float = 1
    parameters: tuple[float, ...] = ()


def fill(sampler: Sampler, seeds: Sequence[np.random.SeedSequence], tiles: Sequence[Block]) -> None:
    """Fill tiles of three axes, whose rows are contiguous, each in C order from its own seed."""
    table = np.empty((len(tiles), _TILE_FIELDS), np.int64)
    table[:, :4] = np.array([seed.generate_state(4, np.uint64) for seed in seeds]).view(np.int64)
    table[:, 4:] = [(tile.ctypes.data, *tile.shape, *tile.strides[:2]) for tile in tiles]
    numbers, shift = np.array([sampler.scale, *sampler.parameters], np.float64), np.array(sampler.shift, sampler.dtype)
    layers = _ziggurat("exponential" if sampler.method == "exponential" else "normal")
    run(_compiled(sampler.method, sampler.dtype), (len(tiles),), (table, numbers, shift, layers))


@functools.cache
def _ziggurat(name: str) -> Block:
    """Return each layer's width for one unit of a draw, the draws that surely lie under the curve, and its height.

    NumPy does not publish its widths, so each is read off a generator whose next word means one unit in that layer.
    """
    bits, is_normal = np.random.PCG64(0), name == "normal"
    draw, state = getattr(np.random.Generator(bits), f"standard_{name}"), bits.state
    widths, undone = np.empty(_LAYERS), pow(_MULTIPLIER, -1, _STATES)
    for layer in range(_LAYERS):
        word = 1 << 9 | layer if is_normal else (1 << 8 | layer) << 3
        state["state"]["state"] = (word - state["state"]["inc"]) * undone % _STATES
        bits.state = state
        widths[layer] = draw()
    edges = widths * (2.0**52 if is_normal else 2.0**53)
    inner = np.array([edges[-1], 0, *edges[1:-1]])
    heights = np.exp(-0.5 * edges**2 if is_normal else -edges)
    heights[0] = 1
    return np.stack([widths, np.floor(inner / widths), heights], axis=1)


class _Stream(Routine):
    """The values of one tile after another."""

    def __init__(self) -> None:
        super().__init__(1, 4)
        # Two states take turns, since each step has to wait for the multiplication of the one before.
        self._next, self._after, self._increment = (self.variable(constant(0, "i128")) for _ in range(3))
        self._half, self._has_half = self.variable(constant(0)), self.variable(constant(False, "i1"))
        self._product, self._events = self.variable(constant(1, "double", 2)), self.variable(constant(0))

    def seed(self, words: Sequence[Value]) -> None:
        wide = [self.convert("zext", word, "i128") for word in words]
        start, sequence = (self.binary("or", self.binary("shl", wide[at], 64), wide[at + 1]) for at in (0, 2))
        increment = self.binary("or", self.binary("shl", sequence, 1), 1)
        state = self.binary("add", increment, start)

        def stepped(state: Value) -> Value:
            return self.binary("add", self.binary("mul", state, _MULTIPLIER), increment)

        first = stepped(stepped(state))  # Seeding takes one step, and each word another before it is made.
        self.store(self._next, first)
        self.store(self._after, stepped(first))
        self.store(self._increment, self.binary("mul", increment, _MULTIPLIER + 1))
        self.store(self._has_half, False)

    def parameter(self, place: int) -> Value:
        return self.item(self.arrays[1], place, "double")

    def _word(self) -> Value:
        state = self.load(self._next)
        self.store(self._next, self.load(self._after))
        stepped = self.binary("mul", state, _MULTIPLIER**2 % _STATES)
        self.store(self._after, self.binary("add", stepped, self.load(self._increment)))
        high, low = (self.convert("trunc", part, "i64") for part in (self.binary("lshr", state, 64), state))
        mixed = self.binary("xor", high, low)
        return self.intrinsic("fshr", mixed, mixed, self.binary("lshr", high, 58))

    def _half_word(self) -> Value:
        with self.when(self.load(self._has_half)):
            self.store(self._half, self.binary("lshr", self.load(self._half), 32))
        is_new = self.invert(self.load(self._has_half))
        with self.when(is_new):
            self.store(self._half, self._word())
        self.store(self._has_half, is_new)
        return self.binary("and", self.load(self._half), 2**32 - 1)

    def _real(self, integer: Value) -> Value:
        return self.convert("sitofp", integer, "double")

    def _unit(self) -> Value:
        return self.binary("fmul", self._real(self.binary("lshr", self._word(), 11)), 2.0**-53)

    def _libm(self, name: str, x: Value) -> Value:
        library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
        self.symbols[f"libm_{name}"] = ctypes.cast(library[name], ctypes.c_void_p).value or 0
        return self.call(f"libm_{name}", [x], "double")

    def _log_of_unit(self) -> Value:
        return self._libm("log1p", self.binary("fmul", self._unit(), -1))

    def _in_layer(
        self, layer: Value, units: Value, log_density: Callable[[Value], Value], tail: Callable[[], Value]
    ) -> tuple[Value, Value]:
        """Return a point of a ziggurat's layer, and whether it lies under the curve."""
        entry = self.offset(self.arrays[3], self.binary("mul", layer, 3), "double")
        width, sure = (self.item(entry, field, "double") for field in (0, 1))
        x, is_under = self.variable(self.binary("fmul", self._real(units), width)), self.variable(constant(True, "i1"))
        with self.when(self.compare("oge", self._real(units), sure), rarely=True):
            with self.when(self.compare("eq", layer, 0)):
                self.store(x, tail())
            with self.when(self.compare("ne", layer, 0)):
                top, bottom = (self.item(entry, field, "double") for field in (-1, 2))
                rise = self.binary("fmul", self.binary("fsub", top, bottom), self._unit())
                height = self.binary("fadd", rise, bottom)
                self.store(is_under, self.compare("olt", height, self._libm("exp", log_density(self.load(x)))))
        return self.load(x), self.load(is_under)

    def uniform(self) -> tuple[Value, Value]:
        return self._unit(), constant(True, "i1")

    def uniform_single(self) -> tuple[Value, Value]:
        unit = self.binary("fmul", self._real(self.binary("lshr", self._half_word(), 8)), 2.0**-24)
        return unit, constant(True, "i1")

    def bounded(self) -> tuple[Value, Value]:
        """Lemire's method. The parameters are the number of values, and 2 ** 32 modulo that."""
        count, excess = (self.convert("fptosi", self.parameter(place), "i64") for place in (1, 2))
        scaled = self.binary("mul", self._half_word(), count)
        return self.binary("lshr", scaled, 32), self.compare("uge", self.binary("and", scaled, 2**32 - 1), excess)

    def exponential(self) -> tuple[Value, Value]:
        word = self._word()
        return self._in_layer(
            self.binary("and", self.binary("lshr", word, 3), _LAYERS - 1),
            self.binary("lshr", word, 11),
            lambda x: self.binary("fmul", x, -1),
            lambda: self.binary("fsub", constant(_EXPONENTIAL_TAIL, "double"), self._log_of_unit()),
        )

    def normal(self) -> tuple[Value, Value]:
        word = self._word()
        sign = self.variable(self.binary("shl", word, 63 - 8))

        def tail() -> Value:
            beyond = self.variable(constant(0, "double"))

            def is_refused() -> Value:
                x = self.binary("fmul", self._log_of_unit(), -1 / _NORMAL_TAIL)
                self.store(beyond, x)
                return self.compare("ule", self.binary("fmul", self._log_of_unit(), -2), self.binary("fmul", x, x))

            with self.loop_while(is_refused):
                pass
            self.store(sign, self.binary("shl", word, 63 - 17))
            return self.binary("fadd", self.load(beyond), _NORMAL_TAIL)

        size, is_kept = self._in_layer(
            self.binary("and", word, _LAYERS - 1),
            self.binary("and", self.binary("lshr", word, 9), 2**52 - 1),
            lambda x: self.binary("fmul", self.binary("fmul", x, -0.5), x),
            tail,
        )
        return self.intrinsic("copysign", size, self.convert("bitcast", self.load(sign), "double")), is_kept

    def gamma(self) -> tuple[Value, Value]:
        """Marsaglia and Tsang's method, for a shape over one. The parameters are their d and c."""
        x, is_normal = self.normal()
        d, one = self.parameter(1), constant(1, "double")
        is_kept = self.variable(constant(False, "i1"))
        root = self.binary("fadd", self.binary("fmul", self.parameter(2), x), 1)
        cube = self.binary("fmul", self.binary("fmul", root, root), root)
        with self.when(self.binary("and", is_normal, self.compare("ogt", root, 0))):
            unit, square = self._unit(), self.binary("fmul", x, x)
            squeeze = self.binary("fsub", one, self.binary("fmul", self.binary("fmul", square, 0.0331), square))
            self.store(is_kept, True)
            with self.when(self.compare("oge", unit, squeeze), rarely=True):
                rest = self.binary("fadd", self.binary("fsub", one, cube), self._libm("log", cube))
                bound = self.binary("fadd", self.binary("fmul", square, 0.5), self.binary("fmul", d, rest))
                self.store(is_kept, self.compare("olt", self._libm("log", unit), bound))
        return self.binary("fmul", d, cube), self.load(is_kept)

    def poisson(self) -> tuple[Value, Value]:
        """Count uniform factors until their product falls to the parameter, with no branch to mispredict."""
        # Vectors, because LLVM turns the choice between two scalars into a branch.
        product = self.binary("fmul", self.load(self._product), self.splat(self._unit(), 2))
        goes_on, events = self.compare("ogt", product, self.splat(self.parameter(1), 2)), self.load(self._events)
        self.store(self._product, self.select(goes_on, product, constant(1, "double", 2)))
        mask = self.lane(self.convert("sext", goes_on, "i64"), 0)
        self.store(self._events, self.binary("and", self.binary("add", events, 1), mask))
        return events, self.compare("eq", mask, 0)


@code_cache
def _compiled(method: str, dtype: DType) -> MachineCode:
    ir, element = _Stream(), stored_element(dtype)
    scale, shift = ir.parameter(0), ir.item(ir.arrays[2], 0, element)
    with ir.loop(ir.numbers[0]) as tile:
        entry = ir.offset(ir.arrays[0], ir.binary("mul", tile, _TILE_FIELDS), "i64")
        *words, address, planes, rows, length, between_planes, between_rows = (
            ir.item(entry, field) for field in range(_TILE_FIELDS)
        )
        ir.seed(words)
        with ir.loop(planes) as plane, ir.loop(rows) as row:
            plane_start = ir.stepped(ir.convert("inttoptr", address, "ptr"), plane, between_planes)
            start = ir.stepped(plane_start, row, between_rows)
            filled = ir.variable(constant(0))
            with ir.loop_while(lambda: ir.compare("slt", ir.load(filled), length)):
                value, is_kept = getattr(ir, method)()
                if dtype.kind == "f":
                    value = ir.binary("fadd", ir.convert("fptrunc", ir.binary("fmul", value, scale), element), shift)
                else:
                    value = ir.binary("add", ir.convert("trunc", value, element), shift)
                ir.store(ir.at(start, ir.load(filled), element), value)
                ir.increment(filled, ir.convert("zext", is_kept, "i64"))
    return ir.compiled()
