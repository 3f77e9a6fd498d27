import numpy as np
import pytest
import xarray as xr
import zarr

import lazyops as xp


@pytest.fixture(params=["local", "s3", "memory"])
def place(request, tmp_path):
    if request.param == "s3":
        options = request.getfixturevalue("s3_options")
        return {"store": f"{request.getfixturevalue('bucket')}/a", "storage_options": options}
    return {"store": tmp_path / "a" if request.param == "local" else zarr.storage.MemoryStore()}


def test_source_replaced_during_a_run_is_an_error(place):
    zarr.create_array(**place, data=np.full(4, 2.0), chunks=(2,))

    def replace(block):
        zarr.create_array(**place, data=np.ones(4), chunks=(2,), overwrite=True)
        return block

    with pytest.raises(xp.StorageError, match=r"during the run|no longer there"):
        xp.map_blocks(replace, xp.from_zarr(**place), dtype=float).compute(num_workers=1)


def test_source_rewritten_or_removed_since_it_was_opened_is_an_error(place):
    array = zarr.create_array(**place, data=np.arange(4), chunks=(2,))
    x = xp.from_zarr(**place)
    array.attrs["note"] = "harmless"
    array.append(np.arange(2))
    np.testing.assert_array_equal(x.compute(), np.arange(4))
    zarr.create_array(**place, data=np.arange(4.0), chunks=(2,), overwrite=True)
    with pytest.raises(xp.StorageError, match="changed its layout"):
        x.compute()
    zarr.core.sync.sync(array.store_path.delete_dir())
    with pytest.raises(xp.StorageError, match="no longer there"):
        x.compute()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_xarray_emptying_the_store_that_it_reads_is_an_error(place):
    xr.Dataset({"v": ("t", np.arange(4.0))}).to_zarr(**place)
    opened = xr.open_zarr(**place, chunks={}, chunked_array_type="lazyops")
    (opened + 1).to_zarr(**place, mode="r+")
    np.testing.assert_array_equal(opened.v, np.arange(4) + 1)
    with pytest.raises(xp.StorageError, match="mode='w'"):
        opened.to_zarr(**place, mode="w")
