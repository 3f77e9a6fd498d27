"""The kernels: an interpreter and a compiler for the CPU, and one of each for a GPU."""

from lazyops_scheduler.kernels.engines import device_kernel, kernel_for, scratch_bytes
from lazyops_scheduler.kernels.interpreter.elementwise import INEXACT, evaluate
from lazyops_scheduler.kernels.llvm.jit import compilations
from lazyops_scheduler.kernels.llvm.support import compiles

__all__ = ["INEXACT", "compilations", "compiles", "device_kernel", "evaluate", "kernel_for", "scratch_bytes"]
