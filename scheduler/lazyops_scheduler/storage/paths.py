"""Where arrays are kept: paths, URLs, and what kind of thing a path holds."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.storage.redaction import redacted

PathLike = str | os.PathLike[str]
FILE_URL = "file:/"

ZARR_ARRAY, ZARR_GROUP, HDF5, NPY = "a Zarr array", "a Zarr group", "an HDF5 or NetCDF-4 file", "a .npy file"
NOTHING, EMPTY_FOLDER, FOLDER, FILE = "nothing", "an empty folder", "a folder that is no Zarr array", "an unknown file"
_NETCDF3, _CDF5, _ZIP, _HDF4, _GRIB, _PICKLE = (
    "a NetCDF-3 file",
    "a NetCDF file in the format CDF-5",
    "a zip archive, such as .npz",
    "an HDF4 file",
    "a GRIB file",
    "a pickle",
)
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SIGNATURES = {
    NPY: (b"\x93NUMPY",),
    _NETCDF3: (b"CDF\x01", b"CDF\x02"),
    _CDF5: (b"CDF\x05",),
    _ZIP: (b"PK\x03\x04", b"PK\x05\x06"),
    _HDF4: (b"\x0e\x03\x13\x01",),
    _GRIB: (b"GRIB",),
    _PICKLE: (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
}
_ADVICE = {
    ZARR_ARRAY: "Open it with from_zarr.",
    ZARR_GROUP: "Open one of its arrays with from_zarr(store, path=...).",
    HDF5: "Open it with from_hdf5(path, name).",
    NPY: "Open it with from_npy.",
    _NETCDF3: "Open it with from_hdf5(path, name).",
    _CDF5: "Convert it with `nccopy -k nc4` and use from_hdf5, or pass a netCDF4 variable to from_array.",
    _ZIP: "Unzip a .npz and open a member with from_npy; open zipped Zarr as from_zarr(zarr.storage.ZipStore(path)).",
    _HDF4: "Convert it with `h4toh5` and use from_hdf5.",
    _GRIB: "Convert it to NetCDF-4 or Zarr first.",
    _PICKLE: "lazyops never unpickles a file: save the array with numpy.save instead.",
}


def is_url(location: object) -> bool:
    """Return whether a location is the URL of something other than a local file."""
    if not isinstance(location, str):
        return False
    if re.match(r"(?!file://)[A-Za-z][\w+.-]+(://|::.*://)", location):
        return True
    outer, chained, _ = location.partition("::")  # As in zip::data.zip, unless a file is so named.
    if not chained or os.path.lexists(location):
        return False
    from fsspec import available_protocols

    return outer in available_protocols()


def local_path(path: PathLike) -> str:
    """Return a path that means the same in every working directory."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"expected a path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if is_url(text):
        raise StorageError(f"{redacted(text)} is a URL, and this call takes only a local path.")
    if not text:
        raise StorageError("the path is empty")
    text = os.path.expanduser(_path_in(text) if text.startswith(FILE_URL) else text)
    # abspath would cancel ".." against a symbolic link, which names another place.
    return os.path.realpath(text) if ".." in text else os.path.abspath(text)


def _path_in(url: str) -> str:
    """Return the path of a file URL, in which Windows has a drive as in file:///C:/a, or a server as in file://b/c/a."""
    path = re.sub("^localhost(?=/)", "", unquote(url.removeprefix("file:").removeprefix("//")))
    if path.startswith("/"):
        return path[1:] if os.path.splitdrive(path[1:])[0] else path
    return f"//{path}" if os.path.splitdrive(f"//{path}")[0] and not os.path.splitdrive(path)[0] else path


def same_file(first: str, second: str) -> bool:
    """Return whether two paths lead to one existing file or folder, however they are spelled."""
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False


def path_of_key(folder: str, key: str) -> str:
    r"""Return the file of a key. Windows takes no forward slash in a long path, which begins with \\?\."""
    return os.path.join(folder, key.replace("/", os.sep))


def keys_under(folder: str, *, follow_links: bool = False) -> Iterator[str]:
    """Yield the files in a folder, at any depth, by their keys. Those have forward slashes on every system."""
    for parent, _, names in os.walk(folder, followlinks=follow_links):
        prefix = parent[len(folder) + 1 :].replace(os.sep, "/")
        yield from (f"{prefix}/{name}" if prefix else name for name in names)


def stamp(path: str) -> str:
    """Return text that changes when a file is written or replaced."""
    status = os.stat(path)
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def read_json(path: str) -> dict[str, Any]:
    """Return the JSON object in a file, or an empty one if the file holds none."""
    try:
        with open(path, "rb") as file:
            document = json.load(file)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}


def kind_of(path: str) -> str:
    """Return what a local path holds, as a phrase."""
    if os.path.isdir(path):
        return _kind_of_folder(path)
    if not os.path.isfile(path):
        return FILE if os.path.lexists(path) else NOTHING
    with open(path, "rb") as file:
        start = file.read(8)
        for kind, signatures in _SIGNATURES.items():
            if start.startswith(signatures):
                return kind
        offset = 512  # HDF5 may follow a user block of any power of two from this size up.
        while start and start != _HDF5_SIGNATURE:
            file.seek(offset)
            start, offset = file.read(8), offset * 2
    return HDF5 if start else FILE


def _kind_of_folder(path: str) -> str:
    node_type = read_json(os.path.join(path, "zarr.json")).get("node_type")
    if node_type == "group" or os.path.isfile(os.path.join(path, ".zgroup")):
        return ZARR_GROUP
    if node_type == "array" or os.path.isfile(os.path.join(path, ".zarray")):
        return ZARR_ARRAY
    if os.path.exists(os.path.join(path, "zarr.json")):
        return "a folder with a corrupt zarr.json"
    with os.scandir(path) as entries:
        return FOLDER if any(entries) else EMPTY_FOLDER


def require_kind(path: str, wanted: str) -> None:
    """Raise unless the path holds the wanted kind of thing, saying what it holds instead and what to do."""
    found = kind_of(path)
    if found == NOTHING:
        raise StorageError(f"{path} does not exist")
    if found != wanted:
        raise StorageError(f"{path} is {found}, not {wanted}. {_ADVICE.get(found, '')}".rstrip())
