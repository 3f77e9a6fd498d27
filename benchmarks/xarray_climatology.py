"""Time a monthly climatology and anomaly in xarray, on lazyops and on dask.array, from an uncompressed Zarr store.

Both run the same code, from `open_zarr` to results in memory, and their results are compared.
"""

import argparse
import tempfile
import time
from pathlib import Path

import dask
import numpy as np
import xarray as xr

import lazyops

MAP = {"lat": 180, "lon": 360}
DAYS_IN_A_CHUNK = 60


def write_store(path: Path, gigabytes: float) -> None:
    """Write daily float32 temperatures on a one-degree grid, with NaN over a block of land."""
    days = round(gigabytes * 1e9 / (4 * MAP["lat"] * MAP["lon"]))
    noise = lazyops.random.default_rng(0).standard_normal((days, *MAP.values()), np.float32)
    coords = {"time": xr.date_range("2001-01-01", periods=days), **{name: np.arange(n) for name, n in MAP.items()}}
    field = xr.DataArray(285 + 5 * noise, coords, name="temperature")
    field = field.where((field.lat > 50) | (field.lon > 120)).chunk(time=DAYS_IN_A_CHUNK, lat=-1, lon=-1)
    field.to_zarr(path, consolidated=False, encoding={"temperature": {"compressors": None}})


def analysis(path: Path, library: str) -> xr.Dataset:
    field = xr.open_zarr(path, consolidated=False, chunked_array_type=library)["temperature"]
    months = field.groupby("time.month")
    climatology = months.mean()
    return xr.Dataset({"climatology": climatology, "anomaly": (months - climatology).drop_vars("month")})


def timed(path: Path, library: str) -> tuple[float, xr.Dataset]:
    start = time.perf_counter()
    result = analysis(path, library).compute()
    return time.perf_counter() - start, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--gigabytes", type=float, default=1, help="the size of the store; memory needs four times this"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--explain", action="store_true", help="print the plan of lazyops, and time nothing")
    arguments = parser.parse_args()
    settings = {"num_workers": arguments.threads, "lazyops.num-workers": arguments.threads, "lazyops.progress": False}
    with tempfile.TemporaryDirectory() as folder, dask.config.set(settings):
        path = Path(folder, "temperature.zarr")
        write_store(path, arguments.gigabytes)
        if arguments.explain:
            print(lazyops.explain(*(variable.data for variable in analysis(path, "lazyops").values())))
            return
        seconds: dict[str, list[float]] = {"lazyops": [], "dask": []}
        results = {}
        for _ in range(arguments.rounds):
            for library, times in seconds.items():
                results.pop(library, None)
                elapsed, results[library] = timed(path, library)
                times.append(elapsed)
    for name, ours in results["lazyops"].items():
        for got, expected in zip(ours.values, results["dask"][name].values, strict=True):
            np.testing.assert_allclose(got, expected, rtol=0, atol=2e-3)
    ours, theirs = min(seconds["lazyops"]), min(seconds["dask"])
    print("| job | lazyops seconds | dask.array seconds | ratio |\n|---|--:|--:|--:|")
    print(f"| climatology and anomaly, {arguments.gigabytes:g} GB | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f}× |")


if __name__ == "__main__":
    main()
