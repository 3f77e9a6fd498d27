"""The calls of CuPy, on an imitation whose streams do nothing until they are waited for, and on a GPU if any."""

import collections
import contextlib
import ctypes
import sys
import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from lazyops_scheduler.devices import cuda_transfers, named
from lazyops_scheduler.devices.cuda import NVRTC_OPTIONS, CudaDevice

PIECE = 2**17
LINE = np.random.default_rng(0).normal(size=120_000)
BLOCKS = {
    "a vector": LINE,
    "short rows, backwards": LINE.reshape(-1, 6)[::-1, :5],
    "rows longer than a piece": LINE.reshape(-1, 3).T,
    "booleans": np.tile(LINE > 0, 3),
    "the other byte order": LINE.astype(LINE.dtype.newbyteorder()),
    "few elements": LINE[:10],
}


class Stream(contextlib.AbstractContextManager):
    def __init__(self, non_blocking):
        assert non_blocking, "it would wait for the null stream"
        self.queue = collections.deque()

    def __exit__(self, *error):
        pass

    def record(self):
        event = SimpleNamespace(done=False)

        def synchronize():
            while not event.done:
                self.queue.popleft()()

        event.synchronize = synchronize
        self.queue.append(lambda: setattr(event, "done", True))
        return event

    def wait_event(self, event):
        self.queue.append(event.synchronize)


class Pointer:
    def __init__(self, ptr):
        self.ptr = ptr

    def __add__(self, offset):
        return Pointer(self.ptr + offset)

    def copy_from_host_async(self, source, size, stream):
        target = self.ptr  # Nothing in a queue keeps memory alive.
        stream.queue.append(lambda: ctypes.memmove(target, source, size))

    def copy_from_device_async(self, source, size, stream):
        self.copy_from_host_async(source.ptr, size, stream)

    def copy_to_host_async(self, target, size, stream):
        Pointer(target).copy_from_host_async(self.ptr, size, stream)


class OnDevice(np.ndarray):
    data = property(lambda self: Pointer(self.ctypes.data))


class Pinned(np.ndarray):
    ptr = property(lambda self: self.ctypes.data)


class Imitation:
    """As much of CuPy as transfers use. Memory that goes back to a pool is overwritten at once."""

    def __init__(self):
        self.null, self.held, self.most_held, self.pool = Stream(True), collections.Counter(), 0, []
        self.cuda = SimpleNamespace(
            Stream=mock.Mock(Stream, wraps=Stream, null=self.null),
            alloc=lambda size: self._lent("device", size, lambda memory: Pointer(memory.ctypes.data)),
            alloc_pinned_memory=lambda size: self._lent("host", size, lambda memory: memory.view(Pinned)),
        )

    def _lent(self, side, size, wrap):
        def free():
            memory[...] = 0xA5
            self.held[side] -= len(memory)

        self.pool.append(memory := np.zeros(1 << (size - 1).bit_length(), np.uint8))
        self.held[side] += len(memory)
        self.most_held = max(self.most_held, self.held[side])
        weakref.finalize(lent := wrap(memory), free)
        return lent

    def empty(self, shape, dtype):
        return np.zeros(shape, dtype).view(OnDevice)

    def asarray(self, block):
        return block.view(OnDevice)

    def ascontiguousarray(self, block):
        assert block.flags.c_contiguous
        return block

    def asnumpy(self, block):
        self.null.record().synchronize()
        return np.array(block)


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setattr(cuda_transfers, "PIECE_BYTES", PIECE)
    return Imitation()


@pytest.fixture(params=["imitation", pytest.param("device", marks=pytest.mark.gpu)])
def transfers(request, cupy):
    return cuda_transfers.Transfers(cupy) if request.param == "imitation" else named("cuda:0")


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_may_change_as_soon_as_it_is_sent(transfers, name):
    block = BLOCKS[name].copy("K")
    sent = [transfers.upload(block), transfers.upload(BLOCKS[name])]
    block[...] = 0
    for each in sent:
        np.testing.assert_array_equal(transfers.download(each), BLOCKS[name])


def test_an_upload_crosses_the_bus_ahead_of_the_kernels_in_the_queue(cupy):
    transfers, kernel = cuda_transfers.Transfers(cupy), cupy.null.record()
    sent = transfers.upload(LINE[: PIECE // 4])
    transfers._uploads.record().synchronize()
    assert not kernel.done
    transfers.download(sent)
    assert kernel.done


@pytest.mark.parametrize("size", [9000, 20_000, len(LINE)])
def test_staging_stays_within_what_the_plan_counts(cupy, size):
    transfers = cuda_transfers.Transfers(cupy)
    sent = [transfers.upload(LINE[:size]) for _ in range(5)]
    transfers.download(sent[-1])
    assert 0 < cupy.most_held <= cuda_transfers.staging_bytes(8 * size)


def test_a_kernel_is_compiled_once_for_each_architecture_and_never_flushes_subnormals(monkeypatch):
    files, cupy = {}, mock.MagicMock(**{"cuda.runtime.getDeviceCount.return_value": 1})
    compiler, cupy.cuda.nvrtc.getVersion = cupy.cuda.compiler, lambda: (12, 9)
    compiler.compile_using_nvrtc.return_value = b"binary", {}
    compiler._kernel_cache_backend = SimpleNamespace(load=files.get, save=lambda name, x, _: files.update({name: x}))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupyx", mock.MagicMock())
    monkeypatch.delenv("CUPY_CACHE_IN_MEMORY", raising=False)
    for architecture, source, compilations in [("80", "a", 1), ("80", "a", 1), ("80", "b", 2), ("90", "a", 3)]:
        cupy.cuda.Device.return_value.compute_capability = architecture
        CudaDevice("cuda:0").launch(source, 1, 1, np.zeros(1, np.int64))
        assert compiler.compile_using_nvrtc.call_count == compilations
        assert compiler.compile_using_nvrtc.call_args.args[1] == NVRTC_OPTIONS
    assert cupy.cuda.Module().load.call_args_list == [mock.call(b"binary")] * 4
