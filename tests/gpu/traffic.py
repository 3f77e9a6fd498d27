"""Counting what a run asks of a stand-in, as a real GPU would feel it."""

import contextlib
import dataclasses
import inspect
from unittest import mock

import array_api_strict as strict
import numpy as np
from array_api_strict._array_object import Array

_WAITING = {"__bool__", "__int__", "__float__", "__complex__", "__index__", "nonzero", "repeat", "unique_values"}
_NOT_WORK = {"empty", "empty_like", "__new__", "__init__", "__array_namespace__", "__repr__", "__buffer__"}


@dataclasses.dataclass
class Traffic:
    launches: int = 0
    """Generated kernels, and one for each call of the array library that writes: CuPy takes at least that."""
    waits: int = 0
    """The times that the host needs a value, and so stops until the GPU has caught up."""
    written: int = 0
    """The bytes that launches store."""
    uploads: int = 0


@contextlib.contextmanager
def counting(gpu):
    """Yield the traffic of one thread's work on a stand-in. It is complete when the context ends."""
    traffic, within = Traffic(), []
    before = len(gpu.launches), len(gpu.downloads), len(gpu.uploads), gpu.written

    def written_by(name, arguments, result):
        given = [each._array for each in arguments if isinstance(each, Array)]
        if name == "__setitem__":
            return given[0][arguments[1]] if len(given) < 3 else given[-1]
        if not isinstance(result, Array) or (name == "__getitem__" and len(given) == 1):
            return None
        is_view = not name.startswith("__i") and any(np.may_share_memory(result._array, each) for each in given)
        return None if is_view else result._array

    def counted(name, function):
        def call(*arguments, **options):
            within.append(name)
            try:
                result = function(*arguments, **options)
            finally:
                within.pop()
            if not within and name != "asarray":
                traffic.waits += name in _WAITING
                if (array := written_by(name, arguments, result)) is not None and array.size:
                    traffic.launches += 1
                    traffic.written += array.nbytes
            return result

        return call

    with contextlib.ExitStack() as stack:
        for owner in (Array, strict, strict.linalg, strict.fft):
            for name, member in list(vars(owner).items()):
                if inspect.isfunction(member) and name.startswith("__") == (owner is Array) and name not in _NOT_WORK:
                    stack.enter_context(mock.patch.object(owner, name, counted(name, member)))
        yield traffic
    after = len(gpu.launches), len(gpu.downloads), len(gpu.uploads), gpu.written
    launches, downloads, traffic.uploads, written = (now - then for now, then in zip(after, before, strict=True))
    traffic.launches += launches
    traffic.waits += downloads
    traffic.written += written
