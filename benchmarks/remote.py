"""Time work on an S3 bucket that answers every request after 50 ms.

jobs        a monthly climatology in xarray, and an anomaly from Zarr to Zarr, beside dask.array with the same threads
transports  reading the array into memory by each way to the bucket, beside TensorStore and zarr-python
"""

import argparse
import itertools
import os
import time
from collections.abc import Callable
from typing import Any

import dask.array
import numpy as np
import xarray as xr
import zarr
from slow_bucket import NAME, slow_bucket

import lazyops

MAP = {"lat": 180, "lon": 360}
SOURCE = f"s3://{NAME}/field.zarr"


def write_source(days: int, step: int, options: dict[str, Any]) -> np.ndarray:
    """Store daily float32 temperatures on a one-degree grid, to 1/64 of a degree, and return them."""
    values = np.round((285 + 5 * np.random.default_rng(0).standard_normal((days, *MAP.values()), np.float32)) * 64) / 64
    field = xr.DataArray(values, {"time": xr.date_range("2001-01-01", periods=days)}, ["time", *MAP], "temperature")
    layout = {"chunks": (step, *MAP.values()), "compressors": zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")}
    with zarr.config.set({"async.concurrency": 64}):
        field.to_zarr(SOURCE, encoding={"temperature": layout}, storage_options=options)
    return values


def timed(call: Callable[[], Any], rounds: int, requests: Any) -> tuple[float, int, Any]:
    """Return the best time of a call, its requests and its result."""
    best = np.inf
    for _ in range(rounds):
        before, start = requests.value, time.perf_counter()
        result = call()
        best = min(best, time.perf_counter() - start)
    return best, requests.value - before, result


def jobs(arguments: argparse.Namespace, values: np.ndarray, options: dict[str, Any], requests: Any) -> None:
    targets = (f"s3://{NAME}/anomaly-{number}.zarr" for number in itertools.count())

    def climatology(library: Any) -> np.ndarray:
        manager = library.__name__.partition(".")[0]
        field = xr.open_zarr(SOURCE, chunked_array_type=manager, storage_options=options)["temperature"]
        return field.groupby("time.month").mean().values

    def anomaly(library: Any) -> str:
        x = library.from_zarr(f"{SOURCE}/temperature", chunks=(arguments.step, -1, -1), storage_options=options)
        library.to_zarr(x - x.mean(axis=0), target := next(targets), storage_options=options)
        return target

    print("| job | seconds | requests | dask.array seconds | requests | speed-up |\n|---|--:|--:|--:|--:|--:|")
    for job in (climatology, anomaly):
        ours, theirs = (
            timed(lambda: job(library), rounds, requests)  # noqa: B023
            for library, rounds in ((lazyops, arguments.rounds), (dask.array, arguments.dask_rounds))
        )
        got, expected = ours[2], theirs[2]
        if job is anomaly:
            got, expected = (zarr.open_array(url, storage_options=options)[::50] for url in (got, expected))
        np.testing.assert_allclose(got, expected, rtol=0, atol=2e-3)
        figures = f"{ours[0]:.2f} | {ours[1]} | {theirs[0]:.2f} | {theirs[1]} | {theirs[0] / ours[0]:.1f}×"
        print(f"| {job.__name__} | {figures} |", flush=True)


def transports(arguments: argparse.Namespace, values: np.ndarray, options: dict[str, Any], requests: Any) -> None:
    import obstore.store
    import tensorstore

    url, web = f"{SOURCE}/temperature", f"{options['endpoint_url']}/{NAME}/field.zarr/temperature"
    login = {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"}
    objects = obstore.store.S3Store.from_url(
        url, endpoint=options["endpoint_url"], client_options={"allow_http": True}, **login
    )
    theirs = tensorstore.open({"driver": "zarr3", "kvstore": f"{web}/"}, read=True).result()
    plain = zarr.open_array(url, mode="r", storage_options=options)
    readers = {
        "lazyops, `s3://` by s3fs": lazyops.from_zarr(url, storage_options=options).compute,
        "lazyops, an obstore `S3Store`": lazyops.from_zarr(zarr.storage.ObjectStore(objects, read_only=True)).compute,
        "lazyops, `http://` by obstore": lazyops.from_zarr(web).compute,
        "TensorStore, `http://`": lambda: theirs.read().result(),
        "zarr-python, `s3://` by s3fs": lambda: plain[...],
    }
    print("| reader | seconds | requests |\n|---|--:|--:|")
    for name, read in readers.items():
        seconds, count, result = timed(read, arguments.rounds, requests)
        np.testing.assert_array_equal(result, values)
        print(f"| {name} | {seconds:.2f} | {count} |", flush=True)


def main() -> None:
    measures = {"jobs": jobs, "transports": transports}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="+", choices=measures)
    parser.add_argument("--days", type=int, default=730, help="each takes 259 kB")
    parser.add_argument("--step", type=int, default=4, help="the days in a chunk")
    parser.add_argument("--latency", type=float, default=0.05, help="in seconds")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--dask-rounds", type=int, default=1, help="dask.array mostly waits, so its times vary little")
    arguments = parser.parse_args()
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", no_proxy="127.0.0.1")
    # No round may profit from what an earlier one has computed.
    settings = {"num_workers": arguments.threads, "lazyops.progress": False, "lazyops.remember": 0}
    with slow_bucket(arguments.latency) as (endpoint, requests), dask.config.set(settings):
        region = {"region_name": "us-east-1"}
        options = {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint, "client_kwargs": region}
        values = write_source(arguments.days, arguments.step, options)
        for name in arguments.measures:
            measures[name](arguments, values, options, requests)


if __name__ == "__main__":
    main()
