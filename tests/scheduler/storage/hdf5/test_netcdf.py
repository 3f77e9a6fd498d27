"""NetCDF-4 files, with netCDF4 as the oracle."""

import h5py
import netCDF4
import numpy as np
import pytest

import lazyops as xp
from lazyops_scheduler.storage import open_hdf5
from tests.scheduler.storage.support import assert_reads

VARIABLES = ["time", "full", "unfilled", "own_fill", "letters", "run", "y", "scalar", "cafe\u0301", "inner/long"]


@pytest.fixture
def path(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, length in {"time": None, "run": None, "x": 2, "y": 3}.items():
            file.createDimension(name, length)
        file.createVariable("time", "f8", ("time",))[:2] = [10, 20]
        file["time"].units = "days"
        file.createVariable("full", "f4", ("time", "x"), zlib=True)[:5] = np.arange(10).reshape(5, 2)
        file.createVariable("unfilled", "i2", ("time", "x"), fill_value=False)[:1] = [[1, 2]]
        file.createVariable("own_fill", "i2", ("x", "time"), fill_value=-3)
        file.createVariable("letters", "S1", ("time",))[0] = "a"
        file.createVariable("run", "u1", ("run", "time"))[:1, :7] = np.ones((1, 7))
        file.createVariable("y", "i4", ("x",))[:] = [7, 8]
        file.createVariable("scalar", "i8", ())[...] = 4
        file.createVariable("cafe\u0301", "f4", ("y",))[:] = [1, 2, 3]
        file.createGroup("inner").createVariable("long", "i1", ("time",))[:6] = np.arange(6)
    return tmp_path / "a.nc"


def contents(path):
    """Return every variable's dimensions and values, having opened the file in the mode that is hardest to please."""
    with netCDF4.Dataset(path, "a") as file:
        file.set_auto_mask(False)
        variables = {name: file[name.replace("e\u0301", "\xe9")] for name in VARIABLES}
        return {name: (each.dimensions, np.asarray(each[...])) for name, each in variables.items()}


def test_every_variable_reads_as_in_netcdf4(path):
    for name, (_, expected) in contents(path).items():
        assert_reads(open_hdf5(path, name), expected)


def test_dimension_without_a_variable_is_no_array(path):
    with pytest.raises(xp.StorageError, match="without a variable") as refusal:
        xp.from_hdf5(path, "x")
    listed = str(refusal.value).partition("are: ")[2].rstrip(".").split(", ")
    assert "y" in listed and "x" not in listed


@pytest.mark.parametrize("name", ["time", "full", "own_fill", "run", "y", "scalar", "inner/long"])
def test_overwritten_variable_keeps_its_dimensions(path, name):
    expected = contents(path)
    dimensions, old = expected[name]
    expected[name] = dimensions, np.arange(old.size, dtype=old.dtype).reshape(old.shape)
    xp.to_hdf5(expected[name][1], path, name, overwrite=True, attributes={"note": "new"})
    np.testing.assert_equal(contents(path), expected)
    with netCDF4.Dataset(path) as file:
        assert (file[name].note, file["time"].units) == ("new", "days")


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("time", np.zeros(3), {}),
        ("time", np.zeros(7, "f4"), {}),
        ("time", np.zeros(7), {"compression": "gzip"}),
        ("x", np.zeros(2, "f4"), {}),
    ],
)
def test_overwrite_that_would_break_the_file_is_refused(path, name, values, options):
    before = path.read_bytes()
    with pytest.raises(xp.StorageError, match="NetCDF"):
        xp.to_hdf5(values, path, name, overwrite=True, **options)
    assert path.read_bytes() == before


@pytest.mark.filterwarnings("ignore:WARNING. variable")
@pytest.mark.parametrize("dtype", ["f8", "f2", "?", "c8", "S3"])
def test_added_dataset_leaves_the_variables_as_they_were(path, dtype):
    before = contents(path)
    xp.to_hdf5(np.ones(4, dtype), path, "new/deeper/a")
    np.testing.assert_equal(contents(path), before)


def test_replacing_a_plain_dimension_scale_leaves_nothing_dangling(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"], file["a"], file["b"] = np.arange(3), np.ones(3), np.ones(3)
        file["x"].make_scale()
        for name in "ab":
            file[name].dims[0].attach_scale(file["x"])
    for name in "ax":
        xp.to_hdf5(np.ones(5), tmp_path / "a.h5", name, overwrite=True)
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file["x"].shape, file["b"].dims[0].values()) == ((5,), [])
