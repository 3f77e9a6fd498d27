"""Measure the brown stain (DAB) in a slide of tissue: unmix its colours, smooth, threshold, and map the stained share.

The slide is a compressed Zarr array of 8-bit RGB, of any size. It is read twice: once to choose the threshold, and once
to write the mask. With no path it uses a section of colon from the Center for Microscopy and Molecular Imaging, which
comes with scikit-image and has no known copyright restrictions.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import dask
import numpy as np
import zarr
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import color, data, filters

import lazyops as xp

DENSITIES = (0.0, 2.0)  # the range in which the threshold is sought; at 2, a hundredth of the light passes
BINS = 256
MOST_PIXELS = 600  # along a side of the picture


def open_slide(path: Path) -> xp.Array:
    """Return a slide with its colours last. OME-Zarr has them first, after axes that may have length one."""
    stored = xp.from_zarr(path)
    slide = xp.squeeze(stored, axis=tuple(axis for axis, length in enumerate(stored.shape) if length == 1))
    if slide.dtype != xp.uint8 or slide.ndim != 3 or 3 not in (slide.shape[0], slide.shape[-1]) or slide.size == 0:
        raise ValueError(f"{path} is not an 8-bit RGB image: it holds {stored.dtype} of shape {stored.shape}")
    return slide if slide.shape[-1] == 3 else xp.moveaxis(slide, 0, -1)


def stain_density(slide: xp.Array, sigma: float) -> xp.Array:
    """Return the smoothed optical density of DAB. Densities add, so a weighted sum of the colours' isolates a stain."""
    density = -xp.log10(xp.maximum(xp.astype(slide, xp.float32), 1) / 255)
    stain = xp.sum(density * xp.asarray(color.hed_from_rgb[:, 2], dtype=xp.float32), axis=-1)
    radius = math.ceil(4 * sigma)
    return xp.map_overlap(
        ndimage.gaussian_filter, stain, depth=radius, boundary="reflect", dtype=xp.float32, sigma=sigma, radius=radius
    )


def otsu_threshold(density: xp.Array) -> float:
    counts, edges = xp.compute(*xp.histogram(xp.clip(density, *DENSITIES), bins=BINS, range=DENSITIES))
    if np.count_nonzero(counts) < 2:
        raise ValueError("the stain is the same everywhere, so no threshold divides it")
    return float(filters.threshold_otsu(hist=(counts, (edges[:-1] + edges[1:]) / 2)))


def stained_share(mask: xp.Array) -> xp.Array:
    """Return the mask's mean over squares, few enough to draw. Rows and columns that fill no square are left out."""
    side = min(math.ceil(max(mask.shape) / MOST_PIXELS), *mask.shape)
    rows, columns = (length // side for length in mask.shape)
    squares = xp.reshape(mask[: rows * side, : columns * side], (rows, side, columns, side))
    return xp.mean(xp.astype(squares, xp.float32), axis=(1, 3))


def draw(share: np.ndarray, png: Path) -> None:
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.subplots()
    shown = axes.imshow(share, cmap="YlOrBr", vmin=0, vmax=1)
    axes.set(xticks=[], yticks=[])
    figure.colorbar(shown, label="share of pixels that are stained")
    figure.savefig(png, dpi=120)


def run(path: Path, sigma: float, output: Path, png: Path) -> None:
    if path.resolve() == output.resolve():
        raise ValueError(f"the result would replace {path}; choose another --output")
    if not 0 < sigma < math.inf:
        raise ValueError(f"--sigma must be a positive number, not {sigma}")
    density = stain_density(open_slide(path), sigma)
    threshold = otsu_threshold(density)
    print(xp.explain(density > threshold))
    xp.to_zarr(density > threshold, output, overwrite=True, attributes={"threshold": threshold})

    mask = xp.from_zarr(output)
    share, stained = xp.compute(stained_share(mask), xp.count_nonzero(mask))
    draw(share, png)
    print(f"{stained / mask.size:.1%} of the pixels are above a density of {threshold:.3f}. Wrote {output} and {png}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="a Zarr array, such as slide.ome.zarr/0")
    parser.add_argument("--sigma", type=float, default=2.0, help="the width of the smoothing, in pixels")
    parser.add_argument("--output", type=Path, default=Path("stain.zarr"))
    parser.add_argument("--png", type=Path, default=Path("stain.png"))
    parser.add_argument("--memory", help="the memory budget, such as 500MB")
    arguments = parser.parse_args()
    budget = {"lazyops.memory": arguments.memory} if arguments.memory else {}
    try:
        with tempfile.TemporaryDirectory() as folder, dask.config.set(budget):
            if arguments.path is None:
                arguments.path = Path(folder, "sample.zarr")
                zarr.create_array(arguments.path, data=data.immunohistochemistry(), chunks=(128, 128, 3))
            run(arguments.path.expanduser(), arguments.sigma, arguments.output, arguments.png)
    except (xp.LazyopsError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
