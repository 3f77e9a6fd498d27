"""Time reading and writing local Zarr arrays, beside TensorStore and zarr-python, with zarrs if it is installed.

Each library moves the same volume between memory and a store of the same layout, with the same number of threads.
TensorStore is told not to flush each file, as the others do not.
"""

import argparse
import importlib.util
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore
import zarr
from zarr.codecs import BloscCodec, ZstdCodec

import lazyops

LAYOUTS: dict[str, dict[str, Any]] = {
    "shards": {"chunks": (32, 32, 32), "shards": (256, 256, 256), "compressors": ZstdCodec()},
    "zstd": {"chunks": (64, 64, 64), "compressors": ZstdCodec()},
    "blosc": {"chunks": (32, 256, 256), "compressors": BloscCodec(cname="lz4", shuffle="shuffle")},
}


def volume() -> np.ndarray:
    """Return 302 MB of uint16: a smooth pattern with six bits of noise."""
    values = np.random.default_rng(0).integers(0, 64, (256, 768, 768), dtype="uint16")
    return values + (350 + 300 * np.outer(np.sin(np.arange(768) / 37), np.cos(np.arange(768) / 53))).astype("uint16")


class Lazyops:
    def __init__(self, threads: int) -> None:
        self.threads = threads

    def write(self, path: Path, values: np.ndarray) -> None:
        lazyops.store(values, zarr.open_array(path), num_workers=self.threads, progress=False)

    def read(self, path: Path) -> np.ndarray:
        return lazyops.from_zarr(path).compute(num_workers=self.threads, progress=False)


class TensorStore:
    def __init__(self, threads: int) -> None:
        self.context = {"data_copy_concurrency": {"limit": threads}, "file_io_sync": False}

    def open(self, path: Path) -> Any:
        return tensorstore.open({"driver": "zarr3", "kvstore": f"{path.as_uri()}/", "context": self.context}).result()

    def write(self, path: Path, values: np.ndarray) -> None:
        self.open(path).write(values, can_reference_source_data_indefinitely=True).result()

    def read(self, path: Path) -> np.ndarray:
        return self.open(path).read().result()


class ZarrPython:
    def __init__(self, threads: int) -> None:
        self.config: dict[str, Any] = {"threading.max_workers": threads}

    def write(self, path: Path, values: np.ndarray) -> None:
        with zarr.config.set(self.config):
            zarr.open_array(path)[...] = values

    def read(self, path: Path) -> np.ndarray:
        with zarr.config.set(self.config):
            return zarr.open_array(path)[...]


class Zarrs(ZarrPython):
    def __init__(self, threads: int) -> None:
        self.config = {"threading.max_workers": threads, "codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}


LIBRARIES = {"lazyops": Lazyops, "tensorstore": TensorStore, "zarr-python": ZarrPython, "zarrs": Zarrs}


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def round_trip(library: Any, path: Path, values: np.ndarray, layout: dict[str, Any]) -> tuple[float, float]:
    """Return the seconds of a write and of a read."""
    zarr.create_array(path, shape=values.shape, dtype=values.dtype, **layout)
    writing, _ = timed(library.write, path, values)
    reading, result = timed(library.read, path)
    assert np.array_equal(result, values)
    shutil.rmtree(path)
    return writing, reading


def main() -> None:
    installed = [name for name in LIBRARIES if name != "zarrs" or importlib.util.find_spec("zarrs")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--libraries", nargs="+", choices=installed, default=installed)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    values, libraries = volume(), [LIBRARIES[name](arguments.threads) for name in arguments.libraries]
    print("| seconds |", " | ".join(arguments.libraries), "|\n|---|" + "--:|" * len(libraries))
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.layouts:
            rounds = [
                [round_trip(library, Path(folder, "a.zarr"), values, LAYOUTS[name]) for library in libraries]
                for _ in range(arguments.rounds)
            ]
            for action, best in zip(("write", "read"), np.min(rounds, axis=0).T, strict=True):
                print(f"| {action} {name} |", " | ".join(f"{seconds:.2f}" for seconds in best), "|", flush=True)


if __name__ == "__main__":
    main()
