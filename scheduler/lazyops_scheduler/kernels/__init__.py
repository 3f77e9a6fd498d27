"""The CPU kernels: a tiled interpreter, and a compiler that falls back to it op by op."""

from lazyops_scheduler.kernels.elementwise import INEXACT, evaluate
from lazyops_scheduler.kernels.engines import kernel_for, scratch_bytes
from lazyops_scheduler.kernels.llvm.jit import compilations
from lazyops_scheduler.kernels.llvm.support import compiles

__all__ = ["INEXACT", "compilations", "compiles", "evaluate", "kernel_for", "scratch_bytes"]
