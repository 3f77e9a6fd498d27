"""An NVIDIA GPU through CuPy. Every call of CuPy that is not in the Array API is here or in `cuda_transfers`."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from lazyops_scheduler.devices.base import Gpu, Span
from lazyops_scheduler.devices.cuda_transfers import Transfers
from lazyops_scheduler.errors import DeviceError
from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.program import Block

NVRTC_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
"""IEEE arithmetic: no contraction into FMA, subnormals kept, division and square root correctly rounded."""

_CACHED_KERNELS = 512
_creation_lock = threading.Lock()


def _cupy(name: str) -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f"computing on {name} needs CuPy, which cannot be imported ({error}). Install the extra that matches the "
            "driver: pip install 'lazyops-array[cuda12]' or 'lazyops-array[cuda13]'."
        ) from error


def _count(name: str) -> int:
    cupy = _cupy(name)
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:  # CUDARuntimeError, or a CUDA library that cannot be loaded
        raise DeviceError(
            f"computing on {name} needs an NVIDIA GPU and its driver, and CUDA reports: {error}. Check nvidia-smi."
        ) from error


def gpu_count() -> int:
    """Return how many GPUs this process can use."""
    try:
        return _count("a GPU")
    except DeviceError:
        return 0


def gpu_of(array: Any) -> int | None:
    """Return the number of the GPU that holds a CuPy array, or None for any other object. This imports nothing."""
    cupy = sys.modules.get("cupy")
    is_cupy_array: bool = isinstance(array, getattr(cupy, "ndarray", ()))
    return int(array.device.id) if is_cupy_array else None


class CudaDevice(Gpu):
    """The GPU "cuda:N", numbered as the process that uses it sees them."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._number = int(name.removeprefix("cuda:"))
        self._made_transfers: Transfers | None = None
        self._function = functools.lru_cache(maxsize=_CACHED_KERNELS)(self._compile)

    @functools.cached_property
    def _cupy(self) -> Any:
        if self._number >= (count := _count(self.name)):
            raise DeviceError(f"there is no {self.name}: this process sees {count} GPUs. Check CUDA_VISIBLE_DEVICES.")
        return _cupy(self.name)

    @functools.cached_property
    def xp(self) -> Any:
        return importlib.import_module(f"array_api_compat.{self._cupy.__name__}")

    @property
    def handle(self) -> Any:
        return self._cupy.cuda.Device(self._number)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        # All threads queue on the null stream, so that work runs in the order in which Dask's dependencies issued it.
        # Left to itself, CuPy returns NaNs for a singular matrix where NumPy raises.
        with self.handle, self._cupy.cuda.Stream.null, importlib.import_module("cupyx").errstate(linalg="raise"):
            yield

    def owned(self, block: Block) -> Block:
        return block if block.base is None else self.copy(block)

    def strided(self, block: Block, shape: Extents, strides: Extents) -> Block:
        view: Block = self._cupy.lib.stride_tricks.as_strided(block, shape, strides)
        return view

    def special(self, name: str, block: Block) -> Block:
        result: Block = getattr(importlib.import_module("cupyx.scipy.special"), name)(block)
        return result

    def holds(self, array: Any) -> bool:
        return gpu_of(array) == self._number

    @property
    def _transfers(self) -> Transfers:
        if self._made_transfers is None:
            with _creation_lock:  # A second one would be dropped, with buffers that are still in use.
                self._made_transfers = self._made_transfers or Transfers(self._cupy)
        return self._made_transfers

    def copy_from_host(self, block: Block) -> Block:
        with self.current():
            return self._transfers.upload(block)

    def download(self, block: Block) -> Block:
        with self.current():
            return self._transfers.download(block)

    def solve_triangular(self, triangles: Block, sides: Block, lower: bool) -> Block:
        solved: Block = importlib.import_module("cupyx.scipy.linalg").solve_triangular(triangles, sides, lower=lower)
        return solved

    def span(self, block: Any) -> Span:
        return Span(block.data.ptr, block.strides)

    def free_bytes(self) -> int:
        with self.current():
            free, _ = self._cupy.cuda.runtime.memGetInfo()
            return int(free + self._cupy.get_default_memory_pool().free_bytes())

    def launch(self, source: str, blocks: int, threads: int, words: Block) -> None:
        with self.current():
            with _creation_lock:
                function = self._function(source)
            # CuPy passes a NumPy array of one element by value.
            function((blocks,), (threads,), (words.view([("words", np.int64, words.shape)]),))

    def _compile(self, source: str) -> Any:
        # Not RawKernel, which appends -ftz=true to the options and so flushes float32 subnormals to zero.
        # Nothing public leads to CuPy's cache without that option.
        cuda = self._cupy.cuda
        on_disk = os.environ.get("CUPY_CACHE_IN_MEMORY") != "1"
        key = repr((source, NVRTC_OPTIONS, cuda.nvrtc.getVersion(), self.handle.compute_capability))
        cache = cuda.compiler._kernel_cache_backend
        name = f"{hashlib.sha256(key.encode()).hexdigest()}.cubin"
        binary = cache.load(name) if on_disk else None
        if binary is None:
            binary, _ = cuda.compiler.compile_using_nvrtc(source, NVRTC_OPTIONS, cache_in_memory=not on_disk)
            if on_disk:
                cache.save(name, binary, source)
        module = cuda.Module()
        module.load(binary)
        return module.get_function("stage")
