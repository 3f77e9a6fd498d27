import subprocess
import sys
from pathlib import Path

import iris_sample_data
import numpy as np
import xarray as xr

EXAMPLE = Path(__file__).parents[2] / "examples" / "climatology.py"
SAMPLE = Path(iris_sample_data.path, "ostia_monthly.nc")


def test_sample_agrees_with_xarray_on_numpy(tmp_path):
    subprocess.run([sys.executable, EXAMPLE, "--memory", "100MB"], cwd=tmp_path, check=True)
    got = xr.load_dataset(tmp_path / "climatology.nc")
    months = xr.load_dataset(SAMPLE)["surface_temperature"].groupby("time.month")
    for name, expected in {"climatology": months.mean(), "anomaly": months - months.mean()}.items():
        assert (got[name].dims, got[name].dtype) == (expected.dims, expected.dtype)
        # NumPy adds float32 in single precision, where one unit in the last place of 300 K is 3e-5 K.
        np.testing.assert_allclose(got[name], expected, rtol=0, atol=1e-4)
    assert 0 < got["anomaly"].isnull().mean() < 0.5


def test_unknown_variable_is_named_with_the_choices(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLE, "--variable", "sst"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: no variable 'sst'")
    assert "surface_temperature" in done.stderr
