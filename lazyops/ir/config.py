"""The `lazyops.*` keys of `dask.config`."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import dask.config
from dask.utils import parse_bytes

from lazyops_scheduler.storage.transport.retries import DEFAULT_RETRIES

DEFAULTS = {
    "scheduler": None,
    "num-workers": None,
    "memory": None,
    "strict-memory": None,
    "progress": None,
    "spill-directory": None,
    "spill-storage-options": None,
    "retries": DEFAULT_RETRIES,
    "implicit-compute": True,
    "remember": "128MiB",
    "remember-sources": None,
    "chunk-size": "16MiB",
    "block-size": "16MiB",
    "kernel": "auto",
    "kernel-cache": True,
    "device-memory": None,
    "device-block-size": "1GiB",
}

dask.config.update_defaults({"lazyops": DEFAULTS})

_overrides: ContextVar[Mapping[str, Any]] = ContextVar("lazyops-settings")


def setting(name: str) -> Any:
    """Return the current value of `lazyops.<name>`."""
    overrides = _overrides.get({})
    return overrides[name] if name in overrides else dask.config.get(f"lazyops.{name}", DEFAULTS[name])


@contextlib.contextmanager
def overriding(settings: Mapping[str, Any]) -> Iterator[None]:
    """Give some settings other values for one call. Unlike `dask.config.set`, this spares other threads."""
    token = _overrides.set({**_overrides.get({}), **settings})
    try:
        yield
    finally:
        _overrides.reset(token)


def chunk_bytes() -> int:
    """Return the size of an automatic chunk."""
    return byte_count("lazyops.chunk-size", setting("chunk-size"))


def byte_count(what: str, size: Any) -> int:
    """Return a positive size, given as a number or as text such as "2GB", in bytes."""
    try:
        if isinstance(size, str):
            count = parse_bytes(size.strip()) if any(map(str.isdigit, size)) else 0  # Dask reads "GB" as "1GB".
        else:
            count = 0 if isinstance(size, bool) else int(size)
    except (TypeError, ValueError, OverflowError):
        count = 0
    if count <= 0:
        raise ValueError(f"{what} must be a positive number of bytes or a size such as '2GB', not {size!r}.")
    return count
