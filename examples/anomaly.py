"""Compute the standardised anomaly along the first axis, write it to Zarr, and draw its last step as a map.

With no path it uses monthly sea-surface temperatures from the Met Office's OSTIA analysis, which come with the
package iris-sample-data: British Crown copyright, under the Open Government Licence.
"""

import argparse
import base64
import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr
from matplotlib.figure import Figure

import lazyops as xp

CREDIT = "Met Office OSTIA. Contains public sector information licensed under the Open Government Licence."
MOST_PIXELS = 1500


def sample_path() -> Path:
    import iris_sample_data

    return Path(iris_sample_data.path) / "ostia_monthly.nc"


def pick(arrays: Mapping[str, Any], wanted: str | None) -> str:
    """Return the name of the variable asked for, or else that of the largest."""
    if wanted is None and arrays:
        return max(arrays, key=lambda name: arrays[name].size)
    if wanted not in arrays:
        raise ValueError(f"no variable {wanted!r}; the file has {sorted(arrays)}")
    return wanted


def open_field(path: Path, variable: str | None) -> tuple[xp.Array, dict[str, Any]]:
    """Return a lazy array and its attributes, from a Zarr array or group, a NetCDF-4 file or a .npy file."""
    if path.is_dir():
        stored = zarr.open(path, mode="r")
        if isinstance(stored, zarr.Group):
            stored = stored[pick(dict(stored.arrays()), variable)]
        attributes = dict(stored.attrs)
        if stored.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes:
            attributes.setdefault("_FillValue", stored.fill_value)  # Where xarray keeps it in this format.
        return xp.from_zarr(stored), attributes
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            name = pick({name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}, variable)
            attributes = dict(file[name].attrs)
        return xp.from_hdf5(path, name), attributes
    return xp.from_npy(path), {}


def decoded(field: xp.Array, attributes: Mapping[str, Any], missing: float | None) -> xp.Array:
    """Return the field in floating point, unpacked, with NaN wherever a value is marked as missing."""
    values = xp.astype(field, xp.result_type(field.dtype, xp.float32))
    for marks in (attributes.get("_FillValue"), attributes.get("missing_value"), missing):
        if isinstance(marks, str):  # xarray writes a float into Zarr 3 attributes as its bytes, in base 64.
            marks = np.frombuffer(base64.b64decode(marks), "<f8")
        for mark in () if marks is None else np.ravel(marks):
            values = xp.where(values == float(mark), xp.nan, values)
    scale, offset = (
        float(np.ravel(attributes.get(key, default))[0]) for key, default in (("scale_factor", 1), ("add_offset", 0))
    )
    return values * scale + offset


def standardised_anomaly(field: xp.Array) -> xp.Array:
    return (field - xp.nanmean(field, axis=0)) / xp.nanstd(field, axis=0)


def draw(anomaly: xp.Array, png: Path, title: str, credit: str) -> None:
    """Save the last step as a map, or the whole array if it has no more than two axes."""
    while anomaly.ndim > 2:
        anomaly = anomaly[-1]
    if anomaly.ndim == 1:
        anomaly = anomaly[None]
    image = anomaly[tuple(slice(None, None, -(-length // MOST_PIXELS)) for length in anomaly.shape)].compute()
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.set_facecolor("0.75")
    shown = axes.imshow(image, origin="lower", aspect="auto", cmap="RdBu_r", vmin=-3, vmax=3, interpolation="nearest")
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="column", ylabel="row")
    figure.colorbar(shown, label="standard deviations (grey: no data)")
    figure.supxlabel(credit, fontsize="x-small")
    figure.savefig(png, dpi=120)


def run(arguments: argparse.Namespace) -> None:
    path = (arguments.path or sample_path()).expanduser()
    if path.resolve() == arguments.output.resolve():
        raise ValueError(f"the result would replace {path}; choose another --output")
    field, attributes = open_field(path, arguments.variable)
    if field.size == 0:
        raise ValueError(f"{path} holds no values")
    anomaly = standardised_anomaly(decoded(field, attributes, arguments.missing))
    print(xp.explain(anomaly, memory=arguments.memory))
    xp.to_zarr(anomaly, arguments.output, overwrite=True, memory=arguments.memory)
    title = f"Standardised anomaly of {path.name}, last step"
    draw(xp.from_zarr(arguments.output), arguments.png, title, "" if arguments.path else CREDIT)
    print(f"Wrote {arguments.output} and {arguments.png}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="a Zarr store, a NetCDF-4 file or a .npy file")
    parser.add_argument("--variable", help="which variable of a NetCDF-4 file or Zarr group (default: the largest)")
    parser.add_argument(
        "--missing", type=float, help="a value that marks missing data, besides those that the file names"
    )
    parser.add_argument("--output", type=Path, default=Path("anomaly.zarr"))
    parser.add_argument("--png", type=Path, default=Path("anomaly.png"))
    parser.add_argument("--memory", help="the memory budget, such as 500MB")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to run on (default: local threads)")
    arguments = parser.parse_args()
    try:
        with contextlib.ExitStack() as stack:
            if arguments.scheduler:
                from distributed import Client

                stack.enter_context(Client(arguments.scheduler))
            run(arguments)
    except (xp.LazyopsError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
