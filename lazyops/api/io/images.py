"""Arrays from TIFF files."""

from __future__ import annotations

import glob
import operator
import os
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lazyops.api.standard.manipulation import reshape, stack
from lazyops.array_object.array import Array
from lazyops.array_object.devices import Device, moved
from lazyops.ir.chunks import Chunks, parse
from lazyops.primitives import build
from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.geometry.grids import Extents
from lazyops_scheduler.storage import Reader
from lazyops_scheduler.storage.blocks import reporting
from lazyops_scheduler.storage.chunks.single_file import FileReader
from lazyops_scheduler.storage.chunks.stored_files import StoredFile
from lazyops_scheduler.storage.formats.tiff.images import TiffIndex
from lazyops_scheduler.storage.formats.tiff.stacks import TiffStack, require_alike
from lazyops_scheduler.storage.paths import FILE_URL, PathLike, is_url, local_path
from lazyops_scheduler.storage.redaction import redacted

_HEADERS_AT_ONCE = 32
"""Of objects in a store, each of which takes a few round trips."""


def from_tiff(
    paths: PathLike | Iterable[PathLike],
    chunks: Chunks = "auto",
    *,
    level: int = 0,
    storage_options: Mapping[str, Any] | None = None,
    device: Device | None = None,
) -> Array:
    """Return the image in a TIFF file, or in several, as a lazy array. This needs tifffile and imagecodecs.

    Parameters
    ----------
    paths : path, URL, pattern, or iterable of paths or URLs
        One file, or several of one shape and dtype, which are stacked along a new first axis. The matches of a pattern
        such as "scan/z*.tif" are sorted with their numbers in order, so that z9 precedes z10.
    chunks : int, tuple, dict or str
        The chunks of each file's image, in any form that `rechunk` takes. "auto" joins strips, tiles and files.
    level : int
        The level of a pyramid, as in an OME-TIFF or a cloud-optimised GeoTIFF. Level 0 is the largest.
    storage_options : mapping, optional
        Credentials and other options of a URL's file system.
    device : Device, optional
        Where the array lives. The default is the CPU.

    Returns
    -------
    Array
        The first series of each file, with the axes and values that `tifffile.imread` gives.

    Raises
    ------
    StorageError
        If a file is missing or is no TIFF. A run raises it for a damaged strip or tile, and for a local file that is
        unlike the first: only the header of the first is read now.

    Notes
    -----
    Strips and tiles may have any compression that imagecodecs has, and only those that are needed are fetched. A tile
    that was never written reads as GDAL's nodata value, or zero. A member of a set of OME files gives only its own
    pages. A file that has lost pages at its end is refused, where tifffile gives fewer.

    `lazyops.da.image.imread` sorts a pattern's matches by name alone, as dask.array does.

    Examples
    --------
    >>> import tifffile
    >>> for z in range(3):
    ...     tifffile.imwrite(f"z{z}.tif", np.full((2, 5), z, "uint16"))
    >>> xp.from_tiff("z*.tif")[:, 0, 0].compute()
    array([0, 1, 2], dtype=uint16)
    """
    level = operator.index(level)
    is_one = isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable)
    files = _matches(paths, storage_options) if is_one else list(paths)  # type: ignore[arg-type]
    if files is None:
        image = _image(TiffIndex(StoredFile(paths, storage_options), level), chunks)  # type: ignore[arg-type]
    elif not files:
        raise ValueError("from_tiff: the list of paths is empty.")
    elif storage_options or any(map(is_url, files)):
        with ThreadPoolExecutor(_HEADERS_AT_ONCE) as pool:
            indexes = list(pool.map(lambda file: TiffIndex(StoredFile(file, storage_options), level), files))
        for index in indexes:
            require_alike(indexes[0], index)
        image = stack([_image(index, chunks) for index in indexes])
    else:
        reader = TiffStack(list(map(local_path, files)), level)
        shape = reader.first.declared_shape
        request = parse(chunks, len(shape))
        along_files = "auto" if all(entry == "auto" for entry in request) else 1
        image = _shaped(reader, (len(files), *shape), (along_files, *request))
    return Array(moved("from_tiff", image._node, device))


def _image(index: TiffIndex, chunks: Chunks) -> Array:
    return _shaped(FileReader(index, index.chunks), index.declared_shape, chunks)


def _shaped(reader: Reader, shape: Extents, chunks: Chunks) -> Array:
    if reader.shape == shape:
        return Array(build.source(reader, chunks))
    return reshape(Array(build.source(reader, "auto")), shape).rechunk(chunks)


def _matches(pattern: Any, storage_options: Mapping[str, Any] | None) -> list[str] | None:
    """Return the files that a pattern matches, or None if it is the name of one. Only * makes a pattern of a URL."""
    if is_url(pattern):
        if "*" not in pattern.partition("?")[0]:
            return None
        import fsspec

        with reporting(f"list {pattern}"):
            system, path = fsspec.url_to_fs(pattern, **(storage_options or {}))
            system.invalidate_cache()
            found = list(map(system.unstrip_protocol, system.glob(path)))
    elif os.path.exists(path := local_path(pattern)) or not re.search(r"[*?[]", os.fsdecode(pattern)):
        return None
    else:
        text = os.fsdecode(pattern)  # Not made absolute, since the working folder's name is no pattern.
        found = glob.glob(path if text.startswith(FILE_URL) else os.path.expanduser(text), recursive=True)
    if not found:
        raise StorageError(redacted(f"from_tiff: no file matches {pattern}."))
    return sorted(sorted(found), key=_in_natural_order)


def _in_natural_order(name: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]
