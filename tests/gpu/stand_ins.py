"""GPUs made of host memory, which take the place of "cuda:0"."""

import contextlib
from unittest import mock

import array_api_strict as strict
import numpy as np
import scipy.linalg
import scipy.special

from lazyops_scheduler import devices
from lazyops_scheduler.devices import Gpu, Span
from tests.gpu.toolchains import host_launchers

_LAUNCHERS = {}


class StrictGpu(Gpu):
    """Chunks of array-api-strict on a device that refuses conversion to NumPy. CUDA source is built for the host."""

    xp = strict
    free = 2**32

    def __init__(self, number=0):
        self.name, self.handle = f"cuda:{number}", strict.Device(f"device{number + 1}")
        self.uploads, self.downloads, self.launches = [], [], []
        self.written, self.only_collects = 0, False

    def empty(self, shape, dtype):
        """Return memory that, like CuPy's, is not zero."""
        block = super().empty(shape, dtype)
        self.inside(block).reshape(-1).view(np.uint8)[...] = 0x01 if np.dtype(dtype).kind == "b" else 0xA5
        return block

    def dtype(self, dtype):
        return getattr(strict, np.dtype(dtype).name)

    def dtype_of(self, block):
        return self.inside(block).dtype

    def inside(self, block):
        assert self.holds(block), f"{type(block).__name__} is not an array of {self.name}"
        return block._array

    def outside(self, array):
        return strict.asarray(array, device=self.handle)

    def holds(self, array):
        return type(array).__module__.startswith("array_api_strict") and array.device == self.handle

    def copy_from_host(self, block):
        assert type(block) is np.ndarray
        assert block.ndim
        self.uploads.append(np.array(block, order="C"))
        return self.outside(self.uploads[-1])

    def download(self, block):
        self.downloads.append(self.inside(block).copy())
        return self.downloads[-1]

    def span(self, block):
        return Span(self.inside(block).ctypes.data, self.inside(block).strides)

    def strided(self, block, shape, strides):
        return self.outside(super().strided(self.inside(block), shape, strides))

    def reinterpreted(self, block, dtype):
        return self.outside(self.inside(block).view(dtype))

    def special(self, name, block):
        return self.outside(np.asarray(getattr(scipy.special, name)(self.inside(block))))

    def solve_triangular(self, triangles, sides, lower):
        """Take only what CuPy does, and like cuBLAS look for no zero on the diagonal."""
        a, b = self.inside(triangles), self.inside(sides)
        assert (a.shape[:-1], a.dtype) == (b.shape[:-1], b.dtype)
        assert b.size
        solved, trsm = np.empty_like(b), scipy.linalg.get_blas_funcs("trsm", [a])
        for place in np.ndindex(a.shape[:-2]):
            solved[place] = trsm(1, a[place], b[place], lower=lower)
        return self.outside(solved)

    def free_bytes(self):
        return self.free

    def launch(self, source, blocks, threads, words):
        self.launches.append(source)
        assert 0 < blocks < 2**31
        assert words.nbytes <= 4096
        if not self.only_collects:
            build([source])
            written = _LAUNCHERS[source](blocks, threads, words.ctypes.data, words.nbytes)
            assert written >= 0, "wrong words, or uneven barriers"
            self.written += written

    def sources_of(self, work):
        """Return the sources that some work would launch, without running them."""
        self.launches, self.only_collects = [], True
        try:
            work()
        finally:
            self.only_collects = False
        return list(dict.fromkeys(self.launches))


class BareGpu(StrictGpu):
    """The same over plain NumPy arrays, which can hold float16, for calling kernels directly."""

    xp = np

    def __init__(self):
        super().__init__()
        self.handle = "cpu"

    def dtype(self, dtype):
        return dtype

    def inside(self, block):
        return block

    outside = inside


def build(sources):
    """Build for the host, in one go, those sources that have not been."""
    if new := [source for source in sources if source not in _LAUNCHERS]:
        _LAUNCHERS.update(zip(new, host_launchers(new), strict=True))


def _argsort_as_cupy(x, /, *, axis=-1, descending=False, stable=True):
    """Order a vector of floats as a radix sort does: NaNs by their bits, and so before -inf if their sign is set."""
    assert not descending
    keys = x._array
    if keys.ndim == 1 and keys.dtype.kind == "f":
        codes = np.abs(keys).view(f"i{keys.itemsize}")
        keys = np.where(np.signbit(keys), -codes, codes)
    return strict.asarray(np.argsort(keys, axis=axis, kind="stable"), device=x.device)


def _sort_as_cupy(x, /, *, axis=-1, **options):
    return strict.take_along_axis(x, _argsort_as_cupy(x, axis=axis, **options), axis=axis)


@contextlib.contextmanager
def standing_in(*gpus):
    """Make some stand-ins the only GPUs."""
    with (
        mock.patch.dict(devices._KNOWN, {"cpu": devices.HOST, **{gpu.name: gpu for gpu in gpus}}, clear=True),
        mock.patch.multiple(strict, sort=_sort_as_cupy, argsort=_argsort_as_cupy),
    ):
        yield
