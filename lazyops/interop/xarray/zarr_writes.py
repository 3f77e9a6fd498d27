"""xarray's `to_zarr` of lazy variables: in any chunks, and seen by readers only once it is whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import xarray as xr

from lazyops.array_object.array import Array
from lazyops.driver.digests import UnknownStateError
from lazyops.driver.new_target import digest_of
from lazyops.interop.xarray.contents import holds_lazy
from lazyops.interop.xarray.overwrites import absolute, arguments, refuse_deleting_sources
from lazyops_scheduler.errors import StorageError
from lazyops_scheduler.storage.formats.zarr.stores import locate, place_of
from lazyops_scheduler.storage.publish.atomic import Intent

_NOT_RESUMABLE = (
    "to_zarr: only a new or replaced dataset in a folder or an object store can be resumed, and not a write with "
    "append_dim, region, compute=False or mode 'a' or 'r+'. Leave out resume."
)


def to_zarr(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call the `to_zarr` of a DataArray, a Dataset or a DataTree, unless that would delete one of its sources."""
    from lazyops_scheduler.storage.formats.zarr.datasets import can_withhold

    given = arguments(method, args, kwargs)
    given.update(given.pop("kwargs", {}))
    run = given["chunkmanager_store_kwargs"] = dict(given.get("chunkmanager_store_kwargs") or {})
    resume = bool(run.pop("resume", False))
    if given.get("region") is None:
        given["safe_chunks"] = False  # Tasks write whole stored chunks, whatever those of the variables are.
    if given["store"] is not None:
        root = place_of(absolute(given["store"]), given.get("storage_options"), read_only=False)
        if given["mode"] == "w":
            refuse_deleting_sources("to_zarr", given["self"], [root / (given["group"] or "")])
        changes_metadata = given.get("region") is None and given["mode"] in (None, "w", "w-", "a", "a-")
        # Without compute, the metadata is wanted at once: it is how a store is laid out for writes of regions.
        if given["compute"] and changes_metadata and can_withhold(root):
            return _written_whole(method, locate(root, None, None, read_only=False), given, resume)
    if resume:
        raise ValueError(_NOT_RESUMABLE)
    return method(**given)


def _written_whole(write: Any, root: Any, given: dict[str, Any], resume: bool) -> Any:
    from lazyops_scheduler.storage.formats.zarr.datasets import consolidate, group_draft, withheld

    path, draft = given["group"] or "", None
    if given["mode"] in (None, "w", "w-") and given.get("append_dim") is None:
        intent = Intent(given["mode"] == "w", resume, digest_of(_deciding_chunks(given), thorough=resume))
        try:
            draft = group_draft(root / path, intent)
        except StorageError:
            if resume:
                raise
            return write(**given)  # xarray raises its own error, or fills a folder that cannot be renamed.
    elif resume:
        raise ValueError(_NOT_RESUMABLE)
    # Others may add to a store during the write, so what is not made anew is consolidated afterwards.
    afterwards = given["consolidated"] is not False and (draft is None or bool(path.strip("/")))
    with withheld(root, path, draft, resume) as store:
        changed = {"store": store, "storage_options": None, **({"consolidated": False} if afterwards else {})}
        result = write(**given | changed)
    if afterwards:
        consolidate(root, result.zarr_group.metadata.zarr_format)
    return result


def _groups(labelled: Any) -> dict[str, Mapping[Any, xr.Variable]]:
    """Return the variables of each group that an object is written as."""
    if isinstance(labelled, xr.DataArray):
        return {"": {**labelled.coords.variables, (labelled.name,): labelled.variable}}
    nodes = labelled.subtree_with_keys if isinstance(labelled, xr.DataTree) else [("", labelled)]
    return {path: node.variables for path, node in nodes}


def _with_plain_codecs(encoding: Any) -> Any:
    """Return an encoding with its codecs as Zarr's metadata has them. The objects change as they are used."""
    if isinstance(encoding, Mapping):
        return {key: _with_plain_codecs(value) for key, value in encoding.items()}
    if isinstance(encoding, list | tuple):
        return list(map(_with_plain_codecs, encoding))
    return encoding.to_dict() if hasattr(encoding, "to_dict") else encoding


def _deciding_chunks(given: Mapping[str, Any]) -> Iterator[Any]:
    """Yield all that decides a write's chunks, but for the values that are not lazy, which every attempt stores."""
    import zarr

    yield xr.__version__, zarr.__version__, [zarr.config.get(name) for name in ("array", "default_zarr_format")]
    yield _with_plain_codecs(given.get("encoding")), [given.get(name) for name in ("zarr_format", "write_empty_chunks")]
    for path, variables in _groups(given["self"]).items():
        for name, variable in sorted(variables.items(), key=lambda item: str(item[0])):
            yield (
                path,
                name,
                variable.dims,
                variable.shape,
                variable.dtype,
                variable.attrs,
                _with_plain_codecs(variable.encoding),
            )
            if variable.chunks is not None:
                if not isinstance(variable._data, Array):
                    raise UnknownStateError
                yield from (variable.chunks, variable._data)


def has_lazy_variable(store: Any, variables: Mapping[Any, xr.Variable], *_: Any, **__: Any) -> bool:
    """Return whether any of the variables that a store is given is lazy."""
    return holds_lazy(*variables.values())


def set_variables(method: Any, store: Any, variables: Mapping[Any, xr.Variable], /, *args: Any, **kwargs: Any) -> Any:
    """Lay out variables in a ZarrStore. One with no chunks in its encoding is given regular ones, as Zarr needs."""
    return method(store, {name: _regular(each) for name, each in variables.items()}, *args, **kwargs)


def _regular(variable: xr.Variable) -> xr.Variable:
    stored = variable.encoding.get("chunks")
    if not variable.chunks or (stored and (not isinstance(stored, tuple | list) or len(stored) == variable.ndim)):
        return variable
    return variable.copy(deep=False, data=variable.data.rechunk(tuple(max(1, *sizes) for sizes in variable.chunks)))
