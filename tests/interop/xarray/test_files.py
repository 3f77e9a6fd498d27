"""Real NetCDF files through xarray: the samples of Iris, from the Met Office."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pytest
import xarray as xr

import lazyops as xp

pytestmark = pytest.mark.filterwarnings("ignore")
LAZY = {"chunked_array_type": "lazyops"}
SAMPLES = sorted(Path(iris_sample_data.path).rglob("*.nc"))


def assert_same(got, expected):
    assert {name: got[name].dtype for name in got} == {name: expected[name].dtype for name in expected}
    xr.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_sample_is_reduced_and_written_back(path, tmp_path):
    options = {"decode_timedelta": False}
    eager = xr.load_dataset(path, **options)
    time = next((dim for dim in eager.dims if dim.startswith("time")), max(eager.values(), key=np.size).dims[0])
    with xr.open_dataset(path, chunks={time: -(-eager.sizes[time] // 3)}, **LAZY, **options) as lazy:
        assert any(isinstance(variable.data, xp.Array) for variable in lazy.values())
        names = [name for name in eager if time in eager[name].dims]
        assert_same(lazy[names].mean(time).compute(), eager[names].mean(time))
        for name, data in {"lazy": lazy, "eager": eager}.items():
            data.to_netcdf(tmp_path / f"{name}.nc")
            data.to_zarr(tmp_path / f"{name}.zarr", align_chunks=True)
    for suffix, engine in {"nc": "netcdf4", "zarr": "zarr"}.items():
        got, expected = (
            xr.load_dataset(tmp_path / f"{n}.{suffix}", engine=engine, **options) for n in ("lazy", "eager")
        )
        xr.testing.assert_identical(got, expected)
        assert got.encoding.get("unlimited_dims") == expected.encoding.get("unlimited_dims")


@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf", "scipy"])
def test_unlimited_dimension_with_no_coordinate(engine, tmp_path):
    pytest.importorskip(engine.replace("cdf4", "CDF4"))
    data = xr.Dataset({"v": (("time", "x"), np.arange(36.0).reshape(9, 4)), "w": ("time", np.arange(9, dtype="i4"))})
    data.chunk(time=2, **LAZY).to_netcdf(tmp_path / "a.nc", engine=engine, unlimited_dims=["time"])
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "a.nc", engine=engine), data)


@pytest.mark.parametrize("engine", ["netcdf4", "zarr"])
@pytest.mark.parametrize("derive", [lambda text: text.astype(object), lambda text: text.str.replace("e", "ée")])
def test_text_of_any_width_is_written(engine, derive, tmp_path):
    site = xr.DataArray(["ridge", "", "lower meadow", "bog"], dims="n", name="site")
    lazy = derive(site.chunk(3, **LAZY))
    lazy.to_zarr(tmp_path / "a") if engine == "zarr" else lazy.to_netcdf(tmp_path / "a")
    assert xr.load_dataset(tmp_path / "a", engine=engine).site.values.tolist() == derive(site).values.tolist()


def test_xarrays_manager_for_dask_array_reads_directly_too(tmp_path):
    values = np.arange(24.0).reshape(4, 6)
    encoding = {"a": {"chunks": (2, 6), "dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    xr.Dataset({"a": (("y", "x"), values)}).to_zarr(tmp_path / "a.zarr", encoding=encoding, consolidated=False)
    wrapped = xr.open_zarr(tmp_path / "a.zarr", chunks=None, consolidated=False).a.variable._data
    x = xp.da.from_array(xr.core.indexing.ImplicitToExplicitIndexingAdapter(wrapped), (2, 6), meta=np.ndarray)
    assert "a.zarr" in str(xp.explain(x))
    np.testing.assert_array_equal(x.compute(), values, strict=True)
