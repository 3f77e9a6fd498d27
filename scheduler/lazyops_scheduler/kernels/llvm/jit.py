"""Turning LLVM IR into machine code for this CPU. LLVM itself is loaded on first use."""

from __future__ import annotations

import ctypes
import functools
import math
import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from lazyops_scheduler import __version__
from lazyops_scheduler.kernels.llvm import disk_cache
from lazyops_scheduler.kernels.locks import fork_safe_lock

ENTRY = "kernel"
# CFUNCTYPE releases the GIL for the length of the call.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_char_p)
_QUICK, _OPTIMISED = 0, 2  # LLVM's levels: the first takes a fifth of the time
OPTIMISING_SECONDS_PER_LINE = 30e-6
_compilations = 0
_compiling = fork_safe_lock()


class Host(NamedTuple):
    """The CPU that this process runs on."""

    cpu: str
    features: str
    vector_bits: int
    fuses: bool
    """Whether it multiplies and adds with one rounding."""
    converts_halves: bool = False


class MachineCode:
    """A compiled module, which is freed with this object. Make it within a `code_cache`.

    It starts as code that is quick to make, and is optimised once that has run for as long as optimising takes. Both
    do the same arithmetic in the same order, so no result depends on when that happens.
    """

    def __init__(self, source: str, symbols: Mapping[str, int]) -> None:
        global _compilations
        _compilations += 1
        for name, address in symbols.items():
            _llvm().add_symbol(name, address)
        self._source, self._engines = source, list[Any]()
        self._seconds_left = source.count("\n") * OPTIMISING_SECONDS_PER_LINE
        self._use(_QUICK if self._seconds_left else _OPTIMISED)

    def run(self, table: bytes, addresses: bytes, scalars: bytes) -> int:
        """Call the function, and return its status."""
        if not self.is_optimised and self._seconds_left <= 0:
            self._seconds_left = math.inf  # Other threads go on with the quick code.
            with _compiling:
                self._use(_OPTIMISED)
        if self.is_optimised:
            return self._function(table, addresses, scalars)
        start = time.thread_time()
        status = self._function(table, addresses, scalars)
        spent = time.thread_time() - start
        self._seconds_left -= spent
        return status

    def _use(self, level: int) -> None:
        """Load code of at least some level, from the disk if it is there."""
        llvm = _llvm()
        key = repr((__version__, llvm.llvm_version_info, llvm.get_process_triple(), host(), self._source))
        code = disk_cache.load(key)
        if code is None or code[0] < level:
            code = bytes([level]) + _compile(self._source, level)
            disk_cache.save(key, code)
        # An engine owns its target machine, and one that has generated code holds nearly a megabyte.
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(_QUICK))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code[1:]))
        engine.finalize_object()
        self._engines.append(engine)  # Another thread may still be running the one before.
        self._function: Callable[[bytes, bytes, bytes], int] = _SIGNATURE(engine.get_function_address(ENTRY))
        self.is_optimised: bool = code[0] == _OPTIMISED


def _compile(source: str, level: int) -> bytes:
    """Return an object file. It names the functions that it calls, and holds no address of this process."""
    llvm, machine = _llvm(), _shared_machine(level)
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The IR is already vectorised and hoisted, so all that it needs is to have its variables put in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def code_cache(make: Callable[..., MachineCode], size: int = 256) -> Callable[..., MachineCode]:
    """Keep the most recent results of a function that compiles. The whole process compiles one module at a time."""
    cached = functools.lru_cache(size)(make)

    def get(*key: Hashable) -> MachineCode:
        with _compiling:
            return cached(*key)

    return get


def compilations() -> int:
    """Return how many modules this process has compiled, or loaded from the disk."""
    return _compilations


@functools.cache
def host() -> Host:
    llvm = _llvm()
    is_arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on every system
        return Host("", "", 128, is_arm, is_arm)
    bits = 512 if features.get("avx512dq") else 256 if features.get("avx2") else 128
    fuses, converts_halves = (is_arm or bool(features.get(name)) for name in ("fma", "f16c"))
    return Host(llvm.get_host_cpu_name(), features.flatten(), bits, fuses, converts_halves)


def _machine(level: int) -> Any:
    target = _llvm().Target.from_triple(_llvm().get_process_triple())
    return target.create_target_machine(cpu=host().cpu, features=host().features, opt=level, jit=True)


_shared_machine = functools.cache(_machine)


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm
