"""The rasters that rioxarray has opened: plain GeoTIFFs by their tiles, and the rest through GDAL."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any

import numpy as np

from lazyops.api.standard.manipulation import moveaxis
from lazyops.array_object.array import Array
from lazyops.interop.xarray.masks import filled_slice
from lazyops.ir.node import Node
from lazyops.primitives import build
from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Extents, Region
from lazyops_scheduler.program import Block
from lazyops_scheduler.storage.arrays.sliced import Lock, SlicedReader
from lazyops_scheduler.storage.blocks import size_of
from lazyops_scheduler.storage.chunks.single_file import FileReader
from lazyops_scheduler.storage.chunks.stored_files import StoredFile
from lazyops_scheduler.storage.formats.tiff.images import TiffIndex

RASTER = "RasterioArrayWrapper"
_LOSSLESS = (None, "DEFLATE", "LZW", "ZSTD", "PACKBITS", "LZMA")
_HARMLESS = {"COMPRESSION", "INTERLEAVE", "PREDICTOR", "LAYOUT", "OVERVIEW_RESAMPLING"}
"""Of GDAL's facts about an image's structure. Others, such as SOURCE_COLOR_SPACE, mean that it converts the values."""


def geotiff_node(backend: Any) -> Node | None:
    """Return the bands of a raster, if it is a local GeoTIFF of which rioxarray gives the values as they are stored."""
    options = getattr(backend.manager, "_kwargs", None)
    if backend.masked or backend.vrt_params or options is None or options.keys() - {"sharing"}:
        return None
    with backend.lock:
        raster = backend.manager.acquire(needs_lock=False)
        path, driver, nodata, facts = raster.name, raster.driver, raster.nodata, raster.tags(ns="IMAGE_STRUCTURE")
    is_plain = driver == "GTiff" and facts.keys() <= _HARMLESS and facts.get("COMPRESSION") in _LOSSLESS
    if not (is_plain and os.path.isfile(path) and find_spec("tifffile") and find_spec("imagecodecs")):
        return None
    try:
        index = TiffIndex(StoredFile(path), 0)
    except StorageError:  # GDAL may make more of it, or will say what is wrong.
        return None
    bands = Array(build.source(FileReader(index, index.chunks), "auto"))
    if bands.ndim == 2:
        bands = bands[None]
    elif bands.ndim == 3 and facts.get("INTERLEAVE") == "PIXEL":
        bands = moveaxis(bands, -1, 0)
    fills_alike = np.array_equal(index.fill, nodata or 0, equal_nan=True)
    return bands._node if fills_alike and (bands.shape, bands.dtype) == (backend.shape, backend.dtype) else None


class GDALReader(SlicedReader):
    """A raster whose file is closed after each read. GDAL would keep its blocks, in up to 5% of all memory."""

    def __init__(self, data: Any, backend: Any, lock: Lock) -> None:
        """`data` is the wrappers round the backend's array."""
        super().__init__(data, lock, filled_slice)
        self._backend, self.label = backend, "a raster through GDAL"
        with backend.lock:
            raster = backend.manager.acquire(needs_lock=False)
            self._block, self._bands, self._plane = raster.block_shapes[0], raster.count, raster.shape
            backend.manager.close(needs_lock=False)

    def read(self, region: Region) -> Block:
        try:
            return super().read(region)
        finally:
            with self._backend.lock:
                self._backend.manager.close(needs_lock=False)

    def footprint(self, extents: Extents) -> int:
        # Whole blocks are cached, and those of every band if the bands are interleaved.
        axes = zip((1, 1, *extents)[-2:], self._block, self._plane, strict=True)
        cached = (self._bands, *(min(length, (-(-n // step) + 1) * step) for n, step, length in axes))
        return super().footprint(extents) + size_of(cached, self.dtype)
