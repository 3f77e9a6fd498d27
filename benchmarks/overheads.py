"""Time the fixed costs of lazyops beside dask.array's: importing, building an op, a tiny result and a first run."""

import pickle
import subprocess
import sys
import time
import timeit

import dask.array
import numpy as np

import lazyops

LIBRARIES = (lazyops, dask.array)
IMPORT = "import time; start = time.perf_counter(); import {0}; print(time.perf_counter() - start)"
FIRST_RUN = """
import time, numpy as np, {0} as xp
a, b, c = (xp.from_array(np.random.default_rng(seed).random(2**25), chunks=2**21) for seed in range(3))
start = time.perf_counter()
(2 * a + 3 * b * c - a / (1 + b * b) + (c - 0.5) * (a + b)).compute(num_workers=2)
print(time.perf_counter() - start)
"""


def in_new_process(template: str, library) -> float:
    command = [sys.executable, "-c", template.format(library.__name__)]
    return min(float(subprocess.check_output(command)) for _ in range(5))


def each_call(work, library) -> float:
    x = library.from_array(np.arange(100.0), chunks=25)
    numbers = iter(range(10**6))  # A new scalar each time, so that no library finds the op in a cache.
    return min(timeit.repeat(lambda: work(x, next(numbers)), number=100, repeat=7)) / 100


def chain(length: int) -> float:
    start = time.perf_counter()
    x = lazyops.arange(10.0)
    for turn in range(length):
        x = x + turn
    assert pickle.loads(pickle.dumps(x)).compute()[0] == sum(range(length))
    return time.perf_counter() - start


def main() -> None:
    rows = {
        "import": (in_new_process, IMPORT),
        "build one op": (each_call, lambda x, number: x + number),
        "build and compute `x + n` on 100 elements": (each_call, lambda x, number: (x + number).compute()),
        "build and compute `sum(x + n)` on 100 elements": (each_call, lambda x, number: (x + number).sum().compute()),
        "first run of `arithmetic` in a process, with compilation": (in_new_process, FIRST_RUN),
    }
    print("| ms | lazyops | dask.array |\n|---|--:|--:|")
    for name, (measure, work) in rows.items():
        ours, theirs = (
            np.format_float_positional(measure(work, xp) * 1e3, 3, fractional=False, trim="-") for xp in LIBRARIES
        )
        print(f"| {name} | {ours} | {theirs} |", flush=True)
    for length in (10_000, 100_000):
        print(f"| build, pickle and compute a chain of {length:,} ops | {chain(length) * 1e3:.0f} | |", flush=True)


if __name__ == "__main__":
    main()
