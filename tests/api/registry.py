"""Property cases, keyed by the name of the function that they test. Every module of `cases/` is loaded.

A case takes Hypothesis's `draw` and the function's name, and returns a `Call`. The harness draws the chunks.
"""

import importlib
from pathlib import Path

import dask
import numpy as np

import lazyops as xp
from tests.oracle import assert_eq, run_settings

CASES = {}
EXEMPT = {}
"""Public functions that build no array from arrays, each with the file that tests it instead."""


class Call:
    """`function(xp, *inputs)` should give for lazy arrays what it gives for NumPy's: an array or a sequence of them.

    `oracle(*inputs)` replaces NumPy's run of the function. `check(result)` replaces the whole comparison. `counts`
    says that the function counts a length that depends on data when it is called. Other keywords go to `assert_eq`.
    """

    def __init__(self, function, *inputs, oracle=None, check=None, counts=False, **tolerances):
        self.function, self.inputs, self.tolerances = function, inputs, tolerances
        self.oracle, self.check, self.counts = oracle, check, counts

    def build(self, arrays):
        return self.function(xp, *arrays)

    def verify(self, result):
        if self.check is not None:
            self.check(result)
            return
        inputs = [array.copy() for array in self.inputs]
        with np.errstate(all="ignore"):
            expected = self.function(np, *inputs) if self.oracle is None else self.oracle(*inputs)
        pairs = [(result, expected)] if isinstance(result, xp.Array) else zip(result, expected, strict=True)
        for lazy, wanted in pairs:
            assert_eq(lazy, wanted, **self.tolerances)


def case(*names):
    """Register a case under these names, such as "sum", "linalg.qr" or "Array.__getitem__"."""

    def register(function):
        for name in names:
            assert name not in CASES, f"{name} has two cases"
            CASES[name] = function
        return function

    return register


def exempt(tested_in, *names):
    """Record that these public functions have no case, and which file under tests/ tests them."""
    EXEMPT.update(dict.fromkeys(names, tested_in))


def load():
    """Import every module of cases, and return the names in order."""
    for path in sorted((Path(__file__).parent / "cases").glob("*.py")):
        importlib.import_module(f"tests.api.cases.{path.stem}")
    return sorted(CASES)


def run_case(name, draw, lazy):
    """Draw one call and compare it with NumPy, on whatever scheduler is active. `lazy` is `chunked` or `filtered`."""
    call = CASES[name](draw, name)
    arrays = [draw(lazy(array)) for array in call.inputs]
    with dask.config.set(draw(run_settings())):
        call.verify(call.build(arrays))
