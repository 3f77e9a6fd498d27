"""Choosing, making and caching the kernel of a program."""

from __future__ import annotations

import functools

from lazyops_scheduler.kernels.schedule import schedule
from lazyops_scheduler.kernels.tiled import TiledKernel
from lazyops_scheduler.program import Engine, Kernel, Program


def kernel_for(program: Program, engine: Engine) -> Kernel:
    return _kernel(program, engine)


def scratch_bytes(program: Program, engine: Engine) -> int:
    return _kernel(program, engine).scratch_bytes


@functools.lru_cache(maxsize=256)
def _kernel(program: Program, engine: Engine) -> TiledKernel:
    return TiledKernel(schedule(program, "interpreter", lambda segment: _kernel(segment, "interpreter")))
