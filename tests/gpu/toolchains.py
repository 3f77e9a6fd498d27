"""Compiling generated CUDA source without a GPU: by NVRTC, and for the host by a C++ compiler and a shim."""

import ctypes
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from lazyops_scheduler.devices.cuda import NVRTC_OPTIONS
from lazyops_scheduler.kernels.cuda.source import prelude

HOST_OPTIONS = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-fsanitize=undefined,float-cast-overflow"]
HOST_OPTIONS += ["-fno-sanitize=null,alignment,pointer-overflow,vptr", "-fsanitize-undefined-trap-on-error"]
# Or else libraries would share the shared memory of templates whose states have one name but different sizes.
HOST_OPTIONS += ["-fvisibility=hidden"]


def missing(reason):
    """Skip on a user's machine, and fail in CI, which must have every tool."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def together(sources):
    """Return kernels, each named `stage`, as one source in which they are numbered."""
    bodies = [source.removeprefix(prelude()).replace("stage", f"stage{n}") for n, source in enumerate(sources)]
    return prelude() + "".join(bodies)


@functools.cache
def _nvrtc():
    spec = importlib.util.find_spec("nvidia")
    for folder in spec.submodule_search_locations if spec else ():
        for path in sorted(Path(folder).glob("*/lib/libnvrtc.so.*")):
            for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(builtins)
            return ctypes.CDLL(path)
    return None


def nvrtc(source, architecture):
    """Return the PTX of some source, or raise with the compiler's log. A name such as sm_80 also assembles it."""
    library = _nvrtc() or missing("NVRTC is not installed: pip install nvidia-cuda-nvrtc-cu12")
    program = ctypes.c_void_p()
    assert library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"stage.cu", 0, None, None) == 0

    def text(what):
        size = ctypes.c_size_t()
        getattr(library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    # CuPy adds the last two.
    options = [*NVRTC_OPTIONS, f"-arch={architecture}", "--device-as-default-execution-space"]
    try:
        if library.nvrtcCompileProgram(
            program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
        ):
            raise SyntaxError(text("ProgramLog"))
        return text("PTX")
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


@functools.cache
def _host_compiler():
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    probe = b"#include <ucontext.h>\n_Float16 half;"
    if compiler is None:
        return None
    done = subprocess.run([compiler, "-xc++", "-fsyntax-only", "-"], input=probe, capture_output=True)
    return None if done.returncode else compiler


def host_launchers(sources):
    """Return, for each source, a function that runs it on the host and counts its stores. Undefined behaviour traps."""
    compiler = _host_compiler() or missing("no C++ compiler with _Float16 and ucontext.h, such as g++ 12 on Linux")
    launchers = [f"LAUNCHER(stage{n})\n" for n in range(len(sources))]
    counted, stores = re.subn(r"(OP void store\(.*?\) \{)", r"\1 shim::written += sizeof(*at);", together(sources))
    assert stores == 2
    whole = (Path(__file__).parent / "shim.h").read_text() + counted + "".join(launchers)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "kernels.so")
        done = subprocess.run(
            [compiler, *HOST_OPTIONS, "-o", path, "-xc++", "-"], input=whole, text=True, capture_output=True
        )
        assert not done.returncode, done.stderr[:4000]
        library = ctypes.PyDLL(path)  # It keeps the GIL, and so the shim's globals to one launch at a time.
    functions = [getattr(library, f"launch_stage{n}") for n in range(len(sources))]
    for function in functions:
        function.restype = ctypes.c_long
        function.argtypes = [ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p, ctypes.c_ulong]
    return functions
