"""Code that is quick to make, and code that is kept on disk."""

import itertools
import os
import subprocess
import sys
from types import SimpleNamespace

import dask.config
import numpy as np
import pytest

import lazyops as xp
from lazyops_scheduler.kernels.llvm import disk_cache, jit
from lazyops_scheduler.kernels.llvm.kernel import CompiledKernel
from tests.scheduler.kernels.tracing import assert_same_bits, trace
from tests.systems import needs_modes, only_on_windows

X = np.random.default_rng(0).normal(size=(37, 1003))


@pytest.fixture
def levels(monkeypatch):
    """The level of each compilation."""
    made, compile_ = [], jit._compile
    monkeypatch.setattr(jit, "_compile", lambda source, level: made.append(level) or compile_(source, level))
    return made


@pytest.fixture
def optimised_after_one_call(monkeypatch):
    """A real clock may not advance in a call: on Windows, that of a thread ticks 64 times a second."""
    monkeypatch.setattr(jit, "OPTIMISING_SECONDS_PER_LINE", 1e-15)
    monkeypatch.setattr(jit, "time", SimpleNamespace(thread_time=itertools.count().__next__))


@pytest.fixture
def folder(tmp_path):
    with dask.config.set({"lazyops.kernel-cache": tmp_path / "kernels"}):
        yield tmp_path / "kernels"


def run_new_kernel(function=lambda x: x * x + x, calls=1):
    kernel, out = CompiledKernel(trace(function, [X])[0]), np.empty_like(X)
    for _ in range(calls):
        kernel(X.shape, [X], [], [out])
        assert_same_bits(out, function(X))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("axes", [(0,), (1,)])
def test_quick_and_optimised_code_give_the_same_bits(dtype, axes, levels, optimised_after_one_call):
    x = X.astype(dtype)
    program, _ = trace(lambda x: np.exp(x * x + x) / np.tanh(x) + x * x, [x], "sum", "deviations", "argmax")
    kernel = CompiledKernel(program)
    quick = kernel(x.shape, [x], [], [], axes)
    assert levels == [0]
    for _ in range(2):
        for before, after in zip(quick, kernel(x.shape, [x], [], [], axes), strict=True):
            assert_same_bits(np.stack(after), np.stack(before))
    assert levels == [0, 2]


def test_optimised_code_replaces_quick_code_on_disk(folder, levels, optimised_after_one_call):
    for calls, compiled in [(1, [0]), (1, [0]), (2, [0, 2]), (2, [0, 2])]:
        run_new_kernel(calls=calls)
        assert levels == compiled


@needs_modes
def test_the_folder_and_its_entries_are_private(folder):
    run_new_kernel()
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_new_process_compiles_nothing(tmp_path):
    code = """
import sys, numpy as np, lazyops as xp
from lazyops_scheduler.kernels.llvm import jit
if sys.argv[1] == "again":
    jit._compile = None
x = np.linspace(0, 9, 2**18)
np.testing.assert_allclose(xp.sin(xp.exp(xp.asarray(x) / 9)).compute(num_workers=1), np.sin(np.exp(x / 9)))
"""
    caches = "LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME"
    environment = {**os.environ, caches: str(tmp_path), "DASK_LAZYOPS__KERNEL_CACHE": "True"}
    for turn in ("first", "again"):
        subprocess.run([sys.executable, "-c", code, turn], check=True, env=environment)
    assert len(list(tmp_path.glob("lazyops/kernels/*"))) == 1


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + data[:98:-1]])
def test_a_damaged_entry_is_replaced(damage, folder, levels):
    run_new_kernel()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    run_new_kernel()
    run_new_kernel()
    assert len(levels) == 2


def test_an_entry_serves_only_its_own_code_cpu_and_version(folder, levels, monkeypatch):
    run_new_kernel()
    (first,) = folder.iterdir()
    run_new_kernel(lambda x: x - x * x)
    (second,) = set(folder.iterdir()) - {first}
    second.replace(first)
    run_new_kernel()
    monkeypatch.setattr(jit, "__version__", "0")
    run_new_kernel()
    other = jit.host()._replace(cpu="generic")
    monkeypatch.setattr(jit, "host", lambda: other)
    run_new_kernel()
    assert len(levels) == 5


@needs_modes
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_folder_that_others_can_write_is_not_used(mode, folder, levels):
    run_new_kernel()
    folder.chmod(mode)
    run_new_kernel()
    run_new_kernel(lambda x: x - x * x)
    assert (len(levels), len(list(folder.iterdir()))) == (3, 1)


@only_on_windows
def test_a_folder_outside_the_users_profile_is_not_used(folder, levels, monkeypatch):
    run_new_kernel()
    monkeypatch.setenv("USERPROFILE", str(folder.with_name("home")))
    run_new_kernel()
    run_new_kernel(lambda x: x - x * x)
    assert (len(levels), len(list(folder.iterdir()))) == (3, 1)


def test_a_folder_that_cannot_be_made_is_harmless(folder, levels):
    folder.touch()
    run_new_kernel()
    run_new_kernel()
    assert len(levels) == 2


def test_the_folder_is_bounded_and_keeps_the_users_own_files(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_ENTRIES", 8)
    folder.mkdir(mode=0o700)
    (folder / "mine.kernel").touch()
    for number in range(30):
        disk_cache.save(str(number), b"code")
        assert disk_cache.load(str(number)) == b"code"
        assert len(list(folder.iterdir())) <= 8
    disk_cache.save("large", bytes(disk_cache.MOST_ENTRY_BYTES + 1))
    assert disk_cache.load("large") is None
    assert (folder / "mine.kernel").exists()


def test_the_setting_turns_it_off_and_is_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with dask.config.set({"lazyops.kernel-cache": False}):
        run_new_kernel()
    assert list(tmp_path.iterdir()) == []
    with dask.config.set({"lazyops.kernel-cache": 3}), pytest.raises(TypeError, match="kernel-cache must be"):
        xp.arange(5).compute()
