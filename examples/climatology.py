"""Compute a monthly climatology and the anomaly from it in xarray, lazily, and write both to a NetCDF file.

With no path it uses monthly sea-surface temperatures from the Met Office's OSTIA analysis, which come with the
package iris-sample-data: British Crown copyright, under the Open Government Licence.
"""

import argparse
import sys
from pathlib import Path

import dask
import xarray as xr

import lazyops as xp


def climatology_and_anomaly(field: xr.DataArray) -> xr.Dataset:
    """Plain xarray: nothing here knows which library holds the data."""
    months = field.groupby("time.month")
    climatology = months.mean()
    return xr.Dataset({"climatology": climatology, "anomaly": (months - climatology).drop_vars("month")})


def choose_field(dataset: xr.Dataset, variable: str | None) -> xr.DataArray:
    """Return the variable asked for, or else the largest that varies in time."""
    fields = {name: field for name, field in dataset.items() if "time" in field.dims}
    if not fields or not hasattr(dataset["time"], "dt"):
        raise ValueError("the file has no variable with a dimension 'time' of dates")
    if variable is not None and variable not in fields:
        raise ValueError(f"no variable {variable!r} varies in time; these do: {list(fields)}")
    return fields[variable or max(fields, key=lambda name: fields[name].size)]


def run(path: Path, variable: str | None, output: Path) -> None:
    if path.resolve() == output.resolve():
        raise ValueError(f"the result would replace {path}; choose another --output")
    engine = "zarr" if path.is_dir() else None
    with xr.open_dataset(path, engine=engine, chunks="auto", chunked_array_type="lazyops") as dataset:
        result = climatology_and_anomaly(choose_field(dataset, variable))
        print(xp.explain(result["climatology"].data, result["anomaly"].data))
        result.to_netcdf(output)
    print(f"Wrote {output}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="a NetCDF file or a Zarr store with a dimension 'time'")
    parser.add_argument("--variable", help="which variable (default: the largest)")
    parser.add_argument("--output", type=Path, default=Path("climatology.nc"))
    parser.add_argument("--memory", help="the memory budget, such as 500MB")
    arguments = parser.parse_args()
    if arguments.path is None:
        import iris_sample_data

        arguments.path = Path(iris_sample_data.path, "ostia_monthly.nc")
    try:
        with dask.config.set({"lazyops.memory": arguments.memory} if arguments.memory else {}):
            run(arguments.path.expanduser(), arguments.variable, arguments.output)
    except (xp.LazyopsError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
