"""A digest of a Python object that is the same in another process only if the object is: its data, and its code.

A pickle will not do, since it knows a module's functions by name. Here a user's function stands for its bytecode and
all that this names, and a library's for its name and the library's release.
"""

from __future__ import annotations

import builtins
import copyreg
import dis
import functools
import hashlib
import importlib
import itertools
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from dask.utils import SerializableLock

from lazyops.driver.libraries import release_of

_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented))
_INERT = (type(threading.Lock()), type(threading.RLock()), SerializableLock, TypeVar)
"""Kinds of object that no result depends on."""
_DYNAMIC_LOOKUPS = (eval, exec, globals, builtins.__import__, importlib.import_module, sys.modules)
"""With any of these a function can reach code that its bytecode does not name, so it gets no digest."""
_BOOKKEEPING = frozenset(
    {
        *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "__warningregistry__"),
        *("__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "__doc__", "_abc_impl"),
        *("__annotations__", "__annotate_func__", "__annotations_cache__", "__dataclass_fields__", "__orig_bases__"),
    }
)
"""What Python keeps in a module or a class for itself."""
_IMMUTABLE_TYPE = 1 << 8
"""CPython's flag for a class that was written in C."""
_BYTES_PER_OBJECT = 256
"""Visiting an object takes at least as long as hashing so many bytes."""


class UnknownStateError(Exception):
    """Nothing tells whether an object is the same as in another process."""


class Digester:
    """Digests objects, each once. `stand_in` may replace any of them by what identifies it."""

    def __init__(self, stand_in: Callable[[Any], Any], limit: float) -> None:
        self._stand_in, self._limit, self._left = stand_in, limit, limit
        self._seen: dict[int, tuple[Any, bytes]] = {}
        self._depth = 0
        self._release = functools.cache(release_of)

    def digest(self, value: Any) -> str:
        """Return an object's digest. Raise UnknownStateError if that would hash more than `limit` further bytes."""
        if not self._depth:
            self._left = self._limit
        return self._of(value).hex()

    def _of(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return hashlib.sha256(ascii(value).encode()).digest()
        if id(value) not in self._seen:
            # Until it is done, an object that refers to itself finds its depth. Holding it keeps its id from reuse.
            self._seen[id(value)] = value, self._of(f"depth {self._depth}")
            self._depth += 1
            digest = hashlib.sha256()
            other = self._stand_in(value)
            for part in self._parts(value) if other is value else ("stand-in", other):
                self._spend(_BYTES_PER_OBJECT + (len(part) if type(part) in (str, bytes) else 0))
                digest.update(self._of(part))
            self._depth -= 1
            self._seen[id(value)] = value, digest.digest()
        return self._seen[id(value)][1]

    def _spend(self, nbytes: int) -> None:
        self._left -= nbytes
        if self._left < 0:
            raise UnknownStateError

    def _parts(self, value: Any) -> Iterator[Any]:
        """Yield the objects that together identify one."""
        kind = type(value)
        yield kind.__qualname__
        if any(value is each for each in _DYNAMIC_LOOKUPS):
            raise UnknownStateError
        if kind in (tuple, list):
            yield from value
        elif kind in (dict, types.MappingProxyType):
            yield from itertools.chain.from_iterable(list(value.items()))
        elif isinstance(value, (set, frozenset)):
            yield from (kind, getattr(value, "__dict__", None), *sorted(map(self._of, value)))
        elif isinstance(value, np.ndarray):
            yield from (kind, value.dtype, value.shape, self._elements(np.asarray(value)))
            yield None if kind is np.memmap else getattr(value, "__dict__", None)
        elif isinstance(value, np.dtype) and value.kind in "biufcmMSUO":
            yield value.str  # Equal dtypes can differ in their pickles.
        elif isinstance(value, types.ModuleType):
            yield self._release(value.__name__) or _members(value)
            yield value.__name__
        elif kind is types.CodeType:
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable)
            yield from (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags)
        elif kind is types.FunctionType:
            yield from self._function(value)
        elif isinstance(value, type):
            yield self._library_name(value) or (kind, value.__qualname__, value.__bases__, _members(value))
        elif kind is types.MethodType:
            yield from (value.__func__, value.__self__)
        elif kind in (staticmethod, classmethod):
            yield value.__func__
        elif kind is property:
            yield from (value.fget, value.fset)
        elif kind is itertools.count:
            yield repr(value)
        elif not (isinstance(value, _INERT) or any(value is each for each in (os.environ, sys.stdout, sys.stderr))):
            yield from self._instance(value)

    def _elements(self, array: np.ndarray[Any, Any]) -> Any:
        self._spend(array.nbytes)
        if array.dtype.hasobject:
            return array.tolist()
        digest = hashlib.sha256()
        pieces: Any = np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], order="C")
        for piece in pieces:
            digest.update(piece.tobytes())
        return digest.digest()

    def _library_name(self, value: Any, name: str | None = None) -> tuple[str, str, str] | None:
        """Return a library's release and the name of an object in it, if it has one."""
        name = name or value.__qualname__
        is_compiled_class = isinstance(value, type) and value.__flags__ & _IMMUTABLE_TYPE
        # SciPy's ufuncs do not say where they are from.
        declared = getattr(value, "__module__", None)
        holders = (key for key, module in sys.modules.copy().items() if name in getattr(module, "__dict__", ()))
        for module in [declared] if isinstance(declared, str) else sorted(holders):
            found = sys.modules.get(module)
            for part in name.split("."):
                found = getattr(found, part, None)
            if (found is value or is_compiled_class) and (release := self._release(module)):
                return release, module, name
        return None

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        # A decorator may have given it the `__module__` of what it wraps.
        release = self._release(function.__globals__.get("__name__", ""))
        yield function.__code__
        if release and (name := self._library_name(function)):
            yield name
            return
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))
        for cell in function.__closure__ or ():
            try:
                yield (cell.cell_contents,)
            except ValueError:
                yield ()
        yield release or list(self._used(function.__code__, function.__globals__))

    def _used(self, code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
        """Yield the globals that some code names, and the modules that it imports."""
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                value = namespace.get(step.argval, vars(builtins).get(step.argval))
                loads = itertools.takewhile(
                    lambda later: later.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[place + 1 :]
                )
                yield self._narrowed(value, [load.argval for load in loads])
            elif step.opname == "IMPORT_NAME":
                name, level, taken = step.argval, steps[place - 2].argval, steps[place - 1].argval
                yield (not level and self._release(name)) or builtins.__import__(name, namespace, None, taken, level)
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                yield from self._used(inner, namespace)

    def _narrowed(self, value: Any, attributes: list[str]) -> Any:
        """Return what `module.name` stands for: that one member of a user's module, and a library as a whole."""
        for attribute in attributes:
            if not isinstance(value, types.ModuleType) or attribute not in vars(value):
                break
            member = vars(value)[attribute]
            if self._release(value.__name__) and not any(member is each for each in _DYNAMIC_LOOKUPS):
                break
            value = member
        return value

    def _instance(self, value: Any) -> Iterator[Any]:
        """Yield what identifies any other object: what pickling it would save, and the rest of its state."""
        kind = type(value)
        if str(kind.__module__).startswith("numba.") and hasattr(value, "_reduce_states"):
            yield {key: state for key, state in value._reduce_states().items() if key != "uuid"}
            return
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if not isinstance(reduced, str):
            yield kind
            yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)
            if not self._release(kind.__module__):
                yield object.__getstate__(value)  # What a pickle leaves out is still there for threads to use.
        elif name := self._library_name(value, reduced):
            yield name
        elif hasattr(value, "__wrapped__"):
            yield from (kind, value.__wrapped__)
        else:
            raise UnknownStateError


def _members(owner: Any) -> dict[str, Any]:
    return {name: member for name, member in sorted(vars(owner).items()) if name not in _BOOKKEEPING}
