import runpy
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
import zarr
from scipy import ndimage
from skimage import color, data, filters

EXAMPLE = Path(__file__).parents[2] / "examples" / "stain.py"


@pytest.fixture(scope="module")
def run():
    return runpy.run_path(str(EXAMPLE))["run"]


def assert_is_mask_of(image, output):
    density = ndimage.gaussian_filter(-np.log10(np.maximum(image, 1) / 255) @ color.hed_from_rgb[:, 2], 2)
    mask = zarr.open_array(output)
    threshold = mask.attrs["threshold"]
    assert threshold == pytest.approx(filters.threshold_otsu(np.clip(density, 0, 2)), abs=2 / 256)
    clear = np.abs(density - threshold) > 1e-5  # The example works in float32.
    np.testing.assert_array_equal(mask[...][clear], (density > threshold)[clear])
    assert 0.1 < mask[...].mean() < 0.9


def test_sample_agrees_with_numpy(tmp_path):
    subprocess.run([sys.executable, EXAMPLE, "--memory", "100MB"], cwd=tmp_path, check=True)
    assert_is_mask_of(data.immunohistochemistry(), tmp_path / "stain.zarr")
    assert (tmp_path / "stain.png").read_bytes().startswith(b"\x89PNG")


def test_slide_with_colours_first_has_no_seams(run, tmp_path):
    image = data.immunohistochemistry()[:301, :407]
    zarr.create_array(tmp_path / "slide", data=np.moveaxis(image, -1, 0)[None, :, None], chunks=(1, 1, 1, 100, 100))
    with dask.config.set({"lazyops.chunk-size": "32KiB"}):
        run(tmp_path / "slide", 2, tmp_path / "mask", tmp_path / "map.png")
    assert_is_mask_of(image, tmp_path / "mask")


@pytest.mark.parametrize(
    ("image", "message"),
    [(np.ones((20, 20), "u1"), "not an 8-bit RGB image"), (np.full((20, 20, 3), 255, "u1"), "the same everywhere")],
)
def test_unusable_slide_is_refused_before_anything_is_written(run, tmp_path, image, message):
    zarr.create_array(tmp_path / "slide", data=image)
    with pytest.raises(ValueError, match=message):
        run(tmp_path / "slide", 2, tmp_path / "mask", tmp_path / "map.png")
    assert not (tmp_path / "mask").exists()
