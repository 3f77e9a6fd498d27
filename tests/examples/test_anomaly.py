import subprocess
import sys
import warnings
from pathlib import Path

import h5py
import iris_sample_data
import numpy as np
import pytest
import xarray as xr
import zarr

EXAMPLE = Path(__file__).parents[2] / "examples" / "anomaly.py"


def run_example(folder, *arguments):
    return subprocess.run([sys.executable, EXAMPLE, *arguments], cwd=folder, capture_output=True, text=True)


def expected(values):
    with warnings.catch_warnings(action="ignore"):  # land is all NaN
        return (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)


def test_sample_agrees_with_numpy(tmp_path):
    done = run_example(tmp_path)
    assert done.returncode == 0, done.stderr
    assert "kernel llvm" in done.stdout
    with h5py.File(Path(iris_sample_data.path) / "ostia_monthly.nc") as file:
        raw = file["surface_temperature"][...]
    values = np.where(raw == np.float32(1e20), np.nan, raw.astype(np.float64))
    assert np.isnan(values).any()
    # The data are float32 near 300 K, where one unit in the last place is 3e-5 K.
    np.testing.assert_allclose(zarr.open_array(tmp_path / "anomaly.zarr")[...], expected(values), atol=2e-4)
    assert (tmp_path / "anomaly.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["npy", "packed netcdf", "zarr 2 group", "zarr 3 group"])
def test_users_own_file(tmp_path, kind):
    values = np.random.default_rng(0).integers(0, 400, (12, 5, 6)) / 4
    values[3, 1, 2] = values[:, 0, 0] = np.nan
    dataset, path = xr.Dataset({"t": (("time", "y", "x"), values)}), tmp_path / "mes données $1$"
    if kind == "npy":
        np.save(path := path.with_suffix(".npy"), values)
    elif kind == "packed netcdf":
        dataset.to_netcdf(path, encoding={"t": {"dtype": "int16", "scale_factor": -0.25, "_FillValue": 999}})
    else:
        dataset.to_zarr(path, zarr_format=int(kind[5]), encoding={"t": {"_FillValue": -99.0}})
    done = run_example(tmp_path, path)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(zarr.open_array(tmp_path / "anomaly.zarr")[...], expected(values), atol=1e-5)


def test_missing_file_is_named_without_a_traceback(tmp_path):
    done = run_example(tmp_path, "absent.nc")
    assert done.returncode == 1
    assert "absent.nc" in done.stderr
    assert "Traceback" not in done.stderr
