"""Forking beside a thread that compiles."""

import os
import subprocess
import sys

import pytest

FORK = """
import os, signal, threading, time
import dask, lazyops as xp
from lazyops_scheduler.kernels.llvm import kernel

dask.config.set({"lazyops.kernel": "llvm"})
def run(x):
    return x.compute(scheduler="sync")

compiling, compile_nest = threading.Event(), kernel.compile_nest
def slowly(*args):
    compiling.set()
    time.sleep(0.3)
    return compile_nest(*args)
kernel.compile_nest = slowly

threading.Thread(target=run, args=[xp.arange(9.0) * 2 + 1]).start()
compiling.wait()
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(int(run(xp.sum(xp.arange(4.0) ** 2))))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_a_compilation_can_compile():
    ran = subprocess.run([sys.executable, "-c", FORK], capture_output=True, text=True, timeout=120)
    assert ran.stdout.strip() == "14", ran.stderr
