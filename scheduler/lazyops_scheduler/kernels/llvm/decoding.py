"""The compiled loop that reads and decodes a box of chunks, in one call and without the GIL.

It calls the C libraries that numcodecs and deflate are built on. It reports no errors: a chunk with anything unusual
about it is marked as not done, and left to Python.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from lazyops_scheduler.kernels.llvm.builder import Cell, Value, constant
from lazyops_scheduler.kernels.llvm.jit import MachineCode, code_cache
from lazyops_scheduler.kernels.llvm.routines import Routine

Step = tuple[str, int]
"""A compressor's name and zero, or "shuffle" and the bytes of an element."""

DESCRIPTOR, CHUNK_BYTES, MOST_STORED, ELEMENT_BYTES, IS_ALIKE, AXES = range(6)
"""The routine's numbers. IS_ALIKE says that a whole chunk lies in the result as it does by itself."""
CELLS, CHUNK_LENGTH, CHUNK_STRIDE, RESULT_STRIDE, FIRST_PART, AXIS_FIELDS = range(6)
"""Then for each axis these, of which FIRST_PART is where its parts start among the numbers."""
CHUNK_OFFSET, RESULT_OFFSET, COUNT, PART_FIELDS = range(4)
"""Then for each cell of each axis, the part of it that is wanted."""
START, SIZE, IS_DONE, INODE, MODIFIED, CHANGED, ROW_FIELDS = range(7)
"""A row of the first array for each chunk. If it has a file of its own, START is that of its path in the second."""

_DEFLATE_CONTEXT = ["libdeflate_alloc_decompressor", "libdeflate_free_decompressor"]
_FUNCTIONS = {
    "blosc": ("numcodecs.blosc", ["blosc_decompress_ctx"]),
    "zstd": ("numcodecs.zstd", ["ZSTD_decompressDCtx", "ZSTD_createDCtx", "ZSTD_freeDCtx"]),
    "zlib": ("deflate._deflate", ["libdeflate_zlib_decompress", *_DEFLATE_CONTEXT]),
    "gzip": ("deflate._deflate", ["libdeflate_gzip_decompress", *_DEFLATE_CONTEXT]),
}
"""Each compressor's module, the function that decodes, and those that make and free its context."""
_BLOSC_HEADER, _BLOSC_STORED_SIZE = 16, 12
_LANES = 32
# Linux's statx is laid out alike on every processor, which stat is not.
_STATX_BYTES, _STATX_INODE, _STATX_SIZE, _STATX_CHANGED, _STATX_MODIFIED = 256, 32, 40, 96, 112
_AT_EMPTY_PATH, _STATX_WANTED = 0x1000, 0x3C0
_NULL = Value("null", "ptr")


@functools.cache
def _symbols(steps: tuple[Step, ...], opens_files: bool) -> dict[str, int] | None:
    """Return the addresses of all that a loop calls, or None if this build of some library does not export one."""
    if os.name != "posix" or sys.byteorder != "little" or sys.maxsize < 2**32:
        return None
    wanted: list[tuple[str | None, list[str]]] = [(None, ["pread", "memcpy"])]
    if opens_files:
        wanted.append((None, ["open", "statx", "close"]))
    for name, width in steps:
        if name in _FUNCTIONS:
            module, names = _FUNCTIONS[name]
            wanted.append((getattr(sys.modules.get(module), "__file__", None), names))
        elif name != "shuffle" or width not in (2, 4, 8):
            return None
    found = {name: getattr(ctypes.CDLL(path), name, None) for path, names in wanted for name in names}
    if None in found.values():
        return None
    return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in found.items() if function}


def compiles(steps: tuple[Step, ...], opens_files: bool) -> bool:
    """Return whether there is a loop that undoes some steps. If it `opens_files`, each chunk is a file of its own."""
    return _symbols(steps, opens_files) is not None


@code_cache
def compiled(steps: tuple[Step, ...], opens_files: bool, rank: int) -> MachineCode:
    """Return the loop. Its arrays are the rows, the paths, the result, room for stored bytes, and two for a chunk."""
    loop = _Loop(steps, opens_files, rank)
    loop.symbols.update(_symbols(steps, opens_files) or {})
    return loop.compiled()


class _Loop(Routine):
    def __init__(self, steps: Sequence[Step], opens_files: bool, rank: int) -> None:
        super().__init__(AXES + rank * AXIS_FIELDS, 6)
        rows, self._paths, result, self._stored, *self._spares = self.arrays
        self._axes = [self.numbers[AXES + axis * AXIS_FIELDS :][:AXIS_FIELDS] for axis in range(rank)]
        names = [_FUNCTIONS[name][1] for name, _ in steps if name in _FUNCTIONS]
        context_functions = names[0][1:] if names else []
        self._context = self.call(context_functions[0], [], "ptr") if context_functions else _NULL
        number = self.variable(constant(-1))
        with ExitStack() as nest:
            if context_functions:
                nest.enter_context(self.when(self.compare("ne", self._context, _NULL)))
            chunk_offset, place, counts = constant(0), result, []
            is_whole = self.compare("ne", self.numbers[IS_ALIKE], 0)
            for axis in self._axes:
                cell = nest.enter_context(self.loop(axis[CELLS]))
                part = self.binary("add", self.binary("mul", cell, PART_FIELDS), axis[FIRST_PART])
                own, offset, count = (
                    self.integer(self.binary("add", part, field)) for field in (CHUNK_OFFSET, RESULT_OFFSET, COUNT)
                )
                chunk_offset, place = self.binary("add", chunk_offset, own), self.offset(place, offset)
                is_whole = self.binary("and", is_whole, self.compare("eq", count, axis[CHUNK_LENGTH]))
                counts.append(count)
            self._row = self.offset(rows, self.binary("mul", self.increment(number, 1), ROW_FIELDS), "i64")
            nest.enter_context(self.when(self._read_file() if opens_files else self._read_range()))
            data, size = self._stored, self.load(self._field(SIZE))
            for position, step in enumerate(steps):
                into = self._spares[position]
                into = self.select(is_whole, place, into) if position == len(steps) - 1 else into
                nest.enter_context(self.when(self._decode(step, data, size, into)))
                data, size = into, self.numbers[CHUNK_BYTES]
            self.store(self._field(IS_DONE), 1)
            with self.when(self.invert(is_whole)):
                self._copy(self.offset(data, chunk_offset), place, counts)
        if context_functions:
            self.call(context_functions[1], [self._context], "void")

    def _field(self, field: int) -> Cell:
        return Cell(self.offset(self._row, field, "i64"), "i64")

    def _read(self, descriptor: Value, start: Value, size: Value) -> Value:
        """Read a chunk's stored bytes, and return whether all came."""
        is_read = self.variable(constant(0, "i1"))
        with self.when(self.compare("ult", self.binary("sub", size, 1), self.numbers[MOST_STORED])):
            count = self.call("pread", [descriptor, self._stored, size, start], "i64")
            self.store(is_read, self.compare("eq", count, size))
        return self.load(is_read)

    def _read_range(self) -> Value:
        descriptor = self.convert("trunc", self.numbers[DESCRIPTOR], "i32")
        return self._read(descriptor, self.load(self._field(START)), self.load(self._field(SIZE)))

    def _read_file(self) -> Value:
        """Read a whole file, note its status, and return whether nothing wrote to it meanwhile."""
        is_read = self.variable(constant(0, "i1"))
        status = self.variable(constant(0, "i64", _STATX_BYTES // 8)).pointer
        path = self.offset(self._paths, self.load(self._field(START)))
        descriptor = self.call("open", [path, constant(os.O_RDONLY | os.O_CLOEXEC, "i32")], "i32")
        flags = [constant(flag, "i32") for flag in (_AT_EMPTY_PATH, _STATX_WANTED)]
        empty = self.variable(constant(0, "i8")).pointer

        def has_status() -> Value:
            succeeded = self.compare("eq", self.call("statx", [descriptor, empty, *flags, status], "i32"), 0)
            given = self.binary("and", self.item(status, 0, "i32"), _STATX_WANTED)
            return self.binary("and", succeeded, self.compare("eq", given, _STATX_WANTED))

        def nanoseconds(offset: int) -> Value:
            fraction = self.convert("zext", self.item(status, offset // 4 + 2, "i32"), "i64")
            return self.binary("add", self.binary("mul", self.item(status, offset // 8), 10**9), fraction)

        with self.when(self.compare("sge", descriptor, 0)):
            with self.when(has_status()):
                size, modified = self.item(status, _STATX_SIZE // 8), nanoseconds(_STATX_MODIFIED)
                self.store(self._field(SIZE), size)
                self.store(self._field(INODE), self.item(status, _STATX_INODE // 8))
                self.store(self._field(MODIFIED), modified)
                self.store(self._field(CHANGED), nanoseconds(_STATX_CHANGED))
                with self.when(self._read(descriptor, constant(0), size)), self.when(has_status()):
                    self.store(is_read, self.compare("eq", nanoseconds(_STATX_MODIFIED), modified))
            self.call("close", [descriptor], "i32")
        return self.load(is_read)

    def _decode(self, step: Step, data: Value, size: Value, into: Value) -> Value:
        """Undo one step, and return whether that gave a chunk's bytes exactly."""
        name, width = step
        wanted = self.numbers[CHUNK_BYTES]
        if name == "shuffle":
            fits = self.compare("eq", size, wanted)
            with self.when(fits):
                self._unshuffle(data, into, width)
            return fits
        function = _FUNCTIONS[name][1][0]
        if name == "zstd":
            return self.compare("eq", self.call(function, [self._context, into, wanted, data, size], "i64"), wanted)
        if name != "blosc":
            return self.compare("eq", self.call(function, [self._context, data, size, into, wanted, _NULL], "i32"), 0)
        # Blosc trusts its header, and would read past the end of a truncated buffer.
        declared = self.convert("zext", self.item(data, _BLOSC_STORED_SIZE // 4, "i32"), "i64")
        is_complete = self.binary("and", self.compare("sge", size, _BLOSC_HEADER), self.compare("sle", declared, size))
        count = self.variable(constant(-1, "i32"))
        with self.when(is_complete):
            self.store(count, self.call(function, [data, into, wanted, constant(1, "i32")], "i32"))
        return self.compare("eq", self.convert("sext", self.load(count), "i64"), wanted)

    def _unshuffle(self, planes: Value, into: Value, width: int) -> None:
        count, element = self.binary("udiv", self.numbers[CHUNK_BYTES], width), f"i{8 * width}"
        bulk = self.binary("and", count, -_LANES)
        for start, stop, lanes in ((constant(0), bulk, _LANES), (bulk, count, 0)):
            with self.loop(stop, start, lanes or 1) as at:
                joined = constant(0, element, lanes)
                for byte in range(width):
                    plane = self.offset(planes, self.binary("add", self.binary("mul", count, byte), at))
                    widened = self.convert("zext", self.load(Cell(plane, "i8", lanes)), element)
                    joined = self.binary("or", joined, self.binary("shl", widened, 8 * byte))
                self.store(Cell(self.offset(into, at, element), element, lanes), joined)

    def _copy(self, source: Value, target: Value, counts: Sequence[Value]) -> None:
        with ExitStack() as nest:
            for axis, count in zip(self._axes, counts[:-1], strict=False):
                at = nest.enter_context(self.loop(count))
                source = self.stepped(source, at, axis[CHUNK_STRIDE])
                target = self.stepped(target, at, axis[RESULT_STRIDE])
            self.call("memcpy", [target, source, self.binary("mul", counts[-1], self.numbers[ELEMENT_BYTES])], "ptr")
